"""The posterior precision of the coefficients, and the search for their most probable values.

The precision is dense in a core of the coefficients that the rows say most about, and is taken for
diagonal in all others. That approximation gives the variances. For the mean it is only a
preconditioner, so the fit is that of the whole model.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._state import INCREASING, NOT_NEGATIVE, Floats, Integers, Sizes, Stored, require

_MOST_HALVINGS, _MEMORY = 30, 20
_SUFFICIENT_RISE = 1e-4
_LEAST_RISE = 1e-6  # for the first step, without which the variances would settle on a stale fit


@dataclass(frozen=True)
class Curvature(Stored):
    """The negated Hessian of the log likelihood.

    Attributes
    ----------
    diagonal : ndarray of shape (k, n_coefficients)
        Approximate outside the core.
    members : ndarray of shape (n_core,)
        The flat positions of the core.
    matrix : ndarray of shape (n_core, n_core)
    rounding : float
        The relative error of its entries.
    """

    diagonal: Annotated[Array, Floats("k", None), NOT_NEGATIVE]
    members: Annotated[Array, Integers("n_core"), NOT_NEGATIVE, INCREASING]
    matrix: Annotated[Array, Floats("n_core", "n_core")]
    rounding: Annotated[float, NOT_NEGATIVE]

    def _check_state(self, sizes: Sizes) -> None:
        require((self.members < self.diagonal.size).all(), "members")

    def times(self, factors: Array) -> "Curvature":
        """With a factor (k,) for each latent function."""
        if (factors == 1).all():
            return self
        roots = np.sqrt(factors)[self.members // self.diagonal.shape[1]]
        diagonal, matrix = self.diagonal * factors[:, None], self.matrix * roots[:, None]
        matrix *= roots
        return replace(self, diagonal=diagonal, matrix=matrix)


class System:
    """The posterior covariance, for prior `variances` (k, n_coefficients).

    In the core it is ``root.T @ root``. `variances` then holds its diagonal.
    """

    def __init__(self, curvature: Curvature, variances: Array, backend: Backend) -> None:
        self.members = members = curvature.members
        self.variances = variances / (1 + variances * curvature.diagonal)
        precision, sizes = 1 / variances.ravel()[members], np.abs(curvature.matrix.diagonal())
        scales = (sizes + precision) ** -0.5
        for jitter in max(curvature.rounding, 1e-14) * 10.0 ** np.arange(1, 16):
            factor = curvature.matrix * scales[:, None]
            factor *= scales
            factor.flat[:: len(factor) + 1] += (precision + jitter * sizes) * scales**2
            if backend.cholesky(factor):
                break
        self.root = backend.invert_lower(factor)
        self.root *= scales
        self.variances.ravel()[members] = np.einsum("ij,ij->j", self.root, self.root)

    @property
    def outside_variances(self) -> Array:
        """`variances`, with zeros in the core."""
        variances = self.variances.copy()
        variances.ravel()[self.members] = 0
        return variances

    def solve(self, vectors: Array) -> Array:
        """The covariance times vectors of shape (..., k, n_coefficients)."""
        flat = vectors.reshape(*vectors.shape[:-2], -1)
        out = flat * self.variances.ravel()
        out[..., self.members] = flat[..., self.members] @ self.root.T @ self.root
        return out.reshape(vectors.shape)


#: From coefficients to the log posterior and its gradient.
Objective = Callable[[Array], tuple[float, Array]]


def maximise(
    objective: Objective, coef: Array, system: System, most_steps: int, tolerance: float
) -> Array:
    """By preconditioned L-BFGS, until a step promises less than `tolerance`."""
    (value, gradient), history = objective(coef), []  # type: ignore[var-annotated]
    for turn in range(most_steps):
        direction = _direction(gradient, history, system)
        if not np.vdot(gradient, direction) > 2 * (tolerance if turn else _LEAST_RISE):
            break
        if (found := line_search(objective, coef, value, gradient, direction)) is None:
            break
        step, fall = found[0] - coef, gradient - found[2]
        if (product := np.vdot(step, fall)) > 0:
            history = [*history[1 - _MEMORY :], (step, fall, product)]
        coef, value, gradient = found
    return coef


def _direction(gradient: Array, history: list, system: System) -> Array:
    rest, shares = gradient.copy(), []
    for step, fall, product in history[::-1]:
        shares.append(np.vdot(step, rest) / product)
        rest -= shares[-1] * fall
    direction = system.solve(rest)
    if history:
        _, fall, product = history[-1]
        direction *= product / np.vdot(fall, system.solve(fall))
    for (step, fall, product), share in zip(history, shares[::-1], strict=True):
        direction += (share - np.vdot(fall, direction) / product) * step
    return direction


def line_search(
    objective: Objective, coef: Array, value: float, gradient: Array, direction: Array
) -> tuple[Array, float, Array] | None:
    """Better coefficients within the whole step, with their objective. None if there are none."""
    share, slope = 1.0, float(np.vdot(gradient, direction))
    for _ in range(_MOST_HALVINGS):
        with np.errstate(over="ignore", invalid="ignore"):
            new_value, new_gradient = objective(moved := coef + share * direction)
        if new_value >= value + _SUFFICIENT_RISE * share * slope:
            return moved, new_value, new_gradient
        if share * slope < 1e-13 * abs(value):
            break
        peak = share * slope / (2 * (value + share * slope - new_value))
        share *= peak if peak > 0.1 else 0.1
    return None
