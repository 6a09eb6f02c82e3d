"""One eigendecomposition, and the fit that it gives for any filter and any reg."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from eigenfit._common import EPS, Array
from eigenfit._spectral.spectrum import Spectrum
from eigenfit.filters import Filter

Matmul = Callable[[Array, Array], Array]

# Below this multiple of the rounding error, reg no longer damps that error.
RELIABLE = 100


def rounding_error(kappa2: float, size: int) -> float:
    """The error in the eigenvalues of K / m, for a kernel whose entries are at most kappa2."""
    return (4 + size**0.5) * EPS * kappa2


@dataclass(frozen=True)
class Decomposition:
    """The weighted and centred kernel matrix, diagonalised by the dual or the primal route.

    With p the weights scaled to sum to 1, the matrix is ``U diag(eigenvalues) Uᵀ`` and
    ``coordinates = Uᵀ sqrt(p) (Y - target_mean)``. The constant direction is not among the columns
    of U when there is an intercept.
    """

    eigenvalues: Array  # (r,), with 0 for those within `error` of it
    coordinates: Array  # (r, k)
    outside: Array  # (k,), the targets' mean square outside the span of U
    to_coef: Array  # (n_features, r), from filtered coordinates to coefficients
    feature_mean: Array  # (n_features,), zero without an intercept
    target_mean: Array  # (k,), zero without an intercept
    n_distinct: int
    centered: bool
    exact: bool
    error: float

    @property
    def n_free(self) -> int:
        """The dimensions that the intercept leaves."""
        return self.n_distinct - self.centered

    def spectrum(self, length: int) -> Spectrum:
        values = np.pad(self.eigenvalues, (0, max(0, length - len(self.eigenvalues))))
        return Spectrum(values, self.n_distinct, centered=self.centered, exact=self.exact)

    def grid(self, filter: Filter) -> Array:
        """The filter's candidate regs, without those that rounding would spoil."""
        regs = np.sort(np.asarray(filter.grid(self.eigenvalues), dtype=float))[::-1]
        reliable = regs**filter._alpha >= RELIABLE * self.error
        return regs[reliable] if reliable.any() else np.array([self.smallest_reg(filter)])

    def smallest_reg(self, filter: Filter) -> float:
        return (RELIABLE * self.error) ** (1 / filter._alpha)

    def resolved(self, filter: Filter, regs: Array) -> tuple[Array, Array]:
        """Regs that are safe to divide by, and which eigenvalues (n_regs, r) each may invert.

        A reg below the rounding error gives the minimum-norm fit, as a pseudo-inverse would.
        """
        smallest = self.smallest_reg(filter)
        trusted = np.abs(self.eigenvalues) > 10 * RELIABLE * self.error
        return np.maximum(regs, 1e-40 * smallest), trusted | (regs >= smallest)[:, None]

    def filtered(self, filter: Filter, regs: Array) -> tuple[Array, Array]:
        """g and the residual at each reg, both of shape (n_regs, r)."""
        regs, inverted = self.resolved(filter, regs)
        g, residual = filter._table(self.eigenvalues, regs)
        g, residual = np.where(inverted, g, 0.0), np.where(inverted, residual, 1.0)
        if not (np.isfinite(g).all() and np.isfinite(residual).all()):
            raise ValueError(
                "The filter returned NaN or infinity. It must be finite for every eigenvalue from "
                f"0 to {np.abs(self.eigenvalues).max():.3g} and every reg from {regs.min():.3g} to "
                f"{regs.max():.3g}; pass a grid as reg to narrow that range."
            )
        return g, residual

    def coefficients(self, g: Array, matmul: Matmul) -> tuple[Array, Array]:
        """Coefficients (n_features, n k) and intercepts (n k,) for g of shape (r, n, k or 1)."""
        n_regs, n_targets = g.shape[1], len(self.target_mean)
        filtered = (g * self.coordinates[:, None]).reshape(len(g), n_regs * n_targets)
        coef = matmul(self.to_coef, filtered)
        return coef, np.tile(self.target_mean, n_regs) - self.feature_mean @ coef
