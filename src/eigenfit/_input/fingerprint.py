"""What a model remembers of the rows and groups that it was fitted on.

A row's key depends on its values as the model reads them, rounded to single precision. So it is
the same from a file, a frame, an array or a sparse matrix, with any weight and in any place.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from hashlib import blake2b
from numbers import Real
from typing import Annotated, Any

import numpy as np
from scipy import sparse

from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.dataset import add
from eigenfit._data.stream import scramble
from eigenfit._input.batch import Batch
from eigenfit._input.sources import Source
from eigenfit._state import NOT_EMPTY, Shape, Stored

#: The bits of a row's key that come from X. The others come from y.
INPUT_BITS = np.uint64(2**64 - 2**24)
#: Up to this many keys are listed, and more share these buckets. Either takes at most 2 MB.
MOST_KEYS, N_BUCKETS = 2**18, 2**21
_FEWEST_KEYS_PER_SHARED_BUCKET, _MOST_SHARED_BUCKETS = 1.5, 2**18


@dataclass
class KeySet(Stored):
    """Some keys as a list or, approximately, as a count sketch. Sets of separate rows add.

    In a sketch each key casts a vote of -1 or 1 in one bucket. A key of the set tends to agree with
    its bucket's majority and any other key does not, so it can show only that many keys belong.

    Attributes
    ----------
    keys : ndarray of uint64
        Sorted once the set is `finished`, and then empty if there is a sketch.
    votes : ndarray of int8, or None
        Each bucket's sum of votes, or just its sign. Their number is a power of two.
    n_votes : int
    agreement : float
        The mean of `agreements` over the keys that voted.
    ignores_targets : bool
        Whether the keys have only their `INPUT_BITS`.
    """

    keys: Annotated[Array, Shape(None, dtype=np.uint64)]
    votes: Annotated[Array | None, Shape(None), NOT_EMPTY] = None
    n_votes: int = 0
    agreement: float = 1.0
    ignores_targets: bool = False

    def __add__(self, other: "KeySet") -> "KeySet":
        keys, votes = np.concatenate([self.keys, other.keys]), self.votes
        if other.votes is not None:
            votes = other.votes if votes is None else _as_bytes(votes + other.votes.astype(int))
        both = KeySet(keys, votes, self.n_votes + other.n_votes)
        return both._sketched(N_BUCKETS) if len(keys) > MOST_KEYS else both

    def finished(self) -> "KeySet":
        if self.votes is None and len(self.keys) <= MOST_KEYS:
            return replace(self, keys=np.sort(self.keys))
        return self._sketched(N_BUCKETS)

    def for_sharing(self) -> "KeySet":
        """A sketch with so few buckets that a key is often outvoted, and with their signs alone."""
        wanted = (self.n_votes + len(self.keys)) / _FEWEST_KEYS_PER_SHARED_BUCKET
        sketch = self._sketched(2 ** int(np.log2(np.clip(wanted, 1, _MOST_SHARED_BUCKETS))))
        assert sketch.votes is not None
        return replace(sketch, votes=np.sign(sketch.votes))

    def without_targets(self) -> "KeySet":
        return replace(self, keys=self.keys & INPUT_BITS, ignores_targets=True)

    def comparable(self, keys: Array) -> Array:
        return keys & INPUT_BITS if self.ignores_targets else keys

    def counts(self, keys: Array) -> Array:
        """How often a list holds each of these keys."""
        keys = self.comparable(keys)
        return np.searchsorted(self.keys, keys, "right") - np.searchsorted(self.keys, keys)

    def agreements(self, keys: Array) -> Array:
        """1 where a key's vote is its bucket's majority in a sketch, -1 where not, 0 for a tie."""
        assert self.votes is not None
        buckets, signs = _ballots(self.comparable(keys), len(self.votes))
        return signs * np.sign(self.votes[buckets])

    def _sketched(self, n_buckets: int) -> "KeySet":
        votes = np.bincount(*_ballots(self.keys, n_buckets), n_buckets)
        if self.votes is not None:
            votes = votes + self.votes.reshape(-1, n_buckets).sum(axis=0)
        votes, n_votes = _as_bytes(votes), self.n_votes + len(self.keys)
        agreement = float(np.abs(votes).sum() / n_votes)
        return KeySet(np.empty(0, np.uint64), votes, n_votes, agreement, self.ignores_targets)


@dataclass
class Fingerprint(Stored):
    """The keys of the training rows of positive weight, and of their groups. Fingerprints add.

    `n_read_columns` is the number that an encoder used, or None for rows of plain numbers.
    """

    rows: KeySet
    groups: KeySet | None = None
    n_read_columns: int | None = None

    @staticmethod
    def of(batch: Batch, encoder: Any = None) -> "Fingerprint | None":
        """Of a checked batch, or None if no row of it has any weight."""

        def of_rows(rows: Array) -> Fingerprint:
            part = batch if len(rows) == len(batch) else batch[rows]
            groups = None if part.groups is None else KeySet(np.unique(label_keys(part.groups)))
            return Fingerprint(KeySet(row_keys(part.X, part.y, encoder)), groups, n_read_columns)

        used = np.flatnonzero(batch.w)
        n_read_columns = None if encoder is None else len(encoder.kinds)
        width = 16 if sparse.issparse(batch.X) and encoder is None else batch.X.shape[1]
        parts = blocks(len(used), 1 + 2**20 // width)
        return reduce(add, (of_rows(used[part]) for part in parts), None)

    @staticmethod
    def of_source(source: Source, encoder: Any = None) -> "Fingerprint":
        return source.reduce(partial(_of_numbered_batch, encoder)).finished()

    def __add__(self, other: "Fingerprint") -> "Fingerprint":
        groups = self.groups or other.groups
        if self.groups and other.groups:
            # A group may recur in every batch, and is listed once.
            is_new = ~np.isin(other.groups.keys, self.groups.keys, kind="sort")
            groups = self.groups + replace(other.groups, keys=other.groups.keys[is_new])
        return replace(self, rows=self.rows + other.rows, groups=groups)

    def finished(self) -> "Fingerprint":
        groups = self.groups and self.groups.finished()
        return replace(self, rows=self.rows.finished(), groups=groups)

    def with_rows(self, batch: Batch) -> "Fingerprint":
        return add(self, Fingerprint.of(batch)).finished()

    def for_sharing(self) -> "Fingerprint":
        """One that settles nothing about a single row or group."""
        rows = self.rows
        if rows.votes is None and not repeated(rows.keys & INPUT_BITS).any():
            rows = rows.without_targets()
        groups = self.groups and self.groups.for_sharing()
        return replace(self, rows=rows.for_sharing(), groups=groups)


def row_keys(X: Any, y: Array | None, encoder: Any = None) -> Array:
    """A key (n,) for each row of numbers, or of a raw table that the encoder reads."""
    if encoder is None:
        sums = _number_sums(X)
    else:
        sums = np.zeros(X.shape[0], np.uint64)
        for column, cells in encoder._read(X):
            sums = scramble(sums + _cell_words(cells, column.kind))
    keys = scramble(sums) & INPUT_BITS
    if y is None:
        return keys
    if y.dtype.kind in "biuf":
        target_sums = _number_sums(y.reshape(len(y), -1))
    else:
        target_sums = _words_by_value(y.ravel(), _class_word).reshape(len(y), -1).sum(axis=1)
    return keys | (scramble(target_sums) & ~INPUT_BITS)


def label_keys(groups: Array) -> Array:
    """A key for each row's group. The label 7 is also 7.0, "7" and "007"."""
    if groups.dtype.kind in "biuf":
        return scramble((groups.astype(np.float64) + 0.0).view(np.uint64))
    return scramble(_words_by_value(groups, _group_word))


def repeated(keys: Array) -> Array:
    """Which keys occur more than once."""
    _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[places] > 1


def _of_numbered_batch(encoder: Any, _: int, batch: Batch) -> Fingerprint | None:
    return Fingerprint.of(batch, encoder)


def _ballots(keys: Array, n_buckets: int) -> tuple[Array, Array]:
    """Each key's bucket and vote."""
    mixed = scramble(keys)
    return (mixed % np.uint64(n_buckets)).astype(np.intp), np.where(mixed >> np.uint64(63), 1, -1)


def _as_bytes(votes: Array) -> Array:
    return np.clip(votes, -127, 127).astype(np.int8)


def _number_sums(X: Any) -> Array:
    """Each row's sum of its cells' bits times a constant of their column. A zero adds nothing."""
    if not sparse.issparse(X):
        return _number_words(X) @ _multipliers(np.arange(X.shape[1]))
    X = sparse.csr_matrix(X, copy=True)
    X.sum_duplicates()
    return _sums_between(_number_words(X.data) * _multipliers(X.indices), X.indptr)


def _sums_between(words: Array, bounds: Array) -> Array:
    return np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(words)])[bounds])


def _multipliers(columns: Array) -> Array:
    return scramble(columns.astype(np.uint64) + np.uint64(1)) | np.uint64(1)


def _number_words(values: Array) -> Array:
    with np.errstate(over="ignore"):
        singles = np.array(values, np.float32, order="C")
    singles += 0  # This turns -0 into 0.
    singles[np.isnan(singles)] = np.nan
    return singles.view(np.uint32).astype(np.uint64)


def _cell_words(cells: Any, kind: str) -> Array:
    """A word for each cell of a column that an encoder has read."""
    if kind == "date":  # Single precision would lose the minutes.
        return (np.nan_to_num(np.round(cells), nan=0.5) + 0.0).view(np.uint64)
    if kind == "list":
        bounds = np.append(0, np.cumsum(np.maximum(cells.lengths, 0)))
        places = np.arange(bounds[-1]) - np.repeat(bounds[:-1], np.diff(bounds))
        return _sums_between(_number_words(cells.numbers) * _multipliers(places), bounds)
    if kind == "boolean":
        from eigenfit._columns.values import truth_values  # loads pandas

        cells = truth_values(cells)
    if isinstance(cells, np.ndarray):
        return _number_words(cells)
    return np.array([_text_word(key) for key in cells.keys], np.uint64)[cells.codes]


def _words_by_value(values: Array, word_of: Any) -> Array:
    listed = values.tolist()
    words = {value: word_of(value) for value in set(listed)}
    return np.fromiter(map(words.__getitem__, listed), np.uint64, len(listed))


def _class_word(label: Any) -> int:
    is_number = isinstance(label, Real | np.bool_)
    return int(_number_sums(np.array([[label]]))[0]) if is_number else _text_word(str(label))


def _group_word(label: Any) -> int:
    try:
        return int(np.float64(float(str(label)) + 0.0).view(np.uint64))
    except ValueError:
        return _text_word(str(label).strip())


def _text_word(text: str) -> int:
    digest = blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little")
