"""Our threads and BLAS's, kept from competing for the same cores."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from numbers import Integral
from typing import TypeVar

from joblib import cpu_count

from eigenfit._backends import blas_limits

Item = TypeVar("Item")
Result = TypeVar("Result")

_local = threading.local()
_cores = cache(cpu_count)


def blas_threads(count: int) -> AbstractContextManager:
    """Give BLAS this many threads. Inside one of our workers it keeps its single thread."""
    return nullcontext() if _is_worker() else blas_limits.limited_to(count)


def _is_worker() -> bool:
    return getattr(_local, "is_worker", False)


def thread_count(n_jobs: int | None) -> int:
    """Threads to use. None follows BLAS's own limit, which joblib and Dask set in workers."""
    if n_jobs is None:
        return max(1, min([_cores(), *blas_limits.given_limits()]))
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a whole number other than 0; got {n_jobs!r}.")
    return min(n_jobs, _cores()) if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)


def spread(
    work: Callable[[Iterator[Item]], Result], items: Sequence[Item], n_threads: int
) -> list[Result]:
    """Divide the items among threads, and return the result of `work` on each thread's share.

    The division is fixed, so sums repeat to the last bit. The threads end with the call, which
    keeps forking safe, and they stop at their next item after an error or Ctrl-C.
    """
    n_threads = min(n_threads, len(items))
    if n_threads <= 1 or _is_worker():
        return [work(iter(items))]
    stop = threading.Event()

    def run_shard(first: int) -> Result:
        _local.is_worker = True
        try:
            with blas_limits.limited_to(1):  # some libraries keep a limit for each thread
                return work(item for item in items[first::n_threads] if not stop.is_set())
        except BaseException:
            stop.set()
            raise
        finally:
            _local.is_worker = False

    with blas_threads(1), ThreadPoolExecutor(n_threads - 1) as pool:
        try:
            others = [pool.submit(run_shard, first) for first in range(1, n_threads)]
            return [run_shard(0), *(shard.result() for shard in others)]
        finally:
            stop.set()


def interruptible(call: Callable[[], Result], n_blas_threads: int = 1) -> Result:
    """Make one long call that releases the GIL.

    Ctrl-C returns at once, while the call finishes in the background.
    """
    count = 1 if _is_worker() else n_blas_threads

    def run() -> Result:
        with blas_threads(count):
            return call()

    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(run).result()
    finally:
        pool.shutdown(wait=False)
