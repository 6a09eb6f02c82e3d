"""How a back end reports its progress. `_displays` decides how it is shown."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from eigenfit import _displays as displays


class Progress:
    """Reports one stage at a time. Work inside a stage shows no stage of its own."""

    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose
        # This is set while it shows one of our stages.
        self._display: displays.Display | None = None
        self._depth = 0

    def __reduce__(self) -> tuple:
        return Progress, (False,)  # copies on other machines stay silent

    def job(self, title: str) -> AbstractContextManager:
        """The context of a whole fit."""
        return displays.job(title) if self.verbose else nullcontext()

    @contextmanager
    def stage(self, title: str, total: float | None = None) -> Iterator[None]:
        """A step that is complete after `total` units, or whose length is unknown."""
        with ExitStack() as stack:
            if self._depth == 0:
                stack.enter_context(self.job(title))
                if (display := displays.current()) and display.stage is None:
                    stack.enter_context(display.showing(displays.Stage(title, total)))
                    self._display = display
                    stack.callback(setattr, self, "_display", None)
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1

    def advance(self, amount: float = 1) -> None:
        if (display := self._display) and (stage := display.stage):
            self.reach(stage.completed + amount)

    def reach(self, completed: float) -> None:
        if self._depth == 1 and (display := self._display) and (stage := display.stage):
            stage.completed = completed
            display.update()
