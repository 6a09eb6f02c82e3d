"""Nearest-neighbour search, in the distance that a kernel measures."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy.spatial import KDTree

from eigenfit._backends import Backend
from eigenfit._backends.base import blocks, origin_of
from eigenfit._common import Array
from eigenfit._data import neighbors

# A function from rows (n, 1) and candidates (n, count), as positions, to a mask of usable pairs.
Allowed = Callable[[Array, Array], Array]


class Search:
    """A k-d tree of the rows X, in units of `scales`."""

    def __init__(self, X: Array, scales: Array) -> None:
        self.scales, self._origin = scales, origin_of(X)
        self._tree = KDTree(self._scaled(X), 24, compact_nodes=False, balanced_tree=False)

    def _scaled(self, X: Array) -> Array:
        return np.clip((X - self._origin) / self.scales, -1e17, 1e17)  # Squares stay finite.

    def distortion(self, scales: Array) -> float:
        """The largest factor by which other scales stretch one column against another."""
        # A column that is far narrower than the others does not affect which rows are near.
        with np.errstate(invalid="ignore"):
            ratios = np.nan_to_num(self.scales / scales, nan=0.0)
        widths = self._tree.maxes - self._tree.mins
        matters = (widths > 1e-3 * widths.max()) | (widths * ratios > 1e-3 * max(widths * ratios))
        return float(ratios[matters].max() / ratios[matters].min()) if matters.any() else 1.0

    def nearest(self, X: Array, k: int) -> Array:
        """The positions (k, n) of the rows that are nearest to new ones."""
        return self._query(self._scaled(X), k)[1].T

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
            smaller = Search(self._tree.data[first], np.ones_like(self.scales))
            near = smaller._earlier(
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
