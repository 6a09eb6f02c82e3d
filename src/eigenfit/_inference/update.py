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
    posterior: Posterior,
    likelihood: Likelihood,
    noise: Any,
    X: Any,
    Y: Array,
    w: Array,
    backend: Backend,
) -> tuple[Posterior, float]:
    """The posterior with more rows of the weights w (n, 1), and their log probability.

    A Gaussian likelihood takes each row's own `noise`, of shape (n, 1) or as its posterior asks.
    A likelihood that is not Gaussian takes the rows one at a time, and leaves earlier sites be.
    """
    if likelihood.is_gaussian:
        ridge = noise if noise.shape[1] > 1 else noise[:, 0]
        posterior, log_density = posterior.with_rows(X, Y, ridge, backend)
        return posterior, log_density - len(Y) * float(np.sum(np.log(posterior.units)))
    process, log_density = Process(posterior.kernel, posterior.trend, likelihood, noise), 0.0
    for i in range(len(Y)):
        row = Rows(X[i : i + 1], Y[i : i + 1], w[i], np.zeros(1))
        mean, variance = posterior.marginals(row.X, backend)
        site, log_integral = match_sites(process, row, Cavities(mean, np.maximum(variance, 1e-12)))
        posterior = posterior.with_rows(row.X, site.observed, 1 / site.precision[:, 0], backend)[0]
        log_density += log_integral[0]
    return posterior, float(log_density)
