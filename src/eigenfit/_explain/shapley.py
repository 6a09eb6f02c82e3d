"""Shapley values against the training rows, by weighted antithetic permutation sampling.

A walk leads from the explained row to a background row by replacing one column at a time, once in
some order and once in the reverse. The mean change at each column's turn is its Shapley value
against that row, exactly so for effects of one or two columns. An estimate is a weighted mean of
walks. What they miss on average is added back, which makes the effects of single columns exact.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Annotated, NamedTuple, Self

import numpy as np

from eigenfit._backends import Backend
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._explain.background import has_known_codes
from eigenfit._state import (
    NOT_EMPTY,
    SUMS_TO_ONE,
    Bounds,
    Floats,
    Gives,
    Integers,
    Sizes,
    Stored,
    require,
)

_BATCH_CELLS = 2**18


class Paths(NamedTuple):
    """The d - 1 rows between each of the `ends` and each of the `starts`, in two orders.

    Attributes
    ----------
    ends, starts : ndarray of shape (n, width) and (n_walks, width)
    turns : ndarray of shape (n_walks, 2, d)
        The step at which each player changes from the end's value to the start's.
    players : ndarray of shape (width,)
        The player, which is a raw column in use, of each encoded column.
    """

    ends: Array
    starts: Array
    turns: Array
    players: Array

    def evaluate(self, function: Callable[[Array], Array]) -> Array:
        """Scores (n, n_walks, 2, d - 1, k). A step that changes nothing is not evaluated."""
        n_walks, order = len(self.starts), np.argsort(self.turns)[..., :-1]
        firsts = np.flatnonzero(np.diff(self.players, prepend=-1))
        differs = np.logical_or.reduceat(self.ends[:, None] != self.starts, firsts, axis=2)
        is_new = differs[:, np.arange(n_walks)[:, None, None], order]
        is_new[..., 0] = True
        end, walk, direction, step = np.nonzero(is_new)
        turns, scores = self.turns[:, :, self.players], []
        for block in blocks(len(end), 1 + _BATCH_CELLS // (len(self.players) + 32)):
            is_replaced = turns[walk[block], direction[block]] <= step[block, None]
            rows = np.where(is_replaced, self.starts[walk[block]], self.ends[end[block]])
            scores.append(function(rows))
        return np.concatenate(scores)[is_new.cumsum().reshape(is_new.shape) - 1]


@dataclass(frozen=True)
class QuickScores:
    """From encoded rows (n, width) to scores (n, k), at about `cost` kernel entries a step.

    Attributes
    ----------
    shortcut : callable or None
        A quicker way to the scores along `Paths`.
    parts, link
        If there are parts, the scores are their sum, or the `link` of it.
    simplify : callable or None
        Gives a cheaper function that is close to this one on some rows, which are always the same.
    """

    function: Callable[[Array], Array]
    cost: float
    shortcut: Callable[[Paths], Array] | None = None
    parts: tuple["QuickScores", ...] = ()
    link: Callable[[Array], Array] | None = None
    simplify: Callable[[Array], "QuickScores"] | None = None

    def __call__(self, Z: Array) -> Array:
        return self.function(Z)

    def along(self, paths: Paths) -> Array:
        """Shape (n, n_walks, 2, d - 1, k)."""
        return self.shortcut(paths) if self.shortcut else paths.evaluate(self.function)

    @classmethod
    def sum_of(cls, terms: Iterable["QuickScores"]) -> "QuickScores":
        parts = tuple(terms)

        def simplify(Z: Array) -> QuickScores:
            return cls.sum_of(part.simplify(Z) if part.simplify else part for part in parts)

        return cls(
            lambda Z: np.sum([part(Z) for part in parts], axis=0),
            sum(part.cost for part in parts),
            lambda paths: np.sum([part.along(paths) for part in parts], axis=0),
            parts,
            simplify=simplify if any(part.simplify for part in parts) else None,
        )

    def then(self, after: Callable[[Array], Array]) -> "QuickScores":
        """Followed by a function of scores (n, k)."""

        def along(paths: Paths) -> Array:
            scores = self.along(paths)
            return after(scores.reshape(-1, scores.shape[-1])).reshape(scores.shape)

        def link(total: Array) -> Array:
            return after(self.link(total) if self.link else total)

        simplify = self.simplify
        simplified = simplify and (lambda Z: simplify(Z).then(after))
        return QuickScores(lambda Z: after(self(Z)), self.cost, along, self.parts, link, simplified)

    def holding(self, is_held: Array, anchor: Array) -> "QuickScores":
        """With some encoded columns held at the values of the row `anchor`."""

        def held(Z: Array) -> Array:
            return np.where(is_held, anchor, Z)

        def along(paths: Paths) -> Array:
            return self.along(paths._replace(ends=held(paths.ends), starts=held(paths.starts)))

        return QuickScores(lambda Z: self(held(Z)), self.cost, along)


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
        When each of the d raw columns in use is replaced.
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
    def of(cls, starts: Array, players: Array, predict: QuickScores, seed: int = 0) -> Self:
        """In random orders."""
        d, random = players.max() + 1, np.random.default_rng(seed)
        turns = random.permuted(np.tile(np.arange(d), (len(starts), 1)), axis=1)
        return cls(starts, predict(starts), turns, players)

    def __getitem__(self, which: Array | slice) -> "Walks":
        return Walks(self.starts[which], self.scores[which], self.turns[which], self.players)

    def changes(self, Z: Array, scores: Array, predict: QuickScores) -> Array:
        """Each column's (n, n_walks, d, k), on the way to rows Z that have these scores."""
        n_walks, d = self.turns.shape
        turns = np.stack([self.turns, d - 1 - self.turns], axis=1)
        path = np.empty((len(Z), n_walks, 2, d + 1, scores.shape[1]))
        path[..., 0, :], path[..., d, :] = scores[:, None, None], self.scores[:, None]
        if d > 1:
            path[..., 1:d, :] = predict.along(Paths(Z, self.starts, turns, self.players))
        falls, walks = path[..., :-1, :] - path[..., 1:, :], np.arange(n_walks)[:, None]
        return (falls[:, walks, 0, turns[:, 0]] + falls[:, walks, 1, turns[:, 1]]) / 2

    def batches(self, n: int) -> tuple[list[slice], list[slice]]:
        """Blocks of n rows and of the walks, so that the changes for one of each fit in memory."""
        n_walks, d = self.turns.shape
        n_pairs = 1 + _BATCH_CELLS // (4 * (len(self.players) + d * self.scores.shape[1]))
        most_walks = min(n_walks, 1 + n_pairs // 8)
        return blocks(n, max(n_pairs // most_walks, 1)), blocks(n_walks, most_walks)


@dataclass
class Estimate(Stored):
    """For one function. The walks' `weights` sum to 1, and `offset` (d, k) is what they miss."""

    walks: Annotated[Walks, Gives(n_walks=lambda walks: len(walks.starts))]
    weights: Annotated[Array, Floats("n_walks"), SUMS_TO_ONE]
    offset: Annotated[Array, Floats("n_players", "k")]

    @property
    def base(self) -> Array:
        """The function's mean (k,) over the background."""
        return self.weights @ self.walks.scores - self.offset.sum(axis=0)

    def __call__(self, Z: Array, predict: QuickScores, backend: Backend) -> Array:
        """The columns' contributions (n, d, k)."""
        row_blocks, walk_blocks = self.walks.batches(len(Z))

        def explain(rows: slice) -> Array:
            scores = predict(Z[rows])
            values = np.tile(self.offset, (len(scores), 1, 1))
            for block in walk_blocks:
                changes = self.walks[block].changes(Z[rows], scores, predict)
                values += np.einsum("w,nwdk->ndk", self.weights[block], changes)
            return values

        return np.concatenate(backend.map(explain, row_blocks))


@dataclass
class Explainer(Stored):
    """An estimate for the whole model, or for each of its parts, and the `base` value (k,).

    `error` is the estimated norm of the values' errors over that of the values, on rows like the
    training rows. An earlier release did not estimate it.
    """

    estimates: list[Estimate]
    base: Annotated[Array, Floats("k")]
    error: Annotated[float | None, Bounds(at_least=0)] = None

    def __call__(
        self, Z: Array, scores: Array, parts: Sequence[QuickScores], backend: Backend
    ) -> Array:
        """Shape (n, k, d + 1), with the base value last, for encoded rows and their scores."""
        pairs = zip(self.estimates, parts, strict=True)
        values = reduce(np.add, (estimate(Z, part, backend) for estimate, part in pairs))
        # Rounding leaves a rest. The columns share it by their sizes.
        rest, sizes = scores - self.base - values.sum(axis=1), np.abs(values) + 1e-300
        values += rest[:, None] * (sizes / sizes.sum(axis=1, keepdims=True))
        return np.hstack([values, np.tile(self.base, (len(Z), 1, 1))]).transpose(0, 2, 1)


class Explanation(NamedTuple):
    """An explainer, and the function that each of its estimates is for."""

    explainer: Explainer
    parts: Sequence[QuickScores]
