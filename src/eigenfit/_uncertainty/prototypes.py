"""A few cluster means that say how far a row lies from the training rows, without holding any."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy.cluster.vq import vq
from sklearn.model_selection import TimeSeriesSplit

from eigenfit._common import Array
from eigenfit._data.disclosure import FEWEST_SOURCES
from eigenfit._input.batch import Batch
from eigenfit._state import NOT_EMPTY, Bounds, Floats, Integers, Stored

_MOST_CENTERS, MOST_COLUMNS, _MOST_ROWS = 96, 48, 3000
_ROWS_PER_CENTER, _SMALLEST_CLUSTER, _STEPS = 10, 4, 4
_SHRINKAGE = 0.05
_SAMPLED_ROWS, _FOLDS, _ENOUGH_TESTS = 10_000, 10, 1000


@dataclass
class Prototypes(Stored):
    """`centers` (n_centers, p) lie in the space of ``Z[:, columns] @ matrix``."""

    columns: Annotated[Array, Integers("p"), NOT_EMPTY, Bounds(at_least=0, below="width")]
    matrix: Annotated[Array, Floats("p", "p")]
    centers: Annotated[Array, Floats(None, "p"), NOT_EMPTY]

    @classmethod
    def fit(cls, Z: Array, scales: Array, whiten: bool, sources: Array | None = None) -> Self:
        """Cluster rows in random order by k-means, on the columns of largest `scales` (d,).

        With `whiten`, distances are Mahalanobis's, for the covariance within the clusters. With
        the rows' `sources` (n,), each centre is a mean over enough of them to be shared.
        """
        columns = np.argsort(-scales, kind="stable")[:MOST_COLUMNS]
        columns = columns[: max(1, np.count_nonzero(scales))]
        points, matrix = Z[:_MOST_ROWS, columns] * scales[columns], np.diag(scales[columns])
        if sources is None:
            # Without copies, so that no mean is a row.
            points = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
            centers = _cluster(points, _SMALLEST_CLUSTER)
        else:
            means = pd.DataFrame(points).groupby(sources[:_MOST_ROWS], sort=False).mean()
            centers = _cluster(means.to_numpy(), FEWEST_SOURCES)
        if whiten:
            within = points - centers[_nearest(points, centers)[0]]
            variances, axes = np.linalg.eigh(within.T @ within / len(within))
            floor = (_SHRINKAGE + len(columns) / len(within)) * variances.mean() + 1e-6
            axes = axes / np.sqrt(variances + floor)
            matrix, centers = matrix @ axes, centers @ axes
        return cls(columns, matrix, np.ascontiguousarray(centers))

    def __call__(self, Z: Array) -> Array:
        """The distance (n, 1) to the nearest."""
        return _nearest(Z[:, self.columns] @ self.matrix, self.centers)[1][:, None]


def _nearest(points: Array, centers: Array) -> tuple[Array, Array]:
    """Each point's centre and distance. Moving the origin keeps the digits of large numbers."""
    return vq(points - centers[0], centers - centers[0], check_finite=False)


def _cluster(points: Array, smallest: int) -> Array:
    """Means by k-means, each of at least `smallest` points if there are so many."""
    centers = points[: np.clip(len(points) // _ROWS_PER_CENTER, 1, _MOST_CENTERS)]
    for _ in range(_STEPS):
        labels = _nearest(points, centers)[0]
        sizes = np.bincount(labels)
        kept = sizes >= min(smallest, sizes.max())
        sums = np.transpose([np.bincount(labels, column) for column in points.T])
        centers = sums[kept] / sizes[kept, None]
    return centers


@dataclass(frozen=True)
class RowSample:
    """A sample of the encoded training rows, in random order.

    Attributes
    ----------
    Z : ndarray of shape (n, d)
    units : ndarray of shape (n,)
        Numbers for the rows, or for their groups.
    is_clock : ndarray of shape (d,)
        Which columns rise down a table that is validated on later rows. They will go on rising.
    unblurred : ndarray of shape (n, d) or None
        For a model that is to be shared, Z is blurred, and these are the rows to test with.
    """

    Z: Array
    units: Array
    is_clock: Array
    unblurred: Array | None = None

    @classmethod
    def of(cls, data: Batch, cv: Any, seed: int) -> Self:
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(data.w))[:_SAMPLED_ROWS]
        Z, units = data.X, np.arange(len(rows))
        if data.groups is not None:
            labels = np.unique(data.groups[rows], return_inverse=True)[1]
            units = labels if labels.any() else units
        is_clock = np.zeros(Z.shape[1], bool)
        if isinstance(cv, TimeSeriesSplit):
            is_clock = (Z[1:] >= Z[:-1]).all(axis=0) & (Z[-1] > Z[0])
        return cls(Z[rows], units, is_clock)

    @classmethod
    def for_sharing(cls, blurred: Array, rows: Array, sources: Array, is_clock: Array) -> Self:
        """From rows in random order, and labels of their sources."""
        # Each source's first row comes first, so that even a part of the sample has many sources.
        turns = pd.Series(sources).groupby(sources).cumcount().to_numpy()
        first = np.argsort(turns, kind="stable")[:_SAMPLED_ROWS]
        return cls(blurred[first], pd.factorize(sources[first])[0], is_clock, rows[first])

    def prototypes(self, scales: Array, whiten: bool) -> Prototypes:
        sources = None if self.unblurred is None else self.units
        return Prototypes.fit(self.Z, scales, whiten, sources)

    @property
    def tested_units(self) -> Array:
        """The units in the order in which `splits` tests their rows."""
        return self.units[np.argsort(self.units % _FOLDS, kind="stable")]

    def splits(self) -> Iterator[tuple[Self, Array]]:
        """A sample to train on and rows to test with, until there are enough tests."""
        n_tested, tests = 0, self.Z if self.unblurred is None else self.unblurred
        for fold in range(min(_FOLDS, self.units.max() + 1) if self.units.any() else 0):
            is_test = self.units % _FOLDS == fold
            unblurred = None if self.unblurred is None else self.unblurred[~is_test]
            train = replace(
                self, Z=self.Z[~is_test], units=self.units[~is_test], unblurred=unblurred
            )
            yield train, tests[is_test]
            if (n_tested := n_tested + int(is_test.sum())) >= _ENOUGH_TESTS:
                return
