"""How a column of lists of numbers becomes encoded columns."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
import pandas as pd

from eigenfit._cells.lists import Lists
from eigenfit._columns.codings import BLOCK_VARIANCE, NumberCoding
from eigenfit._common import EPS, Array
from eigenfit._state import NOT_EMPTY, Floats, Size, Stored

SUMMARIES = ("length", "mean", "spread", "least", "greatest", "last")
#: No kernel tells greater distances apart, and their squares could overflow.
_FARTHEST = 1e6
#: Up to this many positions may be measurements in different units. More are taken for a signal.
_FEW_POSITIONS = 32


@dataclass
class VectorCoding(Stored):
    """Lists of one length: each position centred, and a 0/1 column if training had gaps.

    A few positions are standardised one by one. Many share one scale, which keeps the distances
    between embeddings. A missing number becomes its position's mean, and an empty list counts as a
    missing one.
    """

    mean: Annotated[Array, Floats("length"), NOT_EMPTY]
    scales: Annotated[
        Array, Floats("length")
    ]  # Zero where a position does not vary. If none does, only the 0/1 column is left.
    has_missing: bool

    @classmethod
    def fit(cls, cells: Lists, weights: Array) -> Self:
        rows = cells.numbers.reshape(-1, cells.lengths.max())
        w, known = weights[cells.lengths > 0], ~np.isnan(rows)
        totals = np.maximum(np.einsum("i,ij->j", w, known), 1e-300)
        mean = w @ np.nan_to_num(rows) / totals
        varies = np.fmax.reduce(rows) - np.fmin.reduce(rows) > 4 * EPS * np.abs(mean)
        variances = w @ np.nan_to_num(rows - mean, copy=False) ** 2 / totals
        if len(mean) > _FEW_POSITIONS:
            variances[:] = variances[varies].sum() / np.clip(varies.sum(), 1, BLOCK_VARIANCE)
        scales = np.where(varies & (variances > 0), variances, np.inf) ** -0.5
        return cls(mean, scales, bool(len(rows) < len(weights) or not known.all()))

    @property
    def width(self) -> int:
        return len(self.mean) * bool(self.scales.any()) + self.has_missing

    def encode(self, cells: Lists, out: Array) -> None:
        """Fill `out`, zeros of shape (n, width)."""
        rows, filled = cells.numbers.reshape(-1, len(self.mean)), cells.lengths > 0
        if self.scales.any():
            scaled = np.nan_to_num(rows - self.mean, copy=False) * self.scales
            out[filled, : len(self.mean)] = scaled.clip(-_FARTHEST, _FARTHEST)
        if self.has_missing:
            out[:, -1] = ~filled
            out[filled, -1] = np.isnan(rows).any(axis=1)


@dataclass
class SummaryCoding(Stored):
    """Lists of any length: each of `SUMMARIES` is encoded as a number."""

    parts: Annotated[list[NumberCoding], Size(len(SUMMARIES))]

    @classmethod
    def fit(cls, cells: Lists, weights: Array) -> Self:
        length, *others = (NumberCoding.fit(values, weights) for values in summaries(cells))
        # The length and its 0/1 column already tell of empty and of missing lists.
        return cls([length, *(replace(part, has_missing=False) for part in others)])

    @property
    def has_missing(self) -> bool:
        return self.parts[0].has_missing

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    def encode(self, cells: Lists, out: Array) -> None:
        """Fill `out`, zeros of shape (n, width)."""
        start = 0
        for part, values in zip(self.parts, summaries(cells), strict=True):
            part.encode(values, out[:, start : start + part.width])
            start += part.width


def summaries(cells: Lists) -> Array:
    """`SUMMARIES`, of shape (6, n). Missing numbers count only towards the length."""
    lists = pd.Series(cells.numbers).groupby(cells.rows)
    statistics = [lists.mean(), lists.std(ddof=0), lists.min(), lists.max(), lists.last()]
    table = pd.concat(statistics, axis=1).reindex(range(len(cells.lengths)))
    return np.vstack([np.where(cells.lengths < 0, np.nan, cells.lengths), table.to_numpy().T])


def fit_lists(cells: Lists, weights: Array) -> tuple[VectorCoding | SummaryCoding, str]:
    """The coding that suits the lists' lengths, and its description."""
    lengths = np.unique(cells.lengths[cells.lengths > 0])
    if len(lengths) == 1:
        return VectorCoding.fit(cells, weights), f"list of length {lengths[0]:,}"
    return SummaryCoding.fit(cells, weights), f"list of varying length ({', '.join(SUMMARIES)})"


def doubts_on_length(cells: Lists, name: str) -> list[str]:
    """A warning where a few lists of another length cost the column its positions."""
    lengths, counts = np.unique(cells.lengths[cells.lengths > 0], return_counts=True)
    if len(lengths) < 2 or counts.max() < 0.9 * counts.sum() or lengths[counts.argmax()] == 1:
        return []
    return [
        f"Most lists in {name!r} have {lengths[counts.argmax()]:,} numbers, but not all, so only "
        "summaries such as their mean are used. To use each position, give them all one length."
    ]
