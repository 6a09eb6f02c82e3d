"""An additive function, as look-ups in its tables."""

from typing import Any

import numpy as np

from eigenfit._additive.axes import Axis, LevelAxis
from eigenfit._additive.function import AdditiveFunction, SharedAxes
from eigenfit._export.tensor import tensor


def sum_of_tables(function: AdditiveFunction, Z: Any) -> Any:
    """As `AdditiveFunction.link`."""
    shared = SharedAxes()
    corners: dict[Axis, tuple[Any, Any, Any]] = {}
    total = np.zeros_like(Z[:, :1]) + function.intercept
    for term in function.kept:
        axes = list(map(shared, term.axes))
        corners |= {axis: _corners(axis, Z) for axis in axes if axis not in corners}
        cells = tensor(np.ascontiguousarray(term.effects.reshape(len(term.effects), -1).T))
        lows, highs, shares = corners[axes[0]]
        if len(axes) == 1:
            low, high = cells[lows], cells[highs]
        else:
            (lefts, rights, along), width = corners[axes[1]], axes[1].size
            low, high = (
                _between(cells[line * width + lefts], cells[line * width + rights], along)
                for line in (lows, highs)
            )
        total = total + _between(low, high, shares)
    return total


def _between(low: Any, high: Any, shares: Any) -> Any:
    return low + shares * (high - low)


def _corners(axis: Axis, Z: Any) -> tuple[Any, Any, Any]:
    """The cells (n,) on both sides of each row, and how far (n, 1) it is toward the second."""
    values = axis.values(Z)
    if isinstance(axis, LevelAxis):
        positions: Any = tensor(axis.positions)[values]
    else:
        positions = np.zeros_like(values)
        if len(axis.knots) > 1:
            passed = (values[:, None] - axis.knots[:-1]) / np.diff(axis.knots)
            positions = np.clip(passed, 0.0, 1.0).sum(axis=1)
        if axis.gap_column is not None:
            positions = np.where(Z[:, axis.gap_column] > 0.5, float(len(axis.knots)), positions)
    lows = positions.astype(np.int64)
    # Just below a knot, ``positions + 1`` would round up to the cell after the next.
    highs = np.minimum(np.floor(positions) + 1, axis.size - 1.0).astype(np.int64)
    return lows, highs, (positions - lows)[:, None]
