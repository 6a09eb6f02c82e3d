"""How far beyond the training rows a row lies, in the columns that move the prediction."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Annotated, Self

import numpy as np

from eigenfit._columns import TableEncoder, count_codes
from eigenfit._columns.codings import NumberCoding
from eigenfit._common import Array
from eigenfit._state import NOT_NEGATIVE, Floats, Sizes, Stored, require
from eigenfit._uncertainty.prototypes import MOST_COLUMNS, Prototypes, RowSample

_USUAL = 0.99  # the share of training-like rows that count as within reach
_RARELY_UNSEEN = 0.01
_PROBED_ROWS, _STEP = 24, 0.05  # to measure slopes; the step is in standard deviations


@dataclass
class Reach(Stored):
    """A distance in standard deviations, with each column weighted by its importance.

    Attributes
    ----------
    usual : float
        The distance from the prototypes that training-like rows stay within.
    low, high, scales : ndarray of shape (d,)
        Each encoded column's range and weight.
    steepness : float
        By how many of the targets' deviations the function moves within the data, for each unit of
        distance. Beyond them it may go on so, until it has moved by one.
    squashes : ndarray of shape (2, d) or None
        The mean and the deviation of each column that is an inverse hyperbolic sine, and otherwise
        zeros. Beyond its range, such a column is measured along the tangent at its end.
    """

    prototypes: Prototypes
    usual: Annotated[float, NOT_NEGATIVE]
    low: Annotated[Array, Floats("width")]
    high: Annotated[Array, Floats("width", finite=False)]
    scales: Annotated[Array, Floats("width"), NOT_NEGATIVE]
    steepness: Annotated[float, NOT_NEGATIVE] = 0.0
    squashes: Annotated[Array | None, Floats(2, "width")] = None

    def _check_state(self, sizes: Sizes) -> None:
        require((self.low <= self.high).all(), "high")

    @classmethod
    def fit(cls, sample: RowSample, encoder: TableEncoder, importances: Array) -> Self:
        Z, sources, is_code = sample.Z, encoder.sources, count_codes(encoder) > 0
        # A code lies below its range by 1 where the level is unseen, which is all that it can tell.
        shares = importances[sources] / np.where(is_code, 1, np.bincount(sources)[sources])
        scales = np.sqrt(shares) * ~sample.is_clock  # Validation has extrapolated those.
        # Where unseen levels are common, the held-out residuals already tell of them.
        lone = np.array([getattr(encoder.columns[j].coding, "lone_share", 0) for j in sources])
        scales[is_code & ((lone > _RARELY_UNSEEN) | (sample.units.max() + 1 < len(Z)))] = 0

        squashes = np.zeros((2, Z.shape[1]))
        for column in encoder.columns:
            if isinstance(coding := column.coding, NumberCoding) and coding.spread > 0:
                squashes[:, column.start] = coding.mean, coding.std
        return replace(cls._around(sample, scales, is_code, sample.splits()), squashes=squashes)

    @classmethod
    def of_numbers(cls, X: Array, predict: Callable[[Array], Array], spreads: Array) -> Self | None:
        """From some rows in random order. `predict` gives targets of these `spreads` (k,)."""
        deviations, few = X.std(axis=0), X[:_PROBED_ROWS]
        if not (deviations.any() and spreads.any()):
            return None
        shares = 1.0 * (deviations > 0)
        if len(shares) <= MOST_COLUMNS:  # Otherwise measuring them would cost too much.
            shifts = _STEP * np.vstack([0 * deviations, np.diag(deviations)])
            values = predict(np.vstack(few + shifts[:, None])).reshape(len(shifts), len(few), -1)
            changes = (values[1:] - values[0]) / np.where(spreads > 0, spreads, np.inf)
            shares = (changes**2).sum(axis=(1, 2)) + 1e-300 * shares
        scales = np.sqrt(shares / shares.sum()) / np.where(deviations > 0, deviations, np.inf)
        no_column = np.zeros(X.shape[1], bool)
        sample = RowSample(X, np.arange(len(X)), no_column)
        reach = cls._around(sample, scales, no_column, islice(sample.splits(), 2))
        return reach.with_steepness(X, ~no_column, predict, spreads)

    @classmethod
    def _around(
        cls,
        sample: RowSample,
        scales: Array,
        is_code: Array,
        splits: Iterable[tuple[RowSample, Array]],
    ) -> Self:
        def fitted(rows: RowSample) -> Prototypes:
            return rows.prototypes(scales * ~is_code, whiten=False)

        distances = [fitted(train)(test) for train, test in splits]
        usual = float(np.quantile(np.concatenate(distances or [np.zeros((1, 1))]), _USUAL))
        Z = sample.Z
        low, high = np.where(is_code, 1, Z.min(axis=0)), np.where(is_code, np.inf, Z.max(axis=0))
        return cls(fitted(sample), usual, low, high, scales)

    def with_steepness(
        self, Z: Array, is_number: Array, predict: Callable[[Array], Array], spreads: Array
    ) -> Self:
        """Measured by small random steps from some rows."""
        few = Z[: 4 * _PROBED_ROWS]
        steps = np.random.default_rng(0).normal(0, _STEP, few.shape) * Z.std(axis=0) * is_number
        before, after = np.split(predict(np.vstack([few, few + steps])), 2)
        changes = (after - before) / np.where(spreads > 0, spreads, np.inf)
        distances = np.mean((steps * self.scales) ** 2) * Z.shape[1]
        return replace(self, steepness=float(np.sqrt(np.mean(changes**2) / (distances or np.inf))))

    def __call__(self, Z: Array) -> Array:
        """How far (n, 1) the function may have moved, in deviations of the targets.

        It is 0 for nearly all training-like rows.
        """
        inside = np.clip(Z, self.low, self.high)
        outside = Z - inside
        if self.squashes is not None:
            mean, deviation = self.squashes
            edge, unit = inside * deviation + mean, np.where(deviation > 0, deviation, 1)
            rise = np.sinh(np.clip(Z * deviation + mean, -80, 80)) - np.sinh(edge)
            outside = np.where(deviation > 0, rise / np.hypot(np.sinh(edge), 1.0) / unit, outside)
        outside = outside * self.scales
        from_range = np.sqrt((outside * outside).sum(axis=1, keepdims=True))
        distance = np.maximum(from_range, self.prototypes(Z) - self.usual)
        return np.hypot(distance, np.minimum(self.steepness * distance, 1.0))
