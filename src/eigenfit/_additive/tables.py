"""A term's effects as a data frame."""

from typing import Any

import numpy as np
import pandas as pd

from eigenfit._additive.axes import Axis, LevelAxis
from eigenfit._additive.function import Term
from eigenfit._columns import EncodedColumn
from eigenfit._common import Array

#: The label of the cell that stands for unseen levels, and in a pair for the rarer ones too.
OTHER = "(other)"
FIGURES = ("effect", "lower", "upper", "rows")
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def cell_values(axis: Axis, column: EncodedColumn) -> pd.Series:
    """What each cell stands for, in the raw column's own type. A gap is a missing value."""
    if isinstance(axis, LevelAxis):
        return pd.Series([*axis.labels, OTHER], dtype=object)
    knots: Any = axis.knots
    if axis.cycle == "weekday":
        values = pd.Series([_WEEKDAYS[int(day)] for day in knots], dtype=object)
    elif axis.cycle is None and column.kind == "date":
        values = pd.Series(np.round(1000 * knots).astype("M8[ms]"))
        if column.zone:
            values = values.dt.tz_localize(column.zone, ambiguous=True, nonexistent="shift_forward")
    elif column.kind == "duration":
        values = pd.Series(pd.to_timedelta(knots, unit="s"))
    else:
        values = pd.Series(knots > 0.5 if column.kind == "boolean" else knots)
    return values.reindex(range(axis.size))


def is_listed(term: Term) -> Array:
    """All cells (height, width), except that of other levels where no row is in it."""
    sides = [np.ones(size, bool) for size in term.rows.shape]
    for side, axis in enumerate(term.axes):
        if isinstance(axis, LevelAxis):
            sides[side][-1] = term.rows.take(-1, side).any()
    return np.outer(*sides)


def effects_frame(
    term: Term,
    ends: tuple[Array, Array],
    columns: list[EncodedColumn],
    outputs: tuple[str, list[Any]] | None,
) -> pd.DataFrame:
    """`outputs` has a heading and a label for each, if there are several."""
    cells, k = np.nonzero(is_listed(term)), len(term.effects)
    frame: dict[str, Any] = {}
    if outputs:
        frame[outputs[0]] = pd.Series(outputs[1]).repeat(len(cells[0])).reset_index(drop=True)
    for axis, places in zip(term.axes, cells, strict=False):
        name = axis.name
        while name in FIGURES or name in frame:
            name += "_"
        values = cell_values(axis, columns[axis.source]).iloc[np.tile(places, k)]
        frame[name] = values.reset_index(drop=True).infer_objects()
    figures = term.effects, *ends, np.broadcast_to(term.rows, term.effects.shape)
    for name, values in zip(FIGURES, figures, strict=True):
        frame[name] = values[:, cells[0], cells[1]].ravel()
    return pd.DataFrame(frame)
