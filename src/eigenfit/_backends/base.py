"""What a back end provides, and the products that are built from it on any device."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from eigenfit._backends.progress import Progress
from eigenfit._backends.team import until_cancelled
from eigenfit._common import Array

# An array on the back end's device. Shared code uses only indexing, arithmetic, `@`, `.T` and
# `.sum(axis)` on it.
DeviceArray = Any
Item = TypeVar("Item")
Result = TypeVar("Result")


def blocks(n: int, size: int) -> list[slice]:
    """Cut range(n) into slices."""
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def even_blocks(n: int, most: int) -> list[slice]:
    """Cut range(n) into at most so many slices of about one size, which threads can share evenly.

    Their number is a power of two, or a multiple of 16.
    """
    count = most // 16 * 16 or 1 << max(most, 1).bit_length() - 1
    return blocks(n, max(-(-n // count), 1))


def origin_of(Z: Array) -> Array:
    """The column medians of a sample of the centres. An outlier would shift a mean."""
    sample = np.sort(Z[:: 1 + len(Z) // 32], axis=0)
    return sample[len(sample) // 2].astype(np.float64)


def _add_in_place(total: Any, part: Any) -> Any:
    if total is None or part is None:
        return part if total is None else total
    if isinstance(part, tuple):
        return tuple(map(_add_in_place, total, part))
    total += part
    return total


class Block(ABC):
    """The kernel K between r rows and the centres, as one step of an iteration needs it."""

    @abstractmethod
    def error_sums(self, coef: DeviceArray, errors: DeviceArray, w: DeviceArray) -> DeviceArray:
        """Add ``coef @ K.T`` to the first rows of `errors` (n, r) and multiply all by w, in place.

        Returns ``errors @ K``.
        """


class MatrixBlock(Block):
    def __init__(self, K: DeviceArray) -> None:
        self._K = K

    def at_rows(self, coef: DeviceArray) -> DeviceArray:
        """``coef @ K.T``, of shape (n, r)."""
        return coef @ self._K.T

    def at_centers(self, weights: DeviceArray) -> DeviceArray:
        """``weights @ K``, of shape (n, width)."""
        return weights @ self._K

    def error_sums(self, coef: DeviceArray, errors: DeviceArray, w: DeviceArray) -> DeviceArray:
        errors[: len(coef)] += self.at_rows(coef)
        errors *= w
        return self.at_centers(errors)


class Tiles:
    """A kernel bound to `width` centres, or a basis of `width` functions.

    Parameters
    ----------
    function : callable
        From host rows (n, d) to a new device array (n, width). Called from several threads.
    """

    # With fewer rows in a block, reading the centres would take most of the time.
    min_rows = 128

    def __init__(
        self,
        function: Callable[[Array], DeviceArray],
        width: int,
        backend: "Backend",
        dtype: DTypeLike,
    ) -> None:
        self._function = function
        self.width = width
        self.backend = backend
        self.dtype = np.dtype(dtype)

    def __call__(self, X: Array) -> DeviceArray:
        return self._function(X)

    def fill(self, X: Array, out: DeviceArray, width: int) -> None:
        """Write the tile's first `width` columns into those of `out`."""
        out[:, :width] = self(X)[:, :width]

    def row_blocks(self, n_rows: int, beside: int = 0) -> list[slice]:
        """Row blocks for which a tile, and an array of `beside` columns, fit the device's tile
        size.
        """
        widest = max(self.width, beside)
        return blocks(n_rows, max(self.min_rows, self.backend.tile_entries // widest))

    def block(self, X: Array, n_vectors: int) -> Block:
        return self.backend.block(self(X), n_vectors)

    def block_size(self, n_columns: int, n_vectors: int) -> int:
        """The number of rows to pass to `block` at once."""
        widest = max(self.width, n_columns, n_vectors)
        return max(self.min_rows, min(8 * n_vectors, 256), self.backend.tile_entries // widest)

    def matrix(self, X: Array, lower: bool = False) -> DeviceArray:
        """The whole (n, width) matrix. With `lower`, entries above the diagonal may be left 0."""
        out = self.backend.zeros((len(X), self.width), self.dtype)

        def fill(block: slice) -> None:
            self.fill(X[block], out[block], block.stop if lower else self.width)

        if len(X) * self.width * (8 + X.shape[1]) < 2**22:  # quicker than waking threads
            for block in self.row_blocks(*X.shape):
                fill(block)
        else:
            self.backend.map(fill, self.row_blocks(*X.shape)[::-1])
        return out

    def times(self, X: Array, coef: Array) -> Array:
        """The matrix times coef (width, k), a tile at a time, as a host array (n, k)."""
        out = np.empty((len(X), coef.shape[1]))
        on_device = self.backend.asarray(coef, self.dtype)

        def multiply(block: slice) -> None:
            out[block] = self.backend.to_numpy(self(X[block]) @ on_device)

        self.backend.map(multiply, self.row_blocks(len(X), max(X.shape[1], coef.shape[1])))
        return out

    def times_symmetric(self, Z: Array, coef: Array) -> Array:
        """`times`, where the rows Z are the centres and the matrix is therefore symmetric."""
        return self.times(Z, coef)


class Backend(ABC):
    """Tiles and dense algebra on one device. Symmetric matrices use their lower triangle."""

    name = "cpu"  # as an estimator's `device`
    tile_entries: int
    # A fast device takes an array's rows in longer chunks, since their results merge on the host.
    chunk_scale = 1
    # A sum has up to this many parts, whatever the number of threads, so that it rounds alike.
    most_parts = 16
    # How many matrices `eigh` holds at its peak, its input included.
    eigh_matrices = 3
    # The size of LAPACK's workspace overflows 32 bits just above this many rows.
    most_eigh_rows = 32_000
    progress: Progress
    n_jobs: int | None

    @property
    def settings(self) -> tuple[str, int | None]:
        """A key that is equal for interchangeable back ends."""
        return self.name, self.n_jobs

    @abstractmethod
    def running(self) -> AbstractContextManager:
        """The context for a whole fit or prediction."""

    @abstractmethod
    def free_memory(self) -> int:
        """Bytes that can still be allocated on the device."""

    @abstractmethod
    def asarray(self, array: Array, dtype: DTypeLike = np.float64) -> DeviceArray:
        """A row-major array on the device. It may share memory with the input."""

    @abstractmethod
    def to_numpy(self, array: DeviceArray) -> Array:
        """A host array. It may share memory with the input."""

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> DeviceArray: ...

    @abstractmethod
    def tanh(self, array: DeviceArray) -> DeviceArray: ...

    @abstractmethod
    def radial(self, Z: Array, inverse_scale: Array, profile: str, dtype: DTypeLike) -> Tiles:
        """Tiles of "gaussian", "matern12", "matern32", "matern52" or "laplacian"."""

    @abstractmethod
    def run_tasks(self, task: Callable[[int], object], n_tasks: int, bytes_each: int = 0) -> None:
        """Call `task` with each number below `n_tasks`, on workers that each need `bytes_each`."""

    @abstractmethod
    def matmul(self, A: DeviceArray, B: DeviceArray) -> DeviceArray:
        """A @ B, using all of the device's threads."""

    @abstractmethod
    def subtract_product(self, C: DeviceArray, A: DeviceArray, B: DeviceArray) -> None:
        """C -= A Bᵀ."""

    @abstractmethod
    def add_gram(self, C: DeviceArray, A: DeviceArray, in_tiles: bool = True) -> None:
        """C += Aᵀ A. Tiles let threads share it, but are slower if the caller keeps them busy."""

    @abstractmethod
    def cholesky(self, A: DeviceArray) -> bool:
        """Replace A by its lower factor. False if it is not positive definite."""

    @abstractmethod
    def solve_lower(self, L: DeviceArray, B: DeviceArray, transpose: bool = False) -> DeviceArray:
        """Replace each row b of B by L⁻¹ b, or by L⁻ᵀ b, and return B."""

    @abstractmethod
    def multiply_lower(
        self, L: DeviceArray, B: DeviceArray, transpose: bool = False
    ) -> DeviceArray:
        """Replace each row b of B by L b, or by Lᵀ b, and return B."""

    @abstractmethod
    def invert_lower(self, L: DeviceArray) -> DeviceArray:
        """The inverse of a lower triangle, with zeros above it, as a new array."""

    @abstractmethod
    def eigh(self, A: DeviceArray) -> tuple[Array, DeviceArray]:
        """Increasing eigenvalues on the host, and eigenvectors as rows. May overwrite A."""

    @abstractmethod
    def symmetric(self, A: DeviceArray) -> DeviceArray:
        """A new matrix, with A's lower triangle on both sides."""

    @abstractmethod
    def argsort(self, values: DeviceArray) -> DeviceArray:
        """The positions in increasing order of value. Ties keep their order."""

    def block(self, K: DeviceArray, n_vectors: int) -> MatrixBlock:
        return MatrixBlock(K)

    def copy(self, A: DeviceArray, dtype: DTypeLike = np.float64) -> DeviceArray:
        """A new row-major array."""
        out = self.zeros(A.shape, dtype)
        out[...] = A
        return out

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], bytes_each: int = 0
    ) -> list[Result]:
        """Apply a function to each item in parallel, keeping their order.

        Items start in order, so list the long ones first. The function may call `map` itself, and
        idle threads then join in.
        """
        results: list[Any] = [None] * len(items)

        def task(number: int) -> None:
            results[number] = function(items[number])

        self.run_tasks(task, len(items), bytes_each)
        return results

    def add_up(
        self,
        work: Callable[[Iterator[Item]], Result],
        items: Sequence[Item],
        least_items: int = 1,
        bytes_each: int = 0,
    ) -> Result:
        """The sum of `work` over parts of the items, each of which has at least `least_items`.

        The results are added in place and in order, tuples entry by entry. So the sum does not
        depend on the number of threads.
        """
        n_parts = len(even_blocks(self.most_parts, min(len(items) // least_items, self.most_parts)))
        finished: dict[int, Result] = {}
        total: Any = None
        n_added, lock = 0, threading.Lock()

        def task(part: int) -> None:
            nonlocal total, n_added
            finished[part] = work(until_cancelled(items[part::n_parts]))
            with lock:
                while n_added in finished:
                    total = _add_in_place(total, finished.pop(n_added))
                    n_added += 1

        self.run_tasks(task, n_parts, bytes_each)
        return total

    def on_columns(self, function: Callable[[DeviceArray], DeviceArray], B: Array) -> Array:
        """Apply a function that works in place on device rows to a copy of host columns."""
        return self.to_numpy(function(self.asarray(np.array(B.T, order="C")))).T

    def host_matmul(self, A: Array, B: Array) -> Array:
        return self.to_numpy(self.matmul(self.asarray(A), self.asarray(B)))

    def add_to_diagonal(self, A: DeviceArray, values: Array | float, dtype: DTypeLike) -> None:
        positions = np.arange(len(A))
        A[positions, positions] += self.asarray(np.full(len(A), values), dtype)

    def cholesky_solve(self, L: DeviceArray, B: Array, dtype: DTypeLike) -> Array:
        """(L Lᵀ)⁻¹ B for host columns B, as a float64 host array."""
        # Unit columns keep float32 clear of underflow and overflow.
        sizes = np.abs(B).max(axis=0)
        sizes[sizes == 0] = 1
        rows = self.solve_lower(L, self.asarray((B / sizes).T, dtype))
        return self.to_numpy(self.solve_lower(L, rows, transpose=True)).T * sizes
