"""Quasi-Newton descent that can hand its curvature on to a larger version of the problem.

SciPy's optimisers start afresh each time, and cannot take a point at which a factor breaks down.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from eigenfit._common import Array

# From a point to its value, and a function for the gradient there, which costs twice as much.
Objective = Callable[[Array], tuple[float, Callable[[], Array]]]

_LONGEST_STEP = 2.0


@dataclass(frozen=True)
class Descent:
    point: Array
    inverse_hessian: Array | None = None
    value: float = np.inf
    n_steps: int = 0


def descend(
    objective: Objective, start: Descent, units: Array, tolerance: float, most_steps: int
) -> Descent:
    """Stop once two steps in a row gain, and promise, less than `tolerance`.

    No entry of a step, times its `units`, exceeds a fixed length.
    """
    x, inverse = start.point, start.inverse_hessian
    value, gradient_of = objective(x)
    if not np.isfinite(value):
        return Descent(x, inverse, value, start.n_steps)
    gradient, n_small, n_steps = gradient_of(), 0, 0
    del gradient_of  # It holds the matrices.
    while n_steps < most_steps:
        step = (
            -gradient / max(np.abs(gradient * units).max(), 1)
            if inverse is None
            else -inverse @ gradient
        )
        step /= max(1, np.abs(step * units).max() / _LONGEST_STEP)
        if -gradient @ step < (tolerance if n_small else 1e-12):
            break
        for _ in range(5):
            new, gradient_of = objective(x + step)
            if new < value + 1e-4 * (slope := gradient @ step):
                break
            del gradient_of
            step *= (
                np.clip(-slope / (2 * (new - value - slope)), 0.15, 0.5) if new < np.inf else 0.3
            )
        else:
            break  # Rounding hides any further gain.
        n_steps, n_small = n_steps + 1, value - new < tolerance
        x, value, change = x + step, new, gradient_of() - gradient
        del gradient_of
        gradient = gradient + change
        if (curvature := step @ change) > 1e-10:
            if inverse is None:
                inverse = np.eye(len(x)) * min(1, curvature / (change @ change))
            mapped = inverse @ change
            half = step * (1 + change @ mapped / curvature) / 2 - mapped
            inverse = inverse + (np.outer(half, step) + np.outer(step, half)) / curvature
        elif inverse is not None:  # The step was too short to meet any curvature.
            inverse = inverse + 2 * np.outer(step, step) / -slope
    return Descent(x, inverse, value, start.n_steps + n_steps)
