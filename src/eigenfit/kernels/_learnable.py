"""How a kernel declares the parameters that the GP estimators learn by the evidence."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from eigenfit._common import Array


def require_settled(name: str, value: object, remedy: str = "Give a number") -> None:
    """Refuse to evaluate a kernel whose parameter is still a word, such as "auto"."""
    if isinstance(value, str):
        raise ValueError(
            f"{name}={value!r} is settled by a fit. {remedy}, or use a fitted model's kernel_."
        )


@dataclass(frozen=True)
class Learnable:
    """An attribute of a kernel, with a normal prior on its logarithm or on its value.

    `Kernel.gradient` gives the slope on that same scale, in the attribute's shape. The learner
    moves the attribute by *shifts*: one that its entries share, and one for each entry.

    Attributes
    ----------
    name : str
    start : float or ndarray
        The prior's mean, in the attribute's shape. It is a logarithm if `is_positive`.
    shared_std : float
        The prior deviation of the shared shift, or 0 for no such shift.
    separate_std : float
        The prior deviation of each entry's further shift, or 0 if the entries move as one.
    is_positive : bool
        False for a number of any sign. Steps are limited to a few units, so it should be of order
        1. The default `Kernel.gradient` serves only positive numbers.
    distance_power : float or None
        1 for a length scale and -2 for its inverse square. The search tries several starts for a
        parameter whose power is not 0. None has it measured, and `start` with it.
    given : float, ndarray or None
        A user's guess on the scale of `start`, from which one search sets out.
    bounds : tuple of float, or None
        On that scale too. The value approaches them smoothly.
    """

    name: str
    start: Array | float
    shared_std: float
    separate_std: float = 0.0
    is_positive: bool = True
    distance_power: float | None = 0.0
    given: Array | float | None = None
    bounds: tuple[Array | float, Array | float] | None = None

    @property
    def widths(self) -> Array:
        """The prior deviations of the shifts. The shared one comes first."""
        n_separate = np.size(self.start) if self.separate_std else 0
        return np.repeat([self.shared_std, self.separate_std], [bool(self.shared_std), n_separate])

    def value(self, shifts: Array | None = None) -> Array | float:
        """The attribute after these shifts, or at its start."""
        value = self.in_own_units(self._shifted(0 * self.widths if shifts is None else shifts))
        return value if value.ndim else float(value)

    def shift_slopes(self, slopes: Array | float, shifts: Array) -> Array:
        """The chain rule from the slopes of `Kernel.gradient` to those in the shifts."""
        if self.bounds:
            above_low, above_high = self._beyond_bounds(self._shifted(shifts))
            slopes = slopes * (expit(above_low) - expit(above_high))
        shared = [np.sum(slopes)] if self.shared_std else []
        return np.concatenate([shared, np.ravel(slopes) if self.separate_std else []])

    def given_shifts(self) -> Array:
        """The shifts that lead to the user's guess, or zeros."""
        if self.given is None:
            return 0 * self.widths
        gaps = np.ravel(self.given - self._shifted(0 * self.widths))
        return np.append(gaps.mean(), gaps - gaps.mean() if self.separate_std else [])

    def labels(self, columns: list[str]) -> list[str]:
        """The names of what `reported` gives, for a kernel that sees these columns."""
        if np.size(self.start) == 1:
            return [self.name]
        if np.shape(self.start) == (len(columns),):
            return [f"{self.name}[{column}]" for column in columns]
        indices = np.ndindex(np.shape(self.start))
        return [f"{self.name}[{', '.join(map(str, index))}]" for index in indices]

    def reported(self, shifts: Array) -> Array:
        """What ``parameters_`` shows, on a scale on which the posterior is close to normal."""
        return self._shifted(shifts).ravel()

    def in_own_units(self, values: Array) -> Array:
        """An increasing map from the scale of `reported`, entry by entry."""
        if self.bounds:
            above_low, above_high = self._beyond_bounds(values)
            excess = np.logaddexp(0, above_high) - np.logaddexp(0, -above_low)
            values = np.clip(values - self._softness * excess, *self.bounds)
        return np.exp(values) if self.is_positive else values

    def _shifted(self, shifts: Array) -> Array:
        values = np.clip(self.start, *self.bounds) if self.bounds else self.start
        values = np.asarray(values, dtype=np.float64)
        if self.shared_std:
            values = values + shifts[0]
        if self.separate_std:
            values = values + shifts[-values.size :].reshape(values.shape)
        return values

    @property
    def _softness(self) -> Array:
        """The distance from a bound within which the value bends away from it."""
        assert self.bounds
        return np.clip(np.subtract(self.bounds[1], self.bounds[0]) / 4, 1e-12, 0.3)

    def _beyond_bounds(self, values: Array) -> list[Array]:
        return [(values - bound) / self._softness for bound in self.bounds or ()]
