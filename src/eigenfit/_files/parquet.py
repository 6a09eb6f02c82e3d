"""Parquet: one file, or a folder of them with optional key=value partitions."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet

from eigenfit._cells.convert import is_nested, on_clock
from eigenfit._cells.lists import is_list_type
from eigenfit._files.source import FileBatch, FileSource
from eigenfit._options import option

_BATCH_CELLS, _BATCH_BYTES = 1 << 20, 1 << 26
#: A table may unpack to this many bytes, or to so many times its size if that is more.
MOST_BYTES, _MOST_PACKING = 1 << 29, 1000
#: Such tables keep deleted rows in their files, and list the valid files apart.
_TRANSACTION_LOGS = {
    "_delta_log": "Delta Lake",
    ".hoodie": "Hudi",
    "metadata/*.metadata.json": "Iceberg",
}
#: Spark's INT96 times would overflow as nanoseconds, from the year 2262.
_INT96_AS_MICROSECONDS = {"coerce_int96_timestamp_unit": "us"}


class ParquetSource(FileSource):
    """Typed columns. No row counts as empty, since none got there by accident.

    Attributes
    ----------
    parts : list of (str, dict)
        Each file's absolute path, and the values that its folders' names give.
    """

    may_hold_totals = False

    def __init__(self, path: str) -> None:
        super().__init__(path)
        root = Path(os.path.abspath(path))
        for pattern, name in _TRANSACTION_LOGS.items():
            if root.is_dir() and any(any(f.glob(pattern)) for f in (root, *root.parents)):
                raise ValueError(
                    f"{path} belongs to a table of {name}, whose files also hold deleted rows. "
                    "Export its current rows as plain Parquet."
                )
        pa.array(pd.array([], "period[D]"))  # Makes pandas tell Arrow of its periods and intervals.
        with self._damage_explained():
            dataset = pyarrow.dataset.dataset(
                root,
                format=pyarrow.dataset.ParquetFileFormat(**_INT96_AS_MICROSECONDS),
                partitioning="hive" if root.is_dir() else None,
            )
            parts = sorted(dataset.get_fragments(), key=lambda part: _natural_sort_key(part.path))
            if not parts:
                raise ValueError(f"{path} is a folder without Parquet files.")
            schemas = [dataset.schema, *(part.physical_schema for part in parts)]
            # One part may hold whole numbers where another holds fractions.
            schema = pa.unify_schemas(schemas, promote_options="permissive")
            for zone in {getattr(field.type, "tz", "") or "UTC" for field in schema}:
                on_clock(np.zeros(1), zone)  # Refuses an unknown one.
        self.check_width(len(schema))
        keys = pyarrow.dataset.get_partition_keys
        self.parts = [(part.path, keys(part.partition_expression)) for part in parts]
        self._limit = max(MOST_BYTES, _MOST_PACKING * sum(os.path.getsize(p.path) for p in parts))
        self._sizes: dict[tuple[str, str], int] = {}  # Unpacked, for each part and column so far.
        self._total = 0
        self.schema = [
            field.with_type(_plain_type(field.type))
            for field in schema
            if not field.name.startswith("__index_level_")
        ]
        self.header = [field.name for field in self.schema]
        for j, field in enumerate(self.schema):
            if is_nested(field.type) and not is_list_type(field.type):
                self.refusals[j] = (
                    f"{path}, column {field.name!r}: each cell holds several values, and is no "
                    "flat list of numbers. Give each value a column of its own, or pass "
                    f"{option('drop')} {field.name!r}."
                )

    def batches(self, positions: Sequence[int]) -> Iterator[FileBatch]:
        line = 0
        for part in self.parts:
            for n_rows, columns in self.read_part(part, positions):
                yield FileBatch(columns, np.arange(line + 1, line + 1 + n_rows))
                line += n_rows

    def read_part(
        self, part: tuple[str, dict[str, Any]], positions: Sequence[int]
    ) -> Iterator[tuple[int, list[pa.Array]]]:
        """The batches of one of `parts`: each one's number of rows, and its columns."""
        (path, keys), fields = part, [self.schema[j] for j in positions]
        # The dataset's own scanner reads far ahead, which takes memory without bound.
        with self._damage_explained(), _open(path) as file:
            stored = list({field.name for field in fields} & set(file.schema_arrow.names))
            row_bytes = self._measure(path, file, stored) // max(file.metadata.num_rows, 1)
            size = min(max(_BATCH_CELLS // max(len(fields), 1), 256), 1 << 16)
            size = min(size, 1 + _BATCH_BYTES // (1 + row_bytes))
            for batch in file.iter_batches(size, columns=stored, use_threads=False):
                columns = [
                    _cast(batch[field.name], field.type)
                    if field.name in stored
                    else pa.repeat(pa.scalar(keys.get(field.name), field.type), len(batch))
                    for field in fields
                ]
                yield len(batch), columns

    def _measure(self, path: str, file: Any, names: list[str]) -> int:
        """The bytes that these columns unpack to. Refuses too many before they take memory."""
        names = names or [""]  # Merely counting rows takes time too.
        if new := [name for name in names if (path, name) not in self._sizes]:
            self._sizes |= {(path, name): 0 for name in new}
            for name, size in _unpacked_sizes(path, file, new):
                self._sizes[path, name] += size
                self._total += size
                if self._total > self._limit:
                    raise ValueError(
                        f"{self.path} unpacks to more than {MOST_BYTES >> 20} MB and more than "
                        f"{_MOST_PACKING:,} times its size. If it is a table, save it as CSV."
                    )
        return sum(self._sizes[path, name] for name in names)

    @contextmanager
    def _damage_explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            cause = " ".join(str(error).split())
            raise ValueError(f"{self.path} cannot be read as Parquet: {cause}") from None


def _open(path: str, **options: Any) -> Any:
    options |= {"buffer_size": 1 << 16, "pre_buffer": False, **_INT96_AS_MICROSECONDS}
    return pyarrow.parquet.ParquetFile(path, **options)


def _unpacked_sizes(path: str, file: Any, names: list[str]) -> Iterator[tuple[str, int]]:
    """Pieces of each column's size: first what the footer states, then the text that repeats."""
    metadata, wanted, packed_text = file.metadata, set(names), []
    if "" in wanted:
        yield "", 8 * metadata.num_rows
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    for j in range(metadata.num_columns):
        leaf = file.schema.column(j)
        name = leaf.path if leaf.path in wanted else leaf.path.partition(".")[0]
        if name in wanted:
            chunks = [group.column(j) for group in groups]
            width = max(8, leaf.length)
            yield name, sum(max(c.total_uncompressed_size, width * c.num_values) for c in chunks)
            encodings = " ".join(encoding for chunk in chunks for encoding in chunk.encodings)
            if leaf.physical_type == "BYTE_ARRAY" and re.search("DICTIONARY|DELTA_BYTE", encodings):
                packed_text.append((name, leaf.path, "DELTA" not in encodings))
    for name, leaf_path, as_dictionary in packed_text:
        # A dictionary gives the cells' lengths unexpanded. Other text is read a little at a time.
        with _open(path, metadata=metadata, read_dictionary=[leaf_path] * as_dictionary) as probe:
            size = 1 << 18 if as_dictionary else 256
            for batch in probe.iter_batches(size, columns=[leaf_path], use_threads=False):
                yield name, sum(map(_text_bytes, batch.columns))


def _text_bytes(values: pa.Array) -> int:
    if pa.types.is_struct(values.type):
        return sum(map(_text_bytes, values.flatten()))
    if pa.types.is_nested(values.type):
        return _text_bytes(values.values)
    if not pa.types.is_dictionary(values.type):
        return int(values.nbytes)
    return pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0


def _is_period(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", "") == "pandas.period"


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if _is_period(kind):
        return pa.timestamp("us")
    return pa.string() if kind in (pa.large_string(), pa.string_view()) else kind


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if _is_period(values.type):
        values = pa.array(pd.Series(values.to_pandas()).dt.to_timestamp())
    return values.cast(kind)


def _natural_sort_key(path: str) -> list[str | int]:
    """A sort key that puts part.2 before part.10, as they were written."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", path))]
