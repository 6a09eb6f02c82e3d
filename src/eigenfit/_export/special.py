"""Functions that runtimes lack, or have only in float32, in terms of those that they do have."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, legendre
from scipy.special import i0e

_ERFC_SERIES = (
    *(0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807),
    *(-0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223),
)
_NODES, _WEIGHTS = legendre.leggauss(40)
_PI_ROUNDING = np.sin(np.pi)  # what pi exceeds its float64 by
_LARGEST_SHAPE = 1e12  # of a gamma distribution whose density still has some digits


def _horner(series: Any, x: Any) -> Any:
    return reduce(lambda total, coef: total * x + coef, series)


def _integral(function: Callable[[Any], Any], low: Any, high: Any) -> Any:
    """By Gauss-Legendre quadrature. The function's argument has the nodes along a new last axis."""
    width = high - low
    return function(low[..., None] + width[..., None] * ((1 + _NODES) / 2)) @ (_WEIGHTS / 2) * width


def sine(angle: Any) -> Any:
    """For angles from 0 to 2 pi. Unlike a runtime's own, it keeps its digits near its zeros.

    A row that repeats a training row is found by all the digits of its float32 encoding.
    """
    zero = np.where(angle > 1.5 * np.pi, 2.0, np.where(angle > 0.5 * np.pi, 1.0, 0.0))
    return np.where(zero == 1, -1.0, 1.0) * _sine_past(zero, angle)


def cosine(angle: Any) -> Any:
    """As `sine`."""
    zero = np.where(angle > np.pi, 1.5, 0.5)
    return np.where(zero == 0.5, -1.0, 1.0) * _sine_past(zero, angle)


def _sine_past(half_turns: Any, angle: Any) -> Any:
    return np.sin((angle - half_turns * np.pi) - half_turns * _PI_ROUNDING)


def _remainder(x: Any, divisor: Any) -> Any:
    """For a positive divisor."""
    rest = np.fmod(x, divisor)
    return np.where(rest < 0, rest + divisor, rest)


def _ndtr(x: Any) -> Any:
    """With seven digits in both tails (Press et al., Numerical Recipes, section 6.2)."""
    z = np.abs(x) * 0.5**0.5
    t = 2 / (2 + z)
    tail = t * np.exp(_horner(_ERFC_SERIES, t) - np.minimum(z * z, 600)) / 2
    return np.where(x < 0, tail, 1 - tail)


def _gammainc(shape: Any, x: Any) -> Any:
    """By parts, and then as an integral over the root of x, in which the density is a bell."""
    scale = np.minimum(_LARGEST_SHAPE / shape, 1)
    peak = np.sqrt(shape * scale)

    def bell(root: Any, peak: Any) -> Any:
        offset, ratio = root - peak, np.maximum(root / peak, 1e-300)
        return np.exp(2 * peak * (peak * np.log(ratio) - offset) - offset * offset)

    def density(root: Any) -> Any:
        return 2 * root * bell(root, peak[..., None])

    low, high = np.maximum(peak - 4, 0), peak + 4 + 1 / (1 + peak)
    end = np.clip(np.sqrt(x * scale), low, high)
    below = np.where(x > 0, bell(end, peak) + _integral(density, low, end), 0.0)
    return below / _integral(density, low, high)


def _smooth_i0e(t: Any) -> Any:
    z = 4 * (1 + t) / (1 - t)
    return i0e(z) * np.sqrt(1 + z)


_I0E_SERIES = Chebyshev.interpolate(_smooth_i0e, 20).convert(kind=Polynomial).coef[::-1]


def _chndtr(x: Any, freedom: int, noncentrality: Any) -> Any:
    """For two degrees of freedom, where the root of x has Rice's distribution."""
    if freedom != 2:
        raise TypeError("A graph has the noncentral chi-square only for two degrees of freedom.")
    peak = np.sqrt(noncentrality)

    def density(offset: Any) -> Any:
        root = peak[..., None] + offset
        z = root * peak[..., None]
        bessel = _horner(_I0E_SERIES, (z - 4) / (z + 4)) / np.sqrt(1 + z)
        return root * np.exp(offset * offset / -2) * bessel

    low = -np.minimum(peak, 6.5)
    return _integral(density, low, np.clip(np.sqrt(x) - peak, low, 6.5))


#: By the names of their ufuncs.
COMPOSED: dict[str, Callable[..., Any]] = {
    "arcsinh": lambda x: np.sign(x) * np.log(np.abs(x) + np.sqrt(x * x + 1)),
    "sinh": lambda x: (np.exp(x) - np.exp(-x)) / 2,
    "square": lambda x: x * x,
    "hypot": lambda x, y: np.sqrt(x * x + y * y),
    "floor": lambda x: x - _remainder(x, 1.0),
    "remainder": _remainder,
    "not_equal": lambda x, y: ~(x == y),
    "isinf": lambda x: np.abs(x) == np.inf,
    "isfinite": lambda x: np.abs(x) < np.inf,
    "ndtr": _ndtr,
    "inv_boxcox": lambda x, power: (1 + power * x) ** (1 / power) if power else np.exp(x),
    "gammainc": _gammainc,
    "gammaincc": lambda shape, x: 1 - _gammainc(shape, x),
    "chndtr": _chndtr,
}
