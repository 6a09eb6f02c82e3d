"""From arrays, batches or Dask collections to a training set, for every least-squares model."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags, check_consistent_length

from eigenfit._backends import Backend
from eigenfit._common import Array, is_dask
from eigenfit._data.splits import DEFAULT_FOLDS, Folds
from eigenfit._data.stream import Scattered
from eigenfit._estimators import inputs
from eigenfit._estimators.advice import advise_on_targets, announce
from eigenfit._estimators.batches import fit_stream
from eigenfit._estimators.training_set import Observations, TrainingSet
from eigenfit.kernels import Kernel
from eigenfit.kernels._names import Lookup, check_symmetric

# From a batch's y and weights to what a splitter sees, the targets (n, k) and the final weights.
Encoder = Callable[[Array, Array], tuple[Array, Array, Array]]


def forget_fit(estimator: BaseEstimator) -> None:
    """Remove the fitted attributes, so that none outlives a refit that does not set it."""
    for name in [name for name in vars(estimator) if name.endswith("_")]:
        delattr(estimator, name)


class Model(BaseEstimator):
    """Reads the input.

    A subclass fits the training set. `Regression` or `Classification` turns y into targets, and
    scores into predictions.
    """

    cv: Any
    random_state: Any
    n_features_in_: int

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose whatever is "auto", and fit.

        Parameters
        ----------
        X : array-like of shape (m, d), or (m, m) for a precomputed kernel
            It may be memory-mapped, and is never written to. A Dask array or data frame is
            fitted on the active ``dask.distributed`` client.
        y : array-like of shape (m,), or (m, k) for a regression with k targets
        sample_weight : array-like of shape (m,), default=None
            Only their ratios matter. A whole number is the same as that many copies.
        groups : array-like of shape (m,), default=None
            Rows of one group are held out together.

        Returns
        -------
        self
        """
        if is_dask(X):
            from eigenfit._estimators.distributed import fit_dask

            fit_dask(self, X, y, sample_weight, groups)
            return self
        self._fit(X, y, sample_weight, groups)
        if not is_classifier(self):
            Y = self._check_targets(inputs.on_host(y))
            w = inputs.check_weights(sample_weight, len(Y))
            announce(self, advise_on_targets(Y.reshape(len(Y), -1), w))
        return self

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, watched: Array | None = None
    ) -> Observations:
        """Fit, and return held-out predictions, first of all for the rows marked `watched`."""
        backend = self._start_fit()
        with backend.running():
            X, y, w, groups = self._check_batch(X, y, sample_weight, groups, reset=True)
            encode = self._encoder([(y, w)])
            if self._precomputed:
                check_symmetric(X, "A precomputed kernel")
            return self._fit_arrays(X, *encode(y, w), groups, backend, watched)

    def fit_batches(self, batches: Iterable) -> Self:
        """Fit data that need not fit in memory. The order of the rows does not matter.

        Parameters
        ----------
        batches : iterable of (X, y) or (X, y, {"sample_weight": ..., "groups": ...})
            It is read several times, and must give the same rows each time. `cv` can only be
            None or a number of folds.

        Returns
        -------
        self
        """
        fit_stream(self, batches)
        return self

    def _check_targets(self, y: Any) -> Array:
        raise NotImplementedError

    def _encoder(self, targets_and_weights: Iterable[tuple[Array, Array]]) -> Encoder:
        """Learn what turning y into targets takes, from all batches or only the first."""
        raise NotImplementedError

    def _keep_held_out(self, observations: Observations) -> None:
        raise NotImplementedError

    def _start_fit(self) -> Backend:
        """Check the options that need no data, and forget an earlier fit."""
        raise NotImplementedError

    def _checked_kernel(self) -> Kernel:
        raise NotImplementedError

    def _sample_size(self) -> int:
        """The rows to draw from data that is not in one array."""
        raise NotImplementedError

    def _fit_training_set(
        self, training: TrainingSet, kernel: Kernel, backend: Backend
    ) -> Observations:
        raise NotImplementedError

    def _scores(self, X: ArrayLike) -> Array:
        """The fitted functions at the rows of X, of shape (n, k)."""
        raise NotImplementedError

    _one_target_: bool

    @property
    def _precomputed(self) -> bool:
        return False

    def _check_scattered_options(self) -> None:
        if self._precomputed:
            raise ValueError("A precomputed kernel must be passed to fit as one array.")
        if not (self.cv is None or (inputs.is_count(self.cv) and self.cv > 1)):
            raise ValueError(
                "Rows in batches or on a cluster have no fixed positions for a splitter. Give cv "
                "as a number of folds, pass groups, or call fit on a memory-mapped array."
            )

    def _check_batch(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, reset: bool
    ) -> tuple[Array, Array, Array, Array | None]:
        inputs.require_target(self, y)
        X, y = inputs.check_rows(self, X, reset), self._check_targets(inputs.on_host(y))
        check_consistent_length(X, y)
        w = inputs.check_weights(sample_weight, len(X))
        return X, y, w, inputs.check_groups(groups, len(X))

    def _fit_arrays(
        self,
        X: Array,
        y: Array,
        Y: Array,
        w: Array,
        groups: Array | None,
        backend: Backend,
        watched: Array | None = None,
    ) -> Observations:
        kernel = Lookup(X) if self._precomputed else self._checked_kernel()
        training = TrainingSet.of(
            *(X, y, Y, w),
            cv=self.cv,
            groups=groups,
            classifier=is_classifier(self),
            backend=backend,
            finest_scale=kernel._finest_scale,
            precomputed=self._precomputed,
            seed=inputs.as_seed(self.random_state),
            watched=watched,
        )
        return self._fit_training_set(training, kernel, backend)

    def _fit_scattered(self, data: Scattered, grouped: bool, backend: Backend) -> Observations:
        folds = Folds.hashed(self.cv or DEFAULT_FOLDS) if self.cv or grouped else None
        return self._fit_training_set(TrainingSet(data, folds), self._checked_kernel(), backend)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "intercept_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self._precomputed
        return tags
