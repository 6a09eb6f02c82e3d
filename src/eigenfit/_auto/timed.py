"""A fit with a time limit: whole fits of growing size, of which the last to finish stands."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from time import monotonic

import numpy as np

from eigenfit import _deadline as deadline
from eigenfit import _displays as displays
from eigenfit._auto.recipe import EFFORTS
from eigenfit._auto.table_fit import Result
from eigenfit._common import Array
from eigenfit._input.batch import Batch
from eigenfit._input.census import Census
from eigenfit._input.sources import Arrays, Source
from eigenfit._options import option

#: No fit is much quicker, whatever the table.
LEAST_SECONDS = 0.5
_FIRST_ROWS, _FIRST_CELLS, _FEWEST_FIRST_ROWS = 500, 20_000, 100
_LEAST_GROWTH, _MOST_GROWTH = 1.5, 8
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


def fit_in_time(
    fit: Fit, source: Source, census: Census, effort: str, clock: Clock, may_sample: bool
) -> Result:
    """First "fast" on growing samples, then each effort up to the wanted one on all rows.

    The first fit always finishes. A later one starts only if it may finish, and ends at the
    deadline that the caller has set.
    """
    pool = census.sample.thinned().parts[0] if census.sample else source.collect(census.n_given)
    order, has_classes = _sampling_order(pool, census), census.totals.targets(None).classes
    efforts = list(EFFORTS[: EFFORTS.index(effort) + 1])
    first = int(np.clip(_FIRST_CELLS // census.n_columns, _FEWEST_FIRST_ROWS, _FIRST_ROWS))
    first += 0 if has_classes is None else len(has_classes)

    def attempt(n_rows: int) -> Result:
        displays.note(
            f"{clock.elapsed / clock.limit:.0%} of the time is used. Fitting {n_rows:,} of "
            f"{census.n_rows:,} rows with {option('effort', efforts[0])}."
        )
        if n_rows == census.n_rows:
            return fit(source, census, efforts[0])
        rows = np.sort(order[:n_rows])
        part = replace(census, n_given=n_rows, n_rows=n_rows, sample=None)
        result = fit(Arrays(pool[rows]), part, efforts[0])
        return _of_all_rows(result, rows if source.in_memory else None)

    def next_size(n_rows: float) -> int:
        """A sample that is nearly the whole table saves nothing."""
        is_whole = not may_sample or n_rows * _LEAST_GROWTH > census.n_rows
        return census.n_rows if is_whole else int(min(n_rows, len(order)))

    n_rows, began = next_size(first), monotonic()
    with deadline.ending_at(np.inf):
        best, done = attempt(n_rows), (n_rows, efforts[0])
    notes = []
    if clock.elapsed > _GRACE * clock.limit:
        notes.append(clock.too_short(f"the smallest fit needed {clock.elapsed:.1f} s"))
    while n_rows < census.n_rows or len(efforts) > 1:
        # Time grows no faster than the rows, but for a short stretch, and with the effort.
        room = clock.left / (monotonic() - began)
        if room < _LEAST_GROWTH:
            break
        if n_rows == census.n_rows:
            del efforts[0]
        else:
            n_rows = next_size(
                n_rows * (room if n_rows == len(order) else min(2 * room, _MOST_GROWTH))
            )
            if n_rows == done[0]:
                break
        began = monotonic()
        try:
            best, done = attempt(n_rows), (n_rows, efforts[0])
        except deadline.OutOfTime:
            break
    if done != (census.n_rows, effort):
        notes.append(
            f"{option('time_limit', clock.limit)} allowed a fit of {done[0]:,} of the "
            f"{census.n_rows:,} rows with {option('effort', done[1])}. More time may give a "
            "better model."
        )
    return best._replace(warnings=best.warnings + notes)


def _sampling_order(pool: Batch, census: Census) -> Array:
    """The rows of positive weight in random order, but with one of each class first."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(pool.w))
    if census.totals.targets(None).classes is None:
        return order
    firsts = np.unique(pool.y[order], return_index=True)[1]
    return np.r_[order[firsts], np.delete(order, firsts)]


def _of_all_rows(result: Result, positions: Array | None) -> Result:
    """From the fit of a sample, whose rows have these positions unless they are of a stream."""
    outliers = result.outliers
    if outliers is not None and len(outliers):
        outliers = None if positions is None else positions[outliers]
    return result._replace(held_out=replace(result.held_out, in_order=False), outliers=outliers)
