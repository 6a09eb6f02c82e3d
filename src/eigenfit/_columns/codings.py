"""How one column of numbers, dates or categories becomes encoded columns.

Every statistic here is a function of shares of the total weight. So whole-number weights act as
repeated rows, and neither the order of the rows nor the scale of the weights matters.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from hashlib import shake_128
from typing import Annotated, Self

import numpy as np
from numpy.typing import ArrayLike

from eigenfit._cells.names import MAYBE_MISSING, category_key, spelling
from eigenfit._cells.parsing import DAY
from eigenfit._columns.values import Categories, values_of
from eigenfit._common import EPS, Array
from eigenfit._state import Bounds, Floats, Gives, NotKept, Sizes, Stored, require

#: The total variance of a text or an embedding: it counts for as much as this many numbers.
BLOCK_VARIANCE = 8.0
_GRID = np.linspace(0.02, 0.98, 25)
_MAX_LEVELS = 20_000
_FEWEST_SIGNS, _MOST_SIGNS = 16, 48
#: Among fewer levels, how common one is says nothing that its code does not.
_FEWEST_COUNTED_LEVELS = 20
#: Neighbours in an order should count as close, though their other columns differ.
_ORDER_WEIGHT = 3.0
#: What may be a date, a duration or a fraction.
_VALUE = re.compile(r"\d[-/.: ]\w|^[a-z]{3,9}[- ]\d")
#: Seconds in each cycle, and the number of them that the data must span.
_CYCLES = {"time of day": (DAY, 2), "weekday": (7 * DAY, 2), "season": (365.2425 * DAY, 1.5)}


def quantiles(ordered: Array, weights: Array, levels: Array | float) -> tuple[Array, Array]:
    """The lower and upper weighted quantiles of sorted values."""
    share = np.cumsum(weights)
    share /= share[-1]
    # The margin keeps rounding in the sum from deciding an exact tie.
    lower, upper = (np.searchsorted(share, levels + margin) for margin in (-1e-10, 1e-10))
    return ordered[lower], ordered[upper]


@dataclass
class NumberCoding(Stored):
    """asinh((x - median) / spread), standardised, and a 0/1 column if training had gaps."""

    median: float
    spread: float  # Zero if the values do not vary, which leaves only the 0/1 column.
    mean: float
    std: float
    has_missing: bool
    grid: Array  # Typical values, ascending.

    @classmethod
    def fit(cls, values: Array, weights: Array) -> Self:
        present = np.flatnonzero(~np.isnan(values))
        if not len(present):
            return cls(0.0, 0.0, 0.0, 1.0, False, np.empty(0))
        order = present[np.argsort(values[present])]
        x, w = values[order], weights[order] / weights[order].sum()
        lower, upper = quantiles(x, w, 0.5)
        median, grid = float(lower / 2 + upper / 2), np.unique(quantiles(x, w, _GRID)[0])
        has_missing = len(x) < len(values)
        if x[-1] / 2 - x[0] / 2 <= 2 * EPS * abs(median):
            return cls(median, 0.0, 0.0, 1.0, has_missing, grid)

        # The mean deviation, capped so that one absurd value cannot flatten all the others.
        deviation = np.abs(x - median)
        moved = np.argsort(deviation)[np.count_nonzero(deviation == 0) :]
        cap = 20 * float(quantiles(deviation[moved], w[moved], 0.9)[0])
        spread = float(w @ np.minimum(deviation, cap))
        squashed = _squash(x, median, spread)
        mean = float(w @ squashed)
        std = float(np.sqrt(w @ (squashed - mean) ** 2))
        return cls(median, spread, mean, std, has_missing, grid if len(grid) > 1 else x[[0, -1]])

    @property
    def width(self) -> int:
        return (self.spread > 0) + self.has_missing

    def encode(self, values: Array, out: Array) -> None:
        """Fill `out`, zeros of shape (n, width)."""
        missing = np.isnan(values)
        if self.spread > 0:
            out[:, 0] = self.standardise(np.where(missing, self.median, values))
        if self.has_missing:
            out[:, -1] = missing

    def standardise(self, values: Array) -> Array:
        return (_squash(values, self.median, self.spread) - self.mean) / self.std

    def restore(self, encoded: Array) -> Array:
        """Undo `standardise`."""
        return self.median + self.spread * np.sinh(encoded * self.std + self.mean)


def _squash(values: Array, median: float, spread: float) -> Array:
    limit = 1e30 * spread  # Keeps the quotient finite for placeholders such as 1e308.
    return np.arcsinh(np.maximum(np.minimum(values - median, limit), -limit) / spread)


@dataclass
class DateCoding(Stored):
    """The trend as a number, and a sine and cosine for each cycle that the dates cover."""

    trend: NumberCoding
    cycles: list[str]

    @classmethod
    def fit(cls, seconds: Array, weights: Array) -> Self:
        present = seconds[~np.isnan(seconds)]
        span = np.ptp(present) if len(present) else 0.0
        days = np.unique(present // DAY)
        varies = {
            # Daylight saving alone shifts a daily reading by one hour.
            "time of day": len(np.unique(present % DAY // 3600)) > 2,
            # The weekday of monthly or yearly dates is noise.
            "weekday": len(np.unique(days % 7)) > 1 and np.diff(days).min() < 7,
            "season": len(np.unique(days.astype("M8[D]").astype("M8[M]").astype(int) % 12)) > 1,
        }
        cycles = [c for c, (period, n) in _CYCLES.items() if span >= n * period and varies[c]]
        return cls(NumberCoding.fit(seconds, weights), cycles)

    @property
    def width(self) -> int:
        return self.trend.width + 2 * len(self.cycles)

    def encode(self, seconds: Array, out: Array) -> None:
        """Fill `out`, zeros of shape (n, width)."""
        self.trend.encode(seconds, out[:, : self.trend.width])
        if self.cycles:
            out[:, self.trend.width :] = self.on_circles(seconds)

    def on_circles(
        self, seconds: Array, sine: Callable = np.sin, cosine: Callable = np.cos
    ) -> Array:
        """A sine and a cosine for each cycle. A missing date is at each circle's centre."""
        coordinates = []
        for cycle in self.cycles:
            period = _CYCLES[cycle][0]
            angle = 2 * np.pi * (seconds % period) / period
            coordinates += [sine(angle), cosine(angle)]
        return np.where(np.isfinite(seconds)[:, None], np.column_stack(coordinates), 0.0)


@dataclass
class CategoryCoding(Stored):
    """A code for each level, for kernels that compare codes. For any other model, a 0/1 column
    for each level or, if there are too many, a fixed pattern of signs for each.

    None of it depends on the target, which would leak into the held-out error. Every spelling in
    training is a level, since "mS" need not mean "MS". A new spelling takes the commonest level
    that shares its key.
    """

    levels: Annotated[
        dict[str, int], Gives(n_keys=len)
    ]  # Rank by weight, for each category key. "" is the missing value.
    variants: Annotated[
        dict[str, int], Gives(n_variants=len)
    ]  # The same for spellings whose key a commoner level has taken.
    labels: list[str]  # The spellings of the commonest levels.
    n_levels: int
    n_indicators: Annotated[int, Bounds(at_least=0, at_most="n_keys + n_variants")]
    n_signs: Annotated[int, Bounds(at_least=0, at_most=1024)] = 0
    # By rank, with a last zero for unseen levels: the place in the order, or else how common it is.
    scores: Annotated[Array | None, Floats("n_keys + n_variants + 1")] = None
    lone_share: float = 0.0  # Of rows alone in their level: the chance of an unseen level.
    has_code: bool = False  # If so, the first column is the rank plus 1, and 0 for unseen levels.
    # Cells that differ from their keys, for an exported graph.
    spellings: list[str] | NotKept = field(default_factory=list)

    def _check_state(self, sizes: Sizes) -> None:
        ranks = sorted([*self.levels.values(), *self.variants.values()])
        require(ranks == list(range(len(ranks))), "levels")

    @classmethod
    def fit(cls, cells: Categories, weights: Array, cap: int | None) -> Self:
        """`cap` is the most 0/1 columns to make. None asks for a code."""
        shares = np.bincount(cells.codes, weights / weights.sum(), len(cells.keys)).tolist()
        share: dict[tuple[str, str], float] = defaultdict(float)
        for key, text, part in zip(cells.keys, cells.texts, shares, strict=True):
            if key or part:
                share[key, spelling(text) if key else "(missing)"] += part
        ranked = sorted(share, key=lambda level: (-round(share[level], 12), level))[:_MAX_LEVELS]
        levels: dict[str, int] = {}
        variants = {}
        for rank, (key, text) in enumerate(ranked):
            if levels.setdefault(key, rank) != rank:
                variants[text] = rank
        sizes = np.array([share[level] for level in ranked])
        n_levels = int(np.count_nonzero(list(share.values())))
        labels = [text for _, text in ranked[: min(n_levels, 12)]]
        coding = cls(levels, variants, labels, n_levels, n_levels)
        written = zip(cells.keys, cells.texts, strict=True)
        coding.spellings = sorted({text for key, text in written if key in levels and text != key})
        coding.lone_share = float(np.mean(np.bincount(cells.codes)[cells.codes] == 1))
        commonness = _standardised(np.log(np.maximum(sizes.round(12), 1e-12)), sizes)
        if cap is None:
            coding.n_indicators, coding.has_code = 0, len(ranked) > 2
            if not coding.has_code:  # A number tells two levels apart.
                coding.scores = _standardised(np.arange(len(ranked)), sizes)
            elif n_levels >= _FEWEST_COUNTED_LEVELS:
                coding.scores = commonness
        elif n_levels > cap:
            coding.n_indicators, coding.n_signs = 0, min(max(cap, _FEWEST_SIGNS), _MOST_SIGNS)
            coding.scores = commonness
        if cells.ordered and len(ranked) > 2:
            places = {level: i for i, level in enumerate(level for level in share if level[0])}
            in_order = _standardised([places.get(level, np.nan) for level in ranked], sizes)
            coding.scores = _ORDER_WEIGHT * in_order
        return coding

    @property
    def width(self) -> int:
        return self.has_code + self.n_indicators + self.n_signs + (self.scores is not None)

    def add_spellings(self, texts: Iterable[str]) -> None:
        """Keep cells of training that a file's reader had already merged with an alike label."""
        known = (text for text in texts if category_key(text) in self.levels)
        self.spellings = sorted({*self.spellings, *known})

    def ranks(self, cells: Categories) -> Array:
        """The rank of each row's level, or -1 if it is unseen."""
        missing = self.levels.get("", -1)
        ranks = [self.levels.get(k, missing if k in MAYBE_MISSING else -1) for k in cells.keys]
        if self.variants:
            ranks = list(map(self.variants.get, map(spelling, cells.texts), ranks))
        # A date or a float32 is spelled in many ways, which depend on the type that holds it.
        unseen = [i for i, k in enumerate(cells.keys) if ranks[i] < 0 and _VALUE.search(k)]
        if unseen and any(values := values_of([cells.keys[i] for i in unseen])):
            known = dict(zip(values_of(list(self.levels)), self.levels.values(), strict=True))
            for i, value in zip(unseen, values, strict=True):
                ranks[i] = known.get(value, -1) if value else -1
        return np.array(ranks, dtype=np.intp)[cells.codes]

    def encode(self, ranks: Array, out: Array) -> None:
        """Fill `out`, zeros of shape (n, width). An unseen level stays at zero."""
        rows = np.flatnonzero((ranks >= 0) & (ranks < self.n_indicators))
        out[rows, ranks[rows]] = 1.0
        if self.has_code:
            out[:, 0] = ranks + 1
        if self.n_signs:
            out[ranks >= 0, : self.n_signs] = signs(ranks[ranks >= 0], self.n_signs)
        if self.scores is not None:
            out[:, -1] = self.scores[ranks]


def signs(ranks: Array, width: int) -> Array:
    """Vectors of length 1 that are nearly at right angles, as 0/1 columns are exactly.

    Saved models depend on them, so they come from a hash, which no release of NumPy can change.
    """
    distinct, inverse = np.unique(ranks, return_inverse=True)
    digests = b"".join(shake_128(b"%d" % rank).digest(width) for rank in distinct.tolist())
    bits = np.frombuffer(digests, np.uint8).reshape(-1, width) % 2
    return ((2.0 * bits - 1) / np.sqrt(width))[inverse]


def _standardised(scores: ArrayLike, shares: Array) -> Array:
    """Levels' scores with mean 0 and variance 1, with 0 for NaN and a last 0 for unseen levels."""
    known = ~np.isnan(scores := np.asarray(scores))
    total = shares[known].sum() or 1
    centred = np.where(known, scores - shares[known] @ scores[known] / total, 0)
    return np.r_[centred / (np.sqrt(shares @ centred**2 / total).round(12) or np.inf), 0]
