"""Dividing a model into parts whose Shapley values are cheaper to estimate than the whole's.

Shapley values are linear in the model, so each part gets as many walks as its own variance needs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._explain.shapley import QuickScores, Walks

_PILOT_ROWS, _SCORED_ROWS = 12, 256
_MIXED_ROWS, _MIXED_CELLS = 4096, 2**21
_CELL_COST = 100  # of handling one number of a walk, in kernel entries
#: Parts that together are so small a share of the values are left out of the link's curvature.
_MINOR_SHARE = 0.02
_LEAST_SPLIT_SCATTER = 0.03  # Below this, a part needs too few walks to gain from being split.
_LARGE_EFFECT = 1.0  # of the values' norm


def changes_to(probes: Array, walks: Walks, predict: QuickScores, backend: Backend) -> Array:
    """The changes (n_probes, n_walks, d, k) of each walk to each of some rows."""
    scores, (row_blocks, walk_blocks) = predict(probes), walks.batches(len(probes))

    def walk(block: slice) -> Array:
        return np.concatenate(
            [walks[block].changes(probes[rows], scores[rows], predict) for rows in row_blocks]
        )

    return np.concatenate(backend.map(walk, walk_blocks), axis=1)


def interactions(changes: Array) -> Array:
    """Changes (n_probes, n_walks, d, k) less each probe's and each walk's mean.

    Only these make an estimate's error, since the offset takes care of the walks' means.
    """
    changes = changes - changes.mean(axis=1, keepdims=True)
    return changes - changes.mean(axis=0)


def norm(values: Array) -> float:
    """The root mean square of the norms over the last two axes, which are d and k."""
    return float(np.sqrt((values**2).sum(axis=(-2, -1)).mean()))


def units_of(values: Array) -> Array:
    """Units (k,) that give each output the same say, and values (n, d, k) a `norm` of 1."""
    units = np.sqrt((values**2).sum(axis=1).mean(axis=0) * values.shape[2])
    return np.where(units > 0, units, 1)


def spread_evenly(scores: Array, count: int) -> Array:
    """Positions of rows that are spread evenly over the order of their scores."""
    order = np.lexsort([scores.max(axis=1), scores.argmax(axis=1)])
    return order[((np.arange(count) + 0.5) * len(order) / count).astype(np.intp)]


class Part(NamedTuple):
    """A function, the cost of one of its walks, and its changes in the pilot."""

    predict: QuickScores
    cost: float
    changes: Array

    def scatter(self, units: Array) -> float:
        """The error of a single walk."""
        return norm(interactions(self.changes) / units)


@dataclass
class PilotWalks:
    """A few walks to a few probe rows, which show how large and how variable a part's values are.

    `sample` holds the rows to take probes from, and `scores` the whole model's for them.
    """

    rows: Array
    players: Array
    backend: Backend
    sample: Array
    scores: Array

    @classmethod
    def of(cls, predict: QuickScores, rows: Array, players: Array, backend: Backend) -> Self:
        sample = rows[-_SCORED_ROWS:]
        return cls(rows, players, backend, sample, predict(sample))

    def probes(self, count: int) -> Array:
        return self.sample[spread_evenly(self.scores, count)]

    @cached_property
    def mixed_rows(self) -> Array:
        """Rows like those on the walks."""
        random, n = (
            np.random.default_rng(0),
            min(_MIXED_ROWS, 1 + _MIXED_CELLS // len(self.players)),
        )
        is_first = random.random((n, self.players.max() + 1)) < random.random((n, 1))
        return np.where(is_first[:, self.players], *random.choice(self.rows, (2, n)))

    @cached_property
    def extremes(self) -> tuple[Array, Array]:
        """A central row, and copies (d, width) in which one player has its most distant value."""
        players, middle = self.players, np.median(self.sample, axis=0)
        anchor = self.sample[np.abs(self.sample - middle).sum(axis=1).argmin()]
        varied = np.tile(anchor, (players.max() + 1, 1))
        for player, row in enumerate(varied):
            values = self.rows[:, (is_own := players == player)]
            row[is_own] = values[np.abs(values - middle[is_own]).sum(axis=1).argmax()]
        return anchor, varied

    def extreme_effects(self, predict: QuickScores, units: Array) -> Array:
        """How far (d,) each of the `extremes` moves the scores."""
        anchor, varied = self.extremes
        return np.linalg.norm((predict(varied) - predict(anchor[None])) / units, axis=1)

    def walk_cost(self, step_cost: float, n_moving: Array | int | None = None) -> Array:
        """In kernel entries, if only so many players change the function."""
        d = self.players.max() + 1
        n_cells = len(self.players) + d * self.scores.shape[1]
        return 2 * np.minimum(d if n_moving is None else n_moving, d - 1) * step_cost + (
            _CELL_COST * n_cells
        )

    def changes(self, probes: Array, predict: QuickScores) -> Array:
        starts = self.rows[np.arange(_PILOT_ROWS) % len(self.rows)]
        return changes_to(probes, Walks.of(starts, self.players, predict), predict, self.backend)

    def run(self, predict: QuickScores, n_moving: int | None = None) -> Part:
        changes = self.changes(self.probes(_PILOT_ROWS), predict)
        return Part(predict, float(self.walk_cost(predict.cost, n_moving)), changes)


def divide(predict: QuickScores, pilot: PilotWalks) -> list[Part]:
    """Parts that add up to the function.

    They are its own parts times the mean slope of its link, and what the link's curvature adds.
    """
    terms, link, slope = predict.parts or (predict,), predict.parts and predict.link, 1.0
    scores = [term(pilot.sample) for term in terms]
    if link:
        centred = np.sum(scores, axis=0) - np.sum(scores, axis=0).mean(axis=0)
        variance = (centred**2).sum(axis=0)
        # Both are centred, since the rounding of a constant function would give a huge slope.
        covariance = (centred * (pilot.scores - pilot.scores.mean(axis=0))).sum(axis=0)
        slope = covariance / np.where(variance > 0, variance, 1)
    parts = [pilot.run(term.then(lambda total: slope * total)) for term in terms]
    units = units_of(np.sum([part.changes.mean(axis=1) for part in parts], axis=0))
    if link:
        sizes = np.array([norm(part.changes / units) for part in parts])
        order = np.argsort(sizes)
        minor, major = np.split(
            order, [np.count_nonzero(sizes[order][:-1].cumsum() < _MINOR_SHARE)]
        )
        level = sum(scores[j].mean(axis=0) for j in minor)
        curvature = QuickScores.sum_of(terms[j] for j in major).then(
            lambda total: link(total + level) - slope * (total + level)
        )
        parts.append(pilot.run(curvature))
    for simplified in (_with_fewer_centers, _with_fewer_players):
        parts = [piece for part in parts for piece in _split(part, simplified, units, pilot)]
    return parts


def _split(
    part: Part,
    simplified: Callable[[Part, Array, PilotWalks], Part | None],
    units: Array,
    pilot: PilotWalks,
) -> list[Part]:
    """A cheaper version of the part and the remainder, if that saves work.

    The first is a control variate, which takes most of the walks. The work for a given error goes
    with the square of the sum of each part's scatter times the root of its cost.
    """
    scatter = part.scatter(units)
    if scatter < _LEAST_SPLIT_SCATTER or (cheap := simplified(part, units, pilot)) is None:
        return [part]
    difference = QuickScores.sum_of([part.predict, cheap.predict.then(np.negative)])
    remainder = Part(
        replace(difference, simplify=None), part.cost + cheap.cost, part.changes - cheap.changes
    )
    effort = sum(piece.scatter(units) * piece.cost**0.5 for piece in (cheap, remainder))
    return [cheap, remainder] if effort < 0.85 * scatter * part.cost**0.5 else [part]


def _with_fewer_centers(part: Part, units: Array, pilot: PilotWalks) -> Part | None:
    simplify = part.predict.simplify
    return simplify and pilot.run(simplify(pilot.mixed_rows))


def _with_fewer_players(part: Part, units: Array, pilot: PilotWalks) -> Part | None:
    """The players that interact least are held at a central row, so that walks are short."""
    # The probes are too few to meet a rare value, so rows with those that matter are added.
    (anchor, extremes), changes = pilot.extremes, part.changes
    effects = pilot.extreme_effects(part.predict, units)
    largest = np.argsort(-effects, kind="stable")[:_PILOT_ROWS]
    if len(rare := extremes[largest[effects[largest] > _LARGE_EFFECT]]):
        changes = np.vstack([changes, pilot.changes(rare, part.predict)])
    squares = ((changes.mean(axis=1) / units) ** 2).sum(axis=(1, 2))
    variances = ((interactions(changes) / units) ** 2).sum(axis=3).mean(axis=1)
    variances = (variances / np.maximum(squares, 1)[:, None]).mean(axis=0)

    order = np.argsort(-variances, kind="stable")
    left_out = np.maximum(variances.sum() - variances[order].cumsum(), 0)
    costs = pilot.walk_cost(part.predict.cost, np.arange(1, len(order) + 1))
    # An interaction with a player that is left out shows in both players' values.
    efforts = np.sqrt(variances.sum() * costs) + np.sqrt(2 * left_out * (part.cost + costs))
    is_moving = np.isin(np.arange(len(order)), order[: efforts.argmin() + 1])
    if is_moving.all():
        return None
    return pilot.run(part.predict.holding(~is_moving[pilot.players], anchor), is_moving.sum())
