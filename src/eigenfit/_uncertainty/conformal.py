"""The calibration of intervals, by the conformal ranks of held-out scores.

A score is a held-out residual over whatever scale the model expects for its row. Without a scale it
is the residual itself, and all rows get an interval of the same width.
"""

from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Any, Self

import numpy as np
from scipy.special import logit, ndtr, ndtri

from eigenfit._common import Array
from eigenfit._options import option
from eigenfit._state import INCREASING, Bounds, Floats, Stored, Where
from eigenfit._uncertainty.dependence import widening

_N_KEPT_LEVELS = 101
_MOST_OUTLYING = 1 / 3  # of the rows outside an interval


@dataclass
class Calibrator(Stored):
    """Of n exchangeable scores, the i-th smallest exceeds the share i / (n + 1) of new ones.

    Attributes
    ----------
    scores : ndarray of shape (n_levels, k)
        Each target's, in increasing order.
    levels : ndarray of shape (n_levels,) or None
        The share of new scores that lie below each. None if there is a score for every rank.
    """

    scores: Annotated[
        Array,
        Floats("n_levels", None, finite=False),
        Where(lambda scores: not (scores[1:] < scores[:-1]).any()),
    ]
    levels: Annotated[Array | None, Floats("n_levels"), INCREASING, Bounds(above=0, below=1)] = None

    @classmethod
    def of_sizes(
        cls, residuals: Array, w: Array, n: int, scale: Array | float = 1.0, degrees: float = np.inf
    ) -> Self:
        """For `interval`: the sizes that n equally weighted rows would have, from residuals (m, k).

        A single row says nothing about the next one's error, and gives no score. `degrees` are
        as in `Dependence`.
        """
        if n < 2:
            return cls(np.empty((0, residuals.shape[1])))
        sizes = np.abs(residuals) / scale
        order = np.argsort(sizes, axis=0)
        masses = (np.arange(n) + 0.5) / n * w.sum()
        picks = [np.searchsorted(np.cumsum(w[column]), masses) for column in order.T]
        sizes = np.take_along_axis(sizes, np.take_along_axis(order, np.transpose(picks), 0), 0)
        return cls(sizes * widening(0.5 + np.arange(1, n + 1) / (2 * n + 2), degrees)[:, None])

    @classmethod
    def of_signed_scores(
        cls, scores: Array, w: Array, n: int, degrees: float = np.inf, outlier_share: float = 0.0
    ) -> Self:
        """For `quantiles`: some ranks, closest in the tails, of one target's scores (m,).

        The scores leave out the outliers. New rows may be outliers as often, which makes an
        interval a little wider, but none is stretched so far as to hold them.
        """
        end = -ndtri(1 / (n + 1))
        levels = ndtr(np.linspace(-end, end, _N_KEPT_LEVELS))
        tails = np.minimum(levels, 1 - levels)
        outlying = np.minimum(outlier_share / 2, _MOST_OUTLYING * tails)
        inner = (tails - outlying) / (1 - 2 * outlying)
        ranks = np.where(levels < 0.5, inner, 1 - inner) * (n + 1) - 0.5
        quantiles = weighted_quantiles(scores, w, ranks / n)
        median = quantiles[_N_KEPT_LEVELS // 2]
        quantiles = quantiles + (quantiles - median) * (widening(levels, degrees) - 1)
        return cls(np.maximum.accumulate(quantiles)[:, None], levels)

    def half_width(self, coverage: float) -> Array:
        """The score (k,) that covers this share, or infinity where there are too few for it."""
        check_coverage(coverage)
        n, k = self.scores.shape
        rank = conformal_rank(coverage, n)
        return self.scores[rank - 1] if rank <= n else np.full(k, np.inf)

    def interval(self, predicted: Array, coverage: float, scale: Array | float = 1.0) -> Array:
        """Shape (n, k, 2), around predictions (n, k)."""
        half_widths = scale * self.half_width(coverage)
        return np.stack([predicted - half_widths, predicted + half_widths], axis=-1)

    def quantiles(self, levels: Array) -> Array:
        """One target's scores at any levels. Beyond the known ones, the tails are exponential."""
        log_odds, known, scores = logit(levels), logit(self.levels), self.scores[:, 0]
        median = scores[len(known) // 2]
        within = np.interp(log_odds, known, scores - median)
        return median + within * np.maximum(np.abs(log_odds) / known[-1], 1)


#: The declarations of a stored calibrator from `of_sizes`, and of one from `of_signed_scores`.
SizeCalibrator = Annotated[
    Calibrator,
    lambda stored, sizes: stored.scores.shape[1] == sizes["k"] and (stored.scores >= 0).all(),
]
SignedCalibrator = Annotated[
    Calibrator,
    lambda stored, sizes: Floats(None, 1)(stored.scores, sizes),
    Where(lambda stored: stored.levels is not None and len(stored.levels) > 1),
]


def conformal_rank(coverage: float, n: int) -> int:
    """Which of n scores, counted from the smallest, covers this share of new ones."""
    return max(1, int(np.ceil(coverage * (n + 1) - 1e-9)))


def weighted_quantiles(values: Array, w: Array, levels: Array) -> Array:
    """Interpolated between the middles of the rows' weights."""
    order = np.argsort(values)
    return np.interp(levels, (np.cumsum(w[order]) - w[order] / 2) / w.sum(), values[order])


def central_levels(coverage: float) -> Array:
    """The levels of the two quantiles that leave equal tails outside this coverage."""
    check_coverage(coverage)
    return np.array([1 - coverage, 1 + coverage]) / 2


def check_coverage(coverage: float) -> None:
    if isinstance(coverage, bool) or not isinstance(coverage, Real) or not 0 < coverage < 1:
        raise ValueError(
            f"{option('coverage')} must be between 0 and 1, such as 0.9; got {coverage!r}."
        )


def check_quantiles(quantiles: Any) -> Array:
    levels = np.atleast_1d(quantiles)
    is_list = levels.dtype.kind == "f" and levels.ndim == 1 and levels.size
    if not (is_list and ((levels > 0) & (levels < 1)).all()):
        raise ValueError(
            f"quantiles must be numbers between 0 and 1, such as 0.9; got {quantiles!r}."
        )
    return levels.astype(np.float64)
