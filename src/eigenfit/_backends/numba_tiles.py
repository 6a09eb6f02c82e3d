"""Compiled inner loops of the radial kernels.

Each function is serial and releases the GIL. Centres come transposed in strips of `STRIP`, so a
strip stays in the first-level cache and the loops over it vectorise. Distances are summed from
differences, which is exact near zero, where |x|² + |z|² - 2xz is not.

Rows arrive multiplied by `profiles.STRETCH`, which makes every profile a power of one half.

The loops over a profile add up its values, and the functions return that sum though no caller needs
it. LLVM interleaves the iterations only of a loop with a sum, which makes these a third faster.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from eigenfit._backends.numba_cache import cached_njit
from eigenfit._backends.numba_distances import (
    STRIP,
    expanded_distances,
    l1_distances,
    squared_distances,
)
from eigenfit._backends.numba_width import FULL_WIDTH
from eigenfit._backends.profiles import (
    EXPANDED_GAUSSIAN,
    GAUSSIAN,
    LAPLACIAN,
    LN2,
    MATERN12,
    MATERN52,
)
from eigenfit._common import Array

# (2**r - 1) / r on [-1/2, 1/2], interpolated at Chebyshev's nodes, from the constant term up.
_SERIES64 = (
    0.6931471805599462,
    0.24022650695910075,
    0.05550410866465167,
    0.009618129107618665,
    0.0013333558200794592,
    0.00015403530424776529,
    1.5252672924850737e-05,
    1.3215451633221434e-06,
    1.0205905413765595e-07,
    7.070977866508138e-09,
)
_SERIES32 = (0.693147181, 0.24022349, 0.0555038101, 0.00966636852, 0.00133813025)
# Adding these rounds a float to a whole number, whose low bits can be shifted into the exponent.
_ROUNDER64, _ROUNDER32 = 1.5 * 2**52 + 1023, 1.5 * 2**23 + 127
_PLAIN_POWERS = GAUSSIAN, EXPANDED_GAUSSIAN, LAPLACIAN
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_FAST = {"contract", "reassoc", "nnan", "nsz"}


def compiled(function: Callable) -> Callable:
    """Compile on first use, with a cache on disk wherever one can be written.

    The function may reorder its sums, and must not meet NaN.
    """
    return cached_njit(function, fastmath=_FAST, **FULL_WIDTH, **_OPTIONS)


# A real call would count references to its arrays, which costs a fifth of the time for a strip.
_inlined: Callable[[Callable], Callable] = numba.njit(inline="always")


def _exp2_negative64(t: Any) -> Any:
    t = min(t, 400.0)
    shifted = _ROUNDER64 - t
    r = (_ROUNDER64 - shifted) - t
    series = _SERIES64[-1]
    for i in range(len(_SERIES64) - 2, -1, -1):
        series = series * r + _SERIES64[i]
    power = np.int64(np.float64(shifted).view(np.int64) << 52).view(np.float64)
    return (series * r + 1.0) * power - 2.0**-400


def _exp2_negative32(t: Any) -> Any:
    real = np.float32
    t = min(t, real(60))
    shifted = real(_ROUNDER32) - t
    r = (real(_ROUNDER32) - shifted) - t
    series = real(_SERIES32[-1])
    for i in range(len(_SERIES32) - 2, -1, -1):
        series = series * r + real(_SERIES32[i])
    power = np.int32(real(shifted).view(np.int32) << 23).view(np.float32)
    return (series * r + real(1)) * power - real(2.0**-60)


def exp2_negative(t: Any) -> Any:
    """2**-t for t >= 0 in a form that vectorises. Compiled code takes the overload below.

    Values whose products would be subnormal, and so slow, become 0.
    """
    return _exp2_negative32(t) if isinstance(t, np.float32) else _exp2_negative64(t)


_IN_ORDER: Any = {"fastmath": _FAST - {"reassoc"}, **_OPTIONS}


@overload(exp2_negative, jit_options=_IN_ORDER)
def _choose_exp2_negative(t: Any) -> Callable:
    return _exp2_negative32 if t == numba.float32 else _exp2_negative64


@compiled
def scale_rows(X: Array, origin: Array, factors: Array, out: Array) -> None:
    """Centre and scale in float64, then round into `out`, with squares that stay finite."""
    for i in range(len(X)):
        for c in range(X.shape[1]):
            out[i, c] = max(min((X[i, c] - origin[c]) * factors[c], 1e17), -1e17)


@_inlined
def _apply_profile(values: Array, profile: int) -> Any:
    """Turn squared distances (l1 distances for the Laplacian) into kernel values."""
    real = values.dtype.type
    total = real(0)
    if profile in _PLAIN_POWERS:
        for j in range(len(values)):
            values[j] = value = exp2_negative(values[j])
            total += value
    else:
        linear = real(LN2 * (profile != MATERN12))
        quadratic = real(LN2**2 * (profile == MATERN52) / 3)
        for j in range(len(values)):
            r = np.sqrt(min(values[j], real(1e6)))
            values[j] = value = (real(1) + r * (linear + r * quadratic)) * exp2_negative(r)
            total += value
    return total


@_inlined
def _distances(X: Array, i: int, strips: Array, s: int, profile: int, out: Array) -> None:
    """The distances from row i to strip s."""
    if profile == LAPLACIAN:
        l1_distances(X, i, strips, s, out)
    elif profile == EXPANDED_GAUSSIAN:
        expanded_distances(X, i, strips, s, out)
    else:
        squared_distances(X, i, strips, s, out)


@compiled
def fill(X: Array, strips: Array, profile: int, width: int, values: Array, out: Array) -> Any:
    """Write the kernel between the rows of X and the first `width` centres into `out`.

    `values` is a workspace of one strip, here and in the functions below.
    """
    total = X.dtype.type(0)
    # Taking few rows at once writes `out` nearly in order.
    for first in range(0, len(X), 16):
        for s in range((width + STRIP - 1) // STRIP):
            count = min(STRIP, width - s * STRIP)
            for i in range(first, min(first + 16, len(X))):
                _distances(X, i, strips, s, profile, values)
                # An unsigned index needs no test for wrap-around.
                start = np.uint64(s * STRIP)
                if profile in _PLAIN_POWERS:
                    for j in range(count):
                        out[i, start + np.uint64(j)] = value = exp2_negative(values[j])
                        total += value
                    continue
                total += _apply_profile(values, profile)
                for j in range(count):
                    out[i, start + np.uint64(j)] = values[j]
    return total


@compiled
def multiply(X: Array, strips: Array, profile: int, coef: Array, values: Array, out: Array) -> Any:
    """Add kernel times coef, of shape (n_targets, n_strips, STRIP), to `out`; store no tile."""
    in_one_loop = len(coef) == 1 and profile in _PLAIN_POWERS
    of_profile = 0.0
    for s in range(len(strips)):
        for i in range(len(X)):
            _distances(X, i, strips, s, profile, values)
            if in_one_loop:
                total = X.dtype.type(0)
                for j in range(STRIP):
                    total += exp2_negative(values[j]) * coef[0, s, j]
                out[i, 0] += total
                continue
            of_profile += _apply_profile(values, profile)
            for target in range(len(coef)):
                total = X.dtype.type(0)
                for j in range(STRIP):
                    total += values[j] * coef[target, s, j]
                out[i, target] += total
    return of_profile


@compiled
def multiply_symmetric(
    X: Array, row_strip: int, strips: Array, profile: int, coef: Array, workspace: Array, out: Array
) -> Any:
    """As `multiply`, where X are the centres of strip `row_strip`, using the kernel's symmetry.

    `out` has the shape of `coef`. `workspace` has one strip for each target, and one more.
    """
    values, mirrored, of_profile = workspace[0], workspace[1:], 0.0
    for s in range(row_strip + 1):
        mirrored[:] = 0
        for i in range(len(X)):
            _distances(X, i, strips, s, profile, values)
            of_profile += _apply_profile(values, profile)
            for target in range(len(coef)):
                total, weight = X.dtype.type(0), coef[target, row_strip, i]
                for j in range(STRIP):
                    total += values[j] * coef[target, s, j]
                    mirrored[target, j] += values[j] * weight
                out[target, row_strip, i] += total
        for target in range(len(coef) if s < row_strip else 0):
            for j in range(STRIP):
                out[target, s, j] += mirrored[target, j]
    return of_profile


@compiled
def fill_from_point(x: Array, columns: Array, factors: Array, profile: int, out: Array) -> None:
    """The kernel between one row and centres that come as `columns` (d, m), neither yet scaled."""
    for start in range(0, len(out), STRIP):
        values = out[start : start + STRIP]
        values[:] = 0
        for c in range(len(x)):
            column, coordinate, factor = columns[c, start : start + STRIP], x[c], factors[c]
            for j in range(len(values)):
                gap = min(abs(column[j] - coordinate) * factor, 1e17)
                values[j] += gap if profile == LAPLACIAN else gap * gap
        _apply_profile(values, profile)


@compiled
def from_products(
    X: Array, Z: Array, x_norms: Array, z_norms: Array, profile: int, width: int, out: Array
) -> Any:
    """Turn the dot products in `out` into kernel values. Norms are squared."""
    real = out.dtype.type
    cancellation_limit, of_profile = real(0.01), 0.0
    for i in range(len(X)):
        row = out[i, :width]
        n_close = 0
        for j in range(width):
            norms = x_norms[i] + z_norms[j]
            row[j] = norms - real(2) * row[j]
            n_close += row[j] <= cancellation_limit * norms
        for j in range(width if n_close else 0):
            if row[j] <= cancellation_limit * (x_norms[i] + z_norms[j]):
                total = real(0)
                for c in range(X.shape[1]):
                    difference = X[i, c] - Z[j, c]
                    total += difference * difference
                row[j] = total
        of_profile += _apply_profile(row, profile)
    return of_profile
