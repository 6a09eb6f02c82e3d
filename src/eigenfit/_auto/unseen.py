"""Predictions for rows with a level that training did not have.

A kernel places such a level away from all known ones, where a member falls back towards its
intercept. The intercept of a smooth kernel can lie far outside the targets. So the row is predicted
with known levels in the place of the new one, and those predictions are averaged.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eigenfit._auto.repeats import row_keys
from eigenfit._columns import TableEncoder
from eigenfit._columns.codings import CategoryCoding, quantiles
from eigenfit._common import Array
from eigenfit._explain.background import has_known_codes
from eigenfit._state import NOT_EMPTY, Bounds, Floats, Integers, Sizes, Stored, require

_N_STAND_INS = 16
#: The stand-ins are chosen among so many levels, whose effects are measured on so many rows.
_N_CANDIDATES, _N_BASE_ROWS = 256, 4
#: The average costs time. So where new levels are common, and held-out rows have often been without
#: theirs, the model's own answer stands if it is near the average on some rows.
_COMMONLY_UNSEEN, _N_TEST_ROWS = 0.01, 32
_NEAR = 0.25  # of the predictions' standard deviation

Predict = Callable[[Array], Array]


@dataclass
class TypicalLevels(Stored):
    """Known levels that together stand in for an unseen one, which is encoded as zeros.

    Attributes
    ----------
    categories : ndarray of shape (width,)
        For each encoded column the number of its category, counted from 0, or else -1.
    stand_ins : ndarray of shape (n_stand_ins, width)
        Encoded levels. They lie at even quantiles of the training rows' level effects.
    """

    categories: Annotated[Array, Integers("width"), Bounds(at_least=-1, below="width")]
    stand_ins: Annotated[Array, Floats(None, "width"), NOT_EMPTY, has_known_codes]

    def _check_state(self, sizes: Sizes) -> None:
        require(self.categories.max() >= 0, "categories")

    @classmethod
    def fit(
        cls, Z: Array, weights: Array, encoder: TableEncoder, predict: Predict, seed: int
    ) -> Self | None:
        """From the encoded training rows. None if no column needs stand-ins."""
        random = np.random.default_rng(seed)
        sample = Z[random.choice(len(Z), _N_TEST_ROWS, p=weights / weights.sum())]
        categories, stand_ins = np.full(Z.shape[1], -1), np.zeros((_N_STAND_INS, Z.shape[1]))
        for column in encoder.columns:
            coding, span = column.coding, slice(column.start, column.stop)
            # Where training had levels too rare to be told apart, the model has learnt the zeros.
            if not (isinstance(coding, CategoryCoding) and Z[weights > 0, span].any(axis=1).all()):
                continue
            candidates = _evenly_spaced(Z[:, span], row_keys(Z[:, span]), weights, _N_CANDIDATES)
            levels, counts = np.unique(candidates, axis=0, return_counts=True)
            effects = _predict_with(levels, span, sample[:_N_BASE_ROWS], predict).mean(axis=1)
            chosen = _evenly_spaced(levels, _first_component(effects), 1.0 * counts, _N_STAND_INS)
            if coding.lone_share > _COMMONLY_UNSEEN and _is_near(chosen, span, sample, predict):
                continue
            categories[span] = categories.max() + 1
            # Shuffled, so that two unseen levels in one row vary independently.
            stand_ins[:, span] = random.permutation(chosen)
        return cls(categories, stand_ins) if categories.max() >= 0 else None

    def find_unseen(self, Z: Array) -> Array:
        """Which entries of the encoded rows belong to an unseen level."""
        spans = (np.flatnonzero(self.categories == j) for j in range(self.categories.max() + 1))
        is_seen = np.column_stack([Z[:, span].any(axis=1) for span in spans])
        return ~is_seen[:, self.categories] & (self.categories >= 0)

    def averaged(self, scores: Array, Z: Array, predict: Predict) -> Array:
        """The `scores` that `predict` gave for Z, with an average for each row that needs one."""
        is_unseen = self.find_unseen(Z)
        if len(rows := np.flatnonzero(is_unseen.any(axis=1))):
            copies = (np.where(is_unseen[rows], stand_in, Z[rows]) for stand_in in self.stand_ins)
            scores = scores.copy()
            scores[rows] = sum(map(predict, copies)) / len(self.stand_ins)
        return scores


def _evenly_spaced(items: Array, keys: Array, weights: Array, count: int) -> Array:
    """The items at `count` evenly spaced, weighted quantiles of their keys."""
    order = np.argsort(keys, kind="stable")
    return items[quantiles(order, weights[order], (np.arange(count) + 0.5) / count)[0]]


def _predict_with(levels: Array, span: slice, rows: Array, predict: Predict) -> Array:
    """Scores (n_levels, n, k), with each level in turn in those columns of the rows."""
    copies = np.repeat(rows[None], len(levels), axis=0)
    copies[..., span] = levels[:, None]
    return predict(np.concatenate(copies)).reshape(len(levels), len(rows), -1)


def _first_component(effects: Array) -> Array:
    return np.linalg.svd(effects - effects.mean(axis=0), full_matrices=False)[0][:, 0]


def _is_near(stand_ins: Array, span: slice, rows: Array, predict: Predict) -> bool:
    """Whether the scores for an unseen level are near their average over the stand-ins."""
    known = _predict_with(stand_ins, span, rows, predict)
    misses = _predict_with(0 * stand_ins[:1], span, rows, predict)[0] - known.mean(axis=0)
    return bool(((misses**2).mean(axis=0) <= _NEAR**2 * known.var(axis=(0, 1))).all())
