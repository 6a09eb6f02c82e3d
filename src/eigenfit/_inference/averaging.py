"""Draws of a process's parameters from their posterior, for fits on few rows.

The most probable parameters fit a few rows too well, and say nothing of the others that fit them
nearly as well. The draws come from Hamiltonian Monte Carlo, in coordinates where Laplace's
approximation of the posterior is standard normal.
"""

import numpy as np
from scipy.special import softmax

from eigenfit._common import Array
from eigenfit._inference.bfgs import Objective
from eigenfit._inference.learner import Learner
from eigenfit._inference.process import Process

N_DRAWS = 24
_LEAPS, _WARM_UP = 4, 2
_FIRST_STEP, _LONGEST_STEP = 0.35, 0.6
_FURTHEST = 6.0  # in deviations of the prior, for one path
_DIFFERENCE = 0.02  # in a parameter's logarithm; shorter ones would show rounding


def draw_processes(learners: list[Learner], seed: int) -> list[Process]:
    """From learners that have found the modes of candidate kernels, the best first."""
    random = np.random.default_rng(seed)
    # The candidates have the same parameters, so their modes are taken to be equally wide.
    shares = softmax([-learner.descent.value for learner in learners])
    counts = np.diff(np.round(N_DRAWS * np.cumsum([0, *shares]))).astype(int)
    return [
        learner.parameters.process(vector)
        for learner, count in zip(learners, counts, strict=True)
        if count
        for vector in _chain(
            learner.objective, learner.descent.point, _axes(learner), count, random
        )
    ]


def _axes(learner: Learner) -> Array:
    """A root of the inverse Hessian at the mode. No direction is wider than the prior."""
    point, objective = learner.descent.point, learner.objective
    steps, at_mode = _DIFFERENCE / learner.parameters.widths, objective(point)[1]()
    rows = [
        (objective(point + step * unit)[1]() - at_mode) / step
        for step, unit in zip(steps, np.eye(len(point)), strict=True)
    ]
    curvatures, directions = np.linalg.eigh((np.array(rows) + np.transpose(rows)) / 2)
    return directions / np.sqrt(np.maximum(curvatures, 1))


def _chain(
    objective: Objective, point: Array, axes: Array, n_draws: int, random: np.random.Generator
) -> list[Array]:
    """The step shrinks after a refusal and grows otherwise, so the draws are approximate."""
    value, gradient_of = objective(point)
    force, step, draws = gradient_of() @ axes, _FIRST_STEP, []
    for _ in range(_WARM_UP + n_draws):
        momentum = random.normal(size=len(point))
        energy, moved, new_force = value + momentum @ momentum / 2, point, force
        for _ in range(_LEAPS):
            momentum = momentum - step / 2 * new_force
            moved = moved + step * axes @ momentum
            is_near = np.abs(moved - point).max() < _FURTHEST
            new_value, gradient_of = objective(moved) if is_near else (np.inf, gradient_of)
            if not new_value < energy + 20:  # The path has run into a wall.
                new_value = np.inf
                break
            new_force = gradient_of() @ axes
            momentum = momentum - step / 2 * new_force
        if random.exponential() > new_value + momentum @ momentum / 2 - energy:
            point, value, force = moved, new_value, new_force
            step = min(1.12 * step, _LONGEST_STEP)
        else:
            step *= 0.7
        draws.append(point)
    return draws[_WARM_UP:]
