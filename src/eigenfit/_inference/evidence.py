"""A process given a block of rows: its evidence, and that evidence's gradient.

Once the sites of expectation propagation have settled, the evidence has the gradient of the
pseudo-observations' own: ``(a aᵀ − P) / 2`` in the kernel matrix, for ``a = P y``.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eigenfit._backends import Backend
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._inference.process import Process
from eigenfit._inference.propagation import (
    Cavities,
    CavityApproximation,
    Sites,
    Sweep,
    first_sites,
    sweep,
)
from eigenfit._solvers.factor import NotDefinite
from eigenfit._solvers.kernel_system import KernelSystem, jitters
from eigenfit._solvers.problem import Expansion, Fit

# float32 saves time from so many rows on, and resolves ridges between these shares of the diagonal.
_FEWEST_FLOAT32_ROWS, _FLOAT32_RIDGES = 200, (1e-4, 1e20)


@dataclass(frozen=True)
class Accuracy:
    """How far to iterate, and how finely to compute.

    Attributes
    ----------
    tolerance : float
        The sites have settled when a sweep moves the posterior by less than so many deviations.
    jitter : float
        The share of the kernel's diagonal that is added to the noise.
    """

    tolerance: float = 1e-4
    most_sweeps: int = 60
    jitter: float = 0.0
    allows_float32: bool = False


class Evidence:
    """Conditions the process on the rows exactly or, from `sites`, by expectation propagation.

    Attributes
    ----------
    systems : list of KernelSystem
        One for each latent function, or one for all where they share their noise.
    observed : ndarray of shape (m, k)
        The targets or the pseudo-observations.
    fit : Fit
    log_evidence : float
    sweep : Sweep or None
        The last one. A Gaussian likelihood needs none.
    sites : Sites or None
        One damped step further than those in use.
    """

    def __init__(
        self,
        process: Process,
        rows: Rows,
        backend: Backend,
        sites: Sites | None = None,
        accuracy: Accuracy = Accuracy(),
    ) -> None:
        self.process, self.rows, self._backend, self._accuracy = process, rows, backend, accuracy
        self._diagonal = process.kernel._diagonal(rows.X)[:, None]
        self.group_effects = process.group_effects(rows)
        self.sweep: Sweep | None = None
        self.sites: Sites | None = None
        if process.likelihood.is_gaussian:
            self._condition(rows.Y, process.noises(rows)[:, None])
            return
        sites = sites or first_sites(process, rows)
        for _ in range(accuracy.most_sweeps):
            self._condition(sites.observed, 1 / sites.precision)
            self.sweep = sweep(process, rows, sites, self._left_out())
            self.log_evidence += self.sweep.log_correction
            self.sites = sites = sites.toward(self.sweep.matched, process.likelihood.damping)
            if self.sweep.change < accuracy.tolerance:
                break

    def _condition(self, observed: Array, noises: Array) -> None:
        process, X = self.process, self.rows.X
        self.systems: list[KernelSystem] = []  # The old ones make room first.
        ridges = noises + self._accuracy.jitter * self._diagonal
        self.systems = [self._factorize(ridge) for ridge in ridges.T]
        # The constant takes up any shift, and a far mean would cost the solve its digits.
        shift = observed[0] * (process.trend.has_constant and not process.trend.precision)
        parts = np.split(observed - shift, len(self.systems), axis=1)
        solved = [system.solve(Y) for system, Y in zip(self.systems, parts, strict=True)]
        coef, trend_coef, squares = map(np.hstack, zip(*solved, strict=True))
        trend_coef[:1] += shift
        expansion = Expansion(process.kernel, X, self.systems[0].dtype)
        self.observed = observed
        self.fit = Fit.with_trend(expansion, coef, process.trend, trend_coef)
        normaliser = np.mean([system.log_normaliser for system in self.systems])
        self.log_evidence = float(-squares.sum() / 2 - observed.shape[1] * normaliser)

    def _factorize(self, ridge: Array) -> KernelSystem:
        arguments = self.process.kernel, self.process.trend, self.rows.X, ridge, self._backend
        if self._accuracy.allows_float32 and len(ridge) >= _FEWEST_FLOAT32_ROWS:
            least, most = np.multiply(_FLOAT32_RIDGES, self._diagonal.max())
            if least <= ridge.min() and ridge.max() <= most:
                with suppress(NotDefinite):
                    return KernelSystem(*arguments, np.float32, self.group_effects)
        return KernelSystem(*arguments, np.float64, self.group_effects)

    def held_out(self, groups: Array | None = None) -> Cavities:
        """The latent values of each row, were it and its group left out."""
        parts = zip(self.systems, np.split(self.fit.coef, len(self.systems), axis=1), strict=True)
        residuals, variances = zip(*[s.held_out(coef, groups) for s, coef in parts], strict=True)
        return Cavities(self.observed - np.hstack(residuals), np.transpose(variances))

    def _left_out(self) -> Cavities:
        """`held_out`, with variances that rounding has not taken beyond what is possible."""
        (mean, variance), trend = self.held_out(), self.process.trend
        least: Array | float = 1e-12
        if self.systems[0].dtype == np.float32:
            least = 1e-3 * np.minimum(np.transpose([system.ridge for system in self.systems]), 1)
        of_trend = (trend(self.rows.X) ** 2).sum(axis=1, keepdims=True) / (trend.precision or 1e-6)
        prior = self._diagonal + of_trend + self.process.group_variance
        return Cavities(mean, np.clip(variance, least, prior))

    def dimension(self, n_rows: int) -> float:
        """The degrees of freedom of a latent function or, roughly, those on more such rows."""
        m = len(self.rows)
        dimension = float(np.mean([system.degrees_of_freedom for system in self.systems]))
        # Where nearly every row has one to itself, they grow nearly as fast as the rows do.
        return dimension * (n_rows / m) ** max(0.5, dimension / m)

    def approximate_cavities(self) -> CavityApproximation | None:
        """For other rows, where the likelihood needs any."""
        if self.sweep is None:
            return None
        return CavityApproximation(self.fit, self.sweep.cavities.variance.mean(axis=0))

    def kernel_gradient(self, chain_rule: Callable[[Array, Array, Array], Array]) -> Array:
        """The sum of ``chain_rule(X, Z, weights)`` over blocks that cover the gradient in K."""
        X = self.rows.X

        def of_block(block: slice, weights: Array) -> Array:
            weights[:, block] /= 2  # Entries to its left stand for their mirror images too.
            return chain_rule(X[block], X[: block.stop], weights)

        return np.sum(self._map_gradient_blocks(of_block), axis=0)

    def gradient_matrix(self) -> Array:
        """Twice the gradient in K, in the lower triangle of an array of the factor's type."""
        matrix = np.zeros((len(self.rows),) * 2, self.systems[0].dtype)

        def store(block: slice, weights: Array) -> None:
            matrix[block, : block.stop] = weights

        self._map_gradient_blocks(store)
        return matrix

    def _count_functions(self) -> float:
        """The effective number of latent functions that each system serves."""
        if self.sweep and self.process.likelihood.shares_precision:
            return self.process.likelihood.count_functions(*self.sweep.cavities)
        return self.fit.coef.shape[1] / len(self.systems)

    def _map_gradient_blocks(self, function: Callable[[slice, Array], Array | None]) -> list:
        """Call a function with twice the gradient's rows, up to the diagonal, a block at a time.

        It frees the factors to make room for the blocks, so the systems can then solve no more.
        """
        m, coef = len(self.rows), self.fit.coef
        functions_each = self._count_functions()
        directions = [np.sqrt(functions_each) * system.trend_directions for system in self.systems]
        vectors = np.hstack([coef, *directions], dtype=self.systems[0].dtype)

        def on_block(block: slice) -> Array | None:
            weights = vectors[block] @ vectors[: block.stop].T
            for system in self.systems:
                inverse = system.inverse(block, slice(block.stop))
                weights -= inverse if functions_each == 1 else functions_each * inverse
            on_diagonal = np.arange(block.stop - block.start)
            weights[on_diagonal, block.start + on_diagonal] *= 1 + self._accuracy.jitter
            return function(block, weights)

        for system in self.systems:
            system.keep_only_inverse()
        return self._backend.map(on_block, blocks(m, 128 if m > 320 else m))

    def noise_gradient(self) -> float:
        """That of the log evidence, in the log of the noise."""
        process, rows = self.process, self.rows
        if self.sweep is None:
            return float(self._noise_slopes().sum())
        above, below = (
            replace(process, noise=process.noise * np.exp(step))
            .tilted(*self.sweep.cavities, rows.Y, rows.w[:, None])
            .log_integral
            for step in (1e-3, -1e-3)
        )
        return float((above - below).sum() / 2e-3)

    def noise_ratios_gradient(self) -> Array:
        """That of the log evidence, in the log of each output's noise."""
        outputs: Any = self.process.outputs
        return np.bincount(outputs[self.rows.ids], self._noise_slopes(), outputs.max() + 1)

    def _noise_slopes(self) -> Array:
        """In the log of each row's noise, under a Gaussian likelihood."""
        slopes = (self.fit.coef**2 - self.systems[0].precision_diagonal[:, None]).sum(axis=1) / 2
        return slopes * self.process.learnt_noises(self.rows)

    def group_gradient(self) -> float:
        """That of the log evidence, in the log of the groups' variance."""
        assert self.group_effects
        functions_each = self._count_functions()
        traces = sum(system.group_trace() for system in self.systems)
        squares = (self.group_effects.totals(self.fit.coef) ** 2).sum()
        return float(self.group_effects.variance * (squares - functions_each * traces) / 2)


def condition(process: Process, rows: Rows, backend: Backend, sites: Sites | None) -> Evidence:
    """For a final fit: to convergence, and with no more jitter than the factor needs."""
    least, *larger = jitters(len(rows))
    is_noisy = (process.noises(rows) > 100 * least * process.kernel._diagonal(rows.X)).all()
    tolerance = 1e-6 if len(rows) <= 200 else 1e-2
    for jitter in (0.0 if is_noisy or not process.likelihood.is_gaussian else least, *larger):
        with suppress(NotDefinite):
            evidence = Evidence(process, rows, backend, sites, Accuracy(tolerance, jitter=jitter))
            if evidence.sites and not np.isfinite(evidence.sites.natural_mean).all():
                raise ValueError(
                    "The fit did not converge, as happens where a few targets are far above all "
                    "others. Remove those rows, or fit likelihood='gaussian' to the logarithm of y."
                )
            return evidence
    raise ValueError(
        "The kernel is not positive definite on these rows, as a Gaussian process needs. Use "
        "another kernel, or a Spectral estimator with filter='coefficient'."
    )
