"""Products of a large matrix with a few vectors.

BLAS copies the large matrix into its own layout first, which takes longer than so few products.
These loops read it in place, once. They take whole row-major arrays and the range of columns to
use, because a slice of columns would not vectorise.
"""

import numpy as np

from eigenfit._backends.numba_tiles import compiled, fill
from eigenfit._common import Array

# So many bytes of each row are read at once, which keeps them in the first-level cache.
_STRIP_BYTES = 4096


@compiled
def add_dots(V: Array, K: Array, first: int, stop: int, out: Array) -> None:
    """``out += V[:, first:stop] @ K[:, first:stop].T``, four rows of K by two of V at a time."""
    zero, last, strip = K.dtype.type(0), len(K) - 1, _STRIP_BYTES // K.itemsize
    for start in range(first, stop, strip):
        columns = slice(start, min(start + strip, stop))
        for i in range(0, len(K), 4):
            # Past the end, the last row stands in, and its results are dropped.
            k0, k1 = K[i, columns], K[min(i + 1, last), columns]
            k2, k3 = K[min(i + 2, last), columns], K[min(i + 3, last), columns]
            for a in range(0, len(V), 2):
                u, v = V[a, columns], V[min(a + 1, len(V) - 1), columns]
                u0 = u1 = u2 = u3 = v0 = v1 = v2 = v3 = zero
                for j in range(len(u)):
                    u0, v0 = u0 + u[j] * k0[j], v0 + v[j] * k0[j]
                    u1, v1 = u1 + u[j] * k1[j], v1 + v[j] * k1[j]
                    u2, v2 = u2 + u[j] * k2[j], v2 + v[j] * k2[j]
                    u3, v3 = u3 + u[j] * k3[j], v3 + v[j] * k3[j]
                sums = (u0, u1, u2, u3), (v0, v1, v2, v3)
                for b in range(min(2, len(V) - a)):
                    for r in range(min(4, len(K) - i)):
                        out[a + b, i + r] += sums[b][r]


@compiled
def add_mixtures(V: Array, K: Array, first: int, stop: int, out: Array) -> None:
    """``out[:, first:stop] += V @ K[:, first:stop]``, eight rows of K at a time."""
    n_unrolled, strip = len(K) // 8 * 8, _STRIP_BYTES // K.itemsize
    for start in range(first, stop, strip):
        columns = slice(start, min(start + strip, stop))
        for i in range(0, n_unrolled, 8):
            k0, k1, k2, k3 = K[i, columns], K[i + 1, columns], K[i + 2, columns], K[i + 3, columns]
            k4, k5, k6, k7 = (
                K[i + 4, columns],
                K[i + 5, columns],
                K[i + 6, columns],
                K[i + 7, columns],
            )
            for a in range(len(V)):
                v0, v1, v2, v3 = V[a, i], V[a, i + 1], V[a, i + 2], V[a, i + 3]
                v4, v5, v6, v7 = V[a, i + 4], V[a, i + 5], V[a, i + 6], V[a, i + 7]
                sums = out[a, columns]
                for j in range(len(sums)):
                    first = v0 * k0[j] + v1 * k1[j] + v2 * k2[j] + v3 * k3[j]
                    sums[j] += first + v4 * k4[j] + v5 * k5[j] + v6 * k6[j] + v7 * k7[j]
        for i in range(n_unrolled, len(K)):
            row = K[i, columns]
            for a in range(len(V)):
                v0, sums = V[a, i], out[a, columns]
                for j in range(len(sums)):
                    sums[j] += v0 * row[j]


@compiled
def add_error_sums(
    X: Array,
    strips: Array,
    profile: int,
    coef: Array,
    errors: Array,
    w: Array,
    workspace: Array,
    out: Array,
) -> float:
    """`Block.error_sums` from tiles that stay in the cache.

    `workspace` holds one tile and a spare row. The result is that of `fill`.
    """
    width, size = out.shape[1], len(workspace) - 1
    of_profile = 0.0
    for first in range(0, len(X), size):
        rows = X[first : first + size]
        K, weighted_errors = workspace[: len(rows)], np.zeros((len(errors), len(rows)), X.dtype)
        of_profile += fill(rows, strips, profile, width, workspace[size, : strips.shape[2]], K)
        add_dots(coef, K, 0, width, weighted_errors)
        for a in range(len(errors)):
            for i in range(len(rows)):
                weighted_errors[a, i] = (errors[a, first + i] + weighted_errors[a, i]) * w[
                    a, first + i
                ]
                errors[a, first + i] = weighted_errors[a, i]
        add_mixtures(weighted_errors, K, 0, width, out)
    return of_profile
