"""The kernel of a category."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eigenfit
from eigenfit import GPRegressor
from eigenfit.kernels import Levels, Matern


@pytest.mark.parametrize("seed", range(4))
def test_it_is_the_stated_covariance_and_has_its_gradient(seed):
    random = np.random.default_rng(seed)
    n = random.integers(2, 7)
    loadings, variances = random.normal(size=(n, 2)), random.random(n) + 0.1
    kernel, known = Levels(np.arange(n), loadings, variances), np.arange(n)[:, None]
    assert_allclose(kernel(known), loadings @ loadings.T + np.diag(variances))

    X, Z = (1.0 * random.integers(0, n + 2, (size, 1)) for size in (15, 11))  # with new levels
    assert np.linalg.eigvalsh(kernel(X)).min() > -1e-12
    assert_allclose(kernel._diagonal(X), kernel(X).diagonal())
    weights = random.normal(size=(15, 11))
    gradient = kernel.gradient(X, Z, weights, ["loadings", "variances"])
    turn, growth = random.normal(size=(n, 2)), random.normal(size=n)
    above, below = (
        Levels(np.arange(n), loadings + step * turn, variances * np.exp(step * growth))(X, Z)
        for step in (1e-6, -1e-6)
    )
    slope = np.vdot(gradient["loadings"], turn) + gradient["variances"] @ growth
    assert slope == pytest.approx(np.vdot(weights, above - below) / 2e-6, rel=1e-6)


def test_it_learns_which_levels_are_alike(tmp_path):
    random = np.random.default_rng(0)
    x, level = random.random(80), np.arange(80) % 4
    y = np.choose(level, [np.sin(9 * x), np.sin(9 * x), -np.sin(9 * x), np.cos(14 * x)])
    X, kernel = np.column_stack([x, level]), Matern(nu=2.5).on(0) * Levels().on(1)
    model = GPRegressor(kernel, likelihood="gaussian").fit(X, y + random.normal(0, 0.05, 80))
    covariance = model.kernel_([[0.5, each] for each in range(4)])
    correlations = covariance[0] / np.sqrt(covariance[0, 0] * covariance.diagonal())
    assert correlations[1] > 0.9 and correlations[2] < -0.9 and abs(correlations[3]) < 0.5

    eigenfit.save(model, tmp_path / "levels.model")
    for twin in (eigenfit.load(tmp_path / "levels.model"), pickle.loads(pickle.dumps(model))):
        assert_allclose(twin.predict(X, return_std=True), model.predict(X, return_std=True))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (Levels(), "takes one column"),
        (Levels([2, 1]).on(0), "increasing numbers"),
        (Levels(variances=[1.0]).on(0), "for each level"),
        (Levels(loadings="many").on(0), "loadings must be"),
    ],
)
def test_bad_parameters_are_refused(kernel, message):
    with pytest.raises(ValueError, match=message):
        GPRegressor(kernel).fit([[0, 0], [1, 1], [2, 0]], [0, 1, 2])
