"""Randomly pivoted Cholesky: draw rows in proportion to what earlier ones leave unexplained."""

import numpy as np

from eigenfit._backends import DeviceArray
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._solvers.features import NEGLIGIBLE, pivoted_cholesky
from eigenfit._solvers.problem import Problem


class Pivoting:
    """F with ``F Fᵀ`` close to the rows' kernel matrix, and with up to `most` columns.

    Attributes
    ----------
    chosen : ndarray of shape (rank,)
        The positions of the pivots.
    unexplained : ndarray of shape (m,)
        The diagonal of ``K − F Fᵀ``.
    """

    def __init__(self, problem: Problem, rows: Rows, most: int) -> None:
        self._problem, self._rows = problem, rows
        self._random = np.random.default_rng(problem.seed)
        self._storage = problem.backend.zeros((len(rows), most))
        self.unexplained = problem.kernel._diagonal(rows.X).copy()
        self.chosen = np.empty(0, dtype=np.intp)

    @property
    def factor(self) -> DeviceArray:
        return self._storage[:, : len(self.chosen)]

    def grow(self) -> bool:
        """Add a block of pivots, using matrix products. False if no storage or rank is left."""
        problem, rows, rank = self._problem, self._rows, len(self.chosen)
        backend, negligible = problem.backend, 100 * NEGLIGIBLE * problem.kappa2
        odds = np.where(self.unexplained > negligible, self.unexplained * rows.w, 0.0)
        n_remaining = min(self._storage.shape[1] - rank, int(np.count_nonzero(odds)))
        if not n_remaining:
            return False
        size = min(n_remaining, max(8, min(rank // 2, 256)))
        draws = self._random.choice(len(rows), size, replace=False, p=odds / odds.sum())
        corner = problem.kernel._tiles(rows.X[draws], backend, np.float64).matrix(rows.X[draws])
        backend.subtract_product(corner, at_draws := self.factor[draws], at_draws)
        kept, corner = pivoted_cholesky(backend.to_numpy(corner), negligible)
        if len(kept):
            self._add_columns(draws[kept], backend.asarray(corner))
        self.unexplained[draws] = 0
        self.chosen = np.append(self.chosen, draws[kept])
        return True

    def _add_columns(self, pivots: Array, corner: DeviceArray) -> None:
        """`corner` is the factor of what the earlier columns leave among the pivots."""
        backend, X, rank = self._problem.backend, self._rows.X, len(self.chosen)
        tiles = self._problem.kernel._tiles(X[pivots], backend, np.float64)
        at_pivots = self.factor[pivots]

        def add(block: slice) -> None:
            columns = tiles(X[block])
            backend.subtract_product(columns, self.factor[block], at_pivots)
            backend.solve_lower(corner, columns)
            self._storage[block, rank : rank + len(pivots)] = columns
            columns *= columns
            self.unexplained[block] -= backend.to_numpy(columns.sum(1))

        size = max(500, backend.tile_entries // (2 * len(pivots)))
        backend.map(add, blocks(len(X), size))
