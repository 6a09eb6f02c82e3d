"""The predictor of an Auto model whose blend has a forecast."""

from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from eigenfit._auto.function import Blend
from eigenfit._common import Array
from eigenfit._estimators.predictor import Hardware, Predictor
from eigenfit._state import Sizes, require
from eigenfit._uncertainty.conformal import central_levels
from eigenfit._uncertainty.quantiles import Quantiles
from eigenfit._uncertainty.row_variances import NewRows


@dataclass
class DatedPredictor(Predictor):
    """After the last date, its quantiles are those of the forecast."""

    def _check_state(self, sizes: Sizes) -> None:
        require(isinstance(self.function, Blend) and self.function.forecast, "forecast")
        require(isinstance(self.calibration, Quantiles), "calibration")

    def quantiles(self, Z: Array, predicted: Array, new: NewRows, levels: Array) -> Array:
        usual = super().quantiles(Z, predicted, new, levels)
        return self._with_future(usual, Z, predicted, new, levels, Hardware("cpu", None))

    def interval(
        self, Z: Array, predicted: Array, new: NewRows, coverage: float, hardware: Hardware
    ) -> Array:
        usual = super().interval(Z, predicted, new, coverage, hardware)
        return self._with_future(usual, Z, predicted, new, central_levels(coverage), hardware)

    def _warn_if_unusual(self, Z: Array) -> None:
        """A later date is what a forecast is for."""
        forecast = cast(Blend, self.function).forecast
        assert forecast
        super()._warn_if_unusual(np.where(forecast.is_future(Z), forecast.anchored(Z)[0], Z))

    def _with_future(
        self,
        usual: Array,
        Z: Array,
        predicted: Array,
        new: NewRows,
        levels: Array,
        hardware: Hardware,
    ) -> Array:
        blend, order = self.function, np.argsort(levels)
        assert isinstance(blend, Blend) and blend.forecast
        members = partial(blend.without_repeats, hardware=hardware)
        for rows in blend.forecast.future_rows(Z):
            arguments = Z[rows], predicted[rows], levels[order], new.of_rows(rows)  # type: ignore[arg-type]
            each = np.stack(blend.forecast.quantiles(*arguments, members, self.calibration), axis=1)
            usual[rows] = np.maximum.accumulate(each, axis=2)[..., np.argsort(order)]
        return usual
