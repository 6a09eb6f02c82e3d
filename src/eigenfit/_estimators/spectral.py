"""Kernel regression and classification with any filter."""

from functools import partial
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from eigenfit import _thresholds as thresholds
from eigenfit._backends import Backend
from eigenfit._backends.base import blocks
from eigenfit._common import Array, check_choice, check_count, check_flag, check_positive
from eigenfit._estimators.expansion import KernelModel
from eigenfit._estimators.spectral_fit import fit_spectral
from eigenfit._estimators.tasks import Classification, Regression
from eigenfit._estimators.training_set import TrainingSet
from eigenfit._input import checks
from eigenfit._input.census import Census
from eigenfit._input.targets import Extremes, Targets
from eigenfit._selection import SELECTIONS
from eigenfit._solvers.plan import Request, as_grid, solver_names
from eigenfit._solvers.problem import HeldOut, Problem
from eigenfit._state import NOT_NEGATIVE, Floats, Sizes, require
from eigenfit._uncertainty.conformal import SizeCalibrator
from eigenfit._uncertainty.probabilities import Slopes
from eigenfit._uncertainty.reach import Reach
from eigenfit.filters._names import as_filter
from eigenfit.kernels import Kernel
from eigenfit.kernels._names import check_symmetric
from eigenfit.kernels._radial import has_automatic_scale, with_scale

_SURVEYED_ROWS = 1500  # that show where the training rows lie


class SpectralModel(KernelModel):
    """Hands a training set to the planner and the solvers, and keeps what they find."""

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        filter: Any = "tikhonov",
        reg: ArrayLike | str = "auto",
        selection: str = "auto",
        cv: Any = None,
        per_target: bool = False,
        fit_intercept: bool = True,
        centers: ArrayLike | str = "auto",
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.filter = filter
        self.reg = reg
        self.selection = selection
        self.cv = cv
        self.per_target = per_target
        self.fit_intercept = fit_intercept
        self.centers = centers
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _check_options(self) -> Backend:
        check_choice("selection", self.selection, SELECTIONS)
        check_choice("solver", self.solver, solver_names())
        check_flag("per_target", self.per_target)
        check_flag("fit_intercept", self.fit_intercept)
        if self.tol is not None:
            check_positive("tol", self.tol)
        if self.max_iter is not None:
            check_count("max_iter", self.max_iter)
        as_grid(self.reg)
        as_filter(self.filter)
        return super()._check_options()

    def _target_units(self, census: Census) -> Array | float:
        """Targets of very unlike sizes get the same say in what is searched for all of them."""
        if not isinstance(census.totals, Extremes) or self.per_target:
            return 1.0
        spread = census.totals.summary.spread
        automatic = not self._precomputed and has_automatic_scale(self._checked_kernel())
        alike = spread.max() <= 3 * spread[spread > 0].min(initial=np.inf)
        searches = automatic or as_grid(self.reg) is None
        return census.totals.relative_spreads if searches and not alike else 1.0

    def _fit_training_set(
        self, training: TrainingSet, kernel: Kernel, targets: Targets, backend: Backend
    ) -> HeldOut:
        data = training.data
        kernel = self._settled(kernel, data, self.fit_intercept)
        if not (kernel._definite or self._precomputed):
            X = data.sample(200).X
            probe = with_scale(kernel, data.columns.spread, 1)._tiles(X, backend, np.float64)
            check_symmetric(backend.to_numpy(probe(X)), "The kernel")
        if data.n_rows < 2 and self.selection == "cv":
            raise ValueError("selection='cv' needs more than 1 sample.")
        problem = Problem(
            data=data,
            kernel=kernel,
            filter=as_filter(self.filter),
            regs=as_grid(self.reg),
            selection=self.selection,
            folds=training.folds,
            per_target=self.per_target,
            intercept=bool(self.fit_intercept),
            backend=backend,
            seed=checks.as_seed(self.random_state),
            tol=self.tol,
            max_iter=self.max_iter,
        )
        request = Request(self._checked_centers(), self.solver)
        self._fit_, held_out, warnings = fit_spectral(training, problem, request, targets)
        self._warnings_ += warnings
        return held_out

    def _scores(self, X: Any) -> Array:
        X = self._checked_rows(X)
        return self._fit_.posterior.mean(X, self._backend)


class SpectralRegressor(Regression, SpectralModel):
    """Kernel regression that chooses its own length scale and regularization.

    The model is ``f(x) = k(x, centers_) @ dual_coef_ + intercept_``. With all m rows as centres,
    ``dual_coef_ = g(K / m) y / m`` for a filter g.

    An option that is named is honoured or refused. Only "auto" may approximate, and the fitted
    attributes say what ran.

    Parameters
    ----------
    kernel : str, Kernel or callable, default="rbf"
        "rbf", "matern", "laplacian", "linear", "polynomial", "sigmoid", "tanimoto", "precomputed",
        an object from `eigenfit.kernels`, or a function k(X, Z) that returns a matrix.
    filter : str, Filter or callable, default="tikhonov"
        "tikhonov", "iterated_tikhonov", "coefficient", "landweber", "nu_method", "gradient_flow",
        "cutoff", an object from `eigenfit.filters`, or a function g(s, reg).
    reg : "auto", float or array-like of shape (n_regs,), default="auto"
        The regularization on the scale of K / m, or candidates for it. Larger is smoother.
        scikit-learn's ``alpha`` is m times it.
    selection : {"auto", "loo", "cv", "gcv", "evidence", "lepskii", "eric"}, default="auto"
        The criterion that chooses reg. "eric" is a heuristic built on entropy numbers.
    cv : int, splitter or list of (train, test), default=None
        As in scikit-learn. Giving it, or groups, makes ``selection="auto"`` mean "cv".
    per_target : bool, default=False
        Choose one reg for each target.
    fit_intercept : bool, default=True
        Fit an unpenalised constant.
    centers : "auto", "all", int or array-like of shape (n_centers, d), default="auto"
        Chooses the model: the points at which the kernel is placed.
    solver : {"auto", "eigh", "cholesky", "iterative"}, default="auto"
        Chooses the algorithm.
    tol : float, default=None
        The iterative solver stops when the error left in its fitted values is this share of the
        target's standard deviation. None stops at 8% of the held-out error.
    max_iter : int, default=None
        The limit on each iterative solve. None is 300, or 2,000 for Landweber and the ν-method.
    device : str, default="cpu"
        "cuda" or "cuda:N" runs on a GPU, through PyTorch.
    n_jobs : int, default=None
        Threads. None uses all cores, or as many as BLAS has been limited to.
    random_state : int, RandomState or None, default=0
        Seeds the samples, centres and default folds.
    verbose : bool, default=False
        Show progress on standard error.

    Attributes
    ----------
    reg_ : float, or ndarray of shape (k,) with `per_target`
    kernel_ : Kernel or "precomputed"
        With the length scale that was chosen.
    filter_ : Filter
    selection_, solver_ : str
    centers_ : ndarray of shape (n_centers, d)
        Copies of a row appear once. Sparse where X stayed so. None for a basis, a precomputed
        kernel, or a linear kernel that was loaded from a file.
    dual_coef_ : ndarray of shape (n_centers,) or (n_centers, k)
    coef_ : ndarray of shape (n_functions,) or (k, n_functions)
        In place of `dual_coef_`, for a `kernels.Basis`. A linear kernel has both, and predicts
        ``(X - kernel_.origin_) @ coef_.T + intercept_``.
    intercept_ : float or ndarray of shape (k,)
    spectrum_ : Spectrum
        That of a sample of rows unless ``solver_`` is "eigh".
    path_ : dict of ndarray of shape (n_regs,)
        For each "reg" tried: its "score" (lower is better; for "loo" and "cv" the weighted mean
        squared held-out error; one column for each target with `per_target`), its
        "effective_dimension" (NaN for the iterative solver) and the "n_samples" behind both.
    held_out_predictions_ : ndarray of shape (m,) or (m, k)
        In the order of the training rows, with NaN for those that were not held out.
    n_iter_ : int
        The most iterations of any solve, or 1 for a direct solver.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from eigenfit import SpectralRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = SpectralRegressor().fit(X[:400], y[:400])
    >>> model.predict_interval(X[400:]).shape
    (42, 2)
    """

    _calibrator_: SizeCalibrator
    _reach_: Reach | None = None
    _spreads_: Annotated[Array | None, Floats("k"), NOT_NEGATIVE] = None  # of the targets

    def _check_state(self, sizes: Sizes) -> None:
        require((self._reach_ is None) == (self._spreads_ is None), "_reach_")

    def _fit_training_set(
        self, training: TrainingSet, kernel: Kernel, targets: Targets, backend: Backend
    ) -> HeldOut:
        held_out = super()._fit_training_set(training, kernel, targets, backend)
        # A linear model is taken at its word beyond the data. A wide X is treated as a sparse one.
        is_narrow = training.data.n_columns <= thresholds.MOST_DENSIFIED_COLUMNS
        if is_narrow and self._dense_centers is not None and not hasattr(self, "coef_"):
            spreads, X = (
                training.data.targets.spread * training.units,
                training.data.sample(_SURVEYED_ROWS).X,
            )
            predict = partial(self._fit_.posterior.mean, backend=backend)
            self._reach_ = Reach.of_numbers(X.astype(np.float64), predict, spreads)
            self._spreads_ = spreads if self._reach_ else None
        return held_out

    def _predict_with_interval(self, X: Any, coverage: float) -> tuple[Array, Array]:
        if self.__dict__.get("_reach_") is None:
            return super()._predict_with_interval(X, coverage)
        predicted, X = self._scores(X), self._checked_rows(X)
        parts = blocks(X.shape[0], 1 + 2**20 // X.shape[1])
        beyond = np.concatenate([self._reach_(X[part].astype(np.float64)) for part in parts])  # type: ignore[misc]
        widths = self._half_widths(beyond, coverage)
        return predicted, np.stack([predicted - widths, predicted + widths], axis=-1)

    def _half_widths(self, beyond: Any, coverage: float) -> Any:
        """Shape (n, k), for rows that are so far (n, 1) beyond the training rows."""
        usual = self._calibrator_.half_width(coverage)
        return np.hypot(usual, beyond * (self._spreads_ * ndtri(0.5 + coverage / 2)))

    def predict_gradient(self, X: ArrayLike) -> Array:
        """The gradient of `predict` in the columns: (n, d), or (n, k, d) for k targets."""
        X = self._checked_rows(X)
        return self._squeezed(self._fit_.posterior.gradient(X, self._backend))


class SpectralClassifier(Classification, SpectralModel):
    """Kernel classification by least squares on ±1 targets, with calibrated probabilities.

    It takes the parameters of `SpectralRegressor` and has its attributes, with one target for two
    classes and one for each class otherwise.

    Parameters
    ----------
    class_weight : dict or "balanced", default=None
        Multiplies the rows' weights by class. The probabilities follow the weighted classes.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from eigenfit import SpectralClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> SpectralClassifier().fit(X, y).predict_proba(X[:5]).shape
    (5, 3)
    """

    _slopes_: Slopes

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        filter: Any = "tikhonov",
        reg: ArrayLike | str = "auto",
        selection: str = "auto",
        cv: Any = None,
        per_target: bool = False,
        fit_intercept: bool = True,
        class_weight: Any = None,
        centers: ArrayLike | str = "auto",
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            kernel,
            filter=filter,
            reg=reg,
            selection=selection,
            cv=cv,
            per_target=per_target,
            fit_intercept=fit_intercept,
            centers=centers,
            solver=solver,
            tol=tol,
            max_iter=max_iter,
            device=device,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.class_weight = class_weight
