"""Gaps in a map are filled as the exact process fills them, and whole maps can be drawn."""

import pickle
import tracemalloc

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import rmse
from scipy import sparse
from scipy.ndimage import gaussian_filter

from eigenfit import GPRegressor, load, save
from eigenfit.kernels import RBF, Linear, Matern

KERNEL = 0.1 * Matern(0.02, nu=1.5) + 1 * Matern(0.4, nu=1.5)


def formula(A, B):
    return 0.1 * oracles.matern(A, B, 0.02, 1.5) + oracles.matern(A, B, 0.4, 1.5)


@pytest.fixture(scope="module")
def holed():
    """Sites around a round gap, a line across it, and 40 fields of the kernel at the sites."""
    random = np.random.default_rng(0)
    X = random.random((2600, 2))
    X = X[np.linalg.norm(X - 0.5, axis=1) > 0.3]
    line = np.column_stack([np.linspace(0.25, 0.75, 200), np.full(200, 0.52)])
    noisy = formula(X, X) + 0.01 * np.eye(len(X))
    Y = np.linalg.cholesky(noisy) @ random.normal(size=(len(X), 40))
    weights = np.linalg.solve(noisy, cross := formula(X, line)).T
    model = GPRegressor(KERNEL, noise=0.01, trend=None, centers="nearest").fit(X, Y)
    return model, X, Y, line, weights @ Y, formula(line, line) - weights @ cross


def test_a_gap_is_filled_as_by_the_exact_process_and_without_seams(holed):
    model, X, Y, line, exact, covariance = holed
    mean, deviation = model.predict(line, return_std=True)
    expected = np.sqrt(covariance.diagonal())
    assert rmse(mean, exact) < 0.35 * expected.mean()  # That adds 6% to the error.
    assert_allclose(deviation[:, 0], expected, rtol=0.12)
    # From its nearest rows alone, the middle jumps from one side's level to the other's.
    nearest = np.argsort(((line[:, None] - X) ** 2).sum(axis=2))[:, :60]
    plain = [
        formula(x[None], X[j])[0] @ np.linalg.solve(formula(X[j], X[j]) + 0.01 * np.eye(60), Y[j])
        for x, j in zip(line, nearest, strict=True)
    ]
    jump, plain_jump = (np.abs(np.diff(each, axis=0))[50:150].max() for each in (mean, plain))
    assert jump < 0.1 * plain_jump


def test_all_answers_in_a_gap_agree_and_outlast_storage(holed, tmp_path):
    model, *_, line, _, _ = holed
    rows = line[::10]
    mean, deviation = model.predict(rows, return_std=True)
    assert_allclose(model.predict(rows), mean, atol=1e-12)
    assert_allclose(model.predict(rows[7:8], return_std=True), [mean[7:8], deviation[7:8]], 1e-9)
    covariance = model.predict(rows, return_cov=True)[1][..., 0]
    assert_allclose(covariance.diagonal(), deviation[:, 0] ** 2, 1e-7)
    assert np.linalg.eigvalsh(covariance).min() > 0
    rise = model.predict(rows + np.array([1e-8, 0])) - mean
    assert_allclose(model.predict_gradient(rows)[..., 0], rise / 1e-8, atol=1e-3)
    save(model, tmp_path / "model")
    for loaded in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(loaded.predict(rows, return_std=True), (mean, deviation))


def test_rows_that_arrive_in_a_gap_count_as_in_a_new_fit(holed):
    _, X, Y, line, *_ = holed
    whole, grown = (GPRegressor(KERNEL, noise=0.01, trend=None, centers="nearest") for _ in "ab")
    added, values = line[95:105] + 0.05, np.full(10, 4.0)
    before = grown.fit(X, Y[:, 0]).predict(line)
    after = grown.partial_fit(added, values).predict(line)
    assert_allclose(after, whole.fit(np.r_[X, added], np.r_[Y[:, 0], values]).predict(line), 1e-7)
    assert (after - before)[100] > 1


def test_a_linear_trend_is_carried_through_a_gap_with_its_uncertainty(holed):
    _, X, Y, line, *_ = holed
    found, exact = (
        GPRegressor(1 * Matern(0.05), noise=0.01, trend="linear", centers=centers)
        .fit(X, Y[:, 0] + X @ [30, -20])
        .predict(line, return_std=True)
        for centers in ("nearest", "all")
    )
    assert_allclose(found[0], exact[0], atol=0.15)
    assert_allclose(found[1], exact[1], rtol=0.02)


def test_the_default_fills_gaps_alike_for_every_seed(shrink):
    shrink(MOST_LEARNING_ROWS=1500, MOST_EXACT_ROWS=3000, NEAREST_SAMPLE=1000, HELD_OUT_ROWS=700)
    random, side = np.random.default_rng(0), 120
    parts = [gaussian_filter(random.normal(size=(side, side)), w, mode="wrap") for w in (1, 3, 22)]
    field = sum(size * part / part.std() for size, part in zip((1, 1, 3), parts, strict=True))
    X, y = np.indices(field.shape).reshape(2, -1).T, field.ravel() + random.normal(0, 0.1, side**2)
    is_gap = (X % 60 > 30).all(axis=1)
    new, truth = X[is_gap][::5], y[is_gap][::5]
    models = [GPRegressor(kernel, random_state=s) for kernel, s in [("auto", 0), ("auto", 1)]]
    models.append(GPRegressor(Matern(nu=0.5)))
    *errors, rough = (rmse(m.fit(X[~is_gap], y[~is_gap]).predict(new), truth) for m in models)
    assert max(errors) < min(1.05 * min(errors), rough)
    low, high = models[0].predict_interval(new).T
    assert np.mean((low < truth) & (truth < high)) == pytest.approx(0.9, abs=0.07)
    assert models[0].parameters_.index.str.endswith(".variance").sum() == 2


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_few_rows_without_noise_are_not_taken_for_noise(seed):
    X = np.random.default_rng(seed).uniform(0, 10, (280, 2))
    y = np.sin(X[:, 0]) + X[:, 1] / 5
    model = GPRegressor(centers="nearest").fit(X[:80], y[:80])
    assert rmse(model.predict(X[80:]), y[80:]) < 1e-3


def test_intervals_hold_where_the_density_of_the_sites_varies():
    X, y = oracles.rough(40_000)
    kept = np.random.default_rng(1).random(len(X)) < np.exp(-9 * X[:, 0])
    X, y = X[kept], y[kept]
    model = GPRegressor(Matern(nu=0.5), centers="nearest").fit(X[1000:], y[1000:])
    low, high = model.predict_interval(X[:1000]).T
    assert np.mean((low < y[:1000]) & (y[:1000] < high)) == pytest.approx(0.9, abs=0.035)


def assert_draws_follow_the_posterior(model, new, checked):
    draws = model.sample_y(new, 300)[checked]
    mean, covariance = model.predict(new[checked], return_cov=True)
    if draws.ndim == 3:
        draws, mean, covariance = draws[:, -1], mean[:, -1], covariance[..., -1]
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), draws - mean[:, None])
    assert rmse(whitened @ whitened.T / 300, np.eye(len(mean))) < 0.075  # 0.058 by chance
    assert whitened.var() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    "model, m",
    [
        (GPRegressor(), 15),
        (GPRegressor(Matern(nu=0.5) + Linear()), 200),
        (GPRegressor(Matern(), centers="nearest", trend="linear"), 1200),
    ],
    ids=["averaged", "exact", "nearest"],
)
def test_draws_at_many_sites_have_the_posteriors_covariance(model, m):
    X, y = oracles.rough(2 * m)
    outside = np.flatnonzero(np.linalg.norm(X - 0.5, axis=1) > 0.3)[:m]
    new = np.random.default_rng(1).random((2400, 2))
    close = np.argsort(np.linalg.norm(new - [0.5, 0.25], axis=1))[:30]
    model.fit(X[outside], np.column_stack([y, 100 * y + X[:, 0]])[outside])
    assert_draws_follow_the_posterior(model, new, np.union1d(close, np.arange(30)))


def test_draws_at_many_sparse_rows():
    X = sparse.random(2200, 600, 0.02, "csr", random_state=0)
    model = GPRegressor(RBF()).fit(X[:100], X[:100] @ np.linspace(-1, 1, 600))
    assert_draws_follow_the_posterior(model, X[100:], np.arange(40))


@pytest.mark.parametrize("centers", ["all", "nearest"])
def test_draws_take_far_less_memory_than_a_covariance(centers):
    X, y = oracles.rough(12_100)
    model = GPRegressor(1 * Matern(0.1), noise=0.01, centers=centers).fit(X[:100], y[:100])
    tracemalloc.start()
    draws = model.sample_y(np.r_[X[100:], X[100:105]], 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.05 * 8 * len(draws) ** 2
    assert_allclose(draws[-5:], draws[:5], atol=1e-3)
