"""Normal errors around the latent function."""

import numpy as np

from eigenfit._common import Array
from eigenfit._inference.likelihoods.base import Numeric


class Gaussian(Numeric):
    name = "gaussian"
    is_gaussian = has_noise = shares_precision = True

    def log_density(self, F: Array, Y: Array, strength: Array) -> Array:
        return (np.log(strength / (2 * np.pi)) - strength * (Y - F) ** 2) / 2

    def slopes(self, F: Array, Y: Array, strength: Array) -> tuple[Array, Array]:
        return strength * (Y - F), strength  # One curvature serves all targets.
