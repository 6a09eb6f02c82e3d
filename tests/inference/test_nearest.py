"""The nearest-neighbour route is the dense formula on each neighbourhood."""

import pickle

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import rough
from scipy import sparse
from scipy.stats import norm
from sklearn.neighbors import KNeighborsRegressor

from eigenfit import GPClassifier, GPRegressor, SpectralRegressor, load, report, save
from eigenfit._backends import CpuBackend
from eigenfit._data.rows import Rows
from eigenfit._inference.likelihoods import Gaussian
from eigenfit._inference.parameters import KernelParameters
from eigenfit._inference.process import Process
from eigenfit._solvers.nearest.vecchia import Neighborhoods, VecchiaEvidence
from eigenfit._solvers.trend import Trend
from eigenfit.kernels import RBF, Additive, Laplacian, Linear, Matern, Periodic
from eigenfit.kernels._base import Columns

X, y = oracles.sine_data(300, d=3)
NEW = np.random.default_rng(5).uniform(-3, 3, (12, 3))
SCALES = np.array([0.5, 2, 7])
KERNEL = 2 * Matern(SCALES, nu=1.5)


def formula(A, B):
    return 2 * oracles.matern(A / SCALES, B / SCALES, 1, 1.5)


def nearest(point, candidates, k):
    """By brute force."""
    return candidates[np.argsort((((X[candidates] - point) / SCALES) ** 2).sum(axis=1))[:k]]


def kriging_weights(points, candidates, noise, k=60):
    W = np.zeros((len(points), len(X)))
    for row, point, allowed in zip(W, points, candidates, strict=True):
        near = nearest(point, allowed, k)
        A = formula(X[near], X[near]) + np.diag(noise[near])
        row[near] = np.linalg.solve(A, formula(X[near], point[None]))[:, 0]
    return W


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.fixture
def small(shrink):
    """A table of a few thousand rows is large."""
    shrink(MOST_EXACT_ROWS=500, MOST_LEARNING_ROWS=300, MOST_EIGH_CENTERS=150, NEIGHBORS=24)
    shrink(NEAREST_SAMPLE=500, HELD_OUT_ROWS=300, COARSE_ROWS=100, FEWEST_NEAREST_ROWS=500)


@settings(max_examples=15)
@given(
    st.integers(0, 99),
    st.integers(5, 31),
    st.sampled_from([None, "constant", "linear"]),
    st.integers(0, 2),
)
def test_with_no_more_rows_than_neighbours_it_is_exact(seed, m, trend, k):
    random = np.random.default_rng(seed)
    Y = y[:m] if k == 0 else y[:m, None] + random.normal(size=(m, k))
    w, kernel = random.uniform(0.2, 3, m), KERNEL + 0.5 * Periodic(2.0, 1.0).on(1)
    options = {"noise": 10 ** random.uniform(-3, 0), "trend": trend, "random_state": seed}
    found, exact = (
        GPRegressor(kernel, centers=centers, **options).fit(X[:m], Y, w)
        for centers in ("nearest", "all")
    )
    assert found.solver_ == "nearest"
    for option in ("return_std", "return_cov"):
        pairs = zip(*(each.predict(NEW, **{option: True}) for each in (found, exact)), strict=True)
        for pair in pairs:
            assert_allclose(*pair, atol=1e-7)
    assert_allclose(found.predict_gradient(NEW), exact.predict_gradient(NEW), atol=1e-7)
    for name in ("log_marginal_likelihood_value_", "trend_coef_", "intercept_"):
        assert_allclose(getattr(found, name), getattr(exact, name), rtol=1e-8, atol=1e-7)


def test_predictions_are_kriging_on_the_nearest_rows(two_threads):
    w, groups = np.linspace(0.5, 1.5, 300), np.arange(300) % 3
    model = GPRegressor(KERNEL, noise=0.1, trend=None, centers="nearest").fit(X, y, w, groups)
    W, cross = kriging_weights(NEW, [np.arange(300)] * 12, 0.1 / w), formula(X, NEW)
    errors = formula(NEW, NEW) - W @ cross - (W @ cross).T
    errors += W @ (formula(X, X) + np.diag(0.1 / w)) @ W.T
    mean, covariance = model.predict(NEW, return_cov=True)
    assert_allclose(mean, W @ y, atol=1e-8)
    assert_allclose(covariance, errors, atol=1e-8)
    assert_allclose(model.predict(NEW, return_std=True)[1] ** 2, errors.diagonal(), atol=1e-8)
    alone = np.hstack([model.predict(row[None], return_std=True) for row in NEW])
    assert_allclose(np.array(model.predict(np.r_[X, NEW], return_std=True))[:, -12:], alone, 1e-9)
    W = kriging_weights(X[:20], [np.flatnonzero(groups != g) for g in groups[:20]], 0.1 / w)
    assert_allclose(model.held_out_predictions_[:20], W @ y, atol=1e-8)


def test_the_evidence_is_a_product_over_earlier_neighbours_which_a_sample_estimates(shrink):
    model = GPRegressor(KERNEL, noise=0.01, trend=None, centers="nearest").fit(X, y)
    order, noise = np.random.default_rng(0).permutation(300), np.full(300, 0.01)
    W = kriging_weights(X[order[1:]], [order[:i] for i in range(1, 300)], noise, 30)
    W = np.r_[np.zeros((1, 300)), W]
    variances = 2.01 - (W * formula(X[order], X)).sum(axis=1)
    expected = norm(W @ y, np.sqrt(variances)).logpdf(y[order]).sum()
    assert model.log_marginal_likelihood_value_ == pytest.approx(expected)
    shrink(NEAREST_SAMPLE=120)
    assert model.fit(X, y).log_marginal_likelihood_value_ == pytest.approx(expected, abs=20)
    assert np.isfinite(model.held_out_predictions_).sum() == 120


@pytest.mark.parametrize(
    "kernel",
    [Matern(nu=0.5), Laplacian("shared"), Periodic().on(0) * RBF() + 2, Additive(Matern())],
    ids=range(4),
)
def test_the_gradient_in_every_parameter(kernel):
    among = Rows(X, np.c_[y, X[:, 2]], np.linspace(0.5, 2, 300), np.arange(300))
    near = np.random.default_rng(0).integers(-30, 150, (7, 150)).clip(-1)
    rows = Neighborhoods(**vars(among[150:]), near=near, among=among)
    columns = Columns(3, lambda: (np.zeros(3), np.ones(3)), lambda: (X, among.Y), False)
    trend = Trend(True, np.array([1]), np.zeros(1), np.ones(1))
    process = Process(kernel._fit(columns), trend, Gaussian(), 0.5)
    parameters = KernelParameters(process, True, X, np.ones(3), 1.0)
    point = np.random.default_rng(0).normal(0, 0.2, len(parameters.widths))

    def infer(vector):
        moved = parameters.process(vector)
        return VecchiaEvidence(moved.kernel, moved.trend, moved.noise, rows, CpuBackend())

    steps = 1e-5 * np.eye(len(point))
    slopes = [(infer(point + s).log_evidence - infer(point - s).log_evidence) / 2e-5 for s in steps]
    assert_allclose(
        parameters.gradient(point, infer(point)), slopes, atol=1e-6 * np.abs(slopes).max()
    )


@pytest.mark.usefixtures("small")
def test_the_planner_takes_it_for_a_rough_target_in_any_units(tmp_path):
    points, values = rough(5000)
    peer = KNeighborsRegressor(5, weights="distance").fit(points[:4000], values[:4000])
    limit = 0.9 * rmse(peer.predict(points[4000:]), values[4000:])
    points = np.c_[points * [1e4, 1] + [1e9, 0], np.random.default_rng(1).random(5000)]
    model, new, truth = (
        GPRegressor().fit(points[:4000], values[:4000]),
        points[4000:],
        values[4000:],
    )
    assert model.solver_ == "nearest"
    assert (error := rmse(model.predict(new), truth)) < limit
    residuals = model.held_out_predictions_ - values[:4000]
    assert np.sqrt(np.nanmean(residuals**2)) == pytest.approx(error, rel=0.15)
    low, high = model.predict_interval(new).T
    assert np.mean((low < truth) & (truth < high)) == pytest.approx(0.9, abs=0.05)
    assert model.predict(new[:1] * [1, 500, 1], return_std=True)[1] > 0.5

    save(model, tmp_path / "model")
    for loaded in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(loaded.predict_interval(new[:50]), model.predict_interval(new[:50]))
    report(model, tmp_path / "page.html")
    assert "nearest" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("small")
def test_the_planner_keeps_centres_for_a_smooth_target():
    assert GPRegressor("rbf").fit(*oracles.sine_data(2000, d=3)).solver_ == "cholesky"


@pytest.mark.usefixtures("small")
def test_detail_that_a_sample_takes_for_noise_is_found():
    random = np.random.default_rng(0)
    t = random.uniform(0, 20_000, (20_300, 1))
    values = 2 * np.sin(t[:, 0] / 3) + 3 * np.sin(t[:, 0] / 4000) + random.normal(0, 0.2, len(t))
    model = GPRegressor("matern").fit(t[300:], values[300:])
    assert rmse(model.predict(t[:300]), values[:300]) < 0.27


@pytest.mark.usefixtures("small")
def test_near_copies_leave_the_stated_uncertainty_true():
    rows, targets = oracles.sine_data(1100, noise=0.5)
    twice = np.r_[rows[:400], rows[:400].round(4)], np.tile(targets[:400], 2)
    model = GPRegressor("matern", centers="nearest").fit(*twice)
    error = rmse(model.predict(rows[400:]), targets[400:])
    assert error < 0.6
    residuals = model.held_out_predictions_ - twice[1]
    assert np.sqrt(np.nanmean(residuals**2)) == pytest.approx(error, rel=0.2)
    assert model.noise_ == pytest.approx(0.25, rel=0.35)


@pytest.mark.usefixtures("small")
def test_no_noise_interpolates_even_with_repeated_rows():
    rows = np.r_[X, X[:40]]
    model = GPRegressor("rbf", noise=0, centers="nearest").fit(rows, np.sin(rows[:, 0]))
    mean, deviation = model.predict(NEW / 2, return_std=True)
    assert_allclose(mean, np.sin(NEW[:, 0] / 2), atol=1e-4)
    assert 0 <= deviation.min() <= deviation.max() < 1e-3


@pytest.mark.parametrize("m", [1, 2, 5])
def test_very_few_rows(m):
    mean, deviation = GPRegressor("rbf", centers="nearest").fit(X[:m], y[:m]).predict(NEW, True)
    assert np.isfinite(deviation).all()
    assert np.abs(mean - y[:m].mean()).max() <= 3 * np.ptp(y[:m]) + 1e-9


def test_batches_and_partial_fit_give_the_fit_on_all_rows(shrink):
    shrink(MOST_COLLECTED_ROWS=10)
    Y = np.c_[y, X[:, 1]]
    models = [GPRegressor(KERNEL, noise=0.1, trend=None, centers="nearest") for _ in range(3)]
    expected = models[0].fit(X, Y).predict(NEW, return_std=True)
    models[1].fit_batches([(X[:100], Y[:100]), (X[100:], Y[100:])])
    models[2].fit(X[:299], Y[:299])
    before = models[2].log_marginal_likelihood_value_
    mean, deviation = models[2].predict(X[299:], return_std=True)
    models[2].partial_fit(X[299:], Y[299:])
    for model in models[1:]:
        assert_allclose(model.predict(NEW, return_std=True), expected, atol=1e-9)
    gain = norm(mean, np.sqrt(deviation**2 + 0.1)).logpdf(Y[299:]).sum()
    assert models[2].log_marginal_likelihood_value_ == pytest.approx(before + gain)


@pytest.mark.parametrize(
    "model, rows, message",
    [
        (GPRegressor(RBF() + Linear()), X, "trend='linear'"),
        (GPRegressor(likelihood="poisson"), X, "likelihood='gaussian'"),
        (GPRegressor(), sparse.eye(300, 600, format="csr"), "few columns"),
        (GPClassifier(), X, "GPRegressor"),
        (SpectralRegressor(), X, "GPRegressor"),
    ],
    ids=range(5),
)
def test_what_the_route_cannot_do_is_refused(model, rows, message):
    with pytest.raises(ValueError, match=f"centers='nearest'.*{message}"):
        model.set_params(centers="nearest").fit(rows, y > 0)


def test_a_spectral_fit_says_when_its_centres_are_too_few(short_search):
    with pytest.warns(UserWarning, match="100 centres.*centers='nearest'"):
        SpectralRegressor("matern", centers=100).fit(*rough(4000))
    SpectralRegressor("matern", centers=100).fit(*oracles.sine_data(4000))
