"""From a kernel to the linear differential equation that has it as its covariance."""

from dataclasses import dataclass
from functools import lru_cache
from math import factorial
from typing import Any, NamedTuple

import numpy as np

from eigenfit._common import Array
from eigenfit.kernels import RBF, Kernel, Laplacian, Matern, Periodic
from eigenfit.kernels import _exponentials as exponentials
from eigenfit.kernels._base import Constant, OnColumns, Product, Sum, leaves, varying_leaves
from eigenfit.kernels._exponentials import Exponential, Exponentials, LagKernel, count_states
from eigenfit.kernels._series import SameSeries

MOST_STATES = 400
_RADIAL = (Matern, Laplacian, RBF, Periodic)


class Axes(NamedTuple):
    """The column that a kernel runs along, and those that tell independent series apart."""

    time: int
    keys: list[int]


def axes_of(kernel: Kernel, n_columns: int) -> Axes | None:
    """None unless the kernel is made of state-space models of one column."""
    times, keys = set(), []
    for leaf, columns in varying_leaves(kernel, np.arange(n_columns)):
        if type(leaf) is SameSeries and _is_factor(leaf, kernel):
            keys += columns.tolist()
        elif (type(leaf) in _RADIAL or isinstance(leaf, LagKernel)) and len(columns) == 1:
            times.add(int(columns[0]))
        else:
            return None
    return Axes(times.pop(), keys) if len(times) == 1 and _is_plain(kernel) else None


def _is_factor(leaf: Kernel, kernel: Kernel) -> bool:
    if isinstance(kernel, Product):
        return _is_factor(leaf, kernel.k1) or _is_factor(leaf, kernel.k2)
    return _is_factor(leaf, kernel.kernel) if isinstance(kernel, OnColumns) else kernel is leaf


def _is_plain(kernel: Any) -> bool:
    """Whether its parts are joined only by sums, products and the choice of columns."""
    if type(kernel) in (Sum, Product):
        return _is_plain(kernel.k1) and _is_plain(kernel.k2)
    if type(kernel) is OnColumns:
        return _is_plain(kernel.kernel)
    return isinstance(kernel, (*_RADIAL, LagKernel, SameSeries, Constant))


def is_approximated(kernel: Kernel) -> bool:
    return any(type(leaf) is RBF for leaf, _ in leaves(kernel))


def expand(kernel: Any) -> Exponentials | None:
    """The exponentials of a kernel that has `Axes`. None if they would take too many states."""
    if isinstance(kernel, Constant):
        return [Exponential(0.0, (float(kernel.value),))]
    if isinstance(kernel, OnColumns):
        return expand(kernel.kernel)
    if isinstance(kernel, Sum | Product):
        if (left := expand(kernel.k1)) is None or (right := expand(kernel.k2)) is None:
            return None
        terms = left + right if isinstance(kernel, Sum) else exponentials.multiplied(left, right)
        return terms if len(terms) < 20 or count_states(terms) <= MOST_STATES else None
    if isinstance(kernel, LagKernel):
        return kernel._exponentials()
    if isinstance(kernel, SameSeries):
        return [Exponential(0.0, (1.0,))]
    # A length scale that is yet to be learnt is good for counting the states.
    scale = 1.0 if kernel._is_automatic else abs(np.asarray(kernel.length_scale).item())
    if isinstance(kernel, Periodic):
        return exponentials.periodic(np.asarray(kernel.period).item(), scale, MOST_STATES)
    if isinstance(kernel, RBF):
        return exponentials.gaussian(scale)
    return exponentials.matern(scale, getattr(kernel, "nu", 0.5))


def count_kernel_states(kernel: Kernel) -> float:
    """Infinite if they are too many. A part that awaits learning counts as it starts."""
    terms = expand(kernel)
    return np.inf if terms is None else count_states(terms)


@dataclass(frozen=True)
class StateSpace:
    """The arrays of `series_loops.py`. Each exponential has a block of states.

    A block has one state for each power of the lag, or a real and an imaginary part if it
    oscillates. Its transition is a complex factor times the exponential of a shift.
    """

    terms: Exponentials
    patterns: Array  # of A and of Aᵀ
    seen: Array
    rates: Array  # (n_terms, 2), real and imaginary
    b: Array

    @staticmethod
    def of(terms: Exponentials) -> "StateSpace":
        patterns, seen = _layout(shape_of(terms))
        rates, b = np.split(numbers_of(terms), [2 * len(terms)])
        return StateSpace(terms, patterns, seen, rates.reshape(-1, 2), b)

    @property
    def variance(self) -> float:
        return float(self.b[self.seen].sum())

    def read_out(self, is_chosen: Array | bool = True) -> tuple[Array, Array]:
        """The vectors h and b of the sum of some exponentials."""
        h = np.zeros(len(self.b))
        h[self.seen] = is_chosen
        return h, self.b * np.repeat(h[self.seen], [term.n_states for term in self.terms])

    def slope_read_out(self) -> tuple[Array, Array]:
        """The vectors h and b of the function's derivative."""
        h = np.zeros(len(self.b))
        for first, term in zip(self.seen.tolist(), self.terms, strict=True):
            h[first] = term.rate.real
            if term.oscillates:
                h[first + 1] = -term.rate.imag
            if len(term.polynomial) > 1:
                h[first + 1 + term.oscillates] = 1
        return h, -StateSpace.of([term.derivative() for term in self.terms]).b

    def rate_slopes(self, in_entries: Array) -> Array:
        """From the slopes in the first two entries of each row of the pattern of Aᵀ."""
        _, terms, is_sine, _, signs = self.patterns[1, :, :, :2]
        is_factor = self.patterns[1, 3, :, :2] == 0
        slopes = np.zeros(self.rates.shape)
        np.add.at(slopes, (terms, is_sine), in_entries * signs * is_factor)
        return slopes


def shape_of(terms: Exponentials) -> tuple[tuple[int, bool], ...]:
    return tuple((len(term.polynomial), term.oscillates) for term in terms)


def numbers_of(terms: Exponentials) -> Array:
    """The rates and then b, as one vector."""
    numbers = [part for term in terms for part in (term.rate.real, term.rate.imag)]
    for _, polynomial, oscillates in terms:
        for power, coef in enumerate(polynomial):
            coef *= factorial(power)
            numbers += (coef.real, coef.imag) if oscillates else (coef.real,)
    return np.array(numbers)


@lru_cache(64)
def _layout(shape: tuple[tuple[int, bool], ...]) -> tuple[Array, Array]:
    """The patterns, in which each row starts with its entries of power 0, and the seen states."""
    sizes = [length * (1 + oscillates) for length, oscillates in shape]
    firsts, n_states = np.cumsum([0, *sizes[:-1]]), sum(sizes)
    patterns = np.zeros((2, 5, n_states, max(2, *sizes)), np.intp)
    counts = np.zeros((2, n_states), np.intp)
    for term, (first, (length, oscillates)) in enumerate(zip(firsts, shape, strict=True)):
        width = 1 + oscillates
        for power in range(length):
            for order, i, j in np.ndindex(length - power, width, width):
                row, column = first + order * width + i, first + (order + power) * width + j
                entry = term, i != j, power, factorial(power) * (-1 if i < j else 1)
                for side, (at, other) in enumerate([(row, column), (column, row)]):
                    patterns[side, :, at, counts[side, at]] = other, *entry
                    counts[side, at] += 1
    return patterns, firsts.astype(np.uint64)
