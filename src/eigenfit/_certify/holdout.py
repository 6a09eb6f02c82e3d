"""A bound from rows that the fit never sees."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, get_tags

from eigenfit._certify.certificate import Certificate, rounded_up, worded_certificate
from eigenfit._common import Array
from eigenfit.theory._holdout import clopper_pearson, mean_loss_bound

HELD_OUT_SHARE = 0.3


def certify_holdout(
    estimator: Any, X: Any, y: Any, delta: float, y_range: Any, seed: int
) -> Certificate:
    width = None if is_classifier(estimator) else _checked_width(y, y_range)
    if len(y) < 2:
        raise ValueError("method='holdout' needs at least 2 rows: one to fit and one to test.")
    # Not stratified: the number of errors is binomial only if the split ignores the labels.
    X_fit, X_test, y_fit, y_test, fitted_rows, _ = train_test_split(
        X, y, np.arange(len(y)), test_size=HELD_OUT_SHARE, random_state=seed
    )
    if width is None:
        require_two_classes(y_fit, y)
    if get_tags(estimator).input_tags.pairwise:
        estimator = _on_columns(estimator, X, fitted_rows)
    estimator.fit(X_fit, y_fit)
    n = len(y_test)
    truth = np.asarray(y_test).reshape(n, -1)
    predicted = np.asarray(estimator.predict(X_test)).reshape(truth.shape)
    rows = f"{n:,} held-out rows, after a fit on the other {len(y_fit):,}"

    if width is None:
        n_errors = int((predicted != truth).any(axis=1).sum())
        evidence = f"It is the Clopper-Pearson limit for errors in {n_errors:,} of {rows}."
        bound = clopper_pearson(n_errors, n, delta)
        return worded_certificate(estimator, bound, delta, "holdout", evidence)
    # fmin gives a prediction of NaN the worst loss.
    losses = (np.fmin(np.abs(predicted - truth.astype(float)) / width, 1) ** 2).mean(axis=1)
    bound = mean_loss_bound(losses, delta)
    evidence = (
        f"The loss is the squared error as a share of {width:g}², capped at 1; so predictions "
        f"clipped to y_range have an RMSE of at most {rounded_up(width * np.sqrt(bound))}. The "
        f"mean loss was {losses.mean():.3g} on {rows}."
    )
    assumption = f"y is known beforehand to lie between {y_range[0]:g} and {y_range[1]:g}"
    return worded_certificate(
        estimator, bound, delta, "holdout", evidence, (assumption,), risk="mean clipped loss"
    )


def require_two_classes(y_fit: Any, y: Any) -> None:
    """Say so if the split is to blame, since the estimator's own error would blame y."""
    fitted, given = np.asarray(y_fit), np.asarray(y)
    if (fitted == fitted[0]).all() and (given != fitted[0]).any():
        raise ValueError(
            f"The random split left only the class {fitted[0]} to fit on. It cannot be "
            "stratified without voiding the bound, so more rows of the other classes are needed."
        )


def _checked_width(y: Any, y_range: Any) -> float:
    if y_range is None:
        raise ValueError(
            "No bound holds for an unbounded loss. For regression pass y_range=(low, high): "
            "limits on y that are known without looking at the data."
        )
    limits = np.asarray(y_range)
    valid = limits.shape == (2,) and limits.dtype.kind in "iuf" and np.isfinite(limits).all()
    if not (valid and limits[0] < limits[1]):
        raise ValueError(f"y_range must be two finite numbers, low then high; got {y_range!r}.")
    low, high = limits.astype(float)
    y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    if y.min() < low or y.max() > high:
        raise ValueError(
            f"y runs from {y.min():g} to {y.max():g}, outside y_range=({low:g}, {high:g}). Give "
            "limits that hold for every possible row."
        )
    return float(high - low)


def _on_columns(estimator: Any, K: Any, columns: Array) -> Pipeline:
    """A model of precomputed values that still takes one column for every given row."""
    n_rows, n_columns = np.shape(K)
    if n_rows != n_columns:
        raise ValueError(f"A precomputed matrix must be square; got shape {np.shape(K)}.")
    select = ColumnTransformer([("fitted", "passthrough", columns)], sparse_threshold=1.0)
    return Pipeline([("columns", select), ("model", estimator)])
