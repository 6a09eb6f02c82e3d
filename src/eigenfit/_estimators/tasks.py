"""Regression and classification: how y is checked, and what is made of the fitted scores."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, check_array

from eigenfit._backends.torch_inputs import on_host
from eigenfit._common import Array, is_dask
from eigenfit._estimators.base import Estimator
from eigenfit._estimators.lazy import lazy_on_dask
from eigenfit._estimators.summary import FitSummary
from eigenfit._estimators.training_set import Observations
from eigenfit._input.targets import check_labels, plain_labels, signed_targets, winning_codes
from eigenfit._state import Each, Shape, Sizes, require
from eigenfit._uncertainty.conformal import Calibrator, check_coverage
from eigenfit._uncertainty.probabilities import fit_slopes, probabilities
from eigenfit._uncertainty.sets import calibrate_sets, class_sets


class Regression(RegressorMixin, Estimator):
    """Numeric targets in, predictions and intervals out."""

    @lazy_on_dask
    def predict(self, X: ArrayLike) -> Array:
        """Predict the targets.

        Parameters
        ----------
        X : array-like of shape (n, d), or (n, m) for a precomputed kernel

        Returns
        -------
        ndarray of shape (n,) or (n, k)
        """
        return self._squeezed(self._scores(X))

    @lazy_on_dask
    def predict_interval(self, X: ArrayLike, *, coverage: float = 0.9) -> Array:
        """Intervals that hold about the share `coverage` of new targets.

        The width is a quantile of the fit's own held-out residuals, and grows beyond the training
        rows. Coverage is approximate, and an average over rows like the training rows: it is no
        guarantee for any one row.

        Parameters
        ----------
        X : array-like of shape (n, d)
        coverage : float, default=0.9

        Returns
        -------
        ndarray of shape (n, 2) or (n, k, 2)
            Lower and upper ends. They are infinite if the fit had fewer than
            ``coverage / (1 - coverage)`` held-out rows.
        """
        return self._squeezed(self._predict_with_interval(X, coverage)[1])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R², of the predictions for X against y."""
        predicted, y, w = _in_memory(self.predict(X), X, y, sample_weight)
        return float(r2_score(y, predicted, sample_weight=w))

    def _predict_with_interval(self, X: Any, coverage: float) -> tuple[Array, Array]:
        predicted = self._scores(X)
        return predicted, self._calibrator_.interval(predicted, coverage)

    def _check_y(self, y: Any) -> Array:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")

    def _calibrate(self, held_out: Observations) -> None:
        residuals = held_out.Y - held_out.predictions
        n, degrees = held_out.n_independent, held_out.dependence.degrees
        self._calibrator_ = Calibrator.of_sizes(residuals, held_out.w, n, degrees=degrees)
        self._held_out_ = held_out.for_display()

    def _summary(self) -> FitSummary:
        return replace(super()._summary(), predict_with_interval=self._predict_with_interval)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Classification(ClassifierMixin, Estimator):
    """Labels in as ±1 targets, classes and probabilities out."""

    classes_: Annotated[Any, Shape(None), Each(Hashable)]

    def _check_state(self, sizes: Sizes) -> None:
        n_classes = len(self.classes_)
        require(n_classes == 2 if self._one_target_ else n_classes == sizes["k"] > 2, "classes_")

    @lazy_on_dask
    def decision_function(self, X: ArrayLike) -> Array:
        """The fitted scores, which aim at +1 for a row's class and at -1 for the others.

        Parameters
        ----------
        X : array-like of shape (n, d), or (n, m) for a precomputed kernel

        Returns
        -------
        ndarray of shape (n, n_classes), or (n,) for two classes
            With two classes, a positive score means ``classes_[1]``.
        """
        return self._squeezed(self._scores(X))

    @lazy_on_dask
    def predict(self, X: ArrayLike) -> Array:
        """The class of highest score, of shape (n,), for X of shape (n, d)."""
        codes = winning_codes(self._scores(X))
        return self.classes_[codes]

    @lazy_on_dask
    def predict_proba(self, X: ArrayLike) -> Array:
        """Probabilities of shape (n, n_classes), calibrated on held-out scores."""
        return self._probabilities(self._scores(X))

    @lazy_on_dask
    def predict_set(self, X: ArrayLike, *, coverage: float = 0.9) -> Array:
        """For each row, a set of classes that holds the true one in about the share `coverage`.

        A class is in the set if its probability reaches a threshold, which the fit's own held-out
        predictions set. That gives the smallest sets. Where the likeliest class alone is right more
        often than `coverage`, the most doubtful rows get an empty set. Coverage is approximate, and
        an average over rows like the training rows.

        Parameters
        ----------
        X : array-like of shape (n, d)
        coverage : float, default=0.9

        Returns
        -------
        ndarray of bool, of shape (n, n_classes)
            In the order of `classes_`.
        """
        check_coverage(coverage)
        return self._sets(self.predict_proba(X), coverage)

    def _sets(self, shares: Array, coverage: float) -> Array:
        return class_sets(shares, self._set_calibrator(), coverage)

    def _set_calibrator(self) -> Calibrator:
        held_out = self._held_out_
        shares = self._probabilities(held_out["predictions"])
        truth = winning_codes(held_out["targets"])
        return calibrate_sets(shares[np.arange(len(truth)), truth], held_out["weights"])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows of X whose predicted class is the one in y."""
        predicted, y, w = _in_memory(self.predict(X), X, y, sample_weight)
        y = plain_labels(y)
        if y.dtype.kind == predicted.dtype.kind == "O":  # scikit-learn takes no object but text
            codes = np.unique(np.append(y, predicted), return_inverse=True)[1]
            y, predicted = np.split(codes, [y.size])
        return float(accuracy_score(y, predicted, sample_weight=w))

    def _probabilities(self, scores: Array) -> Array:
        return probabilities(scores, self._slopes_)

    def _check_y(self, y: Any) -> Array:
        return check_labels(y)

    def _calibrate(self, held_out: Observations) -> None:
        Y = signed_targets(winning_codes(held_out.Y), len(self.classes_))
        self._slopes_ = fit_slopes(held_out.predictions, Y, held_out.w, held_out.n_independent)
        self._held_out_ = held_out.for_display()

    def _summary(self) -> FitSummary:
        shares = {"probabilities": self._probabilities(self._held_out_["predictions"])}
        fit = replace(super()._summary(), classes=self.classes_, class_sets=self._sets)
        return replace(fit, held_out=shares | self._held_out_)


def _in_memory(predicted: Any, X: Any, y: Any, sample_weight: Any) -> list[Any]:
    """The predictions for X, y and sample_weight, fetched from any device or cluster."""
    y, sample_weight = on_host(y), on_host(sample_weight)
    if not is_dask(X):
        return [np.asarray(predicted), y, sample_weight]
    from eigenfit._data.dask_input import fetch_beside

    return fetch_beside(predicted, X, y, sample_weight)
