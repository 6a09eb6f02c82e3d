"""``eigenfit predict``."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from eigenfit._cli import cluster
from eigenfit._cli.files import find_all, find_if_present, open_table, scan
from eigenfit._cli.inputs import ModelInputs, load_model, trained_markers
from eigenfit._cli.reasons import Reasons
from eigenfit._cli.scoring import (
    Precisions,
    Threshold,
    takes_precisions,
    with_intervals,
    with_probabilities,
    with_quantiles,
    without_uncertainty,
)
from eigenfit._cli.terminal import note, progress
from eigenfit._common import Array
from eigenfit._estimators.summary import FitSummary
from eigenfit._files import TableFile, check_table_name, write_table
from eigenfit._text import counted


def predict(
    model_path: str,
    table: str,
    output: str | None,
    asked: dict[str, Any],
    reasons: int | None,
    weight: str | None,
    y_std: str | None,
    keep: tuple[str, ...],
    device: str,
    scheduler: str | None,
    reading: dict[str, Any],
) -> None:
    output = None if output == "-" else output
    check_table_name(output)
    model = load_model(model_path, device)
    results = _Results(model, **asked, reasons=reasons)
    file = open_table(table, reading, trained_markers(model))
    kept = find_all(file, keep)
    precisions = _precisions(
        model, file, weight, y_std, bool(asked["interval"] or asked["quantiles"])
    )
    features = ModelInputs(model, file, kept + precisions.columns)
    readings = dict.fromkeys(precisions.columns, "number") | features.readings
    explained = Reasons(model, reasons, features.spellings) if reasons else None
    results.arrange(kept, explained, precisions)
    if taken := [name for name in kept if name in results.names]:
        raise ValueError(f"--keep {taken[0]!r} has the name of a result. Rename that column.")

    n_rows, unbounded = 0, False

    def counting(frames: Iterable[pd.DataFrame], total: int | None) -> Iterator[pd.DataFrame]:
        nonlocal n_rows, unbounded
        # A bar would be drawn over rows that go to the same terminal.
        with progress("Predicting", total) if output else nullcontext(int) as advance:
            for frame in frames:
                n_rows += len(frame)
                advance(len(frame))
                unbounded |= results.are_unbounded(frame)
                yield frame
        if not n_rows:
            yield pd.DataFrame(columns=[*kept, *results.names])

    if scheduler:
        with cluster.connected(scheduler, file):
            frames = cluster.predictions(
                file, list(readings), results.written, partial(results, features.select)
            )
            write_table(counting(frames, None), output)
    else:
        rows = scan(file, list(readings), readings, keep_totals=True)
        frames = (results(features, frame, text) for frame, text in rows.with_text(results.written))
        write_table(counting(frames, rows.n_rows), output)
    features.note_surprises()
    if unbounded:
        flag = f"--interval {asked['interval']}" if asked["interval"] else "--quantiles"
        note(f"The model saw too few rows for {flag}, so the ends are infinite.")
    if output:
        note(f"Wrote {counted(n_rows, 'row')} to {output}.")


def _precisions(
    model: Any, file: TableFile, weight: str | None, y_std: str | None, has_intervals: bool
) -> Precisions:
    """The columns that were named, or else the fit's weights if the file has them."""
    if (weight or y_std) and not (has_intervals and takes_precisions(model)):
        flag = "--weight" if weight else "--y-std"
        raise ValueError(
            f"{flag} changes only the --interval or the --quantiles of an Auto, additive or GP "
            "regressor of release 0.3 or later. Leave it out, or add one of those."
        )
    if not (has_intervals and takes_precisions(model)):
        return Precisions()
    if not weight and (fitted := FitSummary.of(model).weight_name):
        if weight := find_if_present(file, fitted):
            note(f"Intervals and quantiles allow for each row's {weight!r}, as the fit did.")
        else:
            note(
                f"{file.path} has no {fitted!r}, so intervals are for a typical one (see --weight)."
            )
    return Precisions(*(name and file.find(name) for name in (weight, y_std)))


class _Results:
    """The columns that the options ask for. One that the model cannot give is refused at once."""

    def __init__(
        self,
        model: Any,
        interval: float | None,
        quantiles: tuple[float, ...],
        threshold: float | None,
        set: float | None,
        novelty: bool,
        reasons: int | None,
    ) -> None:
        fit = FitSummary.of(model)
        if is_classifier(model) and (interval or quantiles):
            flag = "--interval" if interval else "--quantiles"
            raise ValueError(f"{flag} is for regression. A classifier gives probabilities instead.")
        if set and not is_classifier(model):
            raise ValueError("--set is for classes. For a regression, use --interval.")
        for flag, is_lacking in (
            ("--quantiles", quantiles and fit.predict_with_quantiles is None),
            ("--novelty", novelty and fit.novelty is None),
            ("--reasons", reasons and not fit.explains),
        ):
            if is_lacking:
                raise ValueError(
                    f"This model cannot give {flag}. That takes one from eigenfit fit or eigenfit "
                    "compress, of release 0.2 or later."
                )
        self._model, self._interval, self._levels = model, interval, quantiles
        self._threshold, self._novelty = Threshold.of(model, threshold), novelty
        self._set_coverage = set

        if is_classifier(model):
            names = ["prediction", *(f"probability_{label}" for label in model.classes_)]
            names += [f"in_set_{label}" for label in model.classes_] * bool(set)
        else:
            names = ["prediction", *["lower", "upper"] * bool(interval)]
            names += [f"quantile_{level}" for level in quantiles]
            if fit.n_targets > 1:
                names = [f"{name}_{j + 1}" for j in range(fit.n_targets) for name in names]
        self.names = names + ["novelty"] * novelty

    def arrange(self, kept: list[str], reasons: Reasons | None, precisions: Precisions) -> None:
        """Settle the file's columns that are needed as they are `written`."""
        self._kept, self._reasons, self._precisions = kept, reasons, precisions
        self.written = list(dict.fromkeys(kept + (reasons.columns if reasons else [])))
        self.names += reasons.names if reasons else []

    def __call__(
        self, select: Callable, frame: pd.DataFrame, written: pd.DataFrame
    ) -> pd.DataFrame:
        """The kept columns, followed by those of `names`. `select` makes X of the file's frame."""
        X = select(frame)
        if is_classifier(self._model):
            predicted, shares = with_probabilities(self._model, X, self._threshold)
            columns = [predicted, *shares.T]
            if self._set_coverage and (sets := FitSummary.of(self._model).class_sets):
                columns += list(sets(shares, self._set_coverage).T)
        else:
            columns = list(self._numbers(X, frame).reshape(len(X), -1).T)
        if self._novelty:
            columns.append(self._model.novelty(X))
        if self._reasons:
            columns += self._reasons(X, written)
        results = pd.DataFrame(dict(zip(self.names, columns, strict=True)))
        return pd.concat([written[self._kept].reset_index(drop=True), results], axis=1)

    def are_unbounded(self, frame: pd.DataFrame) -> bool:
        ends = [name for name in self.names if name.startswith(("upper", "quantile"))]
        return any(np.isinf(frame[name]).any() for name in ends)

    def _numbers(self, X: Any, frame: pd.DataFrame) -> Array:
        """Shape (n, n_targets, n_columns)."""
        known = self._precisions, frame
        parts = [with_intervals(self._model, X, self._interval, *known)] if self._interval else []
        if self._levels:
            parts.append(with_quantiles(self._model, X, self._levels, *known)[..., len(parts) :])
        return np.concatenate(parts, axis=2) if parts else without_uncertainty(self._model, X)
