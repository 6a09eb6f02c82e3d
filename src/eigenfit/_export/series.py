"""Dates and categories as a Gaussian process's inputs, their kernels, and an Auto's forecast."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from eigenfit._auto.forecast import Forecast
from eigenfit._estimators.frames import SECONDS_PER_DAY, FrameCoding
from eigenfit._export.intervals import COVERAGE, _traced
from eigenfit._export.levels import encode_levels
from eigenfit._uncertainty.conformal import central_levels
from eigenfit._uncertainty.row_variances import NewRows
from eigenfit.kernels import Levels, Oscillator
from eigenfit.kernels._exponentials import at_lags
from eigenfit.kernels._series import Disturbance, SameSeries, Season, Walk

KERNELS = (Levels, SameSeries, Oscillator, Walk, Season, Disturbance)


def series_kernel_row(kernel: Any, x: Any, Z: Any) -> Any:
    """As `kernel_row`, for one of `KERNELS`."""
    if isinstance(kernel, SameSeries):
        return np.where(x.T == Z.T, 1.0, 0.0).prod(axis=0, keepdims=True)
    if not isinstance(kernel, Levels):
        return at_lags(kernel._exponentials(), np.abs(x - Z.T))
    table = np.column_stack(kernel._with_new_level())

    def entries(rows: Any) -> Any:
        matches = np.where(rows == np.asarray(kernel.codes, np.float64), 1.0, 0.0)
        return np.hstack([matches, 1 - matches.sum(axis=1, keepdims=True)]) @ table

    own, others = entries(x), table[kernel._places(Z)] if isinstance(Z, np.ndarray) else entries(Z)
    shared = (own[:, :-1].T * others[:, :-1].T).sum(axis=0, keepdims=True)
    return shared + np.where(x == Z.T, own[:, -1:], 0.0)


def frame_rows(
    frame: FrameCoding, names: list[str], add_input: Callable[[str, Any], Any], dates: Any
) -> tuple[Any, Any]:
    """The rows as the model takes them, and how many of their texts are unknown, or None.

    A date outside the range of `dates` becomes NaN.
    """
    values, words = [], []
    for j, (name, column) in enumerate(zip(names, frame.columns, strict=True)):
        is_word = bool(column) and column.kind == "category"
        cells = add_input(name, np.array([""], object) if is_word else np.zeros(1))
        if is_word:
            words.append(j)
        elif column:
            if column.kind == "date":
                cells = np.where((cells < dates[0]) | (cells >= dates[1]), np.nan, cells)
            cells = cells / SECONDS_PER_DAY
        values.append(cells)
    n_unknown = None
    if words:
        columns, cells = [frame.columns[j] for j in words], [values[j] for j in words]
        encoded, n_unknown = encode_levels(columns, cells, [])
        for j, codes in zip(words, encoded, strict=True):
            values[j] = codes
    return np.column_stack(values), n_unknown


def with_forecast(forecast: Forecast, Z: Any, members: Callable[[Any], Any]) -> Any:
    """The blend's scores, or the forecast for a row after the last date."""
    is_future, n = forecast.is_future(Z), len(forecast.anchors)
    # One evaluation of the members serves a past row as it is, and a later one at an anchor.
    anchored = forecast.anchored(Z) if forecast.uses_blend else [Z]
    each = [members(np.where(is_future, rows, Z)) for rows in anchored]
    return np.where(is_future, forecast.predict(Z, sum(each) / n), each[0])


def forecast_ends(
    forecast: Forecast, Z: Any, predicted: Any, usual: Any, blend: Any, calibration: Any
) -> tuple[Any, Any]:
    """The `usual` lower and upper ends, or the forecast's."""
    traced, levels = (
        replace(calibration, reach=_traced(calibration.reach)),
        central_levels(COVERAGE),
    )
    both = np.hstack(forecast.quantiles(Z, predicted, levels, NewRows(), blend, traced))
    lower, upper = (np.where(forecast.is_future(Z), both[:, j::2], usual[j]) for j in (0, 1))
    return lower, upper
