"""How rare a value is in its own column."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eigenfit._common import Array
from eigenfit._state import NOT_NEGATIVE, Bounds, Floats, Integers, Size, Stored, Where

_TAILS = np.array([0, 0.002, 0.01, 0.05, 0.2])
_LEVELS = np.r_[_TAILS, 0.5, 1 - _TAILS[::-1]]
_SHORTEST_TAIL = 0.02  # in standard deviations

Knots = Annotated[
    Array, Floats(2, None), Where(lambda knots: knots.size and (np.diff(knots[0]) > 0).all())
]


@dataclass
class Margins(Stored):
    """Minus the log of the share of rows whose value is as extreme, or whose level is as rare.

    Attributes
    ----------
    columns : ndarray of shape (p,)
    knots : list of p ndarrays of shape (2, n_knots)
        Increasing values, and their surprises.
    slopes : ndarray of shape (2, p)
        Of the surprise, below and above all knots.
    """

    columns: Annotated[Array, Integers("n_margins"), Bounds(at_least=0, below="width")]
    knots: Annotated[list[Knots], Size("n_margins")]
    slopes: Annotated[Array, Floats(2, "n_margins"), NOT_NEGATIVE]

    @classmethod
    def fit(cls, Z: Array, columns: Array, n_codes: Array) -> Self:
        knots, slopes, n = [], np.zeros((2, len(columns))), len(Z)
        ordered = np.sort(Z.T[columns])
        quantiles = ordered[:, np.round(_LEVELS * (n - 1)).astype(np.intp)]
        for j, count in enumerate(n_codes[columns]):
            values, n_rows = (
                _levels(ordered[j], count) if count else _tails(ordered[j], quantiles[j])
            )
            knots.append(np.array([values, np.log((n + 1) / (n_rows + 1))]))
        # The tails go on as exponentials, whose scale is that of the outer twentieth.
        lengths = np.abs(quantiles[:, [0, -1]] - quantiles[:, [3, -4]]).T / np.log(2 + n / 20)
        slopes[:] = (n_codes[columns] == 0) / np.maximum(lengths, _SHORTEST_TAIL)
        return cls(columns, knots, slopes)

    def __call__(self, Z: Array) -> Array:
        """Shape (n, p)."""
        by_column = Z.T[self.columns]
        for cells, (values, surprises), (down, up) in zip(
            by_column, self.knots, self.slopes.T, strict=True
        ):
            beyond = np.maximum(down * (values[0] - cells), up * (cells - values[-1]))
            cells[:] = np.interp(cells, values, surprises) + np.maximum(beyond, 0)
        return by_column.T


def _tails(ordered: Array, quantiles: Array) -> tuple[Array, Array]:
    """The distinct quantiles, and the number of rows from each to the nearer end."""
    values = np.unique(quantiles)
    up_to, below = (np.searchsorted(ordered, values, side) for side in ("right", "left"))
    n_rows = np.minimum(up_to, len(ordered) - below)
    if len(values) == 2 and up_to[0] == below[1] and np.ptp(values) > 1e-6:
        # Nothing lies between two levels, which is where a new one is encoded.
        inner = values + np.ptp(values) * np.array([1e-3, -1e-3])
        return np.insert(values, 1, inner), np.insert(n_rows, 1, [0, 0])
    return values, n_rows


def _levels(codes: Array, n_codes: int) -> tuple[Array, Array]:
    """The codes that begin and end a run of equally rare ones, and the rows that are as rare."""
    # An unseen level is as likely as the levels that were seen once.
    counts = np.bincount(codes.astype(np.intp), minlength=n_codes)
    n_rows = np.cumsum(np.bincount(counts, counts, 2))[np.maximum(counts, 1)]
    changes = np.diff(n_rows) != 0
    kept = np.flatnonzero(np.r_[True, changes] | np.r_[changes, True])
    return kept, n_rows[kept]
