"""Nearest-neighbour search, in the distance that a kernel measures."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy.spatial import KDTree

from eigenfit._backends import Backend
from eigenfit._backends.base import blocks, origin_of
from eigenfit._common import Array
from eigenfit._data import neighbors
from eigenfit._solvers.nearest.geometry import Metric

# A function from rows (n, 1) and candidates (n, count), as positions, to a mask of usable pairs.
Allowed = Callable[[Array, Array], Array]


class Search:
    """A k-d tree of the rows X. Without a `metric`, their distance is the Euclidean one."""

    def __init__(self, X: Array, metric: Metric | None) -> None:
        self._metric, self._origin = metric, origin_of(X)
        self._tree = KDTree(self._points(X), 24, compact_nodes=False, balanced_tree=False)
        self._smaller: tuple[Array, Search] | None = None  # of the early rows, and their positions

    @property
    def metric(self) -> Metric:
        assert self._metric
        return self._metric

    def _points(self, X: Array) -> Array:
        return self._metric.points(X, self._origin) if self._metric else X

    def distortion(self, metric: Metric) -> float:
        return self.metric.distortion(metric, self._tree.maxes - self._tree.mins)

    def nearest(self, X: Array, k: int) -> Array:
        """The positions (k, n) of the rows that are nearest to new ones."""
        return self._query(self._points(X), k)[1].T

    def distances(self, X: Array, k: int) -> Array:
        """From each new row to its k-th nearest."""
        return self._tree.query(self._points(X), [k])[0][:, 0]

    def _query(self, points: Array, k: int) -> tuple[Array, Array]:
        distances, indices = self._tree.query(points, min(k, self._tree.n))
        return distances.reshape(len(points), -1), indices.reshape(len(points), -1)

    def others(self, rows: Array, k: int, allowed: Allowed, backend: Backend) -> Array:
        """The positions (k, n) of the nearest allowed neighbours of rows in the tree, or -1.

        Near copies of a row are skipped, since they would drive the estimated noise to zero.
        """
        return self._others(rows, self._reach_of_copies(rows), k, allowed, backend)

    def earlier(self, rows: Array, k: int, ranks: Array, backend: Backend) -> Array:
        """As `others`, among those of lower rank. The ranks number all rows from 0."""
        return self._earlier(rows, self._reach_of_copies(rows), k, ranks, backend)

    def _earlier(
        self, rows: Array, copy_radii: Array, k: int, ranks: Array, backend: Backend
    ) -> Array:
        nearest = np.empty((k, len(rows)), np.intp)
        n_first = len(ranks) // 5
        # For early rows the search would skip too many later ones, so they get a smaller tree.
        early = (ranks[rows] < n_first) & (n_first > k)
        if early.any():
            first = np.flatnonzero(ranks < n_first)
            if not (self._smaller and np.array_equal(self._smaller[0], first)):
                self._smaller = first, Search(self._tree.data[first], None)
            near = self._smaller[1]._earlier(
                first.searchsorted(rows[early]), copy_radii[early], k, ranks[first], backend
            )
            nearest[:, early] = np.where(near < 0, -1, first[near])
        nearest[:, ~early] = self._others(
            rows[~early], copy_radii[~early], k, lambda i, j: ranks[i] > ranks[j], backend
        )
        return nearest

    def _others(
        self, rows: Array, copy_radii: Array, k: int, allowed: Allowed, backend: Backend
    ) -> Array:
        nearest = np.full((len(rows), k), -1)
        points = self._tree.data[rows]

        def look(count: int, pending: Array) -> Array:
            """Search `count` candidates, and return the rows that still have too few neighbours."""
            distances, near = self._query(points[pending], count)
            is_copy = (distances > 0) & (distances <= copy_radii[pending, None])
            usable = allowed(rows[pending, None], near) & ~is_copy
            slots = usable.cumsum(axis=1)
            row_index, candidate = np.nonzero(usable & (slots <= k))
            nearest[pending[row_index], slots[row_index, candidate] - 1] = near[
                row_index, candidate
            ]
            return pending[(slots[:, -1] < k) & (count < self._tree.n)]

        pending, count = np.arange(len(rows)), max(k + 4, 64)
        while len(pending):
            batches = [pending[block] for block in blocks(len(pending), 1 + 2**15 // count)]
            pending = np.concatenate(backend.map(partial(look, count), batches))
            count = 5 * count // 2
        return nearest.T

    def _reach_of_copies(self, rows: Array) -> Array:
        if self._gap is None:
            return np.zeros(len(rows))
        return 1.01 * neighbors.reach(self._shortest(rows), self._gap)  # with room for rounding

    @cached_property
    def _gap(self) -> float | None:
        if (m := self._tree.n) < neighbors.FEWEST_ROWS:
            return None
        return neighbors.gap_of_near_copies(self._shortest(neighbors.probes(m)))

    def _shortest(self, rows: Array) -> Array:
        return self._query(self._tree.data[rows], neighbors.N_NEAREST + 1)[0][:, 1:]
