"""Predictions after the last date of training, which carry the trend and the seasons forward.

An exported graph runs these methods too, so they keep to the operations of `_export/tensor.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from scipy.special import ndtri

from eigenfit._backends.base import blocks
from eigenfit._columns.codings import NumberCoding
from eigenfit._common import Array
from eigenfit._estimators.frames import SECONDS_PER_DAY
from eigenfit._state import (
    INCREASING,
    NOT_EMPTY,
    NOT_NEGATIVE,
    POSITIVE,
    Bounds,
    Floats,
    Integers,
    Size,
    Stored,
    Where,
)
from eigenfit._uncertainty.row_variances import NewRows

_ROUNDING = 1e-9  # of an encoded number
_LONGEST_HORIZON = 4e6  # days
_MOST_LOG = 600.0
_Columns = Annotated[Array, Integers(None), Bounds(at_least=0, below="width")]


@dataclass
class Outlook(Stored):
    """One target's series after the last date. Tables have a row for each, and one for a new one.

    On its scale, a series is a sum of damped waves in the horizon, plus `share` of the *base*,
    which is what the blend makes of the other columns.

    Attributes
    ----------
    scale : {"plain", "log", "ratio"}
        That of y, of its logarithm, or of y over the base. The last suits counts, which may be 0.
    least : float
        The floor under a base, on the last two scales.
    rates : ndarray of shape (2, n_waves)
        Each wave's rate of growth, which is not positive, and its angular frequency.
    coef : ndarray of shape (n_series + 1, 2 * n_waves)
        Of the cosines and then of the sines.
    rises : ndarray of shape (n_series + 1, n_horizons)
        The variance at the first horizon, and its rise to each further one.
    noise : ndarray of shape (n_series + 1, 1)
        The variance of a row of `usual_weight`.
    gain : ndarray of shape (n_series + 1, 1)
        The mean of y over the exponential of the series.
    calibrated : float or None
        If the blend's held-out errors give the intervals, how much of the variance those hold.
    keeps_skew : bool
        False if those errors are of other dates, so that their median is the blend's own bias.
    """

    scale: Annotated[str, Where(("plain", "log", "ratio").__contains__)]
    least: Annotated[float, POSITIVE]
    share: float
    rates: Annotated[Array, Floats(2, "n_waves")]
    coef: Annotated[Array, Floats("n_series + 1", "n_waves + n_waves")]
    rises: Annotated[Array, Floats("n_series + 1", "n_horizons"), NOT_NEGATIVE]
    noise: Annotated[Array, Floats("n_series + 1", 1), NOT_NEGATIVE]
    gain: Annotated[Array, Floats("n_series + 1", 1), POSITIVE]
    usual_weight: Annotated[float, POSITIVE]
    usual_known: Annotated[float, NOT_NEGATIVE]
    calibrated: Annotated[float | None, NOT_NEGATIVE] = None
    keeps_skew: bool = True

    @property
    def uses_base(self) -> bool:
        return bool(self.share) or self.scale == "ratio"

    def predict(self, horizon: Any, series: Any, base: Any) -> Any:
        """From columns (n, 1) of days and of the blend, and each row's `series` as a 0/1 matrix."""
        sizes, angles = np.exp(horizon * self.rates[:1]), horizon * self.rates[1:]
        waves = np.hstack([sizes * np.sin(angles + np.pi / 2), sizes * np.sin(angles)])
        value = (waves * (series @ self.coef)).sum(axis=1, keepdims=True)
        if self.scale == "plain":
            return value + self.share * base
        if self.scale == "ratio":
            return value * np.maximum(base, self.least)
        value = value + self.share * np.log(np.maximum(base, self.least))
        return np.exp(np.minimum(value, _MOST_LOG)) * (series @ self.gain)

    def quantiles(
        self, ramps: Any, series: Any, predicted: Any, levels: Array, new: NewRows
    ) -> Any:
        """Shape (n, n_levels), by the series' own variance."""
        noise = series @ self.noise * (1 if new.w is None else self.usual_weight / new.w)
        known = self.usual_known if new.known is None else new.known
        variance = (ramps * (series @ self.rises)).sum(axis=1, keepdims=True) + noise
        if self.scale != "log":
            return predicted + np.sqrt(variance + known) * ndtri(levels)
        variance = variance + known / np.maximum(predicted * predicted, 1e-300)
        logs = np.minimum(np.sqrt(variance) * ndtri(levels), _MOST_LOG / 10)
        return predicted / (series @ self.gain) * np.exp(logs)

    def widened(
        self, ramps: Any, series: Any, predicted: Any, levels: Array, base: Any, usual: Any
    ) -> Any:
        """The same from the blend's `usual` quantiles around `base`, with a last for the median."""
        variance = (ramps * (series @ self.rises)).sum(axis=1, keepdims=True)
        unknown = np.sqrt(np.maximum(variance - self.calibrated, 0)) * ndtri(levels)
        if self.scale == "log":
            usual, base = (np.log(np.maximum(v, self.least)) for v in (usual, base))
        offsets = usual - base
        if self.scale == "ratio":
            growth = np.maximum(predicted, self.least) / np.maximum(base, self.least)
            offsets = offsets * np.maximum(growth, np.sqrt(growth))
            unknown = unknown * np.maximum(base, self.least)
        median = offsets[:, -1:]
        shifts = np.sign(levels - 0.5) * np.hypot(offsets[:, :-1] - median, unknown)
        shifts = shifts + median if self.keeps_skew else shifts
        if self.scale == "log":
            return predicted * np.exp(np.minimum(shifts, _MOST_LOG / 10))
        return predicted + shifts


@dataclass
class Forecast(Stored):
    """What takes the blend's place for the rows whose date is after `last_day`.

    Attributes
    ----------
    column : int
        The encoded column of the date, which `coding` turns back into seconds.
    key_columns, keys : ndarray of shape (n_keys,) and (n_series, n_keys)
        The encoded columns that tell the series of a panel apart, and their values.
    clocks : ndarray of shape (width,)
        1 for a column that follows the date. The blend sees it as it was at each of the `anchors`.
    horizons : ndarray of shape (n_horizons,)
        In days, from 0.
    """

    column: Annotated[int, Bounds(at_least=0, below="width")]
    coding: NumberCoding
    last_day: float
    key_columns: Annotated[_Columns, Integers("n_keys")]
    keys: Annotated[Array, Floats("n_series", "n_keys"), NOT_EMPTY]
    clocks: Annotated[Array, Floats("width"), Bounds(at_least=0, at_most=1)]
    anchors: Annotated[Array, Floats(None, "width"), NOT_EMPTY]
    horizons: Annotated[Array, Floats("n_horizons"), INCREASING]
    outlooks: Annotated[list[Outlook], Size("k")]

    @property
    def uses_blend(self) -> bool:
        return any(each.uses_base or each.calibrated is not None for each in self.outlooks)

    def is_future(self, Z: Any) -> Any:
        """Shape (n, 1)."""
        last = self.coding.standardise(np.array(self.last_day * SECONDS_PER_DAY))
        return Z[:, [self.column]] > float(last) + _ROUNDING

    def anchored(self, Z: Any) -> list[Any]:
        """The rows at each of the anchors' dates."""
        return [np.where(self.clocks > 0, anchor, Z) for anchor in self.anchors]

    def base(self, Z: Any, blend: Callable[[Any], Any]) -> Any:
        """What the blend makes (n, k) of the other columns."""
        if not self.uses_blend:
            return np.zeros_like(Z[:, :1]) * np.zeros(len(self.outlooks))
        return sum(blend(rows) for rows in self.anchored(Z)) / len(self.anchors)

    def scores(
        self, Z: Array, past: Callable[[Array], Array], blend: Callable[[Array], Array]
    ) -> Array:
        """Shape (n, k): the forecast after the last day, and what `past` gives until then."""
        scores = np.empty((len(Z), len(self.outlooks)))
        if len(known := np.flatnonzero(~self.is_future(Z))):
            scores[known] = past(Z[known])
        for rows in self.future_rows(Z):
            scores[rows] = self.predict(Z[rows], self.base(Z[rows], blend))
        return scores

    def without_future(self, Z: Array) -> Array:
        """The rows to judge as usual or not, since a later date is what a forecast is for."""
        return np.where(self.is_future(Z), self.anchored(Z)[0], Z)

    def predict(self, Z: Any, base: Any) -> Any:
        """Shape (n, k), as if all rows were in the future."""
        horizon, series = self._horizon(Z), self._series(Z)
        each = [o.predict(horizon, series, base[:, [j]]) for j, o in enumerate(self.outlooks)]
        return np.hstack(each)

    def quantiles(
        self,
        Z: Any,
        predicted: Any,
        levels: Array,
        new: NewRows,
        blend: Callable[[Any], Any],
        calibration: Any,
    ) -> list[Any]:
        """Each target's (n, n_levels), as if all rows were in the future."""
        horizon, series = self._horizon(Z), self._series(Z)
        ramps = np.clip((horizon - self.horizons[:-1]) / np.diff(self.horizons), 0, 1)
        ramps, quantiles = np.hstack([np.ones_like(horizon), ramps]), []
        if any(outlook.calibrated is not None for outlook in self.outlooks):
            base = blend(rows := self.anchored(Z)[-1])
            usual = calibration._by_target(rows, base, np.append(levels, 0.5), 0.0, new)
        for j, outlook in enumerate(self.outlooks):
            arguments = ramps, series, predicted[:, [j]], levels
            if outlook.calibrated is None:
                values = outlook.quantiles(*arguments, new.of_target(j))
            else:
                values = outlook.widened(*arguments, base[:, [j]], usual[j])
            quantiles.append(
                np.maximum(values, calibration.lowest[j] if new.known is None else -np.inf)
            )
        return quantiles

    def future_rows(self, Z: Array) -> list[Array]:
        """Their positions, in blocks whose matrices of series are small."""
        rows = np.flatnonzero(self.is_future(Z))
        return [rows[block] for block in blocks(len(rows), 1 + 2**21 // len(self.keys))]

    def _horizon(self, Z: Any) -> Any:
        coding = self.coding
        squashed = np.clip(Z[:, [self.column]] * coding.std + coding.mean, -60, 60)
        days = (coding.median + coding.spread * np.sinh(squashed)) / SECONDS_PER_DAY
        return np.clip(days - self.last_day, 0, _LONGEST_HORIZON)

    def _series(self, Z: Any) -> Any:
        matches = np.ones_like(Z[:, :1])
        for column, values in zip(self.key_columns.tolist(), self.keys.T, strict=True):
            matches = matches * np.where(np.abs(Z[:, [column]] - values) < _ROUNDING, 1.0, 0.0)
        return np.hstack([matches, 1 - matches.sum(axis=1, keepdims=True)])
