"""Each term's basis, and the components of its prior.

The basis functions of an ordered axis are orthonormal over the rows and ever less smooth, as in
Demmler and Reinsch (1975). So every prior here is diagonal: a coefficient's variance is a sum over
components, each a spectrum times a variance that the evidence sets. A pair has the products of its
axes' functions. Those average 0 over the rows, so a pair holds nothing of either column alone.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eigenfit._additive.axes import Axis
from eigenfit._additive.design import TermBases
from eigenfit._additive.knots import Variable
from eigenfit._common import Array

#: The components that say whether a column matters at all, with one coefficient each.
SINGLE_KINDS = ("line", "gap")
_EVEN_SHARE = 0.1  # of the rows' mass, which keeps the functions bounded where rows are few
_GAP_FREQUENCY = 1.5


@dataclass(frozen=True, eq=False)
class TermPrior(TermBases):
    """
    Attributes
    ----------
    kinds : tuple of str
        Of the components. Those of one kind are expected to be of about one size.
    spectra : ndarray of shape (n_components, n_coefficients)
    """

    kinds: tuple[str, ...]
    spectra: Array


class AxisBasis(NamedTuple):
    """Centred functions (size, n) of one axis, their frequencies, and their variances over rows."""

    axis: Axis
    functions: Array
    frequencies: Array
    variances: Array

    def leading(self, count: int) -> "AxisBasis":
        kept = np.argsort(self.frequencies, kind="stable")[:count]
        return AxisBasis(
            self.axis, self.functions[:, kept], self.frequencies[kept], self.variances[kept]
        )


INTERCEPT = TermPrior((), (), ("intercept",), np.ones((1, 1)))


def basis_of(variable: Variable) -> AxisBasis:
    axis, shares = variable.axis, variable.rows / variable.rows.sum()
    m = axis.n_ordered
    waves, frequencies = _waves(variable) if m > 1 else (np.zeros((m, 0)), np.zeros(0))
    # Each cell without a place in the order has a function of its own, if any row is in it.
    others = m + np.flatnonzero(shares[m:])
    functions = np.zeros((axis.size, waves.shape[1] + len(others)))
    functions[:m, : waves.shape[1]] = waves
    functions[others, waves.shape[1] + np.arange(len(others))] = 1
    functions -= shares @ functions
    frequencies = np.append(frequencies, np.full(len(others), _GAP_FREQUENCY if m else 1.0))
    return AxisBasis(axis, functions, frequencies, shares @ functions**2)


def _waves(variable: Variable) -> tuple[Array, Array]:
    """Functions of the ordered cells and their frequencies. Off a cycle, the first is a line."""
    spacing, m = variable.spacing, len(variable.spacing)
    mass = variable.rows[:m] / (variable.rows[:m].sum() or 1)
    if getattr(variable.axis, "cycle", None) and not variable.is_discrete:
        frequencies = np.repeat(np.arange(1, m // 2 + 1), 2)[:-1]
        angles = 2 * np.pi * spacing[:, None] * frequencies
        waves = np.sqrt(2) * np.cos(angles - np.pi / 2 * (np.arange(len(frequencies)) % 2))
        waves[-1] = waves[0]
        return waves - mass @ waves, 1.0 + frequencies
    floored = (1 - _EVEN_SHARE) * mass + _EVEN_SHARE / m
    steps = np.diff(spacing)
    slopes = np.diff(np.diag(floored**-0.5), axis=0) / steps[:, None]
    bends = np.diff(slopes, axis=0) / np.sqrt((steps[1:] + steps[:-1]) / 2)[:, None]
    roughness, vectors = np.linalg.eigh(bends.T @ bends)
    waves = np.column_stack(
        [_standardised(spacing, floored), vectors[:, 2:] / np.sqrt(floored)[:, None]]
    )
    frequencies = np.maximum(np.abs(roughness[2:]) ** 0.25 / np.pi + 0.5, 2)
    return waves - mass @ waves, np.append(1.0, frequencies)


def _standardised(values: Array, mass: Array) -> Array:
    centred = (values - mass @ values) / np.ptp(values)
    return centred / np.sqrt(mass @ centred**2)


def main_prior(variable: Variable) -> TermPrior:
    axis, m = variable.axis, variable.axis.n_ordered
    if not m:
        return TermPrior((axis,), (None,), ("levels",), np.ones((1, axis.size)))
    shares = variable.rows / variable.rows.sum()
    if variable.is_minor:
        line = axis.knots - shares @ axis.knots  # type: ignore[union-attr]
        return TermPrior((axis,), (line[:, None],), (f"minor {axis.source}",), np.ones((1, 1)))
    _, functions, frequencies, _ = basis_of(variable)
    is_gap, is_wave = frequencies == _GAP_FREQUENCY, frequencies >= 2
    spectra = {
        "rank": frequencies == 1,
        "gap": is_gap,
        "smooth": is_wave * frequencies**-4.0,
        "rough": is_wave * frequencies**-1.5,
        "codes": is_wave * variable.is_discrete,
    }
    spectra = {
        kind: np.append(each / each.sum(), 0) for kind, each in spectra.items() if each.any()
    }
    line = np.zeros(axis.size)
    if m > 2 and not getattr(axis, "cycle", None):
        # A straight line in the column's own units, as a linear model has.
        mass = (shares[:m] + 1e-9) / (shares[:m] + 1e-9).sum()
        line[:m] = _standardised(getattr(axis, "knots", variable.spacing), mass)
        spectra["line"] = np.append(0 * frequencies, 1)
    elif m == 2:
        spectra["line"] = spectra.pop("rank")
    functions, matrix = np.column_stack([functions, line]), np.array(list(spectra.values()))
    matrix = matrix.reshape(len(spectra), functions.shape[1])
    is_used = matrix.any(axis=0)
    return TermPrior((axis,), (functions[:, is_used],), tuple(spectra), matrix[:, is_used])


def pair_spectra(
    frequencies: Array, variances: Array, other_frequencies: Array, other_variances: Array
) -> dict[str, Array]:
    """For two bases, or stacks of them. Each spectrum (..., n, n_other) has a variance of 1."""
    a, b = frequencies[..., None], other_frequencies[..., None, :]
    products = variances[..., None] * other_variances[..., None, :]
    spectra = {
        "smooth pair": (a * b) ** -3.0,
        "rough pair": 1 / (a**2 + b**2),
    }
    return {
        kind: each / np.maximum((each * products).sum(axis=(-2, -1), keepdims=True), 1e-3)
        for kind, each in spectra.items()
    }


def pair_prior(first: AxisBasis, second: AxisBasis) -> TermPrior:
    spectra = pair_spectra(first.frequencies, first.variances, second.frequencies, second.variances)
    matrix = np.array([each.ravel() for each in spectra.values()])
    bases = first.functions, second.functions
    return TermPrior((first.axis, second.axis), bases, tuple(spectra), matrix)
