"""How the noise varies with the columns and the prediction. No training row is kept."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
from scipy.special import chdtrc
from scipy.stats import rankdata

from eigenfit._common import Array
from eigenfit._state import Floats, Gives, Stored
from eigenfit._uncertainty.ramps import MOST_LEVELS, Ramps, Scoring, prediction_knots

_FEWEST_ROWS, _MOST_ROWS, _MOST_COLUMNS = 50, 4000, 6
_FALSE_FINDS = 0.004  # the chance that even noise seems to vary
_N_BINS, _MOST_KNOTS = 6, 16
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

    ramps: Annotated[Ramps, Gives(n_ramps=lambda ramps: len(ramps.columns))]
    coef: Annotated[Array, Floats("n_ramps + 1")]
    limits: Annotated[Array, Floats(2)]

    @classmethod
    def fit(cls, X: Array, n_codes: Array, predicted: Array, residuals: Array) -> Self | None:
        """From held-out residuals (n,). None unless their size varies beyond chance."""
        if len(residuals) < _FEWEST_ROWS or not residuals.any():
            return None
        rows = slice(None, None, 1 + (len(residuals) - 1) // _MOST_ROWS)
        Z, sizes = np.column_stack([X[rows], predicted[rows]]), np.abs(residuals[rows])
        n_codes, along_prediction = np.append(n_codes, 0), prediction_knots(Z[:, -1], sizes)
        if not len(columns := _screen(Z, n_codes, along_prediction, sizes)):
            return None
        levels = np.linspace(0.005, 0.995, int(np.clip(len(Z) // 8, 4, _MOST_KNOTS)))
        knots = {j: np.unique(np.quantile(Z[:, j], levels)) for j in columns.tolist()}
        if knots.pop(X.shape[1], None) is not None:
            knots[-1] = along_prediction
        if not len((ramps := Ramps.between(n_codes, knots)).columns):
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
        ramps = self.ramps
        factors = np.where(ramps.columns < 0, factor, 1.0)
        return replace(
            self, ramps=Ramps(ramps.columns, ramps.starts * factors, ramps.widths * factors)
        )

    def __call__(self, X: Array, predicted: Array) -> Array:
        """The relative variances (n, 1), for rows and their predictions (n, 1)."""
        logs = self.ramps(np.hstack([X, predicted])) @ self.coef[:-1, None] + self.coef[-1]
        return np.exp(2 * np.clip(logs, *self.limits))


def _screen(Z: Array, n_codes: Array, along_prediction: Array, sizes: Array) -> Array:
    """The columns along which the sizes' ranks differ, by Kruskal and Wallis's test."""
    ranks = rankdata(sizes)
    ranks = (ranks - ranks.mean()) / (ranks.std() or 1)
    edges = [*np.quantile(Z[:, :-1], np.arange(1, _N_BINS) / _N_BINS, axis=0).T]
    chances = np.ones(Z.shape[1])
    for j, inner in enumerate([*edges, along_prediction[1:-1]]):
        bins = np.minimum(Z[:, j], MOST_LEVELS + 1) if n_codes[j] else inner.searchsorted(Z[:, j])
        counts = np.bincount(bins := bins.astype(np.intp))
        if (n_filled := np.count_nonzero(counts)) > 1:
            statistic = (np.bincount(bins, ranks) ** 2 / np.maximum(counts, 1)).sum()
            # A steady rise along the bins shows sooner in a test of its own.
            trend = (ranks @ (bins - bins.mean())) ** 2 / (len(bins) * bins.var())
            chances[j] = 2 * min(chdtrc(n_filled - 1, statistic), chdtrc(1, trend))
    leading = np.argsort(chances, kind="stable")[:_MOST_COLUMNS]
    return leading[chances[leading] < _FALSE_FINDS / len(chances)]
