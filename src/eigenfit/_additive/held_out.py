"""Predictions for training rows by a fit that did not see them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from eigenfit._additive.learning import TermLearner
from eigenfit._additive.rows import Chunk, RowsInMemory
from eigenfit._backends.base import blocks
from eigenfit._common import Array, sum_by_label
from eigenfit._data.splits import Folds
from eigenfit._solvers.validation import require_training_rows

_HELD_OUT_ROWS, _WORK = (4000, 20_000), 4e9
_HIGHEST_LEVERAGE = 0.995
_FEWEST_OUTER, _LEAST_OUTER_SHARE = 20, 0.25
_TESTED_SHARE, _MOST_WIDENINGS = 0.2, 4


def leave_one_out(
    learner: TermLearner, rows: RowsInMemory, copies: Array | None, seed: int
) -> tuple[Array, Array]:
    """Some rows' ids and latent values (n, k), after one Newton step that takes each row out.

    Rows with the same label in `copies` are taken out together, as if their columns were equal.
    """
    labels = np.arange(len(rows)) if copies is None else np.unique(copies, False, True)[1]
    most = np.clip(_WORK / len(learner.covariance.members) ** 2, *_HELD_OUT_ROWS)
    is_chosen = np.random.default_rng(seed).random(labels.max() + 1) < most / len(rows)
    ids = np.flatnonzero(is_chosen[labels] if is_chosen.any() else labels == 0)
    by_chunk = rows.take(ids).reduce(learner.design.layout.axes, partial(_linearized, learner))
    order, latent, slope, hessian, covariance, outside = map(
        np.concatenate, zip(*by_chunk, strict=True)
    )
    ids = ids[order]
    if copies is not None:
        of_rows = labels[ids]
        slope, hessian = (sum_by_label(of_rows, each)[of_rows] for each in (slope, hessian))
    identity = np.eye(latent.shape[1])
    leverages = covariance @ hessian
    leverages *= np.minimum(_HIGHEST_LEVERAGE / _largest_eigenvalue(leverages), 1)[:, None, None]
    latent -= np.linalg.solve(identity - leverages, covariance @ slope[..., None])[..., 0]
    return np.sort(ids), (latent - outside * slope)[np.argsort(ids)]


def _largest_eigenvalue(matrices: Array) -> Array:
    """Only a matrix with a large trace needs a closer look."""
    largest = np.maximum(np.trace(matrices, axis1=1, axis2=2), 1e-9)
    if matrices.shape[1] > 1 and (is_large := largest > _HIGHEST_LEVERAGE).any():
        largest[is_large] = np.abs(np.linalg.eigvals(matrices[is_large])).max(axis=1)
    return largest


def _linearized(learner: TermLearner, chunk: Chunk) -> list[tuple[Array, ...]]:
    """Each row's id, latent values, slope, curvature, and variance in and outside the core."""
    design, posterior, k = learner.design, learner.covariance, len(learner.coef)
    # A row's curvature must be the one that went into the covariance, or its leverage could pass 1.
    fitted, measured = (
        learner.model.at(chunk, design.layout, design.expand(coef))
        for coef in (learner.coef, learner.measured_at)
    )
    hessian = measured.curvature[..., None] * np.eye(k)
    if measured.shares is not None:
        hessian -= measured.shares[..., None] * measured.shares[:, None]
    core = learner.core_of(posterior.members)
    root, covariance = posterior.root.astype(core.dtype), np.empty(hessian.shape)
    for part in blocks(len(chunk.w), 1 + 2**21 // (k * len(root))):
        F = core.features(chunk.positions[:, part], core.dtype).T
        whitened = np.stack([F[:, output] @ root[:, output].T for output in core.outputs], axis=1)
        covariance[part] = np.einsum("nar,nbr->nab", whitened, whitened)
    cells = design.expand(posterior.outside_variances, squared=True)
    outside = design.layout.values(chunk.positions, cells).T
    return [(chunk.ids, fitted.latent, fitted.slope, hessian, covariance, outside)]


def _outer_shares(learner: TermLearner) -> Array:
    """Of each term's (k, n_terms) degrees of freedom, where many lie outside the core."""
    is_outside = learner.covariance.outside_variances > 0
    outer, whole = (learner.term_totals(learner.freedom * each) for each in (is_outside, 1))
    return np.where(outer > _FEWEST_OUTER, outer / np.maximum(whole, 1e-9), 0)


def one_split(learner: TermLearner, labels: Array | None, seed: int) -> Array | None:
    """Which rows to test, if too much lies outside the core to trust the evidence and leverages.

    Rows of one label stay together.
    """
    if _outer_shares(learner).max() < _LEAST_OUTER_SHARE:
        return None
    units = np.arange(learner.n_rows) if labels is None else labels
    share = min(_TESTED_SHARE, _HELD_OUT_ROWS[0] / len(units))
    is_test = np.random.default_rng(seed).random(units.max() + 1)[units] < share
    return is_test if 0 < is_test.sum() < len(units) / 2 else None


def widen_outer_terms(learner: TermLearner, rows: RowsInMemory, is_test: Array) -> None:
    """Raise the variances of terms that lie outside the core, while the tested rows gain.

    There the evidence takes each coefficient for independent, which makes it shrink too much.
    """
    shares = _outer_shares(learner)
    train, test = (rows.take(np.flatnonzero(side)) for side in (~is_test, is_test))
    trial, judge = learner.on_rows(train, len(train)), learner.on_rows(test, len(test))
    step = np.log(3) * np.sqrt(shares).repeat([len(term.kinds) for term in learner.terms], axis=1)
    best = -np.inf
    for _ in range(_MOST_WIDENINGS):
        trial.solve(25, 0.5)
        if (score := judge.sums_at(trial.coef).log_density) < best:
            break
        best, learner.log_variances = score, trial.log_variances
        trial.log_variances = trial.log_variances + step


def by_folds(
    rows: RowsInMemory, folds: Folds, fit: Callable[[RowsInMemory], TermLearner]
) -> tuple[Array, Array]:
    """The ids and latent values of the tested rows."""
    all_ids = np.arange(len(rows))
    latent = np.full(rows.Y.shape, np.nan)
    for split in folds.splits:
        counts = split.train_counts(all_ids)
        train, test = np.flatnonzero(counts), np.flatnonzero(split.test_counts(all_ids))
        require_training_rows(len(train))
        fold = fit(rows.take(train, counts[train]))
        layout = fold.design.layout
        values = partial(_values, layout.values, fold.design.expand(fold.coef))
        for ids, of_chunk in rows.take(test).reduce(layout.axes, values):
            latent[test[ids]] = of_chunk
    tested = np.flatnonzero(~np.isnan(latent[:, 0]))
    return tested, latent[tested]


def _values(values: Callable, cells: Array, chunk: Chunk) -> list[tuple[Array, Array]]:
    return [(chunk.ids, values(chunk.positions, cells).T)]
