"""Quantiles and intervals from encoded rows and their predictions. No training row is kept."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from scipy.special import ndtri

from eigenfit._auto.reach import Reach
from eigenfit._auto.repeats import Repeats
from eigenfit._auto.residuals import ResidualModel
from eigenfit._auto.table import EncodedTable
from eigenfit._common import Array
from eigenfit._data.rows import Summary
from eigenfit._estimators.intervals import check_coverage, conformal_rank
from eigenfit._estimators.training_set import Observations
from eigenfit._state import NOT_NEGATIVE, POSITIVE, Floats, Size, Sizes, Stored, require

_FEWEST_TIES, _LEAST_TIED_SHARE = 5, 0.01
WHOLES = (1.0, 100.0)  # of shares and of percentages


@dataclass
class Quantiles(Stored):
    """Each target's residuals, widened beyond the training rows and kept within its support.

    Attributes
    ----------
    lowest : ndarray of shape (k,)
        What no target is below: 0 or minus infinity.
    support : ndarray of shape (k, 2)
        The limits that the training targets suggest, which extrapolation may pass.
    spreads : ndarray of shape (k,)
        The targets' standard deviations.
    n_rows : int
        The independent rows that calibrated them.
    """

    residuals: Annotated[list[ResidualModel], Size("k")]
    lowest: Annotated[Array, Floats("k", finite=False)]
    support: Annotated[Array, Floats("k", 2, finite=False)]
    spreads: Annotated[Array, Floats("k", finite=False), NOT_NEGATIVE]
    n_rows: Annotated[int, POSITIVE]
    reach: Reach | None = None

    def _check_state(self, sizes: Sizes) -> None:
        low, high = self.support.T
        require(((self.lowest <= low) & (low <= high)).all(), "support")
        require(self.reach, "reach")

    @classmethod
    def fit(
        cls,
        table: EncodedTable,
        held_out: Observations,
        is_validation: Array,
        lowest: Array,
        ends: Array,
    ) -> Self:
        """The table holds the held-out rows. `ends` (2, k) are the extremes of all targets."""
        predicted, Y, w, n = held_out.predictions, held_out.Y, held_out.w, held_out.n_independent
        support = np.array([_support(*own) for own in zip(Y.T, lowest, *ends, strict=True)])
        residuals = [
            ResidualModel.fit(table, predicted[:, j], Y[:, j], w, is_validation, support[j], n)
            for j in range(Y.shape[1])
        ]
        return cls(residuals, lowest, support, Summary.of(Y, w).spread, n)

    def __call__(
        self, Z: Array, predicted: Array, levels: Array, repeats: Repeats | None = None
    ) -> Array:
        """Shape (n, k, n_levels), for encoded rows and their predictions (n, k)."""
        # As far as a prediction copies a known target, it is a median and no mean.
        copied = 0 if repeats is None else repeats.trust * repeats(Z).any(axis=1, keepdims=True)
        with_median, scores = np.append(levels, 0.5), ndtri(levels)
        beyond = np.zeros(len(Z)) if self.reach is None else self.reach(Z)
        found = np.empty((*predicted.shape, len(levels)))
        for j, (model, center) in enumerate(zip(self.residuals, predicted.T, strict=True)):
            own, median = np.split(center[:, None] + model(Z, center, with_median), [-1], axis=1)
            # The function may move by about the targets' spread for each unit of distance.
            unknown = self.spreads[j] * beyond[:, None] * scores
            if self.n_rows < 2:  # One row says nothing about the next one's error.
                unknown[:, scores != 0] = np.inf
            own = median + np.sign(scores) * np.hypot(own - median, unknown)
            own += copied * (center[:, None] - median)
            low, high = self.support[j]
            low = np.where((beyond > 0) & (center < low), self.lowest[j], low)
            high = np.where((beyond > 0) & (center > high), np.inf, high)
            found[:, j] = np.clip(own, low[:, None], high[:, None])
        # Rounding must not make two close levels cross.
        order = np.argsort(levels)
        found[..., order] = np.maximum.accumulate(found[..., order], axis=-1)
        return found

    def interval(self, Z: Array, predicted: Array, coverage: float, model: Any) -> Array:
        """Shape (n, k, 2), around the predictions of this Auto model.

        It is unbounded where the rows were too few for this coverage.
        """
        check_coverage(coverage)
        if conformal_rank(coverage, self.n_rows) > self.n_rows:
            ends = np.column_stack([self.lowest, np.full(len(self.lowest), np.inf)])
            return np.tile(ends, (len(Z), 1, 1))
        return self(Z, predicted, np.array([1 - coverage, 1 + coverage]) / 2, model._repeats_)


def _support(y: Array, lowest: float, least: float, most: float) -> tuple[float, float]:
    """An extreme at which targets pile up is a limit. So is a whole that shares crowd towards."""

    def piles_up(end: float) -> bool:
        return int(np.count_nonzero(y == end)) >= max(_FEWEST_TIES, _LEAST_TIED_SHARE * len(y))

    crowded = (c for c in WHOLES if least >= 0 and most <= c < np.quantile(y, 0.98) / 0.9)
    high = most if piles_up(most) else next(crowded, np.inf)
    return least if piles_up(least) else lowest, high
