"""A score of weighted rows, and keeping a few heavy ones from ruling it."""

import numpy as np

from eigenfit._common import Array

# No row counts for more than this share, or this many rows of mean weight.
_LARGEST_SHARE, _MOST_MEAN_WEIGHTS = 0.02, 10


def capped_weights(w: Array, codes: Array | None) -> Array | None:
    """Weights of which none has more than a small share of its class's total. None if w will do.

    A heavy row pins the fit, as it should. But one row's held-out error is too noisy to choose by.
    """
    if w.max() <= _MOST_MEAN_WEIGHTS * w.min():
        return None
    lower = w.copy()
    for code in [None] if codes is None else np.unique(codes):
        rows = slice(None) if codes is None else codes == code
        share = max(_LARGEST_SHARE, _MOST_MEAN_WEIGHTS / len(weights := w[rows]))
        if weights.max() > share * weights.sum():
            # With the j heaviest at the cap, the cap is `share` of j caps plus all lighter rows.
            ordered = np.sort(weights)
            j = np.arange(1, int(np.ceil(1 / share)))
            caps = share * np.cumsum(ordered)[-1 - j] / np.maximum(1 - share * j, 1e-9)
            lower[rows] = np.minimum(weights, caps[caps >= ordered[-1 - j]].min(initial=np.inf))
    return lower if (lower < w / 2).any() else None


def capped(w: Array) -> Array:
    """The weights, capped if they need it."""
    return w if (lower := capped_weights(w, None)) is None else lower


def mean_square(errors: Array, w: Array) -> float:
    """Of errors (n, k), for rows of these weights."""
    return float(np.average((errors**2).mean(axis=1), weights=w))
