"""Predictions and error bars on data as people have it: few rows, typos, exposures and groups."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import poisson
from sklearn.base import clone

from eigenfit import (
    AutoClassifier,
    AutoRegressor,
    GPClassifier,
    GPRegressor,
    SpectralClassifier,
    SpectralRegressor,
    compress,
    load,
    save,
)
from eigenfit.kernels import RBF

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
import calibration
from calibration_cases import KINDS, friedman

GP, AUTO = GPRegressor(), AutoRegressor(effort="fast")
BOTH = pytest.mark.parametrize("model", [GP, AUTO], ids=["GP", "Auto"])


def case_of(kind, seed=0):
    return KINDS[kind](np.random.default_rng(seed))


def coverage(model, X, y, **new):
    ends = model.predict_interval(X, **new)
    return np.mean((ends[..., 0] <= y) & (y <= ends[..., 1]), axis=0)


def rmse(predicted, y):
    return np.sqrt(np.mean((predicted - y) ** 2, axis=0))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "kind, family, n_seeds",
    [
        ("few_rows", "GP", 3),
        ("groups", "GP", 1),
        ("near_copies", "GP", 2),
        ("precision_weights", "GP", 1),
        ("two_targets", "GP", 2),
        ("claims", "GP", 1),
        ("two_classes", "GP", 1),
        ("six_groups", "Auto", 5),
        ("near_copies", "Auto", 3),
        ("precision_weights", "Auto", 2),
        ("mostly_zero", "Auto", 2),
        ("uneven_weights", "Auto", 2),
        ("near_copies", "Spectral", 2),
    ],
)
def test_a_part_of_the_calibration_benchmark(kind, family, n_seeds):
    """The limits are wider than the benchmark's, since there are fewer seeds."""
    options = {"effort": "fast"} if family == "Auto" else {}
    figures = calibration.run(kind, family, range(n_seeds), **options)
    assert 0.8 < figures["coverage"] < 0.98
    assert 0.7 < figures["stated"] < 1.4
    assert figures["constant"] < 1.05


@pytest.mark.parametrize("X, y", [([[0.0]], [5.0]), ([[0.0], [1.0], [2.0]], [0.0] * 3)])
def test_a_flat_start_knows_nothing_far_away(X, y):
    mean, deviation = GPRegressor().fit(X, y).predict([[0.0], [100.0]], return_std=True)
    assert mean[0] == pytest.approx(y[0])
    assert deviation[1] > 0.9
    assert deviation[0] < deviation[1] / 5


def test_a_process_recovers_from_one_row():
    X = np.linspace(0, 6, 25)[:, None]
    y, model = 100 * np.sin(X[:, 0]), GPRegressor()
    for i in range(25):
        model.partial_fit(X[i : i + 1], y[i : i + 1])
    assert rmse(model.predict(X + 0.1)[:-1], 100 * np.sin(X[:-1, 0] + 0.1)) < 0.5


def test_partial_fit_learns_again_a_few_times_as_the_rows_multiply():
    random = np.random.default_rng(0)
    X = random.random((1300, 3))
    y = random.normal(np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]) + X[:, 2], 0.1)
    model, kernels = GPRegressor("rbf").fit(X[:10], y[:10]), set()
    for i in range(10, 300, 5):
        kernels.add(repr(model.partial_fit(X[i : i + 5], y[i : i + 5]).kernel_))
    assert 4 <= len(kernels) <= 16
    assert model.noise_ == pytest.approx(0.01, rel=0.35)
    assert 0.85 < coverage(model, X[300:], y[300:]) < 0.95


@BOTH
@pytest.mark.parametrize("n_wrong, size", [(1, 50_000), (15, 60)])
def test_mistakes_are_named_and_cost_little(model, n_wrong, size):
    model = GPRegressor("rbf") if model is GP else model
    random = np.random.default_rng(0)
    X = random.normal(size=(1300, 2))
    truth = 50 + 10 * X[:, 0] + 5 * np.sin(2 * X[:, 1])
    y = random.normal(truth[:300])
    clean = clone(model).fit(X[:300], y)
    y[:n_wrong] += size * random.choice([-1, 1], n_wrong) * random.uniform(0.5, 1, n_wrong)
    dirty = clone(model).fit(X[:300], y)
    assert (len(clean.outliers_), dirty.outliers_.tolist()) == (0, list(range(n_wrong)))
    assert dirty.likelihood_ == "student"
    assert rmse(dirty.predict(X[300:]), truth[300:]) < 1.5 * rmse(
        clean.predict(X[300:]), truth[300:]
    )


@BOTH
def test_a_typo_is_found_among_few_rows(model):
    random = np.random.default_rng(0)
    X = random.normal(size=(25, 2))
    y = random.normal(np.sin(X[:, 0]) + X[:, 1] / 2, 0.2)
    y[3] = 100  # A short length scale can fit this row, and so hide it.
    assert clone(model).fit(X, y).outliers_.tolist() == [3]


@pytest.mark.parametrize("kind, seed, n_wrong", [("one_typo", 0, 1), ("high_outliers", 6, 15)])
def test_mistakes_are_found_where_a_rotated_kernel_can_follow_them(kind, seed, n_wrong):
    case = case_of(kind, [seed, *kind.encode()])
    assert GPRegressor().fit(case.X, case.y).outliers_.tolist() == list(range(n_wrong))


def test_the_gaussian_likelihood_stays_the_exact_process():
    case = case_of("outliers")
    model = GPRegressor("rbf", likelihood="gaussian", trend=None).fit(case.X, case.y)
    K = model.kernel_(case.X) + model.noise_ * np.eye(len(case.y))
    expected = model.kernel_(case.X_new, case.X) @ np.linalg.solve(K, case.y)
    assert_allclose(model.predict(case.X_new), expected, atol=1e-5)
    assert not len(model.outliers_)


@BOTH
@pytest.mark.parametrize("kind", ["lognormal", "claims"])
def test_a_long_tail_is_no_mistake(model, kind):
    case = case_of(kind)
    model = clone(model).fit(case.X, case.y)
    assert not len(model.outliers_)
    assert model.predict(case.X).mean() == pytest.approx(case.y.mean(), rel=0.03)


@BOTH
def test_intervals_follow_noise_that_varies(model):
    case = case_of("varying_noise")
    model = clone(model).fit(case.X, case.y)
    for side, width in ((-1, 0.2), (1, 3.4)):
        rows = side * case.X_new[:, 2] > 1
        assert coverage(model, case.X_new[rows], case.y_new[rows]) > 0.8
        assert np.median(np.diff(model.predict_interval(case.X_new[rows]))) < 0.6 + 1.3 * width


def test_each_target_has_its_own_noise():
    random = np.random.default_rng(1)
    X = random.random((2100, 1))
    Y = random.normal(np.sin(6 * X + [0, 1]), [0.02, 0.5])
    model = GPRegressor().fit(X[:100], Y[:100])
    assert_allclose(np.sqrt(model.noise_), [0.02, 0.5], rtol=0.2)
    assert_allclose(coverage(model, X[100:], Y[100:]), 0.9, atol=0.07)


def test_unlike_outputs_are_as_good_as_alone():
    X = np.random.default_rng(0).random((540, 3))
    Y = np.column_stack([np.sin(9 * X[:, :2]), X[:, 2]])
    together = rmse(GPRegressor(noise=0).fit(X[:40], Y[:40]).predict(X[40:]), Y[40:])
    alone = [rmse(GPRegressor(noise=0).fit(X[:40], y[:40]).predict(X[40:]), y[40:]) for y in Y.T]
    assert (together < 2 * np.array(alone) + 1e-6).all()


@BOTH
def test_known_errors_set_each_rows_interval(model):
    case = case_of("known_errors")
    model, errors = clone(model).fit(case.X, case.y, **case.fit), case.new["y_std"]
    for rows in (errors < 0.2, errors > 0.5):
        assert 0.82 < coverage(model, case.X_new[rows], case.y_new[rows], y_std=errors[rows]) < 0.97
    assert 0.84 < coverage(model, case.X_new, case.y_new) < 0.96


def test_known_errors_give_the_textbook_posterior():
    case, kernel = case_of("known_errors"), 2 * RBF(1.0)
    model = GPRegressor(kernel, noise=0.01, trend=None).fit(case.X, case.y, **case.fit)
    K = kernel(case.X) + np.diag(0.01 + case.fit["y_std"] ** 2)
    cross = kernel(case.X_new, case.X)
    mean, deviation = model.predict(case.X_new, return_std=True)
    assert_allclose(mean, cross @ np.linalg.solve(K, case.y), atol=1e-6)
    assert_allclose(deviation**2, 2 - (cross * np.linalg.solve(K, cross.T).T).sum(1), atol=1e-6)


@BOTH
def test_totals_balance_in_any_unit_of_exposure(model):
    case, rates = case_of("rates"), []
    X, y, years = case.X[:250], case.y[:250], case.fit["sample_weight"][:250]
    for unit in (1, 0.01):
        fitted = clone(model).set_params(likelihood="poisson").fit(X, y / unit, unit * years)
        rates.append(unit * fitted.predict(X))
        assert rates[-1] @ years == pytest.approx(y @ years, rel=0.005)
    assert_allclose(*rates, rtol=0.02)
    # A new row's interval is that of the counts in its own exposure.
    for exposure in (1.0, 10.0):
        ends = fitted.predict_interval(X[:50], sample_weight=unit * exposure) * unit * exposure
        expected = poisson.ppf([0.05, 0.95], rates[-1][:50, None] * exposure)
        assert np.diff(ends).mean() == pytest.approx(np.diff(expected).mean(), rel=0.45)


def test_rare_claims_balance_and_are_scored_by_the_deviance():
    random, n = np.random.default_rng(3), 1200
    X = pd.DataFrame({"age": random.integers(1, 7, n), "area": random.choice(list("ABC"), n)})
    X["value"], years = random.lognormal(0.4, 0.6, n), random.uniform(0.003, 1, n)
    claims = random.poisson(0.2 * years * np.exp(-0.3 * (X.age - 3.5)))
    model = clone(AUTO).fit(X, claims / years, sample_weight=years)
    scores = model.validation_scores_
    assert model.likelihood_ in ("poisson", "negative_binomial")
    assert model.predict(X) @ years == pytest.approx(claims.sum(), rel=0.02)
    assert scores["deviance"] < scores["baseline_deviance"]
    assert scores["observed_over_predicted"] == pytest.approx(1, abs=0.1)


def test_whole_amounts_are_fitted_as_those_with_cents():
    case = case_of("claims")
    cents = case.y + (case.y > 0) * np.random.default_rng(0).uniform(-0.5, 0.5, len(case.y))
    whole, exact = (clone(AUTO).fit(case.X, y) for y in (case.y, cents))
    assert whole.likelihood_ == exact.likelihood_ == "tweedie"
    assert_allclose(whole.predict(case.X), exact.predict(case.X), rtol=0.02)


@pytest.mark.parametrize("model", [GPRegressor("rbf", likelihood="negative_binomial"), AUTO])
def test_counts_may_be_overdispersed(model):
    case = case_of("dispersed_counts")
    model = clone(model).fit(case.X[:250], case.y[:250])
    assert model.likelihood_ == "negative_binomial"
    assert 0.86 < coverage(model, case.X_new, case.y_new) < 0.97


def test_a_region_of_zeros_is_predicted_near_zero():
    random = np.random.default_rng(0)
    hour = random.uniform(0, 24, (200, 1))
    y = np.maximum(0, np.sin((hour[:, 0] - 6) * np.pi / 12)) * random.gamma(10, 10, 200)
    model = GPRegressor(likelihood="tweedie").fit(hour, y)
    assert model.predict([[0.5], [3.0], [23.0]]).max() < 1
    assert model.score(hour, y) > 0.7


def test_groups_are_a_random_effect():
    """With the kernel given, the fit is generalised least squares with a block for each group."""
    case = case_of("groups")
    model = GPRegressor("rbf", likelihood="gaussian", trend=None).fit(case.X, case.y, **case.fit)
    labels, effect = case.fit["groups"], model._group_variance_[0]
    K = model.kernel_(case.X) + effect * (labels[:, None] == labels) + model.noise_ * np.eye(300)
    expected = model.kernel_(case.X_new, case.X) @ np.linalg.solve(K, case.y)
    assert_allclose(model.predict(case.X_new), expected, atol=1e-4)
    assert 0.5 < effect < 2


@pytest.mark.filterwarnings("ignore:Most rows are unlike")
@pytest.mark.parametrize("model", [GP, AUTO, SpectralRegressor()], ids=["GP", "Auto", "Spectral"])
@pytest.mark.parametrize("start", [11, 31])
def test_intervals_widen_beyond_the_data(model, start):
    random = np.random.default_rng(0)
    X, far = random.uniform(0, 10, (300, 2)), random.uniform([start, 0], [start + 4, 10], (500, 2))
    model = clone(model).fit(X, random.normal(3 * X[:, 0]))
    assert coverage(model, far, random.normal(3 * far[:, 0])) > 0.8
    assert np.diff(model.predict_interval(X)).mean() < 4


@pytest.mark.parametrize(
    "model", [SpectralClassifier(), GPClassifier("rbf"), AutoClassifier(effort="fast")]
)
def test_sets_hold_the_class_as_often_as_asked(model):
    case = case_of("four_classes")
    model, rows = clone(model).fit(case.X, case.y), np.arange(len(case.y_new))
    small, large = (model.predict_set(case.X_new, coverage=share) for share in (0.7, 0.95))
    assert small.dtype == bool
    assert (small <= large).all()
    assert small[rows, case.y_new].mean() == pytest.approx(0.7, abs=0.08)
    assert large[rows, case.y_new].mean() == pytest.approx(0.95, abs=0.04)
    assert small.sum(axis=1).mean() < 2
    assert model.predict_set(case.X_new[:3], coverage=0.9999).all()


@pytest.mark.filterwarnings("ignore:Compression raises")
@pytest.mark.usefixtures("short_serving")
def test_a_compressed_model_keeps_its_sets_and_ties(tmp_path):
    random = np.random.default_rng(0)
    X = random.random((1500, 5))
    labels = random.logistic(friedman(X) - 14, 2) > 0
    amounts = np.where(X[:, 0] < 0.5, 0, random.normal(5, 1, 1500))
    for model, y in ((AutoClassifier(effort="fast"), labels), (clone(AUTO), amounts)):
        save(compress(model.fit(X[:400], y[:400]), n_centers=32), tmp_path / "small")
        small = load(tmp_path / "small")
        if y is labels:
            assert 0.84 < small.predict_set(X[400:])[np.arange(1100), 1 * y[400:]].mean() < 0.96
        else:
            assert coverage(small, X[400:][X[400:, 0] < 0.4], 0.0) > 0.98
