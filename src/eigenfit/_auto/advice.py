"""Warnings about tables whose rows follow a date."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.model_selection import TimeSeriesSplit

from eigenfit._auto.members import Member
from eigenfit._columns import EncodedColumn
from eigenfit._columns.frames import get_columns
from eigenfit._common import Array
from eigenfit._estimators.spectral import SpectralRegressor
from eigenfit._input.batch import Batch
from eigenfit._input.census import Census
from eigenfit._input.sources import Arrays
from eigenfit._options import option

_FEWEST_ROWS, _MOST_ROWS = 150, 1500


def advise_on_time(
    X: Any,
    data: Batch,
    columns: list[EncodedColumn],
    importances: Array,
    cv: Any,
    leader: Member | None,
    n_rows: int,
    n_jobs: int | None,
    has_forecast: bool,
) -> list[str]:
    """For the raw table X. `data` holds its encoded rows and least-squares targets.

    `leader` is the heaviest member, unless that is the user's own, and has seen `n_rows`.
    """
    dates = [j for j, column in enumerate(columns) if column.kind == "date"]
    if not dates or data.groups is not None:
        return []
    seconds = [columns[j].read(get_columns(X, [j])[0]) for j in dates]
    directions = dict(zip(dates, map(_direction, seconds), strict=True))
    if isinstance(cv, TimeSeriesSplit):
        if 1 in directions.values() or 1 in map(_direction, data.X.T):  # such as a count of days
            return []
        return [
            f"TimeSeriesSplit takes later rows for the future, but {columns[dates[0]].name!r} does "
            "not increase down the table. Sort the rows by date first."
        ]
    j = max(dates, key=lambda j: abs(directions[j]) * importances[j])
    if cv is not None or leader is None or not directions[j]:
        return []
    order = np.flatnonzero(data.w)[:: directions[j]]
    if (ratio := _forecast_penalty(leader, data[order[-_MOST_ROWS:]], n_rows, n_jobs)) < 1.5:
        return []
    if has_forecast:
        return [
            f"The rows are in order of {columns[j].name!r}, and the target drifts with it. The "
            "reported error holds only between known dates. After the last one, expect the errors "
            "that the intervals show."
        ]
    return [
        f"The rows are in order of {columns[j].name!r}, and the latest are predicted {ratio:.1f} "
        "times worse from earlier rows than from those around them. The reported error and the "
        "intervals hold only between known dates. To forecast, pass "
        f"{option('cv=TimeSeriesSplit()')}."
    ]


def _direction(values: Any) -> int:
    """1 for values that never fall, -1 for those that never rise, and otherwise 0."""
    steps = np.diff(values[~np.isnan(values)])
    return int((steps >= 0).all()) - int((steps <= 0).all())


def _forecast_penalty(leader: Member, data: Batch, n_rows: int, n_jobs: int | None) -> float:
    """The leading member's error on the last fifth of the rows, over its leave-one-out error."""
    n, fitted = len(data), leader.estimator
    if n < _FEWEST_ROWS:
        return 1.0
    past, future = np.split(np.arange(n), [n - n // 5])
    reg, errors = max(fitted.reg_ * n_rows, 1e-6) / n, []
    source = Arrays(replace(data, X=leader.columns(data.X)))
    census = Census.of(source, classes=False)
    for cv in ([(past, future)], None):
        probe = SpectralRegressor(fitted.kernel_, reg=reg, cv=cv, n_jobs=n_jobs)
        positions, scores = Member(probe).fit(source, census)
        late = positions >= len(past)
        errors.append(((scores - data.y[positions])[late] ** 2).sum() / max(late.sum(), 1))
    # An error that is tiny either way is no reason to warn.
    floor = 1e-3 * data.y.var(axis=0).sum() or 1.0
    return float(np.sqrt(errors[0] / max(errors[1], floor)))
