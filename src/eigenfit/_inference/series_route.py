"""When a Gaussian process takes the state-space solver, and its whole fit by that solver."""

from dataclasses import replace

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends import CpuBackend
from eigenfit._data.dataset import ArrayDataset
from eigenfit._data.rows import Rows
from eigenfit._inference.independent import with_copies_discounted
from eigenfit._inference.process import Process
from eigenfit._inference.series_evidence import SeriesRows
from eigenfit._inference.starts import learn, with_other_smoothness
from eigenfit._inference.task import ProcessFit, Task
from eigenfit._solvers.plan import prefers_state_space
from eigenfit._solvers.state_space.filtering import Timeline
from eigenfit._solvers.state_space.model import axes_of, count_kernel_states
from eigenfit._solvers.state_space.solver import Kalman, condition_series
from eigenfit.kernels import Kernel, Oscillator, Periodic
from eigenfit.kernels._base import leaves
from eigenfit.kernels._radial import Radial
from eigenfit.kernels._series import Season, Walk

# The kernel is learnt on at most so many rows, and so many entries of their states' covariances.
_MOST_ROWS, _MOST_ENTRIES = 200_000, 6e7
_MOST_LEARNT_STATES = 150  # With more, a dense matrix of a sample is quicker.
_GOLDEN = (5**0.5 - 1) / 2


def has_cycle(kernel: Kernel) -> bool:
    return any(isinstance(leaf, Periodic | Oscillator | Season) for leaf, _ in leaves(kernel))


def fit_series(task: Task, centers: object) -> ProcessFit | None:
    """The fit by the state-space solver, or None if another suits better."""
    if not _takes_state_space(task, centers):
        return None
    with task.backend.progress.stage("Learning the kernel"), CpuBackend().running():
        rows, finest = _learning_rows(task)
        options = task.data.spread, task.backend, finest
        learners = learn(task.candidates, task.learns_noise, rows, *options)
        is_choosing = len(task.candidates) > 1 and isinstance(task.candidates[0].kernel, Radial)
        if is_choosing and len(rows) > thresholds.MOST_LEARNING_ROWS:
            # The first few hundred rows chose the smoothness, and under noise they often err.
            learners = with_other_smoothness(learners[0], task.candidates)
    process = learners[0].process
    if np.isinf(count_kernel_states(process.kernel)):
        return None
    with task.backend.progress.stage("Conditioning on the rows"):
        fit = _conditioned(with_copies_discounted(task, process), process)
    best = learners[0]
    return replace(fit, n_steps=best.descent.n_steps, learner=best, learners=tuple(learners))


def _takes_state_space(task: Task, centers: object) -> bool:
    first = task.candidates[0]
    if not (isinstance(centers, str) and isinstance(task.data, ArrayDataset)):
        return False
    if task.is_flat or first.groups is not None or not axes_of(first.kernel, task.data.n_columns):
        return False
    problems = [task.problem(process) for process in task.candidates]
    if centers == "nearest":
        # The nearest rows say little of a cycle. The state of the nearest row says all there is.
        return has_cycle(first.kernel) and all(map(Kalman().suits, problems))
    return centers == "auto" and all(map(prefers_state_space, problems))


def _learning_rows(task: Task) -> tuple[Rows, float]:
    """Also the log of the rows' spacing over their spread, from which length scales may start.

    Any start of the rows is half the latest ones, which show the finest detail, and half a thin
    sample of all, which shows the long range.
    """
    data, axes = task.data, axes_of(task.candidates[0].kernel, task.data.n_columns)
    assert isinstance(data, ArrayDataset) and axes
    n_states = max(count_kernel_states(process.kernel) for process in task.candidates)
    if n_states > _MOST_LEARNT_STATES:
        return task.sample, -3.5
    rows = task.sample if task.has_near_copies else task.in_units(data.rows())
    for walk, _ in leaves(task.candidates[0].kernel):
        if isinstance(walk, Walk):  # A longer past says little about how the series moves today.
            times = rows.X[:, axes.time]
            rows = rows[np.flatnonzero(times >= times.max() - walk.span * (1 + 1e-9))]
            break
    by_target = np.argsort(rows.Y[:, 0], kind="stable")  # Ties must not follow the given order.
    latest = by_target[Timeline(rows.X[by_target], axes).order[::-1]]
    ranks = np.arange(len(rows))
    turns = np.minimum(ranks, len(rows) * (ranks * _GOLDEN % 1))
    most = max(min(_MOST_ROWS, int(_MOST_ENTRIES / n_states**2)), thresholds.MOST_LEARNING_ROWS)
    chosen = rows[latest[np.argsort(turns, kind="stable")[:most]]]
    finest = min(-3.5, float(np.log(6 / len(rows))))
    return SeriesRows(**vars(chosen), axes=axes, timelines={}), finest


def _conditioned(task: Task, process: Process) -> ProcessFit:
    assert isinstance(task.data, ArrayDataset)
    rows = task.in_units(task.data.rows())
    result = condition_series(task.problem(process), process.noises(rows))
    return replace(ProcessFit.of(process, Kalman.name, result), held_out=rows)
