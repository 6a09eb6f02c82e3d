"""Made-up rows that resemble the known ones, for the full model to label.

A small model that saw only the training rows would learn no more than they can teach it directly.
"""

import numpy as np
from scipy.spatial import KDTree

from eigenfit._auto.repeats import row_keys
from eigenfit._columns import TableEncoder, count_codes
from eigenfit._columns.codings import CategoryCoding, signs
from eigenfit._common import Array

_NEIGHBORS, _AXES = 8, 16
_MOST_DISCRETE_VALUES = 12
_SHARE_BETWEEN = 0.45
_UNSEEN = 0.02  # the least chance of a new level in a far row


class Variation:
    """Of the encoded rows (m, width), given the `relevance` (width,) of their columns.

    Attributes
    ----------
    repeat_share : float
        The chance that a new row equals a known one.
    """

    def __init__(self, rows: Array, encoder: TableEncoder, relevance: Array) -> None:
        self._rows, self._sources = rows, encoder.sources
        self._random = np.random.default_rng(0)
        _, which, sizes = np.unique(row_keys(rows), return_inverse=True, return_counts=True)
        self._repeated = np.flatnonzero(sizes[which] > 1)
        self.repeat_share = len(self._repeated) / len(rows)
        codings = [column.coding for column in encoder.columns]
        self._is_level = np.array([isinstance(coding, CategoryCoding) for coding in codings])
        self._lone = np.array([getattr(coding, "lone_share", 0.0) for coding in codings])
        counts = np.count_nonzero(np.diff(np.sort(rows[:2000], axis=0), axis=0), axis=0)
        self._is_continuous = (counts >= _MOST_DISCRETE_VALUES) & ~self._is_level[self._sources]
        self._neighbors = _neighbors(rows, count_codes(encoder) > 0, relevance**0.25)

    def sample(self, n: int) -> Array:
        """Rows (n, width) as a new sample might hold them."""
        repeats = self._random.choice(self._repeated, int(self.repeat_share * n))
        return self._random.permutation(
            np.vstack([self._rows[repeats], self.close(n - len(repeats))])
        )

    def close(self, n: int) -> Array:
        """Rows near the known ones."""
        count = int(n * _SHARE_BETWEEN)
        rows = np.vstack([self._between(count), self._crossed(n - count)])
        return rows[self._random.permutation(n)]

    def far(self, n: int) -> Array:
        """Rows with some cells of unrelated ones, or with a level that is new."""
        base, other = (self._rows[self._random.integers(len(self._rows), size=n)] for _ in range(2))
        rows = np.where(self._cells(n, 0.0, 0.5), other, base)
        is_new = self._is_level & (self._random.random((n, len(self._lone))) < _UNSEEN + self._lone)
        return np.where(is_new[:, self._sources], 0, rows)

    def _family(self, n: int) -> list[Array]:
        """Some rows, and two neighbours of each."""
        base = self._random.integers(len(self._rows), size=n)
        ranks = self._random.integers(self._neighbors.shape[1], size=(2, n))
        return [self._rows[which] for which in (base, *self._neighbors[base, ranks])]

    def _cells(self, n: int, least: float, most: float) -> Array:
        """A mask (n, width) of whole raw columns, at a rate of its own in each row."""
        rates = self._random.uniform(least, most, (n, 1))
        return (self._random.random((n, len(self._is_level))) < rates)[:, self._sources]

    def _between(self, n: int) -> Array:
        """Numbers move together, which keeps the relations between them."""
        base, first, second = self._family(n)
        a, b = self._random.uniform(-0.3, 0.5, (2, n, 1))
        moved = base + a * (first - base) + b * (second - base)
        return np.where(self._is_continuous, moved, np.where(self._cells(n, 0.1, 0.5), first, base))

    def _crossed(self, n: int) -> Array:
        base, first, second = self._family(n)
        rows = np.where(self._cells(n, 0.1, 0.5), first, base)
        return np.where(self._cells(n, 0.0, 0.3), second, rows)


def _neighbors(rows: Array, is_code: Array, scales: Array) -> Array:
    """The positions (m, n_neighbors) of close rows, found roughly along the leading axes."""
    levels = [s * signs(rows[:, j].astype(np.intp), 12) for j, s in enumerate(scales) if is_code[j]]
    points = np.hstack([rows[:, ~is_code] * scales[~is_code], *levels])
    if points.shape[1] > _AXES:
        some = points[:1000] - points[:1000].mean(axis=0)
        points = points @ np.linalg.svd(some, full_matrices=False)[2][:_AXES].T
    ranks = np.arange(1 + (len(rows) > 1), min(_NEIGHBORS + 1, len(rows)) + 1)
    return KDTree(points).query(points, ranks, eps=1.0)[1]
