"""A Gaussian process that predicts each row from the training rows nearest to it."""

from typing import Any

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends import CpuBackend
from eigenfit._export.kernels import cartesian, kernel_row
from eigenfit._export.tensor import row_by_row, shaped, smallest, tensor


def nearest_marginals(posterior: Any, X: Any) -> tuple[Any, Any]:
    """The means (n, k) without the trend, and the variances (n, 1) in units of the kernel.

    A graph has no tree, so it looks at every training row.
    """
    places = posterior.places(CpuBackend())
    Z, metric, m = places.X.astype(np.float64), places.search.metric, len(posterior.centers)
    embedding, count = metric.embedding, min(thresholds.NEIGHBORS, m)
    k, trend, root = places.residuals.shape[1], posterior.trend, posterior.trend_root
    terms = trend(Z) if places.knots is None else np.vstack([trend(Z[:m]), places.knot_terms])
    observed, d = np.hstack([places.residuals, terms @ root.T]), embedding.n_columns

    def marginals(x: Any) -> Any:
        point = np.hstack([x, *[cartesian(x[:, pair]) for pair in embedding.spheres]])
        gaps = point.T - (columns := tensor(embedding(Z).T))
        if metric.shear is None:
            near = smallest((metric.scales[None] ** -2.0 @ (gaps * gaps))[0], count)
        else:
            gaps = (metric.shear / metric.scales[:, None]).T @ gaps
            near = smallest((np.ones((1, d)) @ (gaps * gaps))[0], count)
        points = np.hstack([columns[:, near], point.T]).T
        pairs = shaped(points[:, None] - points[None], -1, d)
        K = shaped(kernel_row(embedding.kernel, np.zeros((1, d)), pairs), count + 1, count + 1)
        ridge = tensor(places.ridges[:, None])[near]
        # Eliminating the neighbours from [[K + ridge, cross, observed], [cross, prior, 0]] leaves
        # the variance, and minus the kriged value of each observed column.
        system = K + np.eye(count + 1, count) @ (ridge * np.eye(count, count + 1))
        system = np.hstack([system, np.eye(count + 1, count) @ tensor(observed)[near]])
        if places.knots:  # The kriged values of these columns are the weights.
            system = np.hstack([system, np.eye(count + 1, count)])
        for j in range(count):
            pivot = np.maximum(system[:1, :1], ridge[j : j + 1] / 2)
            system = system[1:, 1:] - system[1:, :1] * (system[:1, 1:] / pivot)
        variance = np.maximum(system[:, :1], 0)
        if root.size:
            trend_errors = trend(x) @ root.T + system[:, 1 + k : 1 + k + len(root)]
            variance = variance + (trend_errors * trend_errors).sum(axis=1, keepdims=True)
        if places.knots:
            weights, which = system[:, -count:], np.maximum(near - (m - 1), 0)
            covariance = tensor(np.pad(places.knots.covariance, (1, 0)))[which][:, which]
            variance = variance + (weights @ covariance * weights).sum(axis=1, keepdims=True)
        return np.hstack([-system[:, 1 : 1 + k], variance])

    both = row_by_row(marginals, X)
    return both[:, :k], both[:, k:]
