"""A whole fit: plan, search, solve."""

from dataclasses import replace

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._solvers.dual import is_indefinite
from eigenfit._solvers.early_stopping import MAX_STEPS
from eigenfit._solvers.growth import solve_on_enough_centers
from eigenfit._solvers.plan import Request, can_take_all_rows, carry_out, make_plan
from eigenfit._solvers.problem import Problem, Solution, largest_diagonal
from eigenfit._solvers.solver import Pilot, Plan, algebra_seconds
from eigenfit._tuning.length_scale import fine_rows, tune
from eigenfit.filters._iterations import Iteration
from eigenfit.kernels._radial import has_automatic_scale

# A row this many times heavier than its cap is pinned to rounding, and more would cost digits.
_MOST_PINNING = 1e6
_SEARCH_FACTORS = 18  # The search costs about as much as so many factors of its largest sample.


def fit_problem(
    problem: Problem, request: Request, scoring_weights: Array | None = None
) -> tuple[Problem, Plan, Solution]:
    """The problem with its kernel and filter settled, the plan that ran, and what it found.

    With `scoring_weights`, those choose the kernel and reg, and the rows' own weights then fit.
    """
    if scoring_weights is None:
        return _fit(problem, request)
    scoring, to_scoring = _reweighted(problem, scoring_weights)
    scoring, plan, chosen = _fit(scoring, request)
    curve = replace(chosen.curve, regs=chosen.curve.regs / to_scoring)
    if problem.regs is not None:
        curve = replace(curve, regs=problem.regs)  # the very numbers that were given
    regs = np.unique(curve.regs[curve.best])[::-1]
    settled = replace(problem, kernel=scoring.kernel, filter=scoring.filter)
    pinning = np.minimum(problem.array.w, _MOST_PINNING * scoring_weights)
    _, last, solution = _fit(_reweighted(replace(settled, regs=regs), pinning)[0], request)
    if len(regs) > 1:  # Each target has chosen again, among the winners.
        curve = replace(solution.curve, regs=regs)
    solution = replace(solution, curve=curve, held_out=chosen.held_out)
    return settled, replace(last, selection=plan.selection), solution


def _reweighted(problem: Problem, w: Array) -> tuple[Problem, float]:
    """The problem with other weights and the same penalty, and the factor that its regs got."""
    factor = float(problem.array.w.sum() / w.sum()) ** (1 / problem.filter._alpha)
    regs = None if problem.regs is None else problem.regs * factor
    return replace(problem, data=problem.array.with_weights(w), regs=regs), factor


def _fit(problem: Problem, request: Request) -> tuple[Problem, Plan, Solution]:
    if isinstance(problem.filter, Iteration) and problem.filter.step is None:
        step_filter = problem.filter._for_kernel(_largest_entry(problem))
        problem = replace(problem, filter=step_filter)
    search_rows = fine_rows(problem.data.n_rows, None)
    request = replace(request, other_seconds=algebra_seconds(_SEARCH_FACTORS * search_rows**3 / 3))
    plan = make_plan(problem, request)  # refuses before any work
    direct = plan.solver.name == "eigh" and plan.n_centers is None
    if direct and not has_automatic_scale(problem.kernel):
        return problem, plan, carry_out(problem, plan, Pilot())

    planned_by_size = plan.n_centers is not None and isinstance(request.centers, str)
    needs_reg = planned_by_size or (problem.regs is None and plan.solver.name != "eigh")
    # Only a factor of all rows takes the sample's reg unchecked.
    needs_reg &= plan.solver.is_dense or problem.data.n_rows <= thresholds.MOST_CHOLESKY_ROWS
    exact = can_take_all_rows(problem, request)
    with problem.backend.progress.stage("Searching scale and reg"):
        provisional = replace(plan, centers="all") if planned_by_size else plan
        tuned = tune(_within_reach(problem, plan), provisional, needs_reg, exact)
    if plan.n_centers is not None and is_indefinite(tuned.spectrum.eigenvalues, problem):
        raise ValueError("The kernel is indefinite, which needs centers='all'.")
    problem = replace(problem, kernel=tuned.kernel)
    plan = make_plan(problem, request, tuned.pilot)
    plan, solution = solve_on_enough_centers(problem, request, plan, tuned.pilot)
    return problem, plan, replace(solution, spectrum=solution.spectrum or tuned.spectrum)


def _within_reach(problem: Problem, plan: Plan) -> Problem:
    """Keep the search from a scale whose best reg would take an iteration too many steps."""
    filter = problem.filter
    if not isinstance(filter, Iteration) or problem.regs is not None:
        return problem
    steps = filter._longest_automatic
    if plan.solver.name == "iterative":
        steps = problem.max_iter or MAX_STEPS
    if steps == np.inf:
        return problem
    return replace(problem, regs=filter._reg_after(np.geomspace(1, max(steps / 2, 2), 25)))


def _largest_entry(problem: Problem) -> float:
    """max K(x, x) over all rows, which sets the step of an iteration."""
    kernel = problem.kernel

    def largest(rows: Rows, _: object) -> list[float]:
        return [largest_diagonal(kernel, rows.X)]

    return float(np.max(problem.data.reduce(largest, problem.backend)))
