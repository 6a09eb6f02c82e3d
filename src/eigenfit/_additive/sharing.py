"""The tables without what rests on few sources. See `_data/disclosure.py` for the rule."""

from dataclasses import replace
from typing import Any

import numpy as np

from eigenfit._additive import monotone
from eigenfit._additive.axes import Axis, Layout, LevelAxis, NumberAxis, onto, share_out
from eigenfit._additive.function import AdditiveFunction, Term
from eigenfit._additive.posterior import CoefficientPosterior, FixedBands
from eigenfit._columns import TableEncoder
from eigenfit._columns.decoding import with_common_terms
from eigenfit._common import Array
from eigenfit._data.disclosure import FEWEST_SOURCES, Sources

_PATCHES = 12  # along each side of a pair
_TAIL_STEPS = np.array([0.5, 1, 2, 4])  # in widths of the last two segments


def shareable_cells(layout: Layout, positions: Array, labels: Array | None) -> list[Array]:
    """For each table (height, width), the cells at which enough sources lie.

    The rows are at these positions, and `labels` are equal for the rows of one source. A row counts
    for its nearest cell, and in a column's own table also for an inner knot on its other side.
    """
    n, tables = positions.shape[1], []
    has_repeats = labels is not None and labels.max() + 1 < n
    for first, second, height, width, _ in layout.lines.tolist():
        nearest = np.rint(positions[[first, second]]).astype(np.intp)
        down, across = np.arange(height), np.arange(width)
        if second >= 0:
            down, across = _patches(layout.axes[first]), _patches(layout.axes[second])
        cells, rows = down[nearest[0]] * width + across[nearest[1]], np.arange(n)
        if second < 0 <= first:
            other = cells + np.sign(np.round(positions[first] - cells, 6)).astype(np.intp)
            is_inner = (other != cells) & (other > 0) & (other < layout.axes[first].n_ordered - 1)
            cells, rows = np.append(cells, other[is_inner]), np.append(rows, rows[is_inner])
        if labels is not None and has_repeats:
            is_common = Sources(labels[rows]).common(cells, height * width)
        else:
            is_common = np.bincount(cells, minlength=height * width) >= FEWEST_SOURCES
        tables.append(is_common.reshape(height, width)[np.ix_(down, across)])
    return tables


def _patches(axis: Axis) -> Array:
    """The first cell of each cell's patch. A fine map is smooth, so neighbours count together."""
    cells, length = np.arange(axis.size), -(-axis.n_ordered // _PATCHES)
    if isinstance(axis, LevelAxis) or axis.is_discrete:
        return cells
    return np.where(cells < axis.n_ordered, cells // length * length, cells)


def stripped(
    function: AdditiveFunction,
    posterior: CoefficientPosterior,
    encoder: TableEncoder,
    has_tails: bool,
) -> tuple[AdditiveFunction, FixedBands]:
    """For the same encoder. Rare levels count as unseen, and rare knots and words are left out.

    With `has_tails`, knots that tell of no row take the place of those left out at the ends.
    """
    own_axes, intercept, kept = {}, function.intercept, []
    texts = {j: c.coding for j, c in enumerate(encoder.columns) if c.kind == "text"}
    words = {j: with_common_terms(coding, FEWEST_SOURCES) for j, coding in texts.items()}
    for position, term in enumerate(function.terms):
        axis: Any = term.axes[0]
        if axis.source in texts:
            word, n_common = axis.column - encoder.columns[axis.source].start, 0
            if words[axis.source]:
                n_common = len(words[axis.source].terms)
            if n_common <= word < len(texts[axis.source].terms):  # type: ignore[union-attr]
                intercept = intercept + term.effects[:, 0, 0]
                continue
        kept.append(position)
        if len(term.axes) == 1:
            is_word = axis.source in texts
            own_axes[axis.name] = (
                axis if is_word else _own_axis(axis, term.is_shareable[:, 0], has_tails)
            )

    terms, bands = [], FixedBands([], [])
    for position, spreads in zip(kept, posterior.spreads(function.terms, kept), strict=True):
        old = function.terms[position]
        axes: Any = [own_axes[axis.name] for axis in old.axes]
        if len(axes) == 2:
            axes = list(map(_axis_of_pair, old.axes, axes))
        tables, rows = [old.effects, *spreads, 1.0 * old.is_shareable[None]], old.rows
        for side, (axis, known) in enumerate(zip(axes, old.axes, strict=True)):
            moved = (onto(axis, np.moveaxis(each, side + 1, 0), known) for each in tables)
            tables = [np.moveaxis(each, 0, side + 1).copy() for each in moved]
            gather = known.positions_on(axis)
            rows = np.apply_along_axis(lambda line: share_out(gather, line, axis.size), side, rows)  # noqa: B023
        is_shareable = tables[3][0] > 0
        is_counted = is_shareable & ((rows >= FEWEST_SOURCES) | (len(axes) == 1))
        if (is_shareable & ~is_counted).any():  # The cells that are too small share their mean.
            rows = np.where(is_counted, rows, rows[is_shareable & ~is_counted].mean())
        terms.append(
            Term(
                axes,
                tables[0],
                np.where(is_counted, rows.round(), rows) * is_shareable,
                is_shareable,
            )
        )
        bands.shifts.append(tables[1])
        bands.variances.append(tables[2])
    tables = [intercept[:, None, None], *(term.effects for term in terms)]
    monotone.repair([[], *(term.axes for term in terms)], tables, function.signs)
    return replace(function, terms=terms, intercept=intercept), bands


def _own_axis(axis: Axis, is_shareable: Array, has_tails: bool) -> Axis:
    if isinstance(axis, LevelAxis):
        return _with_levels(axis, is_shareable, np.ones(len(axis.codes), bool))
    if axis.cycle:  # Its knots are the same for any rows.
        return axis
    knots = axis.knots[is_shareable[: len(axis.knots)]]
    if has_tails and len(knots) > 2:
        below = knots[0] - (knots[2] - knots[0]) * _TAIL_STEPS * (axis.knots[0] < knots[0])
        above = knots[-1] + (knots[-1] - knots[-3]) * _TAIL_STEPS * (axis.knots[-1] > knots[-1])
        knots = np.unique([*(below.clip(0) if axis.knots[0] >= 0 else below), *knots, *above])
    return replace(axis, knots=knots if len(knots) else np.zeros(1))


def _axis_of_pair(axis: Any, main: Any) -> Axis:
    """Its cells must be among those of its column's own axis."""
    if isinstance(axis, NumberAxis):
        nearest = np.abs(axis.knots[:, None] - main.knots).argmin(axis=1)
        return replace(axis, knots=main.knots[np.unique(nearest)])
    if axis.n_ordered:
        return main
    is_known = main.positions < main.size - 1
    return _with_levels(axis, np.isin(np.arange(axis.size), axis.positions[is_known]), is_known)


def _with_levels(axis: LevelAxis, is_kept: Array, is_known_code: Array) -> LevelAxis:
    kept, cells = np.flatnonzero(is_kept[:-1]), axis.positions.astype(np.intp)
    is_known_code = is_known_code & np.isin(cells, kept)
    return replace(
        axis,
        labels=[axis.labels[cell] for cell in kept],
        positions=1.0 * np.where(is_known_code, np.searchsorted(kept, cells), len(kept)),
        n_ordered=int(np.count_nonzero(kept < axis.n_ordered)),
    )
