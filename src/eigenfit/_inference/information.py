"""The covariance of a kernel's learnt parameters, from the information that the rows hold of them.

The Hessian of the evidence would take a gradient for each parameter. The average information
(Gilmour, Thompson and Cullis, 1995) has the same expectation, is never indefinite, and takes less
than one gradient in all. For ``a = P y`` its entries are ``(dKᵢ a)ᵀ P (dKⱼ a) / 2``.
"""

from copy import copy
from typing import Any

import numpy as np
from scipy import sparse

from eigenfit._backends import Backend
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._inference.evidence import Accuracy, Evidence, condition
from eigenfit._inference.learner import Learner
from eigenfit._inference.parameters import KernelParameters, Parameter
from eigenfit._inference.series_evidence import SeriesEvidence, SeriesRows
from eigenfit._solvers.nearest.vecchia import Neighborhoods, VecchiaEvidence
from eigenfit.kernels import Kernel
from eigenfit.kernels._base import Constant
from eigenfit.kernels._radial import Radial

# The information is a sum over targets and over neighbourhoods, so this many stand for all.
_MOST_TARGETS, _MOST_NEIGHBORHOODS = 3, 500
_MOST_SERIES_ROWS = 20_000
_STEP = 1e-3


def covariance(learner: Learner, backend: Backend) -> Array:
    """That of the learner's vector, in Laplace's approximation."""
    parameters, vector = learner.parameters, learner.descent.point
    assert isinstance(parameters, KernelParameters)
    if not len(vector):
        return np.empty((0, 0))
    process, rows = learner.process, learner.rows[learner.active]
    if isinstance(rows, Neighborhoods | SeriesRows):
        information = _of_conditionals(parameters, vector, rows, backend)
    else:
        if process.likelihood.is_gaussian:
            evidence = condition(process, rows, backend, None)
        else:
            sites = learner.sites_for(rows)
            evidence = Evidence(process, rows, backend, sites, Accuracy(most_sweeps=1))
        information = _average_information(parameters, vector, evidence, backend)
    values, axes = np.linalg.eigh(information)
    return axes / (1 + np.maximum(values, 0)) @ axes.T  # The prior adds the identity.


def _of_conditionals(
    parameters: KernelParameters, vector: Array, rows: Any, backend: Backend
) -> Array:
    """Fisher's information of each row's normal density, given its neighbours or earlier rows."""
    some = rows[: _MOST_SERIES_ROWS if isinstance(rows, SeriesRows) else _MOST_NEIGHBORHOODS]

    def evidence(point: Array) -> VecchiaEvidence | SeriesEvidence:
        process = parameters.process(point)
        if isinstance(some, SeriesRows):
            return SeriesEvidence(process, some)
        return VecchiaEvidence(process.kernel, process.trend, process.noise, some, backend)

    here, scores = evidence(vector), []
    for step in _STEP * np.eye(len(vector)):
        moved = evidence(vector + step)
        in_means = (moved.errors - here.errors) / np.sqrt(here.variances)[:, None]
        in_variances = np.log(moved.variances / here.variances) * np.sqrt(some.Y.shape[1] / 2)
        scores.append(np.append(in_means, in_variances) / _STEP)
    return np.inner(scores, scores) * len(rows) / len(some)


def _average_information(
    parameters: KernelParameters, vector: Array, evidence: Evidence, backend: Backend
) -> Array:
    coef, systems = evidence.fit.coef, evidence.systems
    information = np.zeros((len(vector), len(vector)))
    targets = range(0, coef.shape[1], -(-coef.shape[1] // _MOST_TARGETS))
    for target in targets:
        changes = _changes(parameters, vector, evidence, coef[:, target], backend)
        information += changes.T @ systems[target % len(systems)].solve(changes)[0] / 2
    information *= coef.shape[1] / len(targets)
    if not evidence.process.likelihood.is_gaussian:
        # The sites hide a dispersion. Each row tells about as much of it as of a normal variance.
        noise = parameters.places("noise")
        information[noise, noise] = parameters.widths[noise] ** 2 * len(coef) / 2
    return information


def _changes(
    parameters: KernelParameters, vector: Array, evidence: Evidence, coef: Array, backend: Backend
) -> Array:
    """``dKᵢ a`` (m, n_entries), where K has the noise and the effects of groups too."""
    parameters.move_to(vector)
    X, shifts, by_owner = evidence.rows.X, vector * parameters.widths, parameters.items_by_owner()
    changes = np.zeros((len(X), len(vector)))

    def add_block(block: slice) -> None:
        weights = np.broadcast_to(coef, (len(X[block]), len(X)))
        shares = parameters.kernel._shares(X[block], X, weights, lambda leaf: id(leaf) in by_owner)
        for leaf, left, right, leaf_weights, _ in shares:
            for item in by_owner[id(leaf)].values():
                arguments = shifts[item.entries], left, right, leaf_weights
                changes[block, item.entries] = _slopes_by_row(leaf, item, *arguments)

    backend.map(add_block, blocks(len(X), 128))
    process, effects = evidence.process, evidence.group_effects
    if process.likelihood.is_gaussian:
        of_noise = (process.learnt_noises(evidence.rows) * coef)[:, None]
        changes[:, parameters.places("noise")] = of_noise
        if process.outputs is not None and (item := by_owner.get(id(None), {}).get("noise_ratios")):
            changes[:, item.entries] = (
                of_noise * np.eye(process.outputs.max() + 1)[process.outputs[evidence.rows.ids]]
            )
    if effects:
        of_groups = effects.variance * effects.totals(coef[:, None])[effects.codes]
        changes[:, parameters.places("group_variance")] = of_groups
    return changes * parameters.widths


def _slopes_by_row(
    leaf: Kernel, item: Parameter, shifts: Array, X: Any, Z: Any, weights: Array
) -> Array:
    """The gradient (n, n_shifts) of each row's sum of ``weights * leaf(X, Z)``."""
    learnable = item.learnable
    if isinstance(leaf, Constant):
        return leaf.value * weights.sum(axis=1, keepdims=True)
    is_plain = isinstance(leaf, Radial) and type(leaf).gradient is Radial.gradient
    if is_plain and isinstance(leaf, Radial) and not (leaf._is_rotated or sparse.issparse(X)):
        slopes = leaf._slopes_by_row(X, Z, weights)
        return np.column_stack([slopes.sum(axis=1), slopes])[:, : len(shifts)]

    def sums(moved_shifts: Array) -> Array:
        setattr(moved := copy(leaf), learnable.name, learnable.value(moved_shifts))
        return np.einsum("ij,ij->i", weights, moved._matrix(X, Z))

    steps = np.diag(_STEP * np.minimum(learnable.widths, 1))
    return np.transpose([(sums(shifts + s) - sums(shifts - s)) / (2 * s.max()) for s in steps])
