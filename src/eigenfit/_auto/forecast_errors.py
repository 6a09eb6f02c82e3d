"""Measuring a forecast by making it again from earlier dates, which is called backtesting.

Each backtest keeps the kernel's parameters and the other columns' effects, which have seen all
rows. So its errors are a little optimistic.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from eigenfit._auto.forecast import Forecast
from eigenfit._common import Array
from eigenfit._estimators.series_kernel import FEWEST_DATES
from eigenfit._estimators.training_set import Observations
from eigenfit._input.batch import Batch

_N_ORIGINS, _TESTED_SHARE = 3, 0.1  # Each origin is followed by this share of the dates.
_MOST_TESTED_ROWS, _MOST_FOLDS = 2000, 20


@dataclass(frozen=True)
class Backtest:
    """
    Attributes
    ----------
    data : Batch
        The encoded rows of the fit.
    days : ndarray of shape (m,)
        Their dates, with NaN for a row that has no date or no weight.
    first_day : float
        That of the rows that the series were fitted on.
    until : callable
        From a day to the forecast that the rows up to it would give.
    overrules : ndarray of shape (k,)
        Whether a target's series predicts so much better that the blend's errors do not apply.
    optimism : ndarray of shape (k,)
        The squared error that is hidden because the blend has seen the rows.
    """

    data: Batch
    days: Array
    first_day: float
    until: Callable[[float], Forecast]
    blend: Callable[[Array], Array]
    overrules: Array
    optimism: Array

    def predictions(self, origin: float, rows: Array) -> Array:
        """Shape (n, k), for the positions of later rows."""
        forecast = self.until(origin)
        # The anchors may lie after this origin, where they stand for the other columns alone.
        return forecast.scores(self.data.X[rows], self.blend, self.blend)

    def scores(self, lowest: Array) -> dict[str, float]:
        """The RMSE over the latest dates, and the longest horizon. Empty for few dates."""
        dates = np.unique(self.days[self.days >= self.first_day])
        step = max(round(_TESTED_SHARE * len(dates)), 1)
        ends = dates[::-step][: _N_ORIGINS + 1]
        if (dates <= ends[-1]).sum() < FEWEST_DATES:
            return {}
        squares = total = 0.0
        for end, origin in pairwise(ends):
            rows = np.flatnonzero((origin < self.days) & (self.days <= end))
            rows = np.random.default_rng(0).permutation(rows)[:_MOST_TESTED_ROWS]
            errors = np.maximum(self.predictions(origin, rows), lowest) - self.data.y[rows]
            squares, total = (
                squares + self.data.w[rows] @ errors**2,
                total + self.data.w[rows].sum(),
            )
        return {
            "forecast_rmse": float(np.sqrt(np.mean(squares / total + self.optimism))),
            "forecast_days": float(-np.diff(ends).min()),
        }

    def later_folds(self, cv: Any) -> list[tuple[float, Array]]:
        """Each fold's last training day and later test rows. Empty unless `cv` looks only ahead."""
        if cv is None or isinstance(cv, int):
            return []
        folds, data = [], self.data
        for train, test in islice(check_cv(cv).split(data.X, data.y, data.groups), _MOST_FOLDS + 1):
            origin = np.nanmax(self.days[train], initial=-np.inf)
            if (self.days[test] < origin).any():
                return []
            folds.append((float(origin), np.asarray(test)[self.days[test] > origin]))
        return folds if len(folds) <= _MOST_FOLDS else []

    def of_folds(self, folds: list[tuple[float, Array]], lowest: Array) -> Array:
        """Held-out predictions (m, k) to take the place of the blend's, or else NaN."""
        predictions = np.full(self.data.y.shape, np.nan)
        for origin, rows in folds * bool(self.overrules.any()):
            known = self.days[(self.first_day <= self.days) & (self.days <= origin)]
            if len(rows) and len(np.unique(known)) >= FEWEST_DATES:
                predictions[rows] = np.maximum(self.predictions(origin, rows), lowest)
        return np.where(self.overrules, predictions, np.nan)


def with_predictions(rows: Observations, predictions: Array) -> Observations:
    """`predictions` (m, k) are for all rows, with NaN where the held-out one is to stay."""
    new = predictions[rows.positions]
    return replace(rows, predictions=np.where(np.isnan(new), rows.predictions, new))
