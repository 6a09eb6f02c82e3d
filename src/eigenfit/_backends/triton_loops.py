# mypy: disable-error-code="no-untyped-def, assignment"
"""Compiled GPU loops of the radial kernels. Importing this needs Triton.

Each thread keeps a few points in its registers and walks along the other set, whose points all
threads read at once. Points arrive stretched as `profiles.STRETCH` says. Triton reads annotations
itself, so pointers have none.
"""

import triton
import triton.language as tl

from eigenfit._backends import profiles

_GAUSSIAN, _MATERN32 = tl.constexpr(profiles.GAUSSIAN), tl.constexpr(profiles.MATERN32)
_MATERN52, _LAPLACIAN = tl.constexpr(profiles.MATERN52), tl.constexpr(profiles.LAPLACIAN)
_LN2 = tl.constexpr(profiles.LN2)
# A Gaussian whose points are extended, so that their dot product is the exponent.
BY_PRODUCT = tl.constexpr(-1)
# A long running sum in float32 would lose more than the terms' own rounding.
RUN = tl.constexpr(32)


@triton.jit
def _held(points, numbers, present, N_COLUMNS: tl.constexpr):
    """A tuple of the columns of these points."""
    columns = ()
    for c in tl.static_range(N_COLUMNS):
        columns = columns + (tl.load(points + numbers * N_COLUMNS + c, present, 0),)  # noqa: RUF005
    return columns


@triton.jit
def _kernel(held, point, N_COLUMNS: tl.constexpr, PROFILE: tl.constexpr):
    """Between the held points and one other."""
    t = tl.zeros_like(held[0])
    for c in tl.static_range(N_COLUMNS):
        x, z = held[c], tl.load(point + c)
        if PROFILE == BY_PRODUCT:
            t -= x * z
        elif PROFILE == _LAPLACIAN:
            t += tl.abs(x - z)
        else:
            t += (x - z) * (x - z)
    if PROFILE != _GAUSSIAN and PROFILE != _LAPLACIAN and PROFILE != BY_PRODUCT:
        t = tl.sqrt(tl.minimum(t, 1e6))
    value = tl.exp2(-t)
    ln2 = tl.full((), _LN2, t.dtype)  # a bare constant would be rounded to float32
    if PROFILE == _MATERN32:
        value *= 1 + t * ln2
    if PROFILE == _MATERN52:
        value *= 1 + t * (ln2 + t * (ln2 * ln2 / 3))
    return value


@triton.jit(do_not_specialize=["n_rows", "n_centers"])
def fill(
    rows,
    centers,
    out,
    n_rows,
    n_centers,
    N_COLUMNS: tl.constexpr,
    PROFILE: tl.constexpr,
    HELD: tl.constexpr,
):
    """Write the (n_rows, n_centers) matrix. The grid is runs of rows by blocks of centres."""
    numbers = tl.program_id(1).to(tl.int64) * HELD + tl.arange(0, HELD)
    present = numbers < n_centers
    held = _held(centers, numbers, present, N_COLUMNS)
    first = tl.program_id(0).to(tl.int64) * RUN
    for i in range(first, tl.minimum(first + RUN, n_rows)):
        value = _kernel(held, rows + i * N_COLUMNS, N_COLUMNS, PROFILE)
        tl.store(out + i * n_centers + numbers, value, present)


@triton.jit(do_not_specialize=["n_rows", "n_centers", "span"])
def multiply(
    rows,
    centers,
    coef,
    out,
    n_rows,
    n_centers,
    span,
    N_COLUMNS: tl.constexpr,
    N_TARGETS: tl.constexpr,
    PROFILE: tl.constexpr,
    HELD: tl.constexpr,
):
    """Kernel times coef (n_centers, N_TARGETS), with no tile stored.

    The grid is blocks of rows by spans of centres, and each span writes its own part of the
    float64 `out` (n_spans, N_TARGETS, n_rows).
    """
    numbers = tl.program_id(0).to(tl.int64) * HELD + tl.arange(0, HELD)
    present = numbers < n_rows
    held = _held(rows, numbers, present, N_COLUMNS)
    part = tl.program_id(1).to(tl.int64)
    stop = tl.minimum((part + 1) * span, n_centers)
    totals = (tl.zeros((HELD,), tl.float64),) * N_TARGETS
    for first in range(part * span, stop, RUN):
        sums = (tl.zeros_like(held[0]),) * N_TARGETS
        for j in range(first, tl.minimum(first + RUN, stop)):
            value = _kernel(held, centers + j * N_COLUMNS, N_COLUMNS, PROFILE)
            updated = ()
            for t in tl.static_range(N_TARGETS):
                term = value * tl.load(coef + j * N_TARGETS + t)
                updated = updated + (sums[t] + term,)  # noqa: RUF005
            sums = updated
        carried = ()
        for t in tl.static_range(N_TARGETS):
            carried = carried + (totals[t] + sums[t].to(tl.float64),)  # noqa: RUF005
        totals = carried
    for t in tl.static_range(N_TARGETS):
        tl.store(out + (part * N_TARGETS + t) * n_rows + numbers, totals[t], present)
