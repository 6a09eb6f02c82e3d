"""Setting each term's size and smoothness, and the noise, by the evidence.

A step finds the most probable coefficients, and then moves the logarithm of each component's
variance by a scoring step on Laplace's approximation of the evidence (MacKay, 1992). Those
logarithms have a normal prior around the mean of their kind.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from scipy import sparse

from eigenfit._additive import objective
from eigenfit._additive.covariance import Covariance, Curvature
from eigenfit._additive.design import Design
from eigenfit._additive.objective import Core, RowModel, Sums
from eigenfit._additive.priors import INTERCEPT, SINGLE_KINDS, TermPrior
from eigenfit._additive.rows import ChunkedRows
from eigenfit._backends import Backend
from eigenfit._common import EPS, Array, largest
from eigenfit._inference import lbfgs
from eigenfit._inference.likelihoods.poisson import Poisson

#: The log variance of a component that has been dropped.
DROPPED = -60.0
_LOG_INTERCEPT_VARIANCE = np.log(1e4)
_LOG_VARIANCES = -25.0, 8.0
_SPREAD, _MINOR_SPREAD = 1.0, 0.8  # of the log variances of one kind
_LONGEST_STEP = 2.0
_USUAL_COUNT = 0.6
_INERTIA = 3.0  # It is added to the information about the mean of a kind, to damp its steps.
#: A coefficient can join the core if its prior variance times its curvature exceeds this.
_WEAKEST_MEMBER = 0.03
_CORE_SIZES, _CORE_WORK = (400, 1200), 2e10
_SMALL_WORK = 2e8  # A curvature that costs less is computed in double precision, and in every step.
_LEAST_NOISE = 1e-9
_CLEAR_OVERDISPERSION = 1.25
#: By how many standard errors the bands' prior raises a variance. See `band_variances`.
_DOUBT, _DOUBT_OF_SINGLES = 0.1, 8.0


class TermLearner:
    """The state of a fit: terms, their variances and coefficients, and the noise.

    Attributes
    ----------
    log_variances : ndarray of shape (k, n_components)
    coef : ndarray of shape (k, n_coefficients)
    covariance : Covariance
        For the last step's variances.
    """

    curvature: Curvature
    covariance: Covariance

    def __init__(
        self, rows: ChunkedRows, n_rows: int, model: RowModel, level: Array, backend: Backend
    ) -> None:
        self.rows, self.n_rows, self.model, self.backend = rows, n_rows, model, backend
        self.terms: list[TermPrior] = [INTERCEPT]
        self.design, self.coef = Design(self.terms), level[:, None].copy()
        self.log_variances = np.full((len(level), 1), _LOG_INTERCEPT_VARIANCE)
        self.freedom = np.ones((len(level), 1))
        self._last: tuple[Array, RowModel, Sums] | None = None

    def set_terms(self, terms: list[TermPrior], starts: Mapping[TermPrior, Array | float]) -> None:
        """Those that stay keep their state. `starts` has the log variances of the others."""
        k = len(self.coef)
        parts = zip(self.design.split(self.coef), self.by_term(self.log_variances), strict=True)
        known = dict(zip(self.terms, parts, strict=True))
        for term in terms:
            if term not in known:
                start = np.zeros((k, len(term.kinds))) + starts[term]
                known[term] = np.zeros((k, term.spectra.shape[1])), start
        self.terms, self.design, self._last = terms, Design(terms), None
        self.coef = np.hstack([known[term][0].reshape(k, -1) for term in terms])
        self.log_variances = np.hstack([known[term][1] for term in terms])
        self._momentum = np.zeros(self.log_variances.shape), np.ones(self.log_variances.shape)
        self._spectra = sparse.block_diag([term.spectra for term in terms], "csr")
        self._kind_names, self._kinds = np.unique([k for t in terms for k in t.kinds], False, True)

    def by_term(self, of_components: Array) -> list[Array]:
        ends = np.cumsum([len(term.kinds) for term in self.terms])
        return np.split(of_components, ends[:-1], axis=1)

    def term_totals(self, of_coefficients: Array) -> Array:
        """Sums (k, n_terms) of values (k, n_coefficients)."""
        return np.add.reduceat(of_coefficients, self.design.starts, axis=1)

    def on_rows(self, rows: ChunkedRows, n_rows: int) -> Self:
        """A learner of other rows that starts from this one's state."""
        other = copy(self)
        other.rows, other.n_rows, other._last = rows, n_rows, None
        other.curvature = self.curvature.times(np.full(len(self.coef), n_rows / self.n_rows))
        return other

    @property
    def variances(self) -> Array:
        """The prior ones (k, n_coefficients)."""
        return self._variances_from(np.exp(self.log_variances))

    def _variances_from(self, of_components: Array) -> Array:
        return np.ascontiguousarray((self._spectra.T @ of_components.T).T)

    def _component_totals(self, of_coefficients: Array, power: int = 1) -> Array:
        spectra = self._spectra if power == 1 else self._spectra.power(power)
        return (spectra @ of_coefficients.T).T

    def reduce(self, function: partial) -> Array:
        return self.rows.reduce(self.design.layout.axes, function)

    def sums_at(self, coef: Array) -> Sums:
        if self._last is None or self._last[0] is not coef or self._last[1] is not self.model:
            arguments = self.model, self.design.layout, self.design.expand(coef)
            total = self.reduce(partial(objective.sums, *arguments))
            self._last = coef, self.model, Sums(*total)
        return self._last[2]

    def loss(self, variances: Array, coef: Array) -> tuple[float, Array]:
        """Minus the log posterior, up to a constant, and its gradient."""
        sums, of_prior = self.sums_at(coef), coef / variances
        value = float(np.vdot(of_prior, coef)) / 2 - sums.log_density
        return value, of_prior - self.design.contract(sums.gradient)

    def core_of(self, members: Array) -> Core:
        k, size = self.coef.shape
        ends = np.searchsorted(members, size * np.arange(k + 1)).tolist()
        # Profiling out groups subtracts most of the curvature, which needs all the digits.
        is_small = self.n_rows * len(members) ** 2 < _SMALL_WORK or self.rows.has_groups
        outputs, features = list(map(slice, ends, ends[1:])), self.design.features(members % size)
        return Core(members, outputs, features, np.float64 if is_small else np.float32)

    def measure_curvature(self, variances: Array, has_diagonal: bool = False) -> None:
        """At the present coefficients, with the core that suits these variances.

        `has_diagonal` says that the last one's diagonal is good enough to choose the core by.
        """
        arguments = self.model, self.design.layout, self.design.expand(self.coef)
        if has_diagonal:
            diagonal = self.curvature.diagonal
        else:
            cells = self.reduce(partial(objective.cell_curvatures, *arguments))
            diagonal = self.design.contract(cells, squared=True)
        self.measured_at = self.coef
        strengths = variances * diagonal
        strengths[:, 0] = np.inf
        most = int(np.clip(np.sqrt(_CORE_WORK / self.n_rows), *_CORE_SIZES))
        strengths = np.where(strengths > _WEAKEST_MEMBER, strengths, 0).ravel()
        core = self.core_of(np.sort(largest(strengths, max(most, len(self.coef)))))
        cells, matrix, self._overlap = self.reduce(partial(objective.gram, *arguments, core))
        diagonal = np.maximum(self.design.contract(cells, squared=True), 0)
        self.curvature = Curvature(diagonal, core.members, matrix, float(np.finfo(core.dtype).eps))

    def solve(self, most_steps: int, tolerance: float) -> None:
        """Move to the most probable coefficients under the present variances."""
        variances = self.variances
        self.covariance = Covariance(self.curvature, variances, self.backend)
        loss = partial(self.loss, variances)
        self.coef = lbfgs.descend(loss, self.coef, self.covariance.times, most_steps, tolerance)
        self.freedom = np.clip(1 - self.covariance.variances / variances, 0, 1)
        # Outside the core that difference could be lost to rounding.
        outside = self.covariance.outside_variances
        self.freedom = np.where(outside > 0, outside * self.curvature.diagonal, self.freedom)

    def learn(self, n_steps: int, measured: tuple[int, ...]) -> None:
        """The curvature is measured in the steps that are named, or in all if that is cheap."""
        for step in range(n_steps):
            is_cheap = step and self.n_rows * len(self.curvature.members) ** 2 < _SMALL_WORK / 4
            # With groups, the curvature depends on how their variance compares with the noise.
            if step in measured or is_cheap or self._overlap is not None:
                self.measure_curvature(self.variances, has_diagonal=step > 0)
            self.solve(8 if step == 0 else 4, 0.2)
            self.update_variances()
            self.update_noise()

    def update_variances(self) -> None:
        variances, sizes = self.variances, np.exp(self.log_variances)
        observed = sizes * self._component_totals((self.coef / variances) ** 2)
        expected = sizes * self._component_totals(self.freedom / variances) + 1e-300
        information = sizes * self._component_totals(self.freedom**2 / variances)
        # Each component is credited with a fraction of one coefficient of its kind's usual size.
        # Otherwise the few rows of a rare class could set a variance to an extreme.
        usual: Array = np.bincount(self._kinds, (sizes * observed).sum(axis=0))[self._kinds]
        usual = usual / np.bincount(self._kinds, expected.sum(axis=0))[self._kinds]
        count = _USUAL_COUNT / (1 + self.curvature.diagonal[:, :1])  # That is the intercept's.
        observed += count * np.minimum(usual / sizes, 1e3)
        expected, information = expected + count, information + count
        # Far from the peak this makes the step the logarithm of observed over expected.
        ratios = np.clip(observed / expected, 1e-3, 1e6) + 1e-9
        information *= (ratios - 1) / np.log(ratios)

        is_free = (self.log_variances > DROPPED) & (self._kind_names[self._kinds] != "intercept")
        counts = np.bincount(self._kinds, is_free.sum(axis=0))
        totals = np.bincount(self._kinds, (self.log_variances * is_free).sum(axis=0))
        offsets = self.log_variances - (totals / np.maximum(counts, 1))[self._kinds]
        is_minor = np.char.startswith(self._kind_names, "minor")
        precisions = 2 / np.where(is_minor, _MINOR_SPREAD, _SPREAD)[self._kinds] ** 2
        scores, damping = (observed - expected) * is_free, information + precisions
        steps = (scores - precisions * offsets) / damping
        # The mean of a kind moves too, or many weak components would hold each other in place.
        kind_scores = np.bincount(self._kinds, (precisions * steps * is_free).sum(axis=0))
        on_mean = precisions * information / damping * is_free
        kind_information = np.bincount(self._kinds, on_mean.sum(axis=0))
        shifts = np.clip(kind_scores / (kind_information + _INERTIA), -1, 1)[self._kinds]
        steps = np.clip(steps + shifts * precisions / damping, -_LONGEST_STEP, _LONGEST_STEP)
        # A step that reverses the last one has overshot, as happens where classes are separable.
        last_steps, paces = self._momentum
        paces = np.where(steps * last_steps < 0, paces / 2, np.minimum(1.2 * paces, 1))
        self._momentum = steps, paces
        steps = steps * paces
        moved = np.clip(self.log_variances + steps, *_LOG_VARIANCES)
        self.log_variances = np.where(is_free, moved, self.log_variances)

    def update_noise(self) -> None:
        """Set the noise so that the slopes' variance equals their curvature, under any weights."""
        model, sums = self.model, self.sums_at(self.coef)
        likelihood, noise, group_variance = model.likelihood, model.noise, model.group_variance
        freedom = self.freedom.sum(axis=1)
        if self._overlap is not None:
            root, outputs = self.covariance.root, self.covariance.members // self.coef.shape[1]
            overlap = self._overlap + np.tril(self._overlap, -1).T
            taken = np.bincount(outputs, np.einsum("ij,ij->j", root @ overlap, root), len(noise))
            of_groups = np.maximum(sums.group_freedom - taken / group_variance, 1e-3)
            freedom = freedom + of_groups
            wanted = np.clip(sums.squared_effects / of_groups, 1e-8, 1e3)
            group_variance = np.clip(wanted, group_variance / 10, 10 * group_variance)
        squares = sums.squared_slopes / np.maximum(1 - freedom / sums.n_rows, 0.02)
        if likelihood.has_dispersion:
            change = (squares - sums.curvature) / (sums.squared_curvature + EPS)
            dispersion = likelihood.dispersion  # type: ignore[attr-defined]
            wanted = np.clip(dispersion + change[0], dispersion / 10, 3 * dispersion + 0.1)
            likelihood = likelihood.with_dispersion(float(wanted))
        elif likelihood.has_noise or isinstance(likelihood, Poisson):
            ratios = np.clip(squares / (sums.curvature + 1e-300), 0.02, 50)
            least = _LEAST_NOISE if self._overlap is None else 1e-6 * group_variance
            noise = np.maximum(noise * ratios, least)
            if not likelihood.has_noise and noise[0] < _CLEAR_OVERDISPERSION:
                noise = np.ones(1)
        elif self._overlap is None:
            return
        self.curvature = self.curvature.times(model.noise / noise)
        self.model = replace(
            model, likelihood=likelihood, noise=noise, group_variance=group_variance
        )

    def gains(self) -> Array:
        """What each term (k, n_terms) adds to the log evidence, by Savage and Dickey's ratio."""
        shrunk = self.covariance.variances
        return self.term_totals(self.coef**2 / shrunk + np.log1p(-self.freedom * (1 - EPS))) / 2

    def drop(self, is_dropped: Array) -> None:
        """Set these terms (k, n_terms) to zero for good."""
        counts = [len(term.kinds) for term in self.terms]
        self.log_variances = np.where(is_dropped.repeat(counts, 1), DROPPED, self.log_variances)
        self.coef = self.coef * ~is_dropped.repeat(self.design.ends - self.design.starts, 1)

    def band_variances(self) -> Array:
        """A prior for intervals, in which each variance is raised by its own uncertainty.

        The evidence often sets a small effect's variance to zero, and its band would then be empty.
        """
        variances, diagonal = self.variances, self.curvature.diagonal
        precisions = diagonal / (1 + variances * diagonal)
        is_informed = self.freedom > _WEAKEST_MEMBER
        precisions = np.where(is_informed, self.freedom / variances, precisions)
        errors = np.sqrt(2 / np.maximum(self._component_totals(precisions**2, 2), 1e-300))
        names = self._kind_names[self._kinds]
        has_two_levels = [t.kinds == ("levels",) and t.axes[0].size <= 3 for t in self.terms]
        counts = [len(term.kinds) for term in self.terms]
        is_single = np.isin(names, SINGLE_KINDS) | np.repeat(has_two_levels, counts)
        doubts = np.where(
            is_single, _DOUBT_OF_SINGLES, _DOUBT * ~np.char.startswith(names, "minor")
        )
        sizes = np.exp(self.log_variances)
        return self._variances_from(sizes + np.minimum(doubts * errors, np.exp(_LOG_VARIANCES[1])))
