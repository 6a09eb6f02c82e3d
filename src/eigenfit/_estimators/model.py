"""From a source of numeric rows to a training set, for every single model."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from eigenfit import _thresholds as thresholds
from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._data.dataset import tile_type
from eigenfit._data.rows import Rows
from eigenfit._data.splits import DEFAULT_FOLDS, Folds
from eigenfit._data.stream import hash_groups, hash_rows
from eigenfit._estimators.base import Estimator
from eigenfit._estimators.sources import record_sources
from eigenfit._estimators.summary import FitSummary, MemberSummary
from eigenfit._estimators.training_set import Observations, TrainingSet
from eigenfit._input import checks
from eigenfit._input.batch import Batch
from eigenfit._input.census import Census
from eigenfit._input.sources import Source
from eigenfit._input.targets import Targets
from eigenfit._options import option
from eigenfit._solvers.problem import HeldOut
from eigenfit.kernels import Kernel
from eigenfit.kernels._names import Lookup, check_symmetric
from eigenfit.kernels._radial import finest_scale
from eigenfit.kernels._sparse import SparseRows


class Model(Estimator):
    """One kernel expansion or one basis. A subclass fits the training set."""

    selection: str
    _column_labels_: list[float] | None = None

    def _checked_kernel(self) -> Kernel:
        raise NotImplementedError

    def _sample_size(self) -> int:
        """The rows to draw from data that is not in one array."""
        raise NotImplementedError

    def _fit_training_set(
        self, training: TrainingSet, kernel: Kernel, targets: Targets, backend: Backend
    ) -> HeldOut:
        raise NotImplementedError

    def _keeps_sparse(self, n_columns: int) -> bool:
        return False

    def _target_units(self, census: Census) -> Array | float:
        """What each target is divided by while it is fitted."""
        return 1.0

    @property
    def _precomputed(self) -> bool:
        kernel = getattr(self, "kernel", None)
        return isinstance(kernel, str) and kernel == "precomputed"

    def _check_stream_options(self) -> None:
        if self._precomputed:
            raise ValueError("A precomputed kernel must be passed to fit as one array.")
        if not (self.cv is None or (checks.is_count(self.cv) and self.cv > 1)):
            raise ValueError(
                "Rows in batches or on a cluster have no fixed positions for a splitter. Give cv "
                "as a number of folds, pass groups, or call fit on a memory-mapped array."
            )

    def _check_X(self, X: Any) -> Array:
        labels, known = checks.column_labels(X), self._column_labels_
        if is_first := not hasattr(self, "n_features_in_"):
            self._column_labels_ = labels
        elif labels and known and labels != known and sorted(labels) == sorted(known):
            raise ValueError(
                "The columns of X are in another order than in the fit. Put them in that order, or "
                "pass X.to_numpy() to match them by position."
            )
        return checks.check_rows(
            self, X, is_first, sparse.issparse(X) and self._keeps_sparse(X.shape[1])
        )

    def _checked_rows(self, X: Any) -> Any:
        """New rows for a fitted model."""
        check_is_fitted(self)
        return self._check_X(X)

    def _fit_source(
        self, source: Source, census: Census, targets: Targets, backend: Backend, seed: int
    ) -> Observations:
        targets = replace(targets, units=self._target_units(census))
        width = 1 if census.is_sparse else census.n_columns + targets.n_targets
        if self._collects(source, census.n_given, width):
            batch = source.collect(census.n_given)
            if self._precomputed:
                check_symmetric(batch.X, "A precomputed kernel")
            kernel = Lookup(batch.X) if self._precomputed else self._checked_kernel()
            finest = np.inf if census.is_sparse else finest_scale(kernel, self.n_features_in_)
            training = self._training_set(batch, targets, finest, backend, seed)
            kernel = SparseRows.for_fit(kernel, batch.X) if census.is_sparse else kernel
        elif census.is_sparse:
            raise ValueError(
                "These sparse rows are too many to collect, and too wide to stream. Pass them to "
                "fit as one sparse matrix."
            )
        else:
            self._check_stream_options()
            kernel = self._checked_kernel()
            data = source.dataset(partial(as_rows, targets, seed), backend)
            data.survey(self._sample_size(), seed, backend)
            folds = Folds.hashed(self.cv or DEFAULT_FOLDS) if self.cv or census.grouped else None
            training = TrainingSet(data, folds)
        training = replace(training, units=targets.units)
        held_out = training.observations(self._fit_training_set(training, kernel, targets, backend))
        if held_out.in_order:
            held_out = held_out.in_groups(batch.groups if census.grouped else training.near_copies)
        self._calibrate(held_out)
        if held_out.in_order:
            shown, centers = self._held_out_, self._dense_centers
            self._source_records_ = record_sources(shown, batch, targets, held_out, centers)
        return held_out

    def _training_set(
        self, batch: Batch, targets: Targets, finest: Array | float, backend: Backend, seed: int
    ) -> TrainingSet:
        training = TrainingSet.of(batch, targets, self.cv, backend, seed, finest, self._precomputed)
        if training.near_copies is None or self.selection in ("auto", "cv"):
            return training
        self._warnings_.append(
            f"Some rows are near copies of others, and {option('selection', self.selection)} takes "
            "them for new evidence. The stated error is then too small. Use "
            f"{option('selection', 'cv')}."
        )
        return replace(training, folds=None)

    def _collects(self, source: Source, n_rows: int, width: int) -> bool:
        """Whether the rows are best fitted as one array."""
        most = min(thresholds.MOST_COLLECTED_ROWS, thresholds.MOST_COLLECTED_CELLS // width)
        # A cluster gives up rows only if all may become centres, or the sample would take them.
        if source.is_remote and not isinstance(getattr(self, "centers", "auto"), str):
            most = min(most, self._sample_size())
        return source.in_memory or n_rows <= most

    def _summary(self) -> FitSummary:
        members = (MemberSummary(self),)
        fit = replace(super()._summary(), members=members, precomputed=self._precomputed)
        return replace(fit, kept_rows=self._dense_centers)

    @property
    def _dense_centers(self) -> Array | None:
        centers = None if self._precomputed else getattr(self, "centers_", None)
        return centers if isinstance(centers, np.ndarray) else None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "intercept_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self._precomputed
        return tags


def as_rows(targets: Targets, seed: int, batch: Batch) -> Rows:
    """A copy of the batch's rows of positive weight, with hashes as ids."""
    X, (_, Y, w) = batch.X, targets.encode(batch.y, batch.w)
    ids = hash_rows(X, seed) if batch.groups is None else hash_groups(batch.groups, seed)
    return Rows(np.asarray(X, tile_type(X)), Y, w, ids)[np.flatnonzero(w)]
