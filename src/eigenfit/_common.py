"""Type aliases, argument checks and two operations on arrays that every layer uses."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from math import prod
from numbers import Integral, Real
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from eigenfit._options import has_flag, option

Array = NDArray[Any]

EPS = float(np.finfo(np.float64).eps)


def check_choice(name: str, value: object, choices: Iterable[str], also: str = "") -> None:
    """Refuse a value that is not one of the choices, suggesting the nearest."""
    choices = list(choices)
    if isinstance(value, str) and value in choices:
        return
    listed = ", ".join(map(repr, choices)) + (f", or {also}" if also and not has_flag(name) else "")
    near = get_close_matches(str(value).lower(), choices, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise ValueError(f"{option(name)} must be one of {listed}; got {value!r}.{hint}")


def check_positive(name: str, value: Any) -> None:
    """Refuse anything but a finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive number; got {value!r}.")


def check_count(name: str, value: Any) -> None:
    """Refuse anything but a whole number of at least one."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1; got {value!r}.")


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")


def is_dask(value: object) -> bool:
    """Whether the value is one of Dask's collections. Dask itself is not imported."""
    return type(value).__module__.startswith("dask")


def largest(sizes: Array, most: int | None = None) -> Array:
    """The positions of up to `most` sizes above zero, largest first. Ties keep their order."""
    return np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)][:most]


def sum_by_label(labels: Array, values: Array, n_labels: int | None = None) -> Array:
    """The sums (n_labels, ...) of the values (n, ...) that share each label, counted from 0."""
    n, n_labels = len(labels), n_labels or int(labels.max()) + 1
    members = sparse.csc_matrix((np.ones(n), labels, np.arange(n + 1)), (n_labels, n))
    return (members @ values.reshape(n, prod(values.shape[1:]))).reshape(
        n_labels, *values.shape[1:]
    )


Value = TypeVar("Value")


class cached_per_instance(Generic[Value]):
    """A `cached_property` that threads compute side by side, each on an instance of its own.

    Before Python 3.12, that of the standard library has one lock for all instances.
    """

    def __init__(self, function: Callable[[Any], Value]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._function.__name__] = self._function(instance)
        return value
