"""The Cholesky factor of a kernel matrix plus a ridge. No method overwrites it."""

from copy import copy

import numpy as np

from eigenfit._backends import DeviceArray, Tiles
from eigenfit._common import Array
from eigenfit._solvers.group_effects import GroupEffects


class NotDefinite(ValueError):
    """The factorization broke down."""


class Factor:
    """L with ``L Lᵀ = K + diag(ridge)``, for tiles whose centres are the rows X.

    K includes the covariance of any group effects.
    """

    def __init__(
        self, tiles: Tiles, X: Array, ridge: Array, effects: GroupEffects | None = None
    ) -> None:
        self._backend, self._dtype = tiles.backend, tiles.dtype
        self._lower: DeviceArray = tiles.matrix(X, lower=True)
        if effects:
            effects.add_to(self._lower, self._backend, self._dtype)
        self._backend.add_to_diagonal(self._lower, ridge, self._dtype)
        self._factorize(self._lower)

    def _factorize(self, A: DeviceArray) -> None:
        if not self._backend.cholesky(A):
            raise NotDefinite(
                "K + m reg I is not positive definite. Use a larger reg or solver='eigh' or, if "
                "the kernel is indefinite, filter='coefficient'."
            )

    def extended(
        self, tiles: Tiles, X: Array, ridge: Array, effects: GroupEffects | None
    ) -> "Factor":
        """The factor for more rows. The first rows of X must be those of this factor."""
        backend, m = self._backend, len(self._lower)
        grown = copy(self)
        grown._lower = lower = backend.zeros((len(X), len(X)), self._dtype)
        lower[:m, :m] = self._lower
        lower[m:] = tiles.matrix(X[m:])
        if effects:
            effects.add_to(lower[m:], backend, self._dtype)
        self.whiten(lower[m:, :m])
        backend.subtract_product(lower[m:, m:], lower[m:, :m], lower[m:, :m])
        backend.add_to_diagonal(lower[m:, m:], ridge[m:], self._dtype)
        self._factorize(lower[m:, m:])
        return grown

    @property
    def log_det(self) -> float:
        """The log determinant of ``L Lᵀ``."""
        return 2 * float(np.log(self._backend.to_numpy(self._lower.diagonal())).sum())

    def whiten(self, rows: DeviceArray, transpose: bool = False) -> DeviceArray:
        """Apply L⁻¹ or L⁻ᵀ to each row, in place."""
        return self._backend.solve_lower(self._lower, rows, transpose)

    def whiten_columns(self, B: Array, transpose: bool = False) -> Array:
        """``L⁻¹ B`` or ``L⁻ᵀ B`` for host columns B, as a float64 host array."""
        rows = self._backend.asarray(np.array(B.T, order="C"), self._dtype)
        return self._backend.to_numpy(self.whiten(rows, transpose)).T.astype(np.float64, copy=False)

    def solve(self, B: Array) -> Array:
        """``(L Lᵀ)⁻¹ B`` for host columns B, in float64."""
        return self._backend.cholesky_solve(self._lower, B, self._dtype)

    def inverse_root(self, last: slice = slice(None)) -> DeviceArray:
        """R such that ``Rᵀ R`` is the trailing block of ``(L Lᵀ)⁻¹``, from that block of L."""
        return self._backend.invert_lower(self._lower[last, last])

    def inverse_diagonal(self, last: slice) -> Array:
        """The last entries on the diagonal of ``(L Lᵀ)⁻¹``."""
        squares = self.inverse_root(last)
        squares *= squares
        return self._backend.to_numpy(squares.sum(0)).astype(np.float64)
