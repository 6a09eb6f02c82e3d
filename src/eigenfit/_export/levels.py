"""A graph's inputs of text: which level each cell names, and that level's encoding.

A cell is first looked up as it is, among the spellings of training. Only the others are tidied and
looked up again. A graph can mend spacing and the case of ASCII letters itself. The case of other
letters and the Unicode form it cannot, so a level that has such letters is listed in several forms.
"""

import unicodedata
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eigenfit._cells.names import MAYBE_MISSING, MISSING, PRINTED_MISSING, TRUTH, spelling
from eigenfit._columns import EncodedColumn, TableEncoder
from eigenfit._columns.codings import CategoryCoding
from eigenfit._common import Array
from eigenfit._export.tensor import Tensor, folded, look_up, only_if, shaped, tensor

#: What a graph puts in the place of each odd character, before it splits a cell at spaces.
_REPLACED = dict.fromkeys("\t\n\r\xa0\u202f\u3000", " ") | dict.fromkeys("\ufeff\u200b", "")
#: This limits the memory that one long cell can cost.
_MOST_SPLITS = 100
_CASES = (str, str.lower, str.upper, str.title, str.capitalize)


class Spellings(NamedTuple):
    """Rows of `encodings` by the cell itself, by its spaced words, and by those in lower case.

    The last row, which is -1, encodes an unseen level.
    """

    exact: dict[str, int]
    spaced: dict[str, int]
    lowered: dict[str, int]
    encodings: Array


def encode_levels(
    columns: list[EncodedColumn], inputs: list[Any], markers: list[str]
) -> tuple[list[Any], Any]:
    """Each column's encoding, and for each row the number of cells that are unknown."""
    known = [_spellings(column, markers) for column in columns]
    exact = [look_up(each.exact, cells) for each, cells in zip(known, inputs, strict=True)]

    # One pass tidies the cells of all columns. It starts with a filler, so that it is never empty.
    is_odd = shaped(np.column_stack(exact) < 0, -1)
    odd_cells = shaped(np.column_stack(inputs), -1)[np.flatnonzero(is_odd)]
    odd_cells = np.concatenate([np.array(["x"], object), odd_cells])
    positions = shaped(np.cumsum(is_odd, axis=0) * is_odd, -1, len(columns))
    spaced = only_if(np.concatenate([np.zeros(1, bool), is_odd]).any(axis=0), _spaced, odd_cells)
    # Unlike the default locale, "C" exists on every machine.
    lowered = Tensor(
        spaced.sample, "StringNormalizer", spaced, case_change_action="LOWER", locale="C"
    )

    encoded, n_unknown = [], 0
    for j, (spellings, rows) in enumerate(zip(known, exact, strict=True)):
        for table, cells in ((spellings.spaced, spaced), (spellings.lowered, lowered)):
            if table:
                rows = np.where(rows < 0, look_up(table, cells)[positions[:, j]], rows)
        encoded.append(tensor(spellings.encodings)[rows])
        n_unknown = n_unknown + (rows < 0).astype(np.int64)
    return encoded, n_unknown


def _spaced(cells: Any) -> Any:
    """Each cell's words, with one space before each."""
    for separator, replacement in (_REPLACED | {"": " "}).items():
        options = {"delimiter": separator, "maxsplit": _MOST_SPLITS}
        parts: Any = Tensor(cells.sample[:, None], "StringSplit", cells, **options)
        cells = folded(partial(_appended, replacement), np.full_like(cells, ""), parts.T)
    return cells


def _appended(separator: str, text: Any, part: Any) -> Any:
    # The choice has to come last. onnxruntime's StringConcat appends to whatever its output holds,
    # and a loop uses the buffers of its state again.
    return np.where(part == "", text, _joined(text, _joined(np.array(separator, object), part)))


def _joined(first: Any, second: Tensor) -> Tensor:
    return Tensor(second.sample, "StringConcat", first, second)


def _spellings(column: EncodedColumn, markers: list[str]) -> Spellings:
    """The encoder itself says what each listed spelling means."""
    written = sorted({*_written(column), ""})
    texts = [*written, *MISSING, *PRINTED_MISSING, *MAYBE_MISSING, *markers]
    texts += [f"{text}.0" for text in texts if text.removeprefix("-").isdecimal()]
    cased = {case(text) for text in map(spelling, texts) for case in _CASES}
    forms = {unicodedata.normalize(form, text) for text in cased for form in ("NFC", "NFD")}
    texts = sorted(forms.union(written))

    alone = replace(column, start=0, stop=column.stop - column.start)
    stranger = "x" * (1 + max(map(len, texts)))
    encoded = TableEncoder(columns=[alone], na_values=markers).transform(
        np.array([*texts, stranger], object)[:, None], warn=False
    )
    encodings, rows = np.unique(encoded[:-1], axis=0, return_inverse=True)
    row_of = dict(zip(texts, rows.ravel().tolist(), strict=True))

    # Spellings whose case matters come first, so that the others replace them in lower case.
    case_matters = {*PRINTED_MISSING, *getattr(column.coding, "variants", ())}
    ordered = sorted(forms, key=lambda text: (spelling(text) not in case_matters, text))
    spaced = {f" {text}".rstrip(): row_of[text] for text in ordered}
    lowered = {_ascii_lower(text): row for text, row in spaced.items()}
    spaced = {text: row for text, row in spaced.items() if lowered[_ascii_lower(text)] != row}
    exact = {text: row_of[text] for text in written}
    return Spellings(exact, spaced, lowered, np.vstack([encodings, encoded[-1:]]))


def _written(column: EncodedColumn) -> list[str]:
    """The spellings of training. For a boolean those were not kept, so they are the usual ones."""
    coding = column.coding
    if not isinstance(coding, CategoryCoding):
        words = [case(word) + end for word in TRUTH for case in _CASES for end in ("", ".")]
        return words + [form.format(digit) for digit in "01" for form in ("0{}", "{}.00", "{},0")]
    return [*coding.levels, *coding.variants, *coding.labels, *coding.spellings]


def _ascii_lower(text: str) -> str:
    return text.encode().lower().decode()
