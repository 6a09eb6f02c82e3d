"""The kernel of an expansion in given basis functions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import linalg, sparse
from sklearn.base import clone
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

from eigenfit._backends import Backend, DeviceArray, Tiles
from eigenfit._common import Array
from eigenfit._state import Sizes, require
from eigenfit.kernels._base import Columns, Kernel

#: The bases that a model file can hold.
STORED_TRANSFORMERS = (PolynomialFeatures, SplineTransformer)


def stored_width(transformer: Any, n_columns: int) -> int:
    """The number of functions of a basis in a model file, which must take this many columns."""
    require(isinstance(transformer, STORED_TRANSFORMERS), "the basis")
    require(getattr(transformer, "n_features_in_", None) == n_columns, "the basis")
    return getattr(transformer, "n_output_features_", None) or transformer.n_features_out_


class Basis(Kernel):
    """A linear model in n basis functions: the kernel ``F(x) Q⁻¹ F(z)ᵀ``.

    With the Tikhonov filter the coefficients a, found in ``coef_``, are penalised by
    ``reg * aᵀ Q a``. With more rows than functions a fit costs O(m n²) and forms no m x m matrix.

    Parameters
    ----------
    transformer : scikit-learn transformer or callable
        From rows (m, d) to basis values (m, n). A transformer is cloned and fitted on the
        training rows, without their weights.
    penalty : array-like of shape (n, n) or (n,), default=None
        The positive definite matrix Q, or its diagonal, for a regularization network. None is
        the identity: weight decay.
    """

    _definite = True

    def __init__(self, transformer: Any, penalty: ArrayLike | None = None) -> None:
        self.transformer = transformer
        self.penalty = penalty

    def _check(self, n_columns: int) -> None:
        usable = hasattr(self.transformer, "transform") or callable(self.transformer)
        if not usable or isinstance(self.transformer, type):
            raise ValueError(
                "A basis must be a scikit-learn transformer or a function of X; "
                f"got {self.transformer!r}."
            )

    def _fit(self, columns: Columns) -> "Basis":
        X, Y = columns.rows()
        transformer = self.transformer
        if hasattr(transformer, "fit"):
            try:
                transformer = clone(self.transformer).fit(X.copy(), None)
            except (TypeError, ValueError):
                # Only one that insists sees the target, since it leaks into held-out scores.
                transformer = clone(self.transformer).fit(
                    X.copy(), Y[:, 0] if Y.shape[1] == 1 else Y
                )
        fitted = Basis(transformer, self.penalty)
        fitted.n_functions_ = fitted._values(X[:1]).shape[1]
        fitted._penalty_factor(fitted.n_functions_)
        return fitted

    n_functions_: int

    def _check_state(self, sizes: Sizes) -> None:
        width = stored_width(self.transformer, sizes["n_columns"])
        require(self.n_functions_ == width, "n_functions_")
        shapes = ((width,), (width, width))
        require(self.penalty is None or np.shape(self.penalty) in shapes, "penalty")

    def _rank(self, n_columns: int) -> float:
        return self.n_functions_

    def _values(self, X: Array) -> Array:
        """The design matrix F, as a new array."""
        transform = getattr(self.transformer, "transform", self.transformer)
        values = transform(np.array(X, dtype=np.float64))
        F = np.array(values.toarray() if sparse.issparse(values) else values, np.float64, order="C")
        if F.ndim != 2 or len(F) != len(X) or not F.shape[1]:
            raise ValueError(
                f"The basis must turn {len(X)} rows into an array of shape ({len(X)}, n); "
                f"got {F.shape}."
            )
        if not np.isfinite(F).all():
            raise ValueError("The basis returned NaN or infinity. It must be finite.")
        return F

    def _penalty_factor(self, n_functions: int) -> Array | None:
        """The lower factor of Q, or None for the identity."""
        if self.penalty is None:
            return None
        Q: Any = self.penalty
        Q = np.asarray(Q.toarray() if sparse.issparse(Q) else Q, dtype=np.float64)
        Q = np.diag(Q) if Q.ndim == 1 else Q
        if Q.shape != (n_functions, n_functions):
            raise ValueError(
                f"penalty has shape {np.shape(self.penalty)}, but the basis has {n_functions} "
                "functions. Give one row and one column for each."
            )
        if not np.isfinite(Q).all() or np.abs(Q - Q.T).max() > 1e-10 * np.abs(Q).max():
            raise ValueError("penalty must be finite and symmetric.")
        factor, failed = linalg.lapack.dpotrf(Q, lower=True)
        if failed or (factor.diagonal() ** 2 < 1e-13 * Q.diagonal()).any():
            raise ValueError(
                "penalty must be positive definite. If it leaves some functions unpenalised, "
                "add a small multiple of the identity."
            )
        return factor

    def _solve_penalty(self, columns: Array) -> Array:
        """Q⁻¹ times columns (n, k)."""
        factor = self._penalty_factor(len(columns))
        return columns if factor is None else linalg.cho_solve((factor, True), columns)

    def _design_tiles(self, backend: Backend) -> Tiles:
        """Tiles of F itself."""
        return Tiles(
            lambda X: backend.asarray(self._values(X)), self.n_functions_, backend, np.float64
        )

    def _tiles(self, Z: Array, backend: Backend, dtype: DTypeLike) -> Tiles:
        right = backend.asarray(self._solve_penalty(self._values(Z).T), dtype)

        def tile(X: Array) -> DeviceArray:
            return backend.asarray(self._values(X), dtype) @ right

        return Tiles(tile, len(Z), backend, dtype)

    def _diagonal(self, X: Array) -> Array:
        F = self._values(X)
        return np.einsum("ij,ji->i", F, self._solve_penalty(F.T))
