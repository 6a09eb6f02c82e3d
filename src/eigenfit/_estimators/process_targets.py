"""Fitting a Gaussian process to each of its numeric targets, together or apart."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Self

import numpy as np

from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._estimators.kernel_fit import KernelFit
from eigenfit._estimators.process_fit import describe_process
from eigenfit._estimators.process_noise import fit_with_noise, policy_for, predictive_of
from eigenfit._estimators.process_trial import ProcessTrial, Setup, mapped
from eigenfit._estimators.training_set import TrainingSet
from eigenfit._inference.learner import Learner
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._solvers.outputs import SeparatePosteriors
from eigenfit._uncertainty.noise import Noise
from eigenfit._uncertainty.predictive import Predictive

#: Under these, a fit on few rows averages over its kernel's parameters.
AVERAGED_LIKELIHOODS = ("auto", "student", "lognormal")

_MOST_SEPARATE_TARGETS = 50  # More share their kernel, and have only their own intervals.
_CLEAR_GAIN = 4.0  # in held-out log density, beyond one for each parameter


@dataclass(frozen=True)
class TargetsFit:
    """All in the units of y.

    Attributes
    ----------
    noise : ndarray of shape (k,)
        That of a row of mean weight, under the most probable kernel.
    held_out_means : ndarray of shape (n, k)
        The predictions for the `held_out` rows.
    is_outlier : ndarray of bool, or None
        For each row of the training set. None if rows of a stream were discounted.
    is_learnt : bool
        Whether other rows could lead to another kernel or noise.
    """

    fit: KernelFit
    predictives: list[Predictive]
    noise: Array
    group_variance: Array
    held_out: Rows
    held_out_means: Array
    is_outlier: Array | None
    is_learnt: bool
    learners: list[Learner]

    @classmethod
    def of(
        cls, trial: ProcessTrial, noises: list[Noise | None], averages: bool, is_single: bool
    ) -> Self:
        if averages:
            trial.average()
        fit, training, k = trial.fit, trial.observed, len(noises)
        units, rows = np.broadcast_to(training.units, k), trial.held_out
        predictives = [predictive_of(trial, noise, j) for j, noise in enumerate(noises)]
        X, variance = trial.setup.columns(rows.X), fit.held_out_variance
        variance = 0 * fit.held_out_mean if variance is None else variance
        means = [
            predictive.mean(X, fit.held_out_mean[:, [j]], variance[:, [j]])
            for j, predictive in enumerate(predictives)
        ]
        to_mode = fit.process.noise / (fit.mean_noise or 1)
        described = describe_process(fit, trial.task, training, is_single)
        if trial.likelihood.is_gaussian and trial.likelihood.has_log_link:
            # The evidence is to be that of y, and not of its logarithm.
            described.path_["score"] += training.data.targets.mean[0]
            rows = replace(rows, Y=np.exp(rows.Y))
        is_outlier = trial.is_outlier
        if not trial.has_discounted:
            is_outlier = np.zeros(training.data.n_rows * (training.positions is not None), bool)
        return cls(
            described,
            [each.in_units(float(unit)) for each, unit in zip(predictives, units, strict=True)],
            np.array([each.noise for each in predictives]) * to_mode * units**2,
            fit.mean_group_variance * units**2,
            replace(rows, Y=rows.Y * units),
            np.hstack(means) * units,
            is_outlier,
            bool(fit.n_steps or any(len(each.parameters.widths) for each in fit.learners)),
            [fit.learner] if fit.learner else [],
        )

    @classmethod
    def joined(
        cls,
        parts: list[Self],
        fit: KernelFit,
        held_out: Rows,
        held_out_means: Array,
        is_outlier: Array | None,
    ) -> Self:
        """From the fits of one target each. The other arguments are of all targets."""
        return cls(
            fit,
            [part.predictives[0] for part in parts],
            np.concatenate([part.noise for part in parts]),
            np.concatenate([part.group_variance for part in parts]),
            held_out,
            held_out_means,
            is_outlier,
            any(part.is_learnt for part in parts),
            [learner for part in parts for learner in part.learners],
        )


def fit_targets(
    setup: Setup, name: str, training: TrainingSet, extremes: Array, is_single: bool
) -> TargetsFit:
    """`name` is the likelihood's or "auto". `extremes` (2, k) are in the units of y."""
    k, averages = training.data.n_targets, name in AVERAGED_LIKELIHOODS

    def alone(j: int) -> tuple[ProcessTrial, Noise | None]:
        return fit_with_noise(setup, name, _one_target(training, j, setup.backend), extremes[:, j])

    if k == 1:
        trial, noise = fit_with_noise(setup, name, training, extremes[:, 0])
        return TargetsFit.of(trial, [noise], averages, is_single)
    apart: dict[int, tuple[ProcessTrial, Noise | None]] = {}
    if name != "student" and training.known_errors is None:
        joint = ProcessTrial.of(setup, NUMERIC["gaussian"], training)
        noises: list[Noise | None] = [None] * k
        is_free = name == "auto" and not joint.task.is_flat
        if is_free and setup.noise is None:
            noises = [Noise.fit(joint.errors_of(j), policy_for(joint, target=j)) for j in range(k)]
        is_learnt = joint.fit.n_steps > 0
        if not (is_free and is_learnt and k <= _MOST_SEPARATE_TARGETS) or not _differ(
            joint, noises, extremes, lambda j: apart.setdefault(j, alone(j))[0]
        ):
            noises = [noise and noise.without_weights() for noise in noises]
            return TargetsFit.of(joint, noises, averages, is_single)
    trials = (apart.get(j) or alone(j) for j in range(k))
    return _side_by_side(
        [TargetsFit.of(trial, [noise], averages, False) for trial, noise in trials]
    )


def _differ(
    joint: ProcessTrial,
    noises: list[Noise | None],
    extremes: Array,
    alone: Callable[[int], ProcessTrial],
) -> bool:
    """Whether some target has noise to be modelled, or the least typical is better fitted alone."""
    units = np.broadcast_to(joint.observed.units, len(noises))
    for j, noise in enumerate(noises):
        if noise and noise.may_discount(joint.errors_of(j), extremes[:, j] / units[j]):
            return True
    squares, variances = _held_out_errors(joint)
    j = int(np.abs(np.log(np.mean(squares / variances, axis=0) + 1e-300)).argmax())
    rival = alone(j)
    if rival.weights_from or rival.likelihood.has_log_link or rival.task.is_flat:
        return True
    rival_squares, rival_variances = _held_out_errors(rival)
    together = np.mean(squares[:, j] / variances[:, j] + np.log(variances[:, j] * units[j] ** 2))
    apart = np.mean(rival_squares / rival_variances + np.log(rival_variances))
    n_parameters = joint.observed.data.n_columns + 2
    return bool(len(squares) * (together - apart) / 2 > _CLEAR_GAIN + min(n_parameters, 20))


def _held_out_errors(trial: ProcessTrial) -> tuple[Array, Array]:
    """Their squares (n, k), and the variances that the process expects."""
    fit, rows = trial.fit, trial.held_out
    squares = (rows.Y - fit.held_out_mean) ** 2
    if fit.held_out_variance is None:
        return squares, np.full(squares.shape, squares.mean() + 1e-300)
    noises = fit.process.noise * trial.task.unit_weight / rows.w[:, None]
    return squares, fit.held_out_variance + noises + 1e-6 * squares.mean() + 1e-300


def _select(target: int, unit: float, rows: Rows, backend: Backend) -> Rows:
    return replace(rows, Y=rows.Y[:, [target]] * unit)


def _one_target(training: TrainingSet, target: int, backend: Backend) -> TrainingSet:
    """In the units of y."""
    unit = np.broadcast_to(training.units, training.data.n_targets)[target]
    known = training.known_errors
    data = mapped(training.data, partial(_select, target, unit), backend)
    known = None if known is None else known[:, [target]] * unit
    return replace(training, data=data, units=1.0, known_errors=known)


def _side_by_side(fits: list[TargetsFit]) -> TargetsFit:
    first, flags = fits[0], [each.is_outlier for each in fits]
    ids = reduce(np.intersect1d, [each.held_out.ids for each in fits])
    places = [np.intersect1d(ids, each.held_out.ids, return_indices=True)[2] for each in fits]
    pairs = list(zip(fits, places, strict=True))
    Y = np.hstack([each.held_out.Y[rows] for each, rows in pairs])
    fit = replace(
        first.fit,
        posterior=SeparatePosteriors.of([each.fit.posterior for each in fits]),
        path_=first.fit.path_
        | {"score": np.sum([each.fit.path_["score"] for each in fits], axis=0)},
    )
    return TargetsFit.joined(
        fits,
        fit,
        replace(first.held_out[places[0]], Y=Y),
        np.hstack([each.held_out_means[rows] for each, rows in pairs]),
        None if any(flag is None for flag in flags) else np.any(flags, axis=0),  # type: ignore[arg-type]
    )
