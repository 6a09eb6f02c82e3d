"""Modelling the noise of a table's numeric targets, whichever function is fitted to them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eigenfit._common import Array
from eigenfit._estimators.predictor import Function, Hardware
from eigenfit._input.batch import Batch
from eigenfit._tabular.fitted import FittedFunction
from eigenfit._uncertainty.errors import HeldOutErrors, excess_error
from eigenfit._uncertainty.noise import Noise, Policy, model_noise
from eigenfit._uncertainty.row_variances import RowVariances

# Each further fit costs as much as the first, so it must promise more than for a plain process.
_LEAST_EFFICIENCY = 2.0
_LEAST_LOG_EFFICIENCY = 1.4
_MOST_EXAMINED_TARGETS = 50
_INTERPOLATING, _MOST_COMPARED_ROWS = 0.1, 1000  # as a share of the held-out squared error

#: Fits encoded rows under a likelihood. None has it chosen from their targets.
Fit = Callable[[Batch, str | None], FittedFunction]


class ErrorScale(NamedTuple):
    """From rows and the predictions of one target to their `HeldOutErrors`."""

    target: int
    n_codes: Array
    power: float
    variances: RowVariances
    least_mean: float

    def __call__(self, rows: Batch, ids: Array, predicted: Array) -> HeldOutErrors:
        known = 0.0 if rows.y_std is None else rows.y_std[:, self.target] ** 2
        variances = (
            self.variances(rows.w, known) * np.maximum(predicted, self.least_mean) ** self.power
        )
        y = rows.y.reshape(len(rows), -1)[:, self.target]
        return HeldOutErrors(ids, rows.X, self.n_codes, y, predicted, rows.w, np.sqrt(variances))


@dataclass(frozen=True)
class Reweighting:
    """Gives encoded rows their factors, and says which are outliers. A stream takes it along."""

    function: Function
    scale: ErrorScale
    noise: Noise

    def errors(self, rows: Batch) -> HeldOutErrors:
        """Of the rows of positive weight."""
        used = np.flatnonzero(rows.w)
        predicted = self.function(rows.X[used], Hardware("cpu", 1))[:, self.scale.target]
        return self.scale(rows[used], used, predicted)

    def applied(self, rows: Batch, errors: HeldOutErrors) -> Batch:
        Y, w = rows.y.reshape(len(rows), -1).copy(), rows.w.copy()
        Y[errors.ids, self.scale.target] = self.noise.targets(errors)
        w[errors.ids] *= self.noise.factors(errors)
        return replace(rows, y=Y.reshape(rows.y.shape), w=w)

    def __call__(self, rows: Batch) -> Batch:
        return self.applied(rows, self.errors(rows)) if rows.w.any() else rows


@dataclass(frozen=True)
class TableTrial:
    """A `NoiseTrial` for `model_noise`, which looks at one of the targets.

    Attributes
    ----------
    given, start, used : Batch
        The rows as they were given, as the noise of earlier targets has left them, and as fitted.
    earlier : TableTrial or None
        The one that stood for the previous target.
    step : Reweighting or None
        What led from `start` to `used`.
    """

    fit: Fit
    given: Batch
    start: Batch
    used: Batch
    fitted: FittedFunction
    n_codes: Array
    is_outlier: Array
    target: int = 0
    earlier: "TableTrial | None" = None
    step: Reweighting | None = None

    @cached_property
    def _scale(self) -> ErrorScale:
        held_out, power = self.fitted.held_out, self.fitted.power
        rows, predicted = self.given[held_out.positions], held_out.predictions[:, self.target]
        y = rows.y.reshape(len(rows), -1)[:, self.target]
        least_mean = 0.01 * float(np.median(np.abs(predicted))) or 1.0
        variances = RowVariances(0.0, 1.0)  # That is the law of counts.
        if power != 1:
            residuals = (y - predicted) / np.maximum(predicted, least_mean) ** (power / 2)
            known = 0.0 if rows.y_std is None else rows.y_std[:, self.target] ** 2
            variances = RowVariances.fit(residuals, rows.w, known)
        return ErrorScale(self.target, self.n_codes, power, variances, least_mean)

    @cached_property
    def errors(self) -> HeldOutErrors:
        held_out = self.fitted.held_out
        rows = self.given[held_out.positions]
        errors = self._scale(rows, held_out.positions, held_out.predictions[:, self.target])
        groups = self.fitted.near_copies if self.given.groups is None else self.given.groups
        return errors if groups is None else replace(errors, groups=groups[held_out.positions])

    @property
    def steps(self) -> list[Reweighting]:
        return [*(self.earlier.steps if self.earlier else []), *([self.step] if self.step else [])]

    def reweighted(self, noise: Noise) -> "TableTrial":
        step, errors = Reweighting(self.fitted.function, self._scale, noise), self.errors
        if len(errors.ids) < len(used := np.flatnonzero(self.given.w)):
            # The other rows are so many that each has little say in its own prediction.
            predicted = np.zeros(len(self.given))
            predicted[used] = self.fitted(self.given.X[used])[:, self.target]
            predicted[errors.ids] = errors.predicted
            errors = self._scale(self.given[used], used, predicted[used])
        is_outlier = (
            self.earlier.is_outlier.copy() if self.earlier else np.zeros(len(self.given), bool)
        )
        is_outlier[errors.ids] |= noise.is_outlier(errors)
        rows = step.applied(self.start, errors)
        return replace(
            self, used=rows, fitted=self.fit(rows, None), is_outlier=is_outlier, step=step
        )

    def for_target(self, target: int) -> "TableTrial":
        return replace(self, start=self.used, target=target, earlier=self, step=None)


def first_trial(fit: Fit, data: Batch, n_codes: Array) -> TableTrial:
    """Known errors become weights, for which a first fit shows how much other noise there is."""
    no_row = np.zeros(len(data), bool)
    if data.y_std is None:
        return TableTrial(fit, data, data, data, fit(data, None), n_codes, no_row)
    known, w = (data.y_std**2).mean(axis=1), np.maximum(data.w / data.w.mean(), 1e-300)

    def with_noise(noise: float) -> TableTrial:
        rows = replace(data, w=np.where(data.w > 0, 1 / (noise / w + known), 0.0))
        return TableTrial(fit, data, rows, rows, fit(rows, "gaussian"), n_codes, no_row)

    guess = float(np.median(known) or known.mean() or 1)
    trial = with_noise(guess)
    errors = trial.errors
    shown = max(float(np.median(errors.scale**2 - known[errors.ids])), 0.01 * guess)
    return with_noise(shown) if abs(np.log(shown / guess)) > 1 and np.ptp(known) else trial


def with_noise_modelled(
    trial: TableTrial, is_student: bool, extremes: Array, n_rows: int
) -> TableTrial:
    """`extremes` (2, k) and `n_rows` are of all rows, of which the trial may have a sample."""
    n_targets = extremes.shape[1]
    for target in range(n_targets * (n_targets <= _MOST_EXAMINED_TARGETS)):
        trial = trial.for_target(target)
        # Several targets share their weights, and a log link says how the noise varies.
        may_vary = n_targets == 1 and not trial.fitted.power and trial.given.y_std is None
        efficiency = np.inf if n_targets == 1 and _nearly_interpolates(trial) else _LEAST_EFFICIENCY
        n_unseen = n_rows - len(trial.errors.y)
        policy = Policy(efficiency, False, is_student, may_vary, n_unseen)
        trial = model_noise(trial, policy, extremes[:, target])[0]
    return _on_logarithms(trial) if trial.fitted.likelihood == "gamma" else trial


def _nearly_interpolates(trial: TableTrial) -> bool:
    """If so, held-out errors are large where rows are sparse, and no weights can mend that."""
    errors = trial.errors[np.arange(min(len(trial.errors.y), _MOST_COMPARED_ROWS))]
    in_sample = errors.y - trial.fitted(errors.X)[:, 0]
    return bool(errors.w @ in_sample**2 < _INTERPOLATING * errors.w @ errors.misses**2)


def _on_logarithms(trial: TableTrial) -> TableTrial:
    """The lognormal fit, where logarithms vary much less than ratios and it predicts no worse."""
    errors = trial.errors[~trial.is_outlier[trial.errors.ids]]
    ratios = errors.y / np.maximum(errors.predicted, 1e-300)
    if (ratios <= 0).any() or ratios.var() < _LEAST_LOG_EFFICIENCY * np.log(ratios).var():
        return trial
    logged = replace(trial, fitted=trial.fit(trial.used, "lognormal"))
    rival, errors = logged.errors.paired_with(errors)
    return trial if excess_error(rival.misses, errors.misses, errors.w) > 1 else logged
