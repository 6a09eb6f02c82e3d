"""Choosing centres."""

from dataclasses import dataclass, replace

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._common import Array
from eigenfit._data.dataset import ArrayDataset
from eigenfit._data.rows import Rows
from eigenfit._solvers.cholesky import solve_ridge
from eigenfit._solvers.pivoting import Pivoting
from eigenfit._solvers.problem import Problem

_POOL_PER_CENTER = 3
_PILOT_ROWS = 1000
_ASSIGNED_ROWS = 30_000  # whose nearest centres are found


@dataclass(frozen=True)
class Centers:
    points: Array
    shares: Array  # of all rows, that each one stands for
    rows: Rows | None = None  # where the points are training rows

    @staticmethod
    def given(points: Array, rows: Rows | None = None) -> "Centers":
        return Centers(points, np.full(len(points), 1 / len(points)), rows)


def sample_size(n_centers: int) -> int:
    """The rows that a fit with this many centres draws: a pool, and more to hold out."""
    return max(n_centers * _POOL_PER_CENTER, 4000) + thresholds.HELD_OUT_ROWS


def choose_centers(problem: Problem, count: int | Array, reg: float) -> Centers:
    """`count` of the training rows, or all of them if there are no more, or the given points."""
    if isinstance(count, np.ndarray):
        return Centers.given(count)
    spare = problem.data.n_rows - thresholds.HELD_OUT_ROWS
    size = sample_size(count) - thresholds.HELD_OUT_ROWS
    pool = problem.data.sample(min(size, spare) if spare > 1.5 * count else size)
    if count >= len(pool):
        return Centers.given(pool.X, pool)
    with problem.backend.progress.stage("Choosing centres", count):
        if count > thresholds.MOST_PIVOTED_CENTERS:
            return _where_needed(problem, pool, count, reg)
        rows = pool[_random_pivots(problem, pool, count)]
        return Centers.given(rows.X, rows)


def _where_needed(problem: Problem, pool: Rows, count: int, reg: float) -> Centers:
    """Draw rows with odds that grow with their error under a small first model.

    Centres then gather near class boundaries and sharp features, as support vectors do.
    """
    n_pilot = min(_PILOT_ROWS, len(pool) // 2)
    pilot_reg = max(reg * problem.data.n_rows, 0.01 * problem.kappa2) / n_pilot
    pilot = solve_ridge(problem, pool[:n_pilot], pilot_reg, "rough").fit
    pilot = replace(pilot, expansion=replace(pilot.expansion, dtype=problem.data.dtype))
    errors = (pilot.residuals(pool, problem.backend) ** 2).sum(axis=(1, 2))
    errors[:n_pilot] = errors[n_pilot:].mean() or 1.0
    odds = 0.3 + np.minimum(errors / errors.mean(), 10)
    keys = np.random.default_rng(problem.seed).exponential(size=len(pool)) / odds
    chosen = np.sort(np.argsort(keys)[:count])
    stands_for = 1 / -np.expm1(-odds[chosen] * keys[chosen].max())  # over the chance of a draw
    return Centers(pool.X[chosen], stands_for / stands_for.sum(), pool[chosen])


def _random_pivots(problem: Problem, pool: Rows, count: int) -> Array:
    """Once the kernel's rank is used up, the remaining places go to the first rows of the pool."""
    pivoting = Pivoting(problem, pool, count)
    while pivoting.grow():
        problem.backend.progress.reach(len(pivoting.chosen))
    return np.append(pivoting.chosen, np.delete(np.arange(len(pool)), pivoting.chosen))[:count]


def ridges_at_centers(problem: Problem, centers: Array, reg: float) -> Array:
    """The noise's variance (n_centers,) if each centre is observed in place of the rows near it.

    With all rows as centres that is exact. Otherwise a centre gets the total precision of the rows
    that are nearest to it in the kernel's metric. The variances that follow are approximate, but
    need no stored matrix, and grow away from the data as the exact ones do.
    """
    data, kernel, backend = problem.data, problem.kernel, problem.backend
    if isinstance(data, ArrayDataset) and np.array_equal(
        centers, data.rows(slice(len(centers) + 1)).X
    ):
        return reg * data.w.sum() / data.w
    rows = data.sample(_ASSIGNED_ROWS)
    tiles, halves = kernel._tiles(centers, backend, data.dtype), kernel._diagonal(centers) / 2

    def nearest(block: slice) -> Array:
        return (backend.to_numpy(tiles(rows.X[block])) - halves).argmax(axis=1)

    cells = np.concatenate(backend.map(nearest, tiles.row_blocks(len(rows))))
    shares = np.bincount(cells, rows.w / rows.w.sum(), len(centers))
    return reg / np.maximum(shares, 1e-6 * reg / halves.max() + 1e-300)
