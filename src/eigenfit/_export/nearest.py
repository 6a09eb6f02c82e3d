"""A Gaussian process that predicts each row from the training rows nearest to it."""

from typing import Any

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._export.kernels import kernel_row
from eigenfit._export.tensor import row_by_row, shaped, smallest, tensor
from eigenfit.kernels._radial import finest_scale


def nearest_marginals(posterior: Any, X: Any) -> tuple[Any, Any]:
    """The means (n, k) without the trend, and the variances (n, 1) in units of the kernel.

    A graph has no tree, so it looks at every training row.
    """
    Z, (m, d) = posterior.centers.astype(np.float64), posterior.centers.shape
    count, weights = min(thresholds.NEIGHBORS, m), finest_scale(posterior.kernel, d)[None] ** -2.0
    k, trend, root = posterior.residuals.shape[1], posterior.trend, posterior.trend_root
    observed = np.hstack([posterior.residuals, trend(Z) @ root.T])

    def marginals(x: Any) -> Any:
        gaps = x.T - (columns := tensor(Z.T))
        near = smallest((weights @ (gaps * gaps))[0], count)
        places = np.hstack([columns[:, near], x.T]).T
        pairs = shaped(places[:, None] - places[None], -1, d)
        K = shaped(kernel_row(posterior.kernel, np.zeros((1, d)), pairs), count + 1, count + 1)
        ridge = tensor(posterior.ridges)[near]
        # Eliminating the neighbours from [[K + ridge, cross, observed], [cross, prior, 0]] leaves
        # the variance, and minus the kriged value of each observed column.
        system = K + np.eye(count + 1, count) @ (ridge * np.eye(count, count + 1))
        system = np.hstack([system, np.eye(count + 1, count) @ tensor(observed)[near]])
        for j in range(count):
            pivot = np.maximum(system[:1, :1], ridge[j : j + 1] / 2)
            system = system[1:, 1:] - system[1:, :1] * (system[:1, 1:] / pivot)
        variance = np.maximum(system[:, :1], 0)
        if root.size:
            trend_errors = trend(x) @ root.T + system[:, 1 + k :]
            variance = variance + (trend_errors * trend_errors).sum(axis=1, keepdims=True)
        return np.hstack([-system[:, 1 : 1 + k], variance])

    both = row_by_row(marginals, X)
    return both[:, :k], both[:, k:]
