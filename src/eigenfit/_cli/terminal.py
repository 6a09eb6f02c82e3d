"""What the command says, and how it ends."""

import json
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import click

from eigenfit._displays import logging_if_long
from eigenfit._text import printable

INTERRUPTED, BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE


def note(text: str) -> None:
    """A message, on standard error."""
    click.echo(printable(text), err=True)


def show(text: str = "") -> None:
    """A line of the result, on standard output."""
    click.echo(printable(text))


def show_rows(rows: Iterable[tuple[str, ...]]) -> None:
    """Cells in aligned columns."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))  # A plain string would be markup.
    for line in Console(width=sys.maxsize).render_lines(table, pad=False):
        show("".join(segment.text for segment in line).rstrip())


def show_json(result: dict[str, Any]) -> None:
    click.echo(json.dumps(_with_nulls(result), indent=2))


def _with_nulls(value: Any) -> Any:
    """JSON has no infinity or NaN."""
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def error_text(error: float, task: str) -> str:
    """An error rate as a percentage, and any other error to four digits."""
    if task == "classification":
        return f"{100 * error:.3g}%"
    return f"{error:,.0f}" if 1e3 <= error < 1e12 else f"{error:.4g}"


def on_terminal() -> bool:
    return sys.stderr.isatty()


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """On a terminal, a bar that goes away afterwards. Yields a function that advances it."""
    if not on_terminal():
        from eigenfit._backends.progress import Progress as Reporter  # loads numba

        with (logged := Reporter(verbose=False)).stage(title, total):
            yield logged.advance
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)


class Commands(click.Group):
    """Ends a user's mistake with one line, and Ctrl-C or a closed pipe with none."""

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _plain_endings():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with _plain_endings(), warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.simplefilter("ignore", DeprecationWarning)  # some are UserWarnings too
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {_joined(message)}")
            with nullcontext() if on_terminal() else logging_if_long():
                return super().invoke(ctx)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use


@contextmanager
def _plain_endings() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise click.exceptions.Exit(INTERRUPTED) from None
    except BrokenPipeError:
        raise click.exceptions.Exit(BROKEN_PIPE) from None
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
        note(f"Error: {_joined(error.format_message())}{hint}")
        raise click.exceptions.Exit(error.exit_code) from None
    except (ValueError, OSError, MemoryError, ImportError) as error:
        cause = _joined(error)
        if isinstance(error, MemoryError):
            cause = f"There is not enough memory. {cause}".strip()
        if isinstance(error, OSError) and error.filename and error.strerror:
            cause = f"{error.filename}: {error.strerror}."
        note(f"Error: {cause}")
        raise click.exceptions.Exit(1) from None


def _joined(message: object) -> str:
    return " ".join(line.strip() for line in str(message).split("\n")).strip()
