"""The variance of a Gaussian process, and the scores of one whose likelihood depends on that."""

from typing import Any

import numpy as np
from scipy.special import ndtr
from scipy.stats import kstwobign

from eigenfit._export.graph import MOST_BYTES
from eigenfit._export.kernels import kernel_row
from eigenfit._export.refusal import refusal
from eigenfit._export.tensor import row_by_row
from eigenfit._likelihoods import Logistic, Softmax
from eigenfit._likelihoods.softmax import winning_shares

# A logistic variable is a normal one, times twice a variable of Kolmogorov's distribution.
_DEVIATIONS = np.geomspace(0.4, 8, 40)
_MASSES = kstwobign.pdf(_DEVIATIONS / 2) * _DEVIATIONS
_SHARES = _MASSES / _MASSES.sum()


def latent_variance(model: Any, X: Any) -> Any:
    """Shape (n, n_posteriors), in units of the kernel."""
    m, n_posteriors = model._ridges_.shape
    if 8 * m * m * n_posteriors > MOST_BYTES:
        raise refusal(f"the variances of a process with {m:,} centres", compresses=True)
    predictive = model._predictive(X.sample)[0]
    return np.maximum(row_by_row(lambda x: _variances(predictive, x), X), 0)


def process_scores(model: Any, mean: Any, variance: Any) -> Any:
    """Shape (n, k), from the latent means and `latent_variance`."""
    likelihood, variance = model._likelihood(), variance * np.ones(mean.shape[1])
    if isinstance(likelihood, Softmax):
        return np.log(np.maximum(winning_shares(mean, variance), 1e-300))
    if isinstance(likelihood, Logistic):
        rarer = ndtr(-np.abs(mean) / np.sqrt(variance + _DEVIATIONS**2)) @ _SHARES[:, None]
        return np.where(mean > 0, 1.0, -1.0) * np.maximum(np.log(1 / rarer - 1), 1e-12)
    return likelihood.scores(mean, variance * model._units_**2)


def _variances(predictive: Any, x: Any) -> Any:
    """Shape (1, n_posteriors). A reduction is linear, so unit rows show its matrices."""
    kernel, Z, backend = predictive.kernel, predictive.centers, predictive.backend
    cross, prior, found = kernel_row(kernel, x, Z.astype(np.float64)), kernel_row(kernel, x, x), []
    for posterior in predictive.posteriors:
        trend, m, n_terms = posterior.trend, len(Z), len(predictive.trend_coef)
        V, T = posterior.reduction(backend.asarray(np.eye(m)), np.zeros((m, n_terms)))
        whitened = cross @ backend.to_numpy(V)
        variance = prior - (whitened * whitened).sum(axis=1, keepdims=True)
        if n_terms:
            root = posterior.reduction(backend.asarray(np.zeros((n_terms, m))), np.eye(n_terms))[1]
            added = cross @ T + trend(x) @ root
            variance = variance + (added * added).sum(axis=1, keepdims=True)
        found.append(variance)
    return np.hstack(found)
