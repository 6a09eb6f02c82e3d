"""Any likelihood on any solver, by Laplace's approximation.

Newton's method finds the most probable functions. Each step is a ridge regression on working
targets, so it needs nothing of a solver but `solve`. A Gaussian likelihood needs only one.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from eigenfit._backends import Backend
from eigenfit._common import EPS, Array
from eigenfit._data.dataset import MappedDataset
from eigenfit._data.rows import Rows, Summary
from eigenfit._inference.process import Process
from eigenfit._inference.propagation import least_precision
from eigenfit._inference.task import ProcessFit, Task
from eigenfit._solvers.centers import choose_centers, ridges_at_centers
from eigenfit._solvers.features import CenterFeatures
from eigenfit._solvers.growth import solve_on_enough_centers
from eigenfit._solvers.plan import Request
from eigenfit._solvers.posterior import ExpansionPosterior
from eigenfit._solvers.problem import Expansion, Fit, Problem, Solution
from eigenfit._solvers.solver import Pilot, Plan
from eigenfit._solvers.validation import with_hold_out

_MOST_STEPS, _MOST_HALVINGS = 20, 8


def fit_by_newton(
    task: Task, process: Process, request: Request, plan: Plan, pilot: Pilot, start: Fit
) -> ProcessFit:
    """`start` is the fit to a sample."""
    problem, backend = with_hold_out(task.problem(process)), task.backend
    if process.likelihood.is_gaussian:
        unresolved = 100 * EPS * problem.kappa2 * task.data.targets.weight / task.unit_weight
        process = replace(process, noise=max(process.noise, unresolved))
        problems = [replace(task.problem(process), folds=problem.folds)]
        plan, solution = solve_on_enough_centers(problems[0], request, plan, pilot, _solve)
        solutions, centers = [solution], solution.fit.expansion.centers
        assert centers is not None
        state = _State.at(solutions[0].fit, process, task)
    else:
        if plan.n_centers is None:
            centers = problem.array.rows().X
        else:
            centers = choose_centers(problem, plan.centers, pilot.reg).points
            plan = replace(plan, centers=centers)
        state = _State.at(_projected(start, problem, centers), process, task)
        for _ in range(_MOST_STEPS):
            problems = state.working_problems(problem)
            solutions = [_solve(each, plan, pilot) for each in problems]
            previous, state = state, state.step_toward(_joined(solutions), task)
            if state.value - previous.value < 1e-2 + 1e-5 * task.data.n_rows:
                break

    ridges = [ridges_at_centers(each, centers, _only_reg(each)) for each in problems]
    posterior = ExpansionPosterior.of(state.fit, np.transpose(ridges))
    assert problem.folds
    mean = np.hstack([each.held_out.rows.Y - each.held_out.residuals for each in solutions])
    rows = task.data.sample_held_out(problem.folds.splits[-1], len(mean), backend)
    variance = None
    if not process.likelihood.is_gaussian:  # Only then do predictions depend on the variance.
        unwrapped = replace(posterior, kernel=process.kernel, centers=centers)
        variance = unwrapped.marginals(rows.X, backend)[1]
        posterior.keep_systems(unwrapped.systems(backend), backend)
    log_evidence = state.value + sum(each.log_volume for each in solutions)
    return ProcessFit(process, posterior, plan.solver.name, log_evidence, rows, mean, variance)


@dataclass(frozen=True)
class _Linearization:
    """The likelihood near some latent functions. It is sent to wherever the rows are."""

    fit: Fit
    process: Process
    unit_weight: float

    def _at(self, rows: Rows, backend: Backend) -> tuple[Array, Array, Array]:
        """The log density, the working targets and their precisions."""
        likelihood, w = self.process.dispersed, rows.w[:, None] / self.unit_weight
        arguments = (F := self.fit.at(rows.X, backend)), rows.Y, self.process.strength(w)
        slope, curvature = likelihood.slopes(*arguments)
        precision = np.maximum(curvature, least_precision(self.process, slope, w))
        working = F + slope / precision
        return likelihood.log_density(*arguments), working, np.broadcast_to(precision, F.shape)

    def sums(self, rows: Rows, backend: Backend) -> tuple[float, tuple[Summary, ...]]:
        """The log likelihood, and a summary of each function's working targets."""
        log_density, working, precision = self._at(rows, backend)
        pairs = zip(working.T, precision.T, strict=True)
        return float(log_density.sum()), tuple(Summary.of(z[:, None], w) for z, w in pairs)

    def working_rows(self, function: int, rows: Rows, backend: Backend) -> Rows:
        _, working, precision = self._at(rows, backend)
        return replace(rows, Y=working[:, [function]], w=precision[:, function].copy())


@dataclass(frozen=True)
class _State:
    """Latent functions, with the log of their likelihood times their prior."""

    linearization: _Linearization
    value: float
    summaries: tuple[Summary, ...]

    @staticmethod
    def at(fit: Fit, process: Process, task: Task) -> "_State":
        linearization = _Linearization(fit, process, task.unit_weight)
        log_likelihood, summaries = task.data.reduce(linearization.sums, task.backend)
        assert fit.expansion.centers is not None
        at_centers = fit.expansion.tiles(task.backend).times(fit.expansion.centers, fit.coef)
        trend, trend_coef = fit.whole_trend()
        slopes = trend_coef[int(trend.has_constant) :]
        penalty = np.vdot(fit.coef, at_centers) + trend.precision * np.vdot(slopes, slopes)
        return _State(linearization, float(log_likelihood - penalty / 2), summaries)

    @property
    def fit(self) -> Fit:
        return self.linearization.fit

    def working_problems(self, problem: Problem) -> list[Problem]:
        """The ridge regression of a Newton step, for each latent function."""
        return [
            replace(
                problem,
                data=MappedDataset(
                    problem.data, partial(self.linearization.working_rows, j), summary
                ),
                regs=np.array([1 / summary.weight]),
                n_solves=1,
            )
            for j, summary in enumerate(self.summaries)
        ]

    def step_toward(self, proposal: Fit, task: Task) -> "_State":
        """As far as is an improvement, by halving."""
        (trend, trend_coef), coef = self.fit.whole_trend(), self.fit.coef
        if not np.array_equal(proposal.expansion.centers, self.fit.expansion.centers):  # type: ignore[arg-type]
            raise RuntimeError("A solver must return the plan's centres, in their order.")
        for share in 0.5 ** np.arange(_MOST_HALVINGS):
            fit = Fit.with_trend(
                proposal.expansion,
                coef + share * (proposal.coef - coef),
                trend,
                trend_coef + share * (proposal.whole_trend()[1] - trend_coef),
            )
            if (state := _State.at(fit, self.linearization.process, task)).value >= self.value:
                return state
        return self


def _solve(problem: Problem, plan: Plan, pilot: Pilot) -> Solution:
    return plan.solver.solve(problem, plan, pilot)


def _only_reg(problem: Problem) -> float:
    assert problem.regs is not None
    return float(problem.regs[0])


def _projected(fit: Fit, problem: Problem, centers: Array) -> Fit:
    """The expansion in these centres that has the same values there."""
    features, backend = CenterFeatures.of(problem, centers), problem.backend
    assert features.expansion.centers is not None
    values = fit.expansion.tiles(backend).times(features.expansion.centers, fit.coef)
    whiten = partial(features.whiten, backend=backend)
    coef = backend.on_columns(lambda rows: whiten(whiten(rows), transpose=True), values)
    return Fit.with_trend(features.expansion, coef, *fit.whole_trend()).on_centers(
        centers, features.kept
    )


def _joined(solutions: list[Solution]) -> Fit:
    """One fit of all the latent functions."""
    fits = [solution.fit for solution in solutions]
    coef = np.hstack([fit.coef for fit in fits])
    trend_coef = np.hstack([fit.whole_trend()[1] for fit in fits])
    expansion = Expansion(fits[0].expansion.kernel, fits[0].expansion.centers)
    return Fit.with_trend(expansion, coef, fits[0].whole_trend()[0], trend_coef)
