"""Users' text and counts, as messages and pages show them. It imports nothing heavy."""

import re

# Control characters, those that reverse the direction of text, and those that UTF-8 or HTML lacks.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(value: object) -> str:
    """The text on one line, with such characters spelt out, as in ``\\n``."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(value))


def shown(text: str) -> str:
    """A cell for a one-line message: quoted, short, and with control characters escaped."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def time_span(days: float) -> str:
    """In the largest unit of which it has two."""
    units = {"year": 365.25, "month": 30.44, "day": 1, "hour": 1 / 24, "minute": 1 / 1440}
    unit = next((unit for unit, size in units.items() if days >= 1.95 * size), "second")
    return counted(round(days / units.get(unit, 1 / 86_400)), unit)
