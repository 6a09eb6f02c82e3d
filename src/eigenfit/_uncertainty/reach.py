"""How far beyond the training rows a row lies, in the columns that move the prediction."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eigenfit._columns import TableEncoder, count_codes
from eigenfit._common import Array
from eigenfit._state import NOT_NEGATIVE, Floats, Sizes, Stored, require
from eigenfit._uncertainty.prototypes import Prototypes, RowSample

_USUAL = 0.99  # the share of training-like rows that count as within reach
_RARELY_UNSEEN = 0.01


@dataclass
class Reach(Stored):
    """A distance in standard deviations, with each column weighted by its importance.

    Attributes
    ----------
    usual : float
        The distance from the prototypes that training-like rows stay within.
    low, high, scales : ndarray of shape (d,)
        Each encoded column's range and weight.
    """

    prototypes: Prototypes
    usual: Annotated[float, NOT_NEGATIVE]
    low: Annotated[Array, Floats("width")]
    high: Annotated[Array, Floats("width", finite=False)]
    scales: Annotated[Array, Floats("width"), NOT_NEGATIVE]

    def _check_state(self, sizes: Sizes) -> None:
        require((self.low <= self.high).all(), "high")

    @classmethod
    def fit(cls, sample: RowSample, encoder: TableEncoder, importances: Array) -> Self:
        Z, sources, is_code = sample.Z, encoder.sources, count_codes(encoder) > 0
        # A code lies below its range by 1 where the level is unseen, which is all that it can tell.
        shares = importances[sources] / np.where(is_code, 1, np.bincount(sources)[sources])
        scales = np.sqrt(shares) * ~sample.is_clock  # Validation has extrapolated those.
        # Where unseen levels are common, the held-out residuals already tell of them.
        lone = np.array([getattr(encoder.columns[j].coding, "lone_share", 0) for j in sources])
        scales[is_code & ((lone > _RARELY_UNSEEN) | (sample.units.max() + 1 < len(Z)))] = 0

        def fitted(rows: RowSample) -> Prototypes:
            return rows.prototypes(scales * ~is_code, whiten=False)

        distances = [fitted(train)(test) for train, test in sample.splits()]
        usual = float(np.quantile(np.concatenate(distances or [np.zeros((1, 1))]), _USUAL))
        low, high = np.where(is_code, 1, Z.min(axis=0)), np.where(is_code, np.inf, Z.max(axis=0))
        return cls(fitted(sample), usual, low, high, scales)

    def __call__(self, Z: Array) -> Array:
        """Shape (n, 1). It is 0 for nearly all training-like rows."""
        outside = (Z - np.clip(Z, self.low, self.high)) * self.scales
        from_range = np.sqrt((outside * outside).sum(axis=1, keepdims=True))
        return np.maximum(from_range, self.prototypes(Z) - self.usual)
