"""The solver for a kernel that is a state-space model of one column."""

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._common import Array
from eigenfit._solvers.problem import HeldOut, Problem
from eigenfit._solvers.solver import Conditioned, Cost, Pilot, Plan, Solver
from eigenfit._solvers.state_space.filtering import FilteredSeries
from eigenfit._solvers.state_space.model import axes_of, count_kernel_states, is_approximated
from eigenfit._solvers.state_space.posterior import StateSpacePosterior

_SECONDS_PER_FIT, _SECONDS_PER_ROW, _SECONDS_PER_ENTRY = 3e-4, 5e-7, 2e-9
_N_FOLDS = 8


class Kalman(Solver):
    name = "state_space"

    def obstacle(self, problem: Problem, plan: Plan) -> str | None:
        if not (problem.needs_evidence and problem.n_solves == 1 and plan.takes_all_rows):
            return "is for GPRegressor, with a Gaussian likelihood"
        kernel = problem.kernel
        if not axes_of(kernel, problem.data.n_columns) or np.isinf(count_kernel_states(kernel)):
            return "needs a kernel of one column, made of Matern, Oscillator, Periodic and RBF"
        return None

    def volunteers(self, problem: Problem, plan: Plan) -> bool:
        """A fit that has learnt its kernel without the filter has a reason to, such as groups."""
        return False

    def suits(self, problem: Problem) -> bool:
        """Whether it may be chosen. Where a dense fit is quick, RBF is not approximated."""
        if self.obstacle(problem, Plan(self, "all")):
            return False
        is_small = problem.data.n_rows <= thresholds.FEWEST_NEAREST_ROWS
        return not (is_small and is_approximated(problem.kernel))

    def cost(self, problem: Problem, plan: Plan, pilot: Pilot) -> Cost:
        m, d = problem.data.n_rows, count_kernel_states(problem.kernel)
        seconds = _SECONDS_PER_FIT + m * (_SECONDS_PER_ROW + _SECONDS_PER_ENTRY * d**2)
        per_row = 12 + 6 * problem.data.n_targets + problem.data.n_columns
        return Cost(seconds, 0, m * per_row + 4 * m**0.5 * d**2)

    def condition(self, problem: Problem, plan: Plan) -> Conditioned:
        assert problem.regs is not None
        rows = problem.array.rows()
        return condition_series(problem, problem.regs[0] * rows.w.sum() / rows.w)


def condition_series(problem: Problem, noises: Array) -> Conditioned:
    """For rows whose noises have these variances."""
    assert problem.trend is not None
    rows = problem.array.rows()
    posterior = StateSpacePosterior.given(problem.kernel, problem.trend, rows.X, rows.Y, noises)
    series = posterior.series
    residuals, variances = series.left_out()
    if problem.groups is not None:
        _hold_out_groups(posterior, problem.groups, residuals, variances)
    held_out = HeldOut(rows, residuals)
    return Conditioned(
        posterior, held_out, series.log_evidence, variances, series.degrees_of_freedom
    )


def _hold_out_groups(
    posterior: StateSpacePosterior, groups: Array, residuals: Array, variances: Array
) -> None:
    """Overwrite the results of rows that have company, in folds of groups that lie far apart."""
    series, X, Y = posterior.series, posterior.centers, posterior.targets
    _, firsts, sizes = np.unique(
        groups[series.timeline.order], return_index=True, return_counts=True
    )
    shared = np.flatnonzero(sizes > 1)
    folds = np.full(len(sizes), -1)
    folds[shared[np.argsort(firsts[shared])]] = np.arange(len(shared)) % _N_FOLDS
    folds = folds[np.unique(groups, return_inverse=True)[1]]
    for fold in range(min(len(shared), _N_FOLDS) * (len(sizes) > posterior.trend.n_terms + 1)):
        is_held = folds == fold
        ridge = np.where(is_held, 1e12 * series.model.variance, posterior.ridges[:, 0])
        rest = FilteredSeries(series.model, series.timeline, posterior.trend, X, Y, ridge)
        mean, variances[is_held] = rest.marginals(X[is_held])
        residuals[is_held] = Y[is_held] - mean
