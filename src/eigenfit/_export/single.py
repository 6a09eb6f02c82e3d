"""The predictions of a Spectral or GP estimator, as tensors."""

from typing import Any

import numpy as np
from scipy import sparse

from eigenfit._estimators.calibration import class_logits
from eigenfit._estimators.expansion import KernelModel, as_linear
from eigenfit._estimators.process import ProcessModel
from eigenfit._export.intervals import Ends, conformal_ends, process_ends, warn_of_no_interval
from eigenfit._export.kernels import kernel_row
from eigenfit._export.nearest import nearest_marginals
from eigenfit._export.process import latent_variance, process_scores
from eigenfit._export.refusal import foreign, refusal
from eigenfit._export.tensor import Tensor, row_by_row, softmax
from eigenfit._likelihoods import Gaussian

#: An interval alone does not justify a variance of more than 200 MB, and as much work for each row.
MOST_INTERVAL_CENTERS = 5000


class SingleModel:
    """A Spectral or GP estimator at the rows X. `scores` (n, k) are as from its `_scores`."""

    def __init__(self, model: Any, X: Any) -> None:
        if not (isinstance(model, KernelModel) and vars(type(model)).get("_stored_as")):
            raise foreign(model)
        if isinstance(model.kernel_, str):
            raise refusal("a precomputed kernel", "Fit with one of eigenfit's own kernels")
        likelihood = model._likelihood() if isinstance(model, ProcessModel) else Gaussian()
        needs_variance = not isinstance(likelihood, Gaussian)
        if sparse.issparse(model.centers_) and (needs_variance or not model._is_linear):
            raise refusal("a fit on a wide sparse X")
        self._model: Any = model
        self._X, self._variance = X, None
        if model.solver_ == "nearest":
            mean, self._variance = nearest_marginals(model, X)
        else:
            mean = _expansion(model, X)
        mean = mean + model.intercept_
        if isinstance(model, ProcessModel) and len(columns := model._trend_.columns):
            mean = mean + X[:, columns] @ np.atleast_2d(model.trend_coef_)[:, 1:].T
        self.scores = self._mean = mean
        if needs_variance:
            self._variance = latent_variance(model, X)
            self.scores = process_scores(model, mean, self._variance)

    def interval(self) -> Ends | None:
        """That of a regressor, or None with a warning."""
        model, variance = self._model, self._variance
        if not isinstance(model, ProcessModel):
            return conformal_ends(model._residual_sizes_, self.scores)
        if variance is None:
            if cause := _variance_obstacle(model):
                remedy = "For intervals, export a compressed copy. Otherwise pass interval=False"
                warn_of_no_interval(cause, remedy)
                return None
            variance = latent_variance(model, self._X)
        variance = variance * (np.ones(self._mean.shape[1]) * model._units_**2)
        return process_ends(model, self._mean, variance)


def probabilities(model: Any, scores: Any) -> Tensor:
    """Those of any classifier."""
    if not isinstance(model, ProcessModel):
        return softmax(class_logits(scores, model._slopes_))
    return softmax(scores * np.arange(2.0) if model._one_target_ else scores)


def _variance_obstacle(model: Any) -> str:
    if not isinstance(model.centers_, np.ndarray):
        return "this linear model holds no dense training rows, which its variance needs"
    if (m := len(model.centers_)) > MOST_INTERVAL_CENTERS:
        return f"the variance of {m:,} centres would take {8e-6 * m * m:,.0f} MB"
    return ""


def _expansion(model: Any, X: Any) -> Any:
    if model._is_linear and (linear := as_linear(model.kernel_)):
        return (X - linear[1].origin_) @ np.atleast_2d(model.coef_).T
    if model.centers_ is None:
        raise refusal(f"the kernel {type(model.kernel_).__name__}")
    Z, coef = model.centers_.astype(np.float64), model.dual_coef_.astype(np.float64)
    return row_by_row(lambda x: kernel_row(model.kernel_, x, Z) @ coef.reshape(len(Z), -1), X)
