"""The PAC-Bayes-kl bound for a binary kernel classifier.

The prior is the Gaussian process with covariance K. The posterior has the mean ``scale * f`` and
the covariance operator ``inv(I + beta T)``, where T is the sample's second-moment operator: it
shrinks the noise along the directions that the data occupy. The bound holds for all posteriors at
once, so f, scale and beta may be tuned on the certified rows at no cost.

Throughout, ``eigenvalues`` (n,) and ``vectors`` (m, n) decompose the uncentred K / m. Eigenvalues
must not be negative, and only zeros may be left out.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, rel_entr

from eigenfit._common import Array, check_count
from eigenfit.theory._assumptions import check_delta

FEWEST_ROWS = 8


@dataclass(frozen=True)
class GibbsPosterior:
    """The best posterior found. ``bound`` limits the risk of its Gibbs classifier.

    The risk of sign(f) is at most twice that: where it errs, symmetric noise errs half the time.
    """

    index: int
    scale: float
    beta: float
    kl: float
    empirical_risk: float
    bound: float


def kl_inverse(risk: ArrayLike, budget: ArrayLike) -> Array:
    """The largest p whose Bernoulli divergence kl(risk, p) is within budget, rounded up."""
    q, c = np.broadcast_arrays(np.asarray(risk, dtype=float), np.asarray(budget, dtype=float))
    low, high = q, np.ones(q.shape)
    for _ in range(50):
        middle = (low + high) / 2
        beyond = rel_entr(q, middle) + rel_entr(1 - q, 1 - middle) > c
        low, high = np.where(beyond, low, middle), np.where(beyond, middle, high)
    return high


def pac_bayes_bound(
    empirical_risk: ArrayLike, kl: ArrayLike, n_samples: int, delta: float, n_priors: int = 1
) -> Array:
    """A bound on the Gibbs risk under a loss in [0, 1], with n_priors fixed before the data."""
    check_delta(delta)
    check_count("n_priors", n_priors)
    if n_samples < FEWEST_ROWS:
        raise ValueError(f"The PAC-Bayes bound needs at least {FEWEST_ROWS} rows; got {n_samples}.")
    confidence = np.log(2 * np.sqrt(n_samples) * n_priors / delta)
    return kl_inverse(empirical_risk, (np.asarray(kl) + confidence) / n_samples)


def posterior_kl(eigenvalues: Array, mean_norms: ArrayLike, betas: Array) -> Array:
    """KL(posterior, prior), of shape ``mean_norms.shape + (n_betas,)``.

    mean_norms are RKHS distances between the two means: ``scale * ||f||`` for a centred prior.
    """
    shrink = np.outer(betas, eigenvalues)
    covariance = (np.log1p(shrink) - shrink / (1 + shrink)).sum(axis=1)
    return (np.square(mean_norms)[..., None] + covariance) / 2


def posterior_variances(eigenvalues: Array, vectors: Array, betas: Array) -> Array:
    """The posterior's variance at each training row, of shape (n_betas, m)."""
    return (len(vectors) * eigenvalues / (1 + np.outer(betas, eigenvalues))) @ np.square(vectors).T


def gibbs_risk(margins: Array, variances: Array, scales: Array) -> Array:
    """The posterior's mean training error, of shape (n_scales, n_betas).

    margins, of shape (m,), are ``y f(x)`` with labels y of -1 and 1. A row without variance has
    K(x, x) = 0, so every function is 0 there and it counts as an error.
    """
    noisy = variances > 0
    ratios = margins / np.sqrt(np.where(noisy, variances, 1))
    return np.array([np.where(noisy, ndtr(-scale * ratios), 1).mean(axis=1) for scale in scales])


def best_posterior(
    eigenvalues: Array, vectors: Array, y: Array, gains: Array, delta: float, n_priors: int = 1
) -> GibbsPosterior:
    """Minimise the bound over candidate fits, the scale and beta.

    y, of shape (m,), holds labels of -1 and 1. Row i of gains, of shape (n_candidates, n), is a
    filter's g at the eigenvalues; it stands for the fit with coefficients ``g(K / m) y / m``.
    ``GibbsPosterior.index`` is the best row.
    """
    m = len(y)
    coordinates = gains * (vectors.T @ y)
    margins = y * ((coordinates * eigenvalues) @ vectors.T)
    norms = np.sqrt(coordinates**2 @ eigenvalues / m)
    return best_posterior_around(eigenvalues, vectors, margins, norms, delta, n_priors)


def best_posterior_around(
    eigenvalues: Array,
    vectors: Array,
    margins: Array,
    norms: Array,
    delta: float,
    n_priors: int,
    cosine: float | None = None,
) -> GibbsPosterior:
    """As `best_posterior`, for any functions of the kernel's space.

    They are given by their margins ``y f(x)``, of shape (n_candidates, m), and their norms.

    ``cosine``, for a single candidate, is that of its angle to a direction fixed before the data.
    The prior's mean may then lie at a few distances along that direction, and each is paid for.
    """
    m = len(vectors)
    shifts = np.zeros(1) if cosine is None else np.append(0, np.geomspace(1, np.sqrt(m), 7))
    n_priors *= len(shifts)

    def search(indices: range, mean_norms: Array, betas: Array) -> GibbsPosterior:
        variances = posterior_variances(eigenvalues, vectors, betas)
        # A fit that is zero stays zero at any scale, and its KL is then overstated.
        scales = [mean_norms / (norms[i] or 1) for i in indices]
        risks = np.array(
            [gibbs_risk(margins[i], variances, s) for i, s in zip(indices, scales, strict=True)]
        )
        along = (cosine or 0) * mean_norms[:, None]
        squares = mean_norms**2 + (shifts**2 - 2 * shifts * along).min(axis=1)
        kl = posterior_kl(eigenvalues, np.sqrt(np.maximum(squares, 0)), betas)
        bounds = pac_bayes_bound(risks, kl, m, delta, n_priors)
        i, j, k = np.unravel_index(bounds.argmin(), bounds.shape)
        return GibbsPosterior(
            index=indices[i],
            scale=float(scales[i][j]),
            beta=float(betas[k]),
            kl=float(kl[j, k]),
            empirical_risk=float(risks[i, j, k]),
            bound=float(bounds[i, j, k]),
        )

    # Both grids are free of the kernel's units. A mean norm beyond sqrt(2 m) costs a KL above m.
    mean_norms = np.geomspace(1, np.sqrt(2 * m), 12)
    betas = np.append(0, np.geomspace(1, 1e7, 8)) / (eigenvalues.sum() or 1)
    coarse = search(range(len(norms)), mean_norms, betas)
    nearby = range(max(coarse.index - 2, 0), min(coarse.index + 3, len(norms)))
    mean_norm = coarse.scale * (norms[coarse.index] or 1)
    return search(
        nearby, mean_norm * np.geomspace(0.5, 2, 15), coarse.beta * np.geomspace(0.1, 10, 11)
    )
