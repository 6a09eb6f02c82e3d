"""Exact ridge regression by one Cholesky factor for each reg, at a tenth of the cost of eigh."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._common import Array
from eigenfit._data.rows import Rows, Summary
from eigenfit._data.weights import mean_square
from eigenfit._solvers.conjugate_gradients import conjugate_gradients, dots
from eigenfit._solvers.factor import Factor, NotDefinite
from eigenfit._solvers.line_search import descend
from eigenfit._solvers.low_rank_factor import LowRankFactor, RankTooHigh
from eigenfit._solvers.problem import (
    Curve,
    Expansion,
    Fit,
    HeldOut,
    Problem,
    Solution,
)
from eigenfit._solvers.trend import Trend, TrendElimination
from eigenfit._solvers.validation import Validation, require_training_rows

# Limits on alpha = m reg, relative to the kernel's size: for scores from a float32 factor, for
# such a factor as a preconditioner, and for any factor.
_SMALLEST_SINGLE_ALPHA = 2e-3
SMALLEST_REFINED_ALPHA = 2e-4
SMALLEST_ALPHA = 1e-9
# The mean leverage that a low-rank factor may leave out, with and without refinement.
_REFINED_TOLERANCE = 0.02
_ROUGH_TOLERANCE = 0.01
# With fewer rows for each column of such a factor, a full one is about as fast. Refinement adds
# to the cost of the first, and a score's inverse to that of the second.
_REFINED_ROWS_PER_RANK, _ROUGH_ROWS_PER_RANK = 6, 3.5
# The relative residual at which refinement stops. It bounds the error of the fitted values.
_RESIDUAL = 1e-9


class Ridge:
    """The solution of ``(K + reg / p) c + b = Y`` with ``sum(c) = 0``, and its factor.

    Parameters
    ----------
    factor : {"double", "single", "low_rank"}
        "single" factorizes in float32, in half the time and memory.
    refined : bool, default=False
        Whether to iterate from a cheap factor to the coefficients that "double" gives.
    """

    def __init__(
        self, problem: Problem, rows: Rows, reg: float, factor: str, refined: bool = False
    ) -> None:
        self._problem, self._rows, self._backend = problem, rows, problem.backend
        expansion = Expansion(problem.kernel, rows.X)
        self._ridge = np.minimum(reg * rows.w.sum() / rows.w, 1e30 * problem.kappa2)
        self._factor: Factor | LowRankFactor
        if factor == "low_rank":
            tolerance = _REFINED_TOLERANCE if refined else _ROUGH_TOLERANCE
            most = int(len(rows) / (_REFINED_ROWS_PER_RANK if refined else _ROUGH_ROWS_PER_RANK))
            self._factor = LowRankFactor(problem, rows, self._ridge, tolerance, most)
        else:
            dtype = np.float64 if factor == "double" else np.float32
            tiles = problem.kernel._tiles(rows.X, self._backend, dtype)
            self._factor = Factor(tiles, rows.X, self._ridge)
        mean = Summary.of(rows.Y, rows.w).mean * problem.intercept
        terms = Trend.constant(problem.intercept)(rows.X)
        right = np.hstack([rows.Y - mean, terms])
        solved = self._refine(expansion, right) if refined else self._factor.solve(right)
        solved, solved_terms = np.hsplit(solved, [len(mean)])
        self._elimination = TrendElimination(terms, solved_terms)
        coef, offset = self._elimination.project(solved)
        self.fit = Fit(expansion, coef, mean + offset.sum(axis=0))

    def leave_one_out(self, n: int) -> tuple[HeldOut, float]:
        """Residuals of the last n rows, and the degrees of freedom that their leverages imply."""
        last = slice(-min(n, len(self._rows)), None)
        diagonal = self._factor.inverse_diagonal(last)
        diagonal -= (self._elimination.directions[last] ** 2).sum(axis=1)
        leverage = 1 - self._ridge[last] * diagonal
        residuals = self.fit.coef[last] / np.where(diagonal > 0, diagonal, np.inf)[:, None]
        dimension = len(self._rows) * leverage.mean() - self._problem.intercept
        return HeldOut(self._rows[last], residuals), max(dimension, 0.0)

    def _refine(self, expansion: Expansion, right: Array) -> Array:
        tiles = expansion.tiles(self._backend)

        def apply(V: Array) -> Array:
            return tiles.times_symmetric(self._rows.X, V) + self._ridge[:, None] * V

        goal = _RESIDUAL**2 * dots(right, right)
        steps = conjugate_gradients(apply, self._factor.solve, np.zeros_like(right), right)
        for solution, residual, _ in islice(steps, 40):
            if (dots(residual, residual) <= goal).all():
                return solution
        raise NotDefinite


def solve_ridge(
    problem: Problem, rows: Rows, reg: float, accuracy: str, dimension: float = np.inf
) -> Ridge:
    """Solve by the cheapest factor that gives the accuracy.

    `accuracy` is "exact" for exact coefficients and leverages, "coefficients" for exact
    coefficients alone, or "rough". `dimension` is a low guess at the fit's degrees of freedom.
    """
    m, d, k = len(rows), rows.X.shape[1], rows.Y.shape[1]
    alpha = reg * m / problem.kappa2
    shortcuts = []
    if problem.kernel._definite and 1e-10 < problem.kappa2 < 1e6 and alpha < 1e6:
        rough = accuracy == "rough"
        # Each step of refinement evaluates the kernel anew, which must be cheap beside the factor.
        refines = accuracy != "exact" and m > thresholds.REFINED_ROWS + 100 * (d + k)
        # On few rows even an attempt that is given up would show in the time.
        has_many_rows = (
            m > thresholds.REFINED_ROWS if rough else refines and m > thresholds.LOW_RANK_ROWS
        )
        if has_many_rows and dimension < m / (6 if rough else 16):
            shortcuts.append(("low_rank", not rough))
        if rough and alpha >= _SMALLEST_SINGLE_ALPHA:
            shortcuts.append(("single", False))
        elif refines and alpha >= SMALLEST_REFINED_ALPHA:
            shortcuts.append(("single", True))
    for factor, refined in shortcuts:
        with suppress(NotDefinite, RankTooHigh):
            return Ridge(problem, rows, reg, factor, refined)
    return Ridge(problem, rows, reg, "double")


@dataclass(frozen=True)
class Trial:
    """The held-out score of one reg."""

    reg: float
    score: float
    dimension: float
    held_out: HeldOut
    fit: Fit | None = None


def try_reg(
    problem: Problem,
    reg: float,
    accuracy: str,
    n_held_out: int | None = None,
    dimension: float = np.inf,
) -> Trial:
    """Score a reg by the problem's folds or, with none, by leave-one-out."""
    # The rows are shuffled, so the last ones are a fair sample.
    rows = problem.array.rows(problem.array.order)
    if problem.selection == "loo":
        ridge = solve_ridge(problem, rows, reg, accuracy, dimension)
        held_out, dimension = ridge.leave_one_out(n_held_out or len(rows))
        score = mean_square(held_out.residuals, held_out.rows.w)
        return Trial(reg, score, dimension, held_out, ridge.fit)
    assert problem.folds is not None
    validation = Validation(problem, 1)
    dimensions = []
    for split in problem.folds.splits:
        train = split.train(rows)
        require_training_rows(len(train))
        ridge = solve_ridge(
            problem, train, reg, accuracy.replace("exact", "coefficients"), dimension
        )
        validation.add(split, ridge.fit)
        dimensions.append(ridge.leave_one_out(256)[1])
        del ridge  # Free it before the next factor is made.
    return Trial(reg, validation.errors.mean(), max(dimensions), validation.held_out())


def search_reg(
    problem: Problem,
    guess: float,
    accuracy: str,
    ratio: float,
    dimension: float = np.inf,
    curvature: float = 0.0,
) -> list[Trial]:
    """Try the problem's regs or, with none, walk downhill from a guess in steps of `ratio`.

    `curvature` is as in `descend`.
    """
    # Only samples are small enough for several factors at once.
    apply: Any = problem.backend.map if accuracy == "rough" else map
    if problem.regs is not None:
        return list(
            apply(partial(try_reg, problem, accuracy=accuracy, dimension=dimension), problem.regs)
        )
    unit = problem.kappa2 / problem.data.n_distinct
    trials: dict[int, Trial] = {}

    def score(step: int) -> float:
        try:
            trials[step] = try_reg(problem, unit * ratio**step, accuracy, dimension=dimension)
        except NotDefinite:
            if step == start:
                raise
            return np.inf
        return trials[step].score

    limits = np.log([guess / unit, SMALLEST_ALPHA, 100 * problem.data.n_distinct]) / np.log(ratio)
    start, low, high = limits.round().astype(int).tolist()
    if curvature:  # The two steps around the guess are then mostly enough.
        start = int(np.ceil(limits[0]))
    start = min(max(start, low), high)
    descend(score, start, low, high, curvature, apply)
    return [trials[step] for step in sorted(trials, reverse=True)]


def curve_of(trials: list[Trial], n_samples: int) -> Curve:
    regs, scores, dimensions = np.array([(t.reg, t.score, t.dimension) for t in trials]).T
    return Curve(regs, scores[:, None], dimensions, n_samples)


def solve_cholesky(
    problem: Problem, guess: float, sampled_curve: Curve | None, exact: bool
) -> Solution:
    """Fit on all rows.

    Parameters
    ----------
    sampled_curve : Curve or None
        A search on a sample whose choice of reg is accepted, so that one factor is enough.
    exact : bool
        Whether scores must cover every row. Otherwise a single reg is scored on a sample.
    """
    table, regs = problem.array, problem.regs
    dimension = 0.0
    if sampled_curve is not None:
        regs = sampled_curve.regs[sampled_curve.best]
        dimension = sampled_curve.dimensions[sampled_curve.best[0]]
    if regs is not None and len(regs) == 1 and not exact:
        trials = [try_reg(problem, regs[0], "coefficients", thresholds.HELD_OUT_ROWS, dimension)]
    else:
        trials = search_reg(problem, guess, "exact", ratio=2)
    curve = curve_of(trials, table.n_distinct)
    best = trials[curve.best[0]]
    rows = table.rows(table.order)
    fit = best.fit or solve_ridge(problem, rows, best.reg, "coefficients", best.dimension).fit
    unshuffled = fit.coef[np.argsort(table.order)]
    fit = Fit(Expansion(problem.kernel, table.rows().X), unshuffled, fit.intercept)
    return Solution(fit, sampled_curve or curve, best.held_out)
