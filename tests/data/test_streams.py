"""Rows that come in batches, sorted or drifting, against the truth and the fit on all rows."""

from io import StringIO

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import rough
from scipy.special import softmax
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.metrics import root_mean_squared_error as rmse

from eigenfit import AdditiveRegressor, AutoClassifier, AutoRegressor, GPRegressor, load, save


@pytest.fixture(autouse=True)
def few_rows_are_many(shrink, short_search):
    shrink(MOST_AUTO_ROWS=400, PILOT_ROWS=300, MOST_COLLECTED_ROWS=100, MOST_LEARNING_ROWS=200)
    shrink(FEW_CENTERS=100, MANY_CENTERS=200, MOST_EIGH_CENTERS=160)


def in_batches(X, y, size):
    return [(X[i : i + size], y[i : i + size]) for i in range(0, len(y), size)]


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


@pytest.mark.usefixtures("short_descent")
@pytest.mark.parametrize("model", [AutoRegressor(effort="fast"), AdditiveRegressor()], ids=repr)
def test_sorted_targets_with_a_late_level_and_a_wider_column(model):
    random = np.random.default_rng(0)
    is_late = random.random(1800) < 0.1
    x = random.normal(size=1800) * np.where(is_late, 3, 1)
    X = pd.DataFrame({"x": x, "shop": np.where(is_late, "new", random.choice(["a", "b"], 1800))})
    clean = np.tanh(x) + 6 * is_late
    y = random.normal(clean, 0.3)
    order = np.argsort(y[:1200])
    model.fit_batches(in_batches(X.iloc[order], y[order], 200))
    assert rmse(model.predict(X[1200:]), clean[1200:]) < 0.13
    assert coverage(model, X[1200:], y[1200:]) == pytest.approx(0.9, abs=0.06)


def test_three_noisy_classes_of_which_the_rarest_comes_last(shrink):
    shrink(MOST_AUTO_ROWS=1000, PILOT_ROWS=900)
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 2))
    truth = softmax(np.c_[2 * X[:, 0], 2 * np.sin(2 * X[:, 1]), 2 * X[:, 1] - 5], axis=1)
    y = (random.random((4000, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    order = np.argsort(y[:1500])
    model = AutoClassifier(effort="fast").fit_batches(in_batches(X[order], y[order], 300))
    found, best = (log_loss(y[1500:], p[1500:]) for p in (model.predict_proba(X), truth))
    assert found < best + 0.05


@pytest.mark.filterwarnings("ignore:The rows are in order")
@pytest.mark.usefixtures("short_descent")
@pytest.mark.parametrize("model", [AutoRegressor(effort="fast"), GPRegressor()], ids=repr)
def test_a_streamed_series_is_forecast_from_its_latest_rows(model, shrink):
    shrink(MOST_AUTO_ROWS=100, PILOT_ROWS=80)
    X = pd.DataFrame({"day": pd.date_range("2020", periods=260)})
    y = np.random.default_rng(0).normal(size=250).cumsum()
    streamed = clone(model).fit_batches(in_batches(X[:250], y, 50))
    assert_allclose(streamed.predict_interval(X), model.fit(X[:250], y).predict_interval(X))


def test_a_process_gathers_a_rough_stream_for_the_nearest_rows(shrink):
    shrink(FEWEST_NEAREST_ROWS=400, NEIGHBORS=12, NEAREST_SAMPLE=500, MOST_CHOLESKY_ROWS=500)
    X, y = rough(3000)
    model = GPRegressor("matern", likelihood="gaussian")
    streamed = clone(model).fit_batches(in_batches(X, y, 500))
    assert streamed.solver_ == "nearest"
    assert_allclose(streamed.predict(X[:50] + 0.01), model.fit(X, y).predict(X[:50] + 0.01))


def test_a_process_reads_columns_of_words_that_start_empty_or_as_numbers():
    random = np.random.default_rng(0)
    notes = [None] * 30 + ["x", "y", None] * 20
    X = pd.DataFrame({"note": notes, "code": ["1", "2"] * 30 + ["1", "2", "B"] * 10})
    y = random.normal(1.0 * (X["note"] == "x") + 2 * (X["code"] == "2"), 0.1)
    parts = pd.read_csv(StringIO(X.assign(y=y).to_csv(index=False)), chunksize=30)
    model = GPRegressor(likelihood="gaussian").fit_batches([(p[list(X)], p["y"]) for p in parts])
    assert rmse(model.predict(X), y) < 0.12


def drifting(n, seed):
    """In the order of the first column. In its last third the function is larger and finer."""
    random = np.random.default_rng(seed)
    X = np.c_[np.sort(random.random(n)), random.random(n)]
    clean = np.sin(6 * X[:, 1]) + 10 * np.maximum(X[:, 0] - 0.7, 0) * np.sin(12 * X[:, 1])
    return X, random.normal(clean, 0.1)


def test_partial_fit_follows_a_drift_beyond_the_rows_that_it_learns_on():
    model = GPRegressor("matern", likelihood="gaussian")
    for X, y in in_batches(*drifting(480, 0), 40):
        model.partial_fit(X, y)
    X, y = drifting(1000, 1)
    assert rmse(model.predict(X), y) < 0.15
    assert coverage(model, X[700:], y[700:]) > 0.8


def test_a_long_stream_of_partial_fits_keeps_its_centres_few(shrink, tmp_path):
    shrink(MOST_EXACT_ROWS=250, MOST_CHOLESKY_ROWS=250, MOST_EIGH_ROWS=250, EIGH_ROWS=100)
    shrink(FEWEST_NEAREST_ROWS=10_000, MOST_LEARNING_ROWS=100)
    random = np.random.default_rng(0)
    X = random.random((900, 2))
    clean = np.sin(4 * X[:, 0]) + X[:, 1]
    model = GPRegressor("rbf", likelihood="gaussian")
    for rows, y in in_batches(X, random.normal(clean, 0.3), 60):
        save(model.partial_fit(rows, y), tmp_path / "model")
        model = load(tmp_path / "model")
        assert len(model.centers_) <= 250
    assert rmse(model.predict(X), clean) < 0.04
