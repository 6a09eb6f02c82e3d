"""The variance of a Gaussian process, and the scores of one whose likelihood depends on that."""

from typing import Any

import numpy as np
from scipy.special import ndtr
from scipy.stats import kstwobign

from eigenfit._backends import CpuBackend
from eigenfit._export.graph import MOST_BYTES
from eigenfit._export.kernels import kernel_row
from eigenfit._export.refusal import refusal
from eigenfit._export.tensor import row_by_row
from eigenfit._inference.likelihoods import Likelihood, Softmax
from eigenfit._inference.likelihoods.softmax import winning_shares

# A logistic variable is a normal one, times twice a variable of Kolmogorov's distribution.
_DEVIATIONS = np.geomspace(0.4, 8, 40)
_MASSES = kstwobign.pdf(_DEVIATIONS / 2) * _DEVIATIONS
_SHARES = _MASSES / _MASSES.sum()


def latent_variance(posterior: Any, X: Any) -> Any:
    """Shape (n, n_posteriors), in units of the kernel."""
    m, n_posteriors = posterior.ridges.shape
    if 8 * m * m * n_posteriors > MOST_BYTES:
        raise refusal(f"the variances of a process with {m:,} centres", compresses=True)
    return np.maximum(row_by_row(lambda x: _variances(posterior, x), X), 0)


def process_scores(likelihood: Likelihood, mean: Any, variance: Any) -> Any:
    """Those (n, k) of a classifier, from the latent means and variances."""
    if isinstance(likelihood, Softmax):
        return np.log(np.maximum(winning_shares(mean, variance), 1e-300))
    rarer = ndtr(-np.abs(mean) / np.sqrt(variance + _DEVIATIONS**2)) @ _SHARES[:, None]
    return np.where(mean > 0, 1.0, -1.0) * np.maximum(np.log(1 / rarer - 1), 1e-12)


def _variances(posterior: Any, x: Any) -> Any:
    """Shape (1, n_systems). A reduction is linear, so unit rows show its matrices."""
    kernel, Z, n_terms = posterior.kernel, posterior.centers, len(posterior.trend_coef)
    cross, prior = kernel_row(kernel, x, Z.astype(np.float64)), kernel_row(kernel, x, x)
    variances = []
    for system in posterior.systems(CpuBackend()):
        V, T = system.reduction(np.eye(len(Z)), np.zeros((len(Z), n_terms)))
        whitened = cross @ V
        variance = prior - (whitened * whitened).sum(axis=1, keepdims=True)
        if n_terms:
            root = system.reduction(np.zeros((n_terms, len(Z))), np.eye(n_terms))[1]
            added = cross @ T + posterior.trend(x) @ root
            variance = variance + (added * added).sum(axis=1, keepdims=True)
        variances.append(variance)
    return np.hstack(variances)
