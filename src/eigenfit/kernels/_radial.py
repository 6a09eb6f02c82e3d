"""Kernels that fall off with distance."""

from collections.abc import Iterator
from copy import copy
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse

from eigenfit._backends import Backend, Tiles
from eigenfit._backends.base import origin_of
from eigenfit._backends.cpu_tiles import from_point
from eigenfit._backends.gradients import Slopes, rotated_from_point, slopes_from_point
from eigenfit._backends.profiles import from_squares
from eigenfit._backends.sums import SumTiles, TermTiles
from eigenfit._common import Array
from eigenfit.kernels import _rotation as rotation
from eigenfit.kernels._base import Kernel, leaves
from eigenfit.kernels._dot_product import squared_norms
from eigenfit.kernels._learnable import Learnable, require_settled

# The prior deviations of the logarithm of all length scales, and of each column's beside that.
SCALE_STD, COLUMN_STD = 2.5, 2.2
_AUTOMATIC = ("auto", "shared", "rotated")
_MOST_COLUMNS = 1000  # With more columns, one factor scales all their spreads.


class Radial(Kernel):
    """A profile of the distance between rows that are divided by `length_scale`."""

    _definite = True
    _suits_float32 = _takes_sparse = True
    _profile: str
    _norm = 2
    _can_rotate = False

    def __init__(self, length_scale: ArrayLike | str = "auto") -> None:
        self.length_scale = length_scale

    @property
    def _is_automatic(self) -> bool:
        return isinstance(self.length_scale, str) and self.length_scale in _AUTOMATIC

    @property
    def _is_rotated(self) -> bool:
        scale = self.length_scale
        return scale == "rotated" if isinstance(scale, str) else np.ndim(scale) == 2

    @property
    def _is_per_column(self) -> bool:
        return self._is_automatic and self.length_scale != "shared"

    @property
    def _reach(self) -> Any:
        """The length scale in the data's units, for all columns or along each."""
        if self._is_rotated:
            return rotation.scales_along_columns(np.asarray(self.length_scale))
        return self.length_scale

    def _check(self, n_columns: int) -> None:
        if not self._is_rotated:
            if not self._is_automatic:
                words = "'auto', 'shared'" + ", 'rotated'" * self._can_rotate
                check_scale("length_scale", self.length_scale, n_columns, words)
        elif not self._can_rotate:
            raise ValueError(
                f"The length_scale of {type(self).__name__} cannot be rotated. Use Matern or RBF."
            )
        elif not self._is_automatic:
            rotation.check_matrix(self.length_scale, n_columns)
        elif n_columns > rotation.MOST_COLUMNS:
            raise ValueError(
                f"length_scale='rotated' takes up to {rotation.MOST_COLUMNS} columns, and sees "
                f"{n_columns}. Name a few with .on(columns), or use 'auto'."
            )

    def _automatic_scale(self, spread: Array, factor: float) -> Array | float:
        """For columns of this spread. A factor of 1 is a typical distance between rows."""
        if not self._is_per_column:
            return float(factor * np.linalg.norm(spread, self._norm)) or np.inf
        typical_distance = np.count_nonzero(spread) ** (1 / self._norm)
        return np.where(spread > 0, spread * typical_distance * factor, np.inf)

    def _learnables(self, spread: Array) -> Iterator[Learnable]:
        if self.__dict__.pop("_has_free_size_", False):
            start, shape = np.log(self._reach), np.asarray(self.length_scale)
            yield rotation.Multiple("length_scale", start, SCALE_STD, of=shape)
        if not self._is_automatic:
            return
        is_rotated = self._is_rotated and len(spread) > 1
        if is_rotated:  # A matrix cannot ignore a constant column by an infinite entry.
            spread = np.where(spread > 0, spread, 1)
        start = np.log(self._automatic_scale(spread, 1.0))
        # With many columns, separate length scales would overfit, so their prior is narrower.
        separate_std = 0.0
        if 1 < start.size <= _MOST_COLUMNS:
            separate_std = COLUMN_STD * min(1, 10 / start.size) ** 0.35
        kind = rotation.RotatedScale if is_rotated else Learnable
        yield kind("length_scale", start, SCALE_STD, separate_std, distance_power=1.0)

    def _scaled(self, X: Array, Z: Array) -> tuple[Array, Array]:
        """Rows on which the length scale is 1."""
        origin, inverse = origin_of(Z), self._inverse_scale()
        scale = np.matmul if self._is_rotated else np.multiply
        return scale(X - origin, inverse), scale(Z - origin, inverse)

    def gradient(self, X: Array, Z: Array, weights: Array, names: list[str]) -> dict[str, Any]:
        """That of a rotated length scale is in its entries, and not in their logarithms."""
        if sparse.issparse(X):
            return super().gradient(X, Z, weights, names)
        inverse = self._inverse_scale()
        slopes: Any
        if len(X) == 1:
            slopes = slopes_from_point(X[0], Z, inverse, weights[0], self._profile)
        elif self._is_rotated:
            slopes = -sum(rows.T @ in_rows for rows, in_rows in self._in_scaled_rows(X, Z, weights))
        else:
            slopes = -sum(
                (rows * in_rows).sum(0) for rows, in_rows in self._in_scaled_rows(X, Z, weights)
            )
        if self._is_rotated:
            return {"length_scale": slopes @ inverse.T}
        return {"length_scale": slopes if inverse.ndim else slopes.sum()}

    def _in_scaled_rows(self, X: Array, Z: Array, weights: Array) -> list[tuple[Array, Array]]:
        """X and Z whitened, each with its gradient. A longer scale acts as their shrinking does."""
        X, Z = self._scaled(X, Z)
        slopes = Slopes(Z, self._profile, np.float64)
        pulls = slopes.pulls(X, weights)
        return [(X, slopes.sums(pulls, X, Z)), (Z, slopes.sums(pulls.T, Z, X))]

    def _slopes_by_row(self, X: Array, Z: Array, weights: Array) -> Array:
        """The terms (n, d) of `gradient` for each row of X, if the scale is one for each column."""
        X, Z = self._scaled(X, Z)
        return Slopes(Z, self._profile, np.float64).scale_slopes(X, Z, weights)

    def _matrix(self, X: Any, Z: Any) -> Array:
        if sparse.issparse(X) or len(X) != 1:
            return super()._matrix(X, Z)
        if self._is_rotated:
            return rotated_from_point(X[0], Z, self._inverse_scale(), self._profile)[None]
        return from_point(X[0], Z, self._inverse_scale(), self._profile)[None]

    def _row_gradient(self, X: Array, Z: Array, weights: Array) -> Array:
        X, Z = self._scaled(X, Z)
        slopes, inverse = Slopes(Z, self._profile, np.float64), self._inverse_scale()
        gradient = slopes.sums(slopes.pulls(X, weights), X, Z)
        return gradient @ inverse.T if self._is_rotated else gradient * inverse

    def _on_sparse(self, X: Any, Z: Any) -> Array:
        if self._is_rotated:  # It has few columns.
            return self._matrix(X.toarray(), Z.toarray())
        inverse = self._inverse_scale()
        X, Z = (
            rows.multiply(inverse).tocsr() if inverse.ndim else rows * inverse for rows in (X, Z)
        )
        norms = squared_norms(X)[:, None] + squared_norms(Z)
        squares = norms - 2 * (Z @ X.T).toarray().T
        return from_squares(np.where(squares > 1e-13 * norms, squares, 0), self._profile)

    def _inverse_scale(self) -> Array:
        require_settled("length_scale", self.length_scale)
        scale = np.asarray(self.length_scale, dtype=np.float64)
        return np.linalg.inv(scale) if self._is_rotated else 1 / scale

    def _tiles(self, Z: Array, backend: Backend, dtype: DTypeLike) -> Tiles:
        if not self._is_rotated:
            return backend.radial(Z, self._inverse_scale(), self._profile, dtype)
        inverse, origin = self._inverse_scale(), origin_of(Z)
        tiles = backend.radial((Z - origin) @ inverse, np.ones(()), self._profile, dtype)
        return SumTiles(TermTiles(tiles, views=(lambda X: (X - origin) @ inverse,)))

    def _diagonal(self, X: Array) -> Array:
        return np.ones(X.shape[0])


def check_scale(name: str, value: Any, n_columns: int, words: str) -> None:
    scale = np.asarray(value)
    if scale.dtype.kind not in "iuf" or scale.ndim > 1 or not (scale > 0).all():
        raise ValueError(
            f"{name} must be {words}, a positive number or one for each column; got {value!r}."
        )
    if scale.ndim == 1 and len(scale) != n_columns:
        raise ValueError(
            f"{name} has {len(scale)} entries, but X has {n_columns} columns. "
            "Give one number, or one for each column."
        )


def is_automatic(leaf: Kernel) -> TypeGuard[Radial]:
    """Whether this part of a kernel has a length scale that a fit must settle."""
    return isinstance(leaf, Radial) and leaf._is_automatic


def has_automatic_scale(kernel: Kernel) -> bool:
    return any(is_automatic(part) for part, _ in leaves(kernel))


def with_scale(kernel: Kernel, spread: Array, factor: float) -> Kernel:
    """The kernel with automatic length scales set. A factor of 1 is a typical distance.

    "auto" measures each column by its spread, and "shared" all by the same.
    """

    def settle(part: Kernel, spread_seen: Array) -> Kernel:
        if is_automatic(part) and part._is_rotated:
            raise ValueError(
                "length_scale='rotated' is learnt by GPRegressor and GPClassifier. Use one of "
                "those, or give this estimator the kernel_ that it has learnt."
            )
        return (
            rescaled(part, part._automatic_scale(spread_seen, factor))
            if is_automatic(part)
            else part
        )

    return kernel._map(settle, spread)


def widened(kernel: Kernel, factor: float) -> Kernel:
    """The kernel with all length scales multiplied by the factor."""

    def widen(part: Kernel, _: None) -> Kernel:
        if not isinstance(part, Radial):
            return part
        return rescaled(part, np.multiply(part.length_scale, factor))

    return kernel._map(widen)


def finest_scale(kernel: Kernel, n_columns: int) -> Array:
    """The shortest length scale that is a number, for each column and in its units."""
    finest = np.full(n_columns, np.inf)
    for part, columns in leaves(kernel, np.arange(n_columns)):
        if isinstance(part, Radial) and not part._is_automatic:
            finest[columns] = np.minimum(finest[columns], part._reach)
    return finest


def rescaled(kernel: Radial, length_scale: ArrayLike | str) -> Radial:
    kernel = copy(kernel)
    kernel.length_scale = length_scale
    return kernel


def with_free_size(kernel: Radial) -> Radial:
    """The kernel, of whose length scales the GP estimators then learn one common factor."""
    kernel = copy(kernel)
    kernel.__dict__["_has_free_size_"] = True
    return kernel


class RBF(Radial):
    """The Gaussian kernel ``exp(-r**2 / 2)``, with ``r = ‖(x - z) / length_scale‖₂``.

    Parameters
    ----------
    length_scale : "auto", "shared", "rotated", float or array-like, default="auto"
        In the data's own units; infinity ignores a column. "auto" lets the fit choose one for each
        column, and "shared" one for all. scikit-learn's ``gamma`` is ``1 / (2 * length_scale**2)``.
        With "rotated", the GP estimators also learn the directions of the longest and the shortest
        scale. That gives a matrix (d, d), with ``r = ‖(x - z) @ inv(length_scale)‖₂``.
    """

    _profile, _can_rotate = "gaussian", True


class Laplacian(Radial):
    """The kernel ``exp(-‖(x - z) / length_scale‖₁)``, a good first choice for tables.

    Parameters
    ----------
    length_scale : "auto", "shared", float or array-like of shape (d,), default="auto"
        As for `RBF`, but never rotated. scikit-learn's ``gamma`` is ``1 / length_scale``.
    """

    _profile = "laplacian"
    _norm, _takes_sparse = 1, False


class Matern(Radial):
    """The Matérn kernel, rougher than `RBF`.

    With ``t = sqrt(2 nu) ‖(x - z) / length_scale‖₂`` it is ``exp(-t)``, ``(1 + t) exp(-t)`` or
    ``(1 + t + t**2 / 3) exp(-t)``.

    Parameters
    ----------
    length_scale : "auto", "shared", "rotated", float or array-like, default="auto"
        As for `RBF`.
    nu : {0.5, 1.5, 2.5}, default=1.5
        Larger is smoother.
    """

    _can_rotate = True

    def __init__(self, length_scale: ArrayLike | str = "auto", nu: float = 1.5) -> None:
        self.length_scale = length_scale
        self.nu = nu

    @property
    def _profile(self) -> str:  # type: ignore[override]
        return f"matern{round(2 * self.nu)}2"

    def _check(self, n_columns: int) -> None:
        super()._check(n_columns)
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5; got {self.nu!r}. RBF is its limit.")
