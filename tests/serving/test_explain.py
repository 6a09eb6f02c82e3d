"""`explain` against Shapley values from their definition."""

import pickle
from functools import partial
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
from eigenfit._backends import CpuBackend
from eigenfit._backends.mixed_tiles import MixedSums, Steps
from eigenfit._explain.parts import changes_to
from eigenfit._explain.sampling import explain_by_parts
from eigenfit._explain.shapley import Paths, QuickScores, Walks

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


@pytest.mark.usefixtures("small")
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


@pytest.mark.usefixtures("small", "short_serving")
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


@pytest.mark.usefixtures("small", "short_serving")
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


@pytest.mark.usefixtures("short_serving")
@pytest.mark.parametrize("d", [1, 12])
def test_an_additive_model_is_measured_from_the_weighted_mean(d):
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
    exact = partial(model._predictor_.function, hardware=model._hardware)
    assert_allclose(quick(Z), exact(Z), atol=1e-3)
    far = X[:3].copy()
    far.iloc[0, 0], far.iloc[1, -2] = 1e12, 1e-12 if case == "wide" else "Paris"
    encoder = model._predictor_.encoder
    ends, players = encoder.transform(far, warn=False), np.unique(encoder.sources, False, True)[1]
    turns = Walks.of(Z[3:7], players, quick).turns
    paths = Paths(ends, Z[3:7], np.stack([turns, players.max() - turns], axis=1), players)
    is_replaced = paths.turns[:, :, None, players] <= np.arange(players.max())[:, None]
    rows = np.where(is_replaced, paths.starts[:, None, None], ends[:, None, None, None])
    assert_allclose(
        quick.along(paths).ravel(), exact(rows.reshape(-1, Z.shape[1]))[:, 0], atol=1e-3
    )
    if case in ("repeats", "clipped"):
        expected = by_definition(model, X.drop(columns="same"), X.drop(columns="same")[:3])[:, 0]
        errors = np.delete(model.explain(X[:3]), 1, axis=1) - expected
        assert np.linalg.norm(errors) < 0.05 * np.linalg.norm(expected[:, :-1])


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def explained(predict, background, Z):
    """The values (n, d) for a function of plain columns, and their estimated error."""
    explainer, parts = explain_by_parts(predict, background, np.arange(Z.shape[1]), CpuBackend(1))
    return explainer(Z, predict(Z), parts, CpuBackend(1))[:, 0, :-1], explainer.error


def products(background, Z, triples):
    """A sum of products of three columns each, and its Shapley values in closed form."""
    values = np.zeros(Z.shape)
    for triple in triples:
        for i, j, k in (np.roll(triple, shift) for shift in range(3)):
            x, b = Z.T[..., None], background.T
            others = (x[j] * x[k] + b[j] * b[k]) / 3 + (x[j] * b[k] + b[j] * x[k]) / 6
            values[:, i] += ((x[i] - b[i]) * others).mean(axis=1)
    return lambda Z: Z[:, triples].prod(axis=2).sum(axis=1, keepdims=True), values


@pytest.mark.parametrize(("seed", "d", "cost"), [(0, 4, 1e3), (1, 12, 1e4), (2, 30, 1e4)])
def test_the_estimated_error_is_close_to_the_true_one(seed, d, cost):
    random = np.random.default_rng(seed)
    rows = 0.7 + random.uniform(-1, 1, (860, d)) + random.uniform(-0.5, 0.5, (860, 1))
    triples = np.array([random.permutation(d)[:3] for _ in range(d)])
    function, expected = products(rows[:800], rows[800:], triples)
    found, estimated = explained(QuickScores(function, cost), rows[:800], rows[800:])
    assert estimated / 2.5 < relative_error(found, expected) < min(1.3 * estimated, 0.05)


def test_a_rare_value_that_matters_is_not_held_fixed():
    """Only two background rows have the last two columns, so no probe does."""
    rows = np.random.default_rng(0).uniform(0, 2, (1010, 20))
    rows[:, 18:] = np.isin(np.arange(1010), [500, 600, *range(1000, 1010)])[:, None] * 5
    background, Z = rows[:1000], rows[1000:]
    function, _ = products(background, Z, np.array([[0, 1, 2], [3, 4, 19]]))
    predict = QuickScores(lambda Z: function(Z) + Z[:, [18]], 1e4)
    _, (most_walked, _) = explain_by_parts(predict, background, np.arange(20), CpuBackend(1))
    assert_allclose(most_walked(Z), function(Z), atol=1e-9)
    assert_allclose(explained(predict, background, Z)[0][:, 18], 5 - 0.01, rtol=1e-3)


def test_a_rough_map():
    """Hardly two rows are alike, so no few of them can stand for the others."""
    random = np.random.default_rng(0)
    waves, rows = random.normal(size=(2, 12)) * np.geomspace(5, 300, 12), random.random((5040, 2))
    background, Z = rows[:5000], rows[5000:]

    def height(Z):
        return np.cos(Z @ waves).sum(axis=-1, keepdims=True)

    east, north = (
        height(np.where(is_own, Z[:, None], background)).mean(axis=1) for is_own in np.eye(2)
    )
    expected = (height(Z) - height(background).mean() + (east - north) * [1, -1]) / 2
    found, estimated = explained(QuickScores(height, 5e4), background, Z)
    assert max(relative_error(found, expected), estimated) < 0.05


@pytest.fixture(scope="module")
def wide():
    """A model of 60 correlated columns that interact, its training rows and some new ones."""
    random = np.random.default_rng(0)
    causes = random.normal(size=(128, 4))
    X = causes @ random.normal(size=(4, 60)) + 0.5 * random.normal(size=(128, 60))
    y = causes[:, 0] * causes[:, 1] + np.sin(2 * causes[:, 2])
    return AutoRegressor(effort="fast").fit(X[:120], y[:120]), X[:120], X[120:]


def test_sixty_columns_are_close_to_plain_sampling(wide):
    """Each training row starts 25 walks, which leave an error of about 1.5% of their own."""
    (model, background, X), predictor = wide, wide[0]._predictor_
    quick, encode = predictor.quick_decisions(), predictor.encoder.transform
    walks = Walks.of(np.tile(encode(background), (25, 1)), np.arange(60), quick, seed=99)
    expected = changes_to(encode(X), walks, quick, CpuBackend(1)).mean(axis=1)[..., 0]
    assert relative_error(model.explain(X)[:, :-1], expected) < 0.05


def test_an_error_that_is_out_of_reach_is_stated(wide, monkeypatch):
    monkeypatch.setattr("eigenfit._explain.sampling._MOST_WORK", 1e6)
    model, X = pickle.loads(pickle.dumps(wide[0])), wide[2]
    with pytest.warns(UserWarning, match=r"off by about [1-9]\d%"):
        reasons = model.explain(X)
    assert_allclose(reasons.sum(axis=1), model.predict(X), atol=1e-9)


@pytest.mark.usefixtures("short_serving")
def test_fewer_centres_only_steer_the_sampling(models, loans, monkeypatch):
    """The costs are set so that 40 centres pay, as 512 do in a large model."""
    for name, value in (("_FEW_CENTERS", 40), ("STRIP", 0), ("_UPDATE_COST", 0)):
        monkeypatch.setattr(f"eigenfit._auto.quick.{name}", value)
    monkeypatch.setattr("eigenfit._explain.parts._CELL_COST", 1)
    model, X = pickle.loads(pickle.dumps(models["numbers"])), loans(3, seed=2)[0]
    found, used = model.explain(X), X.columns.drop("same")
    assert len(model._explainer_.parts) > len(model._predictor_.quick_decisions().parts)
    expected = by_definition(model, loans(300)[0][used], X[used])[:, 0]
    assert relative_error(np.delete(found, 1, axis=1)[:, :-1], expected[:, :-1]) < 0.05


@pytest.mark.parametrize("profile", ["laplacian", "gaussian", "matern32"])
def test_a_walk_that_passes_far_from_the_centres_keeps_its_digits(profile):
    """The first number depends on both of the first two players, and is huge between them."""
    random = np.random.default_rng(0)
    centers, coef = random.normal(size=(300, 3)), random.normal(size=(300, 2))
    (end, start), turns = random.normal(size=(2, 1, 3)), np.array([[[0, 1, 2, 3], [3, 2, 1, 0]]])
    matrix = None if profile == "laplacian" else np.eye(3) + random.normal(size=(3, 3)) / 4
    sums, players = MixedSums(centers, 3, profile, np.float32, coef, matrix), [[0, 2, 3], [1, 2, 3]]
    far = np.full((2, 1, 1, 1), 1e7)
    found = sums.along(Steps(end, start, turns, np.array(players), np.array([0]), far))[0, 0, 0]
    rows = np.where([[1, 0, 0], [1, 1, 0]], start, end)
    gaps = np.abs((rows if matrix is None else rows @ matrix)[:, None] - centers)
    r = gaps.sum(axis=2) if matrix is None else np.linalg.norm(gaps, axis=2)
    kernel = {"laplacian": np.exp(-r), "gaussian": np.exp(-r * r), "matern32": (1 + r) * np.exp(-r)}
    assert_allclose(found, np.vstack([[0, 0], kernel[profile] @ coef]), atol=1e-4)


def test_a_model_that_uses_no_column():
    model = AutoRegressor().fit(np.ones((5, 2)), np.arange(5.0))
    assert_allclose(model.explain([[1, 2]]), [[0, 0, 2]], atol=1e-9)


def test_a_model_of_the_first_release_says_that_it_cannot():
    model = load(Path(__file__).parents[1] / "models" / "format-1" / "AutoRegressor.eigenfit")
    with pytest.raises(ValueError, match=r"first release.*Fit it again"):
        model.explain(np.full((1, model.n_features_in_), None))
