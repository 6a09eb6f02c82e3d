"""A graph's inputs, one for each column: their encoding, and which rows Python would refuse."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from eigenfit._cells.reading import _may_be_fraction
from eigenfit._columns import EncodedColumn
from eigenfit._columns.codings import DateCoding
from eigenfit._common import Array
from eigenfit._estimators.table_model import TableModel, predictor_of
from eigenfit._export.levels import encode_levels
from eigenfit._export.refusal import refusal
from eigenfit._export.series import frame_rows
from eigenfit._export.special import cosine, sine
from eigenfit._export.tensor import Tensor
from eigenfit._tabular.contrasts import coding_of, stack

#: Positions among the encoded columns, and a tensor of those columns.
_Part = tuple[list[int], Any]
#: A date beyond these was most likely given in milliseconds or nanoseconds.
_DATE_RANGE = np.array(["0001", "10000"], "M8[s]").astype(np.float64)


class Inputs:
    """Categories and booleans come as text, and all else as float64 with NaN for a gap.

    Attributes
    ----------
    tensors : dict
        Of shape (n,), by the columns' names.
    rows : Tensor of shape (n, width)
        They are finite, so that an invalid row cannot upset the work on the others.
    is_invalid : Tensor of shape (n,), or None without inputs of numbers
    n_unknown : Tensor of shape (n,), or None without inputs of text
        How many of each row's texts the graph does not know.
    """

    def __init__(self, model: Any) -> None:
        self.tensors: dict[str, Any] = {}
        self.is_invalid: Any = None
        self.n_unknown: Any = None
        encoder = predictor_of(model).encoder if isinstance(model, TableModel) else None
        if encoder is None:
            names = list(getattr(model, "feature_names_in_", []))
            names = names or [f"x{j}" for j in range(model.n_features_in_)]
            if frame := getattr(model, "_frame_", None):
                values, self.n_unknown = frame_rows(frame, names, self._add, _DATE_RANGE)
            else:
                values = np.column_stack([self._add(name, np.zeros(1)) for name in names])
            is_finite = np.isfinite(values)
            self.rows, self.is_invalid = np.where(is_finite, values, 0.0), (~is_finite).any(axis=1)
            return
        used = [column for column in encoder.columns if column.coding]
        if not used:
            raise refusal("a model that uses no column", "It predicts one value for all rows")
        numbers: list[EncodedColumn] = []
        words: list[EncodedColumn] = []
        for column in used:
            if column.stops_export:
                remedy = "Leave it out or convert it to numbers or categories, and fit again"
                raise refusal(f"the {column.kind} column {column.name!r}", remedy)
            is_word = column.kind in ("category", "boolean")
            self._add(column.name, np.array([""], object) if is_word else np.zeros(1))
            (words if is_word else numbers).append(column)
        parts = list(self._numbers(numbers, encoder.na_values)) if numbers else []
        if words:
            cells = [self.tensors[column.name] for column in words]
            encoded, self.n_unknown = encode_levels(words, cells, encoder.na_values)
            parts += zip([list(range(c.start, c.stop)) for c in words], encoded, strict=True)
        positions = np.concatenate([positions for positions, _ in parts])
        self.rows = np.hstack([values for _, values in parts])[:, np.argsort(positions)]

    def _add(self, name: str, sample: Array) -> Any:
        if not name or name in self.tensors:
            raise refusal(f"the column {name!r}", "Give each column a name of its own, and refit")
        self.tensors[name] = Tensor(sample, "Input")
        return self.tensors[name]

    def _numbers(self, columns: list[Any], markers: list[str]) -> Iterator[_Part]:
        """All at once, since a runtime spends most of one row's time on calling its operators."""
        values: Any = np.column_stack([self.tensors[column.name] for column in columns])
        for marker in markers:
            marked = np.array([_marked_value(column, marker) for column in columns])
            values = np.where(values == marked, np.nan, values)
        is_refused = np.column_stack(list(_refused(columns, values)))
        self.is_invalid, missing = is_refused.any(axis=1), ~np.isfinite(values)
        values = values / np.array([100 if column.unit == "%" else 1 for column in columns])

        codings = [getattr(column.coding, "trend", column.coding) for column in columns]
        if kept := [j for j, coding in enumerate(codings) if coding.spread > 0]:
            coding = coding_of(stack([codings[j] for j in kept]))
            filled = np.where(missing[:, kept], coding.median, values[:, kept])
            yield [columns[j].start for j in kept], coding.standardise(filled)
        if kept := [j for j, coding in enumerate(codings) if coding.has_missing]:
            positions = [columns[j].start + codings[j].width - 1 for j in kept]
            yield positions, missing[:, kept].astype(np.float64)
        for j, column in enumerate(columns):
            if isinstance(column.coding, DateCoding) and column.coding.cycles:
                positions = list(range(column.start + codings[j].width, column.stop))
                yield positions, column.coding.on_circles(values[:, j], sine, cosine)


def _marked_value(column: EncodedColumn, marker: str) -> float:
    """The input that a marker of missing values stands for in this column, or NaN."""
    with suppress(ValueError):
        if column.kind == "number":
            return float(marker)
        return float(column.read(np.array([marker], object))[0])
    return np.nan


def _refused(columns: list[EncodedColumn], values: Any) -> Iterator[Any]:
    """Masks of shape (n,) or (n, n_columns) of the cells that make their rows invalid."""
    yield np.isinf(values)
    for j, column in enumerate(columns):
        if column.kind == "date":
            yield (values[:, j] < _DATE_RANGE[0]) | (values[:, j] >= _DATE_RANGE[1])
        elif column.unit == "%":
            # A graph has no % sign to settle the doubt, so it trusts a size that training had.
            is_below_training = np.abs(values[:, j]) < column.least_percentage
            yield _may_be_fraction(values[:, j], column.reading) & is_below_training
