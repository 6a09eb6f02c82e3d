"""What the Spectral and GP estimators share: options for a kernel and its centres, and a fit."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from eigenfit import _thresholds as thresholds
from eigenfit._backends import Backend, get_backend
from eigenfit._common import Array, check_choice, check_count
from eigenfit._data.dataset import Dataset
from eigenfit._estimators.kernel_fit import KernelFit, forwarded
from eigenfit._estimators.model import Model
from eigenfit._input import checks
from eigenfit._solvers.centers import sample_size
from eigenfit._solvers.posterior import as_linear
from eigenfit._state import Sizes, require
from eigenfit.kernels import Additive, Kernel
from eigenfit.kernels._base import Columns, takes_sparse
from eigenfit.kernels._names import as_kernel


class KernelModel(Model):
    """``f(x) = kernel_(x, centers_) @ dual_coef_ + intercept_``."""

    kernel: Any
    centers: Any
    device: str
    n_jobs: int | None
    verbose: bool
    _routes: tuple[str, ...] = ("auto", "all")  # the words that `centers` may be
    _fit_: KernelFit

    kernel_, centers_ = forwarded("kernel_"), forwarded("centers_")
    dual_coef_, coef_ = forwarded("dual_coef_"), forwarded("coef_")
    intercept_, reg_ = forwarded("intercept_"), forwarded("reg_")
    filter_, selection_ = forwarded("filter_"), forwarded("selection_")
    solver_, n_iter_ = forwarded("solver_"), forwarded("n_iter_")
    path_, spectrum_ = forwarded("path_"), forwarded("spectrum_")

    def _check_state(self, sizes: Sizes) -> None:
        require(self._fit_.is_single == self._one_target_, "_one_target_")

    def _check_options(self) -> Backend:
        if self._asks_for_nearest and "nearest" not in self._routes:
            raise ValueError("centers='nearest' is a route of GPRegressor. Use that, or 'auto'.")
        if isinstance(self.centers, str):
            check_choice("centers", self.centers, self._routes, "a count or an array of points")
        elif np.ndim(self.centers) == 0:
            check_count("centers", self.centers)
        return get_backend(self.device, self.n_jobs, self.verbose)

    @property
    def _asks_for_nearest(self) -> bool:
        return isinstance(self.centers, str) and self.centers == "nearest"

    def _sample_size(self) -> int:
        centers: Any = thresholds.MANY_CENTERS if isinstance(self.centers, str) else self.centers
        return sample_size(int(centers) if np.ndim(centers) == 0 else len(centers)) + 6000

    def _given_kernel(self) -> Kernel:
        return as_kernel(self.kernel)

    def _checked_kernel(self) -> Kernel:
        columns = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))
        kernel = self._given_kernel()._map(lambda leaf, _: leaf, columns)  # names become positions
        kernel._check(self.n_features_in_)
        return kernel

    def _keeps_sparse(self, n_columns: int) -> bool:
        if hasattr(self, "kernel_"):
            return (
                sparse.issparse(self.centers_) or as_linear(self._fit_.posterior.kernel) is not None
            )
        if n_columns <= thresholds.MOST_DENSIFIED_COLUMNS or self._precomputed:
            return False
        kernel = self._given_kernel()
        by_column = any(isinstance(k, Additive) for k in (kernel, *kernel.get_params().values()))
        return takes_sparse(kernel) and not by_column and np.ndim(self.centers) == 0

    def _checked_centers(self) -> Any:
        if isinstance(self.centers, str | Integral):
            return self.centers if isinstance(self.centers, str) else int(self.centers)
        if self._precomputed:
            raise ValueError("A precomputed kernel has no points. Give a count as centers.")
        given = checks.on_host(self.centers)
        centers = check_array(
            given, dtype=[np.float64, np.float32], input_name="centers", copy=True
        )
        if centers.shape[1] != self.n_features_in_:
            raise ValueError(
                f"centers has {centers.shape[1]} columns, but X has {self.n_features_in_}."
            )
        return centers

    def _settled(self, kernel: Kernel, data: Dataset, intercept: bool) -> Kernel:
        """The kernel with all that it takes from the rows before any search."""

        def rows() -> tuple[Array, Array]:
            known = data.at_hand(self._sample_size())
            return known.X, known.Y

        def mean_and_spread() -> tuple[Array, Array]:
            return data.columns.mean, data.columns.spread

        return kernel._fit(Columns(data.n_columns, mean_and_spread, rows, intercept))

    @property
    def _backend(self) -> Backend:
        """For predictions. It follows the options, so that a fitted model can change its device."""
        return get_backend(self.device, self.n_jobs)

    def _for_file(self) -> dict[str, Any]:
        """A linear model needs no training rows, so its file holds none."""
        if not hasattr(self, "coef_"):
            return super()._for_file()
        posterior = self._fit_.posterior.without_centers()
        return vars(self) | {"_fit_": replace(self._fit_, posterior=posterior)}
