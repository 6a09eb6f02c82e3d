"""What compression costs, estimated without targets.

The full model is taken to be right on average. Its own error is then unrelated to the small model's
difference from it, so squared errors add, and its probabilities can stand in for the true classes.
"""

import numpy as np

from eigenfit._common import Array
from eigenfit._estimators.quality import class_scores, regression_scores
from eigenfit._estimators.summary import FitSummary
from eigenfit._input.targets import signed_targets
from eigenfit._uncertainty.probabilities import ClassCalibration

_LIKELIEST_CLASSES = 4


def full_scores(fit: FitSummary) -> dict[str, float]:
    """The full model's, on its held-out rows."""
    score = regression_scores if fit.classes is None else class_scores
    return dict(fit.validation_scores or score(**fit.held_out))


def regression_losses(known: dict[str, float], full: Array, small: Array) -> dict[str, float]:
    """The scores to expect of the small model, from the full one's and both predictions (n, k)."""
    added = regression_scores(small, full, np.ones(len(full)))
    unexplained = float(np.nan_to_num(1 - added["r2"]))
    return {
        "rmse": float(np.hypot(known["rmse"], added["rmse"])),
        "mae": float(np.hypot(known["mae"], added["mae"])),
        "r2": known["r2"] - max(known["r2"], 0) * unexplained,
    }


def class_losses(
    known: dict[str, float], calibration: ClassCalibration, full: Array, small: Array
) -> dict[str, float]:
    """The same for classes, from both models' scores."""
    shares = calibration.probabilities(full)
    likeliest = np.argsort(-shares, axis=1)[:, :_LIKELIEST_CLASSES]
    weights = np.take_along_axis(shares, likeliest, 1).ravel() + 1e-300
    targets = signed_targets(likeliest.ravel(), shares.shape[1])
    before, after = (
        class_scores(calibration.probabilities(scores), scores, targets, weights)
        for scores in (np.repeat(side, likeliest.shape[1], axis=0) for side in (full, small))
    )
    rises = {name: after[name] - before[name] for name in known}
    return {
        "error_rate": min(known["error_rate"] + max(rises["error_rate"], 0.0), 1.0),
        "log_loss": known["log_loss"] + max(rises["log_loss"], 0.0),
        "auc": known["auc"] + min(rises["auc"], 0.0),
    }
