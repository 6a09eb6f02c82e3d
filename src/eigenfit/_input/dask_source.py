"""Partitions on a Dask cluster as a source. Importing this needs ``distributed``."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from eigenfit._backends import Backend
from eigenfit._data.cluster import Cluster, Partitions
from eigenfit._data.dask_input import loaded
from eigenfit._data.rows import Rows
from eigenfit._data.stream import Scattered
from eigenfit._input.batch import Batch
from eigenfit._input.sources import Source


@contextmanager
def on_cluster(given: Batch) -> Iterator[Source]:
    with loaded(given.X, given.y, given.w, given.groups) as partitions:
        yield DaskSource(partitions.map(lambda parts: Batch(*parts)))


class DaskSource(Source):
    is_remote = True

    def __init__(self, partitions: Partitions) -> None:
        self._partitions = partitions

    def map(self, step: Callable[[Batch], Any]) -> Source:
        return DaskSource(self._partitions.map(step))

    def checked(self, check: Callable[[Batch], Batch]) -> Source:
        # The workers get copies of the function, so it must learn the columns here first.
        first = self._partitions.only([min(self._partitions.stored)])
        check(*first.reduce(_first_row))
        return self.map(check)

    def reduce(self, function: Callable[[int, Batch], Any]) -> Any:
        return self._partitions.reduce(function)

    def dataset(self, as_rows: Callable[[Batch], Rows], backend: Backend) -> Scattered:
        return Cluster(self._partitions.map(as_rows), backend)


def _first_row(_: int, batch: Batch) -> list[Batch]:
    return [Batch(*[getattr(values, "iloc", values)[:1] for values in (batch.X, batch.y)])]
