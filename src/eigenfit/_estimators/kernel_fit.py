"""What one fit of a kernel leaves. The Spectral and GP estimators hold one, and a blend several."""

from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Any

import numpy as np

from eigenfit._common import Array
from eigenfit._solvers.posterior import Posterior
from eigenfit._spectral.spectrum import Spectrum
from eigenfit._state import Entries, Floats, Stored, Where
from eigenfit.filters import Filter

#: The scores of each `reg` that a fit tried.
RegPath = Annotated[
    dict[str, Array],
    Entries(reg=[Floats(None, finite=False)], score=[], effective_dimension=[], n_samples=[]),
    Where(lambda path: all(column.shape[:1] == path["reg"].shape for column in path.values())),
]


@dataclass(repr=False)
class KernelFit(Stored):
    """A posterior, and how it was found. Attributes are those of `SpectralRegressor`."""

    posterior: Posterior
    is_single: bool  # one target or two classes, so that coefficients come as vectors
    filter_: Filter
    selection_: str
    solver_: str
    reg_: Annotated[Any, Where(lambda reg: isinstance(reg, Real | np.ndarray))]
    path_: RegPath
    spectrum_: Spectrum
    n_iter_: int

    def __repr__(self) -> str:
        return f"KernelFit(kernel_={self.kernel_!r}, solver_={self.solver_!r})"

    @property
    def kernel_(self) -> Any:
        return self.posterior.kernels

    @property
    def centers_(self) -> Any:
        return self.posterior.centers

    @property
    def dual_coef_(self) -> Array:
        if (coef := self.posterior.dual_coef) is None:
            raise AttributeError(
                f"A fit with solver_={self.solver_!r} or a basis has no dual_coef_."
            )
        return coef[:, 0] if self.is_single else coef

    @property
    def coef_(self) -> Array:
        if (coef := self.posterior.primal_coef) is None:
            raise AttributeError("Only a linear kernel and a basis have coef_.")
        return coef[:, 0] if self.is_single else coef.T

    @property
    def trend_coef_(self) -> Array:
        coef = self.posterior.trend.in_own_units(self.posterior.trend_coef)
        return coef[:, 0] if self.is_single else coef.T

    @property
    def intercept_(self) -> Any:
        intercept = self.trend_coef_[..., :1].sum(axis=-1)
        return float(intercept) if self.is_single else intercept


def forwarded(name: str) -> Any:
    """A fitted attribute of an estimator, which its `KernelFit` has."""

    def get(estimator: Any) -> Any:
        if "_fit_" not in vars(estimator):
            raise AttributeError(f"{type(estimator).__name__} has no {name} until it is fitted.")
        return getattr(estimator._fit_, name)

    return property(get)
