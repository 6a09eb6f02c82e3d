"""Rows that are read again for each pass, because they do not fit in memory."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from eigenfit._backends import Backend
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.dataset import Dataset, Part, chunk_rows, reduce_chunks
from eigenfit._data.rows import Rows, Summary
from eigenfit._data.splits import DEFAULT_FOLDS, Folds, HashedSplit, Split


def hash_rows(X: Array, seed: int) -> Array:
    """An id from each row's values, so that splits need no fixed order and keep copies together."""
    return hash_words(np.ascontiguousarray(X, dtype=np.float64).view(np.uint64), seed)


def hash_words(words: Array, seed: int) -> Array:
    odd = np.random.default_rng(seed).integers(2**63, size=words.shape[1], dtype=np.uint64) * 2 + 1
    return scramble((words ^ (words >> np.uint64(32))) @ odd)


def hash_groups(groups: Array, seed: int) -> Array:
    """An id from each row's group, the same in every batch."""
    if groups.dtype.kind in "biuf":
        return hash_rows(groups[:, None], seed)
    names, codes = np.unique(groups, return_inverse=True)
    return hash_rows(np.array([[zlib.crc32(str(name).encode())] for name in names]), seed)[codes]


def scramble(words: Array) -> Array:
    for multiplier in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        words = (words ^ (words >> np.uint64(33))) * np.uint64(multiplier)
    return words ^ (words >> np.uint64(33))


@dataclass(frozen=True)
class PrioritySample:
    """The `size` rows of lowest random priority, in that order. Samples of separate rows add."""

    rows: Rows
    priorities: Array
    size: int

    @staticmethod
    def of(rows: Rows, size: int, seed: int) -> "PrioritySample":
        # The seed depends on the rows themselves, since a chunk does not know its position.
        random = np.random.default_rng([seed, zlib.crc32(np.ascontiguousarray(rows.X).data)])
        return PrioritySample._lowest(rows, random.random(len(rows)), size)

    @staticmethod
    def _lowest(rows: Rows, priorities: Array, size: int) -> "PrioritySample":
        kept = np.argsort(priorities, kind="stable")[:size]
        return PrioritySample(rows[kept], priorities[kept], size)

    def __add__(self, other: "PrioritySample") -> "PrioritySample":
        priorities = np.concatenate([self.priorities, other.priorities])
        return PrioritySample._lowest(Rows.join([self.rows, other.rows]), priorities, self.size)


class Scattered(Dataset):
    """Rows that are not in memory, and have hashes as ids. A subclass supplies `reduce`."""

    # This caches the last sample of held-out rows that needed a pass.
    _held_out_cache: tuple[Split | None, PrioritySample | None] = None, None

    def survey(self, sample_size: int, seed: int, backend: Backend) -> None:
        """The first pass: count, summarise and sample."""
        self._seed, self._backend = seed, backend
        with backend.progress.stage("Reading the rows"):
            totals = self.reduce(partial(_survey, sample_size, seed), backend)
        if totals is None:
            raise ValueError("There are no rows of positive weight to fit.")
        self.n_rows, self._columns, self._targets, self._sample = totals
        self.n_distinct = self.n_rows
        rows = self._sample.rows
        self.n_columns = rows.X.shape[1]
        self.n_targets = rows.Y.shape[1]
        self.dtype = rows.X.dtype

    def sample(self, n: int) -> Rows:
        if len(self._sample.rows) < min(n, self.n_rows):
            self._sample = self.reduce(partial(_sample, None, n, self._seed), self._backend)
        return self._sample.rows[:n]

    def _pool(self) -> tuple[Array, Callable[[Array], Rows]]:
        return self._sample.rows.w, self._sample.rows.__getitem__

    def spare(self, n: int) -> Rows:
        return self._sample.rows[-n:]

    def sample_held_out(self, split: Split, n: int, backend: Backend) -> Rows:
        rows = split.test(self._sample.rows)
        if len(rows) < min(n, 500) and len(self._sample.rows) < self.n_rows:
            if self._held_out_cache[0] != split:
                self._held_out_cache = (
                    split,
                    self.reduce(partial(_sample, split, n, self._seed), backend),
                )
            rows = self._held_out_cache[1].rows if self._held_out_cache[1] else rows
        return rows[-n:]

    def hold_out(self, n: int) -> Split:
        return HashedSplit(0, max(2, self.n_rows // n))

    def random_folds(self) -> Folds:
        return Folds.hashed(DEFAULT_FOLDS)

    @property
    def columns(self) -> Summary:
        return self._columns

    @property
    def targets(self) -> Summary:
        return self._targets


def _survey(size: int, seed: int, rows: Rows, backend: Backend) -> tuple:
    summaries = Summary.of(rows.X, rows.w), Summary.of(rows.Y, rows.w)
    return len(rows), *summaries, PrioritySample.of(rows, size, seed)


def _sample(
    split: Split | None, size: int, seed: int, rows: Rows, _: Backend
) -> PrioritySample | None:
    rows = split.test(rows) if split else rows
    return PrioritySample.of(rows, size, seed) if len(rows) else None


class Stream(Scattered):
    """Rows from a function that reads them anew each time."""

    def __init__(self, read: Callable[[], Iterable[Rows]]) -> None:
        self._read = read
        self._seen: tuple[int, int] | None = None

    def reduce(self, function: Callable[[Rows, Backend], Part], backend: Backend) -> Part:
        return reduce_chunks(self.chunks(), function, backend)

    def chunks(self) -> Iterator[Rows]:
        """The batches, cut and joined to a size that suits a pass."""
        waiting: list[Rows] = []
        count = checksum = n_waiting = 0
        for rows in self._read():
            count += len(rows)
            checksum = (checksum + int(rows.ids.sum())) % 2**64
            size = chunk_rows(rows.X.shape[1] + rows.Y.shape[1])
            for block in blocks(len(rows), size):
                waiting.append(rows[block])
                n_waiting += len(waiting[-1])
                if n_waiting >= size // 2:
                    yield Rows.join(waiting)
                    waiting, n_waiting = [], 0
        if waiting:
            yield Rows.join(waiting)
        self._seen = self._seen or (count, checksum)
        require_same_rows(self._seen == (count, checksum))


def require_same_rows(same: bool) -> None:
    if not same:
        raise ValueError(
            "The batches gave other rows when they were read again. Each pass over them must give "
            "the same rows: pass a list, or an object whose __iter__ starts from the first batch."
        )
