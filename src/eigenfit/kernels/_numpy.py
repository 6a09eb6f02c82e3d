"""The base of the kernels that have no compiled tiles."""

from typing import Any

from numpy.typing import DTypeLike

from eigenfit._backends import Backend, Tiles
from eigenfit._common import Array
from eigenfit.kernels._base import Kernel


class NumpyKernel(Kernel):
    """A positive semi-definite kernel that NumPy computes, whichever back end gets its tiles."""

    _definite = True

    def _matrix(self, X: Any, Z: Any) -> Array:
        raise NotImplementedError

    def _tiles(self, Z: Array, backend: Backend, dtype: DTypeLike) -> Tiles:
        return Tiles(lambda X: backend.asarray(self._matrix(X, Z), dtype), len(Z), backend, dtype)

    def _require_one_column(self, n_columns: int) -> None:
        if n_columns != 1:
            name = type(self).__name__
            raise ValueError(
                f"{name} takes one column, and got {n_columns}. Write {name}().on(column)."
            )
