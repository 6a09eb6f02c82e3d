"""Vecchia's approximation to the marginal likelihood (evidence), and its gradient in the kernel.

In any order of the rows, the evidence is the product of each row's density given those before it.
Here each row is conditioned only on the nearest of those. A sample of the factors then represents
all of them. Unlike a sample of the rows, it keeps the close neighbours that show fine detail.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends import Backend
from eigenfit._common import Array, cached_per_instance
from eigenfit._data.rows import Rows
from eigenfit._solvers.nearest.geometry import Embedding
from eigenfit._solvers.nearest.kriging import JITTER, Kriging, gaps, pairs, point_blocks
from eigenfit._solvers.nearest.search import Search
from eigenfit._solvers.trend import Trend, TrendElimination
from eigenfit.kernels import Kernel

_EARLY_SHARE, _EARLY_SHARE_AT_ALL_SCALES = 0.05, 0.5


@dataclass(frozen=True)
class Neighborhoods(Rows):
    """Some of the rows `among`, with the positions (k, n) of their neighbours. -1 is none."""

    near: Array
    among: Rows

    def __getitem__(self, which: Array | slice) -> "Neighborhoods":
        return replace(self, near=self.near[:, which], **vars(super().__getitem__(which)))

    def stacked(self, name: str) -> Array:
        """X, Y or w, of shape (k + 1, n, ...). Each row comes after its neighbours."""
        parts = getattr(self.among, name).take(self.near, axis=0), getattr(self, name)[None]
        return np.concatenate(parts, dtype=np.float64)


def sample_neighborhoods(
    rows: Rows,
    order: Array,
    trend: Trend,
    search: Search,
    n: int,
    seed: int,
    backend: Backend,
    at_all_scales: bool = False,
) -> tuple[Neighborhoods, Array]:
    """About n rows in random order, and how many rows each stands for.

    The earlier a row is in the `order`, the further away are its neighbours. Part of the sample is
    spread evenly over the logarithm of that rank, and shows the long range and the trend. With
    `at_all_scales` that part is a half. The rows at the ends of the trend's columns are in it too.
    """
    m = len(rows)
    columns = rows.X[:, trend.columns]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(m)
    chances = _chances(m, n, n * (_EARLY_SHARE_AT_ALL_SCALES if at_all_scales else _EARLY_SHARE))
    chances[ranks[columns.argmin(axis=0)]] = chances[ranks[columns.argmax(axis=0)]] = 1
    taken = np.flatnonzero(np.diff(np.floor(chances.cumsum() + 0.5), prepend=0))
    taken = np.random.default_rng(seed).permutation(taken)
    chosen = order[taken]
    near = search.earlier(chosen, thresholds.NEIGHBORS // 2, ranks, backend)
    return Neighborhoods(**vars(rows[chosen]), near=near, among=rows), 1 / chances[taken]


def _chances(m: int, n: int, n_early: float) -> Array:
    """Of each rank. They add up to about n."""
    if m <= n:
        return np.ones(m)
    n_certain = n_early
    for _ in range(8):
        n_certain = n_early / (1 + np.log(m / n_certain))
    early = np.minimum(n_certain / np.arange(1, m + 1), 1)
    return early + (1 - early) * (n - early.sum()) / (m - early.sum())


class VecchiaEvidence:
    """The evidence of rows whose noise has the variance `noise` over their weight.

    Attributes
    ----------
    log_evidence : float
    log_densities : ndarray of shape (n,)
        Each row's term in that sum, at the most probable trend.
    errors, variances : ndarray of shape (n, k) and (n,)
        Of each row's prediction from its neighbours.
    trend_coef : ndarray of shape (n_terms, k)
    trend_root : ndarray of shape (n_terms, n_terms)
        The covariance of those coefficients is its Gram matrix.
    """

    def __init__(
        self, kernel: Kernel, trend: Trend, noise: float, rows: Neighborhoods, backend: Backend
    ) -> None:
        self._backend, self._n_targets = backend, rows.Y.shape[1]
        places, Y = rows.stacked("X"), rows.stacked("Y")
        size, n, d = places.shape
        k = self._n_targets
        H = trend(places.reshape(-1, d)).reshape(size, n, -1)
        self._noise = noise / rows.stacked("w")
        ridge = self._noise + JITTER * kernel._diagonal(rows.X[:1])
        ridge[:-1][rows.near < 0] = np.inf

        embedding = Embedding(kernel, d)
        kernel, self._places = embedding.kernel, embedding(places)
        self._blocks = point_blocks(n, size - 1, d)
        self._locals = backend.map(
            lambda b: Kriging(kernel, self._places[:, b], ridge[:-1, b]), self._blocks
        )
        variance = np.concatenate([local.variance for local in self._locals]) + ridge[-1]
        # The contrast times a neighbourhood's values is the row's standardised prediction error.
        self._contrast = np.vstack([-np.hstack([e.weights for e in self._locals]), np.ones(n)])
        self._contrast /= np.sqrt(variance)

        # Subtracting a large mean avoids cancellation.
        shift = rows.Y[0] * trend.has_constant
        terms = self._errors(H)
        Y = Y - shift
        elimination = TrendElimination(terms, terms)
        self.trend_root = elimination.root
        self.trend_coef = elimination.project(self._errors(Y))[1]
        residuals = Y - H @ self.trend_coef
        self.trend_coef[:1] += shift
        standardised = self._errors(residuals)
        self.errors, self.variances = standardised * np.sqrt(variance)[:, None], variance
        squares = (standardised**2).sum(axis=1)
        self.log_densities = -(squares + k * np.log(2 * np.pi * variance)) / 2
        self.log_evidence = float(self.log_densities.sum() + k * trend.log_volume(self.trend_root))
        # In the gradient, the trend's log determinant acts as more targets would.
        self._targets = np.dstack([residuals, np.sqrt(k) * H @ self.trend_root.T])

    def _errors(self, values: Array) -> Array:
        return np.einsum("kn,knr->nr", self._contrast, values)

    @cached_per_instance
    def _adjoint(self) -> Array:
        """The vector b for which a change dA of a neighbourhood's covariance adds ``bᵀ dA u``.

        That is the change in the log evidence, and u is the neighbourhood's contrast.
        """
        errors = self._errors(self._targets)
        adjoint = self._contrast * ((errors**2).sum(axis=1) - self._n_targets) / 2
        mixed = np.einsum("knr,nr->kn", self._targets[:-1], errors)

        def add_block(number: int) -> None:
            block = self._blocks[number]
            adjoint[:-1, block] += self._locals[number].solve(mixed[:, block])

        self._backend.map(add_block, range(len(self._blocks)))
        return adjoint

    def kernel_gradient(self, chain_rule: Callable[[Array, Array, Array], Array]) -> Array:
        """The sum of ``chain_rule(X, Z, weights)`` over blocks that cover the gradient in K.

        X and Z are rows of the kernel's `Embedding`.
        """
        u, b = self._contrast, self._adjoint
        origin = np.zeros((1, self._places.shape[2]))
        i, j = pairs(len(u))

        def block_gradient(block: slice) -> Array:
            weights = u[i, block] * b[j, block] + u[j, block] * b[i, block]
            return chain_rule(origin, gaps(self._places[:, block]), weights.reshape(1, -1))

        total = np.sum(self._backend.map(block_gradient, self._blocks), axis=0)
        return total + chain_rule(origin, origin, np.full((1, 1), (1 + JITTER) * np.vdot(u, b)))

    def noise_gradient(self) -> float:
        """The derivative of the log evidence with respect to the log of the noise."""
        return float(np.vdot(self._contrast * self._adjoint, self._noise))
