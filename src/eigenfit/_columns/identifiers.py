"""Finding the columns that merely label rows, and those that hold free text."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from eigenfit._cells.lists import Lists
from eigenfit._cells.words import FEW_TEXTS, is_prose, share_of_common_words, typical_length
from eigenfit._columns.column import Cells
from eigenfit._columns.lists import summaries
from eigenfit._columns.text import Texts
from eigenfit._columns.values import Categories
from eigenfit._common import Array

#: With fewer distinct values than this, being all different is no surprise.
_MIN_IDENTIFIERS = 10
#: A column with at least this many different values for each row labels the rows.
_ALL_DIFFERENT = 0.95
#: A category fails where this share of new rows would have a new level. Words can take its place
#: where this share of them recurs, which is more than the half that "North" has in "North Haven".
_MANY_NEW_LEVELS, _MOSTLY_COMMON_WORDS = 0.2, 0.6

# Headers as lower-case words. The first announce a label, whatever the values are.
_LABEL = re.compile(
    r"(.* )?(id|uid|key|(row|record|serial|case|order|customer|account) ?(no|nr|num|number))"
    r"|id .*|rowid|rownames|unnamed \d+|level 0"
)
#: These may also name a measurement, such as a price index or nitric oxide.
_COUNTER = re.compile(r"(.* )?serial|index|idx|row|record|obs|no|nr|number|")
_NAME = re.compile(r"(.* )?((sur|user|file)?name|e ?mail|uuid|guid|url|ref|phone|address)")
#: These names describe a thing, as a title does.
_TITLE = re.compile(r"(.* )?(product|item|article|listing|job|course|project|event) name")


def find_identifiers(
    columns: list[Cells], names: list[str] | None, y: Array | None, n_rows: int
) -> set[int]:
    """The columns that merely label rows: text, or whole numbers under a name such as "id".

    Values alone cannot tell a row number from a time index or an evenly spaced measurement.
    """
    candidates = {}
    for j, column in enumerate(columns):
        if isinstance(column, Categories):
            filled = column.filled
            count = 0 if column.ordered else len(set(column.keys) - {""})
        elif names and isinstance(column, np.ndarray) and _is_numbering(column, _words(names[j])):
            filled = ~np.isnan(column)
            count = len(pd.unique(column[filled]))
        else:
            continue
        if count >= _MIN_IDENTIFIERS and 2 * filled.sum() > n_rows:
            candidates[j] = count, filled
    if not candidates:
        return set()

    positions, targets = set(), [] if y is None else list(y.T)
    rows = _hash_rows([*columns, *targets], n_rows)
    for j, (count, filled) in candidates.items():
        if count >= _ALL_DIFFERENT * filled.sum():
            positions.add(j)
        elif count >= _ALL_DIFFERENT * len(pd.unique(rows[filled])):
            # The label repeats, but only in copies of a row. If the other columns do not tell
            # the rows apart, those are not copies: they are members of one category.
            others = _hash_rows((c for k, c in enumerate(columns) if k not in candidates), n_rows)
            if len(pd.unique(others)) >= 0.9 * count:
                positions.add(j)
    return positions


def is_free_text(cells: Categories, name: str) -> bool:
    """Whether the cells are prose, under a name that announces no label."""
    texts, words = [key for key in cells.keys if key], _words(name)
    if cells.ordered or _announces_label(words):
        return False
    return is_prose(texts, int(cells.filled.sum()), named=words.split()[-1:] == ["text"])


def are_titles(cells: Categories, name: str, groups: Array | None) -> bool:
    """Whether the cells are short texts that seldom recur, though their words do.

    A new row, or a row of a new group, would then often have a new text but known words.
    """
    texts = sorted(set(cells.keys) - {""})
    if cells.ordered or len(texts) <= FEW_TEXTS or _announces_label(_words(name)):
        return False
    levels = np.array(cells.keys, dtype=object)
    sources = np.arange(len(cells.codes)) if groups is None else groups
    uses = pd.DataFrame({"level": pd.factorize(levels)[0][cells.codes], "source": sources})
    n_sources = uses[cells.filled].drop_duplicates()["level"].value_counts()
    # Two words that differ in every row are most likely a person's name.
    fewest_words = 3 if len(texts) >= _ALL_DIFFERENT * n_sources.sum() else 2
    return bool(
        (n_sources == 1).sum() >= _MANY_NEW_LEVELS * n_sources.sum()
        and typical_length(texts) >= fewest_words
        and share_of_common_words(texts) >= _MOSTLY_COMMON_WORDS
    )


def may_inform(cells: Array | Categories, name: str, y: Array | None) -> bool:
    """Whether a column that passes for an identifier could say something about the target."""
    if isinstance(cells, Categories):
        named = any(pattern.fullmatch(_words(name)) for pattern in (_LABEL, _COUNTER, _NAME))
        # Several words in a cell may be a value that we cannot read.
        if not named and any(" " in key for key in cells.keys):
            return True
        keys = pd.Series(cells.keys, dtype=object)
        numbers = keys.str.extract(r"(\d{1,15})(?:\D+(\d{1,15}))?(?:\D+(\d{1,15}))?").astype(float)
        orders = [keys.to_numpy(), *numbers.to_numpy().T]
        # Copies of a row are no more evidence.
        codes, rows = np.unique(cells.codes, return_index=True)
        orders = [order[codes] for order in orders]
    else:
        values, rows = np.unique(cells, return_index=True)
        orders = [values]
    return y is not None and any(_follows(y[rows], order) for order in orders)


def _follows(y: Array, values: Array) -> bool:
    """Whether the mean target differs between ranges of the values, far beyond chance."""
    if pd.Series(values).nunique() < 2:
        return False
    ranks = pd.DataFrame(y[np.argsort(values, kind="stable")]).rank().to_numpy()
    scores = (ranks - ranks.mean(axis=0)) / np.maximum(ranks.std(axis=0), 1e-9)
    parts = np.array_split(scores, min(max(len(scores) // 15, 2), 20))
    statistic = sum(len(part) * part.mean(axis=0) ** 2 for part in parts)
    return bool(chdtrc(len(parts) - 1, np.max(statistic)) < 1e-4 / y.shape[1])


def _words(name: str) -> str:
    spaced = re.sub(r"[\s_.:#/()-]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return spaced.strip().lower()


def _announces_label(words: str) -> bool:
    return bool((_NAME.fullmatch(words) or _LABEL.fullmatch(words)) and not _TITLE.fullmatch(words))


def _is_numbering(values: Array, words: str) -> bool:
    if _LABEL.fullmatch(words):
        return not (values % 1 > 0).any()
    return bool(_COUNTER.fullmatch(words) and values[0] % 1 == 0 and (np.diff(values) == 1).all())


def _hash_rows(columns: Iterable[Cells], n_rows: int) -> Array:
    hashes = np.zeros(n_rows, np.uint64)
    for column in columns:
        if isinstance(column, Categories | Texts):
            cells = pd.util.hash_array(np.array(column.keys, dtype=object))[column.codes]
        elif isinstance(column, Lists):
            cells = _hash_rows(summaries(column), n_rows)
        else:  # Zero and NaN each have several bit patterns.
            cells = pd.util.hash_array(np.where(np.isnan(column), np.inf, column + 0.0))
        hashes = pd.util.hash_array(hashes) + cells
    return hashes
