"""Upper confidence limits on a risk, from rows that the model has not seen."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import betainccinv

from eigenfit._common import Array, check_count
from eigenfit.theory._assumptions import check_delta


def clopper_pearson(n_errors: int, n_samples: int, delta: float) -> float:
    """The largest error rate under which so few errors still have probability delta."""
    check_count("n_samples", n_samples)
    check_delta(delta)
    if not 0 <= n_errors <= n_samples:
        raise ValueError(f"n_errors must lie between 0 and {n_samples}; got {n_errors!r}.")
    if n_errors == n_samples:
        return 1.0
    return float(betainccinv(n_errors + 1, n_samples - n_errors, delta))


def mean_loss_bound(losses: ArrayLike, delta: float) -> float:
    """An upper limit on the mean of independent losses in [0, 1] that fails with chance delta.

    If the true mean is p, each ``1 - b + b (1 - loss) / (1 - p)`` has expectation 1 for any stake
    b in [0, 1]. So has their product, and so has an average of products over stakes fixed in
    advance. By Markov's inequality that average reaches 1 / delta with chance at most delta, and it
    rises with p, so every p from there on is ruled out.

    This adapts to the losses' variance, which the Chernoff bound does not, and avoids the large
    1 / n term of the empirical Bernstein bound. For losses of 0 and 1 use `clopper_pearson`.
    """
    losses = _checked(losses)
    return _least_refuted(
        lambda stake, p: np.log1p(stake * (p - losses) / (1 - p)).sum(), len(losses), delta
    )


def progressive_bound(losses: ArrayLike, delta: float) -> float:
    """An upper limit on the average of the losses' means, each given all that came before it.

    Those means μ may differ and be random. For a stake b that is fixed in advance, the product of
    ``(1 - b loss) / (1 - b μ)`` still has expectation 1. Putting their average in place of each μ
    can only lower it, as a geometric mean is at most the arithmetic one. `mean_loss_bound` has no
    such step: written in this form, its stake depends on p. docs/certificates.md has the proof.
    """
    losses = _checked(losses)
    return _least_refuted(
        lambda stake, p: np.log1p(stake * (p - losses) / (1 - stake * p)).sum(), len(losses), delta
    )


def _checked(losses: ArrayLike) -> Array:
    losses = np.asarray(losses, dtype=float)
    if losses.ndim != 1 or not losses.size or not ((losses >= 0) & (losses <= 1)).all():
        raise ValueError("losses must be a non-empty, one-dimensional array of numbers in [0, 1].")
    return losses


def _least_refuted(log_wealth: Callable[[float, float], float], n: int, delta: float) -> float:
    """The p at which the wealth from n bets against it, averaged over stakes, reaches 1 / delta."""
    check_delta(delta)
    # The best stake is near 1 for small, steady losses, and near 1 / sqrt(n) for erratic ones.
    stakes = 0.99 * 0.5 ** np.arange(2 + int(np.log2(n) / 2))
    weights = np.full(len(stakes), 0.5 / len(stakes))
    weights[0] += 0.5

    def evidence_against(p: float) -> float:
        wealth = [log_wealth(stake, p) for stake in stakes]
        return float(np.logaddexp.reduce(wealth + np.log(weights)) + np.log(delta))

    tolerance = 1e-12
    if evidence_against(1 - tolerance) <= 0:
        return 1.0
    return min(float(brentq(evidence_against, 0, 1 - tolerance, xtol=tolerance)) + tolerance, 1.0)
