"""Warnings about rows in time order and wild targets. Any other warning fails a test."""

import numpy as np
import pandas as pd
import pytest
from oracles import sine_data
from sklearn.model_selection import TimeSeriesSplit

from eigenfit import AutoRegressor, SparseBasisRegressor, SpectralRegressor


def hourly(n=700, drift=0.0):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=n, freq="h")})
    X["heat"] = random.standard_normal(n)
    y = 3 * np.sin(np.arange(n) / 24 * 2 * np.pi) + 2 * X["heat"] + random.standard_normal(n)
    return X, y + drift * random.standard_normal(n).cumsum()


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
def test_a_series_that_wanders_is_harder_to_forecast_than_to_fill_in(step):
    X, y = hourly(drift=0.5)
    with pytest.warns(UserWarning, match=r"order of 'when'.*only between known dates"):
        AutoRegressor(effort="fast").fit(X[::step], y[::step])


def test_a_steady_series_needs_no_warning():
    X, y = hourly()
    for cv in (None, TimeSeriesSplit()):
        assert AutoRegressor(effort="fast", cv=cv).fit(X, y).validation_error_ < 1.4


@pytest.mark.usefixtures("short_fit")
def test_a_time_series_split_needs_sorted_dates():
    X, y = hourly(200)
    order = np.random.default_rng(0).permutation(200)
    with pytest.warns(UserWarning, match="Sort the rows"):
        AutoRegressor(effort="fast", cv=TimeSeriesSplit()).fit(X.iloc[order], y.iloc[order])


@pytest.mark.usefixtures("short_fit")
@pytest.mark.parametrize(
    "model",
    [
        SpectralRegressor(),
        SparseBasisRegressor(),
        AutoRegressor(effort="fast", likelihood="gaussian"),
    ],
)
def test_one_wild_target_is_named_unless_it_has_no_weight(model):
    X, y = sine_data(100)
    y[7] = -999
    with pytest.warns(UserWarning, match="One row's target, -999,"):
        model.fit(X, y)
    model.fit(X, y, sample_weight=y > -999)
