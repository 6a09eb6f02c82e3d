"""Quantiles and intervals from encoded rows and their predictions. No training row is kept."""

from dataclasses import dataclass
from typing import Annotated, Protocol, Self

import numpy as np
from scipy.special import ndtri

from eigenfit._common import Array
from eigenfit._data.rows import Summary
from eigenfit._state import NOT_NEGATIVE, POSITIVE, Floats, Size, Sizes, Stored, require
from eigenfit._uncertainty.conformal import central_levels, conformal_rank
from eigenfit._uncertainty.dependence import Dependence
from eigenfit._uncertainty.given import GivenErrors
from eigenfit._uncertainty.reach import Reach
from eigenfit._uncertainty.residuals import ResidualModel, ResidualTable
from eigenfit._uncertainty.row_variances import NewRows
from eigenfit._uncertainty.ties import Tie

_FEWEST_TIES, _LEAST_TIED_SHARE = 5, 0.01
WHOLES = (1.0, 100.0)  # of shares and of percentages


class HeldOutRows(Protocol):
    """Held-out predictions and targets (n, k), their weights, and how many are independent."""

    @property
    def predictions(self) -> Array: ...

    @property
    def Y(self) -> Array: ...

    @property
    def w(self) -> Array: ...

    @property
    def n_independent(self) -> int: ...

    @property
    def dependence(self) -> Dependence: ...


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
    given : list of GivenErrors, or None
        None if the model knows nothing of a new row's weight or known error.
    ties : list of Tie or None, or None
    """

    residuals: Annotated[list[ResidualModel], Size("k")]
    lowest: Annotated[Array, Floats("k", finite=False)]
    support: Annotated[Array, Floats("k", 2, finite=False)]
    spreads: Annotated[Array, Floats("k", finite=False), NOT_NEGATIVE]
    n_rows: Annotated[int, POSITIVE]
    reach: Reach | None = None
    given: Annotated[list[GivenErrors] | None, Size("k")] = None
    ties: Annotated[list[Tie | None] | None, Size("k")] = None

    def _check_state(self, sizes: Sizes) -> None:
        low, high = self.support.T
        require(((self.lowest <= low) & (low <= high)).all(), "support")
        require(self.reach, "reach")

    @classmethod
    def fit(
        cls,
        table: ResidualTable,
        held_out: HeldOutRows,
        is_validation: Array,
        lowest: Array,
        ends: Array,
        likelihood: str = "gaussian",
        known: Array | None = None,
        outlier_share: float = 0.0,
    ) -> Self:
        """The table holds the held-out rows, and `known` (n, k) the squares of their known errors.

        `ends` (2, k) are the extremes of all targets. Outliers are not among the rows.
        """
        predicted, Y, w, n = held_out.predictions, held_out.Y, held_out.w, held_out.n_independent
        support = np.array([_support(*target) for target in zip(Y.T, lowest, *ends, strict=True)])
        known, caveats = 0 * Y if known is None else known, (held_out.dependence, outlier_share)
        given, residuals, ties = [], [], []
        for j, (y, prediction) in enumerate(zip(Y.T, predicted.T, strict=True)):
            given.append(GivenErrors.fit(likelihood, y, prediction, w, known[:, j], *caveats))
            # A precision or an exposure does not say how often such a row occurs.
            counts = np.ones(len(w)) if given[-1].weights_are_precisions else w
            ties.append(tie := Tie.fit(table.values, table.n_codes, prediction, y))
            if tie:
                counts = counts * tie.relevance(table.values, prediction)
            rows = prediction, y, counts, is_validation
            residuals.append(ResidualModel.fit(table, *rows, support[j], n, *caveats))
        return cls(residuals, lowest, support, Summary.of(Y, w).spread, n, None, given, ties)

    def __call__(
        self,
        Z: Array,
        predicted: Array,
        levels: Array,
        copied: Array | float = 0.0,
        new: NewRows = NewRows(),
    ) -> Array:
        """Shape (n, k, n_levels), for encoded rows and their predictions (n, k).

        `copied` (n, 1) is a known target's share in each prediction.
        """
        quantiles = np.stack(self._by_target(Z, predicted, levels, copied, new), axis=1)
        # Rounding must not make two close levels cross.
        order = np.argsort(levels)
        quantiles[..., order] = np.maximum.accumulate(quantiles[..., order], axis=-1)
        return quantiles

    def ends(
        self,
        Z: Array,
        predicted: Array,
        coverage: float,
        copied: Array | float,
        new: NewRows = NewRows(),
    ) -> list[Array]:
        """Each target's interval (n, 2). It is unbounded if the rows were too few for the coverage.

        An exported graph runs this too, so it keeps to the operations of `_export/tensor.py`.
        """
        levels = central_levels(coverage)
        if conformal_rank(coverage, self.n_rows) > self.n_rows:
            zeros = np.zeros_like(predicted[:, :1])
            return [zeros + np.array([lowest, np.inf]) for lowest in self.lowest]
        return self._by_target(Z, predicted, levels, copied, new)

    def _by_target(
        self, Z: Array, predicted: Array, levels: Array, copied: Array | float, new: NewRows
    ) -> list[Array]:
        is_given = new.w is not None or new.known is not None
        if is_given and self.given is None:
            raise ValueError(
                "This model has kept too little for y_std and sample_weight, since it is from an "
                "earlier release or is a compressed GP or Spectral model. Leave them out, or use a "
                "new, full fit."
            )
        beyond = np.zeros_like(predicted[:, :1]) if self.reach is None else self.reach(Z)
        normal_scores, by_target = ndtri(levels), []
        for j, residuals in enumerate(self.residuals):
            center = predicted[:, [j]]
            offsets = residuals(Z, predicted[:, j], np.append(levels, 0.5))
            if is_given and self.given:
                offsets = self.given[j](offsets, center, np.append(levels, 0.5), *new.of_target(j))
            with_median = center + offsets
            usual, median = with_median[:, :-1], with_median[:, -1:]
            # The function may move by about the targets' spread for each unit of distance.
            unknown = self.spreads[j] * beyond * normal_scores
            if self.n_rows < 2:  # One row says nothing about the next one's error.
                unknown = np.where(normal_scores != 0, np.inf, unknown)
            widened = median + np.sign(normal_scores) * np.hypot(usual - median, unknown)
            low, high = self.support[j]
            if new.known is not None:  # An error of measurement knows no limits.
                low, high = -np.inf, np.inf
            low = np.where((beyond > 0) & (center < low), self.lowest[j], low)
            high = np.where((beyond > 0) & (center > high), np.inf, high)
            # As far as a prediction copies a known target, it is a median and no mean.
            quantiles = widened + copied * (center - median)
            if self.ties and (tie := self.ties[j]) and not is_given:
                quantiles = tie.honoured(quantiles, levels, Z, center)
            by_target.append(np.clip(quantiles, low, high))
        return by_target


def piled_up_ends(y: Array) -> Array | None:
    """The extremes (2,) at which targets pile up, or infinity. None if they do at neither."""
    ends = [
        end if _piles_up(y, end) else limit
        for end, limit in ((y.min(), -np.inf), (y.max(), np.inf))
    ]
    return np.array(ends) if np.isfinite(ends).any() else None


def _piles_up(y: Array, end: float) -> bool:
    return int(np.count_nonzero(y == end)) >= max(_FEWEST_TIES, _LEAST_TIED_SHARE * len(y))


def _support(y: Array, lowest: float, least: float, most: float) -> tuple[float, float]:
    """An extreme at which targets pile up is a limit. Proportions are bounded by 1 or 100."""
    crowded = (c for c in WHOLES if least >= 0 and most <= c < np.quantile(y, 0.98) / 0.9)
    high = most if _piles_up(y, most) else next(crowded, np.inf)
    return least if _piles_up(y, least) else lowest, high
