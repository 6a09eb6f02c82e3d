"""The additive estimators. They check their options, and hold what `procedure.py` fits."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from eigenfit._additive.contrast import Contrast, mean_difference
from eigenfit._additive.function import AdditiveFunction, Term
from eigenfit._additive.options import check_interactions, check_signs
from eigenfit._additive.posterior import CoefficientPosterior, FixedBands, interval_ends
from eigenfit._additive.procedure import AdditiveFit
from eigenfit._additive.reading import EffectTables
from eigenfit._additive.sharing import stripped
from eigenfit._additive.targets import LogOddsTask
from eigenfit._backends import Backend, get_backend
from eigenfit._common import Array, check_choice, is_dask
from eigenfit._estimators.table_model import (
    TableClassifier,
    TableRegressor,
    predictor_of,
)
from eigenfit._estimators.training_set import Observations
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._input.census import Census
from eigenfit._input.sources import Source
from eigenfit._input.targets import Targets
from eigenfit._spectral.spectrum import Spectrum
from eigenfit._tabular.fit import Options
from eigenfit._tabular.tasks import NumericTask, TableTask
from eigenfit._uncertainty.conformal import check_coverage


class AdditiveModel(EffectTables):
    """The options and the fit."""

    _posterior_: CoefficientPosterior
    _needs_sample = True

    def __init__(
        self,
        *,
        interactions: Any = "auto",
        monotonic_cst: Any = None,
        text: Any = None,
        cv: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.interactions = interactions
        self.monotonic_cst = monotonic_cst
        self.text = text
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @property
    def spectrum_(self) -> Spectrum:
        """The eigenvalues of the prior's kernel over the noise, as the fit saw them.

        ``effective_dimension(1 / n_samples)`` is the model's degrees of freedom. It is centred and
        approximate. For the papers' bounds, see `spectrum`.
        """
        predictor_of(self)  # It refuses a model that is not fitted.
        m = self._record_.n_rows
        return Spectrum(
            self._posterior_.strengths / m, m, centered=True, exact=False, weighted=True
        )

    def spectrum(self, X: Any) -> tuple[Spectrum, float]:
        """The exact spectrum of the model's kernel on some rows, and the model's norm.

        The kernel is the prior covariance of the sum of the effects, without the intercept. The
        fitted sum lies in its ball of that norm, which is the `radius` in `eigenfit.theory`.

        Parameters
        ----------
        X : table of shape (m, d)

        Returns
        -------
        spectrum : Spectrum
        norm : float
        """
        if len(self._function.intercept) > 1:
            raise ValueError("The papers' bounds are for one target or two classes.")
        Z = np.concatenate(list(self._predictor_.encoded_blocks(X, warn=False)))
        eigenvalues = self._posterior_.kernel_eigenvalues(self._function.terms, Z)
        return Spectrum(eigenvalues, len(Z)), self._posterior_.norm

    def contrast(self, X: Any, X_base: Any, *, coverage: float = 0.9) -> Contrast:
        """The mean prediction for the rows of X less that for the rows of X_base.

        This is a causal effect only if the changed column was assigned at random, or the model has
        every column that moves both it and the target.

        Parameters
        ----------
        X, X_base : tables of shape (n, d)
            Usually the same rows, with one column set to two values.
        coverage : float, default=0.9

        Returns
        -------
        estimate, lower, upper : float
            In the target's units, or in the probability of ``classes_[1]``. They are arrays for
            several targets or over two classes. The interval covers the effects' uncertainty,
            and takes the rows as fixed.
        """
        check_coverage(coverage)
        predictor = predictor_of(self)
        if is_dask(X) or is_dask(X_base):
            raise ValueError("contrast needs its rows in memory. Pass a sample's compute().")
        sides = [predictor.encoded_blocks(rows, warn=False) for rows in (X, X_base)]
        figures = mean_difference(
            self._function, self._posterior_, sides, is_classifier(self), coverage
        )
        return Contrast(*(float(each[0]) if self._one_target_ else each for each in figures))

    def _shareable_tables(self, has_tails: bool) -> tuple[AdditiveFunction, FixedBands]:
        return stripped(self._function, self._posterior_, self._predictor_.encoder, has_tails)

    def _check_options(self) -> Backend:
        check_interactions(self.interactions)
        check_signs(self.monotonic_cst)
        return get_backend("cpu", self.n_jobs, self.verbose)

    def _task(self, census: Census) -> TableTask:
        raise NotImplementedError

    def _fit_source(
        self, source: Source, census: Census, targets: Targets, backend: Backend, seed: int
    ) -> Observations:
        options, task = Options.of(self), self._task(census)
        procedure = AdditiveFit(
            options, self.interactions, self.monotonic_cst, task, targets, backend, seed
        )
        held_out = procedure.run(source, census, self._warnings_).hand_to(self)
        self._posterior_ = procedure.posterior
        return held_out


def shareable_terms(
    model: AdditiveModel, coverage: float
) -> list[tuple[Term, tuple[Array, Array]]]:
    """The kept terms without their rare cells, largest first, and the ends of their bands."""
    function, bands = model._shareable_tables(has_tails=False)
    terms = zip(function.terms, bands.shifts, bands.variances, strict=True)
    banded = [
        (term, interval_ends(term.effects, shifts, variances, coverage))
        for term, shifts, variances in terms
    ]
    return sorted(
        (each for each in banded if each[0].effects.any()), key=lambda each: -each[0].size
    )


class AdditiveRegressor(TableRegressor, AdditiveModel):
    """Regression on a raw table, by a sum of effects that can be read.

    Each number and date gets a smooth curve, each level a shrunken effect, and a few pairs a table
    of their own. The evidence sets their sizes and smoothness, and drops those that do not matter.

    Parameters
    ----------
    likelihood : str, default="auto"
        As for `AutoRegressor`. Under "poisson", "negative_binomial", "gamma", "tweedie" and
        "lognormal" the link is the logarithm, so the effects multiply.
    interactions : "auto", int or list of pairs, default="auto"
        "auto" takes the pairs that the evidence supports. A count takes so many of the best, or all
        if there are fewer. A list names them, as in ``[("longitude", "latitude")]``.
    monotonic_cst : dict or array-like of shape (d,), default=None
        1 for a column in which the prediction may never fall, and -1 where it may never rise.
        Numbers, booleans, dates, durations and ordered categories can be constrained.
    text, cv, n_jobs
        As for `AutoRegressor`.
    random_state : int, RandomState or None, default=0
    verbose : bool, default=False

    Attributes
    ----------
    terms_ : list
        The names of the columns that were kept, and tuples of two for pairs, largest first.
    intercept_ : float or ndarray of shape (k,)
        On the link's scale.
    spectrum_ : Spectrum
    validation_error_, validation_scores_, outliers_, likelihood_, columns_, feature_importances_
        As for `AutoRegressor`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from eigenfit import AdditiveRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = AdditiveRegressor(monotonic_cst={"bmi": 1}).fit(X, y)
    >>> model.effects("bmi").columns.tolist()
    ['bmi', 'effect', 'lower', 'upper', 'rows']
    """

    def __init__(
        self,
        *,
        likelihood: str = "auto",
        interactions: Any = "auto",
        monotonic_cst: Any = None,
        text: Any = None,
        cv: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            interactions=interactions,
            monotonic_cst=monotonic_cst,
            text=text,
            cv=cv,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.likelihood = likelihood

    def _check_options(self) -> Backend:
        check_choice("likelihood", self.likelihood, ("auto", *NUMERIC))
        return super()._check_options()

    def _task(self, census: Census) -> TableTask:
        return NumericTask(census, self.likelihood, may_guess=True)


class AdditiveClassifier(TableClassifier, AdditiveModel):
    """Classification of a raw table, by log odds that are a sum of effects.

    It takes the parameters of `AdditiveRegressor` and has its attributes. With two classes, effects
    and constraints are those of the log odds of ``classes_[1]``. With more, each class has effects
    of its own, which add up to 0 over the classes, and no column can be constrained.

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
    >>> from eigenfit import AdditiveClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> AdditiveClassifier().fit(X, y).predict_proba(X[:5]).shape
    (5, 3)
    """

    def __init__(
        self,
        *,
        interactions: Any = "auto",
        monotonic_cst: Any = None,
        class_weight: Any = None,
        text: Any = None,
        cv: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            interactions=interactions,
            monotonic_cst=monotonic_cst,
            text=text,
            cv=cv,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.class_weight = class_weight

    def _task(self, census: Census) -> TableTask:
        return LogOddsTask(self.classes_)
