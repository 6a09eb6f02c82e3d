"""Predictions for rows that repeat a training row exactly.

The members are tuned for rows that they have not seen. But where copies of a row tend to share
their target, a further copy is best predicted by it. The training rows show how far that holds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eigenfit._common import Array
from eigenfit._data.stream import hash_rows
from eigenfit._estimators.training_set import Observations
from eigenfit._input.targets import class_shares
from eigenfit._state import INCREASING, NOT_EMPTY, SHARE, Floats, Shape, Stored
from eigenfit._uncertainty.probabilities import probabilities, scores_for

_FEWEST_REPEATED_ROWS, _MOST_ROWS = 20, 100_000
_PRIOR_WEIGHTS = np.geomspace(0.02, 20, 16)  # of the members' prediction, in rows


@dataclass
class Repeats(Stored):
    """What is added to the scores of the rows with these sorted keys."""

    keys: Annotated[Array, Shape("n_keys", dtype=np.uint64), NOT_EMPTY, INCREASING]
    shifts: Annotated[Array, Floats("n_keys", "k")]
    trust: Annotated[float, SHARE] = 0.0  # one copy's share in the prediction for the next

    @classmethod
    def fit(
        cls,
        Z: Array,
        Y: Array,
        w: Array,
        held_out: Observations,
        predict: Callable[[Array], Array],
        slopes: Array | None,
    ) -> Self | None:
        """For the encoded rows Z, or None if it would not help. `slopes` calibrate classes."""
        if len(used := np.flatnonzero(w > 0)) > _MOST_ROWS:
            return None
        keys, first, labels = np.unique(row_keys(Z[used]), True, True)
        if np.count_nonzero(np.bincount(labels) > 1) < _FEWEST_REPEATED_ROWS:
            return None
        without, Y = np.full((len(keys), Y.shape[1]), np.nan), Y[used]
        without[labels[np.searchsorted(used, held_out.positions)]] = held_out.predictions
        known = ~np.isnan(without[:, 0])

        def outputs(scores: Array) -> Array:
            return scores if slopes is None else probabilities(np.nan_to_num(scores), slopes)

        Y, w = Y if slopes is None else class_shares(Y), w[used] / w[used].mean()
        tested = known & (np.bincount(labels) > 1)
        rows, places = tested[labels], np.cumsum(tested) - 1
        if np.count_nonzero(tested) < _FEWEST_REPEATED_ROWS:
            return None
        predictions = outputs(predict(Z[used[first[tested]]])), outputs(without[tested])
        prior = _prior_weight(
            places[labels[rows]], Y[rows], w[rows], *predictions, slopes is not None
        )
        if prior is None:
            return None
        scores, (sums, totals) = predict(Z[used[first]]), _sums(labels, Y, w)
        guess = (sums + prior * outputs(scores)) / (totals + prior)
        shifts = (guess if slopes is None else scores_for(guess, scores, slopes)) - scores
        return cls(keys, shifts, 1 / (1 + prior))

    def __call__(self, Z: Array) -> Array:
        keys = row_keys(Z)
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return self.shifts[places] * (self.keys[places] == keys)[:, None]

    def copied_share(self, shifts: Array) -> Array:
        """A known target's share (n, 1) in the predictions that got these shifts."""
        return np.where(shifts.any(axis=1, keepdims=True), self.trust, 0.0)


def _sums(labels: Array, Y: Array, w: Array) -> tuple[Array, Array]:
    """Of each distinct row's weighted targets, and of its weights."""
    return np.transpose([np.bincount(labels, w * y) for y in Y.T]), np.bincount(labels, w)[:, None]


def _prior_weight(
    labels: Array, Y: Array, w: Array, fitted: Array, held_out: Array, classes: bool
) -> float | None:
    """How many copies the members' prediction is worth, or None if copies add nothing to it.

    Y (n, k) and w are those of copies, with shares for classes, and `labels` numbers their distinct
    rows. `fitted` and `held_out` are the predictions for those, with and without all their copies.
    """
    # Leave one copy out. The fit leans on the others by its leverage, less that copy's part.
    (sums, totals), w = _sums(labels, Y, w), w[:, None]
    rest = np.maximum(totals[labels] - w, 1e-9)
    others, base = (sums[labels] - w * Y) / rest, held_out[labels]
    gap = sums[labels] / totals[labels] - base
    leverage = ((fitted[labels] - base) * gap).sum(axis=1) / ((gap**2).sum(axis=1) + 1e-300)
    leverage = np.clip(leverage, 0, 1)[:, None]
    base = base + leverage * rest / (rest + (1 - leverage) * w) * (others - base)

    def losses(prior_weight: float) -> Array:
        guess = (rest * others + prior_weight * base) / (rest + prior_weight)
        errors = -Y * np.log(np.maximum(guess, 1e-12)) if classes else (Y - guess) ** 2
        return np.bincount(labels, (w * errors).sum(axis=1))

    best = min(_PRIOR_WEIGHTS, key=lambda weight: losses(weight).sum())
    gains = losses(1e12) - losses(best)
    # A gain that is only chance comes with a heavy prior, and then does next to no harm.
    return float(best) if gains.sum() > np.linalg.norm(gains) else None


def row_keys(Z: Array) -> Array:
    # Rounding lets a row be found on a processor whose last digits differ.
    return hash_rows(Z.astype(np.float32) + 0.0, 0)
