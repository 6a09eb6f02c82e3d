"""Slopes of radial kernels, for learning their scales and for gradients of predictions."""

import numpy as np
from numpy.typing import DTypeLike

from eigenfit._backends import profiles
from eigenfit._backends.cpu import CpuBackend
from eigenfit._backends.numba_tiles import _apply_profile as apply_profile
from eigenfit._backends.numba_tiles import _inlined as inlined
from eigenfit._backends.numba_tiles import compiled
from eigenfit._common import Array

_STRIP = 512  # of centres, whose gaps stay in the first-level cache
# The gradient of a profile in x is -factor (x - z) times another profile at a stretched distance.
# Each entry holds the factor, that other profile and the stretch.
_SLOPES = {
    "gaussian": (1.0, "gaussian", 1.0),
    "matern12": (1.0, "matern12", 1.0),  # also divided by the distance
    "matern32": (3.0, "matern12", 3**0.5),
    "matern52": (5 / 3, "matern32", (5 / 3) ** 0.5),
    "laplacian": (1.0, "laplacian", 1.0),  # with the sign of x - z in place of x - z
}


class Slopes:
    """Gradients of ``sum(weights * K)`` for the centres Z and a length scale of 1.

    Call `pulls` first, and pass its result to `sums`.
    """

    def __init__(self, Z: Array, profile: str, dtype: DTypeLike) -> None:
        self._factor, slope_profile, stretch = _SLOPES[profile]
        self._tiles = CpuBackend(1).radial(Z, np.array(stretch), slope_profile, dtype)
        self._profile = profile

    def pulls(self, X: Array, weights: Array) -> Array:
        """For each pair of a row and a centre, the factor of their difference in the gradient."""
        values = self._tiles(X)
        if self._profile == "matern12":  # At its cusp the slope counts as 0.
            distances = -np.log(np.maximum(values, 1e-300))
            values /= np.where(distances > 1e-7, distances, np.inf)
        values *= weights
        return values

    def sums(self, pulls: Array, X: Array, Z: Array) -> Array:
        """The gradient in X. For the gradient in Z, transpose `pulls` and swap X and Z."""
        if self._profile != "laplacian":
            return self._factor * (pulls @ Z - pulls.sum(1)[:, None] * X)
        sums = np.zeros(X.shape, self._tiles.dtype)
        _signed_sums(*map(np.ascontiguousarray, (pulls, X, Z.T)), sums)
        return -sums

    def scale_slopes(self, X: Array, Z: Array, weights: Array) -> Array:
        """The gradient (n, d) of each row's own sum in the log length scales."""
        pulls = self._factor * self.pulls(X, weights)
        if self._profile != "laplacian":
            return X * (X * pulls.sum(1)[:, None] - 2 * pulls @ Z) + pulls @ (Z * Z)
        columns = zip(X.T, Z.T, strict=True)
        return np.transpose([(pulls * np.abs(x[:, None] - z)).sum(1) for x, z in columns])


def rotated_from_point(x: Array, Z: Array, inverse_scale: Array, profile: str) -> Array:
    """As `cpu_tiles.from_point`, for the inverse (d, d) of a rotated length scale."""
    number, out = profiles.NUMBERS[profile], np.empty(len(Z))
    _fill_rotated(*_arguments(x, Z, inverse_scale * profiles.STRETCH[number]), number, out)
    return out


def slopes_from_point(
    x: Array, Z: Array, inverse_scale: Array, weights: Array, profile: str
) -> Array:
    """The gradient (d,) of ``weights @ k(Z, x)`` in the log length scales.

    For a rotated scale it is that (d, d) in a matrix which multiplies the scale from the left, at
    the identity. It is quickest for a column-major Z.
    """
    factor, slope_profile, stretch = _SLOPES[profile]
    number, d = profiles.NUMBERS[slope_profile], len(x)
    stretch *= profiles.STRETCH[number]
    is_rotated = inverse_scale.ndim == 2
    factors = inverse_scale if is_rotated else np.broadcast_to(inverse_scale, (1, d))
    sums, weights = np.zeros(factors.shape), np.require(weights, np.float64, ["C", "W"])
    _add_slopes(*_arguments(x, Z, factors * stretch), number, profile == "matern12", weights, sums)
    sums *= factor / stretch ** (1 if profile in ("matern12", "laplacian") else 2)
    return sums + np.tril(sums, -1).T if is_rotated else sums[0]


def _arguments(x: Array, Z: Array, factors: Array) -> list[Array]:
    return [np.require(each, np.float64, ["C", "W"]) for each in (x, Z.T, factors)]


@inlined
def _scale_gaps(
    x: Array, columns: Array, start: int, factors: Array, profile: int, gaps: Array, sums: Array
) -> None:
    """The scaled `gaps` (d, STRIP) of one strip from x, and the `sums` that a profile takes.

    `factors` is a matrix (d, d), or its diagonal (1, d).
    """
    sums[:] = 0
    for c in range(len(x)):
        gap = gaps[c]
        gap[:] = 0
        for i in range(len(factors)):
            source = c if len(factors) == 1 else i
            column, coordinate, factor = columns[source, start:], x[source], factors[i, c]
            for j in range(len(sums)):
                gap[j] += (column[j] - coordinate) * factor
        for j in range(len(sums)):
            gap[j] = max(min(gap[j], 1e17), -1e17)
            sums[j] += abs(gap[j]) if profile == profiles.LAPLACIAN else gap[j] * gap[j]


@compiled
def _fill_rotated(x: Array, columns: Array, factors: Array, profile: int, out: Array) -> None:
    gaps = np.empty((len(x), _STRIP))
    for start in range(0, len(out), _STRIP):
        values = out[start : start + _STRIP]
        _scale_gaps(x, columns, start, factors, profile, gaps, values)
        apply_profile(values, profile)


@compiled
def _add_slopes(
    x: Array,
    columns: Array,
    factors: Array,
    profile: int,
    has_cusp: bool,
    weights: Array,
    out: Array,
) -> None:
    """Sums of the weighted profile times two scaled gaps, as the lower triangle or the diagonal."""
    gaps, values, pulls = np.empty((len(x), _STRIP)), np.empty(_STRIP), np.empty(_STRIP)
    for start in range(0, len(weights), _STRIP):
        strip = weights[start : start + _STRIP]
        n = len(strip)
        _scale_gaps(x, columns, start, factors, profile, gaps, values[:n])
        for j in range(n):
            pulls[j] = strip[j] / np.sqrt(values[j] + 1e-300) if has_cusp else strip[j]
        apply_profile(values[:n], profile)
        for j in range(n):
            pulls[j] *= values[j]
        for c in range(len(x)):
            for i in range(c if len(out) > 1 else 0, len(out)):
                first, second, total = gaps[c], gaps[i if len(out) > 1 else c], 0.0
                if profile == profiles.LAPLACIAN:
                    for j in range(n):
                        total += pulls[j] * abs(first[j])
                else:
                    for j in range(n):
                        total += pulls[j] * first[j] * second[j]
                out[i, c] += total


@compiled
def _signed_sums(pulls: Array, X: Array, columns: Array, out: Array) -> None:
    """``out[i, c]`` is the sum over j of ``pulls[i, j] * sign(X[i, c] - columns[c, j])``."""
    zero = pulls.dtype.type(0)
    for i in range(len(X)):
        for c in range(len(columns)):
            x, total = X[i, c], zero
            for j in range(columns.shape[1]):
                pull, z = pulls[i, j], columns[c, j]
                total += (pull if x > z else zero) - (pull if x < z else zero)
            out[i, c] = total
