"""The processor as a back end: numba tiles and SciPy's BLAS under our own threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import DTypeLike

from eigenfit._backends import cpu_thin, lapack, threads
from eigenfit._backends.base import Backend, Item, MatrixBlock, Result, Tiles, blocks
from eigenfit._backends.cpu_tiles import DifferenceTiles, ProductTiles
from eigenfit._backends.memory import aligned_empty, free_host_memory
from eigenfit._backends.progress import Progress
from eigenfit._common import Array

# Below this size, waking threads for each panel costs more than it gains.
_SERIAL_SIZE = 1280
# The largest condition number at which multiplying by a triangle's inverse is as accurate as
# substitution. The identity has 1.
_MOST_CONDITION = 8


class CpuBackend(Backend):
    """Runs BLAS single-threaded inside our threads. Only a large eigh uses BLAS's threads.

    BLAS's threads spin while they wait, which makes them many times slower on a busy machine.
    """

    tile_entries = 2**17

    def __init__(self, n_jobs: int | None = None, verbose: bool = False) -> None:
        self.n_jobs = n_jobs
        self._n_threads = threads.thread_count(n_jobs)
        self.progress = Progress(verbose)

    def __reduce__(self) -> tuple:
        return CpuBackend, (self.n_jobs,)  # Another machine must count its cores again.

    def running(self) -> AbstractContextManager:
        return threads.blas_threads(1)

    def free_memory(self) -> int:
        return free_host_memory()

    def asarray(self, array: Array, dtype: DTypeLike = np.float64) -> Array:
        return np.ascontiguousarray(array, dtype)

    def to_numpy(self, array: Array) -> Array:
        return array

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
        return aligned_empty(shape, dtype, np.zeros)

    def tanh(self, array: Array) -> Array:
        return np.tanh(array)

    def radial(self, Z: Array, inverse_scale: Array, profile: str, dtype: DTypeLike) -> Tiles:
        if profile == "laplacian" or Z.shape[1] <= 32:
            return DifferenceTiles(Z, inverse_scale, profile, self, dtype)
        return ProductTiles(Z, inverse_scale, profile, self, dtype)

    def spread(
        self,
        work: Callable[[Iterator[Item]], Result],
        items: Sequence[Item],
        bytes_each: int = 0,
    ) -> list[Result]:
        return threads.spread(work, items, min(self._n_threads, 2**31 // max(bytes_each, 1)))

    def matmul(self, A: Array, B: Array) -> Array:
        if A.size * B.shape[1] < 2**25:
            return A @ B
        out = np.empty((len(A), B.shape[1]), np.result_type(A, B))
        self._by_rows(lambda rows: np.matmul(A[rows], B, out=out[rows]), len(A), B.size)
        return out

    host_matmul = matmul  # Host arrays need no copies.

    def subtract_product(self, C: Array, A: Array, B: Array) -> None:
        self._by_rows(lambda rows: lapack.subtract_product(C[rows], A[rows], B), len(C), B.size)

    def add_gram(self, C: Array, A: Array) -> None:
        lapack.add_gram(C, A)

    def cholesky(self, A: Array) -> bool:
        # Working in panels lets Ctrl-C through, and avoids the sizes at which OpenBLAS crashes.
        n = len(A)
        # Far from the diagonal, a short kernel's factor and its inverse fade into subnormal
        # numbers, which are very slow on Intel's processors. A constant below rounding stops that.
        floor = np.finfo(A.dtype).eps ** 1.5 * A.diagonal().min() if n else 0
        with self.progress.stage("Factorizing", n**3):
            panel_width = 384 if n > 5000 else 256
            for panel in blocks(n, n if n <= _SERIAL_SIZE else panel_width):
                A[panel.start :, panel] += floor
                if not self._factor_panel(A, panel):
                    return False
                self.progress.reach(panel.stop**2 * (3 * n - 2 * panel.stop))
        return True

    def _factor_panel(self, A: Array, panel: slice) -> bool:
        """Compute these columns of the factor, given the earlier ones."""
        done, columns = A[panel.start :, : panel.start], A[panel.start :, panel]
        width = columns.shape[1]
        if panel.start:
            self.subtract_product(columns, done, done[:width])
        if not lapack.cholesky(columns[:width]):
            return False
        self.solve_lower(columns[:width], columns[width:])
        return True

    def solve_lower(self, L: Array, B: Array, transpose: bool = False) -> Array:
        if transpose or len(L) < 64 or len(B) < 512:
            return self._substitute(L, B, transpose)
        # With small triangles BLAS multiplies three times as fast as it substitutes.
        for panel in blocks(len(L), len(L) if len(L) <= 384 else 256):
            corner, columns = L[panel, panel], B[:, panel]
            if panel.start:
                self.subtract_product(columns, B[:, : panel.start], L[panel, : panel.start])
            inverse = self.invert_lower(corner)
            if (
                _rms_singular_value(np.tril(corner)) * _rms_singular_value(inverse)
                < _MOST_CONDITION
            ):
                self.multiply_lower(inverse, columns)
            else:
                self._substitute(corner, columns, transpose)
        return B

    def _substitute(self, L: Array, B: Array, transpose: bool) -> Array:
        solve = cpu_thin.solve_lower if cpu_thin.suits(L, B) else lapack.solve_lower
        self._by_rows(lambda rows: solve(L, B[rows], transpose), len(B), L.size)
        return B

    def multiply_lower(self, L: Array, B: Array, transpose: bool = False) -> Array:
        multiply = cpu_thin.multiply_lower if cpu_thin.suits(L, B) else lapack.multiply_lower
        self._by_rows(lambda rows: multiply(L, B[rows], transpose), len(B), L.size)
        return B

    def invert_lower(self, L: Array) -> Array:
        inverse = np.zeros(L.shape, L.dtype)
        self._invert(L, inverse)
        return inverse

    def _invert(self, L: Array, out: Array) -> None:
        """Invert recursively by halves, which replaces nearly all solves by faster products."""
        if len(L) <= 128:
            out[...] = np.tril(L)
            lapack.invert_lower(out)
            return
        half = len(L) // 32 * 16
        first, second, corner = out[:half, :half], out[half:, half:], out[half:, :half]
        self._invert(L[:half, :half], first)
        self._invert(L[half:, half:], second)
        corner[...] = L[half:, :half]
        self.multiply_lower(first, corner, transpose=True)
        self._by_rows(
            lambda columns: lapack.multiply_columns(second, corner[:, columns], -1.0),
            half,
            second.size,
        )

    def eigh(self, A: Array) -> tuple[Array, Array]:
        if len(A) <= 1000:
            return lapack.eigh(A), A
        return threads.interruptible(lambda: lapack.eigh(A), self._n_threads), A

    def symmetric(self, A: Array) -> Array:
        out = np.empty(A.shape)
        # A transposed copy is fast only within the cache.
        for rows in blocks(len(A), 128):
            out[rows, : rows.start] = A[rows, : rows.start]
            out[: rows.start, rows] = A[rows, : rows.start].T
            out[rows, rows] = np.tril(A[rows, rows]) + np.tril(A[rows, rows], -1).T
        return out

    def argsort(self, values: Array) -> Array:
        order = np.argsort(values)  # This is several times as fast as the stable sort.
        ordered = values[order]
        return order if (ordered[1:] > ordered[:-1]).all() else np.argsort(values, kind="stable")

    def block(self, K: Array, n_vectors: int) -> MatrixBlock:
        return cpu_thin.ThinBlock(K) if n_vectors <= cpu_thin.MOST_VECTORS else MatrixBlock(K)

    def _by_rows(self, work: Callable[[slice], object], n_rows: int, cost_each: int) -> None:
        """Share rows evenly among the threads, in pieces that take well under a second."""
        cost = n_rows * cost_each
        n_pieces = min(self._n_threads * (1 + cost // 2**35), 1 + cost // 2**26)
        if n_rows:
            self.map(work, blocks(n_rows, -(-n_rows // n_pieces)))


def _rms_singular_value(A: Array) -> float:
    """The root mean square of the singular values."""
    return (float(np.einsum("ij,ij", A, A)) / len(A)) ** 0.5
