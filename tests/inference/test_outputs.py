"""Several targets with gaps, and what they learn from one another."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from eigenfit import GPRegressor, compress, load, report, save, to_onnx
from eigenfit.kernels import RBF

GRID = np.linspace(0, 10, 101)[:, None]


def related(X):
    return np.column_stack([np.sin(2 * X[:, 0]), 100 - 3 * np.sin(2 * X[:, 0]) + X[:, 0] / 5])


def rmse(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2, axis=0))


@pytest.fixture(scope="module")
def gapped():
    random = np.random.default_rng(0)
    X = random.uniform(0, 10, (110, 1))
    Y = random.normal(related(X), [0.05, 0.3])
    Y[np.abs(X[:, 0] - 3.5) < 1.5, 0] = Y[X[:, 0] > 7, 1] = np.nan
    return X, Y, GPRegressor("rbf", likelihood="gaussian").fit(X, Y)


def test_each_output_fills_the_gap_of_the_other(gapped):
    X, Y, model = gapped
    assert (rmse(model.predict(GRID), related(GRID)) < [0.07, 0.25]).all()
    assert_allclose(np.sqrt(model.noise_), [0.05, 0.3], rtol=0.25)
    assert_array_equal(np.isnan(model.held_out_predictions_), np.isnan(Y))
    assert model.score(X, Y) > 0.95
    new, ends = (
        np.random.default_rng(1).normal(related(GRID), [0.05, 0.3]),
        model.predict_interval(GRID),
    )
    assert ((ends[..., 0] < new) & (new < ends[..., 1])).mean(axis=0).min() > 0.8


def test_the_posterior_is_that_of_cokriging(gapped):
    """With a flat prior on each output's level, by the textbook's bordered system."""
    X, Y, model = gapped
    rows, outputs = np.nonzero(~np.isnan(Y))
    units, kernel = model._fit_.posterior.stacking.units, model.kernel_[0]

    def covariance(a, i, b, j):
        return kernel(np.column_stack([a, i]), np.column_stack([b, j])) * np.outer(
            units[i], units[j]
        )

    H = np.eye(2)[outputs]
    K = covariance(X[rows], outputs, X[rows], outputs) + np.diag(model.noise_[outputs])
    system = np.block([[K, H], [H.T, np.zeros((2, 2))]])
    mean, deviation = model.predict(GRID, return_std=True)
    for j in range(2):
        asked = np.full(len(GRID), j)
        right = np.vstack([covariance(X[rows], outputs, GRID, asked), np.eye(2)[asked].T])
        weights = np.linalg.solve(system, right)
        variance = covariance(GRID, asked, GRID, asked).diagonal() - (weights * right).sum(axis=0)
        assert_allclose(mean[:, j], Y[rows, outputs] @ weights[:-2], atol=1e-5)
        assert_allclose(deviation[:, j] ** 2, variance, rtol=1e-3)


def test_draws_move_together_and_slopes_are_those_of_the_mean(gapped):
    model, far = gapped[2], np.array([[13.0]])
    draws = model.sample_y(far, 500)[0]
    assert np.corrcoef(draws)[0, 1] < -0.8
    assert_allclose(draws.std(axis=1), model.predict(far, return_std=True)[1][0], rtol=0.15)
    rise = model.predict(GRID + 1e-3) - model.predict(GRID - 1e-3)
    assert_allclose(model.predict_gradient(GRID)[..., 0], rise / 2e-3, atol=1e-3)
    covariance = model.predict(GRID[:3], return_cov=True)[1]
    assert_allclose(np.einsum("iik->ik", covariance), model.predict(GRID[:3], True)[1] ** 2)


@pytest.mark.usefixtures("blank_charts")
@pytest.mark.filterwarnings("ignore:Compression raises")
def test_it_is_stored_reported_and_compressed(gapped, tmp_path, briefly):
    model = gapped[2]
    save(model, tmp_path / "model")
    for again in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_allclose(again.predict_interval(GRID), model.predict_interval(GRID))
    assert any("loadings" in name for name in model.parameters_.loc[1].index)
    report(model, tmp_path / "page.html")
    assert "nan" not in (tmp_path / "page.html").read_text().split()
    with briefly(400):
        small = compress(model, n_centers=32)
    assert (rmse(small.predict(GRID), related(GRID)) < [0.25, 0.8]).all()


@pytest.mark.parametrize("trend", ["constant", "linear", None])
def test_a_graph_follows_the_shared_process(gapped, trend, tmp_path):
    runtime, (X, Y, model) = pytest.importorskip("onnxruntime"), gapped
    if trend != "constant":
        model = GPRegressor("rbf", trend=trend, likelihood="gaussian").fit(X, Y - np.nanmean(Y, 0))
    assert any("loadings" in name for name in model.parameters_.loc[1].index)
    to_onnx(model, tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    predicted, *ends = session.run(["prediction", "lower", "upper"], {"x0": GRID[:, 0]})
    assert_allclose(predicted, model.predict(GRID), atol=1e-5)
    assert_allclose(np.dstack(ends), model.predict_interval(GRID), atol=1e-4)


def test_a_cheap_simulator_helps_a_dear_one():
    """Forrester, Sóbester and Keane (2007). Four runs alone leave an error of about 5."""
    x, grid = np.linspace(0, 1, 11), np.linspace(0, 1, 101)
    dear, truth = ((6 * at - 2) ** 2 * np.sin(12 * at - 4) for at in (x, grid))
    Y = pd.DataFrame({"cheap": dear / 2 + 10 * x - 10, "dear": dear})
    Y.loc[[1, 2, 3, 5, 7, 8, 9], "dear"] = np.nan
    model = GPRegressor("rbf").fit(x[:, None], Y)
    assert rmse(model.predict(grid[:, None])[:, 1], truth) < 0.11


@pytest.mark.parametrize("seed", range(2))
def test_unrelated_outputs_are_fitted_as_alone(seed):
    random = np.random.default_rng(seed)
    X = random.uniform(0, 10, (60, 1))
    Y = random.normal(np.sin(X * [0.7, 2.3] + [0, 1]), 0.1)
    Y[X[:, 0] < 3, 0] = Y[X[:, 0] > 7, 1] = np.nan
    errors, options = (
        np.where(np.isnan(Y), np.nan, 0.05),
        {"kernel": "rbf", "likelihood": "gaussian"},
    )
    together = GPRegressor(**options).fit(X, Y, y_std=errors).predict_interval(GRID)
    for j, is_known in enumerate(~np.isnan(Y.T)):
        alone = GPRegressor(**options).fit(X[is_known], Y[is_known, j], y_std=0.05)
        assert_allclose(together[:, j], alone.predict_interval(GRID), atol=1e-6)


def test_partial_fit_takes_gaps(gapped):
    X, Y, _ = gapped
    whole = ~np.isnan(Y).any(axis=1)
    model = GPRegressor("rbf", likelihood="gaussian").fit(X[whole], Y[whole])
    model.partial_fit(X[~whole][:-1], Y[~whole][:-1]).partial_fit(X[~whole][-1:], Y[~whole][-1:])
    assert (rmse(model.predict(GRID), related(GRID)) < [0.07, 0.25]).all()


def test_a_process_that_is_given_in_full_is_each_targets_own(gapped):
    X, Y, _ = gapped
    model, known = GPRegressor(2 * RBF(1.0), noise=0.1), ~np.isnan(Y[:, 1])
    together = model.fit(X, Y).predict(GRID)[:, 1]
    assert_allclose(together, model.fit(X[known], Y[known, 1]).predict(GRID))


def test_gaps_that_leave_nothing_to_fit_are_refused(gapped):
    X, Y, _ = gapped
    with pytest.raises(ValueError, match="Target 1 is NaN in every row"):
        GPRegressor("rbf").fit(X[:20], np.column_stack([X[:20], np.full(20, np.nan)]))
    with pytest.raises(ValueError, match="y contains NaN"):
        GPRegressor().fit(X, Y[:, 0])
    with pytest.raises(ValueError, match="takes one target"):
        GPRegressor(likelihood="gamma").fit(X, np.exp(Y / 100))
