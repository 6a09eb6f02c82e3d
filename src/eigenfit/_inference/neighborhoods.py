"""Learning from neighbourhoods at the rows' full density, for the nearest-neighbour solver."""

from dataclasses import replace

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends import CpuBackend
from eigenfit._common import Array
from eigenfit._data.dataset import ArrayDataset
from eigenfit._data.rows import Rows
from eigenfit._data.weights import capped, mean_square
from eigenfit._inference.evidence import condition
from eigenfit._inference.learner import Learner
from eigenfit._inference.long_range import with_long_range
from eigenfit._inference.process import Process
from eigenfit._inference.starts import (
    FINEST_START,
    FIRST_ROWS,
    given_kernel,
    learn,
    with_other_smoothness,
)
from eigenfit._inference.task import Task
from eigenfit._solvers.nearest.geometry import Metric
from eigenfit._solvers.nearest.posterior import NearestPosterior
from eigenfit._solvers.nearest.search import Search
from eigenfit._solvers.nearest.solver import condition_on_neighbors
from eigenfit._solvers.nearest.vecchia import Neighborhoods, sample_neighborhoods
from eigenfit.kernels._base import varying_leaves

_MOST_DISTORTION = 1.5  # of the scales against those that chose the neighbours
_MOST_SEARCHES = 3
_TRIAL_ROWS = 400  # neighbourhoods at all scales, on which kernels for a long range are tried
_MOST_LOSS_PER_ROW = 0.01  # of log evidence at the rows' full density, for a long range's sake


def coarse_learner(task: Task) -> Learner:
    """The first candidate, learnt exactly from a few rows."""
    few, host = task.sample[:FIRST_ROWS], CpuBackend(task.backend.n_jobs)
    return learn(task.candidates[:1], task.learns_noise, few, task.data.spread, host)[0]


def held_out_error(rows: Rows, predicted: Array) -> float:
    return mean_square(rows.Y - predicted, capped(rows.w))


def _spacing(rows: Neighborhoods, metric: Metric, which: int) -> float:
    """The distance to that neighbour, for a typical row."""
    others = rows.among.X[rows.near[min(which, len(rows.near) - 1)]]
    gaps = metric.points(rows.X, rows.X[0]) - metric.points(others, rows.X[0])
    return float(np.median(np.linalg.norm(gaps, axis=1)))


class NeighborhoodLearner:
    """It starts with a rough kernel, by which the route can be judged before `finish`.

    Parameters
    ----------
    coarse : Process
        That of `coarse_learner`. Its scales choose the first neighbours.
    """

    def __init__(self, task: Task, coarse: Process) -> None:
        assert isinstance(task.data, ArrayDataset)
        self._task, self._coarse, self._host = task, coarse, CpuBackend(task.backend.n_jobs)
        self._rows, self._order = task.in_units(task.data.rows()), task.data.order
        self._search = Search(self._rows.X, self._metric(coarse))
        # A kernel that cannot fit all scales predicts best if it fits the finest.
        self._at_all_scales = len(varying_leaves(coarse.kernel)) > 1
        self._learner = self._learn_roughly()

    def _metric(self, process: Process) -> Metric:
        return Metric.of(process.kernel, self._rows.X.shape[1])

    def _neighborhoods(self, n: int, at_all_scales: bool) -> Neighborhoods:
        arguments = self._coarse.trend, self._search, n, self._task.seed, self._host
        rows = sample_neighborhoods(self._rows, self._order, *arguments, at_all_scales)[0]
        # On a map, fewer neighbours halve a trial's work. In more columns they hide fine scales.
        is_trial = n < thresholds.MOST_LEARNING_ROWS and rows.X.shape[1] <= 3
        return replace(rows, near=rows.near[: thresholds.NEIGHBORS // 3]) if is_trial else rows

    def _learn_roughly(self) -> Learner:
        task, scales = self._task, self._search.metric.column_scales
        rows = self._neighborhoods(thresholds.MOST_LEARNING_ROWS // 3, self._at_all_scales)
        # Starts keep the proportions of the scales, and reach down to the spacing of the rows.
        widest = np.max(task.data.spread / scales)
        units = np.where(np.isfinite(scales), scales, 0) * widest
        reach = _spacing(rows, self._search.metric, -1)
        finest = min(np.log(max(reach / (widest or 1), 1e-12) / 2), FINEST_START)
        return learn(task.candidates, task.learns_noise, rows, units, self._host, finest)[0]

    def errors(self, sample: Rows) -> tuple[float, float]:
        """The sample's held-out error with neighbours from all rows, and from the sample alone.

        The second is that of the coarse or the fine process, whichever suits so few rows better.
        """
        task, sample = self._task, self._task.in_units(sample)
        problem = replace(task.problem(self._learner.process), backend=self._host)
        dense = condition_on_neighbors(problem, self._search, thresholds.COARSE_ROWS)[0]
        positions, groups = np.arange(len(sample)), task.groups_of(sample)

        def thinned_error(process: Process) -> float:
            exact = condition(process, sample[: thresholds.COARSE_ROWS], self._host, None).fit
            trend = exact.whole_trend()[1], np.zeros((1, len(dense.trend_coef)))
            kriging = NearestPosterior.of(
                process.kernel, process.trend, process.noise, sample, *trend
            )
            return held_out_error(sample, kriging.held_out(positions, groups, self._host))

        return (
            held_out_error(sample, dense.held_out(sample.ids, task.groups, self._host)),
            min(thinned_error(self._coarse), thinned_error(self._learner.process)),
        )

    def finish(self) -> Learner:
        """Add a long range to "auto" if the rows show one, and learn from more neighbourhoods."""
        learner, n = self._learner, thresholds.MOST_LEARNING_ROWS
        if not len(learner.parameters.widths):
            return learner
        if len(candidates := self._task.candidates) > 1:
            distortion = 1.0
            for _ in range(_MOST_SEARCHES - 1):
                if (change := self._search_anew(learner)) > 1:
                    self._descend(learner, n // 3)
                    distortion *= change
            if distortion > _MOST_DISTORTION**3:  # Other neighbours had chosen the smoothness.
                learner = with_other_smoothness(learner, candidates)[0]
            learner = self._with_long_range(learner)
        for turn in range(_MOST_SEARCHES):
            if self._search_anew(learner) > 1 or not turn:
                self._descend(learner, n)
        return learner

    def _search_anew(self, learner: Learner) -> float:
        """If the scales have changed much since they chose the neighbours: how much, or else 1."""
        metric = self._metric(learner.process)
        if (distortion := self._search.distortion(metric)) <= _MOST_DISTORTION:
            return 1.0
        self._search = Search(self._rows.X, metric)
        return distortion

    def _descend(self, learner: Learner, n: int) -> None:
        rows = self._neighborhoods(n, self._at_all_scales)
        learner.use_rows(np.arange(len(rows)), rows)
        learner.descend(40)

    def _with_long_range(self, single: Learner) -> Learner:
        """With a second term, or else with one that suits all scales, unless close rows lose."""
        task, dense, wide = self._task, single.rows, single.restarted(single.descent)
        assert isinstance(dense, Neighborhoods)
        rows = self._neighborhoods(len(dense), True)
        wide.use_rows(np.arange(len(rows))[:_TRIAL_ROWS], rows)
        wide = with_other_smoothness(wide.descend(40), task.candidates)[0]
        spacing = _spacing(dense, self._metric(wide.process), 3)
        both = with_long_range(wide, given_kernel(single), task.data.spread, spacing)
        for rival in filter(None, [both, wide]):
            if len(rival.active) < len(rows):
                rival.use_rows(np.arange(len(rows)))
                rival.descend(40)
            check = rival.restarted(rival.descent)
            check.use_rows(single.active, dense)
            loss = check.objective(rival.descent.point)[0] - single.descent.value
            if loss < _MOST_LOSS_PER_ROW * len(dense):
                self._at_all_scales = True
                return rival
        return single
