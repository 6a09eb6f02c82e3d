"""What a solver provides. `routes.py` has the solvers, and `plan.py` chooses among them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from eigenfit._common import Array
from eigenfit._solvers.posterior import Posterior
from eigenfit._solvers.problem import Curve, HeldOut, Problem, Solution


class Cost(NamedTuple):
    """An estimate for one typical core, which is only ever compared with other estimates."""

    seconds: float
    numbers: float  # the float64 values that the device holds at the peak
    host_numbers: float = 0.0  # those that the host needs beside a device


class Pilot(NamedTuple):
    """What a search on a sample has shown. The defaults give the cheapest plan that might run."""

    reg: float = 0.0  # a good one for ridge regression on all rows
    dimension: float = 0.0  # about the degrees of freedom of that fit; infinite if unknown
    curve: Curve | None = None  # over reg, on the sample


@dataclass(frozen=True)
class Plan:
    """How a problem is to be solved.

    Attributes
    ----------
    centers : "all", "basis", int or ndarray of shape (n_centers, d)
    selection : str
        The criterion that chooses reg.
    """

    solver: "Solver"
    centers: Any
    selection: str = "auto"

    @property
    def takes_all_rows(self) -> bool:
        return isinstance(self.centers, str) and self.centers == "all"

    @property
    def n_centers(self) -> int | None:
        """The count, where the centres are not all rows or a basis."""
        if isinstance(self.centers, str):
            return None
        return len(self.centers) if isinstance(self.centers, np.ndarray) else int(self.centers)


class Conditioned(NamedTuple):
    """A Gaussian process given the rows."""

    posterior: Posterior
    held_out: HeldOut
    log_evidence: float
    held_out_variance: Array | None = None  # (n,), of the latent values, where it is known
    dimension: float = np.nan  # the degrees of freedom


class Solver(ABC):
    """One way to fit a kernel to rows with Gaussian noise. Instances hold no state.

    A problem's weights are the rows' precisions, up to the factor that its reg gives. Likelihoods
    reach a solver in that form, so that every solver serves all of them.
    """

    #: What ``solver=`` asks for, and what ``solver_`` reports.
    name: str
    #: Whether it needs all rows and one Cholesky factor, and so can run expectation propagation.
    is_dense = False

    @abstractmethod
    def obstacle(self, problem: Problem, plan: Plan) -> str | None:
        """Why it cannot carry out this plan, as words that follow its name. None if it can."""

    @abstractmethod
    def cost(self, problem: Problem, plan: Plan, pilot: Pilot) -> Cost:
        """That of a plan which has no obstacle."""

    def volunteers(self, problem: Problem, plan: Plan) -> bool:
        """Whether the planner may choose it unasked."""
        return True

    def default_selection(self, problem: Problem, plan: Plan) -> str:
        """The criterion that ``selection="auto"`` means."""
        return "cv"

    def check_limits(self, problem: Problem, plan: Plan, remedy: str) -> None:
        """Refuse a plan that is beyond the device for another reason than memory."""
        return None

    def solve(self, problem: Problem, plan: Plan, pilot: Pilot) -> Solution:
        """The best of the problem's regs, as a kernel expansion with held-out residuals.

        A solver defines this or, if its fit is no expansion, `condition`.
        """
        raise NotImplementedError

    def condition(self, problem: Problem, plan: Plan) -> Conditioned | None:
        """The posterior for the problem's one reg. None leaves it to be made from `solve`."""
        return None


#: The rates behind every estimate: float64 operations a second in a large product, and the seconds
#: for one entry of a kernel of one term on few columns.
OPERATIONS_PER_SECOND, SECONDS_PER_ENTRY = 4.5e10, 0.65e-9


def kernel_seconds(problem: Problem, n_entries: float) -> float:
    """The time to compute so many entries of the kernel matrix in float64."""
    return n_entries * SECONDS_PER_ENTRY * (problem.n_terms + problem.data.n_columns / 8)


def algebra_seconds(n_operations: float) -> float:
    return n_operations / OPERATIONS_PER_SECOND


def eigh_seconds(size: float) -> float:
    return algebra_seconds(7 * size**3)


def n_regs(regs: Array | None, searched: int) -> int:
    """How many regs a solver tries, if its own search would try `searched`."""
    return searched if regs is None else len(regs)
