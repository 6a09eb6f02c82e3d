"""A kernel on the rows of a sparse matrix, for solvers that know only dense rows."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from eigenfit._backends import Backend, Tiles
from eigenfit._common import Array
from eigenfit.kernels._base import Columns, Kernel, Visitor, Wrapper
from eigenfit.kernels._radial import is_automatic, rescaled


def row_numbers(n: int) -> Array:
    """What stands for the rows of a matrix that a kernel holds."""
    return np.arange(n, dtype=np.float64)[:, None]


class SparseRows(Wrapper):
    """`kernel` on the rows of `matrix`, which it is given by their `row_numbers`."""

    _suits_float32 = False

    def __init__(self, kernel: Kernel, matrix: Any) -> None:
        self.kernel = kernel
        self.matrix = matrix

    @staticmethod
    def for_fit(kernel: Kernel, matrix: Any) -> "SparseRows":
        """Rare columns have tiny spreads, so an automatic length scale is one for all."""

        def shared(leaf: Kernel, _: Any) -> Kernel:
            if is_automatic(leaf) and leaf._is_rotated:
                raise ValueError("length_scale='rotated' needs a dense X. Use 'shared'.")
            return rescaled(leaf, "shared") if is_automatic(leaf) else leaf

        return SparseRows(kernel._map(shared), matrix)

    def _view(self, X: Array) -> Any:
        return self.matrix[X[:, 0].astype(np.intp)]

    def _around(self, kernel: Kernel) -> Kernel:
        return SparseRows(kernel, self.matrix)

    def _spread(self) -> Array:
        some = self.matrix[:: 1 + self.matrix.shape[0] // 2000]
        means = [np.asarray(part.mean(axis=0)).ravel() for part in (some, some.multiply(some))]
        return np.sqrt(np.maximum(means[1] - means[0] ** 2, 0))

    def _check(self, n_columns: int) -> None:
        self.kernel._check(self.matrix.shape[1])

    def _fit(self, columns: Columns) -> Kernel:
        stored = Columns(self.matrix.shape[1], columns.mean_and_spread, columns.rows, False)
        return self._around(self.kernel._fit(stored))

    def _map(self, function: Visitor, values: Array | None = None) -> Kernel:
        """The values of the row numbers say nothing, so the parts get their columns' spreads."""
        return self._around(self.kernel._map(function, None if values is None else self._spread()))

    def _rank(self, n_columns: int) -> float:
        return self.kernel._rank(self.matrix.shape[1])

    def _tiles(self, Z: Array, backend: Backend, dtype: DTypeLike) -> Tiles:
        centers = self._view(Z)

        def tile(X: Array) -> Any:
            return backend.asarray(self.kernel._on_sparse(self._view(X), centers), dtype)

        tiles = Tiles(tile, len(Z), backend, dtype)
        tiles.min_rows = 512  # Each tile pays once for every column.
        return tiles


def as_csr(X: Any) -> Any:
    """In float64 with no repeated entries, and never sharing memory that it might write to."""
    matrix = sparse.csr_matrix(X, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    return matrix
