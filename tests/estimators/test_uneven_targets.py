"""Targets that are constant over much of the table, where a sample of rows can mislead."""

import numpy as np
from oracles import rmse

from eigenfit import AutoRegressor, GPRegressor, SpectralClassifier


def gated(n, gate, seed):
    """X, the mean of y, and y. Below the gate y is zero, and above it noisy."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 4))
    mean = 3 * np.maximum(X[:, 0] - gate, 0)
    return X, mean, mean + (X[:, 0] > gate) * random.normal(size=n)


def test_patches_without_the_rare_class_do_not_set_the_length_scale():
    random = np.random.default_rng(1)
    X = random.normal(size=(30_000, 4))
    rare = random.random(len(X)) < 1 / (1 + np.exp(8 - 2 * X[:, 0] - X[:, 1]))
    model = SpectralClassifier(class_weight="balanced").fit(X[:4000], rare[:4000])
    assert model.predict(X[4000:])[rare[4000:]].mean() > 0.8


def test_auto_does_not_interpolate_the_loud_rows():
    X, mean, y = gated(4000, 1, seed=1)
    model = AutoRegressor().fit(X[:1500], y[:1500])
    assert min(member.reg_ for member in model.estimators_) * 1500 > 5e-4
    assert rmse(model.predict(X[1500:]), mean[1500:]) < 0.12  # The noise is 0.4.


def test_a_process_starts_again_where_its_first_rows_had_no_noise():
    X, _, y = gated(2700, 2, seed=0)
    model = GPRegressor(likelihood="gaussian").fit(X[:700], y[:700])
    white_noise = -350 * np.log(2 * np.pi * np.e * y[:700].var())
    assert model.log_marginal_likelihood_value_ > white_noise
