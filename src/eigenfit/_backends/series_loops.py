"""The Kalman filter and smoother of a stationary series, one row at a time.

The kernel at the lag t is ``hᵀ A(t) b``, where h is 1 at the states `seen` and otherwise 0. The
filter tracks S, by which the rows so far have lowered the state's covariance, so it needs neither
the prior covariance nor that of the driving noise (Foreman-Mackey et al., 2017). The smoother is
Bryson and Frazier's, and tracks a matrix N and vectors r.

A *state* array has S or N in its first d rows, and below them one row for each column of targets.
A negative gap starts a new, independent series.

The transition A has few entries in each row. Its *pattern* (5, d, width) lists for each of them the
column, the exponential, whether it takes that one's sine, the power of the gap, and a divisor.
"""

from collections.abc import Callable

import numba
import numpy as np

from eigenfit._backends.numba_cache import cached_njit
from eigenfit._common import Array

_inlined: Callable[[Callable], Callable] = numba.njit(inline="always")


def _compiled(function: Callable) -> Callable:
    return cached_njit(function, fastmath={"contract"}, nogil=True, error_model="numpy")


@_inlined
def _fill(pattern: Array, rates: Array, gap: float, turns: Array, values: Array) -> None:
    """Write the entries of A(gap) into `values`. `turns` is a workspace."""
    for j in range(len(rates)):
        size = np.exp(rates[j, 0] * gap) if gap >= 0 else 0.0
        turns[j, 0], turns[j, 1] = size, 0.0
        if rates[j, 1] != 0:
            angle = rates[j, 1] * gap
            turns[j, 0], turns[j, 1] = size * np.cos(angle), size * np.sin(angle)
    for i in range(values.shape[0]):
        for e in range(values.shape[1]):
            value = 0.0
            divisor = pattern[4, i, e]
            if divisor != 0:
                value = turns[pattern[1, i, e], pattern[2, i, e]] / divisor
                for _ in range(pattern[3, i, e]):
                    value *= gap
            values[i, e] = value


@_inlined
def _move(columns: Array, values: Array, state: Array, work: Array) -> None:
    """Replace S by ``A S Aᵀ``, and each further row m by ``A m``."""
    d, width = values.shape
    for i in range(d):
        first, second, p, q = values[i, 0], values[i, 1], columns[i, 0], columns[i, 1]
        for j in range(d):
            work[i, j] = first * state[p, j] + second * state[q, j]
        for e in range(2, width):
            value = values[i, e]
            if value != 0:
                p = columns[i, e]
                for j in range(d):
                    work[i, j] += value * state[p, j]
    for i in range(d, len(state)):
        for j in range(d):
            work[i, j] = state[i, j]
    for j in range(d):
        first, second, p, q = values[j, 0], values[j, 1], columns[j, 0], columns[j, 1]
        for i in range(j, len(state)):
            state[i, j] = first * work[i, p] + second * work[i, q]
        for e in range(2, width):
            value = values[j, e]
            if value != 0:
                p = columns[j, e]
                for i in range(j, len(state)):
                    state[i, j] += value * work[i, p]
        for i in range(j + 1, d):
            state[j, i] = state[i, j]


@_inlined
def _keep(state: Array, history: Array, row: int) -> None:
    if len(history):
        for i in range(state.shape[0]):
            for j in range(state.shape[1]):
                history[row, i, j] = state[i, j]


@_compiled
def filter_rows(
    pattern: Array,
    rates: Array,
    seen: Array,
    b: Array,
    gaps: Array,
    noises: Array,
    errors: Array,
    state: Array,
    variances: Array,
    gains: Array,
    history: Array,
) -> None:
    """Turn the targets in `errors` (n, r) into those of predicting each row from the earlier ones.

    It also writes their variances, the gains (n, d) and, unless `history` is empty, the state as
    it was before each row's gap.
    """
    d, columns = len(b), pattern[0].astype(np.uint64)
    turns, values, work = np.empty(rates.shape), np.empty(columns.shape), np.empty(state.shape)
    pull, last_gap = np.empty(len(state)), np.inf
    for row in range(len(gaps)):
        _keep(state, history, row)
        if gaps[row] != 0:
            if gaps[row] != last_gap:
                last_gap = gaps[row]
                _fill(pattern, rates, last_gap, turns, values)
            _move(columns, values, state, work)
        for i in range(len(state)):
            total = b[i] if i < d else errors[row, i - d]
            for j in range(len(seen)):
                total -= state[i, seen[j]]
            pull[i] = total
        variance = noises[row]
        for j in range(len(seen)):
            variance += pull[seen[j]]
        variances[row], precision = variance, 1 / variance
        for j in range(d):
            gains[row, j] = pull[j] * precision
        for i in range(len(state)):
            factor = pull[i]
            for j in range(d):
                state[i, j] += factor * gains[row, j]
            if i >= d:
                errors[row, i - d] = factor


@_compiled
def smooth_rows(
    pattern: Array,
    rates: Array,
    seen: Array,
    gaps: Array,
    variances: Array,
    gains: Array,
    errors: Array,
    state: Array,
    precisions: Array,
    history: Array,
    filtered: Array,
    n_targets: float,
    in_b: Array,
    in_rates: Array,
) -> None:
    """Turn the filter's `errors` into the inverse covariance times the targets, last row first.

    The pattern is that of Aᵀ. It also writes that inverse's diagonal and, unless `history` is
    empty, the state at each row. With the filter's history as `filtered`, it adds to the log
    evidence's gradient in b, and in the entries of the logarithm of Aᵀ that the pattern lists.
    """
    d, columns = gains.shape[1], pattern[0].astype(np.uint64)
    turns, values, work = np.empty(rates.shape), np.empty(columns.shape), np.empty(state.shape)
    pull, last_gap = np.empty(len(state)), np.inf
    for row in range(len(gaps) - 1, -1, -1):
        precision = inverse = 1 / variances[row]
        for j in range(d):
            pull[j] = 0.0
        for i in range(d):
            factor = gains[row, i]
            for j in range(d):
                pull[j] += factor * state[i, j]
        for j in range(d):
            precision += pull[j] * gains[row, j]
            in_b[j] += n_targets * pull[j]
        precisions[row] = precision
        for i in range(d, len(state)):
            solved = errors[row, i - d] * inverse
            for j in range(d):
                solved -= state[i, j] * gains[row, j]
            errors[row, i - d] = solved
            for j in range(d):
                in_b[j] += solved * state[i, j]
            pull[i] = -solved
        for k in range(len(seen)):
            for i in range(len(state)):
                state[i, seen[k]] -= pull[i]
        for k in range(len(seen)):
            pull[seen[k]] -= precision
        for k in range(len(seen)):
            for j in range(d):
                state[seen[k], j] -= pull[j]
        _keep(state, history, row)
        gap = gaps[row]
        if gap == 0:
            continue
        if gap != last_gap:
            last_gap = gap
            _fill(pattern, rates, gap, turns, values)
        _move(columns, values, state, work)
        if not len(filtered) or gap < 0:
            continue
        for i in range(d, len(state)):  # The smoothed mean of the state is m less S r.
            for j in range(d):
                work[i, j] = filtered[row, i, j]
            for k in range(d):
                factor = state[i, k]
                for j in range(d):
                    work[i, j] -= factor * filtered[row, k, j]
        for j in range(d):
            for e in range(2):
                k, total = columns[j, e], 0.0
                for i in range(d):
                    total += state[k, i] * filtered[row, j, i]
                total *= n_targets
                for i in range(d, len(state)):
                    total += state[i, k] * work[i, j]
                in_rates[j, e] += gap * total


@_compiled
def interpolate(
    patterns: Array,
    rates: Array,
    h: Array,
    b: Array,
    filtered: Array,
    smoothed: Array,
    following: Array,
    gaps: Array,
    out: Array,
) -> None:
    """The means of ``hᵀ state`` at new times, and in the last column of `out` its variance.

    b is its prior covariance with the state. Each time lies `gaps` (n, 2) after one row and before
    the `following` one. `patterns` are those of A and of Aᵀ.
    """
    d, width = patterns.shape[2:]
    turns, values = np.empty(rates.shape), np.empty((2, d, width))
    back, lowered, cross, ahead = np.empty(d), np.empty(d), np.empty(d), np.empty(d)
    for q in range(len(out)):
        before, after = filtered[following[q]], smoothed[following[q]]
        for side in range(2):
            _fill(patterns[side], rates, gaps[q, 0], turns, values[side])
        _times(patterns[1, 0], values[1], h, back)
        for i in range(d):
            lowered[i] = _dot(before[i], back)
        _times(patterns[0, 0], values[0], lowered, cross)
        for i in range(d):
            cross[i] = b[i] - cross[i]
        _fill(patterns[0], rates, gaps[q, 1], turns, values[0])
        _times(patterns[0, 0], values[0], cross, ahead)
        variance = _dot(h, cross)
        for i in range(d):
            variance -= ahead[i] * _dot(after[i], ahead)
        for i in range(d, len(before)):
            out[q, i - d] = _dot(before[i], back) + _dot(after[i], ahead)
        out[q, -1] = variance


@_inlined
def _times(columns: Array, values: Array, vector: Array, out: Array) -> None:
    for i in range(len(out)):
        total = 0.0
        for e in range(values.shape[1]):
            total += values[i, e] * vector[columns[i, e]]
        out[i] = total


@_inlined
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total
