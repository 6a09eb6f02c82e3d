"""A kernel for one column of categories, which learns how alike their levels are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eigenfit._common import Array, sum_by_label
from eigenfit._state import Sizes, require
from eigenfit.kernels._base import Columns, Kernel
from eigenfit.kernels._learnable import Learnable, require_settled
from eigenfit.kernels._numpy import NumpyKernel

_MOST_FACTORS = 3
_MOST_TOLD_APART = 40  # Of more levels, the rows seldom show which are alike.
# The priors' deviations: of a loading, of the logarithm of all variances, and of each beside that.
_LOADING_STD, _VARIANCES_STD, _VARIANCE_STD = 1.0, 4.0, 2.0
_FIRST_VARIANCE = 0.3
# Far larger variances would hide the loadings, in which the evidence then has no slope.
_VARIANCE_BOUNDS = np.log(1e-12), np.log(2.0)


class Levels(NumpyKernel):
    """The covariance ``loadings @ loadings.T + diag(variances)`` between the levels of one column.

    Use ``.on(column)`` to name that column, and multiply by a kernel of the other columns. Any
    value that is not among the codes is a new level, as like the others as a typical one is.

    Parameters
    ----------
    codes : "auto" or array-like of shape (n_levels,), default="auto"
        The increasing numbers that stand for the levels. "auto" takes those of the training rows.
    loadings : "auto", "shared" or array-like of shape (n_levels, n_factors), default="auto"
        How each level follows the factors that levels share. The GP estimators learn "auto", for up
        to 40 levels. "shared" is one factor that all levels follow alike.
    variances : "auto", "shared" or array-like of shape (n_levels,), default="auto"
        Of what each level has to itself. The GP estimators learn one for each, or one for all.
    """

    def __init__(
        self,
        codes: ArrayLike | str = "auto",
        loadings: ArrayLike | str = "auto",
        variances: ArrayLike | str = "auto",
    ) -> None:
        self.codes: Any = codes
        self.loadings: Any = loadings
        self.variances: Any = variances

    def _check(self, n_columns: int) -> None:
        self._require_one_column(n_columns)
        if isinstance(self.codes, str):
            if self.codes != "auto":
                raise ValueError(f"codes must be 'auto' or numbers; got {self.codes!r}.")
        elif not (_are_numbers(self.codes, 1) and (np.diff(self.codes) > 0).all()):
            raise ValueError(f"codes must be 'auto' or increasing numbers; got {self.codes!r}.")
        for name, n_axes in (("loadings", 2), ("variances", 1)):
            value = getattr(self, name)
            if isinstance(value, str) and value in ("auto", "shared"):
                continue
            is_valid = _are_numbers(value, n_axes) and (n_axes == 2 or np.min(value) >= 0)
            if not is_valid or not (isinstance(self.codes, str) or len(value) == len(self.codes)):
                each = "a row of numbers" if n_axes == 2 else "a number of 0 or more"
                raise ValueError(
                    f"{name} must be 'auto', 'shared' or {each} for each level; got {value!r}."
                )

    def _check_state(self, sizes: Sizes) -> None:
        require(not isinstance(self.codes, str), "codes")

    def _fit(self, columns: Columns) -> Kernel:
        if not isinstance(self.codes, str):
            return self
        codes = np.unique(columns.rows()[0]).astype(np.float64)
        settled = Levels(codes, self.loadings, self.variances)
        settled._check(1)
        return settled

    def _learnables(self, spread: Array) -> Iterator[Learnable]:
        loadings, variances = self._settled()
        # With many levels, each has few rows to learn from, so its prior is narrower.
        narrowing = min(1, 4 / len(variances)) ** 0.5
        if self._tells_apart(self.loadings):
            yield Learnable("loadings", loadings, 0.0, _LOADING_STD * narrowing, is_positive=False)
        if isinstance(self.variances, str):
            separate_std = _VARIANCE_STD * narrowing * self._tells_apart(self.variances)
            bounds = _VARIANCE_BOUNDS if self._tells_apart(self.loadings) else None
            start = np.log(variances)
            yield Learnable("variances", start, _VARIANCES_STD, separate_std, bounds=bounds)

    def _tells_apart(self, option: Any) -> bool:
        is_automatic = isinstance(option, str) and option == "auto"
        return is_automatic and 1 < len(self.codes) <= _MOST_TOLD_APART

    def _settled(self) -> tuple[Array, Array]:
        """The loadings and the variances. Those that are not learnt yet have their first values."""
        require_settled("codes", self.codes, "Give the codes")
        n, loadings, variances = len(self.codes), self.loadings, self.variances
        if isinstance(loadings, str):
            n_factors = min(n - 1, _MOST_FACTORS) if self._tells_apart(loadings) else 1
            # Further factors start small but not at 0, where the evidence has no slope in them.
            waves = np.cos(np.pi * np.outer(np.arange(n) + 0.5, np.arange(n_factors)) / n)
            loadings = waves * np.where(np.arange(n_factors), 0.3, 1)
        if isinstance(variances, str):
            variances = np.full(n, _FIRST_VARIANCE)
        return np.asarray(loadings, np.float64), np.asarray(variances, np.float64)

    def _with_new_level(self) -> tuple[Array, Array]:
        """The loadings and the variances, with a last entry for any new level."""
        loadings, variances = self._settled()
        new_variance = variances.mean() + loadings.var(axis=0).sum()
        return np.vstack([loadings, loadings.mean(axis=0)]), np.append(variances, new_variance)

    def _places(self, X: Array) -> Array:
        """The position (n,) of each row's level, or -1 for a new one."""
        codes = np.asarray(self.codes, np.float64)
        places = np.minimum(np.searchsorted(codes, X[:, 0]), len(codes) - 1)
        return np.where(codes[places] == X[:, 0], places, -1)

    def _matrix(self, X: Array, Z: Array) -> Array:
        loadings, variances = self._with_new_level()
        left, right = self._places(X), self._places(Z)
        return loadings[left] @ loadings[right].T + (X == Z.T) * variances[right]

    def _diagonal(self, X: Array) -> Array:
        loadings, variances = self._with_new_level()
        return ((loadings**2).sum(axis=1) + variances)[self._places(X)]

    def _row_gradient(self, X: Array, Z: Array, weights: Array) -> Array:
        return np.zeros(X.shape)

    def gradient(self, X: Array, Z: Array, weights: Array, names: list[str]) -> dict[str, Any]:
        """The slopes in the loadings themselves, and in the logarithms of the variances."""
        loadings, variances = self._with_new_level()
        n = len(variances) - 1
        left, right = self._places(X) % (n + 1), self._places(Z) % (n + 1)
        in_variances = np.bincount(right, (weights * (X == Z.T)).sum(axis=0), n + 1)
        gradient = {"variances": (in_variances[:-1] + in_variances[-1] / n) * variances[:-1]}
        if "loadings" in names:
            in_loadings = sum_by_label(left, weights @ loadings[right], n + 1)
            in_loadings += sum_by_label(right, weights.T @ loadings[left], n + 1)
            from_new = in_loadings[-1] + 2 * in_variances[-1] * (loadings[:-1] - loadings[-1])
            gradient["loadings"] = in_loadings[:-1] + from_new / n
        return {name: gradient[name] for name in names}


def _are_numbers(value: Any, n_axes: int) -> bool:
    array = np.asarray(value)
    is_numeric = array.dtype.kind in "iuf" and array.ndim == n_axes and array.size > 0
    return bool(is_numeric and np.isfinite(array).all())
