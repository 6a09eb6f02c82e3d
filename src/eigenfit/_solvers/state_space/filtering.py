"""A series given its rows: the evidence, its gradient, and the function at new times.

The filter's states are kept only at the start of each chunk of rows, and computed again from
there. So the memory is that of a few numbers for each row.
"""

from collections.abc import Callable, Iterator

import numpy as np

from eigenfit._backends import series_loops
from eigenfit._backends.base import blocks
from eigenfit._common import Array, cached_per_instance
from eigenfit._solvers.factor import NotDefinite
from eigenfit._solvers.state_space.model import Axes, StateSpace
from eigenfit._solvers.trend import Trend, TrendElimination

_CHUNK_NUMBERS = 2**17  # of the states of one chunk, which then stay in the cache
_NO_HISTORY = np.empty((0, 0, 0))


class Timeline:
    """Rows in the order of their series and time. A last, empty series ends them.

    Attributes
    ----------
    order : ndarray of shape (m,)
    gaps : ndarray of shape (m + 1,)
        The time since the previous row, or -1 at the start of a series.
    """

    def __init__(self, X: Array, axes: Axes) -> None:
        self._axes, times = axes, X[:, axes.time].astype(np.float64)
        if axes.keys:
            self._keys, series = np.unique(self._key_bytes(X), return_inverse=True)
            self.order = np.lexsort([times, series])
            self._starts = np.append(0, np.cumsum(np.bincount(series)))
        else:
            self.order, self._starts = np.argsort(times, kind="stable"), np.array([0, len(X)])
        self._times = times[self.order]
        self.gaps = np.diff(self._times, prepend=0, append=0)
        self.gaps[self._starts] = -1

    def _key_bytes(self, X: Array) -> Array:
        keys = np.ascontiguousarray(X[:, self._axes.keys] + 0.0, np.float64)
        return keys.view(f"V{8 * keys.shape[1]}")[:, 0]

    def series_of(self, X: Array) -> Array:
        """The number of each row's series, or -1 for a new one."""
        if not self._axes.keys:
            return np.zeros(len(X), np.intp)
        keys = self._key_bytes(X)
        series = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
        return np.where(self._keys[series] == keys, series, -1)

    def locate(self, X: Array) -> tuple[Array, Array]:
        """The row that follows each new one, and the gaps (n, 2) to either side, or -1."""
        times, series = X[:, self._axes.time].astype(np.float64), self.series_of(X)
        first, last = (np.where(series < 0, 0, self._starts[series + j]) for j in (0, 1))
        low, high, end = first, last, len(self._times) - 1
        while (is_open := low < high).any():  # A binary search within each row's own series.
            middle = (low + high) // 2
            is_later = is_open & (self._times[np.minimum(middle, end)] <= times)
            low, high = np.where(is_later, middle + 1, low), np.where(is_later, high, middle)
            high = np.maximum(low, high)
        since = np.where(low > first, times - self._times[low - 1], -1)
        until = np.where(low < last, self._times[np.minimum(low, end)] - times, -1)
        return low, np.column_stack([since, until])

    def arranged(self, values: Array, last: float = 0.0) -> Array:
        """Values of the rows as they were given, in this order and with one for the end."""
        return np.concatenate([values[self.order], np.full((1, *values.shape[1:]), last)])

    def as_given(self, values: Array) -> Array:
        restored = np.empty_like(values[:-1])
        restored[self.order] = values[:-1]
        return restored


class FilteredSeries:
    """Conditions a state-space model and a trend on targets Y (m, k) with the noises `ridge` (m,).

    Its *columns* are the targets less the trend, and then the trend's terms times the root of
    their coefficients' covariance.

    Attributes
    ----------
    log_evidence : float
    trend_coef : ndarray of shape (n_terms, k)
    errors, variances : ndarray of shape (m, k) and (m,)
        Those of predicting each row from the earlier ones, in the order of the timeline.
    """

    def __init__(
        self, model: StateSpace, timeline: Timeline, trend: Trend, X: Array, Y: Array, ridge: Array
    ) -> None:
        self.model, self.timeline, self._trend, self._ridge = model, timeline, trend, ridge
        (m, k), d = Y.shape, len(model.b)
        # The constant takes up any shift, and a far mean would cost the solve its digits.
        shift = Y[0] * trend.has_constant
        columns = timeline.arranged(np.hstack([Y - shift, trend(X)]))
        self._noises, self._n_targets = timeline.arranged(ridge, np.inf), k
        size = (d + columns.shape[1]) * d
        self._chunks = blocks(m + 1, max(_CHUNK_NUMBERS // size, int(m**0.5), 1))
        errors, variances, checkpoints = self._filter_all(columns)
        if not (variances > 0).all():
            raise NotDefinite
        whitened = errors / np.sqrt(variances)[:, None]
        elimination = TrendElimination(whitened[:, k:], whitened[:, k:])
        residuals, self.trend_coef = elimination.project(whitened[:, :k])
        squares = np.vdot(residuals, residuals) + k * np.log(2 * np.pi * variances).sum()
        self.log_evidence = float(k * trend.log_volume(elimination.root) - squares / 2)

        mixing = np.eye(columns.shape[1])
        mixing[k:] = np.hstack([-self.trend_coef, elimination.root.T])
        self._columns, self._trend_root = columns @ mixing, elimination.root
        self._checkpoints = [np.vstack([each[:d], mixing.T @ each[d:]]) for each in checkpoints]
        self.errors, self.variances = errors @ mixing[:, :k], variances
        self.trend_coef[:1] += shift

    def _filter_all(self, columns: Array) -> tuple[Array, Array, list[Array]]:
        """The errors (m, r), their variances, and the state at the start of each chunk."""
        d = len(self.model.b)
        state, checkpoints, parts = np.zeros((d + columns.shape[1], d)), [], []
        for chunk in self._chunks:
            checkpoints.append(state.copy())
            parts.append(self._filter(chunk, columns[chunk], state, _NO_HISTORY)[:2])
        errors, variances = map(np.concatenate, zip(*parts, strict=True))
        return errors[:-1], variances[:-1], checkpoints

    def _filter(
        self, chunk: slice, columns: Array, state: Array, history: Array
    ) -> tuple[Array, Array, Array]:
        model, errors = self.model, np.array(columns, np.float64, order="C")
        variances, gains = np.empty(len(errors)), np.empty((len(errors), len(model.b)))
        rows = self.timeline.gaps[chunk], self._noises[chunk], errors
        arrays = model.patterns[0], model.rates, model.seen, model.b
        series_loops.filter_rows(*arrays, *rows, state, variances, gains, history)
        return errors, variances, gains

    def _smooth(
        self,
        number: int,
        state: Array,
        slopes: tuple[Array, Array] | None = None,
        keeps_states: bool = False,
    ) -> tuple[Array, Array, Array, Array]:
        """For one chunk: the solved columns, the precisions, and both passes' states if needed."""
        model, chunk, k = self.model, self._chunks[number], self._n_targets
        shape = (len(self._columns[chunk]), *state.shape)
        filtered = np.empty(shape) if slopes or keeps_states else _NO_HISTORY
        smoothed = np.empty(shape) if keeps_states else _NO_HISTORY
        columns, start = self._columns[chunk], self._checkpoints[number].copy()
        if slopes:  # In the gradient, the trend's log determinant acts as more targets would.
            factors = np.where(np.arange(columns.shape[1]) < k, 1, np.sqrt(k))
            columns, start[len(model.b) :] = (
                columns * factors,
                start[len(model.b) :] * factors[:, None],
            )
        solved, variances, gains = self._filter(chunk, columns, start, filtered)
        precisions = np.empty(len(solved))
        series_loops.smooth_rows(
            *(model.patterns[1], model.rates, model.seen, self.timeline.gaps[chunk]),
            *(variances, gains, solved, state, precisions, smoothed),
            *(filtered if slopes else _NO_HISTORY, float(k), *(slopes or self._no_slopes())),
        )
        return solved, precisions, filtered, smoothed

    def _no_slopes(self) -> tuple[Array, Array]:
        return np.zeros(len(self.model.b)), np.zeros((len(self.model.b), 2))

    def _smooth_all(self, slopes: tuple[Array, Array] | None) -> tuple[Array, Array, list[Array]]:
        state, checkpoints, parts = np.zeros_like(self._checkpoints[0]), [], []
        for number in reversed(range(len(self._chunks))):
            checkpoints.append(state.copy())
            parts.append(self._smooth(number, state, slopes)[:2])
        solved, precisions = map(np.concatenate, zip(*parts[::-1], strict=True))
        return solved, precisions, checkpoints[::-1]

    @cached_per_instance
    def _smoothed(self) -> tuple[Array, Array, list[Array]]:
        return self._smooth_all(None)

    def gradient(self) -> tuple[Array, Array]:
        """That of the log evidence in the model's `numbers_of`, and in each row's noise (m,)."""
        in_b, in_entries = slopes = self._no_slopes()
        solved, precisions, _ = self._smooth_all(slopes)
        in_noises = ((solved**2).sum(axis=1) - self._n_targets * precisions) / 2
        in_b[self.model.seen] += in_noises.sum()
        in_numbers = np.append(self.model.rate_slopes(in_entries), in_b)
        return in_numbers, self.timeline.as_given(in_noises)

    @property
    def coef(self) -> Array:
        """``P Y``, as in `trend.py`."""
        return self.timeline.as_given(self._smoothed[0][:, : self._n_targets])

    @cached_per_instance
    def _precision_diagonal(self) -> Array:
        """That of P. It is 0 for a row that the trend cannot do without."""
        solved, precisions, _ = self._smoothed
        of_trend = (solved[:, self._n_targets :] ** 2).sum(axis=1)
        diagonal = precisions - of_trend
        return self.timeline.as_given(np.where(diagonal > 1e-10 * of_trend, diagonal, 0))

    @property
    def degrees_of_freedom(self) -> float:
        leverages = 1 - self._ridge * self._precision_diagonal
        return max(float(leverages.sum()) - len(self.trend_coef), 0.0)

    def left_out(self) -> tuple[Array, Array]:
        """The residuals (m, k) of each row without itself, and the latent variances (m,)."""
        total = 1 / np.where(self._precision_diagonal > 0, self._precision_diagonal, np.inf)
        return self.coef * total[:, None], np.maximum(total - self._ridge, 0)

    def _interpolate(self, X: Array, h: Array, b: Array) -> Array:
        """For each new row, the mean of each column and then the variance without the trend's."""
        following, gaps = self.timeline.locate(X)
        values = np.empty((len(X), self._columns.shape[1] + 1))
        for number, rows in self._by_chunk(following):
            state = self._smoothed[2][number].copy()
            states = self._smooth(number, state, keeps_states=True)[2:]
            places, part = following[rows] - self._chunks[number].start, values[rows]
            arrays = self.model.patterns, self.model.rates, h, b
            series_loops.interpolate(*arrays, *states, places, gaps[rows], part)
            values[rows] = part
        return values

    def _by_chunk(self, following: Array) -> Iterator[tuple[int, Array]]:
        order = np.argsort(following, kind="stable")
        starts = following[order].searchsorted([chunk.start for chunk in self._chunks[1:]])
        return ((j, rows) for j, rows in enumerate(np.split(order, starts)) if len(rows))

    def marginals(
        self, X: Array, is_chosen: Array | bool = True, with_trend: bool = True
    ) -> tuple[Array, Array]:
        """The means (n, k) and variances (n,) of the sum of some exponentials, and the trend."""
        values, k = self._interpolate(X, *self.model.read_out(is_chosen)), self._n_targets
        H = self._trend(X) * with_trend
        unexplained = H @ self._trend_root.T - values[:, k:-1]
        variance = values[:, -1] + (unexplained**2).sum(axis=1)
        return values[:, :k] + H @ self.trend_coef, np.maximum(variance, 0)

    def slopes(self, X: Array) -> Array:
        """The mean's derivative (n, k) in time, without the trend's."""
        return self._interpolate(X, *self.model.slope_read_out())[:, : self._n_targets]

    def reduction(self, X: Array, cross: Callable[[Array], Array]) -> Array:
        """By how much the rows lower the prior covariance (n, n) of the new rows X.

        `cross` gives the kernel between the rows at some positions and the new ones.
        """
        d, k, n = len(self.model.b), self._n_targets, len(X)
        lowered, explained = np.zeros((n, n)), np.zeros((n, len(self.trend_coef)))
        state = np.zeros((d + n + explained.shape[1], d))
        for chunk in blocks(len(self.timeline.order), 1 + 2**21 // n):
            columns = np.hstack([cross(self.timeline.order[chunk]), self._columns[chunk, k:]])
            errors, variances, _ = self._filter(chunk, columns, state, _NO_HISTORY)
            whitened = errors / np.sqrt(variances)[:, None]
            lowered += whitened[:, :n].T @ whitened[:, :n]
            explained += whitened[:, :n].T @ whitened[:, n:]
        unexplained = self._trend(X) @ self._trend_root.T - explained
        return lowered - unexplained @ unexplained.T
