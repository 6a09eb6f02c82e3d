"""scikit-learn's mixins, with a `score` that takes tensors and Dask data as `fit` does."""

from typing import Any

from sklearn import base
from sklearn.metrics import accuracy_score, r2_score

from eigenfit._backends.torch_inputs import on_host
from eigenfit._common import is_dask


class RegressorMixin(base.RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R², of the predictions for X against y."""
        return _score(r2_score, self.predict(X), X, y, sample_weight)


class ClassifierMixin(base.ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows of X whose predicted class is the one in y."""
        return _score(accuracy_score, self.predict(X), X, y, sample_weight)


def _score(metric: Any, predictions: Any, X: Any, y: Any, sample_weight: Any) -> float:
    y, sample_weight = on_host(y), on_host(sample_weight)
    if is_dask(X):
        from eigenfit._data.dask_input import fetch_beside

        predictions, y, sample_weight = fetch_beside(predictions, X, y, sample_weight)
    return float(metric(y, predictions, sample_weight=sample_weight))
