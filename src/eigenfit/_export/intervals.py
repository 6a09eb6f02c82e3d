"""The ends of a regressor's interval, as `predict_interval` gives them."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eigenfit._export.tensor import row_by_row
from eigenfit._uncertainty.conformal import Calibrator, central_levels
from eigenfit._uncertainty.predictive import Predictive
from eigenfit._uncertainty.prototypes import Prototypes
from eigenfit._uncertainty.quantiles import Quantiles

COVERAGE = 0.9
_LEVELS = central_levels(COVERAGE)

#: The lower and the upper ends, each of shape (n, k).
Ends = tuple[Any, Any]


def warn_of_no_interval(cause: str, remedy: str) -> None:
    message = f"The graph has no outputs 'lower' and 'upper', since {cause}. {remedy}."
    warnings.warn(message, UserWarning, stacklevel=2)


def conformal_ends(calibrator: Calibrator, predicted: Any) -> Ends:
    """Those of one width for all rows."""
    width = calibrator.half_width(COVERAGE)
    return predicted - width, predicted + width


def spectral_ends(model: Any, X: Any, predicted: Any) -> Ends:
    """Those of a Spectral regressor."""
    if (reach := getattr(model, "_reach_", None)) is None:
        return conformal_ends(model._calibrator_, predicted)
    width = model._half_widths(_traced(reach)(X), COVERAGE)
    return predicted - width, predicted + width


def process_ends(predictives: list[Predictive], X: Any, mean: Any, variance: Any) -> Ends:
    """From a Gaussian process's latent means and variances (n, k)."""

    def ends(j: int, predictive: Predictive) -> Any:
        if predictive.likelihood.is_gaussian:
            return predictive.quantiles(X, mean[:, [j]], variance[:, [j]], _LEVELS)
        return row_by_row(
            lambda row: predictive.quantiles(None, row[:, :1], row[:, 1:], _LEVELS),
            np.hstack([mean, variance]),
        )

    both = np.hstack([ends(j, predictive) for j, predictive in enumerate(predictives)])
    return both[:, ::2], both[:, 1::2]


def quantile_ends(quantiles: Quantiles, Z: Any, predicted: Any, copied: Any) -> Ends:
    """`copied` (n, 1) is a known target's share in each prediction."""
    traced = replace(quantiles, reach=_traced(quantiles.reach))
    both = np.hstack(traced.ends(Z, predicted, COVERAGE, copied))
    return both[:, ::2], both[:, 1::2]


def _traced(reach: Any) -> Any:
    return replace(reach, prototypes=partial(_distance, reach.prototypes))


def _distance(prototypes: Prototypes, Z: Any) -> Any:
    """As calling `prototypes`, whose compiled search has no operator in a graph."""
    origin = prototypes.centers[0]
    points = Z[:, prototypes.columns] @ prototypes.matrix - origin
    centers = prototypes.centers - origin
    squares = _squares(points) - points @ (2 * centers.T) + _squares(centers).T
    return np.sqrt(np.maximum(squares.min(axis=1, keepdims=True), 0))


def _squares(rows: Any) -> Any:
    return (rows * rows).sum(axis=1, keepdims=True)
