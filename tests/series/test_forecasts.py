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


def test_files_and_pickles(panel, tmp_path):
    model, X, *_ = panel
    eigenfit.save(model, tmp_path / "shops.model")
    for twin in (eigenfit.load(tmp_path / "shops.model"), pickle.loads(pickle.dumps(model))):
        assert_allclose(twin.predict_interval(X[390:]), model.predict_interval(X[390:]))


@pytest.mark.usefixtures("short_fit")
@pytest.mark.parametrize("case", ["panel", "series", "process", "oscillator"])
def test_graphs(case, panel, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model, X, y, _ = panel
    if case == "series":
        X, y, _ = growing(60)
        model = AutoRegressor(effort="fast").fit(X[:48], y[:48])
    elif case != "panel":
        kernel = "auto" if case == "process" else Oscillator().on("date")
        model = GPRegressor(kernel, likelihood="gaussian").fit(X[300:400], np.log(y[300:400]))
    X = X[-110:].copy()
    if "shop" in X:
        X.loc[X.index[-2:], "shop"] = "another"
    eigenfit.to_onnx(model, tmp_path / "model.onnx")
    cells = {name: X[name].to_numpy(object if name == "shop" else None) for name in X}
    cells["date"] = cells["date"].astype("M8[s]").astype(np.float64)
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    predicted, *ends = session.run(["prediction", "lower", "upper"], cells)
    assert_allclose(predicted, model.predict(X), rtol=1e-5)
    assert_allclose(np.transpose(ends), model.predict_interval(X), rtol=1e-5)
