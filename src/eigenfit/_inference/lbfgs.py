"""Limited-memory BFGS, for very many variables whose inverse Hessian is roughly known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eigenfit._common import Array
from eigenfit._inference.backtracking import backtrack

_MEMORY = 20  # steps
#: The tolerance of the first step, so that even a small change of the objective moves the point.
_FIRST_TOLERANCE = 1e-6


class _Secant(NamedTuple):
    """A past move, the change of the gradient along it, and their inner product."""

    move: Array
    change: Array
    curvature: float


def descend(
    objective: Callable[[Array], tuple[float, Array]],
    point: Array,
    precondition: Callable[[Array], Array],
    most_steps: int,
    tolerance: float,
) -> Array:
    """Go on until a step promises less than `tolerance`. The objective returns its gradient."""
    value, gradient = objective(point)
    history: list[_Secant] = []
    for turn in range(most_steps):
        move = -_inverse_hessian_times(gradient, history, precondition)
        if not -float(np.vdot(gradient, move)) > 2 * (tolerance if turn else _FIRST_TOLERANCE):
            break
        if (step := backtrack(objective, point, value, gradient, move)) is None:
            break
        change = step.gradient - gradient
        if (curvature := float(np.vdot(step.move, change))) > 0:
            history = [*history[1 - _MEMORY :], _Secant(step.move, change, curvature)]
        point, value, gradient = point + step.move, step.value, step.gradient
    return point


def _inverse_hessian_times(
    vector: Array, history: list[_Secant], precondition: Callable[[Array], Array]
) -> Array:
    """By the two-loop recursion (Nocedal, 1980)."""
    rest, shares = vector.copy(), []
    for move, change, curvature in history[::-1]:
        shares.append(np.vdot(move, rest) / curvature)
        rest -= shares[-1] * change
    product = precondition(rest)
    if history:
        _, change, curvature = history[-1]
        product *= curvature / np.vdot(change, precondition(change))
    for (move, change, curvature), share in zip(history, shares[::-1], strict=True):
        product += (share - np.vdot(change, product) / curvature) * move
    return product
