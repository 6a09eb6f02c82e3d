"""Exact leave-one-out residuals from one decomposition.

A refit drops a row and keeps every other row's weight, so scikit-learn's alpha stays fixed. For
Tikhonov the residual is then the fitted one over ``1 - leverage``. That identity also holds for a
complex reg, and so for every filter that is a sum of Tikhonov filters with complex shifts.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eigenfit._common import Array
from eigenfit._spectral.decomposition import Decomposition, Matmul
from eigenfit.filters import Filter, Tikhonov


@dataclass(frozen=True)
class RowCoordinates:
    """Some training rows in the eigenbasis of the decomposition."""

    U: Array  # (n, r)
    root_p: Array  # (n,), roots of the weights that sum to 1 over all rows
    # The parts of a row's unit vector and scaled target that neither U nor the intercept can fit.
    outside_leverage: Array  # (n,)
    outside_residual: Array  # (n, k)


def has_exact_leave_one_out(filter: Filter) -> bool:
    return filter._shifts(1.0) is not None


def leave_one_out(
    whole: Decomposition, rows: RowCoordinates, filter: Filter, regs: Array, matmul: Matmul
) -> Iterator[Array]:
    """Yield the held-out residuals (n, k) for each reg in turn."""
    n = len(rows.U)
    r, k = whole.coordinates.shape
    regs, inverted = whole.resolved(filter, regs)
    shifts = [shift for reg in regs if (shift := filter._shifts(reg)) is not None]
    n_nodes = len(shifts[0][0])
    squares = rows.U**2

    def product(left: Array, right: Array) -> Array:
        real = np.ascontiguousarray(right).reshape(r, np.prod(right.shape[1:])).view(np.float64)
        return matmul(left, real).view(right.dtype).reshape(n, *right.shape[1:])

    batch = max(1, 256 // (n_nodes * k))
    for start in range(0, len(regs), batch):
        nodes, weights = map(np.array, zip(*shifts[start : start + batch], strict=True))
        s = (whole.eigenvalues * inverted[start : start + batch]).T
        # Both parts are built from the residual filter: subtracting from 1 would lose all digits.
        unfitted = nodes / (s[:, :, None] + nodes)
        one_minus_leverage = product(squares, unfitted) + rows.outside_leverage[:, None, None]
        fitted = product(rows.U, unfitted[..., None] * whole.coordinates[:, None, None])
        fitted += rows.outside_residual[:, None, None]
        # A lone row has the leverage 1 and the residual 0.
        one_minus_leverage[one_minus_leverage == 0] = 1
        fitted *= (weights / (one_minus_leverage * rows.root_p[:, None, None]))[..., None]
        yield from fitted.real.sum(axis=2).transpose(1, 0, 2)


def summed_errors(
    whole: Decomposition, rows: RowCoordinates, filter: Filter, regs: Array, matmul: Matmul
) -> Array:
    """These rows' share (n_regs, k) of the weighted mean squared leave-one-out error."""
    residuals = leave_one_out(whole, rows, filter, regs, matmul)
    return np.array([rows.root_p**2 @ residual**2 for residual in residuals])


def held_out_residuals(
    whole: Decomposition, rows: RowCoordinates, filter: Filter, reg: float, matmul: Matmul
) -> Array:
    """Leave-one-out residuals (n, k): exact where the filter allows, otherwise approximate.

    The approximation is the filter's training residual, plus the difference between the
    leave-one-out and training residuals of ridge regression with as many degrees of freedom.
    """
    regs = np.array([reg])
    if has_exact_leave_one_out(filter):
        return next(leave_one_out(whole, rows, filter, regs, matmul))
    ridge = Tikhonov()
    residual = whole.filtered(filter, regs)[1][0]
    ridge_regs = whole.grid(ridge)
    ridge_residuals = whole.filtered(ridge, ridge_regs)[1]
    closest = np.abs(ridge_residuals.sum(axis=1) - residual.sum()).argmin()
    difference = (residual - ridge_residuals[closest])[:, None] * whole.coordinates
    ridge_held_out = next(leave_one_out(whole, rows, ridge, ridge_regs[[closest]], matmul))
    return ridge_held_out + matmul(rows.U, difference) / rows.root_p[:, None]
