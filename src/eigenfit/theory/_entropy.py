"""Entropy numbers and the margin bound of Smola, Shawe-Taylor, Schölkopf and Williamson.

Parts of these formulas are reconstructed from a damaged scan; docs/theory.md lists which. The
work is done on base-2 logarithms, since entropy numbers fall exponentially.
"""

from dataclasses import dataclass
from itertools import product
from math import e, inf, log, log2

import numpy as np

from eigenfit._common import Array, check_choice, check_count, check_positive
from eigenfit._spectral.spectrum import Spectrum
from eigenfit.theory._assumptions import check_delta, usable_eigenvalues

L1_TO_L2 = 9.94
L2_TO_LINF = 1.86
# Equations (13) and (15) print this where Proposition 1 gives 1.86. The larger one is safe.
L2_TO_LINF_AS_PRINTED = 1.96
DIAGONAL_SLACK = 6.0
MARGIN_DIVISOR = 8.001

# One operator in a product: log2 of bounds on its entropy numbers, and log2 of its norm.
Factor = tuple[Array, float]


@dataclass(frozen=True, eq=False)
class EntropyNumbers:
    """What `entropy_numbers` returns. Entry i of each array is about covers by 2 ** i balls.

    Attributes
    ----------
    bound : ndarray of shape (n,)
        Proposition 4: a radius at which the balls cover the class, in the maximum norm over the
        sample.
    diagonal_lower, diagonal_upper : ndarray of shape (n,)
        Proposition 3: limits on the entropy numbers of the diagonal matrix of singular values.
    l2_to_linf : ndarray of shape (n,)
        Proposition 1, for the identity on the m sample values.
    l1_to_l2 : ndarray of shape (n,) or None
        Proposition 1, for the identity on the coefficients. None for an l2 ball.
    """

    bound: Array
    diagonal_lower: Array
    diagonal_upper: Array
    l2_to_linf: Array
    l1_to_l2: Array | None


def entropy_numbers(
    spectrum: Spectrum, n: int, *, radius: float = 1.0, ball: str = "l2", n_basis: int | None = None
) -> EntropyNumbers:
    """Bounds on the first n dyadic entropy numbers of a class of functions on a sample.

    The l-th is the smallest radius at which ``2 ** (l - 1)`` balls cover the class. Partly
    reconstructed from a damaged scan of the paper.

    Parameters
    ----------
    spectrum : Spectrum
        Exact, not centred and not weighted. That of ``F F' / m`` for a design matrix F (weight
        decay, sparsity), of ``F inv(Q) F' / m`` for a penalty Q, or of ``K / m`` for a kernel.
    n : int
    radius : float, default=1
        The largest norm in the class: of the coefficients a, ``sqrt(a' Q a)``, or the RKHS norm.
    ball : {"l2", "l1"}, default="l2"
        "l2" gives equations (13) and (15), and "l1" gives equation (14).
    n_basis : int, default=None
        The number of basis functions, used or not. Required with "l1".

    Returns
    -------
    EntropyNumbers
        ``bound`` is the result. ``diagonal_lower``, ``diagonal_upper``, ``l2_to_linf`` and
        ``l1_to_l2`` are the factors behind it, for a radius of 1.
    """
    check_count("n", n)
    sizes = _log_singular_values(spectrum, radius, ball, n_basis)
    m = spectrum.n_samples
    if sizes.size:
        bound = radius * np.exp2(_log_bound(sizes, m, n_basis, n))
        lower = np.exp2(_log_diagonal(sizes, n))
    else:
        bound, lower = np.zeros(n), np.zeros(n)

    def identity(constant: float, dimension: int) -> Array:
        return np.minimum(np.exp2(_log_identity(constant, dimension, n)), 1)

    return EntropyNumbers(
        bound=bound,
        diagonal_lower=lower,
        diagonal_upper=np.minimum(DIAGONAL_SLACK * lower, lower[0]),
        l2_to_linf=identity(L2_TO_LINF, m),
        l1_to_l2=None if n_basis is None else identity(L1_TO_L2, n_basis),
    )


def capacity(
    spectrum: Spectrum,
    margin: float,
    *,
    radius: float,
    ball: str = "l2",
    n_basis: int | None = None,
) -> int:
    """The paper's U: the first l at which the bound of `entropy_numbers` is ``margin / 8.001``.

    About the number of bits that it takes to describe a function of the class to that accuracy.

    Parameters
    ----------
    spectrum, radius
        As in `entropy_numbers`.
    ball : {"l2", "l1"}, default="l2"
    n_basis : int, default=None
        The number of basis functions, which "l1" needs.
    margin : float
        The smallest ``y f(x)`` over the training rows, with labels y of -1 and 1.

    Returns
    -------
    int
    """
    sizes = _log_singular_values(spectrum, radius, ball, n_basis)
    check_positive("margin (the bound allows no training error)", margin)
    if not sizes.size:
        return 1
    target = log2(margin) - log2(MARGIN_DIVISOR) - log2(radius)
    # The diagonal factor alone gets there by this index, and the others only help.
    enough = 2 + int(np.ceil(np.maximum(sizes + log2(DIAGONAL_SLACK) - target, 0).sum()))
    return 1 + int(np.argmax(_log_bound(sizes, spectrum.n_samples, n_basis, enough) <= target))


def margin_bound(n_samples: int, capacity: float, delta: float = 0.05) -> float:
    """Theorem 1: a bound on the error rate of a classifier that makes no training error.

    It holds with probability 1 - delta over independent rows, for a basis or kernel and a
    threshold fixed beforehand. Partly reconstructed from a damaged scan of the paper.

    Parameters
    ----------
    n_samples : int
    capacity : float
        U, from `capacity`. At least 1.
    delta : float, default=0.05

    Returns
    -------
    float
        Not clipped: 1 or more is vacuous, as it is below about 8,000 rows whatever the capacity.
        Infinite if ``capacity > n_samples``, where the formula means nothing.
    """
    check_count("n_samples", n_samples)
    check_positive("capacity", capacity)
    check_delta(delta)
    if capacity < 1:
        raise ValueError(f"capacity must be at least 1; got {capacity!r}.")
    m, U = float(n_samples), float(capacity)
    if m < U:
        return inf
    a = 3.08 * (1 + log(2 / delta) / U)
    return 2 / m * (U * (1 + a * log2(5 * e * m / U) * log2(17 * m)) + log2(16 * m / delta))


def _log_singular_values(
    spectrum: Spectrum, radius: float, ball: str, n_basis: int | None
) -> Array:
    """Check the description of a class, and return log2 of its non-zero singular values."""
    eigenvalues = usable_eigenvalues(spectrum)
    check_positive("radius", radius)
    check_choice("ball", ball, ["l2", "l1"])
    if (ball == "l1") != (n_basis is not None):
        raise ValueError("Give n_basis, the number of basis functions, with ball='l1' only.")
    if n_basis is not None:
        check_count("n_basis", n_basis)
        rank = int((eigenvalues > 1e-10 * eigenvalues.max(initial=0)).sum())
        if n_basis < rank:
            raise ValueError(
                f"n_basis={n_basis} functions cannot give a spectrum of rank {rank}. Count the "
                "whole basis, not only the functions that the fit uses."
            )
    return (np.log2(eigenvalues[eigenvalues > 0]) + log2(spectrum.n_samples)) / 2


def _log_identity(constant: float, dimension: int, n: int) -> Array:
    """Proposition 1."""
    index = np.arange(1, n + 1)
    return log2(constant) + np.log2(np.log1p(dimension / index) / (log(2) * index)) / 2


def _log_diagonal(sizes: Array, n: int) -> Array:
    """Proposition 3's lower side: the max over j of (sum(sizes[:j]) - (l - 1)) / j."""
    bits, sums = np.arange(n), np.cumsum(sizes)
    # Axis j joins the maximum once the bits have shrunk all longer axes to its length.
    joins = np.maximum.accumulate(sums - np.arange(1, len(sizes) + 1) * sizes)
    n_axes = np.searchsorted(joins, bits, side="right")
    return (sums[n_axes - 1] - bits) / n_axes


def _log_bound(sizes: Array, m: int, n_basis: int | None, n: int) -> Array:
    """Proposition 4 for a radius of 1. n_basis is None for an l2 ball."""
    diagonal = (_log_diagonal(sizes, n) + log2(DIAGONAL_SLACK), sizes[0])
    if n_basis is None:
        return _log_product([(_log_identity(L2_TO_LINF_AS_PRINTED, m, n), 0.0), diagonal])
    identities = [(L2_TO_LINF, m), (L1_TO_L2, n_basis)]
    return _log_product([*((_log_identity(c, d, n), 0.0) for c, d in identities), diagonal])


def _log_product(factors: list[Factor]) -> Array:
    """Proposition 2: each factor takes a share of the index, or else counts by its norm."""
    best = np.full(len(factors[0][0]), np.inf)
    for takes_share in product([False, True], repeat=len(factors)):
        chosen = list(zip(factors, takes_share, strict=True))
        norms = sum(norm for (_, norm), takes in chosen if not takes)
        curves = [curve for (curve, _), takes in chosen if takes]
        best = np.minimum(best, norms + (_best_split(curves) if curves else 0))
    return best


def _best_split(curves: list[Array]) -> Array:
    """For each k, the least sum of one entry from every curve whose positions add up to k.

    The curves are convex, so it is optimal to give each further step to the steepest one.
    """
    n_steps = len(curves[0]) - 1
    steepest = np.argsort(np.diff(curves).ravel(), kind="stable")[:n_steps]
    owners = np.append(-1, steepest // max(n_steps, 1))
    return np.sum([curve[np.cumsum(owners == i)] for i, curve in enumerate(curves)], axis=0)
