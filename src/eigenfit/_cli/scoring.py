"""Predictions together with their uncertainty, from one pass of the kernel over the rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from eigenfit._cli.terminal import note
from eigenfit._common import Array
from eigenfit._estimators.quality import positive_class
from eigenfit._estimators.summary import FitSummary
from eigenfit._text import shown


def without_uncertainty(regressor: Any, X: Any) -> Array:
    """The predictions, of shape (n, n_targets, 1)."""
    return _finite(regressor.predict(X)).reshape(len(X), -1, 1)


def with_intervals(regressor: Any, X: Any, coverage: float) -> Array:
    """The prediction and its interval's two ends, of shape (n, n_targets, 3)."""
    predict = FitSummary.of(regressor).predict_with_interval
    assert predict is not None
    predicted, ends = predict(X, coverage)
    return np.concatenate([_finite(predicted)[..., None], ends], axis=2)


def with_quantiles(regressor: Any, X: Any, levels: Sequence[float]) -> Array:
    """The prediction and its quantiles, of shape (n, n_targets, 1 + n_levels)."""
    predict = FitSummary.of(regressor).predict_with_quantiles
    assert predict is not None
    predicted, quantiles = predict(X, levels)
    return np.concatenate([_finite(predicted)[..., None], quantiles], axis=2)


class Threshold(NamedTuple):
    """The probability from which the class at `position` is predicted."""

    position: int
    probability: float

    @staticmethod
    def of(model: Any, probability: float | None) -> "Threshold | None":
        """Check ``--threshold``, and say which class it is about."""
        if probability is None:
            return None
        if not is_classifier(model):
            raise ValueError("--threshold is for classes. For a regression, try --quantiles.")
        if np.isnan(probability):
            raise ValueError("--threshold must be a probability, such as 0.2.")
        if (position := positive_class(FitSummary.of(model))) is None:
            raise ValueError(
                f"--threshold is about one class, and the model has {len(model.classes_)}. Name it "
                "with eigenfit fit --positive."
            )
        label = shown(str(model.classes_[position]))
        note(f"Predicting {label} where its probability is at least {probability:g}.")
        return Threshold(position, probability)

    def choose(self, shares: Array) -> Array:
        """Positions (n,) from probabilities (n, n_classes). Below it, the likeliest other class."""
        shares = shares.copy()
        shares[:, self.position] = np.where(shares[:, self.position] >= self.probability, 2, -1)
        return shares.argmax(axis=1)


def with_probabilities(
    classifier: Any, X: Any, threshold: Threshold | None = None
) -> tuple[Array, Array]:
    """The predicted classes (n,), and all classes' probabilities (n, n_classes)."""
    shares = _finite(classifier.predict_proba(X))
    if threshold is not None:
        return classifier.classes_[threshold.choose(shares)], shares
    tied = np.count_nonzero(shares == shares.max(axis=1, keepdims=True)) > len(shares)
    return classifier.predict(X) if tied else classifier.classes_[shares.argmax(axis=1)], shares


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError(
            "The model overflows on some rows. Look for values far outside those in training."
        )
    return values
