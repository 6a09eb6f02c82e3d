"""Positive amounts, whose variance is the noise times the squared mean."""

import numpy as np
from scipy.special import gammainc, gammaln

from eigenfit._common import Array
from eigenfit._inference.likelihoods.log_link import LogLink, exp


class Gamma(LogLink):
    name = "gamma"
    power = 2.0
    has_noise = True

    def log_density(self, F: Array, Y: Array, strength: Array) -> Array:
        constant = strength * np.log(strength * Y) - gammaln(strength) - np.log(Y)
        return constant - strength * (F + Y * exp(-F))

    def cdf(self, y: Array, mean: Array, noise: Array) -> Array:
        return gammainc(1 / noise, y / (mean * noise))
