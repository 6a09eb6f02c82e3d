"""Choosing the noise of a Gaussian process, and what that says about new rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._estimators.process_series import is_series, on_likelier_scale
from eigenfit._estimators.process_trial import ProcessTrial, Setup
from eigenfit._estimators.training_set import TrainingSet
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._inference.likelihoods.log_link import exp
from eigenfit._solvers.posterior import Posterior
from eigenfit._uncertainty.dependence import Dependence
from eigenfit._uncertainty.errors import excess_error
from eigenfit._uncertainty.noise import Noise, Policy, first_noise, model_noise
from eigenfit._uncertainty.predictive import MOST_LOG_VARIANCE, Predictive, error_shape
from eigenfit._uncertainty.quantiles import piled_up_ends
from eigenfit._uncertainty.ties import Tie

_LEAST_EFFICIENCY = 1.3
# Errors are the function's own, and no noise, if the noise is below this share of their variance
# and they are below this share of the target's.
_NOISE_SHARE, _UNEXPLAINED_SHARE = 0.3, 0.25
_FEWEST_ROWS, _CHANCE, _CLEAR_GAIN = 30, 0.005, 4.0  # for the logarithm to be tried and to win
_SAMPLED_ROWS = 1000


def fit_with_noise(
    setup: Setup, name: str, training: TrainingSet, extremes: Array
) -> tuple[ProcessTrial, Noise | None]:
    """Fit one target. `name` is the likelihood's or "auto", and `extremes` (2,) are those of y."""
    plain = ProcessTrial.of(setup, NUMERIC["gaussian" if name == "auto" else name], training)
    if plain.task.is_flat or not (name == "student" or (name == "auto" and setup.noise is None)):
        return plain, None
    if name == "auto" and is_series(plain):
        trial, extremes = on_likelier_scale(plain, extremes)
        return model_noise(trial, policy_for(trial), extremes)
    policy = policy_for(plain, is_student=name == "student")
    first = first_noise(plain, policy)
    if name == "student" or not _may_multiply(plain, first, extremes[0]):
        return model_noise(plain, policy, extremes, first)
    logged = ProcessTrial.of(setup, NUMERIC["lognormal"], training)
    on_logs = model_noise(logged, policy_for(logged), np.log(extremes))
    if on_logs[0] is logged and _suits_better(*on_logs, plain, first.without_weights()):
        return on_logs
    on_numbers = model_noise(plain, policy, extremes, first)
    return on_logs if _suits_better(*on_logs, *on_numbers) else on_numbers


def policy_for(plain: ProcessTrial, is_student: bool = False, target: int = 0) -> Policy:
    errors, noise = plain.errors_of(target), plain.fit.process.noise
    square = float(np.mean(errors.misses**2))
    has_noise = noise > _NOISE_SHARE * square or square > _UNEXPLAINED_SHARE * errors.y.var()
    return Policy(
        _LEAST_EFFICIENCY if has_noise else np.inf,
        interpolates=has_noise,
        is_student=is_student,
        may_vary=plain.observed.known_errors is None,
        n_unseen=plain.observed.data.n_rows - len(errors.y),
    )


def _may_multiply(plain: ProcessTrial, noise: Noise, lowest: float) -> bool:
    """Whether positive targets have errors that are skewed, or that grow with the prediction."""
    errors = plain.errors
    if lowest <= 0 or len(errors.y) < _FEWEST_ROWS or plain.observed.known_errors is not None:
        return False
    if noise.is_skewed or not (np.ptp(errors.predicted) and np.ptp(np.abs(errors.residuals))):
        return noise.is_skewed
    growth = spearmanr(errors.predicted, np.abs(errors.residuals), alternative="greater")
    return bool(growth.pvalue < _CHANCE)


def _suits_better(
    logged: ProcessTrial, log_noise: Noise, rival: ProcessTrial, noise: Noise
) -> bool:
    """Whether the logarithm makes held-out targets clearly likelier, and predicts them no worse."""
    logs, numbers = logged.errors, rival.errors
    if not np.array_equal(logs.ids, numbers.ids):  # The routes hold out different rows.
        logs, numbers = logs.paired_with(numbers)
        if len(logs.ids) < _FEWEST_ROWS:
            return False
    kept = ~(log_noise.is_gross(logs) | noise.is_gross(numbers))
    on_logs = log_noise.log_likelihood(logs, kept) - logs.y[kept].sum()
    medians, w = np.exp(logs.predicted), numbers.w * kept
    means = medians * (w @ numbers.y) / (w @ medians)
    is_worse = excess_error(numbers.y - means, numbers.misses, w) > 2
    return on_logs > noise.log_likelihood(numbers, kept) + _CLEAR_GAIN and not is_worse


def predictive_of(trial: ProcessTrial, noise: Noise | None, target: int) -> Predictive:
    """For one target, in the units of the training set. Without `noise`, the likelihood stands."""
    fit, likelihood, observed = trial.fit, trial.likelihood, trial.observed
    mean_weight = observed.data.targets.weight / observed.data.n_rows
    # The process's noise is that of a row of the task's unit weight.
    usual_weight = trial.task.unit_weight / mean_weight if likelihood.has_noise else 1.0
    predictive = Predictive(
        "student" if trial.has_discounted and not likelihood.has_log_link else likelihood.name,
        float(fit.mean_noise * usual_weight),
        unit_weight=float(mean_weight),
        usual_weight=float(usual_weight),
        usual_known=float(np.mean(trial.known_variances(trial.held_out))),
        most_log_variance=MOST_LOG_VARIANCE,
    )
    if noise is not None:
        usual_weight = float(1 / np.mean(mean_weight / trial.held_out.w))
        predictive = _calibrated(
            replace(predictive, usual_weight=usual_weight), trial, noise, target
        )
    is_learnt = fit.n_steps > 0 or trial.setup.noise is None or likelihood.is_gaussian
    if likelihood.has_log_link and fit.process.trend.has_constant and is_learnt:
        predictive = replace(predictive, gain=_balancing_gain(predictive, trial))
    return predictive


def _calibrated(
    predictive: Predictive, trial: ProcessTrial, noise: Noise, target: int
) -> Predictive:
    """With the noise's profile and the shape of the held-out errors."""
    errors, fit = trial.errors_of(target), trial.fit
    is_kept = ~noise.is_outlier(errors)
    known = np.broadcast_to(trial.known_variances(trial.held_out), len(is_kept))[is_kept]
    errors, outlier_share = errors[is_kept], 1 - is_kept.mean()
    residuals = errors.misses
    dependence = Dependence.of(residuals[:, None], errors.groups)
    profile = noise.variances(errors)
    per_noise = profile * predictive.unit_weight / errors.w
    is_refitted = trial.weights_from is not None or trial.held_out.Y.shape[1] > 1
    if fit.held_out_variance is not None:
        latent = fit.held_out_variance[is_kept, target]
    else:  # The latent variance is taken for whatever the noise leaves unexplained.
        unexplained = np.mean(residuals**2 - predictive.noise * per_noise - known)
        variance = fit.process.group_variance if is_refitted else max(unexplained, 0)
        latent = np.full(len(residuals), variance)
    counts = np.ones(len(residuals))
    if not trial.likelihood.has_log_link:
        tie = Tie.fit(errors.X, errors.n_codes, errors.predicted, errors.y)
        predictive = replace(predictive, support=piled_up_ends(errors.y), tie=tie)
        counts = tie.relevance(errors.X, errors.predicted) if tie else counts
    if is_refitted or noise.profile:
        predictive = predictive.with_noise_of(residuals, latent + known, per_noise, counts)

    def shape(variances: Array) -> Any:
        scores = residuals / np.sqrt(latent + variances + 1e-300)
        return error_shape(scores, counts, dependence, float(outlier_share))

    usual = predictive.noise * profile / predictive.usual_weight + predictive.usual_known
    return replace(
        predictive,
        degrees=np.inf if fit.draws else dependence.degrees,
        profile=noise.profile,
        usual_shape=shape(usual),
        given_shape=shape(predictive.noise * per_noise + known),
        usual_variance=float(np.quantile(latent, 0.9)),
    )


def _balancing_gain(predictive: Predictive, trial: ProcessTrial) -> float:
    """The factor that makes the predicted total of the training rows the observed one."""
    setup, posterior, data = trial.setup, trial.fit.posterior, trial.without_outliers()
    is_logged = trial.likelihood.is_gaussian
    observed, medians = data.reduce(
        partial(_totals, setup.view, posterior, is_logged), setup.backend
    )
    rows = data.sample(_SAMPLED_ROWS)
    X = setup.view(rows.X)
    if is_logged:
        latent, variance = posterior.mean(X, setup.backend), np.zeros((len(rows), 1))
    else:
        latent, variance = posterior.marginals(X, setup.backend)
    means = predictive.mean(
        setup.columns(rows.X), latent, variance + trial.fit.process.group_variance
    )
    predicted = medians * (rows.w @ means[:, 0]) / (rows.w @ exp(latent[:, 0]))
    return float(observed / predicted)


def _totals(
    view: Any, posterior: Posterior, is_logged: bool, rows: Rows, backend: Backend
) -> tuple[Array, Array]:
    """Of y, and of the exponential of the latent mean."""
    y = np.exp(rows.Y[:, 0]) if is_logged else rows.Y[:, 0]
    return rows.w @ y, rows.w @ exp(posterior.mean(view(rows.X), backend)[:, 0])
