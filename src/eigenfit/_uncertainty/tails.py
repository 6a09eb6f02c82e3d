"""What the largest residuals are: mistakes, a heavy tail, or the long side of skewed noise."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from eigenfit._common import Array

_NORMAL_MAD = 0.6745
MOST_GROSS_SHARE = 0.15
_FEWEST_SPACINGS, _MOST_SPACINGS = 6, 50
_FALSE_ALARMS = 1e-3  # for the largest residual, if the tail is as heavy as Pareto's
_WIDEST_RATIO = 20.0  # of one size to the next, however little a few rows say about the tail
_DEGREES = np.array([1, 1.5, 2, 3, 4, 6, 10, 20, 200])
_CLEAR_GAIN = 6.0  # in log likelihood


def robust_deviation(centred: Array) -> float:
    """That of a normal distribution with the same median size or, failing that, mean size."""
    sizes = np.abs(centred)
    return float(np.median(sizes) / _NORMAL_MAD or 1.25 * sizes.mean())


def gross_limit(sizes: Array, least_gap: float, n_unseen: int) -> float:
    """The size from which a residual is apart from the tail of the others, which no noise explains.

    Under a Pareto tail, the j-th largest size exceeds the next by an exponential amount over j, in
    logarithms (Hill, 1975). So the spacings below a gap say how wide it could be by chance. Lighter
    tails have narrower gaps still. Without such a gap, the limit is for `n_unseen` more rows.
    """
    ordered = np.sort(sizes[sizes > 0])[::-1]
    n, n_spacings = len(ordered), int(np.clip(len(ordered) // 4, _FEWEST_SPACINGS, _MOST_SPACINGS))
    if n < 2 * n_spacings + 1:
        return np.inf
    ranks = np.arange(1, int(MOST_GROSS_SHARE * n) + 1)
    spacings = -np.diff(np.log(ordered)) * np.arange(1, n)
    sums = np.cumsum(spacings)
    # Each gap is judged by the mean of the spacings that follow it, which ties must not make 0.
    usual = np.maximum(sums[ranks - 1 + n_spacings] - sums[ranks - 1], 0.1 * n_spacings)
    widest = usual * ((ranks**1.5 / _FALSE_ALARMS) ** (1 / n_spacings) - 1)
    widest = np.minimum(widest, ranks * np.log(_WIDEST_RATIO))
    gaps = ordered[ranks - 1] - ordered[ranks]
    if len(apart := ranks[(spacings[ranks - 1] > widest) & (gaps > least_gap)]):
        return float(np.sqrt(ordered[apart[-1] - 1] * ordered[apart[-1]]))
    reach = widest[0] + usual[0] / n_spacings * np.log1p(n_unseen / n)
    return float(ordered[0] * np.exp(min(reach, 100)) + least_gap)


class StudentFit(NamedTuple):
    """Student's t around 0, by maximum likelihood.

    Attributes
    ----------
    efficiency : float
        How many times more rows least squares needs for the same error. It is 1 unless the
        distribution fits clearly better than a normal one.
    """

    degrees: float
    scale: float
    log_likelihood: float
    efficiency: float

    @staticmethod
    def of(centred: Array) -> "StudentFit":
        squares, degrees = centred[:, None] ** 2 + 1e-300, _DEGREES
        variances = np.full(len(degrees), robust_deviation(centred) ** 2 + 1e-300)
        for _ in range(12):
            weights = (degrees + 1) / (degrees + squares / variances)
            variances = (weights * squares).sum(axis=0) / weights.sum(axis=0)
        constants = gammaln((degrees + 1) / 2) - gammaln(degrees / 2)
        constants -= np.log(np.pi * degrees * variances) / 2
        falls = (degrees + 1) / 2 * np.log1p(squares / variances / degrees)
        totals = (constants - falls).sum(axis=0)
        best = int(totals.argmax())
        normal = -len(centred) * np.log(2 * np.pi * np.e * squares.mean()) / 2
        information = (degrees[best] + 1) / (degrees[best] + 3) / variances[best]
        efficiency = squares.mean() * information if totals[best] > normal + _CLEAR_GAIN else 1.0
        return StudentFit(degrees[best], variances[best] ** 0.5, totals[best], float(efficiency))

    def precisions(self, centred: Array) -> Array:
        """The expected precision of each error, relative to that of the scale."""
        return (self.degrees + 1) / (self.degrees + (centred / self.scale) ** 2)


def is_skewed(centred: Array) -> bool:
    """Whether the tails lie mostly on one side, so that discounting them would move the mean."""
    limit = 1.5 * robust_deviation(centred)
    excess = centred - np.clip(centred, -limit, limit)
    net = abs(excess.sum())
    return bool(net > 2 * np.linalg.norm(excess) and net > 0.6 * np.abs(excess).sum())
