"""The steps of fitting a table that has more rows than are collected."""

from dataclasses import replace
from typing import Any

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._columns import TableEncoder
from eigenfit._common import Array
from eigenfit._data.stream import hash_rows
from eigenfit._input.batch import Batch
from eigenfit._input.census import Census
from eigenfit._input.checks import is_count
from eigenfit._input.targets import Targets

_MOST_HELD_BACK, _FEWEST_HELD_BACK = 4000, 1000


def check_cv(cv: Any) -> None:
    if not (cv is None or is_count(cv) or hasattr(cv, "split")):
        raise ValueError("Streamed rows have no fixed positions. Give cv as a splitter.")


def can_be_gathered(census: Census, targets: Targets) -> bool:
    """Whether the encoded rows are so narrow that all of them fit in one array."""
    n_cells = census.n_given * (census.n_columns + targets.n_targets)
    return n_cells <= thresholds.MOST_COLLECTED_CELLS


def divide(sample: Batch, classes: bool, hold_back: bool, seed: int) -> tuple[Array, Array, Array]:
    """The positions of the pilot rows and of rows to hold back, and the hashes of the latter.

    A row is held back with all its copies. So none is where one is common, or too few are left.
    """
    order = np.random.default_rng(seed).permutation(len(sample))
    pilot = np.sort(order[: thresholds.PILOT_ROWS])
    if classes:
        pilot = np.union1d(pilot, np.unique(sample.y, return_index=True)[1])
    hashes = hash_rows(sample.X, seed)
    spare = order[~np.isin(hashes[order], hashes[pilot], kind="sort")][:_MOST_HELD_BACK]
    common = np.unique(hashes, return_counts=True)[1].max() >= 0.001 * len(hashes)
    if not hold_back or common or len(spare) < _FEWEST_HELD_BACK:
        spare = spare[:0]
    return pilot, spare, hashes[spare]


def encode(encoder: TableEncoder, held_back: Array, seed: int, raw: Batch) -> Batch:
    """A raw batch as the function gets it. Rows whose hash is in `held_back` have no weight."""
    Z = encoder.transform(raw.X, warn=False)
    w = np.where(np.isin(hash_rows(Z, seed), held_back, kind="sort"), 0.0, raw.w)
    return replace(raw, X=Z, w=w)
