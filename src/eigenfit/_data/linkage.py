"""Which rows may be visits of one person, where no groups say so.

This is record linkage without a model of the errors. It errs towards linking, which only makes
`disclosure.py` keep more back. `neighbors.py` answers a stricter question, for validation: there a
row must be close to its copy in every column, and a false link costs accuracy.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse.csgraph import connected_components

from eigenfit._common import Array

#: More alike rows than this, or than this share of all, are a kind of row and no person.
_MOST_VISITS, _LARGEST_SHARE = 64, 1 / 6
#: In nats: visits agree 20 times more surprisingly than the next most alike row does.
_GAP = 3.0
_MOST_COLUMNS, _MOST_COMPARED_ROWS, _BLOCK_ROWS = 24, 100_000, 1200
_MOST_SETTINGS = 12


def link_rows(X: Array) -> Array:
    """Labels (n,) from 0 for the rows of X (n, d), equal for copies and near copies."""
    n = len(X)
    codes = np.array([np.unique(column, return_inverse=True)[1] for column in X.T]).reshape(-1, n)
    n_values = codes.max(axis=1) + 1
    # With so few different rows, the table is one of settings, which many people share.
    if n_values.max() <= _MOST_SETTINGS and np.unique(codes, axis=1).shape[1] <= _MOST_SETTINGS:
        return np.arange(n)
    codes = codes[np.argsort(-n_values, kind="stable")[: np.count_nonzero(n_values > 1)]]
    most = min(_MOST_VISITS, int(_LARGEST_SHARE * n))
    copies = _components(_copies(codes, n), n)
    links = [np.empty((2, 0), np.intp), *_alike(codes[:_MOST_COLUMNS], most)]
    pairs = copies[np.hstack([*links, *_sole_holders(codes, most)])]
    return _without_chains(pairs, copies.max() + 1, most)[copies]


def _components(pairs: Array, n: int) -> Array:
    graph = sparse.coo_matrix((np.ones(pairs.shape[1]), tuple(pairs)), (n, n))
    return connected_components(graph, directed=False)[1].astype(np.intp)


def _without_chains(pairs: Array, n: int, most: int) -> Array:
    """Label connected components of up to `most` different rows. Earlier pairs are joined first.

    Among related categories, links of links could otherwise make one person of half the table.
    """
    labels = _components(pairs, n)
    is_chained = np.bincount(labels)[labels[pairs[0]]] > most
    sets, accepted = DisjointSet(range(n)), [pairs[:, ~is_chained]]
    for first, second in pairs[:, is_chained].T.tolist():
        if sets.subset_size(first) + sets.subset_size(second) <= most and sets.merge(first, second):
            accepted.append(np.array([[first], [second]]))
    return _components(np.hstack(accepted), n)


def _copies(codes: Array, n: int) -> Array:
    """Pairs (2, n_pairs) of equal rows that are far more than independent columns would give."""
    keys, expected = np.zeros(n, np.intp), np.full(n, float(n))
    for column in codes:
        keys = np.unique(keys * n + column, return_inverse=True)[1]
        expected *= np.bincount(column)[column] / n
    firsts, counts = np.unique(keys, return_index=True, return_counts=True)[1:]
    rows = np.flatnonzero(counts[keys] > np.exp(_GAP / 2) * expected)
    return np.array([rows, firsts[keys[rows]]])


def _sole_holders(codes: Array, most: int) -> Iterator[Array]:
    """Pairs among the few rows that have two values to themselves, such as a name and a salary."""
    tags = np.random.default_rng(0).integers(2**40, size=codes.shape[1]).astype(np.float64)
    # The sum of its rows' tags names the set of rows that hold a value.
    holders = [np.bincount(column, tags) for column in codes]
    sets, n_columns = np.unique(np.concatenate([np.empty(0), *holders]), return_counts=True)
    for column, names in zip(codes, holders, strict=True):
        firsts, counts = np.unique(column, return_index=True, return_counts=True)[1:]
        is_sole = (n_columns[np.searchsorted(sets, names)] > 1) & (counts > 1) & (counts <= most)
        rows = np.flatnonzero(is_sole[column])
        yield np.array([rows, firsts[column[rows]]])


def _alike(codes: Array, most: int) -> Iterator[Array]:
    """Pairs of rows that both find the other far more alike than all but a few, closest first.

    The surprise at two cells is minus the log of the share of the column that lies between them,
    ends included. So equal cells and slightly changed ones both count, and rare ones count most.
    """
    if not (most and len(codes)) or codes.shape[1] > _MOST_COMPARED_ROWS:
        return
    n, counts = codes.shape[1], [np.bincount(column) for column in codes]
    tops = np.array([size.cumsum()[column] for size, column in zip(counts, codes, strict=True)])
    bottoms = tops - [size[column] for size, column in zip(counts, codes, strict=True)]
    # A long table is searched in blocks, in the order of the column likeliest to be a person's.
    personal = np.argmax([np.count_nonzero((size > 1) & (size <= most)) for size in counts])
    order = np.argsort(codes[personal], kind="stable")
    for rows in np.array_split(order, -(-n // _BLOCK_ROWS)):
        between = np.ones((len(rows), len(rows)))
        for top, bottom in np.stack([tops[:, rows], bottoms[:, rows]], 1).astype(np.float32):
            span = top[:, None] - bottom
            between *= np.maximum(span, span.T)
        np.fill_diagonal(between, np.inf)
        nearest = np.sort(np.partition(between, most)[:, : most + 1])
        gaps = np.diff(np.log(nearest))
        reach = np.where(gaps > _GAP, nearest[:, :-1], 0).max(axis=1)
        is_near = between <= reach[:, None]
        pairs = np.array(np.nonzero(np.tril(is_near & is_near.T)))
        yield rows[pairs[:, np.argsort(between[tuple(pairs)], kind="stable")]]
