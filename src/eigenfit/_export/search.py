"""An exact nearest-neighbour search in a graph, among the few cells of points that can hold any."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from eigenfit._common import Array
from eigenfit._export.tensor import row_by_row, shaped, smallest, tensor

_FAR = 1e30  # A point this far away fills up a cell, and is nobody's neighbour.
_ROUNDING = 1e-9
_FEWEST_CELL_POINTS = 32


def nearest(points: Array, queries: Any, count: int) -> Any:
    """The positions (n, count) of the points (m, d) that are nearest to each query (n, d).

    By the triangle inequality, the neighbours of any cell's centre bound how far those of a query
    can be. A cell that lies wholly beyond that bound is skipped.
    """
    # A query looks at all centres and at the points of about ten cells, so this balances the two.
    size = max(int(np.sqrt(len(points)) / 4), _FEWEST_CELL_POINTS)
    cells = _cells(points, np.arange(len(points)), size)
    centers = np.array([points[cell].mean(axis=0) for cell in cells])
    radii = np.array(
        [np.linalg.norm(points[c] - x, axis=1).max() for c, x in zip(cells, centers, strict=True)]
    )
    reaches = KDTree(points).query(centers, [count])[0][:, 0]
    positions = np.array([np.pad(c, (0, size - len(c)), constant_values=-1) for c in cells])
    members = np.where(positions[..., None] < 0, _FAR, points[positions]).transpose(0, 2, 1)
    ones = np.ones((1, points.shape[1]))

    def search(query: Any) -> Any:
        gaps = centers.T - query.T
        distances = np.sqrt(ones @ (gaps * gaps))[0]
        bound = (distances + reaches).min(axis=0, keepdims=True) * (1 + _ROUNDING)
        chosen = np.flatnonzero(distances <= bound + radii * (1 + _ROUNDING))
        gaps = tensor(members)[chosen] - query.T
        near = smallest(shaped((gaps * gaps).sum(axis=1), 1, -1), count)
        return shaped(tensor(positions.astype(np.int32))[chosen], -1)[near]

    return row_by_row(search, queries).astype(np.int64)


def _cells(points: Array, positions: Array, size: int) -> list[Array]:
    """The leaves of a k-d tree. All but the last have exactly `size` positions."""
    if len(positions) <= size:
        return [positions]
    own = points[positions]
    n_lower = size * (-(-len(positions) // size) // 2)
    order = np.argpartition(own[:, np.ptp(own, axis=0).argmax()], n_lower)
    halves = np.split(positions[order], [n_lower])
    return [cell for half in halves for cell in _cells(points, half, size)]
