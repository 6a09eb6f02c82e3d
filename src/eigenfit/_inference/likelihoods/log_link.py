"""The likelihoods whose mean is ``exp(f)``, and whose variance is a power of that mean."""

from abc import abstractmethod
from typing import Any

import numpy as np

from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._inference.likelihoods.base import Numeric
from eigenfit._options import option

_GRID = np.linspace(-4.5, 4.5, 37)
_GRID_WEIGHTS = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()


def exp(F: Array) -> Array:
    """The exponential, clipped so that its square stays finite."""
    return np.exp(np.clip(F, -300, 300))


class LogScale(Numeric):
    """The latent value is a logarithm. The variance of y is proportional to its mean's `power`."""

    has_log_link = True

    def check(self, lowest: float, highest: float) -> None:
        name, positive = self.name, self.power == 2
        if lowest < 0 or (lowest == 0 and positive):
            raise ValueError(
                f"{option('likelihood', name)} needs targets "
                f"{'above' if positive else 'of at least'} 0, and y has {lowest:g}. Use "
                f"{option('likelihood', 'gaussian' if lowest else 'tweedie')}."
            )
        if highest == 0:
            raise ValueError(f"y is 0 in every row, and likelihood={name!r} needs some above that.")

    def scores(self, mean: Array, variance: Array) -> Array:
        return exp(mean + variance / 2)

    def link_inverse(self, F: Array) -> Array:
        return exp(F)

    def covariance(self, means: Array, latent: Array) -> Array:
        return means * np.expm1(np.minimum(latent, 300))


class LogLink(LogScale):
    """The latent value is the logarithm of the mean."""

    longest_fall = 20.0
    is_whole = False  # whether a new observation is a whole number

    @abstractmethod
    def cdf(self, y: Array, mean: Array, noise: Array) -> Array:
        """The distribution function of a new observation."""

    def slopes(self, F: Array, Y: Array, strength: Array) -> tuple[Array, Array]:
        p = self.power
        observed, expected = strength * Y * exp((1 - p) * F), strength * exp((2 - p) * F)
        return observed - expected, (p - 1) * observed + (2 - p) * expected

    def start(self, Y: Array, w: Array) -> tuple[Array, float, float]:
        mean = np.average(Y[:, 0], weights=w) or 1.0
        relative_variance = np.average((Y[:, 0] / mean - 1) ** 2, weights=w)
        return (
            np.log([mean]),
            0.5,
            float(np.clip(relative_variance / 2, 1e-4, 50) * mean ** (2 - self.power)),
        )

    def quantiles(
        self, mean: Array, variance: Array, noise: float, levels: Array, w: Array | float = 1.0
    ) -> Array:
        # A weight divides the noise, or else is the exposure that turns a rate into a count.
        noises: Any
        exposure, noises = (1.0, noise / w) if self.has_noise else (w, noise)
        mean, deviation = mean + np.log(exposure), np.sqrt(variance)
        parts = [
            self._bisect(
                mean[b], deviation[b], noises[b, None] if np.ndim(noises) else noises, levels
            )
            for b in blocks(len(mean), 1 + 2**12 // len(levels))
        ]
        return np.concatenate(parts) / exposure

    def _bisect(self, mean: Array, deviation: Array, noise: Array, levels: Array) -> Array:
        """Bisect on log y. All levels start from one bracket, so that quantiles cannot cross."""
        means = exp(mean + deviation * _GRID)[:, None]

        def reaches(y: Array) -> Array:
            return self.cdf(y[..., None], means, noise) @ _GRID_WEIGHTS >= levels

        width = (40 + 5 * deviation) * np.ones(len(levels))
        high = mean + width
        for _ in range(30):
            high = np.where(reaches(exp(high - width)), high - width, high)
            width = width / 2
        y = np.where(reaches(np.zeros_like(high)), 0.0, exp(high))
        return np.floor(y) if self.is_whole else y
