"""Compiled loops for radial kernels of numbers and categories, and for their gradients.

A row holds its numbers, then a length for each category, then each category's code. Two levels
that differ lie the sum of their lengths apart, as if each had an axis of its own. A Euclidean
profile adds those lengths to the squared distance. Centres come in strips, as in `numba_tiles`.

The profiles are ``exp(-r)`` of the l1 distance, and ``exp(-r**2)`` and ``(1 + r) exp(-r)``.
"""

import numba
import numpy as np

from eigenfit._backends.numba_tiles import STRIP, compiled, exp2_negative
from eigenfit._backends.profiles import GAUSSIAN, LAPLACIAN, LN2
from eigenfit._common import Array

_LOG2E = 1 / LN2
_FAR = 50.0  # A distance that shrinks by this factor has lost two digits.


@numba.njit(inline="always")
def _distances(
    X: Array, i: int, strips: Array, s: int, n_numbers: int, profile: int, count: int, out: Array
) -> None:
    """From row i to `count` centres of strip s. The numbers are padded to a multiple of four."""
    for j in range(count):
        out[j] = 0
    for c in range(0, n_numbers, 4):
        x0, x1, x2, x3 = X[i, c], X[i, c + 1], X[i, c + 2], X[i, c + 3]
        if profile == LAPLACIAN:
            for j in range(count):
                first = abs(x0 - strips[s, c, j]) + abs(x1 - strips[s, c + 1, j])
                out[j] += first + abs(x2 - strips[s, c + 2, j]) + abs(x3 - strips[s, c + 3, j])
        else:
            for j in range(count):
                d0, d1 = x0 - strips[s, c, j], x1 - strips[s, c + 1, j]
                d2, d3 = x2 - strips[s, c + 2, j], x3 - strips[s, c + 3, j]
                out[j] += d0 * d0 + d1 * d1 + d2 * d2 + d3 * d3
    n, zero = (X.shape[1] - n_numbers) // 2, X.dtype.type(0)
    for c in range(n_numbers, n_numbers + n - 1, 2):
        length0, length1, code0, code1 = X[i, c], X[i, c + 1], X[i, c + n], X[i, c + n + 1]
        for j in range(count):
            apart0, apart1 = length0 + strips[s, c, j], length1 + strips[s, c + 1, j]
            first = apart0 if code0 != strips[s, c + n, j] else zero
            out[j] += first + (apart1 if code1 != strips[s, c + n + 1, j] else zero)
    if n % 2:
        c = n_numbers + n - 1
        length, code = X[i, c], X[i, c + n]
        for j in range(count):
            apart = length + strips[s, c, j]
            out[j] += apart if code != strips[s, c + n, j] else zero


@numba.njit(inline="always")
def _apply_profile(values: Array, slopes: Array, profile: int, count: int) -> None:
    """Turn distances into kernel values, and write their negated derivatives."""
    real = values.dtype.type
    if profile in (GAUSSIAN, LAPLACIAN):
        for j in range(count):
            values[j] = slopes[j] = exp2_negative(real(_LOG2E) * values[j])
    else:
        for j in range(count):
            r = np.sqrt(min(values[j], real(1e6)))
            decay = exp2_negative(real(_LOG2E) * r)
            values[j], slopes[j] = (real(1) + r) * decay, real(0.5) * decay


@numba.njit(inline="always")
def _in_whole_vectors(count: int) -> int:
    """Rounded up, so that a loop over part of a strip has no scalar remainder."""
    return (count + 63) // 64 * 64


@compiled
def fill(
    X: Array, strips: Array, n_numbers: int, profile: int, width: int, workspace: Array, out: Array
) -> None:
    """Write the kernel between the rows of X and the first `width` centres into `out`."""
    values, slopes = workspace[0], workspace[1]
    for first in range(0, len(X), 16):
        for s in range((width + STRIP - 1) // STRIP):
            start, count = np.uint64(s * STRIP), min(STRIP, width - s * STRIP)
            for i in range(first, min(first + 16, len(X))):
                _distances(X, i, strips, s, n_numbers, profile, _in_whole_vectors(count), values)
                _apply_profile(values, slopes, profile, _in_whole_vectors(count))
                for j in range(count):
                    out[i, start + np.uint64(j)] = values[j]


@numba.njit(inline="always")
def _measure(row: Array, n_numbers: int, profile: int, gram: Array, slopes: Array) -> float:
    """The numbers' distance from zero before any mixing. `slopes` becomes ``gram @ row``."""
    size = 0.0
    for c in range(n_numbers):
        size += abs(row[c]) if profile == LAPLACIAN else row[c] ** 2
    for c in range(len(gram)):
        total = 0.0
        for other in range(len(gram)):
            total += gram[c, other] * row[other]
        slopes[c] = total
    return size


@compiled
def list_updates(
    ends: Array,
    starts: Array,
    crossed: Array,
    turns: Array,
    moves: Array,
    first_moves: Array,
    n_numbers: int,
    profile: int,
    gram: Array,
    restarts: Array,
    points: Array,
    columns: Array,
    updates: Array,
    places: Array,
) -> tuple[int, int]:
    """Describe walks as the points that `multiply_along` takes.

    `mixed_tiles.Steps` describes the first four arguments. The `moves` of each player begin at its
    entry of `first_moves`. Each has a column, the other player that it depends on, its place in
    `crossed` or else -1, and its side there. If M mixes the numbers, `gram` is ``M @ M.T``.

    `places` gets the point that each step leads to. A walk that returns from far away would have
    lost its distances to rounding, so it goes on from a row of its own. Those are numbered after
    the ends, and written to `restarts` while it has room. Returns how many points and restarts
    there are.
    """
    d, n_categories = turns.shape[2], (ends.shape[1] - n_numbers) // 2
    row, order = np.empty(ends.shape[1]), np.empty(d, np.intp)
    slopes, end_slopes = np.empty(len(gram)), np.empty(len(gram))
    n_points = n_updates = n_restarts = 0
    for i in range(len(ends)):
        points[n_points, 0], points[n_points, 1], unmoved = i, n_updates, n_points
        n_points += 1
        end_size = _measure(ends[i], n_numbers, profile, gram, end_slopes)
        for run in range(2 * len(starts)):
            w, direction, last, size, peak = run // 2, run % 2, unmoved, end_size, end_size
            for c in range(len(row)):
                row[c] = ends[i, c]
            for c in range(len(slopes)):
                slopes[c] = end_slopes[c]
            for player in range(d):
                order[turns[w, direction, player]] = player
            for step in range(d - 1):
                n_before = n_updates
                for move in range(first_moves[order[step]], first_moves[order[step] + 1]):
                    c, place = moves[move, 0], moves[move, 2]
                    old, new = row[c], starts[w, c]
                    if place >= 0 and turns[w, direction, moves[move, 1]] > step:
                        new = crossed[moves[move, 3], i, w, place]
                    first, second, row[c] = old, new, new
                    if c >= n_numbers:
                        old, new = row[c + n_categories], starts[w, c + n_categories]
                        row[c + n_categories] = new
                        updates[n_updates, 2], updates[n_updates, 3] = old, new
                    elif profile == LAPLACIAN:
                        size += abs(new) - abs(old)
                    elif old != new:
                        # The squared distance to z is |x|² - 2 x z + |z|², of mixed rows.
                        change = new - old
                        first, second = change * (new + old), -2 * change
                        size += first
                        if len(gram):
                            first = change * (2 * slopes[c] + change * gram[c, c])
                        for other in range(len(gram)):
                            slopes[other] += change * gram[c, other]
                    if old != new:
                        columns[n_updates], peak = c, max(peak, size)
                        updates[n_updates, 0], updates[n_updates, 1] = first, second
                        n_updates += 1
                if n_updates > n_before:
                    origin = i if last == unmoved else -1
                    if peak > _FAR * (size + 1):
                        if n_restarts < len(restarts):
                            for c in range(len(row)):
                                restarts[n_restarts, c] = row[c]
                        size = peak = _measure(row, n_numbers, profile, gram, slopes)
                        origin, n_updates = len(ends) + n_restarts, n_before
                        n_restarts += 1
                    points[n_points, 0], points[n_points, 1], last = origin, n_updates, n_points
                    n_points += 1
                places[i, w, direction, step] = last
    return n_points, n_restarts


@numba.njit(inline="always")
def _update_distances(
    c: int, updates: Array, u: int, strips: Array, s: int, n_numbers: int, profile: int, out: Array
) -> None:
    """Apply update u, which is of column c, to the distances to strip s."""
    first, second = updates[u, 0], updates[u, 1]
    if c >= n_numbers:
        old, new, zero = updates[u, 2], updates[u, 3], updates.dtype.type(0)
        codes = c + (strips.shape[1] - n_numbers) // 2
        for j in range(STRIP):
            length, code = strips[s, c, j], strips[s, codes, j]
            added = second + length if new != code else zero
            out[j] += added - (first + length if old != code else zero)
    elif profile == LAPLACIAN:
        for j in range(STRIP):
            out[j] += abs(second - strips[s, c, j]) - abs(first - strips[s, c, j])
    else:
        for j in range(STRIP):
            out[j] += first + second * strips[s, c, j]


@compiled
def multiply_along(
    X: Array,
    strips: Array,
    n_numbers: int,
    profile: int,
    unmixed: Array,
    coef: Array,
    points: Array,
    columns: Array,
    updates: Array,
    workspace: Array,
    out: Array,
) -> None:
    """Add kernel times coef, of shape (n_targets, n_strips, STRIP), to `out` at each point.

    A point has a row of X, or -1 for the point before it, and the number of updates up to its own
    last one. They are applied to that row's distances, with the centres in `unmixed`.
    """
    real, distances, values, from_row = X.dtype.type, workspace[0], workspace[1], workspace[2]
    for s in range(len(strips)):
        row, n_done = -1, 0
        for i in range(len(points)):
            if points[i, 0] >= 0 and points[i, 0] != row:
                row = points[i, 0]
                _distances(X, row, strips, s, n_numbers, profile, STRIP, from_row)
            if points[i, 0] >= 0:
                for j in range(STRIP):
                    distances[j] = from_row[j]
            for u in range(n_done, points[i, 1]):
                _update_distances(columns[u], updates, u, unmixed, s, n_numbers, profile, distances)
            n_done = points[i, 1]
            # Rounding may have taken a distance below zero.
            total = real(0)
            if profile in (GAUSSIAN, LAPLACIAN):
                for j in range(STRIP):
                    values[j] = value = exp2_negative(real(_LOG2E) * abs(distances[j]))
                    total += value * coef[0, s, j]
            else:
                for j in range(STRIP):
                    r = np.sqrt(min(abs(distances[j]), real(1e6)))
                    values[j] = value = (real(1) + r) * exp2_negative(real(_LOG2E) * r)
                    total += value * coef[0, s, j]
            out[i, 0] += total
            for target in range(1, len(coef)):
                total = real(0)
                for j in range(STRIP):
                    total += values[j] * coef[target, s, j]
                out[i, target] += total


@compiled
def add_gradient(
    X: Array,
    strips: Array,
    n_numbers: int,
    profile: int,
    s: int,
    weights: Array,
    workspace: Array,
    row_gradient: Array,
    center_gradient: Array,
) -> float:
    """The sum of weights times kernel in strip s, below the diagonal. The rows X are the centres.

    The gradient in the later row of each pair is added to `row_gradient`, which has the shape of X.
    The gradient in the earlier row is added to `center_gradient`, which is shaped like `strips`.
    """
    real, values, slopes, total = X.dtype.type, workspace[0], workspace[1], 0.0
    n_categories, zero = (X.shape[1] - n_numbers) // 2, real(0)
    start = np.uint64(s * STRIP)
    for i in range(s * STRIP + 1, len(X)):
        count, partial_sum = min(STRIP, i - s * STRIP), zero
        padded = _in_whole_vectors(count)
        _distances(X, i, strips, s, n_numbers, profile, padded, values)
        _apply_profile(values, slopes, profile, padded)
        for j in range(count):
            partial_sum += weights[i, start + np.uint64(j)] * values[j]
            slopes[j] *= -weights[i, start + np.uint64(j)]
        slopes[count:padded] = 0
        total += partial_sum
        for c in range(n_numbers):
            x, partial_sum = X[i, c], zero
            if profile == LAPLACIAN:
                for j in range(padded):
                    weighted_slope, z = slopes[j], strips[s, c, j]
                    slope = (weighted_slope if x > z else zero) - (
                        weighted_slope if x < z else zero
                    )
                    partial_sum += slope
                    center_gradient[s, c, j] -= slope
            else:
                for j in range(padded):
                    slope = real(2) * slopes[j] * (x - strips[s, c, j])
                    partial_sum += slope
                    center_gradient[s, c, j] -= slope
            row_gradient[i, c] += partial_sum
        for c in range(n_numbers, n_numbers + n_categories):
            code, partial_sum = X[i, c + n_categories], zero
            for j in range(padded):
                slope = slopes[j] if code != strips[s, c + n_categories, j] else zero
                partial_sum += slope
                center_gradient[s, c, j] += slope
            row_gradient[i, c] += partial_sum
    return total
