import numpy as np
import oracles
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import ExpSineSquared
from sklearn.metrics import pairwise
from sklearn.metrics.pairwise import rbf_kernel

from eigenfit import SpectralRegressor, kernels
from eigenfit._backends import CpuBackend
from eigenfit.kernels import RBF, Kernel, Laplacian, Linear, Matern, Polynomial, Sigmoid

RADIAL = [
    (RBF, oracles.rbf, {}),
    (Laplacian, oracles.laplacian, {}),
    *[(Matern, oracles.matern, {"nu": nu}) for nu in (0.5, 1.5, 2.5)],
]


@pytest.mark.parametrize(("kind", "formula", "options"), RADIAL)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
@given(
    shape=st.tuples(st.integers(1, 150), st.integers(1, 600), st.integers(1, 45)),
    k=st.sampled_from([1, 3, 15]),
    per_column=st.booleans(),
)
def test_tiles_equal_numpy(kind, formula, options, dtype, tolerance, shape, k, per_column):
    n, m, d = shape
    random = np.random.default_rng(shape)
    X, Z, coef = (random.standard_normal(size) for size in ((n, d), (m, d), (m, k)))
    X[0] = Z[0]  # zero distance, where dot products cancel
    scale = np.sqrt(d) * random.uniform(0.5, 2, d if per_column else None)
    tiles = kind(scale, **options)._tiles(Z, CpuBackend(), dtype)
    expected = formula(X, Z, scale, **options)
    assert_allclose(tiles.matrix(X), expected, atol=tolerance)
    assert_allclose(tiles.times(X, coef), expected @ coef, atol=30 * tolerance)


def test_the_exponential_is_accurate_over_its_whole_range():
    distances = np.concatenate([[0], np.geomspace(1e-9, 200, 5000)])[:, None]
    assert_allclose(Laplacian(1)(distances, [[0]]), np.exp(-distances), rtol=1e-13)
    assert (Matern(1e-3)([[1e300], [5.0]], [[0]]) == 0).all()


def test_dot_product_kernels_equal_scikit_learn():
    X, Z = oracles.sine_data(20)[0], oracles.NEW
    assert_allclose(Linear()(X, Z), pairwise.linear_kernel(X, Z))
    assert_allclose(Polynomial()(X, Z), pairwise.polynomial_kernel(X, Z))
    assert_allclose(Polynomial(2, 0.3, 2)(X), pairwise.polynomial_kernel(X, None, 2, 0.3, 2))
    assert_allclose(Sigmoid()(X, Z), pairwise.sigmoid_kernel(X, Z))


def test_sums_and_products():
    X, Z = oracles.sine_data(20)[0], oracles.NEW
    kernel = 2 * RBF(1) * Linear() + Laplacian([1, 2]) + 3
    expected = 2 * oracles.rbf(X, Z) * (X @ Z.T) + oracles.laplacian(X, Z, np.array([1, 2])) + 3
    assert_allclose(kernel(X, Z), expected)


def test_a_sum_searches_the_scale_of_its_automatic_part():
    X, y = oracles.sine_data()
    model = SpectralRegressor(RBF() + Linear()).fit(X, y)
    assert oracles.rmse(model.predict(oracles.NEW), oracles.clean(oracles.NEW)) < 0.1


def test_a_function_and_a_subclass_equal_the_built_in_kernel():
    class Mine(Kernel):
        def __call__(self, X, Z):
            return oracles.rbf(X, Z)

    X, y = oracles.sine_data()
    expected = SpectralRegressor(RBF(1)).fit(X, y).predict(oracles.NEW)
    for kernel in (Mine(), oracles.rbf):
        assert_allclose(SpectralRegressor(kernel).fit(X, y).predict(oracles.NEW), expected, 0, 1e-8)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (RBF(-1), "positive"),
        (RBF([1, 2, 3]), "3 entries"),
        (Matern(nu=1), "nu must be"),
        (Polynomial(degree=1.5), "whole number"),
        (RBF(1) * -1, "positive"),
        ("rfb", "Did you mean 'rbf'"),
        (RBF, "instance"),
        (lambda X, Z: X.sum() * Z.sum(), "one entry for each pair"),
        (lambda X, Z: X[:, :1] * Z[:, 1], "not symmetric"),
        (lambda X, Z: np.full((len(X), len(Z)), np.nan), "NaN"),
    ],
)
def test_a_bad_kernel_is_refused(kernel, message):
    with pytest.raises(ValueError, match=message):
        SpectralRegressor(kernel).fit(*oracles.sine_data())


def test_periodic_is_scikit_learns_in_each_column():
    X = np.random.default_rng(0).normal(size=(20, 2))
    first, second = ExpSineSquared(0.7, 2.0)(X[:, :1]), ExpSineSquared(1.5, 0.3)(X[:, 1:])
    assert_allclose(kernels.Periodic([2.0, 0.3], [0.7, 1.5])(X), first * second, atol=1e-12)
    assert_allclose(kernels.Periodic(2.0, 0.7).on(0)(X + 1e6), first, atol=1e-8)
    with pytest.raises(ValueError, match="period='auto' is settled by a fit"):
        kernels.Periodic(length_scale=1)(X)


def test_tanimoto_is_the_jaccard_similarity_of_bits():
    bits = np.random.default_rng(0).random((20, 9)) < 0.3
    bits[:2] = False
    expected = 1 - cdist(bits, bits, "jaccard")
    assert_allclose(kernels.Tanimoto()(bits), expected)
    assert_allclose(kernels.Tanimoto()(sparse.csr_matrix(bits), bits), expected)
    assert kernels.Tanimoto()([[2, 1, 0]], [[1, 1, 3]]) == pytest.approx(3 / (5 + 11 - 3))


def test_additive_and_kernels_on_columns_are_their_sums(device):
    X = np.random.default_rng(0).normal(size=(40, 3))
    terms = [rbf_kernel(X[:, [j]], gamma=0.5 / (j + 1) ** 2) for j in range(3)]
    assert_allclose(kernels.Additive(kernels.RBF([1, 2, 3]))(X), sum(terms))
    frame, y = pd.DataFrame(X, columns=list("abc")), X[:, 0] ** 2
    kernel = kernels.RBF(1).on("a") + 2 * kernels.Additive(kernels.RBF([3, 2])).on(["c", "b"])
    model = SpectralRegressor(kernel, reg=0.01, fit_intercept=False, device=device).fit(frame, y)
    K = terms[0] + 2 * (terms[1] + terms[2])
    assert_allclose(model.predict(frame), K @ np.linalg.solve(K + 0.4 * np.eye(40), y), atol=1e-9)


def test_sums_and_multiples_predict_without_forming_a_tile(monkeypatch):
    X = np.random.default_rng(0).normal(size=(40, 3))
    kernel = 2 * kernels.RBF(1) + (kernels.Laplacian(2).on([1]) + kernels.Periodic(2, 1)) * 3 + 1
    model = SpectralRegressor(kernel, reg=0.01).fit(X, X[:, 0])
    expected = kernel(X, X) @ model.dual_coef_ + model.intercept_
    monkeypatch.setattr("eigenfit._backends.numba_tiles.fill", None)
    assert_allclose(model.predict(X), expected)
