"""A random effect of each group of rows, which to a solver is noise that those rows share."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from eigenfit._backends import Backend, DeviceArray
from eigenfit._backends.base import blocks
from eigenfit._common import Array, sum_by_label
from eigenfit._state import Bounds, Integers, Stored


@dataclass
class GroupEffects(Stored):
    """The code of each row's group, and the variance of a group's effect."""

    codes: Annotated[Array, Integers("m"), Bounds(at_least=0, below="m")]
    variance: Annotated[float, Bounds(at_least=0, below=np.inf)]

    def add_to(self, matrix: DeviceArray, backend: Backend, dtype: np.dtype) -> None:
        """Add the effects' covariance to the last rows of a lower triangle."""
        first = len(self.codes) - len(matrix)
        for block in blocks(len(matrix), 256):
            codes = self.codes[: first + block.stop]
            is_shared = codes[first + block.start :, None] == codes
            matrix[block, : len(codes)] += backend.asarray(self.variance * is_shared, dtype)

    def totals(self, values: Array) -> Array:
        """The sums (n_groups, k) of values (m, k) over each group."""
        return sum_by_label(self.codes, values)

    def with_new_rows(self, n: int) -> "GroupEffects":
        """Each further row is a group of its own."""
        return GroupEffects(np.append(self.codes, len(self.codes) + np.arange(n)), self.variance)
