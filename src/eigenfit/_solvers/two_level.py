"""The preconditioner for all rows as centres.

A Nyström approximation ``F Fᵀ`` holds the kernel's long range. What it leaves out is mostly shared
by close rows, so its blocks of neighbours are kept too (Snelson and Ghahramani's PIC).
"""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends import DeviceArray
from eigenfit._common import EPS, Array
from eigenfit._solvers.factor import NotDefinite
from eigenfit._solvers.features import CenterFeatures
from eigenfit._solvers.locality import local_blocks
from eigenfit._solvers.preconditioners import Inverse, Preconditioner
from eigenfit._solvers.problem import Expansion, Problem
from eigenfit._solvers.product_systems import AllRows, by_column
from eigenfit.kernels._base import varying_leaves

BLOCK_ROWS = 300
MOST_RIDGES = 3  # With more regs, neighbouring ones share an inverse.
#: From this ridge on, float32's rounding is far below the error that iterations leave anyway.
LEAST_FLOAT32_ALPHA = 2e-3
_MOST_KEPT_BYTES = 2**30


def low_rank(n_rows: int, alpha: float) -> int:
    """The rank at which setting up costs about as much as the iterations that it saves."""
    rank = np.clip(10 * np.sqrt(n_rows), 1000, 4000)
    return min(n_rows, int(rank if alpha < LEAST_FLOAT32_ALPHA else 0.4 * rank))


class TwoLevel(Preconditioner):
    """Inverts ``S F Fᵀ S + B`` by Woodbury's formula, where S holds the roots of a split's weights.

    B is block diagonal, and includes the ridge. The intercept is a last column of F that has no
    penalty.
    """

    system: AllRows

    def __init__(self, problem: Problem, smallest_reg: float, allows_float32: bool) -> None:
        table, backend = problem.array, problem.backend
        fair_reg = LEAST_FLOAT32_ALPHA * problem.kappa2 / table.n_rows
        single = allows_float32 and smallest_reg >= fair_reg and problem.kernel._suits_float32
        single &= table.dtype == np.float32 or table.n_rows > thresholds.LOW_RANK_ROWS
        self.smallest_reg = fair_reg / 10 if single else 0.0
        expansion = Expansion(problem.kernel, table.rows().X, np.float32 if single else np.float64)
        self.system = AllRows(problem, expansion)
        rank = low_rank(table.n_rows, smallest_reg * table.n_rows / problem.kappa2)
        self._features = CenterFeatures.of(problem, table.sample(rank).X)
        rows, random = np.arange(table.n_rows), np.random.default_rng(problem.seed)
        X = self.system.rows.X
        self._blocks = local_blocks(problem.kernel, X, rows, BLOCK_ROWS, random, backend)
        self._forward, self._back = self._products()

    def prepare(self, regs: Array) -> tuple[Array, Inverse]:
        problem, backend = self.system.problem, self.system.problem.backend
        # Each system has a split, a ridge, and the columns that it serves.
        by_split = np.arange(len(regs)).reshape(self.system.root_p.shape[1], -1)
        distinct = np.unique(regs)
        runs = np.array_split(distinct, min(len(distinct), MOST_RIDGES))
        systems = list(product(range(len(by_split)), runs))
        columns = [by_split[j][np.isin(regs[by_split[j]], run)] for j, run in systems]
        roots, cores = self._factorize(
            [(j, float(np.exp(np.log(run).mean()))) for j, run in systems]
        )
        root_p = by_column(self.system.root_p, len(regs))
        whiten = partial(self._features.whiten, backend=backend)

        def solve_blocks(right: Array) -> Array:
            solved = np.empty_like(right)

            def of_block(number: int) -> None:
                rows = self._blocks[number]
                for root, served in zip(roots[number], columns, strict=True):
                    part = np.ix_(rows, served)
                    solved[part] = backend.to_numpy(root.T @ (root @ backend.asarray(right[part])))

            backend.map(of_block, range(len(self._blocks)))
            return solved

        def inverse(residual: Array) -> Array:
            weighted = root_p * solve_blocks(residual)
            sums = backend.on_columns(whiten, self._back(weighted))
            sums = np.vstack([sums, weighted.sum(axis=0) * problem.intercept])
            coef = np.empty_like(sums)
            for core, served in zip(cores, columns, strict=True):
                coef[:, served] = backend.cholesky_solve(core, sums[:, served], np.float64)
            dual = backend.on_columns(partial(whiten, transpose=True), coef[:-1])
            return solve_blocks(residual - root_p * (self._forward(dual) + coef[-1]))

        return np.zeros((len(root_p), len(regs))), inverse

    def _factorize(self, systems: list[tuple[int, float]]) -> tuple[list[DeviceArray], DeviceArray]:
        """For each split and reg: the inverse factors of B's blocks, and Woodbury's factor."""
        problem, backend, X = self.system.problem, self.system.problem.backend, self.system.rows.X
        features, root_p = self._features.tiles(backend), self.system.root_p.T
        roots: list[DeviceArray] = [None] * len(self._blocks)

        def add_blocks(numbers: Iterator[int]) -> DeviceArray:
            cores = backend.zeros((len(systems), features.width + 1, features.width + 1))
            for number in numbers:
                rows = self._blocks[number]
                F = backend.zeros((len(rows), features.width + 1))
                F[:, :-1] = features(X[rows])
                rest = problem.kernel._tiles(X[rows], backend, np.float64).matrix(X[rows])
                backend.subtract_product(rest, F, F)
                F[:, -1] = float(problem.intercept)
                roots[number] = backend.zeros((len(systems), len(rows), len(rows)))
                for core, root, (split, reg) in zip(cores, roots[number], systems, strict=True):
                    scales = root_p[split, rows]
                    S = backend.asarray(scales[:, None])
                    B, rounding = S * rest * S.T, 1e4 * EPS * problem.kappa2 * scales**2
                    backend.add_to_diagonal(B, reg + rounding, np.float64)
                    if not backend.cholesky(B):
                        raise NotDefinite("The kernel is indefinite. Use filter='coefficient'.")
                    root[...] = backend.invert_lower(B)
                    backend.add_gram(core, root @ (S * F))
            return cores

        size = 8 * len(systems) * features.width**2
        cores = backend.add_up(add_blocks, range(len(self._blocks)), 2, size)
        for core, (_, reg) in zip(cores, systems, strict=True):
            priors = np.append(np.ones(features.width), not problem.intercept)
            backend.add_to_diagonal(core, priors + 100 * EPS * float(core.max()), np.float64)
            if not backend.cholesky(core):
                raise ValueError(f"reg={reg:.3g} is too small to iterate. Use solver='eigh'.")
        return roots, cores

    def _products(self) -> tuple[Inverse, Inverse]:
        """Functions that multiply by the kernel between rows and centres, and by its transpose."""
        nystrom, X = self._features.expansion, self.system.rows.X
        backend = self.system.problem.backend
        assert nystrom.centers is not None
        tiles, size = nystrom.tiles(backend), 8 * len(X) * len(nystrom.centers)
        # A single term on few columns is computed as fast as it is read from memory.
        is_cheap = len(varying_leaves(nystrom.kernel)) == 1 and X.shape[1] <= 32
        if is_cheap or size > min(_MOST_KEPT_BYTES, 0.2 * backend.free_memory()):
            transposed = Expansion(nystrom.kernel, X).tiles(backend)
            return partial(tiles.times, X), partial(transposed.times, nystrom.centers)
        K = tiles.matrix(X)

        def forward(coef: Array) -> Array:
            return backend.on_columns(backend.block(K, coef.shape[1]).at_rows, coef)

        def back(weights: Array) -> Array:
            return backend.on_columns(backend.block(K, weights.shape[1]).at_centers, weights)

        return forward, back
