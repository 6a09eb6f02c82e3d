"""A column's cells as they were stored, parsed at most once in each way."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenfit._cells import parsing
from eigenfit._cells.convert import as_text, distinct_cells, is_ordered, seconds, without
from eigenfit._cells.names import MISSING, PRINTED_MISSING
from eigenfit._cells.parsing import to_numpy
from eigenfit._common import Array

#: A cast that fails is slow, so it is tried on this many cells first.
_TRIAL_CELLS = 256


class RawColumn:
    """Some rows of one column. Inferring its type and converting it share the work of parsing.

    Bare numbers and ISO dates take one cast by Arrow. Any other text is parsed once for each of
    its `distinct` cells, which `codes` leads back to the rows.

    Attributes
    ----------
    written : Arrow array
        The cells as they were given.
    values : Arrow array
        The same, with nulls in place of the `missing_markers`.
    """

    def __init__(self, written: pa.Array, missing_markers: Sequence[str] = ()) -> None:
        self.written = written
        self.values = without(written, missing_markers)

    @cached_property
    def text(self) -> pa.Array:
        return as_text(self.values)

    def bare_numbers(self, decimal_mark: str | None) -> Array | None:
        """Each row's number, or None unless all are plain digits with this decimal mark."""
        return self._with_decimal_commas if decimal_mark == "," else self._with_decimal_points

    @cached_property
    def _with_decimal_points(self) -> Array | None:
        numbers = _cast(self.text, pa.float64())
        return None if numbers is None else to_numpy(numbers)

    @cached_property
    def _with_decimal_commas(self) -> Array | None:
        if self.may_contain("."):
            return None
        return RawColumn(pc.replace_substring(self.text, ",", ".")).bare_numbers(".")

    @cached_property
    def iso_dates(self) -> Array | None:
        """Each row's seconds since 1970, or None unless all are ISO dates without an offset."""
        dates = _cast(self.text, pa.timestamp("us"))
        return None if dates is None else seconds(dates)

    def may_contain(self, character: str) -> bool:
        """A quick look at all the cells' bytes, including any that a slice leaves out."""
        data = self.text.buffers()[2]
        return data is not None and character.encode() in data.to_pybytes()

    @cached_property
    def _encoded(self) -> tuple[Array, pa.Array]:
        return distinct_cells(self.text)

    @property
    def codes(self) -> Array:
        """For each row, the position of its cell among the `distinct` ones."""
        return self._encoded[0]

    @property
    def distinct(self) -> pa.Array:
        """The different cells in order of appearance, a null among them."""
        return self._encoded[1]

    @cached_property
    def counts(self) -> Array:
        """The number of rows that hold each distinct cell."""
        return np.bincount(self.codes, minlength=len(self.distinct))

    @cached_property
    def tidied(self) -> pa.Array:
        """The distinct cells as the parsers of dates and durations take them."""
        return parsing.tidy(self.distinct)

    @cached_property
    def numbers(self) -> parsing.Numbers:
        """The distinct cells as numbers."""
        return parsing.parse_numbers(self.distinct)

    def to_categories(self, labels: dict[str, str | None], as_written: bool) -> pa.Array:
        """A dictionary array of trimmed cells, or their `labels`, with nulls where missing."""
        if ordered := is_ordered(self.values):
            codes, cells = self.values.indices, as_text(self.values.dictionary)
        else:
            codes, cells = self.codes, self.distinct
        positions = pc.index_in(cells, pa.array(list(labels), pa.string()))
        relabelled = pa.array(list(labels.values()), pa.string()).take(positions)
        cells = pc.if_else(positions.is_valid(), relabelled, pc.utf8_trim_whitespace(cells))
        missing = pc.is_in(pc.utf8_lower(cells), pa.array([""] if as_written else sorted(MISSING)))
        if not as_written:
            missing = pc.or_(missing, pc.is_in(cells, pa.array(sorted(PRINTED_MISSING))))
        encoded = pc.if_else(missing, None, cells).dictionary_encode().take(codes)
        return pa.DictionaryArray.from_arrays(encoded.indices, encoded.dictionary, ordered=ordered)


def _cast(text: pa.Array, to: pa.DataType) -> pa.Array | None:
    """The text as this type, as it stands or else once tidied. None if some cell does not fit."""
    for prepare in (lambda cells: cells, parsing.tidy):
        try:
            prepare(text.slice(0, _TRIAL_CELLS)).cast(to)
            return prepare(text).cast(to)
        except pa.ArrowInvalid:
            continue
    return None
