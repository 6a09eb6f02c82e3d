"""Ridge regression on fewer centres than rows, by one pass and a Cholesky factor of its moments."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from eigenfit._backends import Backend, DeviceArray, Tiles
from eigenfit._common import EPS, Array
from eigenfit._solvers.factor import NotDefinite
from eigenfit._solvers.features import CenterFeatures
from eigenfit._solvers.fold_moments import FoldMoments
from eigenfit._solvers.moments import Moments
from eigenfit._solvers.problem import Fit, Problem, Solution
from eigenfit._solvers.trend import Trend
from eigenfit._solvers.validation import Validation, held_out_curve, with_hold_out


@dataclass(frozen=True)
class _WithTrend(CenterFeatures):
    """The trend's columns, followed by the centres' features."""

    trend: Trend | None = None

    def __reduce__(self) -> tuple:
        return _WithTrend, (*super().__reduce__()[1], {}, self.trend)

    def tiles(self, backend: Backend) -> Tiles:
        features, trend = super().tiles(backend), self.trend
        if trend is None or not (n_columns := len(trend.columns)):
            return features

        def tile(X: Array) -> DeviceArray:
            both = backend.zeros((len(X), n_columns + features.width))
            both[:, :n_columns] = backend.asarray(trend.standardised(X))
            both[:, n_columns:] = features(X)
            return both

        return Tiles(tile, n_columns + features.width, backend, features.dtype)


def solve_nystrom(problem: Problem, centers: Array) -> Solution:
    """For the problem's one reg. The constant of a trend gets a flat prior, whatever its own."""
    problem, trend = with_hold_out(problem), problem.trend or Trend.constant(problem.intercept)
    assert problem.regs is not None and problem.folds is not None
    features = _WithTrend(**vars(CenterFeatures.of(problem, centers)), trend=trend)
    reg = max(problem.regs[0], 100 * EPS * problem.kappa2)
    late = features.for_reg(problem, reg)
    moments, validation = FoldMoments(problem, late), Validation(problem, 1)
    noise = reg * moments.total.weight  # of a row of weight 1
    solve = partial(_solve, features, trend, noise, problem.backend)
    for split in problem.folds.splits:
        validation.add(split, solve(moments.whitened(moments.training(split)))[0])
    fit, log_volume = solve(moments.whitened(moments.total))
    curve = held_out_curve(problem, problem.regs, validation.errors)
    fit = fit.on_centers(centers, features.kept)
    return Solution(fit, curve, validation.held_out(), log_volume=log_volume)


def _solve(
    features: CenterFeatures, trend: Trend, noise: float, backend: Backend, moments: Moments
) -> tuple[Fit, float]:
    """The fit and its log volume. Overwrites the Gram matrix."""
    n_slopes, reg = len(trend.columns), noise / moments.weight
    precisions = np.where(np.arange(len(moments.cross)) < n_slopes, trend.precision + EPS, 1.0)
    backend.add_to_diagonal(factor := moments.gram, reg * precisions, np.float64)
    if not backend.cholesky(factor):
        raise NotDefinite("The centres' moments cannot resolve so little noise. Use fewer centres.")
    coef = backend.cholesky_solve(factor, moments.cross, np.float64)
    constant = moments.target_mean - moments.feature_mean @ coef
    trend_coef = np.vstack([constant, coef[:n_slopes]])[1 - trend.has_constant :]
    dual = backend.on_columns(
        partial(features.whiten, backend=backend, transpose=True), coef[n_slopes:]
    )
    deviations = np.sqrt(reg) / backend.to_numpy(factor.diagonal())
    of_trend = np.append([np.sqrt(reg)] * trend.has_constant, deviations[:n_slopes])
    log_volume = np.log(deviations[n_slopes:]).sum() + trend.log_volume(np.diag(of_trend))
    return Fit.with_trend(features.expansion, dual, trend, trend_coef), coef.shape[1] * log_volume
