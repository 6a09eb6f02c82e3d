"""How uncertain the tables are: bands of effects, intervals of contrasts, and the spectrum.

All of it comes from Laplace's approximation under a somewhat wider prior than the fit's, which
allows for the doubt about each variance. That prior also shrinks less, so an interval is centred
a little further from zero than its estimate.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.special import ndtri

from eigenfit._additive.axes import locate_rows
from eigenfit._additive.covariance import Covariance, Curvature
from eigenfit._additive.design import Design, TermBases
from eigenfit._additive.function import Term
from eigenfit._backends import get_backend
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._state import POSITIVE, Floats, Sizes, Stored, require

_MOST_SPECTRUM_SIZE = 10_000


@dataclass(eq=False)
class CoefficientPosterior(Stored):
    """Of the intercept, and of the coefficients of a function's terms in their order.

    Attributes
    ----------
    bases : list
        Each term's, as in `TermBases`.
    variances, band_variances : ndarray of shape (k, n_coefficients)
        The prior of the fit, and that of the intervals.
    band_gradient : ndarray of shape (k, n_coefficients)
        The gradient of the log posterior under the latter, at the unconstrained fit.
    mixing : ndarray of shape (k, k)
        From the latent functions to the function's effects, which have the units of the link.
    norm : float
        That of the function's effects and intercept, in the space of the fit's prior.
    """

    bases: list[list[Annotated[Array | None, Floats(None, None)]]]
    curvature: Curvature
    variances: Annotated[Array, Floats("k", "n_coefficients"), POSITIVE]
    band_variances: Annotated[Array, Floats("k", "n_coefficients"), POSITIVE]
    band_gradient: Annotated[Array, Floats("k", "n_coefficients")]
    mixing: Annotated[Array, Floats("k", "k")]
    norm: float

    def check(self, terms: list[Term]) -> None:
        """`require` that it is the posterior of these terms."""
        require(len(self.bases) == len(terms), "bases")
        for bases, term in zip(self.bases, terms, strict=True):
            require(len(bases) == len(term.axes), "bases")
            pairs = zip(bases, term.axes, strict=True)
            require(all(basis is None or len(basis) == axis.size for basis, axis in pairs), "bases")
        require(self.design(terms).size == self.variances.shape[1], "variances")

    def _check_state(self, sizes: Sizes) -> None:
        require(self.curvature.diagonal.shape == self.variances.shape, "curvature")

    def design(self, terms: list[Term]) -> Design:
        parts = zip(terms, self.bases, strict=True)
        return Design([TermBases([], []), *(TermBases(term.axes, bases) for term, bases in parts)])

    @cached_property
    def _covariance(self) -> Covariance:
        with (backend := get_backend("cpu", 1)).running():
            return Covariance(self.curvature, self.band_variances, backend)

    @cached_property
    def _shift(self) -> Array:
        """From the fit's coefficients to the mean under the intervals' prior."""
        return self._covariance.times(self.band_gradient)

    def spreads(self, terms: list[Term], positions: list[int]) -> list[tuple[Array, Array]]:
        """For some terms, how far (k, height, width) each band's centre is from the effect, and
        its variance.
        """
        whole, outside = self.design(terms), self._covariance.outside_variances
        return [self._spread(terms[j], j, whole, outside) for j in positions]

    def _spread(
        self, term: Term, position: int, whole: Design, outside: Array
    ) -> tuple[Array, Array]:
        covariance, design = self._covariance, Design([TermBases(term.axes, self.bases[position])])
        start, stop = whole.starts[position + 1], whole.ends[position + 1]
        shares = (term.rows / (term.rows.sum() or 1)).reshape(1, -1)

        def centred(coef: Array) -> Array:
            cells = design.expand(coef)
            return cells - cells @ shares.T

        # Outside the core, the variance of a cell less the mean of all cells has three parts.
        outside, means = outside[:, start:stop], design.contract(shares)
        variances = design.expand(outside, squared=True) - 2 * design.expand(outside * means)
        variances = self.mixing**2 @ (variances + outside @ means.T**2)
        outputs, places = np.divmod(covariance.members, whole.size)
        is_own = (start <= places) & (places < stop)
        factor = np.linalg.qr(covariance.root[:, is_own], "r")
        for j, weights in enumerate(self.mixing):
            coef = np.zeros((design.size, len(factor)))
            np.add.at(coef, places[is_own] - start, (factor * weights[outputs[is_own]]).T)
            variances[j] += (centred(coef.T) ** 2).sum(axis=0) if len(factor) else 0
        shifts = self.mixing @ centred(self._shift[:, start:stop])
        return shifts.reshape(term.effects.shape), variances.reshape(term.effects.shape)

    def interval(self, estimates: Array, gradients: Array, coverage: float) -> tuple[Array, Array]:
        """For estimates (m,) with gradients (m, k, n_coefficients) in the effects' coefficients."""
        gradients = self.mixing.T @ gradients
        variances = (gradients * self._covariance.times(gradients)).sum(axis=(1, 2))
        shifts = (gradients * self._shift).sum(axis=(1, 2))
        # A bias from smoothing does not average out here, and the shift shows how large it may be.
        return interval_ends(estimates, shifts, variances + shifts**2, coverage)

    def kernel_eigenvalues(self, terms: list[Term], Z: Array) -> Array:
        """Those of the prior covariance of the effects' sum at n encoded rows, over n."""
        design, variances = self.design(terms), self.variances[0]
        chosen = 1 + np.flatnonzero(variances[1:] > 1e-20)
        if min(len(Z), len(chosen)) > _MOST_SPECTRUM_SIZE:
            raise ValueError(
                f"This spectrum can be had on up to {_MOST_SPECTRUM_SIZE:,} rows. Pass fewer."
            )
        deviations = self.mixing[0, 0] * np.sqrt(variances)[:, None]

        def features(which: Array, rows: Array) -> Array:
            return deviations[which] * design.features(which)(locate_rows(design.layout.axes, rows))

        if len(chosen) < len(Z):
            parts = (features(chosen, Z[part]) for part in blocks(len(Z), 1024))
        else:
            parts = (features(chosen[part], Z).T for part in blocks(len(chosen), 1024))
        return np.maximum(np.linalg.eigvalsh(sum(F @ F.T for F in parts)) / len(Z), 0)

    @cached_property
    def strengths(self) -> Array:
        """The prior variances over the noise, along the directions that the rows tell apart."""
        curvature, size = self.curvature, self.variances.shape[1]
        roots = np.sqrt(self.variances.ravel()[curvature.members])
        is_effect = curvature.members % size > 0
        matrix = roots[:, None] * curvature.matrix * roots
        mixed, of_intercepts = matrix[is_effect][:, ~is_effect], matrix[~is_effect][:, ~is_effect]
        matrix = matrix[is_effect][:, is_effect]
        matrix -= mixed @ np.linalg.solve(of_intercepts + np.eye(len(of_intercepts)), mixed.T)
        outside = np.delete(self.variances * curvature.diagonal, curvature.members)
        strengths = np.sort(np.append(np.linalg.eigvalsh(matrix), outside))[::-1]
        return strengths[strengths > max(1e-6, 10 * curvature.rounding * strengths[:1].sum())]


@dataclass(eq=False)
class FixedBands(Stored):
    """Each term's `spreads`, for a model that is to be shared. A covariance could reveal a row."""

    shifts: list[Annotated[Array, Floats("k", None, None)]]
    variances: list[Annotated[Array, Floats("k", None, None)]]

    def check(self, terms: list[Term]) -> None:
        for tables in (self.shifts, self.variances):
            require([t.shape for t in tables] == [term.effects.shape for term in terms], "bands")

    def spreads(self, terms: list[Term], positions: list[int]) -> list[tuple[Array, Array]]:
        return [(self.shifts[j], self.variances[j]) for j in positions]


def interval_ends(
    estimates: Array, shifts: Array, variances: Array, coverage: float
) -> tuple[Array, Array]:
    """Around the shifted estimates, and wide enough to hold the estimates themselves."""
    half_widths = ndtri((1 + coverage) / 2) * np.sqrt(np.maximum(variances, 0))
    low, high = np.minimum(shifts - half_widths, 0), np.maximum(shifts + half_widths, 0)
    return estimates + low, estimates + high
