"""A member's process as a function of its parameters, and learning those by its recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from eigenfit._auto.maps import TableMap
from eigenfit._auto.recipe import Recipe
from eigenfit._auto.terms import GroupTerm, KernelTerm, Priors, Selection, StretchedTerm, WideTerm
from eigenfit._backends import Backend, CpuBackend
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._inference.blocks import BLOCK_ACCURACY, BlockSteps
from eigenfit._inference.learner import Learner, Parameterization
from eigenfit._inference.process import Process
from eigenfit._solvers.trend import Trend
from eigenfit._tabular.scalings import Scaling
from eigenfit._tabular.table import EncodedTable
from eigenfit.kernels import Kernel

#: The least noise that a member resolves, as a share of its kernel's diagonal.
SMALLEST_NOISE = 10 * BLOCK_ACCURACY.jitter

# The priors' deviations of the log noise, and of the log relevance that all terms give a column.
_NOISE, _RELEVANCE = 4.0, 0.5
_LEVEL = Trend.constant(precision=0.1)
_LEAST_PRECISION = 0.002
_SCREENED_ROWS = 4000
_LITTLE_NOISE = 1.5  # times the first guess
_LOW_PRECISION = 0.5
_FALLING_NOISE = 0.7  # A round of further steps must lower the noise so far to earn another.
_REFINING_STEPS, _RESUMED_STEPS = 4, 6


@dataclass(frozen=True)
class LearnedKernel:
    """A process on a map of the encoded columns, for targets that are scaled.

    `group_term` is the kernel and the amplitude of the groups' effects, which predictions leave
    out. It reads the columns of `GroupTerm`, after those of the map.
    """

    columns: TableMap
    terms: tuple[Kernel, ...]
    amplitudes: Array
    scaling: Scaling
    noise: float
    group_term: tuple[Kernel, float] | None = None

    def with_group_term(self) -> "LearnedKernel":
        assert self.group_term is not None
        term, amplitude = self.group_term
        return replace(
            self, terms=(*self.terms, term), amplitudes=np.append(self.amplitudes, amplitude)
        )

    @property
    def amplitude(self) -> float:
        """The latent function's variance."""
        return float(self.amplitudes.sum())

    @property
    def process(self) -> Process:
        return _process(self.terms, self.amplitudes, self.scaling, self.noise)

    @property
    def correlation(self) -> Kernel:
        """The kernel, scaled to a diagonal of 1."""
        return _weighted_sum(self.terms, self.amplitudes / self.amplitude)


class TableParameters(Parameterization):
    """Those of a sum of terms, each a kernel on a learnt map of the table's rows.

    The learner's rows have no columns. Their ids are their positions in the table.

    Parameters
    ----------
    screened : Rows
        Those whose targets choose among the columns of a wide table.
    groups : ndarray or None
        Of the table's rows.
    """

    def __init__(
        self,
        recipe: Recipe,
        table: EncodedTable,
        scaling: Scaling,
        screened: Rows,
        groups: Array | None,
        backend: Backend,
    ) -> None:
        self._host = backend if isinstance(backend, CpuBackend) else CpuBackend(backend.n_jobs)
        self._table, self._scaling, priors = table, scaling, Priors()
        self._noise = priors.add(1, _NOISE).start
        relevance = priors.add(table.sources.max() + 1, _RELEVANCE)
        columns, is_useful = table.screen(screened.ids, screened.Y, screened.w, recipe.most_columns)
        #: Whether the targets have chosen the columns, so that other weights may choose others.
        self.is_screened = len(columns) < len(table.sources)
        seen, variance = Selection(table, columns, relevance, scaling.has_classes), scaling.variance
        self._terms: list[KernelTerm] = [
            StretchedTerm(s, seen, priors, variance) for s in recipe.shapes
        ]
        n_numbers = np.count_nonzero(table.n_codes[: table.n_encoded] == 0)
        if n_numbers > np.count_nonzero(seen.numbers < table.n_encoded):
            self._terms.append(WideTerm(table, relevance, priors, variance))
        if groups is not None:
            self._terms.append(GroupTerm(groups, priors, variance))
        stops = np.cumsum([0] + [term.width for term in self._terms]).tolist()
        self._places = list(map(slice, stops[:-1], stops[1:]))
        self.widths = priors.deviations
        #: Columns that were screened as useful start with a higher relevance.
        self.start = np.zeros(len(self.widths))
        useful = relevance.start + table.sources[columns[is_useful]]
        self.start[useful] = (1 - is_useful.mean()) / _RELEVANCE

    def process(self, vector: Array) -> Process:
        return _process(*self._kernels(vector), self._scaling, self.noise(vector))

    def noise(self, vector: Array) -> float:
        return float(self._scaling.noise * np.exp(_NOISE * vector[self._noise]))

    def _kernels(self, vector: Array) -> tuple[tuple[Kernel, ...], Array]:
        """Each term's kernel on its own columns, and the terms' amplitudes."""
        pairs, x = zip(self._terms, self._places, strict=True), vector * self.widths
        amplitudes = np.array([term.amplitude(x) for term in self._terms])
        return tuple(term.kernel.on(place) for term, place in pairs), amplitudes

    def transform(self, vector: Array, rows: Rows) -> Rows:
        x = vector * self.widths
        return replace(rows, X=np.hstack([term.rows(x, rows.ids) for term in self._terms]))

    def gradient(self, vector: Array, evidence: Any) -> Array:
        x, rows, gradient = vector * self.widths, evidence.rows, np.zeros(len(vector))
        gradient[self._noise] = evidence.noise_gradient() if self._scaling.noise else 0.0
        weights = evidence.gradient_matrix()

        def of_term(j: int) -> Array:
            out, X = np.zeros(len(vector)), rows.X[:, self._places[j]]
            self._terms[j].add_gradient(x, rows.ids, X, weights, out, self._host)
            return out

        gradient += np.sum(self._host.map(of_term, range(len(self._terms))), axis=0)
        return gradient * self.widths

    def learned_kernel(self, vector: Array) -> LearnedKernel:
        maps = [each for term in self._terms if (each := term.as_map(vector * self.widths))]
        kernels, amplitudes = self._kernels(vector)
        group_term = (kernels[-1], float(amplitudes[-1])) if len(kernels) > len(maps) else None
        kernels, amplitudes = kernels[: len(maps)], amplitudes[: len(maps)]
        scaling, noise = self._scaling.simplified(self.noise(vector))
        noise = max(noise, SMALLEST_NOISE * np.sum(amplitudes))
        columns = TableMap(self._table.contrasts, maps)
        return LearnedKernel(
            columns, tuple(kernels), np.array(amplitudes), scaling, noise, group_term
        )


class MemberLearner:
    """Takes the steps of one recipe.

    Parameters
    ----------
    rows : Rows
        The targets and weights of the table's rows.
    active : ndarray of int
        The rows whose targets may be used, in random order.
    """

    def __init__(
        self,
        recipe: Recipe,
        table: EncodedTable,
        scaling: Scaling,
        rows: Rows,
        groups: Array | None,
        active: Array,
        seed: list[int],
        backend: Backend,
    ) -> None:
        self._recipe, self._scaling, self._random = recipe, scaling, np.random.default_rng(seed)
        self._stage = recipe.stages[-1]  # the last that has run
        rows = Rows(
            np.empty((len(rows), 0)), *scaling.standardise(rows.Y, rows.w), np.arange(len(rows))
        )
        self._parameters = TableParameters(
            recipe, table, scaling, rows[active[:_SCREENED_ROWS]], groups, backend
        )
        self._learner = Learner(self._parameters, rows, active, backend, scaling.level)
        self._learner.descent = replace(self._learner.descent, point=self._parameters.start)

    @property
    def kernel(self) -> LearnedKernel:
        """With the present parameters."""
        return self._parameters.learned_kernel(self._learner.descent.point)

    @property
    def point(self) -> Array:
        return self._learner.descent.point

    def learn(self, start: Array | None = None) -> None:
        """With `start`, go on briefly from what was learnt under slightly different weights."""
        recipe, learner, parameters = self._recipe, self._learner, self._parameters
        if start is not None and start.shape == self.point.shape and not parameters.is_screened:
            learner.descent = replace(learner.descent, point=start)
            stage = recipe.further if recipe.further and self._has_little_noise else self._stage
            self._descend([stage._replace(n_steps=min(stage.n_steps, _RESUMED_STEPS))], pace=0.6)
            return
        self._descend(recipe.stages)
        # With little noise the best parameters lie further out, and steps cannot overfit.
        if recipe.further and self._has_little_noise:
            for _ in range(recipe.most_rounds):
                noise = learner.process.noise
                self._descend([recipe.further], pace=0.8)
                if not 0 < learner.process.noise < _FALLING_NOISE * noise:
                    break

    def _descend(self, stages: Sequence[BlockSteps], pace: float = 1.0) -> None:
        self._learner.descend_on_blocks(stages, self._recipe.rate, self._random, pace)
        self._stage = stages[-1]

    @property
    def _has_little_noise(self) -> bool:
        if self._scaling.has_classes:
            return self._learner.relative_precision() < _LOW_PRECISION
        return self._learner.process.noise < _LITTLE_NOISE * self._scaling.noise

    def refine(self, active: Array, points: list[Array]) -> LearnedKernel:
        """Go on briefly with other rows, from the mean of what was learnt on parts of them."""
        if not self._parameters.is_screened:
            self._learner.descent = replace(self._learner.descent, point=np.mean(points, axis=0))
        self._learner.use_rows(active)
        self._descend([self._stage._replace(n_steps=_REFINING_STEPS)], pace=0.5)
        return self.kernel


def _process(
    terms: tuple[Kernel, ...], amplitudes: Array, scaling: Scaling, noise: float
) -> Process:
    kernel = _weighted_sum(terms, amplitudes)
    return Process(
        kernel, _LEVEL, scaling.likelihood, noise, _LEAST_PRECISION, scaling.longest_fall
    )


def _weighted_sum(kernels: tuple[Kernel, ...], amplitudes: Array) -> Kernel:
    terms: list[Kernel] = [k * float(a) for k, a in zip(kernels, amplitudes, strict=True)]
    return reduce(add, terms)
