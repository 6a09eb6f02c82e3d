"""Errors of fitted functions on the rows that a split holds out."""

from dataclasses import replace
from functools import partial

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends import Backend
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.dataset import ArrayDataset
from eigenfit._data.rows import Rows
from eigenfit._data.splits import Folds, Split
from eigenfit._solvers.problem import Curve, Fit, HeldOut, LeastSquares, Problem


class Validation:
    """Collects the squared errors of some candidates, split by split.

    It also keeps their residuals on a capped number of rows, so that the winner needs no refit.
    """

    def __init__(self, problem: LeastSquares, n_candidates: int) -> None:
        self._problem = problem
        data = problem.data
        self._errors = np.zeros((n_candidates, data.n_targets))
        self._weights = np.zeros((n_candidates, 1))
        capacity = int(np.clip(2**24 // self._errors.size, 200, 2 * thresholds.HELD_OUT_ROWS))
        n_splits = len(problem.folds.splits) if problem.folds else 1
        self._rows_per_split = 1 + (capacity if data.n_rows <= capacity else capacity // n_splits)
        self._kept: list[tuple[Rows, Array]] = []
        self._split: Split | None = None

    def add(self, split: Split, fit: Fit, candidates: slice = slice(None)) -> None:
        """Score the functions fitted on one split's training rows."""
        data, backend = self._problem.data, self._problem.backend
        if split is not self._split:
            self._split = split
            rows = self.kept_rows(split)
            self._kept.append((rows, np.zeros((len(rows), *self._errors.shape))))
        rows, residuals = self._kept[-1]
        if len(rows):
            residuals[:, candidates] = fit.residuals(rows, backend)
        totals: tuple[Array, float] | None
        keeps_all_rows = isinstance(data, ArrayDataset) and len(rows) < self._rows_per_split
        if keeps_all_rows:
            totals = np.tensordot(rows.w, residuals[:, candidates] ** 2, 1), rows.w.sum()
        else:
            totals = data.reduce(partial(_squared_errors, fit, split), backend)
        if totals is not None:
            squared_errors, weight = totals
            self._errors[candidates] += squared_errors
            self._weights[candidates] += weight

    def kept_rows(self, split: Split) -> Rows:
        """This split's share of the rows whose residuals are kept."""
        return self._problem.data.sample_held_out(
            split, self._rows_per_split, self._problem.backend
        )

    @property
    def errors(self) -> Array:
        """The weighted mean squared error (n_candidates, k)."""
        if not self._weights.all():
            raise ValueError("cv holds out no row of positive weight. Check its splits.")
        return self._errors / self._weights

    def held_out(self, best: Array | int = 0) -> HeldOut:
        """The residuals of the best candidate of each target."""
        targets = np.arange(self._errors.shape[1])
        chosen = [residuals[:, best, targets] for _, residuals in self._kept]
        return HeldOut(Rows.join([rows for rows, _ in self._kept]), np.concatenate(chosen))


def with_hold_out(problem: Problem, wanted: int = 0) -> Problem:
    """The problem with a single random split, unless it has folds of its own.

    The split holds out at least the `wanted` rows, but never more than a fifth.
    """
    if problem.folds:
        return problem
    m = problem.data.n_rows
    enough = np.clip(m // 20, thresholds.HELD_OUT_ROWS, 10 * thresholds.HELD_OUT_ROWS)
    size = int(np.clip(m // 5, 1, max(enough, wanted)))
    return replace(problem, folds=Folds([problem.data.hold_out(size)]))


def held_out_curve(problem: Problem, regs: Array, errors: Array) -> Curve:
    """The curve of held-out errors. Iterative solvers leave the degrees of freedom unknown."""
    unknown = np.full(len(regs), np.nan)
    return Curve(regs, pooled(errors, per_target=False), unknown, problem.data.n_distinct)


def pooled(errors: Array, per_target: bool) -> Array:
    """Scores from errors (n_regs, k)."""
    return errors if per_target else errors.mean(axis=1, keepdims=True)


def require_training_rows(count: float) -> None:
    if not count > 0:
        raise ValueError(
            "A split of cv leaves no training row of positive weight. Use fewer folds, or more "
            "rows or groups."
        )


def _squared_errors(
    fit: Fit, split: Split, rows: Rows, backend: Backend
) -> tuple[Array, float] | None:
    rows = split.test(rows)
    if not len(rows):
        return None
    batches = [rows[block] for block in blocks(len(rows), 1 + 2**22 // fit.coef.shape[1])]
    errors = [np.tensordot(batch.w, fit.residuals(batch, backend) ** 2, 1) for batch in batches]
    return np.sum(errors, axis=0), rows.w.sum()
