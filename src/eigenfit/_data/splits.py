"""Splits into training and held-out rows, in a form that any block of rows can apply."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from eigenfit._common import Array
from eigenfit._data.rows import Rows

DEFAULT_FOLDS = 5


class Split(ABC):
    """Says how often each row counts on either side."""

    # True if the model trains on just the rows that are not held out.
    is_complement: bool

    @abstractmethod
    def train_counts(self, ids: Array) -> Array: ...

    @abstractmethod
    def test_counts(self, ids: Array) -> Array: ...

    def train(self, rows: Rows) -> Rows:
        return rows.reweighted(self.train_counts(rows.ids))

    def test(self, rows: Rows) -> Rows:
        return rows.reweighted(self.test_counts(rows.ids))


class ListedSplit(Split):
    """Rows listed by id. With no list of training rows, all others train."""

    def __init__(self, test: Array, train: Array | None = None) -> None:
        self.test_ids = np.sort(test)
        self.train_ids = None if train is None else np.sort(train)
        self.is_complement = train is None

    def train_counts(self, ids: Array) -> Array:
        if self.train_ids is None:
            return 1 - self.test_counts(ids)
        return _occurrences(self.train_ids, ids)

    def test_counts(self, ids: Array) -> Array:
        return _occurrences(self.test_ids, ids)


@dataclass(frozen=True)
class HashedSplit(Split):
    """One fold of rows whose ids are hashes."""

    fold: int
    n_folds: int
    is_complement = True

    def train_counts(self, ids: Array) -> Array:
        return 1 - self.test_counts(ids)

    def test_counts(self, ids: Array) -> Array:
        return (ids % np.uint64(self.n_folds) == self.fold).astype(np.intp)


@dataclass(frozen=True)
class Folds:
    """Splits, and whether they hold out each row exactly once and train on all the others."""

    splits: list[Split]
    is_partition: bool = False

    @staticmethod
    def listed(pairs: list[tuple[Array, Array]], n_rows: int) -> "Folds":
        splits: list[Split] = []
        for train, test in pairs:
            complement = (np.bincount(np.concatenate([train, test]), minlength=n_rows) == 1).all()
            splits.append(ListedSplit(test, None if complement else train))
        held = np.bincount(np.concatenate([test for _, test in pairs]), minlength=n_rows)
        return Folds(splits, all(s.is_complement for s in splits) and bool((held == 1).all()))

    @staticmethod
    def hashed(n_folds: int) -> "Folds":
        return Folds([HashedSplit(fold, n_folds) for fold in range(n_folds)], is_partition=True)

    def for_sample(self, rows: Rows) -> "Folds":
        """A few splits that respect these folds and have rows of the sample on both sides."""
        splits = self.splits
        if self.is_partition and len(splits) > DEFAULT_FOLDS:
            tests = [rows.ids[split.test_counts(rows.ids) > 0] for split in splits]
            merged = [np.concatenate(tests[i::DEFAULT_FOLDS]) for i in range(DEFAULT_FOLDS)]
            splits = [ListedSplit(np.unique(test)) for test in merged]
        usable = [
            s for s in splits if s.train_counts(rows.ids).any() and s.test_counts(rows.ids).any()
        ]
        return Folds(usable[:: 1 + len(usable) // (2 * DEFAULT_FOLDS + 1)])


def _occurrences(ordered: Array, ids: Array) -> Array:
    """How often each id is in `ordered`."""
    # A pass over a table asks for runs of consecutive ids, which need no search for each.
    if len(ids) > 1000 and ids.dtype.kind == "i" and (np.diff(ids) == 1).all():
        start, stop = np.searchsorted(ordered, [ids[0], ids[-1] + 1])
        return np.bincount(ordered[start:stop] - ids[0], minlength=len(ids))
    return np.searchsorted(ordered, ids, "right") - np.searchsorted(ordered, ids, "left")
