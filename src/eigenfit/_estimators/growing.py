"""Adding rows to a fitted Gaussian process."""

import warnings
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from eigenfit import _thresholds as thresholds
from eigenfit._backends.memory import require_memory
from eigenfit._estimators.kept_rows import KeptRows, dense
from eigenfit._estimators.noisy_regression import refuse_known_errors
from eigenfit._estimators.process_gaps import with_gaps_marked
from eigenfit._inference.update import add_rows
from eigenfit._input.batch import Batch
from eigenfit._input.sources import Arrays
from eigenfit._solvers.nearest.solver import Nearest
from eigenfit._solvers.outputs import SeparatePosteriors
from eigenfit._solvers.stacked import StackedPosteriors
from eigenfit._solvers.state_space.solver import Kalman
from eigenfit._uncertainty.predictive import is_discounted
from eigenfit._uncertainty.row_variances import NewRows


class Growing:
    """Gives `GPRegressor` its `partial_fit`."""

    if TYPE_CHECKING:  # The estimator declares how these are stored.
        _held_out_rows_: Any
        _outliers_: Any

    def partial_fit(
        self: Any,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        y_std: ArrayLike | None = None,
    ) -> Any:
        """Add rows as new centres, in O(m²) each. On a model that is not fitted yet, this is `fit`.

        The model is fitted again on all rows whenever they have grown by half, when the centres
        pass 10,000, and when new rows lie far from their predictions, as after a drift. It keeps
        the rows for that, unless `fit` had more than 10,000 or made fewer centres than rows. After
        a fit by the nearest rows, each call sorts all rows anew. With gaps in y, each call learns
        again.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : array-like of shape (n,) or (n, k)
        sample_weight : array-like of shape (n,), default=None
            None is the mean weight of the fit or, for counts, an exposure of 1.
        y_std : float or array-like of the shape of y, default=None

        Returns
        -------
        self
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight, y_std=y_std)
        batch = self._check_batch(with_gaps_marked(Batch(X, y, sample_weight, y_std=y_std)))
        first, Y = self._predictives_[0], batch.y.reshape(len(batch), -1)
        if Y.shape[1] != len(self._predictives_):
            raise ValueError(f"y has {Y.shape[1]} targets, but had {len(self._predictives_)}.")
        if y_std is not None:
            refuse_known_errors(self.likelihood)
        self._likelihood().check(Y.min(), np.inf)
        if sample_weight is None and first.likelihood.has_noise:
            unit = 1.0 if np.isnan(first.unit_weight) else first.unit_weight
            batch = replace(batch, w=np.full(len(Y), unit))
        if not batch.w.all():
            raise ValueError("partial_fit takes no weight of 0. Leave such rows out.")
        grown = copy(self)
        grown._grow(batch, has_weights=sample_weight is not None)
        grown.__dict__.pop("certificate_", None)  # It covered the model as it was.
        self.__dict__ = grown.__dict__
        for message in self._interpolation_advice(slice(-len(Y), None)):
            warnings.warn(message, stacklevel=2)
        return self

    def _grow(self: Any, batch: Batch, has_weights: bool) -> None:
        """Take in checked rows, by learning again or else by extending the posterior."""
        Y, X = batch.y.reshape(len(batch), -1), batch.X
        centers = self.centers_.shape[0] + np.arange(len(Y))
        if batch.gaps is not None or isinstance(self._fit_.posterior, StackedPosteriors):
            if not self._kept_rows_:
                raise ValueError(
                    "With gaps in y, partial_fit learns from all rows again, and this model has "
                    "not kept them. Call fit on all rows."
                )
            self._learn_again(self._kept_rows_.with_rows(batch, centers), X, is_due=True)
            return
        new = NewRows(
            batch.w[:, None] if has_weights else None,
            None if batch.y_std is None else batch.y_std**2,
        )
        latent, variance = self._marginals(X)
        parts = [
            each.take_in(
                self._noise_columns(X),
                Y[:, [j]],
                latent[:, [j]],
                variance[:, [j]],
                *new.of_target(j),
            )
            for j, each in enumerate(self._predictives_)
        ]
        observed, noises, scores = (np.hstack(each) for each in zip(*parts, strict=True))
        is_dense = self.solver_ not in (Nearest.name, Kalman.name)
        is_large = is_dense and centers[-1] >= thresholds.MOST_EXACT_ROWS
        if kept := self._kept_rows_:
            kept = kept.with_rows(batch, centers).with_scores(scores)
            is_due = kept.has_multiplied or not np.isfinite(observed).all()
            is_due |= is_large and centers[0] <= thresholds.MOST_EXACT_ROWS
            if is_due or kept.is_surprised(scores):
                self._learn_again(kept, X, is_due)
                return
            self._kept_rows_ = kept
        if is_large:  # The old factor stays until the new one is complete.
            job, remedy = f"A model of {centers[-1] + 1:,} centres", "Call fit on all rows."
            needed = 8.0 * (centers[0] ** 2 + centers[-1] ** 2)
            require_memory(needed, self._backend.free_memory(), job, remedy)
        if not np.isfinite(observed).all():
            raise ValueError(
                "This model has found y to be lognormal, but a new target is 0 or less or has a "
                "known error. Call fit on all rows."
            )
        posterior, first = self._fit_.posterior, self._predictives_[0]
        noise: Any
        if not first.likelihood.is_gaussian:
            noise, w = first.noise, first.relative_weight(new.w, 1.0) * np.ones((len(Y), 1))
        elif isinstance(posterior, SeparatePosteriors):
            noise, w = noises, np.ones_like(noises)
        else:
            noise, w = (
                (noises / posterior.units**2).mean(axis=1, keepdims=True),
                np.ones((len(Y), 1)),
            )
        with (backend := self._backend).running():
            posterior, log_density = add_rows(
                posterior, first.likelihood, noise, X, observed, w, backend
            )
        if self._held_out_rows_ is not None:
            if self._outliers_ is not None:
                discounted = np.flatnonzero(is_discounted(self._predictives_, scores))
                self._outliers_ = np.append(self._outliers_, len(self._held_out_rows_) + discounted)
            self._held_out_rows_ = np.vstack(
                [self._held_out_rows_, self._means(X, latent, variance)]
            )
        self._fingerprint_ = self._fingerprint_ and self._fingerprint_.with_rows(batch)
        assert posterior.ridges is not None
        self._fit_ = replace(
            self._fit_, posterior=posterior, reg_=float(1 / (1 / posterior.ridges).sum())
        )
        self.log_marginal_likelihood_value_ += log_density

    def _learn_again(self: Any, kept: KeptRows, X: Any, is_due: bool) -> None:
        stack = (
            partial(sparse.vstack, format="csr") if sparse.issparse(self.centers_) else np.vstack
        )
        X = X if sparse.issparse(self.centers_) else dense(X)
        rows = kept.as_batch(stack([self.centers_, X]), self._one_target_)
        self._fit(Arrays(rows), is_checked=True)
        if not (self._kept_rows_ or sparse.issparse(rows.X)):  # A stream goes on at any length.
            self._kept_rows_ = replace(KeptRows.of(rows, np.zeros(len(rows), np.intp)), X=rows.X)
        if self._kept_rows_ and not is_due:
            counts = {"n_learnt": kept.n_learnt, "n_surprises": kept.n_surprises + 1}
            self._kept_rows_ = replace(self._kept_rows_, **counts)
