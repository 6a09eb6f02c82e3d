"""The terms of a table's kernel, as functions of one vector of parameters.

Every parameter is a departure from a plain start and has a Gaussian prior, so that a column is
stretched, bent or mixed only as far as the rows give evidence for it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from eigenfit._auto.maps import ColumnMap, TermMap
from eigenfit._backends import Backend
from eigenfit._backends.gradients import Slopes
from eigenfit._backends.mixed_tiles import MixedTiles
from eigenfit._common import Array
from eigenfit._tabular.crosses import has_rare_levels
from eigenfit._tabular.table import N_PIECES, EncodedTable, Pieces
from eigenfit.kernels import RBF, Kernel
from eigenfit.kernels._mixed import Mixed, mixed_kernel

# The priors' standard deviations, all of logarithms.
_AMPLITUDE, _SCALE = 2.5, 2.5
_COLUMN, _PIECE, _LEVEL = 0.7, 0.42, 0.35
_KEPT_LOG_LENGTH = 0.7  # of such a category as is not learnt, over that of a typical column
_NONE = np.empty(0, np.intp)


class Priors:
    """Hands out the places of parameters in their vector, and collects their deviations."""

    def __init__(self) -> None:
        self.deviations = np.empty(0)

    def add(self, count: int, deviation: float | Array) -> slice:
        start = len(self.deviations)
        self.deviations = np.append(self.deviations, np.full(count, deviation))
        return slice(start, start + count)


@dataclass(frozen=True)
class TermShape:
    """Where a term starts."""

    profile: str
    distance: float  # between typical rows
    amplitude: float  # as a share of the latent variance
    evenness: float = 0.0  # 0 takes numbers as they are, and 1 by their ranks
    mixes: bool = False  # whether it learns to add columns to one another
    keeps_distance: bool = False
    freedom: float = 1.0  # multiplies the priors' widths for columns, pieces and levels


class KernelTerm(ABC):
    """`kernel` of the `width` columns that `rows` makes, times an amplitude."""

    kernel: Kernel
    width: int

    def __init__(self, priors: Priors, amplitude: float) -> None:
        self._start, self._amplitude = amplitude, priors.add(1, _AMPLITUDE)

    def amplitude(self, x: Array) -> float:
        return float(self._start * np.exp(x[self._amplitude][0]))

    @abstractmethod
    def rows(self, x: Array, which: Array) -> Array:
        """Some of the table's rows, as the kernel takes them."""

    @abstractmethod
    def add_gradient(
        self, x: Array, which: Array, X: Array, weights: Array, out: Array, host: Backend
    ) -> None:
        """That in x of half the sum of the term's matrix times symmetric weights.

        X are the term's `rows`, and only the weights' lower triangle is valid.
        """

    @abstractmethod
    def as_map(self, x: Array) -> TermMap | None:
        """`rows` for any encoded rows, or None if the term plays no part in a prediction."""


class Selection:
    """Some columns of a table, which several terms see.

    Attributes
    ----------
    is_learnt : ndarray of bool
        For the numbers and then the categories. In a block of rows, the effect of a rare level
        looks like noise in the latent value, which labels of classes cannot show. So for classes
        such a category keeps its length. If it is useless, it adds only that harmless noise.
    """

    def __init__(
        self, table: EncodedTable, columns: Array, relevance: slice, has_classes: bool
    ) -> None:
        is_code = table.n_codes[columns] > 0
        self.numbers, self.categories = columns[~is_code], columns[is_code]
        self.pieces = Pieces(table.values[:, self.numbers])
        self.codes, sizes = table.values[:, self.categories], table.n_codes[self.categories]
        self.starts, self.n_levels = np.cumsum(sizes) - sizes, int(sizes.sum())
        self.levels = self.codes.astype(np.intp) + self.starts
        self.category_of_level = np.repeat(np.arange(len(sizes)), sizes)
        self.relevances = relevance.start + table.sources[np.r_[self.numbers, self.categories]]
        is_rare = np.array([has_rare_levels(codes) for codes in self.codes.T], bool)
        self.is_learnt = np.r_[np.ones(len(self.numbers), bool), ~(is_rare & has_classes)]


class StretchedTerm(KernelTerm):
    """Learns a monotone stretch of each number, and a length for each level of a category."""

    def __init__(self, shape: TermShape, seen: Selection, priors: Priors, variance: float) -> None:
        super().__init__(priors, shape.amplitude * variance)
        d, c, pieces = len(seen.numbers), len(seen.categories), seen.pieces
        self.kernel, self.width = mixed_kernel(shape.profile, d, c), d + 2 * c
        self._seen, self._profile, self._d = seen, shape.profile, d
        self._power = power = 1 if shape.profile == "laplacian" else 2

        rises = pieces.widths ** (1 - shape.evenness) * pieces.ranks**shape.evenness
        few = np.arange(min(len(seen.codes), 64))
        values, codes = pieces.stretched(rises, few), seen.codes[few]
        distances = (np.abs(values[:, None] - values) ** power).sum(axis=2)
        distances += power * (codes[:, None] != codes).sum(axis=2)
        factor = shape.distance / (np.mean(distances ** (1 / power)) or 1)
        self._rises, self._length = factor * rises, factor**power * power / 2

        self._scale = priors.add(1, 0 if shape.keeps_distance else _SCALE)
        self._columns = priors.add(d + c, shape.freedom * _COLUMN)
        self._pieces = priors.add(d * N_PIECES, shape.freedom * _PIECE)
        self._levels = priors.add(seen.n_levels, shape.freedom * _LEVEL)
        self._mixing = priors.add(d * d * shape.mixes, min(0.15, 0.5 / np.sqrt(d or 1)))

    def _metric(self, x: Array) -> tuple[Array, Array, Array | None]:
        """The rises, the levels' lengths and the mixing matrix."""
        d, seen = self._d, self._seen
        kept = _KEPT_LOG_LENGTH / self._power
        logs = x[self._scale] + np.where(
            seen.is_learnt, x[self._columns] + x[seen.relevances], kept
        )
        rises = self._rises * np.exp(logs[:d, None] + x[self._pieces].reshape(d, N_PIECES))
        lengths = self._length * np.exp(
            self._power * (logs[d:][seen.category_of_level] + x[self._levels])
        )
        mixing = x[self._mixing]
        return rises, lengths, np.eye(d) + mixing.reshape(d, d) if len(mixing) else None

    def rows(self, x: Array, which: Array) -> Array:
        (rises, lengths, matrix), seen = self._metric(x), self._seen
        numbers = seen.pieces.stretched(rises, which)
        numbers = numbers if matrix is None else numbers @ matrix
        return np.hstack([numbers, lengths[seen.levels[which]], seen.codes[which]])

    def add_gradient(
        self, x: Array, which: Array, X: Array, weights: Array, out: Array, host: Backend
    ) -> None:
        (rises, lengths, matrix), seen, d = self._metric(x), self._seen, self._d
        tiles = MixedTiles(X, d, self._profile, host, weights.dtype)
        total, in_rows = tiles.gradient(X, weights)
        in_rows = self.amplitude(x) * in_rows.astype(np.float64)
        in_numbers, in_lengths = in_rows[:, :d], in_rows[:, d : d + len(seen.categories)]
        if matrix is not None:
            out[self._mixing] += (seen.pieces.stretched(rises, which).T @ in_numbers).ravel()
            in_numbers = in_numbers @ matrix.T
        in_pieces = seen.pieces.pull_back(in_numbers, which) * rises
        in_levels = np.bincount(seen.levels[which].ravel(), in_lengths.ravel(), seen.n_levels)
        in_levels = in_levels * self._power * lengths
        in_columns = np.r_[in_pieces.sum(axis=1), np.bincount(seen.category_of_level, in_levels)]
        out[self._amplitude] += self.amplitude(x) * total
        out[self._scale] += in_columns.sum()
        in_columns *= seen.is_learnt
        out[self._columns] += in_columns
        out[self._pieces] += in_pieces.ravel()
        out[self._levels] += in_levels
        np.add.at(out, seen.relevances, in_columns)

    def as_map(self, x: Array) -> TermMap:
        (rises, lengths, matrix), seen = self._metric(x), self._seen
        widths = seen.pieces.widths
        stretch = ColumnMap(seen.pieces.knots, rises / np.where(widths > 0, widths, 1), matrix)
        origin = stretch(np.zeros((1, self._d)))[0]
        return TermMap(seen.numbers, stretch, origin, seen.categories, lengths, seen.starts)


class WideTerm(KernelTerm):
    """A Gaussian kernel on any number of columns, which costs only matrix products."""

    def __init__(
        self, table: EncodedTable, relevance: slice, priors: Priors, variance: float
    ) -> None:
        super().__init__(priors, 0.5 * variance)
        self._numbers = np.flatnonzero(table.n_codes == 0)
        self.kernel, self.width = RBF(1.0), len(self._numbers)
        self._values = table.values[:, self._numbers].astype(np.float32)
        self._factor = 0.5 / (np.sqrt(self._values.var(axis=0).sum()) or 1)
        self._relevances = relevance.start + table.sources[self._numbers]
        self._scale, self._columns = priors.add(1, _SCALE), priors.add(self.width, _COLUMN / 2)

    def _factors(self, x: Array) -> Array:
        return self._factor * np.exp(x[self._scale] + x[self._columns] + x[self._relevances])

    def rows(self, x: Array, which: Array) -> Array:
        return self._values[which] * self._factors(x)

    def add_gradient(
        self, x: Array, which: Array, X: Array, weights: Array, out: Array, host: Backend
    ) -> None:
        X, lower = X.astype(weights.dtype), np.tril(weights, -1)
        slopes = Slopes(X, "gaussian", weights.dtype)
        pulls = slopes.pulls(X, np.tril(weights) + lower.T)
        in_columns = self.amplitude(x) * (slopes.sums(pulls, X, X) * X).sum(axis=0)
        out[self._amplitude] += self.amplitude(x) * pulls.sum() / 2
        out[self._scale] += in_columns.sum()
        out[self._columns] += in_columns
        np.add.at(out, self._relevances, in_columns)

    def as_map(self, x: Array) -> TermMap:
        stretch = ColumnMap(np.empty((self.width, 0)), self._factors(x)[:, None])
        return TermMap(self._numbers, stretch, np.zeros(self.width), _NONE, np.empty(0), _NONE)


class GroupTerm(KernelTerm):
    """What the rows of a group share. Without it the other terms would learn to tell groups apart,
    which is of no use for a new one."""

    def __init__(self, groups: Array, priors: Priors, variance: float) -> None:
        super().__init__(priors, 0.2 * variance)
        self.kernel, self.width = Mixed("laplacian", 0), 2
        self._columns = self.columns_of(groups)

    @staticmethod
    def columns_of(groups: Array) -> Array:
        """Shape (n, 2). Their kernel is 1 within a group, and 0 between groups."""
        codes = np.unique(groups, return_inverse=True)[1]
        return np.column_stack([np.full(len(codes), 1e3), codes])

    def rows(self, x: Array, which: Array) -> Array:
        return self._columns[which]

    def add_gradient(
        self, x: Array, which: Array, X: Array, weights: Array, out: Array, host: Backend
    ) -> None:
        below = np.tril(X[:, 1:] == X[:, 1], -1)
        out[self._amplitude] += self.amplitude(x) * (weights[below].sum() + np.trace(weights) / 2)

    def as_map(self, x: Array) -> None:
        return None
