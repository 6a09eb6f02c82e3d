"""Code that only large jobs reach, against the plain way of doing the same."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_error_sums, laplacian, sine_data
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel

from eigenfit import SpectralRegressor
from eigenfit._backends import cpu_thin, get_backend
from eigenfit._data.copies import label_copies
from eigenfit._data.dataset import ArrayDataset
from eigenfit._data.shuffle import Shuffle
from eigenfit._data.splits import ListedSplit
from eigenfit._solvers import cholesky, features
from eigenfit.kernels import RBF

pytestmark = pytest.mark.usefixtures("two_threads")
TYPES = st.sampled_from([np.float32, np.float64])


@given(rows=st.integers(1, 50), width=st.integers(1, 2500), k=st.integers(1, 5), dtype=TYPES)
def test_thin_products(rows, width, k, dtype):
    random = np.random.default_rng(width)
    X, Z, backend = random.random((rows, 3)), random.random((width, 3)), get_backend()
    tiles = backend.radial(Z, np.ones(3), "laplacian", dtype)
    for block in (tiles.block(X, k + 1), cpu_thin.ThinBlock(tiles(X))):
        assert_error_sums(block, laplacian(X, Z, 1), k, backend, dtype)


@given(n=st.integers(1, 700), k=st.sampled_from([1, 3, 30]), dtype=TYPES)
def test_the_symmetric_product(n, k, dtype):
    random = np.random.default_rng(n)
    Z, coef = random.random((n, 3)), random.standard_normal((n, k))
    found = get_backend().radial(Z, np.ones(3), "laplacian", dtype).times_symmetric(Z, coef)
    assert_allclose(found, laplacian(Z, Z, 1) @ coef, atol=1000 * np.finfo(dtype).eps)


@given(n=st.integers(1, 400), k=st.integers(1, 5), transpose=st.booleans())
@example(n=2100, k=3, transpose=False)
@example(n=2100, k=1, transpose=True)
def test_thin_triangles(n, k, transpose):
    random = np.random.default_rng(n)
    L, B = np.tril(random.standard_normal((n, n))) / n + np.eye(n) * 5, random.random((k, n))
    stored, rows = L + np.triu(np.full((n, n), np.nan), 1), B.copy()
    cpu_thin.solve_lower(stored, rows, transpose, get_backend())
    assert_allclose(rows.T, solve_triangular(L, B.T, lower=True, trans=int(transpose)), atol=1e-12)
    cpu_thin.multiply_lower(stored, rows, transpose, get_backend())
    assert_allclose(rows, B, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale, is_expanded", [(3.0, True), (0.3, False)])
def test_gaussian_products_keep_their_digits(scale, is_expanded, dtype):
    random, backend = np.random.default_rng(0), get_backend()
    Z, coef = 1e3 + random.standard_normal((300, 7)), random.standard_normal((300, 2))
    X = np.vstack([Z[:50] + 0.01, Z[:50] + np.geomspace(0.1, 1e30, 50)[:, None]])
    K = np.exp(-cdist(X, Z, "sqeuclidean") / (2 * scale**2))
    tiles = backend.radial(Z, np.full(7, 1 / scale), "gaussian", dtype)
    assert (tiles._expanded is not None) == is_expanded
    for columns in (coef, coef[:, :1]):
        assert_allclose(tiles.times(X, columns), K @ columns, atol=100 * np.finfo(dtype).eps)
    assert_error_sums(tiles.block(X, 3), K, 2, backend, dtype)


@pytest.mark.parametrize("n, ridge", [(200, 1.0), (600, 1.0), (600, 1e-11)])
def test_many_rows_are_solved_as_stably_as_by_substitution(n, ridge):
    random = np.random.default_rng(0)
    x, new = np.linspace(0, 30, n)[:, None], random.uniform(0, 30, (520, 1))
    L, B = np.linalg.cholesky(rbf_kernel(x) + ridge * np.eye(n)), rbf_kernel(new, x)
    found = get_backend().solve_lower(L + np.triu(np.full((n, n), np.nan), 1), B.copy())
    assert_allclose(found @ L.T, B, rtol=0, atol=1e-14)


def test_the_factor_of_a_short_kernel_has_no_subnormal_numbers():
    backend, x = get_backend(), np.arange(400.0)[:, None]
    A = rbf_kernel(x, gamma=2) + 0.1 * np.eye(400)
    L = A.astype(np.float32)
    assert backend.cholesky(L)
    inverse = backend.invert_lower(L)
    assert_allclose(inverse.T @ inverse, np.linalg.inv(A), atol=1e-6)
    for matrix in (L, inverse):
        assert np.abs(matrix[np.tril_indices(400)]).min() ** 2 > np.finfo(np.float32).tiny


def test_the_ends_of_a_long_shuffle_are_those_of_the_whole():
    count = 500_000
    first, last = Shuffle(count, 3).first(5000), Shuffle(count, 3).last(5000)
    whole = Shuffle(count, 3).whole
    assert_array_equal(np.sort(whole), np.arange(count))
    assert_array_equal(np.r_[first, last], np.r_[whole[:5000], whole[-5000:]])
    assert_allclose([first[:2000].mean(), last.mean()], count / 2, rtol=0.05)


def test_a_run_of_ids_is_counted_like_any_others():
    listed = np.random.default_rng(0).integers(5000, size=4000)
    counts = ListedSplit(listed).test_counts(np.arange(700, 3000))
    assert_array_equal(counts, np.bincount(listed)[700:3000])


def test_copies_are_found_among_many_rows(device):
    X = np.random.default_rng(0).random((300_000, 3))

    def labels():
        return label_copies(ArrayDataset(X, X[:, :1], np.ones(len(X))), get_backend(device))

    assert labels() is None
    X[-500:] = X[:500]
    assert_array_equal(labels(), np.r_[: len(X) - 500, :500])


@pytest.mark.parametrize("intercept", [False, True])
def test_a_split_whitening_gives_the_fit_of_the_whole_one(intercept, device, monkeypatch):
    X, y = sine_data(3000, d=5)
    monkeypatch.setattr(features, "_LEAST_WORK_TO_SPLIT", 0)
    options = {"reg": 1e-8, "centers": X[:300], "fit_intercept": intercept, "device": device}
    model, chosen, for_reg = (
        SpectralRegressor(RBF(3), **options),
        [],
        features.CenterFeatures.for_reg,
    )

    def recorded(*arguments):
        chosen.append(for_reg(*arguments))
        return chosen[-1]

    monkeypatch.setattr(features.CenterFeatures, "for_reg", recorded)
    found = model.fit(X, y).predict(X[-100:])
    assert 0 < chosen[-1].n_late < 300
    monkeypatch.setattr(features.CenterFeatures, "for_reg", lambda self, *_: self)
    assert_allclose(found, model.fit(X, y).predict(X[-100:]), atol=1e-5)


@pytest.fixture
def low_rank_factors(shrink, monkeypatch):
    """A thousand rows are many. Gives the list of the low-rank factors that were made."""
    shrink(EIGH_ROWS=100, REFINED_ROWS=100, LOW_RANK_ROWS=700, COARSE_ROWS=100)
    made, make = [], cholesky.LowRankFactor

    def recorded(*arguments):
        made.append(make(*arguments))
        return made[-1]

    monkeypatch.setattr(cholesky, "LowRankFactor", recorded)
    return made


@pytest.mark.parametrize(
    "scale, alpha, is_smooth", [(1.0, 0.1, True), (2.0, 1e-6, True), (0.1, 0.1, False)]
)
def test_a_factor_of_low_rank_gives_the_exact_fit(
    scale, alpha, is_smooth, device, low_rank_factors
):
    (X, y), w = sine_data(900, d=2), np.linspace(0.5, 1.5, 900)
    Y = np.c_[y, X[:, 0] + 1e3]
    model = SpectralRegressor(RBF(scale), reg=alpha / 900, device=device).fit(X, Y, w)
    assert bool(low_rank_factors) == is_smooth
    K, ones = rbf_kernel(X, gamma=0.5 / scale**2), np.ones((900, 1))
    system = np.block([[K + np.diag(alpha / w), ones], [ones.T, 0]])
    coef = np.linalg.solve(system, np.r_[Y - Y[0], np.zeros((1, 2))])[:-1]
    assert_allclose(model.predict(X), Y - coef * (alpha / w)[:, None], atol=1e-6, rtol=0)
    held_out = coef[:, 0] / np.linalg.inv(system).diagonal()[:-1]
    errors = np.abs((y - model.held_out_predictions_[:, 0]) / held_out - 1)
    assert np.median(errors) < 0.01
    assert np.quantile(errors, 0.99) < 0.2


def test_a_search_on_factors_of_low_rank_finds_as_good_a_model(low_rank_factors, shrink):
    X, y = sine_data(1000, d=2)
    new, truth = sine_data(2000, noise=0, seed=1)
    error = np.std(SpectralRegressor().fit(X, y).predict(new) - truth)
    assert len(low_rank_factors) > 5
    shrink(REFINED_ROWS=1000)
    assert error < 1.05 * np.std(SpectralRegressor().fit(X, y).predict(new) - truth)
