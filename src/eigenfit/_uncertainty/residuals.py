"""The distribution of one target around its prediction, learnt from held-out residuals.

1. A regression under a Laplace likelihood gives the residual's size.
2. Quantile regressions of the residual over that size give five anchors, and so the skew.
3. A residual's place among its row's anchors is a score, which would be standard normal if all that
   were exact. The `Calibrator` of the scores corrects every level.

Both regressions are additive in the prediction and the columns, so no training row is kept.
"""

from dataclasses import dataclass
from typing import Annotated, Protocol, Self

import numpy as np
from scipy.special import expit, ndtr, ndtri

from eigenfit._common import Array
from eigenfit._data.weights import effective_size
from eigenfit._state import POSITIVE, Bounds, Floats, Stored
from eigenfit._uncertainty.conformal import Calibrator, SignedCalibrator, weighted_quantiles
from eigenfit._uncertainty.dependence import Dependence
from eigenfit._uncertainty.ramps import Ramps, Scoring, StoredRamps, prediction_knots

ANCHORS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
_ANCHOR_SCORES = ndtri(ANCHORS)
_FEWEST_ROWS, _MOST_COLUMNS = 50, 32
# Between which quantiles the ramps run, and their coefficients' prior deviations.
_PREDICTION_DEVIATION = 3.0
COLUMN_KNOTS, _COLUMN_DEVIATION = [0.01, 0.25, 0.5, 0.75, 0.99], 0.5
_GOLDEN = (5**0.5 - 1) / 2  # its multiples fill the unit interval evenly


class ResidualTable(Protocol):
    """Encoded rows, each column's number of codes, and a search for the columns that matter."""

    @property
    def values(self) -> Array: ...

    @property
    def n_codes(self) -> Array: ...

    def screen(self, rows: Array, Y: Array, w: Array, most: int) -> tuple[Array, Array]: ...


@dataclass
class ResidualModel(Stored):
    """Quantiles of a residual, given the encoded row and the prediction.

    Attributes
    ----------
    ramps : Ramps
        Of the encoded columns, with the prediction as one more.
    coef : ndarray of shape (n_ramps + 1, 1 + n_anchors)
        Those of the log size, and then of each anchor. The last row holds the intercepts.
    unit : float
        The size whose logarithm is 0.
    limits : ndarray of shape (2,)
        Of the log size.
    gaps : ndarray of shape (n_anchors - 1,)
        The least distances between anchors.
    """

    ramps: StoredRamps
    coef: Annotated[Array, Floats("n_ramps + 1", 1 + len(ANCHORS))]
    unit: Annotated[float, Bounds(at_least=0, below=np.inf)]
    limits: Annotated[Array, Floats(2)]
    gaps: Annotated[Array, Floats(len(ANCHORS) - 1), POSITIVE]
    calibrator: SignedCalibrator

    @classmethod
    def fit(
        cls,
        table: ResidualTable,
        predicted: Array,
        y: Array,
        w: Array,
        is_validation: Array,
        support: Array,
        n_independent: int,
        dependence: Dependence = Dependence(),
        outlier_share: float = 0.0,
    ) -> Self:
        """From held-out predictions (n,) for the table's rows. y stays in the `support` (2,).

        The outliers, which make up `outlier_share` of all rows, are not among these.
        """
        residuals = y - predicted
        unit = float(np.average(np.abs(residuals), weights=w))
        residuals = residuals / (unit or 1)
        Z, knots = np.column_stack([table.values, predicted]), {}
        n_draws = min(n_independent, effective_size(w), len(w) / dependence.design_effect)
        if unit and n_draws >= _FEWEST_ROWS:
            sizes = np.sqrt(np.abs(residuals))[:, None]
            chosen = table.screen(np.arange(len(y)), sizes, w, _MOST_COLUMNS)[0]
            knots = {j: np.unique(np.quantile(Z[:, j], COLUMN_KNOTS)) for j in chosen.tolist()}
            counts = w >= w.mean() / 2  # Rows of little weight must not make a ramp steep.
            knots[-1] = prediction_knots(predicted[counts], np.abs(y - predicted)[counts])
        ramps = Ramps.between(np.append(table.n_codes, 0), knots)
        # Which side of its limit a target would have fallen on, had there been none.
        censored = (y >= support[1]) * 1 - (y <= support[0])

        if knots:
            deviations = np.where(ramps.columns < 0, _PREDICTION_DEVIATION, _COLUMN_DEVIATION)
            scoring = Scoring(ramps(Z), deviations, w, dependence.design_effect)
            size_coef, logs = _fit_size(scoring, residuals)
            limits = np.quantile(logs, [0.005, 1.0])
            sizes = np.exp(np.clip(logs, *limits))
            residuals, room = residuals / sizes, (support[:, None] - predicted) / unit / sizes
            fits = [_fit_anchor(scoring, a, residuals, w, censored, room) for a in ANCHORS]
            coef = np.column_stack([size_coef, *(slopes for slopes, _ in fits)])
            anchors = np.column_stack([left_out for _, left_out in fits])
        else:  # The scores are then the residuals themselves.
            limits, coef = np.zeros(2), np.append(0, _ANCHOR_SCORES)[None]
            anchors, censored = np.tile(_ANCHOR_SCORES, (len(y), 1)), 0 * censored
        gaps = 0.1 * np.diff(weighted_quantiles(residuals, w, ANCHORS)) * bool(knots) + 1e-6
        scores = _scores(residuals, _in_order(anchors, gaps), censored)

        # All rows show the shape, but only the validation rows are sure not to be flattered.
        if not is_validation.all():
            validated, other = (
                np.average(np.minimum(np.abs(scores[rows]), 3), weights=w[rows])
                for rows in (is_validation, ~is_validation)
            )
            scores[~is_validation] *= max(1, validated / (other or 1))
        n = max(2, round(n_independent / is_validation.mean()))
        calibrator = Calibrator.of_signed_scores(scores, w, n, dependence.degrees, outlier_share)
        return cls(ramps, coef, unit, limits, gaps, calibrator)

    def __call__(self, Z: Array, predicted: Array, levels: Array) -> Array:
        """Shape (n, n_levels). They never fall as the level rises."""
        values = self.ramps.weighted_sum(np.column_stack([Z, predicted]), self.coef)
        sizes = self.unit * np.exp(np.clip(values[:, :1], *self.limits))
        anchors = _in_order(values[:, 1:], self.gaps)
        scores = self.calibrator.quantiles(levels)
        piece = np.searchsorted(_ANCHOR_SCORES[1:-1], scores)
        along = (scores - _ANCHOR_SCORES[piece]) / np.diff(_ANCHOR_SCORES)[piece]
        return sizes * (anchors[:, piece] + along * np.diff(anchors)[:, piece])


def _fit_size(scoring: Scoring, residuals: Array) -> tuple[Array, Array]:
    def ratio(logs: Array) -> Array:
        return np.abs(residuals)[:, None] * np.exp(-np.clip(logs, -30, 30))

    # The cap keeps one wild residual from throwing a step off.
    return scoring.fit(0.0, lambda x: np.minimum(ratio(x), 8) - 1, lambda x: x + ratio(x))


def _fit_anchor(
    scoring: Scoring, level: float, residuals: Array, w: Array, censored: Array, room: Array
) -> tuple[Array, Array]:
    """Under a smoothed pinball loss. `room` (2, n) holds the support's ends as residuals."""
    tail = min(level, 1 - level)
    below, start, above = weighted_quantiles(residuals, w, level + tail * np.array([-0.5, 0, 0.5]))
    sparsity = (above - below) / tail + 1e-9  # one over the density
    blur, actual, (low, high) = 0.15 * tail * sparsity, residuals[:, None], room[..., None]

    def step(values: Array) -> Array:
        is_below = np.where(
            censored[:, None], censored[:, None] < 0, expit((values - actual) / blur)
        )
        return sparsity * (level - is_below) * (values > low - blur) * (values < high + blur)

    def loss(values: Array) -> Array:
        misses = actual - np.clip(values, low, high)
        return misses * (level - (misses < 0))

    return scoring.fit(start, step, loss)


def _in_order(anchors: Array, gaps: Array) -> Array:
    """Sorted, and moved apart from the median where they are closer than `gaps`."""
    anchors, middle = np.sort(anchors), [len(ANCHORS) // 2]
    apart = np.cumsum(np.insert(np.maximum(np.diff(anchors), gaps), 0, 0, axis=1), axis=1)
    return apart - apart[:, middle] + anchors[:, middle]


def _scores(residuals: Array, anchors: Array, censored: Array) -> Array:
    rows, piece = np.arange(len(anchors)), (residuals[:, None] > anchors[:, 1:-1]).sum(axis=1)
    along = (residuals - anchors[rows, piece]) / np.diff(anchors)[rows, piece]
    scores = _ANCHOR_SCORES[piece] + along * np.diff(_ANCHOR_SCORES)[piece]
    # Targets at a limit stand for all scores beyond it, over which they are spread evenly.
    tied = np.flatnonzero(censored)
    side, shares = censored[tied], (0.5 + _GOLDEN * np.arange(len(tied))) % 1
    inward = -side * scores[tied]
    scores[tied] = -side * np.minimum(inward, ndtri(shares * ndtr(np.maximum(inward, -8))))
    return scores
