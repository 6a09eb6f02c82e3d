"""What the GP regressor and classifier share."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from sklearn.base import is_classifier

from eigenfit._backends import Backend
from eigenfit._common import Array, check_choice
from eigenfit._data.dataset import ArrayDataset, Dataset
from eigenfit._estimators.frames import FrameModel
from eigenfit._estimators.kernel_fit import KernelFit, forwarded
from eigenfit._estimators.process_fit import SMOOTHNESSES
from eigenfit._estimators.process_trial import Setup
from eigenfit._estimators.training_set import Observations, TrainingSet
from eigenfit._inference.estimates import (
    ColumnNames,
    ParameterEstimates,
    estimate_parameters,
    parameters_frame,
)
from eigenfit._inference.learner import Learner
from eigenfit._inference.likelihoods import Likelihood
from eigenfit._inference.parameters import has_fixed_amplitude
from eigenfit._input import checks
from eigenfit._input.batch import Batch
from eigenfit._input.targets import Targets
from eigenfit._solvers.trend import Trend
from eigenfit._state import NOT_NEGATIVE, Floats, Shape, Sizes, require
from eigenfit.kernels import Kernel
from eigenfit.kernels._base import positions
from eigenfit.kernels._names import as_kernel
from eigenfit.kernels._sparse import SparseRows

_TREND_DEVIATION = 30.0  # of a coefficient's prior, where the likelihood is not Gaussian


class ProcessModel(FrameModel):
    """Learns a kernel by the evidence, and keeps the posterior."""

    trend: Any
    cv, selection = None, "auto"
    noise_: Any
    log_marginal_likelihood_value_: float
    # That of a group's effect on each latent function.
    _group_variance_: Annotated[Annotated[Array, Floats("k")] | float, NOT_NEGATIVE] = 0.0
    trend_coef_ = forwarded("trend_coef_")
    _parameters_: list[ParameterEstimates] | None = None  # one for each kernel
    parameters_ = property(parameters_frame)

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
        training = TrainingSet.of_observations(batch, targets, backend, seed, merges)
        # A process that is given in full has no other effect to learn.
        is_given = has_fixed_amplitude(self._given_kernel()) or self._likelihood().has_noise
        if is_given and self._fixed_noise() is not None:
            return replace(training, has_group_effects=False)
        return training

    def _setup(self, training: TrainingSet, kernel: Kernel, backend: Backend) -> Setup:
        data, kernels = training.data, [kernel]
        if self._chooses_smoothness:
            kernels = [as_kernel(each) for each in SMOOTHNESSES]
            if isinstance(kernel, SparseRows):
                kernels = [SparseRows.for_fit(each, kernel.matrix) for each in kernels]
        kernels = self._kernels_for_frame(kernels, data)
        trend = self._checked_trend(data, isinstance(kernel, SparseRows))
        kernels = [self._settled(each, data, trend.has_constant) for each in kernels]
        if data.n_rows > 1 and not data.columns.spread.any():
            self._warnings_.append(
                "No column of X varies, so the model is a constant. Check how X was built."
            )
        seed = checks.as_seed(self.random_state)
        return Setup(kernels, trend, self._fixed_noise(), self._checked_centers(), backend, seed)

    def _keep(self, fit: KernelFit, group_variance: Array | float, learners: list[Learner]) -> None:
        self._fit_, self._group_variance_ = fit, group_variance
        columns = ColumnNames(self.n_features_in_, getattr(self, "feature_names_in_", None))
        self._parameters_ = [estimate_parameters(each, columns, self._backend) for each in learners]
        self.log_marginal_likelihood_value_ = float(
            -fit.path_["n_samples"][0] * fit.path_["score"][0]
        )

    def _checked_trend(self, data: Dataset, is_sparse: bool) -> Trend:
        names = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))
        columns = np.empty(0, np.intp)
        if isinstance(self.trend, str) and self.trend == "linear":
            columns = np.setdiff1d(np.arange(len(names)), self._category_columns)
        elif not (self.trend is None or isinstance(self.trend, str)) and len(self.trend):
            columns = np.array(positions(list(self.trend), names, "trend"))
        if len(coded := np.intersect1d(columns, self._category_columns)):
            name = names.tolist()[int(coded[0])]
            raise ValueError(f"The category {name!r} has no slope. Leave it out of trend.")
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
        """The latent means and variances (n, k) at checked rows, each of a new group."""
        mean, variance = self._fit_.posterior.marginals(X, self._backend)
        return mean, variance + self._group_variance_
