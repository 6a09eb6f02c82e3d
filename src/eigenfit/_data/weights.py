"""Weighted scores, and caps that keep a few heavy rows from dominating them."""

import numpy as np

from eigenfit._common import Array

# No row's weight exceeds the larger of this share of the total and this many mean weights.
_LARGEST_SHARE, _MOST_MEAN_WEIGHTS = 0.02, 10


def capped_weights(w: Array, codes: Array | None) -> Array | None:
    """Weights capped at a small share of their class's total, or None if no cap is needed.

    A heavy row should dominate the fit, but its held-out error is too noisy to select a model by.
    """
    if w.max() <= _MOST_MEAN_WEIGHTS * w.min():
        return None
    limited = w.copy()
    for code in [None] if codes is None else np.unique(codes):
        rows = slice(None) if codes is None else codes == code
        share = max(_LARGEST_SHARE, _MOST_MEAN_WEIGHTS / len(weights := w[rows]))
        if weights.max() > share * weights.sum():
            # With the j heaviest at the cap, the cap is `share` of j caps plus all lighter rows.
            ordered = np.sort(weights)
            j = np.arange(1, int(np.ceil(1 / share)))
            caps = share * np.cumsum(ordered)[-1 - j] / np.maximum(1 - share * j, 1e-9)
            limited[rows] = np.minimum(weights, caps[caps >= ordered[-1 - j]].min(initial=np.inf))
    return limited if (limited < w / 2).any() else None


def capped(w: Array) -> Array:
    """The weights, capped if they need it."""
    return w if (limited := capped_weights(w, None)) is None else limited


def effective_size(w: Array) -> float:
    """The number of equally weighted rows whose mean is as precise (Kish, 1965)."""
    return float(w.sum() ** 2 / (w @ w))


def mean_square(errors: Array, w: Array) -> float:
    """The weighted mean of the squares of errors (n, k)."""
    return float(np.average((errors**2).mean(axis=1), weights=w))
