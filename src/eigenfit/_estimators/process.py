"""What the GP regressor and classifier share."""

from typing import Annotated, Any

import numpy as np
from sklearn.base import is_classifier

from eigenfit._backends import Backend
from eigenfit._common import Array, check_choice
from eigenfit._data.dataset import ArrayDataset, Dataset
from eigenfit._data.rows import Rows
from eigenfit._data.weights import capped, mean_square
from eigenfit._estimators.expansion import KernelModel
from eigenfit._estimators.kernel_fit import forwarded
from eigenfit._estimators.process_fit import SMOOTHNESSES, describe_process, process_task
from eigenfit._estimators.training_set import Observations, TrainingSet
from eigenfit._inference.fit import fit_process
from eigenfit._inference.likelihoods import Likelihood, Poisson
from eigenfit._input import checks
from eigenfit._input.batch import Batch
from eigenfit._input.targets import Targets
from eigenfit._solvers.problem import HeldOut
from eigenfit._solvers.trend import Trend
from eigenfit._state import Bounds, Shape, Sizes, require
from eigenfit.kernels import Kernel
from eigenfit.kernels._base import positions
from eigenfit.kernels._names import as_kernel
from eigenfit.kernels._sparse import SparseRows

_TREND_DEVIATION = 30.0  # of a coefficient's prior, where the likelihood is not Gaussian
_MOST_DISPERSION = 5.0  # of held-out counts, over their mean


class ProcessModel(KernelModel):
    """Learns a kernel by the evidence, and keeps the posterior."""

    trend: Any
    cv, selection = None, "auto"
    noise_: Any
    log_marginal_likelihood_value_: float
    # The process's own, on the kernel's scale.
    _typical_noise_: Annotated[float, Bounds(at_least=0, below=np.inf)]
    trend_coef_ = forwarded("trend_coef_")

    def _check_state(self, sizes: Sizes) -> None:
        posterior, n_noises = self._fit_.posterior, sizes["k"] if is_classifier(self) else 1
        require(Shape(None, n_noises)(posterior.ridges, sizes), "ridges")
        require(isinstance(posterior.kernel, Kernel), "kernel")

    def _likelihood(self) -> Likelihood:
        raise NotImplementedError

    def _fixed_noise(self) -> float | None:
        """None where the noise is learnt."""
        return 0.0

    def _check_options(self) -> Backend:
        if self._precomputed:
            raise ValueError(
                "A precomputed kernel lacks the entries that variances need. Give the kernel as a "
                "function k(X, Z), or use a Spectral estimator."
            )
        if isinstance(self.trend, str) or not (self.trend is None or np.ndim(self.trend) == 1):
            check_choice("trend", self.trend, ("constant", "linear"), "None or a list of columns")
        self._given_kernel()
        return super()._check_options()

    @property
    def _chooses_smoothness(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "auto"

    def _given_kernel(self) -> Kernel:
        return as_kernel(SMOOTHNESSES[0] if self._chooses_smoothness else self.kernel)

    def _training_set(
        self, batch: Batch, targets: Targets, finest: Array | float, backend: Backend, seed: int
    ) -> TrainingSet:
        # Exact repeats would tell the evidence that there is no noise.
        merges = self._fixed_noise() is None or not self._likelihood().has_noise
        return TrainingSet.of_observations(batch, targets, backend, seed, merges)

    def _fit_training_set(
        self, training: TrainingSet, kernel: Kernel, targets: Targets, backend: Backend
    ) -> HeldOut:
        data, likelihood, noise = training.data, self._likelihood(), self._fixed_noise()
        kernels = [kernel]
        if self._chooses_smoothness:
            kernels = [as_kernel(each) for each in SMOOTHNESSES]
            if isinstance(kernel, SparseRows):
                kernels = [SparseRows.for_fit(each, kernel.matrix) for each in kernels]
        trend = self._checked_trend(data, isinstance(kernel, SparseRows))
        kernels = [self._settled(each, data, trend.has_constant) for each in kernels]
        seed = checks.as_seed(self.random_state)
        task = process_task(training, kernels, trend, likelihood, noise, backend, seed)
        result = fit_process(task, self._checked_centers())

        self._fit_ = describe_process(result, task, training, targets.is_single)
        self.log_marginal_likelihood_value_ = float(-data.n_rows * self.path_["score"][0])
        self._typical_noise_, self.noise_ = result.process.noise, None
        if likelihood.has_noise:
            to_mean_weight = task.unit_weight * data.n_rows / data.targets.weight
            self.noise_ = result.process.noise * to_mean_weight * training.units**2
        if data.n_rows > 1 and not data.columns.spread.any():
            self._warnings_.append(
                "No column of X varies, so the model is a constant. Check how X was built."
            )
        rows, scores = result.held_out, result.held_out_scores
        if isinstance(likelihood, Poisson):
            self._warnings_ += _dispersion_advice(rows, scores)
        elif likelihood.is_gaussian and noise is None:
            self._warnings_ += _uneven_noise_advice(rows, scores)
        return HeldOut(rows, rows.Y - scores)

    def _checked_trend(self, data: Dataset, is_sparse: bool) -> Trend:
        names = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))
        columns = np.empty(0, np.intp)
        if isinstance(self.trend, str) and self.trend == "linear":
            columns = np.arange(len(names))
        elif not (self.trend is None or isinstance(self.trend, str)) and len(self.trend):
            columns = np.array(positions(list(self.trend), names, "trend"))
        if is_sparse and len(columns):
            raise ValueError(
                "A trend in columns needs a dense X. Add Linear() to the kernel instead."
            )
        precision = 0.0 if self._likelihood().is_gaussian else _TREND_DEVIATION**-2
        if not len(columns):
            return Trend.constant(self.trend is not None, precision)
        mean, spread = data.columns.mean[columns], data.columns.spread[columns]
        trend = Trend(True, columns, mean, np.where(spread > 0, spread, 1), precision)
        H = trend(data.sample(100_000 if isinstance(data, ArrayDataset) else 6000).X)
        new = np.abs(np.diagonal(np.linalg.qr(H, "r"))) > 1e-9 * np.sqrt(len(H))
        if not new.all() or len(new) < H.shape[1]:
            column = names.tolist()[columns[np.argmin(np.append(new, False)) - 1]]
            raise ValueError(
                f"In the trend, the column {column!r} is constant or follows from earlier ones on "
                "these rows. Give trend as a list of columns without it."
            )
        return trend

    def _calibrate(self, held_out: Observations) -> None:
        self._held_out_ = held_out.for_display()  # The posterior needs no calibration.

    def _marginals(self, X: Any) -> tuple[Array, Array]:
        """The latent means and variances (n, k) at checked rows."""
        return self._fit_.posterior.marginals(X, self._backend)

    def _scores(self, X: Any) -> Array:
        X, likelihood = self._checked_rows(X), self._likelihood()
        if likelihood.is_gaussian:
            return self._fit_.posterior.mean(X, self._backend)
        return likelihood.scores(*self._marginals(X))

    def _for_file(self) -> dict[str, Any]:
        # Other predictions depend on the variance, for which even a linear model needs its rows.
        needs_rows = hasattr(self, "_fit_") and not self._likelihood().is_gaussian
        return dict(vars(self)) if needs_rows else super()._for_file()


def _dispersion_advice(rows: Rows, predicted: Array) -> list[str]:
    """Poisson's law has no noise to learn, so the kernel takes any excess for fine detail."""
    y, mean = rows.Y[:, 0], np.maximum(predicted[:, 0], 1e-12)
    squares = rows.w * (y - mean) ** 2
    dispersion = squares.sum() / (rows.w @ mean)
    # Large counts miss by more than their noise even where the fit is good.
    is_poor = squares.sum() > 0.1 * rows.w @ (y - np.average(y, weights=rows.w)) ** 2
    if dispersion < _MOST_DISPERSION or not is_poor:
        return []
    return [
        f"Held-out counts vary {dispersion:,.0f} times more than Poisson's law allows, so the "
        "kernel may have fitted their noise. Use likelihood='tweedie', which learns it, or "
        "AutoRegressor."
    ]


def _uneven_noise_advice(rows: Rows, predicted: Array) -> list[str]:
    """The evidence can learn the noise of the quiet rows, and then interpolates the loud ones."""
    w = capped(rows.w)
    constant = mean_square(rows.Y - np.average(rows.Y, axis=0, weights=w), w)
    error = mean_square(rows.Y - predicted, w)
    if len(rows) < 100 or not np.ptp(rows.Y, axis=0).any() or error < 1.25 * constant:
        return []
    return [
        "Held-out rows are predicted worse than by a constant, as happens where the noise "
        "differs much between rows. Give noise a number, or use AutoRegressor."
    ]
