"""Checks, advice and failures are the same for every estimator, however its rows arrive."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import NEW, laplacian, rbf, sine_data
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process import kernels as theirs
from sklearn.model_selection import cross_val_predict

from eigenfit import (
    AdditiveRegressor,
    AutoClassifier,
    AutoRegressor,
    GPRegressor,
    SparseBasisRegressor,
    SpectralClassifier,
    SpectralRegressor,
    load,
    save,
)
from eigenfit._backends import CpuBackend
from eigenfit._estimators.summary import FitSummary
from eigenfit.kernels import RBF, Laplacian

pytestmark = pytest.mark.usefixtures("short_averaging")

X, y = sine_data(200)
REGRESSORS = pytest.mark.parametrize(
    "model",
    [
        SpectralRegressor(RBF(1.0), centers=30),
        SparseBasisRegressor(),
        GPRegressor("rbf", centers=30),
        AutoRegressor(effort="fast"),
    ],
    ids=lambda model: type(model).__name__,
)


def fit(model, X, y, way, monkeypatch):
    if way == "stream":
        monkeypatch.setattr("eigenfit._thresholds.MOST_COLLECTED_ROWS", 100)
        monkeypatch.setattr("eigenfit._thresholds.MOST_AUTO_ROWS", 100)
    batches = [(X[start : start + 70], y[start : start + 70]) for start in range(0, len(y), 70)]
    return clone(model).fit(X, y) if way == "array" else clone(model).fit_batches(batches)


@pytest.mark.usefixtures("short_fit")
@REGRESSORS
@pytest.mark.parametrize("way", ["array", "batches", "stream"])
@pytest.mark.parametrize("rows, subject", [([9], "One row's"), ([9, 150], "2 rows'")])
def test_the_same_advice_on_every_way_in(model, way, rows, subject, monkeypatch):
    if "likelihood" in model.get_params():
        model = clone(model).set_params(likelihood="gaussian")
    coded = y.copy()
    coded[rows] = -9999
    others = f"between {np.delete(y, rows).min():.6g} and {np.delete(y, rows).max():.6g}"
    with pytest.warns(UserWarning, match=f"{subject} target, -9999, .*{others}") as said:
        fitted = fit(model, X, coded, way, monkeypatch)
    assert [warning.filename for warning in said] == [__file__]
    assert FitSummary.of(fitted).warnings == (str(said[0].message),)


@pytest.mark.parametrize("kind", [AdditiveRegressor, AutoRegressor, GPRegressor])
def test_an_interval_for_known_errors_asks_for_a_fit_first(kind):
    with pytest.raises(NotFittedError):
        kind().predict_interval(X, y_std=0.1)


@pytest.mark.parametrize("model", [GPRegressor("rbf", centers=30), AutoRegressor(effort="fast")])
@pytest.mark.parametrize("way", ["array", "batches", "stream"])
def test_codes_for_missing_targets_are_discounted_on_every_way_in(model, way, monkeypatch):
    X, y = sine_data(2000 if way == "stream" and isinstance(model, GPRegressor) else 200)
    coded = y.copy()
    coded[[9, 150]] = -9999
    fitted = fit(model, X, coded, way, monkeypatch)
    assert np.sqrt(np.mean((fitted.predict(X) - y) ** 2)) < 0.2
    if way != "stream":
        assert fitted.outliers_.tolist() == [9, 150]


@pytest.mark.usefixtures("short_fit")
@REGRESSORS
def test_a_refused_refit_leaves_the_model_whole(model):
    model = clone(model).fit(X, y)
    expected = model.predict_interval(NEW)
    with pytest.raises(ValueError, match="single group"):
        model.fit(np.c_[X, X], y[:, None] * [1, 2], groups=np.zeros(200))
    assert_array_equal(model.predict_interval(NEW), expected)


@REGRESSORS
@pytest.mark.parametrize("form", ["masked", "timedelta", "series", "frame"])
def test_a_missing_target_is_named_by_its_row(model, form):
    durations = np.where(np.arange(200) == 17, np.timedelta64("NaT"), (100 * y).astype("m8[s]"))
    target = {
        "masked": np.ma.masked_array(y, np.arange(200) == 17),
        "timedelta": durations,
        "series": pd.Series(durations),
        "frame": pd.DataFrame({"a": durations, "b": durations}),
    }[form]
    with pytest.raises(ValueError, match=r"y has a missing value.* row 17\."):
        clone(model).fit(X, target)


def test_masked_rows_weights_and_labels_are_refused():
    mask = np.arange(200) == 5
    for data in [
        (np.ma.masked_array(X, np.c_[mask, mask]), y > 0),
        (X, np.ma.masked_array(y > 0, mask)),
        (X, y > 0, np.ma.masked_array(np.ones(200), mask)),
    ]:
        with pytest.raises(ValueError, match=r"missing value.* row 5\."):
            SpectralClassifier().fit(*data)


@pytest.mark.parametrize("model", [SpectralRegressor(), SparseBasisRegressor()], ids=repr)
def test_numbered_columns_in_another_order_are_refused(model, tmp_path):
    frame = pd.DataFrame(X, columns=[2021, 2022])
    save(model.fit(frame, y), tmp_path / "model")
    with pytest.raises(ValueError, match="another order"):
        load(tmp_path / "model").predict(frame[[2022, 2021]])
    assert_array_equal(model.predict(frame.set_axis([2022, 2023], axis=1)), model.predict(X))


@pytest.mark.parametrize(
    "kernel",
    [
        RBF(1.0) + laplacian,
        laplacian + RBF(1.0),
        Laplacian(1.0) + theirs.RBF(1.0),
        theirs.RBF(1.0) + Laplacian(1.0),
    ],
    ids=range(4),
)
def test_a_kernel_adds_to_a_function_or_to_one_of_scikit_learns(kernel):
    def formula(A, B):
        return rbf(A, B) + laplacian(A, B)

    found, expected = (SpectralRegressor(k, reg=1e-3).fit(X, y) for k in (kernel, formula))
    assert_allclose(found.predict(NEW), expected.predict(NEW), atol=1e-8)


def test_a_nested_auto_model_is_saved(tmp_path):
    labels = np.digitize(y, [-0.5, 0.5])[:45]
    model = AutoClassifier(AutoClassifier(SpectralClassifier(RBF(1.0))), cv=2).fit(X[:45], labels)
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict_proba(NEW), model.predict_proba(NEW))


def test_auto_short_of_memory_gives_advice_that_it_can_follow(monkeypatch):
    monkeypatch.setattr(CpuBackend, "free_memory", lambda _: 10**6)
    with pytest.raises(MemoryError, match=r"GB is free\. Free some memory, or fit on a sample"):
        AutoRegressor(effort="fast").fit(*sine_data(3000))


def peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("way", [list, pd.Series])
def test_one_long_group_label_takes_its_own_room(way):
    groups = way(["x" * 100_000] + [str(i % 9) for i in range(199)])
    model = SpectralRegressor(RBF(1.0)).fit(X, y, groups=np.arange(200) % 9)
    assert peak_bytes(lambda: model.fit(X, y, groups=groups)) < 200 * 100_000


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_probabilities_of_many_classes_take_memory_in_proportion():
    model = SpectralClassifier(RBF(1.0), reg=0.01).fit(X, np.arange(200) // 2)
    rows = np.tile(X, (50, 1))
    model.predict_proba(X)
    assert peak_bytes(lambda: model.predict_proba(rows)) < 5 * 8 * len(rows) * 100


@pytest.mark.parametrize(
    "model",
    [SpectralRegressor(RBF(1.0), reg=1e-3, cv=4), SparseBasisRegressor(reg=0.01, cv=4)],
    ids=range(2),
)
def test_held_out_predictions_are_in_the_order_of_the_rows(model):
    w = (np.arange(201) != 3).astype(float)
    found = (
        clone(model).fit(np.insert(X, 3, 9, axis=0), np.insert(y, 3, 9), w).held_out_predictions_
    )
    assert np.isnan(found[3])
    assert_allclose(np.delete(found, 3), cross_val_predict(model, X, y, cv=4), atol=1e-6)


@pytest.mark.parametrize(
    "model", [SpectralClassifier(), AutoClassifier(effort="fast")], ids=range(2)
)
def test_held_out_predictions_of_classes_are_probabilities(model):
    labels = np.digitize(y, [-0.5, 0.5])
    found = clone(model).fit(X, labels).held_out_predictions_
    assert_allclose(found.sum(axis=1), np.ones(200))
    assert 0.8 < np.mean(found.argmax(axis=1) == labels) < 0.97


def test_a_stream_has_no_held_out_predictions_in_order(monkeypatch):
    model = fit(SpectralRegressor(RBF(1.0), centers=30), X, y, "stream", monkeypatch)
    with pytest.raises(AttributeError, match="rows in memory"):
        _ = model.held_out_predictions_
