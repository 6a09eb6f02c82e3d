"""A fitted additive function: an intercept and tables of effects, on the scale of a link."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from eigenfit._additive.axes import Axis, Layout, LevelAxis, NumberAxis, locate_rows
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._estimators.predictor import Function, Hardware, Lowest
from eigenfit._explain.shapley import QuickScores
from eigenfit._inference.likelihoods.log_link import exp
from eigenfit._state import NOT_NEGATIVE, Floats, Sizes, Stored, Where, require

_BLOCK_ROWS = 4096


@dataclass(eq=False)
class Term(Stored):
    """The effect of one column or of a pair. A column's tables have a width of 1.

    Attributes
    ----------
    effects : ndarray of shape (k, height, width)
        Zeros if the term was dropped.
    rows : ndarray of shape (height, width)
        The training rows. One between two knots is divided among them.
    is_shareable : ndarray of shape (height, width)
        Whether enough sources lie at each cell. See `_data/disclosure.py`.
    """

    axes: Annotated[list[NumberAxis | LevelAxis], Where(lambda axes: len(axes) in (1, 2))]
    effects: Annotated[Array, Floats("k", "height", "table_width")]
    rows: Annotated[Array, Floats("height", "table_width"), NOT_NEGATIVE]
    is_shareable: Array

    def _check_state(self, sizes: Sizes) -> None:
        shape = (*(axis.size for axis in self.axes), 1)[:2]
        require(self.rows.shape == self.is_shareable.shape == shape, "rows")

    @property
    def name(self) -> str | tuple[str, ...]:
        names = tuple(axis.name for axis in self.axes)
        return names if names[1:] else names[0]

    @property
    def size(self) -> float:
        """About the root mean square of the effect over the training rows."""
        return float(np.sqrt((self.rows * self.effects**2).sum() / (self.rows.sum() or 1)))


@dataclass(eq=False)
class AdditiveFunction(Function):
    """`signs` has 1 or -1 for the position of each raw column in which it is monotone."""

    terms: list[Term]
    intercept: Annotated[Array, Floats("k")]
    has_log_link: bool
    lowest: Lowest
    signs: dict[int, int]

    @cached_property
    def kept(self) -> list[Term]:
        """The terms that were not dropped."""
        return [term for term in self.terms if term.effects.any()]

    @cached_property
    def _tables(self) -> tuple[Layout, Array]:
        k, shared = len(self.intercept), SharedAxes()
        cells = [np.empty((k, 0)), *(term.effects.reshape(k, -1) for term in self.kept)]
        layout = Layout(tuple(map(shared, term.axes)) for term in self.kept)
        return layout, np.hstack(cells, dtype=np.float64)

    def link(self, Z: Array) -> Array:
        """The sum (n, k) of the intercept and the effects."""
        layout, cells = self._tables
        return layout.values(locate_rows(layout.axes, Z), cells).T + self.intercept

    def scores(self, link: Any) -> Any:
        """An exported graph runs this too."""
        return exp(link) if self.has_log_link else self.clipped(link)

    def __call__(self, Z: Array, hardware: Hardware) -> Array:
        if len(Z) <= 2 * _BLOCK_ROWS:
            return self.scores(self.link(Z))
        parts = [Z[part] for part in blocks(len(Z), _BLOCK_ROWS)]
        backend = Hardware("cpu", hardware.n_jobs).backend()
        return self.scores(np.concatenate(backend.map(self.link, parts)))

    def quick(self) -> QuickScores:
        return QuickScores(lambda Z, *_: self(Z, Hardware("cpu", 1)), 1 + len(self.kept))

    def reasons(self, Z: Array, n_columns: int) -> Array:
        """Each raw column's contribution (n, k, n_columns + 1) to the scores, with the base last.

        On the link's scale a column has its own effects and half of each of its pairs', which are
        its Shapley values. The scores are reached along the straight line from the intercept, as in
        Aumann and Shapley's value, so every contribution of a row gets the same factor.
        """
        (layout, cells), base = self._tables, self.scores(self.intercept)
        positions = locate_rows(layout.axes, Z)
        reasons = np.zeros((n_columns + 1, len(base), len(Z)))
        for j, term in enumerate(self.kept):
            values = layout.values(positions, cells, slice(j, j + 1))
            for axis in term.axes:
                reasons[axis.source] += values / len(term.axes)
        reasons = reasons.T
        moved = reasons.sum(axis=2)
        if self.has_log_link:
            is_still = moved == 0
            growth = np.expm1(np.minimum(moved, 300)) / np.where(is_still, 1, moved)
            reasons *= (base * np.where(is_still, 1, growth))[..., None]
        elif self.lowest is not None:
            is_cut = np.minimum(self.intercept + moved, self.intercept) < self.lowest
            change = self.scores(self.intercept + moved) - base
            reasons *= np.where(is_cut, change / np.where(moved == 0, 1, moved), 1)[..., None]
        reasons[..., -1] = base
        return reasons


class SharedAxes:
    """Gives one object for all equal axes, of which a model file holds copies."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], Axis] = {}

    def __call__(self, axis: Axis) -> Axis:
        cells = axis.knots if isinstance(axis, NumberAxis) else axis.positions
        return self._known.setdefault((axis.name, hash((axis.size, cells.tobytes()))), axis)
