"""Probabilities from least-squares class scores.

The logit of a class is an increasing, piecewise linear function of its score that is shared by all
classes and passes through 0. So the likeliest class is always the predicted one, which
scikit-learn's calibrators, fitted one class at a time, cannot promise.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from scipy.special import log_softmax, softmax

from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._input.targets import class_shares, for_every_class
from eigenfit._state import Floats, Stored

# Scores aim at -1 and +1.
_EDGES = np.array([-np.inf, -0.9, -0.7, -0.4, 0.0, 0.4, 0.7, 0.9, np.inf])
LOG_ODDS_PER_SCORE = 3.0  # before any calibration
PLAIN_SLOPES = np.ones(len(_EDGES) - 1)  # for scores that are log odds already
_SMOOTHNESS = 8.0
_PRIOR_PRECISION = 0.03

Slopes = Annotated[Array, Floats(len(PLAIN_SLOPES))]


@dataclass
class ClassCalibration(Stored):
    """The `slopes` from scores to logits, and those from scores to `decision_function`.

    They differ only in a model of an earlier release, whose decisions are its plain scores.
    """

    slopes: Slopes
    decision_slopes: Slopes

    @classmethod
    def with_log_odds(cls, slopes: Array) -> Self:
        return cls(slopes.copy(), slopes.copy())

    def probabilities(self, scores: Array) -> Array:
        return probabilities(scores, self.slopes)

    def decisions(self, scores: Array) -> Array:
        """As `class_logits`, in the shape of the scores and with no more memory than theirs."""
        slopes, decisions = self.decision_slopes, self.decision_slopes[0] * scores
        for edge, bend in zip(_EDGES[1:-1], np.diff(slopes), strict=True):
            decisions += bend * (np.maximum(scores, edge) - max(edge, 0))
        return decisions


def _pieces(scores: Array) -> Array:
    """How far each score reaches into each piece: (n, n_classes, n_pieces)."""
    low, high = _EDGES[:-1], _EDGES[1:]
    return np.clip(for_every_class(scores)[..., None], low, high) - np.clip(0, low, high)


def class_logits(scores: Array, slopes: Array) -> Array:
    return _pieces(scores) @ slopes


def probabilities(scores: Array, slopes: Array) -> Array:
    """Shape (n, n_classes), from scores (n, n_classes), or (n, 1) for two classes."""
    parts = blocks(max(len(scores), 1), 1 + 2**16 // scores.shape[1])
    return np.concatenate([softmax(class_logits(scores[part], slopes), axis=1) for part in parts])


def scores_for(shares: Array, scores: Array, slopes: Array) -> Array:
    """Scores near the given ones, and of their shape, whose probabilities are `shares`."""
    edges = np.clip(_EDGES, -1e3, 1e3)
    logits = np.log(shares)
    if scores.shape[1] == 1:
        logits = np.diff(logits)
    else:
        logits += (shares * (class_logits(scores, slopes) - logits)).sum(axis=1, keepdims=True)
    return np.interp(logits, _pieces(edges[None])[0] @ slopes, edges)


def fit_slopes(scores: Array, Y: Array, w: Array, n_independent: int) -> Array:
    """Minimise the log loss of held-out scores against their ±1 targets Y.

    A prior on the log slopes keeps them positive, finite for separable classes, and alike where
    the rows are few. Gauss-Newton steps with halving find the minimum.
    """
    scores, Y, w = (part[:: 1 + scores.size // 2**21] for part in (scores, Y, w))
    pieces = _pieces(scores)
    truth = class_shares(Y)
    w = w * (n_independent / w.sum())
    size = pieces.shape[2]
    steps = np.diff(np.eye(size), axis=0)
    prior = _SMOOTHNESS * steps.T @ steps + _PRIOR_PRECISION * np.eye(size)

    def loss(logs: Array) -> float:
        likelihood = w @ (
            truth * log_softmax(pieces @ (LOG_ODDS_PER_SCORE * np.exp(logs)), axis=1)
        ).sum(axis=1)
        return logs @ prior @ logs / 2 - likelihood

    logs = np.zeros(size)
    current = loss(logs)
    for _ in range(50):
        slopes = LOG_ODDS_PER_SCORE * np.exp(logs)
        p = softmax(pieces @ slopes, axis=1)
        centred = ((pieces - p[:, None] @ pieces) * slopes).reshape(-1, size)
        gradient = prior @ logs - (w[:, None] * truth).ravel() @ centred
        curvature = centred.T * (w[:, None] * p).ravel() @ centred + prior
        step = np.linalg.solve(curvature, gradient)
        step /= max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-4:
            break
        while (trial := loss(logs - step)) > current and np.abs(step).max() > 1e-6:
            step /= 2
        logs, current = logs - step, trial
    return LOG_ODDS_PER_SCORE * np.exp(logs)
