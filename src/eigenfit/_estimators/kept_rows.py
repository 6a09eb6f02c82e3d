"""When a Gaussian process that is given rows bit by bit learns its kernel again."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse

from eigenfit import _thresholds as thresholds
from eigenfit._common import Array
from eigenfit._estimators.process_gaps import with_gaps_marked
from eigenfit._estimators.training_set import TrainingSet
from eigenfit._input.batch import Batch
from eigenfit._state import NOT_NEGATIVE, Bounds, Floats, Integers, Stored

# Each learning then costs a fixed share of the next, so all of them cost little more than the last.
_GROWTH = 1.5
_SURPRISING_DEVIATIONS, _MISSING_DEVIATIONS = 6.0, 3.0
#: The share of new rows that may miss their predictions, and the share of all rows that may miss
#: beyond that before the kernel is learnt again.
_USUAL_MISSES, _MOST_MISSES, _FEWEST_MISSES = 0.05, 0.005, 3


@dataclass
class KeptRows(Stored):
    """The training rows as they were given.

    Attributes
    ----------
    centers : ndarray of int, of shape (n,)
        The position of each row's centre, unless there is an X.
    n_learnt : int
        The rows at the last learning that their growth called for.
    n_surprises : int
        How often surprising rows have called for another since then.
    misses : float
        Page's cumulative sum of the new rows that were far from their predictions.
    X : ndarray of shape (n, d), or None
        The rows, once they are too many for all to be centres.
    """

    centers: Annotated[Array, Integers("n_given"), NOT_NEGATIVE]
    Y: Annotated[Array, Floats("n_given", "k", finite=False)]  # NaN in a gap
    w: Annotated[Array, Floats("n_given"), NOT_NEGATIVE]
    groups: Annotated[Array | None, Integers("n_given")]
    y_std: Annotated[Array | None, Floats("n_given", "k"), NOT_NEGATIVE]
    n_learnt: Annotated[int, Bounds(at_least=0)]
    n_surprises: Annotated[int, Bounds(at_least=0, below=64)] = 0
    misses: Annotated[float, NOT_NEGATIVE] = 0.0
    X: Annotated[Array | None, Floats("n_given", "n_columns")] = None

    @classmethod
    def of(cls, batch: Batch, centers: Array) -> Self:
        groups = None if batch.groups is None else np.unique(batch.groups, return_inverse=True)[1]
        Y = np.array(batch.y.reshape(len(batch), -1), order="C")
        if batch.gaps is not None:
            Y[batch.gaps] = np.nan
        return cls(centers, Y, batch.w.copy(), groups, batch.y_std, len(batch))

    @classmethod
    def of_training(cls, training: TrainingSet) -> Self | None:
        """Its rows must all be centres. None if they would make a large model larger still."""
        batch, positions = training.batch, training.positions
        if batch is None or positions is None:
            return None
        centers = np.zeros(len(batch), np.intp)
        centers[positions] = training.ids_at(positions)
        return cls.of(batch, centers).unless_too_many()

    def unless_too_many(self) -> Self | None:
        return self if len(self.w) <= thresholds.MOST_EXACT_ROWS else None

    def with_rows(self, batch: Batch, centers: Array) -> Self:
        """Each further row is a group of its own."""
        new, n = self.of(batch, centers), len(batch)
        y_std = None
        if self.y_std is not None or new.y_std is not None:
            y_std = np.vstack(
                [
                    np.zeros_like(each.Y) if each.y_std is None else each.y_std
                    for each in (self, new)
                ]
            )
        groups = self.groups
        return replace(
            self,
            centers=np.append(self.centers, centers),
            Y=np.vstack([self.Y, new.Y]),
            w=np.append(self.w, new.w),
            groups=None if groups is None else np.append(groups, groups.max() + 1 + np.arange(n)),
            y_std=y_std,
            X=None if self.X is None else np.vstack([self.X, dense(batch.X)]),
        )

    def with_scores(self, scores: Array) -> Self:
        """After rows whose errors over their deviations are `scores` (n, k)."""
        shares = (np.abs(scores) > _MISSING_DEVIATIONS).mean(axis=1)
        sums = self.misses + np.cumsum(shares - _USUAL_MISSES)
        return replace(self, misses=float(sums[-1] - min(sums.min(), 0)))

    @property
    def has_multiplied(self) -> bool:
        return len(self.w) >= _GROWTH * self.n_learnt

    def is_surprised(self, scores: Array) -> bool:
        """By the last rows, whose errors over their deviations are `scores` (n, k)."""
        was_flat = not np.ptp(self.Y[: -len(scores)], axis=0).any()
        if was_flat and np.ptp(self.Y, axis=0).any():
            return True
        if not self.n_surprises and np.abs(scores).max() > _SURPRISING_DEVIATIONS:
            return True
        # The limit doubles each time, since learning may not help a model that cannot fit.
        return self.misses > (_FEWEST_MISSES + _MOST_MISSES * len(self.w)) * 2**self.n_surprises

    def as_batch(self, centers: Any, is_single: bool) -> Batch:
        y = self.Y[:, 0] if is_single else self.Y
        X = centers[self.centers] if self.X is None else self.X
        return with_gaps_marked(Batch(X, y, self.w, self.groups, y_std=self.y_std))


def dense(X: Any) -> Array:
    return X.toarray() if sparse.issparse(X) else X
