"""What the file formats have in common: the options, raw batches and finding the header."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenfit._cells.names import find_columns, name_key
from eigenfit._cells.parsing import to_numpy
from eigenfit._common import Array
from eigenfit._options import option
from eigenfit._text import counted

#: Rows in which the header is looked for.
HEAD_ROWS = 60
MOST_COLUMNS = 100_000
#: The most rows that a worksheet can have.
SHEET_ROWS = 1_048_576


@dataclass(frozen=True)
class ReadOptions:
    """The command's reading options, as docs/tables.md lists them. None lets the file decide."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    skip_rows: int | None = None
    sheet: str | None = None
    categorical: Sequence[str] = ()
    no_header: bool = False
    na_values: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.skip_rows is not None and self.skip_rows < 0:
            raise ValueError(f"{option('skip_rows')} cannot be negative; got {self.skip_rows}.")


class FileBatch(NamedTuple):
    """Raw columns, the line on which each row starts, and the count of empty rows left out."""

    columns: list[pa.Array]
    lines: Array
    n_empty: int = 0

    @staticmethod
    def of_filled_rows(
        columns: list[pa.Array], lines: Array, positions: Sequence[int]
    ) -> "FileBatch":
        """Those at `positions` of all a file's text columns, without the rows that are blank.

        In a file of one column, a blank row is a missing value, and stays.
        """
        blank = np.arange(len(lines) if len(columns) > 1 else 0)
        for column in columns:
            if not len(blank):
                return FileBatch([columns[j] for j in positions], lines)
            cells = column if len(blank) == len(lines) else column.take(blank)
            blank = blank[to_numpy(pc.utf8_is_space(cells).fill_null(True))]
        filled = np.delete(np.arange(len(lines)), blank)
        return FileBatch([columns[j].take(filled) for j in positions], lines[filled], len(blank))


class FileSource(ABC):
    """One file format. It finds the header when made, and can then be read many times."""

    #: What messages call a position in the file.
    row_word = "row"
    #: Set for delimited text, where it hints at the decimal mark.
    delimiter: str | None = None
    #: Columns that the file stores as numbers, so that their text has decimal points.
    point_columns: Container[int] = ()
    #: Whether people edit such files by hand, and may add rows of totals.
    may_hold_totals = True
    #: Whether it is a spreadsheet, which stores 12% as 0.12.
    stores_fractions = False
    #: The days by which its day numbers fall short of those counted from 1900.
    serial_shift = 0

    header: list[str]
    schema: list[pa.Field]

    def __init__(self, path: str) -> None:
        self.path = path
        self.notes: list[str] = []
        #: For each column that must not be used, the message that says why.
        self.refusals: dict[int, str] = {}

    @cached_property
    def names(self) -> list[str]:
        """The trimmed header, with repeated names numbered and blank ones named as in pandas."""
        names = [name.strip() or f"Unnamed: {j}" for j, name in enumerate(self.header)]
        counts, used = Counter(names), Counter[str]()
        for j, name in enumerate(names):
            while counts[name] > 1 and names[j] in counts:
                used[name] += 1
                names[j] = f"{name} ({used[name]})"
        if used:
            name = next(iter(used))
            more = f", and likewise for {counted(len(used) - 1, 'other name')}" * (len(used) > 1)
            self.notes.append(f"Numbered the columns named {name!r}, as in '{name} (1)'{more}.")
        return names

    def find(self, wanted: Sequence[str], known: Sequence[str] = ()) -> list[int]:
        """As `find_columns`. A name that several columns have is refused."""
        numbered = {
            name_key(written): name
            for written, name in zip(self.header, self.names, strict=True)
            if written.strip() not in ("", name)
        }
        for name in wanted:
            if name_key(name) in numbered and name not in self.names:
                raise ValueError(
                    f"{self.path} has more than one column named {name!r}. Rename or remove one, "
                    f"or give an option the numbered name, such as {numbered[name_key(name)]!r}."
                )
        return find_columns(wanted, self.names, self.path, known)

    def where(self, column: str, line: int) -> str:
        """A cell's place, to start a message."""
        return f"{self.path}, {self.row_word} {line}, column {column!r}"

    @abstractmethod
    def batches(self, positions: Sequence[int]) -> Iterator[FileBatch]:
        """Yield the columns at these positions, for every row that holds data."""

    def check_width(self, n_columns: int) -> None:
        if n_columns > MOST_COLUMNS:
            raise ValueError(
                f"{self.path} has {n_columns:,} columns, and the limit is {MOST_COLUMNS:,}. Remove "
                "some, or fit an array in Python."
            )
