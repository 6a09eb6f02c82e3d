"""Fitting any estimator on some of the draws."""

from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import (
    GroupKFold,
    GroupShuffleSplit,
    LeaveOneGroupOut,
    LeavePGroupsOut,
    StratifiedGroupKFold,
)
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import get_routing_for_object

from eigenfit._certify.draws import Draws
from eigenfit._common import Array
from eigenfit._estimators.base import Estimator

GROUP_SPLITTERS = (
    GroupKFold,
    GroupShuffleSplit,
    LeaveOneGroupOut,
    LeavePGroupsOut,
    StratifiedGroupKFold,
)


def fit_clone(estimator: Any, draws: Draws, rows: Array) -> Any:
    X, y = draws.take(rows)
    if is_classifier(estimator):
        require_two_classes(y, draws.y)
    estimator = clone(estimator)
    if get_tags(estimator).input_tags.pairwise:
        estimator = _on_columns(estimator, draws.X, rows)
    name = _groups_argument(estimator, draws.kind == "groups" and np.ptp(draws.labels[rows]) > 0)
    groups = draws.labels if draws.groups is None else draws.groups
    estimator.fit(X, y, **({name: groups[rows]} if name else {}))
    return estimator


def require_two_classes(y_fit: Any, y: Any) -> None:
    """Raise if the split left one class. The estimator's error would wrongly blame y."""
    fitted, given = np.asarray(y_fit), np.asarray(y)
    if (fitted == fitted[0]).all() and (given != fitted[0]).any():
        raise ValueError(
            f"The random split left only the class {fitted[0]} to fit on. It cannot be "
            "stratified without voiding the bound, so more rows of the other classes are needed."
        )


def _groups_argument(estimator: Any, grouped: bool) -> str | None:
    """The name of `fit`'s argument for groups, if it needs them or would tune better with them."""
    if isinstance(estimator, Pipeline):
        if get_config()["enable_metadata_routing"]:
            takes = get_routing_for_object(estimator).consumes("fit", ["groups"])
            return "groups" if takes else None
        step, last = estimator.steps[-1]
        return (inner := _groups_argument(last, grouped)) and f"{step}__{inner}"
    if isinstance(cv := getattr(estimator, "cv", None), GROUP_SPLITTERS):
        return "groups"
    # A criterion such as "gcv" refuses groups, and a number of folds may exceed theirs.
    options = getattr(estimator, "estimator", None) or estimator
    accepts_groups = cv is None and getattr(options, "selection", "auto") in ("auto", "cv")
    return "groups" if grouped and accepts_groups and isinstance(estimator, Estimator) else None


def _on_columns(estimator: Any, K: Any, columns: Array) -> Pipeline:
    """A model of precomputed values that still takes one column for every given row."""
    n_rows, n_columns = np.shape(K)
    if n_rows != n_columns:
        raise ValueError(f"A precomputed matrix must be square; got shape {np.shape(K)}.")
    select = ColumnTransformer([("fitted", "passthrough", columns)], sparse_threshold=1.0)
    return Pipeline([("columns", select), ("model", estimator)])
