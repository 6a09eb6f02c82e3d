"""Features in which the penalty is the plain squared norm."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import lapack

from eigenfit._backends import Backend, DeviceArray, Tiles
from eigenfit._common import EPS, Array
from eigenfit._data.rows import Summary
from eigenfit._solvers.problem import Expansion, Problem

# A centre is dropped if the others explain it to within this share of the kernel's size.
NEGLIGIBLE = 1e-14
# In rows times centres squared. A smaller job whitens every row fully, for accuracy.
_LEAST_WORK_TO_SPLIT = 2e10


@dataclass(frozen=True)
class CenterFeatures:
    """An expansion F, whitened to ``L⁻¹ F(x)`` by the lower factor L of its penalty matrix.

    Whitening each row costs as much as computing the moments. Whitening the moments instead is
    nearly free, but magnifies their rounding error. So the substitution can be split: the early
    functions are eliminated from each row, and the late ones are whitened in the moments.
    """

    expansion: Expansion
    factor: Array | None = None  # None is the identity; only the lower triangle is meaningful
    kept: Array | None = None  # which of the given centres are in the expansion
    n_late: int = 0  # The number of trailing functions that `tiles` leaves to `finish`.
    late_error: float = 0.0  # The approximate error that this puts in the eigenvalues.
    _sent: dict[Backend, DeviceArray] = field(default_factory=dict)

    @staticmethod
    def of(problem: Problem, centers: Array | None) -> "CenterFeatures":
        kernel, backend = problem.kernel, problem.backend
        if centers is None:
            return CenterFeatures(
                Expansion(kernel, None), kernel._penalty_factor(kernel.n_functions_)
            )
        expansion = Expansion(kernel, centers)
        L = expansion.tiles(backend).matrix(centers, lower=True)
        negligible = NEGLIGIBLE * float(L.diagonal().max())
        # Pivoting is slow and runs on the host, so it is kept for centres that need it.
        if backend.cholesky(L) and _inverse_trace(L, np.ones(len(L)), backend) * negligible < 0.01:
            return CenterFeatures(expansion, backend.to_numpy(L), _sent={backend: L})
        K = backend.to_numpy(expansion.tiles(backend).matrix(centers, lower=True))
        kept, factor = pivoted_cholesky(K, negligible)
        if not len(kept):  # the kernel is zero, so any one centre will do
            kept, factor = np.zeros(1, dtype=np.intp), np.ones((1, 1))
        return CenterFeatures(Expansion(kernel, centers[kept]), factor, kept)

    def __reduce__(self) -> tuple:
        return CenterFeatures, (
            self.expansion,
            self.factor,
            self.kept,
            self.n_late,
            self.late_error,
        )

    def for_reg(self, problem: Problem, reg: float) -> "CenterFeatures":
        """The cheapest split of the whitening whose error is negligible beside this reg."""
        if self.factor is None or problem.data.n_rows * self.factor.size <= _LEAST_WORK_TO_SPLIT:
            return self
        backend, n = problem.backend, len(self.factor)
        rows = problem.data.weighted_sample(512)
        for n_late in (n, n - n // 64, n - n // 16, n - n // 4):
            split = replace(self, n_late=n_late)
            late_summary = Summary.of(
                backend.to_numpy(split.tiles(backend)(rows.X))[:, -n_late:], rows.w
            )
            squares = late_summary.variance + (not problem.intercept) * late_summary.mean**2
            # The factor of 3 is measured, on smooth and rough kernels.
            L = self._factor_on(backend)[-n_late:, -n_late:]
            error = 3 * EPS * _inverse_trace(L, squares, backend)
            if error < 0.001 * reg:
                return replace(split, late_error=error)
        return self

    def tiles(self, backend: Backend) -> Tiles:
        """The features, whitened except for the part that `finish` does."""
        raw = self.expansion.tiles(backend)
        n_early = raw.width - self.n_late
        if self.factor is None or not n_early:
            return raw
        L, early, late = self._factor_on(backend), slice(n_early), slice(n_early, None)

        def tile(X: Array) -> DeviceArray:
            F = raw(X)
            backend.solve_lower(L[early, early], F[:, early])
            if self.n_late:
                backend.subtract_product(F[:, late], F[:, early], L[late, early])
            return F

        return Tiles(tile, raw.width, backend, raw.dtype)

    def finish(self, rows: DeviceArray, backend: Backend) -> DeviceArray:
        """Complete the whitening of rows like those of `tiles`, in place."""
        if late := self.n_late:
            backend.solve_lower(self._factor_on(backend)[-late:, -late:], rows[:, -late:])
        return rows

    def whiten(self, rows: DeviceArray, backend: Backend, transpose: bool = False) -> DeviceArray:
        """Apply L⁻¹ or L⁻ᵀ to each row, in place."""
        if self.factor is None or not len(rows):
            return rows
        return backend.solve_lower(self._factor_on(backend), rows, transpose)

    def interpolate(self, values: Array, backend: Backend) -> Array:
        """The coefficients of the expansion that has these values (n, k) at the given centres."""
        kept = values if self.kept is None else values[self.kept]
        return backend.cholesky_solve(self._factor_on(backend), kept, np.float64)

    def unwhiten(self, rows: DeviceArray, backend: Backend) -> DeviceArray:
        """Apply L to each row, in place."""
        if self.factor is None:
            return rows
        return backend.multiply_lower(self._factor_on(backend), rows)

    def _factor_on(self, backend: Backend) -> DeviceArray:
        """The factor, sent to the device once, though an iteration whitens in every step."""
        assert self.factor is not None
        if backend not in self._sent:
            self._sent.clear()
            self._sent[backend] = backend.asarray(self.factor)
        return self._sent[backend]


def _inverse_trace(L: DeviceArray, scales: Array, backend: Backend) -> float:
    """About the trace of ``(L Lᵀ)⁻¹ diag(scales)``, from random probes."""
    probes = np.random.default_rng(0).standard_normal((4, len(L))) * np.sqrt(scales)
    solved = backend.to_numpy(backend.solve_lower(L, backend.asarray(probes)))
    return float(np.einsum("ij,ij", solved, solved)) / len(probes)


def pivoted_cholesky(K: Array, negligible: float) -> tuple[Array, Array]:
    """The rows that are independent, in pivot order, and their factor. Reads K's lower triangle."""
    if K.diagonal().max() <= negligible:
        return np.empty(0, dtype=np.intp), np.empty((0, 0))
    factor, pivots, rank, _ = lapack.dpstrf(K.T, tol=negligible, lower=False)
    return pivots[:rank] - 1, np.tril(factor[:rank, :rank].T)
