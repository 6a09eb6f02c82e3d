"""A table file as a stream of typed batches.

Types are settled by one pass over the whole file before any batch is handed out. So a late
fraction or a late word cannot make two batches disagree, and errors come before any output. What
that pass parsed is kept, unless the file is large: then it is read again for each use.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from eigenfit._cells.convert import is_text
from eigenfit._cells.raw import RawColumn
from eigenfit._cells.reading import Reading, Readings
from eigenfit._cells.survey import Survey
from eigenfit._common import Array
from eigenfit._files.column import Column
from eigenfit._files.source import FileSource, ReadOptions
from eigenfit._files.totals import Totals, ends_in_totals

#: A file's cells are kept in memory after the first pass, if their text takes no more than this.
MOST_KEPT_BYTES = 1 << 27


class _Rows(NamedTuple):
    """A batch: the line on which each row starts, and the columns by their position in the file."""

    lines: Array
    columns: dict[int, RawColumn]


class Table:
    """Checked columns of a file. Iterating yields pandas frames, any number of times.

    Numbers are float64, dates datetime64 and durations timedelta64. Lists of numbers are arrays.
    Everything else, booleans and free text included, is a Categorical of strings. A frame's index
    is the line (or row) in the file.

    Attributes
    ----------
    kinds : dict
        "number", "date", "duration", "list" or "category" for each column.
    units : dict
        The unit or currency of each column whose numbers are written with one.
    readings : Readings
        How each column is read. The frames carry it in their ``attrs``.
    n_rows, n_empty_rows : int
        Rows that are yielded, and wholly blank rows that are not.
    notes : list of str
        Sentences for the user about anything else that was skipped or assumed.
    """

    def __init__(
        self,
        source: FileSource,
        options: ReadOptions,
        names: Sequence[str],
        kinds: Mapping[str, str | Reading],
        keep_totals: bool,
    ) -> None:
        self._source, self._options, self._keep_totals = source, options, keep_totals
        names = list(dict.fromkeys(names))
        positions = source.find(names)
        given = dict(zip(source.find(list(kinds)), kinds.values(), strict=True))
        for j in set(positions) & set(source.refusals):
            # A model that was trained on the text of such cells can still be given them.
            if not (j in given and not is_text(source.schema[j])):
                raise ValueError(source.refusals[j])
        self.notes = list(source.notes)
        self.n_rows = self.n_empty_rows = self._first_line = 0
        self._total_lines = np.empty(0, np.int64)
        self._kept: list[_Rows] | None = None
        if source.may_hold_totals:
            # A row of totals shows in columns that may not have been asked for.
            surveys = self._survey_and_find_totals()
        if not source.may_hold_totals or len(self._total_lines):
            surveys = self._survey_without_totals(positions)

        codes = source.find(options.categorical)
        given = dict.fromkeys(codes, "category") | given
        self._columns = []
        for name, j in zip(names, positions, strict=True):
            survey, unnamed = surveys.get(j), not source.header[j].strip() and j not in given
            # A delimiter at the end of each line leaves an empty column.
            if not (unnamed and survey and not survey.spellings):
                as_written = j in codes or given.get(j) == "labels"
                self._columns.append(
                    Column(source, options, name, j, given.get(j), survey, as_written)
                )
        file_conventions = {
            c.survey.tally(c.kind).convention
            for c in self._columns
            if c.survey and c.kind in ("number", "date")
        }
        may_have_bad_cells = [column for column in self._columns if column.settle(file_conventions)]
        self.notes += [note for column in self._columns for note in column.notes]
        self.readings = Readings({column.name: column.reading for column in self._columns})
        self.readings.na_values = tuple(options.na_values)
        self.readings.codes = tuple(source.names[j] for j in codes)
        self.readings.merged = {
            column.name: [cell for cell, label in column.labels.items() if label and label != cell]
            for column in self._columns
        }
        self.kinds = {column.name: column.kind for column in self._columns}
        self.units = {c.name: c.reading.unit for c in self._columns if c.reading.unit}
        if may_have_bad_cells:  # Converting them names the first bad cell.
            for rows in self._batches(
                [column.position for column in may_have_bad_cells], keep_totals
            ):
                self._convert(may_have_bad_cells, rows)

    @property
    def n_cells(self) -> int:
        """The table's size, in which a list or a free text counts as many cells."""
        return self.n_rows * sum(column.size for column in self._columns)

    def missing_words(self, name: str) -> list[str]:
        """The words in a column of categories that are read as missing values."""
        labels = next(column.labels for column in self._columns if column.name == name)
        return [cell.strip() for cell, label in labels.items() if label is None and cell.strip()]

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return (frame for frame, _ in self.with_text([]))

    def with_text(self, names: Sequence[str]) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Yield each batch beside the named columns of the file as they were written.

        These are text, or keep their own type in Parquet. They need not be scanned columns.
        """
        text_positions = dict(zip(names, self._source.find(names), strict=True))
        positions = [*(column.position for column in self._columns), *text_positions.values()]
        for rows in self._batches(positions, self._keep_totals):
            text = {
                name: pd.arrays.ArrowExtensionArray(rows.columns[j].written)
                for name, j in text_positions.items()
            }
            frame = self._frame(self._convert(self._columns, rows), rows.lines)
            yield frame, pd.DataFrame(text, rows.lines)

    def read(self) -> pd.DataFrame:
        """All rows in one frame. The cells that the first pass kept are let go."""
        positions = [column.position for column in self._columns]
        no_rows = dict.fromkeys(positions, RawColumn(pa.array([], pa.string())))
        batches = list(self._batches(positions, self._keep_totals))
        batches, self._kept = batches or [_Rows(np.empty(0, int), no_rows)], None
        parts = zip(*(self._convert(self._columns, rows) for rows in batches), strict=True)
        lines = np.concatenate([rows.lines for rows in batches])
        return self._frame(map(pa.chunked_array, parts), lines)

    def _survey_and_find_totals(self) -> dict[int, Survey]:
        """The first pass over a file whose columns are all text."""
        source, positions = self._source, range(len(self._source.names))
        surveys, totals = {j: Survey() for j in positions}, Totals(len(positions))
        self._kept = [] if os.path.getsize(source.path) <= MOST_KEPT_BYTES else None
        n_bytes, last_batch = 0, None
        for batch in source.batches(positions):
            self.n_empty_rows += batch.n_empty
            if not len(batch.lines):
                continue
            rows, last_batch = self._as_rows(batch.lines, batch.columns, positions), batch
            self.n_rows += len(rows.lines)
            self._first_line = self._first_line or rows.lines[0]
            numbers = []
            for j, survey in surveys.items():
                with_point, with_comma = survey.add(rows.columns[j], rows.lines)
                numbers.append(with_comma if self._has_decimal_commas(j, survey) else with_point)
            totals.add(batch, np.array(numbers).T)
            n_bytes += sum(column.nbytes for column in batch.columns)
            if self._kept is not None and n_bytes <= MOST_KEPT_BYTES:
                self._kept.append(rows)
            else:
                self._kept = None
        if last_batch:
            is_labelled = self.n_rows > 2 and ends_in_totals(last_batch)
            self._note_totals(totals, [last_batch.lines[-1]] if is_labelled else [])
        return surveys

    def _has_decimal_commas(self, position: int, survey: Survey) -> bool:
        """As far as the rows up to here show."""
        if position in self._source.point_columns:
            return False
        mark = self._options.decimal or survey.numbers.convention
        return mark == "," if mark else self._source.delimiter == ";"

    def _survey_without_totals(self, positions: list[int]) -> dict[int, Survey]:
        """Count the rows, and look at every cell of the text columns among `positions`."""
        surveys = {j: Survey() for j in positions if is_text(self._source.schema[j])}
        self.n_rows = len(self._total_lines) if self._keep_totals else 0
        for rows in self._batches(list(surveys), keep_totals=False):
            self.n_rows += len(rows.lines)
            self._first_line = self._first_line or rows.lines[0]
            for j, survey in surveys.items():
                survey.add(rows.columns[j], rows.lines)
        return surveys

    def _batches(self, positions: list[int], keep_totals: bool) -> Iterator[_Rows]:
        """Batches that are not empty, with at least the columns at these positions."""
        batches: Iterable[_Rows] = self._kept or (
            self._as_rows(batch.lines, batch.columns, positions)
            for batch in self._source.batches(positions)
        )
        for rows in batches:
            if not keep_totals and not (is_data := ~np.isin(rows.lines, self._total_lines)).all():
                columns = [rows.columns[j].written.filter(is_data) for j in positions]
                rows = self._as_rows(rows.lines[is_data], columns, positions)
            if len(rows.lines):
                yield rows

    def _as_rows(self, lines: Array, columns: list[pa.Array], positions: Sequence[int]) -> _Rows:
        raw_columns = (RawColumn(cells, self._options.na_values) for cells in columns)
        return _Rows(lines, dict(zip(positions, raw_columns, strict=True)))

    def _note_totals(self, totals: Totals, labelled: list[int]) -> None:
        total_lines = sorted({*totals.lines, *labelled})
        self._total_lines = np.array(sorted(total_lines + totals.footnotes), np.int64)
        opening = "Kept {}, which may be " if self._keep_totals else "Skipped {}: "
        for lines, text in (
            (total_lines, opening + "totals."),
            (totals.footnotes, opening + "text below totals."),
            (
                sorted(set(totals.doubtful) - set(total_lines)),
                "Kept {}, where a number is the sum of those above it. Remove any row of totals "
                "from the file, since it would spoil the result.",
            ),
        ):
            if lines:
                listed = ", ".join(map(str, lines[:5]))
                listed += f" and {len(lines) - 5:,} more" * (len(lines) > 5)
                word = self._source.row_word + "s" * (len(lines) > 1)
                self.notes.append(text.format(f"{word} {listed}"))

    def _convert(self, columns: list[Column], rows: _Rows) -> list[pa.Array]:
        is_total = np.isin(rows.lines, self._total_lines)
        return [
            column.convert(rows.columns[column.position], rows.lines, is_total, self._first_line)
            for column in columns
        ]

    def _frame(self, columns: Iterable[pa.Array], lines: Array) -> pd.DataFrame:
        table = pa.table(list(columns), names=list(self.kinds))
        frame = table.to_pandas(use_threads=False) if self.kinds else pd.DataFrame(index=lines)
        frame = frame.set_axis(lines)
        frame.attrs[Readings.KEY] = self.readings
        return frame
