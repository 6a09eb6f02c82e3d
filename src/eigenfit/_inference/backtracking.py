"""The line search of every descent that has a gradient."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from eigenfit._common import Array

_SUFFICIENT_FALL = 1e-4  # as a share of the fall that the gradient predicts
_ROUNDING = 1e-13

#: What an objective returns beside its value: the gradient, or a function that computes it.
Gradient = TypeVar("Gradient")


class Step(NamedTuple, Generic[Gradient]):
    """A move, and the objective at its end."""

    move: Array
    value: float
    gradient: Gradient


def backtrack(
    objective: Callable[[Array], tuple[float, Gradient]],
    point: Array,
    value: float,
    gradient: Array,
    move: Array,
    most_trials: int = 30,
) -> Step[Gradient] | None:
    """Shorten a move until it lowers the objective enough (Armijo, 1966). None if it never does."""
    for _ in range(most_trials):
        slope = float(np.vdot(gradient, move))
        with np.errstate(over="ignore", invalid="ignore"):
            new_value, new_gradient = objective(point + move)
        if new_value < value + _SUFFICIENT_FALL * slope:
            return Step(move, new_value, new_gradient)
        del new_gradient  # A function may hold large matrices.
        if -slope < _ROUNDING * abs(value):
            break
        if new_value < np.inf:  # Aim for the lowest point of a parabola.
            move = move * np.clip(-slope / (2 * (new_value - value - slope)), 0.15, 0.5)
        else:
            move = move * 0.3
    return None
