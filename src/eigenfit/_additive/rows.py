"""The training rows, which a fit reaches only through sums over chunks of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from eigenfit._additive.axes import Axis, locate_rows
from eigenfit._backends import Backend, get_backend
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.dataset import add
from eigenfit._input.batch import Batch
from eigenfit._input.sources import Source

_CHUNK_ROWS, _MOST_CHUNK_CELLS = 8192, 2**21
_MOST_KEPT_POSITIONS = 2**24


@dataclass(frozen=True)
class Chunk:
    """Some rows, with their targets (n, k) and weights (n, 1) as the likelihood takes them.

    `ids` are their places among all rows. `groups` count from 0 and never fall.
    """

    positions: Array
    Y: Array
    w: Array
    ids: Array
    groups: Array | None


class ChunkedRows(ABC):
    has_groups: bool

    @abstractmethod
    def reduce(self, axes: list[Axis], function: Callable[[Chunk], Any]) -> Any:
        """The sum of a picklable function over the chunks, with their positions on these axes."""


class RowsInMemory(ChunkedRows):
    """Encoded rows Z, or those at `used`. No chunk divides a group."""

    def __init__(
        self, Z: Array, used: Array, Y: Array, w: Array, groups: Array | None, backend: Backend
    ) -> None:
        self.Z, self.used, self.Y, self.w, self.groups = Z, used, Y, w, groups
        self._backend, self._axes, self._kept = backend, [], {}  # type: ignore[var-annotated]
        self.has_groups = groups is not None
        size = int(np.clip(_MOST_CHUNK_CELLS // max(Z.shape[1], Y.shape[1]), 512, _CHUNK_ROWS))
        starts, order = [part.start for part in blocks(len(w), size)], np.arange(len(w))
        if groups is not None:
            order = np.argsort(groups, kind="stable")
            starts = np.unique(np.searchsorted(groups[order], groups[order[starts]])).tolist()
        self._parts = np.split(order, starts[1:])

    def __len__(self) -> int:
        return len(self.w)

    def take(self, ids: Array, counts: Array | float = 1.0) -> "RowsInMemory":
        """Some of the rows, each as if it were there so many times."""
        groups = None if self.groups is None else self.groups[ids]
        w = self.w[ids] * counts
        return RowsInMemory(self.Z, self.used[ids], self.Y[ids], w, groups, self._backend)

    def reduce(self, axes: list[Axis], function: Callable[[Chunk], Any]) -> Any:
        if axes != self._axes:
            self._axes, self._kept = axes, {}

        def total(numbers: Any) -> Any:
            return reduce(add, (function(self._chunk(number)) for number in numbers), None)

        return self._backend.add_up(total, range(len(self._parts)))

    def _chunk(self, number: int) -> Chunk:
        if number in self._kept:
            return self._kept[number]
        ids = self._parts[number]
        groups = None if self.groups is None else np.unique(self.groups[ids], False, True)[1]
        positions = locate_rows(self._axes, self.Z[self.used[ids]])
        chunk = Chunk(positions, self.Y[ids], self.w[ids, None], ids, groups)
        if (number + 1) * positions.size <= _MOST_KEPT_POSITIONS:
            self._kept[number] = chunk
        return chunk


#: From checked y and weights to the targets and weights that the likelihood takes.
Standardise = Callable[[Array, Array], tuple[Array, Array]]


@dataclass(frozen=True)
class RowsInBatches(ChunkedRows):
    """Encoded rows that stay where they are. A group has an effect of its own in each batch."""

    source: Source
    standardise: Standardise
    n_jobs: int | None
    has_groups: bool

    def reduce(self, axes: list[Axis], function: Callable[[Chunk], Any]) -> Any:
        n_jobs = 1 if self.source.is_remote else self.n_jobs
        return self.source.reduce(partial(_reduce_batch, self.standardise, n_jobs, axes, function))


def rows_of(batch: Batch, standardise: Standardise, backend: Backend) -> RowsInMemory:
    """Those of positive weight."""
    used = np.flatnonzero(batch.w)
    Y, w = standardise(batch.y[used], batch.w[used])
    groups = None if batch.groups is None else np.unique(batch.groups[used], False, True)[1]
    return RowsInMemory(batch.X, used, Y, w, groups, backend)


def _reduce_batch(
    standardise: Standardise,
    n_jobs: int | None,
    axes: list[Axis],
    function: Callable[[Chunk], Any],
    number: int,
    batch: Batch,
) -> Any:
    if not batch.w.any():
        return None
    with (backend := get_backend("cpu", n_jobs)).running():
        return rows_of(replace(batch, y_std=None), standardise, backend).reduce(axes, function)
