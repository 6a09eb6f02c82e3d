"""The solver that keeps all rows, and predicts each new one from those nearest to it."""

from dataclasses import replace

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends import CpuBackend
from eigenfit._solvers.nearest.geometry import Metric
from eigenfit._solvers.nearest.kriging import is_stationary
from eigenfit._solvers.nearest.posterior import NearestPosterior
from eigenfit._solvers.nearest.search import Search
from eigenfit._solvers.nearest.vecchia import VecchiaEvidence, sample_neighborhoods
from eigenfit._solvers.problem import HeldOut, Problem
from eigenfit._solvers.solver import Conditioned, Cost, Pilot, Plan, Solver

_SECONDS_PER_ROW = 1e-6  # of building the search tree


class Nearest(Solver):
    name = "nearest"

    def obstacle(self, problem: Problem, plan: Plan) -> str | None:
        if not (problem.needs_evidence and problem.n_solves == 1 and plan.takes_all_rows):
            return "is for GPRegressor(centers='nearest'), with a Gaussian likelihood"
        return None if is_stationary(problem.kernel) else "needs a stationary kernel"

    def volunteers(self, problem: Problem, plan: Plan) -> bool:
        """Only the test for a rough target can tell whether a few neighbours are enough."""
        return False

    def cost(self, problem: Problem, plan: Plan, pilot: Pilot) -> Cost:
        data = problem.data
        return Cost(_SECONDS_PER_ROW * data.n_rows, 4 * data.n_rows * data.n_columns)

    def condition(self, problem: Problem, plan: Plan) -> Conditioned:
        data = problem.array
        search = Search(data.rows().X, Metric.of(problem.kernel, data.n_columns))
        posterior, log_evidence = condition_on_neighbors(problem, search, thresholds.NEAREST_SAMPLE)
        rows = data.rows(np.sort(data.order[-thresholds.NEAREST_SAMPLE :]))
        mean, variance = posterior.held_out_marginals(rows.ids, problem.groups, problem.backend)
        held_out = HeldOut(rows, rows.Y - mean)
        return Conditioned(posterior.with_knots(), held_out, log_evidence, variance[:, 0])


def condition_on_neighbors(
    problem: Problem, search: Search, n: int
) -> tuple[NearestPosterior, float]:
    """The posterior and the log evidence, with the trend and the latter from about n rows."""
    data, kernel, trend = problem.array, problem.kernel, problem.trend
    assert trend is not None and problem.regs is not None
    rows, host = data.rows(), CpuBackend(problem.backend.n_jobs)
    rows, noise = replace(rows, w=rows.w / rows.w.sum()), float(problem.regs[0])
    sample, counts = sample_neighborhoods(
        rows, data.order, trend, search, n, problem.seed, host, True
    )
    evidence = VecchiaEvidence(kernel, trend, noise, sample, host)
    fitted_trend = evidence.trend_coef, evidence.trend_root
    posterior = NearestPosterior.of(kernel, trend, noise, rows, *fitted_trend, search)
    return posterior, evidence.log_evidence + float((counts - 1) @ evidence.log_densities)
