"""The axes of the tables of effects, and where an encoded row lies on each."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np

from eigenfit._backends import table_loops
from eigenfit._cells.parsing import DAY
from eigenfit._columns.codings import NumberCoding
from eigenfit._common import Array
from eigenfit._state import (
    INCREASING,
    NOT_EMPTY,
    Bounds,
    Floats,
    Sizes,
    Stored,
    Where,
    require,
)

#: For each cycle of a date: its length, the unit of its knots, and a shift of its start. All are
#: in seconds. 1 January 1970 was a Thursday, and the millisecond absorbs the rounding of midnight.
CYCLES = {
    "time of day": (DAY, 3600.0, 0.0),
    "weekday": (7 * DAY, DAY, 3 * DAY + 1e-3),
    "season": (365.2425 * DAY, DAY, 0.0),
}
_Column = Annotated[int, Bounds(at_least=0, below="width")]
_Source = Annotated[int, Bounds(at_least=0, below="n_columns")]


@dataclass(eq=False)
class NumberAxis(Stored):
    """A cell for each knot, and a last one for gaps if training had any.

    Attributes
    ----------
    source, column : int
        The positions of the raw column and of the encoded one.
    knots : ndarray
        In the raw column's units.
    coding : NumberCoding or None
        What restores those units, unless the encoded values are used as they are.
    gap_column : int or None
        The encoded column that marks gaps.
    cycle : str or None
        For a date, the cycle whose phase the knots measure.
    is_discrete : bool
        Whether the training rows lie only at the knots, which may then be mere codes.
    """

    name: str
    source: _Source
    column: _Column
    knots: Annotated[Array, Floats(None), NOT_EMPTY, INCREASING]
    coding: NumberCoding | None = None
    gap_column: _Column | None = None
    cycle: Annotated[str | None, Where(CYCLES.__contains__)] = None
    is_discrete: bool = False

    @property
    def n_ordered(self) -> int:
        """The first cells, between which effects are interpolated."""
        return len(self.knots)

    @property
    def size(self) -> int:
        return len(self.knots) + (self.gap_column is not None)

    def values(self, Z: Any) -> Any:
        """In the units of the knots. An exported graph runs this too."""
        values = Z[:, self.column]
        if self.coding is not None:
            values = self.coding.restore(values)
        if self.cycle is None:
            return values
        length, unit, shift = CYCLES[self.cycle]
        phase = (values + shift) % length / unit
        return np.floor(phase) if self.cycle == "weekday" else phase

    def locate(self, Z: Array, values: Array, out: Array) -> None:
        """Write the positions of encoded rows, which have these `values`."""
        table_loops.locate(values, self.knots, out)
        if self.gap_column is not None:
            out[Z[:, self.gap_column] > 0.5] = len(self.knots)

    def positions_on(self, other: "NumberAxis") -> Array:
        """Those of this axis's cells on another axis of the same column."""
        positions = np.interp(self.knots, other.knots, np.arange(len(other.knots)))
        return np.append(positions, np.full(self.size - len(positions), len(other.knots)))


@dataclass(eq=False)
class LevelAxis(Stored):
    """A cell for each of some levels, and a last one for all others and for unseen levels.

    Attributes
    ----------
    source, column : int
        As in `NumberAxis`.
    labels : list
        Of each cell but the last. None stands for a gap.
    codes : ndarray of shape (n_codes,)
        The increasing values that the encoded column can take.
    positions : ndarray of shape (n_codes,)
        The position of each.
    n_ordered : int
        The first cells, which are in the category's order if it has one.
    """

    name: str
    source: _Source
    column: _Column
    labels: list[str | int | None]
    codes: Annotated[Array, Floats("n_level_codes"), NOT_EMPTY, INCREASING]
    positions: Annotated[Array, Floats("n_level_codes")]
    n_ordered: int = 0

    def _check_state(self, sizes: Sizes) -> None:
        require(((self.positions >= 0) & (self.positions < self.size)).all(), "positions")
        require(0 <= self.n_ordered < self.size, "n_ordered")

    @property
    def size(self) -> int:
        return len(self.labels) + 1

    @property
    def has_whole_codes(self) -> bool:
        """Whether the codes count from 0. Otherwise they are the scores of two levels, and 0."""
        return bool(self.codes[0] == 0 and self.codes[-1] == len(self.codes) - 1)

    def values(self, Z: Any) -> Any:
        """The number of each row's code. An exported graph runs this too."""
        if self.has_whole_codes:
            return Z[:, self.column].astype(np.int64)
        is_past = Z[:, [self.column]] > (self.codes[1:] + self.codes[:-1]) / 2
        return is_past.astype(np.int64).sum(axis=1)

    def locate(self, Z: Array, values: Array, out: Array) -> None:
        self.positions.take(values, out=out, mode="clip")

    def positions_on(self, other: "LevelAxis") -> Array:
        positions = np.full(self.size, other.size - 1.0)
        is_own = (self.positions % 1 == 0) & (self.positions < self.size - 1)
        positions[self.positions[is_own].astype(np.intp)] = other.positions[is_own]
        return positions


Axis: TypeAlias = NumberAxis | LevelAxis


def locate_rows(axes: Iterable[Axis], Z: Array) -> Array:
    """The positions (n_axes + 1, n) of encoded rows. The last line, of zeros, is for no axis."""
    axes, known = list(axes), {}
    positions = np.zeros((len(axes) + 1, len(Z)))
    for axis, line in zip(axes, positions, strict=False):
        if (key := (axis.name, axis.column)) not in known:
            known[key] = np.ascontiguousarray(
                axis.values(Z), None if isinstance(axis, LevelAxis) else float
            )
        axis.locate(Z, known[key], line)
    return positions


def interpolate(cells: Array, positions: Array) -> Array:
    """Values along their first axis, at these positions."""
    below = positions.astype(np.intp)
    above = np.minimum(below + 1, len(cells) - 1)
    shares = (positions - below).reshape(-1, *[1] * (cells.ndim - 1))
    return cells[below] + shares * (cells[above] - cells[below])


def onto(axis: Any, cells: Array, known: Any) -> Array:
    """Values that have the axis `known` first, at the cells of another axis of that column."""
    return cells if axis is known else interpolate(cells, axis.positions_on(known))


def share_out(positions: Array, amounts: Array, size: int) -> Array:
    """The transpose of `interpolate`, for one amount at each position."""
    below = positions.astype(np.intp)
    far = (positions - below) * amounts
    near = np.bincount(below, amounts - far, size)
    return near + np.bincount(np.minimum(below + 1, size - 1), far, size)


class Layout:
    """Tables of one or two axes, or of none for a constant, flattened and joined."""

    def __init__(self, tables: Iterable[tuple[Axis, ...]]) -> None:
        tables = list(tables)
        self.axes = list(dict.fromkeys(axis for axes in tables for axis in axes))
        numbers = {axis: j for j, axis in enumerate(self.axes)}
        self.lines = np.zeros((len(tables), 5), np.intp)
        for line, axes in zip(self.lines, tables, strict=True):
            line[:2] = [*(numbers[axis] for axis in axes), -1, -1][:2]
            line[2:4] = [*(axis.size for axis in axes), 1, 1][:2]
        self.ends = np.cumsum(self.lines[:, 2] * self.lines[:, 3])
        self.lines[1:, 4] = self.ends[:-1]
        self.size = int(self.ends[-1]) if len(tables) else 0

    def values(self, positions: Array, cells: Array, tables: slice = slice(None)) -> Array:
        """The sums (k, n) of some of the tables, from all cells (k, size)."""
        out = np.zeros((len(cells), positions.shape[1]))
        for of_output, line in zip(cells, out, strict=True):
            table_loops.add_values(positions, self.lines[tables], of_output, line)
        return out

    def totals(self, positions: Array, values: Array) -> Array:
        """What each cell gets (k, size) of the rows' values (k, n)."""
        cells = np.zeros((len(values), self.size))
        for line, of_output in zip(np.ascontiguousarray(values), cells, strict=True):
            table_loops.add_to_cells(positions, self.lines, line, of_output)
        return cells

    def split(self, cells: Array) -> list[Array]:
        """A view (k, height, width) of each table."""
        return [
            cells[:, start : start + height * width].reshape(-1, height, width)
            for _, _, height, width, start in self.lines.tolist()
        ]
