"""The posterior of a series, whose predictions take a time that does not grow with its rows."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse

from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._solvers.factor import NotDefinite
from eigenfit._solvers.posterior import ExpansionPosterior
from eigenfit._solvers.state_space.filtering import FilteredSeries, Timeline
from eigenfit._solvers.state_space.model import StateSpace, axes_of, expand, is_approximated
from eigenfit._solvers.trend import Trend
from eigenfit._state import NOT_NEGATIVE, Floats, Sizes, require
from eigenfit.kernels import Kernel
from eigenfit.kernels._terms import terms_of


def least_jitter(kernel: Kernel) -> float:
    """The share of the kernel's diagonal that the filter needs as noise."""
    return 1e-8 if is_approximated(kernel) else 1e-13


def filtered(kernel: Kernel, trend: Trend, X: Array, Y: Array, ridge: Array) -> FilteredSeries:
    axes, terms = axes_of(kernel, X.shape[1]), expand(kernel)
    assert axes and terms
    return FilteredSeries(StateSpace.of(terms), Timeline(X, axes), trend, X, Y, ridge)


@dataclass
class StateSpacePosterior(ExpansionPosterior):
    """All rows are centres, and `targets` (m, k) are theirs. It always runs on the processor."""

    ridges: Annotated[Array, Floats("m", 1), NOT_NEGATIVE]
    targets: Annotated[Array, Floats("m", "k")] = field(kw_only=True)

    def _dependent_parts(self, sizes: Sizes) -> Any:
        require(isinstance(self.centers, np.ndarray) and isinstance(self.kernel, Kernel), "centers")
        yield from super()._dependent_parts(sizes)
        require(axes_of(self.kernel, sizes["n_columns"]) and expand(self.kernel), "kernel")

    @classmethod
    def given(cls, kernel: Kernel, trend: Trend, X: Array, Y: Array, noises: Array) -> Self:
        """With no more jitter than the filter needs."""
        X, least = np.array(X, np.float64, order="C"), least_jitter(kernel)
        for jitter in least * np.array([1, 1e2, 1e4, 1e6]):
            with suppress(NotDefinite):
                ridge = np.maximum(noises, jitter * kernel._diagonal(X[:1]))
                series = filtered(kernel, trend, X, Y, ridge)
                break
        else:
            raise ValueError(
                "The kernel is not positive definite on these rows, up to rounding. Use a larger "
                "noise, or centers='all'."
            )
        fields = kernel, X, trend, series.trend_coef, ridge[:, None], 1.0, series.coef
        posterior = cls(*fields, targets=np.array(Y, order="C"))
        posterior._cache["series"] = series
        return posterior

    @property
    def series(self) -> FilteredSeries:
        """On the kernel's scale."""
        if "series" not in self._cache:
            rows = self.centers, self.targets / self.units, self.ridges[:, 0]
            self._cache["series"] = filtered(self.kernel, self.trend, *rows)
        return self._cache["series"]

    def scaled(self, units: Array | float) -> Self:
        scaled = replace(super().scaled(units), targets=self.targets * units)
        scaled._cache.update(self._cache)
        return scaled

    def mean(self, X: Any, backend: Backend) -> Array:
        return self.marginals(X, backend)[0]

    def marginals(self, X: Any, backend: Backend) -> tuple[Array, Array]:
        return self._in_units(*self.series.marginals(_dense(X)))

    def marginals_of_terms(
        self, chosen: list[int], with_trend: bool, X: Any
    ) -> tuple[Array, Array]:
        """Those of the sum of some of the kernel's `terms_of`."""
        counts = [len(expand(term) or ()) for term in terms_of(self.kernel)]
        is_chosen = np.repeat(np.isin(np.arange(len(counts)), chosen), counts)
        return self._in_units(*self.series.marginals(_dense(X), is_chosen, with_trend))

    def _in_units(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        return mean * self.units, np.broadcast_to(variance[:, None] * self.units**2, mean.shape)

    def covariance(self, X: Any, backend: Backend) -> Array:
        X = np.asarray(_dense(X), np.float64)
        reduction = self.series.reduction(
            X, lambda rows: self.kernel._matrix(self.centers[rows], X)
        )
        covariance = self.kernel._matrix(X, X) - reduction
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        return (covariance + covariance.T) / 2

    def gradient(self, X: Any, backend: Backend) -> Array:
        X, axes = _dense(X), axes_of(self.kernel, X.shape[1])
        assert axes
        gradient = np.zeros((len(X), self.coef.shape[1], X.shape[1]))
        gradient[..., axes.time] = self.series.slopes(X) * self.units
        return self._add_trend_slopes(gradient)

    def with_rows(self, X: Any, Y: Array, ridge: Array, backend: Backend) -> tuple[Self, float]:
        """It filters all rows anew."""
        X, Y = np.vstack([self.centers, _dense(X)]), np.vstack([self.targets, Y]) / self.units
        grown = self.given(self.kernel, self.trend, X, Y, np.append(self.ridges, ridge))
        return grown.scaled(self.units), grown.series.log_evidence - self.series.log_evidence


def _dense(X: Any) -> Array:
    return X.toarray() if sparse.issparse(X) else X
