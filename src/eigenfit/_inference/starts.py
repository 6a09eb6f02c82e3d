"""Choosing among candidate kernels and starting points, over ever larger samples of rows.

Small samples are cheap, so they try several starts and candidates. Each larger one goes on from
there with the curvature that is already known, and needs only a few steps.
"""

import sys
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise, permutations, product
from typing import Any

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._data.weights import capped
from eigenfit._inference.bfgs import Descent
from eigenfit._inference.learner import Learner
from eigenfit._inference.parameters import KernelParameters
from eigenfit._inference.process import Process
from eigenfit.kernels import Kernel
from eigenfit.kernels._radial import Radial, is_automatic, rescaled

FIRST_ROWS, _GROWTH = 240, 2.6
FINEST_START = -3.5  # the log of a length scale over a typical distance
_MOST_STARTS = 6
_CLOSE = 5.0  # in log evidence, for a candidate to stay in the running
_MOST_LOSS_PER_ROW = 1.0  # of log evidence, from one sample to the next
# A rotation is tried once: on the largest sample up to this size, or on the last but one.
_ROTATION_ROWS = 600
_LEAST_GAIN_OF_TILT = 4.0  # in log evidence. Chance gives that to one fit in 200.
_FEW_ROWS = 20  # On so few, chance gives far more, and twice the gain is asked for.


def learn(
    candidates: list[Process],
    learns_noise: bool,
    rows: Rows,
    spread: Array,
    backend: Backend,
    finest: float = FINEST_START,
    earlier: Learner | None = None,
) -> list[Learner]:
    """Processes that differ in smoothness, the best first. Only those that saw all rows are kept.

    The rows must be in random order.

    `finest` is the log of the shortest length scale to start from, over a typical distance. An
    `earlier` learner of the first candidate has tried the starts already, on some of these rows.
    """
    variance = candidates[0].likelihood.start(rows.Y, capped(rows.w))[1]
    sizes = [len(rows)]
    while sizes[0] > 1.3 * FIRST_ROWS:
        sizes.insert(0, max(int(sizes[0] / _GROWTH), FIRST_ROWS))
    learners: list[Learner] = []
    for process in candidates:
        parameters = KernelParameters(process, learns_noise, rows.X[:200], spread, variance)
        learner = Learner(parameters, rows, np.arange(sizes[0]), backend)
        if not len(parameters.widths):
            return [learner]
        if earlier and not learners:
            learner = learner.restarted(earlier.descent)
            learner.active = earlier.active
            learner.use_rows(np.arange(sizes[0]))
            learners.append(learner.descend(100))
            continue
        learners.append(_from_several_starts(learner, learners[0] if learners else None, finest))
    may_rotate = _may_rotate(candidates, spread)
    most_for_rotation = max(_ROTATION_ROWS, 0.4 * len(rows))
    for size, next_size in pairwise([*sizes, sys.maxsize]):
        learners.sort(key=_value)
        if size > sizes[0]:
            # Few rows cannot show a function to be rough, so a close second gets another chance.
            close = [each for each in learners[:2] if _value(each) < _value(learners[0]) + _CLOSE]
            kept = close if size <= 0.4 * thresholds.MOST_LEARNING_ROWS else learners[:1]
            learners = backend.map(
                partial(_on_more_rows, size=size, finest=finest), kept or learners[:1]
            )
        if may_rotate and next_size > most_for_rotation:
            best = min(learners, key=_value)
            learners, may_rotate = _rotated(best, candidates) or learners, False
    return sorted(learners, key=_value)


def _may_rotate(candidates: list[Process], spread: Array) -> bool:
    """Whether the candidates are those of ``kernel="auto"``, on two or three columns that vary."""
    kernels = [each.kernel for each in candidates]
    are_plain = all(is_automatic(k) and k._can_rotate and k.length_scale == "auto" for k in kernels)
    return len(kernels) > 1 and are_plain and len(spread) in (2, 3) and bool(spread.all())


def _rotated(best: Learner, candidates: list[Process]) -> list[Learner]:
    """Learners with rotated length scales, if that gains enough for the best candidate.

    A tilted field seems rougher than it is, so the smoothness is then sought again.
    """
    first = continued(best, rescaled(given_kernel(best), "rotated"))
    n_tilts = len(first.parameters.widths) - len(best.parameters.widths)
    # Most tables are not tilted, and two steps show that.
    if _value(first.descend(2)) > _value(best) - n_tilts / 2:
        return []
    least_gain = n_tilts * _LEAST_GAIN_OF_TILT * (1 + _FEW_ROWS / len(best.active))
    if _value(first.descend(40)) > _value(best) - least_gain:
        return []
    return with_other_smoothness(first, candidates)


def with_other_smoothness(first: Learner, candidates: list[Process]) -> list[Learner]:
    """It and its smoother and rougher candidates, while they keep up. The best comes first."""

    def smoothness(kernel: Kernel) -> float:
        return getattr(kernel, "nu", np.inf)

    own, learners = given_kernel(first), [first]
    kernels: list[Any] = sorted((each.kernel for each in candidates), key=smoothness)
    place = [*map(smoothness, kernels)].index(smoothness(own))
    for others in (kernels[place + 1 :], kernels[:place][::-1]):
        last = first
        for kernel in others:
            learners.append(last := continued(last, rescaled(kernel, own.length_scale)))
            if _value(last.descend(40)) > min(map(_value, learners)) + _CLOSE:
                break
    return sorted(learners, key=_value)


def given_kernel(learner: Learner) -> Radial:
    """The candidate of ``kernel="auto"`` that it learns."""
    assert isinstance(learner.parameters, KernelParameters)
    assert isinstance(learner.parameters.given_kernel, Radial)
    return learner.parameters.given_kernel


def continued(learner: Learner, kernel: Kernel) -> Learner:
    """A learner of a kernel that has the same parameters and maybe more, which start at 0."""
    assert isinstance(learner.parameters, KernelParameters)
    parameters = learner.parameters.for_kernel(kernel)
    old, places = learner.descent, parameters.places_of(learner.parameters)
    point, inverse_hessian = np.zeros(len(parameters.widths)), None
    point[places] = old.point
    if old.inverse_hessian is not None:
        # A new entry is taken to be as well determined as the typical direction so far.
        inverse_hessian = np.median(np.linalg.eigvalsh(old.inverse_hessian)) * np.eye(len(point))
        inverse_hessian[np.ix_(places, places)] = old.inverse_hessian
    follower = learner.restarted(Descent(point, inverse_hessian, n_steps=old.n_steps))
    follower.parameters = parameters
    return follower


def _value(learner: Learner) -> float:
    return learner.descent.value


def _on_more_rows(learner: Learner, size: int, finest: float) -> Learner:
    """With a new start if the further rows belie the earlier ones.

    Those may have had no noise by chance, and from there descent cannot find the way back.
    """
    value_per_row = _value(learner) / len(learner.active)
    learner.use_rows(np.arange(size))
    if _value(learner.descend(40)) / size < value_per_row + _MOST_LOSS_PER_ROW:
        return learner
    return _from_several_starts(learner, learner, finest)


def _from_several_starts(learner: Learner, sibling: Learner | None, finest: float) -> Learner:
    """The evidence often has a smooth and noisy optimum beside a detailed one.

    A `sibling` has found its optimum with another smoothness, and one start is then enough.
    """
    parameters = learner.parameters
    assert isinstance(parameters, KernelParameters)
    (scales, powers), noise = parameters.scale_places(), parameters.places("noise")

    def start(log_scales: Array | float, log_noise: float = 0.0) -> Learner:
        vector = np.zeros(len(parameters.widths))
        vector[scales], vector[noise] = log_scales * powers, log_noise
        vector /= parameters.widths
        return learner.restarted(Descent(vector, value=learner.objective(vector)[0]))

    grid = product([*np.linspace(0.7, finest, 4)] if scales else [0], [3, -2] if noise else [0])
    starts = sorted((start(*point) for point in grid), key=_value)[:2]
    if sibling:
        follower = sibling.restarted(sibling.descent)
        follower.parameters = parameters
        value = follower.objective(sibling.descent.point)[0]
        follower.descent = replace(sibling.descent, value=value, n_steps=0)
        starts = [min(starts[0], follower, key=_value)]
    elif 1 < len(scales) <= 4:  # Terms that start alike stay alike.
        orders = islice(permutations(np.linspace(1.5, finest + 1, len(scales))), 24)
        unlike = sorted((start(np.array(order)) for order in orders), key=_value)
        starts += unlike[: _MOST_STARTS - 2]
    if (given := parameters.given_vector()) is not None:
        starts.append(learner.restarted(Descent(given)))
    return min((each.descend(100) for each in starts), key=_value)
