"""A team of threads for nested parallel loops, in which an idle thread joins any open loop.

The thread that opens a loop works on it too. While it waits for the loop's last tasks, it helps
only with the loops that those have opened, so it is free to go on as soon as they end.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import TypeVar

from eigenfit import _deadline as deadline
from eigenfit._backends import blas_limits

Item = TypeVar("Item")


class _Place(threading.local):
    """A thread's team, and the loop of the task that it is running."""

    team: "Team | None" = None
    loop: "_Loop | None" = None


_place = _Place()


def current_team() -> "Team | None":
    return _place.team


def is_in_task() -> bool:
    return _place.loop is not None


class _Cancelled(BaseException):
    """Ends a task because another task of an enclosing loop has failed."""


def until_cancelled(items: Iterable[Item]) -> Iterator[Item]:
    """Lets a long task end at its next item, once another task has failed."""
    for item in items:
        deadline.check()
        if _place.loop and _place.loop.is_cancelled:
            raise _Cancelled
        yield item


@dataclass(eq=False)
class _Loop:
    task: Callable[[int], object]
    n_tasks: int
    most_threads: int
    parent: "_Loop | None"
    context: Context  # of the thread that opened it, which holds settings such as `np.errstate`
    n_started: int = 0
    threads: set[int] = field(default_factory=set)  # those that are running one of its tasks
    errors: dict[int, BaseException] = field(default_factory=dict)

    def lineage(self) -> Iterator["_Loop"]:
        loop: _Loop | None = self
        while loop:
            yield loop
            loop = loop.parent

    @property
    def is_cancelled(self) -> bool:
        return any(loop.errors for loop in self.lineage())

    @property
    def has_tasks(self) -> bool:
        return self.n_started < self.n_tasks and not self.is_cancelled

    def takes_a_thread(self) -> bool:
        return self.has_tasks and len(self.threads) < self.most_threads


class Team:
    """The thread that enters this context, and helpers that start when there is work for them."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._changed = threading.Condition()
        self._loops: list[_Loop] = []  # from the oldest, whose tasks are the largest
        self._helpers: list[threading.Thread] = []
        self._is_closed = False

    def __enter__(self) -> "Team":
        _place.team = self
        return self

    def __exit__(self, *_: object) -> None:
        _place.team = None
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for helper in self._helpers:
            helper.join()

    def run(self, task: Callable[[int], object], n_tasks: int, most_threads: int) -> None:
        """Run the tasks, and raise the error of the earliest that failed."""
        loop = _Loop(task, n_tasks, most_threads, _place.loop, copy_context())
        try:
            with self._changed:
                self._loops.append(loop)
                self._start_helpers()
                self._changed.notify_all()
                first = self._claim(loop)  # Otherwise helpers could leave this thread idle.
            self._perform(first)
            while self._perform(self._claim(loop)):
                pass
        except BaseException as error:  # Ctrl-C has come between tasks.
            with self._changed:
                loop.errors[-1] = error
                for inner in self._within(loop):
                    inner.threads.discard(threading.get_ident())
                self._changed.notify_all()
                self._changed.wait_for(lambda: not loop.threads)
        finally:
            with self._changed:
                self._loops = [other for other in self._loops if other is not loop]
        if errors := [error for _, error in sorted(loop.errors.items())]:
            # A reference to the error from its own traceback would keep large arrays alive.
            loop.errors = {-1: _Cancelled()}
            errors.sort(key=lambda error: isinstance(error, _Cancelled))
            del errors[1:]
            raise errors.pop()
        if loop.is_cancelled:
            raise _Cancelled

    def _start_helpers(self) -> None:
        wanted = 1 + sum(min(loop.n_tasks, loop.most_threads) - 1 for loop in self._loops)
        while 1 + len(self._helpers) < min(wanted, self._size):
            helper = threading.Thread(target=self._help, name="eigenfit", daemon=True)
            helper.start()
            self._helpers.append(helper)

    def _help(self) -> None:
        _place.team = self
        with blas_limits.limited_to(1):  # Some libraries keep a limit for each thread.
            while self._perform(self._claim(None)):
                pass

    def _within(self, outer: _Loop | None) -> list[_Loop]:
        return [loop for loop in self._loops if outer is None or outer in loop.lineage()]

    def _claim(self, outer: _Loop | None) -> tuple[_Loop, int] | None:
        """Wait for a task within the outer loop. None once that loop, or the team, has ended."""
        with self._changed:
            while (outer.threads or outer.has_tasks) if outer else not self._is_closed:
                if loop := next(filter(_Loop.takes_a_thread, self._within(outer)), None):
                    loop.threads.add(threading.get_ident())
                    loop.n_started += 1
                    return loop, loop.n_started - 1
                self._changed.wait()
        return None

    def _perform(self, claimed: tuple[_Loop, int] | None) -> bool:
        if claimed is None:
            return False
        (loop, number), previous = claimed, _place.loop
        try:
            _place.loop = loop
            loop.context.copy().run(loop.task, number)
        except BaseException as error:
            loop.errors[number] = error
        finally:
            _place.loop = previous
            with self._changed:
                loop.threads.discard(threading.get_ident())
                if not loop.threads or loop.most_threads < self._size:
                    self._changed.notify_all()
        return True
