"""A frame's dates and categories as the numbers that a Gaussian process takes."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np

from eigenfit._common import Array, is_dask
from eigenfit._data.dataset import Dataset
from eigenfit._estimators.expansion import KernelModel
from eigenfit._estimators.series_kernel import ColumnKinds, kernels_for_columns
from eigenfit._estimators.summary import FitSummary
from eigenfit._input.batch import Batch
from eigenfit._input.census import Census
from eigenfit._input.sources import Batches, Source
from eigenfit._state import Size, Sizes, Stored, require
from eigenfit.kernels import Kernel

SECONDS_PER_DAY = 86_400.0
_CODED_KINDS = ("date", "duration", "category")


@dataclass
class FrameCoding(Stored):
    """Dates become days since 1970, durations days, and levels codes from 1, or 0 for a new one.

    `columns` has an `EncodedColumn` for each such column, and None for each column of numbers.
    """

    columns: Annotated[list[Any], Size("n_columns")]

    def _dependent_parts(self, sizes: Sizes) -> Any:
        from eigenfit._columns import EncodedColumn

        for column in filter(None, self.columns):
            require(isinstance(column, EncodedColumn) and column.kind in _CODED_KINDS, "columns")
            coding: Any = column.coding
            require(column.kind != "category" or (coding.has_code and coding.width == 1), "columns")
            yield "columns", column, {}

    @classmethod
    def of(cls, X: Any) -> Self | None:
        """None for anything but a frame, or an array of dates, that has such a column."""
        if not _may_need_coding(X):
            return None
        from eigenfit._columns import as_table, column_names, frames  # loads pandas

        X = as_table(X)
        names = column_names(X) or [f"x{j}" for j in range(X.shape[1])]
        pairs = zip(names, frames.get_columns(X, list(range(len(names)))), strict=True)
        columns = [_coded_column(X, name, values) for name, values in pairs]
        return cls(columns) if any(columns) else None

    @property
    def kinds(self) -> ColumnKinds:
        kinds = [column.kind if column else "number" for column in self.columns]
        return ColumnKinds(
            *([j for j, k in enumerate(kinds) if k == w] for w in ("date", "category"))
        )

    def with_levels_of(self, X: Any) -> Self:
        """Further training rows may bring new levels, which get the next codes."""
        columns = list(self.columns)
        for j, cells in self._cells(X):
            if columns[j].kind != "category":
                continue
            coding, filled = columns[j].coding, np.bincount(cells.codes, None, len(cells.keys)) > 0
            is_new = filled & (coding.ranks(cells._replace(codes=np.arange(len(filled)))) < 0)
            keys = sorted({key for key, new in zip(cells.keys, is_new, strict=True) if new})
            first = len(coding.levels) + len(coding.variants)
            levels = coding.levels | {key: rank for rank, key in enumerate(keys, first)}
            grown = replace(coding, levels=levels, n_levels=coding.n_levels + len(keys))
            columns[j] = replace(columns[j], coding=grown)
        return replace(self, columns=columns)

    def __call__(self, X: Any) -> Any:
        """The table with numbers in the place of those columns."""
        from eigenfit._columns import as_table
        from eigenfit._columns.encoder import _warn_if_unseen

        X, coded = as_table(X), {}
        for j, cells in self._cells(X):
            if (column := self.columns[j]).kind == "category":
                _warn_if_unseen(column, cells)
                coded[j] = column.coding.ranks(cells) + 1.0
            else:
                coded[j] = cells / SECONDS_PER_DAY
        if hasattr(X, "isetitem"):
            X = X.copy(deep=False)
            for j, values in coded.items():
                X.isetitem(j, values)
            return X
        if not coded:
            return X
        return np.column_stack([coded[j] if j in coded else X[:, j] for j in range(X.shape[1])])

    def _cells(self, X: Any) -> list[tuple[int, Any]]:
        """None for a table of other columns, which the usual checks then refuse."""
        from eigenfit._columns import as_table, column_names, frames
        from eigenfit._columns.encoder import _naming_the_cell

        X, cells = as_table(X), []
        positions, names = [j for j, each in enumerate(self.columns) if each], column_names(X)
        if X.shape[1] != len(self.columns):
            return []
        for j, values in zip(positions, frames.get_columns(X, positions), strict=True):
            with _naming_the_cell(X, names[j] if names else self.columns[j].name):
                cells.append((j, self.columns[j].read(values)))
        return cells


def _may_need_coding(X: Any) -> bool:
    """A quick test, which spares an array of numbers the import of pandas."""
    if isinstance(X, np.ndarray):
        return X.dtype.kind in "mM" and X.ndim == 2
    if hasattr(X, "select_dtypes"):
        return X.select_dtypes(include=["number", "bool"], exclude="timedelta").shape != X.shape
    return hasattr(X, "schema")


def _coded_column(X: Any, name: str, values: Any) -> Any:
    import pyarrow as pa

    from eigenfit._columns import EncodedColumn, frames
    from eigenfit._columns.codings import CategoryCoding, DateCoding, NumberCoding
    from eigenfit._columns.encoder import _naming_the_cell, _single_values
    from eigenfit._columns.identifiers import is_free_text
    from eigenfit._columns.values import infer_reading

    if isinstance(values, np.ndarray) and values.dtype.kind != "O":
        return None
    with _naming_the_cell(X, name, fitting=True):
        values = _single_values(X, name, frames.as_one_type(values))
        is_typed = isinstance(getattr(values, "type", None), pa.DictionaryType)
        reading = infer_reading(values, name)[0]
        if (kind := "category" if is_typed else reading.kind) not in _CODED_KINDS:
            return None
        column = EncodedColumn(name, kind, zone=reading.zone, convention=reading.convention)
        cells = column.read(values)
    weights = np.ones(X.shape[0])
    if kind != "category":
        column.coding = (DateCoding if kind == "date" else NumberCoding).fit(cells, weights)
    elif not is_typed and is_free_text(cells, name):
        raise ValueError(
            f"Column {name!r} holds free text. Drop it, give it the type 'category', or use "
            "AutoRegressor or AutoClassifier."
        )
    else:
        column.coding = replace(
            CategoryCoding.fit(cells, weights, None), has_code=True, scores=None
        )
    column.stop = column.coding.width
    return column


class FrameModel(KernelModel):
    """Takes dates and categories, and gives them kernels that suit them."""

    _frame_: FrameCoding | None = None

    def _prepared(self, given: Batch) -> Batch:
        is_remote = is_dask(given.X) and hasattr(given.X, "select_dtypes")
        words = given.X.select_dtypes(["category", "object", "string"]).columns if is_remote else []
        if len(words):
            raise ValueError(
                f"Column {words[0]!r} holds categories, whose levels a cluster cannot number. "
                "Pass X.compute(), or use AutoRegressor or AutoClassifier."
            )
        return given

    def _fit(self, source: Source, census: Census | None = None, is_checked: bool = False) -> Any:
        if isinstance(source, Batches) and not (source.in_memory or is_checked):
            self._frame_ = FrameCoding.of(source.frames_of_all_types())
        return super()._fit(source, census, is_checked)

    def _check_batch(self, batch: Batch) -> Batch:
        if not (hasattr(self, "n_features_in_") or self._frame_):
            self._frame_ = FrameCoding.of(batch.X)
        if self._frame_:
            self._check_names(batch.X)
            self._frame_ = self._frame_.with_levels_of(batch.X)
        return super()._check_batch(batch)

    def _check_X(self, X: Any) -> Array:
        if self._frame_:
            self._check_names(X)
            X = self._frame_(X)
        return super()._check_X(X)

    def _check_names(self, X: Any) -> None:
        """Columns are read by position, so others must be refused before that."""
        known, given = getattr(self, "feature_names_in_", None), getattr(X, "columns", None)
        given = getattr(X, "column_names", given)
        if known is not None and given is not None and list(given) != list(known):
            raise ValueError(
                f"X has the columns {list(given)[:20]}, but the fit had {list(known)[:20]}. Give "
                "those, in that order."
            )

    def _summary(self) -> FitSummary:
        return replace(
            super()._summary(), coded_columns=self._frame_.columns if self._frame_ else ()
        )

    @property
    def _category_columns(self) -> list[int]:
        return self._frame_.kinds.categories if self._frame_ else []

    def _kernels_for_frame(self, kernels: list[Kernel], data: Dataset) -> list[Kernel]:
        """Several `kernels` are the candidates of ``kernel="auto"``."""
        if not self._frame_:
            return kernels
        return kernels_for_columns(kernels, self._frame_.kinds, data.at_hand(self._sample_size()))
