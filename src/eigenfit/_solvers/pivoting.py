"""Randomly pivoted Cholesky: draw rows in proportion to what earlier ones leave unexplained."""

import numpy as np

from eigenfit._backends import DeviceArray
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
        columns = problem.kernel._tiles(rows.X[draws], backend, np.float64).matrix(rows.X)
        backend.subtract_product(columns, self.factor, self.factor[draws])
        kept, corner = pivoted_cholesky(backend.to_numpy(columns[draws]), negligible)
        if len(kept):
            new = self._storage[:, rank : rank + len(kept)]
            new[:] = columns[:, kept]
            backend.solve_lower(backend.asarray(corner), new)
            self.unexplained -= backend.to_numpy((new * new).sum(1))
        self.unexplained[draws] = 0
        self.chosen = np.append(self.chosen, draws[kept])
        return True
