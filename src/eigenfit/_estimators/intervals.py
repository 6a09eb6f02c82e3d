"""Prediction intervals from held-out residuals."""

from numbers import Real
from typing import Any

import numpy as np

from eigenfit._common import Array
from eigenfit._options import option


def residual_table(residuals: Array, w: Array, n: int) -> Array:
    """The sizes (n, k) that n equally weighted rows would have, in increasing order.

    A single row says nothing about the next one's error, and gives an empty table.
    """
    if n < 2:
        return np.empty((0, residuals.shape[1]))
    sizes = np.abs(residuals)
    order = np.argsort(sizes, axis=0)
    levels = (np.arange(n) + 0.5) / n * w.sum()
    picks = [np.searchsorted(np.cumsum(w[column]), levels) for column in order.T]
    return np.take_along_axis(sizes, np.take_along_axis(order, np.transpose(picks), 0), 0)


def check_coverage(coverage: float) -> None:
    if isinstance(coverage, bool) or not isinstance(coverage, Real) or not 0 < coverage < 1:
        raise ValueError(
            f"{option('coverage')} must be between 0 and 1, such as 0.9; got {coverage!r}."
        )


def check_quantiles(quantiles: Any) -> Array:
    levels = np.atleast_1d(quantiles)
    is_list = levels.dtype.kind == "f" and levels.ndim == 1 and levels.size
    if not (is_list and ((levels > 0) & (levels < 1)).all()):
        raise ValueError(
            f"quantiles must be numbers between 0 and 1, such as 0.9; got {quantiles!r}."
        )
    return levels.astype(np.float64)


def conformal_rank(coverage: float, n: int) -> int:
    """Which of n residuals' sizes, counted from the smallest, covers this share of new ones."""
    return max(1, int(np.ceil(coverage * (n + 1) - 1e-9)))


def half_width(table: Array, coverage: float) -> Array:
    """The conformal quantile (k,), or infinity where there are too few residuals for it."""
    check_coverage(coverage)
    rank = conformal_rank(coverage, len(table))
    return table[rank - 1] if rank <= len(table) else np.full(table.shape[1], np.inf)


def around(predictions: Array, half_widths: Array) -> Array:
    """Lower and upper ends along a new last axis."""
    return np.stack([predictions - half_widths, predictions + half_widths], axis=-1)
