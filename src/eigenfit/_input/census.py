"""The first pass over a source: counts, the targets' totals, and a fingerprint or a sample."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import issparse

from eigenfit import _thresholds as thresholds
from eigenfit._common import Array
from eigenfit._data.dataset import add
from eigenfit._input.batch import Batch
from eigenfit._input.fingerprint import Fingerprint
from eigenfit._input.sources import Source
from eigenfit._input.targets import ClassTotals, Extremes


@dataclass(frozen=True)
class BatchSample:
    """The `size` rows of lowest random priority, and the lowest of each class. Samples add."""

    parts: list[Batch]
    keys: Array  # (n, 3): each row's priority, its batch's number and its place in that batch
    size: int
    classes: bool

    def __add__(self, other: "BatchSample") -> "BatchSample":
        keys = np.concatenate([self.keys, other.keys])
        both = replace(self, parts=self.parts + other.parts, keys=keys)
        return both.thinned() if len(keys) > 1.5 * self.size else both  # joining frames is slow

    def thinned(self) -> "BatchSample":
        """As one batch, in the order of the source."""
        batch, order = Batch.join(self.parts), np.argsort(self.keys[:, 0])
        kept = order[: self.size]
        if self.classes:
            kept = np.union1d(kept, order[np.unique(batch.y[order], return_index=True)[1]])
        kept = kept[np.lexsort(self.keys[kept, :0:-1].T)]
        return replace(self, parts=[batch[kept]], keys=self.keys[kept])


@dataclass(frozen=True)
class Census:
    n_given: int
    n_rows: int  # of positive weight
    n_columns: int
    is_sparse: bool
    grouped: bool
    totals: ClassTotals | Extremes
    sample: BatchSample | None
    fingerprint: Fingerprint | None  # A raw table gets one only once its encoder is known.

    @staticmethod
    def of(source: Source, classes: bool, sampled: bool = False, seed: int = 0) -> "Census":
        sample_size = thresholds.MOST_AUTO_ROWS if sampled and not source.in_memory else 0
        n_given, census = source.reduce(partial(_count, classes, sampled, sample_size, seed)) or (
            0,
            None,
        )
        if census is None:
            cause = ": every sample_weight is zero" if n_given else ""
            raise ValueError(f"There are no rows of positive weight to fit{cause}.")
        fingerprint = census.fingerprint and census.fingerprint.finished()
        return replace(census, n_given=n_given, fingerprint=fingerprint)

    def __add__(self, other: "Census") -> "Census":
        totals, sample = add((self.totals, self.sample), (other.totals, other.sample))
        n_rows = self.n_rows + other.n_rows
        fingerprint = add(self.fingerprint, other.fingerprint)
        return replace(self, n_rows=n_rows, totals=totals, sample=sample, fingerprint=fingerprint)


def _count(
    classes: bool, is_raw: bool, sample_size: int, seed: int, number: int, batch: Batch
) -> tuple[int, Census | None]:
    used = np.flatnonzero(batch.w)
    width = batch.X.shape[1]
    sample = None
    if not len(used):
        return len(batch), None
    if size := min(sample_size, max(thresholds.MOST_AUTO_CELLS // width, 5000)):
        priorities = np.random.default_rng([seed, number]).random(len(used))
        keys = np.column_stack([priorities, np.full(len(used), number), used])
        sample = BatchSample([batch[used]], keys, size, classes)
    totals = (ClassTotals if classes else Extremes).of(batch.y[used], batch.w[used])
    fingerprint = None if is_raw else Fingerprint.of(batch)
    census = Census(
        n_given=0,
        n_rows=len(used),
        n_columns=width,
        is_sparse=issparse(batch.X),
        grouped=batch.groups is not None,
        totals=totals,
        sample=sample,
        fingerprint=fingerprint,
    )
    return len(batch), census
