"""The rule for what is meant to be shared: a compressed model, its graph and the report.

**Nothing in them may be, or reveal, one source. All that they hold rests on at least five.**

A source is a group where the fit had groups. Otherwise it is a row together with its copies and
near copies, as `linkage.py` finds them. What the rule means for each kind of thing:

- A level, a word, a label or a count is kept if five sources have it: `Sources.common`.
- A number, such as a quantile, a knot or an extreme, is a value that five sources have, or the mean
  of five neighbouring ones. The four most extreme sources on each side are left out, since one of
  them could dominate a mean: `Sources.blur`.
- A mean of rows is one of five sources: `Sources.pools`.
- A message quotes no cell and no target: `redacted`.

It is a threshold rule, as statistical offices use, and no formal privacy guarantee.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from eigenfit._common import Array

FEWEST_SOURCES = 5

#: Text in quotes as `repr` writes it, except for the value of an option, as in ``reg='auto'``.
_QUOTED = re.compile(r"""(?<![\w=])(?:'(?:[^'\\]|\\.)*'|"(?=[^"]*')(?:[^"\\]|\\.)*")""")
#: The places where a fit's warnings, in any release, give one row's number.
_STATED_NUMBERS = re.compile(
    r"(?<= target, ).+?(?=, makes up)|(?<=lie between )\S+ and \S+(?=\. )"
    r"|(?<=misses a row by )\S+(?=\. )|(?<= as )\d{4} to \d{4}"
)


@dataclass(frozen=True)
class Sources:
    """Whose each of some rows is.

    Attributes
    ----------
    labels : ndarray of shape (n,)
        Whole numbers from 0, which are equal for the rows of one source.
    fewest : int
        The different labels that a figure must rest on. It is above `FEWEST_SOURCES` where the
        labels only number the rows, and a source is known to have several.
    """

    labels: Array
    fewest: int = FEWEST_SOURCES

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(self.labels[rows], self.fewest)

    @property
    def count(self) -> int:
        return len(np.unique(self.labels))

    @property
    def are_enough(self) -> bool:
        return self.count >= self.fewest

    @property
    def fewest_rows(self) -> int:
        """So many of these rows come from enough sources, whichever rows they are."""
        largest = np.sort(np.unique(self.labels, return_counts=True)[1])[::-1][: self.fewest - 1]
        return max(int(largest.sum()) + 1, self.fewest)

    def common(self, codes: Array, n_codes: int) -> Array:
        """Which of the codes from 0 to `n_codes` - 1 enough sources have. Each row has one."""
        pairs = np.unique(self.labels.astype(np.int64) * n_codes + codes)
        return np.bincount(pairs % max(n_codes, 1), minlength=n_codes) >= self.fewest

    def pools(self, values: Array, fewest_rows: int = 1) -> list[Array]:
        """The rows' positions in order of their values, cut into runs of enough sources."""
        order, ends, seen = np.argsort(values, kind="stable"), [0], set()
        for stop, label in enumerate(self.labels[order].tolist(), 1):
            seen.add(label)
            if len(seen) >= self.fewest and stop - ends[-1] >= fewest_rows:
                ends.append(stop)
                seen = set()
        return np.split(order, ends[1:-1]) if len(ends) > 1 else []

    def shareable(self, values: Array) -> Array:
        """The increasing numbers that may stand for the rows' values. NaN is no value."""
        sources, values = self[~np.isnan(values)], values[~np.isnan(values)]
        if not sources.are_enough:
            return np.empty(0)
        distinct, codes = np.unique(values, return_inverse=True)
        is_common = sources.common(codes, len(distinct))
        low, high = sources._inner_end(values), -sources._inner_end(-values)
        rare = np.flatnonzero(~is_common[codes] & (low <= values) & (values <= high))
        # A source that repeats its value counts once in a mean.
        pairs = sources.labels[rare].astype(np.int64) * len(distinct) + codes[rare]
        rare = rare[np.unique(pairs, return_index=True)[1]]
        pools = sources[rare].pools(rare_values := values[rare])
        means = [_off_centre(rare_values[pool]) for pool in pools]
        shareable = np.union1d(distinct[is_common], means)
        return shareable if len(shareable) else np.array([_off_centre(distinct)])

    def blur(self, values: Array, points: Array | None = None) -> Array:
        """The nearest shareable number to each of the rows' values, or else to each of `points`.

        It is NaN for NaN, and everywhere if too few sources have a value.
        """
        shareable, points = self.shareable(values), values if points is None else points
        if not len(shareable):
            return np.full(np.shape(points), np.nan)
        nearest = np.searchsorted(shareable[:-1] / 2 + shareable[1:] / 2, points)
        return np.where(np.isnan(points), np.nan, shareable[nearest])

    def blur_with_bounds(self, values: Array) -> tuple[Array, tuple[float, float]]:
        """Also a range that holds about all values but the outliers, and tells of none of them.

        Each end lies as far outside the blurred values as the next three pools reach inside.
        """
        ordered = np.sort(blurred := self.blur(values))

        def lower_end(ordered: Array, least: float) -> float:
            n_at_end = np.count_nonzero(ordered == ordered[0])
            inner = ordered[min(4 * int(n_at_end), len(ordered) // 2)]
            return float(ordered[0] - (inner - ordered[0]) * (least < ordered[0]))

        low, high = lower_end(ordered, values.min()), -lower_end(-ordered[::-1], -values.max())
        return blurred, (low, high)

    def _inner_end(self, values: Array) -> float:
        """The least value that enough sources are at or below."""
        order = np.argsort(values, kind="stable")
        firsts = np.unique(self.labels[order], return_index=True)[1]
        return float(values[order[np.sort(firsts)[self.fewest - 1]]])


def _off_centre(values: Array) -> float:
    """A little above their mean, since that of five evenly spaced values is the middle one."""
    return float(values.mean() + np.abs(values - values.mean()).mean() / 17)


def redacted(message: str, names: Iterable[str]) -> str:
    """A fit's warning without cells and targets. Of quoted text, only the columns' `names` stay."""
    kept = {repr(name + ending) for name in names for ending in ("", " text")} | {"'.'", "','"}
    message = _QUOTED.sub(lambda quote: quote[0] if quote[0] in kept else "'…'", message)
    return _STATED_NUMBERS.sub("…", message)
