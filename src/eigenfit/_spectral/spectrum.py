"""The eigenvalues that a fitted model shows to its user."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from eigenfit._common import Array
from eigenfit._state import Stored


@dataclass(frozen=True, eq=False, repr=False)
class Spectrum(Stored):
    """The eigenvalues of K / m, as found in a model's ``spectrum_``. Read-only.

    Attributes
    ----------
    eigenvalues : ndarray of shape (n,)
        In decreasing order. Any that are not listed are zero or, if not `exact`, unknown.
    n_samples : int
        The number m of rows behind them.
    centered : bool
        True after a fit with an intercept, which centres K and so lowers its eigenvalues.
    exact : bool
        False when they belong to an approximation: a sample of rows, or fewer centres than rows.
    weighted : bool
        True after a fit with unequal weights, which then take the place of 1 / m.

    Examples
    --------
    >>> from eigenfit import SpectralRegressor
    >>> model = SpectralRegressor("linear").fit([[2, 0], [-2, 0], [0, 1], [0, -1]], [2, -2, 1, -1])
    >>> model.spectrum_.eigenvalues[:2].round(2)
    array([2. , 0.5])
    >>> float(model.spectrum_.effective_dimension(reg=0.5).round(2))
    1.3
    """

    eigenvalues: Array
    n_samples: int
    _: KW_ONLY
    centered: bool = False
    exact: bool = True
    weighted: bool = False

    def __post_init__(self) -> None:
        values = np.asarray(self.eigenvalues, dtype=float)
        if values.ndim != 1 or not np.isfinite(values).all():
            raise ValueError("eigenvalues must be a one-dimensional array of finite numbers.")
        values = np.sort(values)[::-1].copy()
        values.flags.writeable = False
        object.__setattr__(self, "eigenvalues", values)

    def __setstate__(self, state: dict) -> None:
        super().__setstate__(state)
        self.__post_init__()  # unpickled arrays are writeable

    def effective_dimension(self, reg: ArrayLike) -> float | Array:
        """The number of directions that ridge regression fits: ``sum(s / (s + reg))``.

        Parameters
        ----------
        reg : float or array-like of shape (n_regs,)

        Returns
        -------
        float or ndarray of shape (n_regs,)
            The intercept is not counted. Negative eigenvalues count by their size.
        """
        regs = np.asarray(reg, dtype=float)
        if not (regs >= 0).all():
            raise ValueError(f"reg must not be negative; got {reg!r}.")
        sizes = np.abs(self.eigenvalues[self.eigenvalues != 0])
        return (sizes / (sizes + regs[..., None])).sum(axis=-1)

    def __repr__(self) -> str:
        return (
            f"Spectrum({len(self.eigenvalues)} eigenvalues, n_samples={self.n_samples}, "
            f"centered={self.centered}, exact={self.exact})"
        )
