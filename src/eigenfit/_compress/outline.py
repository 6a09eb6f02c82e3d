"""The known rows, reduced to what a compressed model may take over from them.

Every knot, range, cluster and stored row of a compressed model comes from here, and never from the
rows themselves. See `_data/disclosure.py` for the rule.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from eigenfit._columns import TableEncoder
from eigenfit._common import Array
from eigenfit._data.disclosure import Sources
from eigenfit._uncertainty.prototypes import RowSample

_CORRELATED_ROWS = 2000
#: The share of a made-up cell's variance that is its own, so that no row is a mix of few real ones.
_INDEPENDENT_SHARE = 0.1


@dataclass(frozen=True)
class Outline:
    """
    Attributes
    ----------
    rows : ndarray of shape (m, width)
        As the shareable `encoder` gives them, in random order.
    blurred : ndarray of shape (m, width)
        The same, with each cell moved to a number that may be stored. A whole row may not be.
    bounds : ndarray of shape (2, width)
        Each column's range without its outliers. Its ends may be stored.
    """

    encoder: TableEncoder
    sources: Sources
    rows: Array
    blurred: Array
    bounds: Array

    @classmethod
    def of(cls, rows: Array, sources: Sources, encoder: TableEncoder) -> Self:
        blurred, bounds = rows.copy(), np.tile([[-np.inf], [np.inf]], rows.shape[1])
        for j, source in enumerate(encoder.sources):
            if encoder.columns[source].kind != "category":  # Only its common levels are left.
                blurred[:, j], bounds[:, j] = sources.blur_with_bounds(rows[:, j])
        return cls(encoder, sources, rows, blurred, bounds)

    def sample(self, is_clock: Array) -> RowSample:
        """For the measures of how far a row lies from these."""
        return RowSample.for_sharing(self.blurred, self.rows, self.sources.labels, is_clock)

    def made_up(self, n: int) -> Array:
        """Rows (n, width) that may be stored, from a Gaussian copula.

        They depend only on each column's blurred values, and on the columns' rank correlations.
        """
        random, some = np.random.default_rng(0), self.blurred[:_CORRELATED_ROWS]
        scores = ndtri(rankdata(some, axis=0) / (len(some) + 1))
        scores -= scores.mean(axis=0)
        scores /= np.maximum(np.linalg.norm(scores, axis=0), 1e-9)
        draws = np.sqrt(1 - _INDEPENDENT_SHARE) * random.normal(size=(n, len(some))) @ scores
        draws += np.sqrt(_INDEPENDENT_SHARE) * random.normal(size=draws.shape)
        m = len(self.blurred)
        places = np.minimum(ndtr(draws) * m, m - 1).astype(np.intp)
        picks = np.take_along_axis(np.argsort(self.blurred, axis=0, kind="stable"), places, 0)
        for column in self.encoder.columns:
            if column.kind == "category":  # A level's code and its score belong together.
                picks[:, column.start : column.stop] = picks[:, [column.start]]
        return np.take_along_axis(self.blurred, picks, 0)
