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


@numba.njit(inline="always")
def _distances(
    X: Array, i: int, strips: Array, s: int, n_numbers: int, profile: int, out: Array
) -> None:
    """The distances from row i to strip s. The numbers are padded to a multiple of four."""
    out[:] = 0
    for c in range(0, n_numbers, 4):
        x0, x1, x2, x3 = X[i, c], X[i, c + 1], X[i, c + 2], X[i, c + 3]
        if profile == LAPLACIAN:
            for j in range(STRIP):
                first = abs(x0 - strips[s, c, j]) + abs(x1 - strips[s, c + 1, j])
                out[j] += first + abs(x2 - strips[s, c + 2, j]) + abs(x3 - strips[s, c + 3, j])
        else:
            for j in range(STRIP):
                d0, d1 = x0 - strips[s, c, j], x1 - strips[s, c + 1, j]
                d2, d3 = x2 - strips[s, c + 2, j], x3 - strips[s, c + 3, j]
                out[j] += d0 * d0 + d1 * d1 + d2 * d2 + d3 * d3
    n_categories, zero = (X.shape[1] - n_numbers) // 2, X.dtype.type(0)
    for c in range(n_numbers, n_numbers + n_categories):
        length, code = X[i, c], X[i, c + n_categories]
        for j in range(STRIP):
            apart = length + strips[s, c, j]
            out[j] += apart if code != strips[s, c + n_categories, j] else zero


@numba.njit(inline="always")
def _apply_profile(values: Array, slopes: Array, profile: int) -> None:
    """Turn distances into kernel values, and write their negated derivatives."""
    real = values.dtype.type
    if profile in (GAUSSIAN, LAPLACIAN):
        for j in range(STRIP):
            values[j] = slopes[j] = exp2_negative(real(_LOG2E) * values[j])
    else:
        for j in range(STRIP):
            r = np.sqrt(min(values[j], real(1e6)))
            decay = exp2_negative(real(_LOG2E) * r)
            values[j], slopes[j] = (real(1) + r) * decay, real(0.5) * decay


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
                _distances(X, i, strips, s, n_numbers, profile, values)
                _apply_profile(values, slopes, profile)
                for j in range(count):
                    out[i, start + np.uint64(j)] = values[j]


@numba.njit(inline="always")
def _update_distances(
    X: Array, i: int, strips: Array, s: int, n_numbers: int, profile: int, out: Array
) -> None:
    """Turn the distances from row i - 1 to strip s into those from row i."""
    for c in range(n_numbers):
        old, new = X[i - 1, c], X[i, c]
        if old != new and profile == LAPLACIAN:
            for j in range(STRIP):
                out[j] += abs(new - strips[s, c, j]) - abs(old - strips[s, c, j])
        elif old != new:
            for j in range(STRIP):
                out[j] += (new - old) * ((new - strips[s, c, j]) + (old - strips[s, c, j]))
    n_categories, zero = (X.shape[1] - n_numbers) // 2, X.dtype.type(0)
    for c in range(n_numbers, n_numbers + n_categories):
        old, new = X[i - 1, c + n_categories], X[i, c + n_categories]
        old_length, new_length = X[i - 1, c], X[i, c]
        if old != new:
            for j in range(STRIP):
                length, code = strips[s, c, j], strips[s, c + n_categories, j]
                added = new_length + length if new != code else zero
                out[j] += added - (old_length + length if old != code else zero)


@compiled
def multiply_along(
    X: Array,
    strips: Array,
    n_numbers: int,
    profile: int,
    coef: Array,
    follows: Array,
    workspace: Array,
    out: Array,
) -> None:
    """Add kernel times coef, of shape (n_targets, n_strips, STRIP), to `out`.

    A row that `follows` the one before it costs only the columns in which they differ.
    """
    real, distances, values = X.dtype.type, workspace[0], workspace[1]
    for s in range(len(strips)):
        for i in range(len(X)):
            if follows[i]:
                _update_distances(X, i, strips, s, n_numbers, profile, distances)
            else:
                _distances(X, i, strips, s, n_numbers, profile, distances)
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
    weights: Array,
    workspace: Array,
    row_gradient: Array,
    center_gradient: Array,
) -> float:
    """The sum of weights times kernel below the diagonal, where the rows X are the centres.

    The gradient in the later row of each pair is added to `row_gradient`, which has the shape of X.
    The gradient in the earlier row is added to `center_gradient`, which is shaped like `strips`.
    """
    real, values, slopes, total = X.dtype.type, workspace[0], workspace[1], 0.0
    n_categories, zero = (X.shape[1] - n_numbers) // 2, real(0)
    for s in range((len(X) + STRIP - 1) // STRIP):
        start = np.uint64(s * STRIP)
        for i in range(s * STRIP + 1, len(X)):
            _distances(X, i, strips, s, n_numbers, profile, values)
            _apply_profile(values, slopes, profile)
            count, partial_sum = min(STRIP, i - s * STRIP), zero
            for j in range(count):
                partial_sum += weights[i, start + np.uint64(j)] * values[j]
                slopes[j] *= -weights[i, start + np.uint64(j)]
            slopes[count:] = 0
            total += partial_sum
            for c in range(n_numbers):
                x, partial_sum = X[i, c], zero
                if profile == LAPLACIAN:
                    for j in range(STRIP):
                        weighted_slope, z = slopes[j], strips[s, c, j]
                        slope = (weighted_slope if x > z else zero) - (
                            weighted_slope if x < z else zero
                        )
                        partial_sum += slope
                        center_gradient[s, c, j] -= slope
                else:
                    for j in range(STRIP):
                        slope = real(2) * slopes[j] * (x - strips[s, c, j])
                        partial_sum += slope
                        center_gradient[s, c, j] -= slope
                row_gradient[i, c] += partial_sum
            for c in range(n_numbers, n_numbers + n_categories):
                code, partial_sum = X[i, c + n_categories], zero
                for j in range(STRIP):
                    slope = slopes[j] if code != strips[s, c + n_categories, j] else zero
                    partial_sum += slope
                    center_gradient[s, c, j] += slope
                row_gradient[i, c] += partial_sum
    return total
