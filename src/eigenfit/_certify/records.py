"""Finding what a fitted model knows of its training rows, wherever in it one of ours sits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array

from eigenfit._columns import as_table, column_names
from eigenfit._common import Array
from eigenfit._estimators.base import Estimator
from eigenfit._estimators.table_model import TableModel, predictor_of
from eigenfit._input.batch import Batch
from eigenfit._input.fingerprint import Fingerprint, KeySet, row_keys
from eigenfit._state import NotKept

#: Where scikit-learn's searches, ensembles and wrappers keep their fitted estimators.
_WRAPPED = (
    "best_estimator_",
    "regressor_",
    "estimators_",
    "calibrated_classifiers_",
    "estimator_",
    "estimator",
)


class MissingColumn(ValueError):
    """A compressed model may predict without a column that its fingerprint covers."""


@dataclass(frozen=True)
class Record:
    """The training rows and groups that one model knows, and the keys of the rows in question."""

    rows: KeySet
    keys: Array
    groups: KeySet | None = None
    is_complete: bool = True
    is_ours: bool = True


def records_of(model: Any, X: Any, y: Array) -> Iterator[Record]:
    if isinstance(model, FrozenEstimator):
        yield from records_of(model.estimator, X, y)
    elif isinstance(model, Pipeline):
        yield from records_of(model[-1], transformed(model.steps[:-1], X), y)
    elif isinstance(model, Estimator) or hasattr(model, "support_vectors_"):
        yield from _direct_records(model, X, y)
    elif (subsets := getattr(model, "estimators_features_", None)) is not None:  # bagging
        matrix = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
        for part, columns in zip(model.estimators_, subsets, strict=True):
            yield from records_of(part, matrix[:, columns], y)
    else:
        for part in _wrapped_models(model):
            yield from records_of(part, X, y)


def fingerprint_for(model: Any, batch: Batch) -> Fingerprint | None:
    """Of raw rows, as a model reads them. None if it has no encoder and they are not numbers."""
    encoder = _encoder_of(model)
    try:
        X = _readable(model, batch.X, encoder)
    except (TypeError, ValueError):
        return None
    fingerprint = Fingerprint.of(Batch(X, batch.y, batch.w, batch.groups), encoder)
    return fingerprint and fingerprint.finished()


def transformed(steps: list[tuple[str, Any]], X: Any) -> Any:
    # Step by step, since a pipeline that ends in a stateless step may look unfitted.
    for _, step in steps:
        X = step.transform(X) if hasattr(step, "transform") else X
    return X


def _direct_records(model: Any, X: Any, y: Array) -> Iterator[Record]:
    fingerprint, encoder = getattr(model, "_fingerprint_", None), _encoder_of(model)
    if fingerprint and fingerprint.n_read_columns in (None, encoder and len(encoder.kinds)):
        encoder = None if fingerprint.n_read_columns is None else encoder
        keys = row_keys(_readable(model, X, encoder), y, encoder)
        yield Record(fingerprint.rows, keys, fingerprint.groups)
    elif isinstance(fingerprint, NotKept):
        yield from fingerprint.records(model, X, y)
    elif stages := getattr(model, "estimators_", None):
        for stage in stages:
            yield from records_of(stage, X, y)
    elif _can_compare(kept := getattr(model, "centers_", getattr(model, "support_vectors_", None))):
        is_ours = isinstance(model, Estimator)
        n_rows = _count_training_rows(model) if is_ours else np.inf
        yield replace(kept_rows(kept, _readable(model, X, None), y, n_rows), is_ours=is_ours)
    elif isinstance(model, Estimator):
        yield kept_rows(np.empty((0, 1)), np.zeros((len(y), 1)), y, np.inf)


def _can_compare(kept: Any) -> bool:
    return kept is not None and 0 not in kept.shape


def kept_rows(kept: Any, X: Any, y: Array, n_training_rows: float) -> Record:
    """For a model without a fingerprint, by the rows that it holds for its predictions."""
    rows = KeySet(row_keys(kept, None), ignores_targets=True).finished()
    return Record(rows, row_keys(X, y), is_complete=kept.shape[0] >= n_training_rows)


def _count_training_rows(model: Any) -> float:
    if not isinstance(model.centers, str):  # Given centres need not be training rows.
        return np.inf
    return max(model.spectrum_.n_samples, np.max(model.path_["n_samples"]))


def _encoder_of(model: Any) -> Any:
    """A mean of stages reads rows as its last stage does."""
    if isinstance(model, Estimator) and not isinstance(model, TableModel):
        model = getattr(model, "estimators_", [model])[-1]
    return predictor_of(model).encoder if isinstance(model, TableModel) else None


def _readable(model: Any, X: Any, encoder: Any) -> Any:
    """A table for the encoder or, without one, the model's columns as a matrix."""
    X = as_table(X)
    if encoder is not None:
        return X
    names, given = list(getattr(model, "feature_names_in_", ())), column_names(X)
    if names and given:
        if lacking := [name for name in names if name not in given]:
            raise MissingColumn(
                f"X lacks the column {lacking[0]!r}, without which the model's training rows "
                "cannot be recognised. Give all columns of the fit."
            )
        X = X.set_axis(given, axis=1)[names]
    if frame := getattr(model, "_frame_", None):
        X = frame(X)
    return check_array(
        X, accept_sparse="csr", dtype=[np.float64, np.float32], ensure_all_finite=False
    )


def _wrapped_models(wrapper: Any) -> Iterator[Any]:
    """The fitted parts of another library's estimator that take the same columns as it does."""
    fields = getattr(wrapper, "__dict__", {})
    wrapped: Any = next((fields[name] for name in _WRAPPED if name in fields), [])
    for part in wrapped if isinstance(wrapped, list) else [wrapped]:
        width = getattr(part, "n_features_in_", None)
        is_unfitted = not getattr(part, "__sklearn_is_fitted__", lambda: True)()
        if not is_unfitted and width in (None, getattr(wrapper, "n_features_in_", width)):
            yield part
