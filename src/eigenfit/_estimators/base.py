"""The one way into a fit and the one way out of it, for every estimator."""

import warnings
from collections.abc import Iterable
from contextlib import nullcontext
from copy import copy
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_consistent_length

from eigenfit._backends import Backend, get_backend
from eigenfit._common import Array, is_dask
from eigenfit._estimators.summary import FitSummary
from eigenfit._estimators.training_set import Observations
from eigenfit._input import checks
from eigenfit._input.batch import Batch, Provenance
from eigenfit._input.census import Census
from eigenfit._input.fingerprint import Fingerprint
from eigenfit._input.sources import Arrays, Batches, Source
from eigenfit._input.targets import Targets
from eigenfit._state import (
    MAY_BE_UNSET,
    NOT_NEGATIVE,
    POSITIVE,
    Bounds,
    Each,
    Entries,
    Floats,
    Gives,
    Integers,
    NotKept,
    Shape,
    Size,
    Sizes,
    Stored,
    Where,
    require,
)

HeldOutSample = Annotated[
    dict[str, Array],
    Entries(
        weights=[Floats("n_held_out"), NOT_NEGATIVE, Where(np.any)],
        predictions=[Floats("n_held_out", "k", finite=False)],
        targets=[Floats("n_held_out", "k", finite=False)],
    ),
]
SourceRecord = Annotated[Array, Integers(None), Bounds(at_least=0, below=2**31)]


class Estimator(Stored, BaseEstimator):
    """Checks and counts the rows, hands them to a subclass, and gives its warnings.

    A mixin from `tasks` checks y, and turns the subclass's scores into predictions.
    """

    cv: Any
    random_state: Any
    n_features_in_: Annotated[int, Size("n_columns"), POSITIVE, Gives(width=int)]
    feature_names_in_: Annotated[np.ndarray, MAY_BE_UNSET, Shape("n_columns"), Each(str)]
    _one_target_: bool
    _warnings_: list[str]
    _held_out_: HeldOutSample
    # The scores in the order given, or NaN.
    _held_out_rows_: Annotated[Array | None, Floats(None, "k", finite=False)] = None
    _fingerprint_: Fingerprint | NotKept | None = None
    _source_records_: dict[str, SourceRecord] | None = None  # as in `FitSummary`
    _needs_sample = False  # of the raw rows, from the census

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose whatever is "auto", and fit. If that fails, an earlier fit stays whole.

        Parameters
        ----------
        X : array-like of shape (m, d), or (m, m) for a precomputed kernel
            The Auto estimators also take text, categories, dates and missing values. X may be
            memory-mapped, and is never written to. A Dask array or data frame is fitted on the
            active ``dask.distributed`` client.
        y : array-like of shape (m,), or (m, k) for a regression with k targets
        sample_weight : array-like of shape (m,), default=None
            Only their ratios matter. A whole number is the same as that many copies.
        groups : array-like of shape (m,), default=None
            Rows of one group are held out together.

        Returns
        -------
        self
        """
        return self._fit_given(Batch(X, y, sample_weight, groups))

    def _fit_given(self, given: Batch) -> Self:
        self._check_options()
        checks.require_target(self, given.y)
        given = self._prepared(given)
        opened: Any = nullcontext(Arrays(given))
        if is_dask(given.X):
            from eigenfit._input.dask_source import on_cluster

            opened = on_cluster(given)
        with opened as source:
            return self._refit(source, 1)

    def _prepared(self, given: Batch) -> Batch:
        """The arguments of `fit`, before they are checked."""
        return given

    def fit_batches(self, batches: Iterable) -> Self:
        """Fit data that need not fit in memory. A small stream is collected and fitted whole.

        Parameters
        ----------
        batches : iterable of (X, y) or (X, y, {"sample_weight": ..., "groups": ...})
            It is read several times, and must give the same rows each time, in any order. Except
            in the Auto estimators, `cv` can only be None or a number of folds.

        Returns
        -------
        self
        """
        source = Batches.of(batches)
        self._check_stream_options()
        return self._refit(source)

    @property
    def held_out_predictions_(self) -> Array:
        """Each training row's prediction by a model that was fitted without it, or NaN.

        The shape is (m,) or (m, k), and for a classifier's probabilities (m, n_classes).
        """
        if self._held_out_rows_ is None:
            raise AttributeError(
                "There are no held_out_predictions_: the model is not fitted, or did not keep "
                "them, as after streaming its rows. Fit it on rows in memory."
            )
        scores = self._held_out_rows_
        if is_classifier(self):
            return np.where(
                np.isnan(scores[:, :1]), np.nan, self._probabilities(np.nan_to_num(scores))
            )
        return self._squeezed(scores).copy()

    def _check_state(self, sizes: Sizes) -> None:
        get_backend("cpu", getattr(self, "n_jobs", None))  # It refuses a bad number of threads.
        require(sizes["k"] == 1 if self._one_target_ else sizes["k"] > 0, "_one_target_")
        for name, record in (self._source_records_ or {}).items():
            if name == "classes" or name.startswith("held_out"):
                length = max(sizes["k"], 2) if name == "classes" else sizes["n_held_out"]
                require(len(record) == length, "_source_records_")

    def _refit(self, source: Source, n_callers: int = 0) -> Self:
        """Fit a copy, and take over its state once it is complete.

        `n_callers` of our own stand between this method's caller and the user, whom warnings name.
        """
        fresh = copy(self)
        fresh.__dict__ = {key: value for key, value in vars(self).items() if key[-1] != "_"}
        fresh._fit(source)
        self.__dict__ = fresh.__dict__
        for message in self._warnings_:
            warnings.warn(message, UserWarning, stacklevel=3 + n_callers)
        return self

    def _fit(
        self, source: Source, census: Census | None = None, is_checked: bool = False
    ) -> Observations:
        """Fit in place, keep the warnings unsaid, and return held-out predictions."""
        backend, classes = self._check_options(), is_classifier(self)
        seed = checks.as_seed(self.random_state)
        self._warnings_, on_extremes = [], []
        with backend.running(), backend.progress.job(f"Fitting {type(self).__name__}"):
            source = source if is_checked else source.checked(self._check_batch)
            if census is None:
                with nullcontext() if source.in_memory else backend.progress.stage("Counting"):
                    census = Census.of(source, classes, self._needs_sample, seed)
                self._warnings_ += (on_extremes := census.totals.advice())
                self._fingerprint_ = census.fingerprint
            targets = census.totals.targets(getattr(self, "class_weight", None))
            self._keep_shapes(census.n_columns, targets)
            held_out = self._fit_source(source, census, targets, backend, seed)
        if self._has_discounted:
            self._warnings_ = [text for text in self._warnings_ if text not in on_extremes]
        if held_out.in_order:
            self._held_out_rows_ = np.full((census.n_given, targets.n_targets), np.nan)
            self._held_out_rows_[held_out.positions] = held_out.predictions
        return held_out

    @property
    def _has_discounted(self) -> bool:
        """Whether the fit has found outliers, and kept them from pulling on it."""
        return False

    def _keep_shapes(self, n_columns: int, targets: Targets) -> None:
        self.n_features_in_, self._one_target_ = n_columns, targets.is_single
        if is_classifier(self):
            self.classes_: Any = targets.classes

    def _squeezed(self, values: Array) -> Array:
        """Values (n, k, ...), without their second axis for one target or two classes."""
        return values[:, 0] if self._one_target_ else values

    def _check_batch(self, batch: Batch) -> Batch:
        checks.require_target(self, batch.y)
        X, y = self._check_X(batch.X), self._check_y(checks.unmasked(checks.on_host(batch.y), "y"))
        check_consistent_length(X, y)
        w, groups = checks.check_weights(batch.w, len(y)), checks.check_groups(batch.groups, len(y))
        y_std = checks.check_y_std(batch.y_std, len(y), int(np.prod(y.shape[1:])))
        provenance = Provenance.of(batch.X, batch.y) if batch.gaps is None else batch.provenance
        return Batch(X, y, w, groups, provenance, y_std, batch.gaps)

    def _check_options(self) -> Backend:
        """Refuse bad options that need no data, and return the back end that they name."""
        raise NotImplementedError

    def _check_stream_options(self) -> None:
        """Refuse options that need the rows in one array."""

    def _check_X(self, X: Any) -> Any:
        """A batch's X. The first batch of a fit settles the columns."""
        raise NotImplementedError

    def _check_y(self, y: Any) -> Array:
        raise NotImplementedError

    def _fit_source(
        self, source: Source, census: Census, targets: Targets, backend: Backend, seed: int
    ) -> Observations:
        raise NotImplementedError

    def _calibrate(self, held_out: Observations) -> None:
        """Learn intervals or probabilities."""
        raise NotImplementedError

    def _probabilities(self, scores: Array) -> Array:
        raise NotImplementedError

    def _scores(self, X: Any) -> Array:
        """The fitted functions at the rows of X, of shape (n, k)."""
        raise NotImplementedError

    def _summary(self) -> FitSummary:
        return FitSummary(
            estimator=type(self).__name__,
            n_columns=self.n_features_in_,
            column_names=tuple(getattr(self, "feature_names_in_", ())),
            is_single=self._one_target_,
            held_out=self._held_out_,
            n_validation_rows=len(self._held_out_["weights"]),
            warnings=tuple(self._warnings_),
            source_records=self._source_records_ or {},
        )
