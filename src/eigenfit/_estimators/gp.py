"""Gaussian process regression."""

from dataclasses import replace
from numbers import Real
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from eigenfit import _thresholds as thresholds
from eigenfit._backends import Backend
from eigenfit._common import Array, check_choice, check_count
from eigenfit._estimators.components import Components
from eigenfit._estimators.growing import Growing
from eigenfit._estimators.kept_rows import KeptRows
from eigenfit._estimators.noisy_regression import NoisyRegression
from eigenfit._estimators.process import ProcessModel
from eigenfit._estimators.process_advice import advise_on_dispersion, advise_on_interpolation
from eigenfit._estimators.process_gaps import fit_with_gaps, with_gaps_marked
from eigenfit._estimators.process_targets import TargetsFit, fit_targets
from eigenfit._estimators.process_trial import Setup
from eigenfit._estimators.sources import record_sources
from eigenfit._estimators.summary import FitSummary
from eigenfit._estimators.training_set import Observations, TrainingSet
from eigenfit._inference.likelihoods import NUMERIC, Numeric
from eigenfit._inference.parameters import has_fixed_amplitude
from eigenfit._input.batch import Batch
from eigenfit._input.census import Census
from eigenfit._input.checks import check_weights
from eigenfit._input.sources import Source
from eigenfit._input.targets import Extremes, Targets
from eigenfit._solvers.nearest.kriging import is_stationary
from eigenfit._solvers.posterior import central_differences
from eigenfit._solvers.problem import HeldOut
from eigenfit._solvers.roughness import MOST_COLUMNS
from eigenfit._state import Size, Sizes, require
from eigenfit._uncertainty.conformal import central_levels, check_quantiles
from eigenfit._uncertainty.predictive import Predictive
from eigenfit._uncertainty.row_variances import NewRows
from eigenfit.kernels import Kernel
from eigenfit.kernels._sparse import SparseRows


class GPRegressor(ProcessModel, NoisyRegression, Components, Growing):
    """Gaussian process regression that learns its kernel and noise from the evidence.

    It needs no bounds, restarts or scaling. Several targets may have NaN gaps, which they then fill
    from one another as far as they move together. The latent function is the trend plus
    ``kernel_(x, centers_) @ dual_coef_``. On few rows, "auto" averages that function over the
    kernels that fit them, and these attributes describe the most probable one.

    Parameters
    ----------
    kernel : str, Kernel or callable, default="auto"
        As for `SpectralRegressor`, but not "precomputed". "auto" chooses among the Matérn kernels
        and RBF. Each term's amplitude is learnt, and so is each parameter that is "auto". A term
        written as a number times a kernel keeps that number as its variance. With a date in X,
        "auto" gives a trend, seasons and a short-term part. Categories get a `Levels` kernel.
    likelihood : str, default="auto"
        "auto" chooses among Gaussian, Student's and lognormal noise, which may vary with X and
        between targets. "gaussian" is the plain, exact process, and "student" discounts outliers.
        "lognormal", "poisson", "negative_binomial", "gamma" and "tweedie" (of power 1.5) have a log
        link and one target. Give a rate as y, with its exposure as `sample_weight`.
    noise : "auto" or float, default="auto"
        The variance of a row of mean weight, in y's units. A number makes the noise Gaussian, and 0
        interpolates. Under a log link it is the dispersion, and "poisson" has none.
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
    likelihood_ : str, or a list if several targets differ in it
    kernel_ : Kernel, or a list of one for each target
        With every amplitude and parameter as a number. Several targets share one kernel, unless
        "auto" finds them better fitted apart. Each is then scaled by its own deviation, unless an
        amplitude or the noise was given, and `kernel_` is in units of their mean variance.
    parameters_ : DataFrame
        Each learnt parameter by name, with its "estimate" and the "lower" and "upper" end of an
        approximate 90% interval. With several targets, the index starts with the target's position.
    noise_ : float, ndarray of shape (k,) or None
        Its mean over the rows, where it varies.
    outliers_ : ndarray of int
        The positions of the training rows that were discounted.
    log_marginal_likelihood_value_ : float
        The log evidence, with the trend's coefficients integrated out under a flat prior.
    trend_coef_ : ndarray of shape (n_terms,) or (k, n_terms)
        Of the constant, which is also `intercept_`, and then of the trend's columns.
    held_out_predictions_ : ndarray of shape (m,) or (m, k)
        Each row's prediction without it and its group, at the kernel that all rows chose. Where
        the fit averages over kernels, it is at one that was learnt without the row.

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
    _predictives_: Annotated[list[Predictive], Size("k")]
    _kept_rows_: KeptRows | None = None  # from which `partial_fit` learns again

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        likelihood: str = "auto",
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
        X = self._checked_rows(X)
        if return_std:
            latent, variance = self._fit_.posterior.marginals(X, self._backend)
        else:
            latent, covariance = self._joint(X)
            variance = np.einsum("iik->ik", covariance)
        mean, spreads = self._means(X, latent, variance + self._group_variance_), []
        for j, predictive in enumerate(self._predictives_):
            of_y, y = predictive.likelihood.covariance, mean[:, j]
            if return_std:
                spreads.append(np.sqrt(of_y(y * y, predictive.log_variance(variance[:, j]))))
            else:
                spreads.append(of_y(y[:, None] * y, predictive.log_covariance(covariance[..., j])))
        spread = np.stack(spreads, axis=-1)
        return (mean[:, 0], spread[..., 0]) if self._one_target_ else (mean, spread)

    def sample_y(self, X: ArrayLike, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Draw functions from the posterior, without the noise.

        Beyond 2,000 rows the draws are approximate, and take memory in proportion to the rows.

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
        X, posterior, backend = self._checked_rows(X), self._fit_.posterior, self._backend
        latent, random = posterior.mean(X, backend), check_random_state(random_state)
        draws = latent[..., None] + posterior.draw_errors(X, n_samples, random, backend)
        functions = [
            predictive.function(self._noise_columns(X), latent[:, [j]], draws[:, j])
            for j, predictive in enumerate(self._predictives_)
        ]
        return self._squeezed(np.stack(functions, axis=1))

    def predict_gradient(self, X: ArrayLike) -> Array:
        """The gradient of `predict` in the columns: (n, d), or (n, k, d) for k targets."""
        X, posterior = self._checked_rows(X), self._fit_.posterior
        if all(
            each.likelihood.is_gaussian and not each.likelihood.has_log_link
            for each in self._predictives_
        ):
            return self._squeezed(posterior.gradient(X, self._backend))
        posterior.gradient(X[:1], self._backend)  # It refuses what has no gradient.
        spread = self.centers_.std(axis=0)
        X = X.toarray() if sparse.issparse(X) else X
        steps = 1e-5 * np.where(spread > 0, spread, 1)
        return self._squeezed(central_differences(self._predict_checked, X, steps))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R². Each target is scored on the rows that have it."""
        given = with_gaps_marked(Batch(X, y))
        if given.gaps is None:
            return super().score(X, y, sample_weight)
        weights = check_weights(sample_weight, len(given.y))[:, None] * ~given.gaps
        columns = zip(given.y.T, self.predict(X).T, weights.T, strict=True)
        return float(np.mean([r2_score(a, b, sample_weight=w) for a, b, w in columns if w.any()]))

    @property
    def likelihood_(self) -> Any:
        """The name of the one that ran, or a list of each target's if they differ."""
        check_is_fitted(self)
        names = [predictive.likelihood_name for predictive in self._predictives_]
        return names[0] if len(set(names)) == 1 else names

    def _check_state(self, sizes: Sizes) -> None:
        if self._kept_rows_:
            require(self._kept_rows_.centers.max() < self.centers_.shape[0], "_kept_rows_")

    def _prepared(self, given: Batch) -> Batch:
        return with_gaps_marked(super()._prepared(given))

    def _fit_source(
        self, source: Source, census: Census, targets: Targets, backend: Backend, seed: int
    ) -> Observations:
        if not source.in_memory or (batch := source.collect(census.n_given)).gaps is None:
            return super()._fit_source(source, census, targets, backend, seed)
        self._target_units(census)  # It refuses a likelihood of one target.
        kernel = self._checked_kernel()
        kernel = SparseRows.for_fit(kernel, batch.X) if census.is_sparse else kernel

        def prepare(rows: Batch, target: Targets) -> tuple[Setup, TrainingSet]:
            training = self._training_set(rows, target, np.inf, backend, seed)
            return self._setup(training, kernel, backend), training

        fitted, self._held_out_rows_, shown = fit_with_gaps(batch, self.likelihood, prepare)
        self._keep_targets(fitted, shares_noise=False)
        self._outliers_ = np.flatnonzero(fitted.is_outlier)  # type: ignore[arg-type]
        centers = np.maximum(np.cumsum(batch.w > 0) - 1, 0)
        self._kept_rows_ = KeptRows.of(batch, centers).unless_too_many()
        self._calibrate(shown)
        kept = self._dense_centers
        self._source_records_ = record_sources(self._held_out_, batch, targets, shown, kept)
        return shown

    def _keep_targets(self, fitted: TargetsFit, shares_noise: bool) -> None:
        self._keep(fitted.fit, fitted.group_variance, fitted.learners)
        self._predictives_, likelihood = fitted.predictives, self._likelihood()
        self.noise_ = float(fitted.noise[0]) if shares_noise else fitted.noise
        if not (likelihood.has_noise or likelihood.has_dispersion):
            self.noise_ = None
            self._warnings_ += advise_on_dispersion(fitted.held_out, fitted.held_out_means)

    def _fit_training_set(
        self, training: TrainingSet, kernel: Kernel, targets: Targets, backend: Backend
    ) -> HeldOut:
        assert targets.extremes is not None
        setup = self._setup(training, kernel, backend)
        fitted = fit_targets(setup, self.likelihood, training, targets.extremes, targets.is_single)
        self._keep_targets(fitted, np.ndim(training.units) == 0 and not np.ptp(fitted.noise))
        flags = fitted.is_outlier
        self._outliers_ = None if flags is None else training.positions_of(flags)
        is_exact = self.centers_ is not None and self.centers_.shape[0] == training.data.n_rows
        may_learn_again = fitted.is_learnt and is_exact and isinstance(self.centers, str)
        self._kept_rows_ = KeptRows.of_training(training) if may_learn_again else None
        rows = replace(fitted.held_out, Y=fitted.held_out.Y / training.units)
        return HeldOut(rows, rows.Y - fitted.held_out_means / training.units)

    def _calibrate(self, held_out: Observations) -> None:
        outliers: Any = [] if self._outliers_ is None else self._outliers_
        super()._calibrate(held_out[~np.isin(held_out.positions, outliers)])
        self._warnings_ += self._interpolation_advice(slice(None))

    def _interpolation_advice(self, rows: slice) -> list[str]:
        if (
            self._fixed_noise() != 0
            or not self._likelihood().is_gaussian
            or self._predictives_[0].usual_known
        ):
            return []
        return advise_on_interpolation(self._fit_, self._held_out_["targets"], rows)

    def _noise_columns(self, X: Any) -> Array:
        """Those along which the noise may vary."""
        if sparse.issparse(self.centers_):
            return np.empty((X.shape[0], 0))
        return (
            X.toarray()
            if sparse.issparse(X) and any(each.needs_columns for each in self._predictives_)
            else X
        )

    def _means(self, X: Any, latent: Array, variance: Array) -> Array:
        """Those (n, k) of y, for checked rows."""
        columns = self._noise_columns(X)
        return np.hstack(
            [
                each.mean(columns, latent[:, [j]], variance[:, [j]])
                for j, each in enumerate(self._predictives_)
            ]
        )

    def _scores(self, X: Any) -> Array:
        return self._predict_checked(self._checked_rows(X))

    def _predict_checked(self, X: Any) -> Array:
        if not self._predictives_[0].likelihood.is_gaussian:
            return self._means(X, *self._marginals(X))
        latent = self._fit_.posterior.mean(X, self._backend)
        return self._means(X, latent, latent)

    def _joint(self, X: Any) -> tuple[Array, Array]:
        """The latent means (n, k), and their covariances (n, n, k)."""
        posterior, backend = self._fit_.posterior, self._backend
        mean, covariance = (
            posterior.mean(X, backend),
            np.atleast_3d(posterior.covariance(X, backend)),
        )
        return mean, covariance * (np.ones(mean.shape[1]) * posterior.units**2)

    def _predict_with_quantiles(
        self, X: Any, quantiles: ArrayLike, new: NewRows = NewRows()
    ) -> tuple[Array, Array]:
        levels, X = check_quantiles(quantiles), self._checked_rows(X)
        (latent, variance), columns = self._marginals(X), self._noise_columns(X)
        by_target = [
            each.quantiles(columns, latent[:, [j]], variance[:, [j]], levels, *new.of_target(j))
            for j, each in enumerate(self._predictives_)
        ]
        return self._means(X, latent, variance), np.stack(by_target, axis=1)

    def _predict_with_interval(
        self, X: Any, coverage: float, new: NewRows = NewRows()
    ) -> tuple[Array, Array]:
        return self._predict_with_quantiles(X, central_levels(coverage), new)

    def _summary(self) -> FitSummary:
        return replace(super()._summary(), predict_with_quantiles=self._predict_with_quantiles)

    def _for_file(self) -> dict[str, Any]:
        # Other predictions depend on the variance, for which even a linear model needs its rows.
        if not hasattr(self, "coef_") or not self._predictives_[0].likelihood.is_gaussian:
            return dict(vars(self))
        return super()._for_file() | {"_kept_rows_": None}

    def _likelihood(self) -> Numeric:
        """The one that was named. "auto" starts from a Gaussian one."""
        return NUMERIC["gaussian" if self.likelihood == "auto" else self.likelihood]

    def _fixed_noise(self) -> float | None:
        if not (self._likelihood().has_noise or self._likelihood().has_dispersion):
            return 0.0
        return None if isinstance(self.noise, str) else float(self.noise)

    def _check_options(self) -> Backend:
        check_choice("likelihood", self.likelihood, ("auto", *NUMERIC))
        noise, likelihood = self.noise, self._likelihood()
        takes_noise = (
            likelihood.has_noise or likelihood.has_dispersion
        ) and likelihood.name != "student"
        if isinstance(noise, bool) or not (isinstance(noise, Real) and 0 <= float(noise) < np.inf):
            check_choice("noise", noise, ["auto"], "a variance of 0 or more")
        elif not takes_noise or not (noise or likelihood.is_gaussian):
            raise ValueError(
                f"likelihood={self.likelihood!r} cannot have noise={noise}. Leave noise='auto', or "
                "use likelihood='gaussian'."
            )
        backend = super()._check_options()
        if self._asks_for_nearest:
            self._check_nearest(backend)
        return backend

    def _check_nearest(self, backend: Backend) -> None:
        if not self._likelihood().is_gaussian:
            need = "likelihood='gaussian' or 'lognormal'. Use one of those"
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
        # The nearest-neighbour and state-space solvers need an array, and centres can blur much.
        is_narrow = 1 < width <= MOST_COLUMNS and n_rows * width <= thresholds.MOST_COLLECTED_CELLS
        is_free = isinstance(self.centers, str) and self._likelihood().is_gaussian
        wants_array = self._asks_for_nearest or (is_narrow and is_free)
        return wants_array or super()._collects(source, n_rows, width)

    def _target_units(self, census: Census) -> Array | float:
        totals = census.totals
        assert isinstance(totals, Extremes)
        spread = totals.summary.spread
        self._likelihood().check(*totals.range)
        if len(spread) > 1 and (
            self._likelihood().has_log_link or not self._likelihood().is_gaussian
        ):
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
        tags.target_tags.multi_output = self.likelihood in ("auto", "gaussian", "student")
        return tags
