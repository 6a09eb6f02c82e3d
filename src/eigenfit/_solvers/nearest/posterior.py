"""The function at new rows, each predicted from the training rows that are nearest to it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.stats import norm

from eigenfit import _thresholds as thresholds
from eigenfit._backends import Backend, CpuBackend
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._solvers.draws import MOST_DENSE_ROWS, draw
from eigenfit._solvers.nearest.geometry import Metric
from eigenfit._solvers.nearest.knots import MOST_KNOTS, Knots, place_knots
from eigenfit._solvers.nearest.kriging import (
    JITTER,
    Kriging,
    is_stationary,
    point_blocks,
    weight_matrix,
)
from eigenfit._solvers.nearest.search import Search
from eigenfit._solvers.posterior import Posterior, central_differences
from eigenfit._solvers.trend import Trend
from eigenfit._state import NOT_EMPTY, NOT_NEGATIVE, Floats, Sizes, require
from eigenfit.kernels import Kernel
from eigenfit.kernels._base import row_gradient


class Places(NamedTuple):
    """What a prediction takes its neighbours from: the rows, and after them any knots."""

    X: Array
    ridges: Array
    residuals: Array
    search: Search
    knots: Knots | None = None
    knot_terms: Array | None = None  # the trend's, as they are predicted from the rows


class Errors(NamedTuple):
    """Those of n predictions are ``f(X) − weights @ (f(places) + noise)``, and independent ones.

    The latter are `of_knots` times the knots' errors, and `of_trend` times standard normal numbers.
    """

    places: Array
    ridges: Array
    weights: sparse.csr_matrix
    of_knots: sparse.csr_matrix
    of_trend: Array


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
    knots : ndarray of shape (r, d), or None
        Places in the gaps between the rows, in the order in which they are predicted.
    """

    ridges: Annotated[Array, Floats("m", 1), NOT_NEGATIVE]
    residuals: Annotated[Array, Floats("m", "k"), NOT_EMPTY]
    trend_root: Annotated[Array, Floats("n_terms", "n_terms")]
    knots: Annotated[Array | None, Floats(None, "n_columns"), NOT_EMPTY] = None

    def _check_state(self, sizes: Sizes) -> None:
        require(isinstance(self.centers, np.ndarray), "centers")
        require(isinstance(self.kernel, Kernel) and is_stationary(self.kernel), "kernel")
        require(self.knots is None or len(self.knots) <= MOST_KNOTS, "knots")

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

    def with_knots(self) -> Self:
        """With knots in whatever gaps the rows have."""
        filled = replace(self, knots=place_knots(self.centers, self._search))
        filled._cache["search"] = self._search
        return filled

    @property
    def _search(self) -> Search:
        if "search" not in self._cache:
            metric = Metric.of(self.kernel, self.centers.shape[1])
            self._cache["search"] = Search(self.centers, metric)
        return self._cache["search"]

    @property
    def _rows(self) -> Places:
        return Places(self.centers, self.ridges[:, 0], self.residuals, self._search)

    def places(self, backend: Backend) -> Places:
        rows = self._rows
        if self.knots is None:
            return rows
        if "places" not in self._cache:
            with (host := CpuBackend(backend.n_jobs)).running():
                knots = Knots(self.kernel, rows.X, rows.ridges, rows.search, self.knots, host)
                residuals = np.vstack([rows.residuals, knots.predict(rows.residuals)])
                terms = knots.predict(self.trend(rows.X))
            self._cache["places"] = Places(
                knots.places, knots.ridges, residuals, knots.search, knots, terms
            )
        return self._cache["places"]

    def scaled(self, units: Array | float) -> Self:
        scaled = replace(
            self,
            trend_coef=self.trend_coef * units,
            units=self.units * units,
            residuals=self.residuals * units,
        )
        scaled._cache.update(self._cache)
        if places := self._cache.get("places"):
            scaled._cache["places"] = places._replace(residuals=places.residuals * units)
        return scaled

    def mean(self, X: Any, backend: Backend) -> Array:
        places = self.places(backend)
        mean = self._for_blocks(
            lambda _, near, k: k.mix(places.residuals[near]), X, places, backend
        )
        return mean + self.trend(X) @ self.trend_coef

    def marginals(self, X: Any, backend: Backend) -> tuple[Array, Array]:
        return self._marginals(X, self.places(backend), backend)

    def _marginals(
        self, X: Array, places: Places, backend: Backend, near: Array | None = None
    ) -> tuple[Array, Array]:
        def predict(X: Array, near: Array, kriging: Kriging) -> Array:
            of_trend = self._trend_errors(X, places, near, kriging)
            variance = kriging.variance + (of_trend**2).sum(axis=1)
            if places.knots and near.max() >= len(self.centers):
                variance += places.knots.variances(kriging.weights, near)
            return np.column_stack([kriging.mix(places.residuals[near]), variance])

        mean, variance = np.hsplit(self._for_blocks(predict, X, places, backend, near), [-1])
        mean = mean + self.trend(X) @ self.trend_coef
        return mean, np.broadcast_to(variance * self.units**2, mean.shape)

    def held_out(self, which: Array, groups: Array | None, backend: Backend) -> Array:
        """The means (n, k) at some of the centres, each without itself and its group."""
        return self.held_out_marginals(which, groups, backend)[0]

    def held_out_marginals(
        self, which: Array, groups: Array | None, backend: Backend
    ) -> tuple[Array, Array]:
        """Those means and their variances. The knots have seen all rows, and so take no part."""
        allowed = np.not_equal if groups is None else lambda i, j: groups[i] != groups[j]
        near = self._search.others(which, thresholds.NEIGHBORS, allowed, CpuBackend(backend.n_jobs))
        return self._marginals(self.centers[which], self._rows, backend, near)

    def _errors(self, X: Array, backend: Backend) -> Errors:
        places = self.places(backend)
        near = places.search.nearest(X, thresholds.NEIGHBORS)

        def both(X: Array, near: Array, kriging: Kriging) -> Array:
            return np.hstack([kriging.weights.T, self._trend_errors(X, places, near, kriging)])

        results = self._for_blocks(both, X, places, backend, near)
        weights = weight_matrix(results[:, : len(near)].T, near, len(places.X))
        used, of_knots = np.unique(near), weights[:, len(self.centers) :]
        of_trend = results[:, len(near) :]
        return Errors(places.X[used], places.ridges[used], weights[:, used], of_knots, of_trend)

    def covariance(self, X: Any, backend: Backend) -> Array:
        """It takes the kernel between all pairs of the rows' neighbours."""
        places, ridges, weights, of_knots, T = self._errors(X, backend)
        errors = sparse.hstack([sparse.identity(len(X)), -weights], "csc")
        places = np.vstack([X, places])
        tiles = self.kernel._tiles(places, CpuBackend(backend.n_jobs), np.float64)
        covariance = T @ T.T + (weights.multiply(ridges) @ weights.T).toarray()
        if knots := self.places(backend).knots:
            covariance += of_knots @ (of_knots @ knots.covariance).T
        for block in tiles.row_blocks(len(places)):
            rows = np.unique(errors[:, block].indices)
            covariance[rows] += errors[:, block][rows] @ (errors @ tiles(places[block]).T).T
        covariance = (covariance + covariance.T) / 2
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        return covariance

    def draw_errors(self, X: Any, n_samples: int, random: Any, backend: Backend) -> Array:
        """At many rows by conditional simulation: it predicts a draw from the prior."""
        if len(X) <= MOST_DENSE_ROWS:
            return super().draw_errors(X, n_samples, random, backend)
        places, ridges, weights, of_knots, of_trend = self._errors(X, backend)
        shape, host = (self.residuals.shape[1], n_samples), CpuBackend(backend.n_jobs)

        def normals(n: int) -> Array:
            return random.standard_normal((n, shape[0] * n_samples))

        with host.running():
            everywhere = np.vstack([X, places], dtype=np.float64)
            prior = draw(
                lambda rows: self.kernel._matrix(rows, rows),
                everywhere,
                self.kernel,
                normals(len(everywhere))[:, None],
            )[:, 0]
            observed = prior[len(X) :] + np.sqrt(ridges)[:, None] * normals(len(places))
            errors = prior[: len(X)] - weights @ observed + of_trend @ normals(of_trend.shape[1])
            if knots := self.places(backend).knots:
                errors += of_knots @ knots.draw_errors(normals(of_knots.shape[1]))
        return errors.reshape(len(X), *shape) * np.reshape(self.units, (-1, 1))

    def gradient(self, X: Any, backend: Backend) -> Array:
        """It holds for as long as the neighbours stay the same."""
        places, embedding = self.places(backend), self._search.metric.embedding

        def slopes(X: Array, near: Array, kriging: Kriging) -> Array:
            gaps = np.subtract(embedding(X), embedding(places.X[near]), dtype=np.float64)
            flat, origin = gaps.reshape(-1, embedding.n_columns), np.zeros((1, embedding.n_columns))
            each = row_gradient(embedding.kernel, flat, origin, np.ones((len(flat), 1)))
            coef = [kriging.solve(column[near]) for column in places.residuals.T]
            gradient = np.einsum("tkn,knd->ntd", coef, each.reshape(gaps.shape))
            if not embedding.spheres:
                return gradient
            return gradient @ central_differences(embedding, X.astype(np.float64))

        return self._add_trend_slopes(self._for_blocks(slopes, X, places, backend))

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
        log_density = norm.logpdf((Y - mean) / self.units, scale=deviations).sum()
        return added.with_knots(), float(log_density)

    def _trend_errors(self, X: Array, places: Places, near: Array, kriging: Kriging) -> Array:
        """T (n, n_terms), such that the trend's uncertainty adds ``T Tᵀ`` to the covariance."""
        H = self.trend(places.X.take(near.ravel(), axis=0)).reshape(*near.shape, -1)
        if places.knot_terms is not None:
            is_knot = near >= len(self.centers)
            H[is_knot] = places.knot_terms[near[is_knot] - len(self.centers)]
        return (self.trend(X) - kriging.mix(H)) @ self.trend_root.T

    def _for_blocks(
        self,
        work: Callable[[Array, Array, Kriging], Array],
        X: Array,
        places: Places,
        backend: Backend,
        near: Array | None = None,
    ) -> Array:
        """Join what `work` makes of each block of rows, their neighbours and their kriging.

        `near` may name the neighbours, with -1 for none.
        """
        host, k = CpuBackend(backend.n_jobs), thresholds.NEIGHBORS

        def on_block(block: slice) -> Array:
            rows = X[block]
            neighbors = places.search.nearest(rows, k) if near is None else near[:, block]
            stacked = np.concatenate([places.X.take(neighbors, 0), rows[None]], dtype=np.float64)
            ridge = np.where(neighbors < 0, np.inf, places.ridges[neighbors])
            return work(rows, neighbors, Kriging(self.kernel, stacked, ridge))

        with host.running():
            return np.concatenate(host.map(on_block, point_blocks(len(X), k, X.shape[1])))
