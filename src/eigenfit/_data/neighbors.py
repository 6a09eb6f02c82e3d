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
# More near copies of one row than this count only if their targets agree. Otherwise they are
# repeated observations at one setting.
_MOST_NEAR_COPIES = 7
# Detecting near copies takes this many neighbours of each row, and this many rows.
N_NEAREST = _MOST_NEAR_COPIES + 1
FEWEST_ROWS = 3 * _MOST_NEAR_COPIES
# Such larger sets must be many, or they could be the clusters of the data.
_LARGEST_SET, _FEWEST_SETS = 256, 15
_MOST_DISAGREEMENT = 0.02  # the share of the targets' variance that lies within the sets
# Candidate ratios of the distance to a near copy over the distance to the next row.
_GAPS = (0.005, 0.03, 0.15)


def euclidean(X: Array, units: Array) -> Distances:
    """Distances between the rows of X in these units. A column whose unit is 0 is ignored."""
    scaled = X - origin_of(X)
    scaled /= np.where(units > 0, units, np.inf)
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
    """The distance to each row's farthest near copy, or -1. `nearest` is sorted in each row."""
    return np.where(_ratios(nearest) < gap, nearest[:, :-1], -1).max(axis=1)


def _ratios(nearest: Array) -> Array:
    return np.divide(
        nearest[:, :-1], nearest[:, 1:], out=np.ones_like(nearest[:, 1:]), where=nearest[:, :-1] > 0
    )


def label_near_copies(distances: Distances, Y: Array, backend: Backend) -> Array | None:
    """Labels that are equal for near copies, or None if there are none. Y are the targets."""
    if (m := len(Y)) < FEWEST_ROWS:
        return None
    size, probe_rows = max(4, 2**18 // m), probes(m)
    widest = int(np.clip(2 * m // _FEWEST_SETS, N_NEAREST, _LARGEST_SET))
    batches = [probe_rows[block] for block in blocks(len(probe_rows), max(size, 20))]
    nearest = np.concatenate(backend.map(lambda rows: _shortest(distances(rows), widest), batches))

    def labels_within(n_nearest: int, gap: float) -> Array:
        def pairs(block: slice) -> Array:
            squares = distances(np.r_[block])
            is_copy = np.sqrt(squares) <= reach(_shortest(squares, n_nearest), gap)[:, None]
            return np.argwhere(is_copy) + np.array([block.start, 0])

        edges = np.concatenate(backend.map(pairs, blocks(m, size)))
        graph = sparse.coo_matrix((np.ones(len(edges)), tuple(edges.T)), (m, m))
        return connected_components(graph, directed=False)[1]

    if widest > N_NEAREST and (gap := gap_of_near_copies(nearest[:, N_NEAREST - 1 :])):
        labels = labels_within(widest, gap)
        if _are_copies(labels, Y):
            return labels
    gap = gap_of_near_copies(nearest[:, :N_NEAREST])
    return None if gap is None else labels_within(N_NEAREST, gap)


def _shortest(squares: Array, count: int) -> Array:
    return np.sqrt(np.sort(np.partition(squares, count - 1)[:, :count]))


def _are_copies(labels: Array, Y: Array) -> bool:
    """Whether large sets of close rows repeat their targets, and no class has just a few sets."""
    sizes = np.bincount(labels)
    means = np.transpose([np.bincount(labels, y) / sizes for y in Y.T])
    is_large = sizes[labels] > N_NEAREST
    within = ((Y - means[labels])[is_large] ** 2).sum() / max(is_large.sum(), 1)
    n_values = len(np.unique(means, axis=0))
    is_spread = n_values == len(sizes) or len(sizes) >= 5 * n_values
    agrees = within <= _MOST_DISAGREEMENT * Y.var(axis=0).sum()
    return bool(len(sizes) >= _FEWEST_SETS and is_spread and agrees)
