"""The curvature of the log likelihood, and the posterior covariance of the coefficients.

The curvature is dense in a core of the coefficients that the rows say most about, and is taken for
diagonal in all others. That approximation gives the variances. For the mean it is only a
preconditioner, so the fit is that of the whole model.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._state import INCREASING, NOT_NEGATIVE, Floats, Integers, Sizes, Stored, require


@dataclass(frozen=True)
class Curvature(Stored):
    """The negated Hessian of the log likelihood.

    Attributes
    ----------
    diagonal : ndarray of shape (k, n_coefficients)
        Approximate outside the core.
    members : ndarray of shape (n_core,)
        The flat positions of the core.
    matrix : ndarray of shape (n_core, n_core)
    rounding : float
        The relative error of its entries.
    """

    diagonal: Annotated[Array, Floats("k", None), NOT_NEGATIVE]
    members: Annotated[Array, Integers("n_core"), NOT_NEGATIVE, INCREASING]
    matrix: Annotated[Array, Floats("n_core", "n_core")]
    rounding: Annotated[float, NOT_NEGATIVE]

    def _check_state(self, sizes: Sizes) -> None:
        require((self.members < self.diagonal.size).all(), "members")

    def times(self, factors: Array) -> "Curvature":
        """With a factor (k,) for each latent function."""
        if (factors == 1).all():
            return self
        roots = np.sqrt(factors)[self.members // self.diagonal.shape[1]]
        diagonal, matrix = self.diagonal * factors[:, None], self.matrix * roots[:, None]
        matrix *= roots
        return replace(self, diagonal=diagonal, matrix=matrix)


class Covariance:
    """That of the posterior, for prior `variances` (k, n_coefficients).

    In the core it is ``root.T @ root``. `variances` then holds its diagonal.
    """

    def __init__(self, curvature: Curvature, variances: Array, backend: Backend) -> None:
        self.members = members = curvature.members
        self.variances = variances / (1 + variances * curvature.diagonal)
        precision, sizes = 1 / variances.ravel()[members], np.abs(curvature.matrix.diagonal())
        scales = (sizes + precision) ** -0.5
        for jitter in max(curvature.rounding, 1e-14) * 10.0 ** np.arange(1, 16):
            factor = curvature.matrix * scales[:, None]
            factor *= scales
            factor.flat[:: len(factor) + 1] += (precision + jitter * sizes) * scales**2
            if backend.cholesky(factor):
                break
        self.root = backend.invert_lower(factor)
        self.root *= scales
        self.variances.ravel()[members] = np.einsum("ij,ij->j", self.root, self.root)

    @property
    def outside_variances(self) -> Array:
        """`variances`, with zeros in the core."""
        variances = self.variances.copy()
        variances.ravel()[self.members] = 0
        return variances

    def times(self, vectors: Array) -> Array:
        """The covariance times vectors of shape (..., k, n_coefficients)."""
        flat = vectors.reshape(*vectors.shape[:-2], -1)
        out = flat * self.variances.ravel()
        out[..., self.members] = flat[..., self.members] @ self.root.T @ self.root
        return out.reshape(vectors.shape)
