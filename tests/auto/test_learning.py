"""The parts behind the Auto estimators, against refits, differences and dense formulas."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from scipy.stats import multivariate_normal, norm
from sklearn.gaussian_process.kernels import RBF as DenseRBF
from sklearn.gaussian_process.kernels import Matern as DenseMatern
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics.pairwise import laplacian_kernel

from eigenfit import SpectralRegressor
from eigenfit._auto.blend import blend_weights
from eigenfit._auto.parameters import TableParameters
from eigenfit._auto.recipe import Recipe
from eigenfit._auto.terms import TermShape
from eigenfit._backends import get_backend, gradients
from eigenfit._columns import TableEncoder
from eigenfit._data.rows import Rows
from eigenfit._inference.blocks import BlockSteps
from eigenfit._inference.evidence import Evidence
from eigenfit._inference.likelihoods import Gaussian
from eigenfit._inference.likelihoods.moderated import ModeratedLogistic
from eigenfit._inference.process import Process
from eigenfit._inference.propagation import Cavities, match_sites
from eigenfit._solvers.locality import local_blocks
from eigenfit._solvers.trend import Trend
from eigenfit._tabular.scalings import Standardised, likely_likelihood
from eigenfit._tabular.table import EncodedTable
from eigenfit._tabular.target_map import TargetMap
from eigenfit.kernels import RBF, Laplacian, Matern
from eigenfit.kernels._base import OnColumns
from eigenfit.kernels._mixed import Mixed

N = 48
ROWS = np.arange(N)
DENSE = {
    "laplacian": lambda X: laplacian_kernel(X, gamma=1),
    "gaussian": DenseRBF(0.5**0.5),
    "matern32": DenseMatern(3**0.5, nu=1.5),
}
quick = settings(derandomize=True, deadline=None, max_examples=25)


def sample():
    random = np.random.default_rng(0)
    X = random.normal(size=(N, 3))
    return X, np.sin(X[:, :2]) + 0.3 * random.normal(size=(N, 2)), random.uniform(0.5, 2, N)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("profile", DENSE)
def test_the_mixed_kernel_is_one_on_scaled_indicators(profile, dtype):
    random = np.random.default_rng(0)
    numbers, codes = random.normal(size=(150, 5)) / 3, random.integers(6, size=(150, 2))
    lengths = random.uniform(0.1, 0.6, (2, 6))[[0, 1], codes]
    indicators = [np.eye(6)[codes[:, j]] * lengths[:, [j]] for j in range(2)]
    X = np.hstack([numbers, lengths if profile == "laplacian" else lengths**2, codes])
    expected, coef = DENSE[profile](np.hstack([numbers, *indicators])), numbers[:, :2]
    tiles, tolerance = Mixed(profile, 5)._tiles(X, get_backend(), dtype), 300 * np.finfo(dtype).eps
    np.testing.assert_allclose(tiles.matrix(X[:70]), expected[:70], atol=tolerance)
    np.testing.assert_allclose(tiles.times_symmetric(X, coef), expected @ coef, atol=10 * tolerance)


def test_cavities_are_the_predictions_of_refits():
    X, Y, w = sample()
    process = Process(2 * RBF(1.0), Trend.constant(precision=0.1), Gaussian(), 0.1)
    block = Evidence(process, Rows(X, Y, w, ROWS), get_backend()).held_out()
    K = 2 * DenseRBF(1.0)(X) + 10  # with the prior on the constant
    for i in (0, 17, N - 1):
        rest = np.delete(ROWS, i)
        pulls = np.linalg.solve((K + np.diag(0.1 / w))[np.ix_(rest, rest)], K[rest, i])
        np.testing.assert_allclose(block.mean[i], pulls @ Y[rest], atol=1e-9)
        assert block.variance[i, 0] == pytest.approx(K[i, i] - pulls @ K[rest, i])


def table_parameters(most_columns=192, groups=None):
    """With numbers, a pair that has a contrast, and a category."""
    X, Y, w = sample()
    frame = pd.DataFrame(X).assign(near=X[:, 0] + 0.1 * X[::-1, 1], kind=list("abcd") * (N // 4))
    encoder = TableEncoder("test", coded=True)
    Z = encoder.fit_transform(frame.rename(columns=str), Y, w)
    table, shapes = (
        EncodedTable.of(Z, encoder, 8),
        [TermShape(p, 1, 0.3, 0.5, p == "matern32") for p in DENSE],
    )
    assert table.contrasts.pairs.size
    assert table.n_codes.any()
    recipe = Recipe(tuple(shapes), (BlockSteps(1, N),), most_columns=most_columns)
    scaling = Standardised(Y, w)
    rows = Rows(np.empty((N, 0)), *scaling.standardise(Y, w), ROWS)
    return TableParameters(recipe, table, scaling, rows, groups, get_backend()), rows, Z


@pytest.mark.parametrize(("most_columns", "groups"), [(192, None), (2, None), (192, ROWS // 4)])
def test_the_gradient_is_that_of_the_dense_evidence_of_the_learned_kernel(most_columns, groups):
    parameters, rows, Z = table_parameters(most_columns, groups)
    start, way = np.random.default_rng(2).normal(0, 0.2, (2, len(parameters.widths)))

    def log_evidence(t):
        learned = parameters.learned_kernel(vector := start + t * way)
        K = learned.process.kernel(learned.columns(Z))
        if groups is not None:  # Their term is the rest of the diagonal.
            shared = parameters.process(vector).kernel(parameters.transform(vector, rows[:1]).X)
            K = K + (shared - learned.amplitude) * (groups[:, None] == groups)
        covariance = K + 10 + np.diag(learned.noise / rows.w)
        return multivariate_normal(cov=covariance).logpdf(rows.Y.T).sum()

    evidence = Evidence(parameters.process(start), parameters.transform(start, rows), get_backend())
    expected = (log_evidence(1e-5) - log_evidence(-1e-5)) / 2e-5
    assert parameters.gradient(start, evidence) @ way == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("mean", "variance"), [(0, 1), (-3, 0.5), (1.5, 2)])
@pytest.mark.parametrize("label", [0, 1])
def test_a_logistic_site_nearly_gives_the_moments_of_quadrature(mean, variance, label):
    def moment(n):
        def density(f):
            return f**n * expit(f if label else -f) * norm.pdf(f, mean, variance**0.5)

        return quad(density, -20, 20)[0]

    process = Process(RBF(1.0), Trend.constant(), ModeratedLogistic(), 0.0)
    row = Rows(np.zeros((1, 1)), np.array([[2.0 * label - 1]]), np.ones(1), np.zeros(1))
    site = match_sites(process, row, Cavities(np.array([[mean]]), np.array([[variance]])))[0]
    precision = 1 / variance + site.precision[0, 0]
    centre = moment(1) / moment(0)
    found = (mean / variance + site.natural_mean[0, 0]) / precision
    assert found == pytest.approx(centre, abs=0.12)
    assert 1 / precision == pytest.approx(moment(2) / moment(0) - centre**2, rel=0.2)


def test_counts_and_amounts_are_recognised():
    random = np.random.default_rng(0)
    amounts = random.lognormal(size=500)
    for name, y in {
        "negative_binomial": random.poisson(amounts),
        "gamma": amounts,
        "tweedie": amounts * (random.random(500) < 0.4),
        "gaussian": random.uniform(3, 9, 500),
    }.items():
        assert likely_likelihood(y[:, None], np.ones(500), y.min()) == name
    assert likely_likelihood(amounts[:, None] - 1, np.ones(500), -0.9) == "gaussian"


@quick
@given(st.integers(0, 1000), st.integers(30, 200))
def test_neighbourhoods_divide_the_rows_into_close_ones(seed, size):
    random = np.random.default_rng(seed)
    X, rows = random.uniform(size=(500, 2)), np.arange(50, 500)
    parts = local_blocks(RBF(1.0), X, rows, size, random, get_backend())
    np.testing.assert_array_equal(np.sort(np.concatenate(parts)), rows)
    assert all(0.7 * size < len(part) < 1.3 * size for part in parts)
    assert np.mean([X[part].var(axis=0).sum() for part in parts]) < 0.9 * X.var(axis=0).sum()


def test_the_laplacians_slopes_count_ties_as_zero():
    random = np.random.default_rng(0)
    X, columns = random.integers(3, size=(5, 4)) / 2, random.integers(3, size=(4, 9)) / 2
    pulls = random.normal(size=(5, 9))
    expected = np.einsum("ij,icj->ic", pulls, np.sign(X[:, :, None] - columns))
    found = gradients.Slopes(columns.T, "laplacian", np.float64).sums(pulls, X, columns.T)
    np.testing.assert_allclose(found, -expected, atol=1e-12)


@pytest.mark.parametrize("solver", ["eigh", "cholesky", "iterative"])
def test_a_split_sum_is_a_sum_with_infinite_length_scales(solver):
    X, Y, _ = sample()
    plain = 0.25 * Laplacian([1, np.inf, np.inf]) + 0.75 * Matern([np.inf, 1, 1])
    split = 0.25 * OnColumns(Laplacian(1.0), slice(1)) + 0.75 * OnColumns(Matern(1.0), [1, 2])
    found, expected = (
        SpectralRegressor(kernel, reg=1e-3, solver=solver, tol=1e-10).fit(X, Y)
        for kernel in (split, plain)
    )
    np.testing.assert_allclose(found.predict(X + 0.1), expected.predict(X + 0.1), 1e-6)


@quick
@given(st.integers(0, 1000), st.sampled_from([1e-9, 1, 1e9]))
def test_blend_weights_are_the_mode_of_their_posterior(seed, scale):
    random = np.random.default_rng(seed)
    Y = random.normal(size=(200, 1))
    residuals = random.normal(size=(2, 200, 1)) * random.uniform(0.7, 1.4, (2, 1, 1))

    def loss(v):
        return 100 * np.log(np.mean((v * residuals[0] + (1 - v) * residuals[1]) ** 2))

    best = minimize_scalar(lambda v: loss(v) - np.log(v * (1 - v)), bounds=(0, 1)).x
    found = blend_weights(scale * (Y + residuals), scale * Y, np.ones(200), 200, classes=False)
    np.testing.assert_allclose(found, [best, 1 - best], atol=1e-3)


def test_blend_weights_ignore_the_units_of_each_target():
    random = np.random.default_rng(0)
    Y, w, units = random.normal(size=(100, 2)), np.ones(100), np.array([1, 1e6])
    scores = Y + random.normal(size=(2, 100, 2)) * [[[0.1, 1]], [[1, 0.1]]]
    np.testing.assert_allclose(
        blend_weights(units * scores, units * Y, w, len(w), False), 0.5, atol=0.1
    )


def test_a_member_that_knows_nothing_of_the_classes_is_dropped():
    random = np.random.default_rng(0)
    logits, noise = 2 * random.normal(size=(2, 2000, 3))
    codes = (softmax(logits, axis=1).cumsum(axis=1) < random.random((2000, 1))).sum(axis=1)
    weights = blend_weights(
        np.array([logits, noise]) / 4, 2 * np.eye(3)[codes] - 1, np.ones(2000), 2000, True
    )
    assert weights.tolist() == [1, 0]


def test_a_log_link_is_calibrated_by_a_poisson_regression():
    random = np.random.default_rng(0)
    scores, w = random.normal(size=(500, 1)), random.uniform(1, 2, 500)
    y = random.poisson(3 * np.exp(0.7 * scores[:, 0]))
    plain = TargetMap(unit=np.array([2.0]), power=0.0, limits=np.array([-30, 10]))
    expected = PoissonRegressor(alpha=0, tol=1e-10).fit(scores, y, w).predict(scores)
    found = plain.calibrated(scores, y[:, None], w).back(scores)
    np.testing.assert_allclose(found[:, 0], expected, rtol=1e-5)
