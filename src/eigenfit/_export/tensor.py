"""Arrays that record what NumPy is asked to do with them, as ONNX operators.

So a model's own maps write their graphs, and the two cannot drift apart. A tensor also carries its
value for one sample row, from which NumPy tells the type and the shape of every result.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx.helper import np_dtype_to_tensor_dtype

from eigenfit._common import Array
from eigenfit._export.special import COMPOSED


@dataclass(frozen=True, eq=False)
class Node:
    """An operator and the one output that is used. "Input" and "Constant" have no inputs."""

    operator: str
    inputs: tuple["Node", ...]
    attributes: dict[str, Any]


class Body(NamedTuple):
    """A graph inside an operator. `rows` names the first axis, where its length is open."""

    inputs: tuple["Tensor", ...]
    result: "Tensor"
    rows: str = ""


class Tensor(NDArrayOperatorsMixin):
    """An array whose first axis, that of the rows, may have any length."""

    def __init__(self, sample: Any, operator: str, *inputs: Any, **attributes: Any) -> None:
        self.sample = np.asarray(sample)
        self.node: Node = Node(operator, tuple(tensor(part).node for part in inputs), attributes)

    dtype = property(lambda self: self.sample.dtype)
    shape = property(lambda self: self.sample.shape)
    ndim = property(lambda self: self.sample.ndim)
    T = property(lambda self: Tensor(self.sample.T, "Transpose", self))

    def __len__(self) -> int:
        return len(self.sample)

    def __bool__(self) -> bool:
        raise TypeError("A graph cannot branch on the values of its rows.")

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise TypeError("A graph's values are not known yet.")

    def __getitem__(self, index: Any) -> "Tensor":
        parts, result, axis = index if isinstance(index, tuple) else (index,), self, 0
        for i, part in enumerate(parts):
            before = (slice(None),) * axis
            if part is ...:
                axis = result.ndim - sum(later is not None for later in parts[i + 1 :])
            elif part is None:
                result = Tensor(result.sample[*before, None], "Unsqueeze", result, [axis])
                axis += 1
            elif isinstance(part, slice):
                if part != slice(None):
                    result = result._sliced(range(result.shape[axis])[part], axis)
                axis += 1
            else:
                result, axis = result.take(part, axis), axis + np.ndim(_sample(part))
        return result

    def _sliced(self, positions: range, axis: int) -> "Tensor":
        if positions.step != 1 or not positions:
            return self.take(np.array(positions), axis)
        sample = self.sample.take(positions, axis)
        return Tensor(sample, "Slice", self, [positions.start], [positions.stop], [axis])

    def transpose(self, *axes: int) -> "Tensor":
        return Tensor(self.sample.transpose(axes), "Transpose", self, perm=axes)

    def take(self, positions: Any, axis: int) -> "Tensor":
        positions = tensor(positions).astype(np.int64)
        # Where the graph selects rows, the sample has only one of them.
        sample = self.sample.take(positions.sample, axis, mode="clip")
        return Tensor(sample, "Gather", self, positions, axis=axis)

    def astype(self, dtype: Any, copy: bool = True) -> "Tensor":
        if self.dtype == dtype:
            return self
        return Tensor(self.sample.astype(dtype), "Cast", self, to=onnx_type(dtype))

    def reshape(self, _: int, *shape: int) -> "Tensor":
        """The rows stay as they are."""
        sample = self.sample.reshape(len(self), *shape)
        return Tensor(sample, "Reshape", self, [0, *sample.shape[1:]])

    def clip(self, low: Any, high: Any, out: Any = None) -> "Tensor":
        return np.minimum(np.maximum(self, low), high, out=out)

    def sum(self, axis: int, keepdims: bool = False) -> "Tensor":
        return self._reduce("sum", axis, keepdims)

    def prod(self, axis: int, keepdims: bool = False) -> "Tensor":
        return self._reduce("prod", axis, keepdims)

    def max(self, axis: int, keepdims: bool = False) -> "Tensor":
        return self._reduce("max", axis, keepdims)

    def min(self, axis: int, keepdims: bool = False) -> "Tensor":
        return self._reduce("min", axis, keepdims)

    def any(self, axis: int, keepdims: bool = False) -> Any:
        return self.astype(bool).astype(np.int64).sum(axis, keepdims) > 0

    def argmax(self, axis: int) -> "Tensor":
        return Tensor(self.sample.argmax(axis), "ArgMax", self, axis=axis, keepdims=0)

    def _reduce(self, name: str, axis: int, keepdims: bool) -> "Tensor":
        sample = getattr(self.sample, name)(axis, keepdims=keepdims)
        return Tensor(sample, f"Reduce{name.title()}", self, [axis], keepdims=int(keepdims))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or not (name in _OPERATORS or name in COMPOSED):
            return NotImplemented
        if name in COMPOSED:
            result = COMPOSED[name](*inputs)
        else:
            samples = [_sample(part) for part in inputs]
            with np.errstate(all="ignore"):
                sample = ufunc(*samples)
            dtype = self.dtype if self.dtype == object else np.result_type(*samples)
            parts = [_operand(part, dtype) for part in inputs]
            if name == "multiply" and dtype == np.uint64:  # Runtimes wrap only the signed type.
                return (parts[0].astype(np.int64) * parts[1].astype(np.int64)).astype(dtype)
            result = Tensor(sample, _OPERATORS[name], *parts, **_ATTRIBUTES.get(name, {}))
        for out in options.get("out", ()):
            out.sample, out.node = result.sample, result.node
            return out
        return result

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        known = _FUNCTIONS.get(function.__name__)
        return known(*arguments, **options) if known else NotImplemented


def tensor(value: Any) -> Tensor:
    """The tensor itself, or a constant."""
    if isinstance(value, Tensor):
        return value
    return Tensor(value, "Constant", value=np.asarray(value))


def onnx_type(dtype: Any) -> int:
    return np_dtype_to_tensor_dtype(np.dtype(dtype))


def look_up(table: Mapping[Any, int], keys: Tensor) -> Any:
    """The table's entry for each text or whole number, or -1."""
    known = {"keys_strings" if keys.dtype == object else "keys_int64s": list(table)}
    entries = {"values_int64s": list(table.values()), "default_int64": -1}
    return Tensor(np.zeros(keys.shape, np.int64), "LabelEncoder", keys, **known, **entries)


def shaped(values: Any, *shape: int) -> Any:
    """Unlike `Tensor.reshape`, this may change the number of rows."""
    return Tensor(values.sample.reshape(shape), "Reshape", values, shape)


def row_by_row(function: Callable[[Tensor], Tensor], X: Any) -> Any:
    """A function from (1, d) to (1, k) for each row, so that its memory does not grow with them."""
    result = function((row := Tensor(X.sample[0], "Input"))[None])
    return Tensor(result.sample, "Scan", X, body=Body((row,), result[0]), num_scan_inputs=1)


def in_blocks(function: Callable[[Tensor], Tensor], X: Any, most_rows: int) -> Any:
    """As `row_by_row`, for a function from (n, d) to (n, k) that has many operators to call."""
    n = _shape(X)[0]
    n_blocks = n // most_rows + 1
    size = np.maximum((n + n_blocks - 1) // n_blocks, 1)
    # The last block is filled up with a row of zeros.
    positions = np.minimum(_range(n_blocks)[:, None] * size + _range(size), n)
    blocks = np.concatenate([X, np.zeros((1, X.shape[1]))])[positions]
    result = function(block := Tensor(X.sample, "Input"))
    body = Body((block,), result, "block")
    results = Tensor(result.sample[None], "Scan", blocks, body=body, num_scan_inputs=1)
    return shaped(results, -1, result.shape[1])[_range(n)]


def folded(function: Callable[[Tensor, Tensor], Tensor], start: Any, parts: Any) -> Any:
    """As `functools.reduce`, for a start (m,) and any number of parts (n_parts, m)."""
    arguments = Tensor(start.sample, "Input"), Tensor(parts.sample[0], "Input")
    body = Body(arguments, function(*arguments), "m")
    return Tensor(start.sample, "Scan", start, parts, body=body, num_scan_inputs=1)


def only_if(condition: Any, function: Callable[[Tensor], Tensor], values: Any) -> Any:
    """The values, after a function that keeps their shape and is run only if need be."""
    inner = Tensor(values.sample, "Input")
    changed, same = (Body((inner,), result, "m") for result in (function(inner), inner))
    return Tensor(values.sample, "If", condition, values, then_branch=changed, else_branch=same)


def checked(values: Any, is_invalid: Any, message: str) -> Any:
    """The values (n, k). If any row is invalid, the run fails in an operator named `message`.

    Every runtime checks a shape, while some that run on a GPU let an index out of range pass.
    """
    shape = _shape(values) + is_invalid.astype(np.int64).sum(axis=0)
    return Tensor(values.sample, "Reshape", values, shape, name=message)


def smallest(values: Any, count: int) -> Tensor:
    """The positions of so many of the smallest along the last axis, in ascending order."""
    sample = np.zeros((*values.shape[:-1], count), np.int64)
    return Tensor(sample, "TopK", values, [count], largest=0)


def softmax(logits: Any) -> Tensor:
    return Tensor(logits.sample, "Softmax", logits, axis=1)


def _sample(value: Any) -> Any:
    return value.sample if isinstance(value, Tensor) else value


def _operand(value: Any, dtype: np.dtype) -> Tensor:
    if isinstance(value, Tensor):
        return value.astype(dtype)
    return tensor(np.asarray(value, dtype))


def _joined(parts: Sequence[Any], axis: int) -> Tensor:
    sample = np.concatenate([_sample(part) for part in parts], axis)
    filled = [_operand(part, sample.dtype) for part in parts if part.shape[axis]]
    return Tensor(sample, "Concat", *filled, axis=axis)


def _where(condition: Any, *values: Any) -> Tensor:
    sample = np.where(*map(_sample, (condition, *values)))
    return Tensor(sample, "Where", condition, *(_operand(value, sample.dtype) for value in values))


def _shape(values: Tensor) -> Tensor:
    return Tensor(values.shape, "Shape", values)


def _range(count: Tensor) -> Any:
    return Tensor(np.zeros(1, np.int64), "Range", 0, count, 1)


def _filled(like: Tensor, value: Any) -> Tensor:
    sample = np.full_like(like.sample, value)
    return Tensor(sample, "Expand", np.array(value, like.dtype), _shape(like))


def _insert(values: Tensor, position: int, value: float, axis: int) -> Any:
    if axis != 1:
        return NotImplemented
    return _joined([values[:, :position], _filled(values[:, :1], value), values[:, position:]], 1)


def _cumsum(values: Tensor, axis: int) -> Tensor:
    sample = values.sample.cumsum(axis)
    return Tensor(sample, "CumSum", values.astype(sample.dtype), np.array(axis))


def _sort(values: Tensor) -> Tensor:
    order = smallest(values, values.shape[-1])
    return Tensor(np.sort(values.sample), "GatherElements", values, order, axis=-1)


_OPERATORS = {
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "matmul": "MatMul"},
    **{"maximum": "Max", "minimum": "Min", "negative": "Neg", "absolute": "Abs", "sign": "Sign"},
    **{"power": "Pow", "sqrt": "Sqrt", "exp": "Exp", "log": "Log", "sin": "Sin", "tanh": "Tanh"},
    **{"equal": "Equal", "greater": "Greater", "less": "Less", "isnan": "IsNaN"},
    **{"greater_equal": "GreaterOrEqual", "less_equal": "LessOrEqual", "fmod": "Mod"},
    **{"bitwise_xor": "BitwiseXor", "right_shift": "BitShift"},
    **{"bitwise_and": "And", "bitwise_or": "Or", "invert": "Not"},  # for booleans only
    "floor_divide": "Div",  # for whole numbers of at least 0 only
}
_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "right_shift": {"direction": "RIGHT"},
    "fmod": {"fmod": 1},
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "clip": Tensor.clip,
    "column_stack": lambda parts: _joined([p[:, None] if p.ndim == 1 else p for p in parts], 1),
    "concatenate": lambda parts, axis=0: _joined(parts, axis),
    "cumsum": _cumsum,
    "diff": lambda values: values[..., 1:] - values[..., :-1],
    "flatnonzero": lambda mask: Tensor(np.zeros((1, 1), np.int64), "NonZero", mask)[0],
    "full_like": _filled,
    "hstack": lambda parts: _joined(parts, 1),
    "insert": _insert,
    "ones_like": lambda like: _filled(like, 1),
    "sort": _sort,
    "where": _where,
    "zeros_like": lambda like: _filled(like, 0),
}
