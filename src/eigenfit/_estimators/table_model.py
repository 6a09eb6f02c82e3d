"""Estimators that hold a predictor of a raw table, whatever its function is."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from eigenfit._backends import get_backend
from eigenfit._columns import as_table
from eigenfit._columns.column import CODINGS
from eigenfit._common import Array
from eigenfit._estimators.base import Estimator
from eigenfit._estimators.lazy import lazy_on_dask
from eigenfit._estimators.noisy_regression import NoisyRegression
from eigenfit._estimators.predictor import Hardware, Predictor
from eigenfit._estimators.summary import FitSummary
from eigenfit._estimators.tasks import Classification
from eigenfit._explain.shapley import Explanation
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._input import checks
from eigenfit._state import Floats, Size, Sizes, Stored, Where, require
from eigenfit._uncertainty.conformal import check_quantiles
from eigenfit._uncertainty.probabilities import ClassCalibration
from eigenfit._uncertainty.row_variances import NewRows


def _is_effect(effect: dict[str, Any], sizes: Sizes) -> bool:
    return (
        effect["kind"] in CODINGS
        and isinstance(effect["name"], str)
        and isinstance(effect["values"], list | np.ndarray)
        and Floats(len(effect["values"]), None, finite=False)(effect["means"], sizes)
        and effect["means"].shape[1] >= sizes["k"]
    )


@dataclass(kw_only=True)
class FitRecord(Stored):
    """What is known of a fit, and is not needed to predict. See `FitSummary` for the fields."""

    importances: Annotated[Array, Floats("n_columns")]
    validation_scores: dict[str, float]
    validation_error: float
    target_name: str | Annotated[list[str], Size("k"), Where(lambda names: names[1:])] | None
    target_unit: str
    weight_name: str
    likelihood: Annotated[str | None, Where(NUMERIC.__contains__)] = None  # of a numeric target
    positive: int | None = None
    # These describe the training rows, so a model that is to be shared leaves them out.
    effects: list[Annotated[dict[str, Any], _is_effect]] = field(default_factory=list)
    notes: tuple[str, ...] = ()
    baseline_error: float = np.nan
    n_rows: int = 0
    n_validation_rows: int = 0


class TableModel(Estimator):
    """Answers by its predictor. A subclass has the options, and sets the predictor and record."""

    n_jobs: int | None
    _predictor_: Predictor
    _record_: FitRecord

    @property
    def columns_(self) -> dict[str, str]:
        """How each column was used, or why it was not."""
        return self._predictor_.encoder.uses

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the squared change in the predictions when it is shuffled."""
        return self._record_.importances

    @property
    def validation_scores_(self) -> dict[str, float]:
        """The RMSE, MAE and R², or the error rate, log loss and AUC, of the validation rows.

        Under a log link there are also the "deviance", a constant's "baseline_deviance", and the
        total "observed_over_predicted".
        """
        check_is_fitted(self)
        return dict(self._record_.validation_scores)

    @property
    def validation_error_(self) -> float:
        """The RMSE, or the error rate, of the validation rows."""
        return self._record_.validation_error

    @lazy_on_dask
    def novelty(self, X: Any) -> Array:
        """How unusual each row is, by a rare value or by a rare combination of values.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
            About the share of training-like rows that are less unusual. So such rows spread evenly
            from 0 to 1, and rows that the model has no experience of are near 1.
        """
        return predictor_of(self).novelties(X)

    def explain(self, X: Any) -> Array:
        """Each column's contribution to each prediction, as its Shapley value.

        A column that is left out takes its value from the training rows. The sum is exact, and its
        division among the columns is sampled until its estimated error is within 5% in norm. A
        warning gives the error if that is out of reach. The first call takes a few seconds more.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        ndarray of shape (n, d + 1), or (n, k, d + 1) for k targets or over two classes
            In the order of the training columns, with the base value last. A row adds up to
            `predict` or, for a classifier, to the log odds or logits of `decision_function`.
        """
        predictor, backend = predictor_of(self), get_backend("cpu", self.n_jobs)
        encoded = predictor.encoded_blocks(X)
        with backend.running():
            reasons = predictor.reasons(encoded, self._explainer_, self._hardware, backend)
        return self._squeezed(reasons)

    @cached_property
    def _explainer_(self) -> Explanation:
        return self._predictor_.prepare_reasons(get_backend("cpu", self.n_jobs))

    @property
    def _hardware(self) -> Hardware:
        return Hardware(getattr(self, "device", "cpu"), self.n_jobs)

    def _check_X(self, X: Any) -> Any:
        return as_table(checks.on_host(X))

    def _scores(self, X: Any) -> Array:
        return predictor_of(self).scores(X, self._hardware)

    def _summary(self) -> FitSummary:
        predictor, record = self._predictor_, self._record_
        return replace(
            super()._summary(),
            notes=record.notes,
            validation_error=self.validation_error_,
            validation_scores=self.validation_scores_,
            baseline_error=record.baseline_error,
            n_rows=record.n_rows,
            n_validation_rows=record.n_validation_rows,
            target_name=record.target_name,
            target_unit=record.target_unit,
            weight_name=record.weight_name,
            positive=record.positive,
            effects=tuple(record.effects),
            encoder=predictor.encoder,
            explains=bool(predictor.background or predictor.explainer),
            kept_rows=predictor.background.rows if predictor.background else None,
            novelty=predictor.novelty or None,
            forecast=getattr(predictor.function, "forecast", None),
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def predictor_of(model: TableModel) -> Predictor:
    """Raises NotFittedError if there is none."""
    check_is_fitted(model)
    return model._predictor_


class TableRegressor(NoisyRegression, TableModel):
    """Adds quantiles, and intervals between them."""

    @property
    def likelihood_(self) -> str:
        """The one that was named or recognised."""
        return str(self._record_.likelihood)

    def _predict_with_quantiles(
        self, X: Any, quantiles: ArrayLike, new: NewRows = NewRows()
    ) -> tuple[Array, Array]:
        levels = check_quantiles(quantiles)
        return self._predict_beside(X, new, partial(predictor_of(self).quantiles, levels=levels))

    def _predict_with_interval(
        self, X: Any, coverage: float, new: NewRows = NewRows()
    ) -> tuple[Array, Array]:
        interval = partial(predictor_of(self).interval, coverage=coverage, hardware=self._hardware)
        return self._predict_beside(X, new, interval)

    def _predict_beside(
        self, X: Any, new: NewRows, more: Callable[[Array, Array, NewRows], Array]
    ) -> tuple[Array, Array]:
        """The predictions (n, k), and what `more` makes of the encoded rows and those."""
        predictions, extras, start = [], [], 0
        for Z in self._predictor_.encoded_blocks(X):
            predictions.append(self._predictor_.function(Z, self._hardware))
            extras.append(more(Z, predictions[-1], new.of_rows(slice(start, start + len(Z)))))
            start += len(Z)
        return np.concatenate(predictions), np.concatenate(extras)

    def _check_state(self, sizes: Sizes) -> None:
        record = self._record_
        require({"rmse", "mae", "r2"} <= set(record.validation_scores), "validation_scores")
        require(record.likelihood, "likelihood")
        require(self._predictor_.function.lowest is not None, "lowest")
        # NumPy checks the remaining shapes as it predicts for a row of missing values.
        with np.errstate(all="ignore"):
            ends = self.predict_interval(np.full((1, self.n_features_in_), None))
        require(ends.size == 2 * sizes["k"], "function")

    def _summary(self) -> FitSummary:
        predict = self._predict_with_quantiles if self._predictor_.calibration else None
        return replace(super()._summary(), predict_with_quantiles=predict)


class TableClassifier(Classification, TableModel):
    """Gives probabilities, and the logits that they follow."""

    @lazy_on_dask
    def decision_function(self, X: ArrayLike) -> Array:
        """The log odds (n,) of ``classes_[1]``, or logits (n, n_classes) of more classes.

        Their logistic function, or their softmax, is `predict_proba`. A model that an earlier
        release stored gives its uncalibrated scores, as it did then.
        """
        return self._squeezed(predictor_of(self).decisions(self._scores(X)))

    def _probabilities(self, scores: Array) -> Array:
        calibration = self._predictor_.calibration
        assert isinstance(calibration, ClassCalibration)
        return calibration.probabilities(scores)

    def _check_state(self, sizes: Sizes) -> None:
        record, metrics = self._record_, {"error_rate", "log_loss", "auc"}
        require(metrics <= set(record.validation_scores), "validation_scores")
        require(record.positive in (None, *range(len(self.classes_))), "positive")
        # NumPy checks the remaining shapes as it predicts for a row of missing values.
        with np.errstate(all="ignore"):
            shares = self.predict_proba(np.full((1, self.n_features_in_), None))
        require(shares.shape == (1, len(self.classes_)), "function")
