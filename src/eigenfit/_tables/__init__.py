"""Raw tables: reading files, encoding columns as numbers, and writing results.

Nothing here is public. Importing this package loads pandas and pyarrow.

Reading
    ``TableFile(path, ReadOptions(...))`` finds the header. Its ``scan`` settles every column's
    type and returns a `Table`, which can be iterated in batches any number of times.
Encoding
    `TableEncoder` turns a frame or an array into a float64 matrix.
Writing
    `write_table` streams batches to standard output or, atomically, to a file.
"""

from eigenfit._tables.codings import CategoryCoding, DateCoding, NumberCoding, TargetMeans
from eigenfit._tables.encoder import EncodedColumn, TableEncoder
from eigenfit._tables.file import TableFile
from eigenfit._tables.frames import as_table, column_names, concat_rows, take_rows
from eigenfit._tables.names import category_key, match_labels
from eigenfit._tables.source import ReadOptions
from eigenfit._tables.table import Table
from eigenfit._tables.writer import write_table

#: The dataclasses that a fitted encoder is made of, for the model file.
STATE_CLASSES = (TableEncoder, EncodedColumn, NumberCoding, DateCoding, CategoryCoding, TargetMeans)

__all__ = [
    "STATE_CLASSES",
    "EncodedColumn",
    "ReadOptions",
    "Table",
    "TableEncoder",
    "TableFile",
    "as_table",
    "category_key",
    "column_names",
    "concat_rows",
    "match_labels",
    "take_rows",
    "write_table",
]
