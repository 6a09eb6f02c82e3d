"""How the noise varies with the columns and the prediction. No training row is kept."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from eigenfit._common import Array
from eigenfit._state import Floats, Stored
from eigenfit._uncertainty.ramps import Scoring, StoredRamps, ramps_that_matter

_FEWEST_ROWS, _MOST_ROWS = 50, 4000
_DEVIATION = 1.5  # of the log size's rise along one ramp, under the weakest penalty
_DEGREES = 4.0  # of the Student likelihood, which keeps outliers from shaping the profile
_QUIETEST = 0.01  # the least deviation, as a share of the root mean square


@dataclass
class NoiseProfile(Stored):
    """The log of the noise's deviation is additive in a few columns and the prediction.

    Attributes
    ----------
    ramps : Ramps
        Of the columns, with the prediction as one more.
    coef : ndarray of shape (n_ramps + 1,)
        The last is the intercept, which gives the training rows a mean variance of 1.
    """

    ramps: StoredRamps
    coef: Annotated[Array, Floats("n_ramps + 1")]
    limits: Annotated[Array, Floats(2)]

    @classmethod
    def fit(cls, X: Array, n_codes: Array, predicted: Array, residuals: Array) -> Self | None:
        """From held-out residuals (n,). None unless their size varies beyond chance."""
        if len(residuals) < _FEWEST_ROWS or not residuals.any():
            return None
        rows = slice(None, None, 1 + (len(residuals) - 1) // _MOST_ROWS)
        Z, sizes = np.column_stack([X[rows], predicted[rows]]), np.abs(residuals[rows])
        if not len((ramps := ramps_that_matter(Z, n_codes, sizes, sizes)).columns):
            return None
        features, squares = ramps(Z), (sizes / np.median(sizes[sizes > 0]))[:, None] ** 2

        def ratios(logs: Array) -> Array:
            return squares * np.exp(-2 * np.clip(logs, -30, 30)) / _DEGREES

        def step(logs: Array) -> Array:
            slope = (_DEGREES + 1) * (1 - 1 / (1 + ratios(logs))) - 1
            return slope * (_DEGREES + 3) / (2 * _DEGREES)

        def loss(logs: Array) -> Array:
            return logs + (_DEGREES + 1) / 2 * np.log1p(ratios(logs))

        scoring = Scoring(features, np.full(features.shape[1], _DEVIATION), np.ones(len(Z)))
        coef = scoring.fit(0.0, step, loss, n_steps=30)[0]
        logs = features @ coef[:-1] + coef[-1]
        level = np.log(np.mean(np.exp(2 * logs))) / 2
        coef[-1] -= level
        return cls(ramps, coef, np.maximum(np.quantile(logs - level, [0, 1]), np.log(_QUIETEST)))

    def for_predictions_times(self, factor: float) -> Self:
        return replace(self, ramps=self.ramps.for_predictions_times(factor))

    def __call__(self, X: Array, predicted: Array) -> Array:
        """The relative variances (n, 1), for rows and their predictions (n, 1)."""
        logs = self.ramps.weighted_sum(np.hstack([X, predicted]), self.coef[:, None])
        return np.exp(2 * np.clip(logs, *self.limits))
