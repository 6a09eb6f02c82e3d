"""Reading cells that hold lists of numbers."""

import re
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eigenfit._cells.names import MAYBE_MISSING, category_key
from eigenfit._cells.parsing import to_numpy
from eigenfit._cells.reading import CellError
from eigenfit._cells.words import FEW_TEXTS
from eigenfit._common import Array
from eigenfit._text import counted, shown

_SEQUENCES = (list, tuple, np.ndarray)
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_NUMBER_TYPES = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
_NUMBER_TYPES += (pa.types.is_boolean, pa.types.is_null)  # type: ignore[assignment]
#: Keeps sums of squares finite for placeholders such as 1e308.
_LARGEST = 1e100
_WRITTEN = re.compile(r"\s*\[([^\[\]]*)\]\s*")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
_WRITTEN_GAP = re.compile(r"\b(?:null|None|NA)\b|<NA>")


class Lists(NamedTuple):
    """The rows' lists, one after the other. A missing list has the length -1."""

    numbers: Array
    lengths: Array

    @property
    def rows(self) -> Array:
        """The row of each number."""
        return np.repeat(np.arange(len(self.lengths)), np.maximum(self.lengths, 0))

    def to_arrow(self) -> pa.Array:
        offsets = np.r_[0, np.maximum(self.lengths, 0).cumsum()]
        return pa.LargeListArray.from_arrays(offsets, self.numbers, mask=pa.array(self.lengths < 0))


def is_list_type(kind: pa.DataType) -> bool:
    """Whether each cell is a flat list of numbers."""
    return isinstance(kind, _LIST_TYPES) and any(test(kind.value_type) for test in _NUMBER_TYPES)


def holds_lists(values: Array | pa.Array) -> bool:
    """Whether a column is meant to hold lists of numbers. Reading it will name any other cell."""
    if not isinstance(values, np.ndarray):
        return is_list_type(values.type)
    return values.dtype.kind == "O" and any(isinstance(cell, _SEQUENCES) for cell in values)


def are_written_lists(texts: Sequence[str]) -> bool:
    """Whether nearly all of these different texts are lists. A few such are labels, as of bins."""
    are_lists = [_parsed(text) is not None for text in texts[:100]]
    return len(texts) > FEW_TEXTS and sum(are_lists) >= 0.9 * len(are_lists)


def to_lists(values: Array | pa.Array, length: int | None = None) -> Lists:
    """A column as lists, each empty or of `length` if that is given. Raises CellError."""
    if not isinstance(values, np.ndarray) and is_list_type(values.type):
        numbers = to_numpy(values.flatten().cast(pa.float64(), safe=False))
        lengths = to_numpy(pc.list_value_length(values).fill_null(-1))
    else:
        cells = values if isinstance(values, np.ndarray) else values.to_pylist()
        parts = [_numbers(row, cell) for row, cell in enumerate(cells)]
        numbers = np.concatenate([np.empty(0), *(part for part in parts if part is not None)])
        lengths = np.array([-1 if part is None else len(part) for part in parts], np.intp)
    if length and (wrong := (lengths > 0) & (lengths != length)).any():
        problem = f"the list has {counted(lengths[wrong][0], 'number')}, but {length:,} in training"
        raise CellError(int(wrong.argmax()), problem)
    lists = Lists(np.clip(numbers, -_LARGEST, _LARGEST), lengths)
    if (infinite := np.isinf(numbers)).any():
        raise CellError(int(lists.rows[infinite.argmax()]), "the list holds infinity")
    return lists


def _numbers(row: int, cell: Any) -> Array | None:
    if isinstance(cell, np.ndarray) and cell.ndim == 1 and cell.dtype.kind in "biuf":
        return np.ma.filled(cell.astype(np.float64), np.nan) if np.ma.isMA(cell) else cell
    if isinstance(cell, _SEQUENCES) and getattr(cell, "ndim", 1) > 0:
        types = set(map(type, cell))
        gaps = types & {type(None), type(pd.NA)}
        if all(issubclass(kind, Real | Decimal | np.bool_) for kind in types - gaps):
            return np.array([np.nan if pd.isna(x) else x for x in cell] if gaps else cell, float)
    elif isinstance(cell, str) and (numbers := _parsed(cell)) is not None:
        return numbers
    elif pd.api.types.is_scalar(cell) and category_key(cell) in {"", *MAYBE_MISSING}:
        return None
    problem = f"{shown(str(cell))} is not a flat list of numbers"
    if isinstance(cell, str):
        raise CellError(row, problem, cell=cell)
    raise CellError(row, problem, "Make it one, or drop the column")


def _parsed(text: str) -> Array | None:
    """The numbers of "[1, 2]", as JSON and Python write them, or of "[1. 2.]", as NumPy does."""
    if not (match := _WRITTEN.fullmatch(text)):
        return None
    inside = _WRITTEN_GAP.sub("nan", _NUMPY_SCALAR.sub(r"\1", match[1]))
    try:
        return np.array(inside.split("," if "," in inside else None), np.float64)
    except ValueError:
        return None
