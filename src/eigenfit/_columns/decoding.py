"""From a column's encoded block back to its cells, to count who has them before any is shared."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from eigenfit._columns.codings import CategoryCoding, NumberCoding
from eigenfit._common import Array


def decode_numbers(coding: NumberCoding, block: Array) -> Array:
    """The values (n,), with NaN for gaps."""
    values = np.full(len(block), coding.median)
    if coding.spread > 0:
        # Kept rows are in float32. Dropping the digits that this spoils makes a 1 a 1 again.
        decimals = int(np.clip(5 - np.floor(np.log10(coding.spread)), -300, 300))
        values = coding.restore(block[:, 0]).round(decimals)
    return np.where(block[:, -1] > 0.5, np.nan, values) if coding.has_missing else values


def decode_ranks(coding: CategoryCoding, block: Array) -> Array:
    """The levels' ranks (n,). An unseen level has -1, as have levels that are encoded alike."""
    if coding.has_code:
        return block[:, 0].astype(np.intp) - 1
    ranks = np.arange(-1, len(coding.levels) + len(coding.variants))
    encodings = np.zeros((len(ranks), coding.width))
    coding.encode(ranks, encodings)
    distinct, firsts, counts = np.unique(encodings, return_index=True, return_counts=True, axis=0)
    return np.where(counts == 1, ranks[firsts], -1)[KDTree(distinct).query(block)[1]]


def with_common_terms(coding: Any, fewest: int) -> Any:
    """A text's coding without the terms of fewer sources. None if none is left or was counted."""
    if getattr(coding, "n_sources", None) is None:
        return None
    common = coding.without_rare_terms(fewest)
    return common if common.terms else None
