"""A shortcut for a few rows of plain numbers, whose time would go into visiting each column."""

from typing import Any

import numpy as np
import pandas as pd

from eigenfit._columns import TableEncoder
from eigenfit._columns.codings import NumberCoding
from eigenfit._common import Array
from eigenfit._tabular.contrasts import coding_of, stack
from eigenfit._uncertainty.novelty import FEWEST_JUDGED_ROWS


class PlainRows:
    """Encodes all columns at once, or gives None for anything that needs the encoder itself."""

    def __init__(self, encoder: TableEncoder) -> None:
        columns, self._width = encoder.columns, encoder.width
        self._applies = not encoder.na_values and all(
            column.kind in ("number", "dropped") and not column.unit for column in columns
        )
        self._names = [column.name for column in columns] if encoder.named else None
        self._n_columns = len(columns)
        codings = {
            j: column.coding
            for j, column in enumerate(columns)
            if isinstance(column.coding, NumberCoding) and column.coding.spread > 0
        }
        self._used = np.array(list(codings), np.intp)
        self._places = np.array([columns[j].start for j in codings], np.intp)
        self._coding = coding_of(stack(list(codings.values())))

    def __call__(self, X: Any) -> Array | None:
        if not self._applies or type(X) not in (np.ndarray, pd.DataFrame):
            return None
        if X.shape[1:] != (self._n_columns,) or not 0 < len(X) < FEWEST_JUDGED_ROWS:
            return None
        if isinstance(X, pd.DataFrame):
            if X.columns.tolist() != self._names:
                return None
            X = X.to_numpy()
        if X.dtype.kind not in "fiu" or not np.isfinite(X).all():
            return None
        Z = np.zeros((len(X), self._width))
        Z[:, self._places] = self._coding.standardise(X.take(self._used, 1).astype(np.float64))
        return Z
