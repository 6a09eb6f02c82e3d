"""Deciding what a column of text holds. Files and frames share these rules."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eigenfit._cells.convert import MICROSECONDS, distinct_cells, seconds
from eigenfit._cells.lists import are_written_lists
from eigenfit._cells.names import MAYBE_MISSING, TRUTH, category_key, is_yes_or_no, spelling
from eigenfit._cells.parsing import (
    DOTTED_TIME,
    FIRST_YEAR,
    MONTH_AND_SHORT_YEAR,
    Dates,
    cast_plain,
    from_serials,
    has_byte,
    is_currency,
    parse_dates,
    parse_durations,
    parse_numbers,
    tidy,
    to_numpy,
)
from eigenfit._cells.reading import Reading
from eigenfit._common import Array

#: The distinct cells that are remembered of any column, and of one of bare numbers or dates.
_MAX_SPELLINGS, _PLAIN_SPELLINGS = 2000, 100
#: Up to this many distinct numbers among words can be codes, as in "1", "2", "3 or more".
_FEW_VALUES = 20
#: A point that cannot be a thousands separator.
_POINT = r"\.(\d\d?|\d{4,})$|^-?0\.\d|\d{4}\.\d"
#: What may follow a number without a space as its unit. Anything else, as in "2012PASS", is a code.
_UNIT = (
    r"[kmcnµμgt]?(?:[mglswvjb]|hz|pa|wh|cal|bps)[23]?|k|t|[cf]|lbs?|oz|ft|in|yd|mi|mph|kph|"
    r"mins?|secs?|hrs?|h|d|days?|wks?|mo|yrs?|y|bn|mn|cc|hp|psi|bar|px|pts?|ppm|rpm|db"
)
_CODE, _MEASURE = r"^\d+[a-z]+[23]?$", rf"^\d+(?:{_UNIT})$"
#: Digits that could be a date with the day or the month first.
_DOTTED_DATE = r"^(?:\d\d?\.(?:0[1-9]|1[0-2])|(?:0?[1-9]|1[0-2])\.(?:0[1-9]|[12]\d|3[01]))\.\d\d$"
#: Words that stand for a missing value more often than for a category.
_NO_VALUE = re.compile(
    r"\W+|x+|(?:un|no[tn]? ?)(?:known?|k|available|applicable|data|answer|response|reported|"
    r"recorded|stated|specified|given|value|defined|measured)|n\W?[adrks]\W?|nil|blank|empty|"
    r"refused|declined|do ?n.?t know|dk|tb[acd]|pending|err(?:or)?|invalid|suppressed|withheld",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(r"-9{2,}(?:\.[09]+)?")


@dataclass
class Tally:
    """The evidence for each of two conventions, such as a decimal point and a decimal comma."""

    conventions: tuple[str, str]
    n_valid: int = 0
    n_distinct: int = 0  # The most in any one batch.
    only: Counter[str] = field(default_factory=Counter)
    doubtful: tuple[str, int] | None = None  # The first cell with two readings, and its line.

    def add(self, first: Array, second: Array, text: pa.Array, counts: Array, lines: Array) -> None:
        one, two = ~np.isnan(first), ~np.isnan(second)
        self.n_valid += int(counts[one | two].sum())
        self.n_distinct = max(self.n_distinct, int((one | two).sum()))
        self.only[self.conventions[0]] += int(counts[one & ~two].sum())
        self.only[self.conventions[1]] += int(counts[two & ~one].sum())
        doubtful = np.flatnonzero(one & two & (first != second))
        if len(doubtful) and not self.doubtful:
            self.doubtful = text[doubtful[0]].as_py(), int(lines[doubtful[0]])

    @property
    def convention(self) -> str | None:
        """The convention that most cells demand, if any does."""
        return max(self.conventions, key=self.only.__getitem__) if self.only.total() else None


class Survey:
    """What the cells of one text column look like, gathered a batch at a time."""

    def __init__(self) -> None:
        self.n_filled = 0
        self.numbers = Tally((".", ","))
        self.dates = Tally(("dmy", "mdy"))
        self.n_serials = 0  # Numbers that could be dates as Excel counts them.
        self.n_durations = 0
        self.n_dotted_times = 0  # Such as "18.10.19". They do not count as durations.
        self.n_certain_times = 0  # Those of them that cannot be dates, such as "18.00.00".
        self.n_words = 0
        self.n_distinct_words = 0
        self.n_codes = 0  # Numbers with letters attached that are no unit.
        self.offsets: set[float] = set()
        self.years: set[int] = set()  # As written, with two digits or four.
        # The count and the sum of logarithms of durations such as "58:10", and of the others.
        self.duration_sizes = np.zeros((2, 2))
        self.extremes = np.empty(0)  # The two least different numbers, and the greatest.
        self.all_whole = True
        self.infinite = False
        self.units: Counter[str] = Counter()
        self.spellings: Counter[str] = Counter()

    def add(self, text: pa.Array, lines: Array) -> tuple[Array, Array]:
        """Take in a batch of cells and the line on which each stands.

        Returns the cells as numbers with a decimal point and with a decimal comma, or NaN.
        """
        if self.n_distinct_words > _MAX_SPELLINGS and self.n_words > 0.9 * self.n_filled:
            # Free text or identifiers: no later cell would change the verdict.
            return (np.full(len(text), np.nan),) * 2
        plain = self._add_plain(text)
        numbers = self._add_any(text, lines) if plain is None else (plain, plain)
        values = np.fmin(*numbers)
        self.n_serials += int(np.isfinite(from_serials(values)).sum())
        if len(values := values[np.isfinite(values)]):
            self.all_whole = self.all_whole and not (values % 1).any()
            values = np.r_[self.extremes, values]
            low, high = values.min(), values.max()
            self.extremes = np.array([low, values.min(where=values > low, initial=high), high])
        limit = _MAX_SPELLINGS if plain is None else _PLAIN_SPELLINGS
        if len(self.spellings) < limit:
            cells, counts = pc.value_counts(text.drop_null()).slice(0, limit).flatten()
            self.spellings.update(dict(zip(cells.to_pylist(), counts.to_pylist(), strict=True)))
        return numbers

    def _add_plain(self, text: pa.Array) -> Array | None:
        """The fast path for bare numbers and ISO dates. None if any cell needs more care."""
        convention = self.numbers.convention
        if (plain := cast_plain(text, pa.float64(), convention)) is not None:
            if convention is None and has_byte(text, "."):
                if not (n_certain := pc.sum(pc.match_substring_regex(text, _POINT)).as_py()):
                    return None
                self.numbers.only["."] += n_certain
            values, tally = to_numpy(plain), self.numbers
            self.infinite |= bool(np.isinf(values).any())
            self.units[""] += int((np.abs(values) > 0).sum())
        elif (plain := cast_plain(text, MICROSECONDS)) is not None:
            values, tally = seconds(plain), self.dates
        else:
            return None
        numbers = values if tally is self.numbers else np.full(len(text), np.nan)
        values = values[~np.isnan(values)]
        self.n_filled += len(values)
        tally.n_valid += len(values)
        if tally.n_distinct <= _FEW_VALUES:
            tally.n_distinct = max(tally.n_distinct, len(pd.unique(values)))
        return numbers

    def _add_any(self, text: pa.Array, lines: Array) -> tuple[Array, Array]:
        codes, cells = distinct_cells(text)
        _, first, counts = np.unique(codes, return_index=True, return_counts=True)
        numbers, cells, lines = parse_numbers(cells), tidy(cells), lines[first]
        self.n_filled += int(counts[to_numpy(cells.is_valid())].sum())

        self.numbers.add(numbers.point, numbers.comma, cells, counts, lines)
        size = np.fmax(np.abs(numbers.point), np.abs(numbers.comma))
        self.infinite |= bool(np.isinf(size).any())
        unit_codes, units = distinct_cells(numbers.unit)
        totals = np.bincount(unit_codes, counts * (size > 0))  # Zero is zero in any unit.
        for i in np.argsort(-totals)[:_FEW_VALUES]:
            self.units[units[i].as_py()] += int(totals[i])

        coded = pc.and_not(*(pc.match_substring_regex(cells, form) for form in (_CODE, _MEASURE)))
        self.n_codes += int(counts[to_numpy(coded.fill_null(False))].sum())

        rest = np.flatnonzero(np.isnan(size) & to_numpy(cells.is_valid()))
        cells, counts, lines = cells.take(rest), counts[rest], lines[rest]
        dates, (hours, minutes) = parse_dates(cells), parse_durations(cells)
        self._add_dates(dates, cells, counts, lines)
        dotted = to_numpy(pc.match_substring_regex(cells, DOTTED_TIME))
        date_like = to_numpy(pc.match_substring_regex(cells, _DOTTED_DATE))
        self.n_dotted_times += int(counts[dotted].sum())
        self.n_certain_times += int(counts[dotted & ~date_like].sum())
        timed = ~np.isnan(hours) & ~dotted
        self.n_durations += int(counts[timed].sum())
        for sizes, form in zip(
            self.duration_sizes, (hours > minutes, hours == minutes), strict=True
        ):
            rows = form & (hours > 0)
            sizes += counts[rows].sum(), counts[rows] @ np.log(hours[rows])
        words = np.isnan(dates.dmy) & np.isnan(dates.mdy) & ~timed
        self.n_words += int(counts[words].sum())
        self.n_distinct_words = max(self.n_distinct_words, int(words.sum()))
        return numbers.point[codes], numbers.comma[codes]

    def _add_dates(self, dates: Dates, cells: pa.Array, counts: Array, lines: Array) -> None:
        self.dates.add(dates.dmy, dates.mdy, cells, counts, lines)
        self.offsets.update(np.unique(dates.offset[~np.isnan(dates.offset)]).tolist())
        valid = ~np.isnan(np.fmin(dates.dmy, dates.mdy))
        self.years.update(np.unique(dates.year[valid]).astype(int).tolist())

    @property
    def unit(self) -> str:
        """The unit that most numbers carry, such as "%" or "kg", or the commonest currency."""
        ranked = sorted(+self.units, key=lambda unit: (-self.units[unit], unit))
        return next((unit for unit in ranked if is_currency(unit) or unit == ranked[0] != ""), "")

    def tally(self, kind: str) -> Tally:
        """The evidence on the date order for dates, and otherwise on the decimal mark."""
        return self.dates if kind == "date" else self.numbers

    def n_strays(self, kind: str) -> int:
        """How many filled cells are not of this kind."""
        if kind == "number":
            other_units = self.units.total() - self.units[self.unit]
            other_units -= self.units[""] * is_currency(self.unit)
            return self.n_filled - self.numbers.n_valid + other_units
        return self.n_filled - (
            self.dates.n_valid + self.n_serials if kind == "date" else self.n_durations
        )

    def kind(self) -> str:
        """What the column holds. If a few cells spoil it, converting it will name the first."""
        if self.n_filled == 0:
            return "number"
        if 2 * self.n_words > self.n_filled and are_written_lists(self._filled()):
            return "list"
        if self._holds_dotted_times():
            return "duration"
        # One stray date must not turn a column of prices into Excel's day numbers.
        dated = 10 * self.dates.n_valid > self.n_serials
        kind = min(("number", *["date"] * dated, "duration"), key=self.n_strays)
        strays = self.n_strays(kind)
        valid = self.n_filled - strays
        if self._holds_codes():
            return "category"
        if _are_slips(strays, valid):
            return kind
        if kind != "number":
            few_words = self.n_distinct_words <= 5 and not re.search(r"\d", "".join(self._words()))
            return kind if valid > strays or (valid and few_words) else "category"
        # Many different numbers beside a few words ("unknown", "<0.1") or units are measurements.
        few_units = len(+self.units) <= 3 or is_currency(self.unit)
        few_words = self.n_distinct_words <= 5 and few_units
        rare_words = self.n_distinct_words <= _FEW_VALUES and strays <= 0.25 * valid
        measured = self.numbers.n_distinct > _FEW_VALUES and (few_words or rare_words)
        return kind if measured else "category"

    def _holds_dotted_times(self) -> bool:
        """Dates, versions and codes have the same form, so nearly every cell must be a time."""
        n_times = self.n_dotted_times + self.n_durations
        fits = _are_slips(self.n_filled - n_times, n_times)
        return fits and 4 * self.n_certain_times > self.n_dotted_times

    def _holds_codes(self) -> bool:
        """Whether the cells are labels that merely look like numbers or dates."""
        if self.n_codes > max(1, 0.02 * self.n_filled) and len(+self.units) + self.n_words > 1:
            return True
        seasons = [re.fullmatch(r"\d\d(\d\d)[-/](\d\d)", cell) for cell in self._filled()]
        if len(seasons) > 1 and all(s and int(s[2]) == (int(s[1]) + 1) % 100 for s in seasons):
            return True  # As in "2011-12", "2012-13".
        if not (self.n_words and self.all_whole and len(self.extremes) and not self.unit):
            return False
        # Districts 1, 2, ... beside "At-Large".
        low, _, high = self.extremes
        numbered = low in (0, 1) and high <= min(100, 2 * self.numbers.n_distinct)
        typo = self.n_words == 1 and self.n_filled > 5 * self.numbers.n_distinct
        return bool(numbered) and not typo and not any(map(_NO_VALUE.fullmatch, self._words()))

    def _filled(self) -> list[str]:
        cells = pa.array(list(self.spellings), pa.string())
        return list(pc.utf8_trim_whitespace(cells.filter(tidy(cells).is_valid())).to_pylist())

    def _words(self) -> list[str]:
        """The remembered cells that are no number, date or duration."""
        cells = pa.array(self._filled(), pa.string())
        text = tidy(cells)
        values = [*parse_numbers(cells)[:2], *parse_dates(text)[:2], *parse_durations(text)]
        return list(cells.filter(np.isnan(values).all(axis=0)).to_pylist())

    def reading(self, kind: str) -> Reading:
        """How to read the column as this kind, as far as its own cells show."""
        if kind == "number":
            return Reading(kind, self.numbers.convention, unit=self.unit)
        if kind == "date":
            return Reading(kind, self.dates.convention, self._zone(), "", self._first_year())
        (n_short, short), (n_long, long) = self.duration_sizes
        if kind == "category" or not n_short:
            return Reading(kind)
        if not n_long:
            return Reading(kind, "short")
        # The reading that makes the short cells most like the others in size.
        as_minutes = short / n_short - long / n_long > np.log(60) / 2
        return Reading(kind, "minutes" if as_minutes else "hours")

    def _zone(self) -> str | None:
        """The offset that all times with one share, or else UTC."""
        if len(self.offsets) != 1 or not (offset := int(max(self.offsets))):
            return "UTC" if self.offsets else None
        return f"{'-' if offset < 0 else '+'}{abs(offset) // 3600:02}:{abs(offset) // 60 % 60:02}"

    def _first_year(self) -> int:
        """The century for two-digit years that keeps the column together."""
        if full := [year for year in self.years if year >= 100]:
            return first_year_around(min(full), max(full))
        years = np.sort([FIRST_YEAR + (year - FIRST_YEAR) % 100 for year in self.years])
        gaps = np.diff(years, prepend=years[-1:] - 100)
        if not len(years) or not gaps.argmax():
            return FIRST_YEAR
        start = int(years[gaps.argmax()])  # The first year after the longest gap.
        return start - 100 if start >= 2000 else FIRST_YEAR

    def guesses(self, name: str, reading: Reading) -> list[str]:
        """What the user should hear of, if the column's own cells led to this reading."""
        if reading.kind == "duration" and reading.convention in ("hours", "minutes"):
            rest = "minutes" if reading.convention == "hours" else "seconds"
            return [
                f"Read times such as '12:34' in {name!r} as {reading.convention} and {rest}, which "
                "suits its longer ones. If that is wrong, write them all as h:mm:ss."
            ]
        if reading.kind == "date" and (short := [year for year in self.years if year < 100]):
            years = [reading.first_year + (year - reading.first_year) % 100 for year in short]
            no_day = any(re.fullmatch(MONTH_AND_SHORT_YEAR, c.lower()) for c in self._filled()[:9])
            may_be_days = no_day and min(short) == 1 and max(short) <= 31
            if min(years) < FIRST_YEAR or max(years) >= 2040 or may_be_days:
                return [
                    f"Read the two-digit years in {name!r} as {min(years)} to {max(years)}. If "
                    "that is wrong, write them with four digits."
                ]
        return []

    def word_among_numbers(self) -> str | None:
        """In a column that is mostly numbers, a word that may stand for a missing one."""
        if not 0 < 2 * self.n_words < self.n_filled or 2 * self.numbers.n_valid < self.n_filled:
            return None
        lone = self.n_words == 1 and self.n_filled > _FEW_VALUES
        return next((word for word in self._words() if lone or _NO_VALUE.fullmatch(word)), None)

    def placeholder(self) -> str | None:
        """A least number such as -999 that stands far below the others."""
        if len(self.extremes) and self.extremes[0] / 2 < self.extremes[1]:
            return text if _PLACEHOLDER.fullmatch(text := f"{self.extremes[0]:.9g}") else None
        return None

    def labels(self, keep_na: bool) -> dict[str, str | None]:
        """The label for each spelling: the commonest of those that share its key, or None."""
        ranked = sorted(self.spellings, key=lambda cell: (-self.spellings[cell], cell))
        # "Na" is sodium, while "NA" and "na" may be missing.
        keys = {cell: "Na" if cell.strip() == "Na" else category_key(cell) for cell in ranked}
        if not (is_yes_or_no(keys.values()) or "yes" in keys.values()):
            # In a symbol, such as "mS" or the genotype "Aa", letter case carries meaning.
            keys |= {cell: spelling(cell) for cell, key in keys.items() if _is_symbol(key)}
        label: dict[str, str | None] = {"": None}
        for cell, key in keys.items():
            label.setdefault(key, cell.strip())
        # "NA" is a category among codes such as "EU" and "APAC", and missing among other words.
        others = [text for key, text in label.items() if text and key not in MAYBE_MISSING]
        codes = [c for c in others if re.fullmatch("[A-Z]{2,5}", c) and c.lower() not in TRUTH]
        if not keep_na and 2 * len(codes) < len(others):
            label["na"] = None
        return {cell: label[key] for cell, key in keys.items()}


def first_year_around(low: int, high: int) -> int:
    """The start of the hundred years that best hold these. They never end after 2068."""
    return min(low - (99 - high + low) // 2 if high - low < 100 else high - 89, FIRST_YEAR)


def _are_slips(n_strays: int, n_valid: int) -> bool:
    """Whether the cells that do not fit a column are few enough to be mistakes."""
    return n_strays <= 0.01 * n_valid or (n_strays == 1 and n_valid > 2)


def _is_symbol(key: str) -> bool:
    return len(key) <= 2 and key.isalpha() and key not in MAYBE_MISSING
