"""The parts of the kernel that ``kernel="auto"`` gives a date."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from eigenfit._common import Array, check_count, check_positive
from eigenfit._state import Sizes, require
from eigenfit.kernels._base import Amplitude
from eigenfit.kernels._exponentials import (
    Exponential,
    Exponentials,
    LagKernel,
    harmonics,
)
from eigenfit.kernels._learnable import Learnable
from eigenfit.kernels._numpy import NumpyKernel

#: A walk turns back only after so many spans. That keeps it stationary, as the solvers need.
REACH = 30.0


class Share(Amplitude):
    """An amplitude with a prior of its own, whose median is `value` times the target's variance."""

    def __init__(self, value: float, std: float) -> None:
        self.value = value
        self.std = std

    def _prior(self, variance: float, usual: Learnable) -> Learnable:
        return Learnable("value", np.log(self.value * variance), self.std)


class SeriesPart(LagKernel):
    """A part whose constructor takes a `Learnable` in place of each number that is to be learnt."""

    def _learnables(self, spread: Array) -> Iterator[Learnable]:
        yield from (value for value in list(vars(self).values()) if isinstance(value, Learnable))

    def _check_state(self, sizes: Sizes) -> None:
        require(not any(self._learnables(np.ones(1))), "kernel")

    def _check_numbers(self, *names: str) -> None:
        for name in names:
            if not isinstance(value := getattr(self, name), Learnable):
                check_positive(name, value)


def _number(parameter: Any) -> Any:
    return parameter.value() if isinstance(parameter, Learnable) else parameter


class Walk(SeriesPart):
    """A trend that wanders. Its change over one `span` has a variance of 1.

    Its slope is remembered for about the time `persistence`. At 0 it is a random walk, and far
    beyond the span a straight line.
    """

    def __init__(self, span: float, persistence: Any = 0.0) -> None:
        self.span = span
        self.persistence = persistence

    def _check(self, n_columns: int) -> None:
        super()._check(n_columns)
        self._check_numbers("span", *["persistence"] * (self.persistence != 0))
        if not isinstance(self.persistence, Learnable) and self.persistence > REACH * self.span / 2:
            raise ValueError(f"persistence must be at most {REACH / 2:g} times the span.")

    def _exponentials(self) -> Exponentials:
        persistence = _number(self.persistence)
        times = [(REACH * self.span, 1.0)] + [(persistence, -1.0)] * bool(persistence)
        change = -2 * sum(sign * time * np.expm1(-self.span / time) for time, sign in times)
        return [Exponential(-1 / time, (float(sign * time / change),)) for time, sign in times]


class Season(SeriesPart):
    """A pattern of variance 1 that repeats, and is forgotten after about the time `memory`.

    The variance of its j-th harmonic is proportional to ``j ** -smoothness``.
    """

    def __init__(self, period: float, n_harmonics: int, smoothness: Any, memory: Any) -> None:
        self.period = period
        self.n_harmonics = n_harmonics
        self.smoothness = smoothness
        self.memory = memory

    def _check(self, n_columns: int) -> None:
        super()._check(n_columns)
        check_count("n_harmonics", self.n_harmonics)
        if self.n_harmonics > 1000:
            raise ValueError(f"n_harmonics must be at most 1,000; got {self.n_harmonics}.")
        self._check_numbers("period", "smoothness", "memory")

    @property
    def _weights(self) -> Array:
        weights = np.arange(1.0, self.n_harmonics + 1) ** -_number(self.smoothness)
        return weights / weights.sum()

    def _exponentials(self) -> Exponentials:
        return harmonics(self.period, self._weights, 1 / _number(self.memory))

    def _at_all_pairs(self, X: Array, Z: Array) -> Array:
        """The pattern has a low rank, which saves a cosine for each entry and harmonic."""
        frequencies = 2 * np.pi * np.arange(1, self.n_harmonics + 1) / self.period
        left, right = (np.exp(1j * (rows - Z[:1]) * frequencies) for rows in (X, Z))
        pattern = (left * self._weights).view(np.float64) @ right.view(np.float64).T
        return pattern * np.exp(np.abs(X - Z.T) / -_number(self.memory))


class Disturbance(SeriesPart):
    """Departures of variance 1 from trend and season, which fade within the time `memory`."""

    def __init__(self, memory: Any) -> None:
        self.memory = memory

    def _check(self, n_columns: int) -> None:
        super()._check(n_columns)
        self._check_numbers("memory")

    def _exponentials(self) -> Exponentials:
        return [Exponential(-1 / _number(self.memory), (1.0,))]


class SameSeries(NumpyKernel):
    """1 for rows that agree in all columns, and otherwise 0. It keeps a panel's series apart."""

    def _matrix(self, X: Array, Z: Array) -> Array:
        return (X[:, None] == Z).all(axis=2).astype(np.float64)

    def _diagonal(self, X: Array) -> Array:
        return np.ones(len(X))

    def _row_gradient(self, X: Array, Z: Array, weights: Array) -> Array:
        return np.zeros(X.shape)
