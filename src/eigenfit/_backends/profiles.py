"""The radial profiles, as every compiled loop numbers and scales them."""

import math

import numpy as np

from eigenfit._common import Array

GAUSSIAN, MATERN12, MATERN32, MATERN52, LAPLACIAN = range(5)
# The Gaussian for rows (x, |x|²) and centres (-2 z, |z|²). It halves the operations per column.
EXPANDED_GAUSSIAN = 5
NUMBERS = {
    "gaussian": GAUSSIAN,
    "matern12": MATERN12,
    "matern32": MATERN32,
    "matern52": MATERN52,
    "laplacian": LAPLACIAN,
}

LN2 = math.log(2)
# Multiplying the rows by this makes each profile's exponential a power of one half.
STRETCH = (math.sqrt(0.5 / LN2), 1 / LN2, math.sqrt(3) / LN2, math.sqrt(5) / LN2, 1 / LN2)


def from_squares(squares: Array, profile: str) -> Array:
    """A Euclidean profile in plain NumPy, for squared distances that no compiled loop made."""
    if profile == "gaussian":
        return np.exp(-squares / 2)
    twice_nu = {"matern12": 1, "matern32": 3, "matern52": 5}[profile]
    t = np.sqrt(twice_nu * squares)
    return (1 + t * (twice_nu > 1) + t * t / 3 * (twice_nu > 3)) * np.exp(-t)
