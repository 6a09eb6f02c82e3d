"""Whose rows a fitted model rests on, so that what is shared of it can follow the rule.

A fit records only what cannot be found later: its groups or else which rows were held out, and the
size of each class. Rows without groups are linked when a report or a compressed model is asked for.
See `_data/disclosure.py`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.copies import label_equal_rows
from eigenfit._data.disclosure import FEWEST_SOURCES, Sources
from eigenfit._data.linkage import link_rows
from eigenfit._data.stream import hash_rows
from eigenfit._estimators.summary import FitSummary
from eigenfit._estimators.training_set import Observations
from eigenfit._input.batch import Batch
from eigenfit._input.targets import Targets, winning_codes


def record_sources(
    shown: dict[str, Array],
    data: Batch,
    targets: Targets,
    held_out: Observations | None,
    kept_rows: Any,
) -> dict[str, Array]:
    """What `FitSummary.source_records` holds, for a model that has just been fitted on `data`.

    The positions of `held_out` must be those in `data`, and `shown` is the model's sample of them.
    `kept_rows` are some rows of `data`.
    """
    used, records = np.flatnonzero(data.w), {}
    groups = None if data.groups is None else pd.factorize(data.groups)[0]
    if (classes := targets.classes) is not None:
        codes, n_classes = np.searchsorted(classes, data.y[used]), len(classes)
        if groups is not None:
            codes = np.unique(groups[used] * n_classes + codes) % n_classes
        records["classes"] = np.bincount(codes, minlength=n_classes)
    has_rows = kept_rows is not None and isinstance(data.X, np.ndarray)
    if has_rows and groups is not None:
        places = _places(_keys(kept_rows), _keys(data.X)[used])
        records["kept"] = np.where(places < 0, -1, groups[used][places])
    if held_out is not None:
        sample = np.hstack([shown["predictions"], shown["targets"]])
        places = _places(_keys(sample), _keys(np.hstack([held_out.predictions, held_out.Y])))
        rows = held_out.positions[places]
        if groups is not None and places.min() >= 0:
            records["held_out"] = groups[rows]
        elif has_rows and places.min() >= 0:
            records["held_out_among_kept"] = _places(_keys(data.X[rows]), _keys(kept_rows))
    return {name: part.astype(np.int64) for name, part in records.items() if part.min() >= 0}


def _keys(rows: Array) -> Array:
    """Equal for rows that are equal in float32, which is how some are kept."""
    parts = blocks(len(rows), 1 + 2**20 // rows.shape[1])
    with np.errstate(over="ignore"):
        return np.concatenate([hash_rows(rows[part].astype(np.float32) + 0.0, 0) for part in parts])


def _places(keys: Array, table: Array) -> Array:
    """Where each key is in the table, or -1. Equal keys take its equal entries in turn."""
    by_key, by_entry = np.argsort(keys, kind="stable"), np.argsort(table, kind="stable")
    keys, table = keys[by_key], table[by_entry]
    starts, stops = (np.searchsorted(table, keys, side) for side in ("left", "right"))
    turns = np.arange(len(keys)) - np.searchsorted(keys, keys)
    places = np.empty(len(keys), np.intp)
    places[by_key] = np.where(stops > starts, by_entry[np.minimum(starts + turns, stops - 1)], -1)
    return places


def linked_sources(rows: Array, encoder: Any) -> Sources:
    """Those of rows without groups. Of the encoded columns of one raw column, the first counts."""
    if encoder is not None:
        rows = rows[:, np.unique(encoder.sources, return_index=True)[1]]
    return Sources(link_rows(rows))


@dataclass
class FitSources:
    """The sources of the rows that a fitted model has kept, as far as it can tell."""

    fit: FitSummary

    @property
    def has_groups(self) -> bool:
        """Whether the group of each kept row is known. Rows may have been added since the fit."""
        groups, rows = self.fit.source_records.get("kept"), self.fit.kept_rows
        return groups is not None and rows is not None and len(groups) == len(rows)

    @cached_property
    def kept(self) -> Sources:
        """Of `FitSummary.kept_rows`."""
        if self.has_groups:
            return Sources(self.fit.source_records["kept"])
        if self.fit.kept_rows is None:
            return Sources(np.empty(0, np.intp))
        return linked_sources(self.fit.kept_rows, self.fit.encoder)

    @cached_property
    def held_out(self) -> Sources:
        """Of `FitSummary.held_out`."""
        records, held_out = self.fit.source_records, self.fit.held_out
        if "held_out" in records:
            return Sources(records["held_out"])
        places, n_kept = records.get("held_out_among_kept"), len(self.kept.labels)
        if places is not None and places.max() < n_kept:
            return Sources(self.kept.labels[places])
        # Nothing says whose these rows are, so any of them could be of the largest sources.
        labels = np.arange(len(held_out["weights"]))
        # Copies may have been merged before the rows were kept.
        if n_kept < len(labels) and np.ptp(held_out["targets"], axis=0).any():
            labels = label_equal_rows(np.hstack([held_out["predictions"], held_out["targets"]]))
        return Sources(labels, self.kept.fewest_rows)

    @property
    def fewest_counted(self) -> int:
        """What a count from the fit must reach. It is one of groups if there were any."""
        return FEWEST_SOURCES if self.has_groups else self.kept.fewest_rows

    @cached_property
    def class_labels(self) -> Array:
        """The classes, with a stand-in for the text of each that too few sources have."""
        classes, counts = self.fit.classes, self.fit.source_records.get("classes")
        if counts is None:
            truth = winning_codes(self.fit.held_out["targets"])
            counts = np.bincount(truth, minlength=len(classes))
        # The largest sources would ask too much of a small class, so a typical one sets the bar.
        sizes = np.unique(self.kept.labels, return_counts=True)[1]
        typical = 1 if self.has_groups or not len(sizes) else np.median(sizes)
        is_text = np.array([isinstance(label, str) for label in classes.tolist()])
        if not (is_rare := is_text & (counts < FEWEST_SOURCES * typical)).any():
            return classes.copy()
        labels = classes.astype(object)
        labels[is_rare] = [f"(rare class {j + 1})" for j in range(is_rare.sum())]
        return labels
