"""The average over typical levels, for the rows that hold an unseen one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eigenfit._auto.unseen import TypicalLevels
from eigenfit._export.tensor import shaped, tensor


def averaged(typical: TypicalLevels, Z: Any, predict: Callable[[Any], Any]) -> Any:
    """As `TypicalLevels.averaged`. A row without an unseen level is predicted only once."""
    count, is_unseen = len(typical.stand_ins), typical.find_unseen(Z)
    is_needed = shaped(is_unseen.any(axis=1, keepdims=True) | (np.arange(count) == 0), -1)
    pairs = np.flatnonzero(is_needed)
    rows, stand_ins = pairs // count, tensor(typical.stand_ins)[pairs % count]
    scores = predict(np.where(is_unseen[rows], stand_ins, Z[rows]))
    # A pair that was skipped takes the scores of the one before it, which are those of its row.
    positions = shaped(np.cumsum(is_needed, axis=0) - 1, -1, count)
    return scores[positions].sum(axis=1) / count
