"""When a Gaussian process takes the nearest-neighbour solver, and its fit by that solver."""

from dataclasses import replace
from typing import NamedTuple

from eigenfit import _thresholds as thresholds
from eigenfit._data.dataset import ArrayDataset
from eigenfit._data.rows import Rows
from eigenfit._inference.evidence import condition
from eigenfit._inference.neighborhoods import NeighborhoodLearner, held_out_error
from eigenfit._inference.process import Process
from eigenfit._inference.task import ProcessFit, Task
from eigenfit._solvers import roughness
from eigenfit._solvers.nearest.posterior import NearestPosterior
from eigenfit._solvers.nearest.solver import Nearest
from eigenfit._solvers.solver import Plan
from eigenfit.kernels._radial import finest_scale

NEAREST = Plan(Nearest(), "all")
# With so many rows for each centre, an error on training rows is within 4% of a held-out one.
_ROWS_PER_CENTER = 50


def fit_nearest(task: Task, neighborhoods: NeighborhoodLearner) -> ProcessFit:
    learner = neighborhoods.finish()
    process = learner.process
    fit = ProcessFit.of(process, Nearest.name, Nearest().condition(task.problem(process), NEAREST))
    return replace(fit, n_steps=learner.descent.n_steps, learner=learner)


class NearestTrial(NamedTuple):
    """What the nearest rows have shown under a kernel that is only roughly learnt."""

    task: Task
    neighborhoods: NeighborhoodLearner
    sample: Rows
    error: float  # on the sample, held out
    stands_alone: bool  # whether no other solver need be tried

    def finish(self) -> ProcessFit:
        return fit_nearest(self.task, self.neighborhoods)

    def is_outdone_by(self, fit: ProcessFit) -> bool:
        """Whether that fit has stopped gaining from more centres, and is the better already."""
        centers, sample = fit.posterior.centers, self.sample
        most = min(thresholds.FEW_CENTERS, self.task.data.n_rows / _ROWS_PER_CENTER)
        if centers is None or len(centers) >= most:
            return False
        return held_out_error(sample, fit.posterior.mean(sample.X, self.task.backend)) < self.error


def try_nearest(task: Task, coarse: Process, affords_exact: bool) -> NearestTrial | None:
    """None if a fit by nearest neighbours cannot be the best."""
    data = task.data
    assert isinstance(data, ArrayDataset)
    sample = roughness.pilot_rows(data)
    error = exact_error(task, coarse, task.in_units(sample))
    units = data.spread, finest_scale(coarse.kernel, data.n_columns)
    if affords_exact and not roughness.is_rough(data, task.folds, error, *units):
        return None
    neighborhoods = NeighborhoodLearner(task, coarse)
    dense_error, thinned_error = neighborhoods.errors(sample)
    stands_alone = roughness.neighbors_suffice(error, dense_error, thinned_error)
    if stands_alone or (dense_error < error and not affords_exact):
        return NearestTrial(task, neighborhoods, task.in_units(sample), dense_error, stands_alone)
    return None


def beats_centers(task: Task, nearest: ProcessFit, centers: ProcessFit) -> bool:
    """On the rows that the fit with centres has held out."""
    assert isinstance(nearest.posterior, NearestPosterior)
    rows = centers.held_out
    predicted = nearest.posterior.held_out(rows.ids, task.groups, task.backend)
    # The centres' fit went without all of these rows, which costs it a little.
    return held_out_error(rows, predicted) < 0.97 * held_out_error(rows, centers.held_out_scores)


def exact_error(task: Task, process: Process, rows: Rows) -> float:
    """The held-out squared error of an exact fit to these rows."""
    evidence = condition(process, rows, task.backend, None)
    return held_out_error(rows, evidence.held_out(task.groups_of(rows)).mean)
