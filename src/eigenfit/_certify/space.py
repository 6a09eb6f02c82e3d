"""A space of functions that is fixed before the certified rows are seen."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from eigenfit._backends import CpuBackend
from eigenfit._backends.memory import free_host_memory, require_memory
from eigenfit._common import Array
from eigenfit._solvers.problem import largest_diagonal
from eigenfit.kernels import Basis, Kernel, Linear, Polynomial, Sigmoid
from eigenfit.kernels._names import check_symmetric

MOST_EIGENVALUES = 10_000
_DEFINITE_ONLY = "and the bound holds only for positive semidefinite ones, such as 'rbf'."


@dataclass(frozen=True)
class Space:
    """The functions of the kernel ``K + offset²``.

    The offset is one more feature, a constant. So ``f + b`` has the coefficient ``b / offset`` on
    it, and an intercept is paid for in the norm like any other coefficient.
    """

    kernel: Kernel
    offset: float  # 0 without an intercept

    @staticmethod
    def of(kernel: Kernel, intercept: bool, X_aside: Array) -> "Space":
        """The space whose constant feature is as large as all other features together."""
        largest_diagonal(kernel, X_aside)  # refuses a kernel that overflows
        size = np.sqrt(np.abs(kernel._diagonal(X_aside)).mean()) or 1.0
        return Space(kernel, float(size) if intercept else 0.0)

    def intercept_coef(self, intercept: float) -> float:
        return intercept / self.offset if intercept else 0.0

    def decompose(self, X: Array) -> tuple[Array, Array]:
        """Eigenvalues (r,) and vectors (m, r) of the kernel matrix over m, with zeros left out.

        Every row counts, copies included.
        """
        m, backend = len(X), CpuBackend()
        with backend.running():
            if n_features(self.kernel, X.shape[1]) < m:
                F = np.column_stack([self._features(X), np.full(m, self.offset)])
                _, sizes, rows = np.linalg.svd(F.T, full_matrices=False)
                values = sizes**2
            else:
                K = self.kernel._tiles(X, backend, np.float64).matrix(X)
                if not self.kernel._definite:
                    _check_on_sample(K)
                K += self.offset**2
                values, rows = backend.eigh(K)
        return values[values > 0] / m, rows[values > 0].T

    def _features(self, X: Array) -> Array:
        if not isinstance(self.kernel, Basis):
            return X
        F = self.kernel._values(X)
        factor = self.kernel._penalty_factor(F.shape[1])
        return F if factor is None else linalg.solve_triangular(factor, F.T, lower=True).T


def n_features(kernel: Kernel, n_columns: int) -> float:
    """The number of explicit features of a kernel, or infinity if it has none."""
    return kernel._rank(n_columns) if isinstance(kernel, Basis | Linear) else np.inf


def check_size(kernel: Kernel, X: Array) -> None:
    """Refuse rows whose whole spectrum would be too costly to compute."""
    m = len(X)
    rank = min(m, n_features(kernel, X.shape[1]))
    remedy = "Use method='holdout', fewer rows, or a linear kernel or narrow basis."
    if rank > MOST_EIGENVALUES:
        raise ValueError(
            f"The bound needs all {rank:,} eigenvalues of the kernel matrix, and the limit is "
            f"{MOST_EIGENVALUES:,}. {remedy}"
        )
    job = f"The spectrum of {m:,} rows"
    require_memory(8 * m * (4 * rank + 100), free_host_memory(), job, remedy)


def check_family(kernel: Kernel) -> None:
    """Refuse kernels that are indefinite on some rows, even if not on these."""
    for component in [kernel, *kernel.get_params().values()]:
        if isinstance(component, Sigmoid | Polynomial) and not component._definite:
            raise ValueError(f"The kernel {component!r} is indefinite, {_DEFINITE_ONLY}")


def _check_on_sample(K: Array) -> None:
    check_symmetric(K, "The kernel")
    lowest = np.linalg.eigvalsh(K)[0] / len(K)
    # A user's function may work in single precision.
    if lowest < -3e-7 * np.abs(K.diagonal()).max():
        raise ValueError(
            f"The kernel is indefinite (K / m has the eigenvalue {lowest:.3g}), {_DEFINITE_ONLY}"
        )
