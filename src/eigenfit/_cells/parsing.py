"""Numbers, dates and durations as people write them, parsed a whole array at a time.

"1.234" and "01/02/2024" each have two readings. The parsers return both, with NaN where a
reading is impossible, and leave the choice to the survey of the whole column.
"""

import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenfit._cells.names import MAYBE_MISSING, MISSING
from eigenfit._common import Array

DAY = 86400.0

_ABSENT = pa.array(sorted(MISSING | MAYBE_MISSING))
_CURRENCY = r"(?:(?:us|r|a|c)?\p{Sc}|usd|eur|gbp|chf)"
#: Two-digit years are read as the hundred years from this one, unless a column shows otherwise.
FIRST_YEAR = 1969
_SIGNS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£"}
#: Excel's day numbers for 1970 and 2100.
FIRST_SERIAL, LAST_SERIAL = 25_569, 73_051
#: Any character beyond ASCII passes for a letter at first, since \pL is slow to compile.
_LETTER = r"a-z\x80-\x{10ffff}"
_NUMBER = (
    rf"^(?P<open>\(?)(?P<sign>[-+]?) ?(?P<before>{_CURRENCY}?) ?(?P<inner>[-(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>(?:e[-+]?\d+)?)"
    rf"(?P<minus>-?)(?P<close>\)?) ?"
    rf"(?:(?P<after>{_CURRENCY})|(?P<unit>[%{_LETTER}][/{_LETTER}]{{0,7}}[23]?))?(?P<end>\)?)$"
)
#: After a date, points may part the hours and minutes. Some languages put a word before the time.
_TIME = (
    r"(?:(?:[-t]|,? +(?:klo |kl\.? )?)(?P<hour>\d\d?)[:.](?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d(?:\.\d+)?))? ?(?:(?P<half>[ap]m)|uhr)?"
    r" ?(?P<zone>z|utc|gmt|(?P<sign>[-+])(?P<zh>\d\d):?(?P<zm>\d\d)?)?)?$"
)
_MONTH = (
    "(?P<month>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
)
_DAY, _YEAR = r"(?P<day>\d\d?)", r"(?P<year>\d{4}|\d\d)"
_EITHER_ORDER = rf"{_DAY}[-/](?P<month>\d\d?)[-/]{_YEAR}"
_FULL_YEAR, _QUARTER = r"(?P<year>(?:1[5-9]|2[01])\d\d)", r"q(?P<month>[1-4])"
MONTH_AND_SHORT_YEAR = rf"{_MONTH}(?:[-/]| ?')(?P<year>\d\d)(?P<day>)"
_DATES = (
    rf"(?P<year>\d{{4}})(?:[-/]|[.年년] ?)(?P<month>\d\d?)(?:[-/]|[.月월] ?){_DAY}[.日일]?",
    _EITHER_ORDER,
    # Nobody who writes dots puts the month first, and "1.2.10" is a version number.
    rf"{_DAY}\. ?(?P<month>\d\d?)\. ?(?P<year>\d{{4}})\.?",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)\.?",
    rf"{_DAY}(?:\.?[- ]|\.){_MONTH}[-,. ]+{_YEAR}",
    rf"(?P<year>\d{{4}})\. ?{_MONTH} ?{_DAY}\.?",
    rf"{_MONTH} {_DAY},? {_YEAR}",
    rf"{_FULL_YEAR}[-/m](?P<month>\d\d)(?P<day>)",
    rf"{_FULL_YEAR}[.年년] ?(?P<month>\d\d?)[.月월](?P<day>)",
    rf"(?P<month>\d\d?)[-/]{_FULL_YEAR}(?P<day>)",
    rf"{_MONTH}[-/ ]?(?P<year>\d{{4}})(?P<day>)",
    rf"{_FULL_YEAR}[-/ ]{_MONTH}(?P<day>)",
    MONTH_AND_SHORT_YEAR,
    rf"{_FULL_YEAR}[- ]?{_QUARTER}(?P<day>)",
    rf"{_QUARTER}[-/ ]{_FULL_YEAR}(?P<day>)",
)
#: A time of day such as "18.00.00". A cell such as "18.10.19" may just as well be a date.
DOTTED_TIME = r"^([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d(?:\.\d{3,})?(?: ?[ap]m)?)$"
_DURATION = (
    r"^(?:(?P<days>-?\d+) days?,? ?\+?)?"
    r"(?:(?P<first>\d+):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>\.\d+)? ?"
    r"(?P<half>[ap]m)?)?$"
)


class Numbers(NamedTuple):
    """Each cell with a decimal point and with a decimal comma, and its unit or currency."""

    point: Array
    comma: Array
    unit: pa.Array


class Dates(NamedTuple):
    """Seconds since 1970 on the clock as written, with the day first and with the month first."""

    dmy: Array
    mdy: Array
    offset: Array  # Seconds ahead of UTC, or NaN where none is written.
    year: Array  # As written, so with two digits or four.


class Durations(NamedTuple):
    """Seconds, with a cell such as "58:10" as hours and minutes, and as minutes and seconds."""

    hours: Array
    minutes: Array


def to_numpy(values: pa.Array) -> Array:
    """An Arrow array as NumPy's, with NaN for a null number."""
    return values.to_numpy(zero_copy_only=False)


def tidy(text: pa.Array) -> pa.Array:
    """Trimmed, in lower case and with plain digits and signs. Missing cells become null."""
    if not _is_ascii(text):
        text = _normalized(text)
        text = pc.replace_substring(pc.replace_substring(text, "−", "-"), "’", "'")
    text = pc.utf8_lower(pc.utf8_trim(text, " '\t\r\n\0\ufeff\u200b"))
    return pc.if_else(pc.is_in(text, _ABSENT), None, text)


def _normalized(text: pa.Array) -> pa.Array:
    """In the form NFKC. Older releases of pyarrow take letters apart, and do not compose them."""
    if pc.utf8_normalize("é", "NFKC").as_py() == "é":
        return pc.utf8_normalize(text, "NFKC")
    cells = text.to_pylist()
    return pa.array([cell and unicodedata.normalize("NFKC", cell) for cell in cells], text.type)


def parse_numbers(cells: pa.Array) -> Numbers:
    """Read raw text with thousands separators, currencies, units and accountants' negatives."""
    text = tidy(cells)
    parts = _extract(text, _NUMBER)
    if not _is_ascii(parts["unit"]):
        lettered = pc.match_substring_regex(parts["unit"], r"^°?[\pL[:ascii:]]*$")
        parts = {name: pc.if_else(lettered, part, None) for name, part in parts.items()}
    opened = _equals(parts["open"], "(") | _equals(parts["inner"], "(")
    closed = _equals(parts["close"], ")") | _equals(parts["end"], ")")
    minus = (
        _equals(parts["sign"], "-") | _equals(parts["inner"], "-") | _equals(parts["minus"], "-")
    )
    quarter = _equals(parts["unit"], "q2") | _equals(parts["unit"], "q3")  # As in "2020Q2".
    factor = np.where((opened != closed) | quarter, np.nan, np.where(opened | minus, -1.0, 1.0))
    divisor = np.where(_equals(parts["unit"], "%"), 100.0, 1.0)

    def read(decimal: str, thousands: str) -> Array:
        # Groups of two before the last group of three are the Indian style.
        grouped = rf"[1-9]\d{{0,2}}(?:(?:[{thousands}' ]\d{{3}})*|(?:,\d\d)+)[{thousands}' ]\d{{3}}"
        valid = pc.match_substring_regex(
            parts["digits"], rf"^(?:\d*|{grouped})(?:[{decimal}]\d*)?$"
        )
        digits = pc.if_else(valid, parts["digits"], None)
        for old, new in ((thousands, ""), ("'", ""), (" ", ""), (decimal, ".")):
            digits = pc.replace_substring(digits, old, new)
        digits = pc.binary_join_element_wise(digits, parts["exponent"], "")
        return to_numpy(digits.cast(pa.float64())) * factor / divisor

    point, comma = read(".", ","), read(",", ".")
    infinite = to_numpy(pc.match_substring_regex(text, r"^[-+]?(inf|infinity|∞)$").fill_null(False))
    point[infinite] = comma[infinite] = np.inf
    # Letter case is ignored in a unit, except where it tells mega from milli.
    unit, mega = parts["unit"], pc.match_substring_regex(cells, r"\d[\s\p{Z}]*M")
    unit = pc.if_else(mega, pc.utf8_capitalize(unit), unit)
    currency = pc.if_else(pc.equal(parts["after"], ""), parts["before"], parts["after"])
    for code, sign in _SIGNS.items():
        currency = pc.if_else(pc.equal(currency, code), sign, currency)
    return Numbers(point, comma, pc.binary_join_element_wise(currency, unit, "").fill_null(""))


def is_currency(unit: str) -> bool:
    """Unlike other units, a currency is often written in only some cells of a column."""
    return unit == "chf" or (unit != "" and unicodedata.category(unit[-1]) == "Sc")


def from_serials(numbers: Array) -> Array:
    """Excel's day numbers as seconds since 1970, with NaN for those that are implausible."""
    plausible = (numbers >= FIRST_SERIAL) & (numbers < LAST_SERIAL)
    return np.rint((np.where(plausible, numbers, np.nan) - FIRST_SERIAL) * DAY)


def parse_dates(text: pa.Array, first_year: int = FIRST_YEAR) -> Dates:
    """Read tidy text as dates, with or without a time. A month or a quarter is its first day."""
    dmy, mdy, offset, written = np.full((4, len(text)), np.nan)
    start = (
        rf"^(?:\d+[-/. ]+\w+[-/., ]*\d|\d{{4}}(?:[-/ ]?[a-z]|[.年년])|(?:{_MONTH}|q\d)[-/ ']*\d)"
    )
    rows = np.flatnonzero(to_numpy(pc.match_substring_regex(text, start).fill_null(False)))
    for pattern in _DATES:
        if not len(rows):
            break
        parts = _extract(text.take(rows), f"^{pattern}{_TIME}")
        matched = to_numpy(parts["year"].is_valid())
        if not matched.any():
            continue
        year, month, day = _to_float(parts["year"]), parts["month"], parts["day"]
        written[rows[matched]] = year[matched]
        short = to_numpy(pc.utf8_length(parts["year"])) == 2
        year = np.where(short, first_year + (year - first_year) % 100, year)
        day = pc.if_else(pc.equal(day, ""), "1", day)
        if _QUARTER in pattern:
            month = pa.array(3 * _to_float(month) - 2, mask=~matched).cast(pa.string())
        style = "%b" if _MONTH in pattern else "%m"
        hour, minute, second = (_to_float(parts[name]) for name in ("hour", "minute", "second"))
        time = 3600 * _to_24_hours(hour, parts["half"]) + 60 * minute + second
        time[(hour > 24) | (minute > 59) | (second >= 61)] = np.nan
        ahead = 3600 * _to_float(parts["zh"]) + 60 * _to_float(parts["zm"])
        zoned = matched & ~_equals(parts["zone"], "")
        offset[rows[zoned]] = np.where(_equals(parts["sign"], "-"), -ahead, ahead)[zoned]

        dmy[rows] = mdy[rows] = _midnight(year, month, day, style) + time
        if pattern == _EITHER_ORDER:
            mdy[rows] = _midnight(year, day, month, style) + time
        rows = rows[~matched]
    return Dates(dmy, mdy, offset, written)


def parse_durations(text: pa.Array) -> Durations:
    """Read tidy text such as "1:30:00", "18.00.00", "2:15 pm", "1:58.3" or "3 days 04:00:00"."""
    parts = _extract(pc.replace_substring_regex(text, DOTTED_TIME, r"\1:\2:\3"), _DURATION)
    days, first, second, third, fraction = (
        _to_float(parts[name]) for name in ("days", "first", "second", "third", "fraction")
    )
    hours = DAY * days + 3600 * _to_24_hours(first, parts["half"]) + 60 * second + third + fraction
    hours[~to_numpy(parts["days"].is_valid())] = np.nan
    short = _equals(parts["third"], "") & _equals(parts["days"], "") & _equals(parts["half"], "")
    minutes = np.where(short, 60 * first + second + fraction, hours)
    # Only seconds are written with a fraction.
    return Durations(np.where(_equals(parts["fraction"], ""), hours, minutes), minutes)


def _extract(text: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """Each named group: null where the cell does not match, "" where the group is unused."""
    groups = pc.extract_regex(text, pattern)
    return dict(zip((field.name for field in groups.type), groups.flatten(), strict=True))


def _is_ascii(text: pa.Array) -> bool:
    return bool(pc.all(pc.string_is_ascii(text), min_count=0).as_py())


def _equals(text: pa.Array, value: str) -> Array:
    return to_numpy(pc.equal(text, value).fill_null(False))


def _to_float(text: pa.Array) -> Array:
    text = pc.if_else(pc.equal(text, ""), None, text)
    return to_numpy(text.cast(pa.float64()).fill_null(0.0))


def _to_24_hours(hour: Array, half: pa.Array) -> Array:
    return np.where(
        _equals(half, "pm"), hour % 12 + 12, np.where(_equals(half, "am"), hour % 12, hour)
    )


def _midnight(year: Array, month: pa.Array, day: pa.Array, month_style: str) -> Array:
    """Seconds since 1970, or NaN for a day that the calendar lacks."""
    text = pc.binary_join_element_wise(pa.array(year).cast(pa.string()), month, day, "-")
    date = pc.strptime(text, f"%Y-{month_style}-%d", "s", error_is_null=True)
    exists = to_numpy(pc.day(date)) == _to_float(day)  # strptime turns 30 February into March.
    return np.where(exists, to_numpy(date.cast(pa.int64())), np.nan)
