"""Adam, for many parameters and a noisy gradient. With no line search, rounding cannot stall it."""

from collections.abc import Callable

import numpy as np

from eigenfit._common import Array

# The memories of the gradient and of its square are short, as a descent has only dozens of steps.
_DECAYS = 0.6, 0.9
_LAST_RATE = 0.2  # as a share of the first


def descend(gradient: Callable[[Array], Array], start: Array, rates: Array, n_steps: int) -> Array:
    """The point after so many steps, for parameters whose prior has a deviation of 1."""
    point, (first, second) = start, _DECAYS
    mean, mean_square = np.zeros((2, len(start)))
    for step in range(1, n_steps + 1):
        slopes = gradient(point)
        mean = first * mean + (1 - first) * slopes
        mean_square = second * mean_square + (1 - second) * slopes**2
        # The prior's own scale is added, so that a parameter of no effect stays where it is.
        typical = np.sqrt(mean_square / (1 - second**step)) + 1
        decay = 1 - (1 - _LAST_RATE) * step / n_steps
        point = point - rates * decay * mean / (1 - first**step) / typical
    return point
