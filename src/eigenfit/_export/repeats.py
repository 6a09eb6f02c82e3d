"""Finding the rows that repeat a training row, with operators that cannot see a number's bits."""

from typing import Any

import numpy as np

from eigenfit._auto.repeats import Repeats
from eigenfit._data.stream import hash_words
from eigenfit._export.tensor import look_up, tensor

_LEAST = -150  # below the exponent of any float32


def shifts_of(repeats: Repeats, Z: Any) -> Any:
    """As calling `repeats` on the encoded rows."""
    keys: Any = hash_words(_bits(Z.astype(np.float32).astype(np.float64)), 0)
    positions = {key: j for j, key in enumerate(repeats.keys.view(np.int64).tolist())}
    places = look_up(positions, keys.astype(np.int64))
    return tensor(np.vstack([repeats.shifts, 0 * repeats.shifts[:1]]))[places]


def _bits(values: Any) -> Any:
    """Those of float64 numbers that have only the digits of float32. Every step is exact."""
    sizes = np.clip(np.abs(values), 2.0**_LEAST, 2.0**127)
    # The margin is less than the step between two such numbers, and more than the rounding.
    exponents = (np.log(sizes) / np.log(2) + (1e-9 - _LEAST)).astype(np.int64)
    mantissas = sizes / tensor(2.0 ** np.arange(_LEAST, 128))[exponents]
    words = (exponents + (1022.0 + _LEAST) + mantissas) * 2.0**52
    words = np.where(values == 0, 0.0, np.where(values < 0, words - 2.0**63, words))
    return words.astype(np.int64).astype(np.uint64)
