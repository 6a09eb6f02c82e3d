"""Sets of classes, by a threshold on their probabilities (Sadinle, Lei and Wasserman, 2019)."""

import numpy as np

from eigenfit._common import Array
from eigenfit._data.weights import effective_size
from eigenfit._uncertainty.conformal import Calibrator


def calibrate_sets(true_shares: Array, w: Array, most_ranks: float = np.inf) -> Calibrator:
    """From the held-out probabilities (n,) of the true classes."""
    n = min(effective_size(w), most_ranks)
    return Calibrator.of_sizes(_doubts(true_shares)[:, None], w, round(n))


def class_sets(shares: Array, calibrator: Calibrator, coverage: float) -> Array:
    """All classes are in the sets where the held-out rows were too few for this coverage."""
    return _doubts(shares) <= calibrator.half_width(coverage)


def _doubts(shares: Array) -> Array:
    return -np.log(np.clip(shares, 1e-300, 1))
