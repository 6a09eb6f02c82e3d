"""How often two categories' levels occur together.

Where a category has thousands of levels, few rows share any pair of them, so no model can learn an
effect for each pair. Yet whether a pair is usual at all often matters: a product that this customer
seldom buys, or a resource that this team never asks for.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Annotated, Self

import numpy as np

from eigenfit._common import Array
from eigenfit._state import INCREASING, NOT_EMPTY, Bounds, Floats, Integers, Stored

_RARE = 500  # A level is rare if fewer than one in so many rows have it.
_MOST_CROSSED_COLUMNS, _LEAST_GROWTH = 12, 1.1
_KEY_BASE = 2**16  # It exceeds any code.


def has_rare_levels(codes: Array) -> bool:
    """Whether a typical row has a rare level, for one category's codes."""
    codes = codes.astype(np.intp)
    return bool(np.median(np.bincount(codes)[codes]) < len(codes) / _RARE)


@dataclass
class Crosses(Stored):
    """For pairs of encoded columns, the standardised log count of a row's pair of codes.

    A row counts itself, and the training rows besides.

    Attributes
    ----------
    keys, counts : ndarray of shape (n_keys,)
        Those of all pairs of codes in the training rows.
    """

    pairs: Annotated[Array, Integers(2, "n_crosses"), Bounds(at_least=0, below="width")]
    keys: Annotated[Array, Integers("n_keys"), NOT_EMPTY, INCREASING]
    counts: Annotated[Array, Integers("n_keys"), Bounds(at_least=1)]
    mean: Annotated[Array, Floats("n_crosses")]
    deviation: Annotated[Array, Floats("n_crosses"), Bounds(above=0)]

    @classmethod
    def fit(cls, Z: Array, n_codes: Array, most: int) -> Self | None:
        """Of each category that has rare levels, with those that it does not determine."""
        by_size = np.argsort(-n_codes, kind="stable")[:_MOST_CROSSED_COLUMNS]
        categories = by_size[n_codes[by_size] > 0]
        is_rare = {j: has_rare_levels(Z[:, j]) for j in categories}
        pairs: list[tuple[int, int]] = []
        tables, logs = [], []
        for first, second in combinations(categories, 2):
            if len(pairs) >= most or not (is_rare[first] or is_rare[second]):
                continue
            keys = pair_keys(len(pairs), Z[:, first], Z[:, second])
            distinct, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
            if len(distinct) > _LEAST_GROWTH * n_codes[first] and np.ptp(counts):
                pairs.append((first, second))
                tables.append([distinct, counts])
                logs.append(np.log(counts[which]))
        if not pairs:
            return None
        keys, counts = np.hstack(tables)
        return cls(np.array(pairs).T.copy(), keys, counts, np.mean(logs, 1), np.std(logs, 1))

    def values(self, which: Array, first: Array, second: Array, are_counted: bool = False) -> Array:
        """Shape (n, len(which)), from the codes of those pairs.

        With `are_counted` the rows are training rows, which the counts include already.
        """
        counts = self._counts_at(pair_keys(which, first, second)) + (1.0 - are_counted)
        return (np.log(np.maximum(counts, 1.0)) - self.mean[which]) / self.deviation[which]

    def _counts_at(self, keys: Array) -> Array:
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.counts[places], 0.0)


def pair_keys(number: Array | int, first: Array, second: Array) -> Array:
    return ((1.0 * number * _KEY_BASE + first) * _KEY_BASE + second).astype(np.int64)
