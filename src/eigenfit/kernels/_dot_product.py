"""Kernels that depend on the dot product of two rows."""

from copy import copy
from math import comb
from numbers import Real
from typing import Annotated, Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from eigenfit._backends import Backend, CpuBackend, DeviceArray, Tiles
from eigenfit._common import Array, check_count, check_positive
from eigenfit._state import Floats, Sizes
from eigenfit.kernels._base import Columns, Kernel


def squared_norms(X: Any) -> Array:
    if sparse.issparse(X):
        return np.asarray(X.multiply(X).sum(axis=1)).ravel()
    return np.einsum("ij,ij->i", X, X)


#: Time grows with the degree, while the model file does not.
MOST_STORED_DEGREE = 1000


class DotProduct(Kernel):
    """A function of ``x · z``."""

    _takes_sparse = True

    def _shape(self, products: DeviceArray, n_columns: int, backend: Backend) -> DeviceArray:
        return products

    def _shifted(self, X: Array) -> Array:
        return X if sparse.issparse(X) else np.asarray(X, dtype=np.float64)

    def _slope(self, products: Array, n_columns: int) -> Array | float:
        """The derivative of `_shape`."""
        return 1.0

    def _row_gradient(self, X: Array, Z: Array, weights: Array) -> Array:
        X, Z = self._shifted(X), self._shifted(Z)
        return (weights * self._slope(X @ Z.T, X.shape[1])) @ Z

    def _on_sparse(self, X: Any, Z: Any) -> Array:
        products: Any = self._shifted(Z) @ self._shifted(X).T
        products = products.toarray() if sparse.issparse(products) else products
        return self._shape(products.T, X.shape[1], CpuBackend(1))

    def _tiles(self, Z: Array, backend: Backend, dtype: DTypeLike) -> Tiles:
        centers = backend.asarray(self._shifted(Z), dtype)

        def tile(X: Array) -> DeviceArray:
            products = backend.asarray(self._shifted(X), dtype) @ centers.T
            return self._shape(products, Z.shape[1], backend)

        return Tiles(tile, len(Z), backend, dtype)

    def _diagonal(self, X: Array) -> Array:
        with np.errstate(over="ignore"):
            return self._shape(squared_norms(self._shifted(X)), X.shape[1], CpuBackend(1))


class Linear(DotProduct):
    """The kernel ``x · z``.

    A fit with an intercept measures columns that lie far from zero from their mean, which changes
    no prediction and saves their digits. The fitted kernel holds that shift as ``origin_``.
    """

    _definite = True
    origin_: Annotated[Array, Floats("n_columns", finite=False)] | float = 0.0

    def _fit(self, columns: Columns) -> Kernel:
        settled = Linear()
        if columns.free_origin:
            mean, spread = columns.mean_and_spread()
            settled.origin_ = np.where(np.abs(mean) > 30 * spread, mean, 0.0)
        return settled

    def _shifted(self, X: Array) -> Array:
        X = super()._shifted(X)
        return np.asarray(X - self.origin_) if np.any(self.origin_) else X

    def _rank(self, n_columns: int) -> float:
        return n_columns


class Affine(DotProduct):
    """A function of ``gamma * x · z + coef0``."""

    gamma: float | None
    coef0: float

    def _check(self, n_columns: int) -> None:
        if self.gamma is not None:
            check_positive("gamma", self.gamma)
        if not isinstance(self.coef0, Real) or not np.isfinite(float(self.coef0)):
            raise ValueError(f"coef0 must be a finite number; got {self.coef0!r}.")

    def _fit(self, columns: Columns) -> Kernel:
        settled = copy(self)
        settled.gamma = self._gamma(columns.count)
        return settled

    def _gamma(self, n_columns: int) -> float:
        return 1 / n_columns if self.gamma is None else float(self.gamma)

    def _shape(self, products: DeviceArray, n_columns: int, backend: Backend) -> DeviceArray:
        return products * self._gamma(n_columns) + float(self.coef0)


class Polynomial(Affine):
    """The kernel ``(gamma * x · z + coef0) ** degree``. Standardise the columns first.

    Parameters
    ----------
    degree : int, default=3
    gamma : float, default=None
        None means 1 / d.
    coef0 : float, default=1
        A negative value makes the kernel indefinite.
    """

    def __init__(self, degree: int = 3, gamma: float | None = None, coef0: float = 1) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0

    @property
    def _definite(self) -> bool:  # type: ignore[override]
        return self.coef0 >= 0

    def _check(self, n_columns: int) -> None:
        super()._check(n_columns)
        check_count("degree", self.degree)

    def _check_state(self, sizes: Sizes) -> None:
        if self.degree > MOST_STORED_DEGREE:
            raise ValueError(f"a model file takes polynomials of up to degree {MOST_STORED_DEGREE}")

    def _rank(self, n_columns: int) -> float:
        return comb(n_columns + self.degree, self.degree)

    def _shape(self, products: DeviceArray, n_columns: int, backend: Backend) -> DeviceArray:
        result = base = super()._shape(products, n_columns, backend)
        for _ in range(self.degree - 1):  # many times faster than a general power
            result = result * base
        return result

    def _slope(self, products: Array, n_columns: int) -> Array:
        base = super()._shape(products, n_columns, CpuBackend(1))
        return self.degree * self._gamma(n_columns) * base ** (self.degree - 1)


class Sigmoid(Affine):
    """The kernel ``tanh(gamma * x · z + coef0)``. It is indefinite: use ``filter="coefficient"``.

    Parameters
    ----------
    gamma : float, default=None
        None means 1 / d.
    coef0 : float, default=1
    """

    def __init__(self, gamma: float | None = None, coef0: float = 1) -> None:
        self.gamma = gamma
        self.coef0 = coef0

    def _shape(self, products: DeviceArray, n_columns: int, backend: Backend) -> DeviceArray:
        return backend.tanh(super()._shape(products, n_columns, backend))

    def _slope(self, products: Array, n_columns: int) -> Array:
        return self._gamma(n_columns) * (1 - self._shape(products, n_columns, CpuBackend(1)) ** 2)


class Tanimoto(Kernel):
    """The kernel ``x · z / (‖x‖² + ‖z‖² - x · z)``, for fingerprints of bits or counts.

    For bits it is the Jaccard similarity: those that both have, over those that either has. Two
    empty rows are alike.
    """

    _definite = _takes_sparse = True

    def _tiles(self, Z: Array, backend: Backend, dtype: DTypeLike) -> Tiles:
        centers = backend.asarray(Z, dtype)
        norms = (centers * centers).sum(1)

        def tile(X: Array) -> DeviceArray:
            rows = backend.asarray(X, dtype)
            return tanimoto(rows @ centers.T, (rows * rows).sum(1)[:, None] + norms)

        return Tiles(tile, len(Z), backend, dtype)

    def _on_sparse(self, X: Any, Z: Any) -> Array:
        return tanimoto((Z @ X.T).toarray().T, squared_norms(X)[:, None] + squared_norms(Z))

    def _diagonal(self, X: Array) -> Array:
        return np.ones(X.shape[0])

    def _row_gradient(self, X: Array, Z: Array, weights: Array) -> Array:
        products, norms = X @ Z.T, squared_norms(X)[:, None] + squared_norms(Z)
        weights = weights / np.where(norms > 0, norms - products, np.inf) ** 2
        return (weights * norms) @ Z - 2 * (weights * products).sum(axis=1)[:, None] * X


def tanimoto(products: DeviceArray, norms: DeviceArray) -> DeviceArray:
    both_empty = norms == 0
    return (products + both_empty) / (norms - products + both_empty)
