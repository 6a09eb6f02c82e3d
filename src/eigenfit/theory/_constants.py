"""The constants of a filter: Definition 1.1 of Zhu and Sun."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import NoReturn

import numpy as np
from scipy.special import hyp0f1

from eigenfit._common import Array, check_positive
from eigenfit.filters import (
    Coefficient,
    Cutoff,
    Filter,
    GradientFlow,
    IteratedTikhonov,
    Landweber,
    NuMethod,
)
from eigenfit.filters._iterations import Iteration
from eigenfit.filters._names import FILTERS, as_filter
from eigenfit.theory._supremum import supremum, weighted_supremum


@dataclass(frozen=True)
class FilterConstants:
    """What `filter_constants` returns. Each inequality holds for all s and reg in range.

    Attributes
    ----------
    D : float
        ``|s g(s)| <= D``.
    B, alpha : float
        ``|g(s)| <= B / reg**alpha``.
    gamma : float
        ``|1 - s g(s)| <= gamma``.
    qualification : float
        The largest nu for which `gamma_nu` is finite. It may be infinite.
    gamma_nu, nu : float
        ``|1 - s g(s)| s**nu <= gamma_nu reg**(alpha nu)``.
    exact : bool
        False if any of these was found numerically.
    """

    D: float
    B: float
    gamma: float
    alpha: float
    qualification: float
    gamma_nu: float
    nu: float
    exact: bool


def filter_constants(
    filter: object, *, nu: float | None = None, kappa2: float = 1.0
) -> FilterConstants:
    """The smallest constants with which a filter meets Definition 1.1 of Zhu and Sun.

    They are closed forms for the built-in filters, except the nu-method's ``gamma_nu``. For any
    other filter they are estimates from a grid, which prove nothing beyond it.

    Parameters
    ----------
    filter : str, Filter or callable g(s, reg)
    nu : float, default=None
        The power for ``gamma_nu``. None means the qualification, or 1 where that is infinite.
    kappa2 : float, default=1
        The largest K(x, x). The range is ``0 < s <= kappa2`` and ``0 < reg <= 1``. The built-in
        filters' constants do not depend on it. The two iterations need ``step <= 1 / kappa2``,
        and their constants hold for ``reg <= 1 / step``.

    Returns
    -------
    FilterConstants
        With the fields ``D``, ``B``, ``gamma``, ``alpha``, ``qualification``, ``gamma_nu``,
        ``nu`` and ``exact``.

    Raises
    ------
    ValueError
        If the filter is not a regularization. The message names the condition that fails.
    """
    check_positive("kappa2", kappa2)
    if nu is not None:
        check_positive("nu", nu)
    g = as_filter(filter)
    if isinstance(g, Iteration) and g.step is not None and g.step * kappa2 > 1 + 1e-9:
        _refuse(
            f"step={g.step:g} overshoots eigenvalues above {1 / g.step:g}, and they may reach "
            f"kappa2={kappa2:g}. Leave step=None, or give the kernel's own kappa2"
        )
    # A subclass may override anything, so it inherits no constants.
    if type(g) in FILTERS.values():
        return _closed_form(g, nu)
    return _estimated(g._for_kernel(kappa2), nu, kappa2)


def _settle_nu(nu: float | None, qualification: float) -> float:
    if nu is None:
        return qualification if np.isfinite(qualification) else 1.0
    if nu > qualification:
        raise ValueError(
            f"gamma_nu is infinite for nu={nu:g}: the filter's qualification is {qualification:g}."
        )
    return float(nu)


def _closed_form(g: Filter, nu: float | None) -> FilterConstants:
    D = B = 1.0
    if isinstance(g, NuMethod):
        qualification = float(g.nu)
        D = B = (4 * g.nu + 2) / (4 * g.nu + 1)  # both peak in the first step
    elif isinstance(g, Landweber | GradientFlow | Cutoff):
        qualification = np.inf
    elif isinstance(g, Coefficient):
        qualification, B = 2.0, 0.5
    else:
        qualification = B = float(g.order) if isinstance(g, IteratedTikhonov) else 1.0
    nu = _settle_nu(nu, qualification)
    gamma_nu = _closed_form_gamma_nu(g, nu, qualification)
    exact = not isinstance(g, NuMethod)
    return FilterConstants(D, B, 1.0, g._alpha, qualification, gamma_nu, nu, exact)


def _closed_form_gamma_nu(g: Filter, nu: float, qualification: float) -> float:
    if isinstance(g, NuMethod):
        return _nu_method_gamma_nu(qualification, nu)
    if isinstance(g, Cutoff):
        return 1.0
    if isinstance(g, GradientFlow):
        return (nu / math.e) ** nu
    if isinstance(g, Landweber):
        # The step count is rounded down, which costs most at one step or not at all in the limit.
        return max((2 * nu / (1 + nu)) ** nu / (1 + nu), (nu / math.e) ** nu)
    # The residual is (1 + u) ** -order, where u = s ** (1 / alpha) / reg.
    power, order = g._alpha * nu, g._alpha * qualification
    return (power / order) ** power * (1 - power / order) ** (order - power)


@cache
def _nu_method_gamma_nu(qualification: float, nu: float) -> float:
    """The worst of the first 20 step counts and of the limit, which is a Bessel function."""
    g = NuMethod(qualification)
    # t steps serve every reg down to 1 / (t + 1) ** 2.
    first = [
        weighted_supremum(g.residual, 1 / t**2, nu, 1e-9, 1) * (t + 1) ** (2 * nu)
        for t in range(1, 21)
    ]
    upper = 1e3 + 10 * qualification**2
    limit = supremum(lambda u: hyp0f1(2 * qualification + 0.5, -u) * u**nu, 1e-6, upper)
    return max(*first, limit)


# The scan divides reg by REG_STEP until g is this many times 1 / kappa2, or MAX_REGS is reached.
REG_STEP = 4.0
LARGEST_GAIN = 1e5
MAX_REGS = 60
# Below this, 1 - s g(s) is mostly rounding.
RESIDUAL_FLOOR = 1e-12


def _refuse(reason: str) -> NoReturn:
    raise ValueError(f"This filter is not a regularization: {reason}.")


def _estimated(g: Filter, nu: float | None, kappa2: float) -> FilterConstants:
    unit = min(kappa2, 1.0)
    low = 1e-12 * unit
    regs, gains = _scan(g, low, kappa2)

    def suprema(power: float) -> Array:
        return np.array([weighted_supremum(g, reg, power, low, kappa2) for reg in regs])

    fitted = suprema(1)
    if _keeps_growing(fitted):
        _refuse("s g(s) grows without limit as reg falls, so there is no constant D")
    tails = np.array([weighted_supremum(g.residual, reg, 0, unit / 10, kappa2) for reg in regs])
    if tails[-1] > max(0.95 * tails[-3], RESIDUAL_FLOOR):
        _refuse("g(s) does not approach 1 / s as reg falls, so its qualification is 0")
    alpha = _simple_fraction(np.log(gains[-1] / gains[-3]) / np.log(regs[-3] / regs[-1]))
    if not 0 < alpha <= 1:
        _refuse(
            f"g grows like reg ** -{alpha:.3g}, and the exponent alpha must lie in (0, 1]. "
            "Redefining reg as a power of itself changes that exponent"
        )
    qualification = _simple_fraction(_decay(tails) / alpha)
    nu = _settle_nu(nu, qualification)

    def clean_residual(s: Array, reg: float) -> Array:
        residual = g.residual(s, reg)
        return np.where(np.abs(residual) < RESIDUAL_FLOOR, 0, residual)

    return FilterConstants(
        D=float(fitted.max()),
        B=float((gains * regs**alpha).max()),
        gamma=max(weighted_supremum(g.residual, reg, 0, low, kappa2) for reg in regs),
        alpha=alpha,
        qualification=qualification,
        gamma_nu=max(
            weighted_supremum(clean_residual, reg, nu, low, kappa2) / reg ** (alpha * nu)
            for reg in regs.tolist()
        ),
        nu=nu,
        exact=False,
    )


def _scan(g: Filter, low: float, kappa2: float) -> tuple[Array, Array]:
    """Falling values of reg, and max |g| at each."""
    regs = REG_STEP ** -np.arange(MAX_REGS)
    gains: list[float] = []
    for reg in regs.tolist():
        gain = weighted_supremum(g, reg, 0, low, kappa2)
        if not weighted_supremum(g, reg, 1, low, kappa2) < 1e6:
            _refuse(f"at reg={reg:g}, g has a pole, diverges or is not a number")
        if not gains and gain > 1.1 * weighted_supremum(g, reg, 0, 1e4 * low, kappa2):
            _refuse("g(s) grows without limit as s approaches 0, so there is no constant B")
        gains.append(gain)
        if len(gains) >= 4 and gain * min(kappa2, 1) > LARGEST_GAIN:
            break
    return regs[: len(gains)], np.array(gains)


def _keeps_growing(values: Array) -> bool:
    """Whether a sequence ends clearly above its earlier values, which suggests it is unbounded."""
    return bool(values[-1] > 1.1 * values[:-2].max())


def _decay(tails: Array) -> float:
    """The power of reg at which the residual of large eigenvalues vanishes."""
    slopes = -np.diff(np.log(np.maximum(tails, RESIDUAL_FLOOR))) / np.log(REG_STEP)
    n_clear = int(np.argmax(np.append(tails, 0) <= RESIDUAL_FLOOR))
    if n_clear == len(tails):
        return float(slopes[-1])
    # A power law's slope levels off. An exponential's grows REG_STEP times in each step.
    if n_clear < 3 or slopes[n_clear - 2 : n_clear].max() > 2.5 * slopes[n_clear - 3]:
        return np.inf
    return float(slopes[n_clear - 2])


def _simple_fraction(exponent: float) -> float:
    """The simple fraction within 2% of a measured exponent, or else the exponent."""
    if np.isfinite(exponent):
        for denominator in (1, 2, 4):
            simple = float(Fraction(exponent).limit_denominator(denominator))
            if abs(simple - exponent) <= 0.02 * exponent:
                return simple
    return float(exponent)
