"""Ending work at a given time. Long loops call `check`, which costs next to nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic

_end: ContextVar[float | None] = ContextVar("end", default=None)


class OutOfTime(BaseException):
    """Like Ctrl-C, it is not to be caught by code that handles errors."""


@contextmanager
def ending_at(end: float) -> Iterator[None]:
    """The work inside raises `OutOfTime` soon after this reading of the monotonic clock."""
    token = _end.set(end)
    try:
        yield
    finally:
        _end.reset(token)


def check() -> None:
    if (end := _end.get()) is not None and monotonic() > end:
        raise OutOfTime
