import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.linear_model import Lasso
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from sklearn.preprocessing import SplineTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from eigenfit import SparseBasisClassifier, SparseBasisRegressor
from eigenfit._selection import l1_entropy

SELECTIONS = pytest.mark.parametrize("selection", ["cv", "eric"])


def problem(m=80, n=8, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(m, n))
    return X, 2 * X[:, 0] - X[:, 1] + 3 + 0.5 * random.normal(size=m)


def lasso(reg, **options):
    return Lasso(reg, tol=1e-12, max_iter=100_000, **options)


@parametrize_with_checks([SparseBasisRegressor(), SparseBasisClassifier()])
@pytest.mark.filterwarnings("ignore:No column of X varies")
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 99), st.sampled_from([3, 20, 90]), st.booleans(), st.floats(0.02, 3))
def test_equals_weighted_lasso(seed, n, intercept, reg):
    X, y = problem(40, n, seed)
    Y = np.column_stack([y, X[:, 2]])
    w = np.random.default_rng(seed).uniform(0.1, 3, 40)
    ours = SparseBasisRegressor(reg=reg, fit_intercept=intercept).fit(X, Y, w)
    theirs = lasso(reg, fit_intercept=intercept).fit(X, Y, w)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-6)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


@pytest.mark.parametrize("seed", range(4))
def test_ties_and_dependent_functions(seed):
    random = np.random.default_rng(seed)
    X = np.hstack([np.eye(4)[random.integers(4, size=40)] for _ in range(3)])
    X, y = np.hstack([X, X[:, :3], -X[:, 5:7]]), random.integers(3, size=40) * 1.0
    ours = SparseBasisRegressor(reg=0.003).fit(X, y)
    assert_allclose(ours.predict(X), lasso(0.003).fit(X, y).predict(X), atol=1e-4)


@pytest.mark.parametrize("n", [8, 70])
@pytest.mark.parametrize("cv", [KFold(4), TimeSeriesSplit(3), GroupKFold(3)])
@pytest.mark.filterwarnings("ignore:The best reg")
def test_scores_are_those_of_refits(cv, n):
    X, y = problem(60, n)
    w, regs = np.linspace(1, 3, 60), [1, 0.2, 0.05]
    groups = np.arange(60) // 6 if isinstance(cv, GroupKFold) else None
    model = SparseBasisRegressor(reg=regs, cv=cv).fit(X, y, w, groups)
    splits = list(cv.split(X, y, groups))
    held = np.concatenate([test for _, test in splits])
    for reg, score in zip(regs, model.path_["score"], strict=True):
        predicted = [lasso(reg).fit(X[a], y[a], w[a]).predict(X[b]) for a, b in splits]
        errors = (np.concatenate(predicted) - y[held]) ** 2
        assert score == pytest.approx(np.average(errors, weights=w[held]), rel=1e-5)
    assert model.reg_ == regs[model.path_["score"].argmin()]


@SELECTIONS
def test_finds_few_functions_among_many(selection):
    X, y = problem(100, 150)
    model = SparseBasisRegressor(selection=selection).fit(X, y)
    assert model.selection_ == selection
    assert_allclose(model.coef_[:2], [2, -1], atol=0.35)
    assert np.count_nonzero(model.coef_) < 50
    assert np.linalg.norm(model.coef_[2:]) < 0.4
    assert model.path_["effective_dimension"][0] == 0


@SELECTIONS
def test_basis_and_intervals(selection):
    random = np.random.default_rng(0)
    X = random.uniform(-2, 2, (4400, 2))
    y = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.1 * random.normal(size=4400)
    basis = SplineTransformer(n_knots=8)
    model = SparseBasisRegressor(basis, selection=selection).fit(X[:400], y[:400])
    assert not hasattr(basis, "bsplines_")
    assert np.std(model.predict(X[400:]) - y[400:]) < 0.11
    low, high = model.predict_interval(X[400:]).T
    assert 0.86 < np.mean((low <= y[400:]) & (y[400:] <= high)) < 0.94


def test_residuals_without_folds_are_leave_one_out():
    X, y = problem(30, 2)
    model = SparseBasisRegressor(reg=0.01, selection="eric").fit(X, y)
    refits = [lasso(0.01 * 30 / 29).fit(np.delete(X, i, 0), np.delete(y, i)) for i in range(30)]
    expected = [abs(y[i] - refit.predict(X[[i]])[0]) for i, refit in enumerate(refits)]
    assert_allclose(model._calibrator_.scores[:, 0], np.sort(expected), atol=1e-7)


def test_entropy_against_its_definition():
    axes, n, radii = np.array([2, 1, 0.3, 0.01]), 6, np.array([0.001, 0.1, 1, 3])

    def entropy(radius, bits):
        small = min(1, np.sqrt(np.log2(1 + n / bits) / bits))
        return (bits - 1) * np.log(2) + np.log(small * axes / radius).clip(0).sum()

    expected = [min(entropy(radius, bits) for bits in range(1, 200)) for radius in radii]
    assert_allclose(l1_entropy(axes, n, radii), expected, rtol=1e-12)


@SELECTIONS
def test_awkward_inputs_give_the_same_model(selection):
    X, y = problem()
    model = SparseBasisRegressor(selection=selection)
    expected = clone(model).fit(X, y).predict(X)

    def same(X_fit, y_fit, w=None, X_new=X, undo=lambda p: p):
        assert_allclose(undo(clone(model).fit(X_fit, y_fit, w).predict(X_new)), expected, atol=1e-5)

    same(X, y + 1e6, undo=lambda p: p - 1e6)
    same(X, y * 1e-6, undo=lambda p: p * 1e6)
    same(X + 1e9, y, X_new=X + 1e9)
    same(X * 1e-8, y, X_new=X * 1e-8)
    same(X.astype(np.float32), y + 1e9, undo=lambda p: p - 1e9)
    same(sparse.csr_matrix(X), y.tolist())
    same(np.vstack([X, X + 1e-13]), np.tile(y, 2))
    same(np.vstack([X, X]), np.append(y + 1, y - 1))
    same(X, y, np.full(80, 1000))
    same(np.vstack([X, 5 * X]), np.append(y, -y), np.repeat([1, 0], 80))


@SELECTIONS
def test_a_huge_column_hides_no_small_one(selection):
    X, y = problem()
    X = np.column_stack([X * [1e5, 1, 1, 1, 1, 1, 1, 1], np.full(80, 0.1)])
    model = SparseBasisRegressor(selection=selection).fit(X, y)
    assert model.coef_[1] == pytest.approx(-1, abs=0.25)
    assert model.coef_[-1] == 0


@SELECTIONS
@pytest.mark.parametrize(("m", "n"), [(2, 2), (3, 9), (40, 5000)])
def test_few_rows_and_constant_targets(selection, m, n):
    X, y = problem(m, n)
    model = SparseBasisRegressor(selection=selection)
    assert np.isfinite(model.fit(X, y).predict(X)).all()
    assert_allclose(model.fit(X, np.full(m, 0.3)).predict(X), 0.3)


def test_one_row_and_constant_columns():
    assert SparseBasisRegressor().fit([[1.0, 2.0]], [5.0]).predict([[0.0, 0.0]]) == 5
    with pytest.warns(UserWarning, match="No column"):
        model = SparseBasisRegressor().fit(np.ones((9, 2)), np.arange(9))
    assert model.predict([[3, 3]]) == pytest.approx(4)


@pytest.mark.parametrize("reg", [0, 1e-300])
def test_no_penalty_is_least_squares(reg):
    X, y = problem()
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(80)]), y)[0]
    assert_allclose(SparseBasisRegressor(reg=reg).fit(X, y).coef_, expected[:-1], atol=1e-8)


def test_warns_at_the_edge_of_a_grid():
    with pytest.warns(UserWarning, match="edge"):
        SparseBasisRegressor(reg=[1, 0.5]).fit(*problem())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"selection": "loo"}, "Use 'cv'"),
        ({"selection": "erik"}, "Did you mean 'eric'"),
        ({"selection": "eric", "cv": 3}, "would ignore cv"),
        ({"reg": -1}, "reg must be"),
        ({"basis": "splines"}, "transformer or a function"),
        ({"basis": lambda X: X[:, 0]}, "shape"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        SparseBasisRegressor(**options).fit(*problem())


@pytest.mark.parametrize("m", [200, 160_000])
def test_batches_equal_one_array(m):
    X, y = problem(m, 3)
    batches = [(X[i::4], y[i::4]) for i in range(4)]
    model = SparseBasisRegressor(np.tanh, reg=0.05).fit_batches(batches)
    assert_allclose(model.coef_, lasso(0.05).fit(np.tanh(X), y).coef_, atol=1e-7)


def test_classifier_is_lasso_on_signs():
    X, codes = load_iris(return_X_y=True)
    y, frame = np.array(["a", "b", "c"])[codes], pd.DataFrame(X, columns=list("pqrs"))
    model = SparseBasisClassifier(reg=0.02, class_weight={"b": 3}).fit(frame, y)
    oracle = lasso(0.02).fit(X, 2 * np.eye(3)[codes] - 1, np.where(y == "b", 3, 1))
    assert_allclose(model.decision_function(frame), oracle.predict(X), atol=1e-6)
    assert_array_equal(model.classes_[model.predict_proba(frame).argmax(1)], model.predict(frame))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("srqp")])


def test_keeps_a_class_of_one():
    X, y = problem()
    labels = np.append("rare", np.where(y[1:] > 3, "high", "low"))
    model = SparseBasisClassifier().fit(X, labels)
    assert model.classes_.tolist() == ["high", "low", "rare"]
    assert model.score(X, labels) > 0.85
