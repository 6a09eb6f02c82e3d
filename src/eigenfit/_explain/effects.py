"""Which of the user's columns matter to a fitted model, and how its prediction moves with them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eigenfit._backends.base import blocks
from eigenfit._columns import TableEncoder
from eigenfit._common import Array, largest

_MOST_EFFECTS = 8
_EFFECT_ROWS, _SHUFFLED_ROWS = 32, 3000
_MOST_WORDS = 12
_MOST_SINGLE_COLUMNS = 200

Predict = Callable[[Array], Array]


def importances(predict: Predict, Z: Array, encoder: TableEncoder) -> Array:
    """Each raw column's share of the squared change in the predictions when it is shuffled.

    The rows Z must be in random order. Very many columns are first shuffled in runs of neighbours.
    Only the runs that matter most are then taken apart, and any other's columns share its change.
    """
    n = len(encoder.columns)
    runs = blocks(n, 1 if n <= _MOST_SINGLE_COLUMNS else int(np.sqrt(n) / 2))
    n_rows = np.clip(_SHUFFLED_ROWS // len(runs), 64, 256)
    Z = Z[: int(np.clip(2**21 // (len(runs) * Z.shape[1]), 16, n_rows))]
    of_runs, sizes = _changes(predict, Z, encoder, runs), [run.stop - run.start for run in runs]
    is_used = np.array([column.stop > column.start for column in encoder.columns])
    n_used = np.add.reduceat(is_used, [run.start for run in runs], dtype=int)
    changes = np.repeat(of_runs / np.maximum(n_used, 1), sizes) * is_used
    if len(runs) < n:
        chosen = np.argsort(-changes, kind="stable")[:_MOST_SINGLE_COLUMNS]
        changes[chosen] = _changes(predict, Z, encoder, [slice(j, j + 1) for j in chosen])
    return changes / (changes.sum() or 1)


def _changes(predict: Predict, Z: Array, encoder: TableEncoder, runs: list[slice]) -> Array:
    """The squared change in the predictions when each run of raw columns is shuffled."""
    before, others, changes = predict(Z), np.roll(Z, 1, axis=0), np.zeros(len(runs))
    for block in blocks(len(runs), 1 + 2**21 // Z.size):
        shuffled = np.repeat(Z[None], len(runs[block]), axis=0)
        for rows, run in zip(shuffled, runs[block], strict=True):
            span = slice(encoder.columns[run.start].start, encoder.columns[run.stop - 1].stop)
            rows[:, span] = others[:, span]
        moved = (shuffled != Z).any(axis=2)
        after = np.repeat(before[None], len(shuffled), axis=0)
        if moved.any():
            after[moved] = predict(shuffled[moved])
        changes[block] = ((after - before) ** 2).sum(axis=(1, 2))
    return changes


def effects(
    predict: Predict, Z: Array, encoder: TableEncoder, shares: Array
) -> list[dict[str, Any]]:
    """Partial dependence on the most important columns, in decreasing order of importance.

    Each entry has the column's "name", "kind" and "importance"; the "values" that it was set to
    (a list of labels, or floats: seconds for a duration, and seconds since 1970 for a date); and
    the "means" (n_values, n_outputs) of the predictions. A date's cycles are averaged over. A text
    is set to single words, of which those that raise and lower the predictions most are kept.
    Lists have no entry.
    """
    Z, curves = Z[:_EFFECT_ROWS], []
    for j in largest(shares, _MOST_EFFECTS):
        column = encoder.columns[j]
        coding: Any = column.coding
        values, encoded = column.grid()
        if not len(values):
            continue
        if isinstance(values, np.ndarray):
            values = values.astype(np.float64)
        rows = np.repeat(Z[None], len(encoded), axis=0)
        # A few dates would meet the cycles at random, so only the trend is set.
        width = coding.trend.width if column.kind == "date" else encoded.shape[1]
        rows[:, :, column.start : column.start + width] = encoded[:, None, :width]
        means = predict(rows.reshape(-1, Z.shape[1])).reshape(len(encoded), len(Z), -1).mean(axis=1)
        if column.kind == "text":
            # Of two classes, the second is followed.
            moved = -1 if means.shape[1] <= 2 else np.ptp(means, axis=0).argmax()
            order = np.argsort(-means[:, moved], kind="stable")
            kept = np.delete(order, np.s_[_MOST_WORDS // 2 : -_MOST_WORDS // 2])
            values, means = [values[i] for i in kept], means[kept]
        about = {"name": column.name, "kind": column.kind, "importance": float(shares[j])}
        curves.append(about | {"values": values, "means": means})
    return curves
