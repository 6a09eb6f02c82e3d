"""What the regressors that model their noise have in common: GP, Auto and additive ones."""

from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from eigenfit._common import Array, is_dask
from eigenfit._estimators.lazy import lazy_on_dask
from eigenfit._estimators.tasks import Regression
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._input import checks
from eigenfit._input.batch import Batch
from eigenfit._options import option
from eigenfit._state import NOT_NEGATIVE, Integers
from eigenfit._uncertainty.row_variances import NewRows


class NoisyRegression(Regression):
    """Adds known errors, outliers and quantiles."""

    _outliers_: Annotated[Array | None, Integers(None), NOT_NEGATIVE] = None

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        y_std: ArrayLike | None = None,
    ) -> Self:
        """Choose whatever is "auto", and fit. If that fails, an earlier fit stays whole.

        Parameters
        ----------
        X : array-like of shape (m, d)
            The Auto estimators also take text, categories, dates and missing values. X may be
            memory-mapped, and is never written to. A Dask array or data frame is fitted on the
            active ``dask.distributed`` client.
        y : array-like of shape (m,) or (m, k)
        sample_weight : array-like of shape (m,), default=None
            A whole number is the same as that many copies. For a rate, it is the exposure.
        groups : array-like of shape (m,), default=None
            Rows of one group share a random effect, and are held out together.
        y_std : float or array-like of the shape of y, default=None
            The standard deviation of each target's known error. Learnt noise adds to it.

        Returns
        -------
        self
        """
        if y_std is not None:
            if is_dask(X):
                raise ValueError("y_std needs X in memory. Give 1 / y_std**2 as sample_weight.")
            refuse_known_errors(getattr(self, "likelihood", "auto"))
        return self._fit_given(Batch(X, y, sample_weight, groups, y_std=y_std))

    @property
    def outliers_(self) -> Array:
        """The positions of the training rows that the fit has discounted."""
        if self._outliers_ is None:
            raise AttributeError(
                "There are no outliers_: the model is not fitted, is compressed, or has discounted "
                "rows of a stream, which have no positions. Fit it on rows in memory."
            )
        return self._outliers_.copy()

    @property
    def _has_discounted(self) -> bool:
        return self._outliers_ is None or len(self._outliers_) > 0

    @lazy_on_dask
    def predict_interval(
        self,
        X: Any,
        *,
        coverage: float = 0.9,
        y_std: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Array:
        """Central intervals that hold about the share `coverage` of new targets.

        Parameters
        ----------
        X : array-like of shape (n, d)
        coverage : float, default=0.9
        y_std, sample_weight : as for `predict_quantiles`

        Returns
        -------
        ndarray of shape (n, 2) or (n, k, 2)
            Lower and upper ends. Except in a GP, they are infinite if the fit had fewer than
            ``coverage / (1 - coverage)`` held-out rows.
        """
        new = self._new_rows(X, y_std, sample_weight)
        return self._squeezed(self._predict_with_interval(X, coverage, new)[1])

    @lazy_on_dask
    def predict_quantiles(
        self,
        X: Any,
        quantiles: ArrayLike,
        *,
        y_std: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Array:
        """Quantiles of a new target. They never cross.

        They follow the size and the skew of the held-out errors, and move apart beyond the training
        rows. Each level is approximate, and holds on average over rows like the training rows.

        Parameters
        ----------
        X : array-like of shape (n, d)
        quantiles : array-like of shape (n_quantiles,)
            Between 0 and 1.
        y_std : float or array-like of shape (n,) or (n, k), default=None
            The new rows' known errors. None takes them to be like those of the training rows.
        sample_weight : float or array-like of shape (n,), default=None
            The new rows' weights, in the units of the fit's. For a rate, it is the exposure.

        Returns
        -------
        ndarray of shape (n, n_quantiles) or (n, k, n_quantiles)
        """
        new = self._new_rows(X, y_std, sample_weight)
        return self._squeezed(self._predict_with_quantiles(X, quantiles, new)[1])

    def _new_rows(self, X: Any, y_std: Any, sample_weight: Any) -> NewRows:
        if y_std is None and sample_weight is None:
            return NewRows()
        check_is_fitted(self)
        n, w = X.shape[0] if hasattr(X, "shape") else len(X), None
        errors = checks.check_y_std(y_std, n, self._summary().n_targets)
        if sample_weight is not None:
            w = checks.check_weights(sample_weight, n)[:, None]
            if not w.all():
                raise ValueError(
                    f"sample_weight is 0 in row {np.argmin(w)}, whose target could then be "
                    "anything. Give it a weight or an exposure above 0."
                )
        return NewRows(w, None if errors is None else errors**2)

    def _predict_with_quantiles(
        self, X: Any, quantiles: ArrayLike, new: NewRows = NewRows()
    ) -> tuple[Array, Array]:
        """The predictions (n, k), and the quantiles (n, k, n_levels)."""
        raise NotImplementedError

    def _predict_with_interval(
        self, X: Any, coverage: float, new: NewRows = NewRows()
    ) -> tuple[Array, Array]:
        raise NotImplementedError


def refuse_known_errors(likelihood: Any) -> None:
    """Unless this likelihood adds its errors to y."""
    if isinstance(likelihood, str) and getattr(NUMERIC.get(likelihood), "has_log_link", False):
        raise ValueError(
            f"y_std is an error that adds to y, which {option('likelihood', likelihood)} does not "
            f"have. Use {option('likelihood', 'gaussian')}, or give sample_weight."
        )
