"""Deciding what a column of text holds. Files and frames share these rules."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eigenfit._cells.convert import distinct_cells
from eigenfit._cells.lists import are_written_lists
from eigenfit._cells.names import MAYBE_MISSING, TRUTH, category_key, is_yes_or_no, spelling
from eigenfit._cells.parsing import (
    DOTTED_TIME,
    FIRST_SERIAL,
    FIRST_YEAR,
    LAST_SERIAL,
    MONTH_AND_SHORT_YEAR,
    is_currency,
    parse_dates,
    parse_durations,
    parse_numbers,
    tidy,
    to_numpy,
)
from eigenfit._cells.raw import RawColumn
from eigenfit._cells.reading import Reading
from eigenfit._common import Array

#: The distinct cells that are remembered of any column, and of one of bare numbers or ISO dates.
_MAX_SPELLINGS, _MAX_PLAIN_SPELLINGS = 2000, 100
#: The rows of a batch of bare numbers or ISO dates in which different cells are looked for.
_SAMPLE_ROWS = 2000
#: Up to this many distinct numbers among words can be codes, as in "1", "2", "3 or more".
_FEW_VALUES = 20
#: A point that cannot be a thousands separator.
_CERTAIN_POINT = r"\.(\d\d?|\d{4,})$|^-?0\.\d|\d{4}\.\d"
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
    votes: Counter[str] = field(default_factory=Counter)  # Cells that fit only one convention.
    first_ambiguous: tuple[str, int] | None = None  # A cell with two readings, and its line.

    def add(self, first: Array, second: Array, column: RawColumn, lines: Array) -> None:
        """Take in the column's distinct cells as each convention reads them, or NaN."""
        fits_first, fits_second, counts = ~np.isnan(first), ~np.isnan(second), column.counts
        self.n_valid += int(counts[fits_first | fits_second].sum())
        self.n_distinct = max(self.n_distinct, int((fits_first | fits_second).sum()))
        self.votes[self.conventions[0]] += int(counts[fits_first & ~fits_second].sum())
        self.votes[self.conventions[1]] += int(counts[fits_second & ~fits_first].sum())
        ambiguous = fits_first & fits_second & (first != second)
        if ambiguous.any() and not self.first_ambiguous:
            row = ambiguous[column.codes].argmax()
            self.first_ambiguous = column.tidied[column.codes[row]].as_py(), int(lines[row])

    @property
    def convention(self) -> str | None:
        """The convention that most cells demand, if any does."""
        return max(self.conventions, key=self.votes.__getitem__) if self.votes.total() else None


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
        self.has_infinity = False
        self.units: Counter[str] = Counter()
        self.spellings: Counter[str] = Counter()

    def add(self, column: RawColumn, lines: Array) -> tuple[Array, Array]:
        """Take in a batch of cells and the line on which each stands.

        Returns the cells as numbers with a decimal point and with a decimal comma, or NaN.
        """
        no_numbers = (np.broadcast_to(np.nan, len(lines)),) * 2
        if column.text.null_count == len(lines):  # One stray cell makes thousands of such columns.
            return no_numbers
        if self.n_distinct_words > _MAX_SPELLINGS and self.n_words > 0.9 * self.n_filled:
            # Free text or identifiers: no later cell would change the verdict.
            return no_numbers
        if (numbers := self._unambiguous_numbers(column)) is not None:
            self._add_plain(self.numbers, numbers, column)
            self._add_sizes(numbers)
            self.units[""] += int(np.count_nonzero((numbers > 0) | (numbers < 0)))
            return numbers, numbers
        if column.iso_dates is not None:
            self._add_plain(self.dates, column.iso_dates, column)
            return no_numbers
        self.n_filled += int(column.counts[to_numpy(column.tidied.is_valid())].sum())
        self._remember_spellings(column, _MAX_SPELLINGS)
        self._add_times_and_words(column, lines)
        if not self._add_numbers(column, lines):
            return no_numbers
        return column.numbers.point[column.codes], column.numbers.comma[column.codes]

    def _unambiguous_numbers(self, column: RawColumn) -> Array | None:
        """The rows as bare numbers, unless a point among them may be a thousands separator."""
        numbers = column.bare_numbers(self.numbers.convention)
        if numbers is not None and self.numbers.convention is None and column.may_contain("."):
            n_certain = pc.sum(pc.match_substring_regex(column.text, _CERTAIN_POINT)).as_py()
            if not n_certain:
                return None
            self.numbers.votes["."] += n_certain
        return numbers

    def _add_plain(self, tally: Tally, values: Array, column: RawColumn) -> None:
        """Count bare numbers or ISO dates, which have only one reading."""
        filled = values[~np.isnan(values)]
        self.n_filled += len(filled)
        tally.n_valid += len(filled)
        n_distinct = len(pd.unique(filled[:: 1 + len(filled) // _SAMPLE_ROWS]))
        tally.n_distinct = max(tally.n_distinct, n_distinct)
        if len(self.spellings) < _MAX_PLAIN_SPELLINGS:
            sample = RawColumn(column.text.drop_null()[:_SAMPLE_ROWS])
            self._remember_spellings(sample, _MAX_PLAIN_SPELLINGS)

    def _remember_spellings(self, column: RawColumn, limit: int) -> None:
        if len(self.spellings) < limit:
            cells, counts = column.distinct[:limit].to_pylist(), column.counts.tolist()
            for cell, count in zip(cells, counts, strict=False):
                if cell is not None:
                    self.spellings[cell] += count

    def _add_sizes(self, numbers: Array) -> None:
        """Note the range of each row's number, and whether it is whole or could be a date."""
        if not (is_finite := np.isfinite(numbers)).all():
            self.has_infinity |= bool(np.isinf(numbers).any())
            numbers = numbers[is_finite]
        if not len(numbers):
            return
        self.n_serials += int(np.count_nonzero((numbers >= FIRST_SERIAL) & (numbers < LAST_SERIAL)))
        self.all_whole = self.all_whole and np.array_equal(numbers, np.floor(numbers))
        numbers = np.r_[self.extremes, numbers]
        least, greatest = numbers.min(), numbers.max()
        second_least = np.where(numbers > least, numbers, greatest).min()
        self.extremes = np.array([least, second_least, greatest])

    def _add_numbers(self, column: RawColumn, lines: Array) -> bool:
        """Take in the cells that are numbers in any form. Returns whether there are any."""
        point, comma, units = column.numbers
        if np.isnan(values := np.fmin(point, comma)).all():
            return False
        self.numbers.add(point, comma, column, lines)
        self._add_sizes(values[column.codes])
        unit_codes, units = distinct_cells(units)
        is_nonzero = np.abs(values) > 0  # Zero is zero in any unit.
        unit_counts = np.bincount(unit_codes, column.counts * is_nonzero)
        for i in np.argsort(-unit_counts)[:_FEW_VALUES]:
            self.units[units[i].as_py()] += int(unit_counts[i])
        return True

    def _add_times_and_words(self, column: RawColumn, lines: Array) -> None:
        """Take in the dates, the durations, the codes and the words."""
        is_number = ~np.isnan(np.fmin(column.numbers.point, column.numbers.comma))
        cells, counts = pc.if_else(is_number, None, column.tidied), column.counts
        dates = parse_dates(cells)
        is_date = ~np.isnan(np.fmin(dates.dmy, dates.mdy))
        self.dates.add(dates.dmy, dates.mdy, column, lines)
        self.offsets.update(np.unique(dates.offset[~np.isnan(dates.offset)]).tolist())
        self.years.update(np.unique(dates.year[is_date]).astype(int).tolist())

        is_dotted = _matches(cells, DOTTED_TIME)
        self.n_dotted_times += int(counts[is_dotted].sum())
        self.n_certain_times += int(counts[is_dotted & ~_matches(cells, _DOTTED_DATE)].sum())
        as_hours, as_minutes = parse_durations(cells)
        is_duration = ~np.isnan(as_hours) & ~is_dotted
        self.n_durations += int(counts[is_duration].sum())
        for form, has_form in enumerate((as_hours > as_minutes, as_hours == as_minutes)):
            chosen = has_form & (as_hours > 0)
            weights, logarithms = counts[chosen], np.log(as_hours[chosen])
            self.duration_sizes[form] += weights.sum(), weights @ logarithms

        is_code = _matches(column.tidied, _CODE) & ~_matches(column.tidied, _MEASURE)
        self.n_codes += int(counts[is_code].sum())
        is_word = to_numpy(cells.is_valid()) & ~is_date & ~is_duration
        self.n_words += int(counts[is_word].sum())
        self.n_distinct_words = max(self.n_distinct_words, int(is_word.sum()))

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
        may_be_dates = 10 * self.dates.n_valid > self.n_serials
        candidates = ("number", "date", "duration") if may_be_dates else ("number", "duration")
        kind = min(candidates, key=self.n_strays)
        n_strays = self.n_strays(kind)
        n_valid = self.n_filled - n_strays
        if self._holds_codes():
            return "category"
        if _are_typos(n_strays, n_valid):
            return kind
        if kind != "number":
            few_words = self.n_distinct_words <= 5 and not re.search(r"\d", "".join(self._words()))
            return kind if n_valid > n_strays or (n_valid and few_words) else "category"
        # Many different numbers beside a few words ("unknown", "<0.1") or units are measurements.
        few_units = len(+self.units) <= 3 or is_currency(self.unit)
        few_words = self.n_distinct_words <= 5 and few_units
        rare_words = self.n_distinct_words <= _FEW_VALUES and n_strays <= 0.25 * n_valid
        measured = self.numbers.n_distinct > _FEW_VALUES and (few_words or rare_words)
        return kind if measured else "category"

    def _holds_dotted_times(self) -> bool:
        """Dates, versions and codes have the same form, so nearly every cell must be a time."""
        n_times = self.n_dotted_times + self.n_durations
        fits = _are_typos(self.n_filled - n_times, n_times)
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


def _matches(cells: pa.Array, pattern: str) -> Array:
    return to_numpy(pc.match_substring_regex(cells, pattern).fill_null(False))


def _are_typos(n_strays: int, n_valid: int) -> bool:
    """Whether the cells that do not fit a column are few enough to be mistakes."""
    return n_strays <= 0.01 * n_valid or (n_strays == 1 and n_valid > 2)


def _is_symbol(key: str) -> bool:
    return len(key) <= 2 and key.isalpha() and key not in MAYBE_MISSING
