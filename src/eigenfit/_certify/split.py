"""The split, the preprocessing and the fit that the two margin bounds share."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline

from eigenfit._certify.batches import checked_outputs
from eigenfit._certify.classifiers import as_classifier
from eigenfit._certify.fitting import require_two_classes
from eigenfit._certify.records import transformed
from eigenfit._certify.space import Space, check_family, check_size
from eigenfit._common import Array
from eigenfit._input.checks import check_rows
from eigenfit._input.targets import check_labels

SET_ASIDE_SHARE = 0.1
FEWEST_ROWS = 20


class CertifiedSplit:
    """Sets rows aside, and learns the preprocessing and the kernel from them alone.

    Attributes
    ----------
    X_aside, signs_aside : ndarray
        The rows that are set aside, preprocessed, and their labels as -1 and 1.
    X, signs : ndarray
        The same for the certified rows.
    kernel : Kernel
        Its length scale may still be automatic.
    """

    def __init__(self, estimator: Any, X: Any, y: Any, method: str, seed: int) -> None:
        self.estimator = final_step = estimator
        pipelines = []
        while isinstance(final_step, Pipeline):
            pipelines.append(final_step)
            final_step = final_step[-1]
        self.classifier = as_classifier(final_step, method)
        y = check_labels(y)
        # Which class is +1 may depend on the rows, since both bounds treat f and -f alike.
        classes = np.unique(y)
        if len(classes) != 2:
            raise ValueError(
                f"method={method!r} holds for binary classification, with two classes, and y has "
                f"{len(classes)}. Use method='holdout'."
            )
        if len(y) < FEWEST_ROWS:
            raise ValueError(
                f"method={method!r} needs at least {FEWEST_ROWS} independent rows; got {len(y)}."
            )

        rows, aside, self._y, y_aside = train_test_split(
            X, y, test_size=SET_ASIDE_SHARE, random_state=seed
        )
        require_two_classes(self._y, y)
        self._raw_rows = rows
        for pipeline in pipelines:
            if len(pipeline) > 1:
                preprocessing = pipeline[:-1].fit(aside, y_aside)
                pipeline.steps[:-1] = preprocessing.steps  # a pipeline with a cache fits clones
                rows, aside = (
                    transformed(preprocessing.steps, rows),
                    transformed(preprocessing.steps, aside),
                )
        self._rows, self._aside = rows, aside
        self.X, self.X_aside = _numbers(rows), _numbers(aside)
        self.signs = np.where(self._y == classes[1], 1.0, -1.0)
        self.signs_aside = np.where(y_aside == classes[1], 1.0, -1.0)
        self.kernel = self.classifier.kernel(self.X_aside, self.signs_aside)
        check_family(self.kernel)
        check_size(self.kernel, self.X)

    def fit(self, space: Space) -> Array:
        """Fit within the space, and return the margins ``y f(x)`` of the certified rows.

        They come from the very estimator that the user gets, so a bound on them covers it however
        it was solved and whichever rows it merged.
        """
        self.classifier.confine(space)
        self.classifier.estimator.fit(self._rows, self._y)
        scores = checked_outputs(
            self.estimator, self._raw_rows, "decision_function", may_be_random=False
        )
        return self.signs * scores

    def scores_aside(self) -> Array:
        """The fitted function at the rows that are set aside."""
        return self.classifier.estimator.decision_function(self._aside)

    @property
    def rows_used(self) -> str:
        return f"{len(self.X):,} training rows, with {len(self.X_aside):,} others set aside"

    @property
    def assumptions(self) -> tuple[str, ...]:
        unproved = () if self.kernel._definite else ("the kernel is positive semidefinite",)
        return ("there are only these two classes", *unproved)


def _numbers(rows: Any) -> Array:
    return np.asarray(check_rows(BaseEstimator(), rows, reset=True), dtype=np.float64)
