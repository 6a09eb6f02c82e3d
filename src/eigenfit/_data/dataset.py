"""What solvers need of the training data, and the case where it is an array."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from eigenfit._backends import Backend, CpuBackend
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.rows import Rows, Summary
from eigenfit._data.shuffle import Shuffle
from eigenfit._data.splits import DEFAULT_FOLDS, Folds, ListedSplit, Split
from eigenfit._data.weights import effective_size

Part = TypeVar("Part")
# The number of rows of a `MappedDataset` from which weighted samples are drawn.
_MAPPED_POOL_ROWS = 4000


def add(total: Any, part: Any) -> Any:
    """Merge two results of a pass. None is an empty result, and tuples add entry by entry."""
    if total is None or part is None:
        return part if total is None else total
    if isinstance(part, tuple):
        return tuple(map(add, total, part))
    return total + part


def reduce_chunks(
    chunks: Iterable[Rows], function: Callable[[Rows, Backend], Any], backend: Backend
) -> Any:
    total = None
    for rows in chunks:
        total = add(total, function(rows, backend))
    return total


def chunk_rows(n_columns: int) -> int:
    """The rows in one chunk: enough to make the cost of merging small, and at most about 64 MB."""
    return int(np.clip(2**23 // n_columns, 1024, 2**16))


def _are_uneven(w: Array) -> bool:
    if (largest := w.max()) < 3 * w.min():
        return False
    w = w / largest
    return effective_size(w) < len(w) / 3


class Dataset(ABC):
    """Rows of positive weight that can be summed over and sampled."""

    n_rows: int
    n_distinct: int
    n_columns: int
    n_targets: int
    dtype: np.dtype

    @abstractmethod
    def reduce(self, function: Callable[[Rows, Backend], Part], backend: Backend) -> Part:
        """Apply a picklable function to every chunk of rows, and `add` up the results."""

    @abstractmethod
    def sample(self, n: int) -> Rows:
        """Up to n random rows in random order. A smaller sample is the start of a larger one."""

    def at_hand(self, n: int) -> Rows:
        """All rows if they are in one array, and otherwise a sample of n."""
        return self.sample(n)

    @abstractmethod
    def _pool(self) -> tuple[Array, Callable[[Array], Rows]]:
        """The weights of the rows in memory, in sampling order, and a way to fetch them."""

    @cached_property
    def is_uneven(self) -> bool:
        """Whether the effective sample size is below a third of the number of rows."""
        return _are_uneven(self._pool()[0])

    def weighted_sample(self, n: int) -> Rows:
        """A representative weighted sample that includes all heavy rows, such as a rare class's."""
        if not self.is_uneven:
            return self.sample(n)
        w, fetch = self._pool()
        if n >= len(w):
            return self.sample(n)
        # This is priority sampling: each light row that is drawn takes on the weight of others.
        priorities = w / (np.arange(1, len(w) + 1) / len(w))
        order = np.argsort(-priorities, kind="stable")
        rows = fetch(np.sort(order[:n]))
        return replace(rows, w=np.maximum(rows.w, priorities[order[n]]))

    @abstractmethod
    def spare(self, n: int) -> Rows:
        """Up to n random rows from the end of the sampling order, which `sample` reaches last."""

    @abstractmethod
    def hold_out(self, n: int) -> Split:
        """A split that holds out about n random rows."""

    @abstractmethod
    def sample_held_out(self, split: Split, n: int, backend: Backend) -> Rows:
        """Up to n random rows of those that the split holds out."""

    @abstractmethod
    def random_folds(self) -> Folds:
        """The default folds."""

    @property
    @abstractmethod
    def columns(self) -> Summary:
        """The summary of X."""

    @cached_property
    def spread(self) -> Array:
        """Each column's standard deviation, made robust to outliers.

        Where outliers make up nearly all of it, the result is the deviation of a normal
        distribution with the same middle 90%.
        """
        rows, spread = self.sample(1000), self.columns.spread
        levels = [0.05, 0.25, 0.75, 0.95]
        low, lower, upper, high = np.quantile(
            rows.X, levels, axis=0, weights=rows.w, method="inverted_cdf"
        )
        has_outliers = (upper > lower) & (spread > 3 * (high - low)) & (not self.is_uneven)
        return np.where(has_outliers, (high - low) / 3.29, spread)

    @property
    @abstractmethod
    def targets(self) -> Summary:
        """The summary of Y."""


class ArrayDataset(Dataset):
    """Rows of an array, which may be memory-mapped and is never copied whole by a pass.

    Parameters
    ----------
    X : ndarray of shape (n_stored, d)
    Y : ndarray of shape (m, k)
    w : ndarray of shape (m,)
    positions : ndarray of shape (m,), default=None
        The rows of X that are used. None means all.
    ids : ndarray of shape (m,), default=None
        None numbers the rows.
    is_validation : boolean ndarray of shape (m,), default=None
        Rows to put last in `order`, where solvers take the rows whose residuals they keep.
    """

    def __init__(
        self,
        X: Array,
        Y: Array,
        w: Array,
        *,
        positions: Array | None = None,
        ids: Array | None = None,
        n_distinct: int | None = None,
        seed: int = 0,
        is_validation: Array | None = None,
    ) -> None:
        self._X, self.Y, self.w = X, Y, w
        self._positions = positions
        self._shuffle = Shuffle(len(w), seed, last=is_validation)
        self.ids = np.arange(len(w)) if ids is None else ids
        self.n_rows, self.n_targets = Y.shape
        self.n_distinct = min(n_distinct or self.n_rows, self.n_rows)
        self.n_columns = X.shape[1]
        self.dtype = tile_type(X)

    @staticmethod
    def of(rows: Rows, n_distinct: int | None = None) -> "ArrayDataset":
        return ArrayDataset(rows.X, rows.Y, rows.w, ids=rows.ids, n_distinct=n_distinct)

    def with_weights(self, w: Array, Y: Array | None = None) -> "ArrayDataset":
        """The same rows in the same order, with other weights and, if given, other targets."""
        other = copy(self)
        other.w, other.Y = w, self.Y if Y is None else Y
        other.n_targets = other.Y.shape[1]
        for cached in ("is_uneven", "spread", "columns", "targets"):
            vars(other).pop(cached, None)
        return other

    def rows(self, which: Array | slice = slice(None)) -> Rows:
        X = self._X[which if self._positions is None else self._positions[which]]
        return Rows(np.asarray(X, self.dtype), self.Y[which], self.w[which], self.ids[which])

    def reduce(self, function: Callable[[Rows, Backend], Part], backend: Backend) -> Part:
        chunks = blocks(
            self.n_rows, backend.chunk_scale * chunk_rows(self.n_columns + self.n_targets)
        )
        return reduce_chunks(map(self.rows, chunks), function, backend)

    @property
    def order(self) -> Array:
        """The random order that samples follow."""
        return self._shuffle.whole

    def sample(self, n: int) -> Rows:
        return self.rows(self._shuffle.first(n))

    def at_hand(self, n: int) -> Rows:
        return self.rows()

    def _pool(self) -> tuple[Array, Callable[[Array], Rows]]:
        return self.w[self.order], lambda which: self.rows(self.order[which])

    @cached_property
    def is_uneven(self) -> bool:
        return _are_uneven(self.w)

    def spare(self, n: int) -> Rows:
        return self.rows(self._shuffle.last(n))

    def hold_out(self, n: int) -> Split:
        # Take them from the end of the order, because centres are taken from its start.
        return ListedSplit(self.ids[self._shuffle.last(n)])

    def sample_held_out(self, split: Split, n: int, backend: Backend) -> Rows:
        for count in (8 * n, self.n_rows):
            candidates = self._shuffle.last(count)
            held = candidates[split.test_counts(self.ids[candidates]) > 0]
            if len(held) >= n or count >= self.n_rows:
                break
        return split.test(self.rows(held[-n:]))

    def random_folds(self) -> Folds:
        n_folds = min(DEFAULT_FOLDS, self.n_rows)
        tests = [self.ids[self.order[fold::n_folds]] for fold in range(n_folds)]
        return Folds([ListedSplit(test) for test in tests], is_partition=True)

    @cached_property
    def columns(self) -> Summary:
        return self.reduce(lambda rows, _: Summary.of(rows.X, rows.w), CpuBackend(1))

    @cached_property
    def targets(self) -> Summary:
        return Summary.of(self.Y, self.w)


class MappedDataset(Dataset):
    """The rows of another dataset with new targets and weights, made whenever they are read.

    Parameters
    ----------
    function : callable
        From rows and a back end to rows with the same X and ids. It must be picklable.
    targets : Summary
        The summary of the new targets.
    """

    def __init__(
        self, data: Dataset, function: Callable[[Rows, Backend], Rows], targets: Summary
    ) -> None:
        self._data, self._function, self._targets = data, function, targets
        self.n_rows, self.n_distinct, self.n_columns = data.n_rows, data.n_distinct, data.n_columns
        self.n_targets, self.dtype = len(targets.mean), data.dtype

    def _mapped(self, rows: Rows) -> Rows:
        return self._function(rows, CpuBackend(1))

    def reduce(self, function: Callable[[Rows, Backend], Part], backend: Backend) -> Part:
        return self._data.reduce(partial(_composed, self._function, function), backend)

    def sample(self, n: int) -> Rows:
        return self._mapped(self._data.sample(n))

    def at_hand(self, n: int) -> Rows:
        return self._mapped(self._data.at_hand(n))

    def _pool(self) -> tuple[Array, Callable[[Array], Rows]]:
        rows = self.sample(_MAPPED_POOL_ROWS)
        return rows.w, rows.__getitem__

    def spare(self, n: int) -> Rows:
        return self._mapped(self._data.spare(n))

    def hold_out(self, n: int) -> Split:
        return self._data.hold_out(n)

    def sample_held_out(self, split: Split, n: int, backend: Backend) -> Rows:
        return self._function(self._data.sample_held_out(split, n, backend), backend)

    def random_folds(self) -> Folds:
        return self._data.random_folds()

    @property
    def columns(self) -> Summary:
        """The summary of X under the original weights."""
        return self._data.columns

    @property
    def targets(self) -> Summary:
        return self._targets


def _composed(first: Callable, second: Callable, rows: Rows, backend: Backend) -> Any:
    return second(first(rows, backend), backend)


def tile_type(X: Array) -> np.dtype:
    """float32 for input that is no finer than that; otherwise float64."""
    return np.dtype(np.float32 if X.dtype in (np.float32, np.float16) else np.float64)
