"""Whose rows a fitted model rests on, so that what is shared of it can follow the rule.

A fit records only what cannot be found later: its groups, and the size of each class. Rows without
groups are linked when a report or a compressed model is asked for. See `_data/disclosure.py`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from eigenfit._common import Array
from eigenfit._data.disclosure import FEWEST_SOURCES, Sources
from eigenfit._data.linkage import link_rows
from eigenfit._data.stream import hash_rows
from eigenfit._estimators.summary import FitSummary
from eigenfit._estimators.training_set import Observations
from eigenfit._input.batch import Batch
from eigenfit._input.targets import winning_codes


def record_sources(
    model: Any, data: Batch, held_out: Observations | None, kept_rows: Any
) -> dict[str, Array]:
    """What `FitSummary.source_records` holds, for a model that has just been fitted on `data`.

    The positions of `held_out` must be those in `data`. `kept_rows` are some of its rows.
    """
    used, records = np.flatnonzero(data.w), {}
    groups = np.arange(len(data)) if data.groups is None else pd.factorize(data.groups)[0]
    if hasattr(model, "classes_"):
        members = pd.Series(groups[used]).groupby(data.y[used]).nunique()
        records["classes"] = members.reindex(model.classes_, fill_value=0).to_numpy(np.int64)
    if data.groups is None:
        return records
    if held_out is not None:
        shown = np.hstack([model._held_out_["predictions"], model._held_out_["targets"]])
        every = np.hstack([held_out.predictions, held_out.Y])
        records["held_out"] = _labels_of(shown, every, groups[held_out.positions])
    if isinstance(kept_rows, np.ndarray) and kept_rows.shape[1:] == data.X.shape[1:]:
        records["kept"] = _labels_of(kept_rows, np.asarray(data.X[used]), groups[used])
    return {name: labels for name, labels in records.items() if labels.min() >= 0}


def _labels_of(rows: Array, table: Array, labels: Array) -> Array:
    """The label of each of these rows of the table, or -1. Equal rows are matched in turn."""

    def keys(values: Array) -> pd.MultiIndex:
        hashes = pd.Series(hash_rows(values.astype(np.float32) + 0.0, 0))
        return pd.MultiIndex.from_arrays([hashes, hashes.groupby(hashes).cumcount()])

    with np.errstate(over="ignore"):
        return np.append(labels, -1)[keys(table).get_indexer(keys(rows))].astype(np.int64)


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
        """Of `FitSummary.held_out`. Without their groups, any rows could be of the largest ones."""
        if (groups := self.fit.source_records.get("held_out")) is not None:
            return Sources(groups)
        return Sources(np.arange(len(self.fit.held_out["weights"])), self.kept.fewest_rows)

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
        sizes = np.bincount(self.kept.labels)
        typical = 1 if self.has_groups or not len(sizes) else np.median(sizes[sizes > 0])
        is_text = np.array([isinstance(label, str) for label in classes.tolist()])
        if not (is_rare := is_text & (counts < FEWEST_SOURCES * typical)).any():
            return classes.copy()
        labels = classes.astype(object)
        labels[is_rare] = [f"(rare class {j + 1})" for j in range(is_rare.sum())]
        return labels
