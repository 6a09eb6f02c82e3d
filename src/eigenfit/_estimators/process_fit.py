"""From a training set to the task of a Gaussian process, and from its result to a `KernelFit`."""

from dataclasses import replace
from typing import Any

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends import Backend
from eigenfit._data.dataset import ArrayDataset
from eigenfit._data.rows import Rows
from eigenfit._data.stream import hash_rows
from eigenfit._data.weights import capped
from eigenfit._estimators.kernel_fit import KernelFit
from eigenfit._estimators.training_set import TrainingSet
from eigenfit._inference.likelihoods import Likelihood
from eigenfit._inference.process import Process
from eigenfit._inference.task import ProcessFit, Task, rows_of_equal_cost
from eigenfit._input.targets import winning_codes
from eigenfit._solvers.trend import Trend
from eigenfit._spectral.spectrum import Spectrum
from eigenfit.filters import Tikhonov
from eigenfit.kernels import RBF, Kernel, Matern

#: What ``kernel="auto"`` chooses from.
SMOOTHNESSES = (Matern(nu=2.5), RBF(), Matern(nu=1.5), Matern(nu=0.5))


def process_task(
    training: TrainingSet,
    kernels: list[Kernel],
    trend: Trend,
    likelihood: Likelihood,
    noise: float | None,
    backend: Backend,
    seed: int,
) -> Task:
    """`noise` is that of a row of mean weight, or None to learn it."""
    data, unit_weight = training.data, 1.0
    mean_weight = data.targets.weight / data.n_rows
    if likelihood.has_noise:  # It is that of a typical row, which one huge weight must not define.
        scoring = training.scoring_weights
        unit_weight = mean_weight if scoring is None else float(scoring.mean())
    size = rows_of_equal_cost(thresholds.MOST_LEARNING_ROWS, likelihood, data.n_targets)
    sample = _learning_sample(training, size, likelihood)
    sample = replace(sample, w=sample.w / unit_weight)
    known, groups = training.known_errors, training.groups if training.has_group_effects else None
    per_row: dict[str, Any] = {"groups": groups}
    if known is not None:
        per_row["known_variances"] = known[:, 0] ** 2
    if noise is None:
        start = likelihood.start(sample.Y, capped(sample.w))[2]
    else:
        start = noise * mean_weight / unit_weight
    return Task(
        data,
        unit_weight,
        sample,
        training.groups,
        training.folds,
        candidates=[Process(kernel, trend, likelihood, start, **per_row) for kernel in kernels],
        learns_noise=noise is None,
        backend=backend,
        seed=seed,
        has_near_copies=training.near_copies is not None,
    )


def describe_process(
    result: ProcessFit, task: Task, training: TrainingSet, is_single: bool
) -> KernelFit:
    """Its path has one entry, whose score is minus the log evidence for each row."""
    posterior, m = result.posterior.scaled(training.units), task.data.n_rows
    assert posterior.ridges is not None
    reg = float(1 / np.mean((1 / posterior.ridges).sum(axis=0)))
    n_free = m - len(posterior.trend_coef)
    log_evidence = result.log_evidence - float(n_free * np.sum(np.log(training.units)))
    X = task.sample.X[: thresholds.COARSE_ROWS]
    eigenvalues = np.maximum(np.linalg.eigvalsh(result.process.kernel._matrix(X, X)), 0) / len(X)
    return KernelFit(
        posterior,
        is_single,
        filter_=Tikhonov(),
        selection_="evidence",
        solver_=result.solver,
        reg_=reg,
        path_={
            "reg": np.array([reg]),
            "score": np.array([-log_evidence / m]),
            "effective_dimension": np.array([result.dimension]),
            "n_samples": np.array([m]),
        },
        spectrum_=Spectrum(eigenvalues, len(X), exact=len(X) == m and not np.ptp(task.sample.w)),
        n_iter_=max(result.n_steps, 1),
    )


def _learning_sample(training: TrainingSet, n: int, likelihood: Likelihood) -> Rows:
    """Rows in random order, of which any start has its fill of the rare classes.

    Drawing by class shifts only the trend's constant. An array's order follows from its values, so
    the kernel does not depend on the order in which the rows were given.
    """
    data = training.data
    rows = (
        data.rows()
        if isinstance(data, ArrayDataset) and data.n_rows <= 20 * n
        else data.sample(20 * n if isinstance(data, ArrayDataset) else n)
    )
    if training.near_copies is not None and training.groups is not None:
        rows = rows[np.unique(training.groups[rows.ids], return_index=True)[1]]
    keys = (
        hash_rows(np.hstack([rows.X, rows.Y]) if likelihood.repeats_rows else rows.X, 0) / 2.0**64
    )
    if likelihood.repeats_rows:
        codes = winning_codes(rows.Y)
        keys *= np.sqrt(np.bincount(codes))[codes]
    return rows[np.lexsort([rows.Y[:, 0], keys])[:n]]
