"""How many independent draws the rows of a few groups amount to."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from eigenfit._common import Array


class Dependence(NamedTuple):
    """What the correlation of held-out errors within groups costs.

    Attributes
    ----------
    design_effect : float
        The rows that are worth one independent draw (Kish, 1965).
    degrees : float
        The degrees of freedom with which the errors' variance is known (Satterthwaite, 1946).
    """

    design_effect: float = 1.0
    degrees: float = np.inf

    @staticmethod
    def of(residuals: Array, groups: Array | None) -> "Dependence":
        """From residuals (n, k), and the labels (n,) of their groups."""
        if groups is None:
            return Dependence()
        codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)[1:]
        squares, n_pairs = (residuals**2).sum(axis=0), sizes @ (sizes - 1)
        if not (n_pairs and squares.all()):
            return Dependence()
        products = np.array([(np.bincount(codes, r) ** 2).sum() for r in residuals.T]) - squares
        correlation = float(np.clip(np.mean(products / squares) * len(codes) / n_pairs, 0, 1))
        size = float(sizes @ sizes) / len(codes)  # that of a typical row's group
        degrees = max(len(codes) / size - 1, 1) / max(correlation, 1e-6) ** 2
        return Dependence(1 + (size - 1) * correlation, degrees)


def widening(levels: Array, degrees: float) -> Array:
    """Student's quantiles over the normal ones. It allows for an uncertain variance."""
    if degrees > 1e6:
        return np.ones_like(levels)
    tails = np.minimum(np.minimum(levels, 1 - levels), 0.49)
    return stdtrit(degrees, tails) / ndtri(tails)
