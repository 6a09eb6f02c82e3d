"""On awkward tables the fit is good, and the error that it states is the error on fresh rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import rbf
from scipy.optimize import brentq
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score

from eigenfit import AutoRegressor, SpectralClassifier, SpectralRegressor
from eigenfit._backends import CpuBackend
from eigenfit._data.neighbors import euclidean, label_near_copies
from eigenfit._data.weights import capped_weights
from eigenfit.kernels import RBF, Laplacian

N, FRESH = 360, 1500


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def wave(X):
    return np.sin(2 * X[:, 0]) + X[:, 1] / 2


def square(random, n, d=2):
    return random.uniform(-2, 2, (n, d))


def two_groups(random, n):
    return square(random, n) + np.outer(random.random(n) < 0.5, [30, 0])


def missing_code(random, n):
    return np.where(random.random((n, 1)) < [0.08, 0], -9999, square(random, n))


def mostly_zero(random, n):
    return square(random, n) * (random.random((n, 1)) < [0.3, 1])


def strip(random, n):
    return random.random((n, 2)) * [30, 0.5]


def rounded_copies(random, X, y):
    return np.r_[X, X.round(4)], np.r_[y, y], None


def some_jittered_thrice(random, X, y):
    rows = np.r_[np.arange(N), np.arange(N // 2), np.arange(N // 2)]
    return X[rows] + 1e-3 * random.normal(size=X[rows].shape), y[rows], None


def heavy(weight, count=1):
    return lambda random, X, y: (X, y, np.where(np.arange(N) < count, weight, 1.0))


def wild_cell(random, X, y):
    return np.r_[X, [[1e6, 0]]], np.r_[y, 0], None


# How rows are drawn, the noise, and what then happens to the training rows alone.
KINDS = {
    "plain": (square, 0.1, None),
    "rounded copies": (square, 1, rounded_copies),
    "jittered copies": (lambda random, n: square(random, n, 4), 1, some_jittered_thrice),
    "weight 1e4": (square, 0.1, heavy(1e4)),
    "weights 1e6": (square, 0.1, heavy(1e6, 3)),
    "weight 1e12": (square, 0.1, heavy(1e12)),
    "wild cell": (mostly_zero, 0.1, wild_cell),
    "two groups": (two_groups, 0.1, None),
    "missing code": (missing_code, 0.1, None),
    "strip": (strip, 0.1, None),
}


@pytest.mark.parametrize("model", [SpectralRegressor(), AutoRegressor(effort="fast")], ids=repr)
@pytest.mark.parametrize("seed, kind", list(enumerate(KINDS)))
def test_the_stated_error_and_coverage_hold_on_fresh_rows(seed, kind, model):
    random, (draw, noise, spoil) = np.random.default_rng(seed), KINDS[kind]
    X = draw(random, N + FRESH)
    y = wave(X) + noise * random.normal(size=len(X))
    model.fit(*(spoil(random, X[:N], y[:N]) if spoil else (X[:N], y[:N])))
    stated = getattr(model, "validation_error_", None) or model.path_["score"].min() ** 0.5
    error, (low, high) = rmse(model.predict(X[N:]), y[N:]), model.predict_interval(X[N:]).T
    assert error < (1.6 if isinstance(model, AutoRegressor) else 1.25) * noise
    assert stated == pytest.approx(error, rel=0.2)
    assert 0.84 < np.mean((low <= y[N:]) & (y[N:] <= high)) < 0.96


def test_exact_targets_at_three_levels():
    X = np.random.default_rng(0).integers(3, size=(150, 1))
    y = np.array([1, 5, 2.0])[X[:, 0]]
    model = AutoRegressor(effort="fast").fit(X, y)
    assert rmse(model.predict(X), y) <= 1.2 * model.validation_error_
    low, high = model.predict_interval(X).T
    assert np.mean((low <= y) & (y <= high)) > 0.85


def test_a_named_criterion_is_warned_of_near_copies():
    random = np.random.default_rng(0)
    X, y, _ = rounded_copies(random, square(random, 100), random.normal(size=100))
    with pytest.warns(UserWarning, match="near copies.*selection='cv'"):
        assert SpectralRegressor(selection="loo").fit(X, y).selection_ == "loo"


@given(st.integers(0, 999), st.integers(25, 600), st.integers(1, 6), st.integers(0, 3))
def test_independent_rows_are_no_near_copies(seed, m, n_continuous, n_binary):
    random = np.random.default_rng(seed)
    X = np.c_[random.lognormal(size=(m, n_continuous)), random.integers(2, size=(m, n_binary))]
    Y = random.normal(size=(m, 1))
    assert label_near_copies(euclidean(X, X.std(axis=0)), Y, CpuBackend(1)) is None


@given(st.integers(0, 999), st.integers(11, 900), st.integers(1, 30))
def test_capped_weights_are_the_fixed_point_of_their_share(seed, n, n_heavy):
    w = np.random.default_rng(seed).uniform(1, 2, n)
    w[:n_heavy] *= np.geomspace(1e9, 1e3, n_heavy)[:n]
    share = max(0.02, 10 / n)
    found = capped_weights(w, None)
    if w.max() <= 2 * share * np.minimum(w, w.max() / 2).sum():
        assert found is None
    else:
        cap = brentq(lambda c: share * np.minimum(w, c).sum() - c, 1, w.max(), rtol=1e-12)
        assert_allclose(found, np.minimum(w, cap), rtol=1e-6)


@pytest.mark.parametrize("reg", ["auto", [1e-4, 1e-6, 1e-8, 1e-10]])
def test_a_heavy_row_is_pinned_as_by_kernel_ridge(reg):
    random = np.random.default_rng(0)
    X, y, w = heavy(1e6)(random, X := square(random, N), wave(X) + 0.1 * random.normal(size=N))
    model = SpectralRegressor(RBF(1.0), reg=reg, fit_intercept=False).fit(X, y, w)
    peer = KernelRidge(alpha=model.reg_ * w.sum(), kernel="rbf", gamma=0.5).fit(X, y, w)
    assert_allclose(model.predict(X), peer.predict(X), atol=1e-5)
    assert model.predict(X[:1]) == pytest.approx(y[0], abs=1e-3)
    assert model.reg_ in model.path_["reg"]


def test_a_wild_cell_does_not_hide_a_rare_class():
    X = square(np.random.default_rng(0), N + FRESH)
    y = np.sin(2 * X[:, 0]) > 0.98
    X[3, 0] = 1e6
    model = SpectralClassifier(class_weight="balanced").fit(X[:N], y[:N])
    assert roc_auc_score(y[N:], model.decision_function(X[N:])) > 0.98


def test_bits_of_unequal_frequency_do_as_well_as_with_one_scale():
    random, shares = np.random.default_rng(0), np.geomspace(0.004, 0.5, 200)
    X = random.random((N + FRESH, 200)) < shares
    y = np.sin(X @ (random.normal(size=200) * (shares > 0.2)) / 3)
    auto, shared = (SpectralRegressor(RBF(scale)).fit(X[:N], y[:N]) for scale in ("auto", "shared"))
    assert isinstance(shared.kernel_.length_scale, float)
    assert rmse(auto.predict(X[N:]), y[N:]) < 1.05 * rmse(shared.predict(X[N:]), y[N:])


@pytest.mark.parametrize("kernel", [RBF, Laplacian])
def test_a_shared_scale_follows_the_units_of_all_columns_together(kernel):
    X = square(np.random.default_rng(0), 100) * [1, 20]
    first, second = (SpectralRegressor(kernel("shared")).fit(X * c, wave(X)) for c in (1, 8))
    assert second.kernel_.length_scale == pytest.approx(8 * first.kernel_.length_scale)


@pytest.mark.parametrize("model", [SpectralRegressor(), AutoRegressor(effort="fast")], ids=repr)
def test_the_search_reaches_the_spacing_of_the_rows(model, monkeypatch):
    monkeypatch.setattr("eigenfit._thresholds.MOST_FINE_ROWS", 300)
    monkeypatch.setattr("eigenfit._thresholds.COARSE_ROWS", 150)
    random = np.random.default_rng(0)
    t = np.r_[random.permutation(1500), random.uniform(0, 1500, FRESH)][:, None]
    y = 2 * np.sin(2 * np.pi * t[:, 0] / 12) + 3 * np.sin(t[:, 0] / 400)
    y += 0.2 * random.normal(size=len(t))
    assert rmse(model.fit(t[:1500], y[:1500]).predict(t[1500:]), y[1500:]) < 0.3


@pytest.mark.parametrize("centers", ["all", 150])
def test_a_small_target_has_its_say_beside_a_large_one(centers):
    random = np.random.default_rng(0)
    X = square(random, N + FRESH)
    Y = np.c_[1e4 * X[:, 1] + 5e4, wave(X)] + [1e4, 0.1] * random.normal(size=(len(X), 2))
    model = SpectralRegressor(centers=centers).fit(X[:N], Y[:N])
    errors = np.sqrt(((model.predict(X[N:]) - Y[N:]) ** 2).mean(axis=0))
    assert (errors < [1.1e4, 0.2]).all()
    low, high = model.predict_interval(X[N:]).transpose(2, 0, 1)
    assert_allclose(((low < Y[N:]) & (Y[N:] < high)).mean(axis=0), 0.9, atol=0.06)


@pytest.mark.parametrize("precomputed", [True, False])
def test_large_offsets_between_groups_merge_no_rows(precomputed):
    random = np.random.default_rng(0)
    X, F = square(random, 300), np.eye(8)[random.integers(8, size=300)]
    y = wave(X) + F @ random.normal(size=8) + 0.1 * random.normal(size=300)
    if precomputed:
        X = K = rbf(X, X) + 1e6 * F @ F.T
        kernel = "precomputed"
    else:
        X = X + 1e7 * F[:, :2]
        kernel, K = RBF("shared"), np.exp(-((X[:, None] - X) ** 2).sum(axis=2) / 2)
        assert len(SpectralRegressor(kernel).fit(X, y).centers_) == 300
        kernel = RBF(1.0)
    model = SpectralRegressor(kernel, reg=1e-4, fit_intercept=False).fit(X, y)
    expected = KernelRidge(alpha=0.03, kernel="precomputed").fit(K, y).predict(K)
    assert_allclose(model.predict(X), expected, atol=1e-4)


@pytest.mark.parametrize("m, decimals", [(300, 4), (300, 2), (1100, 3)])
def test_a_rounded_kinship_matrix_fits_like_the_exact_one(m, decimals):
    random = np.random.default_rng(0)
    G = random.normal(size=(m + 200, 100))
    K, y = G @ G[:m].T / 100, G @ random.normal(size=100) / 10 + 0.5 * random.normal(size=len(G))
    exact, rounded = (
        rmse(SpectralRegressor("precomputed").fit(M[:m], y[:m]).predict(M[m:]), y[m:])
        for M in (K, K.round(decimals))
    )
    assert rounded == pytest.approx(exact, rel=0.02)
    with pytest.raises(ValueError, match="indefinite"):
        SpectralRegressor("precomputed").fit(np.sin(6 * K[:300, :300]).round(3), y[:300])
