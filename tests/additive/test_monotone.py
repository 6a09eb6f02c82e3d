"""Constraints hold at any rows, whatever the training rows say."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import isotonic_regression

from eigenfit import AdditiveClassifier, AdditiveRegressor, compress

pytestmark = pytest.mark.filterwarnings("ignore:Most rows are unlike")
GRADES = ["low", "mid", "high", "top"]
START = pd.Timestamp("2020-01-01")


def table(random, n):
    return pd.DataFrame(
        {
            "a": random.normal(size=n),
            "b": np.where(random.random(n) < 0.1, np.nan, random.lognormal(size=n)),
            "grade": pd.Categorical(random.choice(GRADES, n), GRADES, ordered=True),
            "day": START + pd.to_timedelta(random.integers(0, 900, n), unit="D"),
            "city": random.choice(["x", "y", "z"], n),
        }
    )


@pytest.mark.parametrize("seed", range(2))
def test_no_prediction_goes_the_wrong_way(seed):
    random = np.random.default_rng(seed)
    X, new = table(random, 300), table(random, 12)
    b, grade = np.log(X["b"].fillna(1)), X["grade"].cat.codes
    y = np.sin(2 * X["a"]) * (1 + b) + X["a"] * (X["city"] == "x") + (grade == 1) * b
    y += np.sin(X["day"].dt.day_of_year / 58) + random.normal(0, 0.3, 300)
    signs = {name: int(random.choice([-1, 1])) for name in ("a", "b", "grade", "day")}
    pairs = [("a", "b"), ("city", "a"), ("grade", "b"), ("day", "a")]
    if seed % 2:
        model, method = (
            AdditiveClassifier(monotonic_cst=signs, interactions=pairs).fit(X, y > 0),
            "decision_function",
        )
    else:
        model, method = (
            AdditiveRegressor(monotonic_cst=signs, interactions=pairs).fit(X, y),
            "predict",
        )
    grids = {
        "a": np.r_[-1e9, np.linspace(-5, 5, 400), 1e9],
        "b": np.r_[-5, np.geomspace(1e-3, 1e3, 400)],
        "grade": GRADES,
        "day": START + pd.to_timedelta(np.arange(-100, 1100, 3), unit="D"),
    }
    for fitted in (model, compress(model)):
        for name, grid in grids.items():
            rows = new.loc[new.index.repeat(len(grid))].assign(**{name: np.tile(grid, len(new))})
            scores = getattr(fitted, method)(rows).reshape(len(new), -1)
            assert (signs[name] * np.diff(scores) >= 0).all(), name
            assert (signs[name] * np.diff(fitted.effects(name).dropna()["effect"]) >= 0).all()


def test_with_many_rows_it_is_isotonic_regression():
    means, x = np.array([0, 2, 1, 3, 5, 4, 3.5]), np.repeat(np.arange(7), 300)
    y = np.random.default_rng(0).normal(means[x], 0.3)
    model = AdditiveRegressor(monotonic_cst=[1], likelihood="gaussian").fit(x[:, None], y)
    expected = isotonic_regression(y.reshape(7, -1).mean(axis=1)).x
    np.testing.assert_allclose(model.predict(np.arange(7)[:, None]), expected, atol=0.01)


def test_two_ordered_levels_keep_their_order():
    X = pd.DataFrame(
        {"size": pd.Categorical(["big"] * 70 + ["small"] * 30, ["small", "big"], True)}
    )
    y = np.random.default_rng(0).normal(1.0 * (X["size"] == "big"), 0.1)
    rising, falling = (AdditiveRegressor(monotonic_cst={"size": s}).fit(X, y) for s in (1, -1))
    assert np.diff(rising.effects("size")["effect"]) == pytest.approx(1, abs=0.1)
    assert np.diff(falling.effects("size")["effect"]) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("signs", "message"),
    [
        ({"city": 1}, "'city', whose levels have no order"),
        ([0, 0, 0, 0, -1], "'city'"),
        ({"town": 1}, "town"),
        ({"a": 2}, "2 for the column 'a'"),
        ({"a": 1, 0: -1}, "two directions"),
        ([1, 0], "2 values"),
        ("a", "must be a dict"),
    ],
)
def test_what_cannot_be_constrained_is_refused_by_name(signs, message):
    X = table(np.random.default_rng(0), 40)
    with pytest.raises(ValueError, match=message):
        AdditiveRegressor(monotonic_cst=signs).fit(X, X["a"])


def test_many_classes_have_no_direction():
    X = table(np.random.default_rng(0), 40)
    with pytest.raises(ValueError, match=r"'a'.*3 classes"):
        AdditiveClassifier(monotonic_cst={"a": 1}).fit(X, np.arange(40) % 3)
