"""Classification of raw tables."""

from dataclasses import replace
from typing import Any

import numpy as np

from eigenfit._auto.model import AutoModel
from eigenfit._auto.scalings import Classes, Scaling
from eigenfit._common import Array
from eigenfit._estimators.calibration import Slopes
from eigenfit._estimators.quality import class_scores, usual_positive
from eigenfit._estimators.summary import FitSummary
from eigenfit._estimators.tasks import Classification
from eigenfit._estimators.training_set import Observations
from eigenfit._input.batch import Batch
from eigenfit._input.census import Census
from eigenfit._input.targets import Targets, winning_codes
from eigenfit._state import Sizes, require


class AutoClassifier(Classification, AutoModel):
    """Classification of a raw table, by a blend of Gaussian processes.

    It takes the parameters of `AutoRegressor` and has its attributes.

    Parameters
    ----------
    class_weight : dict or "balanced", default=None
        Multiplies the rows' weights by class. The probabilities follow the weighted classes.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    validation_error_ : float
        The weighted error rate on held-out rows that did not shape the kernels.
    validation_scores_ : dict
        "error_rate", "log_loss" and "auc" on those rows. Beyond two classes, the AUC is the mean of
        each class's against the rest. It is NaN if the rows are all of one class.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from eigenfit import AutoClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> AutoClassifier().fit(X, y).predict_proba(X[:5]).shape
    (5, 3)
    """

    _slopes_: Slopes
    _positive_: int | None = None  # the position of the class of interest

    def __init__(
        self,
        estimator: Any = None,
        *,
        effort: str = "default",
        text: Any = None,
        cv: Any = None,
        class_weight: Any = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            estimator,
            effort=effort,
            text=text,
            cv=cv,
            device=device,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.class_weight = class_weight

    def _check_state(self, sizes: Sizes) -> None:
        metrics = {"error_rate", "log_loss", "auc"}
        require(metrics <= set(self._validation_scores_), "_validation_scores_")
        require(self._positive_ in (None, *range(len(self.classes_))), "_positive_")
        # NumPy checks the remaining shapes as it predicts for a row of missing values.
        with np.errstate(all="ignore"):
            shares = self.predict_proba(np.full((1, self.n_features_in_), None))
        require(shares.shape == (1, len(self.classes_)), "_members_")

    def _encode(self, raw: Batch, targets: Targets) -> Batch:
        if (label := raw.provenance.positive) is None:
            self._positive_ = usual_positive(self.classes_, targets.encode(raw.y, raw.w)[1])
        else:
            self._positive_ = self.classes_.tolist().index(label)
        return super()._encode(raw, targets)

    def _outputs(self, scores: Array) -> Array:
        return self._probabilities(scores)

    def _scalings(self, Y: Array, w: Array, census: Census) -> list[Scaling]:
        return [Classes(Y, w)]

    def _validate(self, held_out: Observations, Z: Array, is_validation: Array) -> None:
        self._calibrate(held_out := held_out[is_validation])
        truth, w = winning_codes(held_out.Y), held_out.w
        self._baseline_error_ = float(1 - np.bincount(truth, w).max() / w.sum())

    def _score_held_out(
        self, predictions: Array, targets: Array, weights: Array
    ) -> dict[str, float]:
        return class_scores(self._probabilities(predictions), predictions, targets, weights)

    def _summary(self) -> FitSummary:
        return replace(super()._summary(), positive=self._positive_)
