"""How unlike the training rows a row is. No training row is kept.

A row can be unusual by one rare value, or by a rare combination of common ones. Each measure is put
on the scale that it has for held-out rows, and the larger of the two is ranked among theirs.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from eigenfit._columns import TableEncoder, count_codes
from eigenfit._common import Array
from eigenfit._data.disclosure import Sources
from eigenfit._options import option
from eigenfit._state import POSITIVE, SORTED, Floats, Stored
from eigenfit._uncertainty.margins import Margins
from eigenfit._uncertainty.prototypes import MOST_COLUMNS, Prototypes, RowSample

MOST_MARGINS, _MOST_RANKS = 256, 500
#: A novelty, and a tail's share, that most of even a few training-like rows never reach by chance.
_UNUSUAL, _RARE, _FEWEST_RANKS = 0.97, 0.02, 40
FEWEST_JUDGED_ROWS, _MOST_JUDGED_ROWS = 10, 128


@dataclass
class Novelty(Stored):
    """The two measures, and how held-out rows fared on them.

    Attributes
    ----------
    typical, spreads : ndarray of shape (2,)
        Each measure's median, and how far its 95th percentile is above that.
    ranks : ndarray of shape (n_ranks,)
        Evenly spaced quantiles of the larger measure.
    """

    margins: Margins
    prototypes: Prototypes
    typical: Annotated[Array, Floats(2)]
    spreads: Annotated[Array, Floats(2), POSITIVE]
    ranks: Annotated[Array, Floats(None), SORTED]

    @classmethod
    def fit(cls, sample: RowSample, encoder: TableEncoder, importances: Array) -> "Novelty":
        """The importances only choose among the columns of a wide table."""
        sources, n_codes = encoder.sources, count_codes(encoder)
        order = np.argsort(-(importances[sources] / np.bincount(sources)[sources]), kind="stable")
        # A level's score adds nothing to its code, and is arbitrary for a new level.
        is_score = np.isin(sources, sources[n_codes > 0]) & (n_codes == 0)
        order = order[~(sample.is_clock | is_score)[order]]
        is_number = np.zeros(len(sources))
        is_number[order[n_codes[order] == 0][:MOST_COLUMNS]] = 1

        def fitted(rows: RowSample) -> Novelty:
            margins = Margins.fit(rows.Z, order[:MOST_MARGINS], n_codes)
            prototypes = rows.prototypes(is_number, whiten=True)
            return cls(margins, prototypes, np.zeros(2), np.ones(2), np.empty(0))

        novelty = fitted(sample)
        if tests := [fitted(train)._measures(test) for train, test in sample.splits()]:
            measures = np.concatenate(tests)
            novelty.typical, high = np.quantile(measures, [0.5, 0.95], axis=0)
            novelty.spreads = np.maximum(high - novelty.typical, 0.1 * novelty.typical + 1e-6)
            larger = ((measures - novelty.typical) / novelty.spreads).max(axis=1)
            if sample.unblurred is not None:
                # The largest measure could be traced back to the most extreme cell.
                blurred = Sources(sample.tested_units[: len(larger)]).blur(larger)
                larger = np.nan_to_num(blurred, nan=larger.mean())
            levels = np.linspace(0, 1, min(len(larger), _MOST_RANKS))
            novelty.ranks = np.quantile(larger, levels, method="nearest")
        return novelty

    def __call__(self, Z: Array) -> Array:
        """Shape (n,), from 0 to 1."""
        # The margin keeps rounding from breaking a tie with a held-out row.
        below = np.searchsorted(self.ranks, self._measures(Z).max(axis=1) - 1e-9)
        return below / max(len(self.ranks), 1)

    def count_unusual(self, Z: Array, encoder: TableEncoder) -> Counter[str | None]:
        """The rows with a rare value, by column, and under None those that are unusual as a whole.

        In another unit, a column may shrink into its own tail, where no single row is unusual.
        """
        if len(self.ranks) < _FEWEST_RANKS:
            return Counter()
        counts: Counter[str | None] = Counter({None: int((self(Z) > _UNUSUAL).sum())})
        n_rare = (self.margins(Z) > -np.log(_RARE)).sum(axis=0)
        for j, count in zip(encoder.sources[self.margins.columns], n_rare.tolist(), strict=True):
            name = encoder.columns[j].name
            counts[name] = max(counts[name], count)
        return counts

    def _measures(self, Z: Array) -> Array:
        both = np.column_stack([self.margins(Z).max(axis=1, initial=0), self.prototypes(Z)])
        return (both - self.typical) / self.spreads


def judged_rows(n: int) -> Array:
    """The positions of rows that stand for a batch. Even steps could follow a cycle in it."""
    if n <= _MOST_JUDGED_ROWS:
        return np.arange(n)
    return np.sort(np.random.default_rng(0).choice(n, _MOST_JUDGED_ROWS, replace=False))


def complaint(
    counts: Counter[str | None], n_rows: int, encoder: TableEncoder, told: Iterable[str] = ()
) -> str:
    """What to say of a batch with these counts of unusual rows, if anything.

    `told` are columns whose values have been pointed out already.
    """
    most = [name for name, count in counts.most_common() if 2 * count > n_rows]
    if n_rows < FEWEST_JUDGED_ROWS or not most:
        return ""
    # New levels and words have a warning of their own, and a batch may well be of one rare level.
    labels = ("category", "boolean", "text")
    told = {*told, *(name for name, kind in encoder.kinds.items() if kind in labels)}
    if names := [name for name in most if name is not None and name not in told]:
        listed = ", ".join(map(repr, names[:3])) + f" and {len(names) - 3} more" * (len(names) > 3)
        cause, remedy = f"their values of {listed} were rare or absent there", "Check the units"
        if {encoder.kinds[name] for name in names} == {"date"}:
            remedy = f"To forecast, fit with {option('cv=TimeSeriesSplit()')}"
    elif most == [None]:
        cause, remedy = "their values are unusual, or combine in unusual ways", "Check the columns"
    else:
        return ""
    return f"Most rows are unlike the training rows: {cause}. {remedy}, or expect larger errors."
