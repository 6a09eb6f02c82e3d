"""Choosing reg along the path of one decomposition, whichever route produced it."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._data.splits import Split
from eigenfit._selection import CRITERIA, RegularizationPath
from eigenfit._solvers.problem import Curve, Expansion, Fit, HeldOut, Problem, Solution
from eigenfit._solvers.validation import Validation, pooled
from eigenfit._spectral.decomposition import Decomposition
from eigenfit._spectral.leave_one_out import RowCoordinates, held_out_residuals


class SpectralRoute(ABC):
    """A way to diagonalise the problem. All that follows from that is shared."""

    problem: Problem
    expansion: Expansion
    whole: Decomposition

    @abstractmethod
    def fold(self, split: Split) -> tuple[Expansion, Decomposition]:
        """The decomposition of a split's training rows."""

    @abstractmethod
    def leave_one_out_errors(self, regs: Array) -> Array:
        """The weighted mean squared error (n_regs, k) over all rows."""

    @abstractmethod
    def residual_sample(self) -> tuple[Rows, RowCoordinates]:
        """The rows whose held-out residuals the model keeps."""

    def curve(self) -> tuple[Curve, Validation | None]:
        problem, whole = self.problem, self.whole
        regs = whole.grid(problem.filter) if problem.regs is None else problem.regs
        g, residual = whole.filtered(problem.filter, regs)
        if problem.selection == "gcv" and problem.regs is None:
            # Near interpolation GCV rests on a few directions, and close rows can send it to 0.
            reliable = g @ whole.eigenvalues <= 0.9 * whole.n_distinct
            reliable[0] = True
            regs, g, residual = regs[reliable], g[reliable], residual[reliable]
        validation = None
        if problem.selection == "cv":
            validation = self._cross_validate(regs)
            scores = pooled(validation.errors, problem.per_target)
        elif problem.selection == "loo":
            scores = pooled(self.leave_one_out_errors(regs), problem.per_target)
        else:
            path = RegularizationPath.of(whole, g, residual, problem.per_target)
            scores = CRITERIA[problem.selection](path)
        return Curve(regs, scores, g @ whole.eigenvalues, whole.n_distinct), validation

    def solve(self) -> Solution:
        problem, whole = self.problem, self.whole
        with problem.backend.progress.stage("Choosing reg"):
            curve, validation = self.curve()
        regs = curve.regs[curve.best]
        g = whole.filtered(problem.filter, regs)[0]
        fit = Fit(self.expansion, *whole.coefficients(g.T[:, None], problem.backend.host_matmul))
        held_out = validation.held_out(curve.best) if validation else self._held_out(regs)
        return Solution(fit, curve, held_out, whole.spectrum(len(whole.to_coef)))

    def _cross_validate(self, regs: Array) -> Validation:
        problem = self.problem
        assert problem.folds is not None
        validation = Validation(problem, len(regs))
        for split in problem.folds.splits:
            expansion, decomposition = self.fold(split)
            g = decomposition.filtered(problem.filter, regs)[0]
            for batch in blocks(len(regs), 1 + 1024 // problem.data.n_targets):
                coef = decomposition.coefficients(
                    g[batch].T[..., None], problem.backend.host_matmul
                )
                validation.add(split, Fit(expansion, *coef), batch)
            del decomposition  # Free it before the next one is made.
        return validation

    def _held_out(self, regs: Array) -> HeldOut:
        problem = self.problem
        rows, coordinates = self.residual_sample()
        residuals = np.empty(rows.Y.shape)
        for reg in np.unique(regs):
            targets = np.broadcast_to(regs == reg, problem.data.n_targets)
            residuals[:, targets] = held_out_residuals(
                replace(self.whole, coordinates=self.whole.coordinates[:, targets]),
                replace(coordinates, outside_residual=coordinates.outside_residual[:, targets]),
                problem.filter,
                reg,
                problem.backend.host_matmul,
            )
        return HeldOut(rows, residuals)
