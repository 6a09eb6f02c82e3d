"""A fit with a time limit: whole fits of growing size, of which the last to finish stands."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from time import monotonic
from typing import NamedTuple

import numpy as np

from eigenfit import _deadline as deadline
from eigenfit import _displays as displays
from eigenfit._auto.recipe import EFFORTS
from eigenfit._common import Array
from eigenfit._input.batch import Batch
from eigenfit._input.census import Census
from eigenfit._input.sources import Arrays, Source
from eigenfit._input.targets import ClassTotals
from eigenfit._options import option
from eigenfit._tabular.fit import Result

#: No fit is much quicker, whatever the table.
LEAST_SECONDS = 0.5
_FIRST_ROWS, _FIRST_CELLS, _FEWEST_FIRST_ROWS = 500, 20_000, 100
_LEAST_GROWTH, _MOST_GROWTH = 1.3, 4
_FIXED_SHARE, _MARGIN = 0.7, 0.7
_GRACE = 1.2  # An overrun of less than this factor goes unmentioned.

#: Fits these rows with this effort.
Fit = Callable[[Source, Census, str], Result]


@dataclass(frozen=True)
class Clock:
    start: float
    limit: float

    @property
    def elapsed(self) -> float:
        return monotonic() - self.start

    @property
    def left(self) -> float:
        return self.limit - self.elapsed

    def too_short(self, need: str) -> str:
        return f"{option('time_limit', self.limit)} is too short: {need}."


class _Attempt(NamedTuple):
    n_rows: int
    effort: str
    seconds: float
    result: Result


def fit_in_time(
    fit: Fit, source: Source, census: Census, effort: str, clock: Clock, may_sample: bool
) -> Result:
    """First "fast" on growing samples, then each effort up to the wanted one on all rows.

    The first fit always finishes. A later one starts only if it may finish, and ends at the
    deadline that the caller has set.
    """
    pool = census.sample.thinned().parts[0] if census.sample else source.collect(census.n_given)
    order, n_classes = _sampling_order(pool, census)

    def attempt(n_rows: int, level: str) -> _Attempt:
        displays.note(
            f"{clock.elapsed / clock.limit:.0%} of the time is used. Fitting {n_rows:,} of "
            f"{census.n_rows:,} rows with {option('effort', level)}."
        )
        began = monotonic()
        if n_rows == census.n_rows:
            result = fit(source, census, level)
        else:
            rows = np.sort(order[:n_rows])
            part = replace(census, n_given=n_rows, n_rows=n_rows, sample=None)
            result = fit(Arrays(pool[rows]), part, level)
            result = _of_all_rows(result, rows if source.in_memory else None)
        return _Attempt(n_rows, level, monotonic() - began, result)

    def size_near(n_rows: float) -> int:
        """A sample that is nearly the whole table saves nothing."""
        is_whole = not may_sample or n_rows * _LEAST_GROWTH > census.n_rows
        return census.n_rows if is_whole else int(min(n_rows, len(order)))

    size = np.clip(_FIRST_CELLS // census.n_columns, _FEWEST_FIRST_ROWS, _FIRST_ROWS) + n_classes
    with deadline.ending_at(np.inf):
        first = last = attempt(size_near(size), EFFORTS[0])
    notes = []
    if clock.elapsed > _GRACE * clock.limit:
        notes.append(clock.too_short(f"the smallest fit needed {clock.elapsed:.1f} s"))
    with suppress(deadline.OutOfTime):
        while last.n_rows < census.n_rows and clock.left > last.seconds:
            size = _affordable_rows(first, last, clock.left)
            if last.n_rows < len(order):  # A stream's sample is the last step before all its rows.
                size = min(size, _MOST_GROWTH * last.n_rows)
            if size_near(size) < min(_LEAST_GROWTH * last.n_rows, census.n_rows):
                break
            last = attempt(size_near(size), last.effort)
        while last.n_rows == census.n_rows and last.effort != effort and clock.left > last.seconds:
            last = attempt(last.n_rows, EFFORTS[EFFORTS.index(last.effort) + 1])
    if (last.n_rows, last.effort) != (census.n_rows, effort):
        notes.append(
            f"{option('time_limit', clock.limit)} allowed a fit of {last.n_rows:,} of the "
            f"{census.n_rows:,} rows with {option('effort', last.effort)}. More time may give a "
            "better model."
        )
    return last.result._replace(warnings=last.result.warnings + notes)


def _affordable_rows(first: _Attempt, last: _Attempt, seconds: float) -> float:
    """Most of the first fit's time is taken for a fixed cost, and the rest grows with the rows."""
    fixed = _FIXED_SHARE * min(first.seconds, last.seconds)
    return _MARGIN * last.n_rows * (seconds - fixed) / max(last.seconds - fixed, 1e-9)


def _sampling_order(pool: Batch, census: Census) -> tuple[Array, int]:
    """The rows of positive weight in random order but for one of each class, which come first.

    Also returns the number of classes.
    """
    order = np.random.default_rng(0).permutation(np.flatnonzero(pool.w))
    if not isinstance(census.totals, ClassTotals):
        return order, 0
    firsts = np.unique(pool.y[order], return_index=True)[1]
    return np.r_[order[firsts], np.delete(order, firsts)], len(firsts)


def _of_all_rows(result: Result, positions: Array | None) -> Result:
    """From the fit of a sample, whose rows have these positions unless they are of a stream."""
    outliers = result.outliers
    if outliers is not None and len(outliers):
        outliers = None if positions is None else positions[outliers]
    return result._replace(held_out=replace(result.held_out, in_order=False), outliers=outliers)
