"""scikit-learn's mixins, with a `score` that takes the y that `fit` takes."""

from typing import Any

import numpy as np
from sklearn import base
from sklearn.metrics import accuracy_score

from eigenfit._backends.torch_inputs import on_host
from eigenfit._estimators.labels import plain_labels


class RegressorMixin(base.RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R², of the predictions for X against y."""
        return super().score(X, on_host(y), on_host(sample_weight))


class ClassifierMixin(base.ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows of X whose predicted class is the one in y."""
        predicted = np.asarray(self.predict(X))
        y = plain_labels(on_host(y))
        if y.dtype.kind == predicted.dtype.kind == "O":  # scikit-learn takes no object but text
            codes = np.unique(np.append(y, predicted), return_inverse=True)[1]
            y, predicted = np.split(codes, [y.size])
        return float(accuracy_score(y, predicted, sample_weight=on_host(sample_weight)))
