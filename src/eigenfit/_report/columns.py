"""Which columns a model leans on, and how its prediction moves with each."""

from copy import copy
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import is_classifier

from eigenfit._additive.estimators import AdditiveModel
from eigenfit._columns import EncodedColumn, TableEncoder
from eigenfit._columns.codings import CategoryCoding, DateCoding
from eigenfit._columns.decoding import decode_numbers, decode_ranks, with_common_terms
from eigenfit._common import Array, largest
from eigenfit._estimators.quality import positive_class
from eigenfit._estimators.sources import FitSources
from eigenfit._estimators.summary import FitSummary
from eigenfit._explain.effects import effects, importances
from eigenfit._report import charts
from eigenfit._report.text import output_names

_MOST_BARS, _MOST_EFFECTS, _MOST_LINES_OF_MANY = 12, 6, 4
_LEAST_RISE = 0.005  # of the largest, below which a line looks flat on their common scale
# Shuffling every column costs n_centres x n_columns² for each row. This is some seconds' work.
_MOST_SHUFFLING = 2e9


def describe(model: Any, fit: FitSummary, sources: FitSources) -> dict[str, Any] | None:
    """None where the model keeps nothing to measure its columns by."""
    if fit.encoder:
        columns = fit.encoder.columns
        lacks_rows = sources.fit.kept_rows is None
        curves = [] if lacks_rows else [_shareable(effect, sources) for effect in fit.effects]
        influence = _influence(fit, columns, model.feature_importances_, list(filter(None, curves)))
        lacks_rows &= not isinstance(model, AdditiveModel)  # Its own tables are drawn.
        return influence | {"source": "rows", "readings": columns, "lacks_rows": lacks_rows}
    if hasattr(model, "coef_"):
        return _coefficients(model, fit)
    centers = model.centers_
    if centers is None or centers.shape[0] < 2 or fit.coded_columns:
        return None
    if issparse(centers) or centers.size * centers.shape[1] > _MOST_SHUFFLING:
        return {"source": "too wide"}
    if not sources.kept.are_enough:
        return None
    about = {"source": "centres", "n_centres": len(centers), "lacks_rows": False}
    return _at_centers(model, fit, sources) | about


def _shareable(effect: dict[str, Any], sources: FitSources) -> dict[str, Any] | None:
    """An Auto model's effect at values that enough sources have. None if there are none."""
    rows, values, means = sources.fit.kept_rows, effect["values"], effect["means"]
    assert rows is not None
    column = next(c for c in sources.fit.encoder.columns if c.name == effect["name"])
    coding, block = column.coding, rows[:, column.start : column.stop].astype(np.float64)
    if isinstance(values, np.ndarray):
        coding = coding.trend if isinstance(coding, DateCoding) else coding
        cells = decode_numbers(coding, block[:, : coding.width])
        points = np.unique(sources.kept.blur(cells, values))
        means = np.transpose([np.interp(points, values, line) for line in means.T])
        return None if np.isnan(points).any() else effect | {"values": points, "means": means}
    if column.kind == "text":
        common = with_common_terms(coding, sources.fewest_counted)
        is_common = np.isin(values, common.terms if common else [])
    else:
        if isinstance(coding, CategoryCoding):
            codes = decode_ranks(coding, block)
        else:  # A boolean is shown as false and true.
            codes = np.nan_to_num(decode_numbers(coding, block), nan=-1).round().astype(np.intp)
        is_shown = (codes >= 0) & (codes < len(values))
        is_common = sources.kept[is_shown].common(codes[is_shown], len(values))
    values = list(compress(values, is_common))
    return effect | {"values": values, "means": means[is_common]} if values else None


@dataclass
class _PlainColumn(EncodedColumn):
    """A column of numbers that the model takes as they are."""

    values: Any = None
    sources: Any = None

    def grid(self) -> tuple[Array, Array]:
        blurred = self.sources.blur(self.values.astype(np.float64))
        typical = np.quantile(blurred, np.linspace(0.02, 0.98, 25), method="nearest")
        typical = np.unique(typical if np.ptp(typical) else [blurred.min(), blurred.max()])
        return typical, typical[:, None]


def _at_centers(model: Any, fit: FitSummary, sources: FitSources) -> dict[str, Any]:
    """What an Auto estimator measures on its rows, with the centres standing in for them."""
    centers = model.centers_
    encoder = TableEncoder()
    for j, name in enumerate(_column_names(fit)):
        cells = {"values": centers[:, j], "sources": sources.kept}
        encoder.columns.append(_PlainColumn(name, "number", "", j, j + 1, **cells))
    local = copy(model).set_params(device="cpu")  # A report needs no GPU.

    def predict(rows: Array) -> Array:
        X = pd.DataFrame(rows, columns=fit.column_names) if fit.column_names else rows
        return local.predict_proba(X) if is_classifier(model) else np.c_[local.predict(X)]

    # Few centres are repeated in new orders, so that each meets several others in a shuffle.
    rng = np.random.default_rng(0)
    rounds = [rng.permutation(len(centers)) for _ in range(1 + 256 // len(centers))]
    rows = centers[np.concatenate(rounds)[:256]].astype(np.float64)
    shares = importances(predict, rows, encoder)
    return _influence(fit, encoder.columns, shares, effects(predict, rows, encoder, shares))


def _column_names(fit: FitSummary) -> list[str]:
    return list(fit.column_names) or [f"x{j}" for j in range(fit.n_columns)]


def _influence(
    fit: FitSummary, columns: list[EncodedColumn], shares: Array, dependences: list[dict]
) -> dict[str, Any]:
    shown, outputs = largest(shares, _MOST_BARS), _outputs(fit)[1]
    rises = np.array([np.ptp(effect["means"][:, outputs], axis=0).max() for effect in dependences])
    dependences = list(compress(dependences, rises > _LEAST_RISE * rises.max(initial=0)))
    return {
        "bars": [(columns[j].name, shares[j]) for j in shown],
        "n_others": len(shares) - len(shown),
        "others_share": np.delete(shares, shown).sum(),
        "outputs": _outputs(fit)[0],
        "effects": _panels(fit, dependences[:_MOST_EFFECTS]) if dependences else [],
    }


def _outputs(fit: FitSummary) -> tuple[list[str], list[int]]:
    """The names of those to draw, and their positions among the targets or the classes."""
    if fit.classes is None or (positive := positive_class(fit)) is None:
        return output_names(fit), list(range(fit.n_targets))
    return [str(fit.classes[positive])], [positive]


def _panels(fit: FitSummary, dependences: list[dict]) -> list[dict[str, Any]]:
    """A chart for each ordered column and rows of dots for each category, all on one scale."""
    (names, shown), probability = _outputs(fit), fit.classes is not None
    curves = [effect["means"][:, shown] for effect in dependences]
    if len(names) > 1 and not probability:  # targets at different levels would hide the movement
        curves = [means - means.mean(axis=0) for means in curves]
    lines = [np.arange(len(names))] * len(curves)
    if len(names) > len(charts.COLOURS):
        lines = [np.argsort(-np.ptp(means, axis=0))[:_MOST_LINES_OF_MANY] for means in curves]
    curves = [means[:, chosen] for means, chosen in zip(curves, lines, strict=True)]
    everything = np.concatenate(curves)
    low, high = charts.padded(everything)

    panels = []
    for effect, means, chosen in zip(dependences, curves, lines, strict=True):
        panel = {"name": effect["name"], "lines": [names[j] for j in chosen]}
        values, kind = effect["values"], effect["kind"]
        if kind == "number" and np.array_equal(values, [0, 1]):
            values, kind = ["0", "1"], "category"
        if kind in ("category", "boolean", "text"):
            panel["of_words"] = kind == "text"
            panel["levels"] = list(zip(values, means, (means - low) / (high - low), strict=True))
            panel["ends"] = everything.min(), everything.max()
        else:
            panel["chart"] = charts.effect(values, kind, means, (low, high), probability)
        panels.append(panel)
    return panels


def _coefficients(model: Any, fit: FitSummary) -> dict[str, Any]:
    """The largest coefficients. Without the columns' spreads they are no measure of importance."""
    coef, outputs = np.atleast_2d(model.coef_), output_names(fit)
    basis = (
        model.basis_ if hasattr(model, "basis_") else getattr(model.kernel_, "transformer", None)
    )
    names = _column_names(fit)
    if basis is not None:
        try:
            names = list(basis.get_feature_names_out(names))
        except (AttributeError, TypeError, ValueError):  # It has no names for them.
            names = [f"function {j}" for j in range(coef.shape[1])]
    shown = np.unravel_index(largest(np.abs(coef).ravel(), _MOST_BARS), coef.shape)
    return {
        "source": "coefficients",
        "noun": "column" if basis is None else "basis function",
        "terms": [(names[j], outputs[i], coef[i, j]) for i, j in zip(*shown, strict=True)],
        "n_used": int(coef.any(axis=0).sum()),
        "n_terms": coef.shape[1],
        "outputs": outputs,
    }
