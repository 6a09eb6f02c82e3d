"""Cholesky factors of many small matrices at once.

The matrices lie along the last axis, so every loop over them vectorises. `lower` (k (k − 1) / 2, n)
has the entries below their diagonals, row after row.
"""

import numpy as np

from eigenfit._backends.numba_tiles import compiled
from eigenfit._common import Array


@compiled
def subtract_pairs(values: Array, out: Array) -> None:
    """The pairwise differences of values (d, k, n). Each of the d is laid out like `lower`."""
    for c in range(len(values)):
        for i in range(values.shape[1]):
            for j in range(i):
                for b in range(values.shape[2]):
                    out[c, i * (i - 1) // 2 + j, b] = values[c, i, b] - values[c, j, b]


@compiled
def factorize(lower: Array, diagonal: Array, floor: Array) -> None:
    """Factorize in place. `diagonal` (k, n) is overwritten with the inverse pivots.

    A row is left out if its diagonal is infinite, or its squared pivot is rounded below `floor`.
    """
    n = diagonal.shape[1]
    sums = np.empty(n)
    for i in range(len(diagonal)):
        row = i * (i - 1) // 2
        for j in range(i):
            other = j * (j - 1) // 2
            for b in range(n):
                sums[b] = lower[row + j, b]
            for c in range(0, j - 3, 4):  # Four at a time save loads and stores of the sums.
                p, q = np.uint64(row + c), np.uint64(other + c)
                one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
                for b in range(n):
                    sums[b] -= (
                        lower[p, b] * lower[q, b]
                        + lower[p + one, b] * lower[q + one, b]
                        + lower[p + two, b] * lower[q + two, b]
                        + lower[p + three, b] * lower[q + three, b]
                    )
            for c in range(j // 4 * 4, j):
                for b in range(n):
                    sums[b] -= lower[row + c, b] * lower[other + c, b]
            for b in range(n):
                lower[row + j, b] = entry = sums[b] * diagonal[j, b]
                diagonal[i, b] -= entry * entry
        for b in range(n):
            diagonal[i, b] = 1 / np.sqrt(diagonal[i, b]) if diagonal[i, b] > floor[i, b] else 0.0


@compiled
def solve(lower: Array, pivots: Array, B: Array) -> None:
    """Replace each column of B (k, n) by its product with the inverse of its own matrix."""
    k, n = B.shape
    sums = np.empty(n)
    for i in range(k):
        for b in range(n):
            sums[b] = B[i, b]
        for j in range(i):
            for b in range(n):
                sums[b] -= lower[i * (i - 1) // 2 + j, b] * B[j, b]
        for b in range(n):
            B[i, b] = sums[b] * pivots[i, b]
    for i in range(k - 1, -1, -1):
        for b in range(n):
            B[i, b] = sums[b] = B[i, b] * pivots[i, b]
        for j in range(i):
            for b in range(n):
                B[j, b] -= lower[i * (i - 1) // 2 + j, b] * sums[b]


@compiled
def quadratic_forms(matrix: Array, positions: Array, weights: Array, out: Array) -> None:
    """Of a symmetric matrix, for sparse vectors (n, k). Negative positions are left out."""
    kept, values = np.empty(positions.shape[1], np.uint64), np.empty(positions.shape[1])
    for b in range(len(out)):
        count, total = 0, 0.0
        for i in range(positions.shape[1]):
            if positions[b, i] >= 0:
                row, weight, earlier = matrix[positions[b, i]], weights[b, i], 0.0
                for j in range(count):
                    earlier += row[kept[j]] * values[j]
                total += weight * (2 * earlier + weight * row[positions[b, i]])
                kept[count], values[count] = positions[b, i], weight
                count += 1
        out[b] = total
