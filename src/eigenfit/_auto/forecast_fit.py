"""Fitting the series that an Auto model carries beyond its last date."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eigenfit._auto.forecast import Forecast, Outlook
from eigenfit._backends import CpuBackend
from eigenfit._columns import EncodedColumn, TableEncoder
from eigenfit._columns.codings import DateCoding
from eigenfit._common import Array
from eigenfit._data.copies import label_equal_rows
from eigenfit._data.rows import Rows
from eigenfit._estimators.frames import SECONDS_PER_DAY
from eigenfit._estimators.gp import GPRegressor
from eigenfit._estimators.process_series import LEAST_RATIO, LOG_ODDS_OF_MULTIPLYING
from eigenfit._estimators.series_kernel import (
    FEWEST_DATES,
    YEAR,
    panel_kernel,
    series_kernel,
    series_keys,
)
from eigenfit._input.batch import Batch
from eigenfit._input.sources import Arrays
from eigenfit._solvers.state_space.model import expand

_LEAST_IMPORTANCE = 0.005  # of a date that is worth a forecast
_MOST_TARGETS, _MOST_SERIES = 100, 20_000
# The most rows of a panel, of one whose rows the blend must predict, and of a table of many a day.
_MOST_ROWS, _MOST_PREDICTED_ROWS, _MOST_TIED_ROWS = 1_000_000, 50_000, 10_000
_ANCHORS = (0.7, 0.85, 0.97)  # quantiles of the dates
_CLOCK_CORRELATION = 0.95
# Where the date matters this much and the blend errs so much more, its errors are the date's.
_LEADING_IMPORTANCE, _CLEARLY_WORSE = 0.3, 2.0


@dataclass(frozen=True)
class Evaluation:
    """What the fit of the blend has shown. `residuals` (m, k) are held-out ones, or NaN."""

    blend: Callable[[Array], Array]
    importances: Array
    residuals: Array
    likelihood: str  # as it was named


def fit_forecast(data: Batch, encoder: TableEncoder, evaluation: Evaluation) -> Forecast | None:
    """From encoded rows with targets (m, k). None unless the targets follow a date."""
    if (found := _leading_date(encoder, evaluation.importances)) is None:
        return None
    column, importance = found
    coding: Any = column.coding
    is_used = (data.w > 0) & ~(
        data.X[:, column.start + 1] > 0 if coding.trend.has_missing else np.False_
    )
    rows = np.flatnonzero(is_used)
    # Rounding to microseconds undoes that of the encoding, so that equal steps stay equal.
    days = np.round(coding.trend.restore(data.X[:, column.start]), 4) / SECONDS_PER_DAY
    if len(np.unique(days[rows])) < FEWEST_DATES or data.y.shape[1] > _MOST_TARGETS:
        return None
    rows = rows[np.lexsort([data.y[rows, 0], days[rows]])]
    last_day, layout = (
        float(days[data.w > 0].max()),
        _Layout(data.X[rows], days[rows], column, encoder),
    )
    rows = rows[layout.kept()]
    data, days = data[rows], days[rows]

    series = label_equal_rows(data.X[:, layout.keys]) if layout.keys else np.zeros(len(rows), int)
    keys = data.X[np.unique(series, return_index=True)[1]][:, layout.keys]
    step = float(np.median(np.diff(np.unique(days))))
    count = np.log(30 * np.ptp(days) / step) / np.log(1.3)
    horizons = step * np.append(0, 1.3 ** np.arange(count))
    anchors = data.X[(np.array(_ANCHORS) * (len(rows) - 1)).astype(int)] * layout.is_clock
    forecast = Forecast(
        *(column.start, coding.trend, last_day, np.array(layout.keys, np.intp), keys.copy()),
        *(1.0 * layout.is_clock, anchors, horizons, []),
    )
    base = None
    if layout.needs_blend:
        base = np.mean([evaluation.blend(Z) for Z in forecast.anchored(data.X)], axis=0)
    for j, y in enumerate(data.y.T):
        y_std = None if data.y_std is None else data.y_std[:, [j]]
        own = Batch(np.column_stack([days, series]), y, data.w, y_std=y_std)
        fit = _likeliest_fit(own, None if base is None else base[:, j], evaluation.likelihood)
        outlook = fit.outlook(last_day, horizons)
        if base is not None:
            held_out = fit.held_out_variance(evaluation.residuals[rows, j])
            is_dated = importance > _LEADING_IMPORTANCE
            if not (is_dated and held_out > _CLEARLY_WORSE):
                outlook.calibrated = float(np.median(outlook.rises[:, 0]))
        forecast.outlooks.append(outlook)
    return forecast


def _leading_date(encoder: TableEncoder, importances: Array) -> tuple[EncodedColumn, float] | None:
    dates = [
        (column, float(importance))
        for column, importance in zip(encoder.columns, importances, strict=True)
        if isinstance(column.coding, DateCoding) and column.coding.trend.spread > 0
    ]
    leading = max(dates, key=lambda pair: pair[1], default=None)
    is_alone = sum(column.coding is not None for column in encoder.columns) == 1
    return leading if leading and (is_alone or leading[1] >= _LEAST_IMPORTANCE) else None


class _Layout:
    """The part that each encoded column plays, for rows in the order of their days.

    Attributes
    ----------
    is_clock : ndarray of bool
        The date's trend, its season unless there are years of it, and columns such as the year.
    keys : list of int
    needs_blend : bool
        Whether there are further columns, or hours that may differ between the days of the week.
    """

    def __init__(self, Z: Array, days: Array, date: EncodedColumn, encoder: TableEncoder) -> None:
        self._days, coding = days, date.coding
        assert isinstance(coding, DateCoding)
        is_date = np.isin(np.arange(Z.shape[1]), range(date.start, date.stop))
        trend, centred = Z[:, date.start] - Z[:, date.start].mean(), Z - Z.mean(axis=0)
        sizes = np.linalg.norm(trend) * np.linalg.norm(centred, axis=0)
        is_number = np.array(
            [encoder.columns[j].kind in ("number", "date") for j in encoder.sources]
        )
        self.is_clock = is_number & (np.abs(trend @ centred) > _CLOCK_CORRELATION * sizes)
        if "season" in coding.cycles and np.ptp(days) < 3 * YEAR:
            self.is_clock[date.stop - 2 : date.stop] = True

        kinds = ("category", "boolean", "number")
        candidates = [c.start for kind in kinds for c in encoder.columns if c.kind == kind]
        self.keys = series_keys(Z, date.start, [j for j in candidates if not self.is_clock[j]])
        series = label_equal_rows(Z[:, self.keys]) if self.keys else np.zeros(len(Z), np.intp)
        if series.max() >= _MOST_SERIES:
            self.keys, series = [], 0 * series
        firsts = np.unique(series, return_index=True)[1]
        is_free = (Z != Z[firsts[series]]).any(axis=0) & ~is_date & ~self.is_clock
        self.needs_blend = bool(is_free.any()) or {"time of day", "weekday"} <= set(coding.cycles)

    def kept(self) -> Array:
        """The latest rows, or an even sample where many share a date."""
        n = len(self._days)
        if not self.keys and n > 2 * len(np.unique(self._days)):
            return np.unique(np.linspace(0, n - 1, min(n, _MOST_TIED_ROWS)).round().astype(np.intp))
        return np.arange(n)[-(_MOST_PREDICTED_ROWS if self.needs_blend else _MOST_ROWS) :]


def _likeliest_fit(rows: Batch, base: Array | None, likelihood: str) -> "_SeriesFit":
    """`rows.X` holds the days and the numbers of the series."""
    if base is None and not rows.X[:, 1].any():
        is_kept = likelihood in ("auto", "gaussian", "student", "lognormal")
        return _SeriesFit(rows, None, False, likelihood if is_kept else "auto")
    low, high = rows.y.min(), rows.y.max()
    may_multiply = low > 0 and high > LEAST_RATIO * low and rows.y_std is None
    if not may_multiply or likelihood in ("gaussian", "student"):
        return _SeriesFit(rows, base, False)
    logged = _SeriesFit(rows, base, True)
    if likelihood != "auto":
        return logged
    plain = _SeriesFit(rows, base, False)
    return logged if logged.log_evidence + LOG_ODDS_OF_MULTIPLYING > plain.log_evidence else plain


class _SeriesFit:
    """A process of the days, fitted to y or its logarithm less a share of the blend's `base`.

    Each series of a panel is centred and measured in its usual step, so that they can share their
    kernel's parameters.
    """

    def __init__(
        self, rows: Batch, base: Array | None, is_logged: bool, likelihood: str = "gaussian"
    ) -> None:
        self._rows, self._series = rows, rows.X[:, 1].astype(np.intp)
        self._least = float(rows.y.min()) / 2 if is_logged else None
        y, self._share = self._scaled(rows.y), 0.0
        offset = np.zeros(len(y)) if base is None else self._scaled(base)
        n_series = self._series.max() + 1
        self._centers, self._units = np.zeros((2, n_series)), np.ones(n_series)
        if n_series > 1:
            self._centers = np.array([self._means(y), self._means(offset)])
            self._units = self._usual_steps(y)
        units = self._units[self._series]
        y, offset = (np.array([y, offset]) - self._centers[:, self._series]) / units
        rows = replace(rows, y_std=None if rows.y_std is None else rows.y_std / units[:, None])

        trial = Rows(rows.X, y[:, None], rows.w, np.arange(len(y)))
        kernel = panel_kernel(trial, 0, [1]) if n_series > 1 else series_kernel(trial, 0)
        self._model = GPRegressor(kernel, likelihood=likelihood, n_jobs=1)
        if np.ptp(offset) > 1e-6 * np.ptp(y) > 0:
            # The blend has seen these rows, so a share beyond 1 would only repeat their noise.
            self._model.set_params(trend=[2])
            self._fit(replace(rows, X=np.column_stack([rows.X, offset]), y=y))
            self._share = float(np.clip(self._model.trend_coef_[1], 0, 1))
            options = {"noise": self._model.noise_, "likelihood": "gaussian", "n_jobs": 1}
            self._model = GPRegressor(self._model.kernel_, **options)
        self._fit(replace(rows, y=y - self._share * offset))
        jacobians = np.log(units * (rows.y if is_logged else 1))
        self.log_evidence = self._model.log_marginal_likelihood_value_ - jacobians[1:].sum()

    def _fit(self, rows: Batch) -> None:
        self._model._fit(Arrays(rows))

    def _scaled(self, y: Array) -> Array:
        return y if self._least is None else np.log(np.maximum(y, self._least))

    def _means(self, values: Array) -> Array:
        return np.bincount(self._series, values) / np.bincount(self._series)

    def _usual_steps(self, y: Array) -> Array:
        """The root mean square of each series' changes, shrunk toward that of a typical series."""
        order = np.argsort(self._series, kind="stable")
        series = self._series[order]
        squares = np.diff(y[order]) ** 2 * (np.diff(series) == 0)
        totals, counts = np.bincount(series[1:], squares, series[-1] + 1), np.bincount(series) - 1
        typical = np.median((totals / np.maximum(counts, 1))[totals > 0]) if totals.any() else 1.0
        logs = np.log(np.maximum(totals / np.maximum(counts, 1), 1e-6 * typical))
        return np.exp((counts * logs + 2 * np.log(typical)) / (counts + 2) / 2)

    def held_out_variance(self, residuals: Array) -> float:
        """The mean square of the blend's held-out residuals, over that of this fit's."""
        if not (is_held := np.isfinite(residuals)).any():
            return 0.0
        y, shown = self._rows.y, self._model._held_out_
        theirs = (self._scaled(y) - self._scaled(y - residuals)) / self._units[self._series]
        ours = np.mean((shown["targets"] - shown["predictions"]) ** 2)
        return float(np.mean(theirs[is_held] ** 2) / (ours + 1e-300))

    def outlook(self, last_day: float, horizons: Array) -> Outlook:
        model, units, n_series = self._model, self._units[:, None], len(self._units)
        posterior, predictive = model._fit_.posterior, model._predictives_[0]
        rates, coef = _waves(getattr(posterior, "draws", [posterior]), last_day, n_series)
        coef = coef * units
        coef[:, 0] += self._centers[0] - self._share * self._centers[1]

        days, series = np.meshgrid(last_day + horizons, np.arange(n_series))
        X = np.column_stack([days.ravel(), series.ravel()])
        latent, variance = (v.reshape(days.shape) for v in posterior.marginals(X, CpuBackend(1)))
        X, first = X[:: len(horizons)], latent[:, :1]
        noise = predictive.noise_at(X, first) / predictive.usual_weight * units**2
        gain, least = np.ones((n_series, 1)), self._least
        if predictive.likelihood.has_log_link:
            gain, least = (
                predictive.mean(X, first, 0 * first) / np.exp(first),
                self._rows.y.min() / 2,
            )
        elif least is not None:
            gain = np.exp(np.minimum(noise, predictive.most_log_variance) / 2)

        # A new series may be any of the known ones.
        means = latent * units + (self._centers[0] - self._share * self._centers[1])[:, None]
        variance = variance * units**2
        variance = np.vstack([variance, variance.mean(axis=0) + means.var(axis=0)])
        rises = np.diff(np.maximum.accumulate(variance, axis=1), prepend=0)
        coef, noise, gain = (np.vstack([v, v.mean(axis=0)]) for v in (coef, noise, gain))
        weight, known = predictive.unit_weight * predictive.usual_weight, self._rows.y_std
        usual = float(weight), 0.0 if known is None else float(np.mean(known**2))
        least = None if least is None else float(least)
        return Outlook(least, self._share, rates, coef, rises, noise, gain, *usual, None)


def _waves(posteriors: list[Any], last_day: float, n_series: int) -> tuple[Array, Array]:
    """The mean of these posteriors after the last day, as `Outlook` holds it."""
    rates = [0j]
    amplitudes = [
        np.full(n_series, np.mean([each.trend_coef[0, 0] for each in posteriors]), complex)
    ]
    for posterior in posteriors:
        days, series = posterior.centers.T
        for rate, (coef,), _ in expand(posterior.kernel) or ():
            pulls = coef * posterior.coef[:, 0] * np.exp(rate * (last_day - days)) / len(posteriors)
            real, imaginary = (
                np.bincount(series.astype(np.intp), v, n_series) for v in (pulls.real, pulls.imag)
            )
            rates.append(complex(rate))
            amplitudes.append(real + 1j * imaginary)
    table = np.transpose(amplitudes)
    return np.array([np.real(rates), np.imag(rates)]), np.hstack([table.real, -table.imag])
