"""Checks that refuse, before any work, what a method cannot certify."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit
from sklearn.utils import check_consistent_length

from eigenfit._certify.fitting import GROUP_SPLITTERS
from eigenfit._common import check_choice, is_dask
from eigenfit._input.checks import is_count
from eigenfit._options import option
from eigenfit._text import shown

TEST_SIZE = 0.3
MARGIN_METHODS = ("pac_bayes", "entropy")


def check_method(method: str, prefit: bool, test_size: Any) -> None:
    check_choice("method", method, ["holdout", "progressive", *MARGIN_METHODS])
    is_number = isinstance(test_size, Real) and not isinstance(test_size, bool)
    if not (is_number and (0 < test_size < 1 or (is_count(test_size) and test_size >= 1))):
        raise ValueError(
            f"{option('test_size')} must be a share between 0 and 1, or a count; got {test_size!r}."
        )
    if prefit and method != "holdout":
        raise ValueError(
            f"{option('method', method)} makes its own fits. For a model that is fitted already, "
            f"use {option('method', 'holdout')}."
        )
    if test_size != TEST_SIZE and (prefit or method != "holdout"):
        cause = (
            "A fitted model is tested on all rows"
            if prefit
            else f"{option('method', method)} has none"
        )
        raise ValueError(
            f"{option('test_size')} is the size of a hold-out. {cause}, so leave it out."
        )


def checked_metric(estimator: Any, metric: str, method: str, y: Any, y_range: Any) -> str:
    """The metric that will be bounded."""
    check_choice("metric", metric, ["auto", "class_error", "brier"])
    if is_regressor(estimator):
        if metric != "auto":
            raise ValueError(
                f"{option('metric', metric)} is for classifiers. Leave it out for regression."
            )
        return metric
    if not is_classifier(estimator):
        raise ValueError(f"certify needs a classifier or a regressor; got {estimator!r}.")
    if y_range is not None:
        raise ValueError("y_range is for regression. A classifier's risk is its error rate.")
    if metric == "auto" and method == "progressive":
        metric = "brier"
    if metric == "class_error" and method == "progressive":
        raise ValueError(
            f"A mean of stages can err more often than they do, so {option('method', method)} "
            f"bounds only {option('metric', 'brier')}. For {option('metric', metric)} use "
            f"{option('method', 'holdout')}."
        )
    if metric != "auto" and method in MARGIN_METHODS:
        raise ValueError(
            f"method={method!r} bounds only the error rate. For metric={metric!r} use "
            "method='holdout'."
        )
    if metric != "auto" and np.asarray(y).size > len(y):
        raise ValueError(f"metric={metric!r} needs one label for each row. Certify each alone.")
    if metric == "brier" and not hasattr(estimator, "predict_proba"):
        raise ValueError(
            f"The Brier score needs predict_proba, which this {type(estimator).__name__} lacks. "
            "Wrap it in CalibratedClassifierCV, or bound its error rate by method='holdout'."
        )
    return metric


def check_data(X: Any, y: Any) -> None:
    if is_dask(X) or is_dask(y):
        raise ValueError("certify splits rows in memory. Pass X.compute() and y.compute().")
    check_consistent_length(X, y)
    if not len(y):
        raise ValueError("certify needs rows, and X has none.")
    if (missing := pd.isna(np.asarray(y))).any():
        raise ValueError(f"y is missing in row {np.argwhere(missing)[0, 0]}. Drop such rows.")


def check_known_labels(fitted: Any, y: Any) -> None:
    """Refuse labels of another type, which would all count as errors and give a vacuous bound."""
    labels, classes = np.asarray(y), getattr(fitted, "classes_", None)
    one_label = isinstance(classes, np.ndarray) and labels.size == len(labels)
    if one_label and not any((labels == label).any() for label in fitted.classes_):
        raise ValueError(
            f"No label in y is one of the model's classes: found {shown(str(labels.flat[0]))}, "
            f"expected such as {shown(str(fitted.classes_[0]))}. Give them the type that they had."
        )


def check_splitters(estimator: Any, method: str, prefit: bool, grouped: bool) -> None:
    for name, cv in estimator.get_params().items():
        if name.split("__")[-1] != "cv" or isinstance(cv, str):
            continue
        dependent = f"{name}={type(cv).__name__} says that rows depend on each other"
        if isinstance(cv, TimeSeriesSplit):
            raise ValueError(
                f"{dependent}, and every certificate assumes independent draws. None covers a "
                "forecast. For a bound on other periods like these, use them as groups, with "
                "cv=None."
            )
        if isinstance(cv, GROUP_SPLITTERS) and (method in MARGIN_METHODS or not grouped):
            advice = ", and leave cv=None" if method in MARGIN_METHODS else ""
            raise ValueError(f"{dependent}. Pass the independent groups to certify{advice}.")
        if not prefit and (isinstance(cv, PredefinedSplit) or hasattr(cv, "__iter__")):
            raise ValueError(
                f"{name} lists rows by position, but certify makes its own random split. If the "
                "rows are independent, give cv as a number of folds."
            )
