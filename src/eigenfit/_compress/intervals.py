"""A compressed model's sets of classes, and its quantiles, which the compression widens a little.

The full model's hold single rows: knots at their cells, and the quantiles of their residuals up to
the largest. So they are restated in numbers that may be shared.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logit, ndtr, ndtri

from eigenfit._columns import count_codes
from eigenfit._common import Array
from eigenfit._compress.network import Network
from eigenfit._compress.teacher import Teacher
from eigenfit._estimators.predictor import Hardware
from eigenfit._estimators.training_set import Observations
from eigenfit._input.targets import winning_codes
from eigenfit._tabular.table import EncodedTable
from eigenfit._uncertainty.conformal import Calibrator
from eigenfit._uncertainty.probabilities import ClassCalibration
from eigenfit._uncertainty.prototypes import RowSample
from eigenfit._uncertainty.quantiles import WHOLES, Quantiles
from eigenfit._uncertainty.ramps import Ramps
from eigenfit._uncertainty.reach import Reach
from eigenfit._uncertainty.residuals import COLUMN_KNOTS, ResidualModel
from eigenfit._uncertainty.sets import calibrate_sets
from eigenfit._uncertainty.ties import Tie

_MOST_STRETCH = 1.25  # Beyond it the difference would change the residuals' shape too.
_STEPS_PER_DEVIATION = 16
_MOST_SET_RANKS = 499
_LIMIT_STEP = 0.25  # The limits of the log size are those of single rows, and are rounded to this.


def quantiles_for(
    teacher: Teacher, Z: Array, full: Array, network: Network, hardware: Hardware, sample: RowSample
) -> Quantiles:
    """From rows Z of the full encoder that neither model was fitted on, and its predictions."""
    held_out, known, lowest = teacher.fit.held_out, teacher.calibration, network.lowest
    assert lowest is not None and not isinstance(known, ClassCalibration)
    outline, shared = teacher.outline, teacher.encoding.to_shared(Z)
    predicted = network(shared, hardware)
    residuals, w = held_out["targets"] - held_out["predictions"], held_out["weights"]
    errors, added = np.average(residuals**2, 0, w), ((predicted - full) ** 2).mean(axis=0)
    is_stretched = bool(known and (errors + added < _MOST_STRETCH**2 * errors).all())
    if known and is_stretched:
        quantiles, factors = known, np.sqrt(1 + added / errors).tolist()
        models = [
            replace(model, unit=model.unit * factor)
            for model, factor in zip(known.residuals, factors, strict=True)
        ]
    else:  # They are learnt as in a fit, from targets that the full model would expect.
        picks = np.arange(2 * len(Z)) % len(Z)
        Y = np.maximum(_draw(teacher, Z[picks], full[picks], residuals, w), lowest)
        drawn = Observations(predicted[picks], Y, np.ones(len(Y)), len(Y), picks)
        table = EncodedTable.of(shared[picks], outline.encoder, 0)
        ends = np.array([Y.min(axis=0), Y.max(axis=0)])
        learnt = Quantiles.fit(table, drawn, np.ones(len(Y), bool), lowest, ends)
        quantiles = known or replace(
            learnt, n_rows=len(Y) if teacher.quantiles else len(w), given=None, ties=None
        )
        models = learnt.residuals

    at_known_rows, n_codes = network(outline.rows, hardware), count_codes(outline.encoder)

    def restated(part: Any, j: int, is_of_full: bool) -> Any:
        """A `ResidualModel` or a `Tie` of target j, on ramps between numbers that may be shared."""
        columns = part.ramps.columns
        used = np.unique(columns[columns >= 0])
        knots = {
            column: np.unique(np.quantile(outline.blurred[:, column], COLUMN_KNOTS, method="lower"))
            for column in (teacher.encoding.counterparts(used) if is_of_full else used).tolist()
        }
        starts, widths = part.ramps.starts[columns < 0], part.ramps.widths[columns < 0]
        knots[-1] = np.unique(
            outline.sources.blur(at_known_rows[:, j], np.append(starts, starts[-1:] + widths[-1:]))
        )
        ramps = Ramps.between(np.append(n_codes, 0), knots)
        before, after = (
            np.column_stack([rows, predicted[:, j]])
            for rows in (Z if is_of_full else shared, shared)
        )
        return replace(part, ramps=ramps, coef=_on_ramps(part, before, ramps, after))

    for j, model in enumerate(models):
        low, high = model.limits / _LIMIT_STEP
        models[j] = replace(
            restated(model, j, is_stretched),
            limits=_LIMIT_STEP * np.array([np.floor(low), np.ceil(high)]),
            gaps=model.gaps.copy(),
            calibrator=_pooled(model.calibrator, teacher),
        )
    ties = [
        restated(tie, j, True)
        if tie and teacher.sources.held_out[held_out["targets"][:, j] == tie.value].are_enough
        else None
        for j, tie in enumerate(quantiles.ties or [None] * len(models))
    ]
    given = quantiles.given and [
        replace(each, shape=each.shape and _pooled(each.shape, teacher)) for each in quantiles.given
    ]

    reach = Reach.fit(sample, outline.encoder, teacher.importances)
    is_bounded = np.isfinite(outline.bounds[0])
    reach.low[is_bounded], reach.high[is_bounded] = outline.bounds[:, is_bounded]
    # One wild target would make up most of the targets' deviation, and so could be read from it.
    blurred = np.transpose([teacher.sources.held_out.blur(y) for y in held_out["targets"].T])
    return replace(
        quantiles,
        residuals=models,
        lowest=quantiles.lowest.copy(),
        support=_shareable_support(quantiles, teacher),
        spreads=np.where(np.isnan(blurred[0]), predicted.std(axis=0), blurred.std(axis=0)),
        reach=reach,
        given=given,
        ties=ties,
    )


def sets_for(teacher: Teacher) -> Calibrator:
    """The full model's thresholds for `predict_set`, each of which rests on enough sources."""
    held_out = teacher.fit.held_out
    shares, truth = held_out["probabilities"], winning_codes(held_out["targets"])
    blurred = teacher.sources.held_out.blur(shares[np.arange(len(truth)), truth])
    if np.isnan(blurred).any():
        return Calibrator(np.empty((0, 1)))
    return calibrate_sets(blurred, held_out["weights"], _MOST_SET_RANKS)


def _on_ramps(model: ResidualModel | Tie, before: Array, ramps: Ramps, after: Array) -> Array:
    """The nearest coefficients on other ramps, from the same rows as the old and new ones see."""
    values, features = model.ramps.weighted_sum(before, model.coef), ramps(after)
    centred = features - features.mean(axis=0)
    gram = centred.T @ centred + 1e-3 * np.eye(centred.shape[1])
    slopes = np.linalg.solve(gram, centred.T @ values)
    return np.append(slopes, [values.mean(axis=0) - features.mean(axis=0) @ slopes], axis=0)


def _pooled(calibrator: Calibrator, teacher: Teacher) -> Calibrator:
    """Each score becomes the mean of a run of enough sources, and the two outer runs are dropped.

    The calibrator continues the tails beyond its last levels.
    """
    sources, known_levels = teacher.outline.sources, calibrator.levels
    assert known_levels is not None
    n_runs = int(min(1 / known_levels[0], len(sources.labels)) / sources.fewest_rows)
    n_runs -= 1 - n_runs % 2  # One of them is centred on the median.

    def score_at(levels: Array) -> Array:
        return np.interp(logit(levels), logit(known_levels), calibrator.scores[:, 0])

    if n_runs < 5:  # Too few for a shape: only the mean and the deviation are kept.
        scores = score_at(np.linspace(0.005, 0.995, 100))
        return Calibrator(scores.mean() + scores.std() * ndtri(known_levels)[:, None], known_levels)
    middle = n_runs // 2
    steps = ndtr(np.linspace(0, -ndtri(1.5 / n_runs), len(known_levels) // 2 + 1)) - 0.5
    offsets = np.unique(np.round(steps * n_runs))
    runs = middle + np.concatenate([-offsets[:0:-1], offsets])
    scores = score_at((runs[:, None] + np.linspace(0.05, 0.95, 10)) / n_runs).mean(axis=1)
    return Calibrator(np.maximum.accumulate(scores)[:, None], (runs + 0.5) / n_runs)


def _shareable_support(quantiles: Quantiles, teacher: Teacher) -> Array:
    """An end that is a target stays only if enough sources have it."""
    support, sources = quantiles.support.copy(), teacher.sources.held_out
    for ends, lowest, y in zip(
        support, quantiles.lowest, teacher.fit.held_out["targets"].T, strict=True
    ):
        for side, widest in enumerate([lowest, np.inf]):
            if not (sources[y == ends[side]].are_enough or (side and ends[side] in WHOLES)):
                ends[side] = widest
    return support


def _draw(teacher: Any, Z: Array, full: Array, residuals: Array, w: Array) -> Array:
    """A target (n, k) for each row."""
    random = np.random.default_rng(0)
    if teacher.quantiles is None or len(w) < 2:  # Its intervals are symmetric and of one width.
        signs = random.choice([-1, 1], (len(Z), 1))
        return full + signs * residuals[random.choice(len(w), len(Z), p=w / w.sum())]
    steps, Y = np.round(random.normal(size=len(Z)) * _STEPS_PER_DEVIATION), np.empty(full.shape)
    for step in np.unique(steps):
        level = ndtr([step / _STEPS_PER_DEVIATION])
        Y[steps == step] = teacher.quantiles(Z[steps == step], level)[..., 0]
    return Y
