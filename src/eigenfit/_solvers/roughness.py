"""The test for a rough target: one with detail too fine for a random sample of rows to show."""

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends import CpuBackend
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.dataset import ArrayDataset, Dataset
from eigenfit._data.neighbors import N_PROBES, euclidean
from eigenfit._data.rows import Rows
from eigenfit._data.splits import Folds
from eigenfit._data.weights import capped, mean_square
from eigenfit._solvers.problem import Problem, Solution
from eigenfit.kernels._radial import finest_scale

MOST_COLUMNS = 32  # With more, no table is dense enough to hold such detail.
_N_PATCHES = 6
_FEWEST_ROWS = 40
#: A target is rough if a mean of neighbours leaves at most this share of a smooth fit's error.
ROUGH = 0.7
_THINNING = 8  # A pilot has at most one row in so many, which makes it that much less dense.


def rough_units(
    data: ArrayDataset, folds: Folds | None, error: float, *units: Array, Y: Array | None = None
) -> int | None:
    """In which of some units a mean of the nearest rows clearly beats this squared error, if any.

    Descent from a smooth start cannot find detail near the spacing of the rows, and few centres
    cannot hold it. A column whose unit is 0 does not count.
    """
    if data.n_columns > MOST_COLUMNS or data.n_rows < _FEWEST_ROWS:
        return None
    errors = [_neighbor_error(data, folds, data.Y if Y is None else Y, each) for each in units]
    return int(np.argmin(errors)) if min(errors) < ROUGH * error else None


def is_rough(data: ArrayDataset, folds: Folds | None, error: float, *units: Array) -> bool:
    return rough_units(data, folds, error, *units) is not None


def can_use_neighbors(data: Dataset) -> bool:
    """Whether the rows are so many and so narrow that the nearest-neighbour solver can pay."""
    is_dense = data.n_rows > thresholds.FEWEST_NEAREST_ROWS and data.n_columns <= MOST_COLUMNS
    return is_dense and isinstance(data, ArrayDataset)


def pilot_rows(data: ArrayDataset) -> Rows:
    """The sample on which a smooth fit stands in for one to all rows."""
    return data.sample(min(thresholds.HELD_OUT_ROWS, data.n_rows // _THINNING))


def neighbors_suffice(pilot_error: float, dense_error: float, thinned_error: float) -> bool:
    """Whether no other solver is worth trying, from three held-out errors on the pilot's rows.

    They are those of the pilot, of kriging from all rows, and of kriging from the pilot's rows. So
    the target must be very rough, and distant rows must add little to what near ones tell. They
    may add a little more where the near ones gain far more than that test asks.
    """
    margin = ROUGH**2 * pilot_error / max(dense_error, 1e-3 * pilot_error, 1e-300)
    return margin > 1 and thinned_error < 1.1 * margin**0.05 * pilot_error


def _neighbor_error(data: ArrayDataset, folds: Folds | None, Y: Array, units: Array) -> float:
    """The held-out squared error of the mean of the nearest few rows, on a sample of probes."""
    rows = data.rows()
    probes, hidden = data.order[-N_PROBES:], None
    if folds:
        split = folds.splits[-1]
        probes = data.order[split.test_counts(rows.ids[data.order]) > 0][-N_PROBES:]
        hidden = split.train_counts(rows.ids) == 0
    return _error_of_means(Y[_nearest(rows.X, probes, units, hidden)], Y[probes], rows.w[probes])


def shared_error(problem: Problem, solution: Solution) -> float:
    """The share of the held-out squared error that nearby rows' residuals would remove."""
    held, n_centers = solution.held_out, len(solution.fit.coef)
    probes, pool = held.rows[-2 * N_PROBES :], problem.data.spare(min(32 * n_centers, 2**17))
    pool = pool[~np.isin(pool.ids, probes.ids)]
    rows, n = Rows.join([probes, pool]), len(probes)
    if len(pool) < 4 * n_centers + N_PROBES or n < N_PROBES:
        return 0.0
    scales = finest_scale(problem.kernel, problem.data.n_columns)
    nearest = _nearest(rows.X, np.arange(n), scales, np.arange(len(rows)) < n)
    around = solution.fit.residuals(rows[nearest.ravel()], problem.backend)
    at_probes = held.residuals[-n:]
    left = _error_of_means(around.reshape(*nearest.shape, -1), at_probes, capped(probes.w))
    return 1 - left / (mean_square(at_probes, capped(probes.w)) or left or 1)


def _nearest(X: Array, probes: Array, units: Array, hidden: Array | None) -> Array:
    """The positions (n, 6) of other rows, from the nearest on."""
    distances = euclidean(X, units)

    def of_block(block: slice) -> Array:
        squares = distances(probes[block])
        if hidden is not None:
            squares[:, hidden] = np.inf
        nearest = np.argpartition(squares, 5)[:, :6]
        return np.take_along_axis(nearest, np.take_along_axis(squares, nearest, 1).argsort(1), 1)

    row_blocks = blocks(len(probes), max(4, 2**18 // len(X)))
    return np.vstack(CpuBackend().map(of_block, row_blocks, bytes_each=64 * len(X)))


def _error_of_means(around: Array, at_probes: Array, w: Array) -> float:
    """That of the mean of two or of six neighbours' values (n, 6, k), whichever is less."""
    means = np.array([around[:, :count].mean(axis=1) for count in (2, 6)])
    return float(np.average(((means - at_probes) ** 2).mean(axis=2), axis=1, weights=w).min())


def patches(data: ArrayDataset, units: Array, n: int) -> Array:
    """The positions of up to n rows in a few patches, each as dense as the whole table.

    They grow outwards, so any start of the result is made of such patches too.
    """
    squares = euclidean(data.rows().X, units)(anchors := data.order[:_N_PATCHES])
    positions = np.append(anchors, np.argsort(squares, axis=1)[:, :n].T)
    return positions[np.sort(np.unique(positions, return_index=True)[1])[:n]]
