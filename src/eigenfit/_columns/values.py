"""One column of a frame as floats or as category keys, whatever type it came in."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from eigenfit._cells.convert import as_text, distinct_cells, is_ordered, is_text, typed_kind
from eigenfit._cells.names import TRUTH, category_key
from eigenfit._cells.parsing import is_currency, parse_dates, parse_durations, tidy
from eigenfit._cells.raw import RawColumn
from eigenfit._cells.reading import CellError, Reading, to_floats
from eigenfit._cells.survey import Survey
from eigenfit._columns.frames import Values, by_type, objects_as_text
from eigenfit._common import Array


class Categories(NamedTuple):
    """Row i holds ``texts[codes[i]]``, whose category key is ``keys[codes[i]]``."""

    codes: Array
    keys: list[str]
    texts: list[str]
    ordered: bool = False  # If so, the texts are in their order, and some may be in no row.

    @property
    def filled(self) -> Array:
        """Whether each row has a value."""
        return np.array([key != "" for key in self.keys])[self.codes]


def infer_reading(values: Values, name: str) -> tuple[Reading, list[str]]:
    """How to read a column of one type in training, and the guesses that this took."""
    if isinstance(values, np.ndarray):
        return Reading("number"), []
    if not is_text(values):
        return Reading(typed_kind(values), zone=getattr(values.type, "tz", None)), []
    survey = _surveyed(RawColumn(values))
    reading = survey.reading(survey.kind())
    guesses = survey.guesses(name, reading)
    if reading.kind == "number" and survey.numbers.first_ambiguous and not reading.convention:
        reading, cell = replace(reading, convention="."), survey.numbers.first_ambiguous[0]
        # "1.234" beside "987" may well be a German 1234.
        if "," in cell or any(len(other) == 3 and other.isdigit() for other in survey.spellings):
            guesses.append(
                f"Read the numbers in {name!r} as in English, where '.' is the decimal mark and "
                "',' parts thousands. If that is wrong, convert the column to numbers."
            )
    if reading.kind == "category" and survey.word_among_numbers():
        guesses.append(
            f"Read the numbers in {name!r} as categories, since a word is among them. Make "
            'that a missing value, or give the column the type "category" if they are codes.'
        )
    return reading, guesses


def read_categories(values: Values) -> Categories:
    """Any column as categories."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "O":
        values = objects_as_text(values)
    ordered = not isinstance(values, np.ndarray) and is_ordered(values)
    if isinstance(values, np.ndarray):
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        cells = [str(value) for value in distinct]
    elif ordered:
        cells = [*(cell or "" for cell in as_text(values.dictionary).to_pylist()), ""]
        codes = values.indices.cast(pa.int64()).fill_null(len(cells) - 1).to_numpy()
    elif pa.types.is_duration(values.type):  # Arrow's text for these is a bare count of ticks.
        codes, distinct = distinct_cells(values)
        cells = [str(pd.Timedelta(cell)) for cell in distinct.to_pylist()]
    else:
        codes, distinct = distinct_cells(as_text(values))
        cells = [cell or "" for cell in distinct.to_pylist()]
    return Categories(codes, [category_key(cell) for cell in cells], cells, ordered)


def values_of(keys: list[str]) -> list[tuple[str, float] | None]:
    """The date, duration or fraction that each key stands for, whatever type once held it."""
    text = tidy(pa.array(keys, pa.string()))
    dmy, mdy, offset, _ = parse_dates(text)
    dates = np.where(np.abs(dmy - mdy) > 0, np.nan, np.fmin(dmy, mdy)) - np.nan_to_num(offset)
    numbers = pd.to_numeric(pd.Series(keys, dtype=object), errors="coerce").to_numpy(np.float64)
    with np.errstate(all="ignore"):
        fractions = np.where(numbers % 1 > 0, numbers.astype(np.float32), np.nan)
    kinds = {"date": dates, "duration": parse_durations(text).hours, "fraction": fractions}
    meanings: list[tuple[str, float] | None] = [None] * len(keys)
    for kind, values in kinds.items():
        for i in np.flatnonzero(~np.isnan(values)):
            meanings[i] = kind, float(values[i])
    return meanings


def truth_values(categories: Categories) -> Array:
    """1 and 0, with NaN for any other word."""
    return np.array([TRUTH.get(key, np.nan) for key in categories.keys])[categories.codes]


def read_floats(values: Values, reading: Reading, name: str) -> Array:
    """A column as numbers or seconds. Raises CellError."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "O":
        floats = np.full(len(values), np.nan)
        parts = by_type(values)
        for rows, part in parts:
            try:
                if len(parts) == 1:
                    floats[rows] = read_floats(part, reading, name)
                else:  # Text beside bare numbers cannot give the column a unit.
                    floats[rows] = to_floats(RawColumn(part), reading)
            except CellError as error:
                error.row = rows[error.row]
                raise
        return floats
    if isinstance(values, np.ndarray):
        return to_floats(values, reading)
    column = RawColumn(as_text(values) if pa.types.is_dictionary(values.type) else values)
    try:
        return to_floats(column, reading)
    except CellError as error:
        unit = _surveyed(column).unit if error.cell and reading.kind == "number" else ""
        if unit in ("", reading.unit):
            raise
    floats = to_floats(column, reading.given_unit(unit))
    if unit != "%" and not is_currency(unit):
        message = f"{name!r} is in {unit!r}. Training had bare numbers, taken to be in that unit."
        warnings.warn(message, UserWarning, stacklevel=2)
    return floats


def _surveyed(column: RawColumn) -> Survey:
    survey = Survey()
    survey.add(column, np.arange(len(column.values)))
    return survey
