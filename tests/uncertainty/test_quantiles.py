"""AutoRegressor's quantiles and intervals, against the distributions that made the data."""

import pickle
from dataclasses import fields, is_dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_pinball_loss

from eigenfit import AutoRegressor, load, save
from eigenfit._storage.container import read_file, write_file
from eigenfit._uncertainty.ramps import Scoring

LEVELS = np.array([0.05, 0.5, 0.95])
X, NEW = np.split(np.random.default_rng(0).uniform(-1, 1, (6000, 3)), [2000])
LAWS = {
    "normal": lambda X: stats.norm(X[:, 0], 0.3),
    "uneven": lambda X: stats.norm(X[:, 0], np.exp(X[:, 1])),
    "skewed": lambda X: stats.expon(X[:, 0], 1),
    "amounts": lambda X: stats.gamma(1.5, scale=3 + 2 * X[:, 0]),
    "counts": lambda X: stats.poisson(2.2 + 2 * X[:, 0]),
    "shares": lambda X: stats.beta(3 + 2 * X[:, 0], 3 - 2 * X[:, 0]),
}


def fitted(X, y, **given):
    """A line is close to the mean in all these laws, and quick to fit."""
    return AutoRegressor(LinearRegression()).fit(X, y, **given)


def hits(y, found):
    """The shares of targets below each quantile, without and with ties."""
    return (y[:, None] < found).mean(axis=0), (y[:, None] <= found).mean(axis=0)


@pytest.fixture(scope="module")
def model():
    return AutoRegressor(effort="fast").fit(X[:500], LAWS["amounts"](X[:500]).rvs(random_state=1))


@pytest.mark.parametrize("name", LAWS)
def test_quantiles_are_nearly_as_good_as_the_true_ones(name):
    y, law = LAWS[name](X).rvs(random_state=1), LAWS[name](NEW)
    found, new = fitted(X, y).predict_quantiles(NEW, LEVELS), law.rvs(random_state=2)
    below, up_to = hits(new, found)
    assert (below < LEVELS + 0.03).all()
    assert (up_to > LEVELS - 0.03).all()
    for level, own in zip(LEVELS, found.T, strict=True):
        ours, best = (mean_pinball_loss(new, q, alpha=level) for q in (own, law.ppf(level)))
        assert ours < 1.1 * best
    inside = (found[:, 0] <= new) & (new <= found[:, 2])
    assert min(map(np.mean, np.split(inside[np.argsort(law.mean())], 5))) > 0.84


def test_quantiles_stay_where_the_targets_can_be():
    noise = np.random.default_rng(1).normal(size=len(X))
    for y, low, high in [
        (np.clip(3 + 2 * X[:, 0] + noise, 1, 5), 1, 5),
        (LAWS["shares"](X).rvs(random_state=1), 0, 1),
        (np.maximum(X[:, 0] + noise, 0), 0, np.inf),
    ]:
        found = fitted(X, y).predict_quantiles(NEW, [0.001, 0.999])
        assert found.min() == low
        assert found.max() <= high


@pytest.mark.filterwarnings("ignore:Most rows are unlike")
@given(st.lists(st.floats(1e-9, 1 - 1e-9), min_size=1, max_size=8), st.floats(0.1, 1e4))
def test_quantiles_never_cross_nor_depend_on_their_company(model, levels, stretch):
    rows = stretch * NEW[:20]
    found = model.predict_quantiles(rows, levels)
    assert np.isfinite(found).all()
    assert found.min() >= 0
    assert (np.diff(found[:, np.argsort(levels)]) >= 0).all()
    assert_allclose(model.predict_quantiles(rows[3:4], levels[-1:]), found[3:4, -1:], 1e-6, 1e-9)


def test_an_interval_is_a_pair_of_quantiles(model):
    ends = model.predict_interval(NEW[:50], coverage=0.8)
    assert_allclose(ends, model.predict_quantiles(NEW[:50], [0.1, 0.9]))
    assert (model.predict_interval(NEW[:2], coverage=0.9999) == [0, np.inf]).all()


def test_intervals_widen_away_from_the_rows_in_columns_that_matter():
    rows = X[np.abs(X[:, 0] - X[:, 1]) < 0.3]
    y = rows[:, 0] + rows[:, 1] + 0.05 * np.random.default_rng(1).normal(size=len(rows))
    probes = [[0, 0, 0], [0, 0, 5], [1.5, 1.5, 0], [4, 4, 0], [0.9, -0.9, 0]]
    model = AutoRegressor(effort="fast").fit(rows, y)
    near, idle, beyond, far, between = np.ptp(model.predict_interval(probes), axis=1)
    assert near == pytest.approx(2 * 1.645 * 0.05, rel=0.2)
    assert idle < 1.5 * near
    assert 3 * near < beyond < far
    assert 3 * near < between


def test_the_median_of_a_copy_is_its_known_target():
    rows, y = X[:200], LAWS["skewed"](X[:200]).rvs(random_state=1)
    model = AutoRegressor(effort="fast").fit(np.tile(rows, (2, 1)), np.tile(y, 2))
    assert np.abs(model.predict_quantiles(rows, [0.5])[:, 0] - y).mean() < 0.05


def test_weights_say_which_rows_the_levels_hold_for():
    y = X[:, 0] + np.random.default_rng(1).normal(size=len(X)) * np.tile([3, 1], len(X) // 2)
    model = fitted(X, y, sample_weight=np.tile([1, 1e-3], len(X) // 2))
    assert np.ptp(model.predict_interval(NEW), axis=1).mean() == pytest.approx(9.87, rel=0.08)


def test_weights_that_are_precisions_give_each_new_row_its_own_width():
    y = X[:, 0] + np.random.default_rng(1).normal(size=len(X)) * np.tile([1, 3], len(X) // 2)
    model = fitted(X, y, sample_weight=np.tile([9, 1], len(X) // 2))
    for weight, width in ((9, 3.29), (1, 9.87)):
        ends = model.predict_interval(NEW, sample_weight=weight)
        assert np.ptp(ends, axis=1).mean() == pytest.approx(width, rel=0.1)


def test_each_target_has_its_own_quantiles():
    Y = np.column_stack([LAWS[name](X).rvs(random_state=1) for name in ("uneven", "counts")])
    found = fitted(X, Y * [1e6, 1]).predict_quantiles(NEW[:99], LEVELS)
    assert found.shape == (99, 2, 3)
    assert_allclose(found[:, 0] / 1e6, fitted(X, Y[:, 0]).predict_quantiles(NEW[:99], LEVELS), 1e-4)
    assert found[:, 1].min() == 0


@pytest.mark.parametrize("n", [12, 30, 80])
def test_few_rows_cover_on_average(n):
    covered = []
    for seed in range(12):
        rows = X[seed * n :][:n]
        low, high = (
            fitted(rows, LAWS["skewed"](rows).rvs(random_state=seed)).predict_interval(NEW).T
        )
        law = LAWS["skewed"](NEW)
        covered.append(np.mean(law.cdf(high) - law.cdf(low)))
    assert 0.86 < np.mean(covered) < 0.97


@pytest.mark.parametrize(("n_levels", "effect"), [(1, 0), (2, 0.3), (4, 0), (4, 2)])
@pytest.mark.filterwarnings("ignore:No column of X varies")
def test_left_out_means_do_not_betray_their_targets(n_levels, effect):
    codes = np.arange(400) % n_levels
    y = effect * codes + np.random.default_rng(1).normal(size=400)
    model = AutoRegressor(effort="fast").fit(codes[:, None], y)
    low, high = model.predict_interval(codes[:n_levels, None]).T - effect * codes[:n_levels]
    assert_allclose(stats.norm.cdf(high) - stats.norm.cdf(low), 0.9, atol=0.05)


@pytest.mark.parametrize("value", [-3.0, 0.0, 7.0])
def test_a_constant_target(value):
    model = AutoRegressor(effort="fast").fit(X[:60], np.full(60, value))
    assert_allclose(model.predict_quantiles(3 * NEW[:5], LEVELS), value, atol=1e-9)


@pytest.mark.parametrize("levels", [[], [0, 0.5], [5, 95], [[0.5]], "0.5", [np.nan]])
def test_levels_are_checked(model, levels):
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict_quantiles(NEW, levels)


def test_left_out_values_are_those_of_refits():
    features, y, w = X[:40], X[:40, 0] + NEW[:40, 0], np.ones(40)

    def fit(penalty, rows):
        design = np.column_stack([features, w])
        ridge = np.diag([penalty] * 3 + [0])
        return design, np.linalg.solve(
            design[rows].T @ design[rows] + ridge, y[rows] @ design[rows]
        )

    # This loss picks the last penalty, which is 1.
    coef, left_out = Scoring(features, np.ones(3), w).fit(
        0.0, lambda values: y[:, None] - values, lambda values: 0 * values - np.arange(9)
    )
    design, expected = fit(1, np.arange(40))
    assert_allclose(coef, expected, atol=1e-4)
    assert_allclose(
        left_out, [design[i] @ fit(1, np.arange(40) != i)[1] for i in range(40)], 0, 1e-3
    )


def arrays_in(value):
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, list):
        return [array for part in value for array in arrays_in(part)]
    return [np.asarray(value)]


def test_no_row_or_target_is_kept():
    y = LAWS["uneven"](X).rvs(random_state=1)
    model = fitted(pd.DataFrame(X), y)
    kept = np.concatenate([array.ravel() for array in arrays_in(model._predictor_.calibration)])
    assert not np.isin(y, kept).any()
    # A column's extremes are single cells.
    assert np.isin(model._predictor_.encoder.transform(X), kept).sum(axis=1).max() < X.shape[1]
    assert len(pickle.dumps(model._predictor_.calibration)) < 12_000


def test_the_model_file_keeps_and_checks_them(model, tmp_path):
    save(model, path := tmp_path / "model")
    assert_array_equal(*(own.predict_quantiles(2 * NEW[:9], LEVELS) for own in (model, load(path))))
    tree, tensors, _ = read_file(path)
    names = [name for name in tensors if ".calibration." in name]
    assert len(names) > 10
    for name in names:
        write_file(path, tree, tensors | {name: tensors[name][..., 1:]})
        with pytest.raises(ValueError, match="damaged"):
            load(path)
