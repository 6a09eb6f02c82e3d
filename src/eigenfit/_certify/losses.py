"""The loss of each row, from 0 to 1, and the words for its mean."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from eigenfit._certify.certificate import rounded_up
from eigenfit._common import Array
from eigenfit._options import option

Limits = tuple[float, float]

BRIER_SCORE = "The Brier score is half the squared distance of the probabilities from the truth."


def errors(predicted: Array, y: Any) -> Array:
    truth = np.asarray(y).reshape(len(predicted), -1)
    return (predicted.reshape(truth.shape) != truth).any(axis=1).astype(np.float64)


def squared_errors(predicted: Array, y: Any, limits: Limits) -> Array:
    truth = np.asarray(y, dtype=np.float64).reshape(len(predicted), -1)
    misses = np.abs(predicted.reshape(truth.shape) - truth) / (limits[1] - limits[0])
    return (np.fmin(misses, 1) ** 2).mean(axis=1)  # fmin gives a prediction of NaN the worst loss.


def brier_scores(probabilities: Array, classes: Array, y: Any) -> Array:
    """Each row's Brier score. A class that the model lacks has the probability 0."""
    truth = np.asarray(y).reshape(-1, 1) == classes
    return np.fmin((((probabilities - truth) ** 2).sum(axis=1) + ~truth.any(axis=1)) / 2, 1)


def squared_error_text(bound: float, limits: Limits) -> str:
    width = limits[1] - limits[0]
    return (
        f"The loss is the squared error as a share of {width:g}², capped at 1; so predictions "
        f"clipped to y_range have an RMSE of at most {rounded_up(width * np.sqrt(bound))}."
    )


def range_assumption(limits: Limits) -> str:
    return f"y is known beforehand to lie between {limits[0]:g} and {limits[1]:g}"


def checked_limits(y: Any, y_range: Any) -> Limits:
    if y_range is None:
        raise ValueError(
            "No bound holds for an unbounded loss. For regression pass y_range=(low, high): "
            "limits on y that are known without looking at the data."
        )
    limits = np.asarray(y_range)
    valid = limits.shape == (2,) and limits.dtype.kind in "iuf" and np.isfinite(limits).all()
    if not (valid and limits[0] < limits[1]):
        raise ValueError(
            f"{option('y_range')} must be two finite numbers, low then high; got {y_range!r}."
        )
    low, high = map(float, limits)
    y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    if y.min() < low or y.max() > high:
        raise ValueError(
            f"y runs from {y.min():g} to {y.max():g}, outside y_range=({low:g}, {high:g}). Give "
            "limits that hold for every possible row."
        )
    return low, high
