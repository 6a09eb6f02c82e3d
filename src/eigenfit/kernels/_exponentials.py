"""Kernels of one column as sums of complex exponentials of the lag.

Such a kernel is the covariance of a linear differential equation with a small state, so that a
Kalman filter conditions on it in linear time. Sums and products of them are of the same form.
"""

from collections.abc import Callable
from functools import cache
from math import exp
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import ive

from eigenfit._common import Array
from eigenfit.kernels._numpy import NumpyKernel

_NEGLIGIBLE = 1e-14  # the weight of a harmonic that is left out
_GAUSSIAN_PAIRS = 6


class Exponential(NamedTuple):
    """The real part of ``exp(rate * lag)`` times a polynomial, for lags of 0 or more.

    The polynomial's coefficients start with the constant one.
    """

    rate: complex
    polynomial: tuple[complex, ...]
    oscillates: bool = False

    @property
    def n_states(self) -> int:
        return len(self.polynomial) * (1 + self.oscillates)

    def conjugate(self) -> "Exponential":
        polynomial = tuple(coef.conjugate() for coef in self.polynomial)
        return Exponential(self.rate.conjugate(), polynomial, True)

    def times(self, other: "Exponential", factor: float = 1.0) -> "Exponential":
        product: list[complex] = [0.0] * (len(self.polynomial) + len(other.polynomial) - 1)
        for i, first in enumerate(self.polynomial):
            for j, second in enumerate(other.polynomial):
                product[i + j] += factor * first * second
        oscillates = self.oscillates or other.oscillates
        return Exponential(self.rate + other.rate, tuple(product), oscillates)

    def derivative(self) -> "Exponential":
        """In the lag."""
        lowered = [power * coef for power, coef in enumerate(self.polynomial)][1:]
        pairs = zip(self.polynomial, [*lowered, 0.0], strict=True)
        return self._replace(polynomial=tuple(self.rate * coef + low for coef, low in pairs))


Exponentials = list[Exponential]


def count_states(terms: Exponentials) -> int:
    return sum(term.n_states for term in terms)


def multiplied(left: Exponentials, right: Exponentials) -> Exponentials:
    """Two oscillations give the sum and the difference of their frequencies."""
    if len(left) == 1 and left[0] == (0, left[0].polynomial[:1], False):  # a mere number
        factor = left[0].polynomial[0]
        return [Exponential(r, tuple([factor * c for c in p]), o) for r, p, o in right]
    products = []
    for first in left:
        for second in right:
            if first.oscillates and second.oscillates:
                products += [first.times(second, 0.5), first.times(second.conjugate(), 0.5)]
            else:
                products.append(first.times(second))
    return products


def at_lags(terms: Exponentials, lags: Any, sine: Callable = np.sin) -> Any:
    """The kernel at lags of 0 or more. An exported graph runs this too."""
    total = 0 * lags
    for rate, polynomial, oscillates in terms:
        wave = None
        for coef in reversed(polynomial):
            part = coef.real
            if oscillates:
                angles = rate.imag * lags
                part = part * sine(angles + np.pi / 2)
                part = part - coef.imag * sine(angles) if coef.imag else part
            wave = part if wave is None else wave * lags + part
        total = total + (np.exp(rate.real * lags) * wave if rate.real else wave)
    return total


def matern(length_scale: float, nu: float) -> Exponentials:
    rate = (2 * nu) ** 0.5 / length_scale
    return [Exponential(-rate, (1.0, rate, rate**2 / 3)[: round(nu + 0.5)])]


def harmonics(period: float, weights: Array, decay: float = 0.0) -> Exponentials:
    """Cosines of 1, 2, ... cycles in each period."""
    pairs = enumerate(weights.tolist(), 1)
    return [Exponential(2j * np.pi * j / period - decay, (weight,), True) for j, weight in pairs]


def periodic(period: float, length_scale: float, most_states: int) -> Exponentials | None:
    """The Fourier series of `Periodic`, to rounding. None if that takes too many states."""
    # The count comes from a rounded scale, so that a small change of scale seldom alters it.
    rounded = exp(np.floor(8 * np.log(min(length_scale, 1e9))) / 8)
    orders = np.arange(most_states // 2)
    count = np.count_nonzero(ive(orders, rounded**-2) > _NEGLIGIBLE)
    if count in (0, len(orders)):
        return None
    weights = ive(orders[:count], length_scale**-2)
    return [Exponential(0.0, (float(weights[0]),)), *harmonics(period, 2 * weights[1:])]


def gaussian(length_scale: float) -> Exponentials:
    """An approximation of `RBF`, whose error is below 1e-9."""
    return [Exponential(rate / length_scale, (coef,), True) for rate, coef in _gaussian_terms()]


@cache
def _gaussian_terms() -> list[tuple[complex, complex]]:
    """The matrix pencil of a Hankel matrix gives the rates, and least squares the coefficients."""
    step, size = 0.04, 250
    lags = step * np.arange(2 * size - 1)
    values = np.exp(-(lags**2) / 2)
    basis = linalg.svd(linalg.hankel(values[:size], values[size - 1 :]))[0]
    basis = basis[:, : 2 * _GAUSSIAN_PAIRS]
    rates = np.log(linalg.eigvals(linalg.lstsq(basis[:-1], basis[1:])[0])) / step
    rates = np.sort(rates[rates.imag > 0])
    waves = np.exp(np.outer(lags, rates))
    real, imaginary = np.split(linalg.lstsq(np.hstack([waves.real, -waves.imag]), values)[0], 2)
    return list(zip(rates.tolist(), (real + 1j * imaginary).tolist(), strict=True))


def _whole_lags(X: Array, Z: Array) -> Array | None:
    """The lags (n, m) as integers, if they are whole, as between days, and have few values."""
    times = np.append(X, Z)
    if not len(times) or 4 * np.ptp(times) >= len(X) * len(Z) or (times % 1).any():
        return None
    left, right = ((rows - times[0]).astype(np.intp) for rows in (X, Z))
    return np.abs(left - right.T)


class LagKernel(NumpyKernel):
    """A kernel of one column that is defined by its exponentials."""

    def _exponentials(self) -> Exponentials:
        raise NotImplementedError

    def _check(self, n_columns: int) -> None:
        self._require_one_column(n_columns)

    def _matrix(self, X: Array, Z: Array) -> Array:
        X, Z = np.asarray(X, np.float64), np.asarray(Z, np.float64)
        if (lags := _whole_lags(X, Z)) is None:
            return self._at_all_pairs(X, Z)
        return self._at_all_pairs(np.arange(lags.max() + 1.0)[:, None], np.zeros((1, 1)))[lags, 0]

    def _at_all_pairs(self, X: Array, Z: Array) -> Array:
        return at_lags(self._exponentials(), np.abs(X - Z.T))

    def gradient(self, X: Array, Z: Array, weights: Array, names: list[str]) -> dict[str, Any]:
        if (lags := _whole_lags(X, Z)) is not None:
            weights = np.bincount(lags.ravel(), weights.ravel())[:, None]
            X, Z = np.arange(len(weights), dtype=np.float64)[:, None], np.zeros((1, 1))
        return super().gradient(X, Z, weights, names)

    def _diagonal(self, X: Array) -> Array:
        return np.full(len(X), sum(term.polynomial[0].real for term in self._exponentials()))

    def _row_gradient(self, X: Array, Z: Array, weights: Array) -> Array:
        lags = np.subtract(X, Z.T, dtype=np.float64)
        slopes = at_lags([term.derivative() for term in self._exponentials()], np.abs(lags))
        return (weights * np.sign(lags) * slopes).sum(axis=1, keepdims=True)
