"""Rows that repeat, exactly or up to rounding.

A copy among the training rows leaks the held-out row, so model selection would choose to
interpolate. Copies are therefore merged into one row with their total weight. That gives the same
fit, and holds them out together.
"""

import numpy as np

from eigenfit._backends import Backend, CpuBackend
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.dataset import ArrayDataset

_BYTES_PER_ROW = 200


def label_copies(
    table: ArrayDataset, backend: Backend, finest_scale: Array | float = np.inf
) -> Array | None:
    """Number the distinct rows in order of first appearance. None if all are distinct."""
    m, d = table.n_rows, table.n_columns
    if m > 100_000 and _BYTES_PER_ROW * m > backend.free_memory():
        backend = CpuBackend()  # The rows may not fit on a GPU.
    sample = np.sort(table.rows(slice(None, None, 1 + m // 512)).X.astype(np.float64), axis=0)
    low, middle, high = sample[np.array([0.05, 0.5, 0.95]).dot(len(sample)).astype(int)]
    # Far-apart groups of rows must not make the rows within each look alike. So the width of a
    # typical tenth of a column's values also limits its scale.
    tenths = np.diff(sample[np.linspace(0, len(sample) - 1, 11).astype(int)], axis=0)
    local = 100 * np.sort(tenths, axis=0)[5]
    scale = np.minimum(
        np.minimum(high - low, np.where(local > 1e-9 * (high - low), local, np.inf)), finest_scale
    )
    # The tolerance is so tight that distinct rows rarely match by chance, even with one column.
    n_continuous = (
        np.count_nonzero((np.diff(sample, axis=0) > 0).mean(axis=0) > 0.25) if m > 1 else 0
    )
    closeness = min(1e-6, (1e-3 / m**2) ** (1 / max(n_continuous, 1)))

    # Copies become neighbours when the rows are sorted along a random direction. Among millions so
    # do many other rows, and a second direction tells nearly all of those apart.
    unit = np.where(scale > 0, scale, np.where(middle == 0, 1, np.abs(middle)))
    directions = np.random.default_rng(0).uniform([[0.5], [-1.0]], 1, (2, d)) / unit
    directions, origin = backend.asarray(directions), backend.asarray(middle)
    projections = backend.zeros((2, m))

    def project(block: slice) -> None:
        rows = backend.asarray(table.rows(block).X) - origin
        projections[:, block] = directions @ rows.T

    backend.map(project, blocks(m, 1 + backend.tile_entries // (4 * d)))
    order = backend.argsort(projections[0])
    ordered = projections[:, order]
    slack = closeness * d + 1e-12 * abs(ordered[:, 1:]).sum(0)
    close = abs(ordered[:, 1:] - ordered[:, :-1]) <= slack
    suspects = np.flatnonzero(backend.to_numpy(close[0] & close[1]))

    is_new = np.ones(m, dtype=bool)
    for block in blocks(len(suspects), 1 + 2**20 // d):
        positions = suspects[block]
        pair = [table.rows(backend.to_numpy(order[positions + step])).X for step in (0, 1)]
        gaps = np.subtract(*pair, dtype=np.float64)
        is_new[positions + 1] = (np.abs(gaps) > closeness * scale).any(axis=1)
    if is_new.all():
        return None
    order = backend.to_numpy(order)
    firsts = np.minimum.reduceat(order, np.flatnonzero(is_new))
    labels = np.empty(m, dtype=np.intp)
    labels[order] = np.argsort(np.argsort(firsts))[np.cumsum(is_new) - 1]
    return labels


def label_equal_rows(keys: Array) -> Array:
    """Number the rows that differ at all, in order of first appearance."""
    first, codes = np.unique(keys, return_index=True, return_inverse=True, axis=0)[1:]
    return np.argsort(np.argsort(first))[codes.ravel()]


def merge_copies(labels: Array, Y: Array, w: Array) -> tuple[Array, Array, Array]:
    """Each distinct row's first position, mean target and total weight."""
    firsts = np.unique(labels, return_index=True)[1]
    total = np.bincount(labels, w)
    shift = np.zeros((len(firsts), Y.shape[1]))
    np.add.at(shift, labels, (Y - Y[firsts][labels]) * (w / total[labels])[:, None])
    return firsts, Y[firsts] + shift, total


def is_replicated_design(distinct_rows: Array, labels: Array, deviations: Array) -> bool:
    """Whether repeats are separate observations at a few settings rather than copies.

    New rows then come at the same settings, and holding out a whole setting would measure a far
    harder task. `deviations` are the targets less their setting's mean.
    """
    if len(labels) < 8 * len(distinct_rows):
        return False
    disagreeing = np.bincount(labels, deviations.any(axis=1)) > 0
    n_levels = 1 + (np.diff(np.sort(distinct_rows, axis=0), axis=0) != 0).sum(axis=0)
    return bool(disagreeing.mean() >= 0.5 or n_levels.max() <= 12)
