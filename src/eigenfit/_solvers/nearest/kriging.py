"""Kriging for many points at once, each from noisy observations at its few neighbours.

The kernel must be stationary in its `Embedding`. One row of a kernel matrix, from the origin to all
differences between rows, then serves all neighbourhoods. Arrays have neighbours first, then points.
"""

from functools import cache

import numpy as np
from scipy import sparse

from eigenfit._backends import numba_small
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._solvers.nearest.geometry import Embedding
from eigenfit.kernels import Kernel
from eigenfit.kernels._base import varying_leaves
from eigenfit.kernels._radial import Radial
from eigenfit.kernels._sparse import SparseRows

JITTER = 1e-12  # The share of the kernel's diagonal that is added to all noise.


def is_stationary(kernel: Kernel) -> bool:
    is_radial = all(isinstance(leaf, Radial) for leaf, _ in varying_leaves(kernel))
    return is_radial and not isinstance(kernel, SparseRows)


@cache
def pairs(size: int) -> tuple[Array, ...]:
    return np.tril_indices(size, -1)


def gaps(places: Array) -> Array:
    """The differences (n_pairs * n, d) between all pairs of places (size, n, d), column-major."""
    size, n, d = places.shape
    differences = np.empty((d, size * (size - 1) // 2, n))
    numba_small.subtract_pairs(np.array(places.transpose(2, 0, 1), order="C"), differences)
    return differences.reshape(d, -1).T


def point_blocks(n: int, n_neighbors: int, n_columns: int) -> list[slice]:
    """Blocks of points whose gaps stay in the cache."""
    return blocks(n, 16 * int(np.clip(2**15 // ((1 + n_neighbors) ** 2 * n_columns), 1, 8)))


def weight_matrix(weights: Array, near: Array, n_places: int) -> sparse.csr_matrix:
    """The matrix (n, n_places) of the weights (k, n) of neighbours. One that is -1 has none."""
    columns, starts = np.maximum(near.T.ravel(), 0), len(near) * np.arange(near.shape[1] + 1)
    return sparse.csr_matrix((weights.T.ravel(), columns, starts), (near.shape[1], n_places))


class Kriging:
    """Kriging with a known mean of 0.

    Parameters
    ----------
    places : ndarray of shape (k + 1, n, d)
        Each point comes after its neighbours.
    ridge : ndarray of shape (k, n)
        The neighbours' noise, above 0. An infinite one leaves that neighbour out.

    Attributes
    ----------
    weights : ndarray of shape (k, n)
        The weights of the neighbours' values in the mean.
    variance : ndarray of shape (n,)
    """

    def __init__(self, kernel: Kernel, places: Array, ridge: Array) -> None:
        k, n = ridge.shape
        embedding = Embedding(kernel, places.shape[2])
        kernel, places = embedding.kernel, embedding(places)
        origin = np.zeros((1, places.shape[2]))
        prior = kernel._diagonal(origin)[0]
        values = kernel._matrix(origin, gaps(places)).reshape(-1, n)
        self._lower, cross = values[:-k], values[-k:]
        ridge = np.ascontiguousarray(ridge)
        self._pivots = prior + ridge
        numba_small.factorize(self._lower, self._pivots, ridge / 2)
        self.weights = self.solve(cross)
        self.variance = np.maximum(prior - (self.weights * cross).sum(axis=0), 0)

    def solve(self, B: Array) -> Array:
        """B (k, n) times the inverse of each neighbourhood's kernel matrix and noise."""
        B = np.array(B, order="C")
        numba_small.solve(self._lower, self._pivots, B)
        return B

    def mix(self, values: Array) -> Array:
        """The means (n, r) for the neighbours' values (k, n, r)."""
        return np.einsum("kn,knr->nr", self.weights, values)
