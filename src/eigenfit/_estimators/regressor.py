"""Kernel regression."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_array

from eigenfit._common import Array
from eigenfit._estimators.intervals import around, half_width, residual_table
from eigenfit._estimators.lazy import lazy_on_dask
from eigenfit._estimators.model import Encoder, Model
from eigenfit._estimators.scoring import RegressorMixin
from eigenfit._estimators.spectral import SpectralModel
from eigenfit._estimators.training_set import Observations


class Regression(RegressorMixin, Model):
    """Numeric targets in, predictions and intervals out."""

    @lazy_on_dask
    def predict(self, X: ArrayLike) -> Array:
        """Predict the targets.

        Parameters
        ----------
        X : array-like of shape (n, d), or (n, m) for a precomputed kernel

        Returns
        -------
        ndarray of shape (n,) or (n, k)
        """
        scores = self._scores(X)
        return scores[:, 0] if self._one_target_ else scores

    @lazy_on_dask
    def predict_interval(self, X: ArrayLike, *, coverage: float = 0.9) -> Array:
        """Intervals of one width that hold about the share `coverage` of new targets.

        The width is a quantile of the fit's own held-out residuals. Coverage is approximate, and
        an average over rows like the training rows: it is no guarantee for any one row.

        Parameters
        ----------
        X : array-like of shape (n, d)
        coverage : float, default=0.9

        Returns
        -------
        ndarray of shape (n, 2) or (n, k, 2)
            Lower and upper ends. They are infinite if the fit had fewer than
            ``coverage / (1 - coverage)`` held-out rows.
        """
        return around(self.predict(X), half_width(self._residual_sizes_, coverage))

    def _check_targets(self, y: Any) -> Array:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")

    def _encoder(self, targets_and_weights: Iterable[tuple[Array, Array]]) -> Encoder:
        shape = next(iter(targets_and_weights), [np.empty(0)])[0].shape[1:]
        self._one_target_ = not shape

        def encode(y: Array, w: Array) -> tuple[Array, Array, Array]:
            if y.shape[1:] != shape:
                raise ValueError("Every batch must have the same number of targets in y.")
            return y, y.reshape(len(y), -1), w

        return encode

    def _keep_held_out(self, observations: Observations) -> None:
        residuals = observations.Y - observations.predictions
        count = observations.n_independent
        self._residual_sizes_ = residual_table(residuals, observations.w, count)
        self._held_out_ = observations.for_display()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class SpectralRegressor(Regression, SpectralModel):
    """Kernel regression that chooses its own length scale and regularization.

    The model is ``f(x) = k(x, centers_) @ dual_coef_ + intercept_``. With all m rows as centres,
    ``dual_coef_ = g(K / m) y / m`` for a filter g.

    An option that is named is honoured or refused. Only "auto" may approximate, and the fitted
    attributes say what ran.

    Parameters
    ----------
    kernel : str, Kernel or callable, default="rbf"
        "rbf", "matern", "laplacian", "linear", "polynomial", "sigmoid", "precomputed", an object
        from `eigenfit.kernels`, or a function k(X, Z) that returns a matrix.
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
        With its length scale settled.
    filter_ : Filter
    selection_, solver_ : str
    centers_ : ndarray of shape (n_centers, d)
        Copies of a row appear once. None for a basis or a precomputed kernel.
    dual_coef_ : ndarray of shape (n_centers,) or (n_centers, k)
    coef_ : ndarray of shape (n_functions,) or (k, n_functions)
        In place of `dual_coef_`, for a `kernels.Basis`.
    intercept_ : float or ndarray of shape (k,)
    spectrum_ : Spectrum
        That of a sample of rows unless ``solver_`` is "eigh".
    path_ : dict of ndarray of shape (n_regs,)
        For each "reg" tried: its "score" (lower is better; for "loo" and "cv" the weighted mean
        squared held-out error; one column for each target with `per_target`), its
        "effective_dimension" (NaN for the iterative solver) and the "n_samples" behind both.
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
