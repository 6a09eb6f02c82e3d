"""Settling how one column of a file is read, and reading it."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from eigenfit._cells.convert import fixed_offset, typed_kind
from eigenfit._cells.lists import is_list_type, to_lists
from eigenfit._cells.names import category_key, spelling
from eigenfit._cells.raw import RawColumn
from eigenfit._cells.reading import CellError, Reading, to_floats
from eigenfit._cells.survey import Survey
from eigenfit._cells.words import is_prose
from eigenfit._common import Array
from eigenfit._files.source import FileSource, ReadOptions
from eigenfit._options import option
from eigenfit._text import counted, shown

_CONVENTION_WORDS = {"dmy": "the day first", "mdy": "the month first"}
_CONVENTION_WORDS |= {",": "decimal commas", ".": "decimal points"}
#: With more different values than this, a column's size shows whether it holds percentages.
_MANY_VALUES = 20
#: Excel's day numbers for 2000 and 2040.
_RECENT_DAYS = 36_526, 51_136
#: Free text takes at least the room of this many numbers.
_TEXT_SIZE = 32


class Column:
    """One chosen column. `given` is its kind, or how training read it, if either is known.

    Attributes
    ----------
    reading : Reading
    labels : dict
        For a category, the label of each spelling, or None if it stands for a missing value.
    notes : list of str
    size : int
        About how many numbers a cell stands for. For lists it is known once they are converted.
    """

    def __init__(
        self,
        source: FileSource,
        options: ReadOptions,
        name: str,
        position: int,
        given: str | Reading | None,
        survey: Survey | None,
        as_written: bool,
    ) -> None:
        self.name, self.position, self.survey = name, position, survey
        self._source, self._options, self._as_written = source, options, as_written
        self._trained = given if isinstance(given, Reading) else None
        self._inferred = given is None
        self.labels: dict[str, str | None] = {}
        self.notes: list[str] = []
        kind = given.kind if isinstance(given, Reading) else given
        if not kind and is_list_type(source.schema[position].type):
            kind = "list"
        kind = kind or (survey.kind() if survey else typed_kind(source.schema[position]))
        self.kind = "category" if kind in ("boolean", "group", "labels", "text") else kind
        if survey and self._inferred and kind == "category":
            kind = "text" if is_prose(list(survey.spellings), survey.spellings.total()) else kind
        self.size = _TEXT_SIZE if kind == "text" else 1
        self.reading = survey.reading(self.kind) if survey else Reading(self.kind)
        if self._trained and self.kind != "category":
            self.reading = self._trained
        if kind != "text" and self.kind == "category" and survey and given in (None, "group"):
            self._merge_spellings(survey)

    def settle(self, file_conventions: set[str | None]) -> bool:
        """Choose the conventions. Returns whether a cell may then be unreadable.

        `file_conventions` holds the conventions that the cells of any column demand.
        """
        survey, kind = self.survey, self.kind
        if survey is None or kind in ("category", "list"):
            return kind != "category"
        if not self._trained:
            self.notes += survey.guesses(self.name, self.reading)
        if kind == "duration":
            return bool(self._trained or survey.n_strays(kind))

        self.reading = replace(self.reading, convention=self._convention(survey, file_conventions))
        if kind == "number":
            self._settle_unit(survey)
        elif survey.n_serials:
            self.reading = replace(self.reading, serial_shift=self._source.serial_shift)
            self.notes.append(
                f"Read {counted(survey.n_serials, 'number')} in {self.name!r} as Excel's dates, in "
                f"which {45292 - self._source.serial_shift} is 2024-01-01."
            )
        votes = survey.tally(kind).votes
        n_against = votes.total() - votes[self.reading.convention or ""]
        other_unit = kind == "number" and survey.unit != self.reading.unit
        return bool(n_against or other_unit or survey.has_infinity or survey.n_strays(kind))

    def convert(self, column: RawColumn, lines: Array, excused: Array, first_line: int) -> pa.Array:
        """Raw cells as the column's type. Those of `excused` rows are missing if unreadable."""
        values = column.values
        if self.kind == "category":
            return column.to_categories(self.labels, self._as_written)
        if pa.types.is_timestamp(values.type) and self.kind == "date":
            return values.cast(pa.timestamp("us", values.type.tz), safe=False)
        try:
            if self.kind == "list":
                lists = to_lists(values, self.reading.length)
                self.size = int(lists.lengths.max(initial=self.size))
                return lists.to_arrow()
            floats = to_floats(column, self.reading, excused)
        except CellError as error:
            raise self._refusal(error, lines[error.row], first_line) from None
        if self.kind == "number":
            return pa.array(floats)
        # A model's times stay on its own clock, which may change with the season.
        zone = None if self._trained else self.reading.zone
        floats = floats - (fixed_offset(zone or "UTC") or 0)
        ticks = pa.array(np.rint(floats * 1e6), from_pandas=True).cast(pa.int64(), safe=False)
        return ticks.cast(pa.timestamp("us", zone) if self.kind == "date" else pa.duration("us"))

    def _refusal(self, error: CellError, line: int, first_line: int) -> ValueError:
        survey, remedy = self.survey, error.remedy or "Correct or empty the cell"
        survey = None if self.kind == "list" else survey  # It does not count lists.
        if not error.remedy and survey and 1 < survey.n_filled == survey.n_strays(self.kind):
            remedy = f"The model or an option needs {self.kind}s in this column"
        elif not error.remedy and line <= first_line + 1:
            remedy += f" (above the data, remove a row of units or see {option('skip_rows')})"
        cell = (error.cell or "").strip()
        has_digit = re.search(r"\d", cell)
        if cell and not error.remedy and "," not in cell:
            remedy += f", or pass {option('na_values')} {shown(cell)} if it marks a missing value"
        if (
            self._inferred
            and cell
            and (has_digit or len(cell) == 1)
            and "date format" not in remedy
        ):
            remedy += f", or pass {option('categorical')} {self.name!r} if the column holds codes"
        return ValueError(f"{self._source.where(self.name, line)}: {error}. {remedy}.")

    def _convention(self, survey: Survey, file_conventions: set[str | None]) -> str | None:
        """An option decides, or else the column's own cells, the other columns, or training."""
        tally, chosen = survey.tally(self.kind), self._options.date_order
        if self.kind == "number":
            is_stored = self.position in self._source.point_columns
            chosen = "." if is_stored else self._options.decimal  # type: ignore[assignment]
        if chosen or not tally.first_ambiguous:
            return chosen or tally.convention
        elsewhere = file_conventions & set(tally.conventions)
        convention = tally.convention or (elsewhere.pop() if len(elsewhere) == 1 else None)
        trained = self._trained.convention if self._trained else None
        # A file with commas between its cells has decimal points, and one with semicolons may not.
        has_commas = self._source.delimiter == "," and len(self._source.header) > 1
        if not convention and trained and trained != "." and not (trained == "," and has_commas):
            convention, why = trained, "as in training"
        elif convention and trained and convention != trained:
            why = "as in the rest of the file, but not as in training"
        else:
            return convention or self._convention_without_evidence(survey, *tally.first_ambiguous)
        cell, words = shown(tally.first_ambiguous[0]), _CONVENTION_WORDS[convention]
        remedy = option("decimal" if self.kind == "number" else "date_order")
        self.notes.append(f"Read {cell} in {self.name!r} with {words}, {why} ({remedy} overrides).")
        return convention

    def _convention_without_evidence(self, survey: Survey, cell: str, line: int) -> str:
        """The convention for a cell with two readings, when nothing shows which."""
        where, delimiter = self._source.where(self.name, line), self._source.delimiter
        if self.kind == "date":
            raise ValueError(
                f"{where}: {shown(cell)} may have the day or the month first. Pass "
                f"{option('date_order', 'dmy')} or {option('date_order', 'mdy')}."
            )
        if "," in cell and delimiter == ",":
            self.notes.append(
                f"Read the comma in {shown(cell)} ({self.name!r}) as a thousands separator "
                f"({option('decimal')} overrides)."
            )
            return "."
        # "1.234" beside "987" in a tab-separated file may well be a German spreadsheet's 1234.
        has_three_digits = any(re.fullmatch(r"\D*\d{3}\D*", other) for other in survey.spellings)
        if "," not in cell and delimiter != ";" and not (has_three_digits and delimiter == "\t"):
            return "."
        raise ValueError(
            f"{where}: {shown(cell)} may have a decimal mark or a thousands separator. Pass "
            f"{option('decimal', '.')} or {option('decimal', ',')} to name the decimal mark."
        )

    def _settle_unit(self, survey: Survey) -> None:
        reading, name = self.reading, self.name
        if self._trained and survey.unit not in ("", reading.unit):
            try:
                self.reading = reading.given_unit(survey.unit)
            except CellError as error:
                where = f"{self._source.path}, column {name!r}"
                raise ValueError(f"{where}: {error}. {error.remedy}.") from None
            self.notes.append(f"Took the numbers of training in {name!r} to be in {survey.unit!r}.")
        if survey.unit == "%":
            self.notes.append(f"Read the percentages in {name!r} as fractions of 1.")
        if reading.unit == "%" and self._trained and survey.units[""]:
            size = np.abs(survey.extremes).max()
            if size > max(1, 2 * reading.largest):
                self.reading = replace(reading, bare_divisor=100)
                self.notes.append(f"Read the numbers in {name!r} as percentages, as in training.")
            elif self._source.stores_fractions or (
                survey.numbers.n_distinct > _MANY_VALUES and size < 10 * reading.largest
            ):
                self.reading = replace(reading, bare_divisor=1)
                self.notes.append(f"Read the numbers in {name!r} as fractions: 0.12 is 12%.")
        recent = (survey.extremes > _RECENT_DAYS[0]) & (survey.extremes < _RECENT_DAYS[1])
        if self._inferred and survey.numbers.n_distinct > 5 and not survey.unit and recent.all():
            self.notes.append(
                f"Read {name!r} as numbers. If they are Excel's day numbers, give them a date "
                "format, so that weekdays and seasons can be used."
            )
        if cell := survey.placeholder():
            self.notes.append(
                f"Read {cell} in {name!r} as a number. If it marks a missing value, pass "
                f"{option('na_values')}={cell}."
            )

    def _merge_spellings(self, survey: Survey) -> None:
        """Choose the labels, and say which alike spellings were merged or kept apart."""
        name, self.labels = self.name, survey.labels(keep_na=not self._inferred)
        if merged := [(a, b) for a, b in self.labels.items() if b and spelling(a) != spelling(b)]:
            cell, label = map(shown, merged[0])
            more = f", and merged {counted(len(merged) - 1, 'more spelling')}" * (len(merged) > 1)
            remedy = f" ({option('categorical')} {name!r} keeps them apart)" * self._inferred
            self.notes.append(f"Read {cell} in {name!r} as {label}{more}{remedy}.")
        first_labels: dict[str, str] = {}
        for label in filter(None, self.labels.values()):
            if (other := first_labels.setdefault(category_key(label), label)) != label:
                self.notes.append(
                    f"Kept {shown(other)} and {shown(label)} in {name!r} apart, since "
                    "letter case can matter in so short a code. If they are one, spell them alike."
                )
                break
        if self._inferred and (word := survey.word_among_numbers()):
            self.notes.append(
                f"Read the numbers in {name!r} as categories, since {shown(word)} is among them. "
                f"If that marks a missing value, pass {option('na_values')} {shown(word)}."
            )
