"""A kernel of places on a globe."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from eigenfit._common import Array
from eigenfit.kernels._base import (
    Columns,
    Combination,
    Constant,
    Kernel,
    Visitor,
    Wrapper,
    row_gradient,
)
from eigenfit.kernels._radial import RBF, Matern, is_automatic, rescaled

RADIUS = 180 / np.pi  # On this sphere, a degree of arc has the length 1.


class Sphere(Wrapper):
    """A kernel of the distance between places, which are longitude and latitude in degrees.

    It has no seam at the date line or the poles. The distance is the straight line through the
    globe, with which every kernel stays positive definite. Its unit is a degree of a great circle,
    or 111.2 km on Earth.

    Parameters
    ----------
    kernel : Kernel
        `RBF` or `Matern` with one length scale for all directions, a kernel of your own, or sums
        and products of those. It sees three Cartesian coordinates. Where X has further columns,
        write ``Sphere(kernel).on([longitude, latitude])``.

    Examples
    --------
    >>> from eigenfit.kernels import RBF, Sphere
    >>> Sphere(RBF(1))([[179.5, 0]], [[-179.5, 0]]).round(2)
    array([[0.61]])
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def _view(self, X: Any) -> Array:
        return cartesian(X.toarray() if sparse.issparse(X) else X)

    def _around(self, kernel: Kernel) -> Kernel:
        return Sphere(kernel)

    def _check(self, n_columns: int) -> None:
        if n_columns != 2:
            raise ValueError(
                f"Sphere takes two columns, longitude and latitude, but sees {n_columns}. Name "
                "them with Sphere(kernel).on([longitude, latitude])."
            )
        _check_isotropic(self.kernel)
        self.kernel._check(3)

    def _fit(self, columns: Columns) -> Kernel:
        X, Y = columns.rows()
        if (latitude := np.abs(X[:, 1]).max()) > 90:
            raise ValueError(
                f"Sphere takes longitude and then latitude, in degrees, but a latitude is "
                f"{latitude:g} from the equator. Check the order of the two columns."
            )
        points = self._view(X)
        viewed = replace(
            columns,
            count=3,
            mean_and_spread=lambda: (points.mean(axis=0), points.std(axis=0)),
            rows=lambda: (points, Y),
        )
        shared = self.kernel._map(lambda k, _: rescaled(k, "shared") if is_automatic(k) else k)
        return Sphere(shared._fit(viewed))

    def _map(self, function: Visitor, values: Array | None = None) -> Kernel:
        """The three coordinates get the values of the longitude and, twice, of the latitude."""
        self._check(2 if values is None else len(values))
        return Sphere(self.kernel._map(function, None if values is None else values[[0, 1, 1]]))

    def _shares(
        self, X: Any, Z: Any, weights: Array, wanted: Callable[[Kernel], bool], columns: Any = ...
    ) -> Iterator[tuple[Kernel, Any, Any, Array, Any]]:
        if columns is ...:
            return super()._shares(X, Z, weights, wanted)
        return iter([(self, X, Z, weights, columns)])  # The parts see none of the columns.

    def _row_gradient(self, X: Array, Z: Array, weights: Array) -> Array:
        slopes = row_gradient(self.kernel, self._view(X), self._view(Z), weights)
        # A quarter turn of either angle gives the direction in which that angle moves a point.
        east = cartesian(X * [1, 0] + [90, 0]) * np.cos(np.radians(X[:, 1:]))
        north = cartesian(X + np.array([0, 90]))
        return np.column_stack([(slopes * way).sum(axis=1) for way in (east, north)]) / RADIUS

    _on_sparse = Wrapper._matrix


def cartesian(degrees: Array) -> Array:
    """Points (..., 3) of the sphere, from longitudes and latitudes (..., 2)."""
    longitude, latitude = np.moveaxis(np.radians(degrees, dtype=np.float64), -1, 0)
    ring = RADIUS * np.cos(latitude)
    coordinates = ring * np.cos(longitude), ring * np.sin(longitude), RADIUS * np.sin(latitude)
    return np.moveaxis(np.array(coordinates), 0, -1)


def _check_isotropic(kernel: Any) -> None:
    """Refuse those of our kernels that would depend on where the axes leave the globe."""
    if isinstance(kernel, Combination):
        _check_isotropic(kernel.k1)
        _check_isotropic(kernel.k2)
        return
    if isinstance(kernel, RBF | Matern):
        is_fit = np.ndim(kernel.length_scale) == 0 and kernel.length_scale != "rotated"
    else:
        is_users = isinstance(kernel, Kernel) and kernel._stored_as in ("Kernel", "FunctionKernel")
        is_fit = is_users or isinstance(kernel, Constant)
    if not is_fit:
        raise ValueError(
            "Sphere takes a kernel of the distance with one length scale, such as Matern() or "
            f"RBF(5); got {kernel!r}."
        )
