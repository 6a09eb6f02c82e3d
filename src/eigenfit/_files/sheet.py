"""One pass over a worksheet, for its values, its merged cells and its formulas without a value.

openpyxl's public reader gives only one of these in a pass, so this extends the parser behind it.
"""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser


class SheetParser(WorkSheetParser):
    """Rows and columns count from 1 and 0. The attributes are complete once `cells` has ended.

    Attributes
    ----------
    unsaved_formulas, zero_formulas : dict
        For each column, the rows whose formula has no saved value, or has the value 0.
    has_computed_formula : bool
        Whether any formula has another value.
    """

    def __init__(self, sheet: Any) -> None:
        book = sheet.parent
        self._open_source = sheet._get_source
        super().__init__(
            None,
            sheet._shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        self.unsaved_formulas: dict[int, list[int]] = defaultdict(list)
        self.zero_formulas: dict[int, list[int]] = defaultdict(list)
        self.has_computed_formula = False

    def cells(self) -> Iterator[tuple[int, int, Any]]:
        """The row, the column and the value of each cell that has one."""
        with self._open_source() as self.source:
            for row, cells in self.parse():
                for cell in cells:
                    if cell["value"] not in (None, ""):
                        yield row, cell["column"] - 1, cell["value"]

    def merged_areas(self) -> list[tuple[slice, slice]]:
        """The rows and the columns of each merged cell."""
        return [
            (slice(area.min_row, area.max_row + 1), slice(area.min_col - 1, area.max_col))
            for area in (self.merged_cells.mergeCell if self.merged_cells else [])
        ]

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell = super().parse_cell(element)
        if element.find(FORMULA_TAG) is not None:
            if element.findtext("{*}v") == "0":
                self.zero_formulas[cell["column"] - 1].append(self.row_counter)
            elif cell["value"] is not None or element.get("t") in ("str", "inlineStr"):
                self.has_computed_formula = True
            else:
                self.unsaved_formulas[cell["column"] - 1].append(self.row_counter)
        return cell


def cell_text(value: Any) -> str:
    """A value as it would stand in a text file."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, dt.datetime) and value.time() == dt.time():
        return value.date().isoformat()
    return str(value)
