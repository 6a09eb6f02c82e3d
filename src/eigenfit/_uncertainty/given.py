"""Quantiles for new rows of a table that come with a weight, an exposure or a known error."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from scipy.special import ndtri

from eigenfit._common import Array
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._inference.likelihoods.poisson import Poisson, count_unit
from eigenfit._state import POSITIVE, Stored, Where
from eigenfit._uncertainty.conformal import Calibrator, SignedCalibrator
from eigenfit._uncertainty.dependence import Dependence
from eigenfit._uncertainty.row_variances import RowVariances, Variance

_NO_VARIANCE = 1e-12  # of a latent value


@dataclass
class GivenErrors(Stored):
    """What held-out rows have shown of one target's errors, given those facts of a row.

    Attributes
    ----------
    usual_weight, usual_known : float
        What stands for the one of the two that a new row lacks.
    dispersion : float
        Under a log link, as the likelihood takes it, for rows of weight 1.
    unit : float
        For counts, the product of a rate and its weight that is one event.
    shape : Calibrator or None
        The errors over their deviations, if training rows differed in those.
    """

    likelihood_name: Annotated[str, Where(NUMERIC.__contains__)]
    variances: RowVariances
    usual_weight: Annotated[float, POSITIVE]
    usual_known: Variance
    dispersion: Variance = 0.0
    unit: Annotated[float, POSITIVE] = 1.0
    shape: SignedCalibrator | None = None

    @classmethod
    def fit(
        cls,
        name: str,
        y: Array,
        predicted: Array,
        w: Array,
        known: Array,
        dependence: Dependence,
        outlier_share: float,
    ) -> Self:
        """From held-out predictions (n,), with their rows' weights and squared known errors."""
        likelihood, residuals = NUMERIC[name], y - predicted
        variances, usual_weight = RowVariances.fit(residuals, w, known), float(1 / np.mean(1 / w))
        if not np.ptp(w):  # A weight can then only mean a precision.
            variances = RowVariances(0.0, variances.common * usual_weight)
        given = cls(name, variances, usual_weight, float(known.mean()))
        mean = np.maximum(predicted, 1e-9 * np.abs(y).max() + 1e-300)
        if isinstance(likelihood, Poisson):
            given.unit = count_unit(y, w) or 1.0
            counts, expected = y * w / given.unit, mean * w / given.unit
            excess = np.sum((counts - expected) ** 2 - expected) / np.sum(expected**2)
            given.dispersion = max(float(excess), 0.0)
        elif likelihood.has_log_link and not likelihood.is_gaussian:
            given.dispersion = float(w**2 @ residuals**2 / (w @ mean**likelihood.power))
        elif np.ptp(deviations := np.sqrt(variances(w, known))):
            scores, ones = residuals / np.maximum(deviations, 1e-300), np.ones(len(y))
            arguments = len(y), dependence.degrees, outlier_share
            given.shape = Calibrator.of_signed_scores(scores, ones, *arguments)
        return given

    @property
    def weights_are_precisions(self) -> bool:
        """Whether the training rows' errors have shown that."""
        is_count = isinstance(NUMERIC[self.likelihood_name], Poisson)
        return is_count or (self.shape is not None and self.variances.per_weight > 0)

    def __call__(
        self, usual: Array, predicted: Array, levels: Array, w: Array | None, known: Array | None
    ) -> Array:
        """The quantiles (n, n_levels) of residuals, from the `usual` ones. The rest are (n, 1).

        The last level is one half.
        """
        likelihood = NUMERIC[self.likelihood_name]
        if w is not None and likelihood.has_log_link and not likelihood.is_gaussian:
            usual, w = self._of_amounts(np.maximum(predicted, 1e-100), levels, w) - predicted, None
        weights = self.usual_weight if w is None else w
        if self.shape is not None:
            variances = self.variances(weights, self.usual_known if known is None else known)
            return np.sqrt(variances) * self.shape.quantiles(levels)
        ratios = self.variances(weights, 0.0) / (self.variances(self.usual_weight, 0.0) or 1)
        usual = usual * np.sqrt(ratios)
        if known is None:
            return usual
        median, scores = usual[:, -1:], ndtri(levels)
        return median + np.sign(scores) * np.hypot(usual - median, np.sqrt(known) * scores)

    def _of_amounts(self, mean: Array, levels: Array, w: Array) -> Array:
        variance = np.full(mean.shape, _NO_VARIANCE)
        if not isinstance(likelihood := NUMERIC[self.likelihood_name], Poisson):
            dispersion = max(self.dispersion, 1e-9)
            return likelihood.quantiles(np.log(mean), variance, dispersion, levels, w)
        counts = NUMERIC["negative_binomial"].with_dispersion(self.dispersion)
        assert isinstance(counts, Poisson)
        exposure = w / self.unit
        return counts.mid_quantiles(mean * exposure, levels) / exposure
