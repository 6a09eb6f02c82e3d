"""With fixed parameters the Gaussian process is the dense formula."""

import pickle

import numpy as np
import oracles
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as theirs

from eigenfit import GPRegressor
from eigenfit._solvers.factor import Factor
from eigenfit.kernels import RBF, Linear, Matern, Periodic

X, y = oracles.sine_data(50, d=3)
NEW = np.random.default_rng(5).uniform(-3, 3, (12, 3))
KERNEL = 2 * Matern([1, 2, 3], nu=2.5) + 0.5 * RBF(0.7).on([0, 2])
TRENDS = {"constant": [], "linear": [0, 1, 2], "listed": [1]}


def formula(A, B):
    return 2 * oracles.matern(A / [1, 2, 3], B / [1, 2, 3], 1, 2.5) + 0.5 * oracles.rbf(
        A[:, [0, 2]] / 0.7, B[:, [0, 2]] / 0.7
    )


def dense(X, Y, new, noise, columns):
    """Mean, covariance, log evidence and trend coefficients: Rasmussen and Williams, 2.42 and
    2.45."""
    H, h = (np.c_[np.ones(len(rows)), rows[:, columns]] for rows in (X, new))
    A = formula(X, X) + np.diag(noise * np.ones(len(X)))
    inverse, cross = np.linalg.inv(A), formula(new, X)
    S = H.T @ inverse @ H
    beta = np.linalg.solve(S, H.T @ inverse @ Y)
    residuals, R = Y - H @ beta, h - cross @ inverse @ H
    covariance = formula(new, new) - cross @ inverse @ cross.T + R @ np.linalg.solve(S, R.T)
    log_dets = np.linalg.slogdet(A)[1] + np.linalg.slogdet(S)[1]
    normaliser = log_dets + (len(X) - H.shape[1]) * np.log(2 * np.pi)
    evidence = -(np.sum(residuals * (inverse @ residuals)) + Y[0].size * normaliser) / 2
    return h @ beta + cross @ inverse @ residuals, covariance, evidence, beta


@given(st.integers(0, 99), st.integers(5, 50), st.sampled_from(sorted(TRENDS)), st.integers(0, 3))
def test_mean_covariance_and_evidence(seed, m, trend, k):
    random = np.random.default_rng(seed)
    Y = y[:m] if k == 0 else y[:m, None] + random.normal(size=(m, k))
    w, noise = random.uniform(0.2, 3, m), 10 ** random.uniform(-4, 0)
    option = TRENDS[trend] if trend == "listed" else trend
    model = GPRegressor(KERNEL, noise=noise, trend=option).fit(X[:m], Y, w)
    mean, covariance, evidence, beta = dense(X[:m], Y, NEW, noise * w.mean() / w, TRENDS[trend])
    found, found_covariance = model.predict(NEW, return_cov=True)
    assert_allclose(found, mean, atol=1e-8)
    assert found_covariance.shape == (12, 12, *Y.shape[1:])
    assert_allclose(found_covariance.reshape(12, 12, -1)[..., -1], covariance, atol=1e-8)
    deviation = model.predict(NEW, return_std=True)[1]
    assert_allclose(deviation.reshape(12, -1)[:, -1] ** 2, covariance.diagonal(), atol=1e-8)
    assert model.log_marginal_likelihood_value_ == pytest.approx(evidence, rel=1e-9, abs=1e-8)
    assert_allclose(model.trend_coef_, beta.T, atol=1e-8)
    assert model.noise_ == pytest.approx(noise)


def test_without_a_trend_it_is_scikit_learns(device):
    kernel = 3 * RBF([1, 2, 3]) * Periodic(2.5, 1.5).on(0)
    model = GPRegressor(kernel, noise=0.05, trend=None, device=device).fit(X, y)

    class Theirs(theirs.RBF):
        def __call__(self, A, B=None, eval_gradient=False):
            periodic = theirs.ExpSineSquared(1.5, 2.5)(A[:, :1], None if B is None else B[:, :1])
            return super().__call__(A, B) * periodic

    peer = GaussianProcessRegressor(3 * Theirs([1, 2, 3]), alpha=0.05, optimizer=None).fit(X, y)
    for option in ("return_std", "return_cov"):
        pairs = zip(*(each.predict(NEW, **{option: True}) for each in (model, peer)), strict=True)
        for found, expected in pairs:
            assert_allclose(found, expected, atol=1e-8)
    assert model.log_marginal_likelihood_value_ == pytest.approx(
        peer.log_marginal_likelihood_value_
    )


@pytest.mark.parametrize("groups", [None, np.arange(50) // 4])
def test_held_out_predictions_are_those_of_refits(groups, device):
    w = np.where(np.arange(50) == 7, 0, 1.0)
    model = GPRegressor(KERNEL, noise=0.1, trend="linear", device=device).fit(X, y, w, groups)
    labels = np.arange(50) if groups is None else groups
    kept = [(labels != label) & (w > 0) for label in labels]
    expected = [dense(X[k], y[k], X[[i]], 0.1, [0, 1, 2])[0][0] for i, k in enumerate(kept)]
    assert_allclose(model.held_out_predictions_, np.where(w, expected, np.nan), atol=1e-8)


def test_quantiles_intervals_and_samples():
    model = GPRegressor(KERNEL, noise=0.1).fit(X, y)
    mean, covariance, _, _ = dense(X, y, NEW, 0.1, [])
    law = norm(mean[:, None], np.sqrt(covariance.diagonal() + 0.1)[:, None])
    assert_allclose(model.predict_quantiles(NEW, [0.9, 0.2]), law.ppf([0.9, 0.2]), atol=1e-8)
    assert_allclose(model.predict_interval(NEW, coverage=0.8), law.ppf([0.1, 0.9]), atol=1e-8)
    draws = model.sample_y(NEW, 40_000)
    assert_allclose(draws.mean(axis=1), mean, atol=0.03)
    assert_allclose(np.cov(draws), covariance, atol=0.05)
    assert_array_equal(model.sample_y(NEW, 2, random_state=3), model.sample_y(NEW, 2, 3))


def test_no_noise_interpolates_even_with_repeated_rows():
    model = GPRegressor(Matern(nu=1.5), noise=0).fit(np.r_[X, X[:5]], np.r_[y, y[:5]])
    mean, deviation = model.predict(X, return_std=True)
    assert_allclose(mean, y, atol=1e-7)
    assert deviation.min() >= 0 and deviation.max() < 1e-4
    assert model.predict(X + 50, return_std=True)[1].min() > y.std() / 2


def test_a_variance_does_not_depend_on_the_batch():
    model = GPRegressor().fit(X, y)
    rows = np.r_[np.tile(NEW, (30, 1)), X]
    alone = [model.predict(row[None], return_std=True)[1][0] for row in rows[-62:]]
    assert_allclose(model.predict(rows, return_std=True)[1][-62:], alone, rtol=1e-7)


@pytest.mark.parametrize("k", [1, 2])
def test_partial_fit_is_the_fit_on_all_rows_and_factorizes_only_new_ones(k, device, monkeypatch):
    Y = y if k == 1 else np.c_[y, X[:, 1] ** 2]
    model = GPRegressor(KERNEL, noise=0.1, trend=[1], device=device).partial_fit(X[:30], Y[:30])
    sizes, factorize = [], Factor._factorize
    monkeypatch.setattr(Factor, "_factorize", lambda f, A: sizes.append(len(A)) or factorize(f, A))
    before = model.predict(X[30:31])
    model.partial_fit(X[30:31], Y[30:31]).partial_fit(X[31:], Y[31:])
    assert sizes == [1, 19]
    mean, covariance, evidence, beta = dense(X, Y, NEW, 0.1, [1])
    for version in (model, pickle.loads(pickle.dumps(model))):
        found, deviation = version.predict(NEW, return_std=True)
        assert_allclose(found, mean, atol=1e-8)
        assert_allclose(deviation.reshape(12, -1)[:, 0] ** 2, covariance.diagonal(), atol=1e-8)
    assert model.log_marginal_likelihood_value_ == pytest.approx(evidence)
    assert_allclose(model.trend_coef_, beta.T, atol=1e-8)
    assert_allclose(model.held_out_predictions_[30:31], before)


def test_partial_fit_keeps_the_learnt_kernel_and_each_targets_units():
    Y = np.c_[y, 1000 * y]
    model = GPRegressor().fit(X[:40], Y[:40])
    kernel = repr(model.kernel_)
    mean, deviation = model.partial_fit(X[40:], Y[40:]).predict(NEW, return_std=True)
    assert repr(model.kernel_) == kernel
    assert_allclose(
        [mean[:, 1], deviation[:, 1]], [1000 * mean[:, 0], 1000 * deviation[:, 0]], 1e-6
    )
    assert model.noise_[1] == pytest.approx(1e6 * model.noise_[0])


def test_a_pickle_holds_no_factor():
    model = GPRegressor(1 * RBF(1.0), noise=0.1).fit(*oracles.sine_data(600))
    assert len(pickle.dumps(model)) < 600**2 / 4


def test_covariates_are_named_and_far_origins_cost_no_digits():
    frame = pd.DataFrame(X + np.array([0, 1e9, 0]), columns=["a", "time", "c"])
    model = GPRegressor(1 * RBF(1.0).on(["a"]), noise=0.01, trend=["time"]).fit(frame, y + 1e6)
    near = GPRegressor(1 * RBF(1.0).on(0), noise=0.01, trend=[1]).fit(X, y)
    assert model.trend_coef_[1] == pytest.approx(near.trend_coef_[1], rel=1e-5)
    assert_allclose(model.predict(frame) - 1e6, near.predict(X), atol=1e-5)


@pytest.mark.parametrize("way", ["array", "stream"])
def test_centres_give_the_dense_low_rank_fit(way, device, monkeypatch):
    monkeypatch.setattr("eigenfit._thresholds.MOST_COLLECTED_ROWS", 10)
    rows, targets = oracles.sine_data(900, d=3)
    Z, w = rows[:40], np.random.default_rng(0).uniform(0.5, 2, 900)
    model = GPRegressor(KERNEL, noise=0.1, trend="linear", centers=Z, device=device)
    parts = [(rows[p], targets[p], {"sample_weight": w[p]}) for p in np.split(np.arange(900), 3)]
    model.fit(rows, targets, w) if way == "array" else model.fit_batches(parts)
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "formula", oracles.nystrom_kernel(formula, Z))
        mean, _, evidence, beta = dense(rows, targets, NEW, 0.1 * w.mean() / w, [0, 1, 2])
    assert_allclose(model.predict(NEW), mean, atol=1e-7)
    assert_allclose(model.trend_coef_, beta, atol=1e-7)
    assert model.log_marginal_likelihood_value_ == pytest.approx(evidence)


def test_beyond_an_exact_factor_variances_still_grow_away_from_the_data(shrink):
    rows, targets = oracles.sine_data(2400)
    exact = GPRegressor(1 * RBF(1.0), noise=0.01).fit(rows[:1200], targets[:1200])
    shrink(MOST_EXACT_ROWS=500, MOST_LEARNING_ROWS=200, MOST_EIGH_CENTERS=100)
    fixed = GPRegressor(1 * RBF(1.0), noise=0.01).fit(rows[:1200], targets[:1200])
    line = np.c_[[0, 1.5, 2.5, 3.5, 9], np.zeros(5)]
    found, expected = (model.predict(line, return_std=True)[1] for model in (fixed, exact))
    assert len(fixed.centers_) <= 100
    assert_allclose(found, expected, rtol=0.4)
    model = GPRegressor().fit(rows[:1200], targets[:1200])
    low, high = model.predict_interval(rows[1200:]).T
    assert np.mean((low < targets[1200:]) & (targets[1200:] < high)) == pytest.approx(0.9, abs=0.04)
    held_out = model.held_out_predictions_ - targets[:1200]
    assert np.sqrt(np.nanmean(held_out**2)) == pytest.approx(0.1, rel=0.2)


def test_a_linear_model_has_its_coefficients():
    model = GPRegressor(2 * Linear(), noise=0.3).fit(X, y)
    centred = X - X.mean(axis=0)
    assert_allclose(
        model.coef_, np.linalg.solve(centred.T @ centred + 0.15 * np.eye(3), centred.T @ y)
    )
    assert_allclose(model.predict(NEW), NEW @ model.coef_ + model.intercept_)
    assert_allclose(model.predict(NEW, return_std=True)[0], model.predict(NEW))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"kernel": "precomputed"}, "function k"),
        ({"kernel": "sigmoid"}, "not positive definite.*filter='coefficient'"),
        ({"kernel": RBF().on("a")}, "no column 'a'.*data frame"),
        ({"kernel": RBF().on([3])}, "some of the 3 columns"),
        ({"likelihood": "poison"}, "Did you mean 'poisson'"),
        ({"likelihood": "gamma"}, "above 0.*'gaussian'"),
        ({"likelihood": "poisson", "noise": 1}, "Leave noise='auto'"),
        ({"noise": -1}, "a variance"),
        ({"trend": "cubic"}, "list of columns"),
        ({"trend": [0, 0]}, "each once"),
        ({"centers": "some"}, "a count"),
        ({"device": "tpu"}, "cuda"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_bad_options_are_refused_with_a_remedy(options, message):
    with pytest.raises(ValueError, match=message):
        GPRegressor(**{"noise": 1e-3} | options if "kernel" in options else options).fit(X, y)


def test_a_trend_that_the_rows_cannot_settle_is_refused():
    with pytest.raises(ValueError, match="the column 3 is constant or follows"):
        GPRegressor(trend="linear").fit(np.c_[X, X[:, 0] - X[:, 1]], y)
