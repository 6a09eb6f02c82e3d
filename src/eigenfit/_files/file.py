"""Opening a table file of any format."""

import os
from collections.abc import Mapping, Sequence

from eigenfit._cells.reading import Reading
from eigenfit._files.delimited import DelimitedSource
from eigenfit._files.parquet import ParquetSource
from eigenfit._files.source import FileSource, ReadOptions
from eigenfit._files.table import Table


class TableFile:
    """Delimited text, Parquet or xlsx, told apart by content. Opening it finds its `columns`."""

    def __init__(self, path: str | os.PathLike[str], options: ReadOptions | None = None) -> None:
        self.path = os.fspath(path)
        self.options = options or ReadOptions()
        self.source = _open_source(self.path, self.options)
        self.columns = self.source.names

    def find(self, name: str) -> str:
        """The file's spelling of a column name, or a ValueError with a suggestion."""
        return self.columns[self.source.find([name])[0]]

    def scan(
        self,
        columns: Sequence[str] | None = None,
        kinds: Mapping[str, str | Reading] | None = None,
        keep_totals: bool = False,
    ) -> Table:
        """Check every cell of the chosen columns, and settle how to read them.

        Parameters
        ----------
        columns : sequence of str, optional
            The columns to read, by default all. Batches use these spellings and this order.
        kinds : mapping, optional
            For the columns whose kind is known, that kind, as in ``TableEncoder.kinds``. The others
            are inferred. A "category" or "text" stays as it is written, while a "group" has its
            alike spellings merged, as if it were inferred.
            "labels" also keeps words such as "null". A `Reading` brings all that training settled.
        keep_totals : bool
            Whether rows of totals stay. Their labels among numbers or dates are then missing.
        """
        columns = self.columns if columns is None else columns
        return Table(self.source, self.options, columns, kinds or {}, keep_totals)


def _open_source(path: str, options: ReadOptions) -> FileSource:
    if not os.path.exists(path):
        raise FileNotFoundError(f"{path} does not exist.")
    magic = b"PAR1"
    if os.path.isfile(path):
        with open(path, "rb") as stream:
            magic = stream.read(5)
    elif not os.path.isdir(path):
        raise ValueError(
            f"{path} is a pipe or a device, but is read more than once. Save it first."
        )
    if magic in (b"PAR1", b"PAR1\x15"):  # Text may start with the same four letters.
        return ParquetSource(path)
    if magic.startswith(b"PK\x03\x04"):
        from eigenfit._files.workbook import WorkbookSource  # openpyxl is slow to import.

        return WorkbookSource(path, options)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(f"{path} is an xls or an encrypted workbook. Save it as xlsx or CSV.")
    return DelimitedSource(path, options, gzipped=magic.startswith(b"\x1f\x8b"))
