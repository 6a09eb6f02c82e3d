"""Checks for signs that rows are not independent draws. Passing them proves nothing."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.base import is_classifier

from eigenfit._backends import CpuBackend
from eigenfit._certify.draws import Draws
from eigenfit._columns import TableEncoder, as_table, column_names, take_rows
from eigenfit._columns.frames import as_one_type, get_columns
from eigenfit._columns.values import infer_reading, read_floats
from eigenfit._common import Array
from eigenfit._estimators.training_set import TrainingSet
from eigenfit._input.batch import Batch
from eigenfit._input.checks import check_groups
from eigenfit._input.targets import Targets
from eigenfit._text import shown

#: A smaller share of repeated rows raises no warning, and is mentioned only in the certificate.
_NOTABLE_REPEATS = 0.1
_MOST_DATES = 1000


def find_draws(estimator: Any, X: Any, y: Any, groups: Any, seed: int) -> Draws:
    """Group the rows into independent draws, and warn of dependence that grouping cannot remove."""
    groups = check_groups(groups, len(y))
    labels = np.arange(len(y))
    copies = _label_copies(X, y, is_classifier(estimator))
    doubts = _date_order(X)
    kind: Any = "rows"
    if groups is not None:
        if (group_codes := pd.factorize(groups, use_na_sentinel=False)[0]).max() < len(y) - 1:
            labels, kind = group_codes, "groups"
        if copies is not None:
            doubts += _copies_across(copies, labels)
    elif copies is not None:
        labels, kind = copies, "copies"
        if (n_repeats := len(y) - copies.max() - 1) > _NOTABLE_REPEATS * len(y):
            doubts.append(
                f"{n_repeats:,} of the {len(y):,} rows are copies or near copies of others. Each "
                "set of them counts once, so the bound does not weigh a row by how often it "
                "occurs. If they are independent draws, give each row a group of its own."
            )
    for message in doubts:
        warnings.warn(message, UserWarning, stacklevel=3)
    return Draws(X, y, labels, kind, seed, tuple(doubts), groups)


def _label_copies(X: Any, y: Any, classes: bool) -> Array | None:
    """A label for each set of copies and near copies, or None if there are none."""
    values = np.asarray(y)
    Y = pd.factorize(values.ravel())[0] if classes else values
    Y = Y.astype(np.float64).reshape(len(values), -1)
    backend = CpuBackend()
    batch = Batch(_as_numbers(X), Y, np.ones(len(Y)))
    targets = Targets(Y.shape[1], False)
    with backend.running():
        return TrainingSet.of_observations(batch, targets, backend, 0, merges=False).groups


def _as_numbers(X: Any) -> Any:
    """Finite rows that are close where those of X are, or at least equal where they are equal."""
    if sparse.issparse(X):
        X = sparse.csr_matrix(X, dtype=np.float64, copy=True)
        X.data[~np.isfinite(X.data)] = 0
        return X
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        X = np.asarray(X).reshape(len(X), -1)
        if np.isfinite(X).all():
            return X
    try:
        # The encoder leaves out identifiers, which would hide copies.
        return TableEncoder().fit_transform(X)
    except (TypeError, ValueError):  # A pipeline may accept any other input.
        cells = as_table(X) if hasattr(X, "columns") else pd.DataFrame({"row": map(repr, X)})
        hashes = pd.util.hash_pandas_object(cells.astype(str), index=False)
        return pd.factorize(hashes)[0][:, None].astype(np.float64)


def _copies_across(copies: Array, labels: Array) -> list[str]:
    n_crossings = np.unique([copies, labels], axis=1).shape[1] - copies.max() - 1
    if n_crossings <= _NOTABLE_REPEATS * (copies.max() + 1):
        return []
    return [
        f"{n_crossings:,} rows are copies or near copies of a row in another group. Unless they "
        "were drawn independently, the bound does not hold: put each in its original's group."
    ]


def _date_order(X: Any) -> list[str]:
    for name, seconds in _dates(X).items():
        timestamps = seconds[np.isfinite(seconds)]
        if len(np.unique(timestamps)) < 2:
            continue
        # In a random order, the correlation has a deviation of about 1 / sqrt(n).
        correlation = abs(stats.spearmanr(np.arange(len(timestamps)), timestamps).statistic)
        if correlation > max(0.5, 4 / np.sqrt(len(timestamps))):
            return [
                f"The rows are in order of {name}, as in a time series. The bound holds only if "
                "they are independent all the same, and says nothing about later dates. If "
                "neighbours depend on each other, use long periods as groups."
            ]
    return []


def _dates(X: Any) -> dict[str, Array]:
    """An evenly spaced sample of each date column in seconds, keyed by its name in messages."""
    try:
        table = as_table(X)
    except (TypeError, ValueError):
        return {}
    if not isinstance(table, pd.DataFrame) and table.dtype.kind in "biuf":
        return {}
    table = take_rows(table, np.arange(0, len(table), 1 + len(table) // _MOST_DATES))
    dates = {}
    names = column_names(table) or [str(j) for j in range(table.shape[1])]
    if isinstance(index := getattr(table, "index", None), pd.DatetimeIndex | pd.PeriodIndex):
        dates["their index of dates"] = np.where(index.isna(), np.nan, index.asi8)
    for name, cells in zip(names, get_columns(table, list(range(len(names)))), strict=True):
        try:
            values = as_one_type(cells)
            if (reading := infer_reading(values, name)[0]).kind == "date":
                dates[shown(name)] = read_floats(values, reading, name)
        except (TypeError, ValueError):  # The estimator may know how to read it.
            continue
    return dates
