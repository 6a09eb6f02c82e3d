"""Limits on BLAS's threads, which any thread may request and which end in any order."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

# The variables that joblib and Dask set for their workers. The first is for Apple's Accelerate.
_VARIABLES = (
    "VECLIB_MAXIMUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "OMP_NUM_THREADS",
)

_lock = threading.Lock()


class _Library:
    """The thread limit of one BLAS. The newest request applies, and the last release restores it.

    The limit belongs to the process or to each thread, depending on the library, its build and
    the version of threadpoolctl. The first change shows which.
    """

    def __init__(self, controller: Any) -> None:
        self._controller = controller
        self._per_thread: bool | None = None
        # For each owner of a limit: the original count, followed by the requested counts.
        self._counts: dict[int | None, dict[object, int]] = {}

    @property
    def _owner(self) -> int | None:
        return threading.get_ident() if self._per_thread else None

    def original(self) -> int:
        """The limit as it is without our requests."""
        counts = self._counts.get(self._owner)
        return counts["original"] if counts else self._controller.num_threads

    def request(self, token: object, count: int) -> None:
        original_count = self.original()
        if self._per_thread is None:
            if count == original_count:
                return
            other = threading.Thread(target=self._set, args=(count,))
            other.start()
            other.join()
            self._per_thread = self._controller.num_threads == original_count
        self._counts.setdefault(self._owner, {"original": original_count})[token] = count
        self._set(count)

    def release(self, token: object) -> None:
        counts = self._counts.get(self._owner, {})
        if counts.pop(token, None):
            self._set(next(reversed(counts.values())))
            if len(counts) == 1:
                del self._counts[self._owner]

    def release_all(self) -> None:
        if self._owner in self._counts:
            self._set(self.original())
        self._counts.clear()

    def _set(self, count: int) -> None:
        if self._controller.num_threads == count:
            return
        # From threadpoolctl 3.8, the thread that sets OpenBLAS's limit takes control of it, and
        # all others are ignored. Neither our change nor anyone's next one may be lost that way.
        clear = getattr(self._controller, "clear_controlling_thread", lambda force: None)
        clear(force=True)
        self._controller.set_num_threads(count)
        clear(force=True)


@cache
def _libraries() -> list[_Library]:
    controllers = ThreadpoolController().select(user_api="blas").lib_controllers
    return [_Library(controller) for controller in controllers if controller.num_threads]


def _reset_after_fork() -> None:
    """Release all requests, because the threads that made them do not exist in the child."""
    global _lock
    _lock = threading.Lock()
    for library in _libraries() if _libraries.cache_info().currsize else []:
        library.release_all()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


@contextmanager
def limited_to(count: int) -> Iterator[None]:
    """Give BLAS this many threads, at least for the calls of the current thread."""
    token = object()
    try:
        with _lock:
            for library in _libraries():
                library.request(token, count)
        yield
    finally:
        with _lock:
            for library in _libraries():
                library.release(token)


def given_limits() -> list[int]:
    """The limits that others have set: on each BLAS or, if none can be seen, in the environment."""
    with _lock:
        if limits := [library.original() for library in _libraries()]:
            return limits
    # OpenMP's variable may list a count for each level of nesting.
    texts = [os.environ.get(name, "").partition(",")[0].strip() for name in _VARIABLES]
    return [int(text) for text in texts if text.isdecimal() and int(text)]
