"""A second term for ``kernel="auto"``, where a map has structure at more than one scale.

One Matérn term must choose between fitting close neighbours and distant ones. The former decide,
since they are many, while it is the latter that fill a gap.
"""

from dataclasses import replace

import numpy as np

from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._inference.learner import Learner
from eigenfit._inference.parameters import KernelParameters
from eigenfit._inference.starts import continued
from eigenfit.kernels import Matern
from eigenfit.kernels._base import varying_leaves
from eigenfit.kernels._radial import Radial, rescaled, with_free_size

_LEAST_GAIN = 4.0  # in log evidence, beyond one for each parameter
_TRIAL_ROWS, _TRIAL_STEPS = 400, 8


def with_long_range(single: Learner, rows: Rows, spread: Array, spacing: float) -> Learner | None:
    """The learner of a short and a long term, if these rows clearly prefer them to `single`.

    The long term keeps the proportions of the single one's length scales. `spacing` is the distance
    between neighbours, in those length scales.
    """
    parameters = single.parameters
    assert isinstance(parameters, KernelParameters)
    given, ((learnt, _),) = parameters.given_kernel, varying_leaves(single.process.kernel)
    assert isinstance(given, Radial) and isinstance(learnt, Radial)
    width = float(np.linalg.norm(spread / learnt._reach))
    if not 0 < spacing < width / 8:
        return None
    # A single term comes out as rough as the rougher of two, which may be the short or the long.
    smoother = Matern(given.length_scale, 1.5) if getattr(given, "nu", None) == 0.5 else given
    trials, few, everything = [], single.restarted(single.descent), np.arange(len(rows))
    few.use_rows(everything[:_TRIAL_ROWS], rows)
    for short, long_nu in ((smoother, 0.5), (given, 1.5)):
        long = with_free_size(Matern(np.multiply(learnt.length_scale, width), long_nu))
        learner = continued(few, short + long)
        factors = {min(spacing * each, 1.0) for each in (0.5, 2, 8)} | {min(1.0, width / 8)}
        starts = [_start(learner, single, factor) for factor in sorted(factors)]
        trials.append(min(starts, key=_value).descend(_TRIAL_STEPS))
    best = min(trials, key=_value)
    point, least_gain = single.descent.point, _LEAST_GAIN + len(single.descent.point)
    if _value(best) > few.objective(point)[0] + _LEAST_GAIN:
        return None
    for learner in (few, best):
        learner.use_rows(everything)
    return best if _value(best.descend(40)) < few.objective(point)[0] - least_gain else None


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
