"""The coding of free text in models of format 2: TF-IDF, and then a truncated SVD.

Nothing is fitted this way any more. Stored models must predict as they did, so neither the
splitting into words nor the arithmetic may change.
"""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from eigenfit._columns.text import TextCoding
from eigenfit._common import Array
from eigenfit._state import NOT_EMPTY, Bounds, Floats, Shape, Sizes, require

_MOST_COMPONENTS, _MOST_TERMS = 300, 8000

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff"
_MARKS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
_WORD = re.compile(rf"(?:[^\W_{_UNSPACED}]|[{_MARKS}])+|[{_UNSPACED}{_EMOJI}!?]")


@dataclass(kw_only=True)
class ProjectedTextCoding(TextCoding):
    """A text's direction among the main components, and a 0/1 column if training had gaps."""

    scales: None  # type: ignore[assignment]  # The components include them.
    n_sources: None  # type: ignore[assignment]  # They were not counted.
    mean: Annotated[Array, Floats("n_components"), NOT_EMPTY]
    # The directions times each term's IDF.
    components: Annotated[Array, Shape("n_terms", "n_components", dtype=np.float16)]
    spread: Annotated[float, Bounds(above=0, below=np.inf)]

    def _check_state(self, sizes: Sizes) -> None:
        require(len(self.terms) <= _MOST_TERMS and len(self.mean) <= _MOST_COMPONENTS, "terms")
        require(np.isfinite(self.components).all(), "components")

    @property
    def width(self) -> int:
        return len(self.mean) + self.has_missing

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
