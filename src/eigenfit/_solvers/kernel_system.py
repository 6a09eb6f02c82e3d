"""The exact linear system of a Gaussian process with a trend. `trend.py` defines A, H and P."""

from collections.abc import Iterator
from copy import copy

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg

from eigenfit._backends import Backend, DeviceArray
from eigenfit._backends.base import blocks
from eigenfit._common import Array, cached_per_instance
from eigenfit._solvers.factor import Factor
from eigenfit._solvers.group_effects import GroupEffects
from eigenfit._solvers.trend import Trend, TrendElimination
from eigenfit.kernels import Kernel


def jitters(m: int) -> list[float]:
    """Shares of the kernel's diagonal to add to the noise, from the least that m rows resolve."""
    return [1e-14 * max(1, m / 120), 1e-11, 1e-9, 1e-7]


class KernelSystem:
    """A factorization for observations at the rows X, whose noise has the variances `ridge`.

    Nothing here depends on the observed values, so one instance serves any number of targets.
    """

    def __init__(
        self,
        kernel: Kernel,
        trend: Trend,
        X: Array,
        ridge: Array,
        backend: Backend,
        dtype: DTypeLike = np.float64,
        effects: GroupEffects | None = None,
    ) -> None:
        self.X, self.ridge, self.trend, self.dtype = X, ridge, trend, np.dtype(dtype)
        self.effects, self._backend = effects, backend
        self._factor = Factor(kernel._tiles(X, backend, dtype), X, ridge, effects)
        self._eliminate_trend()

    def _eliminate_trend(self) -> None:
        whitened = self._factor.whiten_columns(self.trend(self.X))
        self._elimination = TrendElimination(whitened, whitened, self.trend.precision)

    def extended(self, kernel: Kernel, X: Array, ridge: Array) -> "KernelSystem":
        """The system with more rows, in O(m²) for each. X has all rows, `ridge` only the new."""
        grown = copy(self)
        grown.X, grown.ridge = X, np.append(self.ridge, ridge)
        tiles = kernel._tiles(grown.X, self._backend, self.dtype)
        grown.effects = self.effects and self.effects.with_new_rows(len(ridge))
        grown._factor = self._factor.extended(tiles, grown.X, grown.ridge, grown.effects)
        grown._eliminate_trend()
        grown.forget_inverse()
        return grown

    def solve(self, Y: Array) -> tuple[Array, Array, Array]:
        """``P Y``, the trend's coefficients (n_terms, k), and ``yᵀ P y`` for each target."""
        whitened, trend_coef = self._elimination.project(self._factor.whiten_columns(Y))
        squares = (whitened**2).sum(axis=0) + self.trend.precision * (trend_coef**2).sum(axis=0)
        return self._factor.whiten_columns(whitened, transpose=True), trend_coef, squares

    @property
    def log_normaliser(self) -> float:
        """The log evidence of one target is ``−yᵀ P y / 2`` less this."""
        gaussian = (self._factor.log_det + len(self.X) * np.log(2 * np.pi)) / 2
        return float(gaussian - self.trend.log_volume(self._elimination.root))

    def reduction(self, cross: DeviceArray, H: Array) -> tuple[DeviceArray, Array]:
        """V and T, such that the observations change a prior covariance by ``T Tᵀ − V Vᵀ``.

        `cross` (n, m) is the kernel between new rows and the observed ones, and is overwritten.
        """
        backend, elimination, V = self._backend, self._elimination, self._factor.whiten(cross)
        explained = backend.to_numpy(V @ backend.asarray(elimination.directions))
        return V, H @ elimination.root.T - explained

    @cached_per_instance
    def _roots(self) -> tuple[DeviceArray, Array]:
        """R and U with ``P = Rᵀ R − U Uᵀ``. R is a lower triangle, and a second m x m matrix."""
        directions = self._factor.whiten_columns(self._elimination.directions, transpose=True)
        return self._factor.inverse_root(), directions

    def forget_inverse(self) -> None:
        """Free the memory that questions about P have taken."""
        for cached in ("_roots", "precision_diagonal"):
            vars(self).pop(cached, None)

    def keep_only_inverse(self) -> None:
        """Free the factor, after which only questions about P can be asked."""
        _ = self._roots
        vars(self).pop("_factor", None)

    @property
    def trend_directions(self) -> Array:
        """U, with ``P = A⁻¹ − U Uᵀ``."""
        return self._roots[1]

    def inverse(self, rows: Array | slice, columns: Array | slice) -> Array:
        """That block of A⁻¹, in the factor's type. The rows must be in increasing order."""
        R, first = self._roots[0], rows.start if isinstance(rows, slice) else int(rows[0])
        return self._backend.to_numpy(R[first:, rows].T @ R[first:, columns])

    @cached_per_instance
    def precision_diagonal(self) -> Array:
        (R, U), backend = self._roots, self._backend

        def add_squares(row_blocks: Iterator[slice]) -> Array:
            diagonal = np.zeros(len(R))
            for block in row_blocks:
                diagonal[: block.stop] += backend.to_numpy((R[block, : block.stop] ** 2).sum(0))
            return diagonal

        return backend.add_up(add_squares, blocks(len(R), 64), 12) - (U**2).sum(axis=1)

    def group_trace(self) -> float:
        """The sum of P over all pairs of rows that share a group."""
        assert self.effects
        (R, U), totals = self._roots, self.effects.totals
        parts = (totals(self._backend.to_numpy(R[block]).T) for block in blocks(len(R), 256))
        return float(sum((part**2).sum() for part in parts) - (totals(U) ** 2).sum())

    @property
    def degrees_of_freedom(self) -> float:
        """Those of the kernel's part of the fit."""
        leverages = 1 - self.ridge * self.precision_diagonal
        return max(float(leverages.sum()) - len(self._elimination.root), 0.0)

    def held_out(self, coef: Array, groups: Array | None = None) -> tuple[Array, Array]:
        """For each row left out, with its group: the residuals (m, k) and the latent variance (m,).

        `coef` is ``P Y``. A row that the trend cannot do without has an infinite variance.
        """
        diagonal = self.precision_diagonal
        is_essential = diagonal <= 1e-10 * (self.trend_directions**2).sum(axis=1)
        total = 1 / np.where(is_essential, np.inf, diagonal)
        residuals, total = coef * total[:, None], np.where(is_essential, np.inf, total)
        if groups is not None:
            order = np.argsort(groups, kind="stable")
            for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
                if len(rows) > 1:
                    U = self.trend_directions[rows]
                    covariance = linalg.pinvh(self.inverse(rows, rows) - U @ U.T)
                    residuals[rows], total[rows] = covariance @ coef[rows], covariance.diagonal()
        return residuals, np.maximum(total - self.ridge, 0)
