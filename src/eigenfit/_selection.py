"""Criteria that score a path of fits from the spectrum alone. Lower is better.

Held-out scores ("loo" and "cv") need the rows too, so the solvers compute them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from eigenfit._common import Array
from eigenfit._spectral.decomposition import Decomposition
from eigenfit.filters import Tikhonov

# The radii of the entropy criteria's covers, relative to the target's standard deviation.
RADII = np.geomspace(1e-4, 1, 81)


@dataclass(frozen=True)
class RegularizationPath:
    """Fits at decreasing regs. Scores have shape (n_regs, n_groups).

    A group is a set of targets that share a reg: all of them, or each one alone.
    """

    decomposition: Decomposition
    g: Array  # (n_regs, r)
    residual: Array  # (n_regs, r)
    energy: Array  # (r, n_groups), the squared target coordinates
    outside: Array  # (n_groups,)

    @staticmethod
    def of(
        decomposition: Decomposition, g: Array, residual: Array, per_target: bool
    ) -> "RegularizationPath":
        energy, outside = decomposition.coordinates**2, decomposition.outside
        if not per_target:
            energy, outside = energy.mean(axis=1, keepdims=True), outside.mean(keepdims=True)
        return RegularizationPath(decomposition, g, residual, energy, outside)

    @property
    def training_error(self) -> Array:
        """The weighted mean squared residual."""
        return self.residual**2 @ self.energy + self.outside

    @property
    def unfitted_dimensions(self) -> Array:
        """m less the degrees of freedom, (n_regs,), without subtracting nearly equal numbers."""
        return self.residual.sum(axis=1) + (self.decomposition.n_free - self.residual.shape[1])


def safe_log(values: Array) -> Array:
    return np.log(np.maximum(values, np.finfo(float).tiny))


def gcv(path: RegularizationPath) -> Array:
    """Generalised cross-validation: the training error over ``(1 - df / m) ** 2``.

    It is infinite where the degrees of freedom df exceed m - 1.
    """
    free = path.unfitted_dimensions[:, None]
    scores = path.training_error * (path.decomposition.n_distinct / np.maximum(free, 1)) ** 2
    return np.where(free >= 1, scores, np.inf)


def evidence(path: RegularizationPath) -> Array:
    """-2/m times the log marginal likelihood, up to a constant, with the noise level profiled out.

    An intercept takes one dimension away. Were it still counted in m, the score would fall without
    end as reg goes to 0.
    """
    log_determinant = safe_log(path.residual).sum(axis=1) / max(path.decomposition.n_free, 1)
    scores = safe_log(path.residual @ path.energy + path.outside) - log_determinant[:, None]
    return np.where((path.residual > 0).all(axis=1, keepdims=True), scores, np.inf)


def noise_variance(path: RegularizationPath) -> Array:
    """The noise variance (n_groups,) at the best ridge fit, whatever the path's filter."""
    decomposition = replace(path.decomposition, eigenvalues=np.abs(path.decomposition.eigenvalues))
    g, residual = decomposition.filtered(Tikhonov(), decomposition.grid(Tikhonov()))
    best = evidence(replace(path, g=g, residual=residual)).argmin(axis=0)
    unexplained = (residual[best].T * path.energy).sum(axis=0) + path.outside
    return unexplained * decomposition.n_distinct / max(decomposition.n_free, 1)


def lepskii(path: RegularizationPath) -> Array:
    """Lepskii's balancing principle: the smoothest fit within the noise of all rougher ones wins.

    A fit that passes scores its variance term, and any other infinity. The constant is 1: the
    theory's 4 oversmooths.
    """
    degrees_of_freedom = ((1 - path.residual) ** 2).sum(axis=1)
    variance = np.outer(degrees_of_freedom / path.decomposition.n_distinct, noise_variance(path))
    scores = np.maximum.accumulate(variance)
    for i, residual in enumerate(path.residual):
        distances = (path.residual[i + 1 :] - residual) ** 2 @ path.energy
        scores[i, (distances > variance[i + 1 :]).any(axis=0)] = np.inf
    return scores


def ellipsoid_entropy(axes: Array, radii: Array) -> Array:
    """``sum(max(0, ln(axis / radius)))`` for each radius: about the log covering number."""
    logs = np.sort(np.log(axes[axes > 0]))
    tails = np.append(np.cumsum(logs[::-1])[::-1], 0.0)
    first_longer = np.searchsorted(logs, safe_log(radii))
    return tails[first_longer] - (len(logs) - first_longer) * safe_log(radii)


def eric(path: RegularizationPath) -> Array:
    """The training error plus the least of ``radius² + 2 noise entropy(radius) / m``.

    This calibrated entropy criterion is a heuristic on the capacity measure of Smola et al.
    The entropy is that of the kernel's ball which just holds the fit, measured on the sample.
    """
    sizes = np.abs(path.decomposition.eigenvalues)
    norms = np.sqrt((sizes * path.g**2) @ path.energy)
    radii = np.outer(np.sqrt(path.energy.sum(axis=0) + path.outside), RADII)
    entropy = ellipsoid_entropy(np.sqrt(sizes), radii / np.maximum(norms, 1e-100)[..., None])
    penalty = 2 * noise_variance(path)[:, None] / path.decomposition.n_distinct
    return path.training_error + (radii**2 + penalty * entropy).min(axis=-1)


def l1_entropy(axes: Array, n_functions: int, radii: Array) -> Array:
    """About the log covering number of the unit l1 ball's image, at each of the radii.

    Some bits cover the l1 ball by small l2 balls. The design turns each into an ellipsoid with
    these axes, scaled alike, and the other bits cover that. The best division counts.
    """
    bits = np.unique(np.round(np.geomspace(1, 4 * n_functions, 40)))
    ball_radii = np.minimum(np.sqrt(np.log2(1 + n_functions / bits) / bits), 1)
    ellipsoids = ellipsoid_entropy(axes, radii[..., None] / ball_radii)
    return ((bits - 1) * np.log(2) + ellipsoids).min(axis=-1)


def sparse_eric(
    coef: Array, errors: Array, axes: Array, spread: float, n_samples: int, n_free: int
) -> Array:
    """The training error plus the least of ``radius² + 2 noise entropy(radius) / m``.

    This is the calibrated entropy criterion for an l1 ball, a heuristic. docs/theory.md defines it.

    Parameters
    ----------
    coef : ndarray of shape (n_regs, n_functions)
        The path of one target, at decreasing regs.
    errors : ndarray of shape (n_regs,)
        Its mean squared training errors.
    axes : ndarray
        The singular values of the design, divided by sqrt(m).
    spread : float
        The target's root mean square error before any function is used.
    n_samples, n_free : int
        m, and what the intercept leaves of it.
    """
    norms = np.maximum(np.abs(coef).sum(axis=1), 1e-100)
    radii = spread * RADII
    entropy = l1_entropy(axes, coef.shape[1], radii / norms[:, None])
    noise = _sparse_noise_variance(errors, np.count_nonzero(coef, axis=1), n_samples, n_free)
    return errors + (radii**2 + 2 * noise * entropy / n_samples).min(axis=1)


def _sparse_noise_variance(errors: Array, n_used: Array, n_samples: int, n_free: int) -> float:
    """The residual variance where generalised cross-validation is lowest."""
    free = np.maximum(n_free - n_used, 1)
    # Near interpolation both the error and its divisor vanish, and their ratio is noise.
    trusted = n_used <= max(n_free / 2, n_used.min())
    best = np.where(trusted, errors / free**2, np.inf).argmin()
    return float(errors[best] * n_samples / free[best])


CRITERIA: dict[str, Callable[[RegularizationPath], Array]] = {
    "gcv": gcv,
    "evidence": evidence,
    "lepskii": lepskii,
    "eric": eric,
}
SELECTIONS = ("auto", "loo", "cv", *CRITERIA)
