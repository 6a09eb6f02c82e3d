"""Warnings about a Gaussian process whose named options do not suit its rows."""

import numpy as np

from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._estimators.kernel_fit import KernelFit

_MOST_DISPERSION = 5.0  # of held-out counts, over their mean
_MOST_MISS = 0.01  # of the targets' range, for a fit with no noise


def advise_on_dispersion(rows: Rows, predicted: Array) -> list[str]:
    """Poisson's law has no noise to learn, so the kernel takes any excess for fine detail."""
    y, mean = rows.Y[:, 0], np.maximum(predicted[:, 0], 1e-300)
    squares = (rows.w * (y - mean)) ** 2  # of counts, so that the exposure's unit drops out
    dispersion = squares.sum() / (rows.w @ mean)
    # Large counts miss by more than their noise even where the fit is good.
    is_poor = squares.sum() > 0.1 * ((rows.w * (y - np.average(y, weights=rows.w))) ** 2).sum()
    if dispersion < _MOST_DISPERSION or not is_poor:
        return []
    return [
        f"Held-out counts vary {dispersion:,.0f} times more than Poisson's law allows, so the "
        "kernel may have fitted their noise. Use likelihood='negative_binomial', which learns it."
    ]


def advise_on_interpolation(fit: KernelFit, targets: Array, rows: slice) -> list[str]:
    """The jitter that keeps a factor definite also lets it miss rows that it cannot fit."""
    coef, parts = fit.posterior.dual_coef, getattr(fit.posterior, "parts", [fit.posterior])
    if coef is None or len(coef) < fit.path_["n_samples"][0]:
        return []
    misses = np.abs(np.hstack([part.ridges for part in parts]) * coef)[rows].max(axis=0)
    if (misses <= _MOST_MISS * np.ptp(targets, axis=0) + 1e-9 * np.abs(targets).max()).all():
        return []
    return [
        f"noise=0 asks to interpolate, but the fit misses a row by {misses.max():.3g}. Equal "
        "rows have different targets, or the kernel is too rigid. Use noise='auto'."
    ]
