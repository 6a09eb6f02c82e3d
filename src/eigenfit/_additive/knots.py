"""Choosing the axes for a table's columns. The target has no part in it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from eigenfit._additive.axes import CYCLES, Axis, LevelAxis, NumberAxis, share_out
from eigenfit._cells.parsing import DAY
from eigenfit._columns import EncodedColumn, TableEncoder, frames
from eigenfit._columns.codings import CategoryCoding, DateCoding, NumberCoding
from eigenfit._columns.lists import SUMMARIES, SummaryCoding, VectorCoding
from eigenfit._columns.text import TextCoding
from eigenfit._columns.values import read_categories
from eigenfit._common import Array
from eigenfit._data.disclosure import FEWEST_SOURCES

_MOST_KNOTS, _FEWEST_KNOTS = 64, 8
#: More levels lose their order, since a smooth basis takes the square of their number in memory.
MOST_ORDERED_LEVELS = 1000
_MOST_CELLS = 12_000  # of all numbers together, for which a wide table gets fewer knots
_MOST_CURVED_POSITIONS = 32  # A longer list is taken for an embedding.
_CYCLE_KNOTS = {"time of day": 25, "weekday": 7, "season": 53}


@dataclass(frozen=True, eq=False)
class Variable:
    """An axis, and what the prior needs to know of it.

    Attributes
    ----------
    spacing : ndarray of shape (n_ordered,)
        Where the ordered cells lie from 0 to 1, on the scale on which an effect is smooth.
    is_minor : bool
        Whether it is one of the many words of a text or positions of an embedding. Their effects
        are straight lines of about one size, and enter no pair.
    rows : ndarray of shape (size,) or None
        The weight of the training rows at each cell, once they are counted.
    """

    axis: Axis
    spacing: Array
    is_minor: bool = False
    rows: Any = None

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.axis, LevelAxis) or self.axis.is_discrete

    def coarser(self, most: int) -> "Variable":
        """With up to `most` of its knots, or of its commonest levels."""
        axis: Any = self.axis
        if (axis.n_ordered or axis.size - 1) <= most:
            return self
        if not axis.n_ordered:
            positions = np.minimum(axis.positions, most)
            coarse = replace(axis, labels=axis.labels[:most], positions=positions)
            kept: Array = np.empty(0, np.intp)
        else:
            kept = _evenly_spaced(self.spacing, most)
            if isinstance(axis, NumberAxis):
                coarse = replace(axis, knots=axis.knots[kept], is_discrete=False)
            else:
                cells = np.append(kept, np.arange(axis.n_ordered, axis.size))
                coarse = replace(
                    axis,
                    labels=[axis.labels[cell] for cell in cells[:-1]],
                    positions=np.interp(axis.positions, cells, range(len(cells))),
                    n_ordered=len(kept),
                )
        rows = share_out(axis.positions_on(coarse), self.rows, coarse.size)
        return Variable(coarse, self.spacing[kept], rows=rows)


def level_axes(encoder: TableEncoder, X: Any) -> dict[int, LevelAxis]:
    """For each category, from raw rows, since the encoder keeps few spellings and no order."""
    sources = [j for j, column in enumerate(encoder.columns) if column.kind == "category"]
    X = frames.as_table(X)
    columns = frames.get_columns(X, sources) if sources else []
    return {
        j: _level_axis(encoder.columns[j], j, values, _has_whole_levels(X, j))
        for j, values in zip(sources, columns, strict=True)
    }


def _has_whole_levels(X: Any, position: int) -> bool:
    dtype = X.dtypes.iloc[position] if isinstance(X, pd.DataFrame) else None
    return isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype.kind in "iu"


def _level_axis(column: EncodedColumn, source: int, values: Any, is_whole: bool) -> LevelAxis:
    coding = column.coding
    assert isinstance(coding, CategoryCoding)
    if isinstance(values, np.ndarray) and values.dtype.kind == "O":
        values = frames.as_one_type(values)
    cells = read_categories(values)
    labels: dict[int, Any] = {rank: key for key, rank in (coding.levels | coding.variants).items()}
    seen = coding.ranks(cells._replace(codes=np.arange(len(cells.keys)))).tolist()
    for rank, text in zip(seen[::-1], cells.texts[::-1], strict=True):
        labels[rank] = int(text) if is_whole and text else text
    gap = coding.levels.get("", -1)
    labels[gap] = None
    in_order = [rank for rank in dict.fromkeys(seen) if cells.ordered and rank not in (-1, gap)]
    ranks = list(dict.fromkeys([*in_order, *range(len(coding.levels) + len(coding.variants))]))
    # Rank -1, that of an unseen level, comes last.
    encoded = np.zeros((len(ranks) + 1, coding.width))
    coding.encode(np.array([*ranks, -1]), encoded)
    codes, cell_of_code = np.unique(encoded[:, 0], return_index=True)
    named = [labels[rank] for rank in ranks]
    n_ordered = len(in_order) * (1 < len(in_order) <= MOST_ORDERED_LEVELS)
    return LevelAxis(column.name, source, column.start, named, codes, 1.0 * cell_of_code, n_ordered)


def choose_variables(
    encoder: TableEncoder, Z: Array, w: Array, levels: dict[int, LevelAxis], monotone: set[int]
) -> list[Variable]:
    """From encoded rows. A date among the `monotone` columns gets no cycles."""
    most = int(np.clip(_MOST_CELLS // max(len(encoder.columns), 1), _FEWEST_KNOTS, _MOST_KNOTS))
    variables = []
    for j, column in enumerate(encoder.columns):
        if j in levels:
            spacing = np.linspace(0, 1, levels[j].n_ordered)
            variables.append(Variable(levels[j], spacing))
        for axis, is_minor in number_axes(column, j):
            if axis.cycle is None:
                variables.append(_with_knots(axis, Z, w, is_minor, most, column.kind))
            elif j not in monotone:
                variables.append(_with_even_knots(axis))
    return [variable for variable in variables if variable.axis.size > 1]


def number_axes(column: EncodedColumn, source: int) -> Iterator[tuple[NumberAxis, bool]]:
    """Those of one raw column, without their knots, and whether each is minor."""
    coding, start = column.coding, column.start

    def axis(part: str, at: int, number: NumberCoding | None = None) -> NumberAxis:
        name = f"{column.name} ({part})" if part else column.name
        gap = at + number.width - 1 if number and number.has_missing else None
        return NumberAxis(name, source, at, np.zeros(1), number, gap)

    if isinstance(coding, NumberCoding):
        yield axis("", start, coding), False
    elif isinstance(coding, DateCoding):
        yield axis("", start, coding.trend), False
        for cycle in coding.cycles:
            yield replace(axis(cycle, start, coding.trend), cycle=cycle), False
    elif isinstance(coding, SummaryCoding):
        for name, part in zip(SUMMARIES, coding.parts, strict=True):
            if part.width:
                yield axis(name, start, part), False
            start += part.width
    elif isinstance(coding, TextCoding | VectorCoding):
        count = coding.width - coding.has_missing
        parts = coding.terms if isinstance(coding, TextCoding) else range(1, count + 1)
        is_minor = isinstance(coding, TextCoding) or count > _MOST_CURVED_POSITIONS
        for at, name in enumerate(map(str, parts), start):
            yield axis(name, at), is_minor
        if coding.has_missing:
            yield axis("no value at all", column.stop - 1), False


def _with_even_knots(axis: NumberAxis) -> Variable:
    assert axis.cycle is not None
    (length, unit, _), count = CYCLES[axis.cycle], _CYCLE_KNOTS[axis.cycle]
    is_discrete = axis.cycle == "weekday"
    knots = np.linspace(0, length / unit - is_discrete, count)
    return Variable(replace(axis, knots=knots, is_discrete=is_discrete), np.linspace(0, 1, count))


def _with_knots(
    axis: NumberAxis, Z: Array, w: Array, is_minor: bool, most: int, kind: str
) -> Variable:
    """At each of few values, or else at round numbers that are evenly spaced."""
    values, coding = axis.values(Z), axis.coding
    if is_minor:
        ends = np.array([values.min(), values.max()])
        knots = _rounded(ends, 1.0) if np.ptp(ends) else ends[:1]
        return Variable(replace(axis, knots=knots), np.linspace(0, 1, len(knots)), is_minor=True)
    if axis.gap_column is not None:
        is_filled = Z[:, axis.gap_column] < 0.5
        values, w = values[is_filled], w[is_filled]
    if not len(values) or (coding is not None and not coding.spread):
        return Variable(
            replace(axis, knots=np.array([coding.median if coding else 0.0])), w[:1] * 0
        )
    if coding is not None:  # Decoding spoils the last digits.
        values = _round_to(values, 10 ** np.floor(np.log10(coding.spread) - 11))
    distinct, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) == 1:
        return Variable(replace(axis, knots=distinct), np.zeros(1))
    # Ranks of rows resolve the dense parts, ranks of values the ties, and the values the tails.
    shares = np.bincount(which, w)
    encoded = distinct if coding is None else coding.standardise(distinct)
    scales = np.cumsum(shares) - shares / 2, np.arange(len(distinct)), encoded
    spacing = np.mean([(each - each[0]) / (np.ptp(each) or 1) for each in scales], axis=0)
    if len(distinct) <= min(most, max(len(values) // 3, 2)):
        return Variable(replace(axis, knots=distinct, is_discrete=True), spacing)
    count = int(np.clip(len(distinct) // 4, _FEWEST_KNOTS, most))
    chosen = _evenly_spaced(spacing, count)
    unit = 1.0 if kind != "date" else DAY if np.ptp(distinct) > 2 * count * DAY else 60.0
    # A value that many rows have is often a special one, such as 0.
    is_common = counts[chosen] >= FEWEST_SOURCES
    knots = np.unique(np.where(is_common, distinct[chosen], _rounded(distinct[chosen], unit)))
    spacing = np.interp(knots, distinct, spacing) + 1e-3 * np.linspace(0, 1, len(knots))
    return Variable(replace(axis, knots=knots), (spacing - spacing[0]) / np.ptp(spacing))


def _evenly_spaced(spacing: Array, most: int) -> Array:
    """The positions of up to `most` of these increasing places from 0 to 1, with both ends."""
    positions = np.interp(np.linspace(0, 1, most), spacing, range(len(spacing)))
    return np.unique(positions.round().astype(np.intp))


def _rounded(knots: Array, unit: float) -> Array:
    """Increasing values with the fewest digits that keep them apart. The ends move outward."""
    gaps = np.diff(knots := knots / unit)
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    steps = 10 ** np.floor(np.log10(np.maximum(nearest / 2, 1e-300)) + 1e-9)
    knots[[0, -1]] += 0.499 * steps[[0, -1]] * [-1, 1]
    return unit * _round_to(knots, steps)


def _round_to(values: Array, steps: Any) -> Array:
    """Dividing by a whole number gives 0.3, where multiplying by 0.1 would not."""
    inverse = np.round(1 / np.clip(steps, 1e-300, 1))
    return np.where(
        steps < 1, np.round(values * inverse) / inverse, np.round(values / steps) * steps
    )
