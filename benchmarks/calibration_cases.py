"""Kinds of ordinary data, on which `calibration.py` checks what the estimators say of their errors.

Each is a function from a random generator to a `Case`.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, softmax

NEW_ROWS = 1500
KINDS = {}


@dataclass
class Case:
    """Training rows and new rows. `fit` and `new` are further arguments for each."""

    X: np.ndarray
    y: np.ndarray
    X_new: np.ndarray
    y_new: np.ndarray
    fit: dict = field(default_factory=dict)
    new: dict = field(default_factory=dict)
    has_classes: bool = False


def kind(function):
    KINDS[function.__name__] = function
    return function


def split(X, y, has_classes=False, **per_row):
    """The last rows are the new ones."""
    fit = {name: values[:-NEW_ROWS] for name, values in per_row.items()}
    new = {name: values[-NEW_ROWS:] for name, values in per_row.items()}
    return Case(X[:-NEW_ROWS], y[:-NEW_ROWS], X[-NEW_ROWS:], y[-NEW_ROWS:], fit, new, has_classes)


def uniform(random, n_rows, n_columns):
    return random.random((n_rows + NEW_ROWS, n_columns))


def normal(random, n_rows, n_columns):
    return random.normal(size=(n_rows + NEW_ROWS, n_columns))


def friedman(X):
    waves = 10 * np.sin(np.pi * X[:, 0] * X[:, 1])
    return waves + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]


def gentle(X):
    """Of normal columns. Its deviation is about 1."""
    return 0.8 * X[:, 0] + 0.8 * np.sin(2 * X[:, 1])


def with_noise(random, X, signal, deviation=1.0):
    return split(X, random.normal(signal, deviation))


@kind
def clean(random):
    return with_noise(random, X := uniform(random, 400, 6), friedman(X))


@kind
def clean_line(random):
    return with_noise(random, X := normal(random, 200, 3), X @ [2, -1, 0.5])


@kind
def clean_steps(random):
    X = uniform(random, 300, 3)
    return with_noise(random, X, 3.0 * (X[:, 0] > 0.5) + 2.0 * (X[:, 1] > 0.3), 0.5)


@kind
def few_rows(random):
    return with_noise(random, X := uniform(random, 30, 10), friedman(X))


@kind
def many_columns(random):
    X = normal(random, 150, 30)
    return with_noise(random, X, gentle(X) + X[:, 2:8].sum(axis=1) / 3)


@kind
def pure_noise(random):
    return with_noise(random, X := normal(random, 100, 5), np.zeros(len(X)))


@kind
def no_noise(random):
    X = uniform(random, 50, 3)
    return split(X, np.exp(-8 * ((X - 0.4) ** 2).sum(axis=1)) + X[:, 0] * X[:, 1])


@kind
def one_typo(random):
    case = with_noise(random, X := normal(random, 300, 3), 50 + 10 * gentle(X))
    case.y[0] *= random.choice([10, 100, -1])
    return case


@kind
def outliers(random):
    case = with_noise(random, X := normal(random, 300, 3), gentle(X), 0.15)
    case.y[:15] += random.choice([-1, 1], 15) * random.uniform(4, 15, 15)
    return case


@kind
def high_outliers(random):
    case = with_noise(random, X := normal(random, 300, 3), 20 + gentle(X), 0.15)
    case.y[:15] += random.uniform(5, 15, 15)
    return case


@kind
def heavy_tails(random):
    X = normal(random, 300, 3)
    return split(X, gentle(X) + 0.3 * random.standard_t(4, len(X)))


@kind
def skewed_noise(random):
    X = normal(random, 300, 3)
    return split(X, gentle(X) + random.exponential(0.7, len(X)))


@kind
def varying_noise(random):
    X = normal(random, 300, 3)
    return with_noise(random, X, gentle(X), 0.05 + expit(4 * X[:, 2]))


@kind
def mostly_zero(random):
    X = normal(random, 300, 1)
    return with_noise(random, X, np.zeros(len(X)), 1.0 * (X[:, 0] > 0.5))


@kind
def ratings(random):
    X = normal(random, 300, 3)
    return split(X, np.clip(np.round(random.normal(3.5 + gentle(X), 0.8)), 1, 5))


@kind
def lognormal(random):
    X = normal(random, 400, 3)
    return split(X, random.lognormal(3 + 0.6 * gentle(X), 0.8))


@kind
def waiting_times(random):
    X = normal(random, 400, 3)
    return split(X, random.gamma(2, np.exp(0.6 * gentle(X))))


@kind
def counts(random):
    X = normal(random, 400, 3)
    return split(X, 1.0 * random.poisson(np.exp(0.7 + 0.6 * gentle(X))))


@kind
def dispersed_counts(random):
    X = normal(random, 400, 3)
    return split(X, 1.0 * random.poisson(random.gamma(1.5, np.exp(1 + 0.6 * gentle(X)))))


@kind
def rates(random):
    X = normal(random, 500, 3)
    years = random.uniform(0.1, 3, len(X))
    return split(X, random.poisson(years * np.exp(0.6 * gentle(X))) / years, sample_weight=years)


@kind
def claims(random):
    X = normal(random, 600, 3)
    n_claims = random.poisson(np.exp(-0.7 + 0.6 * gentle(X)))
    return split(X, np.round(random.gamma(2 * n_claims, 500)))


@kind
def known_errors(random):
    X = normal(random, 300, 2)
    errors = random.lognormal(-1.2, 0.8, len(X))
    return split(X, random.normal(gentle(X), np.hypot(errors, 0.1)), y_std=errors)


@kind
def precision_weights(random):
    """Nothing is known of the new rows' weights."""
    X = normal(random, 300, 2)
    errors = random.lognormal(-1.2, 0.6, len(X))
    case = split(X, random.normal(gentle(X), errors), sample_weight=errors**-2)
    case.new = {}
    return case


@kind
def two_targets(random):
    X = normal(random, 150, 3)
    return split(X, random.normal(np.column_stack([gentle(X), np.cos(X[:, 2])]), [0.03, 0.6]))


def grouped(random, n_groups, size):
    """Two columns describe the group. Each new row is of a new group."""
    groups = np.append(np.repeat(range(n_groups), size), n_groups + np.arange(NEW_ROWS))
    traits = normal(random, n_groups, 3)[groups]
    X = np.column_stack([traits[:, :2], random.normal(size=len(groups))])
    return X, 0.5 * X[:, 0] + X[:, 2] + traits[:, 2], groups[:-NEW_ROWS]


@kind
def groups(random):
    X, signal, labels = grouped(random, 30, 10)
    case = with_noise(random, X, signal, 0.2)
    case.fit = {"groups": labels}
    return case


@kind
def six_groups(random):
    X, signal, labels = grouped(random, 6, 50)
    case = with_noise(random, X, signal + X[:, 2], 0.2)
    case.fit = {"groups": labels}
    return case


@kind
def near_copies(random):
    case = with_noise(random, X := normal(random, 60, 4), X[:, 0])
    rows = random.permutation(np.repeat(range(60), random.integers(9, 13)))
    case.X, case.y = random.normal(case.X[rows], 1e-3), case.y[rows]
    return case


def classes(random, X, logits, **per_row):
    shares = softmax(np.column_stack([np.zeros(len(X)), logits]), axis=1).cumsum(axis=1)
    return split(X, (random.random((len(X), 1)) > shares).sum(axis=1), True, **per_row)


@kind
def two_classes(random):
    return classes(random, X := normal(random, 300, 4), 2 * gentle(X))


@kind
def easy_classes(random):
    return classes(random, X := normal(random, 300, 3), 12 * gentle(X))


@kind
def four_classes(random):
    X = normal(random, 300, 4)
    return classes(random, X, 2 * np.column_stack([gentle(X), X[:, 2], -X[:, 0]]))


@kind
def rare_class(random):
    return classes(random, X := normal(random, 600, 4), 1.5 * gentle(X) - 3.5)


@kind
def few_labels(random):
    return classes(random, X := normal(random, 60, 4), 2 * gentle(X))


@kind
def uneven_weights(random):
    """The weights say nothing of a row, so the new rows need none."""
    X = uniform(random, 500, 6)
    weights = random.lognormal(0, 2, len(X))
    case = classes(random, X, friedman(X) - 14, sample_weight=weights / weights.mean())
    case.new = {}
    return case


@kind
def grouped_classes(random):
    X, signal, labels = grouped(random, 40, 8)
    case = classes(random, X, 1.5 * signal)
    case.fit = {"groups": labels}
    return case
