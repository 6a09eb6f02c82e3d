"""Choosing among candidate kernels and starting points, over ever larger samples of rows.

Small samples are cheap, so they try several starts and candidates. Each larger one goes on from
there with the curvature that is already known, and needs only a few steps.
"""

from dataclasses import replace
from itertools import islice, permutations, product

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

FIRST_ROWS, _GROWTH = 240, 2.6
_MOST_STARTS = 6
_MOST_LOSS_PER_ROW = 1.0  # of log evidence, from one sample to the next


def learn(
    candidates: list[Process],
    learns_noise: bool,
    rows: Rows,
    spread: Array,
    backend: Backend,
    finest: float = -3.5,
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
    for size in sizes[1:]:
        # Few rows cannot show a function to be rough, so a close second gets another chance.
        learners.sort(key=_value)
        close = [each for each in learners[:2] if _value(each) < _value(learners[0]) + 5]
        kept = close if size <= 0.4 * thresholds.MOST_LEARNING_ROWS else learners[:1]
        learners = [_on_more_rows(learner, size, finest) for learner in kept or learners[:1]]
    return sorted(learners, key=_value)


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
    scales, noise = parameters.places("length_scale"), parameters.places("noise")

    def start(log_scales: Array | float, log_noise: float = 0.0) -> Learner:
        vector = np.zeros(len(parameters.widths))
        vector[scales], vector[noise] = log_scales, log_noise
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
    return min((each.descend(100) for each in starts), key=_value)
