"""Differences between columns that move together.

Where two columns nearly agree, what matters is often how they differ: a margin, a duration, rooms
per household. That is a tiny share of either's spread, so a kernel on the two cannot see it.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from eigenfit._columns import EncodedColumn
from eigenfit._columns.codings import DateCoding, NumberCoding
from eigenfit._common import Array
from eigenfit._state import Bounds, Floats, Integers, Shape, Stored

_LEAST_CORRELATION, _MOST_PER_COLUMN = 0.7, 3
_FEWEST_VALUES, _MOST_COLUMNS, _MOST_ROWS = 10, 1000, 2000


@dataclass
class Contrasts(Stored):
    """Each pair's difference in its raw units, or over its sum where both are always positive.

    Attributes
    ----------
    pairs : ndarray of shape (2, n_pairs)
        Positions of encoded columns.
    first, second, result : ndarray of shape (4, n_pairs)
        The median, spread, mean and std of a `NumberCoding` for each pair.
    """

    pairs: Annotated[Array, Integers(2, "n_pairs"), Bounds(at_least=0, below="width")]
    is_relative: Annotated[Array, Shape("n_pairs")]
    first: Annotated[Array, Floats(4, "n_pairs", finite=False)]
    second: Annotated[Array, Floats(4, "n_pairs", finite=False)]
    result: Annotated[Array, Floats(4, "n_pairs", finite=False)]

    @classmethod
    def fit(cls, Z: Array, columns: list[EncodedColumn], most: int) -> "Contrasts":
        """The most correlated pairs first, from encoded rows in random order."""
        Z = Z[:_MOST_ROWS]
        by_position = {
            c.start: c.coding.trend if isinstance(c.coding, DateCoding) else c.coding
            for c in columns
            if c.coding
        }
        codings = {
            j: coding
            for j, coding in by_position.items()
            if isinstance(coding, NumberCoding) and len(coding.grid) > _FEWEST_VALUES
        }
        pairs = _correlated(Z, np.array(list(codings), np.intp), most)

        def for_pairs(pairs: Array) -> Contrasts:
            first, second = (stack([codings[j] for j in side]) for side in pairs)
            lowest = [
                coding_of(c).restore(Z[:, j].min(axis=0)) / coding_of(c).spread
                for c, j in zip((first, second), pairs, strict=True)
            ]
            return cls(pairs, np.minimum(*lowest) > 1e-9, first, second, stack([]))

        results = [NumberCoding.fit(v, np.ones(len(Z))) for v in for_pairs(pairs)._raw(Z).T]
        # One that varies only by rounding comes of a column that is given twice.
        varies = [len(np.unique(r.grid.astype(np.float32))) > 1 and r.spread > 0 for r in results]
        contrasts = for_pairs(pairs[:, varies])
        contrasts.result = stack([r for r, v in zip(results, varies, strict=True) if v])
        return contrasts

    @property
    def n_pairs(self) -> int:
        return self.pairs.shape[1]

    def beside(self, Z: Array) -> Array:
        """The encoded rows, followed by their standardised contrasts."""
        if not self.pairs.size:
            return Z
        return np.hstack([Z, coding_of(self.result).standardise(self._raw(Z))])

    def _raw(self, Z: Array) -> Array:
        first, second = coding_of(self.first), coding_of(self.second)
        a, b = first.restore(Z[:, self.pairs[0]]), second.restore(Z[:, self.pairs[1]])
        sizes = np.abs(a) + np.abs(b) + 1e-300
        rounding = 1e-13 * (sizes + first.spread + second.spread)
        return np.where(np.abs(a - b) > rounding, a - b, 0) / np.where(self.is_relative, sizes, 1)


def stack(codings: list[NumberCoding]) -> Array:
    return np.reshape([(c.median, c.spread, c.mean, c.std) for c in codings], (-1, 4)).T.copy()


def coding_of(stacked: Array) -> NumberCoding:
    """One that standardises and restores all the pairs' columns at once."""
    median, spread, mean, std = stacked
    return NumberCoding(median, spread, mean, std, False, np.empty(0))


def _correlated(Z: Array, candidates: Array, most: int) -> Array:
    if not most or not 2 <= len(candidates) <= _MOST_COLUMNS:
        return np.empty((2, 0), np.intp)
    centred = Z[:, candidates] - Z[:, candidates].mean(axis=0)
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
    correlations = np.tril(centred.T @ centred, -1)
    pairs = np.array(np.nonzero(correlations > _LEAST_CORRELATION))
    best = np.argsort(-correlations[tuple(pairs)].round(9), kind="stable")
    return candidates[pairs[:, best[: min(most, _MOST_PER_COLUMN * len(candidates))]]]
