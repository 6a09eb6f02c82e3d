"""What every solver is given, and what it gives back."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from eigenfit import _thresholds as thresholds
from eigenfit._backends import Backend, Tiles
from eigenfit._common import Array
from eigenfit._data.dataset import ArrayDataset, Dataset
from eigenfit._data.rows import Rows
from eigenfit._data.splits import Folds
from eigenfit._solvers.trend import Trend
from eigenfit._spectral.spectrum import Spectrum
from eigenfit.filters import Filter, Tikhonov
from eigenfit.kernels import Basis, Kernel
from eigenfit.kernels._base import varying_leaves


@dataclass(frozen=True)
class LeastSquares:
    """A fit with any penalty."""

    data: Dataset
    kernel: Kernel
    regs: Array | None  # decreasing; None is automatic
    folds: Folds | None
    intercept: bool
    backend: Backend

    @property
    def array(self) -> ArrayDataset:
        """The data, for routes that the planner allows only on an array."""
        assert isinstance(self.data, ArrayDataset)
        return self.data

    @cached_property
    def n_terms(self) -> int:
        """The parts of the kernel that take time to compute."""
        return len(varying_leaves(self.kernel))

    @cached_property
    def kappa2(self) -> float:
        """About the largest entry of the kernel matrix."""
        return largest_diagonal(self.kernel, self.data.sample(thresholds.HELD_OUT_ROWS).X)


@dataclass(frozen=True)
class Problem(LeastSquares):
    """A fit with a filter."""

    filter: Filter
    selection: str
    per_target: bool
    seed: int = 0
    tol: float | None = None
    max_iter: int | None = None
    # Only a Gaussian process has the next three. It has one reg, and needs the evidence.
    trend: Trend | None = None
    groups: Array | None = None  # of an array's rows, which are held out together
    n_solves: int = 1  # as a likelihood that is not Gaussian solves again and again

    @property
    def needs_evidence(self) -> bool:
        return self.trend is not None

    @property
    def has_one_ridge(self) -> bool:
        """Whether this is ridge regression with nothing left to choose."""
        return type(self.filter) is Tikhonov and self.regs is not None and len(self.regs) == 1

    def on_rows(self, rows: Rows) -> "Problem":
        """The same problem on some of its rows, scored on held-out rows."""
        folds = self.folds and self.folds.for_sample(rows)
        folds = folds if folds and folds.splits else None
        data = ArrayDataset.of(rows, self.data.n_distinct)
        return replace(self, data=data, folds=folds, selection="cv" if folds else "loo")


def largest_diagonal(kernel: Kernel, X: Array) -> float:
    largest = float(np.abs(kernel._diagonal(X)).max())
    if not largest < 1e150:
        raise ValueError("The kernel's values overflow. Standardise the columns of X first.")
    return largest or 1.0


@dataclass(frozen=True)
class Expansion:
    """The functions that a model adds up: the kernel at its centres or, with none, a basis."""

    kernel: Kernel
    centers: Array | None
    dtype: DTypeLike = np.float64

    def tiles(self, backend: Backend) -> Tiles:
        # Binding many wide centres takes a while, and an iteration asks for them in every pass.
        bound = self.__dict__.get("_bound")
        if bound is None or bound.backend is not backend:
            bound = self.__dict__["_bound"] = self._bind(backend)
        return bound

    def _bind(self, backend: Backend) -> Tiles:
        if self.centers is None:
            assert isinstance(self.kernel, Basis)
            return self.kernel._design_tiles(backend)
        return self.kernel._tiles(self.centers, backend, self.dtype)

    def __reduce__(self) -> tuple:
        return Expansion, (self.kernel, self.centers, self.dtype)


@dataclass(frozen=True)
class Fit:
    """Coefficients (n_features, n) and intercepts (n,) of n functions.

    A Gaussian process has a trend with coefficients (n_terms, n), and intercepts of 0.
    """

    expansion: Expansion
    coef: Array
    intercept: Array
    trend: tuple[Trend, Array] | None = None

    @staticmethod
    def with_trend(expansion: Expansion, coef: Array, trend: Trend, trend_coef: Array) -> "Fit":
        return Fit(expansion, coef, np.zeros(coef.shape[1]), (trend, trend_coef))

    def whole_trend(self) -> tuple[Trend, Array]:
        """The trend and its coefficients, which without one are the intercepts."""
        return self.trend or (Trend.constant(), self.intercept[None].copy())

    def __getitem__(self, functions: slice) -> "Fit":
        trend = self.trend and (self.trend[0], self.trend[1][:, functions])
        return Fit(self.expansion, self.coef[:, functions], self.intercept[functions], trend)

    def at(self, X: Array, backend: Backend) -> Array:
        """The functions' values (n_rows, n)."""
        return self._without_intercepts(X, backend) + self.intercept

    def _without_intercepts(self, X: Array, backend: Backend) -> Array:
        sums = self.expansion.tiles(backend).times(X, self.coef)
        return sums + self.trend[0](X) @ self.trend[1] if self.trend else sums

    def on_centers(self, centers: Array, kept: Array | None) -> "Fit":
        """The same functions on centres of which this fit has only the `kept` ones."""
        if kept is None:
            return self
        coef = np.zeros((len(centers), self.coef.shape[1]))
        coef[kept] = self.coef
        return replace(self, expansion=Expansion(self.expansion.kernel, centers), coef=coef)

    def residuals(self, rows: Rows, backend: Backend) -> Array:
        """Shape (n_rows, n_regs, k), for functions ordered by reg and then by target."""
        k = rows.Y.shape[1]
        sums = self._without_intercepts(rows.X, backend)
        centred = rows.Y[:, None] - self.intercept.reshape(-1, k)
        return centred - sums.reshape(centred.shape)


@dataclass(frozen=True)
class HeldOut:
    """Rows, and their residuals (n, k) under models that were fitted without them."""

    rows: Rows
    residuals: Array


@dataclass(frozen=True)
class Curve:
    """A score for each of the decreasing regs."""

    regs: Array
    scores: Array  # (n_regs, 1), or (n_regs, k) with one reg for each target
    dimensions: Array  # (n_regs,), NaN where the route cannot measure them
    n_samples: int

    @property
    def best(self) -> Array:
        """The position of the lowest score in each column. Ties go to the smoothest fit."""
        lowest = self.scores.min(axis=0)
        margin = 1e-10 * np.abs(np.where(np.isfinite(lowest), lowest, 0))
        return (self.scores <= lowest + margin).argmax(axis=0)


@dataclass(frozen=True)
class Solution:
    fit: Fit
    curve: Curve
    held_out: HeldOut
    spectrum: Spectrum | None = None
    n_iter: int = 1
    # What the coefficients' posterior volume adds to the log evidence, summed over the targets.
    log_volume: float = np.nan
