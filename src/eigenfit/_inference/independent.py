"""Known errors, group effects and near copies, for solvers that take only independent noise."""

from dataclasses import replace

import numpy as np

from eigenfit._common import Array
from eigenfit._data.dataset import ArrayDataset
from eigenfit._inference.process import Process
from eigenfit._inference.task import Task
from eigenfit._solvers.problem import Fit

_LEAST_SHARE = 1e-8  # of the mean variance, for a row that has no error at all


def with_known_as_weights(task: Task, process: Process) -> tuple[Task, Process]:
    """The same variances, at this process's noise, from weights alone."""
    if process.known_variances is None:
        return task, process
    assert isinstance(task.data, ArrayDataset)
    variances = process.noises(task.in_units(task.data.rows()))
    noise = float(variances.mean())
    w = task.unit_weight * noise / np.maximum(variances, _LEAST_SHARE * noise)
    candidates = [replace(each, noise=noise, known_variances=None) for each in task.candidates]
    task = replace(_with_rows(task, task.data.Y, w), candidates=candidates)
    return task, replace(process, noise=noise, known_variances=None)


def without_group_effects(task: Task, process: Process, sample_fit: Fit) -> tuple[Task, Process]:
    """Take the effects that the sample shows off normal targets. What is left counts as noise."""
    if process.groups is None:
        return task, process
    plain = replace(process, groups=None, group_variance=0.0)
    if not process.likelihood.is_gaussian:
        return task, plain
    assert isinstance(task.data, ArrayDataset)
    effects = np.zeros((process.groups.max() + 1, task.data.n_targets))
    np.add.at(effects, process.groups[task.sample.ids], process.group_variance * sample_fit.coef)
    effects = effects[process.groups]
    unexplained = max(process.group_variance - float(np.mean(effects**2)), 0.0)
    task = _with_rows(task, task.data.Y - effects, task.data.w)
    return task, replace(plain, noise=process.noise + unexplained)


def with_copies_discounted(task: Task, process: Process) -> Task:
    """Weights under which near copies count once, as far as they repeat one another's errors."""
    is_given = process.likelihood.has_noise and not task.learns_noise
    if not task.has_near_copies or task.groups is None or is_given:
        return task
    assert isinstance(task.data, ArrayDataset)
    Y, groups, sizes = task.data.Y, task.groups, np.bincount(task.groups)
    means = np.transpose([np.bincount(groups, y) / sizes for y in Y.T])
    within = np.sum((Y - means[groups]) ** 2) / max(Y.size - means.size, 1)
    variance = process.noise if process.likelihood.is_gaussian else Y.var(axis=0).mean()
    correlation = max(1 - within / (variance or 1), 0.0)
    w = task.data.w / (1 + (sizes[groups] - 1) * correlation)
    return replace(task, data=task.data.with_weights(w))


def _with_rows(task: Task, Y: Array, w: Array) -> Task:
    assert isinstance(task.data, ArrayDataset)
    data = task.data.with_weights(w, Y)
    return replace(task, data=data, sample=task.in_units(data.rows(task.sample.ids)))
