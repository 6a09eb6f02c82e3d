"""A Gaussian process that predicts each row from the training rows nearest to it."""

from typing import Any

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends import CpuBackend
from eigenfit._backends.base import blocks, origin_of
from eigenfit._export.kernels import cartesian, kernel_row
from eigenfit._export.search import nearest
from eigenfit._export.tensor import in_blocks, row_by_row, shaped, tensor

#: So many rows share each call of an operator, and their matrices still fit in the cache.
_BLOCK_ROWS = 64
_PANEL_WIDTH = 10
_FARTHEST = 1e17  # As in `Metric.points`, squares stay finite.


def nearest_marginals(posterior: Any, X: Any) -> tuple[Any, Any]:
    """The means (n, k) without the trend, and the variances (n, 1) in units of the kernel."""
    places = posterior.places(CpuBackend())
    Z, metric, m = places.X.astype(np.float64), places.search.metric, len(posterior.centers)
    embedding, count, origin = metric.embedding, min(thresholds.NEIGHBORS, m), origin_of(Z)
    trend, root, d = posterior.trend, posterior.trend_root, embedding.n_columns
    terms = trend(Z) if places.knots is None else np.vstack([trend(Z[:m]), places.knot_terms])

    def marginals(x: Any) -> Any:
        rows = np.hstack([x, *[cartesian(x[:, pair]) for pair in embedding.spheres]])
        queries = np.clip((rows - embedding(origin)) / metric.scales, -_FARTHEST, _FARTHEST)
        queries = queries if metric.shear is None else queries @ metric.shear
        near = nearest(metric.points(Z, origin), queries, count)
        points = np.hstack([tensor(embedding(Z))[near], rows[:, None]]).transpose(2, 0, 1)
        weights, explained = _kriging(embedding.kernel, points, tensor(places.ridges)[near])
        variance = np.maximum(embedding.kernel._diagonal(np.zeros((1, d))) - explained, 0)
        if root.size:
            own = row_by_row(trend, x) if len(trend.columns) else trend(x)
            trend_errors = own @ root.T - (weights @ tensor(terms @ root.T)[near])[:, 0]
            variance = variance + (trend_errors * trend_errors).sum(axis=1, keepdims=True)
        if places.knots:
            covariance, which = np.pad(places.knots.covariance, (1, 0)), np.maximum(near - m + 1, 0)
            pairs = tensor(covariance.ravel())[which[:, :, None] * len(covariance) + which[:, None]]
            variance = variance + (weights @ pairs * weights).sum(axis=2)
        return np.hstack([(weights @ tensor(places.residuals)[near])[:, 0], variance])

    both = in_blocks(marginals, X, _BLOCK_ROWS)
    return both[:, :-1], both[:, -1:]


def _kriging(kernel: Any, points: Any, ridges: Any) -> tuple[Any, Any]:
    """The neighbours' weights (n, 1, count), and the variance (n, 1) that they explain.

    In `points` (d, n, count + 1), each row comes after its neighbours. ONNX has no solver, so this
    is a blocked Cholesky factorization ``Uᵀ U``, with each row's covariances as a last column.
    """
    d, count, panels = len(points), ridges.shape[1], []
    factor: Any = None
    for block in blocks(count, _PANEL_WIDTH):
        ridge = ridges[:, block]
        size, width = ridge.shape[1], count + 1 - block.start
        gaps = points[:, :, block, None] - points[:, :, None, block.start :]
        panel = kernel_row(kernel, np.zeros((1, d)), shaped(gaps, d, -1).T)
        panel = shaped(panel, -1, size, width)
        if factor is not None:  # It holds the earlier rows of U, from this block's columns on.
            panel = panel - _moved(factor[:, :, :size], 0, 2, 1) @ factor
        inverse = _inverse_factor(panel[:, :, :size], ridge)
        panels.append((inverse, rest := inverse @ panel[:, :, size:]))
        factor = rest if factor is None else np.hstack([factor[:, :, size:], rest])

    weights = -np.ones_like(factor[:, :1])  # It starts with the entry for the last column.
    for inverse, rest in reversed(panels):
        solved = -(weights @ _moved(rest, 0, 2, 1)) @ inverse
        weights = np.concatenate([solved, weights], axis=2)
    return weights[:, :, :count], (factor * factor).sum(axis=1)


def _inverse_factor(matrices: Any, ridges: Any) -> Any:
    """The inverses (n, b, b) of the lower Cholesky factors of matrices with ridges (n, b) added.

    The rows go on the last axis, which a runtime's loops run along.
    """
    size, ridges = ridges.shape[1], ridges.T
    identity, floors = np.eye(size)[:, :, None], ridges / 2
    system = matrices.transpose(1, 2, 0) + identity * ridges
    system, rows = np.hstack([system, np.zeros_like(system) + identity]), []
    for j in range(size):
        row = system[:1] / np.sqrt(np.maximum(system[:1, :1], floors[j]))
        rows.append(row[:, -size:])
        if j < size - 1:
            system = system[1:, 1:] - row[:, 1 : size - j].transpose(1, 0, 2) * row[:, 1:]
    return _moved(np.concatenate(rows), 2, 0, 1)


def _moved(matrices: Any, *axes: int) -> Any:
    """The transpose, reshaped so that older runtimes do not fuse it into a product in float64."""
    moved = matrices.transpose(*axes)
    return shaped(moved, -1, *moved.shape[1:])
