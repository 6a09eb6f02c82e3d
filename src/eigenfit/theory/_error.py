"""How far a spectral fit is from its target: Theorem 1.5 of Zhu and Sun, and its lemmas."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from eigenfit._common import Array, check_count, check_positive
from eigenfit._spectral.spectrum import Spectrum
from eigenfit.filters import Filter
from eigenfit.filters._names import as_filter
from eigenfit.theory._assumptions import check_delta, usable_eigenvalues
from eigenfit.theory._constants import FilterConstants, filter_constants
from eigenfit.theory._supremum import weighted_supremum


@dataclass(frozen=True)
class ErrorBound:
    """What `error_bound` returns.

    Attributes
    ----------
    approximation : float
        The error that this reg would leave with unlimited data (Proposition 3.1).
    sample : float
        What the finite sample adds.
    total : float
        Their sum.
    kind : {"bound", "shape"}
        A shape lacks an unknown constant factor: compare shapes, but do not read one as an error.
    """

    approximation: float
    sample: float
    total: float
    kind: str


def mean_deviation(largest: float, rms: float, n_samples: int, delta: float) -> float:
    """Lemma 2.2: how far a mean of vectors, whose norms have this maximum and RMS, can stray."""
    share = 2 * np.log(2 / delta) / n_samples
    return float(largest * share + rms * np.sqrt(share))


def eigenvalue_band(
    spectrum: Spectrum, *, kappa2: float, delta: float = 0.05
) -> tuple[Array, Array]:
    """A confidence band for the eigenvalues of the kernel's integral operator (Lemma 2.3).

    With probability 1 - delta it holds all of them at once, provided that the rows are
    independent draws of equal weight and that the kernel was chosen without seeing them.

    Parameters
    ----------
    spectrum : Spectrum
        Exact, not centred and not weighted.
    kappa2 : float
        The largest K(x, x) over all possible inputs, not only the sample. 1 for radial kernels.
    delta : float, default=0.05

    Returns
    -------
    lower, upper : ndarray of shape (n,)
        In the order of ``spectrum.eigenvalues``.
    """
    eigenvalues = usable_eigenvalues(spectrum)
    check_positive("kappa2", kappa2)
    check_delta(delta)
    if eigenvalues.sum() > kappa2 * (1 + 1e-6):
        raise ValueError(
            f"kappa2={kappa2:g} cannot be the largest K(x, x): the mean over this sample is "
            f"{eigenvalues.sum():g}."
        )
    width = mean_deviation(kappa2, kappa2, spectrum.n_samples, delta)
    return np.maximum(eigenvalues - width, 0), np.minimum(eigenvalues + width, kappa2)


def error_bound(
    filter: object,
    reg: float,
    n_samples: int,
    *,
    source: float | Callable[[float], float],
    source_norm: float | None = None,
    y_bound: float | None = None,
    covering: float | None = None,
    kappa2: float = 1.0,
    delta: float = 0.05,
) -> ErrorBound:
    """Theorem 1.5 of Zhu and Sun: the L2 distance from a fit to the best function in reach.

    It holds with probability 1 - delta for a fit without an intercept to independent rows, with a
    positive semidefinite kernel and a reg both fixed beforehand. The target must be ``phi(L) h``,
    where L is the kernel's integral operator. Data cannot confirm that, so use `certify` for a
    guarantee on a real model.

    Parameters
    ----------
    filter : str, Filter or callable g(s, reg)
    reg : float
    n_samples : int
        At least ``2 log(4 / delta)``.
    source : float or callable
        A number r in (0, 1] means ``phi(t) = t**r`` and gives a bound with explicit constants.
        A function phi gives only the theorem's shape. It must be operator monotone, which is
        not checked.
    source_norm, y_bound : float
        Limits R on the L2 norm of h and M on ``|y|``. Required with a number r.
    covering : float
        A power that covers phi: ``t**covering / phi(t)`` does not fall as t rises, up to a
        constant factor. Required with a function phi.
    kappa2 : float, default=1
        The largest K(x, x), which is 1 for the radial kernels.
    delta : float, default=0.05

    Returns
    -------
    ErrorBound
        With the fields ``approximation``, ``sample``, ``total`` and ``kind``.
    """
    check_positive("reg", reg)
    check_sample_size(n_samples, delta)
    constants = filter_constants(filter, kappa2=kappa2)
    if callable(source):
        if covering is None or source_norm is not None or y_bound is not None:
            raise ValueError(
                "A function as source needs covering, and takes no source_norm or y_bound: they "
                "are part of the theorem's unknown constant."
            )
        return _shape(constants, reg, n_samples, source, covering, kappa2, delta)
    if source_norm is None or y_bound is None or covering is not None:
        raise ValueError("A number as source needs source_norm and y_bound, and takes no covering.")
    check_positive("source_norm", source_norm)
    check_positive("y_bound", y_bound)
    check_power(source)
    # The explicit form uses the suprema themselves, so it also reaches r = qualification.
    check_qualification(constants, source, or_equal=True)
    g = as_filter(filter)._for_kernel(kappa2)
    return _explicit(g, reg, n_samples, source, source_norm, y_bound, kappa2, delta)


def check_sample_size(n_samples: int, delta: float) -> None:
    """Refuse a sample too small for Theorem 1.5."""
    check_count("n_samples", n_samples)
    check_delta(delta)
    needed = int(np.ceil(2 * np.log(4 / delta)))
    if n_samples < needed:
        raise ValueError(
            f"The theorem needs at least {needed} rows at delta={delta:g}; got {n_samples}."
        )


def check_power(source: float) -> None:
    """Refuse an r for which t ** r is not an operator monotone index function."""
    check_positive("source", source)
    if source > 1:
        raise ValueError(
            f"The theorem needs t ** source to be operator monotone, so source <= 1; got "
            f"{source:g}. A smoother target also meets the condition with source=1."
        )


def check_qualification(constants: FilterConstants, power: float, or_equal: bool = False) -> None:
    """Refuse a filter that saturates too early for Theorem 1.5."""
    qualification = constants.qualification
    if qualification <= 0.5 or qualification < power or (qualification == power and not or_equal):
        raise ValueError(
            f"The theorem needs a qualification above both 1/2 and the source's power {power:g}, "
            f"but this filter's is {qualification:g}. Use a lower power, or a filter such as "
            "'gradient_flow'."
        )


def _explicit(
    g: Filter, reg: float, m: int, r: float, R: float, M: float, kappa2: float, delta: float
) -> ErrorBound:
    """The paper's proof with every constant kept. docs/theory.md gives the steps."""
    low = 1e-10 * min(kappa2, reg, 1)
    kappa = np.sqrt(kappa2)

    def left(power: float) -> float:
        return weighted_supremum(g.residual, reg, power, low, kappa2)

    def gain(power: float) -> float:
        return weighted_supremum(g, reg, power, low, kappa2)

    approximation = R * left(r)
    left_smooth, gain_half = left(r + 0.5), gain(0.5)
    # Lemmas 2.3 and 2.4 each take half of delta.
    drift = mean_deviation(kappa2, kappa2, m, delta / 2)
    largest = kappa * (M + kappa * R * gain(r + 0.5))
    noise = mean_deviation(largest, kappa * np.hypot(M, approximation), m, delta / 2)
    noise += R * left_smooth

    from_drift = np.sqrt(drift) * (left(0) * drift**r + approximation / R)
    from_drift += left(0.5) * drift**r + left_smooth
    sample = float(R * gain_half * from_drift + noise * (np.sqrt(drift) * gain(0) + gain_half))
    return ErrorBound(approximation, sample, approximation + sample, "bound")


def _shape(
    constants: FilterConstants,
    reg: float,
    m: int,
    phi: Callable[[float], float],
    mu: float,
    kappa2: float,
    delta: float,
) -> ErrorBound:
    """The theorem as it is stated, with its constant set to 1."""
    check_positive("covering", mu)
    check_qualification(constants, mu)
    _check_index_function(phi, mu, kappa2)
    if reg > min(kappa2, 1):
        raise ValueError(f"The theorem needs reg <= {min(kappa2, 1):g}; got {reg:g}.")
    alpha, log = constants.alpha, np.log(4 / delta)
    at_reg, root = float(phi(reg)), reg ** (alpha / 2)
    zeta = 2 * kappa2 * np.sqrt(2 * log / m)

    approximation = at_reg * reg ** ((alpha - 1) * mu)
    saturated = approximation ** (min(mu, constants.qualification - 0.5) / mu)
    eta = at_reg * reg ** (min(alpha * (mu - 0.5), 0) - mu) * log / m
    eta += (1 + approximation) * log / m**0.5 + root * saturated
    # phi ends at kappa2, and so does the distance that zeta bounds.
    inner = approximation + phi(min(zeta, kappa2)) + eta / root
    total = float((1 + np.sqrt(zeta) / root) * inner + saturated)
    return ErrorBound(approximation, total - approximation, total, "shape")


def _check_index_function(phi: Callable[[float], float], mu: float, kappa2: float) -> None:
    t = kappa2 * np.geomspace(1e-12, 1, 121)
    with np.errstate(all="ignore"):
        values = np.array([phi(point) for point in t], dtype=float)
    rising = np.isfinite(values).all() and (np.diff(values) >= -1e-12 * values[1:]).all()
    if not (rising and 0 < values[0] < 0.99 * values[60]):
        raise ValueError(
            f"source must be an index function: zero at 0, and then positive and non-decreasing "
            f"up to kappa2={kappa2:g}."
        )
    for power, fault in [
        (1.0, "vanishes faster than t at 0, so it is not operator monotone"),
        (mu, f"vanishes faster than t ** {mu:g} at 0. Give a larger covering"),
    ]:
        ratio = t**power / values
        if ratio[0] > 1.05 * ratio[60]:
            raise ValueError(f"source(t) {fault}.")
