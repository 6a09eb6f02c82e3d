"""The map from coefficients to tables, and the values of single basis functions at rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eigenfit._additive.axes import Axis, Layout
from eigenfit._backends import table_loops
from eigenfit._common import Array


@dataclass(frozen=True, eq=False)
class TermBases:
    """
    Attributes
    ----------
    axes : sequence of Axis
        Empty for the intercept.
    bases : sequence of ndarray or None
        For each axis, functions (size, n_functions) at its cells. None is one for each cell.
    """

    axes: Sequence[Axis]
    bases: Sequence[Array | None]


class Design:
    """Coefficients have the shape (k, size), for k latent functions."""

    def __init__(self, terms: Sequence[TermBases]) -> None:
        self.layout = Layout(tuple(term.axes) for term in terms)
        self._bases: list[Any] = [[*term.bases, None, None][:2] for term in terms]
        self.shapes = self.layout.lines[:, 2:4].copy()
        for shape, bases in zip(self.shapes, self._bases, strict=True):
            for side, basis in enumerate(bases):
                shape[side] = shape[side] if basis is None else basis.shape[1]
        self.ends = np.cumsum(self.shapes.prod(axis=1))
        self.starts, self.size = np.append(0, self.ends[:-1]), int(self.ends[-1])

    def split(self, coef: Array) -> list[Array]:
        """A view (k, n_first, n_second) of each term's coefficients."""
        parts = zip(self.starts.tolist(), self.ends.tolist(), self.shapes.tolist(), strict=True)
        return [coef[:, start:end].reshape(len(coef), *shape) for start, end, shape in parts]

    def expand(self, coef: Array, squared: bool = False) -> Array:
        """The cells (k, layout.size). With `squared`, their variances from the coefficients'."""
        tables = []
        for table, (first, second) in zip(self.split(coef), self._bases, strict=True):
            if first is not None:
                table = (first**2 if squared else first) @ table
            if second is not None:
                table = table @ (second**2 if squared else second).T
            tables.append(table.reshape(len(coef), -1))
        return np.concatenate(tables, axis=1)

    def contract(self, cells: Array, squared: bool = False) -> Array:
        """The transpose of `expand`."""
        parts = []
        for table, (first, second) in zip(self.layout.split(cells), self._bases, strict=True):
            if first is not None:
                table = (first**2 if squared else first).T @ table
            if second is not None:
                table = table @ (second**2 if squared else second)
            parts.append(table.reshape(len(cells), -1))
        return np.concatenate(parts, axis=1)

    def features(self, chosen: Array) -> "BasisFunctions":
        """The basis functions of these coefficients."""
        terms = np.searchsorted(self.ends, chosen, "right")
        functions = np.column_stack(np.divmod(chosen - self.starts[terms], self.shapes[terms, 1]))
        numbers: dict[tuple[int, int, int], int] = {}
        factors: list[tuple[int, int, int]] = []
        cells, pairs, start = [np.empty(0)], [], 0
        for term, of_term in zip(terms.tolist(), functions.tolist(), strict=True):
            for side, function in enumerate(of_term):
                axis, basis = int(self.layout.lines[term, side]), self._bases[term][side]
                if (key := (axis, id(basis), function)) not in numbers:
                    numbers[key] = len(factors)
                    factors.append(
                        (axis, 0, function) if basis is None else (axis, len(basis), start)
                    )
                    if basis is not None:
                        cells.append(basis[:, function])
                        start += len(basis)
                pairs.append(numbers[key])
        lines = np.array(factors, np.intp).reshape(-1, 3)
        return BasisFunctions(lines, np.concatenate(cells), np.array(pairs, np.intp).reshape(-1, 2))


class BasisFunctions:
    """Basis functions that are each a product of two `factors`, as `table_loops` takes them."""

    def __init__(self, factors: Array, cells: Array, pairs: Array) -> None:
        self._factors, self._cells, self._pairs = factors, cells, pairs

    def __len__(self) -> int:
        return len(self._pairs)

    def __call__(self, positions: Array, dtype: Any = np.float64) -> Array:
        """Their values (n_features, n) at rows."""
        n = positions.shape[1]
        factors, out = np.empty((len(self._factors), n), dtype), np.empty((len(self), n), dtype)
        table_loops.fill_factors(
            np.ascontiguousarray(positions), self._factors, self._cells, factors
        )
        table_loops.fill_products(factors, self._pairs, out)
        return out
