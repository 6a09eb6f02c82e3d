"""An encoder that may be shared, and the way between its columns and the full model's.

The full encoder holds cells: every level and word, and each number's median and quantiles. Here
each coding is made anew from what enough sources have in common. See `_data/disclosure.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from eigenfit._cells.lists import Lists
from eigenfit._cells.names import category_key, spelling
from eigenfit._columns import TableEncoder
from eigenfit._columns.codings import CategoryCoding, DateCoding, NumberCoding
from eigenfit._columns.decoding import decode_numbers, decode_ranks, with_common_terms
from eigenfit._columns.lists import SummaryCoding, VectorCoding
from eigenfit._common import Array
from eigenfit._data.disclosure import Sources


class _Recoding(NamedTuple):
    """A shareable coding, and the maps between the full coding's block of columns and its own."""

    coding: Any
    to_shared: Callable[[Array], Array]
    to_full: Callable[[Array], Array]


@dataclass(frozen=True)
class SharedEncoding:
    full: TableEncoder
    encoder: TableEncoder
    _recodings: dict[int, _Recoding]

    @classmethod
    def of(
        cls, full: TableEncoder, Z: Array, sources: Sources, fewest_for_terms: int
    ) -> "SharedEncoding":
        """From rows Z as the full encoder gives them, and their sources."""
        columns, recodings, stop = [], {}, 0
        for j, column in enumerate(full.columns):
            coding = None
            if column.kind == "text":
                recodings[j] = _text(column.coding, fewest_for_terms)
            elif column.coding:
                recode = next(_RECODERS[cls] for cls in _RECODERS if isinstance(column.coding, cls))
                recodings[j] = recode(column.coding, Z[:, column.start : column.stop], sources)
            if j in recodings:
                coding = recodings[j].coding
                if coding is None or not coding.width:
                    reason = "too rare in its values to be shared"
                    coding, column = None, replace(column, kind="dropped", description=reason)
            start, stop = stop, stop + (coding.width if coding else 0)
            columns.append(replace(column, coding=coding, start=start, stop=stop))
        return cls(full, replace(full, columns=columns, warnings=[]), recodings)

    def to_shared(self, Z: Array) -> Array:
        """Rows of the full encoder as the shared one would give them."""
        shared = np.zeros((len(Z), self.encoder.width))
        for j, recoding in self._recodings.items():
            old, new = self.full.columns[j], self.encoder.columns[j]
            if new.coding:
                shared[:, new.start : new.stop] = recoding.to_shared(Z[:, old.start : old.stop])
        return shared

    def column_to_shared(self, column: int, block: Array) -> Array:
        """The same for the encoded columns of one raw column."""
        return self._recodings[column].to_shared(block)

    def to_full(self, Z: Array) -> Array:
        """The reverse. A level that was left out comes back as an unseen one."""
        full = np.zeros((len(Z), self.full.width))
        for j, recoding in self._recodings.items():
            old, new = self.full.columns[j], self.encoder.columns[j]
            full[:, old.start : old.stop] = recoding.to_full(Z[:, new.start : new.stop])
        return full

    def counterparts(self, positions: Array) -> Array:
        """The shared columns that stand for these of the full encoder's, where any do."""
        counterparts = []
        for position, j in zip(positions, self.full.sources[positions], strict=True):
            old, new = self.full.columns[j], self.encoder.columns[j]
            if new.coding:
                counterparts.append(min(new.start + position - old.start, new.stop - 1))
        return np.unique(np.array(counterparts, np.intp))


def _encoded(coding: Any, cells: Array) -> Array:
    block = np.zeros((len(cells), coding.width))
    coding.encode(cells, block)
    return block


def _number(
    old: NumberCoding, block: Array, sources: Sources, hides_gaps: bool = False
) -> _Recoding:
    """With `hides_gaps`, rows at the median may be gaps that no column marks."""
    values = decode_numbers(old, block)
    if hides_gaps and old.spread > 0:
        values[np.isclose(block[:, 0], old.standardise(np.array(old.median)), atol=1e-6)] = np.nan
    blurred = sources.blur(values)
    new = replace(NumberCoding.fit(blurred, np.ones(len(blurred))), has_missing=old.has_missing)
    return _Recoding(
        new,
        lambda Z: _encoded(new, decode_numbers(old, Z)),
        lambda Z: _encoded(old, decode_numbers(new, Z)),
    )


def _side_by_side(coding: Any, parts: list[_Recoding], old_widths: list[int]) -> _Recoding:
    """Of a coding that starts with these parts. Any columns after them stay as they are."""

    def convert(Z: Array, maps: list[Callable[[Array], Array]], widths: list[int]) -> Array:
        *blocks, rest = np.split(Z, np.cumsum(widths), axis=1)
        return np.hstack([*(map(block) for map, block in zip(maps, blocks, strict=True)), rest])

    return _Recoding(
        coding,
        lambda Z: convert(Z, [part.to_shared for part in parts], old_widths),
        lambda Z: convert(Z, [part.to_full for part in parts], [p.coding.width for p in parts]),
    )


def _date(old: DateCoding, block: Array, sources: Sources) -> _Recoding:
    trend = _number(old.trend, block[:, : old.trend.width], sources)
    return _side_by_side(replace(old, trend=trend.coding), [trend], [old.trend.width])


def _summaries(old: SummaryCoding, block: Array, sources: Sources) -> _Recoding:
    widths = [part.width for part in old.parts]
    blocks = np.split(block, np.cumsum(widths)[:-1], axis=1)
    parts = [_number(part, blocks[j], sources, j > 0) for j, part in enumerate(old.parts)]
    return _side_by_side(SummaryCoding([part.coding for part in parts]), parts, widths)


def _vector(old: VectorCoding, block: Array, sources: Sources) -> _Recoding:
    length = len(old.mean)

    def decode(coding: VectorCoding, Z: Array) -> Array:
        if not coding.scales.any():
            return np.tile(coding.mean, (len(Z), 1))
        return coding.mean + Z[:, :length] / np.where(coding.scales > 0, coding.scales, np.inf)

    def convert(Z: Array, source: VectorCoding, target: VectorCoding) -> Array:
        scaled = (decode(source, Z) - target.mean) * target.scales
        flag = Z[:, Z.shape[1] - source.has_missing :]
        return np.hstack([scaled[:, : target.width - target.has_missing], flag])

    values = decode(old, block)
    if old.has_missing:  # A gap was filled with the mean, which is no value of that row's.
        values[(block[:, -1:] > 0) & (values == old.mean)] = np.nan
    blurred = np.column_stack([sources.blur(position) for position in values.T])
    new = VectorCoding.fit(Lists(blurred.ravel(), np.full(len(block), length)), np.ones(len(block)))
    new = replace(new, has_missing=old.has_missing)
    return _Recoding(new, lambda Z: convert(Z, old, new), lambda Z: convert(Z, new, old))


def _category(old: CategoryCoding, block: Array, sources: Sources) -> _Recoding:
    ranks, n_ranks = decode_ranks(old, block), len(old.levels) + len(old.variants)
    is_kept = sources[ranks >= 0].common(ranks[ranks >= 0], n_ranks)
    # Both tables end in -1, so that the rank of an unseen level leads to itself.
    old_ranks = np.append(np.flatnonzero(is_kept), -1)
    new_ranks = np.append(np.where(is_kept, np.cumsum(is_kept) - 1, -1), -1)

    def kept(names: dict[str, int]) -> dict[str, int]:
        return {name: int(new_ranks[rank]) for name, rank in names.items() if is_kept[rank]}

    def is_spelling_kept(text: str) -> bool:
        return (
            new_ranks[old.variants.get(spelling(text), old.levels.get(category_key(text), -1))] >= 0
        )

    filled = ranks[ranks != old.levels.get("", -2)]
    new = CategoryCoding(
        kept(old.levels),
        kept(old.variants),
        [label for label, keep in zip(old.labels, is_kept, strict=False) if keep],
        n_levels=int(is_kept.sum()),
        n_indicators=0,
        scores=None if old.scores is None else old.scores[old_ranks],
        lone_share=float(np.mean(new_ranks[filled] < 0)) if len(filled) else 1.0,
        has_code=old.has_code or old.width > 1 or old.scores is None,
        spellings=old.spellings and list(filter(is_spelling_kept, old.spellings)),
    )
    return _Recoding(
        new,
        lambda Z: _encoded(new, new_ranks[decode_ranks(old, Z)]),
        lambda Z: _encoded(old, old_ranks[decode_ranks(new, Z)]),
    )


def _text(old: Any, fewest: int) -> _Recoding:
    if (new := with_common_terms(old, fewest)) is None:
        return _Recoding(None, lambda Z: Z[:, :0], lambda Z: np.zeros((len(Z), old.width)))
    is_kept = np.append(new.scales != 0, np.ones(int(new.has_missing), bool))
    return _Recoding(new, lambda Z: Z * is_kept, lambda Z: Z)


_RECODERS: dict[type, Callable[[Any, Array, Sources], _Recoding]] = {
    NumberCoding: _number,
    DateCoding: _date,
    SummaryCoding: _summaries,
    VectorCoding: _vector,
    CategoryCoding: _category,
}
