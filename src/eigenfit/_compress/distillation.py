"""Fitting a small network to the scores that the full model gives to many rows."""

from copy import copy
from dataclasses import replace

import numpy as np

from eigenfit._auto.forecast import Forecast
from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._compress.descent import descend
from eigenfit._compress.features import Features
from eigenfit._compress.network import Network
from eigenfit._compress.outline import Outline
from eigenfit._compress.teacher import Teacher
from eigenfit._compress.variation import Variation
from eigenfit._tabular.contrasts import Contrasts
from eigenfit._tabular.target_map import TargetMap
from eigenfit._uncertainty.probabilities import ClassCalibration

#: The work of labelling made-up rows, in kernel entries, and the fewest and most of those rows.
_WORK, _MADE_UP_ROWS, _MOST_CELLS = 6e9, (30_000, 120_000), 2**24
_FAR_SHARE, _LEAST_REAL_SHARE = 0.2, 0.15
#: Up to twice as many steps follow the finer detail of a model of more rows.
_STEPS, _MANY_ROWS = 1500, 10_000
_MOST_CONTRASTS = 192
_ANCHORED_STEP = 8  # One in so many made-up rows is moved to each of a forecast's anchors.
#: How far a made-up row's score may lie beyond those of the known rows, as a share of their range.
_HEADROOM = 1.0


def distil(
    teacher: Teacher,
    variation: Variation,
    n_centers: int,
    forecast: Forecast | None,
    backend: Backend,
) -> Network:
    """`forecast` is the one that will ask the network about the rows at its anchors' dates."""
    real, encoding, outline = teacher.rows, teacher.encoding, teacher.outline
    n = int(min(np.clip(_WORK / teacher.scores.cost, *_MADE_UP_ROWS), _MOST_CELLS / real.shape[1]))
    n_far = int(_FAR_SHARE * n)
    rows = np.vstack([real, variation.close(n - n_far), variation.far(n_far)])
    # The full model is asked about what the small one sees: no rare level, word or outlier.
    rows = np.clip(encoding.to_shared(rows), *outline.bounds)
    if forecast and forecast.uses_blend:
        for j in range(len(forecast.anchors)):
            some = rows[len(real) + j :: _ANCHORED_STEP]
            some[:] = forecast.anchored(some)[j]
    scores = teacher.label(encoding.to_full(rows), backend)
    Y, W, targets = _goals(teacher, scores, len(real))

    # Drawing a row more often does what weighting it would, with less noise.
    chances = W.mean(axis=1)
    W = W / chances[:, None]
    odds = _LEAST_REAL_SHARE + variation.repeat_share / (1.2 - variation.repeat_share)
    chances[: len(real)] *= max(1, odds * n / len(real))
    level = np.average(Y, axis=0, weights=chances)
    unit = np.sqrt(np.average((Y - level) ** 2, axis=0, weights=chances))
    Y = (Y - level) / np.where(unit > 0, unit, 1)

    contrasts, relevance = _contrasts(outline), teacher.relevance(outline.encoder)
    relevance = np.append(relevance, np.sqrt(relevance[contrasts.pairs].prod(axis=0)))
    features = Features.start(outline, contrasts, relevance, n_centers // 2)
    values = contrasts.beside(rows).astype(np.float32)
    network = Network.start(features, values[len(real) :][:2000], n_centers, Y.shape[1])
    n_steps = int(_STEPS * (1 + min(len(real) / _MANY_ROWS, 1)))
    descend(network, values, Y.astype(np.float32), W.astype(np.float32), chances, n_steps)
    return replace(network, level=level, unit=unit, targets=targets, lowest=copy(teacher.lowest))


def _contrasts(outline: Outline) -> Contrasts:
    """Their medians are single rows' differences, so they are rounded to half of the spread."""
    contrasts = Contrasts.fit(outline.blurred, outline.encoder.columns, _MOST_CONTRASTS)
    medians, spreads = contrasts.result[:2]
    medians[:] = np.round(2 * medians / spreads) * spreads / 2
    return contrasts


def _goals(teacher: Teacher, scores: Array, n_real: int) -> tuple[Array, Array, TargetMap]:
    """What the outputs aim at, how much each entry matters, and the way back to scores."""
    if isinstance(teacher.calibration, ClassCalibration):
        shares = teacher.calibration.probabilities(scores)[:, -scores.shape[1] :]
        # Between equal weights and those of the log loss, since ranking needs the tails too.
        return scores, (shares * (1 - shares)) ** 0.5 + 0.01, TargetMap()
    # The full model may follow one wild target, which the small one must not learn.
    sources = teacher.outline.sources
    known = scores[: len(sources.labels)]
    low, high = np.transpose([sources.blur_with_bounds(column)[1] for column in known.T])
    ceiling = high + _HEADROOM * (high - low)
    scores = np.clip(scores, low - _HEADROOM * (high - low), ceiling)
    shift = 0.05 * scores[:n_real].mean()
    if teacher.likelihood in ("gaussian", "student") or not shift > 0:
        return scores, np.ones_like(scores), TargetMap()
    # Logarithms keep small amounts apart, and the weights keep the squared error of large ones low.
    logs = np.log1p(scores / shift)
    back = TargetMap(
        -shift, np.array([shift]), 0.0, limits=np.array([-30, np.log1p(ceiling[0] / shift)])
    )
    return logs, np.exp(1.5 * np.minimum(logs, logs[:n_real].max())), back
