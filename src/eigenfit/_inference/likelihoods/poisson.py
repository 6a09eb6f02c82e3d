"""Counts. y is a rate, and its weight the exposure, so that their product is the count."""

import numpy as np
from scipy.special import gammaincc, gammaln, xlogy

from eigenfit._common import Array
from eigenfit._inference.likelihoods.log_link import LogLink, exp

_MOST_LEAST_COUNT = 1000  # Counts that are nearly all larger are as good as amounts.
_ROUNDING = 2e-3


class Poisson(LogLink):
    name = "poisson"
    power = 1.0
    is_whole = True

    def log_density(self, F: Array, Y: Array, strength: Array) -> Array:
        counts = strength * Y
        return counts * F - strength * exp(F) + (xlogy(counts, strength) - gammaln(counts + 1))

    def cdf(self, y: Array, mean: Array, noise: Array) -> Array:
        return gammaincc(np.floor(y) + 1, mean)

    def mid_quantiles(self, mean: Array, levels: Array) -> Array:
        """Those (n, n_levels) of counts of these means (n, 1), each spread over a width of 1.

        Between two whole quantiles lies more than the difference of their levels. Between two of
        these lies about that share of the counts, on average over many means.
        """
        counts = self.quantiles(np.log(mean), np.zeros_like(mean), 0.0, levels)
        below = np.where(counts > 0, self.cdf(np.maximum(counts - 1, 0), mean, np.zeros(1)), 0)
        mass = np.maximum(self.cdf(counts, mean, np.zeros(1)) - below, 1e-300)
        return np.maximum(counts - 0.5 + np.clip((levels - below) / mass, 0, 1), 0)


def count_unit(y: Array, w: Array) -> float | None:
    """The largest amount of which nearly all products of a rate and its exposure are multiples.

    None if there is none. Rates may have been rounded, and a few weights capped.
    """
    products = (y * w)[y > 0]
    if not len(products):
        return None
    products = np.sort(products[:: 1 + len(products) // 200])
    units = products[len(products) // 20] / np.arange(1, _MOST_LEAST_COUNT + 1)
    multiples = products / units[:, None]
    is_whole = np.abs(multiples - multiples.round()) < np.minimum(_ROUNDING * multiples, 0.02)
    fits = is_whole.mean(axis=1) >= 0.95
    return float(units[fits.argmax()]) if fits.any() else None
