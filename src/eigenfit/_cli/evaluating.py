"""``eigenfit evaluate``."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from eigenfit._cells.names import TRUTH, category_key, match_labels
from eigenfit._cells.reading import Reading
from eigenfit._certify.overlap import count_training_rows
from eigenfit._cli.examples import rate_name, require_cells
from eigenfit._cli.files import find_if_present, open_table, scan
from eigenfit._cli.inputs import ANY_NUMBER, ModelInputs, load_model, trained_markers
from eigenfit._cli.scoring import (
    Precisions,
    Threshold,
    takes_precisions,
    with_intervals,
    with_probabilities,
)
from eigenfit._cli.summary import rows_text
from eigenfit._cli.terminal import error_text, note, progress, show, show_json, show_rows
from eigenfit._common import Array
from eigenfit._estimators.quality import constant_log_loss, deviances, log_losses, positive_class
from eigenfit._estimators.ranking import Ranking, class_rankings, mean_auc
from eigenfit._estimators.summary import FitSummary
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._text import counted, shown

_COVERAGE = 0.9
#: The AUC is exact up to this many distinct probabilities, of all classes together.
_MOST_SCORES = 2**19


def evaluate(
    model_path: str,
    table: str,
    target: str | None,
    weight: str | None,
    y_std: str | None,
    threshold: float | None,
    device: str,
    as_json: bool,
    reading: dict[str, Any],
) -> None:
    model = load_model(model_path, device)
    fit = FitSummary.of(model)
    chosen = Threshold.of(model, threshold)
    if y_std and not takes_precisions(model):
        raise ValueError("--y-std takes an Auto, additive or GP regressor of release 0.3 or later.")
    known = LabelledTable(
        model, model_path, table, target, reading, chosen, weight=weight, y_std=y_std
    )
    file, rows, features, tally = known.file, known.rows, known.features, known.tally
    target, weight = known.target, known.roles.get("weight")
    precisions = Precisions()
    if takes_precisions(model):  # To a fit without weights, they say only how much a row counts.
        precisions = Precisions(weight if fit.weight_name else None, known.roles.get("y_std"))

    n_used, skipped = 0, {"empty": rows.n_empty_rows, "no_target": 0, "zero_weight": 0}
    n_trained = 0
    with progress("Predicting", rows.n_rows) as advance:
        for frame in rows:
            advance(len(frame))
            y, present = tally.read(frame[target])
            w = frame[weight] if weight else pd.Series(1.0, frame.index)
            require_cells(file, w[present], "weight")
            require_cells(file, frame[target][present], "target")
            used = present & (w.to_numpy() > 0)
            skipped["no_target"] += int((~present).sum())
            skipped["zero_weight"] += int((present & ~used).sum())
            if used.any():
                n_used += int(used.sum())
                frame, y, w = frame[used], y[used], w.to_numpy()[used]
                X, y = features(frame), y / w if known.is_rate else y
                tally.add(X, y, w, precisions, frame)
                n_trained += count_training_rows(model, X, tally.as_fitted(y))
    if not n_used:
        raise ValueError(f"No row of {table} has a value of {target!r} to compare with.")
    features.note_surprises()
    if n_trained:
        note(
            f"The model was fitted on about {n_trained:,} of these {n_used:,} rows, or on equal "
            "ones. Its errors on new rows may be larger."
        )
    if fit.weight_name and not weight:
        note(f"The fit was weighted, and these errors are not (see --weight {fit.weight_name!r}).")

    result: dict[str, Any] = {"task": tally.task, "target": known.name}
    result |= {"rows_used": n_used, "rows_skipped": skipped, "rows_in_training": n_trained}
    result |= tally.finish() | {"validation_error": fit.validation_error}
    if as_json:
        show_json(result)
        return
    show(f"{tally.task.capitalize()} of {known.name!r}")
    show(rows_text(n_used, skipped))
    show()
    lines = tally.lines(result)
    lines.insert(1, ("  of the best constant", error_text(result["baseline_error"], tally.task)))
    if result["validation_error"] is not None and chosen is None:
        lines.insert(2, ("  held out in the fit", error_text(model.validation_error_, tally.task)))
    if "forecast_rmse" in (scores := fit.validation_scores or {}):
        lines.insert(
            3, ("  of forecasts in the fit", error_text(scores["forecast_rmse"], tally.task))
        )
    show_rows(lines)


class LabelledTable:
    """A table with a model's inputs and its target, to be read as they were in training.

    `others` name the columns of the weight, the known error or the group, if there are any. The
    weights of counts and amounts are exposures, so they default to the fit's. Where `is_rate`, the
    file's `target` has to be divided by them, to give what the model calls `name`.
    """

    def __init__(
        self,
        model: Any,
        model_path: str,
        table: str,
        target: str | None,
        reading: dict[str, Any],
        threshold: Threshold | None = None,
        **others: str | None,
    ) -> None:
        fit = FitSummary.of(model)
        self.tally = _Classes(model, threshold) if is_classifier(model) else _Numbers(model)
        fitted = str(fit.target_name or "")
        if not (target or fitted):
            raise ValueError(f"{model_path} does not know the name of its target. Pass --target.")
        self.file = file = open_table(table, reading, trained_markers(model))
        total = fitted.removesuffix(rate_name("", fit.weight_name))
        # A fit's own column of that name holds the rate already.
        self.is_rate = total != fitted and not find_if_present(file, fitted)
        self.target = target = file.find(target or (total if self.is_rate else fitted))
        self.name = rate_name(target, fit.weight_name) if self.is_rate else target
        has_log_link = NUMERIC[getattr(model, "likelihood_", "gaussian")].has_log_link
        if self.is_rate:
            others["weight"] = others.get("weight") or fit.weight_name
        elif has_log_link and others.get("weight", "") is None:
            if weight := find_if_present(file, fit.weight_name):
                note(f"Rows count by their {weight!r}, as they did in the fit.")
            others["weight"] = weight
        present = {role: file.find(name) for role, name in others.items() if name}
        self.roles = {"target": target} | present
        self.features = features = ModelInputs(model, file, list(self.roles.values()))
        if target in features.readings or target in present.values():
            raise ValueError(
                f"{target!r} is an input of the model, or has another part, and is not the target."
            )
        numbers = replace(ANY_NUMBER, unit=fit.target_unit)
        kinds: dict[str, str | Reading] = {
            name: "group" if role == "group" else "number" for role, name in present.items()
        }
        kinds = {target: numbers if self.tally.kind == "number" else "labels", **kinds}
        kinds |= features.readings
        self.rows = scan(file, list(kinds), kinds, features.knows_totals)


class _Numbers:
    """Weighted sums of a regression's errors."""

    task, kind = "regression", "number"

    def __init__(self, model: Any) -> None:
        if FitSummary.of(model).n_targets > 1:
            raise ValueError("The model has several targets, and the command compares only one.")
        self._model, self._sums, self._origin = model, np.zeros(6), None
        self._power = NUMERIC[getattr(model, "likelihood_", "gaussian")].power
        self._amount_sums, self._typical = np.zeros(3), 0.0

    def read(self, cells: pd.Series) -> tuple[Array, Array]:
        """The targets, and which are present."""
        return cells.to_numpy(), cells.notna().to_numpy()

    def as_fitted(self, y: Array) -> Array:
        return y

    def add(self, X: Any, y: Array, w: Array, precisions: Precisions, frame: pd.DataFrame) -> None:
        predicted, lower, upper = with_intervals(self._model, X, _COVERAGE, precisions, frame)[
            :, 0
        ].T
        errors = predicted - y
        # Squares about a typical value keep their digits when y is far from zero.
        self._origin = np.average(y, weights=w) if self._origin is None else self._origin
        shifted, inside = y - self._origin, (lower <= y) & (y <= upper)
        self._sums += (
            np.array([np.ones(len(y)), errors**2, abs(errors), inside, shifted, shifted**2]) @ w
        )
        self._power *= bool(y.min() >= 0)  # A negative target has no deviance.
        if self._power:
            typical = self._typical = self._typical or float(np.mean(predicted + y)) / 2
            of_model, of_typical = (
                deviances(y, at, self._power, typical) for at in (predicted, typical)
            )
            self._amount_sums += np.array([predicted, of_model, of_typical]) @ w

    def finish(self) -> dict[str, Any]:
        squared, absolute, inside, mean, mean_square = (self._sums[1:] / self._sums[0]).tolist()
        variance = max(mean_square - mean**2, 0.0)
        return {
            "rmse": squared**0.5,
            "baseline_error": variance**0.5,
            "mae": absolute,
            "r2": 1 - squared / variance if variance else None,
            "coverage_90": inside,
        } | (self._amount_scores(mean + self._origin) if self._power else {})

    def _amount_scores(self, observed: float) -> dict[str, Any]:
        predicted, deviance, of_typical = (self._amount_sums / self._sums[0]).tolist()
        # A constant's deviance is that of the mean target, plus the deviance between the two.
        offset = deviances(observed, self._typical, self._power, self._typical)
        return {
            "deviance": deviance,
            "baseline_deviance": float(of_typical - offset),
            "observed_over_predicted": float(observed / predicted) if predicted else None,
        }

    def lines(self, result: dict[str, Any]) -> list[tuple[str, ...]]:
        lines: list[tuple[str, ...]] = [
            ("RMSE", error_text(result["rmse"], self.task)),
            ("Mean absolute error", error_text(result["mae"], self.task)),
            ("R squared", "undefined" if result["r2"] is None else f"{result['r2']:.4f}"),
            ("Inside 90% intervals", f"{result['coverage_90']:.1%}"),
        ]
        if result.get("observed_over_predicted") is not None:
            lines += [
                ("Deviance", f"{result['deviance']:.4g}"),
                ("  of the best constant", f"{result['baseline_deviance']:.4g}"),
                ("Observed over predicted", f"{result['observed_over_predicted']:.3f}"),
            ]
        return lines


class _Classes:
    """Weighted sums of a classifier's errors. A class that it never saw counts as an error."""

    task = "classification"

    def __init__(self, model: Any, threshold: Threshold | None) -> None:
        self._model, self._classes, self._threshold = model, model.classes_, threshold
        self._positive = positive_class(FitSummary.of(model))
        self._rankings: list[Ranking] = []
        self._decisions = Ranking(np.empty(0), np.empty((2, 0)))  # 1 for the positive class
        self.kind = "number" if self._classes.dtype.kind in "iuf" else "category"
        self._truth = [TRUTH.get(category_key(label)) for label in self._classes]
        if set(self._truth) == {0, 1} and len(self._truth) == 2:
            self.kind = "category"  # "yes" in one file may be "TRUE" or 1 in another.
        else:
            self._truth = []
        self._wrong = self._loss = self._total = 0.0
        self._weights = np.zeros(len(self._classes))
        self._n_unknown, self._unknown = 0, ""

    def read(self, cells: pd.Series) -> tuple[Array, Array]:
        """Positions in ``classes_`` (negative for a new class), and which are present."""
        codes = match_labels(cells, self._classes)
        if self._truth:
            spelled = match_labels(cells, TRUTH)
            positions = np.array([self._truth.index(value) for value in TRUTH.values()])
            codes = np.where(spelled >= 0, positions[spelled], codes)
        if (codes == -2).any():
            self._unknown = self._unknown or str(cells[codes == -2].iloc[0])
        return codes, codes != -1

    def as_fitted(self, y: Array) -> Array:
        """The labels at these positions in ``classes_``, and None for a new class."""
        return np.where(y < 0, np.array(None), self._classes.astype(object)[np.maximum(y, 0)])

    def add(self, X: Any, y: Array, w: Array, precisions: Precisions, frame: pd.DataFrame) -> None:
        predicted, shares = with_probabilities(self._model, X, self._threshold)
        known = y >= 0
        self._total += w.sum()
        self._n_unknown += int((~known).sum())
        self._wrong += w @ (~known | (predicted != self._classes[y]))
        self._loss += w[known] @ log_losses(y[known], shares[known])
        rankings = class_rankings(y, shares, w * known)
        most = _MOST_SCORES // len(rankings)
        self._rankings = [
            a.joined(b, most) for a, b in zip(self._rankings, rankings, strict=False)
        ] or rankings
        if self._positive is not None:
            chosen = predicted == self._classes[self._positive]
            self._decisions = self._decisions.joined(
                Ranking.of(1.0 * chosen, y == self._positive, w), 2
            )
        self._weights += np.bincount(y[known], w[known], len(self._classes))

    def finish(self) -> dict[str, Any]:
        if not self._weights.any():
            raise ValueError(
                f"No target is one of the model's classes: found {shown(self._unknown)}, expected "
                f"labels such as {shown(str(self._classes[0]))}."
            )
        if self._n_unknown:
            note(
                f"A class that is new to the model, such as {shown(self._unknown)}, counts as an "
                f"error in {counted(self._n_unknown, 'row')}. Log loss and AUC leave those out."
            )
        result: dict[str, Any] = {
            "error_rate": float(self._wrong / self._total),
            "baseline_error": float(1 - self._weights.max() / self._total),
            "accuracy": float(1 - self._wrong / self._total),
            "log_loss": float(self._loss / self._weights.sum()),
            "baseline_log_loss": constant_log_loss(self._weights),
            "auc": mean_auc(self._rankings),
            "rows_of_new_classes": self._n_unknown,
        }
        if self._positive is None:
            return result
        share, precision, recall, lift = map(float, self._decisions.at(1))
        result["positive"] = self._classes.tolist()[self._positive]
        return result | {"flagged": share, "precision": precision, "recall": recall, "lift": lift}

    def lines(self, result: dict[str, Any]) -> list[tuple[str, ...]]:
        def figure(name: str, form: str) -> str:
            return "undefined" if np.isnan(result[name]) else format(result[name], form)

        lines: list[tuple[str, ...]] = [
            ("Error rate", error_text(result["error_rate"], self.task)),
            ("Log loss", figure("log_loss", ".4g")),
            ("  of the best constant", figure("baseline_log_loss", ".4g")),
            ("AUC", figure("auc", ".3f")),
        ]
        if self._positive is not None:
            lines += [
                (f"Predicted as {shown(str(result['positive']))}", figure("flagged", ".1%")),
                ("  precision", figure("precision", ".1%")),
                ("  recall", figure("recall", ".1%")),
                ("  lift", figure("lift", ".3g")),
            ]
        return lines
