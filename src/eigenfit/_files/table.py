"""A table file as a stream of typed batches.

Types are settled by one pass over the whole file before any batch is handed out. So a late
fraction or a late word cannot make two batches disagree, and errors come before any output.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from eigenfit._cells.convert import is_text, without
from eigenfit._cells.reading import Reading, Readings
from eigenfit._cells.survey import Survey
from eigenfit._common import Array
from eigenfit._files.column import Column
from eigenfit._files.source import Batch, ReadOptions, Source
from eigenfit._files.totals import Totals, ends_in_totals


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
        source: Source,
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
        self._first_line, self._totals = 0, np.empty(0, np.int64)
        # A row of totals shows in columns that may not have been asked for.
        by_hand, width = source.may_hold_totals, len(source.names)
        surveys = self._survey(range(width), Totals(width)) if by_hand else {}
        if not by_hand or len(self._totals):  # Totals must not count as evidence.
            surveys = self._survey(positions)
        self.n_rows += len(self._totals) * keep_totals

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
        evident = {
            c.survey.tally(c.kind).convention
            for c in self._columns
            if c.survey and c.kind in ("number", "date")
        }
        suspects = [column for column in self._columns if column.settle(evident)]
        self.notes += [note for column in self._columns for note in column.notes]
        self.readings = Readings({column.name: column.reading for column in self._columns})
        self.readings.na_values = tuple(options.na_values)
        self.readings.codes = tuple(source.names[j] for j in codes)
        self.readings.merged = {
            column.name: [cell for cell, label in column.labels.items() if label and label != cell]
            for column in self._columns
        }
        self.kinds = {column.name: column.kind for column in self._columns}
        self.units = {name: how.unit for name, how in self.readings.items() if how.unit}
        if suspects:  # Converting them names the first bad cell.
            for batch in self._batches([column.position for column in suspects]):
                self._convert(suspects, batch)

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
        positions = [column.position for column in self._columns] + self._source.find(names)
        for batch in self._batches(positions):
            text = map(pd.arrays.ArrowExtensionArray, batch.columns[len(self._columns) :])
            yield (
                self._frame(self._convert(self._columns, batch), batch.lines),
                pd.DataFrame(dict(zip(names, text, strict=True)), batch.lines),
            )

    def read(self) -> pd.DataFrame:
        """All rows in one frame."""
        batches = list(self._batches([column.position for column in self._columns]))
        batches = batches or [
            Batch([pa.array([], pa.string())] * len(self.kinds), np.empty(0, int))
        ]
        parts = zip(*(self._convert(self._columns, batch) for batch in batches), strict=True)
        lines = np.concatenate([batch.lines for batch in batches])
        return self._frame(map(pa.chunked_array, parts), lines)

    def _batches(self, positions: list[int]) -> Iterator[Batch]:
        batches = self._source.batches(positions)
        batches = batches if self._keep_totals else map(self._without_totals, batches)
        return (batch for batch in batches if len(batch.lines))

    def _without_totals(self, batch: Batch) -> Batch:
        if (kept := ~np.isin(batch.lines, self._totals)).all():
            return batch
        return Batch([c.filter(kept) for c in batch.columns], batch.lines[kept], batch.n_empty)

    def _survey(self, positions: Iterable[int], totals: Totals | None = None) -> dict[int, Survey]:
        """Count the rows, look at every cell of the text columns, and find any `totals`."""
        surveys = {j: Survey() for j in positions if is_text(self._source.schema[j])}
        self.n_rows = self.n_empty_rows = 0
        last = None
        for batch in map(self._without_totals, self._source.batches(list(surveys))):
            self.n_empty_rows += batch.n_empty
            if not len(batch.lines):
                continue
            self.n_rows += len(batch.lines)
            self._first_line, last = self._first_line or batch.lines[0], batch
            numbers = []
            for (j, survey), column in zip(surveys.items(), batch.columns, strict=True):
                point, comma = survey.add(without(column, self._options.na_values), batch.lines)
                mark = "." if j in self._source.point_columns else self._options.decimal
                mark = mark or survey.numbers.convention  # type: ignore[assignment]
                has_comma = mark == "," if mark else self._source.delimiter == ";"
                numbers.append(comma if has_comma else point)
            if totals:
                totals.add(batch, np.column_stack(numbers))
        if totals and last:
            self._note(totals, [last.lines[-1]] if self.n_rows > 2 and ends_in_totals(last) else [])
        return surveys

    def _note(self, totals: Totals, labelled: list[int]) -> None:
        found = sorted({*totals.lines, *labelled})
        self._totals = np.array(sorted(found + totals.footnotes), np.int64)
        done = "Kept {}, which may be " if self._keep_totals else "Skipped {}: "
        for lines, text in (
            (found, done + "totals."),
            (totals.footnotes, done + "text below totals."),
            (
                sorted(set(totals.doubtful) - set(found)),
                "Kept {}, where a number is the sum of those above it. Remove any row of totals "
                "from the file, since it would spoil the result.",
            ),
        ):
            if lines:
                listed = ", ".join(map(str, lines[:5]))
                listed += f" and {len(lines) - 5:,} more" * (len(lines) > 5)
                word = self._source.row_word + "s" * (len(lines) > 1)
                self.notes.append(text.format(f"{word} {listed}"))

    def _convert(self, columns: list[Column], batch: Batch) -> list[pa.Array]:
        excused, markers = np.isin(batch.lines, self._totals), self._options.na_values
        return [
            column.convert(without(values, markers), batch.lines, excused, self._first_line)
            for column, values in zip(columns, batch.columns, strict=False)
        ]

    def _frame(self, columns: Iterable[pa.Array], lines: Array) -> pd.DataFrame:
        table = pa.table(list(columns), names=list(self.kinds))
        frame = table.to_pandas(use_threads=False) if self.kinds else pd.DataFrame(index=lines)
        frame = frame.set_axis(lines)
        frame.attrs[Readings.KEY] = self.readings
        return frame
