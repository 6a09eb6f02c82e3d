"""Progress on standard error: a bar for each stage on a terminal, and a few lines in a log.

All work inside one job, such as the fits of nested estimators, shares that job's display.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from time import monotonic
from typing import Any

#: A log gets a line after this many seconds, and whenever the time has doubled or an hour passed.
_FIRST_LINE, _LONGEST_SILENCE = 10.0, 3600.0
_POLLING_SECONDS = 1.0


@dataclass
class Stage:
    title: str
    total: float | None
    completed: float = 0.0


class Display:
    """Shows one stage at a time."""

    stage: Stage | None = None

    @contextmanager
    def showing(self, stage: Stage) -> Iterator[None]:
        self.stage = stage
        try:
            yield
        finally:
            self.stage = None

    def update(self) -> None:
        """The stage has moved on."""


class _Bars(Display):
    @contextmanager
    def showing(self, stage: Stage) -> Iterator[None]:
        from rich import console, progress

        self._bar: Any = progress.Progress(
            progress.TextColumn("{task.description:<30}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("left"),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            redirect_stdout=False,
        )
        self._task = self._bar.add_task(stage.title, total=stage.total)
        with self._bar, super().showing(stage):
            yield
            self._bar.update(self._task, total=1, completed=1)

    def update(self) -> None:
        if stage := self.stage:
            self._bar.update(self._task, completed=stage.completed)


class _Log(Display):
    """The lines follow the clock and not the stages, so their number is small for any job."""

    def __init__(self) -> None:
        self._start, self._next_line = monotonic(), _FIRST_LINE
        self._latest = Stage("Working", None)
        self._lock = threading.Lock()

    @contextmanager
    def showing(self, stage: Stage) -> Iterator[None]:
        self._latest = stage
        with super().showing(stage):
            yield
            self.update()

    def update(self) -> None:
        with self._lock:
            elapsed, stage = monotonic() - self._start, self._latest
            if elapsed >= self._next_line:
                self._next_line = elapsed + min(elapsed, _LONGEST_SILENCE)
                share = f": {min(stage.completed / stage.total, 1):.0%}" if stage.total else ""
                self.write(stage.title + share)

    def write(self, text: str) -> None:
        with suppress(OSError):  # A full or closed log must not end a fit.
            elapsed = timedelta(seconds=round(monotonic() - self._start))
            print(f"[{elapsed}] {text}", file=sys.stderr, flush=True)


_display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def _using(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


@contextmanager
def logging_if_long() -> Iterator[_Log]:
    """Log the progress of the work inside, verbose or not. Short work writes nothing."""
    log, finished = _Log(), threading.Event()

    def watch() -> None:  # Some stages take minutes, and report no steps.
        while not finished.wait(_POLLING_SECONDS):
            log.update()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        with _using(log):
            yield log
    finally:
        finished.set()
        watcher.join()


@contextmanager
def _logging(title: str) -> Iterator[None]:
    with logging_if_long() as log:
        log.write(title)
        yield
        log.write("Done")


def job(title: str) -> AbstractContextManager:
    """Show the progress of the work inside, unless it is a part of a job that does so already."""
    if current() is not None:
        return nullcontext()
    from rich.console import Console

    console = Console(stderr=True)
    return _using(_Bars()) if console.is_terminal or console.is_jupyter else _logging(title)


def note(text: str) -> None:
    """Say something at once, but only where progress is shown: to the command, or if verbose."""
    if current() is not None:
        with suppress(OSError):
            print(text, file=sys.stderr, flush=True)


def current() -> Display | None:
    return _display.get()
