"""The kernels that suit a table's dates and categories."""

import operator
from copy import copy
from functools import reduce
from typing import NamedTuple

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit.kernels import Kernel, Levels, Oscillator
from eigenfit.kernels._base import Constant
from eigenfit.kernels._learnable import Learnable
from eigenfit.kernels._periods import clear_resonance
from eigenfit.kernels._series import REACH, Disturbance, SameSeries, Season, Share, Walk

FEWEST_DATES = 6
YEAR = 365.2425
#: In days, each with its name, its most harmonics, and the number of them that the rows must span.
CYCLES = {1.0: ("daily", 12, 2), 7.0: ("weekly", 42, 2), YEAR: ("yearly", 12, 1.5)}
# A series moves differently from one era to the next, so its kernel is learnt from the last one.
_ERA, _FEWEST_DATES_OF_ERA = 14 * YEAR, 56


class ColumnKinds(NamedTuple):
    """Positions."""

    dates: list[int]
    categories: list[int]


def kernels_for_columns(kernels: list[Kernel], kinds: ColumnKinds, rows: Rows) -> list[Kernel]:
    """Several `kernels` are the candidates of ``kernel="auto"``, and one is the user's."""
    X, columns = rows.X, np.arange(rows.X.shape[1])
    time = max(kinds.dates, key=lambda j: len(np.unique(X[:, j])), default=None)
    if len(kernels) == 1 or time is None or len(np.unique(X[:, time])) < FEWEST_DATES:
        is_category = np.isin(columns, kinds.categories)
        n_needed = 1 if is_category.all() else None
        return [kernel._map(_beside_levels, is_category) for kernel in kernels[:n_needed]]
    keys = series_keys(X, time, kinds.categories)
    numbers = np.setdiff1d(columns, [time, *kinds.categories]).tolist()
    is_plain_panel = bool(keys) and len(keys) + 1 == len(columns)
    if is_plain_panel and len(X) > thresholds.FEWEST_NEAREST_ROWS:
        return [panel_kernel(rows, time, keys)]
    kernel = series_kernel(rows, time, finds_cycle=not keys)
    if keys:
        kernel = kernel * _levels(keys)
    others = [kernels[0].on(numbers)] if numbers else []
    others += [_levels(kinds.categories)] if kinds.categories else []
    return [kernel + reduce(operator.mul, others) if others else kernel]


def _beside_levels(part: Kernel, is_category: Array) -> Kernel:
    """The part on the other columns that it sees, times the likeness of each category's levels."""
    if isinstance(part, Constant | Levels | SameSeries) or not is_category.any():
        return part
    levels = _levels(np.flatnonzero(is_category).tolist())
    if is_category.all():
        return levels
    return copy(part).on(np.flatnonzero(~is_category).tolist()) * levels


def _levels(columns: list[int]) -> Kernel:
    return reduce(operator.mul, [Levels().on(column) for column in columns])


def series_keys(X: Array, time: int, candidates: list[int]) -> list[int]:
    """The columns that tell the series of a panel apart, or none if the rows are no panel.

    In a panel, most series have one row at most of their dates.
    """

    def joined(first: Array, second: Array) -> Array:
        return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]

    n, dates = len(X), np.unique(X[:, time], return_inverse=True)[1]
    keys, series, n_cells = [], np.zeros(n, np.intp), dates.max() + 1
    most_series = 4 * n / n_cells
    while n_cells < 0.95 * n:
        splits = (
            (j, joined(series, np.unique(X[:, j], return_inverse=True)[1])) for j in candidates
        )
        counts = {j: joined(s, dates).max() + 1 for j, s in splits if s.max() < most_series}
        if max(counts.values(), default=0) < 1.3 * n_cells:
            break
        keys.append(best := max(counts, key=counts.__getitem__))
        series, n_cells = (
            joined(series, np.unique(X[:, best], return_inverse=True)[1]),
            counts[best],
        )
    return sorted(keys) if n_cells >= 0.9 * n else []


def panel_kernel(rows: Rows, time: int, keys: list[int]) -> Kernel:
    """Series that share the kernel's parameters, and are otherwise independent."""
    return (Share(1.0, 3.0) + series_kernel(rows, time, finds_cycle=False)) * SameSeries().on(keys)


def series_kernel(rows: Rows, time: int, finds_cycle: bool = True) -> Kernel:
    """A trend, the seasons of the calendar, any other clear cycle, and a short-term part.

    The column `time` is in days. A part that the rows do not show gets next to no variance.
    """
    days = rows.X[:, time]
    step = float(np.median(np.diff(np.unique(days))))
    span = min(float(np.ptp(days)), max(_ERA, _FEWEST_DATES_OF_ERA * step))
    bounds = np.log(step / 2), np.log(REACH * span / 4)
    terms = [
        Share(1.0, 2.0) * Walk(span, REACH * span / 2),
        Share(0.1, 2.5) * Walk(span, _around("persistence", 2 * (step * span) ** 0.5, 1.0, bounds)),
        # Without a yearly season to take a share of the variance, more is left for the walk.
        Share(0.1 if span >= CYCLES[YEAR][2] * YEAR else 0.5, 2.5) * Walk(span),
    ]
    taken = []
    for period, (_, most_harmonics, fewest_cycles) in CYCLES.items():
        # Months and quarters differ in length, so the last harmonic gets some slack.
        n_harmonics = min(int(period / step / 2 + 0.25), most_harmonics)
        if n_harmonics and span >= fewest_cycles * period and _varies(days, period):
            memory = _around("memory", 30 * max(period, (period * span) ** 0.5 / 4), 1.5)
            season = Season(period, n_harmonics, _around("smoothness", 2.0, 0.5), memory)
            terms.append(Share(0.05, 3.0) * season)
            taken.append((days, period))
    if 28 <= step <= 31:  # A month's total depends on which weekdays it has five of.
        terms.append(Share(1e-3, 2.5) * Season(7.0, 2, 2.0, 1e6))
        taken.append((days, 7.0))
    other = clear_resonance(days, rows.Y, taken) if finds_cycle else None
    if other and not any(_is_overtone(other, period, span) for _, period in taken):
        cycle = Oscillator(other)
        cycle._learns_period_ = True
        terms.append(Share(0.05, 3.0) * cycle)
    terms.append(Share(0.01, 2.5) * Disturbance(_around("memory", 3 * step, 1.0)))
    return reduce(operator.add, terms).on(time)


def _varies(days: Array, period: float) -> bool:
    """Whether the rows come at several phases. Daylight saving alone shifts them by an hour."""
    return bool(np.abs(np.exp(2j * np.pi * days / period).mean()) < 0.98)


def _is_overtone(period: float, season: float, span: float) -> bool:
    """Whether it is a harmonic of the season, as far as this span and a slow change can tell."""
    multiple = max(round(season / period), 1)
    return abs(1 / period - multiple / season) < 2 / span + 0.05 / season


def _around(
    name: str, median: float, std: float, bounds: tuple[float, float] | None = None
) -> Learnable:
    return Learnable(name, float(np.log(median)), std, bounds=bounds)
