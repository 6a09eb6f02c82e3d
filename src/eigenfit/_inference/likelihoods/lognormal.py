"""Positive amounts whose logarithm has normal errors around the latent function."""

import numpy as np

from eigenfit._common import Array
from eigenfit._inference.likelihoods.gaussian import Gaussian
from eigenfit._inference.likelihoods.log_link import LogScale


class Lognormal(LogScale, Gaussian):
    """The engine sees a Gaussian likelihood, of the targets that `observed` gives.

    The exponential of a latent value is a median of y. The mean follows from balancing the totals.
    """

    name = "lognormal"
    power = 2.0

    def observed(self, Y: Array) -> Array:
        return np.log(Y)
