"""What an exact fit owes to the uncertainty of its kernel's parameters, where the rows are few."""

from dataclasses import replace
from typing import Any

import numpy as np

from eigenfit._backends import CpuBackend
from eigenfit._inference.averaging import draw_processes
from eigenfit._inference.fit import conditioned
from eigenfit._inference.task import ProcessFit, Task
from eigenfit._solvers.mixture import MixturePosterior, mixed_moments
from eigenfit._solvers.posterior import ExpansionPosterior

# With more independent rows than this for each parameter, their uncertainty hardly shows.
_ROWS_PER_PARAMETER = 15
_MOST_LEARNT_ROWS, _MOST_ROWS = 500, 1000  # The second counts near copies too.
_FOLDS, _FEWEST_DRAWS, _STEPS = 8, 4, 12


def average_over_kernels(task: Task, fit: ProcessFit) -> ProcessFit:
    """For a Gaussian likelihood."""
    if not _is_uncertain(task, fit):
        return fit
    with task.backend.progress.stage("Averaging over kernels"), CpuBackend().running():
        processes = draw_processes(list(fit.learners), task.seed)
    draws = [conditioned(task, process, fit.held_out, None, fit.solver) for process in processes]
    posteriors: Any = [draw.posterior for draw in draws]
    assert isinstance(fit.posterior, ExpansionPosterior)
    return replace(
        with_relearnt_held_out(task, fit),
        posterior=MixturePosterior.around(fit.posterior, posteriors),
        held_out_variance=mixed_moments([(d.held_out_mean, d.held_out_variance) for d in draws])[1],
        draws=tuple(processes),
    )


def with_relearnt_held_out(task: Task, fit: ProcessFit) -> ProcessFit:
    """Leave-one-out flatters a kernel that has seen the row, so each fold gets one that has not."""
    if not _is_uncertain(task, fit):
        return fit
    learner, rows = fit.learners[0], fit.held_out
    labels = rows.ids if task.groups is None else task.groups
    in_sample = labels[learner.rows.ids]
    in_random_order = in_sample[np.sort(np.unique(in_sample, return_index=True)[1])]
    if len(in_random_order) < _FEWEST_DRAWS:
        return fit
    assert fit.held_out_variance is not None
    mean, variance = fit.held_out_mean.copy(), fit.held_out_variance.copy()
    for fold in range(min(_FOLDS, len(in_random_order))):
        left_out, without = in_random_order[fold::_FOLDS], learner.restarted(learner.descent)
        without.use_rows(np.flatnonzero(~np.isin(in_sample, left_out)))
        with CpuBackend().running():
            process = without.descend(_STEPS).process
        refit = conditioned(task, process, rows, without.sites_for(rows), fit.solver)
        assert refit.held_out_variance is not None
        is_left_out = np.isin(labels, left_out)
        mean[is_left_out] = refit.held_out_mean[is_left_out]
        variance[is_left_out] = refit.held_out_variance[is_left_out]
    return replace(fit, held_out_mean=mean, held_out_variance=variance)


def _is_uncertain(task: Task, fit: ProcessFit) -> bool:
    if task.is_flat or not fit.learners:
        return False
    learner, n_rows = fit.learners[0], len(fit.held_out)
    n_draws = n_rows if task.groups is None else len(np.unique(task.groups))
    is_small = len(learner.rows) <= _MOST_LEARNT_ROWS and n_rows <= _MOST_ROWS
    return is_small and n_draws <= _ROWS_PER_PARAMETER * len(learner.parameters.widths)
