"""Reading and writing table files.

``TableFile(path, ReadOptions(...))`` finds the header. Its ``scan`` settles every column's type and
returns a `Table`, which can be iterated in batches any number of times. `write_table` streams
batches to standard output or, atomically, to a file.
"""

from eigenfit._files.file import TableFile
from eigenfit._files.source import ReadOptions
from eigenfit._files.table import Table
from eigenfit._files.writer import check_table_name, write_table

__all__ = ["ReadOptions", "Table", "TableFile", "check_table_name", "write_table"]
