"""Cheap approximate inverses of the iterative route's systems.

Each one sets up its own system, since it decides which centres and which precision are safe.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from eigenfit._backends.base import DeviceArray
from eigenfit._common import EPS, Array
from eigenfit._solvers.centers import Centers
from eigenfit._solvers.features import CenterFeatures
from eigenfit._solvers.fold_moments import FoldMoments
from eigenfit._solvers.primal import Primal
from eigenfit._solvers.problem import Expansion, Problem
from eigenfit._solvers.product_systems import AllRows, FewerCenters, System, by_column
from eigenfit.kernels._base import varying_leaves

Inverse = Callable[[Array], Array]
_MOST_KEPT_BYTES = 2**30


class Preconditioner(ABC):
    system: System
    kept: Array | None = None  # as in Features
    # Below this reg, the system's float32 tiles would spoil the fit.
    smallest_reg = 0.0

    @abstractmethod
    def prepare(self, regs: Array) -> tuple[Array, Inverse]:
        """The starting point and the approximate inverse, for columns with these regs."""


def low_rank(n_rows: int) -> int:
    """The rank at which setting up costs about as much as the iterations that it saves."""
    return min(n_rows, int(np.clip(10 * np.sqrt(n_rows), 1500, 4000)))


class LowRank(Preconditioner):
    """For all rows as centres: invert a Nyström approximation of the kernel matrix."""

    system: AllRows

    def __init__(self, problem: Problem, smallest_reg: float) -> None:
        table, rank = problem.array, low_rank(problem.data.n_rows)
        # With no tol and a fair reg, float32's rounding is far below the error that is left anyway.
        fair_reg = 2e-3 * problem.kappa2 / table.n_rows
        single = (
            problem.tol is None
            and smallest_reg >= fair_reg
            and problem.kernel._suits_float32
            and (table.dtype == np.float32 or table.n_rows > 10_000)
        )
        self.smallest_reg = fair_reg / 10 if single else 0.0
        expansion = Expansion(problem.kernel, table.rows().X, np.float32 if single else np.float64)
        self.system = AllRows(problem, expansion)
        features = CenterFeatures.of(problem, table.sample(rank).X)
        primal = Primal(problem, features, smallest_reg)
        self._decompositions = [primal.fold(split)[1] for split in self.system.splits] + [
            primal.whole
        ]
        self._nystrom = features.expansion
        self._truncated = rank < table.n_rows

    def prepare(self, regs: Array) -> tuple[Array, Inverse]:
        system, decompositions = self.system, self._decompositions
        forward, back = self._products()
        root_p = by_column(system.root_p, len(regs))
        means = by_column(
            np.column_stack([decomposition.feature_mean for decomposition in decompositions]),
            len(regs),
        )
        # What the approximation leaves out acts like more regularization.
        tails = np.array(
            [
                decomposition.eigenvalues.min(initial=system.problem.kappa2)
                for decomposition in decompositions
            ]
        )
        shifts = regs + by_column(tails * self._truncated, len(regs))
        columns = np.split(np.arange(len(regs)), len(decompositions))

        def inverse(residual: Array) -> Array:
            weighted = root_p * residual
            coef = back(weighted) - means * weighted.sum(axis=0)
            for decomposition, split_columns in zip(decompositions, columns, strict=True):
                s = decomposition.eigenvalues[:, None]
                scaled = (
                    decomposition.to_coef.T
                    @ coef[:, split_columns]
                    / (s * (s + shifts[split_columns]))
                )
                coef[:, split_columns] = decomposition.to_coef @ scaled
            fitted = forward(coef) - (means * coef).sum(axis=0)
            return (residual - root_p * fitted) / shifts

        return np.zeros((len(root_p), len(regs))), inverse

    def _products(self) -> tuple[Inverse, Inverse]:
        """Functions that multiply by the kernel between rows and centres, and by its transpose."""
        nystrom, X, backend = self._nystrom, self.system.rows.X, self.system.problem.backend
        assert nystrom.centers is not None
        tiles, size = nystrom.tiles(backend), 8 * len(X) * len(nystrom.centers)
        # A single term on few columns is computed as fast as it is read from memory.
        is_cheap = len(varying_leaves(nystrom.kernel)) == 1 and X.shape[1] <= 32
        if is_cheap or size > min(_MOST_KEPT_BYTES, 0.2 * backend.free_memory()):
            transposed = Expansion(nystrom.kernel, X).tiles(backend)
            return partial(tiles.times, X), partial(transposed.times, nystrom.centers)
        K = tiles.matrix(X)

        def times(matrix: DeviceArray, vectors: Array) -> Array:
            return backend.to_numpy(backend.asarray(vectors.T, tiles.dtype) @ matrix).T

        return partial(times, K.T), partial(times, K)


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

    def __init__(self, problem: Problem, centers: Centers, reg: float) -> None:
        self._centers = centers
        self._shift = len(centers.points) * max(reg / 2, 10 * EPS * problem.kappa2)
        single = problem.data.dtype == np.float32 and problem.tol is None
        # Rounding in float32 tiles is harmless only if the factor does not magnify it much.
        if single and self._set_up(problem, np.float32, 1e-3 * problem.kappa2):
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
