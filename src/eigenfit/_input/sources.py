"""Rows that can be read many times. A source never sees the estimator that reads it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np

from eigenfit import _deadline as deadline
from eigenfit._backends import Backend
from eigenfit._data.dataset import add
from eigenfit._data.rows import Rows
from eigenfit._data.stream import Scattered, Stream, require_same_rows
from eigenfit._input.batch import Batch

_EXTRAS = ("sample_weight", "groups")


class Source(ABC):
    """Batches, none of them empty."""

    in_memory = False  # as one batch
    is_remote = False

    @abstractmethod
    def map(self, step: Callable[[Batch], Any]) -> "Source":
        """The source whose batches have passed through a picklable function."""

    def checked(self, check: Callable[[Batch], Batch]) -> "Source":
        """As `map`, for a function that learns the columns from its first batch."""
        return self.map(check)

    @abstractmethod
    def reduce(self, function: Callable[[int, Batch], Any]) -> Any:
        """Apply the function to each batch's number and the batch, and `add` up the results."""

    def collect(self, n_rows: int) -> Batch:
        """All rows in their order, once an earlier pass has counted them."""
        numbered = self.reduce(lambda number, batch: [(number, batch[np.arange(len(batch))])]) or []
        require_same_rows(sum(len(batch) for _, batch in numbered) == n_rows)
        return Batch.join([batch for _, batch in sorted(numbered, key=lambda pair: pair[0])])

    @abstractmethod
    def dataset(self, as_rows: Callable[[Batch], Rows], backend: Backend) -> Scattered:
        """The rows as the solvers take them, left where they are."""


class Batches(Source):
    """Batches that are read locally. `read` starts again from the first batch each time."""

    def __init__(self, read: Callable[[], Iterable[Any]]) -> None:
        self._read = read

    @staticmethod
    def of(batches: Any) -> "Batches":
        """From what ``fit_batches`` is given."""
        if isinstance(batches, Iterator) or not (
            isinstance(batches, Iterable) or hasattr(batches, "__getitem__")
        ):
            raise ValueError(
                "fit_batches reads its batches several times, which a generator or other one-shot "
                "iterator does not allow. Pass a list, or an object whose __iter__ starts again "
                "from the first batch."
            )
        return Batches(lambda: _unpacked(batches))

    def map(self, step: Callable[[Batch], Any]) -> "Batches":
        return Batches(lambda: map(step, self._read()))

    def reduce(self, function: Callable[[int, Batch], Any]) -> Any:
        return reduce(add, (function(*numbered) for numbered in enumerate(self._read())), None)

    def dataset(self, as_rows: Callable[[Batch], Rows], backend: Backend) -> Scattered:
        return Stream(lambda: map(as_rows, self._read()))

    def frames_of_all_types(self) -> Any:
        """The first pandas frame with each set of column types, as one. None for other batches.

        A reader infers the types of each batch, so a column of words can start as one of numbers.
        """
        firsts: dict[tuple, Any] = {}
        for batch in self._read():
            if not hasattr(batch.X, "iloc") or batch.X.ndim != 2:
                return None
            firsts.setdefault(tuple(map(str, batch.X.dtypes)), batch.X)
        if len(firsts) < 2 or len({tuple(X.columns) for X in firsts.values()}) > 1:
            return None
        from eigenfit._columns import concat_rows  # loads pandas

        return concat_rows(list(firsts.values()))


class Arrays(Batches):
    """One batch, which may be memory-mapped and is never copied."""

    in_memory = True

    def __init__(self, batch: Batch) -> None:
        super().__init__(lambda: [batch])
        self._batch = batch

    def map(self, step: Callable[[Batch], Any]) -> "Arrays":
        return Arrays(step(self._batch))

    def collect(self, n_rows: int) -> Batch:
        return self._batch


def _unpacked(batches: Iterable) -> Iterator[Batch]:
    grouped = None
    for number, batch in enumerate(batches):
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            raise ValueError(
                f"Batch {number} is not a pair (X, y) or a triple (X, y, {{'sample_weight': ..., "
                "'groups': ...})."
            )
        X, y, extras = batch[0], batch[1], batch[2] if len(batch) == 3 else {}
        if not isinstance(extras, Mapping) or set(extras) - set(_EXTRAS):
            raise ValueError(
                f"The third part of batch {number} must be a dict with keys from {_EXTRAS}."
            )
        if (X.shape[0] if hasattr(X, "shape") else len(X)) == 0:
            continue
        groups = extras.get("groups")
        if grouped not in (None, groups is not None):
            raise ValueError(f"Some batches have groups and others, as batch {number}, differ.")
        grouped = groups is not None
        deadline.check()
        yield Batch(X, y, extras.get("sample_weight"), groups)
