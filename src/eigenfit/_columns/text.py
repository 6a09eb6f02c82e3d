"""How a column of free text becomes encoded columns: the TF-IDF of each common term.

A training text must be encoded as it would have been had training not seen it, or the held-out
error says nothing of new texts. So a term's value depends only on the text and on that term's own
frequency. A fitted projection, such as an SVD, would favour the texts that it was fitted to. So
would a length that counts only known terms, of which training texts have more than new ones.
The rarest terms are known only thanks to the texts that hold them, so they are faded out.

As in the other codings, the target has no part in it.
"""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from eigenfit._cells.words import is_punctuation, words_of
from eigenfit._columns.codings import BLOCK_VARIANCE
from eigenfit._common import Array
from eigenfit._state import Floats, Shape, Size, Sizes, Stored, Where

#: For all text columns of a table together. Encoded rows are dense, so a long table gets fewer.
MOST_TERMS, _TERMS_OF_LONG_TABLES, _MOST_CELLS = 2000, 500, 2**26
#: A word needs this many rows to become a term. A phrase needs `_PHRASE_DISCOUNT` times as many,
#: since its words already say most of what it does.
_FEWEST_ROWS, _PHRASE_DISCOUNT = 2, 2
#: A term that is this many rows clear of being left out has half its full variance.
_FADING_ROWS = 4
#: A text of up to this many words is also a term as a whole, like a level of a category.
_MOST_LABEL_WORDS = 12
#: A sample of this size settles the terms.
_MOST_TEXTS, _MOST_CHARACTERS = 20_000, 8_000_000
_SHOWN_WORDS = 96


class Texts(NamedTuple):
    """Row i holds ``keys[codes[i]]``, a category key: in lower case, and "" if it is missing."""

    codes: Array
    keys: list[str]

    @property
    def filled(self) -> Array:
        """Whether each row has a text."""
        return np.array([key != "" for key in self.keys], bool)[self.codes]


def most_terms(n_rows: int, n_text_columns: int) -> int:
    """How many terms each text column of a table may have."""
    total = min(max(_MOST_CELLS // n_rows, _TERMS_OF_LONG_TABLES), MOST_TERMS)
    return max(total // n_text_columns, 2)


def _has_room_for_terms(scales: Array, sizes: Sizes) -> bool:
    return sizes["n_terms"] <= len(scales) <= MOST_TERMS


@dataclass
class TextCoding(Stored):
    """A column for each term, and a 0/1 column if training had gaps.

    Attributes
    ----------
    terms : list of str
        Words, and phrases with spaces between their words. Those of the most sources come first.
    scales : ndarray of shape (n_columns,)
        Each term's IDF, faded if it is rare, times one factor for all.
        Columns after the last term are always zero.
    n_sources : ndarray of shape (n_terms,)
        How many training rows hold each term, or how many groups if there were groups.
    """

    terms: Annotated[list[str], Size("n_terms"), Where(lambda terms: len(set(terms)) == len(terms))]
    scales: Annotated[Array, Floats(None), _has_room_for_terms]
    has_missing: bool
    n_sources: Annotated[Array, Shape("n_terms"), Where(lambda n: (n[1:] <= n[:-1]).all())]

    @classmethod
    def fit(
        cls, cells: Texts, weights: Array, most: int, groups: Array | None = None
    ) -> Self | None:
        """With up to `most` terms. None if the texts' words do not tell them apart.

        `groups` numbers each row's group from 0.
        """
        terms, fading = _common_terms(cells, most)
        frequencies = _term_frequencies(cells.keys, terms)
        holds = (frequencies > 0).astype(np.float64)
        shares = np.bincount(cells.codes, weights * cells.filled, len(cells.keys))
        shares = shares / (shares.sum() or 1)
        scales = fading * (1 - np.log(np.maximum(shares @ holds, 1e-12)))
        variances = shares @ frequencies.power(2) - (shares @ frequencies) ** 2
        total_variance = float(variances @ scales**2)
        if total_variance < 1e-12:
            return None

        sources = np.arange(len(weights)) if groups is None else groups
        texts_of_source = sparse.csr_matrix(
            (np.ones(len(sources)), (sources, cells.codes)), (sources.max() + 1, len(cells.keys))
        )
        n_sources = (texts_of_source @ holds).getnnz(axis=0).astype(np.int64)
        order = np.argsort(-n_sources, kind="stable")
        scales = scales[order] * np.sqrt(BLOCK_VARIANCE / total_variance)
        return cls([terms[j] for j in order], scales, "" in cells.keys, n_sources[order])

    @property
    def width(self) -> int:
        return len(self.scales) + self.has_missing

    @property
    def common_words(self) -> list[str]:
        """The commonest words that can stand alone: those of a letter or two seldom can."""
        words = [term for term in self.terms if " " not in term]
        telling = [word for word in words if len(word) > 2 or not word.isascii()]
        return (telling or words)[:_SHOWN_WORDS]

    def without_rare_terms(self, fewest: int) -> Self:
        """A coding of the same width that knows only the terms of at least `fewest` sources.

        Their columns keep their values, and those of the other terms are always zero.
        """
        n_kept = int(np.count_nonzero(self.n_sources >= fewest))
        scales = np.where(np.arange(len(self.scales)) < n_kept, self.scales, 0.0)
        n_sources = self.n_sources[:n_kept].copy()
        return replace(self, terms=self.terms[:n_kept], scales=scales, n_sources=n_sources)

    def encode(self, cells: Texts, out: Array) -> None:
        """Fill `out`, zeros of shape (n, width). A missing text stays at zero."""
        filled, vectors = cells.filled, self._vectors(cells.keys)
        out[filled, : vectors.shape[1]] = vectors[cells.codes[filled]]
        if self.has_missing:
            out[:, -1] = ~filled

    def find_unknown(self, cells: Texts) -> Array:
        """Which rows hold a text without a known word. Punctuation counts only if it is alone."""
        terms, unknown = set(self.terms), []
        for words in map(self._words_of, cells.keys):
            unknown.append(terms.isdisjoint([w for w in words if not is_punctuation(w)] or words))
        return cells.filled & np.array(unknown)[cells.codes]

    _words_of = staticmethod(words_of)

    def _vectors(self, texts: list[str]) -> Array:
        vectors = _term_frequencies(texts, self.terms).toarray()
        vectors *= self.scales[: len(self.terms)]
        return vectors


def _count_terms(text: str) -> Counter[str]:
    words = words_of(text)
    counts = Counter(words + [f"{first} {second}" for first, second in pairwise(words)])
    if 2 < len(words) <= _MOST_LABEL_WORDS:
        counts[" ".join(words)] = 1
    return counts


def _term_frequencies(texts: list[str], terms: list[str]) -> sparse.csr_matrix:
    """1 + log of each term's count in each text, over the length of all the text's such values.

    That length includes the words and phrases that are not among `terms`.
    """
    positions = {term: j for j, term in enumerate(terms)}
    values, columns, ends = [np.empty(0)], [np.empty(0, np.intp)], [0]
    for counts in map(_count_terms, texts):
        damped = 1 + np.log(list(counts.values()))
        places = np.array([positions.get(term, -1) for term in counts], np.intp)
        values.append(damped[places >= 0] / np.sqrt(damped @ damped))
        columns.append(places[places >= 0])
        ends.append(ends[-1] + len(columns[-1]))
    parts = np.concatenate(values), np.concatenate(columns), ends
    return sparse.csr_matrix(parts, (len(texts), len(terms)))


def _common_terms(cells: Texts, most: int) -> tuple[list[str], Array]:
    """Up to `most` terms that recur, commonest first, and weights that fade out the rarest."""
    n_rows: Counter[str] = Counter()
    for text, n_copies in _sample(cells).items():
        n_rows.update(dict.fromkeys(_count_terms(text), n_copies))
    support = {term: n / _PHRASE_DISCOUNT if " " in term else n for term, n in n_rows.items()}
    recurring = [term for term in support if support[term] >= _FEWEST_ROWS]
    terms = sorted(recurring, key=lambda term: (-support[term], term))[:most]
    left_out = support[terms[-1]] - 1 if len(terms) < len(recurring) else _FEWEST_ROWS - 1
    margins = np.array([support[term] for term in terms]) - left_out
    return terms, np.sqrt(margins / (margins + _FADING_ROWS))


def _sample(cells: Texts) -> dict[str, int]:
    """Different texts and their numbers of rows: the commonest, and then as good as at random."""
    n_rows = pd.Series(np.bincount(cells.codes, minlength=len(cells.keys)))
    n_rows = n_rows.groupby(pd.Index(cells.keys, dtype=object), sort=False).sum()
    hashes = pd.util.hash_array(n_rows.index.to_numpy(object))
    order = np.lexsort((hashes, -n_rows.to_numpy()))[:_MOST_TEXTS]
    lengths = np.array([len(text) for text in n_rows.index[order]])
    # One huge text must not crowd out the rest.
    return n_rows.iloc[order[np.cumsum(np.minimum(lengths, 20_000)) <= _MOST_CHARACTERS]].to_dict()
