"""A whole fit of a Gaussian process: plan, learn the kernel on samples, condition on all rows."""

from dataclasses import replace

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends import CpuBackend
from eigenfit._data.dataset import ArrayDataset
from eigenfit._data.rows import Rows
from eigenfit._inference.evidence import condition
from eigenfit._inference.independent import (
    with_copies_discounted,
    with_known_as_weights,
    without_group_effects,
)
from eigenfit._inference.laplace import fit_by_newton
from eigenfit._inference.learner import Learner
from eigenfit._inference.nearest_route import (
    NEAREST,
    beats_centers,
    exact_error,
    fit_nearest,
    try_nearest,
)
from eigenfit._inference.neighborhoods import NeighborhoodLearner, coarse_learner
from eigenfit._inference.parameters import KernelParameters
from eigenfit._inference.process import Process
from eigenfit._inference.propagation import Sites
from eigenfit._inference.series_route import fit_series
from eigenfit._inference.starts import learn
from eigenfit._inference.task import ProcessFit, Task, count_solves, rows_of_equal_cost
from eigenfit._solvers import roughness
from eigenfit._solvers.nearest.solver import Nearest
from eigenfit._solvers.plan import Request, can_take_all_rows, make_plan
from eigenfit._solvers.posterior import ExpansionPosterior
from eigenfit._solvers.problem import Fit
from eigenfit._solvers.solver import Pilot, Plan, algebra_seconds
from eigenfit.kernels._sparse import SparseRows

_FACTORS_WHILE_LEARNING = 36  # of the largest sample, counting a gradient as two
_FLAT_NOISE = 1e-8  # as a share of the variance, where several targets are all equal
_CLEARLY_BETTER = 0.8  # a share of the squared error


def fit_process(task: Task, centers: object) -> ProcessFit:
    """`centers` is the GP estimators' option, checked."""
    if series := fit_series(task, centers):
        return series
    is_word, stage = isinstance(centers, str), task.backend.progress.stage
    if is_word and centers == "nearest":
        with stage("Learning from the nearest rows"), CpuBackend().running():
            task = _for_neighbors(task)
            return fit_nearest(task, NeighborhoodLearner(task, coarse_learner(task).process))
    request, problem = _request(task, centers), task.problem(task.candidates[0])
    make_plan(problem, request)  # It refuses before any work.
    trial = coarse = None
    is_dense = roughness.can_use_neighbors(task.data) and not Nearest().obstacle(problem, NEAREST)
    if is_word and centers == "auto" and is_dense and not task.is_flat:
        with stage("Learning from the nearest rows"), CpuBackend().running():
            plain, affords_exact = _for_neighbors(task), can_take_all_rows(problem, request)
            coarse = coarse_learner(plain)
            trial = try_nearest(plain, coarse.process, affords_exact)
            coarse = coarse if plain is task else None
            if trial and trial.stands_alone:
                return trial.finish()
    fit = _fit_expansion(task, request, coarse)
    if trial is None or trial.is_outdone_by(fit):
        return fit
    with stage("Learning from the nearest rows"), CpuBackend().running():
        rival = trial.finish()
    return rival if beats_centers(task, rival, fit) else fit


def _for_neighbors(task: Task) -> Task:
    """Neighbourhoods take only weights. Known errors become those, and group effects noise."""
    if task.candidates[0].known_variances is not None:
        task = with_known_as_weights(task, coarse_learner(task).process)[0]
    if task.candidates[0].groups is None:
        return task
    return replace(task, candidates=[replace(each, groups=None) for each in task.candidates])


def _request(task: Task, centers: object) -> Request:
    likelihood, k = task.candidates[0].likelihood, task.data.n_targets
    most = rows_of_equal_cost(thresholds.MOST_EIGH_CENTERS, likelihood, k)
    operations = _FACTORS_WHILE_LEARNING * count_solves(likelihood, k) * len(task.sample) ** 3 / 3
    learning = 1 + algebra_seconds(operations)
    return Request(
        centers,
        counts=(most * 3 // 8, most // 2, most),
        other_seconds=learning,
        needs_spectrum=False,
    )


def _fit_expansion(task: Task, request: Request, coarse: Learner | None) -> ProcessFit:
    with task.backend.progress.stage("Learning the kernel"), CpuBackend().running():
        learners = _learn(task, coarse)
        learner = learners[0]
        if can_take_all_rows(task.problem(learner.process), request):
            learner = _with_fine_detail(task, learner)
    process = learner.process
    task = with_copies_discounted(task, process)
    problem = task.problem(process)
    plan, pilot, start = make_plan(problem, request), Pilot(), None
    if not plan.solver.is_dense:  # The sample's degrees of freedom may yet call for all rows.
        pilot, start = _pilot(task, learner, process)
        plan = make_plan(problem, request, pilot)
    if start is None or plan.solver.is_dense:
        fit = _fit_exactly(task, learner, process, plan)
        fit = replace(fit, learners=tuple(learners) if learner is learners[0] else ())
    else:
        fit = _fit_approximately(task, process, request, plan, pilot, start)
    return replace(fit, n_steps=learners[0].descent.n_steps, learner=learner)


def _learn(task: Task, coarse: Learner | None) -> list[Learner]:
    rows, spread, first = task.sample, task.data.spread, task.candidates[0]
    if not task.is_flat:
        return learn(task.candidates, task.learns_noise, rows, spread, task.backend, earlier=coarse)
    # Equal targets would tell the evidence that no others exist anywhere, so the prior stays.
    variance = first.likelihood.start(rows.Y, rows.w)[1]
    if len(rows) == 1:  # It is also the only hint at the columns' units.
        spread = np.where(rows.X[0] != 0, np.abs(rows.X[0]), 1.0)
    if task.learns_noise and len(rows) > 1:
        first = replace(first, noise=_FLAT_NOISE * variance)
    parameters = KernelParameters(first, task.learns_noise, rows.X[:200], spread, variance)
    return [Learner(parameters, rows, np.arange(len(rows)), task.backend)]


def _pilot(task: Task, learner: Learner, process: Process) -> tuple[Pilot, Fit]:
    """What the learning sample shows of the fit to all rows, and the fit to that sample."""
    rows, regs = task.sample, task.problem(process).regs
    assert regs is not None
    evidence = condition(process, rows, task.backend, learner.sites_for(rows))
    m, n = task.data.n_rows, len(rows)
    dimension = evidence.dimension(m)
    if process.likelihood.is_gaussian and n >= 400:  # A quarter of it shows how fast they grow.
        on_sample = evidence.dimension(n)
        on_quarter = condition(process, rows[: n // 4], task.backend, None).dimension(n // 4)
        growth = np.log((1 + on_sample) / (1 + on_quarter)) / np.log(4)
        dimension = min(dimension, on_sample * (m / n) ** max(growth, on_sample / n))
    return Pilot(regs[0], dimension), evidence.fit


def _fit_approximately(
    task: Task, process: Process, request: Request, plan: Plan, pilot: Pilot, start: Fit
) -> ProcessFit:
    """These solvers take independent noise in inverse proportion to the weights."""
    plain_task, plain = with_known_as_weights(task, process)
    plain_task, plain = without_group_effects(plain_task, plain, start)
    fit = _fit_by_solver(plain_task, plain, plan) or fit_by_newton(
        plain_task, plain, request, plan, pilot, start
    )
    if plain is process:
        return fit
    assert isinstance(task.data, ArrayDataset)
    # Without a normal likelihood the effects stayed in the targets, so the fit averages over them.
    process = process if process.likelihood.is_gaussian else plain
    return replace(fit, process=process, held_out=task.data.rows(fit.held_out.ids))


def _fit_by_solver(task: Task, process: Process, plan: Plan) -> ProcessFit | None:
    """For a solver that makes its own posterior."""
    if not (result := plan.solver.condition(task.problem(process), plan)):
        return None
    # The solver's variances know nothing of any group effects that were taken off the targets.
    return ProcessFit.of(
        process, plan.solver.name, result._replace(held_out_variance=None, dimension=np.nan)
    )


def _fit_exactly(task: Task, learner: Learner, process: Process, plan: Plan) -> ProcessFit:
    assert isinstance(task.data, ArrayDataset)
    rows = task.in_units(task.data.rows())
    with task.backend.progress.stage("Conditioning on the rows"):
        return conditioned(task, process, rows, learner.sites_for(rows), plan.solver.name)


def conditioned(
    task: Task, process: Process, rows: Rows, sites: Sites | None, solver: str
) -> ProcessFit:
    """The exact fit of this process to all the task's rows."""
    evidence = condition(process, rows, task.backend, sites)
    mean, variance = evidence.held_out(task.groups)
    systems, dimension = evidence.systems, evidence.dimension(len(rows))
    for system in systems:
        system.forget_inverse()
    posterior = ExpansionPosterior.of(evidence.fit, np.transpose([s.ridge for s in systems]))
    posterior.group_effects = evidence.group_effects
    posterior.keep_systems(systems, task.backend)
    is_essential = np.isinf(variance)  # Without such a row the trend has no value there.
    mean = np.where(is_essential, process.likelihood.start(rows.Y, rows.w)[0], mean)
    variance = np.broadcast_to(np.where(is_essential, 0, variance), mean.shape)
    log_evidence = evidence.log_evidence
    return ProcessFit(process, posterior, solver, log_evidence, rows, mean, variance, dimension)


def _with_fine_detail(task: Task, learner: Learner) -> Learner:
    """Where the nearest rows predict far better than the noise allows, learn again on patches.

    The first sample was too thin to show such detail, and descent does not find it later.
    """
    data, process = task.data, learner.process
    assert isinstance(data, ArrayDataset)
    is_plain = process.likelihood.is_gaussian and not isinstance(process.kernel, SparseRows)
    if not (is_plain and task.learns_noise and data.n_rows > 300):
        return learner
    if not roughness.is_rough(data, task.folds, process.noise, data.spread):
        return learner
    rows = task.in_units(data.rows(roughness.patches(data, data.spread, len(task.sample))))
    spread = data.spread * (50 / data.n_rows) ** (1 / data.n_columns)  # that of a first patch
    detailed = learn(task.candidates, True, rows, spread, task.backend)[0]
    if detailed.process.noise >= _CLEARLY_BETTER * process.noise:
        return learner
    # Patches can be easier than the table, so both kernels are tried on them.
    fine, plain = (exact_error(task, each, rows) for each in (detailed.process, process))
    return detailed if fine < _CLEARLY_BETTER * plain else learner
