"""The rows that `certify` was given, as the independent draws that a bound counts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from eigenfit._common import Array


@dataclass(frozen=True)
class Draws:
    """A draw is a row, a set of copies or a group. No split divides one.

    Attributes
    ----------
    labels : ndarray of shape (m,)
        Each row's draw, numbered from 0.
    doubts : tuple of str
        Warnings that the draws may be dependent. The certificate repeats them.
    groups : ndarray of shape (m,), or None
        The labels that were given.
    """

    X: Any
    y: Any
    labels: Array
    kind: Literal["rows", "copies", "groups"]
    seed: int
    doubts: tuple[str, ...] = ()
    groups: Array | None = None

    def __len__(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def noun(self) -> str:
        return {"rows": "row", "copies": "distinct row", "groups": "group"}[self.kind]

    def rows(self, draws: Array) -> Array:
        """The positions of all rows of these draws, in the draws' order."""
        ranks = np.full(len(self), -1)
        ranks[draws] = np.arange(len(draws))
        rows = np.flatnonzero(ranks[self.labels] >= 0)
        return rows[np.argsort(ranks[self.labels[rows]], kind="stable")]

    def tested_rows(self, draws: Array) -> Array:
        """The rows to test on: one for each set of copies, which keeps error counts binomial."""
        return self.rows(draws) if self.kind == "groups" else self.one_position_of_each[draws]

    def one_row_of_each(self) -> tuple[Any, Any]:
        """X and y with one row from each draw, so that the rows are independent."""
        if self.kind == "rows":
            return self.X, self.y
        return self.take(np.sort(self.one_position_of_each))

    def take(self, rows: Array) -> tuple[Any, Any]:
        return take(self.X, rows), take(self.y, rows)

    def means(self, values: Array, rows: Array) -> Array:
        """Each draw's mean of the values of these rows, for the draws that have any."""
        draw_codes = np.unique(self.labels[rows], return_inverse=True)[1]
        return np.bincount(draw_codes, values) / np.bincount(draw_codes)

    @cached_property
    def one_position_of_each(self) -> Array:
        """The position of a random row of each draw. Taking the first could be biased."""
        shuffled = np.random.default_rng(self.seed).permutation(len(self.labels))
        return shuffled[np.unique(self.labels[shuffled], return_index=True)[1]]


def take(values: Any, rows: Array) -> Any:
    """The rows at these positions, in the container that the estimator was meant to get."""
    if hasattr(values, "iloc"):
        return values.iloc[rows]
    if sparse.issparse(values):
        return values.tocsr()[rows]
    if isinstance(values, list | tuple | range):
        return [values[row] for row in rows]
    frame = nw.from_native(values, pass_through=True, allow_series=True)
    if isinstance(frame, nw.DataFrame | nw.Series):
        return frame[rows].to_native()
    return np.asanyarray(values)[rows]
