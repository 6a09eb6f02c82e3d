import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import FILTERS, NEW, dense_predict, refit_error, sine_data, weights
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

from eigenfit import SpectralRegressor
from eigenfit.kernels import RBF, Basis


def waves(X):
    return np.hstack([np.sin(X * k) for k in range(1, 16)])


@pytest.mark.parametrize("m", [12, 200])
@pytest.mark.parametrize("intercept", [False, True])
def test_weight_decay_equals_ridge(m, intercept, device):
    (X, y), w = sine_data(m), weights(m)
    Y, splines = np.column_stack([y, -(y**2)]), SplineTransformer(n_knots=8)
    options = {"reg": 1e-3, "fit_intercept": intercept, "device": device}
    model = SpectralRegressor(Basis(splines), **options).fit(X, Y, w)
    assert not hasattr(splines, "n_features_in_")
    peer = Ridge(alpha=1e-3 * w.sum(), fit_intercept=intercept).fit(splines.fit_transform(X), Y, w)
    assert_allclose(model.coef_, peer.coef_, atol=1e-8)
    assert_allclose(model.predict(NEW), peer.predict(splines.transform(NEW)), atol=1e-8)


@pytest.mark.parametrize("m", [20, 90])
@pytest.mark.parametrize("name", ["tikhonov", "gradient_flow", "cutoff"])
def test_regularization_network_equals_the_dense_formula(m, name):
    X, y = sine_data(m)
    root = np.random.default_rng(0).standard_normal((30, 30))
    Q = root @ root.T + np.eye(30)
    model = SpectralRegressor(Basis(waves, Q), filter=name, reg=1e-2).fit(X, y)
    right = np.linalg.solve(Q, waves(X).T)
    expected = dense_predict(waves(X) @ right, waves(NEW) @ right, y, FILTERS[name], 1e-2)
    assert_allclose(model.predict(NEW), expected, atol=1e-8)
    assert_allclose(waves(NEW) @ model.coef_ + model.intercept_, expected, atol=1e-8)
    assert model.spectrum_.exact


@pytest.mark.parametrize("m", [31, 50])
@pytest.mark.parametrize("name", ["tikhonov", "coefficient", "gradient_flow"])
def test_leave_one_out_equals_refits(m, name):
    (X, y), w = sine_data(m), weights(m)
    model = SpectralRegressor(Basis(waves), filter=name, reg=1e-3, selection="loo").fit(X, y, w)
    K, splits = waves(X) @ waves(X).T, LeaveOneOut().split(X)
    expected = refit_error(K, y, FILTERS[name], 1e-3, splits, w, True, w.sum())
    assert model.path_["score"][0] == pytest.approx(expected, rel=1e-6)


def test_a_narrow_basis_forms_no_square_matrix():
    X, y = sine_data(30_000)
    tracemalloc.start()
    model = SpectralRegressor(Basis(PolynomialFeatures(7))).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 30_000**2 / 100
    assert model.score(X, y) > 0.98


def test_a_basis_adds_to_a_kernel():
    X, y = sine_data()
    assert SpectralRegressor(Basis(PolynomialFeatures(1)) + RBF()).fit(X, y).score(X, y) > 0.98


@pytest.mark.parametrize(
    ("basis", "message"),
    [
        (Basis(waves, np.eye(3)), "30 functions"),
        (Basis(waves, np.ones((30, 30))), "positive definite"),
        (Basis(waves, np.triu(np.ones((30, 30)))), "symmetric"),
        (Basis("waves"), "transformer or a function"),
        (Basis(lambda X: X[:, 0]), "shape"),
    ],
)
def test_a_bad_basis_is_refused(basis, message):
    with pytest.raises(ValueError, match=message):
        SpectralRegressor(basis).fit(*sine_data())


def test_a_transformer_that_needs_the_target_gets_it():
    X = np.random.default_rng(0).standard_normal((80, 4))
    y = 3 * X[:, 2] + X[:, 0] / 10
    model = SpectralRegressor(Basis(SelectKBest(f_regression, k=1)), reg=1e-12).fit(X, y)
    assert_allclose(model.coef_, np.polyfit(X[:, 2], y, 1)[:1])
