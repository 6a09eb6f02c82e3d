"""A low-rank replacement for `Factor` where the spectrum decays fast. It costs O(m rank²)."""

import numpy as np

from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._solvers.factor import NotDefinite
from eigenfit._solvers.pivoting import Pivoting
from eigenfit._solvers.problem import Problem


class RankTooHigh(Exception):
    """A full factor would be cheaper."""


class LowRankFactor:
    """Inverts ``F Fᵀ + D`` by Woodbury's formula. D gives it the diagonal of ``K + diag(ridge)``.

    The rank grows until the diagonal that F leaves out is, on average, the share `tolerance` of
    the ridge. That also bounds the mean leverage of what is left out.
    """

    def __init__(
        self, problem: Problem, rows: Rows, ridge: Array, tolerance: float, max_rank: int
    ) -> None:
        self._backend = backend = problem.backend
        pivoting = _pivot(problem, rows, ridge, tolerance, max_rank)
        self._root = np.sqrt(ridge + np.maximum(pivoting.unexplained, 0))
        self._scaled = pivoting.factor / backend.asarray(self._root[:, None])
        del pivoting
        self._lower = backend.zeros((self._scaled.shape[1],) * 2)
        backend.add_gram(self._lower, self._scaled)
        backend.add_to_diagonal(self._lower, 1.0, np.float64)
        if not backend.cholesky(self._lower):
            raise NotDefinite

    def solve(self, B: Array) -> Array:
        """The inverse times host columns B."""
        backend, B = self._backend, B / self._root[:, None]
        block = backend.block(self._scaled, B.shape[1])
        sums = backend.on_columns(block.at_centers, B)
        coef = backend.cholesky_solve(self._lower, sums, np.float64)
        return (B - backend.on_columns(block.at_rows, coef)) / self._root[:, None]

    def inverse_diagonal(self, last: slice) -> Array:
        backend = self._backend
        whitened = backend.solve_lower(self._lower, backend.copy(self._scaled[last]))
        return (1 - backend.to_numpy((whitened * whitened).sum(1))) / self._root[last] ** 2


def _pivot(problem: Problem, rows: Rows, ridge: Array, tolerance: float, max_rank: int) -> Pivoting:
    pivoting = Pivoting(problem, rows, max_rank)
    rank = 0
    excess = np.inf
    while pivoting.grow():
        previous_excess = excess
        gained = len(pivoting.chosen) - rank
        rank += gained
        excess = np.mean(pivoting.unexplained / ridge) / tolerance
        if excess <= 1 and rank:
            return pivoting
        # Give up early if even a steady geometric decline would fall well short.
        if not gained or (
            rank > max_rank / 8
            and excess * (excess / previous_excess) ** ((max_rank - rank) / gained) > 10
        ):
            break
    raise RankTooHigh
