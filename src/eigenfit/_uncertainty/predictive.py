"""From a Gaussian process's latent values to the distribution of one target in new rows."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from scipy.special import chdtrc, ndtri

from eigenfit._common import Array
from eigenfit._data.weights import effective_size
from eigenfit._inference.likelihoods import NUMERIC, Numeric
from eigenfit._state import NOT_NEGATIVE, POSITIVE, Floats, Stored, Where
from eigenfit._uncertainty.conformal import Calibrator, SignedCalibrator
from eigenfit._uncertainty.dependence import Dependence, widening
from eigenfit._uncertainty.noise_profile import NoiseProfile
from eigenfit._uncertainty.row_variances import Variance
from eigenfit._uncertainty.ties import Tie

#: Where the rows only say that a mean is near 0, its logarithm has a long lower tail. A normal
#: approximation mirrors that upward, so the mean of y allows for no more variance than this.
MOST_LOG_VARIANCE = 2.0

_OUTLYING = 5.0  # deviations
_CHECKED_LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
_FEWEST_ROWS, _FALSE_ALARMS = 50, 0.005


@dataclass
class Predictive(Stored):
    """The likelihood with its noise, and what held-out rows have shown beyond that.

    Methods take columns (n, 1). An exported graph runs them too, so they keep to the operations of
    `_export/tensor.py`.

    Attributes
    ----------
    noise : float
        The variance or dispersion of a row of `unit_weight`. The latter is NaN if it was not kept.
    usual_weight, usual_known : float
        For a new row that comes without them: its weight in that unit, and its squared known error.
    gain : float
        The factor on the mean of y that balances the totals under a log link.
    degrees : float
        As in `Dependence`.
    usual_shape, given_shape : Calibrator or None
        The errors over their deviations, where those are not normal: for rows that come without a
        weight or a known error, and for the others.
    usual_variance : float
        The latent variance of the rows behind the shapes. Errors far beyond it are taken as normal.
    """

    likelihood_name: Annotated[str, Where(NUMERIC.__contains__)]
    noise: Variance
    unit_weight: float = np.nan
    usual_weight: Annotated[float, POSITIVE] = 1.0
    usual_known: Variance = 0.0
    gain: Annotated[float, POSITIVE] = 1.0
    most_log_variance: Annotated[float, NOT_NEGATIVE] = np.inf
    degrees: Annotated[float, POSITIVE] = np.inf
    profile: NoiseProfile | None = None
    usual_shape: SignedCalibrator | None = None
    given_shape: SignedCalibrator | None = None
    usual_variance: Variance = 0.0
    support: Annotated[Array | None, Floats(2, finite=False)] = None
    tie: Tie | None = None

    @property
    def needs_columns(self) -> bool:
        return bool(self.profile or self.tie)

    @property
    def likelihood(self) -> Numeric:
        return NUMERIC[self.likelihood_name].with_dispersion(self.noise)

    def in_units(self, unit: float) -> Self:
        """For a target that is so many times larger than the one that was fitted."""
        if unit == 1:
            return self
        return replace(
            self,
            noise=self.noise * unit**2,
            usual_known=self.usual_known * unit**2,
            usual_variance=self.usual_variance * unit**2,
            profile=self.profile and self.profile.for_predictions_times(unit),
            support=None if self.support is None else self.support * unit,
            tie=self.tie and self.tie.for_targets_times(unit),
        )

    def noise_at(self, X: Any, latent: Any) -> Any:
        """That of rows of the unit weight. X may lack its columns if it was sparse."""
        return self.noise if self.profile is None else self.noise * self.profile(X, latent)

    def mean(self, X: Any, latent: Any, variance: Any) -> Any:
        """That of y. Only a likelihood that is not Gaussian needs the latent variance."""
        likelihood = self.likelihood
        if not likelihood.has_log_link:
            return latent
        variance = self.noise_at(X, latent) if likelihood.is_gaussian else variance
        return self.gain * likelihood.scores(latent, self.log_variance(variance))

    def log_variance(self, variance: Any) -> Any:
        """As much of a latent variance as the moments of y allow for."""
        is_capped = self.likelihood.has_log_link and np.isfinite(self.most_log_variance)
        return np.minimum(variance, self.most_log_variance) if is_capped else variance

    def log_covariance(self, covariance: Array) -> Array:
        """As `log_variance`, for a latent covariance (n, n). The correlations stay."""
        variance = np.maximum(covariance.diagonal(), 1e-300)
        factors = np.sqrt(self.log_variance(variance) / variance)
        return covariance * factors * factors[:, None]

    def function(self, X: Any, latent: Array, draws: Array) -> Array:
        """The mean of y, for draws (n, n_samples) of latent values whose mean is `latent`."""
        if not self.likelihood.has_log_link:
            return draws
        noise: Any = (
            self.log_variance(self.noise_at(X, latent)) if self.likelihood.is_gaussian else 0.0
        )
        return self.gain * self.likelihood.scores(draws, noise)

    def take_in(
        self, X: Any, Y: Array, latent: Array, variance: Array, w: Array | None, known: Array | None
    ) -> tuple[Array, Array, Array]:
        """For further training rows: their `observed` targets, their noise, and how surprising.

        The last are errors over their deviations. A row that the likelihood cannot take is NaN.
        """
        if not self.likelihood.is_gaussian:
            return Y, 0 * Y, 0 * Y
        with np.errstate(all="ignore"):
            observed = self.likelihood.observed(Y)
        if self.likelihood.has_log_link and known is not None:
            observed = np.nan * observed
        noise = self.noise_at(X, latent) / self.relative_weight(w, 1.0)
        noise = noise if known is None else noise + known
        scores = (observed - latent) / np.sqrt(variance + noise + 1e-300)
        if self.likelihood_name == "student":
            noise = np.where(np.abs(scores) > _OUTLYING, 1e4 * (observed - latent) ** 2, noise)
        return observed, noise * np.ones_like(Y), scores

    def quantiles(
        self,
        X: Any,
        latent: Any,
        variance: Any,
        levels: Array,
        w: Array | None = None,
        known: Array | None = None,
    ) -> Any:
        """Shape (n, n_levels), for rows of these weights and squared known errors."""
        likelihood, relative = self.likelihood, self.relative_weight(w, self.usual_weight)
        if not likelihood.is_gaussian:
            latent = latent + np.log(self.gain)
            return likelihood.quantiles(latent, variance, self.noise, levels, relative)
        noise = self.noise_at(X, latent) / relative + (self.usual_known if known is None else known)
        scores = ndtri(levels) * widening(levels, self.degrees)
        if shape := self.usual_shape if w is None and known is None else self.given_shape:
            trust = np.minimum((noise + self.usual_variance) / (noise + variance + 1e-300), 1)
            scores = scores + trust * (shape.quantiles(levels) - scores)
        quantiles = likelihood.link_inverse(latent + np.sqrt(variance + noise) * scores)
        if self.tie and w is None and known is None:
            quantiles = self.tie.honoured(quantiles, levels, X, latent)
        return quantiles if self.support is None else np.clip(quantiles, *self.support)

    def relative_weight(self, w: Array | None, default: float) -> Any:
        """As the likelihood takes it."""
        if w is None:
            return default
        if self.likelihood.has_noise and np.isnan(self.unit_weight):
            raise ValueError(
                "This model is from an earlier release, which did not keep the unit of its "
                "weights. Fit it again, or leave sample_weight out."
            )
        return w / self.unit_weight if self.likelihood.has_noise else w

    def with_noise_of(self, residuals: Array, others: Array, per_noise: Array, w: Array) -> Self:
        """With the likeliest noise, for residuals of variance ``others + noise * per_noise``."""
        noise = float(np.average(residuals**2 / per_noise, weights=w))
        for _ in range(20 * bool(noise)):
            variances = others + noise * per_noise
            information = w * (per_noise / variances) ** 2
            likeliest = information @ ((residuals**2 - others) / per_noise) / information.sum()
            noise = max(float(likeliest), noise / 3)
        return replace(self, noise=noise)


def is_discounted(predictives: list[Predictive], scores: Array) -> Array:
    """Which further training rows are outliers, from the scores (n, k) of `take_in`."""
    is_robust = np.array([each.likelihood_name == "student" for each in predictives])
    return (is_robust & (np.abs(scores) > _OUTLYING)).any(axis=1)


def error_shape(
    scores: Array, w: Array, dependence: Dependence, outlier_share: float
) -> Calibrator | None:
    """That of held-out errors over their deviations, unless they could be standard normal."""
    n = effective_size(w)
    if (n_draws := n / dependence.design_effect) < _FEWEST_ROWS or not np.isfinite(scores).all():
        return None
    expected = np.diff([0, *_CHECKED_LEVELS, 1])
    shares = np.bincount(ndtri(_CHECKED_LEVELS).searchsorted(scores), w, len(expected)) / w.sum()
    statistic = n_draws * np.sum((shares - expected) ** 2 / expected)
    if chdtrc(len(expected) - 1, statistic) > _FALSE_ALARMS and outlier_share * n <= 2:
        return None
    return Calibrator.of_signed_scores(scores, w, round(n), dependence.degrees, outlier_share)
