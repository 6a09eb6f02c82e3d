"""Basis expansions with an l1 penalty."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from eigenfit._backends import Backend, get_backend
from eigenfit._backends.base import blocks
from eigenfit._common import Array, check_choice, check_flag
from eigenfit._data.splits import Folds
from eigenfit._estimators.advice import give_advice
from eigenfit._estimators.kernel_fit import RegPath
from eigenfit._estimators.model import Model
from eigenfit._estimators.tasks import Classification, Regression
from eigenfit._estimators.training_set import TrainingSet
from eigenfit._input.targets import Targets
from eigenfit._selection import SELECTIONS
from eigenfit._solvers.lasso import solve_lasso
from eigenfit._solvers.plan import as_grid
from eigenfit._solvers.problem import HeldOut, LeastSquares
from eigenfit._state import Floats, Sizes, require
from eigenfit._uncertainty.conformal import SizeCalibrator
from eigenfit._uncertainty.probabilities import Slopes
from eigenfit.kernels import Basis, Kernel
from eigenfit.kernels._base import Columns
from eigenfit.kernels._basis import stored_width

_SELECTIONS = ("auto", "cv", "eric")
_BASIS_ROWS = 20_000  # of a stream, to fit the basis on


def as_basis(basis: Any) -> Basis:
    """The kernel that fits and evaluates a `basis` parameter."""
    return Basis(np.asarray if basis is None else basis)


def columns_of(X: Array, Y: Array) -> Columns:
    """What a kernel may learn from these rows. Its origin stays where it is."""
    return Columns(X.shape[1], lambda: (X.mean(axis=0), X.std(axis=0)), lambda: (X, Y), False)


class SparseModel(Model):
    """Fits an l1 path to a training set."""

    basis_: Any
    reg_: float
    selection_: str
    path_: RegPath
    coef_: Array
    intercept_: Annotated[Array, Floats("k")] | float

    def __init__(
        self,
        basis: Any = None,
        *,
        reg: ArrayLike | str = "auto",
        selection: str = "auto",
        cv: Any = None,
        fit_intercept: bool = True,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.basis = basis
        self.reg = reg
        self.selection = selection
        self.cv = cv
        self.fit_intercept = fit_intercept
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _check_state(self, sizes: Sizes) -> None:
        n_columns, targets = sizes["n_columns"], () if self._one_target_ else (sizes["k"],)
        width = n_columns if self.basis_ is None else stored_width(self.basis_, n_columns)
        require(Floats(*targets, width)(self.coef_, sizes), "coef_")
        require(np.shape(self.intercept_) == targets, "intercept_")

    def _check_options(self) -> Backend:
        if self.selection in SELECTIONS and self.selection not in _SELECTIONS:
            raise ValueError(
                f"selection={self.selection!r} needs a fit that is linear in y, and an l1 fit is "
                "not. Use 'cv' (cv=LeaveOneOut() refits for each row) or 'eric'."
            )
        check_choice("selection", self.selection, _SELECTIONS)
        check_flag("fit_intercept", self.fit_intercept)
        as_grid(self.reg)
        return get_backend("cpu", self.n_jobs)

    def _sample_size(self) -> int:
        return _BASIS_ROWS

    def _checked_kernel(self) -> Kernel:
        basis = as_basis(self.basis)
        basis._check(self.n_features_in_)
        return basis

    def _folds(self, training: TrainingSet) -> Folds | None:
        """None where the entropy criterion chooses."""
        if self.selection == "eric" and training.folds:
            raise ValueError(
                "selection='eric' treats rows as independent and would ignore cv and groups. Use "
                "selection='cv' with them."
            )
        alone = training.data.n_rows < 2
        if self.selection == "cv" and alone:
            raise ValueError("selection='cv' needs more than 1 sample. Use selection='auto'.")
        if self.selection == "eric" or alone:
            return None
        return training.folds or training.data.random_folds()

    def _fit_training_set(
        self, training: TrainingSet, kernel: Kernel, targets: Targets, backend: Backend
    ) -> HeldOut:
        data, folds = training.data, self._folds(training)
        self.selection_ = "cv" if folds else "eric"
        known = data.sample(1) if self.basis is None else data.at_hand(_BASIS_ROWS)
        basis: Any = kernel._fit(columns_of(known.X, known.Y))
        problem = LeastSquares(
            data=data,
            kernel=basis,
            regs=as_grid(self.reg),
            folds=folds,
            intercept=bool(self.fit_intercept),
            backend=backend,
        )
        solution, converged = solve_lasso(problem)
        fit, curve = solution.fit, solution.curve
        self.basis_ = None if self.basis is None else basis.transformer
        self.reg_ = float(curve.regs[curve.best[0]])
        self.path_ = {
            "reg": curve.regs,
            "score": curve.scores[:, 0] + (np.mean(training.scatter()) if folds else 0),
            "effective_dimension": curve.dimensions,
            "n_samples": np.full(len(curve.regs), curve.n_samples),
        }
        self.coef_ = np.array(fit.coef[:, 0] if self._one_target_ else fit.coef.T, order="C")
        self.intercept_ = float(fit.intercept[0]) if self._one_target_ else fit.intercept

        self._warnings_ += give_advice(problem, solution, training)
        if not converged:
            self._warnings_.append(
                f"The l1 fit did not converge at reg={self.reg_:.3g}, so its coefficients are "
                "approximate. Use a larger reg, or basis functions that are less alike."
            )
        return solution.held_out

    def _scores(self, X: Any) -> Array:
        X = self._checked_rows(X)
        basis, coef = as_basis(self.basis_), np.atleast_2d(self.coef_).T
        parts = blocks(len(X), 128 + 2**21 // len(coef))
        return np.concatenate([basis._values(X[part]) @ coef for part in parts]) + self.intercept_


class SparseBasisRegressor(Regression, SparseModel):
    """A linear model in basis functions, of which an l1 penalty keeps few.

    It minimises ``mean((y - F(X) @ coef_ - intercept_) ** 2) / 2 + reg * sum(abs(coef_))``, as
    scikit-learn's ``Lasso`` does. The penalty depends on the functions' scales: standardise those
    that are in different units.

    Parameters
    ----------
    basis : scikit-learn transformer or callable, default=None
        From rows (m, d) to basis values (m, n). None means the columns themselves. A transformer
        is cloned and fitted on the training rows, without their weights.
    reg : "auto", float or array-like of shape (n_regs,), default="auto"
        ``Lasso``'s alpha, or candidates for it. Several targets share one.
    selection : {"auto", "cv", "eric"}, default="auto"
        "auto" is "cv". "eric" is a heuristic built on entropy numbers, and needs no refits.
    cv : int, splitter or list of (train, test), default=None
        As in scikit-learn. None is five shuffled folds.
    fit_intercept : bool, default=True
        Fit an unpenalised constant.
    n_jobs : int, default=None
        Threads. None uses all cores, or as many as BLAS has been limited to.
    random_state : int, RandomState or None, default=0
        Seeds the default folds.

    Attributes
    ----------
    coef_ : ndarray of shape (n_functions,) or (k, n_functions)
    intercept_ : float or ndarray of shape (k,)
    basis_ : transformer, callable or None
        The fitted basis.
    reg_ : float
    selection_ : str
    path_ : dict of ndarray of shape (n_regs,)
        For each "reg": its "score" (lower is better), the mean number of coefficients that are not
        zero as "effective_dimension", and the "n_samples" behind both.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from eigenfit import SparseBasisRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> int((SparseBasisRegressor(reg=1.0).fit(X, y).coef_ != 0).sum())
    3
    """

    _calibrator_: SizeCalibrator


class SparseBasisClassifier(Classification, SparseModel):
    """l1-penalised least squares on ±1 targets, with calibrated probabilities.

    It takes the parameters of `SparseBasisRegressor` and has its attributes, with one target for
    two classes and one for each class otherwise.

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
    >>> from sklearn.preprocessing import SplineTransformer
    >>> from eigenfit import SparseBasisClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> SparseBasisClassifier(SplineTransformer()).fit(X, y).predict_proba(X[:5]).shape
    (5, 3)
    """

    _slopes_: Slopes

    def __init__(
        self,
        basis: Any = None,
        *,
        reg: ArrayLike | str = "auto",
        selection: str = "auto",
        cv: Any = None,
        fit_intercept: bool = True,
        class_weight: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            basis,
            reg=reg,
            selection=selection,
            cv=cv,
            fit_intercept=fit_intercept,
            n_jobs=n_jobs,
            random_state=random_state,
        )
        self.class_weight = class_weight
