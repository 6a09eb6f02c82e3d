"""Ranking pairs of columns by the evidence for them in the slopes of the present fit."""

from functools import partial
from typing import NamedTuple

import numpy as np

from eigenfit._additive.axes import Layout
from eigenfit._additive.design import BasisFunctions, Design, TermBases
from eigenfit._additive.learning import TermLearner
from eigenfit._additive.objective import GRAM_ROWS, RowModel
from eigenfit._additive.priors import AxisBasis, pair_spectra
from eigenfit._additive.rows import Chunk
from eigenfit._backends.base import blocks
from eigenfit._common import Array

_SCREENED_FUNCTIONS = 6
_LEAST_START = 15.0  # A pair that starts much weaker would stay so.
_TRIED_STRENGTHS = 3.0 ** np.arange(-1, 8)


class Candidate(NamedTuple):
    """Positions among the screened bases, and the best log variance for each function (k,)."""

    first: int
    second: int
    gain: float
    log_variances: Array


def rank_pairs(learner: TermLearner, bases: list[AxisBasis]) -> list[Candidate]:
    """All pairs of these bases, by decreasing gain in log evidence.

    Only each basis's smoothest functions count, and their products are taken for independent.
    """
    bases, q = [basis.leading(_SCREENED_FUNCTIONS) for basis in bases], _SCREENED_FUNCTIONS
    padded = [np.pad(b.functions, ((0, 0), (0, q - len(b.frequencies)))) for b in bases]
    screened = [TermBases((b.axis,), (f,)) for b, f in zip(bases, padded, strict=True)]
    # The fit's own terms come first, so that the positions serve its layout too.
    design, known = Design([*learner.terms, *screened]), learner.design
    features = design.features(np.arange(known.size, design.size))
    arguments = learner.model, known.layout, known.expand(learner.coef), features
    sums = learner.rows.reduce(design.layout.axes, partial(_products, *arguments))

    first, second = np.triu_indices(len(bases), 1)
    scores, variances = (
        each.reshape(-1, len(bases), q, len(bases), q)[:, first, :, second].reshape(
            len(first), -1, q * q
        )
        for each in sums
    )
    frequencies, sizes = np.ones((len(bases), q)), np.zeros((len(bases), q))
    for j, basis in enumerate(bases):
        frequencies[j, : len(basis.frequencies)] = basis.frequencies
        sizes[j, : len(basis.frequencies)] = basis.variances
    sides = [(frequencies[side], sizes[side]) for side in (first, second)]
    gains, best = np.zeros(scores.shape[:2]), np.full(scores.shape[:2], np.nan)
    for spectrum in pair_spectra(*sides[0], *sides[1]).values():
        spectrum = spectrum.reshape(len(first), 1, -1)
        unit = 1 / np.maximum((spectrum * variances).sum(axis=2, keepdims=True), 1e-3)
        for strength in _TRIED_STRENGTHS:
            prior = strength * unit * spectrum
            ratios = prior * variances
            tried = (prior * scores**2 / (1 + ratios) - np.log1p(ratios)).sum(axis=2) / 2
            is_best = (tried > gains) | np.isnan(best)
            best = np.where(is_best, np.log(max(strength, _LEAST_START) * unit[..., 0] / 2), best)
            gains = np.maximum(gains, tried)
    totals = gains.sum(axis=1) / np.sqrt(gains.shape[1])
    order = np.argsort(-totals.round(9), kind="stable")
    return [Candidate(first[j], second[j], totals[j], best[j]) for j in order]


def _products(
    model: RowModel, layout: Layout, cells: Array, features: BasisFunctions, chunk: Chunk
) -> tuple[Array, Array]:
    """The slope (k, n_features, n_features) in each product of two features, and its variance."""
    at_rows = model.at(chunk, layout, cells)
    real = np.float64 if len(chunk.w) < GRAM_ROWS else np.float32
    scores, variances = np.zeros((2, len(cells), len(features), len(features)))
    # Where a row's slope is larger than its curvature allows, it would pass for evidence.
    slopes, sizes = (
        at_rows.slope.T.astype(real),
        ((at_rows.diagonal + at_rows.slope**2) / 2).T.astype(real),
    )
    for part in blocks(len(chunk.w), GRAM_ROWS):
        F = features(chunk.positions[:, part], real)
        for j in range(len(cells)):
            scores[j] += F * slopes[j, part] @ F.T
            squares = F * F * np.sqrt(np.maximum(sizes[j, part], 1e-20))
            variances[j] += squares @ squares.T
    return scores, variances
