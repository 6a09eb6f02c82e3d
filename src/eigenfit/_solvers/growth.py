"""Fits on ever more centres, until held-out rows gain nothing from them.

A plan allows for the most centres that a target of its degrees of freedom may need. A smooth target
needs far fewer, and the fits that show this cost a fraction of the plan.
"""

from collections.abc import Callable

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._solvers.plan import Request, carry_out, smaller_plans
from eigenfit._solvers.problem import Problem, Solution
from eigenfit._solvers.solver import Pilot, Plan
from eigenfit._solvers.validation import with_hold_out

# The error can stand still and then fall again, as between a polynomial's degrees. So a tie counts
# only from so many centres for each degree of freedom, or from one for each if that is many.
_LEAST_CENTERS_PER_DIMENSION = 1.6
_MOST_SHARE_OF_PLAN = 0.6  # of its time, that all the smaller fits may take
# Bounds on the share of the squared error that counts as no gain. Between them it is the share
# that the fit's own variance makes up, so that more rows still give a closer fit.
_NO_GAIN = 0.001, 0.005
_HELD_OUT_ROWS = 10_000  # Small gains take more rows to see than the choice of reg does.
_MOST_HIDDEN_GAIN = 0.012  # that the chance of the held-out rows may leave open


def solve_on_enough_centers(
    problem: Problem,
    request: Request,
    plan: Plan,
    pilot: Pilot,
    solve: Callable[[Problem, Plan, Pilot], Solution] = carry_out,
) -> tuple[Plan, Solution]:
    """The better of the first two fits that hardly differ or, with no such pair, the plan's."""
    steps = _affordable_steps(problem, request, plan, pilot)
    no_gain = np.clip(pilot.dimension / problem.data.n_distinct, *_NO_GAIN)
    guess, judged, last = pilot, problem, None
    if steps and steps[0].selection == "cv" and problem.selection == "auto":
        judged = with_hold_out(problem, _HELD_OUT_ROWS)
    for step in steps:
        solution = solve(judged, step, guess)
        if np.count_nonzero(solution.fit.coef.any(axis=1)) < len(solution.fit.coef) / 1.1:
            return step, solution  # The kernel's rank is used up, so more centres would be dropped.
        if last is not None:
            before, after = (each.curve.scores.min(axis=0) for each in (last[1], solution))
            gain = np.mean((before - after) / np.maximum(before, 1e-300))
            if gain < no_gain and gain + 2 * _standard_error(last[1], solution) < _MOST_HIDDEN_GAIN:
                return (step, solution) if gain > 0 else last
        best_reg = solution.curve.regs[solution.curve.best].min() ** problem.filter._alpha
        guess, last = pilot._replace(reg=best_reg), (step, solution)
    return plan, solve(problem, plan, pilot)


def _standard_error(before: Solution, after: Solution) -> float:
    """That of the gain, from the held-out rows whose residuals both fits have kept."""
    ids = before.held_out.rows.ids, after.held_out.rows.ids
    _, first, second = np.intersect1d(*ids, return_indices=True)
    w = after.held_out.rows.w[second]
    old = w * (before.held_out.residuals[first] ** 2).sum(axis=1)
    new = w * (after.held_out.residuals[second] ** 2).sum(axis=1)
    return float(np.std(old - new) * np.sqrt(len(w)) / max(old.sum(), 1e-300)) if len(w) else np.inf


def _affordable_steps(problem: Problem, request: Request, plan: Plan, pilot: Pilot) -> list[Plan]:
    """Plans of one solver, so that their scores are from the same rows. None, or at least two."""
    with_margin = _LEAST_CENTERS_PER_DIMENSION * pilot.dimension
    least = max(pilot.dimension, min(with_margin, thresholds.FEW_CENTERS))
    most = 0.8 * (plan.n_centers or problem.data.n_rows)
    counts = [count for count in thresholds.GROWN_CENTERS if count <= most]
    counts = counts[max(sum(count < least for count in counts) - 1, 0) :]
    # With all rows and a given reg, the exact model has been asked for.
    if len(counts) < 2 or (
        plan.takes_all_rows and (plan.solver.is_dense or problem.regs is not None)
    ):
        return []
    steps = smaller_plans(problem, request, pilot, counts)
    spent = np.cumsum([step.solver.cost(problem, step, pilot).seconds for step in steps])
    budget = _MOST_SHARE_OF_PLAN * plan.solver.cost(problem, plan, pilot).seconds
    steps = steps[: np.count_nonzero(spent <= budget)]
    # Other criteria do not estimate the squared error.
    return steps if len(steps) > 1 and steps[0].selection in ("gcv", "loo", "cv") else []
