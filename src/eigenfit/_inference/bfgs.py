"""BFGS minimisation that can be warm-started with the inverse Hessian of an earlier run.

SciPy's optimisers start afresh each time, and cannot take a point at which a factor breaks down.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from eigenfit._common import Array
from eigenfit._inference.backtracking import backtrack

# A function from a point to its value and a callable for its gradient. The gradient is lazy because
# it costs twice as much as the value.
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
    """Minimise until a step's actual gain and the next one's predicted gain are below `tolerance`.

    No entry of a step, times its `units`, exceeds a fixed length.
    """
    x, inverse_hessian = start.point, start.inverse_hessian
    value, gradient_of = objective(x)
    if not np.isfinite(value):
        return Descent(x, inverse_hessian, value, start.n_steps)
    gradient = gradient_of()
    gain_was_small = False
    n_steps = 0
    del gradient_of  # This frees the matrices that it holds.
    while n_steps < most_steps:
        if inverse_hessian is None:
            step = -gradient / max(np.abs(gradient * units).max(), 1)
        else:
            step = -inverse_hessian @ gradient
        step /= max(1, np.abs(step * units).max() / _LONGEST_STEP)
        if -gradient @ step < (tolerance if gain_was_small else 1e-12):
            break
        if (taken := backtrack(objective, x, value, gradient, step, most_trials=5)) is None:
            break  # Rounding hides any further gain.
        step, new_value, gradient_of = taken
        slope = gradient @ step
        n_steps += 1
        gain_was_small = value - new_value < tolerance
        x, value = x + step, new_value
        change = gradient_of() - gradient
        del gradient_of, taken
        gradient = gradient + change
        if (curvature := step @ change) > 1e-10:
            if inverse_hessian is None:
                inverse_hessian = np.eye(len(x)) * min(1, curvature / (change @ change))
            mapped = inverse_hessian @ change
            half = step * (1 + change @ mapped / curvature) / 2 - mapped
            inverse_hessian = (
                inverse_hessian + (np.outer(half, step) + np.outer(step, half)) / curvature
            )
        # The step was too short to show curvature, so lengthen the next.
        elif inverse_hessian is not None:
            inverse_hessian = inverse_hessian + 2 * np.outer(step, step) / -slope
    return Descent(x, inverse_hessian, value, start.n_steps + n_steps)
