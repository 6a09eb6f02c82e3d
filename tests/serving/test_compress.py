"""What a compressed model keeps, what it says that it lost, and what it must not hold."""

import copy
import pickle
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from models import make
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

from eigenfit import (
    AutoRegressor,
    GPClassifier,
    GPRegressor,
    SpectralClassifier,
    SpectralRegressor,
    certify,
    compress,
    load,
    report,
    save,
)
from eigenfit._storage import container

TASKS = "numbers", "amounts", "targets", "two", "three"
pytestmark = pytest.mark.usefixtures("short_search", "short_descent", "short_averaging")
lossy = pytest.mark.filterwarnings("ignore:Compression raises")


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def rms(values):
    return np.sqrt(np.mean(values**2, axis=0))


@pytest.mark.parametrize("task", TASKS)
def test_it_keeps_the_predictions_and_knows_how_well(models, small, loans, task):
    X = loans(1000, seed=5)[0]
    full, found = outputs(models[task], X), outputs(small[task], X)
    assert (rms(found - full) < 0.3 * full.std(axis=0)).all()
    said = small[task].compression_
    assert 0.5 < said["deviation"] / rms((found - full).ravel()) < 2
    assert said["full_scores"] == models[task].validation_scores_ and said["made_up"]
    assert small[task].validation_error_ >= models[task].validation_error_
    novelty = small[task].novelty(X)
    assert np.corrcoef(novelty, models[task].novelty(X))[0, 1] > 0.8
    assert np.quantile(novelty, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.07)
    assert small[task].columns_ == models[task].columns_


def test_the_stated_rise_of_the_error_is_that_on_new_rows(models, loans, briefly):
    (X, clean), model = loans(4000, seed=5), models["numbers"]
    y = clean + 0.3 * np.random.default_rng(0).normal(size=len(X))
    with briefly(20), pytest.warns(UserWarning, match="raises the RMSE .* more centres"):
        poor = compress(model, pd.concat([loans(300)[0], X[:1000]]), n_centers=2)
    said = poor.compression_
    assert (said["n_centers"], said["n_rows"], said["made_up"]) == (2, 500, False)
    rise = rms(poor.predict(X) - y) / rms(model.predict(X) - y)
    assert rise > 1.3 and 1 + said["error_increase"] == pytest.approx(rise, rel=0.15)
    low, high = poor.predict_interval(X).T
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.9, abs=0.04)


def test_it_keeps_the_quantiles(models, small, loans):
    (X, clean), levels = loans(500, seed=5), [0.05, 0.5, 0.95]
    full, found = (own["amounts"].predict_quantiles(X, levels) for own in (models, small))
    assert found.min() >= 0
    assert (rms(found - full) < 0.2 * rms(full)).all()
    y = np.exp(clean + 0.3 * np.random.default_rng(0).normal(size=len(X)))[:, None]
    assert (y < found).mean(axis=0) == pytest.approx((y < full).mean(axis=0), abs=0.04)
    assert_allclose(small["amounts"].predict_interval(X), found[:, [0, 2]])


@pytest.mark.parametrize(
    "model",
    [
        SpectralRegressor(),
        GPRegressor("rbf", likelihood="gamma"),
        GPRegressor("rbf", centers="nearest"),
        SpectralClassifier(),
        GPClassifier("rbf"),
    ],
    ids=repr,
)
def test_single_models(model, briefly, tmp_path):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"id": np.arange(300), "same": 2.0, "x": random.uniform(-2, 2, 300)})
    y = np.exp(np.sin(2 * X["x"]) + X["id"] / 200 + 0.3 * random.normal(size=300))
    model.fit(X[::2], y[::2] > 2 if hasattr(model, "predict_proba") else y[::2])
    with briefly(250):
        save(compress(model, n_centers=24), tmp_path / "small")
    small, new = load(tmp_path / "small"), X[1::2]
    full = outputs(model, new)
    assert (rms(outputs(small, new) - full) < 0.12 * full.std(axis=0)).all()
    if hasattr(model, "predict_interval"):
        widths = [np.diff(own.predict_interval(new)).mean() for own in (small, model)]
        assert widths[0] == pytest.approx(widths[1], rel=0.15)


@lossy
def test_it_holds_no_training_row_or_target(briefly, tmp_path):
    random = np.random.default_rng(0)
    X = np.repeat(random.normal(size=(150, 4)), 2, axis=0)
    y = X[:, 0] + np.repeat(random.normal(size=150), 2)
    model = AutoRegressor(effort="fast").fit(X, y)
    assert model._predictor_.function.repeats is not None

    def traces(model):
        """How many of the targets, and of the rows, have all their values in the pickle."""
        content = pickle.dumps(model)

        def holds(value):
            return any(kind(value).tobytes() in content for kind in (np.float32, np.float64))

        rows = [*X[::2], *model._predictor_.encoder.transform(X[::2])]
        return sum(map(holds, y[::2])), sum(all(map(holds, row)) for row in rows)

    assert min(traces(model)) >= 150
    with briefly():
        small = compress(model, n_centers=16)
    assert traces(small) == (0, 0)
    Z = model._predictor_.encoder.transform(X)
    assert (
        np.abs(small._predictor_.explainer.estimates[0].walks.starts[:, None] - Z).max(axis=2).min()
        > 1e-3
    )
    assert not hasattr(small, "held_out_predictions_") and not hasattr(small, "estimators_")
    with pytest.raises(ValueError, match="Report on the full model"):
        report(small, tmp_path / "page.html")


@lossy
def test_a_certificate_stays_with_the_full_model(loans, briefly):
    X, y = loans(200)
    covered = certify(AutoRegressor(effort="fast"), X, y, y_range=(-4, 4)).estimator
    before = pickle.dumps(covered)
    with briefly():
        small = compress(covered, n_centers=8)
    assert pickle.dumps(covered) == before
    assert hasattr(covered, "certificate_") and not hasattr(small, "certificate_")
    assert certify(small, *loans(200, 1), y_range=(-4, 4), prefit=True).bound < 1


@pytest.mark.parametrize("task", TASKS)
def test_the_compiled_loop_is_the_function_that_was_fitted(small, loans, task):
    X, network = loans(50, seed=5)[0], small[task]._predictor_.function
    X.loc[0, "income"], X.loc[1, "town"] = 1e30, "Paris"
    Z = small[task]._predictor_.encoder.transform(X)
    expected = network.outputs(network.layers(network.features.contrasts.beside(Z)))
    assert_allclose(
        network.evaluate(Z), network.in_units(expected), atol=1e-4 * network.evaluate(Z).std()
    )
    assert_allclose(network.evaluate(Z[7:8]), network.evaluate(Z)[7:8], rtol=1e-12)


@lossy
def test_a_few_rows_are_read_as_many_are(loans, briefly):
    X, y = loans(80)
    X = X.drop(columns=["town", "owner"])
    with briefly(20):
        small = compress(AutoRegressor(effort="fast").fit(X, y), n_centers=4)
    expected, whole = small.predict(X), X["age"].notna().idxmax()
    assert small._plain_rows(X[whole : whole + 1]) is not None
    for i in (whole, X["age"].isna().idxmax()):
        row = X[i : i + 1]
        for form in (row, row.to_numpy(), row[row.columns[::-1]], row.astype(object)):
            assert small.predict(form) == pytest.approx(expected[i], abs=1e-6)
    with pytest.raises(ValueError, match="'age'"):
        small.predict(X[:1].assign(age=np.inf))


def test_the_gradients_are_those_of_differences(small, loans):
    network = copy.deepcopy(small["three"]._predictor_.function)
    Z, random = small["three"]._predictor_.encoder.transform(loans(40)[0]), np.random.default_rng(0)
    values, pulls = network.features.contrasts.beside(Z), random.normal(size=(40, 3))
    gradients = network.gradients(values, network.layers(values), pulls)
    for part, gradient in zip(network.parameters, gradients, strict=True):
        step, totals = 1e-3 * gradient / np.linalg.norm(gradient), []
        for factor in (1, -2):
            part += factor * step
            totals.append(np.vdot(pulls, network.outputs(network.layers(values))))
        part += step
        assert totals[0] - totals[1] == pytest.approx(2 * np.vdot(step, gradient), rel=0.02)


@pytest.mark.parametrize("task", ["amounts", "three"])
def test_an_edited_file_is_refused_or_still_answers(small, loans, task, tmp_path):
    X, path = loans(3)[0], tmp_path / "small"
    save(small[task], path)
    assert_array_equal(outputs(load(path), X), outputs(small[task], X))
    tree, tensors, _ = container.read_file(path)
    changes = [lambda a: a[:-1], lambda a: a[..., :-1], lambda a: a[None], lambda a: a + 1000]
    pick, n_refused = random.Random(0).choice, 0
    for name in 2 * [name for name in tensors if ".function." in name or ".explainer." in name]:
        edited = np.ascontiguousarray(pick(changes)(tensors[name]))
        container.write_file(path, tree, tensors | {name: edited})
        try:
            with np.errstate(all="ignore"):
                assert len(load(path).explain(X)) == 3
        except ValueError as error:
            assert "is damaged" in str(error)
            n_refused += 1
    assert n_refused > 30


@lossy
@pytest.mark.parametrize(
    ("X", "y"),
    [
        (np.ones((5, 2)), np.arange(5.0)),
        (np.arange(50.0)[:, None] % 7, np.zeros(50)),
        (pd.DataFrame({"c": list("abc") * 20}), np.tile([0, 1.0, 5], 20)),
    ],
)
def test_degenerate_tables(X, y, briefly, tmp_path):
    model = AutoRegressor(effort="fast").fit(X, y)
    with briefly(600):
        save(compress(model, n_centers=1), tmp_path / "small")
    small = load(tmp_path / "small")
    assert_allclose(small.predict(X), model.predict(X), atol=0.05 * np.ptp(y) + 1e-9)
    assert_allclose(small.explain(X).sum(axis=1), small.predict(X), atol=1e-9)


@lossy
def test_a_model_of_the_first_release_needs_rows(briefly, tmp_path):
    model = load(Path(make.HERE, "format-1", "AutoRegressor.eigenfit"))
    with pytest.raises(ValueError, match="kept no rows"):
        compress(model)
    X = make.table(110)[0]
    with briefly(200):
        save(compress(model, X, n_centers=32), tmp_path / "small")
    small = load(tmp_path / "small")
    assert rms(small.predict(X) - model.predict(X)) < 0.2 * model.predict(X).std()
    assert np.isfinite(small.predict_quantiles(X, [0.1, 0.9])).all()


def test_mistakes(models, small, loans):
    X, y = loans(20)
    for call, message in [
        (lambda: compress(Ridge()), "got a Ridge"),
        (lambda: compress(small["two"]), "compressed already"),
        (lambda: compress(models["two"], n_centers=0), "n_centers"),
        (lambda: compress(models["two"], n_centers=10**6), "at most 4,096"),
        (lambda: compress(models["two"], X.drop(columns="age")), "no column 'age'"),
        (lambda: compress(SpectralRegressor("precomputed").fit(np.eye(20), y)), "precomputed"),
        (lambda: compress(SpectralRegressor().fit([[1.0]], [3.0])), "5 different rows"),
        (lambda: small["numbers"].fit(X, y), "Fit the full model"),
        (lambda: small["numbers"].fit_batches([(X, y)]), "Fit the full model"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(NotFittedError):
        compress(AutoRegressor())
