"""``parameters_``, and the learning of scikit-learn's kernels and of a user's own."""

import pickle

import numpy as np
import oracles
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import rmse
from pandas.testing import assert_frame_equal
from scipy.spatial.distance import cdist
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as scikit

from eigenfit import GPClassifier, GPRegressor, load, save
from eigenfit.kernels import RBF, Kernel, Matern, Periodic

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(0, 10, (120, 2))
CLEAN = np.sin(X[:, 0]) * np.cos(X[:, 1] / 2)
y = CLEAN + RANDOM.normal(0, 0.1, 120)


def test_the_names_are_readable_and_the_estimates_are_the_models(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"t": random.uniform(0, 60, 150), "dose": random.random(150)})
    values = np.sin(rows["t"] * 2 * np.pi / 7) + rows["dose"] ** 2 + random.normal(0, 0.1, 150)
    model = GPRegressor(Periodic().on("t") + RBF().on("dose") + RBF().on("t")).fit(rows, values)
    found = model.parameters_
    assert list(found.columns) == ["estimate", "lower", "upper"]
    assert list(found.index) == [
        *("Periodic.variance", "Periodic.period", "Periodic.length_scale"),
        *("RBF(dose).variance", "RBF(dose).length_scale"),
        *("RBF(t).variance", "RBF(t).length_scale", "noise"),
    ]
    assert found.loc["noise", "lower"] < 0.01 < found.loc["noise", "upper"]
    assert found["estimate"]["Periodic.period"] == model.kernel_.k1.k1.k2.kernel.period
    assert found["estimate"]["noise"] == pytest.approx(model.noise_)
    save(model, tmp_path / "model")
    for loaded in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_frame_equal(loaded.parameters_, found)


@pytest.mark.parametrize("centers", ["all", "nearest"])
def test_the_intervals_follow_from_fishers_information(centers):
    X = np.random.default_rng(0).random((500, 2))

    def covariance(logs):
        variance, *scales, noise = np.exp(logs)
        return variance * oracles.matern(X / scales, X / scales, 1, 1.5) + noise * np.eye(len(X))

    y = np.linalg.cholesky(covariance(np.log([2, 0.1, 0.2, 0.1]))) @ RANDOM.normal(size=len(X))
    logs = np.log(GPRegressor(Matern(), trend=None, centers=centers).fit(X, y).parameters_)
    point = logs["estimate"].to_numpy()
    slopes = [(covariance(point + step) - covariance(point)) / 1e-6 for step in 1e-6 * np.eye(4)]
    solved = np.linalg.solve(covariance(point), slopes)
    deviations = np.sqrt(np.linalg.inv(np.einsum("aij,bji->ab", solved, solved) / 2).diagonal())
    assert_allclose(logs["upper"] - logs["lower"], 2 * norm.ppf(0.95) * deviations, rtol=0.2)


def test_each_target_has_its_parameters_in_its_own_units():
    shared = GPRegressor().fit(X, np.column_stack([y, 100 * y + 3]))
    first, second = (shared.parameters_.loc[j] for j in (0, 1))
    is_variance = first.index.str.contains("variance|noise")
    assert_allclose(second, first * np.where(is_variance, 1e4, 1)[:, None], rtol=1e-6)
    other = X[:, 0] ** 2 + np.random.default_rng(1).normal(size=120)
    apart = GPRegressor().fit(X, np.column_stack([y, other]))
    assert len(apart.kernel_) == 2
    assert_frame_equal(apart.parameters_.loc[1], GPRegressor().fit(X, other).parameters_, rtol=1e-3)


@pytest.mark.usefixtures("short_fit")
@pytest.mark.parametrize(
    "model, rows, targets, last",
    [
        (GPRegressor(), X[:8], y[:8], "noise"),
        (GPRegressor(), X[:1], y[:1], "noise"),
        (GPRegressor(), np.column_stack([X, np.ones(120)]), y, "noise"),
        (GPRegressor(), X, 0 * y, "noise"),
        (GPRegressor("rbf", likelihood="gamma"), X, np.exp(y), "noise"),
        (GPRegressor("rbf", noise=0.01), X, y, "RBF.length_scale[x1]"),
        (GPClassifier("rbf"), X[:60], np.digitize(y[:60], [-0.2, 0.2]), "RBF.length_scale[x1]"),
    ],
    ids=range(7),
)
def test_every_fit_has_ordered_intervals(model, rows, targets, last):
    assert not hasattr(model, "parameters_")
    found = model.fit(rows, targets).parameters_
    assert found.index[-1] == last
    assert (found["lower"] <= found["estimate"]).all()
    assert (found["estimate"] <= found["upper"]).all()


def test_groups_have_a_variance_and_a_given_process_has_no_parameters():
    groups = np.arange(120) // 4
    effects = np.random.default_rng(2).normal(0, 0.5, 30)[groups]
    found = GPRegressor("rbf").fit(X, y + effects, groups=groups).parameters_
    assert found.loc["group_variance", "lower"] < 0.25 < found.loc["group_variance", "upper"]
    assert GPRegressor(2 * RBF(1.0), noise=0.1).fit(X, y).parameters_.empty


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "kernel", [scikit.RBF(), scikit.Matern([1, 1], nu=2.5), scikit.RationalQuadratic()], ids=repr
)
def test_a_scikit_learn_kernel_reaches_its_own_optimum_in_any_unit(kernel):
    kernel = scikit.ConstantKernel() * kernel + scikit.WhiteKernel()
    peer = GaussianProcessRegressor(kernel).fit(X, y)
    models = [GPRegressor(kernel, trend=None, likelihood="gaussian") for _ in range(2)]
    for model, unit in zip(models, (1, 1e6), strict=True):
        evidence = model.fit(X * unit, y).log_marginal_likelihood_value_
        assert evidence == pytest.approx(peer.log_marginal_likelihood_value_, abs=1)  # the priors
        assert rmse(model.predict(X * unit), peer.predict(X)) < 0.01
        assert model.noise_ == pytest.approx(peer.kernel_.k2.noise_level, rel=0.1)


def test_scikit_learns_bounds_and_fixed_values_hold():
    kernel = scikit.ConstantKernel(3.0, "fixed") * scikit.RBF(0.2, (0.1, 0.5))
    model = GPRegressor(kernel + scikit.WhiteKernel(0.04, "fixed"), likelihood="gaussian").fit(X, y)
    assert model.kernel_.k1.value == 3
    assert 0.45 < model.kernel_.k2.length_scale <= 0.5
    assert model.noise_ == pytest.approx(0.04)
    assert kernel.k2.length_scale == 0.2


class Exponential(Kernel):
    def __init__(self, scale="auto"):
        self.scale = scale

    def __call__(self, X, Z=None):
        return np.exp(-cdist(X, X if Z is None else Z) / self.scale)


class Cauchy(Kernel):
    def __init__(self, gamma="auto", power="auto"):
        self.gamma, self.power = gamma, power

    def __call__(self, X, Z=None):
        return (1 + self.gamma * cdist(X, X if Z is None else Z, "sqeuclidean")) ** -self.power


@settings(max_examples=6)
@given(st.floats(-6, 8), st.sampled_from([(Exponential, "scale", 1), (Cauchy, "gamma", -2)]))
def test_a_kernel_of_ones_own_is_learnt_alike_in_any_unit(exponent, case):
    (kind, name, power), unit = case, 10**exponent
    plain, scaled = (
        GPRegressor(kind(), likelihood="gaussian").fit(X[:80] * each, y[:80]) for each in (1, unit)
    )
    assert_allclose(scaled.predict(X[80:] * unit), plain.predict(X[80:]), atol=2e-3)
    assert rmse(plain.predict(X[80:]), CLEAN[80:]) < 0.2
    before, after = (m.parameters_["estimate"][f"{kind.__name__}.{name}"] for m in (plain, scaled))
    assert after == pytest.approx(before * unit**power, rel=0.05)
