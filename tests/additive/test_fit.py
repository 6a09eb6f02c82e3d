"""Additive fits against linear models, known truths and true refits."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.utils import compute_class_weight
from sklearn.utils.estimator_checks import parametrize_with_checks

from eigenfit import AdditiveClassifier, AdditiveRegressor, theory
from eigenfit._additive import fitting, learning


def rmse(a, b):
    return float(np.sqrt(np.mean((a - b) ** 2)))


def table(n, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.uniform(-2, 2, (n, 4)), columns=["a", "b", "c", "noise"])
    X["kind"] = random.choice(["Red", "Green", "Blue"], n)
    truth = np.sin(2 * X["a"]) + 0.5 * X["b"] * X["c"] + (X["kind"] == "Red")
    return X, truth, truth + random.normal(0, 0.2, n)


X, TRUTH, Y = table(500)
NEW, NEW_TRUTH, NEW_Y = table(1000, 1)


@pytest.fixture(scope="module")
def model():
    return AdditiveRegressor().fit(X, Y)


@pytest.mark.usefixtures("short_fit")
@parametrize_with_checks([AdditiveRegressor(interactions=0), AdditiveClassifier(interactions=0)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_terms_are_found_and_the_error_is_stated(model):
    assert set(model.terms_[:3]) == {"a", ("b", "c"), "kind"}
    assert "noise" not in model.terms_
    assert rmse(model.predict(NEW), NEW_TRUTH) < 0.08
    assert model.validation_error_ == pytest.approx(rmse(model.predict(NEW), NEW_Y), rel=0.1)


def test_the_tables_alone_give_the_predictions(model):
    from scipy.interpolate import RegularGridInterpolator

    total = np.full(len(NEW), model.intercept_)
    for term in model.terms_:
        effects, names = model.effects(term), [term] if isinstance(term, str) else list(term)
        assert effects["rows"].sum() == pytest.approx(len(X))
        assert effects["rows"] @ effects["effect"] == pytest.approx(0, abs=1e-9)
        assert (
            (effects["lower"] <= effects["effect"]) & (effects["effect"] <= effects["upper"])
        ).all()
        rows = NEW[names].copy()
        for frame in (effects, rows) if "kind" in names else ():
            frame["kind"] = frame["kind"].map({"Red": 0, "Green": 1, "Blue": 2})
        knots = [np.unique(effects[name]) for name in names]
        grid = effects.sort_values(names)["effect"].to_numpy().reshape([len(k) for k in knots])
        inside = np.clip(rows.to_numpy(float), [k[0] for k in knots], [k[-1] for k in knots])
        total += RegularGridInterpolator(knots, grid)(inside)
    np.testing.assert_allclose(total, model.predict(NEW), atol=1e-9)


def test_explain_gives_the_shapley_values_against_the_training_rows(model):
    from itertools import permutations

    row, names = NEW.iloc[0], list(X)
    worth = {}

    def value(known):
        if known not in worth:
            worth[known] = model.predict(X.assign(**{name: row[name] for name in known})).mean()
        return worth[known]

    expected = np.zeros(len(names))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(model._predictor_), "_warn_if_unusual", lambda *_: None)
        for order in permutations(names):
            for i, name in enumerate(order):
                gain = value(frozenset(order[: i + 1])) - value(frozenset(order[:i]))
                expected[names.index(name)] += gain / 120
    np.testing.assert_allclose(
        model.explain(NEW[:1])[0], [*expected, value(frozenset())], atol=1e-9
    )


@pytest.mark.parametrize("likelihood", ["gaussian", "student", "gamma", "lognormal", "tweedie"])
def test_each_likelihood_predicts_the_mean_and_explains_it(likelihood):
    y = np.random.default_rng(0).gamma(20, np.exp(0.3 * TRUTH) / 20)
    fitted = AdditiveRegressor(likelihood=likelihood).fit(X, y)
    assert fitted.likelihood_ == likelihood
    assert rmse(fitted.predict(NEW), np.exp(0.3 * NEW_TRUTH)) < 0.13
    np.testing.assert_allclose(fitted.explain(NEW).sum(axis=1), fitted.predict(NEW), atol=1e-9)


@pytest.mark.parametrize("kind", ["counts", "classes"])
def test_strong_effects_and_their_errors_are_those_of_a_glm(kind):
    random, n = np.random.default_rng(0), 6000
    rows = pd.DataFrame({"flag": random.integers(0, 2, n), "level": random.choice(list("abc"), n)})
    link = 0.7 * rows["flag"] + rows["level"].map({"a": -1, "b": 0, "c": 0.8})
    dummies, years = pd.get_dummies(rows, drop_first=True, dtype=float), random.uniform(0.5, 2, n)
    if kind == "counts":
        y = random.poisson(years * np.exp(link)) / years
        ours = AdditiveRegressor(likelihood="poisson", interactions=0).fit(rows, y, years)
        glm = PoissonRegressor(alpha=0, solver="newton-cholesky").fit(dummies, y, years)
        curvature = years * glm.predict(dummies)
    else:
        y = random.random(n) < expit(link)
        ours = AdditiveClassifier(interactions=0).fit(rows, y)
        glm = LogisticRegression(C=1e9, solver="newton-cholesky").fit(dummies, y)
        curvature = glm.predict_proba(dummies).prod(axis=1)
    flag, level = ours.effects("flag"), ours.effects("level").set_index("level")["effect"]
    differences = [np.diff(flag["effect"])[0], level["b"] - level["a"], level["c"] - level["a"]]
    np.testing.assert_allclose(differences, glm.coef_.ravel(), atol=0.01)
    design = np.c_[dummies, np.ones(n)]
    error = np.linalg.inv(design.T * curvature @ design)[0, 0] ** 0.5
    assert (flag["upper"] - flag["lower"]).sum() == pytest.approx(2 * 1.645 * error, rel=0.02)


def test_levels_and_groups_are_those_of_a_balanced_mixed_model():
    """There REML has a closed form, in the mean squares within and between the groups."""
    random, groups = np.random.default_rng(0), np.repeat(np.arange(40), 6)
    is_treated = groups % 2
    y = random.normal(0, 0.7, 40)[groups] + random.normal(size=240)
    means = y.reshape(40, 6).mean(axis=1)
    shrinkage = 1 - y.reshape(40, 6).var(axis=1, ddof=1).mean() / (6 * means.var(ddof=1))
    fitted = AdditiveRegressor().fit(pd.DataFrame({"site": pd.Categorical(groups)}), y)
    effects = fitted.effects("site").set_index("site")["effect"].sort_index()
    np.testing.assert_allclose(effects, shrinkage * (means - y.mean()), atol=0.01)

    rows = pd.DataFrame({"treated": is_treated})
    fitted = AdditiveRegressor().fit(rows, y + 3 * is_treated, groups=groups)
    _, low, high = fitted.contrast(rows.assign(treated=1), rows.assign(treated=0))
    error = np.sqrt(means.reshape(20, 2).var(axis=0, ddof=1).sum() / 20)
    assert (high + low) / 2 == pytest.approx(
        3 + np.diff(means.reshape(20, 2).mean(axis=0))[0], abs=0.01
    )
    assert high - low == pytest.approx(2 * 1.645 * error, rel=0.05)


def test_a_listing_of_counts_is_the_same_as_its_rows():
    counts = pd.DataFrame({"dose": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [70, 30, 40, 60]})
    rows = counts.loc[counts.index.repeat(counts["n"])]
    listed = AdditiveClassifier().fit(counts[["dose"]], counts["y"], counts["n"])
    repeated = AdditiveClassifier().fit(rows[["dose"]], rows["y"])
    np.testing.assert_allclose(
        listed.effects("dose"), repeated.effects("dose").assign(rows=2), atol=0.01
    )


@pytest.mark.parametrize("class_weight", [{0: 30}, {1: 7}, "balanced"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_weights_tilt_the_probabilities_by_bayes_rule(class_weight, n_classes):
    rows = X[["a", "kind"]].round(0)  # Equal rows differ in class, as in a table of counts.
    labels = np.digitize(Y, [0.9, 1.5][: n_classes - 1])
    plain, weighted = (
        AdditiveClassifier(class_weight=each, interactions=0).fit(rows, labels)
        for each in (None, class_weight)
    )
    factors = compute_class_weight(class_weight, classes=np.arange(n_classes), y=labels)
    odds = plain.predict_proba(rows) * factors
    np.testing.assert_allclose(
        weighted.predict_proba(rows), odds / odds.sum(axis=1, keepdims=True), atol=0.01
    )


def test_a_few_heavy_rows_do_not_silence_the_others():
    random = np.random.default_rng(0)
    labels, new_labels = (random.logistic(3 * np.sin(2 * rows["a"])) > 0 for rows in (X, NEW))
    fitted = AdditiveClassifier().fit(X, labels, random.lognormal(0, 3, len(X)))
    least = log_loss(new_labels, expit(3 * np.sin(2 * NEW["a"])))
    assert log_loss(new_labels, fitted.predict_proba(NEW)) < least + 0.08


def test_groups_of_unequal_sizes_are_those_of_a_mixed_model():
    """Against generalised least squares on the dense covariance that maximises REML."""
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), random.integers(1, 12, 40))
    rows = pd.DataFrame({"of_site": groups % 2, "of_row": random.integers(0, 2, len(groups))})
    y = random.normal(rows @ [3, 2] + random.normal(0, 1.5, 40)[groups])
    design = np.c_[rows, np.ones(len(y))]

    def least_squares(logs):
        covariance = np.exp(logs[0]) * np.eye(len(y)) + np.exp(logs[1]) * (
            groups[:, None] == groups
        )
        precision = np.linalg.inv(covariance)
        information = design.T @ precision @ design
        coef = np.linalg.solve(information, design.T @ precision @ y)
        volume = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[1]
        errors = np.linalg.inv(information).diagonal() ** 0.5
        return volume + (y - design @ coef) @ precision @ y, coef, errors

    _, coef, errors = least_squares(minimize(lambda logs: least_squares(logs)[0], [0, 0]).x)
    fitted = AdditiveRegressor(likelihood="gaussian", interactions=0).fit(rows, y, groups=groups)
    for j, name in enumerate(rows):
        _, low, high = fitted.contrast(rows.assign(**{name: 1}), rows.assign(**{name: 0}))
        assert (high + low) / 2 == pytest.approx(coef[j], abs=0.05 * errors[j])
        assert high - low == pytest.approx(2 * 1.645 * errors[j], rel=0.05)


def test_bands_and_contrasts_cover_a_confounded_binary_target():
    bands, contrasts = [], []
    for seed in range(16):
        random = np.random.default_rng(seed)
        a = random.normal(size=400).round(1)
        rows = pd.DataFrame({"a": a, "offer": 1 * (random.logistic(a) > 0)})
        y = random.logistic(np.sin(a) + 0.3 * rows["offer"]) > 0
        fitted = AdditiveClassifier(interactions=0).fit(rows, y)
        curve = fitted.effects("a")
        truth = np.sin(curve["a"]) - np.sin(a).mean()
        bands.append(np.mean((curve["lower"] <= truth) & (truth <= curve["upper"])))
        on, off = rows.assign(offer=1), rows.assign(offer=0)
        estimate, low, high = fitted.contrast(on, off)
        contrasts.append(low <= np.mean(expit(np.sin(a) + 0.3) - expit(np.sin(a))) <= high)
    assert estimate == pytest.approx(
        np.mean(fitted.predict_proba(on) - fitted.predict_proba(off), 0)[1]
    )
    assert 0.83 < np.mean(bands) < 0.99
    assert np.mean(contrasts) >= 0.75


def test_many_classes_have_a_table_each():
    labels = np.digitize(Y + np.random.default_rng(0).normal(0, 0.4, len(Y)), [-0.3, 0.8])
    new_labels = np.digitize(NEW_Y + np.random.default_rng(1).normal(0, 0.4, len(NEW)), [-0.3, 0.8])
    fitted = AdditiveClassifier().fit(X, labels)
    loss = log_loss(new_labels, fitted.predict_proba(NEW))
    assert loss < 0.6
    assert fitted.validation_scores_["log_loss"] == pytest.approx(loss, rel=0.2)
    np.testing.assert_allclose(fitted.effects("a").groupby("a")["effect"].sum(), 0, atol=1e-9)
    np.testing.assert_allclose(
        fitted.explain(NEW).sum(axis=2), fitted.decision_function(NEW), atol=1e-9
    )
    assert fitted.contrast(NEW.assign(kind="Red"), NEW).estimate.sum() == pytest.approx(
        0, abs=1e-12
    )


def test_coefficients_outside_the_core_are_fitted_too(model, monkeypatch):
    monkeypatch.setattr(learning, "_CORE_SIZES", (10, 10))
    assert rmse(AdditiveRegressor().fit(X, Y).predict(NEW), model.predict(NEW)) < 0.06


@pytest.mark.parametrize("cv", [KFold(3), TimeSeriesSplit(2), 4])
def test_a_splitter_is_honoured(cv):
    fitted = AdditiveRegressor(cv=cv, interactions=[("b", "c")]).fit(X, Y)
    is_held = ~np.isnan(fitted.held_out_predictions_)
    assert is_held.sum() == (332 if isinstance(cv, TimeSeriesSplit) else 500)
    assert (
        rmse(fitted.predict(X), Y) < rmse(fitted.held_out_predictions_[is_held], Y[is_held]) < 0.27
    )


def test_pairs_are_honoured(model):
    for asked, count in ((0, 0), (3, 3), ([("kind", 0), ("a", "kind")], 1)):
        terms = AdditiveRegressor(interactions=asked).fit(X, Y).terms_
        assert sum(isinstance(term, tuple) for term in terms) == count
    assert list(model.effects(("c", "b")))[:2] == ["c", "b"]
    with pytest.raises(ValueError, match="no pair"):
        model.effects(("a", "noise"))


@pytest.mark.parametrize(
    "interactions", [-1, "all", True, ["a", "b"], [("a", "a")], [("a", "z")], [(0, 9)], 1000]
)
def test_bad_pairs_are_refused(interactions):
    with pytest.raises(ValueError, match="interactions"):
        AdditiveRegressor(interactions=interactions).fit(X, Y)


@pytest.mark.parametrize("route", ["array", "stream", "dask"])
def test_rows_beyond_the_sample_all_count(route, shrink, monkeypatch):
    rows, _, y = table(4000)
    estimator = AdditiveRegressor(interactions=[("b", "c")])
    whole = clone(estimator).fit(rows, y)
    monkeypatch.setattr(fitting, "LEARNING_ROWS", 600)
    shrink(MOST_AUTO_ROWS=800, PILOT_ROWS=300)
    if route == "array":
        estimator.fit(rows, y)
    elif route == "stream":
        estimator.fit_batches([(rows[i : i + 1000], y[i : i + 1000]) for i in range(0, 4000, 1000)])
    else:
        distributed, frames = map(pytest.importorskip, ("distributed", "dask.dataframe"))
        parts = frames.from_pandas(rows.assign(y=y), npartitions=3)
        with distributed.Client(processes=False, n_workers=1, dashboard_address=None):
            estimator.fit(parts[list(rows)], parts["y"])
    assert rmse(estimator.predict(NEW), whole.predict(NEW)) < 0.02
    ours, theirs = (
        each.effects("kind").set_index("kind").sort_index() for each in (estimator, whole)
    )
    np.testing.assert_allclose(ours, theirs, atol=0.005)


def test_the_spectrum_is_that_of_a_kernel_whose_ball_holds_the_fit(model):
    few, many = model.spectrum(X[:40]), model.spectrum(pd.concat([X[:40]] * 30))
    np.testing.assert_allclose(few[0].eigenvalues[:20], many[0].eigenvalues[:20], rtol=1e-6)
    spectrum, norm = few
    effects = model.predict(X[:40]) - model.intercept_
    assert np.mean(effects**2) <= spectrum.eigenvalues[0] * norm**2
    assert theory.capacity(spectrum, 0.1, radius=norm) > 1
    assert 8 < model.spectrum_.effective_dimension(1 / len(X)) < 60
