"""The nearest rows, in the distance that a kernel measures."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy.spatial import KDTree

from eigenfit._backends import Backend
from eigenfit._backends.base import blocks, origin_of
from eigenfit._common import Array
from eigenfit._data import neighbors

# From rows (n, 1) and candidates (n, count), both as positions, to the pairs that may be used.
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
        # A column that is far narrower than the others has no say in which rows are near.
        with np.errstate(invalid="ignore"):
            ratios = np.nan_to_num(self.scales / scales, nan=0.0)
        widths = self._tree.maxes - self._tree.mins
        matters = (widths > 1e-3 * widths.max()) | (widths * ratios > 1e-3 * max(widths * ratios))
        return float(ratios[matters].max() / ratios[matters].min()) if matters.any() else 1.0

    def nearest(self, X: Array, k: int) -> Array:
        """The positions (k, n) of the rows that are nearest to new ones."""
        return self._query(self._scaled(X), k)[1].T

    def _query(self, points: Array, k: int) -> tuple[Array, Array]:
        found = self._tree.query(points, min(k, self._tree.n))
        return found[0].reshape(len(points), -1), found[1].reshape(len(points), -1)

    def others(self, rows: Array, k: int, allowed: Allowed, backend: Backend) -> Array:
        """The positions (k, n) of the nearest allowed rows to some of the tree's own, or -1.

        Near copies of a row are passed over: they would tell the evidence that there is no noise.
        """
        return self._others(rows, self._reach_of_copies(rows), k, allowed, backend)

    def earlier(self, rows: Array, k: int, ranks: Array, backend: Backend) -> Array:
        """As `others`, among those of lower rank. The ranks number all rows from 0."""
        return self._earlier(rows, self._reach_of_copies(rows), k, ranks, backend)

    def _earlier(self, rows: Array, hidden: Array, k: int, ranks: Array, backend: Backend) -> Array:
        found, n_first = np.empty((k, len(rows)), np.intp), len(ranks) // 5
        # Here the search would have to pass too many later rows, so these get a tree of their own.
        early = (ranks[rows] < n_first) & (n_first > k)
        if early.any():
            first = np.flatnonzero(ranks < n_first)
            smaller = Search(self._tree.data[first], np.ones_like(self.scales))
            near = smaller._earlier(
                first.searchsorted(rows[early]), hidden[early], k, ranks[first], backend
            )
            found[:, early] = np.where(near < 0, -1, first[near])
        found[:, ~early] = self._others(
            rows[~early], hidden[~early], k, lambda i, j: ranks[i] > ranks[j], backend
        )
        return found

    def _others(
        self, rows: Array, hidden: Array, k: int, allowed: Allowed, backend: Backend
    ) -> Array:
        found, points = np.full((len(rows), k), -1), self._tree.data[rows]

        def look(count: int, pending: Array) -> Array:
            """Returns those that have too few among so many."""
            distances, near = self._query(points[pending], count)
            is_copy = (distances > 0) & (distances <= hidden[pending, None])
            usable = allowed(rows[pending, None], near) & ~is_copy
            places = usable.cumsum(axis=1)
            which, where = np.nonzero(usable & (places <= k))
            found[pending[which], places[which, where] - 1] = near[which, where]
            return pending[(places[:, -1] < k) & (count < self._tree.n)]

        pending, count = np.arange(len(rows)), max(k + 4, 64)
        while len(pending):
            parts = [pending[part] for part in blocks(len(pending), 1 + 2**15 // count)]
            pending = np.concatenate(backend.map(partial(look, count), parts))
            count = 5 * count // 2
        return found.T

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
