"""The coordinates in which a kernel is stationary, and the distance that it measures in them."""

from dataclasses import dataclass

import numpy as np

from eigenfit._common import Array
from eigenfit.kernels._base import Combination, Constant, Kernel, OnColumns, leaves
from eigenfit.kernels._radial import Radial, finest_scale
from eigenfit.kernels._sphere import Sphere, cartesian


class Embedding:
    """Appends three Cartesian columns to the rows for each pair of columns under a `Sphere`.

    Attributes
    ----------
    kernel : Kernel
        The same kernel, with the same leaves, as a function of those longer rows.
    spheres : list of list of int
        Each longitude and latitude.
    """

    def __init__(self, kernel: Kernel, n_columns: int) -> None:
        self.spheres: list[list[int]] = []
        self.n_columns = n_columns
        flat = self._flattened(kernel, np.arange(n_columns))
        self.kernel = flat if self.spheres else kernel
        self.n_columns += 3 * len(self.spheres)

    def _flattened(self, kernel: Kernel, columns: Array) -> Kernel:
        if isinstance(kernel, OnColumns):
            return self._flattened(kernel.kernel, columns[kernel.columns])
        if isinstance(kernel, Combination):
            return type(kernel)(*[self._flattened(k, columns) for k in (kernel.k1, kernel.k2)])
        if not isinstance(kernel, Sphere):
            return kernel if isinstance(kernel, Constant) else OnColumns(kernel, columns.tolist())
        if (pair := columns.tolist()) not in self.spheres:
            self.spheres.append(pair)
        first = self.n_columns + 3 * self.spheres.index(pair)
        return OnColumns(kernel.kernel, slice(first, first + 3))

    def __call__(self, X: Array) -> Array:
        """The columns are along the last axis."""
        if not self.spheres:
            return X
        return np.concatenate([X, *[cartesian(X[..., pair]) for pair in self.spheres]], axis=-1)


@dataclass(frozen=True)
class Metric:
    """The distance between embedded rows that are divided by `scales` and multiplied by `shear`.

    The scales are the kernel's shortest along each column. Only a rotated kernel has a shear.
    """

    embedding: Embedding
    scales: Array
    shear: Array | None

    @staticmethod
    def of(kernel: Kernel, n_columns: int) -> "Metric":
        embedding = Embedding(kernel, n_columns)
        kernel, d, shear = embedding.kernel, embedding.n_columns, None
        rotated = [
            (np.asarray(leaf.length_scale), leaf._reach, columns)
            for leaf, columns in leaves(kernel, np.arange(d))
            if isinstance(leaf, Radial) and leaf._is_rotated
        ]
        if rotated:
            matrix, reach, columns = min(rotated, key=lambda each: np.log(each[1]).mean())
            shear = np.eye(d)
            shear[np.ix_(columns, columns)] = reach[:, None] * np.linalg.inv(matrix)
        return Metric(embedding, finest_scale(kernel, d), shear)

    @property
    def column_scales(self) -> Array:
        """Those of the columns as they were given. A sphere's is that of both of its columns."""
        spheres = self.embedding.spheres
        scales, of_spheres = np.split(self.scales.copy(), [len(self.scales) - 3 * len(spheres)])
        for pair, scale in zip(spheres, of_spheres[::3], strict=True):
            scales[pair] = np.minimum(scales[pair], scale)
        return scales

    def points(self, X: Array, origin: Array) -> Array:
        """Coordinates in which this is the Euclidean distance, with a row `origin` at 0."""
        points = (self.embedding(X) - self.embedding(origin)) / self.scales
        points = np.clip(points, -1e17, 1e17)  # Squares stay finite.
        return points if self.shear is None else points @ self.shear

    def distortion(self, other: "Metric", widths: Array) -> float:
        """The largest factor by which another metric stretches one direction against another.

        `widths` are those of the rows' `points`.
        """
        # A column that is far narrower than the others does not affect which rows are near.
        with np.errstate(invalid="ignore"):
            ratios = np.nan_to_num(self.scales / other.scales, nan=0.0)
        matters = (widths > 1e-3 * widths.max()) | (widths * ratios > 1e-3 * max(widths * ratios))
        if not matters.any():
            return 1.0
        if self.shear is None and other.shear is None:
            return float(ratios[matters].max() / ratios[matters].min())
        ours, theirs = (np.eye(len(ratios)) if m.shear is None else m.shear for m in (self, other))
        return float(np.linalg.cond(np.linalg.solve(ours, ratios[:, None] * theirs)[matters]))
