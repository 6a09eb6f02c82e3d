"""Excel workbooks. Parsing one is slow, so the sheet is read once and kept as Arrow text."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, takewhile
from typing import Any
from zipfile import ZipFile

import numpy as np
import openpyxl
import pyarrow as pa

from eigenfit._cells.names import name_key
from eigenfit._common import Array
from eigenfit._files.header import find_header
from eigenfit._files.sheet import SheetParser, cell_text
from eigenfit._files.source import HEAD_ROWS, SHEET_ROWS, FileBatch, FileSource, ReadOptions
from eigenfit._files.totals import is_total_label
from eigenfit._options import option

#: For the unpacked file, and for the sheet's text in memory.
MOST_BYTES = 1 << 30
#: Real workbooks unpack to about ten times their size.
_MOST_PACKING = 100
_BATCH_CELLS = 1 << 18
_DAYS_FROM_1900_TO_1904 = 1462
_CELL = pa.struct({"row": pa.int32(), "column": pa.int32(), "text": pa.string()})


class WorkbookSource(FileSource):
    """One sheet of an xlsx file."""

    point_columns: set[int]
    stores_fractions = True

    def __init__(self, path: str, options: ReadOptions) -> None:
        super().__init__(path)
        self.point_columns = set()
        # openpyxl warns about styles and extensions that have no bearing on values.
        with open(path, "rb") as stream, warnings.catch_warnings(action="ignore"):
            with self._damage_explained():
                archive = ZipFile(stream)
            unpacked_size = sum(part.file_size for part in archive.infolist())
            if unpacked_size > min(MOST_BYTES, _MOST_PACKING * max(os.path.getsize(path), 100_000)):
                raise self._too_large(f"1 GB, or {_MOST_PACKING} times its size")
            with self._damage_explained():
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            self.serial_shift = _DAYS_FROM_1900_TO_1904 if book.epoch.year == 1904 else 0
            sheet = self._choose_sheet(book.worksheets, options.sheet)
            self._find_header(sheet, options)
            parser = SheetParser(sheet)
            self._read_cells(parser)
            self._fill_merged_cells(parser.merged_areas())
            self._refuse_unsaved_formulas(parser, archive)

    def batches(self, positions: Sequence[int]) -> Iterator[FileBatch]:
        n_rows = 1 + _BATCH_CELLS // len(self.header)
        for start in range(self._header_end + 1, len(self._grid), n_rows):
            grid = self._grid[start : start + n_rows]
            columns = [self._texts.take(pa.array(cells, mask=cells < 0)) for cells in grid.T]
            yield FileBatch.of_filled_rows(columns, start + np.arange(len(grid)), positions)

    def _choose_sheet(self, sheets: list[Any], wanted: str | None) -> Any:
        if not sheets:
            raise ValueError(f"{self.path} has no worksheet.")
        titles = ", ".join(repr(sheet.title) for sheet in sheets)
        if wanted is not None:
            by_name = {str(i + 1): sheet for i, sheet in enumerate(sheets)}
            by_name |= {name_key(sheet.title): sheet for sheet in sheets}
            if name_key(wanted) not in by_name:
                raise ValueError(f"{self.path} has no sheet {wanted!r}. Its sheets are {titles}.")
            return by_name[name_key(wanted)]
        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
        sizes = np.array([len(self._cells_up_to(HEAD_ROWS, sheet)) for sheet in visible])
        # The first sheet that is more than a cover page or a few notes.
        chosen = visible[np.argmax(2 * sizes >= sizes.max())]
        if np.count_nonzero(sizes) > 1:
            self.notes.append(
                f"Read sheet {chosen.title!r} of {titles} ({option('sheet')} overrides)."
            )
        return chosen

    def _find_header(self, sheet: Any, options: ReadOptions) -> None:
        n_skipped = min(options.skip_rows or 0, SHEET_ROWS)
        head: dict[int, list[str]] = {n_skipped + 1 + i: [] for i in range(HEAD_ROWS)}
        for row, column, value in self._cells_up_to(max(head), sheet):
            if row in head:
                head[row] += [""] * (column - len(head[row])) + [cell_text(value)]
        width = max(map(len, head.values()))
        if options.no_header:
            head = {row: cells + [""] * (width - len(cells)) for row, cells in head.items()}
        self.header, n_above = find_header(self, list(head.items()), options)
        self.header += [""] * (width - len(self.header))
        self._header_end = n_skipped + n_above
        self.schema = [pa.field(str(j), pa.string()) for j in range(width)]

    def _read_cells(self, parser: SheetParser) -> None:
        """Keep the cells' texts, and a grid with each text's position at its place, or else -1."""
        cells, chunks = self._data_cells(parser), [pa.array([], _CELL)]
        while chunk := list(islice(cells, _BATCH_CELLS)):
            chunks.append(pa.array(chunk, _CELL))
        rows, columns, self._texts = pa.concat_arrays(chunks).flatten()
        self._grid = np.full((np.max(rows.to_numpy(), initial=0) + 1, len(self.header)), -1, "i4")
        self._grid[rows.to_numpy(), columns.to_numpy()] = np.arange(len(self._texts))

    def _data_cells(self, parser: SheetParser) -> Iterator[tuple[int, int, str]]:
        width, text_bytes = len(self.header), 0
        for row, column, value in self._cells(parser):
            if row > self._header_end and column < width:
                text = cell_text(value)
                # Empty cells and repeated texts take memory here, though no room in the file.
                text_bytes += len(text.encode())
                if row > SHEET_ROWS or text_bytes + 8 * row * width > MOST_BYTES:
                    raise self._too_large(f"1 GB or {SHEET_ROWS:,} rows")
                if isinstance(value, float) and value % 1:
                    self.point_columns.add(column)
                yield row, column, text

    def _fill_merged_cells(self, areas: list[tuple[slice, slice]]) -> None:
        n_filled: Array = (self._grid >= 0).sum(axis=1)
        for rows, columns in areas:
            area = self._grid[rows, columns]
            if not area.size or area[0, 0] < 0:
                continue
            # A heading, a footnote or the label of a total is merged only to make room for it.
            text = self._texts[area[0, 0]].as_py()
            stands_alone = len(area) == 1 and n_filled[rows.start] == 1
            if not ((stands_alone and any(map(str.isalpha, text))) or is_total_label(text)):
                area[:] = area[0, 0]

    def _refuse_unsaved_formulas(self, parser: SheetParser, archive: ZipFile) -> None:
        unsaved = parser.unsaved_formulas
        # Programs that cannot calculate may save 0 for every formula, and ask for a recalculation.
        if parser.zero_formulas and not parser.has_computed_formula:
            parts = (name for name in archive.namelist() if name.endswith("/workbook.xml"))
            if any(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(name)) for name in parts):
                unsaved = unsaved | parser.zero_formulas
        for column, rows in unsaved.items():
            if column < len(self.header) and rows[-1] > self._header_end:
                row = next(row for row in rows if row > self._header_end)
                self.refusals[column] = (
                    f"{self.where(self.names[column], row)}: the formula has no saved value. Open "
                    "the workbook in a spreadsheet, recalculate it and save it, or leave the "
                    "column out."
                )

    def _cells_up_to(self, last_row: int, sheet: Any) -> list[tuple[int, int, Any]]:
        return list(takewhile(lambda cell: cell[0] <= last_row, self._cells(SheetParser(sheet))))

    def _cells(self, parser: SheetParser) -> Iterator[tuple[int, int, Any]]:
        with self._damage_explained():
            yield from parser.cells()

    def _too_large(self, limit: str) -> ValueError:
        return ValueError(
            f"{self.path} unpacks to more than {limit}. Save the table as CSV or Parquet."
        )

    @contextmanager
    def _damage_explained(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception:  # openpyxl trips over a malformed part in any way.
            raise ValueError(
                f"{self.path} is a damaged workbook or another kind of zip archive. Unpack it, or "
                "save it again as xlsx or CSV."
            ) from None
