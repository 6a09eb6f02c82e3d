"""The function at new rows, each predicted from the training rows that are nearest to it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse
from scipy.stats import norm

from eigenfit import _thresholds as thresholds
from eigenfit._backends import Backend, CpuBackend
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._solvers.nearest.kriging import JITTER, Kriging, is_stationary, point_blocks
from eigenfit._solvers.nearest.search import Search
from eigenfit._solvers.posterior import Posterior
from eigenfit._solvers.trend import Trend
from eigenfit._state import NOT_EMPTY, NOT_NEGATIVE, Floats, Sizes, require
from eigenfit.kernels import Kernel
from eigenfit.kernels._base import row_gradient
from eigenfit.kernels._radial import finest_scale


@dataclass
class NearestPosterior(Posterior):
    """All rows are centres. The variances are those of this predictor's errors under the process.

    It always runs on the processor.

    Attributes
    ----------
    residuals : ndarray of shape (m, k)
        The targets less the trend.
    trend_root : ndarray of shape (n_terms, n_terms)
        The covariance of the trend's coefficients is its Gram matrix.
    """

    ridges: Annotated[Array, Floats("m", 1), NOT_NEGATIVE]
    residuals: Annotated[Array, Floats("m", "k"), NOT_EMPTY]
    trend_root: Annotated[Array, Floats("n_terms", "n_terms")]

    def _check_state(self, sizes: Sizes) -> None:
        require(isinstance(self.centers, np.ndarray), "centers")
        require(isinstance(self.kernel, Kernel) and is_stationary(self.kernel), "kernel")

    @staticmethod
    def of(
        kernel: Kernel,
        trend: Trend,
        noise: float,
        rows: Rows,
        trend_coef: Array,
        trend_root: Array,
        search: Search | None = None,
    ) -> "NearestPosterior":
        """For rows whose noise has the variance `noise` over their weight."""
        ridges = (noise / rows.w + JITTER * kernel._diagonal(rows.X))[:, None]
        residuals, centers = rows.Y - trend(rows.X) @ trend_coef, np.array(rows.X, order="C")
        posterior = NearestPosterior(
            kernel, centers, trend, trend_coef, ridges, 1.0, residuals, trend_root
        )
        posterior._cache.update({"search": search} if search else {})
        return posterior

    @property
    def _search(self) -> Search:
        if "search" not in self._cache:
            scales = finest_scale(self.kernel, self.centers.shape[1])
            self._cache["search"] = Search(self.centers, scales)
        return self._cache["search"]

    def scaled(self, units: Array | float) -> Self:
        scaled = replace(
            self,
            trend_coef=self.trend_coef * units,
            units=self.units * units,
            residuals=self.residuals * units,
        )
        scaled._cache.update(self._cache)
        return scaled

    def mean(self, X: Any, backend: Backend) -> Array:
        return self.marginals(X, backend)[0]

    def marginals(self, X: Any, backend: Backend, near: Array | None = None) -> tuple[Array, Array]:
        """`near` may name the neighbours, with -1 for none."""

        def predict(X: Array, near: Array, kriging: Kriging) -> Array:
            variance = kriging.variance + (self._trend_errors(X, near, kriging) ** 2).sum(axis=1)
            return np.column_stack([kriging.mix(self.residuals[near]), variance])

        mean, variance = np.hsplit(self._for_blocks(predict, X, backend, near), [-1])
        mean = mean + self.trend(X) @ self.trend_coef
        return mean, np.broadcast_to(variance * self.units**2, mean.shape)

    def held_out(self, which: Array, groups: Array | None, backend: Backend) -> Array:
        """The means (n, k) at some of the centres, each without itself and its group."""
        allowed = np.not_equal if groups is None else lambda i, j: groups[i] != groups[j]
        near = self._search.others(which, thresholds.NEIGHBORS, allowed, CpuBackend(backend.n_jobs))
        return self.marginals(self.centers[which], backend, near)[0]

    def covariance(self, X: Any, backend: Backend) -> Array:
        """It takes the kernel between all pairs of the rows' neighbours."""
        near = self._search.nearest(X, thresholds.NEIGHBORS)
        weights = self._for_blocks(lambda _, __, kriging: kriging.weights.T, X, backend, near)
        T = self._for_blocks(self._trend_errors, X, backend, near)
        used, columns = np.unique(near.T.ravel(), return_inverse=True)
        starts = len(near) * np.arange(len(X) + 1)
        mixing = sparse.csr_matrix((weights.ravel(), columns, starts), (len(X), len(used)))
        errors = sparse.hstack([sparse.identity(len(X)), -mixing], "csc")
        places = np.vstack([X, self.centers[used]])
        tiles = self.kernel._tiles(places, CpuBackend(backend.n_jobs), np.float64)
        covariance = T @ T.T + (mixing.multiply(self.ridges[used, 0]) @ mixing.T).toarray()
        for block in tiles.row_blocks(len(places)):
            rows = np.unique(errors[:, block].indices)
            covariance[rows] += errors[:, block][rows] @ (errors @ tiles(places[block]).T).T
        covariance = (covariance + covariance.T) / 2
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        return covariance

    def gradient(self, X: Any, backend: Backend) -> Array:
        """It holds for as long as the neighbours stay the same."""

        def slopes(X: Array, near: Array, kriging: Kriging) -> Array:
            gaps = np.subtract(X, self.centers[near], dtype=np.float64)
            flat, origin = gaps.reshape(-1, X.shape[1]), np.zeros((1, X.shape[1]))
            each = row_gradient(self.kernel, flat, origin, np.ones((len(flat), 1)))
            coef = [kriging.solve(column[near]) for column in self.residuals.T]
            return np.einsum("tkn,knd->ntd", coef, each.reshape(gaps.shape))

        return self._add_trend_slopes(self._for_blocks(slopes, X, backend))

    def with_rows(self, X: Any, Y: Array, ridge: Array, backend: Backend) -> tuple[Self, float]:
        """The trend stays, and each row's density is given the earlier rows only."""
        mean, variance = self.marginals(X, backend)
        ridges = (ridge + JITTER * self.kernel._diagonal(X))[:, None]
        added = replace(
            self,
            centers=np.vstack([self.centers, X]),
            ridges=np.vstack([self.ridges, ridges]),
            residuals=np.vstack([self.residuals, Y - self.trend(X) @ self.trend_coef]),
        )
        deviations = np.sqrt(variance / self.units**2 + ridges)
        return added, float(norm.logpdf((Y - mean) / self.units, scale=deviations).sum())

    def _trend_errors(self, X: Array, near: Array, kriging: Kriging) -> Array:
        """T (n, n_terms), such that the trend's uncertainty adds ``T Tᵀ`` to the covariance."""
        H = self.trend(self.centers[near.ravel()]).reshape(*near.shape, -1)
        return (self.trend(X) - kriging.mix(H)) @ self.trend_root.T

    def _for_blocks(
        self,
        work: Callable[[Array, Array, Kriging], Array],
        X: Array,
        backend: Backend,
        near: Array | None = None,
    ) -> Array:
        """Join what `work` makes of each block of rows, their neighbours and their kriging."""
        host, search, k = CpuBackend(backend.n_jobs), self._search, thresholds.NEIGHBORS

        def on_block(block: slice) -> Array:
            rows = X[block]
            neighbors = search.nearest(rows, k) if near is None else near[:, block]
            places = np.concatenate([self.centers[neighbors], rows[None]], dtype=np.float64)
            ridge = np.where(neighbors < 0, np.inf, self.ridges[neighbors, 0])
            return work(rows, neighbors, Kriging(self.kernel, places, ridge))

        with host.running():
            return np.concatenate(host.map(on_block, point_blocks(len(X), k, X.shape[1])))
