"""A value that many targets have exactly, such as 0, which an interval must not narrowly miss."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from scipy.special import expit, logit

from eigenfit._common import Array
from eigenfit._state import Bounds, Floats, Stored
from eigenfit._uncertainty.ramps import Scoring, StoredRamps, ramps_that_matter

_TIED_SHARE = 0.2  # of all rows, and the least chance that counts for a single row
_FEWEST_ROWS = 20
_LEAST_DOUBT = 0.1
_DEVIATION = 4.0  # of the log odds' rise along one ramp, under the weakest penalty


def tied_value(y: Array) -> float:
    """The commonest target if it is common enough, and otherwise NaN."""
    values, counts = np.unique(y, return_counts=True)
    return float(values[counts.argmax()]) if counts.max() > _TIED_SHARE * len(y) > 1 else np.nan


@dataclass
class Tie(Stored):
    """The log odds that a target equals `value` are additive in a few columns and the prediction.

    Attributes
    ----------
    ramps : Ramps
        Of the columns, with the prediction as one more.
    coef : ndarray of shape (n_ramps + 1,)
        The last is the intercept.
    """

    value: Annotated[float, Bounds(above=-np.inf, below=np.inf)]
    ramps: StoredRamps
    coef: Annotated[Array, Floats("n_ramps + 1")]

    @classmethod
    def fit(cls, X: Array, n_codes: Array, predicted: Array, y: Array) -> Self | None:
        """From held-out predictions (n,). None if no value is that common, or if all are equal."""
        value = tied_value(y)
        if len(y) < _FEWEST_ROWS or np.isnan(value) or not np.ptp(y):
            return None
        Z, is_tied = np.column_stack([X, predicted]), 1.0 * (y == value)
        ramps = ramps_that_matter(Z, n_codes, is_tied, np.abs(y - predicted))
        coef = logit([is_tied.mean()])
        if n_ramps := len(ramps.columns):
            scoring = Scoring(ramps(Z), np.full(n_ramps, _DEVIATION), np.ones(len(y)))
            coef = scoring.fit(
                coef[0],
                lambda logits: 4 * (is_tied[:, None] - expit(logits)),
                lambda logits: np.logaddexp(0, logits) - is_tied[:, None] * logits,
                n_steps=30,
            )[0]
        return cls(value, ramps, coef)

    def for_targets_times(self, factor: float) -> "Tie":
        return Tie(self.value * factor, self.ramps.for_predictions_times(factor), self.coef)

    def log_odds(self, X: Any, predicted: Any) -> Any:
        """Shape (n, 1), for rows and their predictions (n, 1)."""
        if not len(self.ramps.columns):
            return np.zeros_like(predicted) + self.coef[-1]
        return self.ramps.weighted_sum(np.hstack([X, predicted]), self.coef[:, None])

    def relevance(self, X: Array, predicted: Array) -> Array:
        """Weights (n,) for a calibration. Rows that are sure to be tied say nothing of others."""
        doubts = expit(-self.log_odds(X, predicted[:, None])[:, 0])
        return np.clip(doubts / min(_LEAST_DOUBT, doubts.max()), 1e-3, 1) ** 2

    def honoured(self, quantiles: Any, levels: Array, X: Any, predicted: Any) -> Any:
        """A value of chance p is at or above the p-quantile, and at or below that of 1 - p."""
        log_odds = self.log_odds(X, predicted)
        below, above = (
            log_odds > logit(np.maximum(tail, _TIED_SHARE)) for tail in (levels, 1 - levels)
        )
        quantiles = np.where(below, np.minimum(quantiles, self.value), quantiles)
        return np.where(above, np.maximum(quantiles, self.value), quantiles)
