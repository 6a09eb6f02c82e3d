"""What inference asks of a likelihood, and the quadrature that answers it for one latent value.

Throughout, Y and the latent values F have shape (n, k). Each row's `strength` (n, 1) is its weight
over the noise. Classes come as the ±1 targets of least squares.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from eigenfit._common import Array
from eigenfit._data.rows import Summary
from eigenfit._inference.likelihoods.modes import find_modes

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(14)
_DROP = 14.0  # The quadrature ends where the log density has fallen by about this much.


class Tilted(NamedTuple):
    """The tilted distribution: a Gaussian times the likelihood.

    It holds the log normaliser (n,), and its slope (n, k) and negated curvature (n, k) with respect
    to the Gaussian's mean.
    """

    log_integral: Array
    slope: Array
    curvature: Array


class Likelihood(ABC):
    """Its log density is concave in the latent values. Instances never change."""

    is_gaussian = False  # If so, the sites equal the targets, and nothing is iterated.
    has_noise = False  # If so, only the ratios of the weights matter.
    has_dispersion = False  # If so, the process's noise goes to `with_dispersion`.
    # If so, a weight counts equal rows and is not a parameter of one row's density.
    repeats_rows = False
    damping = 0.8  # The share of each expectation propagation step that is taken.
    shares_precision = False  # If so, `tilted` gives one curvature (n, 1) for all latent values.
    # How far a site's mean may lie below its cavity's, for a density that can have a slope but no
    # curvature. A further site would move the next cavities out of the quadrature's range.
    longest_fall: float | None = None

    @abstractmethod
    def log_density(self, F: Array, Y: Array, strength: Array) -> Array:
        """Shape (n, k), or (n, 1) where a row's latent values act together."""

    @abstractmethod
    def slopes(self, F: Array, Y: Array, strength: Array) -> tuple[Array, Array]:
        """The log density's slope in F, and the negated curvature for a Newton step."""

    @abstractmethod
    def scores(self, mean: Array, variance: Array) -> Array:
        """The prediction for a Gaussian latent value: a mean of y, or log odds of the classes."""

    def start(self, Y: Array, w: Array) -> tuple[Array, float, float]:
        """Rough guesses: the level (k,) of the latent values, their variance, and the noise."""
        return np.zeros(Y.shape[1]), 4.0, 1.0

    def with_dispersion(self, dispersion: float) -> Self:
        """For a likelihood whose density needs a row's weight and the noise apart."""
        return self

    def count_functions(self, mean: Array, variance: Array) -> float:
        """The effective number of latent functions that share a precision, at these cavities."""
        return mean.shape[1]

    def tilted(self, mean: Array, variance: Array, Y: Array, strength: Array) -> Tilted:
        """Gauss-Legendre quadrature on each side of the mode, which suits skewed densities too."""

        def log_product(F: Array) -> Array:
            return self.log_density(F, Y, strength) - (F - mean) ** 2 / (2 * variance)

        def derivatives(F: Array) -> tuple[Array, Array]:
            slope, curvature = self.slopes(F, Y, strength)
            return slope - (F - mean) / variance, curvature + 1 / variance

        mode, curvature = find_modes(derivatives, mean, radius=2.0, tolerance=1e-3)
        log_peak = log_product(mode)
        half_widths = np.minimum(np.sqrt(2 * _DROP / curvature), 4) * [-1, 1]
        for _ in range(4):  # The root of the drop is nearly linear in the distance.
            drop = np.maximum(log_peak - log_product(mode + half_widths), 1e-9)
            slope = np.abs(derivatives(mode + half_widths)[0] * half_widths) + 1e-9
            half_widths *= np.clip(1 + 2 * (np.sqrt(_DROP * drop) - drop) / slope, 0.3, 5)
        offsets = (half_widths[:, :, None] * (1 + _NODES) / 2).reshape(len(mean), -1)
        masses = (np.abs(half_widths)[:, :, None] * _NODE_WEIGHTS / 2).reshape(len(mean), -1)
        masses *= np.exp(log_product(mode + offsets) - log_peak)
        total = masses.sum(axis=1, keepdims=True)
        log_integral = log_peak + np.log(total / np.sqrt(2 * np.pi * variance))
        masses /= total
        shift = (masses * offsets).sum(axis=1, keepdims=True)
        tilted_variance = (masses * (offsets - shift) ** 2).sum(axis=1, keepdims=True)
        curvature = (variance - tilted_variance) / variance**2
        return Tilted(log_integral[:, 0], (mode + shift - mean) / variance, curvature)


class Numeric(Likelihood):
    """A likelihood of numbers. Unless a subclass says otherwise, the latent value is their mean."""

    name: str
    has_log_link = False
    power = 0.0  # of the mean, to which the variance of y is proportional

    def observed(self, Y: Array) -> Array:
        """The targets as the other methods take them."""
        return Y

    def scores(self, mean: Array, variance: Array) -> Array:
        return mean

    def start(self, Y: Array, w: Array) -> tuple[Array, float, float]:
        summary = Summary.of(Y, w)
        variance = float(np.mean(summary.spread**2)) or float(np.mean(Y**2)) or 1.0
        return summary.mean, variance, 0.01 * variance

    def check(self, lowest: float, highest: float) -> None:
        """Refuse targets of this range, if the likelihood does not allow them."""

    def link_inverse(self, F: Array) -> Array:
        """The mean of y."""
        return F

    def covariance(self, means: Array, latent: Array) -> Array:
        """The covariance of `link_inverse`, from its means' products and the latent covariance."""
        return latent

    def quantiles(
        self, mean: Array, variance: Array, noise: float, levels: Array, w: Array | float = 1.0
    ) -> Array:
        """Those (n, n_levels) of a new observation, from latent values and weights (n, 1).

        A Gaussian likelihood needs none: `_uncertainty/predictive.py` calibrates its own.
        """
        raise NotImplementedError
