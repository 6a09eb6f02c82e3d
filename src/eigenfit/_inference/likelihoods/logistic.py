"""Two classes: the latent value is the log odds of the second."""

import numpy as np
from scipy.special import expit, log_expit

from eigenfit._common import Array
from eigenfit._inference.likelihoods.base import Likelihood


class Logistic(Likelihood):
    repeats_rows = True

    def log_density(self, F: Array, Y: Array, strength: Array) -> Array:
        return strength * log_expit(Y * F)

    def slopes(self, F: Array, Y: Array, strength: Array) -> tuple[Array, Array]:
        miss = expit(-Y * F)
        return strength * Y * miss, strength * miss * (1 - miss)

    def scores(self, mean: Array, variance: Array) -> Array:
        # Integrate for the less likely class, since a probability near 1 loses its digits.
        rarer, ones = np.where(mean > 0, -1.0, 1.0), np.ones_like(mean)
        log_share = self.tilted(mean, np.maximum(variance, 1e-12), rarer, ones).log_integral
        log_share = np.minimum(log_share, np.log(0.5) - 1e-12)[:, None]
        return rarer * (log_share - np.log1p(-np.exp(log_share)))

    def start(self, Y: Array, w: Array) -> tuple[Array, float, float]:
        return np.log([(w @ (Y[:, 0] > 0) + 0.5) / (w @ (Y[:, 0] < 0) + 0.5)]), 4.0, 1.0
