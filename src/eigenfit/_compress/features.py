"""What a small model sees of an encoded row: ramps of its numbers, and a vector for each level."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eigenfit._auto.maps import CategoryPositions, NumberPositions, places_fit
from eigenfit._columns import count_codes
from eigenfit._common import Array
from eigenfit._compress.outline import Outline
from eigenfit._state import POSITIVE, SORTED, Floats, Gives, Integers, Shape, Sizes, Stored, require
from eigenfit._tabular.contrasts import Contrasts
from eigenfit._tabular.table import piece_ends

_MOST_PIECES = 32
_LEVEL_WIDTHS = 2, 8
_MOST_LEVEL_ENTRIES = 30_000


@dataclass
class Features(Stored):
    """
    Attributes
    ----------
    numbers, middles, slopes : ndarray of shape (n_ramps,)
        A ramp rises from -1/2 to 1/2 along one encoded column or contrast.
    categories, starts : ndarray of shape (n_categories,)
        The columns that hold codes, and where the vectors of each begin.
    vectors : ndarray of shape (n_codes, width)
    """

    contrasts: Annotated[Contrasts, Gives(n_contrasts=lambda contrasts: contrasts.n_pairs)]
    numbers: Annotated[NumberPositions, Shape("n_ramps"), SORTED]
    middles: Annotated[Array, Floats("n_ramps")]
    slopes: Annotated[Array, Floats("n_ramps"), POSITIVE]
    categories: CategoryPositions
    starts: Annotated[Array, Integers(None)]
    vectors: Annotated[Array, Floats(None, None)]

    def _check_state(self, sizes: Sizes) -> None:
        require(places_fit(self.categories, self.starts, len(self.vectors), sizes), "starts")

    @classmethod
    def start(cls, outline: Outline, contrasts: Contrasts, relevance: Array, n_ramps: int) -> Self:
        """About `n_ramps` between quantiles of the rows, and more for more relevant columns."""
        Z, n_codes = outline.rows, count_codes(outline.encoder)
        values, bounds, is_code = list(outline.blurred.T), list(outline.bounds.T), n_codes > 0
        for contrast in contrasts.beside(Z).T[Z.shape[1] :]:
            blurred, ends = outline.sources.blur_with_bounds(contrast)
            values.append(blurred)
            bounds.append(ends)
        categories, sizes = np.flatnonzero(is_code), n_codes[is_code]
        columns = np.setdiff1d(np.arange(len(values)), categories)
        shares = np.sqrt(relevance[columns]) + 1e-12
        counts = np.clip(n_ramps * shares / shares.sum(), 1, _MOST_PIECES).round().astype(int)
        knots = [
            _knots(values[j], bounds[j], count) for j, count in zip(columns, counts, strict=True)
        ]
        numbers = np.repeat(columns, [len(points) - 1 for points in knots])
        low, high = (
            np.concatenate([np.empty(0), *(points[part] for points in knots)])
            for part in (np.s_[:-1], np.s_[1:])
        )
        most = min(n_ramps // (len(sizes) or 1), _MOST_LEVEL_ENTRIES // (sizes.sum() or 1))
        width = int(np.clip(min(most, sizes.max(initial=0)), *_LEVEL_WIDTHS))
        vectors = np.zeros((sizes.sum(), width), np.float32)
        ramps = numbers, (low + high) / 2, 1 / (high - low)
        features = cls(contrasts, *ramps, categories, np.cumsum(sizes) - sizes, vectors)
        # Rare levels start close to zero, where unseen ones are.
        common = np.bincount(features.levels(Z).ravel(), minlength=len(vectors)) / len(Z)
        spreads = 0.4 * np.sqrt(common / (common + 0.01))[:, None]
        vectors += spreads * np.random.default_rng(0).normal(size=vectors.shape)
        return features

    @property
    def width(self) -> int:
        return len(self.numbers) + len(self.categories) * self.vectors.shape[1]

    def levels(self, Z: Array) -> Array:
        """Which vectors (n, n_categories) the rows have."""
        return Z[:, self.categories].astype(np.intp) + self.starts

    def level_vectors(self, Z: Array) -> Array:
        """Side by side."""
        if not len(self.categories):
            return np.empty((len(Z), 0), np.float32)
        return self.vectors[self.levels(Z)].reshape(len(Z), -1)

    def __call__(self, values: Array) -> Array:
        """Shape (n, width), for encoded rows beside their contrasts, in float32."""
        ramps = values.take(self.numbers, axis=1)
        ramps -= self.middles.astype(values.dtype)
        ramps *= self.slopes.astype(values.dtype)
        ramps.clip(-0.5, 0.5, out=ramps)
        return np.hstack([ramps.astype(np.float32, copy=False), self.level_vectors(values)])


def _knots(blurred: Array, bounds: Array, count: int) -> Array:
    """The ends of up to `count` pieces. The outer ones are the bounds, rounded outwards."""
    distinct, sizes = np.unique(blurred.round(5), return_counts=True)
    if len(distinct) < 2:
        return distinct
    knots = distinct[piece_ends(sizes, count)[1]]
    if len(distinct) > 2:
        low, high = np.where(np.isfinite(bounds), bounds, knots[[0, -1]])
        knots[[0, -1]] = np.floor(low * 8) / 8, np.ceil(high * 8) / 8
    return knots
