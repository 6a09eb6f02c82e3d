"""How well a score puts the rows of one class first."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eigenfit._common import Array


class Flagged(NamedTuple):
    """The rows at or above some thresholds. What is a share of no rows is NaN."""

    share: Array  # of all rows
    precision: Array
    recall: Array
    lift: Array  # the precision over that of flagging at random


@dataclass(frozen=True)
class Ranking:
    """Distinct, increasing scores (n,), and their weights outside and inside the class (2, n)."""

    scores: Array
    weights: Array

    @staticmethod
    def of(scores: Array, in_class: Array, w: Array) -> "Ranking":
        return Ranking._summed(scores, np.array([w * ~in_class, w * in_class]))

    @staticmethod
    def _summed(scores: Array, weights: Array) -> "Ranking":
        used = weights.any(axis=0)
        distinct, places = np.unique(scores[used], return_inverse=True)
        return Ranking(distinct, np.array([np.bincount(places, side[used]) for side in weights]))

    def joined(self, other: "Ranking", most: int) -> "Ranking":
        """That of both sets of rows. Beyond `most` scores, close ones become ties."""
        both = self._summed(np.r_[self.scores, other.scores], np.c_[self.weights, other.weights])
        if len(both.scores) <= most:
            return both
        # Runs of equal weight, so that repeated joins pile no weight up in one place.
        totals = both.weights.sum(axis=0)
        runs = ((np.cumsum(totals) - totals / 2) * (most // 2 / totals.sum())).astype(np.intp)
        means = np.bincount(runs, totals * both.scores)[runs] / np.bincount(runs, totals)[runs]
        return self._summed(means, both.weights)

    @property
    def has_both(self) -> bool:
        return bool(self.weights.any(axis=1).all())

    @property
    def auc(self) -> float:
        """The chance that a row of the class outscores another row, with half for a tie."""
        outside, inside = self.weights / self.weights.sum(axis=1, keepdims=True)
        return min(float(inside @ (np.cumsum(outside) - outside / 2)), 1.0)

    def at(self, thresholds: Array | float) -> Flagged:
        above = np.pad(np.cumsum(self.weights[:, ::-1], axis=1)[:, ::-1], [(0, 0), (0, 1)])
        outside, inside = above[:, np.searchsorted(self.scores, thresholds)]
        with np.errstate(invalid="ignore"):
            share, recall = (outside + inside) / above[:, 0].sum(), inside / above[1, 0]
            return Flagged(share, inside / (outside + inside), recall, recall / share)


def class_rankings(truth: Array, shares: Array, w: Array) -> list[Ranking]:
    """Each class against the rest, from codes (n,) and probabilities (n, n_classes).

    Of two classes only the second is ranked, since the first has the same AUC.
    """
    n_classes = shares.shape[1]
    return [Ranking.of(shares[:, j], truth == j, w) for j in range(n_classes == 2, n_classes)]


def mean_auc(rankings: list[Ranking]) -> float:
    """Over the classes that have one, or NaN where all rows are of one class."""
    areas = [ranking.auc for ranking in rankings if ranking.has_both]
    return float(np.mean(areas)) if areas else np.nan
