"""The sum of two kernels that each see their own columns."""

from copy import copy

from numpy.typing import DTypeLike

from eigenfit._backends import Backend, DeviceArray, Tiles
from eigenfit._common import Array, check_positive
from eigenfit.kernels._base import Columns, Kernel, Sum


class SplitSum(Sum):
    """``share * k1`` on the first `n_first` columns, plus ``(1 - share) * k2`` on the others.

    A plain sum with infinite length scales is the same kernel, but takes both terms through all
    columns and cannot use their fused products. The terms are radial, with single numbers as length
    scales, which `length_scale` multiplies.
    """

    _suits_float32 = True

    def __init__(
        self, k1: Kernel, k2: Kernel, n_first: int, share: float, length_scale: float = 1.0
    ) -> None:
        super().__init__(k1, k2)
        self.length_scale = length_scale
        self.n_first = n_first
        self.share = share

    def _check(self, n_columns: int) -> None:
        if not (0 < self.n_first < n_columns and 0 <= self.share <= 1):
            raise ValueError("SplitSum needs columns for each term, and a share from 0 to 1.")
        check_positive("length_scale", self.length_scale)
        self.k1._check(self.n_first)
        self.k2._check(n_columns - self.n_first)

    def _fit(self, columns: Columns) -> Kernel:
        return self

    def _with_scale(self, spread: Array, factor: float) -> Kernel:
        return self

    def _tiles(self, Z: Array, backend: Backend, dtype: DTypeLike) -> Tiles:
        terms = [
            (self.k1, slice(self.n_first), self.share),
            (self.k2, slice(self.n_first, None), 1 - self.share),
        ]
        bound = []
        for kernel, part, share in terms:
            kernel = copy(kernel).set_params(length_scale=kernel.length_scale * self.length_scale)
            bound.append((kernel._tiles(Z[:, part], backend, dtype), part, share))
        return _SumTiles(bound)

    def _diagonal(self, X: Array) -> Array:
        first, second = X[:, : self.n_first], X[:, self.n_first :]
        return self.share * self.k1._diagonal(first) + (1 - self.share) * self.k2._diagonal(second)


class _SumTiles(Tiles):
    def __init__(self, terms: list[tuple[Tiles, slice, float]]) -> None:
        first = terms[0][0]
        super().__init__(self._tile, first.width, first.backend, first.dtype)
        self.min_rows, self._terms = max(tiles.min_rows for tiles, _, _ in terms), terms

    def _tile(self, X: Array) -> DeviceArray:
        out = self.backend.zeros((len(X), self.width), self.dtype)
        self.fill(X, out, self.width)
        return out

    def fill(self, X: Array, out: DeviceArray, width: int) -> None:
        (first, part, share), (second, other_part, other_share) = self._terms
        other = self.backend.zeros((len(X), width), self.dtype)
        first.fill(X[:, part], out, width)
        second.fill(X[:, other_part], other, width)
        out[:, :width] *= share
        other *= other_share
        out[:, :width] += other

    def times(self, X: Array, coef: Array) -> Array:
        parts = [share * tiles.times(X[:, part], coef) for tiles, part, share in self._terms]
        return parts[0] + parts[1]

    def times_own(self, Z: Array, coef: Array) -> Array:
        parts = [share * tiles.times_own(Z[:, part], coef) for tiles, part, share in self._terms]
        return parts[0] + parts[1]
