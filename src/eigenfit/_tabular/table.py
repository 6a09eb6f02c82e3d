"""The rows that a kernel is learnt on, cut into pieces and levels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import chdtrc

from eigenfit._columns import TableEncoder, count_codes
from eigenfit._columns.codings import signs
from eigenfit._common import Array
from eigenfit._data.rows import Summary
from eigenfit._tabular.contrasts import Contrasts
from eigenfit._tabular.crosses import Crosses

N_PIECES = 8
_FALSE_FINDS = 0.2  # the expected number of useless columns that pass for useful
_DECIDING_TERM = 1e-10  # the p-value below which a term of a text counts apart from the others


def comparable(Z: Array, encoder: TableEncoder) -> Array:
    """The encoded rows with signs in place of codes, so that only alike rows are close."""
    is_code = count_codes(encoder) > 0
    parts = [signs(codes.astype(np.intp), 12) for codes in Z.T[is_code]]
    return np.hstack([Z[:, ~is_code], *parts]) if parts else Z


@dataclass(frozen=True)
class EncodedTable:
    """Encoded rows with their contrasts.

    Attributes
    ----------
    values : ndarray of shape (n, d)
    n_codes, sources : ndarray of shape (d,)
        As from `count_codes`, and a number that the columns made of one raw column share.
    """

    values: Array
    n_codes: Array
    sources: Array
    contrasts: Contrasts
    is_term: Array  # Whether each column stands for a word or phrase of a free text.

    @classmethod
    def of(
        cls, Z: Array, encoder: TableEncoder, most_contrasts: int, crosses: Crosses | None = None
    ) -> Self:
        """Any `crosses` must have counted these rows."""
        contrasts = replace(Contrasts.fit(Z, encoder.columns, most_contrasts), crosses=crosses)
        added = np.arange(contrasts.n_pairs)
        n_codes = np.append(count_codes(encoder), 0 * added)
        sources = np.append(encoder.sources, len(encoder.columns) + added)
        texts = [j for j, column in enumerate(encoder.columns) if column.kind == "text"]
        values = contrasts.beside(Z, are_training_rows=True)
        return cls(values, n_codes, sources, contrasts, np.isin(sources, texts))

    @property
    def n_encoded(self) -> int:
        """The columns before the contrasts."""
        return self.values.shape[1] - self.contrasts.n_pairs

    def screen(self, rows: Array, Y: Array, w: Array, most: int) -> tuple[Array, Array]:
        """Up to `most` columns, and which of them move the mean of these rows' Y beyond chance.

        The others are taken in the order of the table. The best of many useless columns would
        look useful to the evidence too. Of a text, only deciding terms are taken: its signal is
        spread over all the others, and the first few would draw the evidence away from them.
        """
        d = self.values.shape[1]
        if d <= most:
            return np.arange(d), np.zeros(d, bool)
        summary, values = Summary.of(Y, w), self.values[rows]
        pulls = w[:, None] * (Y - summary.mean)
        pulls /= np.maximum(np.linalg.norm(pulls, axis=0), 1e-300) / np.sqrt(len(rows))
        bins = (values[..., None] > np.quantile(values, [0.2, 0.4, 0.6, 0.8], axis=0).T).sum(axis=2)
        bins = np.where(self.n_codes > 0, values, bins).astype(np.intp)
        sizes = np.maximum(self.n_codes, 5)
        starts = np.cumsum(sizes) - sizes
        cells = (bins + starts).ravel()
        counts = np.bincount(cells, minlength=sizes.sum())
        squares = sum(np.bincount(cells, np.repeat(p, d), sizes.sum()) ** 2 for p in pulls.T)
        statistics = np.add.reduceat(squares / np.maximum(counts, 1), starts)
        freedom = np.maximum(np.add.reduceat(counts > 0, starts, dtype=int) - 1, 1) * Y.shape[1]
        level = np.where(self.is_term, _DECIDING_TERM, _FALSE_FINDS / d)
        useful = chdtrc(freedom, statistics) < level
        strength = np.where(useful, (statistics - freedom) / np.sqrt(freedom), 0)
        ranked = np.argsort(-strength, kind="stable")
        eligible = ranked[(useful | ~self.is_term)[ranked]]
        chosen = np.sort(eligible[:most] if len(eligible) else ranked[:1])
        return chosen, useful[chosen]


def piece_ends(counts: Array, n_pieces: int) -> tuple[Array, Array]:
    """For distinct, increasing values that occur so often: ranks from 0 to 1, and the positions of
    the values that end up to `n_pieces` even pieces."""
    # Halfway between ranks of rows and of distinct values, so that ties leave no piece empty.
    ranks = np.cumsum(counts) - counts / 2
    ranks = ((ranks - ranks[0]) / np.ptp(ranks) + np.linspace(0, 1, len(counts))) / 2
    return ranks, np.unique(np.searchsorted(ranks, np.linspace(0, 1, n_pieces + 1) - 1e-9))


class Pieces:
    """Numeric columns (n, d), each cut at `N_PIECES` quantiles.

    A stretch is given by its rise over each piece, of shape (d, N_PIECES).

    Attributes
    ----------
    knots : ndarray of shape (d, N_PIECES - 1)
        Infinite where a column has fewer pieces.
    widths, ranks : ndarray of shape (d, N_PIECES)
        The rises of the identity, and of a rank transformation of the same spread.
    """

    def __init__(self, values: Array) -> None:
        n, d = values.shape
        self.knots = np.full((d, N_PIECES - 1), np.inf)
        self.widths, self.ranks = np.zeros((2, d, N_PIECES))
        self._cells = np.zeros((n, d), np.intp) + N_PIECES * np.arange(d)
        self._fractions = np.zeros((n, d))
        for j, column in enumerate(values.T):
            self._cut(j, column)

    def _cut(self, j: int, column: Array) -> None:
        distinct, which, counts = np.unique(column.round(6), False, True, True)
        if len(distinct) < 2:
            return
        ranks, ends = piece_ends(counts, N_PIECES)
        knots, count = distinct[ends], len(ends) - 1
        piece = np.searchsorted(knots[1:-1], column, "right")
        self.knots[j, : count - 1], self.widths[j, :count] = knots[1:-1], np.diff(knots)
        self.ranks[j, :count] = np.diff(ranks[ends]) * column.std() / ranks[which].std()
        self._cells[:, j] += piece
        self._fractions[:, j] = (column - knots[piece]) / self.widths[j, piece]

    def stretched(self, rises: Array, rows: Array) -> Array:
        """Measured from the middle of each column's range."""
        cells = self._cells[rows]
        before = np.cumsum(rises, axis=1) - rises - rises.sum(axis=1, keepdims=True) / 2
        return before.ravel()[cells] + self._fractions[rows] * rises.ravel()[cells]

    def pull_back(self, gradient: Array, rows: Array) -> Array:
        """From a gradient in the stretched rows, which no shift changes, to that in the rises."""
        cells, shape = self._cells[rows].ravel(), self.widths.shape
        whole, partial = (
            np.bincount(cells, part.ravel(), self.widths.size).reshape(shape)
            for part in (gradient, gradient * self._fractions[rows])
        )
        return partial - np.cumsum(whole, axis=1)
