"""Other likelihoods, against quadrature and sampling."""

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad
from scipy.special import expit, log_softmax, logsumexp, softmax

from eigenfit import GPClassifier, GPRegressor
from eigenfit._inference.likelihoods import NUMERIC, Logistic, Softmax
from eigenfit.kernels import RBF

X = np.array([[-1.5], [-0.7], [0.0], [0.4], [1.2], [2.0]])
NEW = np.array([[-1.0], [0.9], [4.0]])
W = np.array([1, 2, 1, 0.5, 1, 0.5])


def tweedie_log_density(y, mean, noise):
    """As a Poisson number of exponential amounts."""
    count, size = 2 * np.sqrt(mean) / noise, noise * np.sqrt(mean) / 2
    if y == 0:
        return -count
    n = np.arange(1, 60).reshape(-1, *[1] * np.ndim(mean))
    return logsumexp(stats.poisson.logpmf(n, count) + stats.gamma.logpdf(y, n, scale=size), axis=0)


# The targets, and the log density of one given the latent value, its weight and the noise.
CASES = {
    "poisson": (
        [0, 1.5, 7, 4, 1, 0],
        lambda y, f, w, _: stats.poisson.logpmf(y * w, w * np.exp(f)),
    ),
    "gamma": (
        [0.3, 1, 4, 2, 1, 0.5],
        lambda y, f, w, n: stats.gamma.logpdf(y, w / n, scale=np.exp(f) * n / w),
    ),
    "tweedie": ([0, 1, 4, 2, 0, 0.5], lambda y, f, w, n: tweedie_log_density(y, np.exp(f), n / w)),
}


def prior_draws(variance, count, k=None):
    """Of the latent functions at the six rows and the three new ones."""
    rows = np.r_[X, NEW]
    root = np.linalg.cholesky(variance * oracles.rbf(rows, rows) + 1e-10 * np.eye(9))
    normal = stats.qmc.MultivariateNormalQMC(np.zeros(9 * (k or 1)), seed=0).random(count)
    return (normal.reshape(count, -1, 9) @ root.T).squeeze()


@pytest.mark.parametrize("name", CASES)
def test_counts_and_amounts_agree_with_sampling(name):
    y, log_density = CASES[name]
    noise = {} if name == "poisson" else {"noise": 0.8}
    model = GPRegressor(1 * RBF(1.0), likelihood=name, trend=None, **noise).fit(X, y, W)
    F = prior_draws(1, 2**15)
    logs = np.array([log_density(y[i], F[:, i], W[i], 0.8) for i in range(6)])
    posterior = softmax(logs.sum(axis=0))
    expected = posterior @ np.exp(F[:, 6:])
    mean, deviation = model.predict(NEW, return_std=True)
    assert_allclose(mean, expected, rtol=0.04)
    assert_allclose(
        deviation[:2], np.sqrt(posterior @ np.exp(2 * F[:, 6:]) - expected**2)[:2], 0.15
    )
    evidence = logsumexp(logs.sum(axis=0)) - np.log(len(F))
    assert model.log_marginal_likelihood_value_ == pytest.approx(evidence, abs=0.05)
    left_out = (softmax(logs.sum(axis=0) - logs, axis=1) * np.exp(F[:, :6].T)).sum(axis=1)
    assert_allclose(model.held_out_predictions_, left_out, rtol=0.12)

    random, levels = np.random.default_rng(0), [0.05, 0.5, 0.95]
    means = np.exp(F[random.choice(len(F), 200_000, p=posterior), 6:])
    draws = {
        "poisson": lambda: random.poisson(means),
        "gamma": lambda: random.gamma(1 / 0.8, 0.8 * means),
        "tweedie": lambda: random.gamma(random.poisson(2.5 * means**0.5), 0.4 * means**0.5),
    }[name]()
    expected = np.quantile(draws, levels, axis=0).T
    found = model.predict_quantiles(NEW, levels)
    if name == "poisson":  # One level lies at a step of the distribution function.
        assert np.abs(found - expected).sum() <= 1
    else:
        assert_allclose(found, expected, rtol=0.08, atol=0.01)


@pytest.mark.parametrize("w", [np.ones(6), np.array([1, 3, 1, 1, 2, 1]), W], ids=range(3))
@pytest.mark.parametrize("y", [[0, 1, 1, 0, 1, 1], [0, 0, 1, 2, 1, 2]], ids=["two", "three"])
def test_classes_agree_with_sampling(y, w):
    model = GPClassifier(3 * RBF(1.0), trend=None).fit(X, y, w)
    F = prior_draws(3, 2**16, None if max(y) == 1 else 3)
    F = np.stack([0 * F, F], axis=1) if max(y) == 1 else F
    logs = w * log_softmax(F, axis=1)[:, y, np.arange(6)]
    shares = softmax(F, axis=1)
    expected = np.tensordot(softmax(logs.sum(axis=1)), shares[..., 6:], 1).T
    tolerance = 0.01 if max(y) == 1 else 0.04
    assert_allclose(model.predict_proba(NEW), expected, atol=tolerance)
    left_out = np.einsum(
        "si,ski->ik", softmax(logs.sum(1, keepdims=True) - logs, axis=0), shares[..., :6]
    )
    assert_allclose(model.held_out_predictions_, left_out, atol=2 * tolerance)
    evidence = logsumexp(logs.sum(axis=1)) - np.log(len(F))
    assert model.log_marginal_likelihood_value_ == pytest.approx(evidence, abs=10 * tolerance)


@given(
    st.sampled_from(
        [
            ("poisson", 0),
            ("poisson", 3),
            ("poisson", 4000),
            ("gamma", 0.01),
            ("tweedie", 0),
            ("tweedie", 9),
            ("classes", 1),
        ]
    ),
    st.floats(-6, 6),
    st.floats(-3, 3),
    st.floats(-1, 2),
)
def test_the_quadrature_is_right_for_wide_and_for_sharp_shapes(
    case, mean, log_variance, log_strength
):
    likelihood, variance = NUMERIC.get(case[0], Logistic()), 10**log_variance
    arguments = [
        np.full((1, 1), float(value)) for value in (mean, variance, case[1], 10**log_strength)
    ]
    found = likelihood.tilted(*arguments)
    center = mean + variance * found.slope.item()
    width = np.sqrt(variance - variance**2 * found.curvature.item())
    grid = center + width * np.linspace(-15, 15, 30_001)
    logs = likelihood.log_density(grid[None], *arguments[2:])[0] + stats.norm.logpdf(
        grid, mean, variance**0.5
    )
    masses = softmax(logs)
    assert found.log_integral[0] == pytest.approx(
        logsumexp(logs) + np.log(grid[1] - grid[0]), abs=0.01
    )
    assert masses @ grid == pytest.approx(center, abs=0.02 * width)
    assert np.sqrt(masses @ (grid - center) ** 2) == pytest.approx(width, rel=0.02)


@given(st.integers(0, 99), st.integers(3, 12), st.floats(-2, 2))
def test_the_softmax_integral_agrees_with_sampling(seed, k, log_variance):
    random = np.random.default_rng(seed)
    mean, variance = random.normal(0, 2, (1, k)), 10**log_variance * random.uniform(0.3, 1, (1, k))
    expected = softmax(mean + np.sqrt(variance) * random.normal(size=(40_000, k)), axis=1).mean(
        axis=0
    )
    assert_allclose(np.exp(Softmax().scores(mean, variance))[0], expected, atol=0.015)


def test_confident_log_odds_keep_their_digits():
    found = Logistic().scores(np.array([[-40.0], [0.3], [40.0]]), np.full((3, 1), 2.0))[:, 0]
    middle = quad(lambda f: expit(f) * stats.norm.pdf(f, 0.3, 2**0.5), -20, 20)[0]
    assert_allclose(found, [-39, np.log(middle / (1 - middle)), 39], atol=1e-4)


def test_an_exposure_is_the_same_as_pooling_counts():
    random = np.random.default_rng(0)
    rows, exposure = random.uniform(-2, 2, (40, 1)), random.integers(1, 4, 40)
    single = np.repeat(rows, exposure, axis=0)
    counts = random.poisson(np.exp(np.sin(single[:, 0]) + 1))
    rates = np.add.reduceat(counts, np.cumsum(exposure) - exposure) / exposure
    model = GPRegressor(1 * RBF(1.0), likelihood="poisson")
    assert_allclose(
        model.fit(rows, rates, exposure).predict(NEW), model.fit(single, counts).predict(NEW), 2e-3
    )


@pytest.mark.parametrize("centers", ["all", 30])
@pytest.mark.parametrize("name", CASES)
def test_the_mean_and_the_dispersion_are_learnt(name, centers):
    random = np.random.default_rng(0)
    rows = random.uniform(-2, 2, (3300, 2))
    mean = 300 ** (name == "gamma") * np.exp(np.sin(2 * rows[:, 0]) + 1)
    y = {
        "poisson": lambda: random.poisson(mean),
        "gamma": lambda: random.gamma(1 / 0.3, 0.3 * mean),
        "tweedie": lambda: random.gamma(random.poisson(2 * mean**0.5 / 1.5), 1.5 * mean**0.5 / 2),
    }[name]()
    model = GPRegressor("rbf", likelihood=name, centers=centers).fit(rows[:300], y[:300])
    assert np.std(np.log(model.predict(rows[300:]) / mean[300:])) < 0.2
    assert model.noise_ == {
        "gamma": pytest.approx(0.3, 0.2),
        "tweedie": pytest.approx(1.5, 0.2),
    }.get(name)
    low, high = model.predict_interval(rows[300:900]).T
    assert low.min() >= 0
    assert np.mean((low < y[300:900]) & (y[300:900] < high)) < 0.93
    assert np.mean((low <= y[300:900]) & (y[300:900] <= high)) > 0.86


@pytest.mark.parametrize("centers", ["all", 40])
@pytest.mark.parametrize("k", [2, 3])
def test_class_probabilities_are_learnt(k, centers):
    random = np.random.default_rng(0)
    rows = random.uniform(-2, 2, (1200, 3))
    truth = softmax(
        np.c_[3 * np.sin(2 * rows[:, 0]), 0 * rows[:, 0], 2 * rows[:, 1] - 1][:, :k], axis=1
    )
    y = (random.random((1200, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    model = GPClassifier("rbf", centers=centers).fit(rows[:200], y[:200])
    assert np.abs(model.predict_proba(rows[200:]) - truth[200:]).mean() < 0.085
    scales = model.kernel_.k2.length_scale
    assert scales[2] > 3 * scales[0]


def test_partial_fit_of_counts_is_close_to_the_fit_on_all_rows():
    y = np.array([0, 3, 7, 4, 1, 0])
    model = GPRegressor(1 * RBF(1.0), likelihood="poisson")
    expected, evidence = model.fit(X, y).predict(NEW), model.log_marginal_likelihood_value_
    assert_allclose(model.fit(X[:4], y[:4]).partial_fit(X[4:], y[4:]).predict(NEW), expected, 0.05)
    assert model.log_marginal_likelihood_value_ == pytest.approx(evidence, abs=0.1)
    with pytest.raises(ValueError, match="at least 0"):
        model.partial_fit(X[:1], [-1])
