"""A second term for ``kernel="auto"``, where a map has structure at more than one scale.

One Matérn term must choose between fitting close neighbours and distant ones. The former decide,
since they are many, while it is the latter that fill a gap.
"""

from dataclasses import replace

import numpy as np

from eigenfit._common import Array
from eigenfit._inference.learner import Learner
from eigenfit._inference.parameters import KernelParameters
from eigenfit._inference.starts import continued
from eigenfit.kernels import Matern
from eigenfit.kernels._base import varying_leaves
from eigenfit.kernels._radial import Radial, rescaled, with_free_size

_LEAST_GAIN = 4.0  # in log evidence
_TRIAL_STEPS = 8


def with_long_range(single: Learner, fine: Radial, spread: Array, spacing: float) -> Learner | None:
    """The learner of a short and a long term, if they are clearly likelier than `single`.

    They are tried on its active rows, and judged on all of its rows. The long term keeps the
    proportions of its length scales. `fine` is the candidate that suits close neighbours, and
    `spacing` is the distance between those, in the single term's length scales.
    """
    ((learnt, _),) = varying_leaves(single.process.kernel)
    assert isinstance(learnt, Radial)
    width = float(np.linalg.norm(spread / learnt._reach))
    if not 0 < spacing < width / 8:
        return None
    # One term comes out as rough as the rougher of two, which may be the short or the long.
    smoother = Matern(fine.length_scale, 1.5) if getattr(fine, "nu", None) == 0.5 else fine
    factors = {min(spacing * each, 1.0) for each in (0.5, 2, 8)} | {min(1.0, width / 8)}
    trials = []
    for short, long_nu in ((smoother, 0.5), (fine, 1.5)):
        long = with_free_size(Matern(np.multiply(learnt.length_scale, width), long_nu))
        learner = continued(single, short + long)
        starts = [_start(learner, single, factor) for factor in sorted(factors)]
        trials.append(min(starts, key=_value).descend(_TRIAL_STEPS))
    best, rival = min(trials, key=_value), single.restarted(single.descent)
    if _value(best) > _value(single) + _LEAST_GAIN / 2:
        return None
    for learner in (best, rival):
        learner.use_rows(np.arange(len(single.rows)))
    least_gain = _LEAST_GAIN + len(rival.descent.point)  # The rival is not fitted to all the rows.
    is_likelier = _value(best.descend(40)) < rival.objective(rival.descent.point)[0] - least_gain
    return best if is_likelier else None


def _value(learner: Learner) -> float:
    return learner.descent.value


def _start(learner: Learner, single: Learner, factor: float) -> Learner:
    """The short term has `factor` times the single one's scale, and most of its variogram there."""
    parameters, kernel = learner.parameters, single.process.kernel
    assert isinstance(parameters, KernelParameters)
    ((leaf, _),) = varying_leaves(kernel)
    assert isinstance(leaf, Radial)
    origin = np.zeros((1, 1))
    share = 1 - rescaled(leaf, 1.0)._matrix(origin, origin + 2 * factor)[0, 0]
    variance = float(kernel._diagonal(origin)[0] * max(share, 1e-12))
    scale, amplitude = parameters.places("length_scale")[0], parameters.places("value")[0]
    (start,) = (i.learnable.start for i in parameters.items if i.entries.start == amplitude)
    vector = learner.descent.point.copy()
    vector[scale] += np.log(factor) / parameters.widths[scale]
    vector[amplitude] = (np.log(0.7 * variance) - start) / parameters.widths[amplitude]
    descent = replace(learner.descent, point=vector, value=learner.objective(vector)[0])
    return learner.restarted(descent)
