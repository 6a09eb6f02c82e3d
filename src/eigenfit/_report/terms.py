"""An additive model's effects: curves and levels with their bands, and pairs as maps."""

from typing import Any

import numpy as np

from eigenfit._additive.axes import Axis, LevelAxis
from eigenfit._additive.estimators import AdditiveModel, shareable_terms
from eigenfit._additive.function import Term
from eigenfit._additive.tables import cell_values
from eigenfit._common import Array, largest
from eigenfit._estimators.quality import positive_class
from eigenfit._estimators.summary import FitSummary
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._report import charts
from eigenfit._report.text import number, output_names

COVERAGE = 0.9
_MOST_COLUMNS, _MOST_PAIRS, _MOST_LEVELS, _MOST_LINES = 12, 6, 12, 3
_MOST_TABLE_CELLS = 8  # along a side of a pair that is drawn as a table


def describe(model: AdditiveModel, fit: FitSummary) -> dict[str, Any] | None:
    """None if no term has anything to show."""
    terms = [(term, ends) for term, ends in shareable_terms(model, COVERAGE) if _varies(term)]
    if not terms:
        return None
    multiplies = NUMERIC[getattr(model, "likelihood_", "gaussian")].has_log_link
    names, sign = output_names(fit), 1
    if fit.classes is not None and fit.is_single and positive_class(fit) == 0:
        names, sign = [str(fit.classes[0])], -1
    columns = [each for each in terms if len(each[0].axes) == 1]
    pairs = [term for term, _ in terms if len(term.axes) == 2]
    curves = [
        sign * np.array([term.effects, *ends])[..., 0] for term, ends in columns[:_MOST_COLUMNS]
    ]
    shown = [
        each[..., term.is_shareable[:, 0]] for each, (term, _) in zip(curves, columns, strict=False)
    ]
    limits = _limits(shown) if shown else (-1.0, 1.0)
    base = sign * np.ravel(model.intercept_)[0]
    return {
        "multiplies": multiplies,
        "base": None if len(names) > 1 else np.exp(base) if multiplies else base,
        "outputs": names,
        "coverage": COVERAGE,
        "ends": [_figure(end, multiplies) for end in limits],
        "columns": [
            _column(term, each, limits, names, fit, multiplies)
            for each, (term, _) in zip(curves, columns, strict=False)
        ],
        "pairs": [_pair(term, sign, names, fit, multiplies) for term in pairs[:_MOST_PAIRS]],
        "n_hidden": len(terms) - len(curves) - len(pairs[:_MOST_PAIRS]),
    }


def _varies(term: Term) -> bool:
    shown = term.effects[:, term.is_shareable]
    return bool(shown.size and np.ptp(shown, axis=1).any())


def _limits(curves: list[Array]) -> tuple[float, float]:
    """One scale for all panels. The wide band of a tail must not flatten the effects."""
    effects, ends = (
        np.concatenate([each[part].ravel() for each in curves]) for part in (0, np.s_[1:])
    )
    room = np.ptp(effects) / 3
    return charts.padded(np.append(np.clip(ends, effects.min() - room, effects.max() + room), 0))


def _outputs_of(term: Term, most: int) -> Array:
    return np.sort(largest((term.rows * term.effects**2).sum(axis=(1, 2)) + 1e-300, most))


def _labels(axis: Axis, fit: FitSummary) -> list[str]:
    values = cell_values(axis, fit.encoder.columns[axis.source])
    return [
        "(missing)" if is_gap else _label(value)
        for value, is_gap in zip(values.tolist(), values.isna(), strict=True)
    ]


def _label(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}".replace("-", "−")
    return str(value).lower() if isinstance(value, bool) else str(value).removesuffix(" 00:00:00")


def _is_listed(axis: Axis) -> bool:
    """Whether it is drawn as levels."""
    return isinstance(axis, LevelAxis) or axis.cycle == "weekday" or len(axis.knots) <= 2


def _kind(axis: Any, fit: FitSummary) -> str:
    return axis.cycle or fit.encoder.columns[axis.source].kind


def _figure(effect: float, multiplies: bool) -> str:
    return (
        f"×{np.exp(effect):.2f}"
        if multiplies
        else "+" * bool(effect > 0) + number(float(f"{effect:.2g}"))
    )


def _column(
    term: Term, curves: Array, limits: tuple, names: list[str], fit: FitSummary, multiplies: bool
) -> dict[str, Any]:
    """`curves` (3, k, size) has the effects and the two ends of their band."""
    axis, rows, lines = term.axes[0], term.rows[:, 0], _outputs_of(term, _MOST_LINES)
    curves, labels = curves[:, lines], _labels(axis, fit)
    panel: dict[str, Any] = {"name": axis.name, "lines": [names[j] for j in lines], "chart": None}
    listed = np.flatnonzero(term.is_shareable[:, 0])
    if not _is_listed(axis):
        m, knots = axis.n_ordered, axis.knots  # type: ignore[union-attr]
        panel["chart"] = charts.band(
            knots, _kind(axis, fit), curves[..., :m], rows[:m], limits, multiplies
        )
        listed = listed[listed >= m]
    panel["n_hidden"] = max(len(listed) - _MOST_LEVELS, 0)
    listed = np.sort(listed[np.argsort(-rows[listed], kind="stable")[:_MOST_LEVELS]])
    if not axis.n_ordered:
        listed = listed[np.argsort(-curves[0, 0, listed], kind="stable")]
    places = np.clip((curves - limits[0]) / np.ptp(limits), 0, 1)
    panel["zero"] = -limits[0] / np.ptp(limits)
    panel["levels"] = [
        {
            "label": labels[cell],
            "share": rows[cell] / rows.sum(),
            "figures": [_figure(effect, multiplies) for effect in curves[0, :, cell]],
            "places": [(middle, *sorted(ends)) for middle, *ends in places[..., cell].T],
        }
        for cell in listed
    ]
    return panel


def _pair(
    term: Term, sign: int, names: list[str], fit: FitSummary, multiplies: bool
) -> dict[str, Any]:
    """Two numbers make a map. Otherwise it is a table, whose labels can be any text."""
    output, axes = _outputs_of(term, 1)[0], term.axes
    effects = np.where(term.is_shareable, sign * term.effects[output], np.nan)
    reach = float(np.nanmax(np.abs(effects)))
    panel: dict[str, Any] = {
        "names": [axis.name for axis in axes],
        "output": names[output] if len(names) > 1 else None,
        "ends": [_figure(each, multiplies) for each in (-reach, reach)],
        "chart": None,
    }
    first: Any = axes[0]
    second: Any = axes[1]
    if not (_is_listed(first) or _is_listed(second)):
        across, up = ((axis.knots, _kind(axis, fit)) for axis in (first, second))
        return panel | {
            "chart": charts.pair_map(
                across, up, effects[: first.n_ordered, : second.n_ordered], reach
            )
        }
    chosen = [
        _table_cells(axis, (term.rows * term.is_shareable).sum(1 - side))
        for side, axis in enumerate(axes)
    ]
    labels = [
        [_labels(axis, fit)[cell] for cell in cells]
        for axis, cells in zip(axes, chosen, strict=True)
    ]
    effects = effects[np.ix_(*chosen)]
    if len(labels[0]) < len(labels[1]):  # The longer side goes down the page.
        labels, effects, panel["names"] = labels[::-1], effects.T, panel["names"][::-1]
    cells = [
        [None if np.isnan(each) else (_figure(each, multiplies), each / reach) for each in line]
        for line in effects
    ]
    return panel | {"headings": labels[1], "lines": list(zip(labels[0], cells, strict=True))}


def _table_cells(axis: Axis, rows: Array) -> Array:
    """Evenly spread ones of an ordered axis, or else the commonest."""
    filled = np.flatnonzero(rows)
    if not axis.n_ordered:
        return np.sort(largest(rows, _MOST_TABLE_CELLS))
    return filled[np.unique(np.linspace(0, len(filled) - 1, _MOST_TABLE_CELLS).round()).astype(int)]
