"""The Kalman filter against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from eigenfit import GPRegressor
from eigenfit._backends import CpuBackend
from eigenfit._data.rows import Rows
from eigenfit._inference.learner import Learner
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._inference.parameters import KernelParameters
from eigenfit._inference.process import Process
from eigenfit._inference.series_evidence import SeriesRows
from eigenfit._solvers.state_space import filtering
from eigenfit._solvers.state_space.model import axes_of
from eigenfit._solvers.state_space.posterior import StateSpacePosterior
from eigenfit._solvers.trend import Trend
from eigenfit.kernels import RBF, Laplacian, Linear, Matern, Oscillator, Periodic
from eigenfit.kernels._series import Disturbance, SameSeries, Season, Walk

BACKEND = CpuBackend(1)
KERNELS = {
    "rough": 2.0 * Matern(3.0, nu=0.5) + Laplacian(0.5),
    "smooth": Matern(2.0, nu=1.5) + 0.5 * Matern(5.0, nu=2.5),
    "swinging": Oscillator(3.0, 8.0) + Oscillator(7.0, 0.2) + Oscillator(5.0, 0.5),
    "periodic": Periodic(3.0, 0.8) * Matern(20.0, nu=1.5) + 0.3,
    "products": (Oscillator(2.0, 3.0) + Matern(4.0, nu=2.5)) * (Oscillator(5.0, 2.0) + Matern(9.0)),
    "calendar": Walk(40.0) + Walk(40.0, 5.0) + Season(7.0, 3, 1.5, 90.0) + Disturbance(2.0),
}


def dense_posterior(kernel, X, Y, noises, H, new, new_H):
    """Universal kriging, with a flat prior on the coefficients of H."""
    A = kernel(X) + np.diag(noises)
    inverse, cross = linalg.inv(A), kernel(new, X)
    S = H.T @ inverse @ H
    coef = np.linalg.solve(S, H.T @ inverse @ Y)
    residuals, R = Y - H @ coef, new_H - cross @ inverse @ H
    covariance = kernel(new) - cross @ inverse @ cross.T + R @ np.linalg.solve(S, R.T)
    volume = np.linalg.slogdet(A)[1] + np.linalg.slogdet(S)[1]
    volume += (len(X) - len(S)) * np.log(2 * np.pi)
    evidence = -(np.vdot(residuals, inverse @ residuals) + Y.shape[1] * volume) / 2
    return new_H @ coef + cross @ inverse @ residuals, covariance, evidence


def table(seed, n=90):
    """Times with a gap and with ties, a key, and a column for the trend."""
    random = np.random.default_rng(seed)
    times = np.round(random.uniform(0, 30, n), 1)
    X = np.column_stack(
        [times + 10 * (times > 15), random.integers(0, 3, n), random.normal(size=n)]
    )
    new = np.column_stack([np.linspace(-5, 50, 23), np.arange(23) % 4, random.normal(size=23)])
    Y = np.sin(X[:, :1] * [1, 0.4]) + random.normal(0, 0.3, (n, 2))
    return X, Y, random.uniform(0.05, 0.3, n), np.vstack([new, X[:4]])


@pytest.mark.parametrize("is_panel", [False, True])
@pytest.mark.parametrize(("seed", "name"), list(enumerate(KERNELS)))
def test_posterior_and_evidence_equal_the_dense_ones(seed, name, is_panel, monkeypatch):
    monkeypatch.setattr(filtering, "_CHUNK_NUMBERS", 1)
    X, Y, noises, new = table(seed)
    kernel = KERNELS[name].on(0) * SameSeries().on(1) if is_panel else KERNELS[name].on(0)
    trend = Trend(True, np.array([2]), np.zeros(1), np.ones(1))
    posterior = StateSpacePosterior.given(kernel, trend, X, Y, noises)
    mean, covariance, evidence = dense_posterior(kernel, X, Y, noises, trend(X), new, trend(new))

    assert posterior.series.log_evidence == pytest.approx(evidence, abs=1e-8)
    means, variances = posterior.marginals(new, BACKEND)
    assert_allclose(means, mean, atol=1e-9)
    assert_allclose(variances[:, 0], covariance.diagonal(), atol=1e-9)
    assert_allclose(posterior.covariance(new, BACKEND), covariance, atol=1e-9)
    expansion = kernel(new, X) @ posterior.coef + trend(new) @ posterior.trend_coef
    assert_allclose(expansion, mean, atol=1e-9)

    between, step = new[:-4] + np.array([0.013, 0, 0]), np.array([1e-5, 0, 0])
    rise = posterior.mean(between + step, BACKEND) - posterior.mean(between - step, BACKEND)
    assert_allclose(posterior.gradient(between, BACKEND)[..., 0], rise / 2e-5, atol=1e-6)

    rest = X[1:], Y[1:], noises[1:], trend(X[1:])
    alone, variance, earlier = dense_posterior(kernel, *rest, X[:1], trend(X[:1]))
    residuals, variances = posterior.series.left_out()
    assert_allclose([*residuals[0], variances[0]], [*(Y[0] - alone[0]), variance[0, 0]], atol=1e-9)
    fewer = StateSpacePosterior.given(kernel, trend, *rest[:3])
    grown, log_density = fewer.with_rows(X[:1], Y[:1], noises[:1], BACKEND)
    assert log_density == pytest.approx(evidence - earlier, abs=1e-8)
    assert_allclose(grown.mean(new, BACKEND), mean, atol=1e-9)


@pytest.mark.parametrize(
    "kernel",
    [
        Matern(nu=2.5) + Matern(nu=0.5),
        Oscillator(3.0) * Matern() + Oscillator(9.0),
        Periodic(3.0) * Matern(nu=0.5),
        RBF() + Matern(nu=0.5),
    ],
    ids=repr,
)
def test_the_gradient_equals_the_dense_one(kernel):
    X, Y, noises, _ = table(0)
    kernel, rows = kernel.on(0) * SameSeries().on(1), Rows(X, Y, 0.1 / noises, np.arange(len(X)))
    trend = Trend(True, np.array([2]), np.zeros(1), np.ones(1))
    process = Process(kernel, trend, NUMERIC["gaussian"], 0.1)
    parameters = KernelParameters(process, True, X, X.std(axis=0), 1.0)
    series = SeriesRows(**vars(rows), axes=axes_of(kernel, 3), timelines={})
    for vector in np.random.default_rng(0).normal(-0.3, 0.4, (3, len(parameters.widths))):
        (dense, dense_gradient), (value, gradient) = (
            Learner(parameters, each, rows.ids, BACKEND).objective(vector)
            for each in (rows, series)
        )
        assert value == pytest.approx(dense, rel=1e-6)
        assert_allclose(gradient(), dense_gradient(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("quality", [0.1, 0.5 - 1e-7, 0.5 - 1e-9, 0.5, 0.5 + 1e-9, 0.7, 40.0])
def test_the_oscillator_solves_its_differential_equation(quality):
    frequency, lags = 2 * np.pi / 3, np.linspace(0, 9, 40)
    motion = np.array([[0, 1], [-(frequency**2), -frequency / quality]])
    expected = [linalg.expm(motion * lag)[0, 0] for lag in lags]
    assert_allclose(Oscillator(3.0, quality)(lags[:, None], [[0]])[:, 0], expected, atol=1e-8)


def test_the_planner_takes_it_wherever_the_kernel_allows():
    random = np.random.default_rng(0)
    X = random.uniform(0, 100, (700, 2))
    y, errors = np.sin(X[:, 0]) + random.normal(0, 0.3, 700), random.uniform(0.1, 0.3, 700)
    model = GPRegressor((Matern() + Matern(nu=0.5)).on(0), likelihood="gaussian")
    model.fit(X, y, y_std=errors)
    dense = GPRegressor(model.kernel_, noise=model.noise_, centers="all").fit(X, y, y_std=errors)
    assert (model.solver_, dense.solver_) == ("state_space", "cholesky")
    for name in ("log_marginal_likelihood_value_", "held_out_predictions_", "dual_coef_"):
        assert_allclose(getattr(model, name), getattr(dense, name), atol=1e-8)
    assert_allclose(*(each.predict(X + 1, return_std=True) for each in (model, dense)), atol=1e-8)
    for kernel in (1.0 * Matern(2.0), 1.0 * Matern(2.0).on(0) + 1.0 * Linear().on(0)):
        assert GPRegressor(kernel, noise=0.1).fit(X, y).solver_ == "cholesky"


def test_rows_at_one_time_are_held_out_together():
    random = np.random.default_rng(0)
    X = np.repeat(np.arange(200.0), 2)[:, None]
    y, kernel = np.sin(X[:, 0] / 2) + random.normal(0, 0.3, 400), 1.0 * Oscillator(12.0, 0.6)
    fits = [GPRegressor(kernel, noise=0.09, centers=c).fit(X, y) for c in ("auto", "all")]
    assert fits[0].solver_ == "state_space"
    assert_allclose(*(fit.held_out_predictions_ for fit in fits), atol=0.01)


@pytest.mark.parametrize("centers", ["auto", "nearest"])
def test_gaps_in_a_dense_cycle_are_filled_exactly(centers):
    random = np.random.default_rng(0)
    t = np.sort(random.uniform(0, 50, 1500))[:, None]
    y, is_gap = np.sin(2 * t[:, 0]) + random.normal(0, 0.3, 1500), t[:, 0] % 12.5 > 9.5
    smooth = RBF(15.0) if centers == "nearest" else Matern(15.0)
    kernel = 1.0 * (Periodic(3.0, 2.0) * smooth) + 0.05 * Matern(5.0, nu=0.5)
    model = GPRegressor(kernel, noise=0.09, centers=centers).fit(t[~is_gap], y[~is_gap])
    ones, noises = np.ones_like(t), np.full((~is_gap).sum(), 0.09)
    known = t[~is_gap], y[~is_gap, None], noises, ones[~is_gap]
    exact = dense_posterior(kernel, *known, t[is_gap], ones[is_gap])[0][:, 0]
    assert model.solver_ == "state_space"
    assert_allclose(model.predict(t[is_gap]), exact, atol=1e-5)
