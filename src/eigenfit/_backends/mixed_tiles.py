"""Tiles of a radial kernel of numbers and categories, on the processor."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from eigenfit._backends import mixed_loops, profiles
from eigenfit._backends.base import Backend, Tiles, blocks
from eigenfit._backends.cpu_tiles import in_strips
from eigenfit._backends.memory import aligned_copy, aligned_empty
from eigenfit._backends.numba_tiles import STRIP
from eigenfit._common import Array


class MixedTiles(Tiles):
    """Takes rows in the layout that `mixed_loops` describes, and adds the padding itself."""

    min_rows = 32

    def __init__(
        self, Z: Array, n_numbers: int, profile: str, backend: Backend, dtype: DTypeLike
    ) -> None:
        super().__init__(self._tile, len(Z), backend, dtype)
        n_padded = -(-n_numbers // 4) * 4
        self._padded_positions = np.r_[:n_numbers, n_padded : n_padded + Z.shape[1] - n_numbers]
        self._n_columns = Z.shape[1] + n_padded - n_numbers
        strips = aligned_copy(in_strips(self._padded(Z)).transpose(0, 2, 1), self.dtype)
        self._operands = strips, n_padded, profiles.NUMBERS[profile]

    def _padded(self, X: Array) -> Array:
        out = np.zeros((len(X), self._n_columns), self.dtype)
        out[:, self._padded_positions] = np.clip(X, -1e17, 1e17)  # Clipping keeps squares finite.
        return out

    def _workspace(self) -> Array:
        return aligned_empty((2, STRIP), self.dtype)

    def _tile(self, X: Array, width: int | None = None) -> Array:
        out = aligned_empty((len(X), width or self.width), self.dtype)
        self.fill(X, out, out.shape[1])
        return out

    def fill(self, X: Array, out: Array, width: int) -> None:
        mixed_loops.fill(self._padded(X), *self._operands, width, self._workspace(), out)

    def times_symmetric(self, Z: Array, coef: Array) -> Array:
        vectors = coef.astype(self.dtype)

        def multiply(row_blocks: Iterator[slice]) -> Array:
            out = np.zeros(coef.shape)
            for block in row_blocks:
                tile = self._tile(Z[block], block.stop)
                out[block] += tile @ vectors[: block.stop]
                out[: block.start] += (vectors[block].T @ tile[:, : block.start]).T
            return out

        return np.sum(self.backend.spread(multiply, blocks(len(Z), 64)), axis=0)

    def times_along(self, X: Array, coef: Array, n_steps: int) -> Array:
        """As `times`, on one thread, for runs of `n_steps` rows.

        It is fast where each row differs from the previous one in few columns. Runs are computed
        independently.
        """
        rows = self._padded(X)
        out = np.zeros((len(X), coef.shape[1]))
        follows = np.arange(len(X)) % n_steps > 0
        follows[1:] &= 3 * np.count_nonzero(rows[1:] != rows[:-1], axis=1) <= self._n_columns
        vectors = np.zeros((coef.shape[1], len(self._operands[0]), STRIP), self.dtype)
        vectors.reshape(len(vectors), -1)[:, : len(coef)] = coef.T
        mixed_loops.multiply_along(rows, *self._operands, vectors, follows, self._workspace(), out)
        return out

    def gradient(self, Z: Array, weights: Array) -> tuple[float, Array]:
        """Half the sum of symmetric weights times the kernel matrix of Z, and its gradient in Z.

        Only the weights' lower triangle is read.
        """
        rows, strips = self._padded(Z), self._operands[0]
        gradient = np.zeros_like(rows)
        center_gradient = aligned_empty(strips.shape, self.dtype, np.zeros)
        total = mixed_loops.add_gradient(
            rows, *self._operands, weights, self._workspace(), gradient, center_gradient
        )
        gradient += center_gradient.transpose(0, 2, 1).reshape(-1, self._n_columns)[: len(Z)]
        return total + float(np.trace(weights)) / 2, gradient[:, self._padded_positions]
