"""Auto after its last date, and models of dates and categories as files and graphs."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit

import eigenfit
from eigenfit import AutoRegressor, GPRegressor
from eigenfit.kernels import Oscillator

pytestmark = pytest.mark.filterwarnings("ignore:The rows are in order")


def growing(n=120):
    random, t = np.random.default_rng(0), np.arange(n)
    f = (100 + 2 * t) * (1 + random.normal(0, 0.04, 12)[t % 12])
    X = pd.DataFrame({"date": pd.date_range("2005-01", periods=n, freq="MS")})
    return X, f * np.exp(random.normal(0, 0.02, n)), f


def shops(n_days=100, n_shops=5):
    """Each has its own size and growth. They share the week, and the effect of a price."""
    random = np.random.default_rng(0)
    t, shop = np.divmod(np.arange(n_days * n_shops), n_shops)
    price, sizes, rates = (
        random.uniform(1, 2, len(t)),
        *random.normal(0, [[1], [0.006]], (2, n_shops)),
    )
    f = np.exp(4 + sizes[shop] + rates[shop] * t + 0.3 * (t % 7 > 4) - 0.8 * price)
    dates = pd.Timestamp("2023-01-02") + pd.to_timedelta(t, "D")
    X = pd.DataFrame({"date": dates, "shop": [f"shop {j}" for j in shop], "price": price})
    return X, f * np.exp(random.normal(0, 0.05, len(t))), f


@pytest.fixture(scope="module")
def panel():
    X, y, f = shops()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return AutoRegressor(effort="fast").fit(X[:400], y[:400]), X, y, f


def inside(model, X, y):
    lower, upper = model.predict_interval(X).T
    return (lower <= y) & (y <= upper)


@pytest.mark.parametrize("cv", [None, TimeSeriesSplit()], ids=repr)
def test_trend_and_season_go_on(cv):
    X, y, f = growing()
    model = AutoRegressor(effort="fast", cv=cv).fit(X[:-12], y[:-12])
    predicted = model.predict(X[-12:])
    assert_allclose(predicted, f[-12:], rtol=0.06)
    assert inside(model, X[-12:], predicted).all() and inside(model, X[-12:], y[-12:]).sum() >= 9
    assert_allclose(predicted, GPRegressor().fit(X[:-12], y[:-12]).predict(X[-12:]), rtol=0.005)
    assert_allclose(model.predict(X)[-12:], predicted)


@pytest.mark.filterwarnings("ignore:Most rows are unlike")
def test_intervals_grow_as_a_random_walk_does_sorted_or_not():
    ratios = []
    for seed, cv in enumerate([None, None, TimeSeriesSplit()]):
        random = np.random.default_rng(seed)
        dates = pd.date_range("2022-01-01", periods=400)
        X = pd.DataFrame({"date": dates, "promotion": random.normal(size=400)})
        y = np.cumsum(random.normal(size=400)) + X["promotion"].to_numpy()
        past = random.permutation(300) if seed == 1 else np.arange(300)
        model = AutoRegressor(effort="fast", cv=cv).fit(X.iloc[past], y[past])
        future = X[300:].assign(promotion=0.0)
        widths = np.diff(model.predict_interval(future))[:, 0]
        ratios.append(widths / (2 * 1.645 * np.sqrt(np.arange(1, 101))))
        effect = np.diff([model.predict(future.assign(promotion=x)) for x in (-2, 2)], axis=0)
        assert_allclose(effect, 4, atol=0.7)
    assert np.min(ratios) > 0.55 and np.max(ratios) < 2


def test_a_panel_with_a_further_column(panel):
    model, X, y, f = panel
    assert np.sqrt(np.mean(np.log(model.predict(X[400:]) / f[400:]) ** 2)) < 0.06
    assert inside(model, X[400:], y[400:]).mean() > 0.8
    quantiles = model.predict_quantiles(X[400:], [0.95, 0.5, 0.05])
    assert_allclose(quantiles[:, [2, 0]], model.predict_interval(X[400:]))
    assert_allclose(model.explain(X[395:405]).sum(axis=1), model.predict(X[395:405]))
    far = X[400:404].assign(date=pd.Timestamp("2200-01-01"), shop="another")
    assert np.isfinite(model.predict_interval(far)).all()


def test_counts_that_grow_keep_their_pattern():
    random, t = np.random.default_rng(0), np.arange(330)
    X = pd.DataFrame({"date": pd.date_range("2023-01-02", periods=330)})
    X["open"] = random.random(330) < 0.7
    f = (10 + t / 4) * np.where(X["open"], 1, 0.03)
    model = AutoRegressor(effort="fast").fit(X[:270], random.poisson(f)[:270])
    assert_allclose(model.predict(X[270:]), f[270:], rtol=0.1, atol=1)


def test_a_date_that_says_nothing_changes_nothing():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"date": pd.date_range("2022-01-01", periods=300), "x": random.normal(size=300)}
    )
    y = np.sin(2 * X["x"]) + random.normal(0, 0.1, 300)
    model = AutoRegressor(effort="fast").fit(X[:200], y[:200])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert model.score(X[200:], y[200:]) > 0.9
        later = X[200:].assign(date=pd.Timestamp("2030-01-01"))
        assert model.score(later, y[200:]) > 0.9


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def test_the_stated_errors_are_those_of_forecasts():
    X, y, _ = growing(96)
    model = AutoRegressor(effort="fast", cv=TimeSeriesSplit(3, test_size=10)).fit(X, y)
    assert "forecast_rmse" not in model.validation_scores_
    held_out = model.held_out_predictions_
    assert_allclose(held_out[-10:], GPRegressor().fit(X[:-10], y[:-10]).predict(X[-10:]), rtol=0.01)
    assert_allclose(model.validation_error_, np.sqrt(np.nanmean((held_out - y) ** 2)))
    scores = AutoRegressor(effort="fast").fit(X, y).validation_scores_
    assert_allclose(scores["forecast_rmse"], model.validation_error_, rtol=0.02)
    assert 300 < scores["forecast_days"] < 310


def test_columns_that_the_blend_has_learnt_by_heart_do_not_narrow_a_forecast():
    random, (t, shop) = np.random.default_rng(0), np.divmod(np.arange(720), 6)
    X = pd.DataFrame(random.normal(size=(720, 6)), columns=list("abcdef"))
    y = shop + np.sin(2 * X["a"]) + X["b"] * X["c"] + abs(X["d"]) + random.normal(0, 0.3, 720)
    X = X.assign(date=pd.Timestamp("2023") + pd.to_timedelta(t, "D"), shop=pd.Categorical(shop))
    model = AutoRegressor(effort="fast").fit(X[:600], y[:600])
    assert inside(model, X[600:], y[600:]).mean() > 0.85
    true_error = rmse(model, X[600:], y[600:])
    assert_allclose(model.validation_scores_["forecast_rmse"], true_error, rtol=0.2)


@pytest.fixture(scope="module")
def small_panel():
    """One more shop, of three rows, is too rare to be shared."""
    X, y, _ = shops(60, 6)
    X["shop"] = X["shop"].str[-1].astype(int) * 1234567
    X.loc[[200, 206, 212], "shop"] = 3_000_000
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = AutoRegressor(effort="fast").fit(X[:300], y[:300])
        return eigenfit.compress(model, n_centers=32), X, y, model


def test_a_compressed_model_forecasts(small_panel, tmp_path):
    small, X, y, full = small_panel
    eigenfit.save(small, tmp_path / "small.model")
    small, future = eigenfit.load(tmp_path / "small.model"), X[300:]
    assert_allclose(small.predict(future), full.predict(future), rtol=0.06)
    assert inside(small, future, y[300:]).mean() > 0.8
    later = future.assign(date=future["date"] + pd.Timedelta(days=70))
    assert_allclose(small.predict_interval(later), full.predict_interval(later), rtol=0.15)
    assert_allclose(small.explain(future).sum(axis=1), small.predict(future))
    assert [len(model._summary().forecast.keys) for model in (full, small)] == [7, 6]


def test_files_and_pickles(panel, tmp_path):
    model, X, *_ = panel
    eigenfit.save(model, tmp_path / "shops.model")
    for twin in (eigenfit.load(tmp_path / "shops.model"), pickle.loads(pickle.dumps(model))):
        assert_allclose(twin.predict_interval(X[390:]), model.predict_interval(X[390:]))


@pytest.mark.usefixtures("short_fit")
@pytest.mark.parametrize("case", ["panel", "series", "process", "oscillator", "compressed"])
def test_graphs(case, panel, small_panel, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model, X, y, _ = panel
    if case == "series":
        X, y, _ = growing(60)
        model = AutoRegressor(effort="fast").fit(X[:48], y[:48])
    elif case == "compressed":
        model, X, *_ = small_panel
    elif case != "panel":
        kernel = "auto" if case == "process" else Oscillator().on("date")
        model = GPRegressor(kernel, likelihood="gaussian").fit(X[300:400], np.log(y[300:400]))
    X = X[-110:].copy()
    if case in ("panel", "process", "oscillator"):
        X.loc[X.index[-2:], "shop"] = "another"
    eigenfit.to_onnx(model, tmp_path / "model.onnx")
    cells = {name: X[name].to_numpy(float if X[name].dtype.kind == "i" else None) for name in X}
    cells["date"] = cells["date"].astype("M8[s]").astype(np.float64)
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    predicted, *ends = session.run(["prediction", "lower", "upper"], cells)
    assert_allclose(predicted, model.predict(X), rtol=1e-5)
    assert_allclose(np.transpose(ends), model.predict_interval(X), rtol=1e-5)
