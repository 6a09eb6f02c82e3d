"""From the scores that a function is fitted to, back to the units of the targets."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import inv_boxcox, softmax

from eigenfit._common import Array
from eigenfit._state import Stored


@dataclass
class TargetMap(Stored):
    """From a member's scores to the units of y. With no fields, the identity.

    With `limits`, the scores are Box and Cox's transformation of ``(Y - origin) / unit``, which for
    a `power` of 0 is the logarithm. Beyond the limits the map follows its tangents, so that
    extrapolation cannot explode. Undoing a mean of logarithms falls short of the mean, most of all
    where that is small. So the scores are multiplied by `slope`, and the result by `gain`.
    """

    origin: float = 0.0
    unit: Array | None = None
    power: float = 1.0
    gain: float = 1.0
    limits: Array | None = None  # of the transformed training targets
    slope: float = 1.0

    def back(self, scores: Array) -> Array:
        if self.unit is None:
            return scores
        if self.limits is not None:
            scores = self.slope * scores
            inside = np.clip(scores, *self.limits)
            Y = inv_boxcox(inside, self.power)
            scores = Y + (scores - inside) * Y ** (1 - self.power)
        return self.origin + self.gain * self.unit * scores

    def times(self, factor: float) -> "TargetMap":
        """The map of one target whose results are larger by this factor."""
        unit = np.ones(1) if self.unit is None else self.unit
        return replace(self, origin=factor * self.origin, unit=unit, gain=factor * self.gain)

    def calibrated(self, scores: Array, Y: Array, w: Array) -> "TargetMap":
        """For a logarithm: the map from these held-out scores to Y by Poisson's regression."""
        if self.limits is None:
            return self
        logs, masses = np.clip(scores[:, 0], *self.limits), w * (Y[:, 0] - self.origin)
        if masses.sum() <= 0:
            return self

        def excess(slope: float) -> float:
            return (softmax(slope * logs + np.log(w)) - masses / masses.sum()) @ logs

        slope = 1.0 if excess(1) <= 0 else 0.5 if excess(0.5) >= 0 else brentq(excess, 0.5, 1)
        plain = replace(self, slope=float(slope), gain=1.0)
        gain = masses.sum() / (w @ (plain.back(scores)[:, 0] - self.origin))
        return replace(plain, gain=float(np.clip(gain, 0.5, 20)))
