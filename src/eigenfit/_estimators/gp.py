"""Gaussian process regression and classification."""

import warnings
from dataclasses import replace
from numbers import Real
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.utils import Tags, check_random_state

from eigenfit._backends import Backend
from eigenfit._common import Array, check_choice, check_count
from eigenfit._estimators.lazy import lazy_on_dask
from eigenfit._estimators.process import ProcessModel
from eigenfit._estimators.summary import FitSummary
from eigenfit._estimators.tasks import Classification, Regression
from eigenfit._estimators.training_set import Observations
from eigenfit._inference.likelihoods import (
    NUMERIC,
    Likelihood,
    Logistic,
    Numeric,
    Softmax,
)
from eigenfit._inference.parameters import has_fixed_amplitude
from eigenfit._inference.update import add_rows
from eigenfit._input.batch import Batch
from eigenfit._input.census import Census
from eigenfit._input.sources import Source
from eigenfit._input.targets import Extremes
from eigenfit._solvers.nearest.kriging import is_stationary
from eigenfit._solvers.posterior import central_differences
from eigenfit._state import Where
from eigenfit._uncertainty.conformal import central_levels, check_quantiles

_MOST_MISS = 0.01  # of the targets' range, for a fit with no noise


class GPRegressor(ProcessModel, Regression):
    """Gaussian process regression that learns its kernel and noise from the evidence.

    It needs no bounds, restarts or scaling. The latent function is the trend plus
    ``kernel_(x, centers_) @ dual_coef_``.

    Parameters
    ----------
    kernel : str, Kernel or callable, default="auto"
        As for `SpectralRegressor`, but not "precomputed". "auto" chooses among the Matérn kernels
        and RBF. Each term's amplitude is learnt, and so is each parameter that is "auto". A term
        written as a number times a kernel keeps that number as its variance.
    likelihood : {"gaussian", "poisson", "gamma", "tweedie"}, default="gaussian"
        The last three have a log link and one target. "tweedie" has the power 1.5. For an exposure,
        give the rate as y and the exposure as `sample_weight`.
    noise : "auto" or float, default="auto"
        The variance of a row of mean weight, in y's units. 0 interpolates. For "gamma" and
        "tweedie" it is the dispersion, and "poisson" has none.
    trend : "constant", "linear", list of columns or None, default="constant"
        Unpenalised terms. A list, of positions or names, adds those columns to the constant.
    centers : "auto", "all", "nearest", int or array-like of shape (n_centers, d), default="auto"
        "all" is exact. Fewer give approximate variances. "nearest" predicts each row from its 60
        nearest, which keeps the detail of a rough target at any size. `solver_` is then "nearest",
        `centers_` holds all rows, and there is no `dual_coef_`.
    device : str, default="cpu"
        "cuda" or "cuda:N" does the dense algebra on a GPU.
    n_jobs : int, default=None
        Threads. None uses all cores, or as many as BLAS has been limited to.
    random_state : int, RandomState or None, default=0
        Seeds the samples and centres of large fits.
    verbose : bool, default=False
        Show progress on standard error.

    Attributes
    ----------
    kernel_ : Kernel
        With every amplitude and parameter as a number.
    noise_ : float, ndarray of shape (k,) or None
        Several targets share one kernel, each scaled by its own deviation unless an amplitude or
        the noise was given. `kernel_` is then in units of their mean variance.
    log_marginal_likelihood_value_ : float
        The log evidence, with the trend's coefficients integrated out under a flat prior.
    trend_coef_ : ndarray of shape (n_terms,) or (k, n_terms)
        Of the constant, which is also `intercept_`, and then of the trend's columns.
    held_out_predictions_ : ndarray of shape (m,) or (m, k)
        Each row's prediction without it and its group, at the kernel that all rows chose.

    It also has the attributes of `SpectralRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> from eigenfit import GPRegressor
    >>> X = np.linspace(0, 6, 12)[:, None]
    >>> model = GPRegressor().fit(X, np.sin(X[:, 0]))
    >>> mean, deviation = model.predict([[1.0], [20.0]], return_std=True)
    >>> bool(abs(mean[0] - np.sin(1)) < 0.01 and deviation[1] > 100 * deviation[0])
    True
    """

    _routes = ("auto", "all", "nearest")
    _likelihood_: Annotated[str, Where(NUMERIC.__contains__)]

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        likelihood: str = "gaussian",
        noise: float | str = "auto",
        trend: Any = "constant",
        centers: ArrayLike | str = "auto",
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.likelihood = likelihood
        self.noise = noise
        self.trend = trend
        self.centers = centers
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def predict(self, X: ArrayLike, return_std: bool = False, return_cov: bool = False) -> Any:
        """The posterior mean of the function, and its uncertainty without the noise.

        Parameters
        ----------
        X : array-like of shape (n, d)
        return_std, return_cov : bool, default=False
            At most one of them.

        Returns
        -------
        mean : ndarray of shape (n,) or (n, k)
        std : ndarray of shape (n,) or (n, k)
            With `return_std`.
        cov : ndarray of shape (n, n) or (n, n, k)
            With `return_cov`.
        """
        if return_std and return_cov:
            raise ValueError("At most one of return_std and return_cov can be asked for.")
        if not (return_std or return_cov):
            return super().predict(X)
        X, likelihood = self._checked_rows(X), self._likelihood()
        if return_std:
            latent, variance = self._marginals(X)
            mean = likelihood.scores(latent, variance)
            spread = np.sqrt(likelihood.covariance(mean * mean, variance))
        else:
            latent, covariance = self._joint(X)
            covariance = covariance[..., None] * (np.ones(latent.shape[1]) * self._units**2)
            mean = likelihood.scores(latent, np.einsum("iik->ik", covariance))
            spread = likelihood.covariance(mean[:, None] * mean, covariance)
        return (mean[:, 0], spread[..., 0]) if self._one_target_ else (mean, spread)

    def sample_y(self, X: ArrayLike, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Draw functions from the posterior, without the noise.

        Parameters
        ----------
        X : array-like of shape (n, d)
        n_samples : int, default=1
        random_state : int, RandomState or None, default=0

        Returns
        -------
        ndarray of shape (n, n_samples) or (n, k, n_samples)
        """
        check_count("n_samples", n_samples)
        mean, covariance = self._joint(self._checked_rows(X))
        values, vectors = np.linalg.eigh(covariance)  # Close rows make it singular.
        draws = check_random_state(random_state).standard_normal((*mean.shape, n_samples))
        draws = np.tensordot(vectors * np.sqrt(np.maximum(values, 0)), draws, 1)
        draws = mean[..., None] + draws * np.reshape(self._units, (-1, 1))
        return self._likelihood().link_inverse(self._squeezed(draws))

    @lazy_on_dask
    def predict_interval(self, X: ArrayLike, *, coverage: float = 0.9) -> Array:
        """Central intervals for a new observation, as `predict_quantiles` gives their ends.

        Parameters
        ----------
        X : array-like of shape (n, d)
        coverage : float, default=0.9

        Returns
        -------
        ndarray of shape (n, 2) or (n, k, 2)
        """
        return super().predict_interval(X, coverage=coverage)

    @lazy_on_dask
    def predict_quantiles(self, X: ArrayLike, quantiles: ArrayLike) -> Array:
        """Quantiles of a new observation of mean weight or, for "poisson", of an exposure of 1.

        They hold as far as the model does. `held_out_predictions_` can check that.

        Parameters
        ----------
        X : array-like of shape (n, d)
        quantiles : array-like of shape (n_quantiles,)
            Between 0 and 1.

        Returns
        -------
        ndarray of shape (n, n_quantiles) or (n, k, n_quantiles)
        """
        return self._squeezed(self._predict_with_quantiles(X, quantiles)[1])

    def predict_gradient(self, X: ArrayLike) -> Array:
        """The gradient of `predict` in the columns: (n, d), or (n, k, d) for k targets."""
        X, posterior, likelihood = self._checked_rows(X), self._fit_.posterior, self._likelihood()
        if likelihood.is_gaussian:
            return self._squeezed(posterior.gradient(X, self._backend))
        posterior.gradient(X[:1], self._backend)  # It refuses what has no gradient.

        def predict(rows: Array) -> Array:
            """The mean of y also moves with the latent variance."""
            return likelihood.scores(*self._marginals(rows))

        spread = self.centers_.std(axis=0)
        X = X.toarray() if sparse.issparse(X) else X
        return self._squeezed(
            central_differences(predict, X, 1e-5 * np.where(spread > 0, spread, 1))
        )

    def partial_fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Add rows of mean weight as new centres, in O(m²) each. The kernel and the noise stay.

        On a model that is not fitted yet, this is `fit`. After a fit by the nearest rows, the trend
        stays too, and each call sorts all rows anew.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : array-like of shape (n,) or (n, k)

        Returns
        -------
        self
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        batch, likelihood = self._check_batch(Batch(X, y)), self._likelihood()
        Y = batch.y.reshape(len(batch), -1)
        if Y.shape[1] != (n_targets := self._fit_.posterior.trend_coef.shape[1]):
            raise ValueError(f"y has {Y.shape[1]} targets, but had {n_targets}.")
        likelihood.check(Y.min(), np.inf)
        with (backend := self._backend).running():
            posterior, predicted, log_density = add_rows(
                self._fit_.posterior, likelihood, self._typical_noise_, batch.X, Y, backend
            )
        self.__dict__.pop("certificate_", None)  # It covered the model as it was.
        self._fingerprint_ = self._fingerprint_ and self._fingerprint_.with_rows(batch)
        assert posterior.ridges is not None
        reg = float(1 / (1 / posterior.ridges).sum())
        self._fit_ = replace(self._fit_, posterior=posterior, reg_=reg)
        self.log_marginal_likelihood_value_ += log_density
        if self._held_out_rows_ is not None:
            self._held_out_rows_ = np.vstack([self._held_out_rows_, predicted])
        for message in self._interpolation_advice(slice(-len(Y), None)):
            warnings.warn(message, stacklevel=2)
        return self

    def _calibrate(self, held_out: Observations) -> None:
        super()._calibrate(held_out)
        self._warnings_ += self._interpolation_advice(slice(None))

    def _interpolation_advice(self, rows: slice) -> list[str]:
        """The jitter that keeps a factor definite also lets it miss rows that it cannot fit."""
        coef = getattr(self, "dual_coef_", ())
        interpolates = self._likelihood().is_gaussian and self._fixed_noise() == 0
        if not interpolates or len(coef) < self.path_["n_samples"][0]:
            return []
        misses = np.abs(self._fit_.posterior.ridges * np.reshape(coef, (len(coef), -1)))[rows].max(
            axis=0
        )
        targets = self._held_out_["targets"]
        if (misses <= _MOST_MISS * np.ptp(targets, axis=0) + 1e-9 * np.abs(targets).max()).all():
            return []
        return [
            f"noise=0 asks to interpolate, but the fit misses a row by {misses.max():.3g}. Equal "
            "rows have different targets, or the kernel is too rigid. Use noise='auto'."
        ]

    def _joint(self, X: Any) -> tuple[Array, Array]:
        """The latent means (n, k), and their covariance (n, n) in units of the kernel."""
        posterior, backend = self._fit_.posterior, self._backend
        return posterior.mean(X, backend), posterior.covariance(X, backend)

    @property
    def _units(self) -> Array | float:
        return self._fit_.posterior.units

    def _predict_with_quantiles(self, X: Any, quantiles: ArrayLike) -> tuple[Array, Array]:
        levels = check_quantiles(quantiles)
        (mean, variance), likelihood = self._marginals(self._checked_rows(X)), self._likelihood()
        noise = np.asarray(self._typical_noise_ * self._units**2)
        return likelihood.scores(mean, variance), likelihood.quantiles(
            mean, variance, noise, levels
        )

    def _predict_with_interval(self, X: Any, coverage: float) -> tuple[Array, Array]:
        return self._predict_with_quantiles(X, central_levels(coverage))

    def _summary(self) -> FitSummary:
        return replace(super()._summary(), predict_with_quantiles=self._predict_with_quantiles)

    def _likelihood(self) -> Numeric:
        return NUMERIC[getattr(self, "_likelihood_", self.likelihood)]

    def _fixed_noise(self) -> float | None:
        if not self._likelihood().has_noise:
            return 0.0
        return None if isinstance(self.noise, str) else float(self.noise)

    def _check_options(self) -> Backend:
        check_choice("likelihood", self.likelihood, NUMERIC)
        noise, likelihood = self.noise, NUMERIC[self.likelihood]
        if isinstance(noise, bool) or not (isinstance(noise, Real) and 0 <= float(noise) < np.inf):
            check_choice("noise", noise, ["auto"], "a variance of 0 or more")
        elif not likelihood.has_noise or not (noise or likelihood.is_gaussian):
            raise ValueError(
                f"likelihood={self.likelihood!r} cannot have noise={noise}. Leave noise='auto', or "
                "use likelihood='gaussian'."
            )
        backend = super()._check_options()
        if self._asks_for_nearest:
            self._check_nearest(backend)
        return backend

    def _check_nearest(self, backend: Backend) -> None:
        if self.likelihood != "gaussian":
            need = "likelihood='gaussian'. Fit that to the logarithm of y"
        elif backend.name != "cpu":
            need = "device='cpu'. Use that"
        elif not is_stationary(self._given_kernel()):
            need = (
                "a kernel made of RBF, Matern, Laplacian and Periodic. Write a linear term as "
                "trend='linear'"
            )
        else:
            return
        raise ValueError(f"centers='nearest' needs {need}, or use centers='auto'.")

    def _keeps_sparse(self, n_columns: int) -> bool:
        if (keeps := super()._keeps_sparse(n_columns)) and self._asks_for_nearest:
            raise ValueError(
                f"centers='nearest' needs few columns, and this sparse X has {n_columns:,}. Use "
                "centers='auto'."
            )
        return keeps

    def _collects(self, source: Source, n_rows: int, width: int) -> bool:
        return self._asks_for_nearest or super()._collects(source, n_rows, width)

    def _target_units(self, census: Census) -> Array | float:
        totals = census.totals
        assert isinstance(totals, Extremes)
        self._likelihood_, spread = self.likelihood, totals.summary.spread
        self._likelihood().check(*totals.range)
        if len(spread) > 1 and not self._likelihood().is_gaussian:
            raise ValueError(
                f"likelihood={self.likelihood!r} takes one target. Fit each on its own."
            )
        in_units_of_y = self._fixed_noise() or has_fixed_amplitude(self._given_kernel())
        return 1.0 if in_units_of_y or len(spread) == 1 else totals.relative_spreads

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = getattr(
            NUMERIC.get(self.likelihood), "has_log_link", False
        )
        tags.target_tags.multi_output = self.likelihood == "gaussian"
        return tags


class GPClassifier(ProcessModel, Classification):
    """Gaussian process classification, by expectation propagation.

    Two classes have a logistic likelihood and one latent function. More have a softmax and one
    each, with one kernel for all. It takes the parameters of `GPRegressor` but `likelihood` and
    `noise`, and has its attributes. A `sample_weight` counts observations, so its size matters.

    Parameters
    ----------
    class_weight : dict or "balanced", default=None
        Multiplies the rows' weights by class. The probabilities follow the weighted classes.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    held_out_predictions_ : ndarray of shape (m, n_classes)

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from eigenfit import GPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> GPClassifier().fit(X[::5], y[::5]).predict_proba(X[:5]).shape
    (5, 3)
    """

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        class_weight: Any = None,
        trend: Any = "constant",
        centers: ArrayLike | str = "auto",
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.class_weight = class_weight
        self.trend = trend
        self.centers = centers
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def decision_function(self, X: ArrayLike) -> Array:
        """The log odds (n,) of ``classes_[1]``, or the log probabilities (n, k) of more classes."""
        return super().decision_function(X)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Probabilities (n, n_classes), averaged over the posterior."""
        return super().predict_proba(X)

    def _likelihood(self) -> Likelihood:
        return Logistic() if self._one_target_ else Softmax()

    def _probabilities(self, scores: Array) -> Array:
        return expit(scores * [-1, 1]) if self._one_target_ else softmax(scores, axis=1)
