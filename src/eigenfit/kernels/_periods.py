"""Finding the period of a cycle in the targets, at times that need not be evenly spaced."""

from typing import NamedTuple, Self

import numpy as np
from scipy import fft
from scipy.ndimage import median_filter

from eigenfit._common import Array

#: The times and the period of each cycle that a term of the kernel has taken.
Taken = list[tuple[Array, float]]

_MOST_ROWS, _MOST_TARGETS, _MOST_CYCLES = 200_000, 8, 50_000
_OVERSAMPLING, _HARMONICS = 4, 4
# Of a peak over the median power around it. Noise reaches it once in a million frequencies.
_SIGNIFICANT = 20
_MOST_COMPARED_ROWS, _MOST_OVERTONES = 1500, 12
_BAND, _SIDES = 0.06, 5  # a band's width in log frequency, and the bands from a peak to its sides
_TAKEN = 0.7  # the distance in log frequency up to which a taken peak's flanks reach
_CLEAR_RESONANCE = 5.0  # standard errors


class Periodogram(NamedTuple):
    """The power of the targets' residuals, at so many cycles over the whole span.

    `times` run from 0 to 1, and `known` holds the polynomial and the cycles that were removed.
    """

    times: Array
    span: float
    known: Array
    residuals: Array
    cycles: Array
    powers: Array

    @classmethod
    def of(cls, x: Array, Y: Array, taken: Taken) -> Self:
        rows = np.argsort(x, kind="stable")[-_MOST_ROWS:]
        x, Y = x[rows].astype(np.float64), Y[rows, :_MOST_TARGETS]
        steps, span = np.diff(np.unique(x)), float(np.ptp(x)) or 1.0
        times = (x - x[0]) / span
        parts = [np.polynomial.legendre.legvander(2 * times - 1, min(3, (len(steps) + 1) // 10))]
        parts += [
            _waves((other[rows] - other.min()) / period, np.arange(1, _HARMONICS + 1))
            for other, period in taken
        ]
        residuals = _residuals(known := np.hstack(parts), Y)
        residuals /= np.where((size := residuals.std(axis=0)) > 0, size, 1)

        # Up to half as many cycles as there are steps of the usual small size.
        most = span / np.quantile(steps, 0.25) / 2 if len(steps) else 2
        most = np.clip(most, 2, min(_MOST_CYCLES, 2 * len(x)))
        # Each row is shared between two points of a grid that is fine enough for all of them.
        n_points = fft.next_fast_len(int(8 * most), real=True)
        places, shares = np.divmod(times * n_points, 1)
        places, size = places.astype(np.intp), _OVERSAMPLING * n_points
        first, last = _OVERSAMPLING, int(np.ceil(_OVERSAMPLING * most - 1e-6))
        powers = np.zeros(last - first)
        for column in residuals.T:
            grid = np.bincount(places, column * (1 - shares), size)
            grid += np.bincount(places + 1, column * shares, size)
            powers += np.abs(fft.rfft(grid)[first:last]) ** 2
        return cls(times, span, known, residuals, np.arange(first, last) / _OVERSAMPLING, powers)

    def peak_near(self, cycles: float) -> float:
        """The finer place of a peak."""
        close = cycles + np.linspace(-1, 1, 41) / _OVERSAMPLING
        wave = np.exp(2j * np.pi * close[0] * self.times)
        turn, powers = np.exp(2j * np.pi * (close[1] - close[0]) * self.times), []
        for _ in close:
            powers.append((np.abs(wave @ self.residuals) ** 2).sum())
            wave *= turn
        return float(close[np.argmax(powers)])


def find_period(x: Array, Y: Array, taken: Taken) -> float:
    """The period of the clearest cycle of the targets in x. It joins those that are `taken`."""
    if len(np.unique(x)) < 4:
        return 2 * float(np.ptp(x)) or 1.0
    periodogram = Periodogram.of(x, Y, taken)
    cycles, powers = periodogram.cycles, periodogram.powers
    # A slow drift has much power too, but no more than the frequencies around it.
    standing = powers / (median_filter(powers, 25 * _OVERSAMPLING + 1, mode="mirror") + 1e-300)
    stands_out = standing > min(_SIGNIFICANT, standing.max() / 2)
    peak = cycles[np.argmax(powers * stands_out * np.minimum(cycles / 4, 1))]
    peak = periodogram.peak_near(peak)
    taken.append((x, period := periodogram.span / peak * _overtone(periodogram, peak)))
    return period


def _overtone(periodogram: Periodogram, peak: float) -> int:
    """Which harmonic of the true cycle the peak is, by the Bayesian information criterion.

    A narrow pulse has as much power in its overtones as in its fundamental.
    """
    times, known, Y = periodogram.times, periodogram.known, periodogram.residuals
    # Neighbouring rows show the drift, and a thinner sample would alias the harmonics.
    n = max(_MOST_COMPARED_ROWS, min(int(50 * len(times) / peak), 4 * _MOST_COMPARED_ROWS))
    times, known, Y = times[-n:], known[-n:], Y[-n:]
    n, seen = len(times), peak * np.ptp(times)

    def design(multiples: Array) -> Array:
        """With those waves at these multiples of the peak's frequency that the rows resolve."""
        multiples = multiples[multiples * peak <= periodogram.cycles[-1] + 1]
        return np.hstack([known, _waves(times * peak, multiples[: (n - known.shape[1]) // 4])])

    # A longer period would take up any drift, unless each row is first predicted from the last.
    whole = np.arange(1.0, _HARMONICS + 1)
    left = _residuals(design(whole), Y)
    carry = np.clip(np.vdot(left[1:], left[:-1]) / (np.vdot(left, left) + 1e-300), 0, 1)

    def criterion(further: Array) -> float:
        terms = design(np.append(whole, further))
        terms, targets = (values[1:] - carry * values[:-1] for values in (terms, Y))
        coef, _, rank, _ = np.linalg.lstsq(terms, targets, 1e-3)
        squares = ((targets - terms @ coef) ** 2).sum(axis=0) / n + 1e-4
        return float(n * np.log(squares).mean() + rank * np.log(n) * n / max(n - rank, 1))

    def with_harmonics(overtone: int) -> float:
        orders = np.arange(1, max(2 * overtone, 8))
        return criterion(orders[orders % overtone > 0] / overtone)

    # Another cycle may chance to be a far harmonic, so those next to the peak have to show.
    plain, most = criterion(np.empty(0)), int(min(seen / 2, _MOST_OVERTONES))
    likely = [k for k in range(2, most + 1) if criterion(1 + np.array([-1, 1]) / k) < plain]
    return min(likely, key=with_harmonics, default=1)


def find_resonance(x: Array, Y: Array, taken: Taken) -> float:
    """The period of a peak that may be broad. It joins those that are `taken`."""
    taken.append((x, period := clear_resonance(x, Y, taken) or _liveliest_period(x, Y, taken)))
    return period


def clear_resonance(x: Array, Y: Array, taken: Taken) -> float | None:
    """The period of the strongest band that has clearly more power than those to either side."""
    if len(np.unique(x)) < 20:
        return None
    periodogram = Periodogram.of(x, Y, taken)
    logs, totals = np.log(periodogram.cycles), np.append(0, np.cumsum(periodogram.powers))
    centers = np.arange(np.log(3), logs[-1], _BAND / 2)

    def band(low: Array, high: Array) -> tuple[Array, Array]:
        """The mean power, and the number of independent frequencies."""
        first, last = logs.searchsorted(low), logs.searchsorted(high)
        first = np.minimum(first, len(logs) - 1)
        last = np.maximum(last, first + 1)
        means = (totals[last] - totals[first]) / (last - first)
        return np.maximum(means, 1e-300), np.maximum((last - first) / _OVERSAMPLING, 1)

    power, count = band(centers - _BAND, centers + _BAND)
    below, n_below = band(centers - 3 * _SIDES * _BAND, centers - _SIDES * _BAND)
    above, _ = band(centers + _SIDES * _BAND, centers + 3 * _SIDES * _BAND)
    scores = np.log(power / np.maximum(below, above)) / np.sqrt(1 / count + 1 / n_below)
    is_clear = (scores > _CLEAR_RESONANCE) | (power > _SIGNIFICANT * np.maximum(below, above))
    for other, period in taken:
        if np.array_equal(other, x):
            is_clear &= np.abs(centers - np.log(periodogram.span / period)) > _SIDES * _BAND
    if not is_clear.any():
        return None
    best = centers[np.argmax(is_clear * (power - above) * np.exp(centers))]
    inside = np.abs(logs - best) <= max(2 * _BAND, np.exp(-best))
    return periodogram.span / float(periodogram.cycles[np.argmax(periodogram.powers * inside)])


def _liveliest_period(x: Array, Y: Array, taken: Taken) -> float:
    """The period beyond which lies half of the power that white noise does not account for."""
    if len(np.unique(x)) < 4:
        return 2 * float(np.ptp(x)) or 1.0
    periodogram = Periodogram.of(x, Y, taken)
    powers = periodogram.powers
    excess = powers - powers[len(powers) // 2 :].mean()
    for other, period in taken:
        if np.array_equal(other, x):
            excess[np.abs(np.log(periodogram.cycles * period / periodogram.span)) < _TAKEN] = 0
    excess = np.cumsum(excess)
    return periodogram.span / float(periodogram.cycles[np.argmax(excess >= excess.max() / 2)])


def _waves(phases: Array, multiples: Array) -> Array:
    angles = np.outer(2 * np.pi * phases, multiples)
    return np.hstack([np.cos(angles), np.sin(angles)])


def _residuals(design: Array, Y: Array) -> Array:
    return Y - design @ np.linalg.lstsq(design, Y)[0]
