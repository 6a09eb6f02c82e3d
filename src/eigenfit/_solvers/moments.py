"""Weighted means and centred cross-products of features and targets.

They add, so threads, batches, machines and folds are all one map-reduce.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eigenfit._backends import Backend, DeviceArray, Tiles
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.rows import Rows, Summary


@dataclass(frozen=True)
class Moments:
    count: int
    weight: float
    feature_mean: Array  # (n,)
    target_mean: Array  # (k,)
    gram: Array  # (n, n); only the lower triangle is meaningful
    cross: Array  # (n, k)
    scatter: Array  # (k,)

    def __add__(self, other: "Moments", sign: int = 1) -> "Moments":
        weight = self.weight + sign * other.weight
        share = sign * other.weight / weight
        feature_shift = other.feature_mean - self.feature_mean
        target_shift = other.target_mean - self.target_mean
        shift_weight = self.weight * share
        gram = np.outer(shift_weight * feature_shift, feature_shift)
        gram += self.gram
        (np.add if sign > 0 else np.subtract)(gram, other.gram, out=gram)
        return Moments(
            self.count + sign * other.count,
            weight,
            self.feature_mean + share * feature_shift,
            self.target_mean + share * target_shift,
            gram,
            self.cross + sign * other.cross + np.outer(shift_weight * feature_shift, target_shift),
            self.scatter + sign * other.scatter + shift_weight * target_shift**2,
        )

    def __sub__(self, other: "Moments") -> "Moments":
        return self.__add__(other, -1)

    def about_zero(self) -> "Moments":
        """The uncentred moments, for a fit with no intercept."""
        features, targets = self.feature_mean, self.target_mean
        return Moments(
            self.count,
            self.weight,
            np.zeros_like(features),
            np.zeros_like(targets),
            self.gram + np.outer(self.weight * features, features),
            self.cross + np.outer(self.weight * features, targets),
            self.scatter + self.weight * targets**2,
        )


def moments_of(features: Tiles, rows: Rows, backend: Backend) -> Moments:
    """One pass over the rows, in float64 whatever their type."""
    n, k = features.width, rows.Y.shape[1]
    # Sums about a rough mean lose no digits when the exact one is taken out afterwards.
    sample = rows[:: 1 + len(rows) // 64]
    shift = backend.asarray(sample.w / sample.w.sum()) @ features(sample.X)
    target_shift = Summary.of(sample.Y, sample.w).mean

    def accumulate(batches: Iterator[slice]) -> tuple[DeviceArray, DeviceArray]:
        gram, cross = backend.zeros((n, n)), backend.zeros((k + 1, n))
        for batch in batches:
            F = features(rows.X[batch])
            F -= shift
            root_w = np.sqrt(rows.w[batch])
            if (root_w != 1).any():
                F *= backend.asarray(root_w[:, None])
            backend.add_gram(gram, F, in_tiles=len(row_blocks) < 32)
            ones_and_targets = np.vstack([np.ones(len(F)), (rows.Y[batch] - target_shift).T])
            cross += backend.block(F, k + 1).at_centers(backend.asarray(root_w * ones_and_targets))
            backend.progress.advance(len(F))
        return gram, cross

    row_blocks = blocks(len(rows), max(768, backend.tile_entries // max(n, k, rows.X.shape[1])))
    gram, cross = backend.add_up(
        accumulate, row_blocks, 2 + 2 * (n > 900), bytes_each=8 * n * (n + 768)
    )
    # Computed here so that it overlaps with work that a GPU may still be doing.
    targets = Summary.of(rows.Y, rows.w)
    offset = cross[0] / targets.weight
    cross[1:] -= backend.asarray(targets.mean - target_shift)[:, None] * cross[0]
    for block in blocks(n, 256):
        gram[block] -= cross[0, block, None] * offset
    return Moments(
        len(rows),
        targets.weight,
        backend.to_numpy(shift + offset),
        targets.mean,
        backend.to_numpy(gram),
        backend.to_numpy(cross[1:]).T,
        targets.weight * targets.variance,
    )
