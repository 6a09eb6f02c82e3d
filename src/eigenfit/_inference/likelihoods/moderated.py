"""Classes without quadrature: a cavity's variance acts as a temperature (MacKay, 1992).

All latent functions of a row share its precision, so that one factor serves any number of classes.
The targets may be means of ±1 targets, as those of merged rows are.
"""

import numpy as np
from scipy.special import expit, softmax, xlogy

from eigenfit._common import Array
from eigenfit._inference.likelihoods.base import Likelihood, Tilted
from eigenfit._inference.likelihoods.logistic import Logistic
from eigenfit._inference.likelihoods.softmax import Softmax


class Moderated(Likelihood):
    shares_precision = True
    damping = 0.7

    def tilted(self, mean: Array, variance: Array, Y: Array, strength: Array) -> Tilted:
        probabilities, temperature = _predicted(mean, variance)
        truth = (Y + 1) / 2
        log_integral = xlogy(truth, probabilities + 1e-300).sum(axis=1)
        if mean.shape[1] == 1:
            log_integral += xlogy(1 - truth, 1 - probabilities + 1e-300)[:, 0]
        curvature = (probabilities * (1 - probabilities)).max(
            axis=1, keepdims=True
        ) / temperature**2
        # A shift of all k functions changes nothing, so k - 1 directions share their curvature.
        # With any less, noisy labels would always seem to call for a larger and rougher kernel.
        curvature *= mean.shape[1] / max(mean.shape[1] - 1, 1)
        slope = (truth - probabilities) / temperature
        return Tilted(strength[:, 0] * log_integral, strength * slope, strength * curvature)

    def count_functions(self, mean: Array, variance: Array) -> float:
        probabilities = _predicted(mean, variance)[0]
        curvatures = probabilities * (1 - probabilities) + 1e-9
        n_active = curvatures.sum() / curvatures.max(axis=1).sum()
        return max(1.0, float(n_active * (1 - 1 / mean.shape[1])))


class ModeratedLogistic(Moderated, Logistic):
    """For two classes."""


class ModeratedSoftmax(Moderated, Softmax):
    """For more than two classes."""


def _predicted(mean: Array, variance: Array) -> tuple[Array, Array]:
    """The probabilities (n, k), and the temperature (n, 1)."""
    is_binary = mean.shape[1] == 1
    temperature = np.sqrt(1 + np.pi / (8 if is_binary else 4) * variance)
    logits = mean / temperature
    return expit(logits) if is_binary else softmax(logits, axis=1), temperature
