"""How one column's cells become floats. A cell's value never depends on the other cells."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenfit._cells import parsing
from eigenfit._cells.convert import on_clock, seconds, typed_kind
from eigenfit._cells.parsing import is_currency, to_numpy
from eigenfit._cells.raw import RawColumn
from eigenfit._common import Array
from eigenfit._text import shown

#: Minutes taken for hours are 60 times too large. This is half way to that, on a log scale.
_MISREADING_FACTOR = 60**0.5

#: Which distinct cells have a fault, the problem, and the remedy if it is not to correct the cell.
_Fault = tuple[Array, str, str]


class CellError(ValueError):
    """A cell that cannot be read. The caller adds where the row is, and the usual remedy."""

    def __init__(self, row: int, problem: str, remedy: str = "", cell: str | None = None) -> None:
        super().__init__(problem)
        self.row, self.cell = row, cell  # `cell` is its text, if it has any.
        self.remedy = remedy  # Where it is not just to correct the cell.


@dataclass(frozen=True)
class Reading:
    """All that is settled about a column before its cells are read.

    Attributes
    ----------
    kind : {"number", "date", "duration", "category", "text", "list"}
    convention : str or None
        The decimal mark; "dmy" or "mdy"; or for durations such as "58:10", whether they start with
        "hours" or "minutes" beside longer ones, or were the only form ("short"). With None, a cell
        must speak for itself.
    zone : str or None
        The clock of the result. With None, each time stays on the clock that it is written in.
    unit : str
        The unit or currency.
    first_year : int
        Two-digit years lie in the hundred years from this one.
    span : (float, float) or None
        For a column that a model was trained on, its least and greatest typical value.
    bare_divisor : float or None
        In a column of percentages, 100 or 1 if it is settled what numbers without the sign mean.
    serial_shift : int or None
        If Excel's day numbers count as dates, the days to add to them.
    length : int or None
        The length that lists must have.
    """

    kind: str
    convention: str | None = None
    zone: str | None = None
    unit: str = ""
    first_year: int = parsing.FIRST_YEAR
    span: tuple[float, float] | None = None
    bare_divisor: float | None = None
    serial_shift: int | None = None
    length: int | None = None

    @property
    def largest(self) -> float:
        return max(map(abs, self.span or [0.0]))

    def given_unit(self, unit: str) -> Self:
        """For a whole column in `unit`, which is not that of training. Raises CellError."""
        if self.unit:
            problem = f"the unit is {shown(unit)}, but was {shown(self.unit)} in training"
            raise CellError(0, problem, f"Convert the column to {shown(self.unit)}")
        if unit == "%" and self.largest > 1:
            problem = f"training had bare numbers up to {self.largest:g}, and 12% would be 0.12"
            raise CellError(0, problem, "Remove the % signs, and use the scale of training")
        return replace(self, unit=unit, span=None)


class Readings(dict[str, Reading]):
    """Under this key of its ``attrs``, a frame from a file says how each column was read."""

    KEY = "eigenfit readings"
    na_values: tuple[str, ...] = ()
    # The columns that the options name as codes, and as free text.
    codes: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    # For each column, the cells that were replaced by an alike label.
    merged: Mapping[str, list[str]] = {}

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # pandas copies a frame's attrs for every column that is looked at.


def to_floats(column: RawColumn | Array, reading: Reading, excused: Array | bool = False) -> Array:
    """A column as finite numbers or seconds, with NaN where missing.

    Raises CellError for a cell that cannot be read, unless its row is `excused`.
    """
    kind = reading.kind
    if isinstance(column, np.ndarray):
        if kind == "number":
            return _bare_numbers(column.astype(np.float64, copy=False), reading)
        column = RawColumn(pa.array(column.astype(np.float64), from_pandas=True))
    values = column.values
    stored_kind = "number" if pa.types.is_boolean(values.type) else typed_kind(values)
    if stored_kind == kind == "number":
        return _bare_numbers(to_numpy(values.cast(pa.float64(), safe=False)), reading)
    if stored_kind == kind:
        zone = getattr(values.type, "tz", None)
        return on_clock(seconds(values), reading.zone or zone) if zone else seconds(values)
    if stored_kind in ("date", "duration") and values.null_count < len(values):
        row = int(np.argmax(to_numpy(values.is_valid())))
        raise CellError(row, f"a {stored_kind} is not a {kind}", f"Convert the column to {kind}s")

    is_bare = kind == "number" and not reading.unit
    if is_bare and (numbers := column.bare_numbers(reading.convention)) is not None:
        return _check_finite(numbers)
    if kind == "date" and column.iso_dates is not None:
        return column.iso_dates

    floats, faults = _READERS[kind](column, reading)
    faults.append((np.isnan(floats) & to_numpy(column.tidied.is_valid()), f"is not a {kind}", ""))
    is_faulty = np.any([cells for cells, _, _ in faults], axis=0)[column.codes]
    if (refused := is_faulty & ~np.asarray(excused)).any():
        row = int(np.argmax(refused))
        problem, remedy = next(words for cells, *words in faults if cells[column.codes[row]])
        cell = column.text[row].as_py()
        raise CellError(row, f"{shown(cell)} {problem}", remedy, cell)
    return _check_finite(np.where(is_faulty, np.nan, floats[column.codes]))


def _numbers(column: RawColumn, reading: Reading) -> tuple[Array, list[_Fault]]:
    point, comma, units = column.numbers
    floats, other = (comma, point) if reading.convention == "," else (point, comma)
    only_other = np.isnan(floats) & ~np.isnan(other)
    if reading.convention is None:
        clash = only_other & (np.abs(point - comma) > 0).any()
        problem = "has a decimal comma, which leaves other cells in doubt"
        faults = [(clash, problem, "Convert the column to numbers")]
        floats = np.where(only_other, other, floats)
    else:
        mark = "comma" if reading.convention == "," else "point"
        faults = [(only_other, f"is not a number with a decimal {mark}", "")]

    unit, nonzero = reading.unit, np.abs(floats) > 0  # Zero is zero in any unit.
    bare = nonzero & to_numpy(pc.equal(units, ""))
    wrong = nonzero & ~bare & to_numpy(pc.not_equal(units, unit))
    if not (reading.span or is_currency(unit)) and unit:
        wrong |= bare
    problem = f"in {shown(unit)} like the others" if unit else "without a unit"
    faults.append((wrong, f"is not a number {problem}", "Convert the column to one unit"))
    if unit == "%":
        faults.append((bare & _may_be_fraction(floats, reading), *_PERCENT_OR_FRACTION))
        floats = np.where(bare, floats / (reading.bare_divisor or 100), floats)
    return floats, faults


_PERCENT_OR_FRACTION = (
    "may be a percentage, as in training, or a fraction of 1",
    'Write the column as text with the sign, such as "12%"',
)


def _may_be_fraction(numbers: Array, reading: Reading) -> Array:
    small = (numbers != 0) & (np.abs(numbers) <= max(1, 2 * reading.largest))
    return small & (reading.bare_divisor is None)


def _bare_numbers(numbers: Array, reading: Reading) -> Array:
    if reading.unit != "%":
        return _check_finite(numbers)
    if (doubtful := _may_be_fraction(numbers, reading)).any():
        row, (problem, remedy) = int(np.argmax(doubtful)), _PERCENT_OR_FRACTION
        raise CellError(row, f"{numbers[row]:g} {problem}", remedy)
    return _check_finite(numbers / (reading.bare_divisor or 100))


def _dates(column: RawColumn, reading: Reading) -> tuple[Array, list[_Fault]]:
    dmy, mdy, offset, _ = parsing.parse_dates(column.tidied, reading.first_year)
    if reading.convention is None:
        floats, problem = np.fmin(dmy, mdy), "may have the day or the month first"
        faults = [(np.abs(dmy - mdy) > 0, problem, "Convert the column with pandas.to_datetime")]
    else:
        floats, other = (mdy, dmy) if reading.convention == "mdy" else (dmy, mdy)
        first = "month" if reading.convention == "mdy" else "day"
        faults = [
            (np.isnan(floats) & ~np.isnan(other), f"is not a date with the {first} first", "")
        ]
    if reading.zone:
        floats = np.where(np.isnan(offset), floats, on_clock(floats - offset, reading.zone))
    if np.isnan(floats).any():
        numbers = np.fmin(*column.numbers[:2])
        if reading.serial_shift is not None:
            floats = np.fmin(floats, parsing.from_serials(numbers + reading.serial_shift))
        remedy = "Write it as a date, such as 2024-01-31 (in Excel, give it a date format)"
        faults.append((np.isnan(floats) & ~np.isnan(numbers), "is not a date", remedy))
    return floats, faults


def _durations(column: RawColumn, reading: Reading) -> tuple[Array, list[_Fault]]:
    hours, minutes = parsing.parse_durations(column.tidied)
    if reading.convention in ("hours", "minutes") or not reading.span:
        return minutes if reading.convention == "minutes" else hours, []
    # Training had one form only. A cell in the other must at least be of the same size.
    low, high = reading.span
    if reading.convention == "short":
        problem = 'is far below the times in training, where "58:10" was read as 58 hours'
        remedy = "Write it as in training, or fit again on times written as h:mm:ss"
        return hours, [
            ((hours == minutes) & (hours > 0) & (hours * _MISREADING_FACTOR < low), problem, remedy)
        ]
    doubtful = (hours > minutes) & (hours > _MISREADING_FACTOR * high)
    return hours, [(doubtful, "may start with hours or with minutes", "Write it as h:mm:ss")]


_READERS = {"number": _numbers, "date": _dates, "duration": _durations}


def _check_finite(values: Array) -> Array:
    """Refuse infinities, which no scale can hold."""
    infinite = np.isinf(values)
    if infinite.any():
        raise CellError(int(np.argmax(infinite)), "the value is infinity", "Correct or remove it")
    return values
