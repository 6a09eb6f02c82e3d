"""Intervals, probabilities and class weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import FILTERS, NEW, dense_predict, rbf, sine_data
from scipy.special import softmax
from sklearn.metrics import log_loss

from eigenfit import SpectralClassifier, SpectralRegressor
from eigenfit.kernels import RBF


def test_the_width_is_the_conformal_quantile_of_refits():
    X, y = sine_data(49)
    K, sizes = rbf(X, X), []
    for i in range(49):
        rest = np.arange(49) != i
        blocks = K[rest][:, rest], K[i, rest]
        found = dense_predict(*blocks, y[rest], FILTERS["tikhonov"], 1e-3, total_weight=49)
        sizes.append(abs(y[i] - found))
    model = SpectralRegressor(RBF(1), reg=1e-3).fit(X, y)
    expected = model.predict(NEW)[:, None] + np.array([-1, 1]) * np.sort(sizes)[39]
    widening = np.ptp(model.predict_interval(NEW, coverage=0.8), axis=1) - np.ptp(expected, axis=1)
    assert widening.min() > -1e-8
    assert np.mean(widening < 1e-8) > 0.9  # The others lie beyond the training rows.
    assert_allclose(model.predict_interval(NEW[7:8], coverage=0.8), expected[7:8], atol=1e-8)
    assert np.isinf(model.predict_interval(NEW, coverage=0.99)).all()
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict_interval(NEW, coverage=90)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"centers": 150},
        {"solver": "iterative", "centers": 150},
        {"cv": 3},
        {"filter": "cutoff", "selection": "gcv", "centers": 300},
    ],
)
@pytest.mark.usefixtures("short_search")
def test_intervals_cover_on_every_route(options):
    X, y = sine_data(2000, d=4)
    X_new, y_new = sine_data(5000, d=4, seed=1)
    low, high = SpectralRegressor(**options).fit(X, y).predict_interval(X_new).T
    assert 0.87 < np.mean((low <= y_new) & (y_new <= high)) < 0.935


def noisy_classes(m, n_classes, seed):
    random = np.random.default_rng(seed)
    X = random.uniform(-2, 2, (m, 2))
    logits = np.column_stack([np.ones(m), 3 * np.sin(2 * X[:, 0]) - 1, 2 * X[:, 1]])
    p = softmax(logits[:, :n_classes], axis=1)
    return X, (random.random((m, 1)) > p.cumsum(axis=1)).sum(axis=1), p


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"centers": 80}])
@pytest.mark.usefixtures("short_search")
def test_probabilities_come_close_to_the_true_ones(n_classes, options):
    X, y, _ = noisy_classes(1500, n_classes, 0)
    X_new, y_new, truth = noisy_classes(5000, n_classes, 1)
    model = SpectralClassifier(**options).fit(X, y)
    found = model.predict_proba(X_new)
    assert log_loss(y_new, found) < log_loss(y_new, truth) + 0.03
    assert_array_equal(found.argmax(axis=1), model.predict(X_new))


def test_labels_of_pure_noise_give_no_confidence():
    X, _ = sine_data(300)
    labels = np.random.default_rng(0).random(300) < 0.25
    assert abs(SpectralClassifier().fit(X, labels).predict_proba(NEW)[:, 1] - 0.25).mean() < 0.07


def test_class_weights_are_sample_weights():
    X, y, _ = noisy_classes(200, 3, 0)
    for class_weight, factors in (({1: 5}, np.array([1, 5, 1])), ("balanced", 1 / np.bincount(y))):
        found = SpectralClassifier(class_weight=class_weight).fit(X, y).predict_proba(NEW)
        assert_allclose(found, SpectralClassifier().fit(X, y, factors[y]).predict_proba(NEW), 1e-6)
    with pytest.raises(ValueError, match="classes in y"):
        SpectralClassifier(class_weight={"1": 5}).fit(X, y)


def test_float32_prediction_is_used_only_where_it_is_harmless():
    X, y = sine_data(400, noise=0)
    model, rows = SpectralRegressor().fit(X, y), NEW.astype(np.float32)
    assert_allclose(model.predict(rows), model.predict(rows.astype(float)), atol=1e-9)
