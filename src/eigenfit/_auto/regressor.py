"""Regression on raw tables."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from eigenfit._auto.model import AutoModel
from eigenfit._auto.prototypes import RowSample
from eigenfit._auto.quantiles import Quantiles
from eigenfit._auto.reach import Reach
from eigenfit._auto.scalings import Scaling, Standardised, likely_likelihood, numeric_scaling
from eigenfit._auto.table import EncodedTable
from eigenfit._backends import Backend
from eigenfit._common import Array, check_choice
from eigenfit._estimators.intervals import check_quantiles
from eigenfit._estimators.lazy import lazy_on_dask
from eigenfit._estimators.quality import regression_scores
from eigenfit._estimators.summary import FitSummary
from eigenfit._estimators.tasks import Regression
from eigenfit._estimators.training_set import Observations
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._input.census import Census
from eigenfit._input.targets import Extremes
from eigenfit._state import Floats, NotKept, Sizes, Where, require


class AutoRegressor(Regression, AutoModel):
    """Regression on a raw table, by a blend of Gaussian processes.

    Columns may hold numbers, text, categories, booleans and dates, with missing values. Those of
    a frame are matched by name.

    Parameters
    ----------
    estimator : regressor, default=None
        If given, a clone is fitted on the encoded columns in place of the blend. A
        `SpectralRegressor` takes over those of the options below that are not at their defaults.
    effort : {"default", "fast", "best"}, default="default"
        "fast" learns one kernel briefly. "best" blends more, in up to ten times the default's time.
    text : str, int or list of them, default=None
        The names or positions of columns to read as free text, besides those that look like it.
    likelihood : {"auto", "gaussian", "poisson", "gamma", "tweedie"}, default="auto"
        The last three have a log link, and take one target. "auto" recognises counts and amounts.
    cv : int, splitter or list of (train, test), default=None
        How rows are held out in every step. None holds out single rows, or whole groups.
    device : str, default="cpu"
    n_jobs : int, default=None
        Threads. None uses all cores, or as many as BLAS has been limited to.
    random_state : int, RandomState or None, default=0
    verbose : bool, default=False
        Show progress on standard error.

    Attributes
    ----------
    estimators_ : list
        The members, heaviest first. Each has the fitted attributes of `SpectralRegressor`, for the
        encoded columns after a map of its own.
    weights_ : ndarray of shape (n_members,)
        Positive, with a sum of 1.
    validation_error_ : float
        The root mean squared error on held-out rows that did not shape the kernels.
    validation_scores_ : dict
        "rmse", "mae" and "r2" on those rows.
    likelihood_ : str
        The one that was named or recognised.
    columns_ : dict
        For each column's name, how it was used or why it was not.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the squared change in the predictions when it is shuffled.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from eigenfit import AutoRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> AutoRegressor().fit(X[:400], y[:400]).predict_interval(X[400:]).shape
    (42, 2)
    """

    likelihood_: Annotated[str, Where(NUMERIC.__contains__)]
    # What no target is below.
    _lowest_: Annotated[
        Array, Floats("k", finite=False), Where(lambda lowest: np.isin(lowest, (0, -np.inf)).all())
    ]
    _quantiles_: Quantiles | NotKept

    def __init__(
        self,
        estimator: Any = None,
        *,
        effort: str = "default",
        text: Any = None,
        likelihood: str = "auto",
        cv: Any = None,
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
        self.likelihood = likelihood

    def _check_state(self, sizes: Sizes) -> None:
        require({"rmse", "mae", "r2"} <= set(self._validation_scores_), "_validation_scores_")
        # NumPy checks the remaining shapes as it predicts for a row of missing values.
        with np.errstate(all="ignore"):
            ends = self.predict_interval(np.full((1, self.n_features_in_), None))
        require(ends.size == 2 * sizes["k"], "_members_")

    def _check_options(self) -> Backend:
        check_choice("likelihood", self.likelihood, ("auto", *NUMERIC))
        if self.estimator is not None and self.likelihood != "auto":
            raise ValueError(
                "likelihood is for the blend, which estimator replaces. Leave it at 'auto', and "
                "give estimator=GPRegressor(likelihood=...)."
            )
        return super()._check_options()

    def _check_targets(self, census: Census) -> None:
        totals = census.totals
        assert isinstance(totals, Extremes)
        values, _, counts = totals.ends[:, :2]
        self._ends_ = np.where(counts > 0, values, values[0])  # A constant has only the one.
        self._lowest_ = np.where(totals.ends[0, 0] >= 0, 0, -np.inf)
        if self.likelihood not in ("auto", "gaussian"):
            NUMERIC[self.likelihood].check(*totals.range)
            if len(self._lowest_) > 1:
                raise ValueError(
                    f"likelihood={self.likelihood!r} takes one target. Fit a model for each."
                )

    def _scalings(self, Y: Array, w: Array, census: Census) -> list[Scaling]:
        assert isinstance(census.totals, Extremes)
        self.likelihood_ = name = self.likelihood
        if name == "auto":
            guess = likely_likelihood(Y, w, census.totals.range[0])
            self.likelihood_ = name = guess if self.estimator is None else "gaussian"
        # A long tail is no proof that effects multiply, so the blend also tries adding them.
        plain = [Standardised(Y, w)] if self.likelihood == "auto" else []
        return [numeric_scaling(NUMERIC[name], Y, w), *plain]

    def _supported(self, scores: Array) -> Array:
        return np.maximum(scores, self._lowest_)

    @lazy_on_dask
    def predict_quantiles(self, X: Any, quantiles: ArrayLike) -> Array:
        """Quantiles of a new target. They never cross.

        They follow the size and the skew of the held-out residuals, stay within the target's
        support, and move apart beyond the training rows. Each level is approximate, and holds on
        average over rows like the training rows.

        Parameters
        ----------
        X : table of shape (n, d)
        quantiles : array-like of shape (n_quantiles,)
            Between 0 and 1. Beyond 1 / m and 1 - 1 / m, for m held-out rows, they are extrapolated.

        Returns
        -------
        ndarray of shape (n, n_quantiles) or (n, k, n_quantiles)
        """
        return self._squeezed(self._predict_with_quantiles(X, quantiles)[1])

    def _predict_with_quantiles(self, X: Any, quantiles: ArrayLike) -> tuple[Array, Array]:
        levels = check_quantiles(quantiles)
        check_is_fitted(self)
        return self._predict_beside(
            X, partial(self._quantiles_, levels=levels, repeats=self._repeats_)
        )

    def _predict_with_interval(self, X: Any, coverage: float) -> tuple[Array, Array]:
        check_is_fitted(self)
        interval = partial(self._quantiles_.interval, coverage=coverage, model=self)
        return self._predict_beside(X, interval)

    def _predict_beside(self, X: Any, more: Callable[[Array, Array], Array]) -> tuple[Array, Array]:
        """The predictions (n, k), and what `more` makes of the encoded rows and those."""
        parts = []
        for Z in self._encoded_blocks(X):
            predicted = self._with_repeats(Z, self._blend_at(Z))
            parts.append((predicted, more(Z, predicted)))
        predicted, found = map(np.concatenate, zip(*parts, strict=True))
        return predicted, found

    def _validate(self, held_out: Observations, Z: Array, is_validation: Array) -> None:
        table = EncodedTable.of(Z, self._encoder_, 0)
        self._quantiles_ = Quantiles.fit(table, held_out, is_validation, self._lowest_, self._ends_)
        held_out = held_out[is_validation]
        Y, w = held_out.Y, held_out.w
        self._baseline_error_ = regression_scores(np.average(Y, axis=0, weights=w), Y, w)["rmse"]
        self._held_out_ = held_out.for_display()

    def _locate(self, sample: RowSample) -> None:
        super()._locate(sample)
        assert isinstance(self._quantiles_, Quantiles)
        self._quantiles_.reach = Reach.fit(sample, self._encoder_, self.feature_importances_)
        del self._ends_

    def _score_held_out(
        self, predictions: Array, targets: Array, weights: Array
    ) -> dict[str, float]:
        return regression_scores(predictions, targets, weights)

    def _summary(self) -> FitSummary:
        predict = self._predict_with_quantiles if self._quantiles_ else None
        return replace(super()._summary(), predict_with_quantiles=predict)
