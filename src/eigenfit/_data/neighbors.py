"""Distances from a few rows to all, which show near copies and the finest detail of a target."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from eigenfit._backends import Backend
from eigenfit._backends.base import blocks, origin_of
from eigenfit._common import EPS, Array

# From row numbers (n,) to their squared distances (n, m) from all rows.
Distances = Callable[[Array], Array]

N_PROBES = 160
# More near copies of one row than this count as repeated observations at one setting.
_MOST_NEAR_COPIES = 7
# Detecting near copies takes this many neighbours of each row, and this many rows.
N_NEAREST = _MOST_NEAR_COPIES + 1
FEWEST_ROWS = 3 * _MOST_NEAR_COPIES
# Candidate ratios of the distance to a near copy over the distance to the next row.
_GAPS = (0.005, 0.03, 0.15)


def euclidean(X: Array, units: Array) -> Distances:
    """Distances between the rows of X in these units. A column whose unit is 0 is ignored."""
    scaled = (X - origin_of(X)) / np.where(units > 0, units, np.inf)
    norms = np.einsum("ij,ij->i", scaled, scaled)
    return lambda rows: _from_products(scaled[rows] @ scaled.T, norms, rows, 64 * EPS)


def in_feature_space(K: Array, kept: Array) -> Distances:
    """Distances between the `kept` rows, in the feature space of a kernel matrix."""
    norms = K.diagonal()[kept].astype(np.float64)
    rounding = 4 * np.finfo(K.dtype if K.dtype.kind == "f" else np.float64).eps

    def distances(rows: Array) -> Array:
        products = K[np.ix_(kept[rows], kept)].astype(np.float64)
        return _from_products(products, norms, rows, rounding)

    return distances


def _from_products(products: Array, norms: Array, rows: Array, rounding: float) -> Array:
    """Squared distances, in place: infinite from a row to itself, and never below rounding."""
    products *= -2
    products += norms
    products += norms[rows, None]
    np.maximum(products, rounding * np.abs(norms[rows, None]) + 1e-300, out=products)
    products[np.arange(len(rows)), rows] = np.inf
    return products


def probes(m: int) -> Array:
    return np.random.default_rng(0).choice(m, min(m, N_PROBES), replace=False)


def gap_of_near_copies(nearest: Array) -> float | None:
    """How much closer near copies are than the next row, from the probes' nearest distances.

    Some rows are also close by chance, but then at least three times as many lie within four times
    the distance. The result is None if the distances are consistent with chance.
    """
    ratios = _ratios(nearest).min(axis=1)
    within = [((ratios < gap).sum(), (ratios < 4 * gap).sum()) for gap in _GAPS]
    excess = [close - (wider - close) for close, wider in within]
    return _GAPS[np.argmax(excess)] if max(excess) >= 8 else None


def reach(nearest: Array, gap: float) -> Array:
    """The distance to each row's farthest near copy, or -1. `nearest` is sorted, (n, N_NEAREST)."""
    return np.where(_ratios(nearest) < gap, nearest[:, :-1], -1).max(axis=1)


def _ratios(nearest: Array) -> Array:
    return np.divide(
        nearest[:, :-1], nearest[:, 1:], out=np.ones_like(nearest[:, 1:]), where=nearest[:, :-1] > 0
    )


def label_near_copies(distances: Distances, m: int, backend: Backend) -> Array | None:
    """Labels that are equal for near copies, or None if there are no near copies."""
    if m < FEWEST_ROWS:
        return None
    size = max(4, 2**18 // m)

    def shortest(squares: Array) -> Array:
        return np.sqrt(np.sort(np.partition(squares, N_NEAREST - 1)[:, :N_NEAREST]))

    probe_rows = probes(m)
    nearest = np.concatenate(
        [shortest(distances(probe_rows[b])) for b in blocks(len(probe_rows), size)]
    )
    if (gap := gap_of_near_copies(nearest)) is None:
        return None

    def pairs(block: slice) -> Array:
        squares = distances(np.r_[block])
        is_copy = np.sqrt(squares) <= reach(shortest(squares), gap)[:, None]
        return np.argwhere(is_copy) + np.array([block.start, 0])

    edges = np.concatenate(backend.map(pairs, blocks(m, size)))
    graph = sparse.coo_matrix((np.ones(len(edges)), tuple(edges.T)), (m, m))
    return connected_components(graph, directed=False)[1]
