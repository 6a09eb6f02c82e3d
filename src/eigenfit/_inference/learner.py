"""Learning a process: descent on minus the log of the evidence times the prior.

A few parameters on a fixed sample take BFGS. Thousands of parameters on a large table take Adam,
with a new block of rows in each step.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._inference import adam, bfgs
from eigenfit._inference.blocks import BLOCK_ACCURACY, BlockSteps, is_one_block
from eigenfit._inference.evidence import Accuracy, Evidence
from eigenfit._inference.process import Process
from eigenfit._inference.propagation import CavityApproximation, Sites, first_sites
from eigenfit._inference.series_evidence import SeriesEvidence, SeriesRows
from eigenfit._solvers.factor import NotDefinite
from eigenfit._solvers.kernel_system import jitters
from eigenfit._solvers.locality import local_blocks
from eigenfit._solvers.nearest.vecchia import Neighborhoods, VecchiaEvidence

_LARGEST_STEP = 0.5  # of Adam, in a parameter's own units


class Parameterization(ABC):
    """A process as a function of one vector, whose prior is standard normal.

    Attributes
    ----------
    widths : ndarray
        How far each entry moves its parameter, which is a logarithm or of like scale.
    """

    widths: Array

    @abstractmethod
    def process(self, vector: Array) -> Process: ...

    def transform(self, vector: Array, rows: Rows) -> Rows:
        """The rows as the process's kernel takes them."""
        return rows

    @abstractmethod
    def gradient(self, vector: Array, evidence: Any) -> Array:
        """That of the log evidence in the vector, for an `Evidence` or a `VecchiaEvidence`."""


class Learner:
    """The parameters so far, and the sites of the rows that they are learnt from.

    Parameters
    ----------
    active : ndarray of int
        The positions of the rows whose targets may be used, in random order.
    level : ndarray, default=None
        The latent values that the sites start from, if the rows are no fair sample.
    """

    def __init__(
        self,
        parameters: Parameterization,
        rows: Rows,
        active: Array,
        backend: Backend,
        level: Array | None = None,
    ) -> None:
        self.parameters, self.rows, self.active, self._backend = parameters, rows, active, backend
        self.descent = bfgs.Descent(np.zeros(len(parameters.widths)))
        process = self.process
        self._sites = None if process.likelihood.is_gaussian else first_sites(process, rows, level)
        self._is_matched = np.zeros(
            len(rows), bool
        )  # to a cavity that the approximation cannot beat
        # What the last block predicts for other rows, and the vector that it had.
        self._last: tuple[CavityApproximation, Array] | None = None

    @property
    def process(self) -> Process:
        return self.parameters.process(self.descent.point)

    def relative_precision(self) -> float:
        """That of the sites over that of a constant's. It is low where labels are predictable."""
        assert self._sites
        rows = self.active[self._is_matched[self.active]]
        constant = first_sites(self.process, self.rows[rows])
        return float(self._sites.precision[rows].mean() / constant.precision.mean())

    def restarted(self, descent: bfgs.Descent) -> "Learner":
        """An independent learner on the same rows and sites."""
        other = copy(self)
        other._sites, other._is_matched = deepcopy(self._sites), self._is_matched.copy()
        other.descent = descent
        return other

    def use_rows(self, active: Array, rows: Rows | None = None) -> None:
        """Go on with these rows. Only a Gaussian likelihood can change to a new table."""
        if (inverse := self.descent.inverse_hessian) is not None:
            # Of the curvature, the prior's share is 1 and the rest grows with the rows.
            values, vectors = np.linalg.eigh(inverse)
            values = 1 / (1 + np.maximum(1 / values - 1, 0) * len(active) / len(self.active))
            self.descent = replace(self.descent, inverse_hessian=vectors * values @ vectors.T)
        self.active, self.rows = active, rows or self.rows

    def sites_for(self, rows: Rows) -> Sites | None:
        """A start for expectation propagation on any rows."""
        if self._last is None:
            return None
        approximation, vector = self._last
        process, rows = self.parameters.process(vector), self.parameters.transform(vector, rows)
        return approximation.sites(process, rows, self._backend)

    def objective(self, vector: Array) -> tuple[float, Callable[[], Array]]:
        """Its value on all active rows, and a function for its gradient."""
        self._guess_sites(self.active)
        accuracy = Accuracy(tolerance=0.02, most_sweeps=8, jitter=jitters(len(self.active))[0])
        try:
            evidence = self._evidence(vector, self.active, accuracy)
        except (NotDefinite, np.linalg.LinAlgError):
            return np.inf, lambda: vector

        def gradient() -> Array:
            self._accept(vector, self.active, evidence)  # A line search's trials move no sites.
            if isinstance(evidence, SeriesEvidence):
                return vector - evidence.gradient(self.parameters, vector)
            return vector - self.parameters.gradient(vector, evidence)

        value = vector @ vector / 2 - evidence.log_evidence
        return float(value) if np.isfinite(value) else np.inf, gradient

    def descend(self, most_steps: int) -> "Learner":
        """By BFGS, on all active rows."""
        # Beside the evidence's own sampling error, which grows with the rows, this is little.
        tolerance, widths = 0.01 + len(self.active) / 10_000, self.parameters.widths
        self.descent = bfgs.descend(self.objective, self.descent, widths, tolerance, most_steps)
        return self

    def descend_on_blocks(
        self,
        stages: Sequence[BlockSteps],
        rate: float,
        random: np.random.Generator,
        pace: float = 1.0,
    ) -> None:
        """By Adam. The first steps are `pace` times `rate` deviations of the prior long."""
        steps = (blocks for stage in stages for blocks in self._draw_blocks(stage, random))

        def gradient(vector: Array) -> Array:
            self.descent = replace(self.descent, point=vector)

            def of_block(block: Array) -> tuple[Array, Evidence]:
                evidence = self._evidence(vector, block, BLOCK_ACCURACY)
                return self.parameters.gradient(vector, evidence), evidence

            results = self._backend.map(of_block, blocks := next(steps))
            for block, (_, evidence) in zip(blocks, results, strict=True):
                self._accept(vector, block, evidence)
            total = np.sum([slopes for slopes, _ in results], axis=0)
            return vector - total * len(self.active) / sum(map(len, blocks))

        rates = pace * np.minimum(rate, _LARGEST_STEP / np.maximum(self.parameters.widths, 1e-9))
        n_steps = sum(stage.n_steps for stage in stages)
        point = adam.descend(gradient, self.descent.point, rates, n_steps)
        self.descent = bfgs.Descent(point, n_steps=self.descent.n_steps + n_steps)

    def _draw_blocks(self, stage: BlockSteps, random: np.random.Generator) -> Iterator[list[Array]]:
        """Each step's blocks, as positions of rows."""
        active = self.active
        queue: list[Array] = []
        for _ in range(stage.n_steps):
            if is_one_block(len(active), stage.block_rows):
                self._guess_sites(active)
                yield [active]
                continue
            if len(queue) < stage.n_local:
                X = self.parameters.transform(self.descent.point, self.rows[active]).X
                arguments = np.arange(len(active)), stage.block_rows, random, self._backend
                parts = local_blocks(self.process.kernel, X, *arguments)
                queue = [active[parts[j]] for j in random.permutation(len(parts))]
            # The random block comes last, so that it guesses the next step's sites.
            blocks = [*queue[: stage.n_local], random.permutation(active)[: stage.block_rows]]
            queue = queue[stage.n_local :]
            self._is_matched[:] = False  # By its next turn, a row's site is out of date.
            self._guess_sites(np.unique(np.concatenate(blocks)))
            yield blocks

    def _evidence(self, vector: Array, block: Array, accuracy: Accuracy) -> Any:
        process = self.parameters.process(vector)
        rows = self.parameters.transform(vector, self.rows[block])
        if isinstance(rows, Neighborhoods):
            return VecchiaEvidence(
                process.kernel, process.trend, process.noise, rows, self._backend
            )
        if isinstance(rows, SeriesRows):
            return SeriesEvidence(process, rows)
        sites = self._sites and self._sites[block]
        return Evidence(process, rows, self._backend, sites, accuracy)

    def _accept(self, vector: Array, block: Array, evidence: Any) -> None:
        if self._sites:
            self._sites[block], self._is_matched[block] = evidence.sites, True
            self._last = evidence.approximate_cavities(), vector

    def _guess_sites(self, block: Array) -> None:
        """Give sites to those of these rows that need them, from what the last block predicts."""
        if not (self._sites and self._last):
            return
        if len(stale := block[~self._is_matched[block]]):
            sites = self.sites_for(self.rows[stale])
            assert sites
            self._sites[stale], self._is_matched[stale] = sites, True
