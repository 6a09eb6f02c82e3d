"""The ends of a regressor's interval, as `predict_interval` gives them."""

import warnings
from typing import Any

import numpy as np
from scipy.special import ndtri

from eigenfit._auto.quantiles import Quantiles
from eigenfit._auto.reach import Reach
from eigenfit._estimators.intervals import conformal_rank, half_width
from eigenfit._export.tensor import row_by_row, shaped

COVERAGE = 0.9
_LEVELS = np.array([1 - COVERAGE, 1 + COVERAGE]) / 2

#: The lower and the upper ends, each of shape (n, k).
Ends = tuple[Any, Any]


def warn_of_no_interval(cause: str, remedy: str) -> None:
    message = f"The graph has no outputs 'lower' and 'upper', since {cause}. {remedy}."
    warnings.warn(message, UserWarning, stacklevel=2)


def conformal_ends(residual_sizes: Any, predicted: Any) -> Ends:
    """Those of one width for all rows."""
    width = half_width(residual_sizes, COVERAGE)
    return predicted - width, predicted + width


def process_ends(model: Any, mean: Any, variance: Any) -> Ends:
    """From a Gaussian process's latent means and variances (n, k)."""
    k, noise = mean.shape[1], np.asarray(model._typical_noise_ * model._fit_.posterior.units**2)

    def ends(row: Any) -> Any:
        return shaped(model._likelihood().quantiles(row[:, :k], row[:, k:], noise, _LEVELS), 1, -1)

    both = row_by_row(ends, np.hstack([mean, variance]))
    return both[:, ::2], both[:, 1::2]


def quantile_ends(quantiles: Quantiles, Z: Any, predicted: Any, copied: Any) -> Ends:
    """As `Quantiles.interval`. `copied` (n, 1) is a known target's share in each prediction."""
    if conformal_rank(COVERAGE, quantiles.n_rows) > quantiles.n_rows:
        return np.zeros_like(predicted) + quantiles.lowest, np.full_like(predicted, np.inf)
    beyond = _beyond(quantiles.reach, Z) if quantiles.reach else np.zeros_like(predicted[:, :1])
    scores, ends = ndtri(_LEVELS), []
    for j, residuals in enumerate(quantiles.residuals):
        center = predicted[:, [j]]
        with_median = center + residuals(Z, predicted[:, j], np.append(_LEVELS, 0.5))
        usual, median = with_median[:, :-1], with_median[:, -1:]
        unknown = quantiles.spreads[j] * beyond * scores
        widened = median + np.sign(scores) * np.hypot(usual - median, unknown)
        low, high = quantiles.support[j]
        low = np.where((beyond > 0) & (center < low), quantiles.lowest[j], low)
        high = np.where((beyond > 0) & (center > high), np.inf, high)
        ends.append(np.clip(widened + copied * (center - median), low, high))
    both = np.hstack(ends)
    return both[:, ::2], both[:, 1::2]


def _beyond(reach: Reach, Z: Any) -> Any:
    """As calling `reach`, with the shape (n, 1)."""
    outside = (Z - np.clip(Z, reach.low, reach.high)) * reach.scales
    prototypes = reach.prototypes
    points, centers = Z[:, prototypes.columns] @ prototypes.matrix, prototypes.centers
    squares = _squares(points) - points @ (2 * centers.T) + _squares(centers).T
    nearest = np.sqrt(np.maximum(squares.min(axis=1, keepdims=True), 0))
    return np.maximum(np.sqrt(_squares(outside)), nearest - reach.usual)


def _squares(rows: Any) -> Any:
    return (rows * rows).sum(axis=1, keepdims=True)
