"""From Dask arrays and data frames to partitions of (X, y, sample_weight, groups)."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from numbers import Real
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from distributed import get_client
from scipy import sparse
from sklearn.utils import check_consistent_length

from eigenfit._common import Array, is_dask
from eigenfit._data.broadcast import Broadcaster
from eigenfit._data.cluster import Partitions

_NAMES = ("X", "y", "sample_weight", "groups")


def row_blocks(values: Any, name: str) -> list[Delayed]:
    """Whole rows of a Dask array or frame, partition by partition."""
    if getattr(values, "ndim", None) not in ((2,) if name == "X" else (1, 2)):
        raise ValueError(
            f"{name} must be a Dask array or data frame with a row for each sample"
            f"{' and a column for each feature' if name == 'X' else ''}; got a "
            f"{type(values).__name__} of {getattr(values, 'ndim', 'unknown')} dimensions."
        )
    if hasattr(values, "numblocks") and values.ndim == 2:
        values = values.rechunk({1: -1})
    # Optimised apart, X and y of one frame would each compute it, perhaps in another row order.
    return list(np.ravel(values.to_delayed(optimize_graph=False)))


@contextmanager
def loaded(X: Any, y: Any, sample_weight: Any, groups: Any) -> Iterator[Partitions]:
    """Hold the inputs on the workers, with their rows paired by position.

    Gives the partitions of X that have rows.
    """
    partitions = _load(X, y, sample_weight, groups)
    try:
        yield partitions
    # Otherwise the workers would keep the rows until the next garbage collection here.
    finally:
        partitions.broadcaster.clear()
        for future in partitions.stored.values():
            future.release()


def _load(X: Any, y: Any, sample_weight: Any, groups: Any) -> Partitions:
    try:
        client = get_client()
    except ValueError:
        raise ValueError(
            "Fitting Dask data needs a running dask.distributed client. Start one with Client() "
            "for this machine or Client(address) for a cluster, or pass X.compute()."
        ) from None
    given = dict(zip(_NAMES, (X, y, sample_weight, groups), strict=True))
    columns = [_blocks(values, name) for name, values in given.items()]
    # Building tuples makes Dask compute the parts of a batch on the same worker.
    batches = [dask.delayed(tuple)(list(parts)) for parts in zip_longest(*columns)]
    stored = dict(enumerate(client.compute(batches, optimize_graph=False)))
    partitions = Partitions(client, Broadcaster(client), stored)

    lengths = np.array([row_counts for _, row_counts in sorted(partitions.reduce(_lengths))])
    counts = lengths.sum(axis=0)
    present = [j for j, column in enumerate(columns) if column]
    for j in present:
        if counts[j] != counts[0]:
            raise ValueError(f"X has {counts[0]:,} rows, but {_NAMES[j]} has {counts[j]:,}.")
    if not counts[0]:
        raise ValueError("There are no rows to fit: every partition of X is empty.")
    used = np.flatnonzero(lengths[:, 0]).tolist()
    if misaligned := [j for j in present if (lengths[:, j] != lengths[:, 0]).any()]:
        partitions = _recut(partitions, np.cumsum(lengths, axis=0), misaligned, used)
    return partitions.only(used).map(_with_one_index)


def fetch_beside(predictions: Any, X: Any, y: Any, sample_weight: Any) -> list[Any]:
    """Compute the lazy predictions, y and sample_weight together, so that their rows match."""
    blocks = [
        row_blocks(predictions, "The predictions"),
        [dask.delayed(_index_only)(block) for block in row_blocks(X, "X")],
        _blocks(y, "y"),
        _blocks(sample_weight, "sample_weight"),
    ]
    columns = dask.compute(*blocks, optimize_graph=False)
    predictions, rows, y, w = (join_rows(parts) if parts else None for parts in columns)
    check_consistent_length(predictions, y, w)
    _with_one_index((rows, y, w, None))
    return [predictions, y, w]


def _index_only(block: Any) -> Any:
    return block.iloc[:, :0] if isinstance(block, pd.DataFrame) else np.empty(0)


def join_rows(parts: list[Any]) -> Any:
    """Arrays, frames or series, one below the other."""
    if isinstance(parts[0], pd.DataFrame | pd.Series):
        from dask.dataframe.dispatch import concat  # unites the levels of categories

        return concat(parts)
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def _blocks(values: Any, name: str) -> list[Delayed]:
    if is_dask(values):
        return row_blocks(values, name)
    weighs_all_alike = name == "sample_weight" and isinstance(values, Real) and float(values) > 0
    if values is None or weighs_all_alike:
        return []
    if not isinstance(values, pd.DataFrame | pd.Series):
        values = np.atleast_1d(values)
    return [dask.delayed(values, traverse=False)]


def _lengths(number: int, batch: tuple) -> list[tuple[int, list[int]]]:
    return [(number, [0 if values is None else values.shape[0] for values in batch])]


def _recut(
    partitions: Partitions, ends: Array, misaligned: list[int], used: list[int]
) -> Partitions:
    """Repartition the `misaligned` inputs like X. `ends` (n_partitions, 4) are running counts."""
    submit, old = partitions.client.submit, partitions.stored
    starts = np.vstack([np.zeros_like(ends[0]), ends[:-1]])
    stored = {}
    for number in used:
        pieces = {}
        for j in misaligned:
            low = np.maximum(starts[number, 0], starts[:, j]) - starts[:, j]
            high = np.minimum(ends[number, 0], ends[:, j]) - starts[:, j]
            pieces[j] = [
                submit(_piece, old[int(i)], j, int(low[i]), int(high[i]), pure=False)
                for i in np.flatnonzero(low < high)
            ]
        stored[number] = submit(_with_pieces, old[number], pieces, pure=False)
    return replace(partitions, stored=stored)


def _piece(batch: tuple, j: int, start: int, stop: int) -> Any:
    return getattr(batch[j], "iloc", batch[j])[start:stop]


def _with_pieces(batch: tuple, pieces: dict[int, list]) -> tuple:
    return tuple(join_rows(pieces[j]) if j in pieces else values for j, values in enumerate(batch))


def _with_one_index(batch: tuple) -> tuple:
    """Dask sorts and shuffles frames freely, so unequal indexes are a sign of mismatched rows."""
    labelled = [
        (name, values.index)
        for name, values in zip(_NAMES, batch, strict=True)
        if isinstance(values, pd.DataFrame | pd.Series)
    ]
    for name, index in labelled[1:]:
        if not index.equals(labelled[0][1]):
            raise ValueError(
                f"{labelled[0][0]} and {name} have different indexes, so their rows may not match. "
                f"Take both from one Dask frame, or pass {name}.values to pair them by position."
            )
    return batch
