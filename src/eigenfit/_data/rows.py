"""A block of training rows, and sums over rows that merge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from eigenfit._common import EPS, Array


@dataclass(frozen=True)
class Rows:
    """X (n, d), float64 targets Y (n, k), positive weights w (n,), and ids (n,) for splits."""

    X: Array
    Y: Array
    w: Array
    ids: Array

    def __len__(self) -> int:
        return len(self.w)

    def __getitem__(self, which: Array | slice) -> "Rows":
        return Rows(self.X[which], self.Y[which], self.w[which], self.ids[which])

    def reweighted(self, factors: Array) -> "Rows":
        """The rows whose factor is positive, with their weights multiplied by it."""
        kept = np.flatnonzero(factors)
        return replace(self[kept], w=self.w[kept] * factors[kept])

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        return Rows(*[np.concatenate([vars(p)[name] for p in parts]) for name in vars(parts[0])])


@dataclass(frozen=True)
class Summary:
    """The weighted mean and variance of each column. Summaries of separate rows add."""

    weight: float
    mean: Array
    variance: Array

    @staticmethod
    def of(columns: Array, w: Array) -> "Summary":
        p = w / w.sum()
        # Measuring from the first row gives a constant column a variance of exactly 0.
        deviations = np.subtract(columns, columns[0], dtype=np.float64)
        span = np.maximum(deviations.max(axis=0), -deviations.min(axis=0))
        if (unsquarable := (span > 1e140) | ((span > 0) & (span < 1e-120))).any():
            raise ValueError(
                f"A column of X or y varies by {span[unsquarable][0]:.0e}, whose square is beyond "
                "floating point. Rescale it, or remove values that stand for missing ones."
            )
        offset = p @ deviations
        deviations -= offset
        return Summary(w.sum(), columns[0] + offset, p @ np.square(deviations, out=deviations))

    def __add__(self, other: "Summary") -> "Summary":
        share = other.weight / (self.weight + other.weight)
        gap = other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        return Summary(self.weight + other.weight, self.mean + share * gap, variance)

    @property
    def spread(self) -> Array:
        """The standard deviation, or 0 where it is only rounding."""
        spread = np.sqrt(self.variance)
        return np.where(spread > 4 * EPS * np.abs(self.mean), spread, 0.0)
