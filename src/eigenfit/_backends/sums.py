"""Tiles of sums and multiples, which keep the fused products of their terms."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eigenfit._backends.base import DeviceArray, Tiles
from eigenfit._common import Array


class TermTiles(NamedTuple):
    """`factor` times a kernel of the rows, which pass through each of the `views` in turn."""

    tiles: Tiles
    factor: float = 1.0
    views: tuple[Callable[[Array], Array], ...] = ()

    def transform(self, X: Array) -> Array:
        for view in self.views:
            X = view(X)
        return X


class SumTiles(Tiles):
    def __init__(self, *terms: TermTiles) -> None:
        first = terms[0].tiles
        super().__init__(self._tile, first.width, first.backend, first.dtype)
        self.min_rows = max(term.tiles.min_rows for term in terms)
        self._terms: list[TermTiles] = [
            TermTiles(inner.tiles, factor * inner.factor, views + inner.views)
            for tiles, factor, views in terms
            for inner in (tiles._terms if isinstance(tiles, SumTiles) else [TermTiles(tiles)])
        ]

    def _tile(self, X: Array) -> DeviceArray:
        out = self.backend.zeros((len(X), self.width), self.dtype)
        self.fill(X, out, self.width)
        return out

    def fill(self, X: Array, out: DeviceArray, width: int) -> None:
        buffer = out
        for j, term in enumerate(self._terms):
            if j == 1:  # The first term was written straight into `out`.
                buffer = self.backend.zeros((len(X), width), self.dtype)
            term.tiles.fill(term.transform(X), buffer, width)
            if term.factor != 1:
                buffer[:, :width] *= term.factor
            if j:
                out[:, :width] += buffer

    def times(self, X: Array, coef: Array) -> Array:
        return np.sum([t.factor * t.tiles.times(t.transform(X), coef) for t in self._terms], axis=0)

    def times_symmetric(self, Z: Array, coef: Array) -> Array:
        return np.sum(
            [t.factor * t.tiles.times_symmetric(t.transform(Z), coef) for t in self._terms], axis=0
        )


class ConstantTiles(Tiles):
    def times(self, X: Array, coef: Array) -> Array:
        return np.repeat(super().times(X[:1], coef), len(X), axis=0)
