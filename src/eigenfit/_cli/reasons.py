"""``predict --reasons``: the columns that move each prediction most."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from eigenfit._cells.convert import as_text
from eigenfit._cli.terminal import note
from eigenfit._common import Array
from eigenfit._estimators.quality import positive_class
from eigenfit._estimators.summary import FitSummary
from eigenfit._text import counted


class Reasons:
    """For each reason the column's name, its cell as it is written, and its contribution.

    That is in the unit of the target or, for classes, in log odds.

    `spellings` has the file's name for each column that the model uses, by its position there.
    """

    def __init__(self, model: Any, count: int, spellings: dict[int, str]) -> None:
        fit = FitSummary.of(model)
        if fit.classes is None and fit.n_targets > 1:
            raise ValueError("--reasons is for one target. For several, call explain in Python.")
        if count > len(spellings):
            note(
                f"The model uses {counted(len(spellings), 'column')}, so there are no more reasons."
            )
        self._model, self._count = model, min(count, len(spellings))
        self._positions, self.columns = list(spellings), list(spellings.values())
        # A score speaks for the second of two classes, and a reason for the positive one.
        self._sign = -1 if fit.classes is not None and positive_class(fit) == 0 else 1
        endings = "", "_value", "_effect"
        self.names = [f"reason_{i + 1}{end}" for i in range(self._count) for end in endings]

    def __call__(self, X: Any, written: pd.DataFrame) -> list[Any]:
        """The columns of `names`. Of over two classes, the likeliest is explained."""
        effects, rows = self._model.explain(X), np.arange(len(X))
        if effects.ndim == 3:
            effects = effects[rows, effects.sum(axis=2).argmax(axis=1)]
        effects = (self._sign * effects)[:, self._positions]
        cells = [_as_text(written[name]) for name in self.columns]
        columns = []
        for top in np.argsort(-np.abs(effects), axis=1, kind="stable").T[: self._count]:
            values = pd.array(np.array(cells)[top, rows], "string")
            columns += [np.array(self.columns, object)[top], values, effects[rows, top]]
        return columns


def _as_text(cells: pd.Series) -> Array:
    return np.array(as_text(pa.array(cells)).to_pylist(), object)
