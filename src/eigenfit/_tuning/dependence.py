"""A check for serially dependent rows, which make leave-one-out errors too optimistic."""

from dataclasses import replace
from itertools import product

import numpy as np

from eigenfit._data.dataset import ArrayDataset
from eigenfit._data.splits import Folds, ListedSplit
from eigenfit._solvers.cholesky import SMALLEST_ALPHA, try_reg
from eigenfit._solvers.problem import Problem
from eigenfit.kernels._radial import widened

_ROWS = 400
_STRETCHES = 8


def leans_on_neighbours(problem: Problem, reg: float) -> bool:
    """Whether the fit all but interpolates, yet fails on stretches of rows that are held out.

    That is the mark of a time series or of repeated measurements, in their natural order.
    """
    rows = problem.array.rows(slice(_ROWS))
    n = len(rows)
    if n < 5 * _STRETCHES or not problem.kernel._definite:
        return False
    spread = rows.X.std(axis=0)
    scaled = rows.X[:, spread > 0] / spread[spread > 0]
    steps = (np.diff(scaled, axis=0) ** 2).sum(axis=1)
    if not np.median(steps) < 0.1 * scaled.shape[1]:  # shuffled rows give 2 for each column
        return False
    if not (variance := problem.data.targets.variance.mean()):
        return False
    reg = max(reg * problem.data.n_distinct, 10 * SMALLEST_ALPHA * problem.kappa2) / n
    subproblem = replace(problem, data=ArrayDataset.of(rows), selection="loo", folds=None)
    leave_one_out = try_reg(subproblem, reg, "exact")
    if leave_one_out.dimension < n / 4 and leave_one_out.score > 1e-3 * variance:
        return False
    inner = Folds([ListedSplit(ids) for ids in np.array_split(rows.ids, _STRETCHES)[1:-1]])
    subproblem = replace(subproblem, selection="cv", folds=inner)
    blocked_score = try_reg(subproblem, reg, "exact").score
    if blocked_score < max(6 * leave_one_out.score, 0.15 * variance):
        return False
    # A target with real fine detail also fails in a gap, but then no smoother fit does better.
    for widening, alpha in product((4, 16), (0.01, 0.3)):
        smoother = replace(subproblem, kernel=widened(problem.kernel, widening))
        if try_reg(smoother, alpha * problem.kappa2 / n, "rough").score < 0.8 * blocked_score:
            return True
    return False
