"""Shapley values against the training rows, by weighted antithetic permutation sampling.

A walk starts at a background row and takes over the columns of x one by one, once in some order
and once in the reverse. The mean change at each column's turn is its Shapley value against that
row, exactly so for effects of one or two columns. The mean over all training rows and orders would
cost too much, so a few walks are picked and weighted to reproduce it on some probe rows. What
they miss on average is added back, which makes the effects of single columns exact.

Shapley values are linear in the model, so each term of each kernel gets walks of its own. Most of
them go to the one or two terms in which columns act together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, NamedTuple, Self

import numpy as np

from eigenfit._backends import Backend
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._explain.background import has_known_codes
from eigenfit._state import NOT_EMPTY, SUMS_TO_ONE, Floats, Gives, Integers, Sizes, Stored, require

#: The work for one explained row, in kernel entries, and at least so many walks of the whole model.
_WORK, _LEAST_WORK = 4.8e6, 3
_FEWEST_WALKS, _MOST_WALKS = 4, 128
_FEWEST_ROWS, _MOST_ROWS = 512, 4096  # of the background
#: Choosing the walks may cost as much as explaining so many rows.
_CHOICE_ROWS = 600
_GOOD_ENOUGH = 0.01  # the relative error at which no further walk is taken
_RIDGE = 0.03  # keeps the weights from fitting the probes' accidents


@dataclass(frozen=True)
class QuickScores:
    """From encoded rows (n, width) to scores (n, k), at about `cost` kernel entries a row.

    Its `parts`, if it has any, add up to it but for a constant and the limits of the target.
    """

    function: Callable[[Array, int], Array]
    cost: float
    parts: tuple["QuickScores", ...] = ()

    def __call__(self, Z: Array, n_steps: int = 1) -> Array:
        """It is fastest for runs of `n_steps` rows that each differ little from the one before."""
        return self.function(Z, n_steps)

    def through(self, link: Callable[[Array], Array], slopes: Array) -> "QuickScores":
        """Followed by a piecewise linear function of the scores, whose pieces have these slopes.

        The parts are kept for its linear trend, and one more part holds what its bends add.
        """
        slope = float(np.diff(link(np.array([[-1.0], [1.0]]))[:, 0]).item()) / 2

        def scaled(part: QuickScores) -> QuickScores:
            return QuickScores(lambda Z, n_steps: slope * part(Z, n_steps), part.cost)

        def bends(Z: Array, n_steps: int) -> Array:
            scores = self(Z, n_steps)
            return link(scores) - slope * scores

        parts = list(map(scaled, self.parts))
        if parts and np.ptp(slopes):
            parts.append(QuickScores(bends, self.cost))
        return QuickScores(lambda Z, n_steps: link(self(Z, n_steps)), self.cost, tuple(parts))


@dataclass
class Walks(Stored):
    """
    Attributes
    ----------
    starts : ndarray of shape (n_walks, width)
        Encoded rows.
    scores : ndarray of shape (n_walks, k)
        The model's at those rows.
    turns : ndarray of shape (n_walks, d)
        When each of the d raw columns in use is taken over.
    players : ndarray of shape (width,)
        Which of those each encoded column belongs to.
    """

    starts: Annotated[Array, Floats("n_walks", "width"), NOT_EMPTY, has_known_codes]
    scores: Annotated[Array, Floats("n_walks", "k")]
    turns: Annotated[Array, Integers("n_walks", "n_players")]
    players: Annotated[Array, Integers("width")]

    def _check_state(self, sizes: Sizes) -> None:
        players = np.unique(sizes["sources"], return_inverse=True)[1]
        require(np.array_equal(self.players, players), "players")
        require((np.sort(self.turns) == np.arange(sizes["n_players"])).all(), "turns")

    @classmethod
    def of(cls, starts: Array, players: Array, predict: QuickScores) -> Self:
        d = players.max() + 1
        turns = np.random.default_rng(0).permuted(np.tile(np.arange(d), (len(starts), 1)), axis=1)
        return cls(starts, predict(starts), turns, players)

    def __getitem__(self, which: Array | slice) -> "Walks":
        return Walks(self.starts[which], self.scores[which], self.turns[which], self.players)

    def changes(self, Z: Array, scores: Array, predict: QuickScores) -> Array:
        """Each column's (n, n_walks, d, k), on the way to rows (n, 1 or n_walks, width).

        `scores` (n, 1 or n_walks, k) are those of the rows, so the changes add up to them.
        """
        n_walks, d = self.turns.shape
        turns = np.stack([self.turns, d - 1 - self.turns], axis=1)
        path = np.empty((len(Z), n_walks, 2, d + 1, scores.shape[2]))
        path[..., 0, :], path[..., d, :] = self.scores[:, None], scores[:, :, None]
        if d > 1:
            taken = turns[:, :, None, self.players] < np.arange(1, d)[:, None]
            rows = np.where(taken, Z[:, :, None, None], self.starts[:, None, None])
            on_the_way = predict(rows.reshape(-1, Z.shape[2]), d - 1)
            path[..., 1:d, :] = on_the_way.reshape(*rows.shape[:4], -1)
        return np.take_along_axis(np.diff(path, axis=3), turns[None, ..., None], 3).mean(axis=2)

    def batch(self, n_walks: int = 1) -> int:
        """How many times so many walks fit in the memory for one call."""
        per_walk = 2 * self.turns.shape[1] * (len(self.players) + self.scores.shape[1] + 32)
        return max(1, 2**17 // (n_walks * per_walk))


@dataclass
class Estimate(Stored):
    """For one function. The walks' `weights` sum to 1, and `offset` (d, k) is what they miss."""

    walks: Annotated[Walks, Gives(n_walks=lambda walks: len(walks.starts))]
    weights: Annotated[Array, Floats("n_walks"), SUMS_TO_ONE]
    offset: Annotated[Array, Floats("n_players", "k")]

    @classmethod
    def fit(cls, predict: QuickScores, setting: "_Setting", most: int, good_enough: float) -> Self:
        """With up to `most` walks, and no more than bring the error down to `good_enough`."""
        rows, players, starts, sizes, backend = setting
        n_pairs = _CHOICE_ROWS * min(most, _MOST_WALKS // 3)
        n_probes = int(np.clip(np.sqrt(n_pairs / 24), 8, max(len(rows), 8)))
        everyone = Walks.of(np.tile(rows, (max(n_pairs // 3 // len(rows), 1), 1)), players, predict)
        probes = everyone[_even(everyone.scores, n_probes)]
        on_probes = partial(_to_probes, probes, predict, backend)
        n_candidates = max(n_pairs // n_probes, 32)
        if n_candidates >= len(rows):
            candidates = everyone[: n_candidates - n_candidates % len(rows)]
        else:
            candidates = everyone[_even(everyone.scores[: len(rows)], n_candidates)]
        changes = on_probes(candidates)
        truth = changes.mean(axis=1, keepdims=True)
        if starts is not None:
            changes = on_probes(candidates := Walks.of(starts[:n_candidates], players, predict))
        chosen, weights = _choose((changes - truth) / sizes, most, good_enough)

        # Every row walks to one probe, which shows what all of them add on average.
        partners = np.arange(len(everyone.starts)) % n_probes

        def summed(part: slice) -> Array:
            ends = probes[partners[part]]
            return everyone[part].changes(ends.starts[None], ends.scores[None], predict)[0].sum(0)

        total = np.sum(backend.map(summed, blocks(len(partners), everyone.batch())), axis=0)
        counts = np.bincount(partners, minlength=n_probes)
        estimated = np.einsum("p,w,pwdk->dk", counts, weights, changes[:, chosen])
        return cls(candidates[chosen], weights, (total - estimated) / len(partners))

    def __call__(self, Z: Array, predict: QuickScores, backend: Backend) -> Array:
        """The columns' contributions (n, d, k)."""

        def explain(part: slice) -> Array:
            changes = self.walks.changes(Z[part, None], predict(Z[part])[:, None], predict)
            return np.einsum("w,nwdk->ndk", self.weights, changes) + self.offset

        parts = blocks(len(Z), self.walks.batch(len(self.weights)))
        return np.concatenate(backend.map(explain, parts))


class _Setting(NamedTuple):
    rows: Array
    players: Array
    starts: Array | None
    sizes: Array  # (k,), which give each output the same say, and a row's values a norm of 1
    backend: Backend


@dataclass
class Explainer(Stored):
    """An estimate for the whole model, or for each of its parts, and the `base` value (k,)."""

    estimates: list[Estimate]
    base: Annotated[Array, Floats("k")]

    @classmethod
    def fit(
        cls,
        predict: QuickScores,
        rows: Array,
        sources: Array,
        backend: Backend,
        starts: Array | None = None,
    ) -> Self:
        """
        Parameters
        ----------
        rows : ndarray of shape (m, width)
            The distribution to explain against, in random order.
        sources : ndarray of shape (width,)
            Each encoded column's raw column.
        starts : ndarray of shape (n, width), optional
            The rows that may be kept, if those of `rows` may not.
        """
        rows, players = rows[:_MOST_ROWS], np.unique(sources, return_inverse=True)[1]

        def pilot(function: QuickScores) -> Array:
            probes, walks = (Walks.of(some, players, function) for some in (rows[-8:], rows[:16]))
            return _to_probes(probes, function, backend, walks)

        parts, whole = predict.parts, pilot(predict)
        sizes = np.sqrt((whole.mean(axis=1) ** 2).sum(axis=1).mean(axis=0) * whole.shape[3])
        sizes = np.where(sizes > 0, sizes, 1)
        trials = [pilot(part) for part in parts]
        if not parts or _size((sum(trials) - whole) / sizes) > _GOOD_ENOUGH:
            parts, trials = (predict,), [whole]

        # These shares of the work minimise the squared error, if chosen walks cut it as 1 / n².
        costs = max(2 * players.max(), 1) * np.array([part.cost for part in parts])
        shares = (costs * [_size(_scatter(trial) / sizes) + 1e-9 for trial in trials]) ** (2 / 3)
        work, by_part = max(_WORK, _LEAST_WORK * costs.sum()), {}
        n_rows = max(int(_CHOICE_ROWS / 2 * work / costs.sum()), _FEWEST_ROWS)
        setting = _Setting(rows[:n_rows], players, starts, sizes, backend)
        for j in np.argsort(shares):  # An easy part leaves some of its share to the others.
            most = int(np.clip(work * (shares[j] / shares.sum()) / costs[j] + 0.5, 1, _MOST_WALKS))
            by_part[j] = Estimate.fit(parts[j], setting, most, _GOOD_ENOUGH / np.sqrt(len(parts)))
            work, shares[j] = work - len(by_part[j].weights) * costs[j], 0

        estimates = [by_part[j] for j in range(len(parts))]
        base = sum(each.weights @ each.walks.scores - each.offset.sum(axis=0) for each in estimates)
        constant = predict(rows[:64]) - sum(part(rows[:64]) for part in parts)
        return cls(estimates, base + np.median(constant, axis=0))

    def __call__(self, Z: Array, scores: Array, predict: QuickScores, backend: Backend) -> Array:
        """Shape (n, k, d + 1), with the base value last, for encoded rows and their scores."""
        parts = predict.parts if len(self.estimates) > 1 else [predict]
        pairs = zip(self.estimates, parts, strict=True)
        values = np.sum([estimate(Z, part, backend) for estimate, part in pairs], axis=0)
        # Rounding, or a limit of the target, leaves a rest. The columns share it by their sizes.
        rest, sizes = scores - self.base - values.sum(axis=1), np.abs(values) + 1e-300
        values += rest[:, None] * (sizes / sizes.sum(axis=1, keepdims=True))
        return np.hstack([values, np.tile(self.base, (len(Z), 1, 1))]).transpose(0, 2, 1)


def _scatter(changes: Array) -> Array:
    """What is left of changes (n_probes, n_walks, d, k) without each probe's and walk's mean."""
    changes = changes - changes.mean(axis=1, keepdims=True)
    return changes - changes.mean(axis=0)


def _size(changes: Array) -> float:
    return float(np.sqrt((changes**2).sum(axis=(2, 3)).mean()))


def _even(scores: Array, count: int) -> Array:
    """Positions of rows that are spread evenly over the order of their scores."""
    order = np.lexsort([scores.max(axis=1), scores.argmax(axis=1)])
    return order[((np.arange(count) + 0.5) * len(order) / count).astype(np.intp)]


def _to_probes(probes: Walks, predict: QuickScores, backend: Backend, walks: Walks) -> Array:
    """The changes (n_probes, n_walks, d, k) of each walk to each probe."""

    def walk(part: slice) -> Array:
        return walks[part].changes(probes.starts[:, None], probes.scores[:, None], predict)

    parts = blocks(len(walks.starts), walks.batch(len(probes.starts)))
    return np.concatenate(backend.map(walk, parts), axis=1)


def _choose(errors: Array, most: int, good_enough: float) -> tuple[Array, Array]:
    """Walks, one at a time, and weights under which their errors (n_probes, n_walks, d, k) cancel.

    It is forward selection in a ridge regression, with one more equation for the weights' sum.
    """
    errors = (errors - errors.mean(axis=0)) / np.sqrt(len(errors))
    errors = errors.transpose(1, 0, 2, 3).reshape(errors.shape[1], -1)
    gram = errors @ errors.T
    typical = gram.diagonal().mean() + 1e-12
    gram += _RIDGE * typical * np.eye(len(gram))
    left, pulls = gram + 10 * typical, np.ones(len(gram))
    chosen: list[int] = []
    for count in range(1, min(most, len(gram)) + 1):
        gains = pulls**2 / np.maximum(left.diagonal(), 1e-9 * typical)
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        column = left[best] / left[best, best]
        pulls, left = pulls - column * pulls[best], left - np.outer(column, left[best])
        weights = np.linalg.solve(gram[np.ix_(chosen, chosen)], np.ones(count))
        # The inverse of this sum is the squared error with its penalty.
        if count >= _FEWEST_WALKS and weights.sum() > good_enough**-2:
            break
    return np.array(chosen), weights / weights.sum()
