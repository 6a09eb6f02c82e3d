"""A Gaussian process before it has seen any rows."""

from dataclasses import dataclass

import numpy as np

from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._inference.likelihoods import Likelihood
from eigenfit._inference.likelihoods.base import Tilted
from eigenfit._solvers.group_effects import GroupEffects
from eigenfit._solvers.trend import Trend
from eigenfit.kernels import Kernel


@dataclass(frozen=True)
class Process:
    """The prior and the likelihood.

    Attributes
    ----------
    noise : float
        That of a row of weight 1, or the dispersion, if the likelihood has either. Otherwise it is
        the variance of a latent effect that each row has to itself.
    least_precision : float
        The floor on a site's precision. A cavity's variance is a difference from the site's own, so
        float32 needs a higher floor.
    longest_fall : float or None
        The furthest that a site of a log link may lie below its cavity. Far above an amount, its
        likelihood has a slope but no curvature, and its site would throw the next cavities beyond
        the quadrature. Without a limit, such a fit is refused.
    known_variances, groups : ndarray or None
        Indexed by the rows' ids: the squares of known errors, and codes of the groups.
    group_variance : float
        That of a latent effect which the rows of each group share, and new rows do not.
    outputs, noise_ratios : ndarray or None
        Where rows are of several outputs: the number of each row's, by its id, and each output's
        factor on the noise.
    """

    kernel: Kernel
    trend: Trend
    likelihood: Likelihood
    noise: float
    least_precision: float = 1e-7
    longest_fall: float | None = None
    known_variances: Array | None = None
    groups: Array | None = None
    group_variance: float = 0.0
    outputs: Array | None = None
    noise_ratios: Array | None = None

    @property
    def dispersed(self) -> Likelihood:
        """The likelihood, with any dispersion that it needs to know."""
        return self.likelihood.with_dispersion(self.noise)

    def noises(self, rows: Rows) -> Array:
        """The variances (n,) of the rows' own errors, under a Gaussian likelihood."""
        known = 0.0 if self.known_variances is None else self.known_variances[rows.ids]
        return self.learnt_noises(rows) + known

    def learnt_noises(self, rows: Rows) -> Array:
        """The same without the known errors."""
        if self.outputs is None or self.noise_ratios is None:
            return self.noise / rows.w
        return self.noise * self.noise_ratios[self.outputs[rows.ids]] / rows.w

    def group_effects(self, rows: Rows) -> GroupEffects | None:
        if self.groups is None:
            return None
        codes = np.unique(self.groups[rows.ids], return_inverse=True)[1]
        return GroupEffects(codes, self.group_variance)

    def strength(self, w: Array) -> Array:
        """The likelihood's argument (n, 1) for rows of these weights (n, 1)."""
        return w / self.noise if self.likelihood.has_noise else w

    def tilted(self, mean: Array, variance: Array, Y: Array, w: Array) -> Tilted:
        """As `Likelihood.tilted`, for rows of the weights w (n, 1)."""
        if not (self.likelihood.has_noise or self.likelihood.has_dispersion):
            variance = variance + self.noise
        return self.dispersed.tilted(mean, variance, Y, self.strength(w))
