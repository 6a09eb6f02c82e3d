"""Many classes: the softmax of a latent value for each.

The softmax is the chance that a class has the highest utility: its latent value plus Gumbel noise.
With independent Gaussian latent values, that is an integral over one variable, the winning utility.
"""

import numpy as np
from scipy.special import log_softmax, ndtr, softmax

from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._inference.likelihoods.base import Likelihood, Tilted

# A mixture of normal distributions whose distribution function is within 0.004 of Gumbel's.
_SHARES = np.array([0.35896, 0.46797, 0.16216, 0.01091])
_MEANS = np.array([-0.3968, 0.6917, 2.1788, 4.0378])
_VARIANCES = np.array([0.574, 0.8152, 1.2718, 2.3762]) ** 2
_GRID = np.linspace(0, 1, 28) ** 1.4  # denser at the low end, where the losers' steps lie
_SPACING = np.gradient(_GRID)


class Softmax(Likelihood):
    repeats_rows = True
    damping = 0.6

    def log_density(self, F: Array, Y: Array, strength: Array) -> Array:
        return strength * (log_softmax(F, axis=1) * (Y > 0)).sum(axis=1, keepdims=True)

    def slopes(self, F: Array, Y: Array, strength: Array) -> tuple[Array, Array]:
        # The curvature is inflated because each class steps independently, and two competing
        # classes would otherwise both take the full step.
        probabilities = softmax(F, axis=1)
        return strength * ((Y > 0) - probabilities), 1.7 * strength * probabilities * (
            1 - probabilities
        )

    def scores(self, mean: Array, variance: Array) -> Array:
        """The log probabilities."""
        probabilities = np.empty(mean.shape)
        for rows in blocks(len(mean), 1 + 2**9 // mean.shape[1]):
            probabilities[rows] = winning_shares(mean[rows], variance[rows])
        return log_softmax(np.log(np.maximum(probabilities, 1e-300)), axis=1)

    def start(self, Y: Array, w: Array) -> tuple[Array, float, float]:
        log_counts = np.log(w @ (Y > 0) + 0.5)
        return log_counts - log_counts.mean(), 4.0, 1.0

    def tilted(self, mean: Array, variance: Array, Y: Array, strength: Array) -> Tilted:
        """A strength below 1 is approximate: it scales the logarithm of the integral."""
        log_integral, slope, curvature = np.empty(len(Y)), np.empty(Y.shape), np.empty(Y.shape)
        for rows in blocks(len(Y), 1 + 2**9 // Y.shape[1]):
            spacing, derivatives = _utilities(mean[rows], variance[rows])
            # The winner enters by its density, and each other class by its distribution function.
            wins = Y[rows, :, None] > 0
            factor, first, second = np.where(wins, derivatives[1:], derivatives[:-1])
            masses = factor.prod(axis=1) * spacing + 1e-300
            total = masses.sum(axis=1, keepdims=True)
            masses = (masses / total)[:, None] / factor
            log_integral[rows] = np.log(total[:, 0])
            slope[rows] = -(masses * first).sum(axis=2)
            curvature[rows] = slope[rows] ** 2 - (masses * second).sum(axis=2)
        # A shift of all classes changes nothing, and the grid's error must not say otherwise.
        slope -= (Y > 0) * slope.sum(axis=1, keepdims=True)
        return Tilted(strength[:, 0] * log_integral, strength * slope, strength * curvature)


def winning_shares(mean: Array, variance: Array) -> Array:
    """The probabilities (n, k), up to the grid's error in their sum."""
    spacing, (below, density, _, _) = _utilities(mean, variance)
    return (density / below * (below.prod(axis=1) * spacing)[:, None]).sum(axis=2)


def _utilities(mean: Array, variance: Array) -> tuple[Array, list[Array]]:
    """The spacing (n, n_points) of a grid of utilities, and four arrays (n, k, n_points) on it.

    They are each utility's distribution function and its first three derivatives.
    """
    low = (mean - 4 * np.sqrt(variance + 0.5)).max(axis=1, keepdims=True)
    span = (mean + 2 + 4 * np.sqrt(variance + 2)).max(axis=1, keepdims=True) - low
    deviations = np.sqrt(variance[..., None, None] + _VARIANCES)
    z = ((low + span * _GRID)[:, None, :, None] - mean[..., None, None] - _MEANS) / deviations
    density = np.exp(-np.minimum(z * z, 1200) / 2) / (np.sqrt(2 * np.pi) * deviations)
    derivatives = ndtr(z), density, -z * density / deviations, (z * z - 1) * density / deviations**2
    return span * _SPACING, [derivative @ _SHARES for derivative in derivatives]
