"""Any mix of shapes, types, weights and options gives the dense answer or a clear refusal."""

import re

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit

from eigenfit import SpectralClassifier, SpectralRegressor
from eigenfit.kernels import Laplacian, Matern

pytestmark = pytest.mark.usefixtures("short_averaging")

REMEDY = re.compile(r"\b(Use|Leave|Give|needs|number of (folds|splits)|at least)\b")
KERNELS = {
    "laplacian": (Laplacian(2), lambda X, Z: oracles.laplacian(X, Z, 2)),
    "matern": (Matern(1, nu=0.5), lambda X, Z: oracles.matern(X, Z, 1, 0.5)),
    "function": (oracles.laplacian, oracles.laplacian),
}
OPTIONS = st.fixed_dictionaries(
    {"filter": st.sampled_from(["tikhonov"] * 4 + sorted(oracles.FILTERS))},
    optional={
        "selection": st.sampled_from(["loo", "cv", "gcv", "evidence", "lepskii", "eric"]),
        "solver": st.sampled_from(["eigh", "cholesky", "iterative"]),
        "centers": st.sampled_from(["all", 1, 7, 1000]),
        "cv": st.sampled_from([2, TimeSeriesSplit(2)]),
        "fit_intercept": st.just(False),
        "per_target": st.just(True),
    },
)


@st.composite
def tables(draw):
    m, d, k = draw(st.integers(1, 45)), draw(st.sampled_from([1, 3, 35])), draw(st.integers(1, 3))
    random = np.random.default_rng(draw(st.integers(0, 99)))
    dtype = draw(st.sampled_from([np.float64, np.float32, np.int16]))
    X = (random.standard_normal((m, d)) * (2 if dtype is np.int16 else d**-0.5)).astype(dtype)
    X = X[random.integers(m, size=m)] if draw(st.booleans()) else X
    w = draw(st.sampled_from([np.ones(m), random.uniform(0.1, 5, m), np.arange(1.0, m + 1) % 3]))
    groups = random.integers(4, size=m) if draw(st.integers(0, 4)) == 4 else None
    return X, np.sin(X[:, :1]) + random.standard_normal((m, k)), w, groups


class Tally:
    """Counts the fits that succeed, since refusing them all would also pass every comparison."""

    def __init__(self):
        self.succeeded = {SpectralRegressor: [], SpectralClassifier: []}

    def fit(self, model, *data):
        """The fitted model, or None after a refusal that names a remedy."""
        outcomes = self.succeeded[type(model)]
        try:
            model.fit(*data)
        except ValueError as error:
            assert REMEDY.search(str(error)), error
            outcomes.append(False)
            return None
        outcomes.append(True)
        return model

    def share(self, kind):
        return np.mean(self.succeeded[kind])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_given_regs_give_the_dense_answer():
    compare_with_dense(tally := Tally())
    assert tally.share(SpectralRegressor) > 0.5


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_automatic_options_give_finite_answers():
    check_answers_are_finite(tally := Tally())
    assert tally.share(SpectralRegressor) > 0.5
    assert tally.share(SpectralClassifier) > 0.4  # the smallest tables have one class


@settings(max_examples=400)
@given(tables(), st.sampled_from(sorted(KERNELS)), st.sampled_from([0.004, [0.2, 0.02]]), OPTIONS)
def compare_with_dense(tally, table, name, reg, options):
    X, Y, w, groups = table
    kernel, formula = KERNELS[name]
    model = SpectralRegressor(kernel, reg=reg, tol=1e-12, **options)
    if not tally.fit(model, X, Y, w, groups):
        return
    X, new = X.astype(float), X[::-1].astype(float) + 0.1
    if isinstance(model.centers, int):
        formula = oracles.nystrom_kernel(formula, np.unique(model.centers_.astype(float), axis=0))
    g, matrices = oracles.FILTERS[options["filter"]], (formula(X, X), formula(new, X))
    for j, reg in enumerate(np.broadcast_to(model.reg_, Y.shape[1])):
        expected = oracles.dense_predict(*matrices, Y[:, j], g, reg, w, model.fit_intercept)
        assert_allclose(model.predict(new)[:, j], expected, atol=1e-7)


@settings(max_examples=200)
@given(tables(), st.sampled_from(["rbf", "laplacian", "linear", "polynomial"]), OPTIONS)
def check_answers_are_finite(tally, table, kernel, options):
    X, Y, w, groups = table
    options = {"max_iter": 30, **options}
    if model := tally.fit(SpectralRegressor(kernel, **options), X, Y, w, groups):
        assert np.abs(model.predict(X[w > 0])).max() < 10 * np.abs(Y).max()
        assert not np.isnan(model.predict_interval(X, coverage=0.5)).any()
    labels = np.digitize(Y[:, 0], [0, 1])
    if model := tally.fit(SpectralClassifier(kernel, **options), X, labels, w, groups):
        assert_allclose(model.predict_proba(X).sum(axis=1), 1)
