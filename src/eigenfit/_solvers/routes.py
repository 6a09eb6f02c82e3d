"""The solvers that fit a kernel expansion: what each needs, what it costs, and where it starts."""

from dataclasses import replace

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends.memory import NotEnoughMemory
from eigenfit._data.dataset import ArrayDataset
from eigenfit._selection import CRITERIA
from eigenfit._solvers.centers import choose_centers
from eigenfit._solvers.cholesky import SMALLEST_ALPHA, SMALLEST_REFINED_ALPHA, solve_cholesky
from eigenfit._solvers.dual import Dual
from eigenfit._solvers.early_stopping import stop_early
from eigenfit._solvers.features import CenterFeatures
from eigenfit._solvers.fold_moments import MOST_STORED_FOLDS
from eigenfit._solvers.iterative import solve_iteratively
from eigenfit._solvers.nystrom import solve_nystrom
from eigenfit._solvers.primal import Primal
from eigenfit._solvers.problem import Problem, Solution
from eigenfit._solvers.product_systems import gains_from_storing
from eigenfit._solvers.solver import (
    Cost,
    Pilot,
    Plan,
    Solver,
    algebra_seconds,
    eigh_seconds,
    kernel_seconds,
    n_regs,
)
from eigenfit._solvers.two_level import BLOCK_ROWS, LEAST_FLOAT32_ALPHA, MOST_RIDGES, low_rank
from eigenfit._spectral.leave_one_out import has_exact_leave_one_out
from eigenfit.filters import Tikhonov
from eigenfit.filters._iterations import Iteration
from eigenfit.kernels._names import Lookup

_SECONDS_PER_STORED_BYTE, _MOST_STORED_BYTES = 1e-10, 8e9
_SECONDS_PER_STREAMED_ROW = 1e-5  # of reading it again, which may mean parsing a file


class Eigh(Solver):
    """Diagonalises the kernel matrix, or the moments of centres or a basis. Any filter goes."""

    name = "eigh"

    def obstacle(self, problem: Problem, plan: Plan) -> str | None:
        return "does not give the evidence" if problem.needs_evidence else None

    def volunteers(self, problem: Problem, plan: Plan) -> bool:
        return not plan.takes_all_rows or problem.data.n_rows <= thresholds.MOST_EIGH_ROWS

    def cost(self, problem: Problem, plan: Plan, pilot: Pilot) -> Cost:
        m, n, n_folds = problem.data.n_rows, _width(problem, plan), _n_folds(problem)
        if plan.takes_all_rows:
            seconds = (1 + n_folds / 2) * eigh_seconds(m)
            matrices = 3
        else:
            seconds = _moment_seconds(problem, plan, pilot) + (1 + n_folds) * 1.4 * eigh_seconds(n)
            matrices = 7 + 2 * min(n_folds, MOST_STORED_FOLDS)
        # Eigenvectors and moments come back to the host. The three matrices counted for the
        # decomposition are LAPACK's, and a device may take more.
        numbers = matrices * n**2 + _vectors(problem, n)
        return Cost(seconds, numbers + (problem.backend.eigh_matrices - 3) * n**2, numbers)

    def default_selection(self, problem: Problem, plan: Plan) -> str:
        data, has_leave_one_out = problem.data, has_exact_leave_one_out(problem.filter)
        if plan.takes_all_rows:
            return "loo" if has_leave_one_out else "cv" if data.n_rows > 1 else "gcv"
        # Leave-one-out takes a second pass, which goes unnoticed only for a small basis.
        is_small = data.n_rows * (100 + _width(problem, plan)) ** 2 < 1e10
        if plan.n_centers is None and isinstance(data, ArrayDataset) and is_small:
            return "loo" if has_leave_one_out else "cv" if data.is_uneven else "gcv"
        # GCV takes all leverages to be alike, which uneven weights rule out.
        return "cv" if data.is_uneven else "gcv"

    def check_limits(self, problem: Problem, plan: Plan, remedy: str) -> None:
        backend, n = problem.backend, _width(problem, plan)
        if n > backend.most_eigh_rows:
            raise NotEnoughMemory(
                f"solver='eigh' with {n:,} centres is beyond the eigensolver's limit of "
                f"{backend.most_eigh_rows:,} on device={backend.name!r}.",
                remedy,
            )

    def solve(self, problem: Problem, plan: Plan, pilot: Pilot) -> Solution:
        problem = _with_selection(problem, plan)
        if plan.takes_all_rows:
            return Dual(problem).solve()
        if plan.n_centers is None:
            return Primal(problem, CenterFeatures.of(problem, None)).solve()
        centers = choose_centers(problem, plan.centers, pilot.reg)
        features = CenterFeatures.of(problem, centers.points)
        ids = centers.rows.ids if centers.rows else None
        power = problem.filter._alpha
        likely_reg = pilot.reg if problem.regs is None else problem.regs[-1] ** power
        route = Primal(problem, features, likely_reg, ids)
        solution = route.solve()
        if solution.curve.regs[solution.curve.best].min() ** power < 20 * route.features.late_error:
            del route  # The data asked for a finer fit than late whitening resolves.
            solution = Primal(problem, features, 0.0, ids).solve()
        return replace(solution, fit=solution.fit.on_centers(centers.points, features.kept))


class Cholesky(Solver):
    """Factorizes the kernel matrix of all rows, once for each reg."""

    name, is_dense = "cholesky", True

    def obstacle(self, problem: Problem, plan: Plan) -> str | None:
        if not plan.takes_all_rows:
            return "needs centers='all', or one reg"
        return None if problem.needs_evidence else _obstacle_to_ridge(problem)

    def volunteers(self, problem: Problem, plan: Plan) -> bool:
        limit = (
            thresholds.MOST_EXACT_ROWS if problem.needs_evidence else thresholds.MOST_CHOLESKY_ROWS
        )
        return problem.data.n_rows <= limit or isinstance(problem.kernel, Lookup)

    def cost(self, problem: Problem, plan: Plan, pilot: Pilot) -> Cost:
        m, vectors = problem.data.n_rows, _vectors(problem, problem.data.n_rows)
        one_factor = algebra_seconds(m**3 / 3) + kernel_seconds(problem, m**2 / 2)
        if problem.needs_evidence:  # Each latent function has a factor and its inverse.
            n_latent = problem.data.n_targets if problem.n_solves > 1 else 1
            return Cost(2 * problem.n_solves * one_factor, 2 * n_latent * m**2 + vectors)
        if problem.selection != "auto" or problem.folds or n_regs(problem.regs, 1) > 1:
            per_reg = 2 if problem.folds is None else _n_folds(problem) / 2 + 1
            return Cost(n_regs(problem.regs, 4) * per_reg * one_factor, 2 * m**2 + vectors)
        refinement = kernel_seconds(problem, 5 * m**2)
        if pilot.dimension < m / 10 and problem.regs is None:  # A factor of low rank will do.
            one_factor = min(one_factor, algebra_seconds(m**3 / 14) + refinement)
        elif _alpha(problem, pilot) >= SMALLEST_REFINED_ALPHA:
            one_factor = min(one_factor, 0.6 * one_factor + refinement)
        return Cost(one_factor, m**2 + vectors)

    def default_selection(self, problem: Problem, plan: Plan) -> str:
        return "loo"

    def solve(self, problem: Problem, plan: Plan, pilot: Pilot) -> Solution:
        is_named = problem.selection != "auto" or problem.folds is not None
        # With uneven weights, a sample's reg does not carry over by the count of rows.
        rechecks = is_named or problem.regs is not None or problem.data.is_uneven
        accepted = None if rechecks else pilot.curve
        return solve_cholesky(_with_selection(problem, plan), pilot.reg, accepted, exact=is_named)


class CholeskyOnCenters(Solver):
    """Factorizes the moments of fewer centres than rows, for one reg."""

    name = "cholesky"

    def obstacle(self, problem: Problem, plan: Plan) -> str | None:
        if plan.n_centers is None or not problem.has_one_ridge or problem.selection == "loo":
            return "needs centers='all', or one reg"
        return None if problem.needs_evidence else _obstacle_to_ridge(problem)

    def cost(self, problem: Problem, plan: Plan, pilot: Pilot) -> Cost:
        n, n_folds = _width(problem, plan), _n_folds(problem)
        choice = _choice_seconds(plan)
        each = (
            _moment_seconds(problem, plan, pilot)
            - choice
            + algebra_seconds(2.5 * (2 + n_folds) * n**3)
        )
        numbers = (7 + min(n_folds, MOST_STORED_FOLDS)) * n**2 + _vectors(problem, n)
        return Cost(choice + problem.n_solves * each, numbers)

    def solve(self, problem: Problem, plan: Plan, pilot: Pilot) -> Solution:
        problem = _with_selection(problem, plan, one_split=True)
        return solve_nystrom(problem, choose_centers(problem, plan.centers, pilot.reg).points)


class Iterative(Solver):
    """Touches the kernel only through products: conjugate gradients, or a filter's own steps."""

    name = "iterative"

    def obstacle(self, problem: Problem, plan: Plan) -> str | None:
        filter, regs, limit = problem.filter, problem.regs, problem.max_iter or 100_000
        if problem.needs_evidence:
            return "does not give the evidence"
        if not isinstance(filter, Iteration) and type(filter) is not Tikhonov:
            return "needs filter='tikhonov', 'landweber' or 'nu_method'"
        if problem.selection == "loo":
            return "does not give the spectrum that selection='loo' needs"
        if not isinstance(filter, Iteration):
            return _obstacle_to_ridge(problem)
        if regs is not None and (steps := filter._n_steps(max(regs[-1], 1e-99))) > limit:
            return f"would take {steps:.3g} steps for reg={regs[-1]:g}, and max_iter is {limit}"
        return _obstacle_without_spectrum(problem)

    def volunteers(self, problem: Problem, plan: Plan) -> bool:
        is_ridge = type(problem.filter) is Tikhonov and not isinstance(problem.kernel, Lookup)
        return is_ridge and (plan.takes_all_rows or (plan.n_centers or 0) > 1000)

    def cost(self, problem: Problem, plan: Plan, pilot: Pilot) -> Cost:
        data, n = problem.data, _width(problem, plan)
        m, n_splits = data.n_rows, 1 + (_n_folds(problem) or 1)
        n_vectors = n_regs(problem.regs, 3) * n_splits * data.n_targets
        # The preconditioner resolves the first `rank` directions of the fit.
        rank: float
        if plan.takes_all_rows:
            rank = low_rank(m, _alpha(problem, pilot))
            n_systems = n_splits * min(n_regs(problem.regs, 3), MOST_RIDGES)
            setup = algebra_seconds((1 + n_systems) * m * (rank + BLOCK_ROWS) ** 2)
            entries, numbers = m**2 / 2, 4 * n_systems * rank**2 + n_systems * m * BLOCK_ROWS
        elif n <= thresholds.MOST_PIVOTED_CENTERS:
            setup = algebra_seconds((12 + n_regs(problem.regs, 3)) * n**3)
            rank, entries, numbers = np.inf, m * n, 10 * n**2
        else:
            setup = algebra_seconds(n**3 / 3)
            rank, entries, numbers = n / 2, (m + n) * n, n**2
        # The iterations must find the others, which takes longer with a smaller ridge.
        unresolved = max(1 - rank / np.clip(pilot.dimension, 1, m), 0)
        n_passes: float = 8 + 9 * unresolved * min(_alpha(problem, pilot) ** -0.25, 6)
        if rank == np.inf:  # Under a tiny ridge, directions that the sample misses count too.
            n_passes = 5 + np.clip(-np.log10(_alpha(problem, pilot) / 1e-4), 0, 4)
        bytes_each = 4 if _alpha(problem, pilot) >= LEAST_FLOAT32_ALPHA else 8
        one_pass = kernel_seconds(problem, entries * bytes_each / 8)
        if (size := bytes_each * entries) < _MOST_STORED_BYTES and gains_from_storing(
            problem, size
        ):
            setup, one_pass = setup + one_pass, size * _SECONDS_PER_STORED_BYTE
        one_pass += algebra_seconds(4 * entries * n_vectors)
        if plan.takes_all_rows:  # Its preconditioner takes time in each pass, and saves passes.
            one_pass += 2 * m * (rank + n_systems * BLOCK_ROWS) * 8 * _SECONDS_PER_STORED_BYTE
            n_passes *= 0.5 if problem.regs is not None else 1.0  # A search may need two rounds.
        seconds = _choice_seconds(plan) + setup + n_passes * (one_pass + _reading_seconds(problem))
        numbers *= 3 if isinstance(problem.filter, Iteration) and not plan.takes_all_rows else 1
        return Cost(seconds, numbers + 10 * n * n_vectors + n * data.n_columns)

    def solve(self, problem: Problem, plan: Plan, pilot: Pilot) -> Solution:
        problem = _with_selection(problem, plan, one_split=True)
        centers = None if plan.takes_all_rows else choose_centers(problem, plan.centers, pilot.reg)
        if not isinstance(problem.filter, Iteration):
            return solve_iteratively(problem, pilot.reg, centers)
        if centers is None:
            return stop_early(problem, None)
        features = CenterFeatures.of(problem, centers.points)
        solution = stop_early(problem, features)
        return replace(solution, fit=solution.fit.on_centers(centers.points, features.kept))


def _obstacle_to_ridge(problem: Problem) -> str | None:
    regs = problem.regs
    if type(problem.filter) is not Tikhonov:
        return "needs filter='tikhonov'"
    if regs is not None and regs[-1] * problem.data.n_rows < SMALLEST_ALPHA * problem.kappa2:
        return f"cannot resolve reg={regs[-1]:g}, which is close to the rounding error"
    return _obstacle_without_spectrum(problem)


def _obstacle_without_spectrum(problem: Problem) -> str | None:
    if problem.selection in CRITERIA:
        return f"does not give the spectrum that selection={problem.selection!r} needs"
    if problem.per_target and problem.data.n_targets > 1:
        return "shares one reg among the targets, against per_target=True"
    return "needs more than 1 sample" if problem.data.n_rows < 2 else None


def _with_selection(problem: Problem, plan: Plan, one_split: bool = False) -> Problem:
    """With `one_split`, the solver holds rows out itself unless the user asked for folds."""
    folds = problem.folds
    if plan.selection == "cv" and not folds and (problem.selection == "cv" or not one_split):
        folds = problem.data.random_folds()
    return replace(problem, selection=plan.selection, folds=folds)


def _width(problem: Problem, plan: Plan) -> int:
    """The number of functions in the expansion."""
    if plan.takes_all_rows:
        return problem.data.n_rows
    return plan.n_centers or int(problem.kernel._rank(problem.data.n_columns))


def _n_folds(problem: Problem) -> int:
    return len(problem.folds.splits) if problem.folds else 0


def _alpha(problem: Problem, pilot: Pilot) -> float:
    """The likely ridge of a row of mean weight, over the kernel's size. Unknown counts as easy."""
    reg = pilot.reg if problem.regs is None else max(problem.regs[-1], 1e-300)
    return reg * problem.data.n_rows / problem.kappa2 or 1.0


def _vectors(problem: Problem, n: int) -> int:
    return n * (10 * problem.data.n_targets + problem.data.n_columns)


def _reading_seconds(problem: Problem) -> float:
    is_streamed = not isinstance(problem.data, ArrayDataset)
    return is_streamed * problem.data.n_rows * _SECONDS_PER_STREAMED_ROW


def _choice_seconds(plan: Plan) -> float:
    """That of drawing the centres."""
    is_pivoted = isinstance(plan.centers, int) and plan.centers <= thresholds.MOST_PIVOTED_CENTERS
    return algebra_seconds(4.5 * plan.centers**3) if is_pivoted else 0.0


def _moment_seconds(problem: Problem, plan: Plan, pilot: Pilot) -> float:
    m, n = problem.data.n_rows, _width(problem, plan)
    # The smaller the ridge, the more of the whitening must be done row by row.
    products = np.interp(np.log10(_alpha(problem, pilot)), [-5, -2], [2.0, 1.2])
    one_pass = algebra_seconds(products * m * n**2) + kernel_seconds(problem, 2 * m * n)
    return _choice_seconds(plan) + one_pass + _reading_seconds(problem)
