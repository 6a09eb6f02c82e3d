"""The coding of free text in models of format 2: TF-IDF, and then a truncated SVD.

Nothing is fitted this way any more. Stored models must predict as they did, so neither the
splitting into words nor the arithmetic may change.
"""

import re
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from eigenfit._columns.text import TextCoding
from eigenfit._common import Array

MOST_COMPONENTS, MOST_PROJECTED_TERMS = 300, 8000
#: Without weights, hundreds of rare terms share each frequency. With them, only a few do.
_SHORTEST_RUN = 25

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff"
_MARKS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
_WORD = re.compile(rf"(?:[^\W_{_UNSPACED}]|[{_MARKS}])+|[{_UNSPACED}{_EMOJI}!?]")


@dataclass(kw_only=True)
class ProjectedTextCoding(TextCoding):
    """A text's direction among the main components, and a 0/1 column if training had gaps."""

    components: Array  # (n_terms, k) times each term's IDF, as float16.
    mean: Array
    spread: float
    scales: Array = field(init=False, repr=False, compare=False)  # The components include them.
    n_sources: Array | None = None

    @property
    def width(self) -> int:
        return len(self.mean) + self.has_missing

    def without_rare_terms(self, fewest: int) -> Self:
        """A coding of the same width with only the terms that seem to be in `fewest` rows.

        No counts were stored. But terms are sorted by frequency and then by the alphabet, so each
        step back in the alphabet starts a run of terms with at least one row fewer. Weights would
        break up the runs, and then no term is kept. Whether rows were of one group is not known.
        """
        starts = [j for j in range(1, len(self.terms)) if self.terms[j] < self.terms[j - 1]]
        n_rare_runs, n_kept = fewest - 1, len(self.terms)
        if n_rare_runs > 0:
            n_kept = starts[-n_rare_runs] if len(starts) >= n_rare_runs else 0
            if len(self.terms) - n_kept < _SHORTEST_RUN * n_rare_runs:
                n_kept = 0
        return replace(self, terms=self.terms[:n_kept], components=self.components[:n_kept].copy())

    @staticmethod
    def _words_of(text: str) -> list[str]:
        return _WORD.findall(text)

    def _vectors(self, texts: list[str]) -> Array:
        if not self.terms:
            return np.zeros((len(texts), len(self.mean))) - self.mean / self.spread
        counts = CountVectorizer(analyzer=_terms, vocabulary=self.terms).transform(texts)
        used = np.unique(counts.indices)  # Converting all components would slow down a single row.
        counts = counts[:, used]
        counts.data = 1 + np.log(counts.data)
        directions = normalize(counts @ self.components[used].astype(np.float64))
        return (directions - self.mean) / self.spread


def _terms(text: str) -> list[str]:
    words = _WORD.findall(text)
    return words + [f"{first} {second}" for first, second in pairwise(words)]
