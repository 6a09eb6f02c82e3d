"""When two spellings mean the same column, the same category or a missing value."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from eigenfit._common import Array
from eigenfit._text import shown

#: Missing in any column, in any letter case.
MISSING = frozenset(
    {"", "n/a", "n.a.", "null", "<na>", "?", "\\n"}
    | {"#n/a", "#na", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
#: Missing in any column, in just these spellings: "NAT" is a party and "Nan" a name.
PRINTED_MISSING = frozenset({"NaN", "nan", "NaT"})
#: Missing among numbers and dates, but possibly a category among words.
MAYBE_MISSING = frozenset({"na", "nan", "nat", "none", "missing", "-", "--", "–", "—", "."})

TRUTH = dict.fromkeys(("true", "yes", "y", "t", "wahr", "vrai", "1"), 1.0) | dict.fromkeys(
    ("false", "no", "n", "f", "falsch", "faux", "0"), 0.0
)

_PLAIN_NUMBER = re.compile(r"\+?(-?)0*(\d+)(?:[.,](\d*?)0*)?")
_LONGEST_NUMBER = 120  # That pattern takes quadratic time on a run of zeros.
_PRINTED_FLOAT = re.compile(r"-?\d(\.\d+)?e[-+]\d\d?")
_INVISIBLE = dict.fromkeys(map(ord, "\0\ufeff\u200b"))


def spelling(text: str) -> str:
    """The text as it looks, whatever its spacing and Unicode form."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def name_key(name: str) -> str:
    """The text without what people vary by accident, which is mostly letter case."""
    return spelling(unicodedata.normalize("NFKC", name)).casefold()


def category_key(value: Any) -> str:
    """What alike spellings share, such as "Oslo" and "OSLO", or "01" and 1.0. Missing is ""."""
    if not isinstance(value, str):
        value = "" if pd.isna(value) else str(value)
    key = name_key(value)
    if key in MISSING or value.strip() in PRINTED_MISSING:
        return ""
    if _PRINTED_FLOAT.fullmatch(key):
        key = format(Decimal(key), "f")
    if len(key) <= _LONGEST_NUMBER and (number := _PLAIN_NUMBER.fullmatch(key)):
        sign, whole, fraction = number.groups()
        return f"{sign}{whole}.{fraction}" if fraction else sign + whole
    return key[:-1] if key.endswith(".") and key[-2:-1].isalpha() else key


def match_labels(values: Any, labels: Iterable[Any]) -> Array:
    """The position of each value among the labels; -1 where missing, -2 where unknown.

    The same spelling wins over one that is only alike.
    """
    same = {spelling(str(label)): i for i, label in enumerate(labels)}
    alike = dict.fromkeys(MAYBE_MISSING | {""}, -1)
    alike |= {category_key(label): i for label, i in same.items()}
    codes, distinct = pd.factorize(pd.Series(values))
    positions = [same.get(spelling(str(v)), alike.get(category_key(v), -2)) for v in distinct]
    return np.array([*positions, -1])[codes]


def is_yes_or_no(keys: Iterable[str]) -> bool:
    """Whether category keys are one word for true and one for false."""
    words = set(keys) - MAYBE_MISSING - {""}
    return len(words) == 2 and {TRUTH.get(word) for word in words} == {0.0, 1.0}


def find_columns(
    wanted: Sequence[str], names: Sequence[str], where: str, known: Sequence[str] = ()
) -> list[int]:
    """The position of each wanted column among the names.

    The exact name wins. Otherwise case, spacing and underscores are ignored, unless that would
    confuse two columns of `names`, or two of `known` (by default `wanted`).
    """
    exact = {name: i for i, name in enumerate(names)}
    if len(exact) == len(names) and all(name in exact for name in wanted):
        return [exact[name] for name in wanted]
    similar: dict[str, list[int]] = {}
    for i, name in enumerate(names):
        similar.setdefault(_header_key(name), []).append(i)
    rivals = Counter(map(_header_key, set(known or wanted)))

    positions = []
    for name in wanted:
        close = similar.get(_header_key(name), [])
        matches = [i for i in close if names[i] == name]
        matches = matches or [i for i in close if names[i].strip() == name.strip()]
        if not matches and rivals[_header_key(name)] <= 1:
            matches = close
        if not matches:
            raise ValueError(f"{where} has no column {name!r}. {_suggest(name, names, wanted)}")
        if len(matches) > 1:
            raise ValueError(
                f"{where} has more than one column named {name!r} (columns {matches[0] + 1} and "
                f"{matches[1] + 1}). Rename or remove one."
            )
        positions.append(matches[0])
    return positions


def _header_key(name: str) -> str:
    return name_key(name.replace("_", " "))


def _suggest(name: str, names: Sequence[str], taken: Sequence[str]) -> str:
    free = {name_key(other): other for other in names if other not in taken}
    if near := get_close_matches(name_key(name), free, n=1):
        return f"Did you mean {free[near[0]]!r}?"
    return f"Its columns are {', '.join(map(shown, names[:12]))}{', ...' * (len(names) > 12)}."
