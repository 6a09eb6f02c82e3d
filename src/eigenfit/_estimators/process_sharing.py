"""One process on the rows of several outputs, which learns how they move together.

Its kernel is a linear model of coregionalisation (Álvarez, Rosasco and Lawrence, 2012): a term that
the outputs share by their loadings, and a term of which each has its own copy. The second covers
what a dear simulator adds to a cheap one (Kennedy and O'Hagan, 2000).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._common import Array
from eigenfit._data.dataset import ArrayDataset
from eigenfit._data.rows import Rows
from eigenfit._estimators.process_fit import process_task
from eigenfit._estimators.process_trial import ProcessTrial
from eigenfit._estimators.training_set import TrainingSet
from eigenfit._inference.evidence import condition
from eigenfit._inference.few_rows import average_over_kernels
from eigenfit._inference.fit import fit_process
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._inference.parameters import KernelParameters, has_fixed_amplitude
from eigenfit._inference.task import ProcessFit, Task
from eigenfit._solvers.stacked import Stacking
from eigenfit.kernels import Kernel, Levels
from eigenfit.kernels._sparse import SparseRows

_MOST_OUTPUTS = 20
_CLEAR_GAIN, _CLEAR_LOSS = 2.0, 3.0  # in log density
_RELATED = 0.5  # a correlation
_MOST_ROWS_TO_CHOOSE = 100  # With more, the leader's own rows have settled the smoothness.


class Sharing(NamedTuple):
    """The joint fit, and the outputs that it predicts better than their own fits do.

    Attributes
    ----------
    noises : ndarray of shape (k,)
        In the units of each output's own process.
    held_out : list of ndarray
        Each shared output's latent means (n, 1) for its rows, given all other entries.
    gain : float
        In the log evidence of all outputs.
    """

    fit: ProcessFit
    stacking: Stacking
    shared: Array
    noises: Array
    group_variances: Array
    held_out: list[Array]
    gain: float


def share(trials: list[ProcessTrial], averages: bool) -> Sharing | None:
    """From each output's own fit. None if the options rule it out, or if no output would gain."""
    if not _may_share(trials):
        return None
    leader = max(trials, key=lambda trial: trial.used.data.n_rows)
    rows, stacking = _thinned(trials), _stacking(trials, leader)
    is_whole = np.equal(list(map(len, rows)), [trial.used.data.n_rows for trial in trials])
    if not is_whole.any():
        return None
    task = _joint_task(trials, rows, stacking, leader)
    fit = fit_process(task, "all")
    places = np.split(np.arange(task.data.n_rows), np.cumsum(list(map(len, rows)))[:-1])

    gain, gains = fit.log_evidence, np.empty(len(trials))
    assert fit.held_out_variance is not None
    variances = fit.held_out_variance[:, 0] + fit.process.noises(fit.held_out)
    residuals = (fit.held_out.Y - fit.held_out_mean)[:, 0]
    for j, (trial, part, unit) in enumerate(zip(trials, rows, np.abs(stacking.units), strict=True)):
        evidence, density = _alone(trial, part)
        gain -= evidence + (len(part) - stacking.trend.n_terms) * np.log(unit)
        gains[j] = (
            _log_density(unit * residuals[places[j]], unit**2 * variances[places[j]]) - density
        )
    # Held-out rows lie close to others of their output, so they need not show a gain in a gap.
    is_related = _closest_correlations(fit.process.kernel, stacking, rows[0].X) > _RELATED
    is_better = (gain > _CLEAR_GAIN) & (gains > np.where(is_related, -_CLEAR_LOSS, _CLEAR_GAIN))
    if not len(shared := np.flatnonzero(is_whole & is_better)):
        return None

    fit = average_over_kernels(task, fit) if averages else fit
    squares = stacking.units**2
    noises = np.array(
        [
            np.mean([p.learnt_noises(fit.held_out[place]) * of_output.w for p in fit.processes])
            for place, of_output in zip(places, rows, strict=True)
        ]
    )
    return Sharing(
        fit,
        stacking,
        shared,
        squares * noises,
        squares * fit.mean_group_variance,
        [stacking.origins[j] + stacking.units[j] * fit.held_out_mean[places[j]] for j in shared],
        float(gain),
    )


def _may_share(trials: list[ProcessTrial]) -> bool:
    """A process that is given in the units of y, or whose centres are, stays as it is given."""
    setup = trials[0].setup
    is_free = isinstance(setup.centers, str) and setup.centers != "nearest"
    kernel = setup.kernels[0]
    is_given = has_fixed_amplitude(kernel) or isinstance(kernel, SparseRows)
    n_varying = sum(not trial.task.is_flat for trial in trials)
    return is_free and not is_given and n_varying > 1 and len(trials) <= _MOST_OUTPUTS


def _thinned(trials: list[ProcessTrial]) -> list[Rows]:
    """Each output's rows. Where they are too many together, the most abundant outputs give way."""
    counts = np.array([trial.used.data.n_rows for trial in trials])
    limits = np.arange(thresholds.MOST_EIGH_ROWS + 1)
    most = limits[np.minimum(counts, limits[:, None]).sum(axis=1) <= limits[-1]].max()
    arrays = [trial.used.array for trial in trials]
    return [
        trial.task.in_units(data.rows(np.sort(data.order[:most])))
        for trial, data in zip(trials, arrays, strict=True)
    ]


def _stacking(trials: list[ProcessTrial], leader: ProcessTrial) -> Stacking:
    """Each output is turned so that it rises with the leader, where the loadings start."""
    origins, units, trend = [], [], leader.setup.trend
    for trial in trials:
        rows, targets = trial.task.sample, trial.used.data.targets
        led = leader.fit.posterior.mean(rows.X, leader.setup.backend)[:, 0]
        rises = (rows.w * (rows.Y[:, 0] - targets.mean[0])) @ led >= 0
        origins.append(targets.mean[0] * trend.has_constant)
        units.append((targets.spread[0] or 1.0) * (1 if rises else -1))
    return Stacking(trend, np.array(origins), np.array(units))


def _joint_kernel(kernel: Kernel, n_columns: int, n_outputs: int) -> Kernel:
    codes, of_row = np.arange(n_outputs, dtype=np.float64), kernel.on(slice(n_columns))
    common = Levels(codes, "auto", np.zeros(n_outputs))
    separate = Levels(codes, np.zeros((n_outputs, 1)), "auto")
    return of_row * common.on(n_columns) + of_row * separate.on(n_columns)


def _joint_task(
    trials: list[ProcessTrial], rows: list[Rows], stacking: Stacking, leader: ProcessTrial
) -> Task:
    setup, k, n_columns = leader.setup, len(trials), leader.used.data.n_columns
    outputs = np.repeat(range(k), list(map(len, rows)))
    X = np.vstack([stacking.rows(part.X, j) for j, part in enumerate(rows)])
    units = stacking.units[outputs]
    y = (np.concatenate([part.Y[:, 0] for part in rows]) - stacking.origins[outputs]) / units
    w, noise = np.concatenate([part.w for part in rows]), setup.noise
    if noise:  # It is the same for all outputs in the units of y.
        w = w * units**2
        noise /= w.mean()
    pairs = list(zip(trials, rows, strict=True))
    labels = np.concatenate(
        [part.ids if t.used.groups is None else t.used.groups[part.ids] for t, part in pairs]
    )
    known = np.concatenate(
        [t.fit.process.noises(part) - t.fit.process.learnt_noises(part) for t, part in pairs]
    )
    training = TrainingSet(
        ArrayDataset(X, y[:, None], w, seed=setup.seed),
        None,
        groups=np.unique(labels * k + outputs, return_inverse=True)[1],
        has_group_effects=leader.used.has_group_effects,
        known_errors=None
        if leader.used.known_errors is None
        else np.sqrt(np.maximum(known, 0) / units**2)[:, None],
    )
    assert leader.fit.learner and isinstance(leader.fit.learner.parameters, KernelParameters)
    is_few = len(y) <= _MOST_ROWS_TO_CHOOSE
    of_rows = setup.kernels if is_few else [leader.fit.learner.parameters.given_kernel]
    kernels = [_joint_kernel(kernel, n_columns, k) for kernel in of_rows]
    options = stacking.joint_trend(n_columns), NUMERIC["gaussian"], noise, setup.backend, setup.seed
    task = process_task(training, kernels, *options)
    return replace(task, candidates=[replace(each, outputs=outputs) for each in task.candidates])


def _closest_correlations(kernel: Kernel, stacking: Stacking, X: Array) -> Array:
    """Each output's largest with another, of the changes between rows, which ignore any level."""
    k, X = len(stacking.units), X[:50]
    rows = np.vstack([stacking.rows(X, j) for j in range(k)])
    blocks = kernel._matrix(rows, rows).reshape(k, len(X), k, len(X))
    covariance = np.einsum("injn->ij", blocks) / len(X) - blocks.mean(axis=(1, 3))
    deviations = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    return np.abs(covariance / deviations / deviations[:, None] - np.eye(k)).max(axis=1)


def _alone(trial: ProcessTrial, rows: Rows) -> tuple[float, float]:
    """These rows' log evidence and held-out log density, under the output's own process."""
    process = trial.fit.process
    evidence = condition(process, rows, trial.setup.backend, None)
    mean, variance = evidence.held_out(trial.task.groups_of(rows))
    density = _log_density((rows.Y - mean)[:, 0], variance[:, 0] + process.noises(rows))
    return evidence.log_evidence + float(np.log(process.trend.unit).sum()), density


def _log_density(residuals: Array, variances: Array) -> float:
    """Under normal distributions, up to a constant."""
    variances = np.minimum(variances, 1e300) + 1e-300
    return float(-np.sum(residuals**2 / variances + np.log(variances)) / 2)
