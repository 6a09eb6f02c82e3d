"""Targets with gaps, some of which are predicted by one process on the rows of them all."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._solvers.outputs import SeparatePosteriors
from eigenfit._solvers.posterior import Posterior, central_differences
from eigenfit._solvers.trend import Trend
from eigenfit._state import NOT_NEGATIVE, Floats, Integers, Part, Sizes, Stored, require


@dataclass
class Stacking(Stored):
    """How a row and the number of an output become a row of the joint process.

    After the columns come that number, and each output's own terms of the `trend`. The first
    output's constant is that of the joint trend. An output is ``origin + unit * joint function``.
    """

    trend: Trend
    origins: Annotated[Array, Floats("k")]
    units: Annotated[Array, Floats("k")]

    def rows(self, X: Any, output: int) -> Array:
        X = X.toarray() if sparse.issparse(X) else X
        terms = np.kron(np.arange(len(self.units)) == output, self.trend(X))
        return np.column_stack([X, np.full(len(X), output), terms[:, 1:]])

    def joint_trend(self, n_columns: int) -> Trend:
        n = max(len(self.units) * self.trend.n_terms - 1, 0)
        return Trend(self.trend.has_constant, n_columns + 1 + np.arange(n), np.zeros(n), np.ones(n))


class SharedOutput(NamedTuple):
    """One output of the joint process, with the methods of a posterior."""

    joint: Posterior
    stacking: Stacking
    number: int

    @property
    def kernel(self) -> Any:
        return self.joint.kernel

    @property
    def units(self) -> float:
        return float(self.stacking.units[self.number])

    def mean(self, X: Any, backend: Backend) -> Array:
        return self.in_units(self.joint.mean(self.stacking.rows(X, self.number), backend))

    def marginals(self, X: Any, backend: Backend) -> tuple[Array, Array]:
        mean, variance = self.joint.marginals(self.stacking.rows(X, self.number), backend)
        return self.in_units(mean), variance * self.units**2

    def covariance(self, X: Any, backend: Backend) -> Array:
        return self.joint.covariance(self.stacking.rows(X, self.number), backend)

    def gradient(self, X: Any, backend: Backend) -> Array:
        X = X.toarray() if sparse.issparse(X) else X
        spread = self.joint.centers[:, : X.shape[1]].std(axis=0)
        steps = 1e-5 * np.where(spread > 0, spread, 1)
        return central_differences(lambda rows: self.mean(rows, backend), X, steps)

    def in_units(self, mean: Array) -> Array:
        return self.stacking.origins[self.number] + self.units * mean


@dataclass
class StackedPosteriors(SeparatePosteriors):
    """The `parts` saw one target each. Those that are `shared` follow the `joint` one instead.

    The centres are all training rows.
    """

    shared: Annotated[Array, Integers(None), NOT_NEGATIVE]
    stacking: Stacking | None = None
    joint: Any = None

    def _dependent_parts(self, sizes: Sizes) -> Iterator[Part]:
        yield from super()._dependent_parts(sizes)
        if len(self.shared):
            require(self.stacking and isinstance(self.joint, Posterior), "joint")
            require(self.shared.max() < sizes["k"] and self.joint.ridges is not None, "shared")
            assert self.stacking is not None
            n_terms = self.stacking.joint_trend(0).columns.size
            yield "joint", self.joint, {"n_columns": sizes["n_columns"] + 1 + n_terms, "k": 1}

    @cached_property
    def functions(self) -> list[Any]:
        return [
            SharedOutput(self.joint, self.stacking, j)
            if self.stacking and j in self.shared
            else part
            for j, part in enumerate(self.parts)
        ]

    @property
    def dual_coef(self) -> None:
        return None

    @property
    def primal_coef(self) -> Array | None:
        return None if len(self.shared) else super().primal_coef

    def scaled(self, units: Array | float) -> Self:
        stacking = self.stacking and replace(
            self.stacking, origins=self.stacking.origins * units, units=self.stacking.units * units
        )
        return replace(super().scaled(units), stacking=stacking)

    def draw_errors(self, X: Any, n_samples: int, random: Any, backend: Backend) -> Array:
        """The shared outputs are drawn together, so that their draws move together too."""
        draws = np.empty((X.shape[0], len(self.parts), n_samples))
        for j in np.setdiff1d(range(len(self.parts)), self.shared):
            draws[:, [j]] = self.parts[j].draw_errors(X, n_samples, random, backend)
        if self.stacking and len(self.shared):
            rows = np.vstack([self.stacking.rows(X, j) for j in self.shared])
            joint = np.split(
                self.joint.draw_errors(rows, n_samples, random, backend), len(self.shared)
            )
            draws[:, self.shared] = np.hstack(joint) * self.stacking.units[self.shared, None]
        return draws
