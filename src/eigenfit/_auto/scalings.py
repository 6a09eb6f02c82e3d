"""How each kind of target is scaled for a member, so that one recipe suits any units."""

from abc import ABC, abstractmethod

import numpy as np

from eigenfit._auto.maps import TargetMap
from eigenfit._common import Array
from eigenfit._data.rows import Summary
from eigenfit._inference.likelihoods import Gaussian, Likelihood, Numeric
from eigenfit._inference.likelihoods.moderated import ModeratedLogistic, ModeratedSoftmax
from eigenfit._input.targets import class_shares
from eigenfit._uncertainty.probabilities import LOG_ODDS_PER_SCORE

_LEAST_SKEWNESS = 0.7


class Scaling(ABC):
    """Holds what it needs of the training targets, and none of their rows."""

    likelihood: Likelihood
    has_classes = False
    level: Array | None = None  # of the latent values, where the rows to learn from may not show it
    longest_fall: float | None = None  # as in `Process`
    variance, noise = 1.0, 0.1  # rough guesses at the latent variance and at the process's noise
    simplified_to: str | None = None  # the name of a likelihood that has replaced the first one
    targets = TargetMap()  # from `scores` to the units of y

    @abstractmethod
    def standardise(self, Y: Array, w: Array) -> tuple[Array, Array]:
        """Targets and weights as the likelihood takes them."""

    def scores(self, latent: Array) -> Array:
        """What a member is fitted to, as an affine function of the latent values."""
        return latent


class Standardised(Scaling):
    """Numbers whose mean is the latent value, with a mean of 0 and a deviation of 1."""

    def __init__(self, Y: Array, w: Array, likelihood: Numeric | None = None) -> None:
        summary, self.likelihood = Summary.of(Y, w), likelihood or Gaussian()
        self._mean, self._weight = summary.mean, w.mean()
        self._unit = np.where(summary.spread > 0, summary.spread, 1.0)
        if Y.shape[1] > 1:  # Each has the same say, whatever its units.
            self.targets = TargetMap(unit=self._unit)

    def standardise(self, Y: Array, w: Array) -> tuple[Array, Array]:
        return (Y - self._mean) / self._unit, w / self._weight

    def scores(self, latent: Array) -> Array:
        Y = self._mean + self._unit * latent
        return Y if self.targets.unit is None else Y / self._unit


class Relative(Scaling):
    """Counts and amounts over their mean, for a likelihood with a log link."""

    variance, longest_fall = 0.5, 20.0

    def __init__(self, Y: Array, w: Array, likelihood: Numeric) -> None:
        mean = float(np.average(Y[:, 0], weights=w))
        self.likelihood, self._unit, self._weight = likelihood, mean, w.mean()
        if likelihood.has_noise:
            self.noise = min(likelihood.start(Y / mean, w)[2], 5.0)
        else:
            # Target times weight is a count. Only the weights' ratios are known, but a count above
            # zero is at least one.
            counts = (Y[:, 0] * w / self._weight)[Y[:, 0] > 0]
            self._weight *= min(1, np.quantile(counts, 0.1)) / mean
        limits = np.array([-30, np.log(Y.max() / mean)])
        self.targets = TargetMap(unit=np.array([mean]), power=0.0, limits=limits)

    def standardise(self, Y: Array, w: Array) -> tuple[Array, Array]:
        return Y / self._unit, w / self._weight


class Classes(Scaling):
    """±1 targets or the means of such, with each class's rows of the same mean weight.

    A class that weighs more as a whole has its log odds raised afterwards, as Bayes's rule says.
    """

    has_classes, variance, noise = True, 3.0, 0.0

    def __init__(self, Y: Array, w: Array) -> None:
        shares, self._k = class_shares(Y), Y.shape[1]
        self.likelihood = ModeratedLogistic() if self._k == 1 else ModeratedSoftmax()
        counts = shares.sum(axis=0)
        self._weights = np.where(counts > 1e-9, w @ shares / np.maximum(counts, 1e-9), w.mean())
        self.level, self._offsets = self._log_odds(counts + 0.5), self._log_odds(self._weights)
        even = self.standardise(Y, w)[1]
        # Uneven weights tell less than as many rows.
        self._weights = self._weights * (even @ even) / even.sum()

    def _log_odds(self, odds: Array) -> Array:
        logs = np.log(odds)
        return np.diff(logs) if self._k == 1 else logs - logs.mean()

    def standardise(self, Y: Array, w: Array) -> tuple[Array, Array]:
        masses = class_shares(Y) / self._weights
        totals = masses.sum(axis=1)
        return 2 * masses[:, -self._k :] / totals[:, None] - 1, w * totals

    def scores(self, latent: Array) -> Array:
        return (latent + self._offsets) / LOG_ODDS_PER_SCORE


def numeric_scaling(likelihood: Numeric, Y: Array, w: Array) -> Scaling:
    return (Relative if likelihood.has_log_link else Standardised)(Y, w, likelihood)


def likely_likelihood(Y: Array, w: Array, lowest: float) -> str:
    """A log link for one target that is never negative and has a long right tail.

    Prices, counts and times are of that kind. Their effects multiply, and their noise grows with
    their mean. Y may be a sample of targets whose least is `lowest`.
    """
    y = Y[:, 0]
    if Y.shape[1] > 1 or lowest < 0 or not np.ptp(y):
        return "gaussian"
    deviations = y / np.average(y, weights=w) - 1
    variance, third_moment = (np.average(deviations**n, weights=w) for n in (2, 3))
    if third_moment < _LEAST_SKEWNESS * variance**1.5:
        return "gaussian"
    if lowest <= 1 and not (y % 1).any():
        return "poisson"
    return "gamma" if lowest > 0 else "tweedie"
