"""The evidence's gradients are right, and descent on them finds the kernel."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

from eigenfit import GPClassifier, GPRegressor, SpectralRegressor
from eigenfit._backends import CpuBackend
from eigenfit._data.rows import Rows
from eigenfit._inference.evidence import Accuracy, Evidence
from eigenfit._inference.likelihoods import NUMERIC, Logistic, Softmax
from eigenfit._inference.parameters import KernelParameters
from eigenfit._inference.process import Process
from eigenfit._input.targets import signed_targets
from eigenfit._solvers.trend import Trend
from eigenfit.kernels import (
    RBF,
    Additive,
    Basis,
    Kernel,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    Polynomial,
    Sigmoid,
    Tanimoto,
)
from eigenfit.kernels._base import Columns
from eigenfit.kernels._sparse import SparseRows, row_numbers

X, y = oracles.sine_data(30, d=3)
TREND = Trend(True, np.array([1]), np.zeros(1), np.ones(1))


class Cauchy(Kernel):
    def __init__(self, width="auto", power=1.0):
        self.width, self.power = width, power

    def __call__(self, X, Z=None):
        squares = ((X[:, None] - (X if Z is None else Z)) ** 2).sum(axis=2)
        return (1 + squares / self.width**2) ** -self.power


KERNELS = [
    RBF(),
    RBF("shared"),
    Laplacian(),
    *[Matern(nu=nu) for nu in (0.5, 1.5, 2.5)],
    Periodic().on(0) * RBF() + Linear() + 2,
    Periodic(),
    (RBF().on([0, 1]) + Tanimoto()) * (Polynomial(2) + 3 * Matern().on(2)),
    Additive(Matern()),
    Cauchy() + Cauchy(power="auto").on([2]),
]


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def assert_gradient(kernel, likelihood, rows, rtol):
    columns = Columns(3, lambda: (np.zeros(3), np.ones(3)), lambda: (rows.X, rows.Y), False)
    trend = TREND if rows.X.shape[1] == 3 else Trend.constant()
    process = Process(kernel._fit(columns), trend, likelihood, 0.5 * likelihood.has_noise)
    parameters = KernelParameters(process, likelihood.has_noise, rows.X, np.ones(3), 1.0)
    point = np.random.default_rng(0).normal(0, 0.2, len(parameters.widths))

    def infer(vector):
        return Evidence(parameters.process(vector), rows, CpuBackend(), None, Accuracy(1e-8))

    steps = 1e-5 * np.eye(len(point))
    expected = [
        (infer(point + s).log_evidence - infer(point - s).log_evidence) / 2e-5 for s in steps
    ]
    assert_allclose(
        parameters.gradient(point, infer(point)), expected, atol=rtol * np.abs(expected).max()
    )


@pytest.mark.parametrize("kernel", KERNELS, ids=range(len(KERNELS)))
def test_the_gradient_in_every_parameter(kernel):
    rows = Rows(X, np.c_[y, X[:, 2]], np.linspace(0.5, 2, 30), np.arange(30))
    assert_gradient(kernel, NUMERIC["gaussian"], rows, 1e-6)


def test_the_gradient_over_several_blocks_and_on_sparse_rows():
    rows, targets = oracles.sine_data(330, d=3)
    rows = Rows(rows, targets[:, None], np.ones(330), np.arange(330))
    assert_gradient(Matern(), NUMERIC["gaussian"], rows, 1e-6)
    kernel = SparseRows.for_fit(RBF() + Tanimoto(), sparse.csr_matrix(X * (X > 0)))
    assert_gradient(
        kernel,
        NUMERIC["gaussian"],
        Rows(row_numbers(30), y[:, None], np.ones(30), np.arange(30)),
        1e-6,
    )


@pytest.mark.parametrize("name", ["poisson", "gamma", "tweedie", "two", "three"])
def test_the_gradient_with_other_likelihoods(name):
    w = 1.0 + np.arange(30) % 3
    if name in NUMERIC:
        likelihood, Y = NUMERIC[name], np.round(np.exp(y))[:, None] + (name == "gamma")
    else:
        likelihood, k = (Logistic(), 2) if name == "two" else (Softmax(), 3)
        Y = signed_targets(np.arange(30) % k, k)
    assert_gradient(
        RBF("shared"), likelihood, Rows(X, Y, w, np.arange(30)), 2e-2 if name == "three" else 1e-3
    )


GRADIENTS = [
    *[RBF([1, 2, np.inf]), Laplacian(2), Matern(2, nu=0.5), Matern(2), Matern(2, nu=2.5), Linear()],
    *[Periodic([2, 3, 4], 1), Tanimoto(), Polynomial(3), Cauchy(2.0), Additive(RBF(1))],
    2 * RBF(1).on([2, 0]) * Linear().on(slice(1, None)) + 1,
]


@pytest.mark.parametrize(
    "model",
    [
        *[SpectralRegressor(kernel, reg=1e-3) for kernel in GRADIENTS],
        SpectralRegressor(Sigmoid(), filter="coefficient", reg=1e-3),
        SpectralRegressor(Basis(np.sin), reg=1e-3),
        GPRegressor(1 * RBF(1), noise=0.1, trend=[2, 0]),
        GPRegressor(1 * RBF(1), likelihood="poisson", trend=[1]),
    ],
    ids=range(len(GRADIENTS) + 4),
)
def test_predict_gradient(model):
    Y = np.exp(y) if getattr(model, "likelihood", "") == "poisson" else np.c_[y, X[:, 2] ** 2]
    new, steps = X[:7] + 0.05, 1e-5 * np.eye(3)
    model.fit(X, Y)
    expected = [(model.predict(new + step) - model.predict(new - step)) / 2e-5 for step in steps]
    assert_allclose(model.predict_gradient(new), np.moveaxis(expected, 0, -1), atol=1e-5, rtol=1e-5)


def test_scales_noise_and_smoothness_are_learnt_in_any_units():
    rows, targets = oracles.sine_data(1200, d=4, noise=0.1)
    units = np.array([1e-6, 1, 1e5, 3])
    model = GPRegressor().fit(rows[:200] * units + 10 * units, 1e-4 * targets[:200] + 1)
    assert model.noise_ == pytest.approx(1e-10, rel=0.3)
    scales = model.kernel_.k2.length_scale / units
    assert 3 * scales[0] < scales[1] < scales[2:].min()
    assert rmse(1e4 * (model.predict(rows[200:] * units + 10 * units) - 1), targets[200:]) < 0.11
    t = np.arange(300.0)[:, None]
    walk = GPRegressor().fit(t, np.random.default_rng(0).normal(size=300).cumsum())
    assert walk.kernel_.k2.nu == 0.5


def test_detail_near_the_spacing_of_the_rows_is_found(shrink):
    shrink(MOST_LEARNING_ROWS=300)
    random = np.random.default_rng(0)
    t = np.r_[random.permutation(1500), random.uniform(0, 1500, 500)][:, None]
    y = (
        2 * np.sin(2 * np.pi * t[:, 0] / 9)
        + 3 * np.sin(t[:, 0] / 400)
        + random.normal(0, 0.2, 2000)
    )
    assert rmse(GPRegressor("rbf").fit(t[:1500], y[:1500]).predict(t[1500:]), y[1500:]) < 0.27


def test_numbers_stay_and_the_learnt_kernel_gives_the_same_model_again():
    model = GPRegressor(2 * RBF().on(0) + Matern(3.0) + 0.5, likelihood="gaussian").fit(X, y)
    (first, second), constant = (model.kernel_.k1.k1, model.kernel_.k1.k2), model.kernel_.k2
    assert (first.k1.value, second.k2.length_scale, constant.value) == (2, 3.0, 0.5)
    again = GPRegressor(model.kernel_, noise=model.noise_).fit(X, y)
    assert repr(again.kernel_) == repr(model.kernel_)
    assert again.log_marginal_likelihood_value_ == pytest.approx(
        model.log_marginal_likelihood_value_
    )
    assert_allclose(again.predict(X + 1), model.predict(X + 1))


def test_two_periods_and_a_trend_are_found_and_carried_forward():
    t = np.arange(460.0)[:, None]
    clean = (
        np.sin(2 * np.pi * t[:, 0] / 7) + np.abs(np.sin(np.pi * t[:, 0] / 61.3)) * 3 + t[:, 0] / 100
    )
    y = clean + np.random.default_rng(0).normal(0, 0.2, 460)
    model = GPRegressor(Periodic() + Periodic(), trend="linear").fit(t[:300], y[:300])
    periods = sorted(term.k2.period for term in (model.kernel_.k1, model.kernel_.k2))
    assert_allclose(periods, [7, 61.3], rtol=0.005)
    assert rmse(model.predict(t[300:]), clean[300:]) < 0.17
    spectral = SpectralRegressor(Periodic()).fit(
        t[:300], np.sin(2 * np.pi * t[:300, 0] / 17.2) ** 3
    )
    assert spectral.kernel_.period == pytest.approx(17.2, rel=0.002)


@pytest.mark.parametrize("m", [1, 2, 3, 5])
@pytest.mark.parametrize("target", ["varied", "constant", "zero"])
def test_very_few_rows_and_constant_targets(m, target):
    Y = {"varied": y, "constant": np.full(30, 7.0), "zero": np.zeros(30)}[target][:m]
    model = GPRegressor().fit(X[:m], Y)
    mean, deviation = model.predict(X, return_std=True)
    assert np.isfinite(deviation).all()
    assert np.abs(mean - Y.mean()).max() <= 3 * np.ptp(Y) + 1e-9


@pytest.mark.parametrize("spoil", ["copies", "rounded", "heavy"])
def test_copies_and_a_heavy_row_leave_the_stated_uncertainty_true(spoil):
    rows, targets = oracles.sine_data(1100, noise=0.5)
    A, b, w = rows[:100], targets[:100], None
    if spoil == "heavy":
        w = np.where(np.arange(100) == 0, 1e6, 1)
    else:
        A, b = np.r_[A, A if spoil == "copies" else A.round(4)], np.r_[b, b]
    model = GPRegressor().fit(A, b, w)
    error = rmse(model.predict(rows[100:]), targets[100:])
    assert error < 0.65
    assert rmse(model.held_out_predictions_, b) == pytest.approx(error, rel=0.2)
    low, high = model.predict_interval(rows[100:]).T
    assert 0.8 < np.mean((low < targets[100:]) & (targets[100:] < high)) < 0.97


@pytest.mark.filterwarnings("default")
@pytest.mark.usefixtures("short_fit")
@parametrize_with_checks([GPRegressor(), GPClassifier("rbf")])
def test_estimator_checks(estimator, check, shrink):
    shrink(MOST_LEARNING_ROWS=60)
    check(estimator)


def test_a_fit_without_noise_says_where_it_cannot_interpolate():
    X, y = np.arange(6.0)[:, None], np.array([0, 1, 0, 2, 3, 1.0])
    with pytest.warns(UserWarning, match="misses a row by 2"):
        GPRegressor(noise=0).fit(np.r_[X, X[:1]], np.r_[y, 5])
    model = GPRegressor(noise=0).fit(X, y).partial_fit(X[:1], y[:1])
    with pytest.warns(UserWarning, match="misses a row"):
        model.partial_fit(X[1:2], [6.0])
