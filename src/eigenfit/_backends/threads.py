"""Our threads and BLAS's, kept from competing for the same cores."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from numbers import Integral
from typing import TypeVar

from joblib import cpu_count

from eigenfit import _deadline as deadline
from eigenfit._backends import blas_limits
from eigenfit._backends.team import Team, current_team, is_in_task

Result = TypeVar("Result")

_cores = cache(cpu_count)


def blas_threads(count: int) -> AbstractContextManager:
    """Give BLAS this many threads. Inside one of our tasks it keeps its single thread."""
    return nullcontext() if is_in_task() else blas_limits.limited_to(count)


def thread_count(n_jobs: int | None) -> int:
    """Threads to use. None follows BLAS's own limit, which joblib and Dask set in workers."""
    if n_jobs is None:
        return max(1, min([_cores(), *blas_limits.given_limits()]))
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a whole number other than 0; got {n_jobs!r}.")
    return min(n_jobs, _cores()) if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)


@contextmanager
def team_of(n_threads: int) -> Iterator[Team]:
    """The threads that all calls of `run_tasks` in this context share. The outermost one counts.

    They end with the context, which keeps forking safe.
    """
    if (team := current_team()) is not None:
        yield team
        return
    with blas_limits.limited_to(1), Team(n_threads) as team:
        yield team


def run_tasks(task: Callable[[int], object], n_tasks: int, n_threads: int, most: int = 0) -> None:
    """Call `task` with each number below `n_tasks`, at `most` so many at once if that is given.

    Tasks start in order, and may run tasks of their own. No more start after an error or Ctrl-C.
    """

    def in_time(number: int) -> None:
        deadline.check()
        task(number)

    if n_threads <= 1 or n_tasks <= 1:
        for number in range(n_tasks):
            in_time(number)
        return
    with team_of(n_threads) as team:
        team.run(in_time, n_tasks, min(most or n_threads, n_threads))


def interruptible(call: Callable[[], Result], n_blas_threads: int = 1) -> Result:
    """Make one long call that releases the GIL.

    Ctrl-C returns at once, while the call finishes in the background.
    """
    count = 1 if is_in_task() else n_blas_threads

    def run() -> Result:
        with blas_threads(count):
            return call()

    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(run).result()
    finally:
        pool.shutdown(wait=False)
