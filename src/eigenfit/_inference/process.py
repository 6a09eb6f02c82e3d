"""A Gaussian process before it has seen any rows."""

from dataclasses import dataclass

from eigenfit._common import Array
from eigenfit._inference.likelihoods import Likelihood
from eigenfit._inference.likelihoods.base import Tilted
from eigenfit._solvers.trend import Trend
from eigenfit.kernels import Kernel


@dataclass(frozen=True)
class Process:
    """The prior and the likelihood.

    Attributes
    ----------
    noise : float
        That of a row of weight 1, if the likelihood has any. Otherwise it is the variance of a
        latent effect that each row has to itself, by which counts can be overdispersed.
    least_precision : float
        The floor on a site's precision. A cavity's variance is a difference from the site's own, so
        float32 needs a higher floor.
    longest_fall : float or None
        The furthest that a site of a log link may lie below its cavity. Far above an amount, its
        likelihood has a slope but no curvature, and its site would throw the next cavities beyond
        the quadrature. Without a limit, such a fit is refused.
    """

    kernel: Kernel
    trend: Trend
    likelihood: Likelihood
    noise: float
    least_precision: float = 1e-7
    longest_fall: float | None = None

    def strength(self, w: Array) -> Array:
        """The likelihood's argument (n, 1) for rows of these weights (n, 1)."""
        return w / self.noise if self.likelihood.has_noise else w

    def tilted(self, mean: Array, variance: Array, Y: Array, w: Array) -> Tilted:
        """As `Likelihood.tilted`, for rows of the weights w (n, 1)."""
        if not self.likelihood.has_noise:
            variance = variance + self.noise
        return self.likelihood.tilted(mean, variance, Y, self.strength(w))
