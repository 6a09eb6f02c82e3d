"""Counts that vary more than Poisson's: a mean of m has the variance m + dispersion * m².

As for "poisson", y is a rate and its weight the exposure.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, betaln, expit, xlogy

from eigenfit._common import Array
from eigenfit._inference.likelihoods.poisson import Poisson

_LEAST_DISPERSION = 1e-8  # Rounding swamps any less.


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    dispersion: float = 1.0
    name = "negative_binomial"
    has_dispersion = True

    def with_dispersion(self, dispersion: float) -> "NegativeBinomial":
        return NegativeBinomial(max(dispersion, _LEAST_DISPERSION))

    def log_density(self, F: Array, Y: Array, strength: Array) -> Array:
        counts, size = strength * Y, 1 / self.dispersion
        constant = xlogy(counts, strength / size) - betaln(counts + 1, size) - np.log(counts + size)
        log_odds = F + np.log(strength / size)
        return constant + counts * F - (counts + size) * np.logaddexp(0, log_odds)

    def slopes(self, F: Array, Y: Array, strength: Array) -> tuple[Array, Array]:
        counts, size = strength * Y, 1 / self.dispersion
        log_odds = F + np.log(strength / size)
        expected = (counts + size) * expit(log_odds)
        return counts - expected, expected * expit(-log_odds)

    def start(self, Y: Array, w: Array) -> tuple[Array, float, float]:
        return *super().start(Y, w)[:2], 0.3

    def cdf(self, y: Array, mean: Array, noise: Array) -> Array:
        return betainc(1 / self.dispersion, np.floor(y) + 1, 1 / (1 + self.dispersion * mean))
