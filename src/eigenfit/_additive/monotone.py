"""Keeping the function monotone in some columns, at every value of all the others.

A pair's knots are among its columns' own. So between two neighbouring knots the function is linear
in a column, and its least rise is the column's own plus each pair's least. Those rises are linear
in the coefficients once it is known where each pair has its least, which gives cutting planes.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.optimize import nnls

from eigenfit._additive.axes import Axis, onto
from eigenfit._additive.learning import TermLearner
from eigenfit._common import Array
from eigenfit._inference.backtracking import backtrack

_MOST_STEPS, _MOST_ROUNDS, _MOST_WORK = 8, 30, 2e9
_LEAST_RISE = 0.05  # of the log posterior, for a further step
_TOLERATED = 0.01  # of a rise's deviation; `repair` sees to the rest
#: Rounding in a sum of tables must not outweigh the rise.
_MARGIN = 1e-9


class Constraint(NamedTuple):
    """For one column: its sign, its own term, and each of its pairs with its side in that."""

    sign: int
    main: int
    pairs: list[tuple[int, int]]

    def rises(self, terms: Sequence[Sequence[Axis]], tables: Sequence[Array]) -> Iterator[Array]:
        """Signed (n_segments, n_other_cells), for each of its terms. Tables have two axes."""
        axis = terms[self.main][0]
        for term, side in [(self.main, 0), *self.pairs]:
            table = onto(axis, tables[term].T if side else tables[term], terms[term][side])
            yield self.sign * np.diff(table[: axis.n_ordered], axis=0)


def constraints_of(terms: Sequence[Sequence[Axis]], signs: Mapping[int, int]) -> list[Constraint]:
    """From each term's axes, and the sign of each raw column that has one."""
    paired = [
        (t, s, axis.name) for t, axes in enumerate(terms) for s, axis in enumerate(axes) if axes[1:]
    ]
    return [
        Constraint(
            signs[axes[0].source], t, [(p, s) for p, s, name in paired if name == axes[0].name]
        )
        for t, axes in enumerate(terms)
        if len(axes) == 1 and axes[0].source in signs and axes[0].n_ordered > 1
    ]


def constrain(
    learner: TermLearner, signs: Mapping[int, int], most_steps: int = _MOST_STEPS
) -> None:
    """Move from the learner's solution to the most probable monotone one, by projected steps."""
    constraints = constraints_of([term.axes for term in learner.terms], signs)
    if not constraints:
        return
    loss, planes = partial(learner.loss, learner.variances), _Planes(learner, constraints)
    coef = planes.project(learner.coef)
    if coef is learner.coef:
        return
    value, gradient = loss(coef)
    for _ in range(most_steps):
        if planes.work > _MOST_WORK:
            break
        move = planes.project(coef - learner.covariance.times(gradient)) - coef
        if -np.vdot(gradient, move) < _LEAST_RISE:
            break
        if (step := backtrack(loss, coef, value, gradient, move)) is None:
            break
        coef, value, gradient = coef + step.move, step.value, step.gradient
    learner.coef = coef


class _Planes:
    """The cutting planes that bind, each with the move that the posterior's covariance makes of it.

    Where the rows contradict a constraint, very many bind. So the `work` is limited.
    """

    def __init__(self, learner: TermLearner, constraints: list[Constraint]) -> None:
        self._learner, self._constraints, self.work = learner, constraints, 0.0
        self._normals = self._moves = np.empty((0, learner.coef.size))

    def project(self, start: Array) -> Array:
        """The nearest monotone coefficients, in the posterior's metric."""
        learner, coef = self._learner, self._within_planes(start)
        for _ in range(_MOST_ROUNDS):
            normals = np.array(list(_violated(learner, self._constraints, coef)))
            if not len(normals) or self.work > _MOST_WORK:
                break
            moves = learner.covariance.times(normals).reshape(len(normals), -1)
            normals = normals.reshape(moves.shape)
            scales = (np.einsum("ij,ij->i", normals, moves)[:, None] + 1e-300) ** -0.5
            is_clear = scales[:, 0] * (normals @ coef.ravel()) < -_TOLERATED
            if not is_clear.any():
                break
            self._normals = np.vstack([self._normals, (scales * normals)[is_clear]])
            self._moves = np.vstack([self._moves, (scales * moves)[is_clear]])
            coef = self._within_planes(start)
        return coef

    def _within_planes(self, start: Array) -> Array:
        """By the dual problem, which is one of non-negative least squares."""
        if not (count := len(self._normals)):
            return start
        self.work += count**2 * (count + start.size / 20)
        factor = linalg.cholesky(self._normals @ self._moves.T + 1e-8 * np.eye(count))
        shortfalls = linalg.solve_triangular(factor, -self._normals @ start.ravel(), trans="T")
        multipliers = nnls(factor, shortfalls, maxiter=100 * count)[0]
        move = multipliers @ self._moves
        self._normals, self._moves = self._normals[multipliers > 0], self._moves[multipliers > 0]
        return start + move.reshape(start.shape)


def _violated(learner: TermLearner, constraints: list[Constraint], coef: Array) -> Iterator[Array]:
    """The gradient (k, n_coefficients) of each least rise that is negative."""
    design, axes = learner.design, [term.axes for term in learner.terms]
    all_tables = design.layout.split(design.expand(coef))
    for output in range(len(coef)):
        tables = [table[output] for table in all_tables]
        for constraint in constraints:
            rises, axis = list(constraint.rises(axes, tables)), axes[constraint.main][0]
            segments = np.flatnonzero(sum(each.min(axis=1) for each in rises) < -1e-12)
            normals = np.zeros((len(segments), *coef.shape))
            for (term, side), rise in zip(
                [(constraint.main, 0), *constraint.pairs], rises, strict=True
            ):
                bases: Any = [*learner.terms[term].bases, np.ones((1, 1))]
                steps = np.diff(onto(axis, bases[side], axes[term][side]), axis=0)[segments]
                others = bases[1 - side][rise[segments].argmin(axis=1)]
                first, second = (others, steps) if side else (steps, others)
                products = constraint.sign * first[:, :, None] * second[:, None]
                span = slice(design.starts[term], design.ends[term])
                normals[:, output, span] = products.reshape(len(segments), span.stop - span.start)
            yield from normals


def repair(terms: Sequence[Sequence[Axis]], tables: list[Array], signs: Mapping[int, int]) -> None:
    """Raise the columns' own tables (k, height, width) in place, until no rise is negative."""
    for constraint in constraints_of(terms, signs):
        for output, effects in enumerate(tables[constraint.main][:, :, 0]):
            of_output = [table[output] for table in tables]
            rises, *of_pairs = constraint.rises(terms, of_output)
            needed = -sum((each.min(axis=1) for each in of_pairs), np.zeros(len(rises)))
            size = max(np.abs(of_output[term]).max() for term, _ in [(0, 0), *constraint.pairs])
            needed = np.maximum(needed, 0) + _MARGIN * size * bool(of_pairs)
            steps = constraint.sign * np.maximum(rises[:, 0], needed)
            effects[: len(steps) + 1] = np.cumsum(np.append(effects[0], steps))
