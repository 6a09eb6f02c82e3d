"""The errors of one target's held-out predictions, and the comparison of two fits by them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eigenfit._common import Array
from eigenfit._uncertainty.dependence import Dependence
from eigenfit._uncertainty.tails import robust_deviation


@dataclass(frozen=True)
class HeldOutErrors:
    """Rows with predictions of one target that did not see them.

    Attributes
    ----------
    X : ndarray of shape (n, d)
        Columns along which the noise may vary. `n_codes` counts the codes of each, or is 0.
    scale : ndarray of shape (n,)
        The relative size that weights, known errors and the likelihood give each residual.
    ignorance : ndarray or float
        At least 1. How much larger a residual may be, where the fit knows little about its row.
    groups : ndarray or None
        Labels of the rows whose errors may depend on one another.
    """

    ids: Array
    X: Array
    n_codes: Array
    y: Array
    predicted: Array
    w: Array
    scale: Array
    ignorance: Array | float = 1.0
    groups: Array | None = None

    def __getitem__(self, rows: Array) -> "HeldOutErrors":
        ignorance = np.broadcast_to(self.ignorance, len(self.y))[rows]
        per_row = self.y[rows], self.predicted[rows], self.w[rows], self.scale[rows]
        groups = None if self.groups is None else self.groups[rows]
        return HeldOutErrors(
            self.ids[rows], self.X[rows], self.n_codes, *per_row, ignorance, groups
        )

    @property
    def misses(self) -> Array:
        """In the units of y."""
        return self.y - self.predicted

    @cached_property
    def residuals(self) -> Array:
        """The misses over their relative sizes."""
        return self.misses / self.scale

    def paired_with(self, rival: "HeldOutErrors") -> tuple["HeldOutErrors", "HeldOutErrors"]:
        """Both, on the rows that both fits have held out."""
        _, ours, theirs = np.intersect1d(self.ids, rival.ids, return_indices=True)
        return self[ours], rival[theirs]

    def of_constant(self, value: float) -> "HeldOutErrors":
        return replace(self, predicted=np.full(len(self.y), value), ignorance=1.0)

    def independent(self, priority: Array | None = None) -> Array:
        """A mask of as many rows as these are worth, with those of highest priority in a group."""
        if self.groups is None:
            return np.ones(len(self.y), bool)
        centred = self.residuals - np.median(self.residuals)
        limit = 3 * robust_deviation(centred)
        effect = Dependence.of(np.clip(centred, -limit, limit)[:, None], self.groups).design_effect
        order = np.lexsort([self.ids if priority is None else -priority, self.groups])
        ordered = self.groups[order]
        starts, stops = (ordered.searchsorted(ordered, side) for side in ("left", "right"))
        is_chosen = np.zeros(len(order), bool)
        quotas = np.maximum((stops - starts) / effect - 0.5, 1)
        is_chosen[order] = np.arange(len(order)) - starts < quotas
        return is_chosen


def excess_error(residuals: Array, rivals: Array, w: Array) -> float:
    """By how many standard errors the first residuals have the larger mean square."""
    differences = w * (residuals**2 - rivals**2)
    return float(differences.sum() / (np.linalg.norm(differences) or 1))
