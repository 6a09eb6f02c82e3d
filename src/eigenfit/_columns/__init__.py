"""Encoding the columns of a frame or an array as a float64 matrix. It loads pandas and pyarrow."""

from eigenfit._columns.column import EncodedColumn
from eigenfit._columns.encoder import TableEncoder, count_codes
from eigenfit._columns.frames import as_table, column_names, concat_rows, take_rows

__all__ = [
    "EncodedColumn",
    "TableEncoder",
    "as_table",
    "column_names",
    "concat_rows",
    "count_codes",
    "take_rows",
]
