"""The exact routes against dense formulas, refits and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import FILTERS, NEW, clean, dense_predict, rbf, refit_error, rmse, sine_data, weights
from scipy.stats import multivariate_normal
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    TimeSeriesSplit,
)

from eigenfit import SpectralRegressor
from eigenfit.kernels import RBF, Laplacian, Sigmoid

pytestmark = pytest.mark.filterwarnings("ignore:The best reg")
GRID = [1e-2, 1e-3, 1e-4]
WITH_EXACT_LOO = ["tikhonov", "iterated_tikhonov", "coefficient", "gradient_flow"]


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("intercept", [False, True])
def test_every_filter_equals_the_dense_formula(name, intercept, device):
    (X, y), w = sine_data(60), weights(60)
    Y = np.column_stack([y, y**2])
    options = {"filter": name, "reg": 1e-3, "fit_intercept": intercept, "device": device}
    model = SpectralRegressor(RBF(1), **options).fit(X, Y, w)
    expected = dense_predict(rbf(X, X), rbf(NEW, X), Y, FILTERS[name], 1e-3, w, intercept)
    assert_allclose(model.predict(NEW), expected, atol=1e-8)
    assert_allclose(
        rbf(NEW, model.centers_) @ model.dual_coef_ + model.intercept_, expected, atol=1e-8
    )


@given(m=st.integers(1, 40), d=st.integers(1, 5), name=st.sampled_from(sorted(FILTERS)))
def test_any_shape_equals_the_dense_formula(m, d, name):
    random = np.random.default_rng([m, d])
    X, y, w = random.normal(size=(m, d)), random.normal(size=m), random.uniform(0.1, 9, m)
    model = SpectralRegressor(RBF(1), filter=name, reg=2e-3).fit(X, y, w)
    expected = dense_predict(rbf(X, X), rbf(-X, X), y, FILTERS[name], 2e-3, w)
    assert_allclose(model.predict(-X), expected, atol=1e-8)


def test_a_function_is_a_filter():
    X, y = sine_data()
    mine = SpectralRegressor(RBF(1), filter=lambda s, reg: -np.expm1(-s / reg) / s).fit(X, y)
    built_in = SpectralRegressor(RBF(1), filter="gradient_flow", reg=mine.reg_).fit(X, y)
    assert mine.selection_ == "cv"
    assert_allclose(mine.predict(NEW), built_in.predict(NEW), atol=1e-8)


@pytest.mark.parametrize(("m", "solver"), [(200, "eigh"), (200, "cholesky"), (2000, "auto")])
@pytest.mark.parametrize("alpha", [1.0, 1e-3])
def test_tikhonov_equals_kernel_ridge(m, solver, alpha, device):
    (X, y), w = sine_data(m), weights(m)
    options = {"reg": alpha / w.sum(), "fit_intercept": False, "solver": solver, "device": device}
    model = SpectralRegressor(RBF(1), **options).fit(X, y, w)
    peer = KernelRidge(alpha=alpha, kernel="rbf", gamma=0.5).fit(X, y, w)
    assert_allclose(model.predict(NEW), peer.predict(NEW), atol=1e-8)


def test_coefficient_filter_equals_ridge_on_the_kernel_matrix():
    X, y = sine_data()
    kernel = Sigmoid(gamma=1, coef0=-1)
    model = SpectralRegressor(kernel, filter="coefficient", reg=1e-5, fit_intercept=False).fit(X, y)
    peer = Ridge(alpha=1e-5 * 100**2, fit_intercept=False).fit(kernel(X), y)
    assert model.spectrum_.eigenvalues[-1] < -0.01
    assert_allclose(model.predict(NEW), peer.predict(kernel(NEW, X)), atol=1e-8)


@pytest.mark.parametrize(
    ("name", "solver"), [(name, "eigh") for name in WITH_EXACT_LOO] + [("tikhonov", "cholesky")]
)
@pytest.mark.parametrize("intercept", [False, True])
def test_leave_one_out_equals_refits(name, solver, intercept, device):
    (X, y), w = sine_data(40), weights(40)
    options = {"filter": name, "solver": solver, "fit_intercept": intercept, "device": device}
    path = SpectralRegressor(RBF(1), reg=GRID, selection="loo", **options).fit(X, y, w).path_
    splits = list(LeaveOneOut().split(X))
    expected = [
        refit_error(rbf(X, X), y, FILTERS[name], reg, splits, w, intercept, w.sum()) for reg in GRID
    ]
    assert_allclose(path["score"], expected, rtol=1e-7)


@pytest.mark.parametrize(
    "cv", [4, KFold(3), TimeSeriesSplit(3), ShuffleSplit(3, train_size=0.5, random_state=0), None]
)
@pytest.mark.parametrize(
    ("name", "solver"), [(name, "eigh") for name in FILTERS] + [("tikhonov", "cholesky")]
)
def test_cross_validation_equals_refits(cv, name, solver):
    (X, y), w = sine_data(50), weights(50)
    groups = np.arange(50) // 4 if cv is None else None
    model = SpectralRegressor(RBF(1), filter=name, reg=GRID[:2], cv=cv, solver=solver)
    model.fit(X, y, w, groups)
    splitter = GroupKFold(5) if cv is None else KFold(4) if cv == 4 else cv
    splits = list(splitter.split(X, y, groups))
    expected = [refit_error(rbf(X, X), y, FILTERS[name], reg, splits, w, True) for reg in GRID[:2]]
    assert model.selection_ == "cv"
    assert_allclose(model.path_["score"], expected, rtol=1e-7)


def test_gcv_and_the_effective_dimension_follow_the_hat_matrix():
    X, y = sine_data(50)
    model = SpectralRegressor(RBF(1), reg=GRID, selection="gcv").fit(X, y)
    for i, reg in enumerate(GRID):
        hat = dense_predict(rbf(X, X), rbf(X, X), np.eye(50), FILTERS["tikhonov"], reg)
        expected = np.mean((y - hat @ y) ** 2) / (1 - np.trace(hat) / 50) ** 2
        assert model.path_["score"][i] == pytest.approx(expected)
        assert model.path_["effective_dimension"][i] == pytest.approx(np.trace(hat) - 1)
        assert model.spectrum_.effective_dimension(reg) == pytest.approx(np.trace(hat) - 1)


@pytest.mark.filterwarnings("ignore:Some rows are near copies")
def test_gcv_does_not_collapse_on_close_rows():
    new, ratios = sine_data(500, d=4, seed=9)[0], []
    for seed in range(5):
        X, y = sine_data(120, noise=0.3, d=4, seed=seed)
        with_close_rows = np.vstack([X, X[:4] + 1e-3]), np.append(y, y[:4])
        found = SpectralRegressor(RBF(2), selection="gcv").fit(*with_close_rows).predict(new)
        plain = SpectralRegressor(RBF(2)).fit(X, y).predict(new)
        ratios.append(rmse(found, clean(new)) / rmse(plain, clean(new)))
    assert np.median(ratios) < 1.2  # a collapse gives about 4


def test_evidence_is_the_gaussian_process_likelihood():
    X, y = sine_data(50)
    model = SpectralRegressor(RBF(1), reg=GRID, selection="evidence", fit_intercept=False).fit(X, y)
    expected = []
    for reg in GRID:
        shape = rbf(X, X) + 50 * reg * np.eye(50)
        size = y @ np.linalg.solve(shape, y) / 50
        expected.append(-2 / 50 * multivariate_normal(cov=size * shape).logpdf(y))
    assert_allclose(np.diff(model.path_["score"]), np.diff(expected))


def test_lepskii_takes_the_smoothest_fit_that_agrees_with_all_rougher_ones():
    X, y = sine_data(80, noise=0.3)
    model = SpectralRegressor(RBF(1), selection="lepskii", fit_intercept=False).fit(X, y)
    hats = [rbf(X, X) @ np.linalg.inv(rbf(X, X) + 80 * r * np.eye(80)) for r in model.path_["reg"]]
    likeliest = SpectralRegressor(RBF(1), selection="evidence", fit_intercept=False).fit(X, y)
    noise = y @ (y - likeliest.predict(X)) / 80
    agrees = [
        all(np.sum(((H - later) @ y) ** 2) <= noise * np.sum(later**2) for later in hats[i + 1 :])
        for i, H in enumerate(hats)
    ]
    assert model.reg_ == model.path_["reg"][agrees.index(True)]


@pytest.mark.parametrize("selection", ["auto", "cv", "gcv", "evidence", "lepskii", "eric"])
@pytest.mark.parametrize("name", FILTERS)
def test_every_pairing_fits_well_or_is_refused(selection, name):
    X, y = sine_data(150)
    model = SpectralRegressor(filter=name, selection=selection)
    if selection == "evidence" and name in ("cutoff", "nu_method"):
        with pytest.raises(ValueError, match="undefined"):
            model.fit(X, y)
        return
    model.fit(X, y)
    assert rmse(model.predict(NEW), clean(NEW)) < (0.2 if selection == "evidence" else 0.13)
    assert model.reg_ == model.path_["reg"][np.argmin(model.path_["score"].round(12))]
    assert 0.25 < np.ptp(model.predict_interval(NEW[:1])) < 0.7


@pytest.mark.parametrize("selection", ["loo", "cv", "gcv", "eric"])
def test_one_reg_for_each_target_equals_separate_fits(selection):
    X, y = sine_data()
    Y = np.column_stack([y, sine_data(noise=1)[1], clean(X)])
    together = SpectralRegressor(RBF(1), selection=selection, per_target=True).fit(X, Y)
    assert len(set(together.reg_)) == 3
    for j in range(3):
        alone = SpectralRegressor(RBF(1), selection=selection).fit(X, Y[:, j])
        assert together.reg_[j] == alone.reg_
        assert_allclose(together.predict(NEW)[:, j], alone.predict(NEW), 0, 1e-3)
        inner = X[np.argsort(np.linalg.norm(X - X.mean(axis=0), axis=1))[:20]]
        assert_allclose(
            together.predict_interval(inner)[:, j], alone.predict_interval(inner), 0, 1e-3
        )


def test_the_spectrum_is_that_of_the_kernel_matrix():
    X, y = sine_data(50)
    plain = SpectralRegressor(RBF(1), fit_intercept=False).fit(X, y).spectrum_
    assert_allclose(plain.eigenvalues, np.linalg.eigvalsh(rbf(X, X) / 50)[::-1], atol=1e-14)
    assert (plain.n_samples, plain.centered, plain.exact) == (50, False, True)
    centring = np.eye(50) - 1 / 50
    centred = SpectralRegressor(RBF(1)).fit(X, y, np.full(50, 7)).spectrum_
    expected = np.linalg.eigvalsh(centring @ rbf(X, X) @ centring / 50)[::-1]
    assert_allclose(centred.eigenvalues, expected, atol=1e-14)
    assert centred.centered and not centred.weighted
    assert SpectralRegressor(RBF(1)).fit(X, y, weights(50)).spectrum_.weighted
    with pytest.raises(ValueError, match="read-only"):
        plain.eigenvalues[0] = 1


def test_clustered_eigenvalues_keep_orthogonal_vectors():
    X = np.unique(np.random.default_rng(105).integers(0, 4, (80, 4)), axis=0).astype(float)
    y, scale = X[:, 0], 60**-0.5
    model = SpectralRegressor(RBF(scale), reg=1e-3, fit_intercept=False).fit(X, y)
    expected = np.linalg.solve(rbf(X, X, scale) + 1e-3 * len(X) * np.eye(len(X)), y)
    assert_allclose(model.dual_coef_, expected, atol=1e-10)


@pytest.mark.parametrize("kind", [RBF, Laplacian])
def test_the_search_comes_close_to_a_full_grid(kind):
    X, y = sine_data(1010, noise=0.3, d=4)
    X_new, y_new = sine_data(4000, noise=0.3, d=4, seed=5)
    model = SpectralRegressor(kind()).fit(X, y)
    grid = [SpectralRegressor(kind(s), solver="eigh").fit(X, y) for s in (1, 2, 4, 8, 32)]
    assert model.solver_ == "cholesky" and not model.spectrum_.exact
    assert model.reg_ == model.path_["reg"][model.path_["score"].argmin()]
    assert rmse(model.predict(X_new), y_new) < 1.01 * min(
        rmse(m.predict(X_new), y_new) for m in grid
    )


def test_the_search_finds_detail_that_a_small_sample_cannot_see():
    def ripples(X):
        return X[:, 0] + np.sin(25 * X[:, 0]) * np.sin(25 * X[:, 1])

    random = np.random.default_rng(0)
    X, X_new = random.uniform(-1, 1, (2, 3000, 2))
    model = SpectralRegressor().fit(X, ripples(X) + 0.05 * random.standard_normal(3000))
    assert rmse(model.predict(X_new), ripples(X_new)) < 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filter": "cutoff", "selection": "loo"}, "no exact leave-one-out"),
        ({"filter": "landweber", "solver": "cholesky"}, "solver='eigh'"),
        ({"selection": "gcv", "solver": "cholesky"}, "solver='eigh'"),
        ({"selection": "loo", "solver": "iterative"}, "solver='eigh'"),
        ({"selection": "gcv", "cv": 3}, "selection='cv'"),
        ({"centers": 10, "solver": "cholesky"}, "centers='all'"),
        ({"centers": 0}, "at least 1"),
        ({"centers": np.ones((3, 5))}, "5 columns"),
        ({"reg": -1}, "reg must be"),
        ({"reg": "best"}, "reg must be"),
        ({"filter": "tikonov"}, "Did you mean"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"cv": [([], [0, 1])]}, "cv"),
        ({"filter": lambda s, reg: s * np.nan}, "NaN"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        SpectralRegressor(**options).fit(*sine_data())
