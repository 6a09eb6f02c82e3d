"""A compressed model's function as one compiled loop, in which no row affects another."""

import numpy as np

from eigenfit._backends.numba_tiles import compiled, exp2_negative
from eigenfit._backends.profiles import LN2
from eigenfit._common import Array


@compiled
def evaluate(
    values: Array,
    vectors: Array,
    columns: Array,
    firsts: Array,
    lows: Array,
    slopes: Array,
    passed: Array,
    hinges: Array,
    axes: Array,
    centers: Array,
    coef: Array,
    out: Array,
) -> None:
    """Write the outputs (n, k) for rows of numbers, and of their levels' vectors.

    Column g is a piecewise linear function, whose ramps start at index ``firsts[g]``. A value lies
    on one ramp. It contributes that ramp's row of `passed`, which sums the earlier ramps, plus a
    fraction of the ramp's row of `hinges`. `axes` and `coef` are transposed.
    """
    real, n_ramps, n_centers = np.float32, len(lows), centers.shape[1]
    units = np.empty(n_centers + hinges.shape[1], real)
    bumps, sums = units[:n_centers], units[n_centers:]
    for i in range(len(values)):
        for j in range(len(sums)):
            sums[j] = hinges[-1, j]
        for g in range(len(columns)):
            x, r = values[i, columns[g]], firsts[g]
            for later in range(firsts[g] + 1, firsts[g + 1]):
                r += x > lows[later]
            rise = real(min(max((x - lows[r]) * slopes[r], 0.0), 1.0))
            for j in range(len(sums)):
                sums[j] += passed[r, j] + rise * hinges[r, j]
        for c in range(vectors.shape[1]):
            entry = vectors[i, c]
            for j in range(len(sums)):
                sums[j] += entry * hinges[n_ramps + c, j]
        for j in range(len(sums)):
            sums[j] = max(sums[j], real(0))
        for j in range(n_centers):
            bumps[j] = 0
        for a in range(len(axes)):
            coordinate = real(0)
            for j in range(len(sums)):
                coordinate += sums[j] * axes[a, j]
            for j in range(n_centers):
                gap = coordinate - centers[a, j]
                bumps[j] += gap * gap
        for j in range(n_centers):
            bumps[j] = exp2_negative(real(1 / LN2) * bumps[j])
        for target in range(len(coef)):
            total = coef[target, -1]
            for j in range(len(units)):
                total += units[j] * coef[target, j]
            out[i, target] = total
