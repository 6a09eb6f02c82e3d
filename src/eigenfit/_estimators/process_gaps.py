"""Several targets with gaps: each is fitted on the rows that have it, and then helped by others."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array

from eigenfit._common import Array, is_dask
from eigenfit._data.rows import Rows
from eigenfit._estimators.process_noise import fit_with_noise
from eigenfit._estimators.process_sharing import Sharing, share
from eigenfit._estimators.process_targets import AVERAGED_LIKELIHOODS, TargetsFit
from eigenfit._estimators.process_trial import ProcessTrial, Setup
from eigenfit._estimators.training_set import Observations, TrainingSet
from eigenfit._input import checks
from eigenfit._input.batch import Batch, Provenance
from eigenfit._input.targets import Extremes, Targets
from eigenfit._solvers.problem import HeldOut
from eigenfit._solvers.stacked import StackedPosteriors


def with_gaps_marked(given: Batch) -> Batch:
    """A NaN among several targets is a gap. It gets a stand-in, which no fit looks at."""
    y = checks.on_host(given.y)
    if y is None or is_dask(given.X):
        return given
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    if len(shape) != 2 or shape[1] < 2:
        return given
    Y = check_array(
        checks.unmasked(y, "y"), dtype=np.float64, ensure_all_finite="allow-nan", input_name="y"
    )
    if not (gaps := np.isnan(Y)).any():
        return given
    means = np.nansum(Y, axis=0) / np.maximum((~gaps).sum(axis=0), 1)
    y_std = given.y_std
    if y_std is not None and np.asarray(checks.on_host(y_std)).shape == shape:
        y_std = np.where(gaps, 0.0, checks.on_host(y_std))
    provenance = Provenance.of(given.X, given.y)
    return replace(given, y=np.where(gaps, means, Y), provenance=provenance, y_std=y_std, gaps=gaps)


class GapsFit(NamedTuple):
    """`targets` refers to the rows as they were given, and so does `held_out` (n, k)."""

    targets: TargetsFit
    held_out: Array
    shown: Observations


def fit_with_gaps(
    batch: Batch, name: str, prepare: Callable[[Batch, Targets], tuple[Setup, TrainingSet]]
) -> GapsFit:
    """`name` is the likelihood's or "auto". `prepare` takes the rows with one of the targets."""
    trials, fits, averages = [], [], name in AVERAGED_LIKELIHOODS
    for j in range(batch.y.shape[1]):
        of_target = _one_target(batch, j)
        targets: Any = Extremes.of(of_target.y, of_target.w).targets(None)
        setup, training = prepare(of_target, targets)
        trial, noise = fit_with_noise(setup, name, training, targets.extremes[:, 0])
        trials.append(trial)
        fits.append(TargetsFit.of(trial, [noise], averages, False))
    log_evidence = sum(
        -f.fit.path_["score"][0] * t.used.data.n_rows for t, f in zip(trials, fits, strict=True)
    )
    parts, stacked = [each.fit.posterior for each in fits], (np.empty(0, np.intp), None, None)
    if sharing := share(trials, averages):
        stacked = sharing.shared, sharing.stacking, sharing.fit.posterior  # type: ignore[assignment]
        log_evidence += sharing.gain
        for j, latent in zip(sharing.shared, sharing.held_out, strict=True):
            fits[j] = _as_shared(fits[j], trials[j], sharing, j, latent)

    held_out, is_outlier = np.full(batch.y.shape, np.nan), np.zeros(len(batch), bool)
    for j, (trial, each) in enumerate(zip(trials, fits, strict=True)):
        given = trial.observed.observations(
            HeldOut(each.held_out, each.held_out.Y - each.held_out_means)
        )
        held_out[given.positions, j] = given.predictions[:, 0]
        assert each.is_outlier is not None
        is_outlier[trial.observed.positions_of(each.is_outlier)] = True

    centers, first = batch.X[batch.w > 0].astype(np.float64), fits[0].fit
    trend_coef = np.hstack([part.trend_coef for part in parts])
    ridges = np.zeros((centers.shape[0], 1))
    posterior = StackedPosteriors(
        parts[0].kernel, centers, parts[0].trend, trend_coef, ridges, 1.0, parts, *stacked
    )
    path = first.path_ | {
        "score": np.array([-log_evidence / centers.shape[0]]),
        "n_samples": np.array([centers.shape[0]]),
    }
    shown = _shown(batch, held_out)
    fit = replace(first, posterior=posterior, path_=path)
    rows = Rows(shown.Y[:, :0], shown.Y, shown.w, shown.positions)
    together = TargetsFit.joined(fits, fit, rows, shown.predictions, is_outlier)
    return GapsFit(together, held_out, shown)


def _one_target(batch: Batch, target: int) -> Batch:
    w = batch.w * ~batch.gaps[:, target]
    if not w.any():
        raise ValueError(
            f"Target {target} is NaN in every row that has a weight. Leave it out of y."
        )
    y_std = None if batch.y_std is None else batch.y_std[:, [target]]
    return replace(batch, y=batch.y[:, target], w=w, y_std=y_std, gaps=None)


def _as_shared(
    alone: TargetsFit, trial: ProcessTrial, sharing: Sharing, target: int, latent: Array
) -> TargetsFit:
    """With the noise and the held-out predictions of the joint process."""
    (predictive,) = alone.predictives
    ratio = sharing.noises[target] / (trial.fit.mean_noise or 1)
    predictive = replace(predictive, noise=float(predictive.noise * ratio))
    rows = trial.observed.array.rows()
    Y = trial.likelihood.link_inverse(rows.Y)
    return replace(
        alone,
        predictives=[predictive],
        noise=np.array([predictive.noise]),
        group_variance=sharing.group_variances[[target]],
        held_out=replace(rows, Y=Y),
        held_out_means=predictive.mean(trial.setup.columns(rows.X), latent, latent),
        learners=[sharing.fit.learner] if sharing.fit.learner else [],
    )


def _shown(batch: Batch, held_out: Array) -> Observations:
    """For reports: as many held-out rows of each target as the scarcest has, whole rows first."""
    is_held = ~np.isnan(held_out)
    order, counts = np.argsort(-is_held.sum(axis=1), kind="stable"), is_held.sum(axis=0)
    rows = np.transpose([order[column[order]][: counts.min()] for column in is_held.T])
    predictions, Y = (np.take_along_axis(values, rows, 0) for values in (held_out, batch.y))
    positions = rows[:, counts.argmin()]
    return Observations(predictions, Y, batch.w[positions], len(rows), positions, in_order=False)
