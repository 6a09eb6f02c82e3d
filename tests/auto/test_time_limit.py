"""`time_limit`, on a clock that counts the rows that are fitted. No test depends on real time."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from eigenfit import AutoClassifier, AutoRegressor, _deadline
from eigenfit._auto import estimators, procedure, timed

pytestmark = pytest.mark.usefixtures("short_fit")

ROWS_PER_SECOND = {"fast": 100, "default": 25, "best": 5}


@pytest.fixture
def clock(monkeypatch):
    """Time passes in small steps before the members are learnt, as the rates above say."""

    class Clock:
        now = 0.0
        slowness = 1.0

        def __init__(self):
            self.fits = []

    def learn(fit, training, *others):
        clock.fits.append((training.data.n_rows, fit._effort))
        for _ in range(100):
            clock.now += clock.slowness * training.data.n_rows / ROWS_PER_SECOND[fit._effort] / 100
            fit._backend.map(abs, [0])
        return learn_members(fit, training, *others)

    clock, learn_members = Clock(), procedure.AutoFit._learn_members
    monkeypatch.setattr(procedure.AutoFit, "_learn_members", learn)
    monkeypatch.setattr(timed, "_FIRST_ROWS", 100)
    for module in (_deadline, estimators, timed):
        monkeypatch.setattr(module, "monotonic", lambda: clock.now)
    return clock


def table(n=600):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(n, 2)), columns=["a", "b"])
    return X, np.sin(X["a"].to_numpy()) + 0.2 * random.normal(size=n)


def test_with_time_to_spare_the_model_is_that_of_no_limit(clock):
    X, y = table(300)
    found = AutoRegressor(likelihood="gaussian", time_limit=100).fit(X, y)
    assert clock.fits == [(100, "fast"), (300, "fast"), (300, "default")]
    expected = AutoRegressor(likelihood="gaussian").fit(X, y)
    np.testing.assert_array_equal(found.predict(X), expected.predict(X))


@pytest.mark.parametrize(
    ("limit", "said"), [(1.1, "100 of the 600"), (4, "100 of the 600"), (20, "600 of the 600")]
)
def test_the_last_fit_to_finish_stands(clock, limit, said):
    X, y = table()
    with pytest.warns(UserWarning, match=f"allowed a fit of {said} rows with effort='fast'"):
        model = AutoRegressor(likelihood="gaussian", time_limit=limit).fit(X, y)
    assert clock.now <= 1.05 * limit
    assert np.std(model.predict(X) - y) < 0.3


def test_a_sample_has_every_class_and_names_outliers_by_their_place_in_the_table(clock):
    X, y = table()
    labels = np.r_[["rare"], np.where(y[1:] > 0, "high", "low")]
    with pytest.warns(UserWarning, match="allowed a fit"):
        model = AutoClassifier(time_limit=1.2).fit(X, labels)
    assert model.predict_proba(X).shape == (600, 3)
    y[::20] = 1000 + np.arange(30)
    with pytest.warns(UserWarning, match="time_limit"):
        outliers = AutoRegressor(time_limit=3).fit(X, y).outliers_
    assert len(outliers)
    assert (outliers % 20 == 0).all()


def test_a_stream_is_sampled_too(clock):
    X, y = table()
    batches = [(X[start : start + 200], y[start : start + 200]) for start in (0, 200, 400)]
    with pytest.warns(UserWarning, match="100 of the 600"):
        AutoRegressor(likelihood="gaussian", time_limit=1.1).fit_batches(batches)


def test_listed_splits_need_all_rows_and_an_overrun_says_what_was_needed(clock):
    X, y = table(300)
    model = AutoRegressor(likelihood="gaussian", time_limit=1, cv=list(KFold(3).split(X)))
    with pytest.warns(UserWarning, match="time_limit") as caught:
        model.fit(X, y)
    assert "the smallest fit needed 3.0 s" in str(caught[0].message)


def test_a_stream_that_cannot_be_read_in_time_is_refused(clock):
    class Slow:
        def __iter__(self):
            for _ in range(1000):
                clock.now += 1
                yield table(10)

    with pytest.raises(ValueError, match="reading the rows once takes longer"):
        AutoRegressor(time_limit=2.5).fit_batches(Slow())
    assert clock.now == 3


@pytest.mark.parametrize("limit", [0, 0.01, -1, np.nan, "60", True])
def test_a_limit_that_no_fit_can_meet_is_refused_at_once(limit):
    with pytest.raises(ValueError, match=r"needs about 0\.5"):
        AutoRegressor(time_limit=limit).fit(*table())


def test_a_given_estimator_cannot_be_limited():
    with pytest.raises(ValueError, match="Leave out one of the two"):
        AutoRegressor(Ridge(), time_limit=10).fit(*table())
