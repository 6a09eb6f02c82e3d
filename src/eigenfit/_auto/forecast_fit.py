"""Fitting the series that an Auto model carries beyond its last date."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from eigenfit._auto.forecast import Forecast, Outlook
from eigenfit._auto.forecast_errors import Backtest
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
from eigenfit._estimators.training_set import Observations
from eigenfit._explain.effects import importances
from eigenfit._input.batch import Batch
from eigenfit._input.sources import Arrays
from eigenfit._solvers.state_space.model import expand
from eigenfit.kernels._series import REACH

_LEAST_EFFECT = 0.05  # of a date that is worth a forecast, as a share of the squared error
_HORIZON_RATIO = 1.3
_LEAST_BASE = 0.01  # as a share of the mean
_MOST_TARGETS, _MOST_SERIES = 100, 20_000
# The most rows of a panel, of one whose rows the blend must predict, and of a table of many a day.
_MOST_ROWS, _MOST_PREDICTED_ROWS, _MOST_TIED_ROWS = 1_000_000, 50_000, 10_000
_ANCHORS = (0.7, 0.85, 0.97)  # quantiles of the dates
_CLOCK_CORRELATION = 0.95
# Where the date matters this much and the blend errs so much more, its errors are the date's.
_LEADING_IMPORTANCE, _CLEAR_ADVANTAGE = 0.3, 2.0


@dataclass(frozen=True)
class Evaluation:
    """What the fit of the blend has shown. `residuals` (m, k) are held-out ones, or NaN."""

    blend: Callable[[Array], Array]
    importances: Array
    residuals: Array
    likelihood: str  # as it was named
    power: float  # of the mean, to which the variance is proportional
    holds_out_single_rows: bool


def fit_forecast(
    data: Batch, encoder: TableEncoder, evaluation: Evaluation
) -> tuple[Forecast, Backtest] | None:
    """From encoded rows with targets (m, k). None unless the targets follow a date."""
    if (found := _leading_date(encoder, evaluation.importances)) is None:
        return None
    column, importance = found
    coding: Any = column.coding
    rows = np.flatnonzero(data.w)
    if coding.trend.has_missing:
        rows = rows[data.X[rows, column.start + 1] == 0]
    # This undoes the rounding of the encoding, so that equal steps stay equal.
    days = np.round(coding.trend.restore(data.X[:, column.start]), 4) / SECONDS_PER_DAY
    if len(np.unique(days[rows])) < FEWEST_DATES or data.y.shape[1] > _MOST_TARGETS:
        return None
    given, given_days = data, np.where(np.isin(np.arange(len(data)), rows), days, np.nan)
    if data.y_std is None:  # A repeated row counts as its weight would.
        labels = label_equal_rows(np.column_stack([days[rows], data.y[rows], data.X[rows]]))
        totals, w = np.bincount(labels, data.w[rows]), np.zeros(len(data))
        rows = rows[np.unique(labels, return_index=True)[1]]
        w[rows] = totals
        data = replace(data, w=w)
    rows = rows[np.lexsort([data.y[rows, 0], days[rows]])]
    layout = _Layout(data.X[rows], days[rows], column, encoder)
    if layout.needs_blend and not (layout.keys or _matters(importance, data, evaluation)):
        return None
    rows = rows[layout.kept()]
    data, days = data[rows], days[rows]

    series = label_equal_rows(data.X[:, layout.keys]) if layout.keys else np.zeros(len(rows), int)
    step = float(np.median(np.diff(np.unique(days))))
    n_horizons = np.log(REACH * np.ptp(days) / step) / np.log(_HORIZON_RATIO)
    forecast = Forecast(
        column.start,
        coding.trend,
        float(days[-1]),
        key_columns=np.array(layout.keys, np.intp),
        keys=data.X[np.unique(series, return_index=True)[1]][:, layout.keys].copy(),
        clocks=1.0 * layout.is_clock,
        anchors=data.X[(np.array(_ANCHORS) * (len(rows) - 1)).astype(int)] * layout.is_clock,
        horizons=step * np.append(0, _HORIZON_RATIO ** np.arange(n_horizons)),
        outlooks=[],
    )
    base = None
    if layout.needs_blend:
        base = np.mean([evaluation.blend(Z) for Z in forecast.anchored(data.X)], axis=0)
    fits, overrules, optimism = [], [], []
    for j, y in enumerate(data.y.T):
        y_std = None if data.y_std is None else data.y_std[:, [j]]
        own = Batch(np.column_stack([days, series]), y, data.w, y_std=y_std)
        fit = _likeliest_fit(own, None if base is None else base[:, j], evaluation)
        forecast.outlooks.append(outlook := fit.outlook(forecast.last_day, forecast.horizons))
        is_dated = bool(layout.keys) or importance > _LEADING_IMPORTANCE
        errors = fit.errors(residuals := evaluation.residuals[rows, j])
        hidden = errors.hidden if outlook.uses_base else 0.0
        is_better = is_dated and errors.blend > _CLEAR_ADVANTAGE * (errors.series + hidden)
        if base is not None and (outlook.scale == "ratio" or not is_better):
            outlook.calibrated = float(np.median(outlook.rises[:, 0]))
            outlook.keeps_skew = evaluation.holds_out_single_rows
        else:
            outlook.noise = outlook.noise * (1 + hidden / errors.series)
        fits.append(fit)
        # The blend's errors overstate a better series' errors, and its backtests understate them.
        is_nearer = errors.blend * errors.series > (errors.series + hidden) ** 2
        overrules.append(base is None or (is_better and is_nearer))
        optimism.append(hidden and np.nanmean(residuals**2) * min(hidden / errors.blend, 1))

    def until(day: float) -> Forecast:
        horizons = forecast.horizons[:2]
        outlooks = [fit.until(day).outlook(day, horizons) for fit in fits]
        return replace(forecast, last_day=float(day), horizons=horizons, outlooks=outlooks)

    about = evaluation.blend, np.array(overrules), np.array(optimism)
    return forecast, Backtest(given, given_days, float(days[0]), until, *about)


def follows_a_date(
    Z: Array, encoder: TableEncoder, blend: Callable[[Array], Array], held_out: Observations
) -> bool:
    """Whether a blend's targets move so much with a date that a forecast needs the latest rows."""
    if not any(isinstance(column.coding, DateCoding) for column in encoder.columns):
        return False
    shares = importances(blend, np.random.default_rng(0).permutation(Z), encoder)
    found, error = _leading_date(encoder, shares), (held_out.Y - held_out.predictions).var(axis=0)
    return bool(found and found[1] * held_out.Y.var(axis=0).sum() > _LEAST_EFFECT * error.sum())


def _leading_date(encoder: TableEncoder, importances: Array) -> tuple[EncodedColumn, float] | None:
    dates = [
        (column, float(importance))
        for column, importance in zip(encoder.columns, importances, strict=True)
        if isinstance(column.coding, DateCoding) and column.coding.trend.spread > 0
    ]
    return max(dates, key=lambda pair: pair[1], default=None)


def _matters(importance: float, data: Batch, evaluation: Evaluation) -> bool:
    """Whether the date moves the predictions noticeably, against the blend's errors."""
    is_held = np.isfinite(evaluation.residuals[:, 0])
    variance = data.y[data.w > 0].var(axis=0).sum()
    error = (evaluation.residuals[is_held] ** 2).sum() / max(is_held.sum(), 1)
    return bool(importance * variance > _LEAST_EFFECT * (error or variance / 10))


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
        is_free = (Z[firsts[series]] != Z).any(axis=0) & ~is_date & ~self.is_clock
        self.needs_blend = bool(is_free.any()) or {"time of day", "weekday"} <= set(coding.cycles)

    def kept(self) -> Array:
        """The latest rows, or an even sample where many share a date."""
        n = len(self._days)
        if not self.keys and n > 2 * len(np.unique(self._days)):
            return np.unique(np.linspace(0, n - 1, min(n, _MOST_TIED_ROWS)).round().astype(np.intp))
        return np.arange(n)[-(_MOST_PREDICTED_ROWS if self.needs_blend else _MOST_ROWS) :]


def _likeliest_fit(rows: Batch, base: Array | None, evaluation: Evaluation) -> "_SeriesFit":
    """`rows.X` holds the days and the numbers of the series."""
    likelihood, (low, high) = evaluation.likelihood, (rows.y.min(), rows.y.max())
    if base is None and not rows.X[:, 1].any():
        is_kept = likelihood in ("auto", "gaussian", "student", "lognormal")
        return _SeriesFit(rows, None, "plain", likelihood if is_kept else "auto")
    if base is not None and low >= 0 and base.any() and rows.y_std is None:
        if evaluation.power and (low == 0 or evaluation.power < 2):
            return _ratio_fit(rows, base, evaluation.power)
        if low == 0 and likelihood == "auto":
            fits = _ratio_fit(rows, base, 1.0), _SeriesFit(rows, base, "plain")
            return max(fits, key=lambda fit: fit.log_evidence)
    may_multiply = low > 0 and high > LEAST_RATIO * low and rows.y_std is None
    if not may_multiply or likelihood in ("gaussian", "student"):
        return _SeriesFit(rows, base, "plain")
    logged = _SeriesFit(rows, base, "log", least=low / 2)
    if likelihood != "auto":
        return logged
    plain = _SeriesFit(rows, base, "plain")
    return logged if logged.log_evidence + LOG_ODDS_OF_MULTIPLYING > plain.log_evidence else plain


def _ratio_fit(rows: Batch, base: Array, power: float) -> "_SeriesFit":
    base = np.maximum(base, least := _LEAST_BASE * float(base.mean()))
    # A ratio to a larger count is more precise. Each series has a variance of its own.
    precisions, series = base ** (2 - power), rows.X[:, 1].astype(np.intp)
    precisions /= (np.bincount(series, precisions) / np.bincount(series))[series]
    fit = _SeriesFit(
        replace(rows, y=rows.y / base, w=rows.w * precisions), None, "ratio", least=least
    )
    fit.log_evidence -= np.log(base[1:]).sum()
    fit.divisors = base
    return fit


class _Errors(NamedTuple):
    """Mean squared held-out errors, on the scale of a series.

    The series is fitted beside a base that has seen its rows, so its own errors may be too small.
    What no series could remove of the blend's errors is the part that changes from each row to the
    next. `hidden` is how far that exceeds the series' errors.
    """

    blend: float
    series: float
    hidden: float


class _SeriesFit:
    """A process of the days, fitted on a scale of `Outlook`, less a share of the `base`.

    Each series of a panel is centred and measured in its usual step, so that they can share their
    kernel's parameters.
    """

    divisors: Array | float = 1.0  # by which the targets have been divided

    def __init__(
        self,
        rows: Batch,
        base: Array | None,
        scale: str,
        likelihood: str = "gaussian",
        least: float = 1.0,
    ) -> None:
        self._rows, self._series = rows, rows.X[:, 1].astype(np.intp)
        self._scale, self._least = scale, float(least)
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
        jacobians = np.log(units * (rows.y if scale == "log" else 1))
        self.log_evidence = self._model.log_marginal_likelihood_value_ - jacobians[1:].sum()

    def _fit(self, rows: Batch) -> None:
        self._model._fit(Arrays(rows))
        self._fitted_rows = rows

    def until(self, day: float) -> "_SeriesFit":
        """The same process, given only the rows up to this day."""
        earlier, model, rows = copy(self), self._model, self._fitted_rows
        options = {"noise": model.noise_, "likelihood": model.likelihood_, "n_jobs": 1}
        earlier._model = GPRegressor(model.kernel_, **options)
        earlier._fit(rows[np.flatnonzero(rows.X[:, 0] <= day)])
        return earlier

    def _scaled(self, y: Array) -> Array:
        return np.log(np.maximum(y, self._least)) if self._scale == "log" else y

    def _means(self, values: Array) -> Array:
        w = self._rows.w
        return np.bincount(self._series, w * values) / np.bincount(self._series, w)

    def _usual_steps(self, y: Array) -> Array:
        """The root mean square of each series' changes, shrunk toward that of a typical series."""
        order = np.argsort(self._series, kind="stable")
        series = self._series[order]
        noises = 1 / self._rows.w[order]
        squares = np.diff(y[order]) ** 2 * (np.diff(series) == 0) / (noises[1:] + noises[:-1])
        squares *= 2 / self._rows.w.mean()
        totals, counts = np.bincount(series[1:], squares, series[-1] + 1), np.bincount(series) - 1
        typical = np.median((totals / np.maximum(counts, 1))[totals > 0]) if totals.any() else 1.0
        logs = np.log(np.maximum(totals / np.maximum(counts, 1), 1e-6 * typical))
        return np.exp((counts * logs + 2 * np.log(typical)) / (counts + 2) / 2)

    def errors(self, residuals: Array) -> _Errors:
        """From the blend's held-out residuals, in the unit of y, which are NaN for other rows."""
        y, shown = self._rows.y, self._model._held_out_
        ours = float(np.mean((shown["targets"] - shown["predictions"]) ** 2)) + 1e-300
        if not len(held := np.flatnonzero(np.isfinite(residuals))):
            return _Errors(0.0, ours, 0.0)
        residuals = residuals / self.divisors
        theirs = (self._scaled(y) - self._scaled(y - residuals)) / self._units[self._series]
        held = held[np.argsort(self._series[held], kind="stable")]
        steps = np.diff(theirs[held])[np.diff(self._series[held]) == 0]
        of_rows = float(steps @ steps) / max(2 * len(steps), 1)
        return _Errors(float(np.mean(theirs[held] ** 2)), ours, max(of_rows - ours, 0.0))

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
        gain, scale, least = np.ones((n_series, 1)), self._scale, self._least
        if predictive.likelihood.has_log_link:
            gain, scale = predictive.mean(X, first, 0 * first) / np.exp(first), "log"
        elif scale == "log":
            gain = np.exp(np.minimum(noise, predictive.most_log_variance) / 2)

        # A new series may be any of the known ones.
        means = latent * units + (self._centers[0] - self._share * self._centers[1])[:, None]
        variance = variance * units**2
        variance = np.vstack([variance, variance.mean(axis=0) + means.var(axis=0)])
        rises = np.diff(np.maximum.accumulate(variance, axis=1), prepend=0)
        coef, noise, gain = (np.vstack([v, v.mean(axis=0)]) for v in (coef, noise, gain))
        weight, known = predictive.unit_weight * predictive.usual_weight, self._rows.y_std
        usual = float(weight), 0.0 if known is None else float(np.mean(known**2))
        return Outlook(scale, least, self._share, rates, coef, rises, noise, gain, *usual)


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
