"""The largest absolute value of a function of the eigenvalue."""

from collections.abc import Callable

import numpy as np

from eigenfit._common import Array

POINTS_PER_DECADE = 100
ZOOM_POINTS = 101
N_ZOOMS = 5


def supremum(function: Callable[[Array], Array], low: float, high: float) -> float:
    """max |function| on [low, high], or inf where it is not finite.

    A logarithmic grid finds the highest peak, and zooming in locates it to about ten digits,
    even beside a jump. A spike narrower than 2% of its position can be missed.
    """
    s = np.geomspace(low, high, int(POINTS_PER_DECADE * np.log10(high / low)) + 2)
    best = 0.0
    for _ in range(N_ZOOMS + 1):
        with np.errstate(all="ignore"):
            values = np.abs(function(s))
        if not np.isfinite(values).all():
            return np.inf
        peak = int(values.argmax())
        best = max(best, float(values[peak]))
        s = np.linspace(s[max(peak - 1, 0)], s[min(peak + 1, len(s) - 1)], ZOOM_POINTS)
    return best


def weighted_supremum(
    function: Callable[[Array, float], Array], reg: float, power: float, low: float, high: float
) -> float:
    """max |function(s, reg)| s ** power on [low, high], for a filter or its residual."""
    return supremum(lambda s: function(s, reg) * s**power, low, high)
