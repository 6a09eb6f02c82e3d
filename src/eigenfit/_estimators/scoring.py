"""scikit-learn's mixins, with a `score` that takes the X and y that `fit` takes."""

from typing import Any

import numpy as np
from sklearn import base
from sklearn.metrics import accuracy_score, r2_score

from eigenfit._backends.torch_inputs import on_host
from eigenfit._common import is_dask
from eigenfit._estimators.labels import plain_labels


class RegressorMixin(base.RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R², of the predictions for X against y."""
        predicted, y, w = _in_memory(self.predict(X), X, y, sample_weight)
        return float(r2_score(y, predicted, sample_weight=w))


class ClassifierMixin(base.ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows of X whose predicted class is the one in y."""
        predicted, y, w = _in_memory(self.predict(X), X, y, sample_weight)
        y = plain_labels(y)
        if y.dtype.kind == predicted.dtype.kind == "O":  # scikit-learn takes no object but text
            codes = np.unique(np.append(y, predicted), return_inverse=True)[1]
            y, predicted = np.split(codes, [y.size])
        return float(accuracy_score(y, predicted, sample_weight=w))


def _in_memory(predicted: Any, X: Any, y: Any, sample_weight: Any) -> list[Any]:
    """The predictions for X, y and sample_weight, fetched from any device or cluster."""
    y, sample_weight = on_host(y), on_host(sample_weight)
    if not is_dask(X):
        return [np.asarray(predicted), y, sample_weight]
    from eigenfit._data.dask_input import fetch_beside

    return fetch_beside(predicted, X, y, sample_weight)
