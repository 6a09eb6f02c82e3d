"""The model that method="progressive" ships: a mean of fits on growing parts of the rows."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted

from eigenfit._certify import losses
from eigenfit._certify.batches import checked_outputs
from eigenfit._certify.dependence import find_draws
from eigenfit._certify.draws import Draws
from eigenfit._certify.fitting import fit_clone
from eigenfit._certify.leading_blocks import later_stages
from eigenfit._certify.records import fingerprint_for
from eigenfit._common import Array
from eigenfit._estimators.base import Estimator
from eigenfit._estimators.summary import FitSummary, MemberSummary
from eigenfit._estimators.tasks import Classification, Regression
from eigenfit._estimators.training_set import Observations
from eigenfit._input.batch import Batch
from eigenfit._input.checks import as_seed, on_host
from eigenfit._input.targets import class_shares
from eigenfit._options import option
from eigenfit._state import SUMS_TO_ONE, Floats, Part, Size, Sizes, Where, require
from eigenfit._uncertainty.conformal import SizeCalibrator

#: The tenths of the draws that each stage is fitted on. It is tested on the next tenth.
_TENTHS = np.arange(4, 11)


class Stages(Estimator):
    """Fits the stages, tests each on the draws that come next, and predicts by their mean.

    Attributes
    ----------
    estimators_ : list
        The fitted stages, from the smallest.
    weights_ : ndarray of shape (n_stages,)
        Each stage's share of the tested draws. The proof needs just these weights.
    """

    estimator: Any
    _method: str  # by which a stage is asked
    estimators_: Annotated[list[Any], Size("n_stages")]
    weights_: Annotated[Array, Floats("n_stages"), SUMS_TO_ONE]
    _n_tested_: int

    def _check_state(self, sizes: Sizes) -> None:
        last = self.estimators_[-1]
        require(isinstance(last, Estimator), "estimators_")
        require(is_classifier(last) == is_classifier(self), "estimators_")
        require(all(type(stage) is type(last) for stage in self.estimators_), "estimators_")

    def _dependent_parts(self, sizes: Sizes) -> Iterator[Part]:
        # An early stage may not have met a rare class.
        shared = ("n_columns",) if is_classifier(self) else ("n_columns", "k")
        for stage in self.estimators_:
            yield "estimators_", stage, {name: sizes[name] for name in shared}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit new stages, which no certificate covers."""
        if sample_weight is not None:
            raise ValueError("Stages count all rows alike. Leave sample_weight out.")
        X, y, fresh = on_host(X), on_host(y), type(self)(**self.get_params(deep=False))
        check_consistent_length(X, y)
        fresh._fit_stages(find_draws(self, X, y, groups, as_seed(self.random_state)))
        self.__dict__ = fresh.__dict__
        return self

    def _check_stream_options(self) -> None:
        raise ValueError("Stages are fitted on shuffled rows in memory. Call fit.")

    def _fit_stages(self, draws: Draws) -> Array:
        """Return the loss of each tested draw, under the last stage that had not seen it."""
        if len(draws) < 10:
            raise ValueError(
                f"{option('method', 'progressive')} needs at least 10 {draws.noun}s; got "
                f"{len(draws)}. Use {option('method', 'holdout')}."
            )
        order = np.random.default_rng([draws.seed, 1]).permutation(len(draws))
        ends = _TENTHS * len(draws) // 10
        parts = [draws.rows(order[:end]) for end in ends[:-1]]
        tests = [draws.tested_rows(order[start:end]) for start, end in pairwise(ends)]

        first = fit_clone(self.estimator, draws, parts[0])
        outputs = [checked_outputs(first, draws.take(tests[0])[0], self._method)]
        given = Batch(draws.X, np.asarray(draws.y), np.ones(len(draws.labels)), draws.groups)
        later = later_stages(first, draws, parts) or []
        for stage, rows in zip(later, parts[1:], strict=False):  # They are copies of the first.
            stage._fingerprint_ = fingerprint_for(
                stage, replace(given, w=np.bincount(rows, minlength=len(given)))
            )
        later = later or [fit_clone(self.estimator, draws, rows) for rows in parts[1:]]
        for stage, rows in zip(later, tests[1:], strict=True):
            outputs.append(checked_outputs(stage, draws.take(rows)[0], self._method))
        self.estimators_, self.weights_ = [first, *later], np.diff(ends) / (ends[-1] - ends[0])
        for name in ("n_features_in_", "feature_names_in_", "classes_"):
            if hasattr(later[-1], name):
                setattr(self, name, getattr(later[-1], name))
        self._one_target_ = len(self.classes_) == 2 if is_classifier(self) else outputs[0].ndim == 1
        self._warnings_ = list(getattr(later[-1], "_warnings_", []))
        self._fingerprint_ = fingerprint_for(self, given)

        rows = np.concatenate(tests)
        bounded = np.concatenate(list(map(self._bounded, self.estimators_, outputs)))
        y, counts = np.asarray(draws.y)[rows], np.bincount(draws.labels)
        # As in the bound, a large group counts no more than a small one.
        w = 1 / counts[draws.labels[rows]] if draws.kind == "groups" else np.ones(len(rows))
        scores = self._as_scores(bounded), self._as_scores(self._truth(y))
        self._calibrate(Observations(*scores, w, int(ends[-1] - ends[0]), rows))
        self._n_tested_ = len(rows)
        return draws.means(self._losses(bounded, y), rows)

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        X = on_host(X)
        each = [self._bounded(stage, getattr(stage, self._method)(X)) for stage in self.estimators_]
        return self._as_scores(np.tensordot(self.weights_, each, 1))

    def _bounded(self, stage: Any, outputs: Any) -> Array:
        """A stage's outputs (n, k), within the set on which the loss is convex and at most 1."""
        raise NotImplementedError

    def _truth(self, y: Array) -> Array:
        """The outputs (n, k) of a perfect model."""
        raise NotImplementedError

    def _losses(self, bounded: Array, y: Array) -> Array:
        raise NotImplementedError

    def _as_scores(self, bounded: Array) -> Array:
        return bounded

    def _summary(self) -> FitSummary:
        """The errors are those of the tests. The rest describes the largest stage."""
        last = self.estimators_[-1]
        summary = FitSummary(
            estimator=f"Mean of {len(self.estimators_)} stages of {type(last).__name__}",
            n_columns=getattr(self, "n_features_in_", 0),
            column_names=tuple(getattr(self, "feature_names_in_", ())),
            is_single=self._one_target_,
            held_out=self._held_out_,
            n_validation_rows=self._n_tested_,
            warnings=tuple(self._warnings_),
            members=(MemberSummary(last),),
        )
        if not isinstance(last, Estimator):
            return summary
        of_last = FitSummary.of(last)
        names = ("members", "notes", "target_name", "target_unit", "effects")
        return replace(summary, encoder=self._encoder(), **{n: getattr(of_last, n) for n in names})

    def _encoder(self) -> Any:
        """The last stage's, with each column that only an earlier stage uses."""
        *earlier, encoder = (copy(FitSummary.of(stage).encoder) for stage in self.estimators_)
        for other in filter(None, reversed(earlier)):
            pairs = zip(encoder.columns, other.columns, strict=True)
            encoder.columns = [new if new.coding or not old.coding else old for new, old in pairs]
        return encoder


class RegressionStages(Regression, Stages):
    """The mean of the stages' predictions, each clipped to `y_range`."""

    _method = "predict"
    _calibrator_: SizeCalibrator
    _limits_: Annotated[
        tuple[float, float], Size(2), Where(lambda ends: -np.inf < ends[0] < ends[1] < np.inf)
    ]

    def __init__(self, estimator: Any, y_range: losses.Limits, random_state: Any = 0) -> None:
        self.estimator = estimator
        self.y_range = y_range
        self.random_state = random_state

    def _fit_stages(self, draws: Draws) -> Array:
        self._limits_ = losses.checked_limits(draws.y, self.y_range)
        return super()._fit_stages(draws)

    def _bounded(self, stage: Any, outputs: Any) -> Array:
        values = np.asarray(outputs, dtype=np.float64).reshape(len(outputs), -1)
        return np.clip(np.nan_to_num(values, nan=sum(self._limits_) / 2), *self._limits_)

    def _truth(self, y: Array) -> Array:
        return y.astype(np.float64).reshape(len(y), -1)

    def _losses(self, bounded: Array, y: Array) -> Array:
        return losses.squared_errors(bounded, y, self._limits_)


class ClassificationStages(Classification, Stages):
    """The mean of the stages' probabilities."""

    _method = "predict_proba"

    def __init__(self, estimator: Any, random_state: Any = 0) -> None:
        self.estimator = estimator
        self.random_state = random_state

    def _check_state(self, sizes: Sizes) -> None:
        met = {label for stage in self.estimators_ for label in stage.classes_}
        require(met == set(self.classes_), "classes_")

    def _bounded(self, stage: Any, outputs: Any) -> Array:
        # Anything but probabilities becomes some, as the loss could otherwise exceed 1.
        shares = np.clip(np.nan_to_num(np.asarray(outputs, dtype=np.float64)), 1e-300, 1)
        # An early stage may not have met a rare class.
        return shares / shares.sum(axis=1, keepdims=True) @ self._truth(stage.classes_)

    def _truth(self, y: Array) -> Array:
        return (np.reshape(y, (-1, 1)) == self.classes_).astype(np.float64)

    def _losses(self, bounded: Array, y: Array) -> Array:
        return losses.brier_scores(bounded, self.classes_, y)

    def _as_scores(self, bounded: Array) -> Array:
        return 2 * bounded[:, int(self._one_target_) :] - 1

    def _probabilities(self, scores: Array) -> Array:
        return np.clip(class_shares(scores), 0, 1)

    def _calibrate(self, held_out: Observations) -> None:
        self._held_out_ = held_out.for_display()  # Other probabilities would not be covered.
