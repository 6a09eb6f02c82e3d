"""A random order of a table's rows. Of millions, most fits need only its two ends."""

from functools import cached_property

import numpy as np

from eigenfit._common import Array

_FIRST, _LAST = 2**16, 2**15


class Shuffle:
    """The numbers below `count` in random order, with those that `last` marks at the end."""

    def __init__(self, count: int, seed: int, last: Array | None = None) -> None:
        self._count, self._seed, self._marked = count, seed, last
        self._in_parts = count > 4 * (_FIRST + _LAST) and last is None

    def first(self, n: int) -> Array:
        return (self._ends if self._in_parts and n <= _FIRST else self.whole)[:n]

    def last(self, n: int) -> Array:
        return (self._ends if self._in_parts and n <= _LAST else self.whole)[-n:]

    @cached_property
    def whole(self) -> Array:
        random = np.random.default_rng(self._seed)
        if self._in_parts:
            middle = random.permutation(np.delete(np.arange(self._count), self._ends))
            return np.concatenate([self._ends[:_FIRST], middle, self._ends[_FIRST:]])
        order = random.permutation(self._count)
        if self._marked is None:
            return order
        return order[np.argsort(self._marked[order], kind="stable")]

    @cached_property
    def _ends(self) -> Array:
        random = np.random.default_rng([self._seed, 1])
        return random.choice(self._count, _FIRST + _LAST, replace=False)
