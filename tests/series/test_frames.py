"""Dates and categories as inputs of the GP estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import eigenfit
from eigenfit import GPClassifier, GPRegressor
from eigenfit.kernels import RBF, Matern, Oscillator, Periodic


def grades(n, seed=0):
    random = np.random.default_rng(seed)
    steel = pd.Categorical(random.choice([304, 316, 6061], n))
    X = pd.DataFrame({"x": random.random(n), "steel": steel})
    return X, (X["x"] ** 2 + (X["steel"] == 316)).to_numpy()


def monthly(n, seed=0, multiplies=True):
    random, t = np.random.default_rng(seed), np.arange(n)
    season = np.array([-9, -12, 1, -2, -2, 11, 23, 22, 6, -8, -20, -10])[t % 12] / 100
    parts = 0.01 * t + np.cumsum(random.normal(0, 0.02, n)) + season + random.normal(0, 0.015, n)
    X = pd.DataFrame({"date": pd.date_range("2001-01", periods=n, freq="MS")})
    return X, 110 * np.exp(parts) if multiplies else 100 * parts + 40, season


def coverage(model, X, y):
    lower, upper = model.predict_interval(X).T
    return np.mean((lower < y) & (y < upper))


@pytest.mark.parametrize("kind", ["category", "text", "named kernel"])
def test_labels_are_categories_even_if_they_are_numbers(kind):
    X, y = grades(240)
    X = X.assign(steel="grade " + X["steel"].astype(str)) if kind == "text" else X
    model = GPRegressor("rbf" if kind == "named kernel" else "auto", likelihood="gaussian")
    assert np.abs(model.fit(X[:40], y[:40]).predict(X[40:]) - y[40:]).max() < 1e-3


def test_a_new_level_is_uncertain_until_it_is_seen():
    X, y = grades(30)
    model = GPRegressor(likelihood="gaussian", trend="linear").fit(X, y)
    new = pd.DataFrame({"x": [0.2, 0.5, 0.8], "steel": pd.Categorical([410] * 3)})
    mean, deviation = model.predict(new, return_std=True)
    assert (deviation > 0.1).all() and (np.abs(mean - new["x"] ** 2 - 0.5) < 0.6).all()
    assert len(model.trend_coef_) == 2
    model.partial_fit(new, new["x"] ** 2 + 0.7)
    assert_allclose(model.predict(new), new["x"] ** 2 + 0.7, atol=0.02)


def test_later_batches_may_bring_new_levels():
    X, y = grades(60)
    batches = [(X[X["steel"] == each], y[X["steel"] == each]) for each in (6061, 304, 316)]
    model = GPRegressor(likelihood="gaussian").fit_batches(batches)
    assert_allclose(model.predict(X.assign(x=0.5)), 0.25 + (X["steel"] == 316), atol=1e-3)


def test_a_classifier_takes_them_too():
    X, y = grades(60)
    X = X.assign(day=pd.date_range("2020-01-01", periods=60, freq="10D")).drop(columns="x")
    assert GPClassifier().fit(X[:30], y[:30] > 1).score(X[30:], y[30:] > 1) == 1


def test_dates_are_days_in_any_type():
    X, y, _ = monthly(40)
    kernel, days = 1.0 * Matern(300.0), (X["date"] - pd.Timestamp(0)).dt.days.to_frame()
    expected = GPRegressor(kernel, noise=0.1).fit(days, y).predict(days + 10)
    later = X + pd.Timedelta(days=10)
    for convert in (
        lambda frame: frame,
        lambda frame: frame.astype(str),
        lambda frame: frame.to_numpy("M8[D]"),
        lambda frame: frame - pd.Timestamp(0),
        lambda frame: frame["date"].dt.tz_localize("UTC").to_frame(),
    ):
        model = GPRegressor(kernel, noise=0.1).fit(convert(X), y)
        assert_allclose(model.predict(convert(later)), expected)


@pytest.mark.usefixtures("short_fit")
def test_categories_and_durations_are_compressed_and_certified(tmp_path, briefly):
    X, y = grades(260)
    X["steel"] = "grade " + X["steel"].astype(str)
    X["x"] = pd.to_timedelta(X["x"], "D")
    y = y + np.random.default_rng(0).normal(0, 0.1, 260)
    model = GPRegressor("rbf", likelihood="gaussian").fit(X[:100], y[:100])
    with briefly(300):
        eigenfit.save(eigenfit.compress(model, n_centers=16), tmp_path / "small")
    small = eigenfit.load(tmp_path / "small")
    assert_allclose(small.predict(X[100:]), model.predict(X[100:]), atol=0.15)
    assert coverage(small, X[100:], y[100:]) > 0.8
    risk = np.mean((model.predict(X[100:]) - y[100:]) ** 2) / 16
    certificate = eigenfit.certify(model, X, y, prefit=True, y_range=(-1, 3))
    assert certificate.n_certified == 160 and risk < certificate.bound < 0.05
    X["day"] = pd.Timestamp("2020") + pd.to_timedelta(np.arange(260) * 37 % 260, "D")
    dated = GPRegressor(1.0 * Matern(9.0), noise=0.1, likelihood="gaussian")
    for method in ("holdout", "progressive"):
        assert eigenfit.certify(dated, X, y, y_range=(-1, 3), method=method).bound < 0.1


@pytest.mark.usefixtures("short_fit")
def test_what_cannot_be_read_is_refused():
    X, y = grades(20)
    X["day"] = pd.date_range("2020-01-01", periods=20)
    model = GPRegressor(1.0 * Matern(9.0), noise=0.1).fit(X, y)
    with pytest.raises(ValueError, match="NaN in column 'day', row 3"):
        model.predict(X.assign(day=X["day"].mask(X.index == 3)))
    with pytest.raises(ValueError, match="Column 'day', row 0"):
        model.predict(X.assign(day="soon"))
    with pytest.raises(ValueError, match="in that order"):
        model.predict(X[["day", "x", "steel"]])
    with pytest.raises(ValueError, match="'steel' has no slope"):
        GPRegressor(trend=["steel"]).fit(X, y)
    with pytest.raises(ValueError, match="Fit AutoRegressor"):
        eigenfit.compress(model)
    with pytest.raises(ValueError, match="takes one column"):
        GPRegressor(Oscillator()).fit(np.eye(3), np.arange(3))
    with pytest.raises(ValueError, match="quality, unless it is 'auto', must be a positive"):
        GPRegressor(Oscillator(quality=0)).fit(np.eye(3)[:, :1], np.arange(3))


@pytest.mark.usefixtures("blank_charts")
@pytest.mark.parametrize("multiplies", [True, False])
def test_auto_finds_trend_season_and_whether_they_multiply(multiplies, tmp_path):
    X, y, season = monthly(204, multiplies=multiplies)
    model = GPRegressor().fit(X[:180], y[:180])
    assert model.likelihood_ == ("lognormal" if multiplies else "gaussian")
    assert coverage(model, X[180:], y[180:]) > 0.7
    parts, deviations = model.predict_components(X, return_std=True)
    assert list(parts) == ["trend", "yearly", "weekly", "short-term"]
    assert_allclose(parts["yearly"] / (1 if multiplies else 100), season, atol=0.03)
    total = np.exp(sum(parts.values())) if multiplies else sum(parts.values())
    assert_allclose(total, model.predict(X), rtol=0.002 if multiplies else 1e-9)
    assert (np.diff(deviations["trend"][180:]) > 0).all()
    assert np.isfinite(model.parameters_.to_numpy()).all()

    eigenfit.report(model, tmp_path / "series.html")
    eigenfit.save(model, tmp_path / "series.model")
    for twin in (eigenfit.load(tmp_path / "series.model"), pickle.loads(pickle.dumps(model))):
        assert_allclose(twin.predict_interval(X), model.predict_interval(X))
    shuffled = np.random.default_rng(0).permutation(180)
    assert_allclose(GPRegressor().fit(X.iloc[shuffled], y[shuffled]).predict(X), model.predict(X))


@pytest.mark.parametrize("centers", ["auto", "all"])
def test_components_are_the_posteriors_of_the_terms(centers):
    random = np.random.default_rng(0)
    X, new = random.uniform(0, 20, (50, 1)), np.linspace(-2, 22, 9)[:, None]
    y, terms = np.sin(2 * X[:, 0]) + X[:, 0] / 5, [1.0 * Oscillator(3.0, 9.0), 2.0 * Matern(8.0)]
    model = GPRegressor(sum(terms), noise=0.1, centers=centers).fit(X, y)
    means, deviations = model.predict_components(new, return_std=True)
    inverse = np.linalg.inv(sum(terms)(X) + 0.1 * np.eye(50) + 1e6)  # A wide prior is nearly flat.
    for name, term in zip(
        means, [lambda a, b: np.full((len(a), len(b)), 1e6), *terms], strict=True
    ):
        cross = term(new, X)
        assert_allclose(means[name], cross @ inverse @ y, atol=1e-4)
        variance = (term(new, new) - cross @ inverse @ cross.T).diagonal()
        assert_allclose(deviations[name] ** 2, variance, atol=1e-4 if name != "trend" else 0.05)
    assert list(means) == ["trend", "Oscillator", "Matern"]


@pytest.mark.parametrize("n_series", [3, 30])
def test_each_series_of_a_panel_goes_its_own_way(n_series):
    random, t = np.random.default_rng(0), np.arange(48)[:, None]
    slopes, phases = random.normal(0, 0.1, n_series), random.uniform(0, 6, n_series)
    f = (slopes * t + np.sin(np.pi * t / 6 + phases) + random.normal(0, 3, n_series)).ravel()
    dates = pd.date_range("2015-01", periods=48, freq="MS").repeat(n_series)
    X = pd.DataFrame({"date": dates, "shop": np.tile([f"s{j}" for j in range(n_series)], 48)})
    y, n = f + random.normal(0, 0.1, len(f)), 40 * n_series
    model = GPRegressor(likelihood="gaussian").fit(X[:n], y[:n])
    assert np.sqrt(np.mean((model.predict(X[n:]) - f[n:]) ** 2)) < 0.15
    assert model.solver_ == ("state_space" if n_series == 30 else "cholesky")
    assert_allclose(sum(model.predict_components(X).values()), model.predict(X), atol=1e-6)


def test_a_cycle_outside_the_calendar_is_found():
    random, t = np.random.default_rng(0), np.arange(330)
    X, f = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=330)}), np.sin(t / 2.9)
    model = GPRegressor().fit(X[:300], f[:300] + random.normal(0, 0.3, 300))
    assert_allclose(model.predict_components(X)["cycle"], f, atol=0.25)


def test_a_written_kernel_follows_a_growing_season():
    t, shares = np.arange(144.0)[:, None], []
    for seed in range(2):
        y = monthly(144, seed)[1]
        model = GPRegressor(RBF() + Periodic() + Matern()).fit(t[:120], y[:120])
        shares.append(coverage(model, t[120:], y[120:]))
    assert np.mean(shares) > 0.8


@pytest.mark.parametrize("seed", range(8))
def test_a_narrow_peak_has_its_whole_period_and_a_sine_no_more(seed):
    random, x = np.random.default_rng(seed), np.arange(72.0)
    peak = 5.0 * (x % 12 == 11) + random.normal(0, 0.1, 72)
    scattered = random.uniform(0, 60, 150)
    sine = np.sin(2 * np.pi * scattered / 7) + random.normal(0, 0.3, 150)
    for times, y, period in ((x, peak, 12), (scattered, sine, 7)):
        model = GPRegressor(Periodic(), likelihood="gaussian").fit(times[:, None], y)
        assert model.kernel_.k2.period == pytest.approx(period, rel=0.01)


def test_two_oscillators_find_their_periods():
    random = np.random.default_rng(0)
    t = np.sort(random.uniform(0, 400, 1500))[:, None]
    covariance = (Oscillator(3.0, 10.0) + Oscillator(20.0, 5.0))(t) + 0.04 * np.eye(1500)
    y = np.linalg.cholesky(covariance) @ random.normal(size=1500)
    kernel = GPRegressor(Oscillator() + Oscillator()).fit(t, y).kernel_
    assert_allclose(sorted([kernel.k1.k2.period, kernel.k2.k2.period]), [3, 20], rtol=0.1)
