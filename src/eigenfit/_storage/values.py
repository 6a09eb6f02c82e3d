"""Python values as a JSON tree and a set of tensors, and back."""

import datetime
import math
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from eigenfit._common import Array
from eigenfit._storage.classes import build, fields_of, stored_name

_TIME_TYPE = re.compile(r"(datetime|timedelta)64(\[\w+\])?")
_CHARACTERS: dict[str, np.dtype] = {"U": np.dtype(np.uint32), "S": np.dtype(np.uint8)}


def refusal(value: Any, where: str) -> ValueError:
    if isinstance(value, Iterator):
        return ValueError(
            f"Cannot save {where}: it is a generator. Give a list, or set it to None first."
        )
    name = getattr(value, "__name__", type(value).__name__)
    return ValueError(
        f"Cannot save {where} ({name}): a model file holds no code, and so only eigenfit's own "
        "estimators, kernels and filters. Use pickle, and load that only from sources you trust."
    )


class Packer:
    """Turns values into JSON, and collects their arrays in `tensors`."""

    def __init__(self) -> None:
        self.tensors: dict[str, Array] = {}

    def pack(self, value: Any, where: str) -> Any:
        """`where` is the value's path from the model, which names its tensors."""
        cls = type(value)
        if value is None or cls in (bool, int, str):
            return value
        if cls is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if name := stored_name(cls):
            fields = fields_of(value).items()
            packed = {key: self.pack(field, f"{where}.{key}") for key, field in fields}
            return {"class": name, "fields": packed}
        if isinstance(value, np.generic):
            return {"scalar": self._array(np.array([value]), where)}
        if isinstance(value, np.ndarray | pd.DataFrame | pd.Series | pd.Index):
            return self._array(np.asarray(value), where)
        if sparse.issparse(value):
            matrix = sparse.csr_matrix(value)
            parts = [matrix.data, matrix.indices, matrix.indptr]
            return {"csr": self.pack(parts, where), "shape": list(map(int, matrix.shape))}
        if isinstance(value, list | range | tuple):
            items = [self.pack(item, f"{where}[{i}]") for i, item in enumerate(value)]
            return {"tuple": items} if isinstance(value, tuple) else items
        if isinstance(value, Mapping):
            return {"dict": self.pack([list(pair) for pair in value.items()], where)}
        if cls is np.random.RandomState and value.get_state(False)["bit_generator"] == "MT19937":
            return {"random_state": self.pack(list(value.get_state()), where)}
        if cls is slice:
            return {"slice": self.pack([value.start, value.stop, value.step], where)}
        if cls is bytes:
            return {"bytes": value.hex()}
        if cls in (datetime.date, datetime.datetime, pd.Timestamp):
            return {cls.__name__.lower(): value.isoformat()}
        if cls is pd.Interval:
            ends = [self.pack(getattr(value, end), f"{where}.{end}") for end in ("left", "right")]
            return {"interval": ends, "closed": value.closed}
        raise refusal(value, where)

    def _array(self, array: Array, where: str) -> dict[str, Any]:
        kind = array.dtype.kind
        if kind in "OT":
            return {"objects": self.pack(array.ravel().tolist(), where), "shape": list(array.shape)}
        if kind not in "biufMmUS" or (kind == "f" and array.itemsize > 8):
            raise refusal(array.dtype, where)
        node: dict[str, Any] = {"tensor": where}
        # BLAS rounds differently for each layout, so the layout is kept.
        if array.ndim == 2 and min(array.shape) > 1 and array.strides[0] < array.strides[1]:
            array, node["transposed"] = array.T, True
        array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        if kind in "Mm":
            array, node["view"] = array.view(np.int64), array.dtype.name
        elif kind in "US":
            array, node["view"] = array[..., None].view(_CHARACTERS[kind]), kind
        self.tensors[where] = array
        return node


class Unpacker:
    """The inverse of `Packer`. A tensor can be used once, so no value outgrows its file."""

    def __init__(self, tensors: dict[str, Array], format: int) -> None:
        self._tensors, self._format = tensors, format

    def unpack(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case list():
                return [self.unpack(item) for item in node]
            case {"class": str(name), "fields": dict(fields)}:
                values = {key: self.unpack(field) for key, field in fields.items()}
                return build(name, values, self._format)
            case {"tensor": str(name)} if name in self._tensors:
                array = _viewed(self._tensors.pop(name), node.get("view"))
                return array.T if node.get("transposed") else array
            case {"scalar": dict(array)}:
                (scalar,) = self.unpack(array)
                return scalar
            case {"objects": list(items), "shape": list(shape)} if items or shape == [0]:
                return np.fromiter(self.unpack(items), object, len(items)).reshape(shape)
            case {"csr": list(parts), "shape": [int(n_rows), int(n_columns)]}:
                matrix = sparse.csr_matrix(tuple(self.unpack(parts)), (n_rows, n_columns))
                matrix.check_format()  # Compiled products trust its indices.
                if (matrix.indptr[1:] < matrix.indptr[:-1]).any():  # SciPy skips an empty matrix.
                    raise ValueError("the rows of a sparse matrix are out of order")
                return matrix
            case {"float": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"tuple": list(items)}:
                return tuple(self.unpack(items))
            case {"dict": list(pairs)}:
                return dict(self.unpack(pairs))
            case {"random_state": list(state)}:
                return _random_state(tuple(self.unpack(state)))
            case {"slice": list(ends)}:
                return slice(*self.unpack(ends))
            case {"bytes": str(text)}:
                return bytes.fromhex(text)
            case {"date": str(text)}:
                return datetime.date.fromisoformat(text)
            case {"datetime": str(text)}:
                return datetime.datetime.fromisoformat(text)
            case {"timestamp": str(text)}:
                return pd.Timestamp(text)
            case {"interval": [left, right], "closed": closed}:
                return pd.Interval(self.unpack(left), self.unpack(right), closed)
        raise ValueError(f"it holds the unknown value {str(node)[:80]}")


def _viewed(tensor: Array, view: Any) -> Array:
    if not tensor.size and max(tensor.shape) > 2**20:  # costs the file nothing
        raise ValueError("an empty tensor has an absurd shape")
    tensor = np.array(tensor)  # aligned, writeable and independent of the file
    if view is None:
        return tensor
    is_text = view in _CHARACTERS and tensor.dtype == _CHARACTERS[view]
    if is_text and tensor.max(initial=0) <= sys.maxunicode:
        return tensor.view(f"{view}{tensor.shape[-1]}")[..., 0]
    if tensor.dtype == np.int64 and _TIME_TYPE.fullmatch(view):
        return tensor.view(view)
    raise ValueError(f"a tensor cannot be read as {view!r}")


def _random_state(state: Any) -> np.random.RandomState:
    key, position = state[1:3]
    # NumPy checks neither, and would read past the key or draw zeros for ever.
    if not (0 <= position <= len(key) and key[1:].any()):
        raise ValueError("a random state is invalid")
    random = np.random.RandomState(0)
    random.set_state(state)
    return random
