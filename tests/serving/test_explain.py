"""`explain` against Shapley values from their definition."""

import pickle
from itertools import product
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.linear_model import LinearRegression

from eigenfit import AutoRegressor, load, save

TASKS = "numbers", "amounts", "targets", "two", "three"
pytestmark = pytest.mark.filterwarnings("ignore:Most rows are unlike")


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def by_definition(model, background, X):
    """Over all sets of columns and all rows of the background, with the base value last."""
    d, found = X.shape[1], []
    sets = np.array(list(product([False, True], repeat=d)))
    for _, row in X.iterrows():
        mixed = pd.concat([background.assign(**row[chosen]) for chosen in sets])
        worth = scores(model, mixed).reshape(len(sets), len(background), -1).mean(axis=1)
        factors = [
            [(1 if has else -1) / (d * comb(d - 1, chosen.sum() - has)) for has in chosen]
            for chosen in sets
        ]
        found.append(np.column_stack([worth.T @ factors, worth[0]]))
    return np.array(found)


@pytest.mark.parametrize(
    ("form", "task"),
    [("models", "amounts"), ("models", "two"), ("models", "three"), ("small", "numbers")],
)
def test_it_is_close_to_the_definition(form, task, loans, request):
    model, X = request.getfixturevalue(form)[task], loans(4, seed=2)[0]
    used = X.columns.drop("same")
    expected = by_definition(model, loans(300)[0][used], X[used])
    found = model.explain(X).reshape(len(X), -1, 7)
    assert not found[..., 1].any()
    errors = np.delete(found, 1, axis=2) - expected
    assert np.linalg.norm(errors) < 0.05 * np.linalg.norm(expected[..., :-1])


@pytest.mark.usefixtures("short_serving")
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("form", ["models", "small"])
def test_a_row_adds_up_and_depends_on_no_other(form, task, loans, request, tmp_path):
    save(request.getfixturevalue(form)[task], tmp_path / "model")
    model, X = load(tmp_path / "model"), loans(9, seed=2)[0]
    X.loc[0, "town"], X.loc[1, "income"], X.loc[2, "spent"] = "Paris", np.nan, 1e12
    found, expected = model.explain(X), scores(model, X)
    assert found.shape == (*expected.shape, 7)
    assert_allclose(found.sum(axis=-1), expected, rtol=0, atol=1e-8)
    assert not np.ptp(found[..., -1], axis=0).any()
    assert_allclose(model.explain(X[X.columns[::-1]][4:5]), found[4:5], rtol=1e-7, atol=1e-9)
    assert_array_equal(pickle.loads(pickle.dumps(model)).explain(X), found)


@pytest.mark.usefixtures("short_serving")
@pytest.mark.parametrize("task", ["two", "three"])
@pytest.mark.parametrize("form", ["models", "small"])
def test_a_classifiers_reasons_add_up_to_the_logits_of_its_probabilities(
    form, task, loans, request, tmp_path
):
    save(request.getfixturevalue(form)[task], tmp_path / "model")
    model, X = load(tmp_path / "model"), loans(20, seed=3)[0]
    for logits in (model.decision_function(X), model.explain(X).sum(axis=-1)):
        shares = expit(np.outer(logits, [-1, 1])) if task == "two" else softmax(logits, axis=1)
        assert_allclose(shares, model.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("d", [1, 12])
def test_an_additive_model_is_measured_from_the_weighted_mean(d, monkeypatch):
    monkeypatch.setattr("eigenfit._explain.shapley._CHOICE_ROWS", 60)
    random = np.random.default_rng(0)
    X, slopes = random.integers(2, size=(200, d)), random.normal(size=d)
    w = 1 + 5 * X[:, 0]
    model = AutoRegressor(LinearRegression()).fit(X, X @ slopes, sample_weight=w)
    expected = (X[:5] - np.average(X, axis=0, weights=w)) * slopes
    assert_allclose(model.explain(X[:5])[:, :-1], expected, atol=0.02)
    model.fit(X, -X @ slopes, sample_weight=w)
    assert_allclose(model.explain(X[:5])[:, :-1], -expected, atol=0.02)


@pytest.mark.usefixtures("short_serving", "short_descent")
@pytest.mark.parametrize("case", ["best", "wide", "repeats", "clipped"])
def test_the_quick_scores_are_the_models_own(case, loans):
    X, y = loans(120)
    if case == "wide":
        X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 70))).add(y, axis=0)
    if case == "repeats":
        X, y = X.iloc[np.arange(120) % 40], np.random.default_rng(0).normal(size=40).tolist() * 3
    options = {"effort": "best" if case == "best" else "fast", "likelihood": "gaussian"}
    model = AutoRegressor(**options).fit(X, np.maximum(y, 0) if case == "clipped" else y)
    Z, quick = model._predictor_.encoder.transform(X), model._predictor_.function.quick()
    steps = np.where(np.tri(Z.shape[1], dtype=bool), Z[0], Z[1])
    for rows, n_steps in ((Z, 1), (steps, len(steps))):
        expected = model._predictor_.function(rows, model._hardware)
        assert_allclose(quick(rows, n_steps), expected, atol=1e-3)
    if case in ("repeats", "clipped"):
        expected = by_definition(model, X.drop(columns="same"), X.drop(columns="same")[:3])[:, 0]
        errors = np.delete(model.explain(X[:3]), 1, axis=1) - expected
        assert np.linalg.norm(errors) < 0.15 * np.linalg.norm(expected[:, :-1])


def test_a_model_that_uses_no_column():
    model = AutoRegressor().fit(np.ones((5, 2)), np.arange(5.0))
    assert_allclose(model.explain([[1, 2]]), [[0, 0, 2]], atol=1e-9)


def test_a_model_of_the_first_release_says_that_it_cannot():
    model = load(Path(__file__).parents[1] / "models" / "format-1" / "AutoRegressor.eigenfit")
    with pytest.raises(ValueError, match=r"first release.*Fit it again"):
        model.explain(np.full((1, model.n_features_in_), None))
