"""A large matrix against a few vectors on the processor, where our own loops beat BLAS."""

import numpy as np

from eigenfit._backends import lapack
from eigenfit._backends.base import Backend, MatrixBlock, blocks
from eigenfit._backends.memory import aligned_copy, aligned_empty
from eigenfit._backends.numba_products import add_dots, add_mixtures
from eigenfit._common import Array

MOST_VECTORS = 32
_SMALLEST_TRIANGLE = 2500
# Threads share the part of a band that is left of its corner. The corner is done panel by panel.
_BAND, _PANEL = 1024, 128


class ThinBlock(MatrixBlock):
    def __init__(self, K: Array) -> None:
        super().__init__(np.ascontiguousarray(K))

    def at_rows(self, coef: Array) -> Array:
        return _dots(coef, self._K, 0, self._K.shape[1])

    def at_centers(self, weights: Array) -> Array:
        out = aligned_empty((len(weights), self._K.shape[1]), weights.dtype, np.zeros)
        add_mixtures(weights, self._K, 0, out.shape[1], out)
        return out


def _dots(V: Array, K: Array, first: int, stop: int) -> Array:
    out = np.zeros((len(V), len(K)), V.dtype)
    add_dots(V, K, first, stop, out)
    return out


def suits(L: Array, B: Array) -> bool:
    """Whether the functions below are quicker than those of `lapack` with the same names."""
    return len(L) >= _SMALLEST_TRIANGLE and 0 < len(B) <= MOST_VECTORS and L.flags.c_contiguous


def solve_lower(L: Array, B: Array, transpose: bool, backend: Backend) -> None:
    rows, order = aligned_copy(B, B.dtype), -1 if transpose else 1
    for band in blocks(len(L), _BAND)[::order]:
        if not transpose:
            _add_left_part(L, rows, band, transpose, -1, backend)
        for panel in _panels(band)[::order]:
            if not transpose:
                rows[:, panel] -= _dots(rows, L[panel], band.start, panel.start)
            lapack.solve_lower(L[panel, panel], rows[:, panel], transpose)
            if transpose:
                add_mixtures(-rows[:, panel], L[panel], band.start, panel.start, rows)
        if transpose:
            _add_left_part(L, rows, band, transpose, -1, backend)
    B[...] = rows


def multiply_lower(L: Array, B: Array, transpose: bool, backend: Backend) -> None:
    rows, order = aligned_copy(B, B.dtype), 1 if transpose else -1
    for band in blocks(len(L), _BAND)[::order]:
        if transpose:
            _add_left_part(L, rows, band, transpose, 1, backend)
        for panel in _panels(band)[::order]:
            if transpose:
                add_mixtures(rows[:, panel].copy(), L[panel], band.start, panel.start, rows)
            lapack.multiply_lower(L[panel, panel], rows[:, panel], transpose)
            if not transpose:
                rows[:, panel] += _dots(rows, L[panel], band.start, panel.start)
        if not transpose:
            _add_left_part(L, rows, band, transpose, 1, backend)
    B[...] = rows


def _panels(band: slice) -> list[slice]:
    return [slice(i, min(i + _PANEL, band.stop)) for i in range(band.start, band.stop, _PANEL)]


def _add_left_part(
    L: Array, rows: Array, band: slice, transpose: bool, sign: int, backend: Backend
) -> None:
    """Add the product with ``sign * L[band, :band.start]``, or with its transpose, in place."""

    def add_panel(panel: slice) -> None:
        rows[:, panel] += sign * _dots(rows, L[panel], 0, band.start)

    if transpose:
        signed, columns = sign * rows[:, band], blocks(band.start, _BAND // 2)
        backend.map(
            lambda part: add_mixtures(signed, L[band], part.start, part.stop, rows), columns
        )
    elif band.start:
        backend.map(add_panel, _panels(band))
