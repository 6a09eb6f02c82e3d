"""The kernels that suit a table's dates and categories."""

import operator
from copy import copy
from functools import reduce
from typing import NamedTuple

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._common import Array
from eigenfit._data.copies import label_equal_rows
from eigenfit._data.rows import Rows
from eigenfit.kernels import Kernel, Levels, Oscillator
from eigenfit.kernels._base import Constant
from eigenfit.kernels._learnable import Learnable
from eigenfit.kernels._periods import clear_resonance
from eigenfit.kernels._series import REACH, Disturbance, SameSeries, Season, Share, Walk

FEWEST_DATES = 6
YEAR = 365.2425
#: In days, each with its name, its most harmonics, and the number of them that the rows must span.
CYCLES = {1.0: ("daily", 12, 2), 7.0: ("weekly", 14, 2), YEAR: ("yearly", 12, 1.5)}
P = dict(line=0.3, line_s=2.5, walk=0.1, walk_s=2.5, drift=0.1, drift_s=2.5, pers=1., pers_s=1.0, season=0.05, season_s=3., mem=30., mem_s=1.5, sm=2., sm_s=0.5, dist=0.01, dist_s=2.5, dmem=3., dmem_s=1.)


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
    n, n_dates, keys = len(X), len(np.unique(X[:, time])), []

    def count(columns: list[int]) -> int:
        return int(label_equal_rows(X[:, columns]).max()) + 1

    n_cells = n_dates
    while n_cells < 0.95 * n:
        dense = [j for j in candidates if j not in keys and count([*keys, j]) * n_dates <= 4 * n]
        counts = [count([time, *keys, j]) for j in dense]
        if max(counts, default=0) < 1.3 * n_cells:
            break
        keys, n_cells = [*keys, dense[int(np.argmax(counts))]], max(counts)
    return sorted(keys) if n_cells >= 0.9 * n else []


def panel_kernel(rows: Rows, time: int, keys: list[int]) -> Kernel:
    """Series that share the kernel's parameters, and are otherwise independent."""
    return (Share(1.0, 3.0) + series_kernel(rows, time, finds_cycle=False)) * SameSeries().on(keys)


def series_kernel(rows: Rows, time: int, finds_cycle: bool = True) -> Kernel:
    """A trend, the seasons of the calendar, any other clear cycle, and a short-term part.

    The column `time` is in days. A part that the rows do not show gets next to no variance.
    """
    days = rows.X[:, time]
    step, span = float(np.median(np.diff(np.unique(days)))), float(np.ptp(days))
    bounds = np.log(step / 2), np.log(REACH * span / 4)
    persistence = _around("persistence", P["pers"] * np.sqrt(step * span), P["pers_s"], bounds)
    terms = [
        Share(P["line"], P["line_s"]) * Walk(span, REACH * span / 2),
        Share(P["drift"], P["drift_s"]) * Walk(span, persistence),
        Share(P["walk"], P["walk_s"]) * Walk(span),
    ]
    taken = []
    for period, (_, most_harmonics, fewest_cycles) in CYCLES.items():
        # Months and quarters differ in length, so the last harmonic gets some slack.
        n_harmonics = min(int(period / step / 2 + 0.25), most_harmonics)
        if n_harmonics and span >= fewest_cycles * period and _varies(days, period):
            smoothness = _around("smoothness", P["sm"], P["sm_s"])
            memory = _around("memory", P["mem"] * max(period, np.sqrt(period * span) / 4), P["mem_s"])
            terms.append(Share(P["season"], P["season_s"]) * Season(period, n_harmonics, smoothness, memory))
            taken.append((days, period))
    if finds_cycle and (period := clear_resonance(days, rows.Y, taken)):
        if not any(_is_overtone(period, season, span) for _, season in taken):
            cycle = Oscillator(period)
            cycle._learns_period_ = True
            terms.append(Share(P["season"], P["season_s"]) * cycle)
    terms.append(Share(P["dist"], P["dist_s"]) * Disturbance(_around("memory", P["dmem"] * step, P["dmem_s"])))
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
