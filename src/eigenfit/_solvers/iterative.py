"""Ridge regression by preconditioned conjugate gradients, with reg chosen on held-out rows."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from eigenfit import _thresholds as thresholds
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._solvers.centers import Centers
from eigenfit._solvers.conjugate_gradients import conjugate_gradients
from eigenfit._solvers.preconditioners import Preconditioner, SampleMoments, SquaredKernel
from eigenfit._solvers.problem import Fit, HeldOut, Problem, Solution
from eigenfit._solvers.two_level import TwoLevel
from eigenfit._solvers.validation import Validation, held_out_curve, with_hold_out

MAX_ITER = 300
# No smaller alpha is tried automatically, because the preconditioners lose their accuracy.
_SMALLEST_ALPHA = 1e-6
# That of a sample's moments keeps it down to this reg, whatever the number of rows.
_SMALLEST_REG_WITH_MOMENTS = 1e-13
# With no tol, a solve stops when its error is this share of the held-out error. That raises the
# held-out error by at most about 0.3%.
_SHARE_OF_ERROR = 0.08
# Rounding has taken over once the error stays above its lowest for so many iterations.
_STALLED_ITERATIONS = 8


def solve_iteratively(problem: Problem, guess: float, centers: Centers | None = None) -> Solution:
    """Solve for a few regs around the guess, with and without the held-out rows."""
    problem = with_hold_out(problem)
    ratio = 3.0 if problem.data.n_targets <= 2 else 4.0
    smallest = _SMALLEST_ALPHA * problem.kappa2 / problem.data.n_rows
    if centers and len(centers.points) <= thresholds.MOST_PIVOTED_CENTERS:
        smallest = np.clip(_SMALLEST_REG_WITH_MOMENTS * problem.kappa2, smallest / 100, smallest)
    guess = max(guess, ratio * smallest)
    regs = guess * ratio ** np.array([1, 0, -1]) if problem.regs is None else problem.regs
    solver = _Iterations(problem, centers)
    tried = solver.try_regs(regs)
    while True:
        regs = np.array(sorted(tried, reverse=True))
        errors = np.array([tried[reg][0] for reg in regs])
        scores = errors.mean(axis=1)
        factors = ratio ** np.arange(1, 4)
        # Look further while the best reg is at an edge, and the score still falls steeply there.
        lower = regs[-1] / factors[regs[-1] / factors >= smallest][: _promising_steps(scores)]
        if problem.regs is None and scores[-1] < 0.99 * scores[:-1].min() and len(lower):
            tried |= solver.try_regs(lower)
        elif problem.regs is None and scores[0] < 0.99 * scores[1:].min():
            tried |= solver.try_regs(regs[0] * factors[::-1])
        else:
            break
    if solver.shortfall > 1:
        warnings.warn(
            f"The iterative solver did not converge in {solver.n_iter} iterations: its error is "
            f"{solver.shortfall:.3g} times what was asked for. Raise max_iter or tol, or use a "
            "larger reg or solver='eigh'.",
            ConvergenceWarning,
            stacklevel=2,
        )
    curve = held_out_curve(problem, regs, errors)
    _, held_out, fit = tried[regs[curve.best[0]]]
    fit = fit.on_centers(centers.points, solver.kept) if centers else fit
    return Solution(fit, curve, held_out, n_iter=solver.n_iter)


def _promising_steps(scores: Array) -> int:
    """How many of three further regs would gain, by the parabola through the last three scores.

    The smallest reg takes most of the iterations, so none is tried without a reason.
    """
    if len(scores) < 3:
        return 0
    earlier, later = -np.diff(scores[-3:])
    gains = later - (earlier - later) * np.arange(1, 4)
    # The curve flattens more slowly than a parabola does.
    return int(np.count_nonzero(gains > -0.25 * earlier))


class _Stalled(Exception):
    """Iterations in float32 have stopped gaining, and would go on to diverge."""


class _Iterations:
    def __init__(self, problem: Problem, centers: Centers | None) -> None:
        self._problem, self._centers = problem, centers
        self._preconditioner: Preconditioner | None = None
        self._allows_float32 = problem.tol is None
        self.kept: Array | None = None
        self.n_iter = 0
        self.shortfall = 0.0  # The worst ratio of a finished solve's error to its goal.

    def try_regs(self, regs: Array) -> dict[float, tuple[Array, HeldOut, Fit]]:
        """For each reg: held-out errors (k,), held-out residuals, and the fit to all rows."""
        preconditioner = self._preconditioner_for(regs)
        splits, k = preconditioner.system.splits, self._problem.data.n_targets
        validation = Validation(self._problem, len(regs))
        with self._problem.backend.progress.stage("Iterating", 1):
            columns = np.tile(np.repeat(regs, k), len(splits) + 1)
            held_out = validation.kept_rows(splits[-1])[-500:]
            try:
                *fits, full_fit = self._run(preconditioner, columns, held_out)
            except _Stalled:
                fits, self._allows_float32, self._preconditioner = [], False, None
            if not fits:
                del preconditioner  # Its tiles make room for those in float64.
                *fits, full_fit = self._run(self._preconditioner_for(regs), columns, held_out)
        for split, fit in zip(splits, fits, strict=True):
            validation.add(split, fit)
        return {
            reg: (validation.errors[i], validation.held_out(i), full_fit[i * k : (i + 1) * k])
            for i, reg in enumerate(regs)
        }

    def _preconditioner_for(self, regs: Array) -> Preconditioner:
        if self._preconditioner is None or regs[-1] < self._preconditioner.smallest_reg:
            problem, centers, self._preconditioner = self._problem, self._centers, None
            if centers is None:
                self._preconditioner = TwoLevel(problem, regs[-1], self._allows_float32)
            elif len(centers.points) <= thresholds.MOST_PIVOTED_CENTERS:
                self._preconditioner = SampleMoments(problem, centers.points, regs[-1])
            else:
                self._preconditioner = SquaredKernel(
                    problem, centers, regs[len(regs) // 2], self._allows_float32
                )
            self.kept = self._preconditioner.kept
        return self._preconditioner

    def _run(self, preconditioner: Preconditioner, regs: Array, held_out: Rows) -> list[Fit]:
        """Iterate to the goal. `held_out` are rows that the last of the real splits holds out."""
        problem, system, backend = self._problem, preconditioner.system, self._problem.backend
        targets = problem.data.targets
        size = np.sqrt(targets.variance + (not problem.intercept) * targets.mean**2)
        start, inverse = preconditioner.prepare(regs)
        steps = conjugate_gradients(
            lambda V: system.apply(V, regs), inverse, start, system.residual(start, regs)
        )
        goal = size * (problem.tol or _SHARE_OF_ERROR)
        history = []
        for i, (unknowns, residual, squared_error) in enumerate(steps, 1):
            error = system.error(residual, squared_error).reshape(-1, len(size))
            history.append(_shortfall(error, size, size))
            is_stalled = i - np.argmin(history) > _STALLED_ITERATIONS or np.isnan(history[-1])
            if is_stalled and system.expansion.dtype == np.float32:
                raise _Stalled
            if problem.tol is None and len(held_out) and _shortfall(error, goal, size) <= 1:
                squares = system.fits(unknowns)[-2].residuals(held_out, backend) ** 2
                noise = np.average(squares, axis=0, weights=held_out.w).min(axis=0)
                goal = _SHARE_OF_ERROR * np.sqrt(noise)
            shortfall = _shortfall(error, goal, size)
            if i == 1:
                initial_shortfall = max(3 * shortfall, 2)
            backend.progress.reach(1 - np.log(max(shortfall, 1)) / np.log(initial_shortfall))
            if shortfall <= 1 or i >= (problem.max_iter or MAX_ITER):
                break
        self.n_iter, self.shortfall = max(self.n_iter, i), max(self.shortfall, shortfall)
        return system.fits(unknowns)


def _shortfall(error: Array, goal: Array, size: Array) -> float:
    """The worst solve's error over the goal, as a root mean square over the targets."""
    ratios = error / np.maximum(goal, np.maximum(1e-14 * size, 1e-140))
    return float(np.sqrt((ratios**2).mean(axis=1).max()))
