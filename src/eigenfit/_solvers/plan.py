"""The planner: centres, solver and selection, from the options and each solver's estimate of cost.

It takes the most exact plan that costs little more than the cheapest one with enough centres, and
never more than the budget. So a fit takes no less time on more rows. The plan never depends on free
memory, which can only refuse it. docs/methods.md has the details.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends.memory import free_host_memory, require_memory
from eigenfit._common import Array
from eigenfit._data.dataset import ArrayDataset
from eigenfit._options import option
from eigenfit._solvers.nearest.solver import Nearest
from eigenfit._solvers.problem import Expansion, Fit, Problem, Solution
from eigenfit._solvers.routes import Cholesky, CholeskyOnCenters, Eigh, Iterative
from eigenfit._solvers.solver import Pilot, Plan, Solver
from eigenfit._solvers.state_space.solver import Kalman
from eigenfit._spectral.leave_one_out import has_exact_leave_one_out
from eigenfit.filters import Cutoff, NuMethod, Tikhonov
from eigenfit.kernels import Basis
from eigenfit.kernels._base import leaves
from eigenfit.kernels._exponentials import LagKernel
from eigenfit.kernels._names import Lookup

#: In order of preference: at about the same cost, an earlier one tells more about the fit.
SOLVERS: list[Solver] = [Eigh(), Cholesky(), CholeskyOnCenters(), Iterative(), Nearest(), Kalman()]

# A plan may take this many times as long as a less exact one, the rest of the fit included.
_PRICE_OF_EXACTNESS = 1.25


@dataclass(frozen=True)
class Request:
    """The user's options, and what the caller is ready to spend where they are "auto".

    Attributes
    ----------
    counts : tuple of int, default=None
        The increasing numbers of centres to choose from. None is those of the Spectral estimators.
    seconds : float, default=None
        The budget, though the fewest centres are always afforded. None affords the most.
    other_seconds : float
        About what the rest of the fit takes.
    centers_per_dimension : float
        So many centres for each degree of freedom are enough. Infinity takes all that are afforded.
    needs_spectrum : bool
        Whether few rows are diagonalised for their spectrum's sake, whatever else is cheaper.
    """

    centers: Any = "auto"
    solver: str = "auto"
    counts: tuple[int, ...] | None = None
    seconds: float | None = None
    other_seconds: float = 0.0
    centers_per_dimension: float = 4
    needs_spectrum: bool = True


def solver_names() -> tuple[str, ...]:
    return ("auto", *dict.fromkeys(solver.name for solver in SOLVERS))


def make_plan(problem: Problem, request: Request, pilot: Pilot | None = None) -> Plan:
    """Settle every "auto", or refuse with the options that would work."""
    plan = _choose(problem, request, pilot or Pilot())
    _check_memory(problem, plan, pilot or Pilot())
    return _with_selection(problem, plan)


def smaller_plans(
    problem: Problem, request: Request, pilot: Pilot, counts: list[int]
) -> list[Plan]:
    """A plan for each count, all by one solver. There are none if the options leave no choice."""
    if request.solver != "auto" or len(_choices(problem, request)) == 1:
        return []
    offered = _feasible_plans(problem, replace(request, centers=thresholds.FEW_CENTERS))
    ladders = [[Plan(plan.solver, count) for count in counts] for plan in offered]
    # Few fits get beyond the third count.
    seconds = np.array(
        [sum(p.solver.cost(problem, p, pilot).seconds for p in plans[:3]) for plans in ladders]
    )
    chosen = ladders[int(np.argmax(seconds <= _PRICE_OF_EXACTNESS * seconds.min()))]
    return [_with_selection(problem, plan) for plan in chosen]


def _with_selection(problem: Problem, plan: Plan) -> Plan:
    selection = _named_selection(problem)
    if selection == "auto":
        selection = plan.solver.default_selection(problem, plan)
    return replace(plan, selection=selection)


def can_take_all_rows(problem: Problem, request: Request) -> bool:
    """Whether every row would be a centre, if the target turned out to need that."""
    return _choose(problem, request, Pilot(dimension=np.inf)).takes_all_rows


def prefers_state_space(problem: Problem) -> bool:
    """Whether a Gaussian process is to learn its kernel and take all rows by the Kalman filter.

    Learning repeats a solver's work many times, so the rest of the fit does not count here.
    """
    plans = Plan(Kalman(), "all"), Plan(Cholesky(), "all")
    if not Kalman().suits(problem):
        return False
    by_filter, dense = (plan.solver.cost(problem, plan, Pilot()).seconds for plan in plans)
    # Kernels that are defined by their exponentials have no fast dense form.
    is_slow = any(isinstance(leaf, LagKernel) for leaf, _ in leaves(problem.kernel))
    return by_filter < dense or is_slow


def carry_out(problem: Problem, plan: Plan, pilot: Pilot) -> Solution:
    """Fit a kernel whose parameters are settled."""
    solution, kernel = plan.solver.solve(problem, plan, pilot), problem.kernel
    if not (plan.takes_all_rows and isinstance(kernel, Basis)):
        return solution
    # The basis has more functions than there are rows, and the model keeps their coefficients.
    coef = kernel._solve_penalty(kernel._values(problem.array.rows().X).T @ solution.fit.coef)
    return replace(solution, fit=Fit(Expansion(kernel, None), coef, solution.fit.intercept))


def _choose(problem: Problem, request: Request, pilot: Pilot) -> Plan:
    _named_selection(problem)  # It refuses a criterion that no solver could serve.
    plans = _feasible_plans(problem, request)
    if request.needs_spectrum and problem.data.n_rows <= thresholds.EIGH_ROWS:
        return plans[0]
    costs = [plan.solver.cost(problem, plan, pilot) for plan in plans]
    seconds = request.other_seconds + np.array([cost.seconds for cost in costs])
    counts = np.array([plan.n_centers or np.inf for plan in plans])
    is_open = np.ones(len(plans), bool)
    if np.isfinite(counts).any():
        # The budget is at least the cost of the fewest centres, or with none given, of the most.
        afforded = counts[np.isfinite(counts)].max() if request.seconds is None else counts.min()
        budget = max(
            seconds[counts == afforded].min(), (request.seconds or 0) + request.other_seconds
        )
        is_open = seconds <= _PRICE_OF_EXACTNESS * budget
    enough = min(request.centers_per_dimension * max(pilot.dimension, 1), counts[is_open].max())
    is_open &= counts >= enough
    is_open &= seconds <= _PRICE_OF_EXACTNESS * seconds[is_open].min()
    return plans[int(is_open.argmax())]


def _feasible_plans(problem: Problem, request: Request) -> list[Plan]:
    """Those with the most centres come first, and then those of the preferred solvers."""
    is_named = request.solver != "auto"
    solvers = [solver for solver in SOLVERS if request.solver in ("auto", solver.name)]
    plans = [Plan(solver, centers) for centers in _choices(problem, request) for solver in solvers]
    feasible = [plan for plan in plans if not plan.solver.obstacle(problem, plan)]
    if not feasible:
        obstacle = plans[0].solver.obstacle(problem, plans[0])
        raise ValueError(f"solver={request.solver!r} {obstacle}. Use solver='eigh'.")
    if is_named and len({str(plan.centers) for plan in feasible}) == 1:
        return feasible
    offered = [plan for plan in feasible if plan.solver.volunteers(problem, plan)]
    # Where the centres are named and no solver offers itself, the first that is able must do.
    return offered or (feasible if is_named else feasible[:1])


def _choices(problem: Problem, request: Request) -> list[Any]:
    """The centres to choose from, from the most to the fewest."""
    data, kernel, centers = problem.data, problem.kernel, request.centers
    m, rank, in_memory = data.n_rows, kernel._rank(data.n_columns), isinstance(data, ArrayDataset)
    if not isinstance(centers, str):
        if isinstance(kernel, Basis) and not problem.needs_evidence:
            raise ValueError("A basis has no centres. Leave centers='auto'.")
        return [min(centers, m) if isinstance(centers, int) else centers]
    if centers == "auto" and not problem.needs_evidence:
        is_low_rank = rank <= min(m / 4, thresholds.MOST_EIGH_CENTERS)
        if isinstance(kernel, Basis) and request.solver in ("auto", "eigh"):
            centers = "basis" if rank < m or not in_memory else "all"
        elif request.solver == "cholesky" or isinstance(kernel, Lookup | Basis):
            centers = "all"
        elif not kernel._definite and problem.filter._takes_negative_eigenvalues:
            centers = "all"  # The kernel may be indefinite.
        elif is_low_rank and kernel._definite and m > thresholds.EIGH_ROWS:
            return [int(rank)]  # That many centres already span the whole space.
    if centers == "all" and not in_memory:
        raise ValueError(
            "Using every row as a centre needs the rows in one array, and these are too many to "
            "collect. Give a count as centers."
        )
    if centers != "auto":
        return [centers]
    counts = sorted({min(count, m) for count in request.counts or _counts(problem, request)})
    if not in_memory:
        return counts[::-1]
    return ["all", *[count for count in reversed(counts) if count < m]]


def _counts(problem: Problem, request: Request) -> tuple[int, ...]:
    counts = thresholds.FEW_CENTERS, thresholds.MOST_EIGH_CENTERS
    # With many columns the eigenvalues fall slowly, so further centres go on paying.
    most = thresholds.MANY_WIDE_CENTERS if problem.data.n_columns > 100 else thresholds.MANY_CENTERS
    plan = Plan(Iterative(), most)
    is_wanted = request.solver == "iterative" or (
        request.solver == "auto" and plan.solver.volunteers(problem, plan)
    )
    return (*counts, most) if is_wanted and not plan.solver.obstacle(problem, plan) else counts


def _named_selection(problem: Problem) -> str:
    selection, filter = problem.selection, problem.filter
    if problem.folds:
        if selection not in ("auto", "cv"):
            raise ValueError(
                f"{option('selection', selection)} treats rows as independent and would ignore cv "
                f"and {option('groups')}. Use {option('selection', 'cv')} with them."
            )
        return "cv"
    if selection == "loo" and not has_exact_leave_one_out(filter):
        raise ValueError(
            f"There is no exact leave-one-out formula for {filter!r}. Use "
            f"{option('selection', 'cv')} or {option('selection', 'gcv')}."
        )
    if selection == "evidence" and isinstance(filter, Cutoff | NuMethod):
        raise ValueError(
            f"The evidence is undefined for {filter!r}, whose residual is not positive. Use "
            f"{option('selection', 'gcv')} or {option('selection', 'cv')}."
        )
    return selection


def _check_memory(problem: Problem, plan: Plan, pilot: Pilot) -> None:
    cost = plan.solver.cost(problem, plan, pilot)
    if 8 * cost.numbers < 2**26:
        return
    demands = [(cost.numbers, problem.backend.free_memory())]
    if cost.host_numbers:
        demands.append((cost.host_numbers, free_host_memory()))
    room = min(free for _, free in demands) / 8
    fitting = min(thresholds.MOST_EIGH_CENTERS, int(np.sqrt(room / 20)) // 100 * 100 or 50)
    size = f"{plan.n_centers or problem.data.n_rows:,} {'rows as ' * plan.takes_all_rows}centres"
    job, remedy = f"solver={plan.solver.name!r} with {size}", f"Use centers={fitting}"
    if problem.needs_evidence:
        job = f"A Gaussian process with {size}"
    else:
        remedy += ", solver='auto'"
        is_direct = plan.takes_all_rows and plan.solver.name != Iterative.name
        if is_direct and type(problem.filter) is Tikhonov:
            remedy += ", or keep all rows with solver='iterative'"
    for numbers, free in demands:
        require_memory(int(8 * numbers), free, job, f"{remedy}.")
    plan.solver.check_limits(problem, plan, f"{remedy}.")


def as_grid(reg: Any) -> Array | None:
    """Decreasing candidates from a number or a list. None for "auto"."""
    if isinstance(reg, str) and reg == "auto":
        return None
    regs = np.atleast_1d(reg)
    valid = regs.dtype.kind in "iuf" and regs.ndim == 1 and regs.size
    if not (valid and np.isfinite(regs).all() and (regs >= 0).all()):
        raise ValueError(
            f"{option('reg')} must be 'auto', a number that is not negative, or a list of them; "
            f"got {reg!r}."
        )
    return np.unique(regs.astype(np.float64))[::-1]
