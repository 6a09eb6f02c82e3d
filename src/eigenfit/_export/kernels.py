"""The kernels, between one row of a graph and the centres."""

from typing import Any

import numpy as np

from eigenfit._backends import CpuBackend
from eigenfit._backends.profiles import from_squares
from eigenfit._export.refusal import refusal
from eigenfit._export.series import KERNELS, series_kernel_row
from eigenfit.kernels import RBF, Laplacian, Linear, Matern, Periodic, Polynomial, Sigmoid, Tanimoto
from eigenfit.kernels._base import Constant, OnColumns, Product, Sum
from eigenfit.kernels._dot_product import tanimoto
from eigenfit.kernels._mixed import Mixed, mixed_kernel
from eigenfit.kernels._sphere import RADIUS, Sphere


def kernel_row(kernel: Any, x: Any, Z: Any) -> Any:
    """Shape (1, m), for x (1, d) and centres (m, d) that are an array or x itself."""
    kind, d = type(kernel), x.shape[1]  # A subclass may have any formula.
    if kind in (Sum, Product):
        return kernel._join(kernel_row(kernel.k1, x, Z), kernel_row(kernel.k2, x, Z))
    if kind is OnColumns:
        return kernel_row(kernel.kernel, kernel._view(x), kernel._view(Z))
    if kind is Constant:
        # With two axes, since a runtime may fold a scalar into a product in float32.
        return np.full((1, 1), float(kernel.value))
    if kind is Sphere:
        return kernel_row(kernel.kernel, cartesian(x), cartesian(Z))
    if kind in (RBF, Matern) and kernel._is_rotated:
        gaps = kernel._inverse_scale().T @ (x.T - Z.T)
        return _profile(kernel, np.ones((1, d)) @ (gaps * gaps))
    if kind in (RBF, Matern, Laplacian):
        return _profile(kernel, _sums(kernel, x.T - Z.T))
    if kind is Periodic:
        chords = 2 * np.sin((x.T - Z.T) * (np.pi / _by_column(kernel.period, d)).T)
        return _profile(kernel, _sums(kernel, chords))
    if kind in KERNELS:
        return series_kernel_row(kernel, x, Z)
    if kind is Mixed:
        return _mixed(kernel, x, Z)
    if kind in (Linear, Polynomial, Sigmoid):
        origin = getattr(kernel, "origin_", 0.0)
        return kernel._shape(_products(x - origin, Z - origin), d, CpuBackend(1))
    if kind is Tanimoto:
        return tanimoto(_products(x, Z), (x * x).sum(1)[:, None] + (Z * Z).sum(1))
    name = getattr(getattr(kernel, "function", None), "__name__", kind.__name__)
    raise refusal(f"the kernel {name}", compresses=True)


def cartesian(degrees: Any) -> Any:
    """As `kernels._sphere.cartesian`. Runtimes have a sine in float64, but no cosine."""
    radians = degrees * np.full((1, 2), np.pi / 180)
    sines, cosines = np.sin(radians), np.sin(radians + np.full((1, 2), np.pi / 2))
    ring = cosines[:, 1:]
    points = np.hstack([ring * cosines[:, :1], ring * sines[:, :1], sines[:, 1:]])
    return points * np.full((1, 3), RADIUS)


def _products(x: Any, Z: Any) -> Any:
    # Older runtimes fuse a transposed tensor into an operator that they lack in float64.
    return x @ Z.T if isinstance(Z, np.ndarray) else (x * Z).sum(1)[None]


def _by_column(value: Any, d: int) -> Any:
    return np.ones((1, d)) * np.asarray(value, np.float64)


def _sums(kernel: Any, gaps: Any) -> Any:
    """The scaled l1 or squared distances (1, m), from differences (d, m)."""
    return _scaled_sum(kernel, np.abs(gaps) if kernel._norm == 1 else gaps * gaps)


def _scaled_sum(kernel: Any, parts: Any) -> Any:
    return _by_column(kernel.length_scale, len(parts)) ** -kernel._norm @ parts


def _profile(kernel: Any, sums: Any) -> Any:
    return np.exp(-sums) if kernel._norm == 1 else from_squares(sums, kernel._profile)


def _mixed(kernel: Mixed, x: Any, Z: Any) -> Any:
    first, plain = kernel.n_numbers, mixed_kernel(kernel.profile, kernel.n_numbers, 0)
    last = (first + x.shape[1]) // 2
    lengths = x[:, first:last].T + Z[:, first:last].T
    sums = _scaled_sum(plain, np.where(x[:, last:].T == Z[:, last:].T, 0.0, lengths))
    if first:
        sums = sums + _sums(plain, x[:, :first].T - Z[:, :first].T)
    return _profile(plain, sums)
