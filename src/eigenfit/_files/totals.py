"""Finding rows of totals by their arithmetic, a batch at a time.

A genuine row can be the sum of those above it by chance, as 3 is after 1 and 2. So a match is
weighed in digits: roughly, minus the base-10 logarithm of the chance that it is an accident.
"""

import re

import numpy as np
import pyarrow as pa

from eigenfit._cells.names import name_key
from eigenfit._cells.parsing import parse_numbers, tidy
from eigenfit._common import Array
from eigenfit._files.source import FileBatch

_WORDS = frozenset({"total", "totals", "subtotal", "sum", "summe", "gesamt"})
#: A spreadsheet adds up exact values, and then saves them rounded.
_TOLERANCE = 1e-3
_ENOUGH_DIGITS = 5
#: Rows that are searched at once. The longest window still fits the processor's cache.
_FIRST_WINDOW, _LONGEST_WINDOW = 32, 8192


class Totals:
    """Takes in a table's batches in order.

    Attributes
    ----------
    lines, footnotes : list of int
        Rows of totals, and rows just below them that hold one cell of text.
    doubtful : list of int
        Rows that hold a sum, but otherwise look like data.
    """

    def __init__(self, width: int) -> None:
        self.lines: list[int] = []
        self.footnotes: list[int] = []
        self.doubtful: list[int] = []
        # Each has a row for three runs of rows: those since the last subtotal, those since the
        # last total of subtotals, and all.
        self._sums, self._largest_terms = np.zeros((3, width)), np.zeros((3, width))
        self._known_marks: set[str | int] = set(_WORDS)
        self._row_above: list[str] = []  # The last row of data that was taken in.
        self._is_below_total = False

    @np.errstate(all="ignore")
    def add(self, batch: FileBatch, numbers: Array) -> None:
        """`numbers` has a column for each of the file's, with NaN for any other cell."""
        start, window = 0, _FIRST_WINDOW
        while start < len(numbers):
            may_be_footnote = self._is_below_total and np.isnan(numbers[start]).all()
            if may_be_footnote and sum(map(bool, _cells(batch, start))) == 1 < len(batch.columns):
                self.footnotes.append(int(batch.lines[start]))
                start += 1
                continue
            # A total ends a search, so short windows after one keep the time linear.
            window = _FIRST_WINDOW if self._is_below_total else min(4 * window, _LONGEST_WINDOW)
            start += self._search(batch, numbers[start : start + window], start)

    def _search(self, batch: FileBatch, numbers: Array, start: int) -> int:
        """Take in rows up to the first total, and return how many that was."""
        terms = np.where(np.isfinite(numbers), numbers, 0)
        sizes = np.abs(terms)
        n_runs = 3 if self.lines or self.doubtful else 1
        sums, largest = self._sums[:n_runs, None], self._largest_terms[:n_runs, None]
        excess = 2 * terms - terms.cumsum(axis=0)  # Of each cell, over those above it here.
        may_be_sum = (np.abs(excess - sums) < _TOLERANCE * sizes) & (sizes >= largest)

        n_taken = 0
        for i, run in np.argwhere(may_be_sum.any(axis=2).T):
            self._take_in(terms[n_taken:i], sizes[n_taken:i])
            n_taken = i
            errors = np.abs(numbers[i] - self._sums[run]) / sizes[i]
            ratios = sizes[i] / self._largest_terms[run]
            if self._judge(batch, start, i, numbers[i], errors, ratios):
                self._sums[: min(run + 1, 2)] = self._largest_terms[: min(run + 1, 2)] = 0
                self._is_below_total = True
                break
        else:
            self._take_in(terms[n_taken:], sizes[n_taken:])
            n_taken, self._is_below_total = len(terms), False
        if n_taken:
            self._row_above = _cells(batch, start + n_taken - 1)
        return int(n_taken) + self._is_below_total

    def _take_in(self, terms: Array, sizes: Array) -> None:
        self._sums += terms.sum(axis=0)
        self._largest_terms = np.maximum(self._largest_terms, sizes.max(axis=0, initial=0))

    def _judge(
        self, batch: FileBatch, start: int, i: int, values: Array, errors: Array, ratios: Array
    ) -> bool:
        """Record row `start + i` if its sums are no accident. `ratios` are to the largest terms."""
        row, agree = start + i, errors <= _TOLERANCE
        if not (agree & (ratios >= 1)).any():
            return False
        n_agree, n_differ = int(agree.sum()), int((~agree & (np.abs(values) > 0)).sum())
        digits = sum(map(_digits, values[agree], errors[agree], ratios[agree]))
        digits -= n_agree * np.log10(1 + 3 * n_differ / n_agree)  # Each column is another chance.
        if n_differ and digits < _ENOUGH_DIGITS:
            return False
        cells = _cells(batch, row)
        marks = _marks(cells) - _marks(_cells(batch, row - 1) if i else self._row_above)
        # Small sums need a label or gaps like those of other totals.
        if digits < _ENOUGH_DIGITS and not marks & self._known_marks:
            return False
        if 2 * (n_agree + cells.count("")) >= len(cells):
            self.lines.append(int(batch.lines[row]))
            self._known_marks |= marks
        else:
            self.doubtful.append(int(batch.lines[row]))
        return True


def is_total_label(text: str) -> bool:
    return name_key(text).removeprefix("grand ").removesuffix(":") in _WORDS


def ends_in_totals(batch: FileBatch) -> bool:
    """Whether the last row is a label such as "Total", new to its column, and then only numbers.

    This finds a total that no longer adds up, because rows were edited or filtered out.
    """
    cells = _cells(batch, len(batch.lines) - 1)
    filled = [j for j, cell in enumerate(cells) if cell]
    if len(filled) < 2 or not is_total_label(cells[filled[0]]):
        return False
    point, comma, _ = parse_numbers(tidy(pa.array([cells[j] for j in filled[1:]])).drop_null())
    is_new = batch.columns[filled[0]].to_pylist().count(cells[filled[0]]) <= 1
    return is_new and not (np.isnan(point) & np.isnan(comma)).any()


def _digits(value: float, error: float, ratio: float) -> float:
    """The evidence in one cell: the digits that agree, and how far it exceeds the terms."""
    if ratio < 1 or (ratio < 4 and abs(2 * ratio - round(2 * ratio)) < 0.02):
        return 0.0  # Repeats, even steps and doublings add up to the next value in every digit.
    written = int(f"{abs(value):.9e}".split("e")[0].replace(".", "").rstrip("0"))
    return float(np.log10(min(written, 0.5 / error)) + 3 * np.log10(ratio))


def _cells(batch: FileBatch, row: int) -> list[str]:
    return [(column[row].as_py() or "").strip() for column in batch.columns]


def _marks(cells: list[str]) -> set[str | int]:
    """A row's words, and the positions of its empty cells."""
    words = re.findall(r"[^\W\d]{2,}", " ".join(cells).lower())
    return {*words, *(j for j, cell in enumerate(cells) if not cell)}
