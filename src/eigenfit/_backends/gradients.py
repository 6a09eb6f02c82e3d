"""Slopes of radial kernels, for learning their scales and for gradients of predictions."""

import numpy as np
from numpy.typing import DTypeLike

from eigenfit._backends.cpu import CpuBackend
from eigenfit._backends.cpu_tiles import from_point
from eigenfit._backends.numba_tiles import compiled
from eigenfit._common import Array

# The gradient of a profile in x is -factor (x - z) times another profile at a stretched distance.
# Each entry holds the factor, that other profile and the stretch.
_SLOPES = {
    "gaussian": (1.0, "gaussian", 1.0),
    "matern12": (1.0, "matern12", 1.0),  # also divided by the distance
    "matern32": (3.0, "matern12", 3**0.5),
    "matern52": (5 / 3, "matern32", (5 / 3) ** 0.5),
    "laplacian": (1.0, "laplacian", 1.0),  # with the sign of x - z in place of x - z
}


class Slopes:
    """Gradients of ``sum(weights * K)`` for the centres Z and a length scale of 1.

    Call `pulls` first, and pass its result to `sums`.
    """

    def __init__(self, Z: Array, profile: str, dtype: DTypeLike) -> None:
        self._factor, slope_profile, stretch = _SLOPES[profile]
        self._tiles = CpuBackend(1).radial(Z, np.array(stretch), slope_profile, dtype)
        self._profile = profile

    def pulls(self, X: Array, weights: Array) -> Array:
        """For each pair of a row and a centre, the factor of their difference in the gradient."""
        return _pulls(self._tiles(X), weights, self._profile)

    def sums(self, pulls: Array, X: Array, Z: Array) -> Array:
        """The gradient in X. For the gradient in Z, transpose `pulls` and swap X and Z."""
        if self._profile != "laplacian":
            return self._factor * (pulls @ Z - pulls.sum(1)[:, None] * X)
        sums = np.zeros(X.shape, self._tiles.dtype)
        _signed_sums(*map(np.ascontiguousarray, (pulls, X, Z.T)), sums)
        return -sums

    def scale_slopes(self, X: Array, Z: Array, weights: Array) -> Array:
        """The gradient (n, d) of each row's own sum in the log length scales."""
        pulls = self._factor * self.pulls(X, weights)
        if self._profile != "laplacian":
            return X * (X * pulls.sum(1)[:, None] - 2 * pulls @ Z) + pulls @ (Z * Z)
        columns = zip(X.T, Z.T, strict=True)
        return np.transpose([(pulls * np.abs(x[:, None] - z)).sum(1) for x, z in columns])


def scale_slopes(gaps: Array, weights: Array, profile: str) -> Array:
    """The gradient (d,) of ``weights @ k(gaps, 0)`` in the log length scales, at scales of 1."""
    sizes = np.abs(gaps) if profile == "laplacian" else gaps * gaps
    return _gap_pulls(gaps, weights, profile) @ sizes


def stretch_slopes(gaps: Array, weights: Array, profile: str) -> Array:
    """The same (d, d) in a matrix of length scales, at the identity, for a Euclidean profile."""
    return (gaps.T * _gap_pulls(gaps, weights, profile)) @ gaps


def _gap_pulls(gaps: Array, weights: Array, profile: str) -> Array:
    factor, slope_profile, stretch = _SLOPES[profile]
    values = from_point(np.zeros(gaps.shape[1]), gaps, np.array(stretch), slope_profile)
    return factor * _pulls(values, weights, profile)


def _pulls(values: Array, weights: Array, profile: str) -> Array:
    if profile == "matern12":  # At its cusp the slope counts as 0.
        distances = -np.log(np.maximum(values, 1e-300))
        values /= np.where(distances > 1e-7, distances, np.inf)
    values *= weights
    return values


@compiled
def _signed_sums(pulls: Array, X: Array, columns: Array, out: Array) -> None:
    """``out[i, c]`` is the sum over j of ``pulls[i, j] * sign(X[i, c] - columns[c, j])``."""
    zero = pulls.dtype.type(0)
    for i in range(len(X)):
        for c in range(len(columns)):
            x, total = X[i, c], zero
            for j in range(columns.shape[1]):
                pull, z = pulls[i, j], columns[c, j]
                total += (pull if x > z else zero) - (pull if x < z else zero)
            out[i, c] = total
