"""One fit of a Gaussian process to numeric targets, under some weights and on some scale."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._data.dataset import ArrayDataset, Dataset, MappedDataset
from eigenfit._data.rows import Rows, Summary
from eigenfit._estimators.process_fit import process_task
from eigenfit._estimators.training_set import TrainingSet
from eigenfit._inference.few_rows import average_over_kernels
from eigenfit._inference.fit import fit_process
from eigenfit._inference.likelihoods import Likelihood, Numeric
from eigenfit._inference.task import ProcessFit, Task
from eigenfit._solvers.nearest.posterior import NearestPosterior
from eigenfit._solvers.posterior import Posterior
from eigenfit._solvers.trend import Trend
from eigenfit._uncertainty.errors import HeldOutErrors
from eigenfit._uncertainty.noise import Noise
from eigenfit._uncertainty.row_variances import RowVariances
from eigenfit.kernels import Kernel
from eigenfit.kernels._sparse import SparseRows

_FEWEST_HELD_OUT = 200


class Setup(NamedTuple):
    """The checked options of a GP estimator. `noise` is None where it is learnt."""

    kernels: list[Kernel]
    trend: Trend
    noise: float | None
    centers: object
    backend: Backend
    seed: int

    def fit(self, training: TrainingSet, likelihood: Likelihood) -> tuple[Task, ProcessFit]:
        options = self.trend, likelihood, self.noise, self.backend, self.seed
        task = process_task(training, self.kernels, *options)
        return task, fit_process(task, self.centers)

    def columns(self, X: Array) -> Array:
        """Those along which the noise may vary. A wide X offers none, be it sparse or dense."""
        is_wide = X.shape[1] > thresholds.MOST_DENSIFIED_COLUMNS
        return X[:, :0] if is_wide or isinstance(self.kernels[0], SparseRows) else X

    @property
    def view(self) -> Callable[[Array], Any]:
        """From a dataset's rows to those that a posterior takes."""
        kernel = self.kernels[0]
        return kernel._view if isinstance(kernel, SparseRows) else np.asarray


class ProcessTrial:
    """A `NoiseTrial` for `model_noise`.

    Attributes
    ----------
    observed : TrainingSet
        The rows with their weights as given, and their targets as the likelihood takes them.
    used : TrainingSet
        The same with the factors of `weights_from`, if there is such a noise model.
    is_outlier : ndarray of bool or None
        For each row of an array that was weighed anew.
    """

    def __init__(
        self,
        setup: Setup,
        likelihood: Numeric,
        observed: TrainingSet,
        used: TrainingSet | None = None,
        weights_from: Noise | None = None,
        is_outlier: Array | None = None,
    ) -> None:
        self.setup, self.likelihood, self.observed = setup, likelihood, observed
        self.used, self.weights_from, self.is_outlier = used or observed, weights_from, is_outlier
        self.task, self.fit = setup.fit(self.used, likelihood)
        self._row_variances: dict[int, RowVariances] = {}  # by target, once they are fitted

    @staticmethod
    def of(setup: Setup, likelihood: Numeric, training: TrainingSet) -> "ProcessTrial":
        if likelihood.has_log_link and likelihood.is_gaussian:
            data = mapped(training.data, partial(_observed, likelihood), setup.backend)
            training = replace(training, data=data)
        return ProcessTrial(setup, likelihood, training)

    def average(self) -> None:
        """Take in the uncertainty of the kernel's parameters, if the rows are few."""
        self.fit = average_over_kernels(self.task, self.fit)
        self._row_variances = {}
        vars(self).pop("errors", None)

    @cached_property
    def held_out(self) -> Rows:
        """The rows that the fit held out, as they are `observed`."""
        rows, data = self.fit.held_out, self.observed.data
        if isinstance(data, ArrayDataset):
            return data.rows(rows.ids)
        if self.weights_from is None:
            return rows
        folds = self.observed.folds
        split = folds.splits[-1] if folds else data.hold_out(len(rows))
        return data.sample_held_out(split, len(rows), self.setup.backend)

    @property
    def has_discounted(self) -> bool:
        noise = self.weights_from
        return bool(noise and (noise.student or self.is_outlier is None or self.is_outlier.any()))

    def without_outliers(self) -> Dataset:
        """The observed rows. Outliers have no weight, or in a stream all rows their factors."""
        data = self.observed.data
        if self.is_outlier is None or not isinstance(data, ArrayDataset):
            return self.used.data
        return data.with_weights(data.w * ~self.is_outlier)

    def known_variances(self, rows: Rows) -> Array | float:
        known = self.observed.known_errors
        return 0.0 if known is None else known[rows.ids, 0] ** 2

    @cached_property
    def errors(self) -> HeldOutErrors:
        """Of the held-out rows or, where those are too few to show a tail, of all."""
        held_out, data = self.errors_of(0), self.observed.data
        is_short = len(held_out.y) < _FEWEST_HELD_OUT and isinstance(data, ArrayDataset)
        return self._of_all_rows(held_out) if is_short else held_out

    def errors_of(self, target: int) -> HeldOutErrors:
        errors = self._errors_at(self.held_out, self.fit.held_out_mean[:, target], target)
        if self.fit.held_out_variance is None:
            return errors
        latent, noise = self.fit.held_out_variance[:, target], self.fit.process.noise
        relative = (latent + noise) / (np.median(latent) + noise or 1)
        return replace(errors, ignorance=np.sqrt(np.maximum(relative, 1)))

    def reweighted(self, noise: Noise) -> "ProcessTrial":
        observed, held_out = self.observed, self.errors_of(0)
        if not isinstance(data := observed.data, ArrayDataset):
            reweigh = _Reweighting(self.fit.posterior, noise, self._row_variances_of(0))
            used = replace(observed, data=mapped(data, reweigh, self.setup.backend))
            return ProcessTrial(self.setup, self.likelihood, observed, used, noise)
        errors = self._of_all_rows(held_out)
        factors, known_errors = noise.factors(errors), observed.known_errors
        used = replace(
            observed,
            data=data.with_weights(data.w * factors, noise.targets(errors)[:, None]),
            known_errors=None if known_errors is None else known_errors / np.sqrt(factors)[:, None],
        )
        is_outlier = noise.is_outlier(errors)
        return ProcessTrial(self.setup, self.likelihood, observed, used, noise, is_outlier)

    def _row_variances_of(self, target: int) -> RowVariances:
        if target not in self._row_variances:
            rows, known = self.held_out, self.known_variances(self.held_out)
            residuals = rows.Y[:, target] - self.fit.held_out_mean[:, target]
            self._row_variances[target] = RowVariances.fit(residuals, rows.w, known)
        return self._row_variances[target]

    def _errors_at(self, rows: Rows, predicted: Array, target: int) -> HeldOutErrors:
        variances, known = self._row_variances_of(target), self.known_variances(rows)
        errors = _errors(self.setup.columns(rows.X), rows, target, predicted, variances, known)
        return replace(errors, groups=self.task.groups_of(rows))

    def _of_all_rows(self, held_out: HeldOutErrors) -> HeldOutErrors:
        """With few centres, a row has little say in its own prediction."""
        data, posterior, backend = self.observed.array, self.fit.posterior, self.setup.backend
        if len(held_out.ids) == data.n_rows:
            return held_out
        if isinstance(posterior, NearestPosterior):
            predicted = posterior.held_out(data.ids, self.observed.groups, backend)[:, 0]
        else:
            predicted = posterior.mean(self.setup.view(data.rows().X), backend)[:, 0]
        predicted[held_out.ids] = held_out.predicted
        return self._errors_at(data.rows(), predicted, 0)


def _errors(
    X: Array,
    rows: Rows,
    target: int,
    predicted: Array,
    variances: RowVariances,
    known: Array | float,
) -> HeldOutErrors:
    scale, n_codes = np.sqrt(variances(rows.w, known)), np.zeros(X.shape[1], np.intp)
    return HeldOutErrors(rows.ids, X, n_codes, rows.Y[:, target], predicted, rows.w, scale)


@dataclass(frozen=True)
class _Reweighting:
    """Gives streamed rows their factors. It is sent to wherever the rows are."""

    posterior: Posterior
    noise: Noise
    variances: RowVariances

    def __call__(self, rows: Rows, backend: Backend) -> Rows:
        predicted = self.posterior.mean(rows.X, backend)[:, 0]
        errors = _errors(rows.X, rows, 0, predicted, self.variances, 0.0)
        Y, factors = self.noise.targets(errors)[:, None], self.noise.factors(errors)
        return replace(rows, Y=Y, w=rows.w * factors)


def _observed(likelihood: Numeric, rows: Rows, backend: Backend) -> Rows:
    return replace(rows, Y=likelihood.observed(rows.Y))


def _summarised(function: Any, rows: Rows, backend: Backend) -> Summary:
    changed = function(rows, backend)
    return Summary.of(changed.Y, changed.w)


def mapped(data: Dataset, function: Any, backend: Backend) -> Dataset:
    """With the targets and weights that a function of rows and a back end gives."""
    if isinstance(data, ArrayDataset):
        rows = function(Rows(data.Y[:, :0], data.Y, data.w, data.ids), backend)
        return data.with_weights(rows.w, rows.Y)
    return MappedDataset(data, function, data.reduce(partial(_summarised, function), backend))
