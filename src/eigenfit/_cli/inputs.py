"""Which columns of a file a saved model takes."""

from collections import Counter
from functools import partial
from typing import Any

import pandas as pd

import eigenfit
from eigenfit._cells.reading import Reading
from eigenfit._cli.examples import require_cells
from eigenfit._cli.terminal import note
from eigenfit._columns import take_rows
from eigenfit._estimators.summary import FitSummary
from eigenfit._files import TableFile
from eigenfit._files.totals import is_total_label
from eigenfit._storage.classes import models_in
from eigenfit._text import counted
from eigenfit._uncertainty.novelty import complaint, judged_rows

_MOST_NOTES = 10
#: This many spreads from the training median, in most rows, suggest another unit or decimal mark.
_FAR = 30
#: For numbers of whose size nothing is known.
ANY_NUMBER = Reading("number", span=(0.0, 1.0))


def load_model(path: str, device: str) -> Any:
    model = eigenfit.load(path)
    if device != "cpu":
        if not (parts := [part for part in models_in(model) if hasattr(part, "device")]):
            raise ValueError(f"A {type(model).__name__} runs only on the processor.")
        for part in parts:
            part.set_params(device=device)
    return model


def trained_markers(model: Any) -> list[str]:
    """The ``--na-values`` of the fit, which hold for later files too."""
    return getattr(FitSummary.of(model).encoder, "na_values", [])


class ModelInputs:
    """Turns a file's batches into the X of a model, and counts the cells that are new to it.

    A model that was fitted in Python on an array takes all but the `other_columns`, in order.

    Attributes
    ----------
    readings : dict
        What training settled about each column that is needed, by the file's spelling.
    spellings : dict
        The file's name for each column that an encoder uses, by its position there.
    knows_totals : bool
        Whether training had a level such as "Total", so that such a row is data.
    select : callable
        From a frame to those columns, under the model's names.
    """

    def __init__(self, model: Any, file: TableFile, other_columns: list[str]) -> None:
        fit = FitSummary.of(model)
        self._file, self._encoder, self._novelty = file, fit.encoder, fit.novelty
        self._forecast = fit.forecast
        self._unusual: Counter[str | None] = Counter()  # estimated from samples
        self._n_rows = 0
        self._unseen: Counter[str] = Counter()
        self._far: Counter[str] = Counter()  # such rows, less the others
        self._gaps: dict[str, list[int]] = {}  # the first line, and the count
        known = list(getattr(model, "feature_names_in_", []))
        columns = self._encoder.columns if self._encoder else []
        numbers = self._encoder.numbers if self._encoder else []
        # Without a header the file's names are mere positions.
        if numbers and set(numbers) <= set(file.columns) and not file.options.no_header:
            known = numbers
        names: list[Any] = known or list(range(model.n_features_in_))
        used = dict(zip(names, columns, strict=True)) if columns else {}
        if known:
            names = [name for name in known if not used or used[name].coding]
            spellings = [file.columns[j] for j in file.source.find(names, known)]
        else:
            spellings = _by_position(file, len(names), other_columns)
        columns_by_spelling = {
            s: used[name] for s, name in zip(spellings, names, strict=True) if used
        }
        places = {column.name: j for j, column in enumerate(columns)}
        self.spellings = {places[c.name]: s for s, c in columns_by_spelling.items() if c.coding}
        self.readings = dict.fromkeys(spellings, ANY_NUMBER)
        self.readings |= {
            s: c.reading if c.coding else Reading("category")
            for s, c in columns_by_spelling.items()
        }
        coded = zip(spellings, fit.coded_columns, strict=False)
        self.readings |= {spelling: column.reading for spelling, column in coded if column}
        self._columns = columns_by_spelling
        labels = (
            label
            for column in columns_by_spelling.values()
            for label in getattr(column.coding, "levels", ())
        )
        self.knows_totals = any(map(is_total_label, labels))
        self.select = partial(_select, spellings, names)

    def __call__(self, frame: pd.DataFrame) -> pd.DataFrame:
        X = self.select(frame)
        if self._encoder is None:
            for name in self.readings:
                require_cells(self._file, frame[name], "value")
        elif any(
            reading.kind in ("category", "boolean", "text") for reading in self.readings.values()
        ):
            self._unseen.update(self._encoder.count_unseen(X))
        self._n_rows += len(X)
        if self._novelty is not None and len(rows := judged_rows(len(X))):
            Z = self._encoder.transform(take_rows(X, rows), warn=False)
            Z = self._forecast.without_future(Z) if self._forecast else Z
            for key, count in self._novelty.count_unusual(Z, self._encoder).items():
                self._unusual[key] += count * len(X) // len(rows)
        for name, column in self._columns.items():
            cells, coding = frame[name], column.coding
            if column.never_missing and len(lines := frame.index[cells.isna()]):
                self._gaps.setdefault(name, [lines[0], 0])[1] += len(lines)
            if self.readings[name].kind == "number" and coding and coding.spread:
                distances = abs(cells.to_numpy() - coding.median)
                limit = _FAR * coding.spread
                self._far[name] += int((distances > limit).sum() - (distances <= limit).sum())
        return X

    def note_surprises(self) -> None:
        for name, (line, count) in list(self._gaps.items())[:_MOST_NOTES]:
            note(
                f"{name!r} is missing in {counted(count, 'row')} (first in "
                f"{self._file.source.row_word} {line}), and never was in training."
            )
        if len(self._gaps) > _MOST_NOTES:
            note(f"The same holds for {counted(len(self._gaps) - _MOST_NOTES, 'more column')}.")
        for name in list(+self._far)[:_MOST_NOTES]:
            note(f"Most of {name!r} is far from its values in training. Check the unit.")
        for name, count in self._unseen.items():
            is_text = self._encoder and self._encoder.kinds[name] == "text"
            what = "only words that are" if is_text else "a category that is"
            note(f"{name!r} has {what} new to the model in {counted(count, 'row')}.")
        already_noted = [self._columns[name].name for name in +self._far]
        if text := complaint(self._unusual, self._n_rows, self._encoder, already_noted):
            note(text)


def _by_position(file: TableFile, count: int, other_columns: list[str]) -> list[str]:
    names = file.columns
    names = names if len(names) == count else [name for name in names if name not in other_columns]
    if len(names) != count:
        raise ValueError(
            f"The model was fitted on {counted(count, 'column')} without names, but "
            f"{file.path} has {len(names)}. Give just those columns, in the same order."
        )
    numbered = ([str(j + first) for j in range(count)] for first in (0, 1))
    unsaid = not file.options.no_header and file.options.skip_rows is None
    if unsaid and all(name.lstrip("-").isdigit() for name in names) and names not in numbered:
        raise ValueError(
            f"{file.path} starts with numbers, not column names. Add a header or pass --no-header."
        )
    return names


def _select(spellings: list[str], names: list[Any], frame: pd.DataFrame) -> pd.DataFrame:
    X = frame[spellings].set_axis(names, axis=1)
    # A model that uses no column still needs a table that has one.
    return X if names else X.assign(nothing=0)
