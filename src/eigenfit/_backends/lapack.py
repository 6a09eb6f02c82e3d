"""In-place BLAS and LAPACK on blocks of row-major matrices.

SciPy's Python wrappers hold the GIL and copy any block that is not contiguous. Its function
pointers do neither. Fortran reads a row-major matrix as its transpose, so our lower triangles are
its upper ones and the products below are written back to front.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from eigenfit._common import Array


@cache
def _routine(name: str, n_arguments: int) -> Callable[..., None]:
    library = "blas" if name[1:] in ("gemm", "syrk", "trmm", "trsm", "trsv") else "lapack"
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)


def _call(name: str, dtype: np.dtype, *arguments: Any) -> None:
    """Pass everything by reference. A matrix is followed by its leading dimension."""
    is_single = dtype == np.float32
    pointers: list[Any] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            pointers.append(argument.ctypes.data)
            if argument.ndim == 2:
                rows, columns = argument.shape
                assert argument.dtype == dtype
                assert columns <= 1 or not rows or argument.strides[1] == argument.itemsize
                stride = argument.strides[0] // argument.itemsize if rows > 1 else columns
                pointers.append(ctypes.byref(ctypes.c_int(max(stride, 1))))
        elif isinstance(argument, str):
            pointers.append(argument.encode())
        elif isinstance(argument, float):
            real = ctypes.c_float if is_single else ctypes.c_double
            pointers.append(ctypes.byref(real(argument)))
        else:
            pointers.append(ctypes.byref(ctypes.c_int(argument)))
    _routine(("s" if is_single else "d") + name, len(pointers))(*pointers)


def _call_with_status(name: str, dtype: np.dtype, *arguments: Any) -> int:
    status = np.zeros(1, np.int32)
    _call(name, dtype, *arguments, status)
    return int(status[0])


def add_gram(C: Array, A: Array) -> None:
    """C += Aᵀ A, in the lower triangle."""
    _call("syrk", C.dtype, "U", "N", len(C), len(A), 1.0, A, 1.0, C)


def add_cross_product(C: Array, A: Array, B: Array) -> None:
    """C += Aᵀ B."""
    _call("gemm", C.dtype, "N", "T", B.shape[1], A.shape[1], len(A), 1.0, B, A, 1.0, C)


def subtract_square(C: Array, A: Array) -> None:
    """C -= A Aᵀ, in the lower triangle."""
    _call("syrk", C.dtype, "U", "T", len(C), A.shape[1], -1.0, A, 1.0, C)


def subtract_product(C: Array, A: Array, B: Array) -> None:
    """C -= A Bᵀ."""
    _call("gemm", C.dtype, "T", "N", len(B), len(A), A.shape[1], -1.0, B, A, 1.0, C)


def cholesky(A: Array) -> bool:
    """Replace the lower triangle by its factor. False if A is not positive definite."""
    return not _call_with_status("potrf", A.dtype, "U", len(A), A)


def solve_lower(L: Array, B: Array, transpose: bool) -> None:
    """Replace each row b of B by L⁻¹ b, or by L⁻ᵀ b."""
    flag = "N" if transpose else "T"
    if len(B) <= 2:  # trsm copies all of L into its buffers first
        for row in B:
            _call("trsv", L.dtype, "U", flag, "N", len(L), L, row, 1)
    else:
        _call("trsm", L.dtype, "L", "U", flag, "N", len(L), len(B), 1.0, L, B)


def multiply_lower(L: Array, B: Array, transpose: bool) -> None:
    """Replace each row b of B by L b, or by Lᵀ b."""
    _call("trmm", L.dtype, "L", "U", "N" if transpose else "T", "N", len(L), len(B), 1.0, L, B)


def multiply_columns(L: Array, B: Array, factor: float) -> None:
    """Replace B by ``factor L B``."""
    _call("trmm", L.dtype, "R", "U", "N", "N", B.shape[1], len(B), factor, L, B)


def invert_lower(L: Array) -> None:
    """Replace the lower triangle by its inverse."""
    _call_with_status("trtri", L.dtype, "U", "N", len(L), L)


def eigh(A: Array) -> Array:
    """Return the increasing eigenvalues, and replace the rows of A by the eigenvectors.

    Divide and conquer: the default driver can return vectors that are not orthogonal.
    """
    n = len(A)
    values = np.empty(n, A.dtype)
    work = np.empty(1 + 64 * n + 2 * n**2, A.dtype)
    integers = np.empty(3 + 5 * n, np.int32)
    if _call_with_status(
        "syevd", A.dtype, "V", "U", n, A, values, work, len(work), integers, len(integers)
    ):
        raise np.linalg.LinAlgError("The eigendecomposition did not converge.")
    return values
