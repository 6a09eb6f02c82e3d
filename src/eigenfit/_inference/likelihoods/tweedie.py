"""Amounts that are often zero, whose variance is the noise times the mean to the power 1.5.

That is a Poisson number of exponential amounts, the one power whose density has a closed form.
"""

import numpy as np
from scipy.special import chndtr, i1e

from eigenfit._common import Array
from eigenfit._inference.likelihoods.log_link import LogLink, exp


class Tweedie(LogLink):
    name = "tweedie"
    power = 1.5
    has_noise = True

    def log_density(self, F: Array, Y: Array, strength: Array) -> Array:
        root = np.sqrt(np.where(Y > 0, Y, 1))
        argument = 4 * strength * root
        constant = np.log(2 * strength / root * i1e(argument)) + argument
        return np.where(Y > 0, constant, 0) - 2 * strength * (exp(F / 2) + Y * exp(-F / 2))

    def cdf(self, y: Array, mean: Array, noise: Array) -> Array:
        count, size = 2 * np.sqrt(mean) / noise, noise * np.sqrt(mean) / 2
        # This is the chance that one Poisson count is at most another. The second mean is capped,
        # because the series converges slowly when the two are far apart.
        other = np.minimum(y / size, 4 * count + 100)
        return 1 - chndtr(2 * count, 2, 2 * other)
