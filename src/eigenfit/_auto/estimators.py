"""The Auto estimators. They check their options, and hold what `procedure.py` fits."""

from dataclasses import replace
from numbers import Real
from time import monotonic
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier

from eigenfit import _deadline as deadline
from eigenfit._auto.function import Blend
from eigenfit._auto.members import Member
from eigenfit._auto.procedure import AutoFit
from eigenfit._auto.recipe import EFFORTS
from eigenfit._auto.timed import LEAST_SECONDS, Clock, fit_in_time
from eigenfit._backends import Backend, get_backend
from eigenfit._common import Array, check_choice
from eigenfit._estimators.base import Estimator
from eigenfit._estimators.model import Model
from eigenfit._estimators.summary import FitSummary, MemberSummary
from eigenfit._estimators.table_model import TableClassifier, TableModel, TableRegressor
from eigenfit._estimators.training_set import Observations
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._input.census import Census
from eigenfit._input.checks import is_count
from eigenfit._input.sources import Source
from eigenfit._input.targets import Targets
from eigenfit._options import option
from eigenfit._state import Sizes, require
from eigenfit._tabular.fit import Options, Result
from eigenfit._tabular.tasks import ClassTask, NumericTask, TableTask


class AutoModel(TableModel):
    """A model of a raw table whose function is a blend."""

    _needs_sample = True

    def __init__(
        self,
        estimator: Any = None,
        *,
        effort: str = "default",
        time_limit: float | None = None,
        text: Any = None,
        cv: Any = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.effort = effort
        self.time_limit = time_limit
        self.text = text
        self.cv = cv
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @property
    def estimators_(self) -> list[Any]:
        """The members, heaviest first."""
        return [member.estimator for member in self._members]

    @property
    def weights_(self) -> Array:
        """The members' weights, of shape (n_members,)."""
        return np.array([member.weight for member in self._members])

    def set_params(self, **params: Any) -> Self:
        """Set options. A new `device` or `n_jobs` also applies to the fitted members."""
        super().set_params(**params)
        moved = {name: params[name] for name in ("device", "n_jobs") if name in params}
        for member in getattr(self, "estimators_", []):
            if isinstance(member, Estimator):
                member.set_params(**{k: v for k, v in moved.items() if hasattr(member, k)})
        return self

    @property
    def _members(self) -> list[Member]:
        blend = self._predictor_.function
        assert isinstance(blend, Blend)
        return blend.members

    def _check_state(self, sizes: Sizes) -> None:
        require(isinstance(self._predictor_.function, Blend), "function")

    def _check_options(self) -> Backend:
        check_choice("effort", self.effort, EFFORTS)
        self._check_time_limit()
        given = self.estimator
        if given is not None and not (
            isinstance(given, BaseEstimator) and is_classifier(given) == is_classifier(self)
        ):
            kind = "classifier" if is_classifier(self) else "regressor"
            raise ValueError(f"estimator must be None or a scikit-learn {kind}; got {given!r}.")
        if isinstance(given, Model) and given._precomputed:
            raise ValueError("A precomputed kernel has no columns to encode. Fit it directly.")
        return get_backend(self.device, self.n_jobs, self.verbose)

    def _check_time_limit(self) -> None:
        limit = self.time_limit
        if limit is None:
            return
        if isinstance(limit, bool) or not (isinstance(limit, Real) and limit >= LEAST_SECONDS):
            raise ValueError(
                f"{option('time_limit')} must be None or a number of seconds, and the smallest fit "
                f"needs about {LEAST_SECONDS}; got {limit!r}."
            )
        if self.estimator is not None:
            raise ValueError(
                f"{option('time_limit')} is for the blend, which estimator replaces. Leave out "
                "one of the two."
            )

    def _task(self, census: Census) -> TableTask:
        raise NotImplementedError

    def _fit(
        self, source: Source, census: Census | None = None, is_checked: bool = False
    ) -> Observations:
        if self.time_limit is None:
            return super()._fit(source, census, is_checked)
        self._check_time_limit()
        self._clock = clock = Clock(monotonic(), float(self.time_limit))
        try:
            with deadline.ending_at(clock.start + clock.limit):
                return super()._fit(source, census, is_checked)
        except deadline.OutOfTime:
            need = "reading the rows once takes longer. Allow more time, or fit on a sample"
            raise ValueError(clock.too_short(need)) from None
        finally:
            del self._clock

    def _fit_source(
        self, source: Source, census: Census, targets: Targets, backend: Backend, seed: int
    ) -> Observations:
        options = Options.of(self)
        given = None if self.estimator is None else self._given_estimator(options.cv)

        def fit(rows: Source, counts: Census, effort: str) -> Result:
            procedure = AutoFit(options, given, effort, self._task(census), targets, backend, seed)
            return procedure.run(rows, counts, self._warnings_)

        if self.time_limit is None:
            return fit(source, census, self.effort).hand_to(self)
        cv = options.cv
        may_sample = cv is None or is_count(cv) or hasattr(cv, "get_n_splits")
        return fit_in_time(fit, source, census, self.effort, self._clock, may_sample).hand_to(self)

    def _given_estimator(self, cv: Any) -> Any:
        """A clone of `estimator`. One of ours takes over the options that were set."""
        given = clone(self.estimator)
        if isinstance(given, Model):
            options = self.get_params(deep=False) | {"cv": cv}
            defaults = type(self)().get_params(deep=False)
            for name in set(options) & set(given.get_params(deep=False)):
                value, default = options[name], defaults[name]
                if not (type(value) is type(default) and value == default):
                    given.set_params(**{name: value})
        return given

    def _summary(self) -> FitSummary:
        members = tuple(
            MemberSummary(member.estimator, member.weight, member.targets.unit is not None)
            for member in self._members
        )
        return replace(super()._summary(), members=members)


class AutoRegressor(TableRegressor, AutoModel):
    """Regression on a raw table, by a blend of Gaussian processes.

    Columns may hold numbers, text, categories, booleans and dates, with missing values. Those of
    a frame are matched by name.

    Parameters
    ----------
    estimator : regressor, default=None
        If given, a clone is fitted on the encoded columns in place of the blend. A
        `SpectralRegressor` takes over those of the options below that are not at their defaults.
    effort : {"default", "fast", "best"}, default="default"
        "fast" learns one kernel briefly. "best" blends more, in about four times the default's
        time, and more on large tables. It gains little on average.
    time_limit : float, default=None
        Seconds. The estimator fits growing samples and then growing efforts, and keeps the last
        fit that finished. A warning says if that is less than was asked for.
    text : str, int or list of them, default=None
        The names or positions of columns to read as free text, besides those that look like it.
    likelihood : str, default="auto"
        As for `GPRegressor`. "auto" recognises counts, amounts, outliers and noise that varies.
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
        "rmse", "mae" and "r2" on those rows, without the outliers. Under a log link also
        "deviance", "baseline_deviance" and "observed_over_predicted".
    outliers_ : ndarray of int
        The positions of the training rows that were discounted.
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

    def __init__(
        self,
        estimator: Any = None,
        *,
        effort: str = "default",
        time_limit: float | None = None,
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
            time_limit=time_limit,
            text=text,
            cv=cv,
            device=device,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.likelihood = likelihood

    def _check_options(self) -> Backend:
        check_choice("likelihood", self.likelihood, ("auto", *NUMERIC))
        if self.estimator is not None and self.likelihood != "auto":
            raise ValueError(
                "likelihood is for the blend, which estimator replaces. Leave it at 'auto', and "
                "give estimator=GPRegressor(likelihood=...)."
            )
        return super()._check_options()

    def _task(self, census: Census) -> TableTask:
        return NumericTask(census, self.likelihood, may_guess=self.estimator is None)


class AutoClassifier(TableClassifier, AutoModel):
    """Classification of a raw table, by a blend of Gaussian processes.

    It takes the parameters of `AutoRegressor` and has its attributes.

    Parameters
    ----------
    class_weight : dict or "balanced", default=None
        Multiplies the rows' weights by class. The probabilities follow the weighted classes.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    validation_error_ : float
        The weighted error rate on held-out rows that did not shape the kernels.
    validation_scores_ : dict
        "error_rate", "log_loss" and "auc" on those rows. Beyond two classes, the AUC is the mean of
        each class's against the rest. It is NaN if the rows are all of one class.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from eigenfit import AutoClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> AutoClassifier().fit(X, y).predict_proba(X[:5]).shape
    (5, 3)
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        effort: str = "default",
        time_limit: float | None = None,
        text: Any = None,
        cv: Any = None,
        class_weight: Any = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            estimator,
            effort=effort,
            time_limit=time_limit,
            text=text,
            cv=cv,
            device=device,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.class_weight = class_weight

    def _task(self, census: Census) -> TableTask:
        return ClassTask(self.classes_)
