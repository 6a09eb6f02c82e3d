"""Making a large member quick to predict with, as far as its own error hides the difference."""

from dataclasses import replace

import numpy as np

from eigenfit._data.weights import mean_square
from eigenfit._solvers.features import CenterFeatures
from eigenfit._solvers.posterior import ExpansionPosterior
from eigenfit._solvers.problem import Expansion, HeldOut, Problem

# The shares of the held-out squared error that fewer centres, and float32, may add to it.
_THINNING_ERROR, _ROUNDING_ERROR = 0.002, 1e-6
_FEWEST_CENTERS, _MOST_CENTERS, _N_PROBES = 256, 4096, 400
_FASTEST_DECAY = 1.5  # The error is not expected to fall faster than this power of the centres.


def quickened(
    posterior: ExpansionPosterior, problem: Problem, held_out: HeldOut
) -> ExpansionPosterior:
    """With as few centres as its accuracy needs, and allowing float32 if that is harmless."""
    error = mean_square(held_out.residuals, held_out.rows.w)
    posterior = _thinned(posterior, problem, _THINNING_ERROR * error)
    X, backend = posterior.centers[:_N_PROBES], problem.backend
    rounded = replace(posterior, allows_float32=True)
    rounding = rounded.mean(X.astype(np.float32), backend) - rounded.mean(X.astype(float), backend)
    return replace(posterior, allows_float32=bool(np.mean(rounding**2) <= _ROUNDING_ERROR * error))


def _thinned(posterior: ExpansionPosterior, problem: Problem, allowed: float) -> ExpansionPosterior:
    """Interpolate the function at random centres, doubling them until it is close enough.

    Some other centres are probes. They judge the interpolant of the function without their own
    terms, since a new row has no term of its own either.
    """
    backend, kernel, k = problem.backend, posterior.kernel, posterior.coef.shape[1]
    order = np.random.default_rng(problem.seed).permutation(len(posterior.centers))
    centers, coef = posterior.centers[order], posterior.coef[order]
    most, probes = min(len(centers) // 2, _MOST_CENTERS), centers[-_N_PROBES:]
    if most < 2 * _FEWEST_CENTERS:
        return posterior
    both = np.hstack([coef, coef])
    both[-_N_PROBES:, k:] = 0
    tiles = Expansion(kernel, centers).tiles(backend)
    expected, values = tiles.times(probes, both[:, k:]), np.empty((0, 2 * k))
    count = _FEWEST_CENTERS
    while True:
        values = np.vstack([values, tiles.times(centers[len(values) : count], both)])
        features = CenterFeatures.of(replace(problem, kernel=kernel), centers[:count])
        few = features.interpolate(values, backend)
        found = features.expansion.tiles(backend).times(probes, few[:, k:])
        excess = float(np.mean((found - expected) ** 2))
        if excess <= allowed:
            kept = order[:count] if features.kept is None else order[features.kept]
            ridges = posterior.ridges  # Each centre now stands for more rows.
            return replace(
                posterior,
                centers=posterior.centers[kept],
                coef=np.array(few[:, :k], order="C"),
                ridges=None if ridges is None else ridges[kept] * len(kept) / len(centers),
            )
        if count == most or excess * (count / most) ** _FASTEST_DECAY > allowed:
            return posterior
        needed = count * (excess / allowed) ** (1 / _FASTEST_DECAY)
        count = int(min(max(needed, 1.5 * count), most))
