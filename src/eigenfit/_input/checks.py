"""Checks of X, weights, groups and cv."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.model_selection import GroupKFold, KFold, check_cv
from sklearn.utils import assert_all_finite, check_array, check_random_state
from sklearn.utils.validation import validate_data

from eigenfit._backends import CpuBackend
from eigenfit._backends.base import blocks
from eigenfit._backends.memory import free_host_memory, require_memory
from eigenfit._backends.torch_inputs import on_host
from eigenfit._common import Array
from eigenfit._data.splits import DEFAULT_FOLDS, Folds
from eigenfit._options import option
from eigenfit.kernels._sparse import as_csr

Pairs = list[tuple[Array, Array]]
_NOT_NUMBERS = "Turn them into numbers, or use AutoRegressor or AutoClassifier."


def check_rows(estimator: BaseEstimator, X: Any, reset: bool, keep_sparse: bool = False) -> Any:
    """X as finite numbers, dense unless a sparse matrix is kept. An array is not copied."""
    if hasattr(X, "select_dtypes"):
        others = X.select_dtypes(exclude=["number", "bool"]).infer_objects()
        for name, column in others.items():
            if np.asarray(column).dtype.kind in "mM" or not _converts(column):
                raise ValueError(f"Column {name!r} holds text or dates. {_NOT_NUMBERS}")
    X = unmasked(on_host(X), "X")
    X = validate_data(estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
    if sparse.issparse(X) and keep_sparse:
        assert_all_finite(X, input_name="X")
        return as_csr(X)
    if sparse.issparse(X):
        remedy = (
            "Use a linear, Tanimoto, RBF or Matérn kernel, which keep it sparse, or reduce its "
            "columns first, as with TruncatedSVD."
        )
        size = X.shape[0] * X.shape[1] * X.dtype.itemsize
        require_memory(size, free_host_memory(), "A dense copy of the sparse X", remedy)
        X = X.toarray()
    if X.dtype.kind in "mM":
        raise ValueError(f"X holds dates or durations, whose unit is not fixed. {_NOT_NUMBERS}")
    if X.dtype.kind not in "biuf":
        X = X.astype(np.float64)
    row_blocks = blocks(len(X) if X.dtype.kind == "f" else 0, 1 + 2**20 // X.shape[1])
    backend = CpuBackend(getattr(estimator, "n_jobs", None) if len(row_blocks) > 4 else 1)
    finite = backend.map(lambda rows: np.isfinite(X[rows]).all(), row_blocks)
    for block, is_finite in zip(row_blocks, finite, strict=True):
        if not is_finite:
            row, column = np.argwhere(~np.isfinite(X[block]))[0] + [block.start, 0]
            names = getattr(estimator, "feature_names_in_", None)
            raise ValueError(
                f"X contains {'NaN' if np.isnan(X[row, column]) else 'infinity'} in column "
                f"{column if names is None else repr(names[column])}, row {row}. Fill in or drop "
                "such values; AutoRegressor and AutoClassifier accept missing ones."
            )
    return X


def unmasked(values: Any, name: str) -> Any:
    """Refuse the missing values that a conversion to numbers would turn into ordinary ones."""
    missing = np.ma.getmask(values) if np.ma.isMaskedArray(values) else None
    dtypes = list(values.dtypes) if hasattr(values, "columns") else [getattr(values, "dtype", None)]
    if name != "X" and any(getattr(dtype, "kind", "") in ("m", "M") for dtype in dtypes):
        missing = np.asarray(values != values) | (False if missing is None else missing)
    if missing is not None and missing.any():
        raise ValueError(
            f"{name} has a missing value (masked or NaT) in row {np.argwhere(missing)[0][0]}. Fill "
            "it in, or drop that row."
        )
    return values


def column_labels(X: Any) -> list | None:
    """A frame's column labels if they are numbers, which scikit-learn does not treat as names."""
    labels = list(getattr(X, "columns", ()))
    return (
        [float(n) for n in labels] if labels and all(isinstance(n, Real) for n in labels) else None
    )


def _converts(column: Any) -> bool:
    try:
        column.dropna().astype(np.float64)
    except (TypeError, ValueError):
        return False
    return True


def check_weights(sample_weight: Any, n_rows: int) -> Array:
    """Weights (n_rows,), which may all be zero."""
    if sample_weight is None:
        return np.ones(n_rows)
    sample_weight = unmasked(on_host(sample_weight), "sample_weight")
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    w = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight", copy=True
    )
    if w.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), like y; got {w.shape}.")
    if (w < 0).any():
        raise ValueError(
            f"sample_weight is negative in row {np.argmax(w < 0)}. Use 0 to leave a row out."
        )
    return w


def check_y_std(y_std: Any, n_rows: int, n_targets: int) -> Array | None:
    """Known errors (n_rows, n_targets), from one number, or one for each row or for each target."""
    if y_std is None:
        return None
    y_std = unmasked(on_host(y_std), "y_std")
    if np.ndim(y_std) == 0:
        y_std = np.full(n_rows, y_std)
    errors = check_array(y_std, ensure_2d=False, dtype=np.float64, input_name="y_std")
    if errors.shape not in ((n_rows,), (n_rows, n_targets)):
        raise ValueError(f"y_std must be a number or have the shape of y; got {errors.shape}.")
    if (errors < 0).any():
        raise ValueError(
            f"y_std is negative in row {np.argwhere(errors < 0)[0][0]}. Give the standard "
            "deviation of each target's error, or 0."
        )
    return np.broadcast_to(errors.reshape(n_rows, -1), (n_rows, n_targets)).copy()


def require_target(estimator: BaseEstimator, y: Any) -> None:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )


def check_groups(groups: Any, n_rows: int) -> Array | None:
    if groups is None:
        return None
    groups = unmasked(on_host(groups), "groups")
    if isinstance(groups, list | tuple) and any(isinstance(label, str) for label in groups):
        # Fixed-width strings would pad every label to the longest.
        groups = np.array(groups, dtype=object)
    groups = np.asarray(groups)
    if groups.shape != (n_rows,):
        raise ValueError(f"groups must have shape ({n_rows},), like y; got {groups.shape}.")
    if groups.dtype.kind == "f" and np.isnan(groups).any():
        raise ValueError("groups contains NaN. Give such rows a group of their own.")
    return np.frompyfunc(str, 1, 1)(groups) if groups.dtype.kind in "OT" else groups


def require_groups(count: int) -> None:
    if count < 2:
        raise ValueError(
            f"{option('groups')} has a single group, so none can be held out. Leave it out."
        )


def as_seed(random_state: Any) -> int:
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def is_count(cv: Any) -> bool:
    return isinstance(cv, Integral)


def make_folds(
    cv: Any, X: Array, y: Array, groups: Array | None, used: Array, classifier: bool
) -> Folds | None:
    """Folds over the rows X[used], numbered from 0.

    A number of folds divides just those rows. A splitter or a list refers to all rows of X.
    """
    if cv is None and groups is None:
        return None
    if cv is None or is_count(cv):
        pairs = _divide(cv, y[used], None if groups is None else groups[used], classifier)
        return Folds.listed(pairs, len(used))
    numbers = np.full(len(X), -1)
    numbers[used] = np.arange(len(used))
    pairs = []
    for train, test in check_cv(cv).split(X, y, groups):
        train, test = (numbers[np.asarray(s)] if len(s) else numbers[:0] for s in (train, test))
        if (test >= 0).any():
            pairs.append((train[train >= 0], test[test >= 0]))
    if not pairs:
        raise ValueError(
            "cv gave no split that holds out a row of positive weight. If it is a generator, "
            "it is used up: pass a list."
        )
    return Folds.listed(pairs, len(used))


def _divide(count: int | None, y: Array, groups: Array | None, classifier: bool) -> Pairs:
    if groups is None:
        # Stratifying needs a member of each class in each fold. If a class is too rare for that,
        # deal the rows to the folds in turn, which raises no warning.
        splitter = check_cv(count, y, classifier=classifier)
        if classifier and np.bincount(y)[np.unique(y)].min() < splitter.get_n_splits():
            order = np.argsort(y, kind="stable")
            fold_of_row = np.empty(len(y), dtype=int)
            fold_of_row[order] = np.arange(len(y)) % splitter.get_n_splits()
            return list(GroupKFold(count).split(y, groups=fold_of_row))
        return list((splitter if classifier else KFold(count)).split(y, y))
    require_groups(n_groups := len(np.unique(groups)))
    return list(GroupKFold(count or min(DEFAULT_FOLDS, n_groups)).split(y, groups=groups))
