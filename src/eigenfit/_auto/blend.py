"""Weights for an average of models, from their held-out scores."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from eigenfit._common import Array
from eigenfit._data.rows import Summary
from eigenfit._estimators.quality import deviances
from eigenfit._input.targets import class_shares, for_every_class, winning_codes
from eigenfit._uncertainty.probabilities import LOG_ODDS_PER_SCORE

# A smaller share does not pay for the time that its member takes to predict.
_SMALLEST_WEIGHT = 0.08


def blend_weights(
    scores: Array, Y: Array, w: Array, n_independent: int, classes: bool, power: float = 0.0
) -> Array:
    """The likeliest weights on the simplex, for scores (n_members, n, k).

    A Dirichlet prior keeps them near equal unless the rows show a real difference. Where a
    target's variance is a `power` of its mean, the deviance takes the place of the squared error.
    """
    n_members, p = len(scores), w / w.sum()
    if n_members == 1:
        return np.ones(1)
    if classes:
        logits = LOG_ODDS_PER_SCORE * np.array([for_every_class(part) for part in scores])
        truth = np.arange(len(Y)), winning_codes(Y)
    else:  # Several targets have the same say, whatever their units.
        spread = Summary.of(Y, w).spread
        residuals = (Y - scores) / np.where(spread > 0, spread, 1)
        products = np.einsum("ink,jnk,n->ij", residuals, residuals, p)

    def loss(x: Array) -> float:
        """The last of x is the log of a factor on the blend's log odds."""
        weights = softmax(x[:-1])
        if classes:
            misfit = -p @ log_softmax(np.exp(x[-1]) * np.tensordot(weights, logits, 1), 1)[truth]
        elif power:
            y, means = Y[:, 0], np.tensordot(weights, scores, 1)[:, 0]
            misfit = np.log(p @ deviances(y, means, power, p @ y) + 1e-30) / 2
        else:
            misfit = np.log(weights @ products @ weights + 1e-30) / 2
        return misfit * n_independent - log_softmax(x[:-1]).sum() + x[-1] ** 2

    weights = softmax(minimize(loss, np.zeros(n_members + 1), method="L-BFGS-B").x[:-1])
    weights[weights < min(_SMALLEST_WEIGHT, weights.max())] = 0
    return weights / weights.sum()


def even_odds_shift(scores: Array, Y: Array, w: Array) -> float:
    """What to add to held-out scores (n, 1) of two classes, so that 0 means even odds.

    Calibration only changes slopes. Scores that say next to nothing are not shifted.
    """
    masses = w[:, None] * class_shares(Y) / w.mean()
    if not masses.sum(axis=0).all():
        return 0.0
    labels = np.repeat([0, 1], len(w))
    line = LogisticRegression(C=100).fit(np.tile(scores, (2, 1)), labels, masses.T.ravel())
    slope, intercept = line.coef_.item(), line.intercept_.item()
    return intercept / slope if slope > LOG_ODDS_PER_SCORE / 3 else 0.0
