"""A length scale that is a matrix, so that its longest direction need not be a column's.

Distances are ``‖(x − z) A⁻¹‖``. The learner writes A as ``expm(M) diag(start)`` for a symmetric M,
which treats all directions alike. A diagonal M gives an ordinary length scale for each column.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import exprel

from eigenfit._common import Array
from eigenfit.kernels._learnable import Learnable

MOST_COLUMNS = 16  # The parameters grow with the square of the columns.
_TILT_STD = 1.0  # of an entry of M off its diagonal. At 1, one diagonal is 7 times the other.


@dataclass(frozen=True)
class RotatedScale(Learnable):
    """Its shifts are those of a length scale for each column, and then one for each pair."""

    @property
    def _n_columns(self) -> int:
        return np.size(self.start)

    @cached_property
    def _pairs(self) -> tuple[Array, ...]:
        return np.triu_indices(self._n_columns, 1)

    @property
    def widths(self) -> Array:
        return np.append(super().widths, np.full(len(self._pairs[0]), _TILT_STD))

    def _spectrum(self, shifts: Array) -> tuple[Array, Array]:
        """The eigenvalues and eigenvectors of M."""
        M = np.diag(shifts[0] + shifts[1 : 1 + self._n_columns])
        M[self._pairs] = shifts[1 + self._n_columns :]
        return np.linalg.eigh(M, "U")

    def value(self, shifts: Array | None = None) -> Array:
        logs, axes = self._spectrum(0 * self.widths if shifts is None else shifts)
        return (axes * np.exp(logs)) @ axes.T * np.exp(self.start)

    def shift_slopes(self, slopes: Array | float, shifts: Array) -> Array:
        """`slopes` are in the entries of A. The derivative of expm is Daleckii and Krein's."""
        logs, axes = self._spectrum(shifts)
        divided_differences = np.exp(logs) * exprel(logs[:, None] - logs)
        in_m = axes @ (axes.T @ (slopes * np.exp(self.start)) @ axes * divided_differences) @ axes.T
        return np.concatenate([[in_m.trace()], in_m.diagonal(), (in_m + in_m.T)[self._pairs]])

    def labels(self, columns: list[str]) -> list[str]:
        labels = [f"length_scale[{column}]" for column in columns]
        labels += [f"tilt[{first}, {second}]" for first, second in combinations(columns, 2)]
        if self._n_columns == 2:
            labels += ["length_scale[longest]", "length_scale[shortest]", "angle"]
        return labels

    def reported(self, shifts: Array) -> Array:
        """A tilt is the correlation of two columns within the ellipsoid of one length scale."""
        matrix = self.value(shifts)
        directions = matrix / np.linalg.norm(matrix, axis=0)
        correlations = np.clip((directions.T @ directions)[self._pairs], -1 + 1e-15, 1 - 1e-15)
        values = [np.log(scales_along_columns(matrix)), np.arctanh(correlations)]
        if self._n_columns == 2:
            _, lengths, axes = np.linalg.svd(matrix)
            angle = np.degrees(np.arctan2(axes[0, 1], axes[0, 0]))
            values += [np.log(lengths), [(angle + 45) % 180 - 45]]  # No axis is at the cut.
        return np.concatenate(values)

    def in_own_units(self, values: Array) -> Array:
        d, n_pairs = self._n_columns, len(self._pairs[0])
        scales, tilts, lengths, angle = np.split(values, np.cumsum([d, n_pairs, 2]))
        return np.concatenate([np.exp(scales), np.tanh(tilts), np.exp(lengths), angle])


@dataclass(frozen=True)
class Multiple(Learnable):
    """A multiple `of` some length scales, which may be rotated. `start` has those along columns."""

    of: Array | float = 1.0

    def value(self, shifts: Array | None = None) -> Array | float:
        value = self.of * np.exp(0.0 if shifts is None else shifts[0])
        return value if value.ndim else float(value)

    def shift_slopes(self, slopes: Array | float, shifts: Array) -> Array:
        return np.array([np.sum(slopes * self.value(shifts) if np.ndim(self.of) == 2 else slopes)])


def scales_along_columns(matrix: Array) -> Array:
    """How far each column alone must move to cover one length scale."""
    return 1 / np.linalg.norm(np.linalg.inv(matrix), axis=1)


def check_matrix(value: object, n_columns: int) -> None:
    matrix = np.asarray(value)
    if matrix.dtype.kind in "iuf" and matrix.shape == (n_columns, n_columns):
        sizes = np.abs(matrix).max(axis=0)
        if np.isfinite(sizes).all() and sizes.all() and np.linalg.cond(matrix / sizes) < 1e15:
            return
    raise ValueError(
        f"A matrix as length_scale must be invertible, with a row and a column for each of X's "
        f"{n_columns} columns; got {value!r}."
    )
