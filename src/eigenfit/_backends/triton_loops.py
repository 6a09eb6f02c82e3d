# mypy: disable-error-code="no-untyped-def, assignment"
"""Compiled GPU loops of the Gaussian kernel. Importing this needs Triton.

Each thread keeps a few points in its registers and walks along the other set, whose points all
threads read at once. Points arrive stretched as `profiles.STRETCH` says. Triton reads annotations
itself, so pointers have none.
"""

import triton
import triton.language as tl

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
def _kernel(held, point, N_COLUMNS: tl.constexpr):
    """The kernel between the held points and one other. Differences are exact near zero."""
    t = tl.zeros_like(held[0])
    for c in tl.static_range(N_COLUMNS):
        gap = held[c] - tl.load(point + c)
        t += gap * gap
    return tl.exp2(-t)


@triton.jit(do_not_specialize=["n_rows", "n_centers"])
def fill(
    rows,
    centers,
    out,
    n_rows,
    n_centers,
    N_COLUMNS: tl.constexpr,
    HELD: tl.constexpr,
):
    """Write the (n_rows, n_centers) matrix. The grid is runs of rows by blocks of centres."""
    numbers = tl.program_id(1).to(tl.int64) * HELD + tl.arange(0, HELD)
    present = numbers < n_centers
    held = _held(centers, numbers, present, N_COLUMNS)
    first = tl.program_id(0).to(tl.int64) * RUN
    for i in range(first, tl.minimum(first + RUN, n_rows)):
        value = _kernel(held, rows + i * N_COLUMNS, N_COLUMNS)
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
    HELD: tl.constexpr,
):
    """Kernel times coef (n_centers, N_TARGETS), with no tile stored.

    The grid is blocks of rows by spans of centres, and each span writes its own part of the
    float64 `out` (n_spans, N_TARGETS, n_rows).
    """
    numbers = tl.program_id(0).to(tl.int64) * HELD + tl.arange(0, HELD)
    present = numbers < n_rows
    held = _held(rows, numbers, present, N_COLUMNS)
    span_index = tl.program_id(1).to(tl.int64)
    stop = tl.minimum((span_index + 1) * span, n_centers)
    totals = (tl.zeros((HELD,), tl.float64),) * N_TARGETS
    for first in range(span_index * span, stop, RUN):
        sums = (tl.zeros_like(held[0]),) * N_TARGETS
        for j in range(first, tl.minimum(first + RUN, stop)):
            value = _kernel(held, centers + j * N_COLUMNS, N_COLUMNS)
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
        tl.store(out + (span_index * N_TARGETS + t) * n_rows + numbers, totals[t], present)
