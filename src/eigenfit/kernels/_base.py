"""What every kernel provides, and the ways in which kernels combine."""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from eigenfit._backends import Backend, CpuBackend, DeviceArray, Tiles
from eigenfit._backends.base import blocks
from eigenfit._backends.sums import ConstantTiles, SumTiles, TermTiles
from eigenfit._common import Array, check_positive
from eigenfit._state import Stored
from eigenfit.kernels._learnable import Learnable

UNKNOWN_STD = 2.0  # The prior deviation of the logarithm of a user's parameter.


@dataclass(frozen=True)
class Columns:
    """What a kernel may learn from the training rows. Callables put off the passes over them."""

    count: int
    mean_and_spread: Callable[[], tuple[Array, Array]]
    rows: Callable[[], tuple[Array, Array]]
    # True where an intercept absorbs any shift of a linear kernel's origin.
    free_origin: bool
    # The columns' values and the periods that periodic terms have taken so far.
    cycles: list[tuple[Array, float]] = field(default_factory=list)


class Kernel(Stored, BaseEstimator):
    """Base class of kernels.

    A subclass defines ``__call__(X, Z)``. It is called on blocks of rows, from several threads.
    The GP estimators learn each of its constructor's arguments that is "auto", as a positive number
    in any unit. A subclass may define `gradient` to make that faster.
    """

    # The rest of the protocol has defaults that follow from `__call__`. `_tiles` and `_diagonal`
    # evaluate, `_check`, `_fit` and `_learnables` settle parameters, and `_map` and `_shares` reach
    # the parts. `_rank` and the flags only allow shortcuts.

    # True if the kernel is known to be positive semi-definite. Others are checked on the data.
    _definite = False
    # True if its values are of moderate size and keep their relative accuracy in float32 tiles.
    _suits_float32 = False
    # True if it has `_on_sparse`.
    _takes_sparse = False

    def __call__(self, X: ArrayLike, Z: ArrayLike | None = None) -> Array:
        """Evaluate the kernel.

        Parameters
        ----------
        X : array-like of shape (n, d)
        Z : array-like of shape (m, d), default=None
            None means X.

        Returns
        -------
        ndarray of shape (n, m)
        """
        if type(self)._tiles is Kernel._tiles:
            raise NotImplementedError(f"{type(self).__name__} must define __call__(X, Z).")
        formats = "csr" if takes_sparse(self) else False
        left = check_array(X, formats, dtype=np.float64)
        right = left if Z is None else check_array(Z, formats, dtype=np.float64)
        if left.shape[1] != right.shape[1]:
            raise ValueError(f"X has {left.shape[1]} columns, but Z has {right.shape[1]}.")
        self._check(left.shape[1])
        if sparse.issparse(left) or sparse.issparse(right):
            return self._on_sparse(sparse.csr_matrix(left), sparse.csr_matrix(right))
        return self._tiles(right, CpuBackend(), np.float64).matrix(left)

    def on(self, columns: Any) -> "Kernel":
        """This kernel, seeing only some columns.

        Parameters
        ----------
        columns : int, str, list of either, or slice
            Positions, or the names of a data frame's columns.
        """
        return OnColumns(self, [columns] if np.isscalar(columns) else columns)

    def gradient(self, X: Array, Z: Array, weights: Array, names: list[str]) -> dict[str, Any]:
        """The slope of ``sum(weights * self(X, Z))`` in the logarithm of some parameters.

        The default takes central differences.

        Parameters
        ----------
        X : ndarray of shape (n, d)
        Z : ndarray of shape (m, d)
        weights : ndarray of shape (n, m)
        names : list of str
            Of constructor arguments that are positive numbers.

        Returns
        -------
        dict
            For each name, a value of that parameter's shape.
        """

        def slope(name: str, entry: Array) -> float:
            above, below = copy(self), copy(self)
            setattr(above, name, getattr(self, name) * np.exp(1e-5 * entry))
            setattr(below, name, getattr(self, name) * np.exp(-1e-5 * entry))
            return np.vdot(weights, above._matrix(X, Z) - below._matrix(X, Z)) / 2e-5

        gradient = {}
        for name in names:
            shape, entries = np.shape(getattr(self, name)), np.eye(np.size(getattr(self, name)))
            gradient[name] = np.reshape([slope(name, e.reshape(shape)) for e in entries], shape)
        return gradient

    def __add__(self, other: Any) -> "Kernel":
        return Sum.of(self, other)

    def __mul__(self, other: Any) -> "Kernel":
        return Product.of(self, other)

    def __radd__(self, other: Any) -> "Kernel":
        return self if other == 0 else Sum.of(other, self)  # sum() starts from 0

    def __rmul__(self, other: Any) -> "Kernel":
        return Product.of(other, self)

    def _check(self, n_columns: int) -> None:
        """Refuse bad parameters."""

    def _fit(self, columns: Columns) -> "Kernel":
        """The kernel with all but its automatic length scale settled."""
        return self

    def _learnables(self, spread: Array) -> Iterator[Learnable]:
        """What the GP estimators learn of a part that has no parts, for columns of this spread.

        It is called once after `_fit`, on a copy whose attributes the learner then sets. So it may
        remove what `_fit` has noted for it.
        """
        for name, value in self.get_params(deep=False).items():
            if isinstance(value, str) and value == "auto":
                yield Learnable(name, 0.0, UNKNOWN_STD, distance_power=None)

    def _as_learnt(self) -> "Kernel":
        """What a fitted kernel holds in place of this part of the learner's working copy."""
        return copy(self)

    def _map(self, function: "Visitor", values: Array | None = None) -> "Kernel":
        """The kernel with each part that has no parts replaced by what the function makes of it.

        The function also gets those of the `values`, one for each column, that the part sees.
        """
        return function(self, values)

    def _shares(
        self, X: Any, Z: Any, weights: Array, wanted: Callable[["Kernel"], bool], columns: Any = ...
    ) -> Iterator[tuple["Kernel", Any, Any, Array, Any]]:
        """The chain rule for ``sum(weights * K)``, down to each wanted part that has no parts.

        It yields the part, the rows as it sees them, its own weights, and its share of `columns`.
        """
        if wanted(self):
            yield self, X, Z, weights, columns

    def _row_gradient(self, X: Array, Z: Array, weights: Array) -> Array:
        """The gradient (n, d) of ``sum(weights * K)`` in X, by central differences."""
        gradient = np.empty(X.shape)
        for column, step in enumerate(1e-5 * np.where((size := Z.std(axis=0)) > 0, size, 1)):
            shift = step * np.eye(1, X.shape[1], column)
            change = self._matrix(X + shift, Z) - self._matrix(X - shift, Z)
            gradient[:, column] = (weights * change).sum(axis=1) / (2 * step)
        return gradient

    def _matrix(self, X: Any, Z: Any) -> Array:
        """On one thread of the processor, for rows that are checked."""
        if sparse.issparse(X):
            return self._on_sparse(X, Z)
        return self._tiles(Z, CpuBackend(1), np.float64)(X)

    def _on_sparse(self, X: Any, Z: Any) -> Array:
        raise NotImplementedError

    def _rank(self, n_columns: int) -> float:
        """An upper limit on the rank of any kernel matrix."""
        return np.inf

    def _tiles(self, Z: Array, backend: Backend, dtype: DTypeLike) -> Tiles:
        """The kernel bound to the centres Z."""
        centers = np.array(Z, dtype=np.float64)
        centers.flags.writeable = False

        def tile(X: Array) -> DeviceArray:
            values = np.array(self(np.array(X, dtype=np.float64), centers), dtype=np.float64)
            if values.shape != (len(X), len(Z)):
                raise ValueError(
                    f"The kernel must return a matrix with one entry for each pair of rows: shape "
                    f"{(len(X), len(Z))}, not {values.shape}. Wrap a function of two single rows "
                    "in sklearn.metrics.pairwise_kernels."
                )
            if not np.isfinite(values).all():
                raise ValueError("The kernel returned NaN or infinity. It must be finite.")
            return backend.asarray(values, dtype)

        return Tiles(tile, len(Z), backend, dtype)

    def _diagonal(self, X: Array) -> Array:
        """K(x, x) for each row."""
        squares = (self._matrix(X[b], X[b]) for b in blocks(len(X), 128))
        return np.concatenate([square.diagonal() for square in squares])


Visitor = Callable[[Kernel, Any], Kernel]


def leaves(kernel: Kernel, values: Array | None = None) -> list[tuple[Kernel, Any]]:
    """The parts that `Kernel._map` visits, each with its values."""
    pairs = []

    def note(part: Kernel, values_seen: Any) -> Kernel:
        pairs.append((part, values_seen))
        return part

    kernel._map(note, values)
    return pairs


def varying_leaves(kernel: Kernel, values: Array | None = None) -> list[tuple[Kernel, Any]]:
    """`leaves` but for the constants, which cost nothing and read no column."""
    return [pair for pair in leaves(kernel, values) if not isinstance(pair[0], Constant)]


def takes_sparse(kernel: Kernel) -> bool:
    return all(leaf._takes_sparse for leaf, _ in leaves(kernel))


def row_gradient(kernel: Kernel, X: Array, Z: Array, weights: Array) -> Array:
    """The gradient (n, d) of ``sum(weights * kernel(X, Z))`` in X."""
    gradient = np.zeros(X.shape)
    for leaf, *seen, columns in kernel._shares(
        X, Z, weights, lambda _: True, np.arange(X.shape[1])
    ):
        gradient[:, columns] += leaf._row_gradient(*seen)
    return gradient


class FunctionKernel(Kernel):
    """A user's function k(X, Z) as a kernel."""

    def __init__(self, function: Callable[[ArrayLike, ArrayLike], Array]) -> None:
        self.function = function

    def __call__(self, X: ArrayLike, Z: ArrayLike | None = None) -> Array:
        return self.function(X, X if Z is None else Z)


class Wrapper(Kernel):
    """`kernel`, on what `_view` makes of the rows."""

    kernel: Kernel
    _definite = property(lambda self: self.kernel._definite)
    _suits_float32 = property(lambda self: self.kernel._suits_float32)

    def _view(self, X: Any) -> Any:
        raise NotImplementedError

    def _around(self, kernel: Kernel) -> Kernel:
        """The same view for another kernel."""
        raise NotImplementedError

    def _shares(
        self, X: Any, Z: Any, weights: Array, wanted: Callable[[Kernel], bool], columns: Any = ...
    ) -> Iterator[tuple[Kernel, Any, Any, Array, Any]]:
        viewed = columns if columns is ... else self._view(columns[None])[0]
        return self.kernel._shares(self._view(X), self._view(Z), weights, wanted, viewed)

    def _tiles(self, Z: Array, backend: Backend, dtype: DTypeLike) -> Tiles:
        tiles = self.kernel._tiles(self._view(Z), backend, dtype)
        return SumTiles(TermTiles(tiles, views=(self._view,)))

    def _matrix(self, X: Any, Z: Any) -> Array:
        return self.kernel._matrix(self._view(X), self._view(Z))

    def _diagonal(self, X: Array) -> Array:
        return self.kernel._diagonal(self._view(X))


class OnColumns(Wrapper):
    """``kernel.on(columns)``. A fit replaces names by positions."""

    def __init__(self, kernel: Kernel, columns: Any) -> None:
        self.kernel = kernel
        self.columns = columns

    def _view(self, X: Any) -> Any:
        return X[:, self.columns]

    def _around(self, kernel: Kernel) -> Kernel:
        return OnColumns(kernel, self.columns)

    def _check(self, n_columns: int) -> None:
        everything = np.arange(n_columns)
        self.kernel._check(len(everything[positions(self.columns, everything, "on")]))

    def _fit(self, columns: Columns) -> Kernel:
        def mean_and_spread() -> Any:
            return tuple(part[self.columns] for part in columns.mean_and_spread())

        def rows() -> tuple[Array, Array]:
            X, Y = columns.rows()
            return self._view(X), Y

        count = len(np.arange(columns.count)[self.columns])
        viewed = replace(columns, count=count, mean_and_spread=mean_and_spread, rows=rows)
        return self._around(self.kernel._fit(viewed))

    def _map(self, function: Visitor, values: Array | None = None) -> Kernel:
        if values is None:
            return self._around(self.kernel._map(function))
        columns = positions(self.columns, values, "on")
        return OnColumns(self.kernel._map(function, values[columns]), columns)

    def _rank(self, n_columns: int) -> float:
        return self.kernel._rank(len(np.arange(n_columns)[self.columns]))

    def _on_sparse(self, X: Any, Z: Any) -> Array:
        return self.kernel._on_sparse(self._view(X), self._view(Z))

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{_grouped(self.kernel, Combination)}.on({self.columns!r})"


class Constant(Kernel):
    """A positive number in a sum or a product."""

    _definite = _takes_sparse = True

    def __init__(self, value: float) -> None:
        self.value = value

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{self.value:.6g}" if isinstance(self.value, Real) else repr(self.value)

    def gradient(self, X: Array, Z: Array, weights: Array, names: list[str]) -> dict[str, Any]:
        return {"value": self.value * weights.sum()}

    def _row_gradient(self, X: Array, Z: Array, weights: Array) -> Array:
        return np.zeros(X.shape)

    def _on_sparse(self, X: Any, Z: Any) -> Array:
        return np.full((X.shape[0], Z.shape[0]), float(self.value))

    _matrix = _on_sparse

    def _check(self, n_columns: int) -> None:
        check_positive("A number that is combined with a kernel", self.value)

    def _rank(self, n_columns: int) -> float:
        return 1

    def _tiles(self, Z: Array, backend: Backend, dtype: DTypeLike) -> Tiles:
        def tile(X: Array) -> DeviceArray:
            return backend.zeros((len(X), len(Z)), dtype) + float(self.value)

        return ConstantTiles(tile, len(Z), backend, dtype)

    def _diagonal(self, X: Array) -> Array:
        return np.full(X.shape[0], float(self.value))


class Amplitude(Constant):
    """A factor that is being learnt."""

    def _prior(self, variance: float, usual: Learnable) -> Learnable:
        """For a latent function of about this variance."""
        return usual

    def _as_learnt(self) -> Kernel:
        return Constant(self.value)


class Combination(Kernel):
    """Two kernels joined entry by entry."""

    _join: Callable[[Any, Any], Any]

    def __init__(self, k1: Kernel, k2: Kernel) -> None:
        self.k1 = k1
        self.k2 = k2

    @classmethod
    def of(cls, *parts: Any) -> Kernel:
        kernels = []
        for part in parts:
            if isinstance(part, type):
                raise TypeError(f"A kernel must be an instance: write {part.__name__}().")
            if not (isinstance(part, Real) or callable(part)):
                return NotImplemented
            wrap = FunctionKernel if callable(part) else Constant
            kernels.append(part if isinstance(part, Kernel) else wrap(part))
        return cls(*kernels)

    @property
    def _definite(self) -> bool:  # type: ignore[override]
        return self.k1._definite and self.k2._definite

    @property
    def _suits_float32(self) -> bool:  # type: ignore[override]
        return self.k1._suits_float32 and self.k2._suits_float32

    def _check(self, n_columns: int) -> None:
        self.k1._check(n_columns)
        self.k2._check(n_columns)

    def _fit(self, columns: Columns) -> Kernel:
        return type(self)(self.k1._fit(columns), self.k2._fit(columns))

    def _map(self, function: Visitor, values: Array | None = None) -> Kernel:
        return type(self)(self.k1._map(function, values), self.k2._map(function, values))

    def _rank(self, n_columns: int) -> float:
        return self._join(self.k1._rank(n_columns), self.k2._rank(n_columns))

    def _diagonal(self, X: Array) -> Array:
        return self._join(self.k1._diagonal(X), self.k2._diagonal(X))

    def _on_sparse(self, X: Any, Z: Any) -> Array:
        return self._join(self.k1._on_sparse(X, Z), self.k2._on_sparse(X, Z))

    def _matrix(self, X: Any, Z: Any) -> Array:
        return self._join(self.k1._matrix(X, Z), self.k2._matrix(X, Z))


class Sum(Combination):
    """``k1 + k2``."""

    _join = staticmethod(operator.add)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{self.k1!r} + {self.k2!r}"

    def _shares(
        self, X: Any, Z: Any, weights: Array, wanted: Callable[[Kernel], bool], columns: Any = ...
    ) -> Iterator[tuple[Kernel, Any, Any, Array, Any]]:
        for part in (self.k1, self.k2):
            yield from part._shares(X, Z, weights, wanted, columns)

    def _tiles(self, Z: Array, backend: Backend, dtype: DTypeLike) -> Tiles:
        return SumTiles(*[TermTiles(k._tiles(Z, backend, dtype)) for k in (self.k1, self.k2)])


class Product(Combination):
    """``k1 * k2``."""

    _join = staticmethod(operator.mul)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{_grouped(self.k1, Sum)} * {_grouped(self.k2, Sum)}"

    def _shares(
        self, X: Any, Z: Any, weights: Array, wanted: Callable[[Kernel], bool], columns: Any = ...
    ) -> Iterator[tuple[Kernel, Any, Any, Array, Any]]:
        for part, other in ((self.k1, self.k2), (self.k2, self.k1)):
            if any(wanted(leaf) for leaf, _ in leaves(part)):
                factor = other.value if isinstance(other, Constant) else other._matrix(X, Z)
                yield from part._shares(X, Z, weights * factor, wanted, columns)

    @property
    def _multiple(self) -> tuple[float, Kernel] | None:
        """The number and the kernel, where this is a number times a kernel."""
        for number, kernel in ((self.k1, self.k2), (self.k2, self.k1)):
            if isinstance(number, Constant):
                return float(number.value), kernel
        return None

    @property
    def _suits_float32(self) -> bool:  # type: ignore[override]
        if multiple := self._multiple:
            return 1e-6 < multiple[0] < 1e3 and multiple[1]._suits_float32
        return super()._suits_float32

    def _fit(self, columns: Columns) -> Kernel:
        free = columns.free_origin and self._multiple is not None
        return super()._fit(replace(columns, free_origin=free))

    def _tiles(self, Z: Array, backend: Backend, dtype: DTypeLike) -> Tiles:
        if multiple := self._multiple:
            return SumTiles(TermTiles(multiple[1]._tiles(Z, backend, dtype), multiple[0]))
        first, second = self.k1._tiles(Z, backend, dtype), self.k2._tiles(Z, backend, dtype)
        return Tiles(lambda X: first(X) * second(X), len(Z), backend, dtype)


def positions(columns: Any, labels: Array, subject: str) -> Any:
    """A user's columns as a slice or a list of positions. `labels` has X's names, if it has any."""
    chosen, names = columns, labels.tolist() if labels.dtype == object else []
    positions = np.empty(0)
    with suppress(IndexError, TypeError):
        if not isinstance(chosen, slice):
            if unknown := [name for name in chosen if isinstance(name, str) and name not in names]:
                remedy = f"It has {names[:20]}" if names else "Fit a data frame, or give positions"
                raise ValueError(f"{subject}: X has no column {unknown[0]!r}. {remedy}.")
            chosen = [names.index(name) if isinstance(name, str) else name for name in chosen]
        positions = np.arange(len(labels))[chosen]
    if positions.ndim != 1 or not positions.size or len(np.unique(positions)) < positions.size:
        raise ValueError(
            f"{subject}: give some of the {len(labels)} columns, each once; got {columns!r}."
        )
    return chosen if isinstance(chosen, slice) else positions.tolist()


def _grouped(kernel: Kernel, looser: type) -> str:
    return f"({kernel!r})" if isinstance(kernel, looser) else repr(kernel)
