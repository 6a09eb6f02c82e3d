"""Tiles of a radial kernel of numbers and categories, on the processor."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from eigenfit._backends import mixed_loops, profiles
from eigenfit._backends.base import Backend, Tiles, blocks
from eigenfit._backends.cpu import CpuBackend
from eigenfit._backends.cpu_tiles import in_strips
from eigenfit._backends.memory import aligned_copy, aligned_empty
from eigenfit._backends.numba_tiles import STRIP
from eigenfit._common import Array

_MOST_FUSED_TARGETS = 12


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

    def _padded(self, X: Array, dtype: DTypeLike | None = None) -> Array:
        out = np.zeros((len(X), self._n_columns), dtype or self.dtype)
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

    def times(self, X: Array, coef: Array) -> Array:
        """A row's result does not depend on the other rows."""
        if coef.shape[1] > _MOST_FUSED_TARGETS:
            return super().times(X, coef)
        strips = self._in_strips(coef)

        def multiply(rows: slice) -> Array:
            return self._multiply_rows(self._padded(X[rows]), strips)

        parts = blocks(max(len(X), 1), int(np.clip(2**21 // self.width, 64, 2048)))
        return np.concatenate(self.backend.map(multiply, parts))

    def _in_strips(self, coef: Array) -> Array:
        return aligned_copy(in_strips(coef).transpose(2, 0, 1), self.dtype)

    def _multiply_rows(self, rows: Array, coef: Array) -> Array:
        points, no_updates = np.outer(np.arange(len(rows)), [1, 0]), np.empty((0, 4))
        walks = points, np.empty(0, np.intp), no_updates
        return self._multiply(rows, self._operands[0], coef, *walks)

    def _multiply(
        self,
        rows: Array,
        unmixed: Array,
        coef: Array,
        points: Array,
        columns: Array,
        updates: Array,
    ) -> Array:
        """See `mixed_loops.multiply_along`."""
        out, workspace = np.zeros((len(points), len(coef))), aligned_empty((3, STRIP), self.dtype)
        operands = rows.astype(self.dtype, copy=False), *self._operands, unmixed, coef
        walks = points, columns, updates.astype(self.dtype)
        mixed_loops.multiply_along(*operands, *walks, workspace, out)
        return out

    def times_symmetric(self, Z: Array, coef: Array) -> Array:
        vectors = coef.astype(self.dtype)

        def multiply(row_blocks: Iterator[slice]) -> Array:
            out = np.zeros(coef.shape)
            for block in row_blocks:
                tile = self._tile(Z[block], block.stop)
                out[block] += tile @ vectors[: block.stop]
                out[: block.start] += (vectors[block].T @ tile[:, : block.start]).T
            return out

        return self.backend.add_up(multiply, blocks(len(Z), 64))

    def gradient(self, Z: Array, weights: Array) -> tuple[float, Array]:
        """Half the sum of symmetric weights times the kernel matrix of Z, and its gradient in Z.

        Only the weights' lower triangle is read.
        """
        rows, strips = self._padded(Z), self._operands[0]
        # Each strip writes its own part of this.
        center_gradient = aligned_empty(strips.shape, self.dtype, np.zeros)

        def of_strips(numbers: Iterator[int]) -> tuple[float, Array]:
            gradient = np.zeros_like(rows)
            outputs = self._workspace(), gradient, center_gradient
            add = partial(mixed_loops.add_gradient, rows, *self._operands)
            return sum(add(number, weights, *outputs) for number in numbers), gradient

        total, gradient = self.backend.add_up(of_strips, range(len(strips)), least_items=2)
        gradient += center_gradient.transpose(0, 2, 1).reshape(-1, self._n_columns)[: len(Z)]
        return total + float(np.trace(weights)) / 2, gradient[:, self._padded_positions]


class Steps(NamedTuple):
    """Walks from each of some rows to each of some others, on which players change one by one.

    Attributes
    ----------
    ends, starts : ndarray of shape (n, n_columns) and (n_walks, n_columns)
        The rows, before any mixing. The walks leave from the ends.
    turns : ndarray of shape (n_walks, 2, d)
        Each player's step, in two orders.
    players : ndarray of shape (2, n_numbers + n_categories)
        Each number or category changes with the first of these.
    crossed : ndarray of shape (n_crossed,)
        The numbers that change with both.
    crossed_values : ndarray of shape (2, n, n_walks, n_crossed)
        Their values when only the first player has changed, and when only the second has.
    """

    ends: Array
    starts: Array
    turns: Array
    players: Array
    crossed: Array
    crossed_values: Array


class MixedSums(MixedTiles):
    """The kernel times fixed coefficients (m, k), on one thread.

    A row's result does not depend on the other rows. For a Euclidean profile, a square `matrix` may
    mix the rows' numbers. The centres Z are mixed already.
    """

    def __init__(
        self,
        Z: Array,
        n_numbers: int,
        profile: str,
        dtype: DTypeLike,
        coef: Array,
        matrix: Array | None = None,
    ) -> None:
        super().__init__(Z, n_numbers, profile, CpuBackend(1), dtype)
        strips, n_padded, _ = self._operands
        self._coef = self._in_strips(coef)
        self._matrix, self._unmixed = np.empty((0, 0)), strips
        if matrix is not None:
            self._matrix = np.pad(matrix, (0, n_padded - n_numbers))
            self._unmixed = aligned_copy(strips, self.dtype)
            self._unmixed[:, :n_padded] = self._matrix @ strips[:, :n_padded]
        self._gram = self._matrix @ self._matrix.T

    def kernel(self, X: Array) -> Array:
        """Shape (n, m), in float64."""
        mixed = self._mixed(self._padded(X, float))[:, self._padded_positions]
        return self._tile(mixed).astype(np.float64)

    def at(self, X: Array) -> Array:
        """Shape (n, k)."""
        return self._multiply_rows(self._mixed(self._padded(X, float)), self._coef)

    def along(self, steps: Steps) -> Array:
        """Shape (n, n_walks, 2, d - 1, k). A step costs only the columns that it changes."""
        (n_walks, _, d), n = steps.turns.shape, len(steps.ends)
        ends, starts = self._padded(steps.ends, float), self._padded(steps.starts, float)
        walks = (
            ends,
            starts,
            np.ascontiguousarray(steps.crossed_values),
            steps.turns.astype(np.intp),
        )
        moves, first_moves = self._moves(steps)
        inputs = *walks, moves, first_moves, *self._operands[1:], self._gram
        n_runs = 2 * n * n_walks
        points = np.empty((n + n_runs * (d - 1), 2), np.intp)
        columns, updates = (
            np.empty(n_runs * len(moves), np.intp),
            np.zeros((n_runs * len(moves), 4)),
        )
        places = np.empty((n, n_walks, 2, d - 1), np.intp)
        restarts, n_restarts = ends[:0], 2 * n_runs
        while n_restarts > len(restarts):
            restarts = np.empty((n_restarts, self._n_columns))
            n_points, n_restarts = mixed_loops.list_updates(
                *inputs, restarts, points, columns, updates, places
            )
        rows, n_updates = np.vstack([ends, restarts[:n_restarts]]), points[n_points - 1, 1]
        listed = points[:n_points], columns, updates[:n_updates]
        return self._multiply(self._mixed(rows), self._unmixed, self._coef, *listed)[places]

    def _moves(self, steps: Steps) -> tuple[Array, Array]:
        """As `list_updates` takes them: one for each column, and a second for each crossed one."""
        n_seen, n_crossed = steps.players.shape[1], len(steps.crossed)
        places = np.full(n_seen, -1)
        places[steps.crossed] = np.arange(n_crossed)
        seen, sides = np.r_[:n_seen, steps.crossed], np.repeat([0, 1], [n_seen, n_crossed])
        players, partners = steps.players[sides, seen], steps.players[1 - sides, seen]
        moves = np.column_stack([self._padded_positions[seen], partners, places[seen], sides])
        order = np.argsort(players, kind="stable")
        return moves[order], np.searchsorted(players[order], np.arange(steps.turns.shape[2] + 1))

    def _mixed(self, rows: Array) -> Array:
        """It overwrites the padded rows."""
        numbers = rows[:, : len(self._matrix)]
        numbers[:] = numbers @ self._matrix
        return rows
