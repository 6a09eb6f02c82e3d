"""The kernel of a damped oscillator that is driven by white noise."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from eigenfit._common import Array, check_positive
from eigenfit._state import MAY_BE_UNSET, Sizes, require
from eigenfit.kernels._base import Columns, Kernel
from eigenfit.kernels._exponentials import Exponential, Exponentials, LagKernel
from eigenfit.kernels._learnable import Learnable, require_settled
from eigenfit.kernels._periods import find_resonance

_FIRST_QUALITY, _QUALITY_STD, _PERIOD_STD = 3.0, 2.5, 0.7
# Nearer to critical damping than this, two exponentials would cancel to too few digits.
_NEARLY_CRITICAL = 1e-8


class Oscillator(LagKernel):
    """A damped harmonic oscillator, for a cycle whose phase and amplitude wander.

    With ``w = 2π / period``, ``c = w / (2 quality)`` and ``f = sqrt(w² - c²)``, the kernel at the
    lag t is ``exp(-c t) (cos(f t) + c sin(f t) / f)``. It takes one column, named by ``.on``.

    Parameters
    ----------
    period : "auto" or float, default="auto"
        That of the undamped motion, in the data's own units. "auto" starts from the clearest peak
        of the target's spectrum that no earlier term has taken.
    quality : "auto" or float, default="auto"
        The phase is forgotten after about ``quality / π`` cycles. At 1/2 this is Matérn's kernel
        with ``nu=1.5``, and below that it does not swing. The GP estimators learn "auto".
    """

    def __init__(self, period: float | str = "auto", quality: float | str = "auto") -> None:
        self.period: Any = period
        self.quality: Any = quality

    _learns_period_: Annotated[bool, MAY_BE_UNSET]

    def _check(self, n_columns: int) -> None:
        super()._check(n_columns)
        for name, value in self.get_params().items():
            if not (isinstance(value, str) and value == "auto"):
                check_positive(f"{name}, unless it is 'auto',", value)

    def _check_state(self, sizes: Sizes) -> None:
        require(not isinstance(self.period, str), "period")

    def _fit(self, columns: Columns) -> Kernel:
        if not isinstance(self.period, str):
            return self
        X, Y = columns.rows()
        settled = Oscillator(find_resonance(X[:, 0], Y, columns.cycles), self.quality)
        settled._learns_period_ = True
        return settled

    def _learnables(self, spread: Array) -> Iterator[Learnable]:
        if self.__dict__.pop("_learns_period_", False):
            yield Learnable("period", np.log(self.period), _PERIOD_STD)
        if isinstance(self.quality, str):
            yield Learnable("quality", np.log(_FIRST_QUALITY), _QUALITY_STD)

    def _exponentials(self) -> Exponentials:
        require_settled("period", self.period)
        quality = _FIRST_QUALITY if isinstance(self.quality, str) else self.quality
        undamped = 2 * np.pi / self.period
        decay, excess = undamped / (2 * quality), 4 * quality**2 - 1
        if excess > -_NEARLY_CRITICAL:
            ratio = max(excess, _NEARLY_CRITICAL**2) ** 0.5
            return [Exponential(complex(-decay, decay * ratio), (1 - 1j / ratio,), True)]
        root = (-excess) ** 0.5
        fast = decay * (1 + root)
        return [
            Exponential(-(undamped**2) / fast, ((1 + 1 / root) / 2,)),
            Exponential(-fast, (-2 * quality**2 / (root * (1 + root)),)),
        ]
