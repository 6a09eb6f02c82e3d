"""Cheap approximate inverses of the iterative route's systems.

Each one sets up its own system, since it decides which centres and which precision are safe.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from eigenfit._backends import DeviceArray
from eigenfit._common import EPS, Array
from eigenfit._solvers.centers import Centers
from eigenfit._solvers.features import CenterFeatures
from eigenfit._solvers.fold_moments import FoldMoments
from eigenfit._solvers.problem import Expansion, Problem
from eigenfit._solvers.product_systems import FewerCenters, System

Inverse = Callable[[Array], Array]


class Preconditioner(ABC):
    system: System
    kept: Array | None = None  # as in Features
    # Below this reg, the system's float32 tiles would spoil the fit.
    smallest_reg = 0.0

    @abstractmethod
    def prepare(self, regs: Array) -> tuple[Array, Inverse]:
        """The starting point and the approximate inverse, for columns with these regs."""


class SampleMoments(Preconditioner):
    """For up to a few thousand centres: solve the problem on a sample, and start from there."""

    def __init__(self, problem: Problem, centers: Array, smallest_reg: float) -> None:
        self._features = CenterFeatures.of(problem, centers)
        self.kept = self._features.kept
        self.system = FewerCenters(problem, self._features.expansion)
        rows = problem.data.weighted_sample(max(6 * len(centers), 4000))
        sample = replace(problem, folds=None).on_rows(rows)
        moments = FoldMoments(sample, self._features.for_reg(sample, smallest_reg))
        self._moments = moments.whitened(moments.total)

    def prepare(self, regs: Array) -> tuple[Array, Inverse]:
        problem, backend = self.system.problem, self.system.problem.backend

        def factorize(reg: float) -> DeviceArray:
            factor = backend.copy(self._moments.gram)
            backend.add_to_diagonal(factor, reg + 100 * EPS * problem.kappa2, np.float64)
            if not backend.cholesky(factor):
                raise ValueError(f"reg={reg:.3g} is too small to iterate. Use solver='eigh'.")
            return factor

        distinct = np.unique(regs).tolist()
        factors = dict(zip(distinct, backend.map(factorize, distinct), strict=True))
        whiten = partial(self._features.whiten, backend=backend)

        def from_whitened(right: Array) -> Array:
            solved = np.empty_like(right)
            for reg, factor in factors.items():
                has_reg = regs == reg
                solved[:, has_reg] = backend.cholesky_solve(factor, right[:, has_reg], np.float64)
            return backend.on_columns(partial(whiten, transpose=True), solved)

        def inverse(right: Array) -> Array:
            return from_whitened(backend.on_columns(whiten, right))

        cross = self._moments.cross
        return from_whitened(np.tile(cross, len(regs) // cross.shape[1])), inverse


class SquaredKernel(Preconditioner):
    """For many centres, which then stand for the rows: ``(K + M reg / 2) D (K + M reg / 2)``.

    D holds the share of the rows that each centre stands for. With D = 1 / M that is Falkon's
    ``K² / M + reg K`` but for directions which reg suppresses, and it needs only one factor.
    """

    def __init__(
        self, problem: Problem, centers: Centers, reg: float, allows_float32: bool
    ) -> None:
        self._centers = centers
        self._shift = len(centers.points) * max(reg / 2, 10 * EPS * problem.kappa2)
        # Rounding in float32 tiles is harmless only if the factor does not magnify it much.
        smallest_pivot = 1e-3 * problem.kappa2
        is_safe = problem.kernel._suits_float32 and self._shift > smallest_pivot
        single = allows_float32 and (is_safe or problem.data.dtype == np.float32)
        if single and self._set_up(problem, np.float32, smallest_pivot):
            return
        if not self._set_up(problem, np.float64, 0.0):
            raise ValueError("The centres' kernel matrix is indefinite. Use filter='coefficient'.")

    def _set_up(self, problem: Problem, dtype: DTypeLike, smallest_pivot: float) -> bool:
        expansion = Expansion(problem.kernel, self._centers.points, dtype)
        system = FewerCenters(problem, expansion, self._times_kernel)
        L = system.kernel_of_centers(self._centers.rows)
        problem.backend.add_to_diagonal(L, self._shift, dtype)
        if not problem.backend.cholesky(L) or float(L.diagonal().min()) ** 2 <= smallest_pivot:
            return False
        self.system, self._factor = system, L
        return True

    def _times_kernel(self, coef: Array) -> Array:
        backend = self.system.problem.backend
        rows = backend.asarray(coef.T.copy(), self.system.expansion.dtype)
        rows = backend.multiply_lower(self._factor, rows, transpose=True)
        return backend.to_numpy(backend.multiply_lower(self._factor, rows)).T - self._shift * coef

    def prepare(self, regs: Array) -> tuple[Array, Inverse]:
        problem, rows, shares = self.system.problem, self._centers.rows, self._centers.shares

        def solve(right: Array) -> Array:
            return problem.backend.cholesky_solve(self._factor, right, self.system.expansion.dtype)

        start = np.zeros((len(shares), len(regs)))
        if rows is not None:  # the fit to the centres' own rows
            centred = rows.Y - problem.data.targets.mean * problem.intercept
            start = np.tile(solve(centred), len(regs) // centred.shape[1])
        return start, lambda right: solve(solve(right) / shares[:, None])
