"""Distances from one row to a strip of centres, in explicit vectors.

A plain loop over the columns loads and stores every sum once for each column. Here the sums stay in
registers. LLVM cuts a long vector into those that the processor has.
"""

from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

STRIP = 256
_VECTOR_BITS = 2048  # eight of AVX2's sixteen registers: enough sums to hide each one's latency


def _sum_over_columns(term: str) -> Any:
    """``function(X, i, strips, s, out)``, for row-major arrays of one type."""
    if not numba.config.DISABLE_JIT:
        with suppress(ImportError):  # This version of numba has other internals.
            return _in_vectors(term)
    return _in_plain_loops(term)


def _in_plain_loops(term: str) -> Any:
    is_product, is_absolute = term == "product", term == "absolute"

    def distances(X: Any, i: int, strips: Any, s: int, out: Any) -> None:
        out[:] = 0
        for c in range(X.shape[1]):
            cell, centers = X[i, c], strips[s, c]
            if is_product:
                out += cell + centers if c == X.shape[1] - 1 else cell * centers
            else:
                out += np.abs(cell - centers) if is_absolute else (cell - centers) ** 2

    return numba.njit(distances)


def _in_vectors(term: str) -> Any:
    from numba.core.cgutils import alloca_once, for_range, int32_t, intp_t

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        X, strips, out = (
            context.make_array(signature.args[position])(context, builder, arguments[position])
            for position in (0, 2, 4)
        )
        dtype, number = signature.args[0].dtype, intp_t
        lanes, alignment = _VECTOR_BITS // dtype.bitwidth, dtype.bitwidth // 8
        vector = ir.VectorType(context.get_value_type(dtype), lanes)
        first_lane = ir.Constant(ir.VectorType(int32_t, lanes), None)
        name = f"llvm.fabs.v{lanes}f{dtype.bitwidth}"
        fabs = builder.module.declare_intrinsic(name, fnty=ir.FunctionType(vector, [vector]))

        def moved(pointer: Any, count: Any, stride: Any) -> Any:
            return builder.gep(pointer, [builder.mul(count, stride)])

        def as_vector(pointer: Any) -> Any:
            return builder.bitcast(pointer, vector.as_pointer())

        d, zero = builder.extract_value(X.shape, 1), ir.Constant(vector, None)
        row = moved(X.data, arguments[1], d)
        strip = moved(strips.data, arguments[3], builder.mul(d, number(STRIP)))
        sums = alloca_once(builder, vector)

        def operands(centers: Any, column: Any) -> tuple[Any, Any]:
            row_value = builder.load(builder.gep(row, [column]))
            row_value = builder.insert_element(zero, row_value, number(0))
            center_values = builder.load(
                as_vector(moved(centers, column, number(STRIP))), align=alignment
            )
            return builder.shuffle_vector(row_value, row_value, first_lane), center_values

        def term_of(row_value: Any, center_values: Any) -> Any:
            if term == "product":
                return builder.fmul(row_value, center_values)
            gap = builder.fsub(row_value, center_values)
            return builder.call(fabs, [gap]) if term == "absolute" else builder.fmul(gap, gap)

        with for_range(builder, number(STRIP // lanes)) as lane_group:
            centers = moved(strip, lane_group.index, number(lanes))
            n_terms = builder.sub(d, number(1)) if term == "product" else d
            first = builder.fadd(*operands(centers, n_terms)) if term == "product" else zero
            builder.store(first, sums)
            with for_range(builder, n_terms) as column:
                added = term_of(*operands(centers, column.index))
                builder.store(builder.fadd(builder.load(sums), added), sums)
            target = as_vector(moved(out.data, lane_group.index, number(lanes)))
            builder.store(builder.load(sums), target, align=alignment)

    def typed(_: Any, X: Any, i: Any, strips: Any, s: Any, out: Any) -> Any:
        if all(array.layout == "C" and array.dtype == X.dtype for array in (X, strips, out)):
            return types.void(X, types.intp, strips, types.intp, out), generate
        return None

    return intrinsic(typed)


# Each writes to out (STRIP,) the distances from row i of X (n, d) to the centres in strip s of
# strips (n_strips, d, STRIP).
squared_distances = _sum_over_columns("square")
l1_distances = _sum_over_columns("absolute")
# The same for `profiles.EXPANDED_GAUSSIAN`, whose last column holds the squared norms.
expanded_distances = _sum_over_columns("product")
