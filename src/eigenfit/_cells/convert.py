"""What an Arrow column's type says, and conversions that need no parsing."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eigenfit._cells.names import category_key
from eigenfit._cells.parsing import parse_numbers, to_numpy
from eigenfit._common import Array


def distinct_cells(text: pa.Array) -> tuple[Array, pa.Array]:
    """Codes and the distinct cells that they index, a null among them."""
    encoded = text.dictionary_encode(null_encoding="encode")
    return to_numpy(encoded.indices), encoded.dictionary


def is_text(values: pa.Array) -> bool:
    """Whether the values still have to be parsed."""
    return bool(values.type == pa.string())


def typed_kind(values: pa.Array | pa.Field) -> str:
    """The kind of a column whose type already says it."""
    kind = values.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        return "duration"
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return "number" if numeric or pa.types.is_null(kind) else "category"


def is_nested(kind: pa.DataType) -> bool:
    """Whether a cell holds several values. pandas's intervals do, but they are labels."""
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name != "pandas.interval":
        kind = kind.storage_type
    return bool(pa.types.is_nested(kind))


def is_ordered(values: pa.Array) -> bool:
    return bool(pa.types.is_dictionary(values.type) and values.type.ordered)


def as_text(values: pa.Array) -> pa.Array:
    """Any column as text."""
    if getattr(values.type, "extension_name", "").startswith("pandas."):  # Periods and intervals.
        return pa.array(pd.Series(values.to_pandas()).astype("string"), pa.string())
    try:
        return values.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Lists, structs and raw bytes.
        return pa.array([None if v is None else str(v) for v in values.to_pylist()], pa.string())


def seconds(values: pa.Array) -> Array:
    """Dates as seconds since 1970 (in UTC if they have a zone); durations and times as seconds."""
    if pa.types.is_time(values.type):
        return to_numpy(values.cast(pa.time64("ns")).cast(pa.int64())) / 1e9
    times = to_numpy(values)
    return (times - np.zeros((), times.dtype)) / np.timedelta64(1, "s")


def fixed_offset(zone: str) -> int | None:
    """The seconds by which a zone such as "UTC" or "+05:30" is ahead of UTC."""
    if match := re.fullmatch(r"([-+])(\d\d):?(\d\d)", zone.replace("UTC", "+0000")):
        return int(match[1] + "1") * (3600 * int(match[2]) + 60 * int(match[3]))
    return None


def on_clock(instants: Array, zone: str) -> Array:
    """Seconds since 1970 in UTC, as the clocks of a zone show them."""
    if (offset := fixed_offset(zone)) is not None:  # pyarrow 17 knows only zones with a name.
        return instants + offset
    whole = np.floor(instants)
    times = pa.array(whole, from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s", zone))
    return seconds(pc.local_timestamp(times)) + (instants - whole)


def without(values: pa.Array, markers: Sequence[str]) -> pa.Array:
    """A column with nulls where it holds one of these markers of a missing value."""
    if not markers or is_nested(values.type):
        return values
    codes, cells = distinct_cells(as_text(values))
    keys = {category_key(marker) for marker in markers} - {""}
    # Comparing every distinct number in Python would be slow, so only those of a marker's size are.
    sizes, wanted = (np.fmin(*parse_numbers(c)[:2]) for c in (cells, pa.array(markers)))
    candidates = np.flatnonzero(np.isnan(sizes) | np.isin(sizes, wanted))
    marked = [i for i in candidates if category_key(cells[i].as_py()) in keys]
    return values.take(pa.array(np.arange(len(values)), mask=np.isin(codes, marked)))
