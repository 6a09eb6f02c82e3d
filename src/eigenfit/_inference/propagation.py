"""Expectation propagation: how any likelihood becomes Gaussian observations.

Each row gets a site, which is a Gaussian pseudo-observation of its latent values. The row's cavity
is what all other sites predict for it. A site is matched when, with its cavity as the prior, it
gives the same mean and variance as the true likelihood does.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eigenfit._backends import Backend
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._inference.process import Process
from eigenfit._solvers.problem import Fit

_QUADRATURE_ROWS = 2**14  # at a time, which bounds the memory


@dataclass(frozen=True)
class Sites:
    """Pseudo-observations in their natural parameters.

    Attributes
    ----------
    precision : ndarray of shape (n, k), or (n, 1) where a row's latent values share one
    natural_mean : ndarray of shape (n, k)
        The precision times the pseudo-observation.
    """

    precision: Array
    natural_mean: Array

    @property
    def observed(self) -> Array:
        return self.natural_mean / self.precision

    def __getitem__(self, rows: Array | slice) -> "Sites":
        return Sites(self.precision[rows], self.natural_mean[rows])

    def __setitem__(self, rows: Array | slice, sites: "Sites") -> None:
        self.precision[rows], self.natural_mean[rows] = sites.precision, sites.natural_mean

    def toward(self, other: "Sites", share: float) -> "Sites":
        """New sites, this share of the way to the others."""
        return Sites(
            self.precision + share * (other.precision - self.precision),
            self.natural_mean + share * (other.natural_mean - self.natural_mean),
        )


class Cavities(NamedTuple):
    mean: Array  # (n, k)
    variance: Array  # of the shape of the sites' precision


@dataclass(frozen=True)
class CavityApproximation:
    """Cavities for any rows from a fit to other rows: its mean, and its typical variance (k,)."""

    fit: Fit
    variance: Array

    def sites(self, process: Process, rows: Rows, backend: Backend) -> Sites:
        cavities = Cavities(self.fit.at(rows.X, backend), np.tile(self.variance, (len(rows), 1)))
        return match_sites(process, rows, cavities)[0]


class Sweep(NamedTuple):
    """One parallel update of all sites."""

    cavities: Cavities
    matched: Sites
    change: float  # about how many deviations the matched sites move the posterior
    log_correction: float  # from the evidence of the pseudo-observations to that of the targets


def first_sites(process: Process, rows: Rows, level: Array | None = None) -> Sites:
    """Those for a rough guess at the latent values: `level`, or else what suits these rows."""
    usual_level, variance, _ = process.likelihood.start(rows.Y, rows.w)
    level = usual_level if level is None else level
    n_variances = 1 if process.likelihood.shares_precision else rows.Y.shape[1]
    cavities = Cavities(
        level * np.ones_like(rows.Y), np.full((len(rows), n_variances), min(variance, 1.0))
    )
    return match_sites(process, rows, cavities)[0]


def match_sites(process: Process, rows: Rows, cavities: Cavities) -> tuple[Sites, Array]:
    """The sites for these cavities, and the log probability (n,) of each row under them."""
    (mean, variance), copies = cavities, count_copies(process, rows)
    w = rows.w[:, None] / copies
    parts = [
        process.tilted(mean[part], variance[part], rows.Y[part], w[part])
        for part in blocks(len(rows), _QUADRATURE_ROWS)
    ]
    log_integral, slope, curvature = map(np.concatenate, zip(*parts, strict=True))
    precision = curvature / np.maximum(1 - variance * curvature, 1e-12)
    precision = np.maximum(precision, least_precision(process, slope, w))
    natural_mean = precision * mean + slope * (1 + variance * precision)
    return Sites(copies * precision, copies * natural_mean), copies[:, 0] * log_integral


def least_precision(process: Process, slope: Array, w: Array) -> Array | float:
    """The floor on the precision of sites where the log likelihood has this slope."""
    floor = process.least_precision * (w if process.likelihood.repeats_rows else 1.0)
    if process.longest_fall is None:
        return floor
    return np.maximum(floor, -slope / process.longest_fall)


def sweep(process: Process, rows: Rows, sites: Sites, left_out: Cavities) -> Sweep:
    """From what is predicted for each row when its site is left out."""
    # Of a row that counts several times, only one copy is left out.
    share = 1 / count_copies(process, rows)
    precision = 1 / left_out.variance + (1 - share) * sites.precision
    natural_mean = left_out.mean / left_out.variance + (1 - share) * sites.natural_mean
    mean, variance = cavities = Cavities(natural_mean / precision, 1 / precision)
    matched, log_integrals = match_sites(process, rows, cavities)

    one_copy = share * sites.precision
    gaps = one_copy * (sites.observed - mean) ** 2 / (1 + one_copy * variance)
    pseudo = np.log(sites.precision / (2 * np.pi)) - (np.log1p(one_copy * variance) + gaps) / share

    posterior_variance = 1 / (precision + one_copy)
    posterior_mean = posterior_variance * (natural_mean + share * sites.natural_mean)
    in_precision = matched.precision - sites.precision
    in_mean = matched.natural_mean - sites.natural_mean - posterior_mean * in_precision
    change = (in_precision * posterior_variance) ** 2 / 2 + in_mean**2 * posterior_variance
    log_correction = log_integrals.sum() - pseudo.sum() / 2
    return Sweep(cavities, matched, float(np.sqrt(change.mean())), float(log_correction))


def count_copies(process: Process, rows: Rows) -> Array:
    """How many observations (n, 1) each row stands for."""
    w = rows.w[:, None]
    return np.maximum(w, 1) if process.likelihood.repeats_rows else np.ones_like(w)
