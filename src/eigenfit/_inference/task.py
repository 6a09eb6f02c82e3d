"""What a fit of a Gaussian process is given, and what it returns."""

from dataclasses import dataclass, replace

import numpy as np

from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._data.dataset import Dataset
from eigenfit._data.rows import Rows
from eigenfit._data.splits import Folds
from eigenfit._inference.learner import Learner
from eigenfit._inference.likelihoods import Likelihood
from eigenfit._inference.process import Process
from eigenfit._solvers.posterior import Posterior
from eigenfit._solvers.problem import Problem
from eigenfit._solvers.solver import Conditioned
from eigenfit.filters import Tikhonov

_SWEEPS = 4  # about as many as a likelihood that is not Gaussian needs from a good start


def count_solves(likelihood: Likelihood, n_targets: int) -> int:
    """About how many Gaussian fits one with this likelihood costs."""
    return 1 if likelihood.is_gaussian else _SWEEPS * n_targets


def rows_of_equal_cost(gaussian_rows: int, likelihood: Likelihood, n_targets: int) -> int:
    """The rows that cost about as much as so many do with a Gaussian likelihood."""
    return int(gaussian_rows / count_solves(likelihood, n_targets) ** (1 / 3))


@dataclass(frozen=True)
class Task:
    """The rows, and the processes to choose from.

    Attributes
    ----------
    unit_weight : float
        The weight of a row whose noise is the process's own.
    sample : Rows
        To learn from, in random order and with weights in those units.
    groups : ndarray or None
        Of an array's rows, which are held out together.
    folds : Folds or None
        One split that keeps the groups together.
    has_near_copies : bool
        If so, the groups are sets of near copies, and the sample has one row of each.
    """

    data: Dataset
    unit_weight: float
    sample: Rows
    groups: Array | None
    folds: Folds | None
    candidates: list[Process]
    learns_noise: bool
    backend: Backend
    seed: int
    has_near_copies: bool = False

    @property
    def is_flat(self) -> bool:
        """Whether all rows have the same numbers as their targets."""
        return self.candidates[0].likelihood.is_gaussian and not self.data.targets.spread.any()

    def in_units(self, rows: Rows) -> Rows:
        return replace(rows, w=rows.w / self.unit_weight)

    def groups_of(self, rows: Rows) -> Array | None:
        return None if self.groups is None else self.groups[rows.ids]

    def problem(self, process: Process) -> Problem:
        """As the planner and the solvers see the process."""
        noise = process.noise
        if process.known_variances is not None:
            noise = 1 / np.mean(1 / np.maximum(process.noises(self.sample), 1e-300))
        return Problem(
            self.data,
            process.kernel,
            np.array([noise * self.unit_weight / self.data.targets.weight]),
            self.folds,
            process.trend.has_constant,
            self.backend,
            Tikhonov(),
            selection="auto",
            per_target=False,
            seed=self.seed,
            trend=process.trend,
            groups=self.groups,
            n_solves=count_solves(process.likelihood, self.data.n_targets),
        )


@dataclass(frozen=True)
class ProcessFit:
    process: Process
    posterior: Posterior
    solver: str
    log_evidence: float
    held_out: Rows
    held_out_mean: Array  # (n, k), of the latent values
    held_out_variance: Array | None = None  # the same, with a group's effect, where it is known
    dimension: float = np.nan  # the degrees of freedom, where the solver can measure them
    n_steps: int = 0  # of learning
    learner: Learner | None = None  # the one whose process this is
    # Where the fit is exact, those that have learnt a candidate from the whole sample.
    learners: tuple[Learner, ...] = ()
    draws: tuple[Process, ...] = ()  # over which the posterior averages

    @staticmethod
    def of(process: Process, solver: str, result: Conditioned) -> "ProcessFit":
        """From a solver that makes its own posterior."""
        posterior, held_out, log_evidence, variance, dimension = result
        rows, mean = held_out.rows, held_out.rows.Y - held_out.residuals
        if variance is not None:
            variance = np.broadcast_to(variance[:, None], mean.shape)
        return ProcessFit(process, posterior, solver, log_evidence, rows, mean, variance, dimension)

    @property
    def processes(self) -> tuple[Process, ...]:
        """Those over which the posterior averages, or else the only one."""
        return self.draws or (self.process,)

    @property
    def mean_noise(self) -> float:
        return float(np.mean([process.noise for process in self.processes]))

    @property
    def mean_group_variance(self) -> float:
        return float(np.mean([process.group_variance for process in self.processes]))

    @property
    def held_out_scores(self) -> Array:
        variance = (
            0 * self.held_out_mean if self.held_out_variance is None else self.held_out_variance
        )
        return self.process.likelihood.scores(self.held_out_mean, variance)
