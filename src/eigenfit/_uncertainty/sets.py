"""Sets of classes, by a threshold on their probabilities (Sadinle, Lei and Wasserman, 2019)."""

import numpy as np

from eigenfit._common import Array
from eigenfit._uncertainty.conformal import Calibrator


def calibrate_sets(shares: Array, truth: Array, w: Array) -> Calibrator:
    """From held-out probabilities (n, n_classes), and the positions (n,) of the true classes."""
    doubts = _doubts(shares)[np.arange(len(truth)), truth]
    return Calibrator.of_sizes(doubts[:, None], w, round(w.sum() ** 2 / (w @ w)))


def class_sets(shares: Array, calibrator: Calibrator, coverage: float) -> Array:
    """All classes are in the sets where the held-out rows were too few for this coverage."""
    return _doubts(shares) <= calibrator.half_width(coverage)


def _doubts(shares: Array) -> Array:
    return -np.log(np.clip(shares, 1e-300, 1))
