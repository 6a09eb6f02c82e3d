"""The processor as a back end: numba tiles and SciPy's BLAS under our own threads."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from itertools import combinations

import numpy as np
from numpy.typing import DTypeLike

from eigenfit._backends import cpu_thin, lapack, threads
from eigenfit._backends.base import Backend, MatrixBlock, Tiles, blocks, even_blocks
from eigenfit._backends.cpu_tiles import DifferenceTiles, ProductTiles
from eigenfit._backends.memory import aligned_empty, free_host_memory
from eigenfit._backends.progress import Progress
from eigenfit._common import Array

# Up to this size, LAPACK factorizes a matrix sooner than our threads do in panels.
_SERIAL_SIZE = 1280
# A task has at least so many multiplications, beside which Python's share of its time is small.
_LEAST_TASK = 2**23
# Each task packs the shared operand again, which is cheap beside so many rows of a product.
_LEAST_ROWS = 256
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
        return threads.team_of(self._n_threads)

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

    def run_tasks(self, task: Callable[[int], object], n_tasks: int, bytes_each: int = 0) -> None:
        threads.run_tasks(task, n_tasks, self._n_threads, 1 + 2**31 // max(bytes_each, 1))

    def matmul(self, A: Array, B: Array) -> Array:
        if A.size * B.shape[1] < 2 * _LEAST_TASK:
            return A @ B
        out = np.empty((len(A), B.shape[1]), np.result_type(A, B))
        self._by_rows(lambda rows: np.matmul(A[rows], B, out=out[rows]), len(A), B.size)
        return out

    host_matmul = matmul  # Host arrays need no copies.

    def subtract_product(self, C: Array, A: Array, B: Array) -> None:
        self._by_rows(lambda rows: lapack.subtract_product(C[rows], A[rows], B), len(C), B.size)

    def add_gram(self, C: Array, A: Array, in_tiles: bool = True) -> None:
        def add(tile: tuple[slice, slice]) -> None:
            rows, columns = tile
            if rows == columns:
                lapack.add_gram(C[rows, rows], A[:, rows])
            else:
                lapack.add_cross_product(C[rows, columns], A[:, rows], A[:, columns])

        panels = even_blocks(len(C), len(C) // (448 if in_tiles else 2500))
        self.map(add, [*combinations(panels[::-1], 2), *zip(panels, panels, strict=True)])

    def cholesky(self, A: Array) -> bool:
        # Working in panels lets Ctrl-C through, and avoids the sizes at which OpenBLAS crashes.
        n = len(A)
        # Far from the diagonal, a short kernel's factor and its inverse fade into subnormal
        # numbers, which are very slow on Intel's processors. A constant below rounding stops that.
        floor = np.finfo(A.dtype).eps ** 1.5 * A.diagonal().min() if n else 0

        def update(done: slice, panel: slice) -> bool:
            """Subtract the share of a finished panel. The next is factorized beside the others."""
            corner, below = A[panel, panel], A[panel.stop :, panel]
            if done.stop:
                lapack.subtract_square(corner, A[panel, done])
                self.subtract_product(below, A[panel.stop :, done], A[panel, done])
            if panel.start > done.stop:
                return True
            A[panel.start :, panel] += floor
            if is_definite := lapack.cholesky(corner):
                self.solve_lower(corner, below)
            return is_definite

        with self.progress.stage("Factorizing", n**3):
            panels = blocks(n, max(n, 1) if n <= _SERIAL_SIZE else 256 if n <= 3000 else 384)
            if panels and not update(slice(0, 0), panels[0]):
                return False
            for i, done in enumerate(panels[:-1]):
                if not all(self.map(partial(update, done), panels[i + 1 :])):
                    return False
                self.progress.reach(n**3 - (n - done.stop) ** 3)
        return True

    def solve_lower(self, L: Array, B: Array, transpose: bool = False) -> Array:
        if transpose or len(L) < 64 or len(B) < 512:
            return self._substitute(L, B, transpose)
        # With small triangles BLAS multiplies up to three times as fast as it substitutes.
        panels = blocks(len(L), len(L) if len(L) <= 384 else 256)
        inverses = self.map(lambda panel: self._safe_inverse(L[panel, panel]), panels)

        def solve(rows: slice) -> None:
            for panel, inverse in zip(panels, inverses, strict=True):
                done, columns = slice(panel.start), B[rows, panel]
                if panel.start:
                    lapack.subtract_product(columns, B[rows, done], L[panel, done])
                if inverse is None:
                    lapack.solve_lower(L[panel, panel], columns, False)
                else:
                    lapack.multiply_lower(inverse, columns, False)

        self._by_rows(solve, len(B), L.size // 2)
        return B

    def _safe_inverse(self, L: Array) -> Array | None:
        """The triangle's inverse, if multiplying by it is as accurate as substitution."""
        size = _rms_singular_value(np.tril(L))
        # The inverse's diagonal is known, and often settles the matter.
        if size * np.mean(L.diagonal().astype(np.float64) ** -2) ** 0.5 >= _MOST_CONDITION:
            return None
        inverse = self.invert_lower(L)
        return inverse if size * _rms_singular_value(inverse) < _MOST_CONDITION else None

    def _substitute(self, L: Array, B: Array, transpose: bool) -> Array:
        if cpu_thin.suits(L, B):
            cpu_thin.solve_lower(L, B, transpose, self)
        else:
            self._by_rows(lambda rows: lapack.solve_lower(L, B[rows], transpose), len(B), L.size)
        return B

    def multiply_lower(self, L: Array, B: Array, transpose: bool = False) -> Array:
        if cpu_thin.suits(L, B):
            cpu_thin.multiply_lower(L, B, transpose, self)
        else:
            self._by_rows(lambda rows: lapack.multiply_lower(L, B[rows], transpose), len(B), L.size)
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
        halves = (L[:half, :half], first), (L[half:, half:], second)
        n_threads = self._n_threads if half**3 >= _LEAST_TASK else 1
        threads.run_tasks(lambda i: self._invert(*halves[i]), 2, n_threads)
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
        """Cut the rows into tasks of well under a second, in the same way for any threads."""
        cost = n_rows * cost_each
        n_tasks = max(min(cost // _LEAST_TASK, n_rows // _LEAST_ROWS, 16), cost // 2**34)
        if n_rows < 2 * _LEAST_ROWS and cost >= 2 * _LEAST_TASK:
            n_tasks = max(n_tasks, min(n_rows // 64, 2))
        self.map(work, even_blocks(n_rows, n_tasks))


def _rms_singular_value(A: Array) -> float:
    """The root mean square of the singular values."""
    return (float(np.einsum("ij,ij", A, A)) / len(A)) ** 0.5
