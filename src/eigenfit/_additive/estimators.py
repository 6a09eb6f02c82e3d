"""The additive estimators. They check their options, and read the tables that they hold."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.base import is_classifier

from eigenfit._additive.axes import locate_rows
from eigenfit._additive.function import AdditiveFunction, Term
from eigenfit._additive.options import check_interactions, check_signs, find_column
from eigenfit._additive.posterior import CoefficientPosterior, FixedBands, interval_ends
from eigenfit._additive.procedure import AdditiveFit
from eigenfit._additive.sharing import stripped
from eigenfit._additive.tables import effects_frame
from eigenfit._additive.targets import LogOddsTask
from eigenfit._auto.table_fit import Options
from eigenfit._auto.tasks import NumericTask, TableTask
from eigenfit._backends import Backend, get_backend
from eigenfit._backends.base import blocks
from eigenfit._common import Array, check_choice, is_dask
from eigenfit._estimators.summary import FitSummary
from eigenfit._estimators.table_model import (
    TableClassifier,
    TableModel,
    TableRegressor,
    predictor_of,
)
from eigenfit._estimators.training_set import Observations
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._input.census import Census
from eigenfit._input.sources import Source
from eigenfit._input.targets import Targets
from eigenfit._options import option
from eigenfit._spectral.spectrum import Spectrum
from eigenfit._state import Sizes, require
from eigenfit._uncertainty.conformal import check_coverage

_MOST_SPECTRUM_SIZE = 10_000


class Contrast(NamedTuple):
    """Floats, or arrays with an entry for each of several targets or of over two classes."""

    estimate: Any
    lower: Any
    upper: Any


class EffectTables(TableModel):
    """A model of a raw table whose function is additive, be it a full or a compressed one."""

    _posterior_: CoefficientPosterior | FixedBands

    @property
    def _function(self) -> AdditiveFunction:
        function = predictor_of(self).function
        assert isinstance(function, AdditiveFunction)
        return function

    def _check_state(self, sizes: Sizes) -> None:
        require(isinstance(self._predictor_.function, AdditiveFunction), "function")
        self._posterior_.check(self._function.terms)

    @property
    def terms_(self) -> list[Any]:
        """The columns' names, and tuples of two for pairs, by decreasing size of their effects."""
        return [term.name for term in sorted(self._function.kept, key=lambda term: -term.size)]

    @property
    def intercept_(self) -> Any:
        """What the effects add to, on the link's scale."""
        intercept = self._function.intercept
        return float(intercept[0]) if self._one_target_ else intercept.copy()

    def effects(self, term: Any, *, coverage: float = 0.9) -> pd.DataFrame:
        """A term's table of effects, with a band.

        Between a number's listed values the effect is interpolated linearly, and beyond them it
        stays as it is at the nearest.

        Parameters
        ----------
        term : str, int or a tuple of two
            One of `terms_`, or any column that was read, by name or position.
        coverage : float, default=0.9
            The share of the true effects that the band should hold, on average across the table.

        Returns
        -------
        DataFrame
            The term's columns, then "effect", "lower", "upper" and "rows". Effects are on the
            link's scale, and average 0 over the training rows. A row that lies between two values
            counts partly for each. Several targets or over two classes follow one another, and are
            named in a first column "target" or "class".
        """
        check_coverage(coverage)
        terms, (position, is_reversed) = self._function.terms, self._find_term(term)
        found, (spread,) = terms[position], self._posterior_.spreads(terms, [position])
        ends = interval_ends(found.effects, *spread, coverage)
        if is_reversed:
            effects, *reversed_ends = (each.swapaxes(1, 2) for each in (found.effects, *ends))
            found = replace(found, axes=found.axes[::-1], effects=effects, rows=found.rows.T)
            ends = reversed_ends[0], reversed_ends[1]
        return effects_frame(found, ends, self._predictor_.encoder.columns, self._outputs)

    @property
    def _outputs(self) -> tuple[str, list[Any]] | None:
        k, names = len(self._function.intercept), self._record_.target_name
        if k == 1:
            return None
        if is_classifier(self):
            return "class", list(self.classes_)
        return "target", list(names if isinstance(names, list) else range(k))

    def _find_term(self, term: Any) -> tuple[int, bool]:
        """Its position, and whether a pair was named in the other order."""
        terms, encoder = self._function.terms, self._predictor_.encoder
        positions = {tuple(axis.name for axis in each.axes): j for j, each in enumerate(terms)}
        names = tuple(
            part
            if isinstance(part, str) and (part,) in positions
            else encoder.columns[find_column(encoder, part, "effects")].name
            for part in (term if isinstance(term, tuple | list) else [term])
        )
        for is_reversed, order in enumerate([names, names[::-1]]):
            if order in positions:
                return positions[order], bool(is_reversed)
        if len(names) == 1:
            raise ValueError(
                f"The column {names[0]!r} has no table of its own ({encoder.uses[names[0]]}). "
                "terms_ lists those that there are."
            )
        raise ValueError(
            f"The model has no pair {names!r}. terms_ lists those that it has, and "
            f"{option('interactions')} can name others."
        )

    def explain(self, X: Any) -> Array:
        """Each column's exact contribution to each prediction.

        It is the column's effect, and half the effect of each pair that it is in. Those are its
        Shapley values against the training rows. Under a log link they are multiplied by one factor
        for each row, which turns them into the target's units.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        ndarray of shape (n, d + 1), or (n, k, d + 1) for k targets or over two classes
            In the order of the training columns, with the base value last. A row adds up to
            `predict` or, for a classifier, to the log odds or logits of `decision_function`.
        """
        function, encoded = self._function, self._predictor_.encoded_blocks(X)
        return self._squeezed(
            np.concatenate([function.reasons(Z, self.n_features_in_) for Z in encoded])
        )

    def _summary(self) -> FitSummary:
        return replace(super()._summary(), explains=True)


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
        function, posterior = self._function, self._posterior_
        if len(function.intercept) > 1:
            raise ValueError("The papers' bounds are for one target or two classes.")
        design, variances = posterior.design(function.terms), posterior.variances[0]
        chosen = 1 + np.flatnonzero(variances[1:] > 1e-20)
        Z = np.concatenate(list(self._predictor_.encoded_blocks(X, warn=False)))
        if min(len(Z), len(chosen)) > _MOST_SPECTRUM_SIZE:
            raise ValueError(
                f"This spectrum can be had on up to {_MOST_SPECTRUM_SIZE:,} rows. Pass fewer."
            )
        deviations = posterior.mixing[0, 0] * np.sqrt(variances)[:, None]

        def features(which: Array, rows: Array) -> Array:
            return deviations[which] * design.features(which)(locate_rows(design.layout.axes, rows))

        if len(chosen) < len(Z):
            parts = (features(chosen, Z[part]) for part in blocks(len(Z), 1024))
        else:
            parts = (features(chosen[part], Z).T for part in blocks(len(chosen), 1024))
        eigenvalues = np.linalg.eigvalsh(sum(F @ F.T for F in parts)) / len(Z)
        return Spectrum(np.maximum(eigenvalues, 0), len(Z)), posterior.norm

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
        design = self._posterior_.design(self._function.terms)
        (mean, cells), (base, base_cells) = (self._mean_and_gradient(each) for each in (X, X_base))
        gradients = np.array([design.contract(each) for each in cells - base_cells])
        figures = mean - base, *self._posterior_.interval(mean - base, gradients, coverage)
        return Contrast(*(float(each[0]) if self._one_target_ else each for each in figures))

    def _mean_and_gradient(self, X: Any) -> tuple[Array, Array]:
        """The mean prediction (k,), and its gradient (k, k, n_cells) in the tables."""
        if is_dask(X):
            raise ValueError("contrast needs its rows in memory. Pass a sample's compute().")
        function, total, n = self._function, 0 * self._function.intercept, 0
        layout, k = self._posterior_.design(function.terms).layout, len(function.intercept)
        cells = np.zeros((k, k, layout.size))
        for encoded in self._predictor_.encoded_blocks(X, warn=False):
            for part in blocks(len(encoded), 4096):
                link, positions = (
                    function.link(encoded[part]),
                    locate_rows(layout.axes, encoded[part]),
                )
                predicted = function.scores(link)
                slopes = predicted if function.has_log_link else 1.0 * (predicted == link)
                if is_classifier(self):
                    predicted = slopes = expit(link) if k == 1 else softmax(link, axis=1)
                for j in range(k):
                    others = predicted.T if is_classifier(self) else 0
                    cells[j] += layout.totals(
                        positions, slopes[:, j] * (np.eye(k)[:, [j]] - others)
                    )
                total, n = total + predicted.sum(axis=0), n + len(link)
        return total / n, cells / n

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
        # The splits are read many times.
        cv = list(self.cv) if isinstance(self.cv, Iterator) else self.cv
        options, task = (
            Options(type(self).__name__, self.text, cv, self._hardware),
            self._task(census),
        )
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
