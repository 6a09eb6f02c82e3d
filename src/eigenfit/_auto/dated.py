"""The predictor of an Auto model, or its compressed copy, whose function has a forecast."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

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
        require(getattr(self.function, "forecast", None), "forecast")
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
        function: Any = self.function
        super()._warn_if_unusual(function.forecast.without_future(Z))

    def _with_future(
        self,
        usual: Array,
        Z: Array,
        predicted: Array,
        new: NewRows,
        levels: Array,
        hardware: Hardware,
    ) -> Array:
        blend: Any = self.function
        members, order = partial(blend.without_repeats, hardware=hardware), np.argsort(levels)
        for rows in blend.forecast.future_rows(Z):
            arguments = Z[rows], predicted[rows], levels[order], new.of_rows(rows)
            each = np.stack(blend.forecast.quantiles(*arguments, members, self.calibration), axis=1)
            usual[rows] = np.maximum.accumulate(each, axis=2)[..., np.argsort(order)]
        return usual
