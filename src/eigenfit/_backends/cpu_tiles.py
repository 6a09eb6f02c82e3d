"""Radial kernel tiles on the processor."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from eigenfit._backends import numba_tiles, profiles
from eigenfit._backends.base import Backend, Block, Tiles, blocks, origin_of
from eigenfit._backends.cpu_thin import MOST_VECTORS
from eigenfit._backends.memory import aligned_copy, aligned_empty
from eigenfit._backends.numba_distances import STRIP
from eigenfit._backends.numba_products import add_error_sums
from eigenfit._common import Array


class RadialTiles(Tiles):
    """Works on rows that are centred and scaled before they are rounded to the tile's type."""

    def __init__(
        self, Z: Array, inverse_scale: Array, profile: str, backend: Backend, dtype: DTypeLike
    ) -> None:
        super().__init__(self._tile, len(Z), backend, dtype)
        self._profile = profiles.NUMBERS[profile]
        self._factors = np.full(Z.shape[1], inverse_scale * profiles.STRETCH[self._profile])
        self._origin = origin_of(Z)
        self._bind(Z)

    def _bind(self, Z: Array) -> None:
        raise NotImplementedError

    def _scaled(self, X: Array) -> Array:
        # Allow only one layout and two dtypes, since numba compiles anew for each combination.
        rows = np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else np.float64).view()
        rows.flags.writeable = False
        out = np.empty(X.shape, self.dtype)
        numba_tiles.scale_rows(rows, self._origin, self._factors, out)
        return out

    def _tile(self, X: Array) -> Array:
        out = aligned_empty((len(X), self.width), self.dtype)
        self.fill(X, out, self.width)
        return out


class DifferenceTiles(RadialTiles):
    """Distances from differences, fused with the profile: the fastest way for few columns."""

    min_rows = 32
    _most_fused_targets = 12

    def _bind(self, Z: Array) -> None:
        padded = in_strips(self._scaled(Z))
        self._strips = aligned_copy(padded.transpose(0, 2, 1), self.dtype)

    @cached_property
    def _expanded(self) -> Array | None:
        """The strips of `profiles.EXPANDED_GAUSSIAN`, or None if they would be slow or inaccurate.

        Their rounding error grows with the centres' norms. `fill` always uses exact differences.
        """
        if self._profile != profiles.GAUSSIAN or self._strips.shape[1] < 4:
            return None
        norms = np.einsum("scj,scj->sj", self._strips, self._strips)[:, None]
        if norms.max(initial=0) > (16 if self.dtype == np.float32 else 64):
            return None
        return aligned_copy(np.hstack([-2 * self._strips, norms]), self.dtype)

    def _operands(self, X: Array) -> tuple[Array, Array, int]:
        """The rows, strips and profile for a product with a few vectors."""
        rows = self._scaled(X)
        if self._expanded is None:
            return rows, self._strips, self._profile
        rows = np.column_stack([rows, np.einsum("ij,ij->i", rows, rows)])
        return rows, self._expanded, profiles.EXPANDED_GAUSSIAN

    def _workspace(self) -> Array:
        return aligned_empty((STRIP,), self.dtype)

    def fill(self, X: Array, out: Array, width: int) -> None:
        rows = self._scaled(X)
        numba_tiles.fill(rows, self._strips, self._profile, width, self._workspace(), out)

    def block(self, X: Array, n_vectors: int) -> Block:
        if n_vectors > MOST_VECTORS:
            return super().block(X, n_vectors)
        return _NarrowBlock(*self._operands(X))

    def block_size(self, n_columns: int, n_vectors: int) -> int:
        if n_vectors > MOST_VECTORS:
            return super().block_size(n_columns, n_vectors)
        return self._rows_per_call

    @property
    def _rows_per_call(self) -> int:
        """Enough rows that threads seldom wait for the GIL."""
        return int(np.clip(2**22 // self.width, 128, 2048))

    def times(self, X: Array, coef: Array) -> Array:
        if coef.shape[1] > self._most_fused_targets:
            return super().times(X, coef)
        strips = aligned_copy(in_strips(coef).transpose(2, 0, 1), self.dtype)
        out = np.zeros((len(X), coef.shape[1]))

        def multiply(rows: slice) -> None:
            numba_tiles.multiply(*self._operands(X[rows]), strips, self._workspace(), out[rows])

        self.backend.map(multiply, blocks(len(X), self._rows_per_call))
        return out

    def times_symmetric(self, Z: Array, coef: Array) -> Array:
        if coef.shape[1] > 2 * self._most_fused_targets:
            return self.times(Z, coef)
        strips = aligned_copy(in_strips(coef).transpose(2, 0, 1), self.dtype)

        def multiply(numbers: Iterator[int]) -> Array:
            out = np.zeros(strips.shape)
            buffer = aligned_empty((1 + len(strips), STRIP), self.dtype)
            for strip in numbers:
                rows, centers, profile = self._operands(Z[strip * STRIP : (strip + 1) * STRIP])
                numba_tiles.multiply_symmetric(rows, strip, centers, profile, strips, buffer, out)
            return out

        total = self.backend.add_up(multiply, range(len(self._strips))[::-1])
        return total.reshape(len(strips), -1).T[: len(Z)]


class _NarrowBlock(Block):
    """Never stores more of the kernel than fits in the cache."""

    def __init__(self, rows: Array, strips: Array, profile: int) -> None:
        self._operands = rows, strips, profile

    def error_sums(self, coef: Array, errors: Array, w: Array) -> Array:
        rows, strips, _ = self._operands
        buffer = aligned_empty((17, len(strips) * STRIP), rows.dtype)
        out = aligned_empty((len(errors), coef.shape[1]), rows.dtype, np.zeros)
        add_error_sums(*self._operands, coef, errors, w, buffer, out)
        return out


class ProductTiles(RadialTiles):
    """Distances from a matrix product: the fastest way for many columns."""

    def _bind(self, Z: Array) -> None:
        self.min_rows = int(np.clip(2 * Z.shape[1], 128, 1024))
        self._centers = self._scaled(Z)
        self._norms = np.einsum("ij,ij->i", self._centers, self._centers)

    def fill(self, X: Array, out: Array, width: int) -> None:
        rows = self._scaled(X)
        np.matmul(rows, self._centers[:width].T, out=out[:, :width])
        norms = np.einsum("ij,ij->i", rows, rows)
        numba_tiles.from_products(
            rows, self._centers, norms, self._norms, self._profile, width, out
        )


def from_point(x: Array, Z: Array, inverse_scale: Array, profile: str) -> Array:
    """The kernel (m,) between one point and the centres, in float64, without building `Tiles`.

    It is quickest for a column-major Z.
    """
    number = profiles.NUMBERS[profile]
    out = np.empty(len(Z))
    factors = np.full(len(x), inverse_scale * profiles.STRETCH[number])
    columns = np.require(Z.T, np.float64, ["C", "W"])
    numba_tiles.fill_from_point(np.array(x, np.float64), columns, factors, number, out)
    return out


def in_strips(rows: Array) -> Array:
    """(n, k) as (n_strips, STRIP, k), padded with zeros."""
    out = np.zeros((-(-len(rows) // STRIP) * STRIP, rows.shape[1]), rows.dtype)
    out[: len(rows)] = rows
    return out.reshape(-1, STRIP, rows.shape[1])
