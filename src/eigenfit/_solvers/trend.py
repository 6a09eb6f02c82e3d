"""The unpenalised terms beside a kernel, and their elimination from a linear system.

Write A for the kernel matrix plus the noise, H for the trend's terms and S for ``Hᵀ A⁻¹ H`` plus
the precision of their prior. Integrating the trend's coefficients out replaces A⁻¹ by
``P = A⁻¹ − A⁻¹ H S⁻¹ Hᵀ A⁻¹`` in every formula.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from eigenfit._common import Array
from eigenfit._state import NOT_NEGATIVE, POSITIVE, Bounds, Floats, Integers, Sizes, Stored, require


@dataclass
class Trend(Stored):
    """A constant and some columns of X, standardised so that S keeps its digits."""

    has_constant: bool
    columns: Annotated[Array, Integers("n_slopes"), Bounds(at_least=0, below="n_columns")]
    origin: Annotated[Array, Floats("n_slopes")]
    unit: Annotated[Array, Floats("n_slopes"), POSITIVE]
    # Of each coefficient's prior. Without any, separable classes would send them to infinity.
    precision: Annotated[float, NOT_NEGATIVE] = 0.0

    def _check_state(self, sizes: Sizes) -> None:
        require(self.has_constant or not len(self.columns), "trend")

    @property
    def n_terms(self) -> int:
        return self.has_constant + len(self.columns)

    @staticmethod
    def constant(has_constant: bool = True, precision: float = 0.0) -> "Trend":
        """A trend without columns."""
        return Trend(has_constant, np.empty(0, np.intp), np.empty(0), np.empty(0), precision)

    def __call__(self, X: Any) -> Array:
        """H, of shape (n, n_terms)."""
        ones = np.ones((X.shape[0], int(self.has_constant)))
        return np.hstack([ones, self.standardised(X)]) if len(self.columns) else ones

    def standardised(self, X: Any) -> Array:
        """The terms after the constant."""
        return (X[:, self.columns] - self.origin) / self.unit

    def in_own_units(self, coef: Array) -> Array:
        """Coefficients (n_terms, k) of 1 and of the columns as they were given."""
        if not len(self.columns):
            return coef
        slopes = coef[1:] / self.unit[:, None]
        return np.vstack([coef[0] - self.origin @ slopes, slopes])

    def log_volume(self, root: Array) -> float:
        """What integrating the coefficients out adds to the log evidence of one target.

        `root` is that of a `TrendElimination`. The flat prior has density 1 in the columns' units.
        """
        return float(np.log(np.sqrt(2 * np.pi) * root.diagonal()).sum() - np.log(self.unit).sum())


class TrendElimination:
    """Turns products with A⁻¹ into products with P, by generalised least squares.

    Parameters
    ----------
    terms, solved_terms : ndarray of shape (m, n_terms)
        H and ``A⁻¹ H``. For rows that are already whitened, A is the identity and they are equal.

    Attributes
    ----------
    root : ndarray of shape (n_terms, n_terms)
        Lower triangular. Its Gram matrix is S⁻¹, the covariance of the trend's coefficients.
    directions : ndarray of shape (m, n_terms)
        U, with ``P = A⁻¹ − U Uᵀ``.
    """

    def __init__(self, terms: Array, solved_terms: Array, precision: float = 0.0) -> None:
        S = terms.T @ solved_terms + precision * np.eye(terms.shape[1])
        self._terms = terms
        self.root = np.linalg.inv(np.linalg.cholesky(S))
        self.directions = solved_terms @ self.root.T

    def project(self, solved: Array) -> tuple[Array, Array]:
        """From ``A⁻¹ Y`` to ``P Y`` (m, k) and the trend's coefficients (n_terms, k)."""
        coordinates = self.root @ (self._terms.T @ solved)
        return solved - self.directions @ coordinates, self.root.T @ coordinates
