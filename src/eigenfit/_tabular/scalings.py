"""How each kind of target is scaled for a member, so that one recipe suits any units."""

from abc import ABC, abstractmethod
from copy import copy

import numpy as np

from eigenfit._columns.codings import quantiles
from eigenfit._common import Array
from eigenfit._data.rows import Summary
from eigenfit._inference.likelihoods import NUMERIC, Gaussian, Likelihood, Numeric
from eigenfit._inference.likelihoods.moderated import ModeratedLogistic, ModeratedSoftmax
from eigenfit._inference.likelihoods.poisson import count_unit
from eigenfit._input.targets import class_shares
from eigenfit._tabular.target_map import TargetMap
from eigenfit._uncertainty.probabilities import LOG_ODDS_PER_SCORE

_LEAST_SKEWNESS = 0.7
_LEAST_EXCESS = 0.15  # of a typical count's variance over Poisson's, for it to be overdispersed
_MOST_USUAL_WEIGHT = 3  # over that of the row which halves the total weight
_FEWEST_ONES = 0.02  # of counts, for each zero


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

    def simplified(self, noise: float) -> tuple["Scaling", float]:
        """The scaling and the noise to fit with, once this noise has been learnt."""
        return self, noise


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

    likelihood: Numeric
    variance, longest_fall = 0.5, 20.0

    def __init__(self, Y: Array, w: Array, likelihood: Numeric, may_simplify: bool = False) -> None:
        self._may_simplify = may_simplify
        mean = float(np.average(Y[:, 0], weights=w))
        self.likelihood, self._unit, self._weight = likelihood, mean, w.mean()
        if likelihood.is_gaussian:
            self.variance = float(Summary.of(np.log(Y), w).variance[0]) or 1.0
            self.noise = 0.1 * self.variance
        elif likelihood.has_noise:
            self.noise = min(likelihood.start(Y / mean, w)[2], 5.0)
        else:
            # Only the weights' ratios are known, but a target times its weight counts events. Where
            # that has no unit, a small one leaves the rest of the noise to the dispersion.
            positive = (Y[:, 0] * w)[Y[:, 0] > 0]
            guess = np.quantile(positive, 0.1) / (1 if len(positive) < len(w) else 100)
            self._weight = (count_unit(Y[:, 0], w) or guess) / mean
            self._typical_count = float(np.mean(Y[:, 0] * w / mean / self._weight))
        limits = np.array([-30, np.log(Y.max() / mean)])
        self.targets = TargetMap(unit=np.array([mean]), power=0.0, limits=limits)

    def standardise(self, Y: Array, w: Array) -> tuple[Array, Array]:
        return self.likelihood.observed(Y / self._unit), w / self._weight

    def simplified(self, noise: float) -> tuple[Scaling, float]:
        if (
            not (self._may_simplify and self.likelihood.has_dispersion)
            or noise * self._typical_count > _LEAST_EXCESS
        ):
            return self, noise
        plain = copy(self)
        plain.likelihood, plain.simplified_to = NUMERIC["poisson"], "poisson"
        return plain, 0.0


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
        # Uneven weights tell less than as many rows. A few heavy ones, such as those of a row with
        # many copies, do not make the others tell less.
        ordered = np.sort(even)
        usual = np.minimum(even, _MOST_USUAL_WEIGHT * quantiles(ordered, ordered, 0.5)[1])
        self._weights = self._weights * (usual @ usual) / usual.sum()

    def _log_odds(self, odds: Array) -> Array:
        logs = np.log(odds)
        return np.diff(logs) if self._k == 1 else logs - logs.mean()

    def standardise(self, Y: Array, w: Array) -> tuple[Array, Array]:
        masses = class_shares(Y) / self._weights
        totals = masses.sum(axis=1)
        return 2 * masses[:, -self._k :] / totals[:, None] - 1, w * totals

    def scores(self, latent: Array) -> Array:
        return (latent + self._offsets) / LOG_ODDS_PER_SCORE


def numeric_scaling(likelihood: Numeric, Y: Array, w: Array, is_guess: bool) -> Scaling:
    if likelihood.has_log_link:
        return Relative(Y, w, likelihood, may_simplify=is_guess)
    return Standardised(Y, w, likelihood)


def likely_likelihood(Y: Array, w: Array, lowest: float) -> str:
    """A log link for one target that is never negative and has a long right tail.

    Prices, counts and times are of that kind. Their effects multiply, and their noise grows with
    their mean. Y may be a sample of targets whose least is `lowest`. Counts, and rates of counts,
    are taken for overdispersed until the fit shows them not to be.
    """
    y = Y[:, 0]
    if Y.shape[1] > 1 or lowest < 0 or not np.ptp(y):
        return "gaussian"
    deviations = y / np.average(y, weights=w) - 1
    variance, third_moment = (np.average(deviations**n, weights=w) for n in (2, 3))
    if third_moment < _LEAST_SKEWNESS * variance**1.5:
        return "gaussian"
    if unit := count_unit(y, w):
        # Amounts that are rounded to whole numbers seldom come to just one.
        n_ones, n_zeros = np.count_nonzero(np.round(y * w / unit) == 1), np.count_nonzero(y == 0)
        if n_ones > _FEWEST_ONES * n_zeros:
            return "negative_binomial"
    return "gamma" if lowest > 0 else "tweedie"
