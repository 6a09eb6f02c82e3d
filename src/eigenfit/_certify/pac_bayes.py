"""The PAC-Bayes bound for a fitted classifier, and the search that minimises it."""

from functools import cache
from typing import Any

import numpy as np

from eigenfit._certify.certificate import Claim, rounded_up
from eigenfit._certify.classifiers import Spectral
from eigenfit._certify.space import Space
from eigenfit._certify.split import CertifiedSplit
from eigenfit._common import Array
from eigenfit._data.rows import Summary
from eigenfit._solvers.plan import as_grid
from eigenfit._solvers.problem import largest_diagonal
from eigenfit.filters._names import as_filter
from eigenfit.kernels._radial import has_automatic_scale, with_scale
from eigenfit.theory._pac_bayes import best_posterior, best_posterior_around

# An automatic length scale may take these multiples of a typical distance.
_FACTORS = 2.0 ** np.arange(-5, 2.5, 0.5)
_FIRST_FACTOR = 8
_SEARCH_ROWS = 600
_MOST_REGS = 24
_PRIOR_RIDGE = 0.03


def certify_pac_bayes(estimator: Any, X: Any, y: Any, delta: float, seed: int) -> Claim:
    split = CertifiedSplit(estimator, X, y, "pac_bayes", seed)
    classifier = split.classifier
    space, n_priors = _choose_space(split, delta)
    values, vectors = space.decompose(split.X)
    options = classifier.estimator
    # A criterion or a cv that the user named keeps the choice of reg.
    if isinstance(classifier, Spectral) and options.selection == "auto" and options.cv is None:
        options.set_params(reg=_best_reg(split, space, values, vectors, delta)[1])
    margins = split.fit(space)
    norm = classifier.norm(space, split.X)
    cosine = _along_prior(split, space) / (norm or 1)
    gibbs = best_posterior_around(
        values, vectors, margins[None], np.array([norm]), delta, n_priors, cosine
    ).bound
    evidence = (
        f"It is twice the PAC-Bayes bound of {rounded_up(gibbs)} on the Gibbs classifier, a "
        f"randomised version of the estimator, from {split.rows_used}."
    )
    m = len(split.X)
    return Claim(split.estimator, 2 * gibbs, m, evidence, split.assumptions, gibbs_bound=gibbs)


def _along_prior(split: CertifiedSplit, space: Space) -> float:
    """The fit's component along a ridge fit to the rows that are set aside.

    Those rows would otherwise be lost to the bound. A prior moved that way starts nearer the fit.
    """
    X, signs = split.X_aside[:_SEARCH_ROWS], split.signs_aside[:_SEARCH_ROWS]
    values, vectors = space.decompose(X)
    coordinates = vectors.T @ signs / (values + _PRIOR_RIDGE * values.sum() / len(X))
    norm = np.sqrt(len(X) * values @ coordinates**2)
    # By the reproducing property, the product with sum(c_i K(x_i, .)) is sum(c_i f(x_i)).
    return float(split.scores_aside()[: len(X)] @ vectors @ coordinates / (norm or 1))


def _choose_space(split: CertifiedSplit, delta: float) -> tuple[Space, int]:
    """The prior's space, and the number of candidates that the union bound must cover.

    The candidates depend only on the rows that are set aside. The search may then look at the
    certified rows as it likes, because all of them are counted, visited or not.
    """
    kernel, intercept, aside = split.kernel, split.classifier.has_intercept, split.X_aside
    if not has_automatic_scale(kernel):
        return Space.of(kernel, intercept, aside), 1
    units = _column_units(aside)

    def space(unit: int, factor: int) -> Space:
        return Space.of(with_scale(kernel, units[unit], _FACTORS[factor]), intercept, aside)

    @cache
    def bound(unit: int, factor: int) -> float:
        if not 0 <= factor < len(_FACTORS):
            return np.inf
        candidate = space(unit, factor)
        return _best_reg(split, candidate, *candidate.decompose(split.X[:_SEARCH_ROWS]), delta)[0]

    factor = _FIRST_FACTOR
    unit = min(range(len(units)), key=lambda unit: bound(unit, factor))
    for step in (2, 1):
        while (
            best := min(factor, factor - step, factor + step, key=lambda f: bound(unit, f))
        ) != factor:
            factor = best
    return space(unit, factor), len(units) * len(_FACTORS)


def _column_units(X: Array) -> list[Array]:
    """Ways to weigh the columns, scaled so that each gives the same typical distance.

    Dividing by the standard deviation inflates a nearly constant column, such as a pixel at an
    image's edge. So the range and the original unit are candidates too.
    """
    spread = Summary.of(X, np.ones(len(X))).spread
    varies = spread > 0
    if varies.sum() < 2:
        return [spread]
    units = [spread, np.ptp(X, axis=0) * varies, 1.0 * varies]
    return [unit * np.sqrt(np.mean((spread[varies] / unit[varies]) ** 2)) for unit in units]


def _best_reg(
    split: CertifiedSplit, space: Space, values: Array, vectors: Array, delta: float
) -> tuple[float, float]:
    """The lowest bound along the filter's path on the leading rows, and its reg."""
    options, m = split.classifier.estimator, len(vectors)
    kappa2 = largest_diagonal(space.kernel, split.X[:m]) + space.offset**2
    filter = as_filter(options.filter)._for_kernel(kappa2)
    regs = as_grid(options.reg)
    if regs is None:
        # Fits that reach smaller eigenvalues have norms far too large to win.
        regs = np.sort(filter.grid(values[values > 1e-7 * kappa2]))[::-1]
        regs = regs[:: 1 + len(regs) // _MOST_REGS]
    gains = filter._table(values, np.maximum(regs, (1e-12 * kappa2) ** (1 / filter._alpha)))[0]
    posterior = best_posterior(values, vectors, split.signs[:m], gains, delta)
    return posterior.bound, float(regs[posterior.index])
