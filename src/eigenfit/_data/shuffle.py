"""A random order of a table's rows. For millions of rows, its two ends are computed alone."""

from functools import cached_property

import numpy as np

from eigenfit._common import Array

_HEAD_ROWS, _TAIL_ROWS = 2**16, 2**15


class Shuffle:
    """The numbers below `count` in random order, with those that `last` marks at the end."""

    def __init__(self, count: int, seed: int, last: Array | None = None) -> None:
        self._count, self._seed, self._marked = count, seed, last
        self._has_separate_ends = count > 4 * (_HEAD_ROWS + _TAIL_ROWS) and last is None

    def first(self, n: int) -> Array:
        return (self._ends if self._has_separate_ends and n <= _HEAD_ROWS else self.whole)[:n]

    def last(self, n: int) -> Array:
        return (self._ends if self._has_separate_ends and n <= _TAIL_ROWS else self.whole)[-n:]

    @cached_property
    def whole(self) -> Array:
        random = np.random.default_rng(self._seed)
        if self._has_separate_ends:
            middle = random.permutation(np.delete(np.arange(self._count), self._ends))
            return np.concatenate([self._ends[:_HEAD_ROWS], middle, self._ends[_HEAD_ROWS:]])
        order = random.permutation(self._count)
        if self._marked is None:
            return order
        return order[np.argsort(self._marked[order], kind="stable")]

    @cached_property
    def _ends(self) -> Array:
        random = np.random.default_rng([self._seed, 1])
        return random.choice(self._count, _HEAD_ROWS + _TAIL_ROWS, replace=False)
