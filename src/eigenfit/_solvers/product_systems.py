"""The linear systems of the iterative route, which touch the kernel only through products.

Computing a tile costs far more than using it, so one pass serves every split, reg and target.
Unknowns have a column for each, ordered by split, then by reg, then by target. The last split
is all rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from eigenfit._backends import Backend, DeviceArray
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.dataset import ArrayDataset
from eigenfit._data.rows import Rows
from eigenfit._data.splits import Split
from eigenfit._solvers.conjugate_gradients import dots
from eigenfit._solvers.problem import Expansion, Fit, Problem
from eigenfit._solvers.validation import require_training_rows
from eigenfit.kernels._base import varying_leaves

_MODEST_BYTES = 3e9
_COLUMNS_PER_EXPONENTIAL = 8  # in the time that a term of a kernel takes


def gains_from_storing(problem: Problem, n_bytes: float) -> bool:
    """Whether tiles of this total size cost more to compute than to read."""
    data, kernel = problem.data, problem.kernel
    widths = [len(columns) for _, columns in varying_leaves(kernel, np.arange(data.n_columns))]
    # Several narrow terms gain less from storing, so they count only for a small matrix.
    together = sum(widths) + _COLUMNS_PER_EXPONENTIAL * (len(widths) - 1)
    n_columns = together if n_bytes < _MODEST_BYTES else max(widths, default=0)
    return isinstance(data, ArrayDataset) and (n_columns > 32 or not kernel._definite)


class System(ABC):
    """``(A + reg B) x = b`` for each column."""

    def __init__(self, problem: Problem, expansion: Expansion) -> None:
        assert problem.folds is not None
        self.problem, self.expansion, self.splits = problem, expansion, problem.folds.splits
        self._shift = problem.data.targets.mean * problem.intercept
        self._tiles = expansion.tiles(problem.backend)

    def _keeps(self, n_entries: int) -> bool:
        """Whether to store the tiles: they must fit, and cost more to compute than to read."""
        problem, size = self.problem, n_entries * self._tiles.dtype.itemsize
        return gains_from_storing(problem, size) and size < 0.6 * problem.backend.free_memory()

    @abstractmethod
    def residual(self, unknowns: Array, regs: Array) -> Array:
        """``b - (A + reg B) x``, with a reg for each column."""

    @abstractmethod
    def apply(self, unknowns: Array, regs: Array) -> Array:
        """``(A + reg B) x``."""

    @abstractmethod
    def error(self, residual: Array, squared_error: Array) -> Array:
        """About the root mean square distance of each column's fitted values from their limit.

        `squared_error` is the estimate of conjugate gradients, in the system's own norm.
        """

    @abstractmethod
    def _coef(self, unknowns: Array) -> Array: ...

    # Both have a column for each split, and are set by the first call of `residual`.
    _feature_means: Array
    _target_means: Array

    def fits(self, unknowns: Array) -> list[Fit]:
        """The functions that the unknowns stand for, split by split."""
        coefs = np.split(self._coef(unknowns), len(self.splits) + 1, axis=1)
        return [
            Fit(self.expansion, coef, np.resize(targets, coef.shape[1]) - features @ coef)
            for coef, targets, features in zip(
                coefs, self._target_means.T, self._feature_means.T, strict=True
            )
        ]


def by_column(by_split: Array, n_columns: int) -> Array:
    """Repeat the last axis, which has an entry for each split, to give one for each column."""
    return np.repeat(by_split, n_columns // by_split.shape[-1], axis=-1)


def _stored_rows(backend: Backend, width: int, n_vectors: int) -> int:
    """The number of rows of a stored kernel matrix to take at once."""
    return max(256, 4 * backend.tile_entries // max(width, n_vectors))


def _training_weights(splits: list[Split], rows: Rows) -> Array:
    """Shape (n_splits + 1, n_rows)."""
    return np.stack([rows.w * split.train_counts(rows.ids) for split in splits] + [rows.w])


class AllRows(System):
    """Every row is a centre: A is the weighted and centred kernel matrix, and B the identity."""

    def __init__(self, problem: Problem, expansion: Expansion) -> None:
        super().__init__(problem, expansion)
        self.rows = problem.array.rows()
        backend, m = problem.backend, problem.data.n_rows
        self._panels = []
        if self._keeps(m * m // 2):
            self._panels = self._empty_panels(blocks(m, _stored_rows(backend, m, 1)))
            with backend.progress.stage("Computing the kernel"):
                backend.map(self._fill, self._panels)
        w = _training_weights(self.splits, self.rows).T
        require_training_rows(w.sum(axis=0).min())
        self._p = w / w.sum(axis=0)
        self.root_p = np.sqrt(self._p)
        self._feature_means = self._times(self._p) if problem.intercept else np.zeros_like(w)
        offsets = (self.rows.Y - self._shift).T @ self._p
        self._target_means = self._shift[:, None] + offsets * problem.intercept

    def _empty_panels(self, row_blocks: list[slice]) -> list[tuple[slice, DeviceArray]]:
        """Storage for these blocks of rows of the kernel matrix, each up to the diagonal.

        It is one array, because the allocator would never return many small ones to the system.
        """
        stops = np.cumsum(
            [0] + [(rows.stop - rows.start) * rows.stop for rows in row_blocks]
        ).tolist()
        storage = self.problem.backend.zeros((stops[-1],), self._tiles.dtype)
        return [
            (rows, storage[start:stop].reshape(-1, rows.stop))
            for rows, (start, stop) in zip(row_blocks, pairwise(stops), strict=True)
        ]

    def _fill(self, panel: tuple[slice, DeviceArray]) -> None:
        rows, out = panel
        X = self.rows.X[rows]
        for block in self._tiles.row_blocks(*X.shape):
            self._tiles.fill(X[block], out[block], rows.stop)

    def _times(self, coef: Array) -> Array:
        if not self._panels:
            return self._tiles.times_symmetric(self.rows.X, coef)
        backend = self.problem.backend
        vectors = backend.copy(backend.asarray(coef.T), self._tiles.dtype)

        def multiply(panels: Iterator[tuple[slice, DeviceArray]]) -> DeviceArray:
            out = backend.zeros(coef.shape[::-1])
            for rows, K in panels:
                block = backend.block(K, len(out))
                leading_vectors = backend.copy(vectors[:, : rows.stop], self._tiles.dtype)
                panel_vectors = backend.copy(vectors[:, rows], self._tiles.dtype)
                out[:, rows] += block.at_rows(leading_vectors)
                out[:, : rows.start] += block.at_centers(panel_vectors)[:, : rows.start]
            return out

        return backend.to_numpy(backend.add_up(multiply, self._panels[::-1])).T

    def _coef(self, unknowns: Array) -> Array:
        coef = by_column(self.root_p, unknowns.shape[1]) * unknowns
        if self.problem.intercept:
            coef -= by_column(self._p, coef.shape[1]) * coef.sum(axis=0)
        return coef

    def apply(self, unknowns: Array, regs: Array) -> Array:
        if not unknowns.any():
            return unknowns
        sums = self._times(self._coef(unknowns))
        if self.problem.intercept:
            sums -= dots(by_column(self._p, len(regs)), sums)
        return by_column(self.root_p, len(regs)) * sums + regs * unknowns

    def residual(self, unknowns: Array, regs: Array) -> Array:
        n_regs = len(regs) // self._target_means.size
        centred = np.hstack([np.tile(self.rows.Y - mean, n_regs) for mean in self._target_means.T])
        return by_column(self.root_p, len(regs)) * centred - self.apply(unknowns, regs)

    def error(self, residual: Array, squared_error: Array) -> Array:
        # Between the rows, an unfinished fit is further from its limit than at them.
        return 1.5 * np.sqrt(dots(residual, residual))


class FewerCenters(System):
    """The normal equations: A holds the moments of the centres' functions, and B their kernel."""

    def __init__(
        self,
        problem: Problem,
        expansion: Expansion,
        penalty: Callable[[Array], Array] | None = None,
    ) -> None:
        super().__init__(problem, expansion)
        assert expansion.centers is not None
        self._stored = None
        width = self._tiles.width
        # Leave room for a preconditioner.
        if self._keeps((problem.data.n_rows + width) * width):
            with problem.backend.progress.stage("Computing the kernel"):
                self._stored = self._tiles.matrix(problem.array.rows().X)
        self._times_penalty = penalty or partial(self._tiles.times_symmetric, expansion.centers)
        sample = problem.data.sample(64)
        values = problem.backend.to_numpy(self._tiles(sample.X))
        self._rough_means = np.average(values, axis=0, weights=sample.w) * problem.intercept

    def kernel_of_centers(self, rows: Rows | None) -> DeviceArray:
        """A new matrix with a valid lower triangle. `rows` are the centres, if they are rows."""
        if self._stored is not None and rows is not None:
            return self._stored[rows.ids]
        assert self.expansion.centers is not None
        return self._tiles.matrix(self.expansion.centers, lower=True)

    def _pass(self, coef: Array, with_targets: bool) -> Array:
        """The covariance of each function with the residual, by one pass over the rows."""
        problem, n = self.problem, coef.shape[1]
        shift = self._shift if with_targets else None
        # A flat kernel's functions have large means, which would cost the sums their digits.
        offsets = self._rough_means @ coef
        work = partial(_sums, self.expansion, self._stored, self.splits, coef, offsets, shift)
        weights, target_sums, error_sums, sums = problem.data.reduce(work, problem.backend)
        require_training_rows(weights.min())
        if with_targets:
            self._feature_means = sums[:, n:] / weights * problem.intercept
            self._target_means = self._shift[:, None] + target_sums / weights * problem.intercept
        centred = sums[:, :n] - by_column(self._feature_means, n) * error_sums
        return centred / by_column(weights, n)

    def _penalty(self, coef: Array, regs: Array) -> Array | float:
        return regs * self._times_penalty(coef) if regs.any() and coef.any() else 0.0

    def residual(self, unknowns: Array, regs: Array) -> Array:
        return self._pass(unknowns, with_targets=True) - self._penalty(unknowns, regs)

    def apply(self, unknowns: Array, regs: Array) -> Array:
        return self._penalty(unknowns, regs) - self._pass(unknowns, with_targets=False)

    def error(self, residual: Array, squared_error: Array) -> Array:
        return np.sqrt(np.abs(squared_error))

    def _coef(self, unknowns: Array) -> Array:
        return unknowns


def _sums(
    expansion: Expansion,
    stored: DeviceArray | None,
    splits: list[Split],
    coef: Array,
    offsets: Array,
    target_shift: Array | None,
    rows: Rows,
    backend: Backend,
) -> tuple[Array, Array | None, Array, Array]:
    """With errors e = targets + offsets - K coef: the sums of w, w targets, w e and Kᵀ w e.

    Without a `target_shift` the targets are 0. With one, Kᵀ w follows in further columns.
    """
    tiles = expansion.tiles(backend)
    width, n = coef.shape
    k = rows.Y.shape[1]
    w = _training_weights(splits, rows)
    Y = None if target_shift is None else (rows.Y - target_shift).T
    # Each column of the sums takes one target, and the weights of one split.
    target_of = np.arange(n) % k
    split_of = np.append(np.arange(n) * len(w) // n, np.arange(0 if Y is None else len(w)))
    on_device = backend.copy(backend.asarray(-coef.T), tiles.dtype)
    offset_column = backend.asarray(offsets[:, None], tiles.dtype)
    # Stored tiles belong to a table, whose ids number its rows.
    first = int(rows.ids[0])

    def accumulate(parts: Iterator[slice]) -> tuple[DeviceArray, DeviceArray]:
        sums, error_sums = backend.zeros((len(split_of), width)), backend.zeros((n,))
        for block in parts:
            if stored is None:
                K = tiles.block(rows.X[block], len(split_of))
            else:
                K = backend.block(stored[first + block.start : first + block.stop], len(split_of))
            errors = backend.zeros((len(split_of), block.stop - block.start), tiles.dtype)
            if Y is not None:
                errors[:n], errors[n:] = backend.asarray(Y[:, block], tiles.dtype)[target_of], 1
            errors[:n] += offset_column
            weights = backend.asarray(w[:, block], tiles.dtype)[split_of]
            sums += K.error_sums(on_device, errors, weights)
            error_sums += errors[:n].sum(1)
        return sums, error_sums

    if stored is None:
        size = tiles.block_size(rows.X.shape[1], len(split_of))
    else:
        size = _stored_rows(backend, width, n)
    sums, error_sums = map(backend.to_numpy, backend.add_up(accumulate, blocks(len(rows), size)))
    return w.sum(axis=1), None if Y is None else Y @ w.T, error_sums, sums.T
