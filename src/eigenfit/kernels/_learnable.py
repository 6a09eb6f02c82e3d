"""How a kernel declares the parameters that the GP estimators learn by the evidence."""

from dataclasses import dataclass

import numpy as np

from eigenfit._common import Array


@dataclass(frozen=True)
class Learnable:
    """An attribute of a kernel, with a normal prior on its logarithm or on its value.

    `Kernel.gradient` gives the slope on that same scale, in the attribute's shape.

    Attributes
    ----------
    name : str
    start : float or ndarray
        The prior's mean, in the attribute's shape. It is a logarithm if `is_positive`.
    shared_std : float
        The prior deviation of a shift that all entries share, or 0 for no such shift.
    separate_std : float
        The prior deviation of each entry's further shift, or 0 if the entries move as one.
    is_positive : bool
        False for a number of any sign. Steps are limited to a few units, so it should be of order
        1. The default `Kernel.gradient` serves only positive numbers.
    """

    name: str
    start: Array | float
    shared_std: float
    separate_std: float = 0.0
    is_positive: bool = True

    @property
    def widths(self) -> Array:
        """The prior deviations of its shifts. The shared one comes first."""
        shared = [self.shared_std] if self.shared_std else []
        return np.array(
            shared + [self.separate_std] * np.size(self.start) * bool(self.separate_std)
        )

    def value(self, shifts: Array | None = None) -> Array | float:
        """The attribute after these shifts, or at its start."""
        value = np.asarray(self.start, dtype=np.float64)
        if shifts is not None and self.shared_std:
            value = value + shifts[0]
        if shifts is not None and self.separate_std:
            value = value + shifts[-value.size :].reshape(value.shape)
        value = np.exp(value) if self.is_positive else value
        return value if value.ndim else float(value)

    def shift_slopes(self, slopes: Array | float) -> Array:
        """The chain rule from the slopes in the attribute's entries to those in the shifts."""
        shared = [np.sum(slopes)] if self.shared_std else []
        return np.concatenate([shared, np.ravel(slopes) if self.separate_std else []])
