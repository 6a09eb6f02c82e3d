"""Adding rows to a posterior without factorizing anew."""

from typing import Any

import numpy as np

from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._inference.likelihoods import Likelihood
from eigenfit._inference.process import Process
from eigenfit._inference.propagation import Cavities, match_sites
from eigenfit._solvers.posterior import Posterior


def add_rows(
    posterior: Posterior, likelihood: Likelihood, noise: float, X: Any, Y: Array, backend: Backend
) -> tuple[Posterior, Array, float]:
    """The posterior with more rows, what was predicted (n, k) for them, and their log probability.

    A likelihood that is not Gaussian takes the rows one at a time, and leaves earlier sites be.
    """
    if likelihood.is_gaussian:
        predicted = posterior.mean(X, backend)
        posterior, log_density = posterior.with_rows(X, Y, np.full(len(Y), noise), backend)
        return posterior, predicted, log_density - len(Y) * float(np.sum(np.log(posterior.units)))
    process = Process(posterior.kernel, posterior.trend, likelihood, noise)
    predicted, log_density = np.empty(Y.shape), 0.0
    for i in range(len(Y)):
        row = Rows(X[i : i + 1], Y[i : i + 1], np.ones(1), np.zeros(1))
        mean, variance = posterior.marginals(row.X, backend)
        site, log_integral = match_sites(process, row, Cavities(mean, np.maximum(variance, 1e-12)))
        posterior = posterior.with_rows(row.X, site.observed, 1 / site.precision[:, 0], backend)[0]
        predicted[i], log_density = likelihood.scores(mean, variance), log_density + log_integral[0]
    return posterior, predicted, float(log_density)
