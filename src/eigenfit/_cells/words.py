"""Splitting text into words, and telling prose from labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

#: Thai, Lao, Burmese, Khmer, Japanese and Chinese are written without spaces.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff"
#: Accents, and the vowel signs of Hebrew, Arabic and Indian scripts, which \w leaves out.
_MARKS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
#: Joiners and variation selectors, which only change how their neighbours look.
_INVISIBLE = "\u200b-\u200f\ufe00-\ufe0f"
#: Saved models hold the words that this finds, so it may never change.
_WORD = re.compile(rf"(?:[^\W_{_UNSPACED}]|[{_MARKS}])+|[^\s{_INVISIBLE}]")
#: Numbers make no sentence, and a UUID, a path or a URL is one word. About two characters of a
#: script without spaces make one.
_SPOKEN_WORD = re.compile(rf"[{_UNSPACED}]{{2}}|(?<!\d)[^\W\d_{_UNSPACED}][^\s{_UNSPACED}]*")

#: Up to this many different texts are labels, however long they are.
FEW_TEXTS = 10
#: More than this many seldom come from a fixed list, however often some repeat.
_MANY_TEXTS = 1000
#: Text that typically has this many words is no name or code.
_MANY_WORDS = 5


def words_of(text: str) -> list[str]:
    """Runs of letters and digits, and each other character on its own.

    So a symbol, an emoji or a character of a script without spaces is a word, and ":)" is a pair.
    """
    return _WORD.findall(text)


def is_punctuation(word: str) -> bool:
    """Whether a result of `words_of` is a mark such as "," that texts of any language have."""
    return unicodedata.category(word[0]).startswith("P")


def is_prose(texts: Sequence[str], n_rows: int, named: bool = False) -> bool:
    """Whether rows hold sentences of their own, given their different texts.

    Where the column is `named` as text, it is enough that they are sentences or that they differ.
    """
    if len(texts) <= FEW_TEXTS:
        return False
    varied = len(texts) > min(n_rows / 2, _MANY_TEXTS)
    if varied and named:
        return True
    if not (varied or named):
        return False
    return typical_length(texts) >= _MANY_WORDS


def typical_length(texts: Sequence[str]) -> float:
    """The median number of spoken words in a text."""
    return float(np.median([len(_spoken_words(text)) for text in texts[:: 1 + len(texts) // 1000]]))


def share_of_common_words(texts: Sequence[str]) -> float:
    """The share of the spoken words in different texts that another of these texts has too."""
    sample = texts[:: 1 + len(texts) // 20_000]
    n_texts = Counter(word for text in sample for word in set(_spoken_words(text)))
    return sum(count for count in n_texts.values() if count > 1) / max(n_texts.total(), 1)


def _spoken_words(text: str) -> list[str]:
    return _SPOKEN_WORD.findall(text[:1000])
