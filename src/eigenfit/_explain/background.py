"""The encoded training rows that an Auto model keeps for `explain` and `compress`."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eigenfit._common import Array
from eigenfit._state import NOT_EMPTY, POSITIVE, Floats, Sizes, Stored

_MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS = 50_000, 2**21, 1000


def has_known_codes(Z: Array, sizes: Sizes) -> bool:
    """The rule that stored rows hold only codes that the encoder can give."""
    is_code = sizes["n_codes"] > 0
    return bool(((Z[:, is_code] >= 0) & (Z[:, is_code] < sizes["n_codes"][is_code])).all())


@dataclass
class Background(Stored):
    """`rows` (m, width) in random order, in float32, and their positive `weights` (m,)."""

    rows: Annotated[Array, Floats("n_rows", "width"), has_known_codes]
    weights: Annotated[Array, Floats("n_rows"), NOT_EMPTY, POSITIVE]

    @classmethod
    def of(cls, Z: Array, w: Array, seed: int) -> Self:
        most = int(np.clip(_MOST_CELLS // Z.shape[1], _FEWEST_ROWS, _MOST_ROWS))
        kept = np.random.default_rng(seed).permutation(np.flatnonzero(w))[:most]
        return cls(Z[kept].astype(np.float32), w[kept] / w[kept].mean())

    def evenly_weighted(self) -> Array:
        """Rows in random order, each as often as its weight says."""
        if not np.ptp(self.weights):
            return self.rows.astype(np.float64)
        count, ends = 4 * len(self.rows), np.cumsum(self.weights)
        drawn = np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1])
        return self.rows[np.random.default_rng(0).permutation(drawn)].astype(np.float64)
