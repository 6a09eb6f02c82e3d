"""A raw table as a float64 matrix on which a distance makes sense."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from eigenfit._cells.convert import is_nested
from eigenfit._cells.lists import Lists, holds_lists
from eigenfit._cells.names import find_columns, is_yes_or_no
from eigenfit._cells.reading import CellError, Readings
from eigenfit._columns import frames
from eigenfit._columns.codings import CategoryCoding
from eigenfit._columns.column import Cells, EncodedColumn
from eigenfit._columns.identifiers import are_titles, find_identifiers, is_free_text, may_inform
from eigenfit._columns.lists import doubts_on_length
from eigenfit._columns.text import Texts, most_terms
from eigenfit._columns.values import Categories, infer_reading, truth_values
from eigenfit._common import Array
from eigenfit._state import Size, Sizes, Stored, require
from eigenfit._text import counted, shown

#: The 0/1 columns of all categories together, and the least and most that one may have.
_INDICATOR_BUDGET, _MIN_INDICATORS, _MAX_INDICATORS = 1024, 8, 64
#: Fewer new levels than this are no surprise, even if they are most of the rows.
_FEW_UNSEEN = 5


@dataclass
class TableEncoder(Stored):
    """Encode pandas and polars frames, arrays, lists and sparse matrices as float64.

    Its fields are its whole state: dataclasses, lists, dicts, scalars and NumPy arrays.

    Attributes
    ----------
    owner : str
        The estimator that error messages name.
    columns : list of EncodedColumn
        One for each column seen in `fit`.
    named : bool
        Whether those had names. If so, a frame is matched by name; an array always by position.
    numbers : list of str
        The labels of a frame whose columns were numbered, by which such frames are matched.
    na_values : list of str
        The cells that the command was told to read as missing.
    warnings : list of str
        What `fit` guessed or dropped that the user should hear of.
    coded : bool
        Whether categories become codes, which mean nothing as numbers.
    """

    owner: str = "TableEncoder"
    columns: Annotated[list[EncodedColumn], Size("n_columns")] = field(default_factory=list)
    named: bool = False
    numbers: list[str] = field(default_factory=list)
    na_values: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    coded: bool = False

    def _check_state(self, sizes: Sizes) -> None:
        stops = [column.stop for column in self.columns]
        require([column.start for column in self.columns] == [0, *stops[:-1]], "columns")

    @property
    def width(self) -> int:
        """The number of encoded columns. If every column was dropped, one of zeros remains."""
        return max(self.columns[-1].stop, 1)

    @property
    def sources(self) -> Array:
        """For each encoded column, the position of the raw column that it came from."""
        widths = [column.stop - column.start for column in self.columns]
        return np.repeat(np.arange(len(widths)), widths) if any(widths) else np.zeros(1, np.intp)

    @property
    def kinds(self) -> dict[str, str]:
        """The kind of each column that `transform` needs, for ``TableFile.scan``."""
        return {column.name: column.kind for column in self.columns if column.coding}

    @property
    def uses(self) -> dict[str, str]:
        """How each column is used, or why it is not."""
        return {column.name: column.use for column in self.columns}

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, text: Any = None
    ) -> Self:
        """Learn how to read and scale each column.

        Parameters
        ----------
        X : table of shape (n, n_columns)
        y : numbers of shape (n,) or (n, n_targets), optional
            They help to tell identifiers from other columns, and never enter an encoding.
        sample_weight : array of shape (n,), optional
        groups : array of shape (n,), optional
            The rows of a group count as one source of a word or a text.
        text : str, int or list of them, optional
            The names or positions of columns to read as free text, besides those that look like it.
        """
        X = frames.as_table(X)
        y = None if y is None else np.asarray(y, np.float64).reshape(X.shape[0], -1)
        weights = _check_weights(sample_weight, X.shape[0])
        groups = _check_groups(groups, X.shape[0])
        if not weights.all():
            rows = np.flatnonzero(weights)
            X, weights, y = frames.take_rows(X, rows), weights[rows], None if y is None else y[rows]
            groups = None if groups is None else groups[rows]

        names, self.numbers = frames.column_names(X), frames.column_numbers(X)
        self.named, self.columns, self.warnings = names is not None, [], []
        if not names and self.numbers not in ([], _in_order(X.shape[1])):
            names = self.numbers
        find_columns(names or [], names or [], "X")  # Refuses a name that occurs twice.
        self.na_values = list(getattr(_readings(X), "na_values", ()))
        named_as_text = self._find_text_columns(text, names, X.shape[1])
        data = [
            self._add_column(X, names[j] if names else f"x{j}", values, j in named_as_text, groups)
            for j, values in enumerate(frames.get_columns(X, list(range(X.shape[1]))))
        ]

        identifiers = find_identifiers(data, names, y, len(weights))
        n_categories = sum(isinstance(cells, Categories) for cells in data)
        cap = min(max(_INDICATOR_BUDGET // max(n_categories, 1), _MIN_INDICATORS), _MAX_INDICATORS)
        n_texts, stop = sum(isinstance(cells, Texts) for cells in data), 0
        for j, (column, cells) in enumerate(zip(self.columns, data, strict=True)):
            if isinstance(cells, Texts):
                column.fit_text(cells, weights, most_terms(len(weights), n_texts), groups)
                if not column.coding and len(set(cells.keys) - {""}) > 1:
                    self.warnings.append(
                        f"Dropped the text {column.name!r}, since its rows differ only in words "
                        "that do not recur. If it holds numbers or dates, give them a column."
                    )
            elif isinstance(cells, Lists) or j not in identifiers:
                column.fit(cells, weights, None if self.coded else cap)
                if isinstance(column.coding, CategoryCoding) and (readings := _readings(X)):
                    column.coding.add_spellings(readings.merged.get(column.name, ()))
            else:
                column.description = "an identifier: each row has its own value"
                if may_inform(cells, column.name, y):
                    label = column.name if names else j
                    self.warnings.append(_dropped(column.name, cells, _naming_as_text(X, label)))
            column.start = stop
            column.stop = stop = stop + (column.coding.width if column.coding else 0)
            column.kind = column.kind if column.coding else "dropped"
        return self

    def transform(self, X: Any, warn: bool = True) -> Array:
        """Encode rows, as an array of shape (n, width)."""
        X = frames.as_table(X)
        encoded = np.zeros((X.shape[0], self.width))
        for column, cells in self._read(X):
            column.encode(cells, encoded[:, column.start : column.stop])
            # The command has notes of its own, on a whole file.
            if warn and isinstance(cells, Categories | Texts) and _readings(X) is None:
                _warn_if_unseen(column, cells)
        return encoded

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, text: Any = None
    ) -> Array:
        """`fit`, then `transform`."""
        return self.fit(X, y, sample_weight, groups, text).transform(X, warn=False)

    def count_unseen(self, X: Any) -> dict[str, int]:
        """For each column that has any, the filled cells whose level or words are all new."""
        counts = {}
        for column, cells in self._read(frames.as_table(X)):
            if isinstance(cells, Categories | Texts):
                counts[column.name] = int(column.find_unseen(cells).sum())
        return {name: count for name, count in counts.items() if count}

    def find_unprecedented(self, X: Any) -> Array:
        """Which rows (n,) hold a gap or a level that the encoded columns may not show as odd."""
        is_unprecedented = np.zeros((X := frames.as_table(X)).shape[0], bool)
        for column, cells in self._read(X):
            is_unprecedented |= column.find_unprecedented(cells)
        return is_unprecedented

    def _find_text_columns(self, text: Any, names: list[str] | None, n_columns: int) -> set[int]:
        """The positions of the columns that the option `text` names."""
        if text is None:
            return set()
        positions = set()
        for column in text if pd.api.types.is_list_like(text) else [text]:
            if isinstance(column, bool) or not isinstance(column, str | int | np.integer):
                raise ValueError(
                    f"text must be a column's name or position, or a list of them; got {column!r}."
                )
            # A number is a label if the frame's own labels are numbers.
            if names and (isinstance(column, str) or not self.named):
                positions.update(find_columns([str(column)], names, "X, for the option text,"))
            elif isinstance(column, str):
                raise ValueError(
                    f"text names the column {column!r}, but the columns of X have no names. "
                    "Give its position, counting from 0."
                )
            elif -n_columns <= column < n_columns:
                positions.add(int(column) % n_columns)
            else:
                raise ValueError(
                    f"text holds the position {column}, but X has {counted(n_columns, 'column')}. "
                    "Positions count from 0."
                )
        return positions

    def _add_column(
        self, X: Any, name: str, values: frames.Values, is_text: bool, groups: Array | None
    ) -> Cells:
        """Settle how the column is read, and return its cells."""
        readings = Readings() if (given := _readings(X)) is None else given
        with _naming_the_cell(X, name, fitting=True):
            if is_text or name in readings.texts:
                column, values = EncodedColumn(name, "text"), _single_texts(name, values)
            elif holds_lists(values):
                column = EncodedColumn(name, "list")
            else:
                values = _single_values(X, name, values)
                reading, guesses = infer_reading(values, name)
                column = EncodedColumn(name, reading.kind, zone=reading.zone)
                reading = readings.get(name, reading)
                column.convention, column.unit = reading.convention, reading.unit
                column.first_year = reading.first_year
                self.warnings += guesses
            cells = column.read(values, name in readings)
        if isinstance(cells, Lists):
            self.warnings += doubts_on_length(cells, name)
        elif isinstance(cells, Categories):
            # The reader of files gives every column of words the type of a category.
            is_typed = given is None and isinstance(
                getattr(values, "type", None), pa.DictionaryType
            )
            if name not in readings.codes and (
                is_free_text(cells, name) or (not is_typed and are_titles(cells, name, groups))
            ):
                column.kind, cells = "text", Texts(cells.codes, cells.keys)
            elif is_yes_or_no(cells.keys):
                column.kind, cells = "boolean", truth_values(cells)
        self.columns.append(column)
        return cells

    def _read(self, X: Any) -> Iterator[tuple[EncodedColumn, Any]]:
        used = [column for column in self.columns if column.coding]
        from_file = _readings(X) is not None
        for column, values in zip(used, frames.get_columns(X, self._find(X)), strict=True):
            with _naming_the_cell(X, column.name):
                if self.na_values and not from_file and not holds_lists(values):
                    values = frames.without_markers(values, self.na_values)
                cells = column.read(values, from_file)
            yield column, cells

    def _find(self, X: Any) -> list[int]:
        """The position in X of each column that is used."""
        used = [j for j, column in enumerate(self.columns) if column.coding]
        known = [column.name for column in self.columns] if self.named else self.numbers
        names, numbers = frames.column_names(X), frames.column_numbers(X)
        given = names or numbers
        # The labels 0, 1, 2 are what pandas gives to an array, so they need not name anything.
        numbered = all(
            labels not in ([], _in_order(len(labels))) for labels in (numbers, self.numbers)
        )
        if (self.named and names) or numbered or (known and set(known) <= set(given)):
            return find_columns([known[j] for j in used], given, "X", known)
        if X.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {X.shape[1]} features, but {self.owner} is expecting "
                f"{len(self.columns)} features as input."
            )
        return used


def _readings(X: Any) -> Readings | None:
    return getattr(X, "attrs", {}).get(Readings.KEY)


def _in_order(n_columns: int) -> list[str]:
    return [str(j) for j in range(n_columns)]


def _single_values(X: Any, name: str, values: frames.Values) -> frames.Values:
    if isinstance(values, pa.Array) and is_nested(values.type):
        is_file = _readings(X) is not None
        remedy = f"pass --drop {name!r}" if is_file else f"drop the column {name!r} from X"
        raise ValueError(
            f"Column {name!r}: each cell holds several values, and is no flat list of numbers. "
            f"Give each value a column of its own, or {remedy}."
        )
    return frames.as_one_type(values)


def _single_texts(name: str, values: frames.Values) -> frames.Values:
    if isinstance(values, pa.Array) and is_nested(values.type):
        raise ValueError(
            f"Column {name!r} is named as free text, but each cell holds several values. "
            "Join them into one string."
        )
    return values


def _naming_as_text(X: Any, label: str | int) -> str:
    return f"text={label!r}" if _readings(X) is None else f"--text {label!r}"


def _dropped(name: str, cells: Array | Categories, text_option: str) -> str:
    """The warning is stored in the model, so it quotes no cell."""
    remedy = "give it another name"
    if isinstance(cells, Categories):
        remedy = f"convert its cells to numbers or dates, or for free text, pass {text_option}"
    return (
        f"Dropped {name!r} as an identifier, since each row has its own value, but it may say "
        f"something about the target. To use it, {remedy}. Otherwise leave it out."
    )


def _warn_if_unseen(column: EncodedColumn, cells: Categories | Texts) -> None:
    unseen = column.find_unseen(cells)
    count = int(unseen.sum())
    most = 0.5 + getattr(column.coding, "lone_share", 0.0)
    if count <= most * cells.filled.sum():
        return
    cell = (cells.keys if isinstance(cells, Texts) else cells.texts)[cells.codes[unseen.argmax()]]
    known = next((label for label in column.grid()[0] if label != "(missing)"), None)
    if known is None:  # A model that is meant to be shared may have kept no word or level.
        return
    if count >= _FEW_UNSEEN or (cell[:1].isdigit() and known.isalpha()):
        message = (
            f"Most values of {column.name!r}, such as {shown(cell)}, are new to the model, which "
            f"can make no use of them. Training had values such as {shown(known)}."
        )
        warnings.warn(message, UserWarning, stacklevel=2)


def _check_weights(sample_weight: Any, n_rows: int) -> Array:
    weights = np.ones(n_rows) if sample_weight is None else np.asarray(sample_weight, np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError("sample_weight must be finite and not negative, and not all zero.")
    return weights / weights.max()


def _check_groups(groups: Any, n_rows: int) -> Array | None:
    """Each row's group as a number from 0."""
    if groups is None:
        return None
    if np.shape(groups) != (n_rows,):
        raise ValueError(f"groups has shape {np.shape(groups)}, but X has {n_rows} rows.")
    return pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]


@contextmanager
def _naming_the_cell(X: Any, name: str, fitting: bool = False) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise TypeError(f"Column {name!r}: {error}. Convert the column or drop it.") from None
    except CellError as error:
        remedy = error.remedy or "Correct it or make it a missing value"
        if fitting and error.cell:
            remedy += ', or give the column the type "category"'
        where = f"Column {name!r}, row {frames.row_label(X, error.row)}"
        raise ValueError(f"{where}: {error}. {remedy}.") from None


def count_codes(encoder: TableEncoder) -> Array:
    """For each encoded column the number of its codes, or 0 if it holds a number."""
    counts = np.zeros(encoder.width, np.intp)
    for column in encoder.columns:
        if isinstance(coding := column.coding, CategoryCoding) and coding.has_code:
            counts[column.start] = 1 + len(coding.levels) + len(coding.variants)
    return counts
