"""``--scheduler``: a Parquet table as a Dask frame. Dask is imported only when it is asked for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from eigenfit._cells.convert import without
from eigenfit._cells.lists import is_list_type
from eigenfit._cells.names import match_labels
from eigenfit._cli.examples import Examples
from eigenfit._files import TableFile
from eigenfit._files.parquet import ParquetSource


@contextmanager
def connected(address: str, file: TableFile) -> Iterator[None]:
    if not isinstance(file.source, ParquetSource):
        raise ValueError(f"--scheduler needs a folder of Parquet files, which {file.path} is not.")
    if file.options.decimal or file.options.date_order:
        raise ValueError("With --scheduler, store numbers and dates as such in the Parquet files.")
    try:
        import dask.dataframe  # noqa: F401
        from dask.distributed import Client
    except ImportError:
        raise ImportError(
            "--scheduler needs Dask. Install eigenfit[dask], or: pip install 'dask[complete]'"
        ) from None
    try:
        client = Client(address)
    except (OSError, ValueError) as error:
        raise ValueError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        if not client.nthreads():
            raise ValueError(f"The scheduler at {address} has no workers. Start some first.")
        yield


def usable_rows(examples: Examples) -> Any:
    """The rows that `examples` counted, with the target as it read it."""
    import dask.dataframe

    file = examples.file
    names = list(dict.fromkeys([*examples.features, *examples.roles.values()]))
    if refused := set(file.source.find(names)) & set(file.source.refusals):
        raise ValueError(file.source.refusals[min(refused)])
    read = partial(_read, file.source, file.options.na_values, names)
    frame = dask.dataframe.from_map(read, _parts(file), meta=read(None), enforce_metadata=False)
    codes = set(file.options.categorical) & set(examples.features)
    frame = frame.astype(dict.fromkeys(codes, "category"))
    target = examples.target
    if examples.table.kinds[target] == "category":
        spell = partial(_as_labels, examples.labels)
        frame[target] = frame[target].map_partitions(spell, meta=(target, object))
    else:
        frame[target] = frame[target].astype(np.float64)
    frame = frame[frame[target].notnull()]
    return frame[frame[examples.weight] != 0] if examples.weight else frame


def predictions(
    file: TableFile, names: list[str], kept: list[str], results: Callable
) -> Iterator[pd.DataFrame]:
    """``results(named columns, kept columns)`` of each partition in order, a few at a time."""
    from dask import delayed
    from dask.distributed import get_client

    client = get_client()
    read = partial(_read, file.source, file.options.na_values, names)
    work = client.scatter(partial(_predict, read, file.source, kept, results))
    tasks = [delayed(_call)(work, part) for part in _parts(file)]
    size = 2 * sum(client.nthreads().values())
    for start in range(0, len(tasks), size):
        for future in client.compute(tasks[start : start + size]):
            if (frame := future.result()) is not None:
                yield frame


def _parts(file: TableFile) -> range:
    assert isinstance(file.source, ParquetSource)
    return range(len(file.source.parts))


def _columns(source: Any, names: list[str], part: int | None) -> pa.Table:
    """A part of the table, read by the same code that checked it. None gives only the types."""
    positions = source.find(names)
    schema = pa.schema(
        [source.schema[j].with_name(n) for j, n in zip(positions, names, strict=True)]
    )
    batches = [] if part is None else source.read_part(source.parts[part], positions)
    return pa.Table.from_batches([pa.record_batch(cells, schema) for _, cells in batches], schema)


def _read(source: Any, markers: Sequence[str], names: list[str], part: int | None) -> pd.DataFrame:
    names = names or source.names[:1]  # A model that uses no column still predicts for each row.
    columns = [without(c.combine_chunks(), markers) for c in _columns(source, names, part).columns]
    return pa.table(columns, names=names).to_pandas(date_as_object=False, types_mapper=_list_type)


def _list_type(kind: pa.DataType) -> pd.ArrowDtype | None:
    """Dask would turn a column of Python lists into text."""
    return pd.ArrowDtype(kind) if is_list_type(kind) else None


def _as_labels(labels: Any, cells: pd.Series) -> pd.Series:
    codes = match_labels(cells, labels)
    return pd.Series(np.where(codes >= 0, labels[codes], None), cells.index, object, cells.name)


def _call(function: Callable, part: int) -> Any:
    return function(part)


def _predict(
    read: Callable, source: Any, kept: list[str], results: Callable, part: int
) -> pd.DataFrame | None:
    if not len(frame := read(part)):
        return None
    return results(frame, _columns(source, kept, part).to_pandas(types_mapper=pd.ArrowDtype))
