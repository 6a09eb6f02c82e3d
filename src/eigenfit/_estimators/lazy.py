"""Predictions for Dask arrays and data frames, as Dask arrays that compute nothing yet."""

from collections.abc import Callable
from copy import deepcopy
from functools import wraps
from inspect import signature
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from eigenfit._backends.threads import blas_threads
from eigenfit._common import Array, is_dask
from eigenfit._estimators.summary import FitSummary
from eigenfit._uncertainty.conformal import check_coverage, check_quantiles

Method = TypeVar("Method", bound=Callable)


def lazy_on_dask(method: Method) -> Method:
    """Let a method of prediction take Dask data, one partition at a time."""

    @wraps(method)
    def dispatch(self: Any, X: Any, *given: Any, **options: Any) -> Any:
        if not is_dask(X):
            return method(self, X, *given, **options)
        named = list(signature(method).bind(self, X, *given, **options).arguments.items())
        return _lazily(self, method.__name__, X, dict(named[2:]))

    return cast(Method, dispatch)


def _lazily(model: Any, method: str, X: Any, options: dict[str, Any]) -> Any:
    import dask
    import dask.array as da

    from eigenfit._data.dask_input import row_blocks

    check_is_fitted(model)
    if "coverage" in options:
        check_coverage(options["coverage"])  # now, and not on the workers
    for name in ("y_std", "sample_weight"):
        if np.ndim(options.get(name, 0)):
            raise ValueError(f"With a Dask X, {name} must be one number. Predict each part apart.")
    blocks, empty = row_blocks(X, "X"), _no_rows(model, method, options)
    # A later fit must not change these predictions, and Dask supplies the threads.
    frozen = deepcopy(model)
    for part in (frozen, *getattr(frozen, "estimators_", ())):
        if hasattr(part, "n_jobs"):
            part.n_jobs = 1
    shared = dask.delayed(frozen, traverse=False)
    lengths = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(blocks)
    tasks = [dask.delayed(_predict)(shared, method, block, options) for block in blocks]
    return da.concatenate(
        [
            da.from_delayed(task, (length, *empty.shape[1:]), meta=empty)
            for task, length in zip(tasks, lengths, strict=True)
        ]
    )


def _predict(model: Any, method: str, X: Any, options: dict[str, Any]) -> Array:
    if not X.shape[0]:
        return _no_rows(model, method, options)
    with blas_threads(1):
        return getattr(model, method)(X, **options)


def _no_rows(model: Any, method: str, options: dict[str, Any]) -> Array:
    """An empty result, with the method's type and trailing shape."""
    if method == "predict" and is_classifier(model):
        return model.classes_[:0]
    if method == "novelty":
        return np.empty(0)
    if method in ("predict_proba", "predict_set"):
        return np.empty((0, len(model.classes_)), bool if method == "predict_set" else float)
    summary = FitSummary.of(model)
    shape = (0,) if summary.is_single else (0, summary.n_targets)
    if method == "predict_quantiles":
        return np.empty((*shape, len(check_quantiles(options["quantiles"]))))
    return np.empty((*shape, 2) if method == "predict_interval" else shape)
