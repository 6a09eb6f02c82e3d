"""Kernel ridge regression on several nested prefixes of the rows, from one Cholesky factor."""

from copy import copy
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends import Backend, get_backend
from eigenfit._backends.memory import require_memory
from eigenfit._certify.draws import Draws
from eigenfit._common import Array
from eigenfit._estimators.spectral import SpectralRegressor
from eigenfit._solvers.cholesky import SMALLEST_ALPHA
from eigenfit._solvers.conjugate_gradients import conjugate_gradients, dots
from eigenfit._solvers.factor import Factor
from eigenfit._solvers.plan import as_grid
from eigenfit._solvers.posterior import ExpansionPosterior
from eigenfit._solvers.problem import Expansion, Fit, largest_diagonal
from eigenfit._solvers.trend import Trend, TrendElimination
from eigenfit.filters import Tikhonov
from eigenfit.kernels import Kernel
from eigenfit.kernels._radial import has_automatic_scale

_MOST_STEPS = 200


def later_stages(first: Any, draws: Draws, parts: list[Array]) -> list[Any] | None:
    """The fits on ``parts[1:]``, where each part extends the last. `first` is fitted on parts[0].

    None unless the estimator is exact ridge regression with a fixed kernel. A `reg` that the first
    stage chose is carried over as the same ridge, ``m reg``.
    """
    if not _is_fixed_ridge(first) or len(parts[-1]) > thresholds.MOST_CHOLESKY_ROWS:
        return None
    sizes, regs = np.array([len(rows) for rows in parts[1:]]), as_grid(first.reg)
    if regs is not None and len(regs) == 1:
        ridges = first.reg_ * sizes
    elif regs is None and draws.kind == "rows":
        ridges = np.full(len(sizes), first.reg_ * len(parts[0]))
    else:
        return None
    if ridges[0] < SMALLEST_ALPHA * largest_diagonal(first.kernel_, first.centers_):
        return None

    X, y = draws.take(parts[-1])
    X, Y = first._check_X(X), first._check_y(y).reshape(sizes[-1], -1)
    backend = get_backend(first.device, first.n_jobs)
    job = f"A factor of {len(X):,} rows"
    remedy = "Give a count as centers, or use fewer rows."
    require_memory(8 * len(X) ** 2, backend.free_memory(), job, remedy)
    origin = Y[: len(parts[0])].mean(axis=0) * first.fit_intercept
    terms = Trend.constant(first.fit_intercept)(X)
    right = np.hstack([Y - origin, terms])
    with backend.running():
        solutions = _solve(first.kernel_, X, right, sizes, ridges, backend)

    stages = []
    for size, ridge, solution in zip(sizes, ridges, solutions, strict=True):
        solved, solved_terms = np.hsplit(solution[:size], [Y.shape[1]])
        coef, offset = TrendElimination(terms[:size], solved_terms).project(solved)
        fit = Fit(Expansion(first.kernel_, X[:size]), coef, origin + offset.sum(axis=0))
        # The first stage's rows serve as the sample behind the spectrum, path and intervals.
        stage = copy(first)
        stage._held_out_rows_ = None
        stage._fit_ = replace(
            first._fit_,
            posterior=ExpansionPosterior.of(fit),
            reg_=float(ridge / size),
            solver_="cholesky",
            spectrum_=replace(first.spectrum_, exact=False),
        )
        stages.append(stage)
    return stages


def _is_fixed_ridge(fitted: Any) -> bool:
    return (
        type(fitted) is SpectralRegressor
        and isinstance(fitted.centers_, np.ndarray)
        and isinstance(fitted.centers, str)
        and fitted.solver in ("auto", "cholesky")
        and type(fitted.filter_) is Tikhonov
        and not fitted.per_target
        and fitted.kernel_._definite
        and not has_automatic_scale(fitted._given_kernel())
        # At a finite rank, refitting is faster.
        and fitted.kernel_._rank(fitted.n_features_in_) == np.inf
    )


def _solve(
    kernel: Kernel, X: Array, right: Array, sizes: Array, ridges: Array, backend: Backend
) -> list[Array]:
    """``(K + ridge I)⁻¹ right`` on the first `size` rows, padded with zeros, for each pair.

    The factor of a leading block P is a leading block of the factor. Where a stage's ridge differs
    from the factor's by s, it solves ``(I + s P⁻¹) c = P⁻¹ right``, whose condition number is at
    most the ratio of the two ridges.
    """
    shared_ridge = np.sqrt(ridges[0] * ridges[-1])
    width = right.shape[1]
    factor = Factor(kernel._tiles(X, backend, np.float64), X, np.full(len(X), shared_ridge))
    inside = np.arange(len(X))[:, None] < np.repeat(sizes, width)
    shifts = np.repeat(ridges - shared_ridge, width)

    def inverse(B: Array) -> Array:
        return factor.whiten_columns(factor.whiten_columns(B) * inside, transpose=True)

    units = np.tile(np.abs(right[: sizes[0]]).max(axis=0), len(sizes))
    units[units == 0] = 1
    solution = inverse(np.tile(right, len(sizes)) / units)
    if np.ptp(ridges):
        goal = 1e-20 * dots(solution, solution)
        start = np.zeros_like(solution)
        steps = conjugate_gradients(lambda V: V + shifts * inverse(V), np.copy, start, solution)
        for solution, residual, _ in islice(steps, _MOST_STEPS):  # noqa: B007
            if (dots(residual, residual) <= goal).all():
                break
    return np.hsplit(solution * units, len(sizes))
