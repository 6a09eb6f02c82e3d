"""The fitted functions at new rows: what every solver leaves, and what every kernel model holds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse

from eigenfit._backends import Backend, CpuBackend
from eigenfit._backends.base import blocks
from eigenfit._backends.memory import require_memory
from eigenfit._common import Array
from eigenfit._data.dataset import tile_type
from eigenfit._solvers.draws import draw
from eigenfit._solvers.factor import NotDefinite
from eigenfit._solvers.group_effects import GroupEffects
from eigenfit._solvers.kernel_system import KernelSystem, jitters
from eigenfit._solvers.problem import Expansion, Fit
from eigenfit._solvers.trend import Trend
from eigenfit._state import (
    NOT_EMPTY,
    NOT_NEGATIVE,
    Bounds,
    Floats,
    Gives,
    Part,
    Sizes,
    Stored,
    require,
)
from eigenfit.kernels import Basis, Kernel, Linear
from eigenfit.kernels._base import Product, leaves, row_gradient, takes_sparse
from eigenfit.kernels._basis import stored_width
from eigenfit.kernels._names import Lookup
from eigenfit.kernels._radial import has_automatic_scale
from eigenfit.kernels._sparse import SparseRows, as_csr, row_numbers


@dataclass
class Posterior(Stored, ABC):
    """k latent functions, given noisy observations at the centres.

    Factors and search trees are not state: they are built when first needed, and cached.

    Attributes
    ----------
    kernel : Kernel or "precomputed"
    centers : ndarray or sparse matrix of shape (m, d), or None
    trend_coef : ndarray of shape (n_terms, k)
    ridges : ndarray of shape (m, k) or (m, 1), or None
        The variance of the noise at each centre, on the kernel's scale. Without it there is only a
        mean, as for a spectral filter.
    units : float or ndarray of shape (k,)
        Each function's prior covariance is the kernel times the square of its unit.
    """

    kernel: Any
    centers: Any
    trend: Annotated[Trend, Gives(n_terms=lambda trend: trend.n_terms)]
    trend_coef: Annotated[Array, Floats("n_terms", "k")]
    ridges: Annotated[Array | None, Floats("m", None), NOT_NEGATIVE]
    units: Annotated[Annotated[Array, Floats("k")] | float, Bounds(above=0, below=1e150)]

    def _check_state(self, sizes: Sizes) -> None:
        kernel, centers = self.kernel, self.centers
        require(isinstance(kernel, Kernel) or kernel == "precomputed", "kernel")
        require(self.ridges is None or self.ridges.shape[1] in (1, sizes["k"]), "ridges")
        if sparse.issparse(centers):
            require(centers.shape == (sizes["m"], sizes["n_columns"]), "centers")
            require(takes_sparse(kernel) and centers.dtype == np.float64, "centers")
            require(np.isfinite(centers.data).all(), "centers")
        elif centers is not None:
            require(Floats("m", "n_columns")(centers, sizes), "centers")

    def _dependent_parts(self, sizes: Sizes) -> Iterator[Part]:
        # This takes memory for each column. By now an array has vouched for their number.
        if isinstance(self.kernel, Kernel):
            self.kernel._check(sizes["n_columns"])
            require(not has_automatic_scale(self.kernel), "length_scale")
            for leaf, columns in leaves(self.kernel, np.arange(sizes["n_columns"])):
                yield "kernel", leaf, {"n_columns": len(columns)}

    @abstractmethod
    def mean(self, X: Any, backend: Backend) -> Array:
        """Shape (n, k)."""

    @abstractmethod
    def marginals(self, X: Any, backend: Backend) -> tuple[Array, Array]:
        """The means and the variances, each of shape (n, k)."""

    @abstractmethod
    def covariance(self, X: Any, backend: Backend) -> Array:
        """On the kernel's scale: (n, n) where the functions share it, and otherwise (n, n, k)."""

    @abstractmethod
    def gradient(self, X: Any, backend: Backend) -> Array:
        """That of the mean in the columns, of shape (n, k, d)."""

    @abstractmethod
    def with_rows(self, X: Any, Y: Array, ridge: Array, backend: Backend) -> tuple[Self, float]:
        """The posterior with further observations, and their log density on the kernel's scale."""

    @abstractmethod
    def scaled(self, units: Array | float) -> Self:
        """The posterior of the functions times these factors."""

    def draw_errors(self, X: Any, n_samples: int, random: Any, backend: Backend) -> Array:
        """Draws (n, k, n_samples) of the functions less their means."""
        normals = random.standard_normal((X.shape[0], self.trend_coef.shape[1], n_samples))
        draws = draw(lambda rows: self.covariance(rows, backend), X, self.kernel, normals)
        return draws * np.reshape(self.units, (-1, 1))

    def without_centers(self) -> Self:
        """For the file of a linear model, whose mean needs none."""
        return replace(self, centers=None)

    @property
    def kernels(self) -> Any:
        """What ``kernel_`` shows: the kernel, or a list if the functions do not share one."""
        return self.kernel

    @property
    def dual_coef(self) -> Array | None:
        """The coefficients (m, k) of the kernel at the centres, if the mean is such a sum."""
        return None

    @property
    def primal_coef(self) -> Array | None:
        """Those (n_functions, k) of the columns or of a basis, if the mean is such a sum."""
        return None

    def _add_trend_slopes(self, gradient: Array) -> Array:
        slopes = self.trend.in_own_units(self.trend_coef)[1:]
        gradient[..., self.trend.columns] += slopes.T if len(slopes) else 0
        return gradient

    @cached_property
    def _cache(self) -> dict[Any, Any]:
        return {}


@dataclass
class ExpansionPosterior(Posterior):
    """The mean is the trend plus ``kernel(X, centers) @ coef``.

    Attributes
    ----------
    coef : ndarray of shape (m, k)
        With no centres, those of a basis or of the columns of a precomputed kernel.
    slopes : ndarray of shape (d, k), or None
        The same function of the columns, for a linear kernel. It needs no centres.
    allows_float32 : bool
        Whether rounding in float32 tiles is lost in the model's own error.
    group_effects : GroupEffects or None
        Those of the centres. The functions do not include them.
    """

    coef: Annotated[Array, Floats("m", "k"), NOT_EMPTY]
    slopes: Annotated[Array | None, Floats("n_columns", "k")] = None
    allows_float32: bool = False
    group_effects: GroupEffects | None = None

    def _check_state(self, sizes: Sizes) -> None:
        require(self.slopes is None or as_linear(self.kernel), "slopes")
        if self._is_basis:
            width = stored_width(self.kernel.transformer, sizes["n_columns"])
            require(len(self.coef) == width, "coef")
        elif isinstance(self.kernel, str) or (self.centers is None and self.slopes is None):
            require(self.kernel == "precomputed" and len(self.coef) == sizes["n_columns"], "coef")

    @staticmethod
    def of(fit: Fit, ridges: Array | None = None) -> "ExpansionPosterior":
        """From a solver's fit, whose kernel may hold a precomputed or sparse matrix."""
        kernel: Any = fit.expansion.kernel
        centers: Any = fit.expansion.centers
        coef = np.array(fit.coef, order="C")
        centers = None if centers is None else np.array(centers, order="C")
        if isinstance(kernel, Lookup):
            coef = np.zeros((len(kernel.matrix), coef.shape[1]))
            coef[centers[:, 0].astype(np.intp)] = fit.coef
            kernel, centers = "precomputed", None
        elif isinstance(kernel, SparseRows):
            kernel, centers = kernel.kernel, kernel._view(centers)
        slopes = None
        if centers is not None and (linear := as_linear(kernel)):
            slopes = linear[0] * np.array(linear[1]._shifted(centers).T @ coef, order="C")
        trend, trend_coef = fit.whole_trend()
        return ExpansionPosterior(kernel, centers, trend, trend_coef, ridges, 1.0, coef, slopes)

    @property
    def _is_basis(self) -> bool:
        return self.centers is None and isinstance(self.kernel, Basis)

    @property
    def dual_coef(self) -> Array | None:
        return None if self._is_basis else self.coef

    @property
    def primal_coef(self) -> Array | None:
        return self.coef if self._is_basis else self.slopes

    def scaled(self, units: Array | float) -> Self:
        scaled = replace(
            self,
            trend_coef=self.trend_coef * units,
            units=self.units * units,
            coef=self.coef * units,
            slopes=None if self.slopes is None else self.slopes * units,
        )
        scaled._cache.update(self._cache)
        return scaled

    def mean(self, X: Any, backend: Backend) -> Array:
        return self._kernel_part(X, backend) + self.trend(X) @ self.trend_coef

    def _kernel_part(self, X: Any, backend: Backend) -> Array:
        if self.slopes is not None or isinstance(self.kernel, str):
            linear = as_linear(self.kernel)
            shifted = linear[1]._shifted if linear else np.asarray
            coef = self.coef if self.slopes is None else self.slopes
            return np.concatenate([shifted(X[part]) @ coef for part in blocks(X.shape[0], 1024)])
        kernel, centers, X = self._as_dense(X)
        dtype = tile_type(X) if self.allows_float32 else np.float64
        # Unit columns keep float32 clear of underflow and overflow.
        sizes = np.maximum(np.abs(self.coef).max(axis=0), 1e-300)
        return Expansion(kernel, centers, dtype).tiles(backend).times(X, self.coef / sizes) * sizes

    def _as_dense(self, X: Any) -> tuple[Kernel, Any, Array]:
        """The kernel, its centres and new rows as tiles take them: sparse rows become numbers."""
        if not sparse.issparse(self.centers):
            return self.kernel, self.centers, X.toarray() if sparse.issparse(X) else X
        matrix = sparse.vstack([self.centers, as_csr(X)], "csr")
        centers, rows = np.split(row_numbers(matrix.shape[0]), [self.centers.shape[0]])
        return SparseRows(self.kernel, matrix), centers, rows

    def systems(self, backend: Backend) -> list[KernelSystem]:
        """One for each column of the ridges."""
        if self.centers is None:
            raise ValueError(
                "This needs the training rows, and the file of a linear model holds none. Fit the "
                "model again, and store it with pickle."
            )
        if (systems := self._cache.get(backend.settings)) is None:
            assert self.ridges is not None
            m, n_systems = self.ridges.shape
            job, remedy = f"The variance of {m:,} centres", "Fit the model with fewer centers."
            require_memory(8.0 * m * m * n_systems, backend.free_memory(), job, remedy)
            kernel, centers, _ = self._as_dense(self.centers[:1])
            with backend.running():
                systems = [
                    KernelSystem(
                        kernel, self.trend, centers, ridge, backend, effects=self.group_effects
                    )
                    for ridge in self.ridges.T
                ]
            self.keep_systems(systems, backend)
        return systems

    def keep_systems(self, systems: list[KernelSystem], backend: Backend) -> None:
        """Cache factorizations that are at hand."""
        self._cache.clear()
        self._cache[backend.settings] = systems

    def marginals(self, X: Any, backend: Backend) -> tuple[Array, Array]:
        systems, H = self.systems(backend), self.trend(X)
        kernel, centers, X = self._as_dense(X)
        mean, variance = H @ self.trend_coef, np.empty((len(X), len(systems)))
        tiles, coef = kernel._tiles(centers, backend, np.float64), backend.asarray(self.coef)

        def predict(block: slice) -> None:
            cross, prior = tiles(X[block]), kernel._diagonal(X[block])
            mean[block] += backend.to_numpy(cross @ coef)
            for j, system in enumerate(systems):
                V, T = system.reduction(backend.copy(cross), H[block])
                variance[block, j] = prior - backend.to_numpy((V * V).sum(1)) + (T * T).sum(axis=1)

        with backend.running():
            backend.map(predict, blocks(len(X), 256))
        return mean, np.broadcast_to(np.maximum(variance, 0) * self.units**2, mean.shape)

    def covariance(self, X: Any, backend: Backend) -> Array:
        (system,), H = self.systems(backend), self.trend(X)
        kernel, centers, X = self._as_dense(X)
        with backend.running():
            V, T = system.reduction(kernel._tiles(centers, backend, np.float64).matrix(X), H)
            covariance = kernel._tiles(X, backend, np.float64).matrix(X)
            backend.subtract_product(covariance, V, V)
            covariance = backend.to_numpy(backend.symmetric(covariance)) + T @ T.T
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        return covariance

    def gradient(self, X: Any, backend: Backend) -> Array:
        if self.slopes is not None:
            return self._add_trend_slopes(np.repeat(self.slopes.T[None], X.shape[0], axis=0))
        if isinstance(self.kernel, str) or sparse.issparse(self.centers):
            raise ValueError("A gradient needs a kernel of the columns, and a fit on a dense X.")
        X = np.asarray(X, dtype=np.float64)
        if self.centers is None:
            return central_differences(lambda rows: self.mean(rows, backend), X)
        centers = self.centers.astype(np.float64)
        gradient = np.zeros((len(X), self.coef.shape[1], X.shape[1]))

        def add_block(block: slice) -> None:
            for target, column in enumerate(self.coef.T):
                weights = np.broadcast_to(column, (len(X[block]), len(centers)))
                gradient[block, target] = row_gradient(self.kernel, X[block], centers, weights)

        CpuBackend(backend.n_jobs).map(add_block, blocks(len(X), 128))
        return self._add_trend_slopes(gradient)

    def with_rows(
        self, X: Any, Y: Array, ridge: Array, backend: Backend
    ) -> tuple["ExpansionPosterior", float]:
        """The new rows become centres, in O(m²) for each."""
        (system,), residuals = self.systems(backend), (Y - self.mean(X, backend)) / self.units
        kernel, centers, X = self._as_dense(X)
        centers = np.vstack([centers, X])
        for jitter in jitters(len(centers)):
            with suppress(NotDefinite):
                resolved = np.maximum(ridge, jitter * kernel._diagonal(X))
                grown = system.extended(kernel, centers, resolved)
                break
        else:
            raise ValueError(
                "The kernel is not positive definite with these rows. Use a larger noise."
            )
        # The old rows are already fitted as they should be, so only new residuals move anything.
        coef, trend_coef, squares = grown.solve(np.vstack([np.zeros_like(self.coef), residuals]))
        coef[: len(self.coef)] += self.coef / self.units
        trend_coef += self.trend_coef / self.units
        fit = Fit.with_trend(Expansion(kernel, centers), coef, self.trend, trend_coef)
        added = ExpansionPosterior.of(fit, grown.ridge[:, None]).scaled(self.units)
        added.group_effects = grown.effects
        added.keep_systems([grown], backend)
        log_normaliser = grown.log_normaliser - system.log_normaliser
        return added, float(-squares.sum() / 2 - Y.shape[1] * log_normaliser)


def central_differences(
    function: Callable[[Array], Array], X: Array, steps: Array | None = None
) -> Array:
    """The gradient (n, k, d) of a function from rows (n, d) to values (n, k)."""
    steps = 1e-6 * np.maximum(np.abs(X), 1) if steps is None else np.broadcast_to(steps, X.shape)
    slopes = []
    for shift in (steps * unit for unit in np.eye(X.shape[1])):
        slopes.append(
            (function(X + shift) - function(X - shift)) / (2 * shift.sum(axis=1)[:, None])
        )
    return np.stack(slopes, axis=2)


def as_linear(kernel: Any) -> tuple[float, Linear] | None:
    """The factor and the kernel, where this is a multiple of `Linear`."""
    factor, inner = (kernel._multiple if isinstance(kernel, Product) else None) or (1.0, kernel)
    return (factor, inner) if type(inner) is Linear else None
