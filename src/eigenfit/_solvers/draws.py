"""Draws of a Gaussian process at many rows, in linear memory.

The rows are drawn in random order, from a coarse sample to ever finer ones. Each finer level is cut
into blocks of nearby rows, and a block is conditioned on the earlier rows around it and on the very
first ones. This is Vecchia's approximation, by blocks.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial import KDTree

from eigenfit._common import Array
from eigenfit._solvers.nearest.geometry import Metric
from eigenfit.kernels import Kernel

#: Up to so many rows are drawn exactly, from their whole covariance.
MOST_DENSE_ROWS = 2000
_FIRST_ROWS, _GROWTH, _BLOCK_ROWS = 500, 4, 160
_N_NEAREST, _N_DISTANT, _MOST_GIVEN = 32, 48, 400
_MOST_DIMENSIONS = 6  # in which a tree finds neighbours quickly
_JITTERS = 10.0 ** np.arange(-12, 1, 1.5)  # as shares of the largest variance


def draw(covariance: Callable[[Any], Array], X: Any, kernel: Kernel, normals: Array) -> Array:
    """Draws (n, k, n_samples) with the mean 0, from standard normal numbers of that shape.

    `covariance` maps some of the rows X to a matrix, or to one for each of the k functions along
    the last axis. The `kernel` says which rows are near.
    """
    if X.shape[0] <= MOST_DENSE_ROWS:
        values, vectors = np.linalg.eigh(np.atleast_3d(covariance(X)).T)  # It may be singular.
        roots = vectors * np.sqrt(np.maximum(values, 0))[:, None]
        return (roots @ normals.swapaxes(0, 1)).swapaxes(0, 1)
    draws = np.empty_like(normals)
    for given, block in _blocks(_points(kernel, X)):
        matrices = np.atleast_3d(covariance(X[np.append(given, block)])).T
        for j, matrix in enumerate(matrices):
            functions = slice(None) if len(matrices) == 1 else slice(j, j + 1)
            draws[block, functions] = _conditional(
                matrix, draws[given, functions], normals[block, functions]
            )
    return draws


def _conditional(matrix: Array, given: Array, normals: Array) -> Array:
    """Draws at the last rows of a covariance matrix, from those at its first rows.

    The given values come from other blocks, and fit this matrix only approximately. A smooth kernel
    would magnify that, so the jitter grows until they are plausible.
    """
    n, size = len(given), max(matrix.diagonal().max(), 1e-300)
    columns, given = normals.reshape(len(normals), -1), given.reshape(n, normals[0].size)
    for jitter in _JITTERS:
        with suppress(np.linalg.LinAlgError):
            factor = cholesky(matrix + jitter * size * np.eye(len(matrix)), True)
            whitened = solve_triangular(factor[:n, :n], given, lower=True) if n else given
            if (whitened**2).sum() <= 2 * whitened.size or jitter == _JITTERS[-1]:
                return (factor[n:] @ np.vstack([whitened, columns])).reshape(normals.shape)
    return 0 * normals  # The matrix is nothing but rounding.


def _points(kernel: Kernel, X: Any) -> Array:
    """Few coordinates, in which rows are near if the kernel finds them alike."""
    if not sparse.issparse(X):
        metric = Metric.of(kernel, X.shape[1])
        if np.isfinite(metric.scales).any():
            X = metric.points(X, X[0])
        else:
            X = (X - X[0]) / np.where((spread := X.std(axis=0)) > 0, spread, 1)
        if X.shape[1] <= _MOST_DIMENSIONS:
            return X
    return X @ np.random.default_rng(0).normal(size=(X.shape[1], _MOST_DIMENSIONS))


def _blocks(points: Array) -> Iterator[tuple[Array, Array]]:
    """The positions of each block's given rows and of its own, in the order of drawing."""
    order = np.random.default_rng(0).permutation(len(points))
    points, is_drawn = points[order], np.arange(len(points)) < _FIRST_ROWS
    yield order[:0], order[:_FIRST_ROWS]
    start = _FIRST_ROWS
    while start < len(points):
        stop = min(_GROWTH * start, len(points))
        tree, earlier = KDTree(points[:stop]), KDTree(points[:start])
        for block in _split(points, np.arange(start, stop)):
            # The second search serves a block whose rows are close copies of one another.
            searches = tree.query(points[block], _N_NEAREST), earlier.query(points[block], 4)
            distances, near = (np.hstack(each).ravel() for each in zip(*searches, strict=True))
            near = near[np.argsort(distances)]
            near = near[is_drawn[near]]
            near = near[np.sort(np.unique(near, return_index=True)[1])[:_MOST_GIVEN]]
            yield order[np.union1d(np.arange(_N_DISTANT), near)], order[block]
            is_drawn[block] = True
        start = stop


def _split(points: Array, rows: Array) -> list[Array]:
    if len(rows) <= _BLOCK_ROWS:
        return [rows]
    rows = rows[np.argsort(points[rows, np.ptp(points[rows], axis=0).argmax()], kind="stable")]
    return [block for half in np.array_split(rows, 2) for block in _split(points, half)]
