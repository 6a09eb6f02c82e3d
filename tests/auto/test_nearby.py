"""Auto predicts from the nearest rows where centres would blur the target."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import rough, sine_data
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor

import eigenfit
from eigenfit import AutoRegressor

N_NEW = 1000


@pytest.fixture(autouse=True)
def few_rows_are_many(shrink, short_descent, short_search):
    shrink(FEWEST_NEAREST_ROWS=400, PILOT_ROWS=200, NEIGHBORS=20)
    shrink(MOST_LEARNING_ROWS=600, NEAREST_SAMPLE=1000)


def routes(model):
    return [member.solver_ for member in model.estimators_]


def test_it_stands_alone_on_a_rough_target(tmp_path):
    X, y = rough(N_NEW + 4000)
    frame = pd.DataFrame({"kind": np.resize(["a", "b", "c"], len(y)), "u": X[:, 0], "v": X[:, 1]})
    model = AutoRegressor(effort="fast").fit(frame[N_NEW:], y[N_NEW:])
    assert routes(model) == ["nearest"]
    new, truth = frame[:N_NEW], y[:N_NEW]
    peer = KNeighborsRegressor(5, weights="distance").fit(X[N_NEW:], y[N_NEW:])
    error = rmse(truth, predicted := model.predict(new))
    assert error < 0.9 * rmse(truth, peer.predict(X[:N_NEW]))
    assert model.validation_error_ == pytest.approx(error, rel=0.2)
    low, high = model.predict_interval(new).T
    assert np.mean((low < truth) & (truth < high)) == pytest.approx(0.9, abs=0.05)

    eigenfit.save(model, tmp_path / "model")
    assert_allclose(eigenfit.load(tmp_path / "model").predict(new), predicted)
    eigenfit.report(model, tmp_path / "report.html")
    assert "nearest" in (tmp_path / "report.html").read_text()


def test_its_reasons_are_steered_by_a_cheaper_function_that_is_nearly_the_same():
    X, y = rough(N_NEW + 600)
    model = AutoRegressor(effort="fast").fit(X[N_NEW:], 50 - 20 * y[N_NEW:])
    Z, parts = (
        model._predictor_.encoder.transform(X[:200]),
        model._predictor_.function.quick().parts,
    )
    nearest = max(parts, key=lambda part: part.cost)
    cheaper = nearest.simplify(Z)
    assert "nearest" in routes(model) and cheaper.cost < nearest.cost / 20
    assert rmse(nearest(Z), cheaper(Z)) < 0.1 * nearest(Z).std()


def test_a_narrow_stream_is_gathered_for_it_with_targets_in_any_units(shrink):
    shrink(MOST_AUTO_ROWS=2000)
    X, y = rough(N_NEW + 4000)
    Y = np.c_[y, 5 - 1000 * y]
    batches = list(zip(np.split(X[N_NEW:], 4), np.split(Y[N_NEW:], 4), strict=True))
    model = AutoRegressor(effort="fast").fit_batches(batches)
    assert routes(model) == ["nearest"] and len(model.estimators_[0].centers_) == 4000
    peer = KNeighborsRegressor(5, weights="distance").fit(X[N_NEW:], Y[N_NEW:])
    found, theirs = (
        rmse(Y[:N_NEW], each.predict(X[:N_NEW]), multioutput="raw_values") for each in (model, peer)
    )
    assert (found < 0.9 * theirs).all()


def test_on_fewer_rows_it_joins_the_blend_and_holds_copies_out_together():
    X, y = rough(N_NEW + 600)
    twice = np.tile(np.arange(N_NEW, len(y)), 2)
    model = AutoRegressor(effort="fast").fit(X[twice], y[twice], groups=twice)
    assert "nearest" in routes(model)
    error = rmse(y[:N_NEW], model.predict(X[:N_NEW]))
    assert model.validation_error_ == pytest.approx(error, rel=0.25)


@pytest.mark.parametrize(
    "data, options",
    [(sine_data(450, d=2), {}), (rough(600), {"cv": KFold(2, shuffle=True, random_state=0)})],
    ids=["smooth", "a splitter that it cannot follow"],
)
def test_it_is_left_out(data, options):
    assert "nearest" not in routes(AutoRegressor(effort="fast", **options).fit(*data))
