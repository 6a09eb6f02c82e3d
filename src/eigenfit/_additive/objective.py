"""The log likelihood of the tables, with its gradient and curvature, as sums over chunks.

A group's random effect is set to its most probable value within each chunk. So it needs no
coefficient, and the sums are those of the likelihood with the groups profiled out.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from eigenfit._additive.axes import Layout
from eigenfit._additive.design import BasisFunctions
from eigenfit._additive.rows import Chunk
from eigenfit._backends import lapack
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._inference.likelihoods import Likelihood, Softmax
from eigenfit._inference.likelihoods.modes import find_modes

_MOST_GROUP_STEPS = 50
GRAM_ROWS = 1024  # at a time, whose features stay in the cache


class Linearization(NamedTuple):
    """The likelihood near some latent values. All but the log density are of shape (n, k).

    With `shares`, the negated Hessian of a row is ``diag(curvature) - shares sharesᵀ``.
    """

    latent: Array  # without the groups' effects
    log_density: float
    slope: Array
    curvature: Array
    shares: Array | None
    group_effects: Array | None  # (n_groups, k)

    @property
    def diagonal(self) -> Array:
        return self.curvature if self.shares is None else self.curvature - self.shares**2


@dataclass(frozen=True)
class RowModel:
    """How targets depend on the tables. `noise` and `group_variance` have the shape (k,)."""

    likelihood: Likelihood
    noise: Array
    group_variance: Array

    def at(self, chunk: Chunk, layout: Layout, cells: Array) -> Linearization:
        latent = np.ascontiguousarray(layout.values(chunk.positions, cells).T)
        strength = chunk.w / (self.noise if self.likelihood.has_noise else self.noise[0])
        F, effects, penalty = latent, None, 0.0
        if chunk.groups is not None:
            effects = self._group_effects(chunk, latent, strength)
            F, penalty = (
                latent + effects[chunk.groups],
                (effects**2 / self.group_variance).sum() / 2,
            )
        log_density = float(self.likelihood.log_density(F, chunk.Y, strength).sum() - penalty)
        if not isinstance(self.likelihood, Softmax):
            slope, curvature = self.likelihood.slopes(F, chunk.Y, strength)
            return Linearization(latent, log_density, slope, curvature + 0 * F, None, effects)
        p = softmax(F, axis=1)
        slope = strength * ((chunk.Y > 0) - p)
        if effects is not None:  # Groups are profiled out one class at a time.
            return Linearization(latent, log_density, slope, strength * p * (1 - p), None, effects)
        return Linearization(latent, log_density, slope, strength * p, np.sqrt(strength) * p, None)

    def _group_effects(self, chunk: Chunk, latent: Array, strength: Array) -> Array:
        """The most probable ones (n_groups, k), given the tables' `latent` values."""
        assert chunk.groups is not None

        def derivatives(effects: Array) -> tuple[Array, Array]:
            slopes = self.likelihood.slopes(latent + effects[chunk.groups], chunk.Y, strength)
            slope, curvature = (group_totals(chunk, each) for each in slopes)
            return slope - effects / self.group_variance, self.precision(curvature)

        start = np.zeros((chunk.groups[-1] + 1, latent.shape[1]))
        if self.likelihood.is_gaussian:  # One Newton step is exact.
            return np.divide(*derivatives(start))
        return find_modes(derivatives, start, 1.0, 1e-5, _MOST_GROUP_STEPS)[0]

    def precision(self, group_curvature: Array) -> Array:
        """That of each group's effect, given the tables."""
        return group_curvature + 1 / self.group_variance


def group_totals(chunk: Chunk, values: Array) -> Array:
    assert chunk.groups is not None
    return np.add.reduceat(values, np.flatnonzero(np.diff(chunk.groups, prepend=-1)))


class Sums(NamedTuple):
    """The log likelihood, its gradient in the cells, and sums (k,) that show the noise.

    The last two are the squares of the groups' effects and their degrees of freedom.
    """

    n_rows: int
    log_density: float
    gradient: Array
    squared_slopes: Array
    curvature: Array
    squared_curvature: Array
    squared_effects: Array
    group_freedom: Array


def sums(model: RowModel, layout: Layout, cells: Array, chunk: Chunk) -> Sums:
    at_rows = model.at(chunk, layout, cells)
    squares = freedom = np.zeros(len(cells))
    if at_rows.group_effects is not None:
        curvature = group_totals(chunk, at_rows.curvature)
        squares = (at_rows.group_effects**2).sum(axis=0)
        freedom = (curvature / model.precision(curvature)).sum(axis=0)
    return Sums(
        n_rows=len(chunk.w),
        log_density=at_rows.log_density,
        gradient=layout.totals(chunk.positions, at_rows.slope.T),
        squared_slopes=(at_rows.slope**2).sum(axis=0),
        curvature=at_rows.curvature.sum(axis=0),
        squared_curvature=(at_rows.curvature**2).sum(axis=0),
        squared_effects=squares,
        group_freedom=freedom,
    )


def cell_curvatures(model: RowModel, layout: Layout, cells: Array, chunk: Chunk) -> Array:
    """Each cell's share (k, size) of the rows' curvatures."""
    return layout.totals(chunk.positions, model.at(chunk, layout, cells).diagonal.T)


def row_counts(layout: Layout, chunk: Chunk) -> Array:
    """Each cell's share (2, size) of the rows, and of their weights."""
    return layout.totals(chunk.positions, np.vstack([np.ones(len(chunk.w)), chunk.w.T]))


@dataclass(frozen=True)
class Core:
    """The coefficients whose joint curvature is kept.

    `members` are their flat positions, in increasing order, among all coefficients (k, size).
    `outputs` has the slice of them that belongs to each latent function.
    """

    members: Array
    outputs: list[slice]
    features: BasisFunctions
    dtype: Any


def gram(
    model: RowModel, layout: Layout, cells: Array, core: Core, chunk: Chunk
) -> tuple[Array, Array, Array | None]:
    """`cell_curvatures`, and two matrices of the core, of which only the lower triangles count.

    One is the negated Hessian. The other, for groups, says how much of their effects the core could
    take over: the sum of the outer products of each effect's derivatives in the coefficients.
    """
    at_rows, size, real = model.at(chunk, layout, cells), len(core.members), core.dtype
    hessian, coupling = np.zeros((size, size), real), np.zeros((size, size), real)
    roots, groups = np.sqrt(np.maximum(at_rows.curvature, 1e-20)).T.astype(real), chunk.groups
    by_group = None if groups is None else np.zeros((groups[-1] + 1, size))
    for part in blocks(len(chunk.w), GRAM_ROWS):
        F = core.features(chunk.positions[:, part], real)
        for output, root in zip(core.outputs, roots[:, part], strict=True):
            F[output] *= root
            hessian[output, output] += F[output] @ F[output].T
        if at_rows.shares is not None:
            shares = np.maximum(at_rows.shares[part].T, 1e-20) / roots[:, part]
            for output, share in zip(core.outputs, shares.astype(real), strict=True):
                F[output] *= share
            coupling += F @ F.T
        elif groups is not None and by_group is not None:
            first, local = groups[part.start], groups[part] - groups[part.start]
            for output, root in zip(core.outputs, roots[:, part], strict=True):
                members = sparse.csr_matrix((root, (local, np.arange(len(local)))))
                by_group[first : first + local[-1] + 1, output] += members @ F[output].T
    diagonal, whole = layout.totals(chunk.positions, at_rows.diagonal.T), hessian.astype(np.float64)
    if by_group is None:
        return diagonal, whole if at_rows.shares is None else whole - coupling, None
    overlap = np.zeros((size, size))
    precisions = model.precision(group_totals(chunk, at_rows.curvature))
    for output, precision in zip(core.outputs, precisions.T, strict=True):
        scaled = by_group[:, output] / np.sqrt(precision)[:, None]
        whole[output, output] -= scaled.T @ scaled
        lapack.add_gram(overlap[output, output], scaled / np.sqrt(precision)[:, None])
    return diagonal, whole, overlap
