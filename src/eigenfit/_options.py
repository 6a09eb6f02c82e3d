"""How a message names an option: as Python's argument, or as the command's flag.

Write ``f"Use {option('selection', 'cv')}."`` in an error, a warning or a note. It reads
``selection='cv'`` in Python, and ``--selection cv`` while the command runs.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# Not a context variable, since the threads of a fit must see it too.
_flags: dict[str, str] = {}


def option(name: str, *values: object) -> str:
    """An option, with any values, as the user would type it."""
    if has_flag(name):
        return " ".join([_flags[name], *map(str, values)])
    if not values:
        return name
    return f"{name}={values[0] if len(values) == 1 else values!r}"


def has_flag(name: str) -> bool:
    """Whether the command is running, and has a flag for this argument."""
    return name in _flags


@contextmanager
def spelled_as(flags: Mapping[str, str]) -> Iterator[None]:
    """Within the block, messages name these flags in place of the arguments that they set."""
    _flags.update(flags)
    try:
        yield
    finally:
        _flags.clear()
