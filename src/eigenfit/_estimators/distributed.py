"""Fitting a spectral model on a Dask cluster. Importing this needs ``distributed``."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier

from eigenfit._backends import get_backend
from eigenfit._common import Array
from eigenfit._data.cluster import Cluster, Partitions
from eigenfit._data.dask_input import join_rows, loaded
from eigenfit._estimators import inputs
from eigenfit._estimators.batches import batch_rows, is_collectable

if TYPE_CHECKING:
    from eigenfit._estimators.model import Model


def fit_dask(model: "Model", X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
    model._start_fit()
    inputs.require_target(model, y)
    with loaded(X, y, sample_weight, groups) as (batches, n_rows):
        fit_partitions(model, batches, n_rows)


def fit_partitions(model: "Model", batches: Partitions, n_rows: int) -> None:
    """Fit partitions of (X, y, sample_weight, groups), none of them empty."""
    backend, seed = model._start_fit(), inputs.as_seed(model.random_state)
    X, y, _, groups = first_row(batches)
    # Rows are fetched if the sample would take them all, or if all of them may become centres.
    may_all_be_centers = isinstance(getattr(model, "centers", "auto"), str)
    if is_collectable(n_rows, X.shape[1] + np.size(y)) and (
        may_all_be_centers or n_rows <= model._sample_size()
    ):
        model._fit(*collect(batches))
        return

    model._check_scattered_options()
    _, y, w, _ = model._check_batch(X, y, None, groups, reset=True)
    check = partial(model._check_batch, reset=False)
    checked = batches.map(lambda batch: check(*batch))
    encode = model._encoder(checked.reduce(_class_weights) if is_classifier(model) else [(y, w)])
    rows = checked.map(partial(batch_rows, encode, seed))
    data = Cluster(
        rows,
        partial(get_backend, getattr(model, "device", "cpu"), 1),
        shows_progress=bool(getattr(model, "verbose", False)),
    )
    with backend.running():
        data.survey(model._sample_size(), seed, backend)
        model._fit_scattered(data, groups is not None, backend)


def first_row(batches: Partitions) -> tuple:
    """A batch of one row, which shows the columns, their names and what else was given."""

    def head(batch: tuple) -> list[tuple]:
        return [tuple(None if part is None else getattr(part, "iloc", part)[:1] for part in batch)]

    return batches.only([min(batches.stored)]).reduce(head)[0]


def collect(batches: Partitions) -> list[Any]:
    """X, y, sample_weight and groups on this machine, with the rows in their order."""
    columns = zip(*batches.each(lambda _, batch: batch).values(), strict=True)
    return [None if parts[0] is None else join_rows(list(parts)) for parts in columns]


def _class_weights(batch: tuple) -> list[tuple[Array, Array]]:
    """The batch's labels and their total weights, which stand in for its y and weights."""
    labels, codes = np.unique(batch[1], return_inverse=True)
    return [(labels, np.bincount(codes, batch[2]))]
