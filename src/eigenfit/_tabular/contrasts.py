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
from eigenfit._tabular.crosses import Crosses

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
    crosses : Crosses or None
        What pairs of categories give. Their columns follow those of the numbers.
    """

    pairs: Annotated[Array, Integers(2, "n_pairs"), Bounds(at_least=0, below="width")]
    is_relative: Annotated[Array, Shape("n_pairs")]
    first: Annotated[Array, Floats(4, "n_pairs", finite=False)]
    second: Annotated[Array, Floats(4, "n_pairs", finite=False)]
    result: Annotated[Array, Floats(4, "n_pairs", finite=False)]
    crosses: Crosses | None = None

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

        raw = for_pairs(pairs)._raw(slice(None), Z[:, pairs[0]], Z[:, pairs[1]])
        results = [NumberCoding.fit(values, np.ones(len(Z))) for values in raw.T]
        # One that varies only by rounding comes of a column that is given twice.
        varies = [len(np.unique(r.grid.astype(np.float32))) > 1 and r.spread > 0 for r in results]
        contrasts = for_pairs(pairs[:, varies])
        contrasts.result = stack([r for r, v in zip(results, varies, strict=True) if v])
        return contrasts

    @property
    def all_pairs(self) -> Array:
        """Those of numbers, and then those of categories."""
        return self.pairs if self.crosses is None else np.hstack([self.pairs, self.crosses.pairs])

    @property
    def n_pairs(self) -> int:
        return self.all_pairs.shape[1]

    def beside(self, Z: Array, are_training_rows: bool = False) -> Array:
        """The encoded rows, followed by their standardised contrasts."""
        if not self.n_pairs:
            return Z
        first, second = (Z[:, side] for side in self.all_pairs)
        return np.hstack(
            [Z, self.values(np.arange(self.n_pairs), first, second, are_training_rows)]
        )

    def values(
        self, which: Array, first: Array, second: Array, are_training_rows: bool = False
    ) -> Array:
        """The contrasts with these increasing numbers, from their columns (n, len(which))."""
        n, parts = int(np.count_nonzero(which < self.pairs.shape[1])), []
        if n:
            raw = self._raw(which[:n], first[:, :n], second[:, :n])
            parts.append(coding_of(self.result[:, which[:n]]).standardise(raw))
        if self.crosses and n < len(which):
            codes = which[n:] - self.pairs.shape[1], first[:, n:], second[:, n:]
            parts.append(self.crosses.values(*codes, are_training_rows))
        return np.hstack(parts)

    def _raw(self, which: Array | slice, first: Array, second: Array) -> Array:
        of_first, of_second = coding_of(self.first[:, which]), coding_of(self.second[:, which])
        a, b = of_first.restore(first), of_second.restore(second)
        sizes = np.abs(a) + np.abs(b) + 1e-300
        rounding = 1e-13 * (sizes + of_first.spread + of_second.spread)
        differences = np.where(np.abs(a - b) > rounding, a - b, 0)
        return differences / np.where(self.is_relative[which], sizes, 1)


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
