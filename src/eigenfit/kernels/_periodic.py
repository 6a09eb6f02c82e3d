"""A kernel for functions that repeat."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from eigenfit._backends import Backend, Tiles
from eigenfit._backends.base import origin_of
from eigenfit._backends.sums import SumTiles, TermTiles
from eigenfit._common import Array
from eigenfit._state import MAY_BE_UNSET, Sizes, require
from eigenfit.kernels._base import Columns, Kernel
from eigenfit.kernels._learnable import Learnable, require_settled
from eigenfit.kernels._periods import find_period
from eigenfit.kernels._radial import RBF, Radial, check_scale


class Periodic(Radial):
    """The kernel ``exp(-2 sum(sin(π (x - z) / period)**2 / length_scale**2))``.

    With one column it is scikit-learn's ``ExpSineSquared``. Use ``.on(column)`` to name that
    column, and multiply by `RBF` for a pattern that changes slowly.

    Parameters
    ----------
    period : "auto", float or array-like of shape (d,), default="auto"
        In the data's own units. "auto" is the clearest peak of the target's periodogram that no
        earlier term has taken, and the GP estimators then refine it.
    length_scale : "auto", "shared", float or array-like of shape (d,), default="auto"
        Has no unit. At 1 the pattern is close to a sine, and less allows more detail.
    """

    _profile, _takes_sparse = "gaussian", False

    def __init__(
        self, period: ArrayLike | str = "auto", length_scale: ArrayLike | str = "auto"
    ) -> None:
        self.period = period
        self.length_scale = length_scale

    @property
    def _reach(self) -> Any:
        period = np.inf if isinstance(self.period, str) else self.period
        return np.multiply(self.length_scale, period) / (2 * np.pi)

    def _check(self, n_columns: int) -> None:
        super()._check(n_columns)
        if not (isinstance(self.period, str) and self.period == "auto"):
            check_scale("period", self.period, n_columns, "'auto'")

    def _check_state(self, sizes: Sizes) -> None:
        require(not isinstance(self.period, str), "period")

    def _fit(self, columns: Columns) -> Kernel:
        if not isinstance(self.period, str):
            return self
        X, Y = columns.rows()
        periods = np.array([find_period(x, Y, columns.cycles) for x in X.T])
        settled = Periodic(periods if len(periods) > 1 else float(periods[0]), self.length_scale)
        # The relative change of period that shifts the last cycle against the first by a quarter.
        settled._period_width_ = float((periods / np.maximum(np.ptp(X, axis=0), periods)).min()) / 4
        return settled

    _period_width_: Annotated[float, MAY_BE_UNSET]

    def _learnables(self, spread: Array) -> Iterator[Learnable]:
        if width := self.__dict__.pop("_period_width_", None):
            yield Learnable(
                "period", np.log(self.period), 0.1 * width, width * np.ndim(self.period)
            )
        yield from super()._learnables(spread)

    def _automatic_scale(self, spread: Array, factor: float) -> Array | float:
        scale = factor * np.sqrt(len(spread))
        return np.full(len(spread), scale) if self._is_per_column else float(scale)

    def _angles(self, X: Array, origin: Array) -> Array:
        require_settled("period", self.period)
        return (X - origin) * (2 * np.pi / np.asarray(self.period, dtype=np.float64))

    def _on_circles(self, X: Array, origin: Array) -> Array:
        """Rows on which this is the kernel `_plain`."""
        angles = self._angles(X, origin)
        return np.hstack([np.cos(angles), np.sin(angles)])

    @property
    def _plain(self) -> RBF:
        scale: Any = self.length_scale
        return RBF(np.tile(scale, 2) if np.ndim(scale) else scale)

    def _tiles(self, Z: Array, backend: Backend, dtype: DTypeLike) -> Tiles:
        origin = origin_of(Z)
        tiles = self._plain._tiles(self._on_circles(Z, origin), backend, dtype)
        return SumTiles(TermTiles(tiles, views=(lambda X: self._on_circles(X, origin),)))

    def _matrix(self, X: Array, Z: Array) -> Array:
        origin = origin_of(Z)
        return self._plain._matrix(self._on_circles(X, origin), self._on_circles(Z, origin))

    def _row_gradient(self, X: Array, Z: Array, weights: Array) -> Array:
        origin = origin_of(Z)
        circles = self._on_circles(X, origin)
        slopes = self._plain._row_gradient(circles, self._on_circles(Z, origin), weights)
        (cos, sin), (in_cos, in_sin) = np.hsplit(circles, 2), np.hsplit(slopes, 2)
        return self._angles(cos * in_sin - sin * in_cos, np.zeros(1))

    def gradient(self, X: Array, Z: Array, weights: Array, names: list[str]) -> dict[str, Any]:
        origin, gradient = origin_of(Z), {}
        if "length_scale" in names:
            circles = self._on_circles(X, origin), self._on_circles(Z, origin)
            slopes = self._plain.gradient(*circles, weights, ["length_scale"])["length_scale"]
            gradient["length_scale"] = sum(np.split(slopes, 2)) if np.ndim(slopes) else slopes
        if "period" in names:  # A longer period acts as a shrinking of all rows does.
            slopes = -((X - origin) * self._row_gradient(X, Z, weights)).sum(axis=0)
            slopes -= ((Z - origin) * self._row_gradient(Z, X, weights.T)).sum(axis=0)
            gradient["period"] = slopes if np.ndim(self.period) else slopes.sum()
        return gradient
