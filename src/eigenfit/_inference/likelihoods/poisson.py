"""Counts. y is a rate, and its weight the exposure, so that their product is the count."""

import numpy as np
from scipy.special import gammaincc, gammaln, xlogy

from eigenfit._common import Array
from eigenfit._inference.likelihoods.log_link import LogLink, exp


class Poisson(LogLink):
    name = "poisson"
    power = 1.0
    is_whole = True

    def log_density(self, F: Array, Y: Array, strength: Array) -> Array:
        counts = strength * Y
        return counts * F - strength * exp(F) + (xlogy(counts, strength) - gammaln(counts + 1))

    def cdf(self, y: Array, mean: Array, noise: Array) -> Array:
        return gammaincc(np.floor(y) + 1, mean)
