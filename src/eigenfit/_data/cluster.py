"""Rows that stay on the workers of a Dask cluster. Importing this needs ``distributed``."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any
from uuid import uuid4

from distributed import Client, Future, get_worker, wait

from eigenfit._backends import Backend, get_backend
from eigenfit._backends.base import blocks
from eigenfit._backends.progress import Progress
from eigenfit._backends.threads import blas_threads
from eigenfit._common import Array
from eigenfit._data.broadcast import Broadcaster, Payload, unpack
from eigenfit._data.dataset import Part, add, chunk_rows, reduce_chunks
from eigenfit._data.rows import Rows
from eigenfit._data.stream import Scattered

# A task holds all its partitions in memory, even those that the worker had spilled to disk.
_PARTITIONS_PER_TASK = 4
_MOST_RETRIES = 3
_WORKER_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class _Shard:
    """The sum over some partitions, made by the worker that holds them."""

    worker: str
    numbers: list[int]
    total: Future


@dataclass(frozen=True)
class Partitions:
    """Values on the workers, which Dask computes again if they are lost.

    `steps` are applied to each value anew in every pass, so the rows are stored only once.
    """

    client: Client
    broadcaster: Broadcaster
    stored: dict[int, Future]
    steps: tuple[Callable, ...] = ()

    def map(self, step: Callable) -> "Partitions":
        return replace(self, steps=(*self.steps, step))

    def only(self, numbers: Iterable[int]) -> "Partitions":
        return replace(self, stored={number: self.stored[number] for number in numbers})

    def reduce(self, function: Callable[[int, Any], Any]) -> Any:
        """Apply the function to each partition's number and value, and `add` up the results."""
        # Tasks are pinned to their workers, or Dask would move rows to idle ones. So this loop must
        # itself reassign the shard of a worker that leaves.
        payload = self.broadcaster.pack(partial(_visit, self.steps, function))
        shards: list[_Shard] = []
        unassigned = list(self.stored)
        n_failures = Counter[int]()
        while True:
            shards += self._assign(unassigned, payload)
            total = _tree_sum(self.client, [shard.total for shard in shards])
            finished, result = self._fetch(total, {shard.worker for shard in shards})
            if finished:
                return result
            present = self.client.nthreads()
            unassigned = [n for s in shards if s.worker not in present for n in s.numbers]
            shards = [shard for shard in shards if shard.worker in present]
            n_failures.update(unassigned)
            if max(n_failures.values(), default=0) > _MOST_RETRIES:
                raise RuntimeError(
                    f"{_MOST_RETRIES + 1} workers in turn died on the same rows. If their logs say "
                    "that memory ran out, use smaller partitions or fewer centres."
                )

    def _assign(self, numbers: list[int], payload: Payload) -> list[_Shard]:
        held: dict[str, list[int]] = defaultdict(list)
        n_threads, holders = self._locate(numbers)
        self.broadcaster.keep_only(n_threads)
        for number, workers in zip(numbers, holders, strict=True):
            held[min(workers, key=lambda worker: len(held.get(worker, ())))].append(number)
        return [self._shard(worker, n_threads[worker], held[worker], payload) for worker in held]

    def _locate(self, numbers: list[int]) -> tuple[dict[str, int], list[set[str]]]:
        """Each worker's thread count and each partition's workers, once all are computed."""
        wanted = [self.stored[number] for number in numbers]
        while True:
            where, n_threads = self.client.who_has(wanted), self.client.nthreads()
            holders = [n_threads.keys() & where.get(future.key, ()) for future in wanted]
            if all(holders):
                return n_threads, holders
            for future in wait(wanted).done:
                if future.status == "error":
                    future.result()

    def _shard(self, worker: str, n_threads: int, numbers: list[int], payload: Payload) -> _Shard:
        """A chain of one-thread tasks for each of the worker's threads, and then their sum."""
        submit = partial(self.client.submit, workers=[worker], pure=False)
        packed = payload.for_worker(worker)
        totals = []
        for first in range(min(n_threads, len(numbers))):
            assigned = numbers[first::n_threads]
            total = None
            for block in blocks(len(assigned), _PARTITIONS_PER_TASK):
                values = [self.stored[number] for number in assigned[block]]
                total = submit(_add_partitions, total, *packed, assigned[block], *values)
            totals.append(total)
        return _Shard(worker, numbers, submit(_add_all, *totals))

    def _fetch(self, total: Future, workers: set[str]) -> tuple[bool, Any]:
        """Whether the result arrived before any of the workers left, and the result if so."""
        with futures.ThreadPoolExecutor(1) as pool:
            try:
                result = pool.submit(total.result)
                while not futures.wait([result], _WORKER_POLL_SECONDS).done:
                    if not workers <= self.client.nthreads().keys():
                        return False, None
                return True, result.result()
            finally:
                if not result.done():
                    total.cancel()


def _tree_sum(client: Client, parts: list[Future]) -> Future:
    """A new task that adds the parts in pairs."""
    while True:
        pairs = blocks(len(parts), 2)
        parts = [client.submit(_add_all, *parts[pair], pure=False) for pair in pairs]
        if len(parts) == 1:
            return parts[0]


def _add_all(*parts: Any) -> Any:
    return reduce(add, parts)


def _add_partitions(
    total: Any, pickled: bytes, arrays: dict[str, Array], numbers: Sequence[int], *values: Any
) -> Any:
    visit = unpack(pickled, arrays)
    with blas_threads(1):
        for number, value in zip(numbers, values, strict=True):
            total = add(total, visit(number, value))
    return total


def _visit(steps: tuple[Callable, ...], function: Callable, number: int, value: Any) -> Any:
    try:
        for step in steps:
            value = step(value)
    # Its row numbers count from the start of the partition.
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from error
    return function(number, value)


class Cluster(Scattered):
    """Partitions of `Rows`. Each task gets a back end like the caller's, with one thread."""

    def __init__(self, partitions: Partitions, backend: Backend) -> None:
        self._partitions = partitions
        self._make_backend = partial(get_backend, backend.name, 1)
        # The name of the Dask events by which the workers move the caller's progress bar.
        self._topic = f"eigenfit-progress-{uuid4().hex}" if backend.progress.verbose else None

    def reduce(self, function: Callable[[Rows, Backend], Part], backend: Backend) -> Part:
        partitions, topic = self._partitions, self._topic
        if topic is None:
            return partitions.reduce(partial(_reduce_rows, function, self._make_backend))
        partitions.client.subscribe_topic(topic, lambda event: backend.progress.advance(event[1]))
        try:
            reporting = partial(_report_progress, topic, function)
            return partitions.reduce(partial(_reduce_rows, reporting, self._make_backend))
        finally:
            partitions.client.unsubscribe_topic(topic)


def _reduce_rows(
    function: Callable, make_backend: Callable[[], Backend], _: int, rows: Rows
) -> Any:
    # No chunk spans two partitions: a chunk seeds its own sample, which must not depend on
    # which partitions share a worker.
    chunks = blocks(len(rows), chunk_rows(rows.X.shape[1] + rows.Y.shape[1]))
    backend = make_backend()
    with backend.running():
        return reduce_chunks((rows[chunk] for chunk in chunks), function, backend)


class _ProgressCounter(Progress):
    """Accumulates progress on a worker, to be sent to the caller's progress bar."""

    amount = 0.0

    def advance(self, amount: float = 1) -> None:
        self.amount += amount


def _report_progress(topic: str, function: Callable, rows: Rows, backend: Backend) -> Any:
    backend.progress = tally = _ProgressCounter(verbose=False)
    result = function(rows, backend)
    if tally.amount:
        get_worker().log_event(topic, tally.amount)
    return result
