"""The exact route: diagonalise the m x m kernel matrix."""

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.rows import Rows, Summary
from eigenfit._data.splits import Split
from eigenfit._options import option
from eigenfit._solvers.problem import Expansion, Problem
from eigenfit._solvers.spectral import SpectralRoute
from eigenfit._solvers.validation import require_training_rows
from eigenfit._spectral.decomposition import RELIABLE, Decomposition, rounding_error
from eigenfit._spectral.leave_one_out import RowCoordinates, summed_errors
from eigenfit.kernels._names import Lookup


class Dual(SpectralRoute):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._rows = problem.array.rows()
        self._root_p = np.sqrt(self._rows.w / self._rows.w.sum())
        with problem.backend.progress.stage("Diagonalising"):
            self.expansion, self.whole = _decompose(problem, self._rows)

    def fold(self, split: Split) -> tuple[Expansion, Decomposition]:
        rows = split.train(self._rows)
        require_training_rows(len(rows))
        return _decompose(self.problem, rows)

    def leave_one_out_errors(self, regs: Array) -> Array:
        filter, matmul = self.problem.filter, self.problem.backend.host_matmul
        m = len(self._rows)
        row_blocks = map(self._coordinates, blocks(m, max(512, m // 3)))
        return np.sum(
            [summed_errors(self.whole, rows, filter, regs, matmul) for rows in row_blocks], 0
        )

    def residual_sample(self) -> tuple[Rows, RowCoordinates]:
        chosen = np.sort(self.problem.array.order[-2 * thresholds.HELD_OUT_ROWS :])
        return self._rows[chosen], self._coordinates(chosen)

    def _coordinates(self, which: Array | slice) -> RowCoordinates:
        root_p = self._root_p[which]
        U = self.whole.to_coef[which] / root_p[:, None]
        return RowCoordinates(U, root_p, np.zeros(len(U)), np.zeros(self._rows.Y[which].shape))


def _decompose(problem: Problem, rows: Rows) -> tuple[Expansion, Decomposition]:
    backend, m = problem.backend, len(rows)
    expansion = Expansion(problem.kernel, rows.X)
    A = expansion.tiles(backend).matrix(rows.X)
    kappa2 = max(float(A.max()), -float(A.min())) or 1.0
    p = rows.w / rows.w.sum()
    root_p = np.sqrt(p)
    feature_mean, target_mean = np.zeros(m), np.zeros(rows.Y.shape[1])
    lift = 0.0
    if problem.intercept:
        feature_mean = backend.to_numpy(A @ backend.asarray(p))
        target_mean = Summary.of(rows.Y, rows.w).mean
        # Centring puts the constant direction among the zero eigenvalues. Raising its eigenvalue
        # above all the others separates it, so that it can be dropped.
        lift = kappa2 * (2 if problem.kernel._definite else 3)
    offsets = backend.asarray(feature_mean - (p @ feature_mean + lift) / 2)
    scales = backend.asarray(root_p)
    for block in blocks(m, 1 + 2**18 // m):
        A[block] -= offsets[block, None] + offsets
        A[block] *= scales[block, None] * scales

    values, vectors = backend.eigh(A)
    values, vectors = values[: m - problem.intercept], vectors[: m - problem.intercept]
    error = rounding_error(kappa2, m)
    lowest = values.min(initial=0)
    values = _checked(values, problem)
    if lowest < -3e-7 * kappa2 and values.min(initial=0) == 0:
        # This keeps every automatic reg above the rounding in the user's kernel.
        error = -3 * lowest / RELIABLE
    values[np.abs(values) <= error] = 0
    vectors *= scales
    vectors = backend.to_numpy(vectors)
    coordinates = backend.host_matmul(vectors, rows.Y - target_mean)
    return expansion, Decomposition(
        eigenvalues=values,
        coordinates=coordinates,
        outside=np.zeros(len(target_mean)),
        to_coef=vectors.T,
        feature_mean=feature_mean,
        target_mean=target_mean,
        n_distinct=min(m, problem.data.n_distinct),
        centered=problem.intercept,
        exact=True,
        error=error,
    )


def is_indefinite(eigenvalues: Array, problem: Problem) -> bool:
    """Whether an eigenvalue is too negative to come from rounding in a user's matrix."""
    stored_rounding = problem.kernel.rounding if isinstance(problem.kernel, Lookup) else 0.0
    return bool(eigenvalues.min(initial=0) < -3e-7 * problem.kappa2 - stored_rounding)


def _checked(values: Array, problem: Problem) -> Array:
    """Clip negative eigenvalues of rounding size, and refuse any that the filter cannot take."""
    if problem.filter._takes_negative_eigenvalues and not problem.kernel._definite:
        return values
    if not problem.kernel._definite and is_indefinite(values, problem):
        raise ValueError(
            f"The kernel is indefinite: K / m has the eigenvalue {values.min():.3g}. Use "
            f"{option('filter', 'coefficient')}, the only filter that allows this."
        )
    return np.maximum(values, 0)
