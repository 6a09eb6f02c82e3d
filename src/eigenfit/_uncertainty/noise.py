"""Modelling the noise of a numeric target, for any estimator that can weigh its rows.

Held-out errors show gross outliers, heavy tails and noise that varies. Each becomes a factor on the
precision of a row, with which the estimator fits again, until the factors settle. The result stands
only if it predicts no worse than the plain fit, since sharp features can look like outliers.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from eigenfit._common import Array
from eigenfit._uncertainty.errors import HeldOutErrors, excess_error
from eigenfit._uncertainty.noise_profile import NoiseProfile
from eigenfit._uncertainty.tails import (
    MOST_GROSS_SHARE,
    StudentFit,
    gross_limit,
    is_skewed,
    robust_deviation,
)
from eigenfit._uncertainty.ties import tied_value

_FEWEST_ROWS = 50  # to tell a heavy tail from a function that the rows have yet to show
_OUTLYING_DEVIATIONS = 5.0
_IGNORED = 1e-6  # the factor of a row that is left out, and yet keeps its place
_SUSPICIOUS_EFFICIENCY = 3.0
_MOST_BENT_ROWS = 1000  # Among more, a few rows cannot bend a kernel to themselves.
_MOST_ROUNDS, _SETTLED = 4, 0.2


class Policy(NamedTuple):
    """Which fits are worth their time. Efficiencies are as in `StudentFit`.

    Attributes
    ----------
    least_efficiency : float
        Heavy tails and varying noise must promise as much. Gross outliers always count.
    interpolates : bool
        Whether the plain fit may bend toward outliers, so that its errors hide their nature.
    is_student : bool
        Whether Student's t was asked for by name, and is all that may be used.
    may_vary : bool
        False where the likelihood or known errors already say how the noise varies.
    n_unseen : int
        The rows that are not held out.
    """

    least_efficiency: float
    interpolates: bool = False
    is_student: bool = False
    may_vary: bool = True
    n_unseen: int = 0


@dataclass(frozen=True)
class Noise:
    """The distribution of held-out residuals, and how much of it a fit is to use.

    Attributes
    ----------
    center, deviation : float
        Robust ones, of the residuals over the profile.
    gross : float
        The distance from the centre beyond which a row is a mistake.
    student : StudentFit or None
        If so, rows are weighed by it, and outliers start at a few deviations.
    tie : float
        A value that many targets have, such as 0. It is never an outlier.
    typical_target : float
        The median of y.
    is_of_targets : bool
        Whether it judges the targets themselves, as the errors of that constant.
    """

    profile: NoiseProfile | None
    weighs_by_profile: bool
    center: float
    deviation: float
    gross: float
    student: StudentFit | None
    tie: float
    typical_target: float
    is_skewed: bool
    is_of_targets: bool = False

    @classmethod
    def fit(cls, errors: HeldOutErrors, policy: Policy, may_be_bent: bool = False) -> Self:
        """If the fit `may_be_bent` toward outliers, a very heavy tail is discounted on any side."""
        tie, profile, is_draw = tied_value(errors.y), None, errors.independent()
        if policy.may_vary and not policy.is_student:
            draws = errors[is_draw]
            profile = NoiseProfile.fit(draws.X, draws.n_codes, draws.predicted, draws.residuals)
        variances = _variances(profile, errors)
        sizes = np.sqrt(variances) * errors.ignorance
        scores = errors.residuals / sizes
        center = float(np.median(scores))
        centred = scores - center
        # The step between two counts is no gap.
        step = np.diff(np.unique(errors.y)).min(initial=np.inf) / np.median(errors.scale * sizes)
        is_largest = errors.independent(np.abs(centred)) & (errors.y != tie)
        gross = gross_limit(np.abs(centred[is_largest]), 3 * step, policy.n_unseen)
        deviation, typical = robust_deviation(centred), float(np.median(errors.y))
        if policy.is_student:
            named = StudentFit.of(centred) if deviation else None
            return cls(None, False, center, deviation, np.inf, named, np.nan, typical, False)

        inside = centred[is_draw & ((np.abs(centred) < gross) | (errors.y == tie))]
        skewed, student = is_skewed(inside), None
        if len(inside) >= _FEWEST_ROWS and deviation and np.isnan(tie):
            efficiency = StudentFit.of(inside).efficiency
            is_suspect = may_be_bent and efficiency > _SUSPICIOUS_EFFICIENCY
            if is_suspect or (efficiency > policy.least_efficiency and not skewed):
                student = StudentFit.of(inside[np.abs(inside) < _OUTLYING_DEVIATIONS * deviation])
        efficiency = float(np.mean(variances) * np.mean(1 / variances))
        weighs = efficiency > policy.least_efficiency and not skewed
        return cls(profile, weighs, center, deviation, gross, student, tie, typical, skewed)

    @classmethod
    def of_suspects(cls, errors: HeldOutErrors) -> Self:
        """Takes far targets for gross outliers or, if there are none, large errors.

        A fit can hide a mistake by bending toward it. Only a fit without the row then tells.
        """
        for of_targets in (True, False):
            judged = errors.of_constant(np.median(errors.y)) if of_targets else errors
            noise = cls.fit(judged, Policy(np.inf, may_vary=False))
            gross = min(noise.gross, _OUTLYING_DEVIATIONS * noise.deviation or np.inf)
            noise = replace(noise, gross=gross, is_of_targets=of_targets)
            if 0 < noise.is_gross(errors).mean() <= MOST_GROSS_SHARE:
                return noise
        return noise.without_weights()

    def with_only_gross(self) -> Self:
        """For a fit that discounts nothing but gross outliers."""
        return replace(self, weighs_by_profile=False, student=None)

    def without_weights(self) -> Self:
        """For a fit that discounts nothing."""
        return replace(self.with_only_gross(), gross=np.inf)

    def variances(self, errors: HeldOutErrors) -> Array:
        """The relative ones of the profile."""
        return _variances(self.profile, errors)

    def centred(self, errors: HeldOutErrors) -> Array:
        errors = errors.of_constant(self.typical_target) if self.is_of_targets else errors
        sizes = np.sqrt(self.variances(errors)) * errors.ignorance
        return errors.residuals / sizes - self.center

    def is_gross(self, errors: HeldOutErrors) -> Array:
        return (np.abs(self.centred(errors)) >= self.gross) & (errors.y != self.tie)

    def is_outlier(self, errors: HeldOutErrors) -> Array:
        limit = _OUTLYING_DEVIATIONS * self.deviation if self.student else np.inf
        return self.is_gross(errors) | (np.abs(self.centred(errors)) > limit)

    def factors(self, errors: HeldOutErrors) -> Array:
        """On the rows' precisions."""
        factors = np.ones(len(errors.y))
        if self.student:
            factors *= self.student.precisions(self.centred(errors))
        if self.weighs_by_profile:
            factors /= self.variances(errors)
        return np.where(self._is_ignored(errors), _IGNORED, np.maximum(factors, _IGNORED))

    def targets(self, errors: HeldOutErrors) -> Array:
        """With an ordinary value for each ignored row, since a wild one outweighs any factor."""
        return np.where(self._is_ignored(errors), self.typical_target, errors.y)

    def log_likelihood(self, errors: HeldOutErrors, rows: Array) -> float:
        """That of some rows' targets, under the Student's t that suits them best."""
        sizes = errors.scale * np.sqrt(self.variances(errors)) * errors.ignorance
        student = StudentFit.of(self.centred(errors)[rows])
        return float(student.log_likelihood - np.log(sizes[rows]).sum())

    def _is_ignored(self, errors: HeldOutErrors) -> Array:
        if np.isfinite(self.gross) or not self.student:
            return self.is_outlier(errors)
        return self.student.precisions(self.centred(errors)) < _IGNORED

    def may_discount(self, errors: HeldOutErrors, extremes: Array) -> bool:
        """Whether it weighs these rows, or might one with the lowest or highest of all targets."""
        if self.student or self.weighs_by_profile or self.is_gross(errors).any():
            return True
        beyond = np.abs(extremes - np.clip(extremes, errors.y.min(), errors.y.max())).max()
        return bool(beyond > 0.5 * self.gross * np.median(errors.scale))


class NoiseTrial(Protocol):
    """A fit under some weights."""

    @property
    def errors(self) -> HeldOutErrors:
        """Of the held-out rows, with their targets and weights as they were given."""

    def reweighted(self, noise: Noise) -> Self:
        """A new fit, in which this one's errors give each row its factor."""


AnyTrial = TypeVar("AnyTrial", bound=NoiseTrial)


def first_noise(plain: NoiseTrial, policy: Policy) -> Noise:
    """That of the errors of a fit which has discounted nothing."""
    return Noise.fit(plain.errors, policy, may_be_bent=policy.interpolates)


def model_noise(
    plain: AnyTrial, policy: Policy, extremes: Array, first: Noise | None = None
) -> tuple[AnyTrial, Noise]:
    """The fit that stands, and the noise of its errors. `extremes` are those of all targets.

    `first` is the `first_noise`, if that is known already.
    """
    first = first or first_noise(plain, policy)
    only_gross = policy._replace(least_efficiency=np.inf)
    result = _settled(plain, first, policy, extremes)
    if not result and (first.student or first.weighs_by_profile):
        # Gross outliers alone may still be right to leave out.
        result = _settled(plain, first.with_only_gross(), only_gross, extremes)
    n_rows = len(plain.errors.y) + policy.n_unseen
    if not result and policy.interpolates and n_rows <= _MOST_BENT_ROWS:
        result = _settled(plain, Noise.of_suspects(plain.errors), only_gross, extremes)
    return result or (plain, first.without_weights())


def _settled(
    plain: AnyTrial, noise: Noise, policy: Policy, extremes: Array
) -> tuple[AnyTrial, Noise] | None:
    """Fit again from this noise on. None if nothing is left to discount, or the fit is worse."""
    trial = plain
    for _ in range(_MOST_ROUNDS):
        if not noise.may_discount(trial.errors, extremes):
            return None
        used = noise.factors(trial.errors), trial.errors.ids
        trial = trial.reweighted(noise)
        noise = Noise.fit(trial.errors, policy)
        if _has_settled(*used, noise.factors(trial.errors), trial.errors.ids):
            break
    stands = policy.is_student or not _is_worse(trial.errors, plain.errors, noise)
    return (trial, noise) if stands else None


def _is_worse(errors: HeldOutErrors, rival: HeldOutErrors, noise: Noise) -> bool:
    """Whether the first predictions have a larger squared error, by paired comparisons."""
    errors, rival = errors.paired_with(rival)
    w, is_gross, is_outlier = errors.w, noise.is_gross(errors), noise.is_outlier(errors)
    misses = np.array([errors.misses, rival.misses])
    # Outliers that the rival predicts are no mistakes. Centring ignores a mere shift toward them.
    centred = misses - np.average(misses, 1, w)[:, None]
    if is_gross.any() and excess_error(centred[0], centred[1], w) > 2:
        return True
    inside = misses**2 @ (w * ~is_outlier)
    is_likely_right = inside[0] < inside[1] / 2 or not (noise.student or noise.weighs_by_profile)
    return excess_error(misses[0], misses[1], w * ~is_gross) > (2.5 if is_likely_right else 1.0)


def _variances(profile: NoiseProfile | None, errors: HeldOutErrors) -> Array:
    if profile is None:
        return np.ones(len(errors.y))
    return profile(errors.X, errors.predicted[:, None])[:, 0]


def _has_settled(used: Array, used_ids: Array, factors: Array, ids: Array) -> bool:
    """Whether few rows have come in or gone out altogether, and the others have moved little."""
    _, old, new = np.intersect1d(used_ids, ids, return_indices=True)
    changes = np.log(factors[new] / used[old])
    is_switched = np.abs(changes) > -np.log(_IGNORED) / 2
    n_ignored = np.count_nonzero(used[old] == _IGNORED)
    return bool(is_switched.sum() <= 0.1 * n_ignored and changes[~is_switched].std() < _SETTLED)
