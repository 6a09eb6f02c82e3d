"""The predictions of a Spectral or GP estimator, as tensors."""

from typing import Any

import numpy as np
from scipy import sparse

from eigenfit._estimators.expansion import KernelModel
from eigenfit._estimators.process import ProcessModel
from eigenfit._export.intervals import Ends, process_ends, spectral_ends, warn_of_no_interval
from eigenfit._export.kernels import kernel_row
from eigenfit._export.nearest import nearest_marginals
from eigenfit._export.process import latent_variance, process_scores
from eigenfit._export.refusal import foreign, refusal
from eigenfit._export.tensor import Tensor, row_by_row, softmax
from eigenfit._solvers.mixture import MixturePosterior, mixed_moments
from eigenfit._solvers.nearest.posterior import NearestPosterior
from eigenfit._solvers.outputs import SeparatePosteriors
from eigenfit._solvers.posterior import ExpansionPosterior, as_linear
from eigenfit._solvers.stacked import SharedOutput
from eigenfit._uncertainty.probabilities import class_logits

#: An interval alone does not justify a variance of more than 200 MB, and as much work for each row.
MOST_INTERVAL_CENTERS = 5000
_REMEDY = "For intervals, export a compressed copy. Otherwise pass interval=False"


class SingleModel:
    """A Spectral or GP estimator at the rows X. `scores` (n, k) are as from its `_scores`."""

    def __init__(self, model: Any, X: Any) -> None:
        if not (isinstance(model, KernelModel) and vars(type(model)).get("_stored_as")):
            raise foreign(model)
        self._model: Any = model
        self._X, self._posterior = X, model._fit_.posterior
        self._mean, self._variance = latent_mean(self._posterior, X)
        self.scores = self._mean
        if not isinstance(model, ProcessModel):
            return
        predictives = getattr(model, "_predictives_", [])
        if not (predictives and predictives[0].likelihood.is_gaussian):
            if sparse.issparse(model.centers_):
                raise refusal("a fit on a wide sparse X")
            self._variance = _variance(self._posterior, X)
        if not predictives:
            variance = self._variance + model._group_variance_
            self.scores = process_scores(model._likelihood(), self._mean, variance)
        elif any(each.likelihood.has_log_link for each in predictives):
            variance = (
                self._mean if self._variance is None else self._variance + model._group_variance_
            )
            self.scores = np.hstack(
                [
                    each.mean(X, self._mean[:, [j]], variance[:, [j]])
                    for j, each in enumerate(predictives)
                ]
            )

    def probabilities(self, scores: Any) -> Tensor:
        return probabilities(self._model, scores)

    def interval(self) -> Ends | None:
        """That of a regressor, or None with a warning."""
        model, variance = self._model, self._variance
        if not isinstance(model, ProcessModel):
            return spectral_ends(model, self._X, self.scores)
        if model._predictives_[0].likelihood.has_dispersion:
            warn_of_no_interval("a graph cannot give negative binomial quantiles", _REMEDY)
            return None
        if variance is None:
            if cause := _variance_obstacle(model):
                warn_of_no_interval(cause, _REMEDY)
                return None
            variance = _variance(self._posterior, self._X)
        return process_ends(
            model._predictives_, self._X, self._mean, variance + model._group_variance_
        )


def latent_mean(posterior: Any, X: Any) -> tuple[Any, Any]:
    """The means (n, k), and the variances if they come at no further cost."""
    variance = None
    if isinstance(posterior, SharedOutput):
        return posterior.in_units(latent_mean(posterior.joint, _joint_rows(posterior, X))[0]), None
    if isinstance(posterior, SeparatePosteriors):
        return np.hstack([latent_mean(part, X)[0] for part in posterior.functions]), None
    if isinstance(posterior, MixturePosterior):
        return sum(latent_mean(draw, X)[0] for draw in posterior.draws) / len(posterior.draws), None
    if isinstance(posterior, NearestPosterior):
        mean, variance = nearest_marginals(posterior, X)
        variance = _in_units(posterior, variance)
    elif isinstance(posterior, ExpansionPosterior):
        mean = _expansion(posterior, X)
    else:
        raise refusal(f"a {type(posterior).__name__}", compresses=True)
    trend = posterior.trend.in_own_units(posterior.trend_coef)
    mean = mean + trend[:1].sum(axis=0)
    if len(columns := posterior.trend.columns):
        mean = mean + X[:, columns] @ trend[1:]
    return mean, variance


def _variance(posterior: Any, X: Any) -> Any:
    """The latent variances (n, k)."""
    if isinstance(posterior, SeparatePosteriors):
        return np.hstack([_variance(part, X) for part in posterior.functions])
    if isinstance(posterior, SharedOutput):
        return _variance(posterior.joint, _joint_rows(posterior, X)) * posterior.units**2
    if isinstance(posterior, MixturePosterior):
        moments = [(latent_mean(draw, X)[0], _variance(draw, X)) for draw in posterior.draws]
        return mixed_moments(moments)[1]
    if isinstance(posterior, ExpansionPosterior):
        return _in_units(posterior, latent_variance(posterior, X))
    return latent_mean(posterior, X)[1]


def _joint_rows(output: SharedOutput, X: Any) -> Any:
    """As `Stacking.rows`."""
    trend, zeros = output.stacking.trend, np.zeros_like(X[:, :1])
    columns, terms = [X, zeros + output.number], [zeros + 1] * trend.has_constant
    if len(trend.columns):
        terms.append(trend.standardised(X))
    if terms:
        is_own = np.arange(len(output.stacking.units)) == output.number
        columns.append(np.hstack([term * float(own) for own in is_own for term in terms])[:, 1:])
    return np.hstack(columns)


def _in_units(posterior: Any, variance: Any) -> Any:
    return variance * (np.ones(posterior.trend_coef.shape[1]) * posterior.units**2)


def probabilities(model: Any, scores: Any) -> Tensor:
    """Those of a Spectral or GP classifier."""
    if not isinstance(model, ProcessModel):
        return softmax(class_logits(scores, model._slopes_))
    return softmax(scores * np.arange(2.0) if model._one_target_ else scores)


def _variance_obstacle(model: Any) -> str:
    if not isinstance(model.centers_, np.ndarray):
        return "this linear model holds no dense training rows, which its variance needs"
    if (m := len(model.centers_)) > MOST_INTERVAL_CENTERS:
        return f"the variance of {m:,} centres would take {8e-6 * m * m:,.0f} MB"
    return ""


def _expansion(posterior: ExpansionPosterior, X: Any) -> Any:
    kernel, centers = posterior.kernel, posterior.centers
    if isinstance(kernel, str):
        raise refusal("a precomputed kernel", "Fit with one of eigenfit's own kernels")
    if posterior.slopes is not None and (linear := as_linear(kernel)):
        return (X - linear[1].origin_) @ posterior.slopes
    if sparse.issparse(centers):
        raise refusal("a fit on a wide sparse X")
    if centers is None:
        raise refusal(f"the kernel {type(kernel).__name__}")
    Z, coef = centers.astype(np.float64), posterior.coef.astype(np.float64)
    return row_by_row(lambda x: kernel_row(kernel, x, Z) @ coef, X)
