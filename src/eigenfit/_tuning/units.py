"""The units in which the columns of X may be measured, before one factor scales them all."""

import numpy as np

from eigenfit._common import Array
from eigenfit._data.dataset import Dataset

_UNLIKE = 2  # Units that differ by less than this ratio give much the same fit.


def other_units(data: Dataset) -> list[Array]:
    """Units that differ from the columns' spreads: the data's original units, and local spreads."""
    spread = data.spread
    candidates = []
    if (varying := spread[spread > 0]).size and varying.max() > _UNLIKE * varying.min():
        candidates.append(np.where(spread > 0, np.sqrt(np.mean(varying**2)), 0.0))
    rows = data.sample(1000 if data.n_columns < 500 else 300)
    local = local_spread(rows.X.astype(np.float64), rows.w)
    if (finer := (local > 0) & (_UNLIKE * local < spread)).any() and varying.size > 1:
        candidates.append(np.where(finer, local, spread))
    return candidates


def local_spread(X: Array, w: Array) -> Array:
    """Each column's deviation within the stretches of values that wide gaps set apart.

    Such gaps separate outliers, codes for missing values and distinct clusters of rows.
    """
    n, d = X.shape
    order = np.argsort(X.T, axis=1)
    values, w = np.take_along_axis(X.T, order, axis=1), (w / w.sum())[order]
    gaps = np.diff(values, axis=1, prepend=values[:, :1])
    counts = np.count_nonzero(gaps, axis=1)
    upper_quartile = np.minimum(n - counts + 0.75 * np.maximum(counts - 1, 0), n - 1).astype(int)
    typical = np.sort(gaps, axis=1)[np.arange(d), upper_quartile]
    starts = gaps > (typical * np.maximum(counts / 4, 3))[:, None]
    starts[:, 0] = True
    stretch = np.cumsum(starts).reshape(d, n) - 1
    # Centring each stretch keeps the digits of a distant one.
    values = values - values[starts][stretch]
    sums, totals = (np.bincount(stretch.ravel(), (w * factor).ravel()) for factor in (values, 1))
    return np.sqrt((w * (values - (sums / totals)[stretch]) ** 2).sum(axis=1))
