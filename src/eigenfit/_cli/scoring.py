"""Predictions together with their uncertainty, from one pass of the kernel over the rows."""

from typing import Any

import numpy as np

from eigenfit._common import Array


def n_targets(regressor: Any) -> int:
    return regressor._residual_sizes_.shape[1]


def alone(regressor: Any, X: Any) -> Array:
    """The predictions, of shape (n, n_targets, 1)."""
    return _finite(regressor.predict(X)).reshape(len(X), -1, 1)


def with_intervals(regressor: Any, X: Any, coverage: float) -> Array:
    """The prediction and its interval's two ends, of shape (n, n_targets, 3)."""
    ends = regressor.predict_interval(X, coverage=coverage).reshape(len(X), -1, 2)
    # An interval is centred on its prediction, which only infinite ends do not give away.
    centred = np.isfinite(ends).all()
    predicted = (ends / 2).sum(axis=2, keepdims=True) if centred else alone(regressor, X)
    return np.concatenate([predicted, ends], axis=2)


def with_probabilities(classifier: Any, X: Any) -> tuple[Array, Array]:
    """The predicted classes (n,), and all classes' probabilities (n, n_classes)."""
    shares = _finite(classifier.predict_proba(X))
    tied = np.count_nonzero(shares == shares.max(axis=1, keepdims=True)) > len(shares)
    return classifier.predict(X) if tied else classifier.classes_[shares.argmax(axis=1)], shares


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError(
            "The model overflows on some rows. Look for values far outside those in training."
        )
    return values
