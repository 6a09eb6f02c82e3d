"""The maps from encoded rows to the columns that one member of a blend sees."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from eigenfit._common import Array
from eigenfit._state import NOT_NEGATIVE, Bounds, Floats, Gives, Integers, Sizes, Stored, require
from eigenfit._tabular.contrasts import Contrasts


@dataclass
class ColumnMap(Stored):
    """Stretch each column piece by piece, then mix the columns. With no fields, the identity.

    Attributes
    ----------
    knots : ndarray of shape (d, n_pieces - 1)
        Where each column's pieces meet, or infinity where it has fewer pieces.
    slopes : ndarray of shape (d, n_pieces)
    matrix : ndarray of shape (d, n_outputs)
    """

    knots: Array | None = None
    slopes: Array | None = None
    matrix: Array | None = None

    def __call__(self, Z: Array) -> Array:
        if self.knots is not None and self.slopes is not None:
            stretched = Z * self.slopes[:, 0]
            for knot, bend in zip(self.knots.T, np.diff(self.slopes).T, strict=True):
                stretched += np.maximum(Z - knot, 0) * bend
            Z = stretched
        return Z if self.matrix is None else Z @ self.matrix


def places_fit(categories: Array, starts: Array, n_places: int, sizes: Sizes) -> bool:
    """Whether a stored table has a place for each code of each category, in their order."""
    n_codes = sizes["n_codes"][categories]
    is_in_order = np.array_equal(starts, n_codes.cumsum() - n_codes)
    return bool(n_codes.all() and is_in_order and n_places == n_codes.sum())


#: Positions among the encoded columns and their contrasts.
NumberPositions = Annotated[Array, Integers(None), Bounds(at_least=0, below="width + n_contrasts")]
CategoryPositions = Annotated[Array, Integers(None), Bounds(at_least=0, below="width")]


@dataclass
class TermMap(Stored):
    """The rows as one term of a kernel sees them: numbers, then lengths, then codes.

    Attributes
    ----------
    numbers, categories : ndarray of int
        Positions of columns.
    origin : ndarray
        What is taken off the stretched numbers, so that float32 keeps their differences.
    lengths, starts : ndarray
        Those of all levels, and where each category's begin.
    """

    numbers: NumberPositions
    stretch: ColumnMap
    origin: Array
    categories: CategoryPositions
    lengths: Annotated[Array, Floats(None), NOT_NEGATIVE]
    starts: Annotated[Array, Integers(None)]

    def _check_state(self, sizes: Sizes) -> None:
        require(places_fit(self.categories, self.starts, len(self.lengths), sizes), "starts")

    def __call__(self, Z: Array) -> Array:
        codes = Z[:, self.categories]
        lengths = self.lengths[codes.astype(np.intp) + self.starts]
        return np.hstack([self.stretch(Z[:, self.numbers]) - self.origin, lengths, codes])


@dataclass
class TableMap(Stored):
    """Each term's view of the encoded columns and their contrasts, side by side."""

    contrasts: Annotated[Contrasts, Gives(n_contrasts=lambda contrasts: contrasts.n_pairs)]
    terms: list[TermMap]

    def __call__(self, Z: Array, are_training_rows: bool = False) -> Array:
        Z = self.contrasts.beside(Z, are_training_rows)
        return np.hstack([term(Z) for term in self.terms])
