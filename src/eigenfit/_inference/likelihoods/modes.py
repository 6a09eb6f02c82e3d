"""The peaks of many separate concave functions of one number."""

from collections.abc import Callable

import numpy as np

from eigenfit._common import Array


def find_modes(
    derivatives: Callable[[Array], tuple[Array, Array]],
    start: Array,
    radius: float,
    tolerance: float,
    most_steps: int = 100,
) -> tuple[Array, Array]:
    """The modes, and the last curvatures. `derivatives` gives slopes and negated curvatures.

    Newton's steps stay within a trust region, which shrinks when a step reverses. They end once all
    are below `tolerance` standard deviations.
    """
    modes, radii, step = start.copy(), np.full(start.shape, radius), np.zeros(start.shape)
    for _ in range(most_steps):
        slope, curvature = derivatives(modes)
        radii *= np.where(slope * step < 0, 0.5, 1.2)
        modes += (step := np.clip(slope / curvature, -radii, radii))
        if np.abs(slope / np.sqrt(curvature)).max() < tolerance:
            break
    return modes, curvature
