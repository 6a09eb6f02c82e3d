"""What every filter provides."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from eigenfit._common import Array
from eigenfit._state import Sizes, Stored

GRID_POINTS_PER_DECADE = 5


class Filter(Stored, BaseEstimator):
    """Base class of filters.

    A subclass defines ``__call__(s, reg)``. It may also define `residual`, where it has a more
    accurate form than ``1 - s g(s)``, and `grid`, where ``reg`` is not on the eigenvalues' scale.
    """

    # The filter switches off near the eigenvalue reg ** _alpha.
    _alpha = 1.0
    _takes_negative_eigenvalues = False

    def __call__(self, s: ArrayLike, reg: float) -> Array:
        """Evaluate g.

        Parameters
        ----------
        s : array-like of shape (n,)
            Eigenvalues of K / m. They may be zero.
        reg : float
            Regularization strength. Larger is smoother.

        Returns
        -------
        ndarray of shape (n,)
        """
        raise NotImplementedError(f"{type(self).__name__} must define __call__(s, reg).")

    def residual(self, s: ArrayLike, reg: float) -> Array:
        """Evaluate ``1 - s g(s)``, the share of each eigen-direction that is left unfitted.

        Takes and returns what ``__call__`` does.
        """
        s = np.asarray(s, dtype=float)
        return 1 - s * self(s, reg)

    def grid(self, eigenvalues: ArrayLike) -> Array:
        """Candidates for ``reg``, from fitting almost nothing to fitting almost everything.

        Parameters
        ----------
        eigenvalues : array-like of shape (n,)
            Eigenvalues of K / m. Zeros are ignored.

        Returns
        -------
        ndarray of shape (n_candidates,)
            In decreasing order.
        """
        sizes = magnitudes(eigenvalues)
        high = 100 * sizes[0]
        low = max(sizes[-1] / 1000, 1e-13 * sizes[0])
        # Anchored at the top alone, so rounding in the smallest eigenvalue moves no candidate.
        steps = np.arange(int(GRID_POINTS_PER_DECADE * np.log10(high / low) + 0.5) + 1)
        return (high * 10.0 ** (-steps / GRID_POINTS_PER_DECADE)) ** (1 / self._alpha)

    def _check(self) -> None:
        """Refuse bad parameters."""

    def _check_state(self, sizes: Sizes) -> None:
        self._check()

    def _for_kernel(self, kappa2: float) -> Self:
        """The filter to use on a kernel whose diagonal is at most kappa2."""
        return self

    def _table(self, s: Array, regs: Array) -> tuple[Array, Array]:
        """g and the residual at every reg, each of shape (n_regs, n)."""
        return (
            np.array([self(s, reg) for reg in regs]),
            np.array([self.residual(s, reg) for reg in regs]),
        )

    def _shifts(self, reg: float) -> tuple[Array, Array] | None:
        """Nodes z and weights a with g(s) = Re sum(a / (s + z)), where they exist.

        They carry Tikhonov's exact leave-one-out identity over to this filter.
        """
        return None


class FunctionFilter(Filter):
    """A user's function g(s, reg) as a filter."""

    def __init__(self, function: Callable[[Array, float], ArrayLike]) -> None:
        self.function = function

    def __call__(self, s: ArrayLike, reg: float) -> Array:
        s = np.asarray(s, dtype=float)
        # A formula such as (1 - exp(-s / reg)) / s has a limit at zero but no value there.
        with np.errstate(all="ignore"):
            g = np.asarray(self.function(np.where(s == 0, 1e-10 * reg, s), reg), dtype=float)
        if g.shape != s.shape:
            raise ValueError(
                f"The filter must return one value for each eigenvalue: shape {s.shape}, "
                f"not {g.shape}."
            )
        return g


def magnitudes(eigenvalues: ArrayLike) -> Array:
    """The non-zero absolute values in decreasing order, or [1] if there are none."""
    sizes = np.abs(np.asarray(eigenvalues, dtype=float))
    return np.sort(sizes[sizes > 0])[::-1] if sizes.any() else np.ones(1)


def quotient(fitted: Array, s: Array, limit: float) -> Array:
    """fitted / s, with the given limit where s is too small to divide by."""
    return np.divide(fitted, s, out=np.full(s.shape, float(limit)), where=np.abs(s) > 1e-290)
