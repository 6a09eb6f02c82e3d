"""A large matrix against a few vectors on the processor, where our own loops beat BLAS."""

import numpy as np

from eigenfit._backends import lapack
from eigenfit._backends.base import MatrixBlock, blocks
from eigenfit._backends.memory import aligned_copy, aligned_empty
from eigenfit._backends.numba_products import add_dots, add_mixtures
from eigenfit._common import Array

MOST_VECTORS = 32
_SMALLEST_TRIANGLE = 4000
_PANEL = 128


class ThinBlock(MatrixBlock):
    def __init__(self, K: Array) -> None:
        super().__init__(np.ascontiguousarray(K))

    def at_rows(self, coef: Array) -> Array:
        return _dots(coef, self._K, self._K.shape[1])

    def at_centers(self, weights: Array) -> Array:
        out = aligned_empty((len(weights), self._K.shape[1]), weights.dtype, np.zeros)
        add_mixtures(weights, self._K, out.shape[1], out)
        return out


def _dots(V: Array, K: Array, width: int) -> Array:
    out = np.zeros((len(V), len(K)), V.dtype)
    add_dots(V, K, width, out)
    return out


def suits(L: Array, B: Array) -> bool:
    """Whether the functions below are quicker than those of `lapack` with the same names."""
    return len(L) >= _SMALLEST_TRIANGLE and 2 < len(B) <= MOST_VECTORS and L.flags.c_contiguous


def solve_lower(L: Array, B: Array, transpose: bool) -> None:
    rows = aligned_copy(B, B.dtype)
    for panel in blocks(len(L), _PANEL)[:: -1 if transpose else 1]:
        if not transpose:
            rows[:, panel] -= _dots(rows, L[panel], panel.start)
        lapack.solve_lower(L[panel, panel], rows[:, panel], transpose)
        if transpose:
            add_mixtures(-rows[:, panel], L[panel], panel.start, rows)
    B[...] = rows


def multiply_lower(L: Array, B: Array, transpose: bool) -> None:
    rows = aligned_copy(B, B.dtype)
    for panel in blocks(len(L), _PANEL)[:: 1 if transpose else -1]:
        if transpose:
            add_mixtures(rows[:, panel].copy(), L[panel], panel.start, rows)
        lapack.multiply_lower(L[panel, panel], rows[:, panel], transpose)
        if not transpose:
            rows[:, panel] += _dots(rows, L[panel], panel.start)
    B[...] = rows
