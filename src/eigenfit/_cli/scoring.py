"""Predictions together with their uncertainty, from one pass of the kernel over the rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from eigenfit._cli.terminal import note
from eigenfit._common import Array
from eigenfit._estimators.noisy_regression import NoisyRegression
from eigenfit._estimators.quality import positive_class
from eigenfit._estimators.summary import FitSummary
from eigenfit._estimators.table_model import TableRegressor, predictor_of
from eigenfit._text import shown
from eigenfit._uncertainty.quantiles import Quantiles
from eigenfit._uncertainty.row_variances import NewRows


def without_uncertainty(regressor: Any, X: Any) -> Array:
    """The predictions, of shape (n, n_targets, 1)."""
    return _finite(regressor.predict(X)).reshape(len(X), -1, 1)


class Precisions(NamedTuple):
    """The columns of a file that say how precise each row's target is, if any do."""

    weight: str | None = None
    y_std: str | None = None

    @property
    def columns(self) -> list[str]:
        return [name for name in self if name]

    def beside(self, predict: Any, X: Any, frame: pd.DataFrame, n_targets: int) -> Array:
        """The predictions and the further values of ``predict(X, new_rows)``, side by side.

        A row without a weight above 0, or without a known error, counts as a typical one.
        """
        cells = np.full((len(X), 2), np.nan)
        for j, name in enumerate(self):
            cells[:, j] = frame[name].to_numpy(np.float64, na_value=np.nan) if name else np.nan
        kinds, parts = (cells[:, 0] > 0) + 2 * (cells[:, 1] >= 0), []
        for kind in np.unique(kinds).tolist():
            w, y_std = np.hsplit(cells[rows := kinds == kind], 2)
            new = NewRows(
                w if kind & 1 else None, y_std.repeat(n_targets, 1) ** 2 if kind & 2 else None
            )
            predicted, more = predict(X if rows.all() else X[rows], *[new] * bool(kind))
            parts.append(np.concatenate([_finite(predicted)[..., None], more], axis=2))
        return np.concatenate(parts)[np.argsort(np.argsort(kinds, kind="stable"))]


def with_intervals(
    regressor: Any, X: Any, coverage: float, precisions: Precisions, frame: pd.DataFrame
) -> Array:
    """The prediction and its interval's two ends, of shape (n, n_targets, 3)."""
    fit = FitSummary.of(regressor)
    predict: Any = fit.predict_with_interval
    return precisions.beside(lambda X, *new: predict(X, coverage, *new), X, frame, fit.n_targets)


def with_quantiles(
    regressor: Any, X: Any, levels: Sequence[float], precisions: Precisions, frame: pd.DataFrame
) -> Array:
    """The prediction and its quantiles, of shape (n, n_targets, 1 + n_levels)."""
    fit = FitSummary.of(regressor)
    predict: Any = fit.predict_with_quantiles
    return precisions.beside(lambda X, *new: predict(X, levels, *new), X, frame, fit.n_targets)


def takes_precisions(model: Any) -> bool:
    """A model of a table from before release 0.3 has not learnt how they bear on its errors."""
    if not isinstance(model, TableRegressor):
        return isinstance(model, NoisyRegression)
    calibration = predictor_of(model).calibration
    return isinstance(calibration, Quantiles) and calibration.given is not None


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
