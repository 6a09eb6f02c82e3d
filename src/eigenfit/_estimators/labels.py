"""Class labels as least-squares targets."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from eigenfit._common import Array


def check_labels(y: Any) -> Array:
    """The labels as an array (n,) that can be sorted."""
    if hasattr(y, "isna") and np.any(y.isna()):
        raise ValueError("y has missing labels (NaN). Drop those rows.")
    y = column_or_1d(plain_labels(y), warn=True)
    assert_all_finite(y, input_name="y")
    if y.dtype.kind == "O":
        if any(label is None for label in y):
            raise ValueError("y has missing labels. Drop those rows.")
        try:
            np.unique(y)
        except (TypeError, ValueError):
            kinds = ", ".join(sorted({type(label).__name__ for label in y}))
            raise ValueError(
                f"The labels in y cannot be put in order: they are of type {kinds}. Give one "
                "label for each row, all of one type, as with y.astype(str)."
            ) from None
    elif len(y):
        check_classification_targets(y)
    return y


def plain_labels(y: Any) -> Any:
    """Numbers and text in NumPy's own types. Other labels, such as intervals, stay objects."""
    dtype: Any = getattr(y, "dtype", None)
    if hasattr(dtype, "numpy_dtype") and dtype.kind in "biu":  # or pandas would give floats
        return y.to_numpy(dtype.numpy_dtype)
    if getattr(dtype, "kind", None) == "T":  # NumPy's variable-width strings
        return np.array(y.tolist())
    if sparse.issparse(y):
        return y
    y = np.asarray(y)
    if y.dtype.kind == "O" and all(isinstance(label, Real | np.bool_) for label in y.flat):
        return np.array(y.tolist())
    return y


def signed_targets(codes: Array, n_classes: int) -> Array:
    """+1 for a row's own class and -1 for the others. Two classes need only the second column."""
    columns = np.array([1]) if n_classes == 2 else np.arange(n_classes)
    return np.where(codes[:, None] == columns, 1.0, -1.0)


def winning_codes(scores: Array) -> Array:
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def class_factors(class_weight: Any, classes: Array, totals: Array) -> Array:
    """The weight of each class, given each one's total sample weight."""
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {classes[0]}. A classifier needs rows of at least two."
        )
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.mean() / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight must be None, 'balanced' or a dict by class; got {class_weight!r}."
        )
    names = classes.tolist()
    unknown = [name for name in class_weight if name not in names]
    if unknown and any(name not in class_weight for name in names):
        raise ValueError(f"class_weight names {unknown}, but the classes in y are {names}.")
    factors = np.array([class_weight.get(name, 1.0) for name in names], dtype=np.float64)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative; got {class_weight!r}.")
    return factors
