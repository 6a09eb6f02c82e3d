"""Scores of held-out predictions, and what they say of a classifier."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr, xlogy

from eigenfit._cells.names import TRUTH, category_key
from eigenfit._common import Array
from eigenfit._estimators.ranking import class_rankings, mean_auc
from eigenfit._estimators.summary import FitSummary
from eigenfit._input.targets import winning_codes

#: A model that leaves more than this share of a constant's loss is little or no better.
MOST_LOSS_LEFT = 0.98
_LEAST_AUC = 0.55


def regression_scores(predictions: Array, targets: Array, weights: Array) -> dict[str, float]:
    """From arrays (n, k). As in scikit-learn, R² is a mean over the targets."""
    errors, w = targets - predictions, weights / weights.sum()
    # Measured from a row's own value, so that a constant target has a spread of exactly zero.
    deviations = targets - targets[0] - w @ (targets - targets[0])
    squared, variances = w @ errors**2, w @ deviations**2
    return {
        "rmse": float(np.sqrt(squared.mean())),
        "mae": float(np.mean(w @ np.abs(errors))),
        "r2": float(np.mean(1 - squared / np.where(variances > 0, variances, np.nan))),
    }


def deviances(y: Any, mean: Any, power: float, typical: float) -> Any:
    """Tweedie's, of each row. A mean counts as at least a thousandth of the `typical` target."""
    floor = 1e-3 * typical or 1e-300
    y, mean = np.maximum(y, floor * 1e-6 * (power == 2)), np.maximum(mean, floor)
    if power == 1:
        return 2 * (xlogy(y, y / mean) - y + mean)
    if power == 2:
        return 2 * (np.log(mean / y) + y / mean - 1)
    of_mean = mean ** (2 - power) / (2 - power) - y * mean ** (1 - power) / (1 - power)
    return 2 * (y ** (2 - power) / ((1 - power) * (2 - power)) + of_mean)


def amount_scores(
    predictions: Array, targets: Array, weights: Array, power: float
) -> dict[str, float]:
    """The further scores of counts and amounts, whose variance is this power of their mean."""
    y, w = targets[:, 0], weights / weights.sum()
    observed, predicted = float(w @ y), float(w @ predictions[:, 0])
    deviance, constant = (
        float(w @ deviances(y, mean, power, observed)) for mean in (predictions[:, 0], observed)
    )
    return {
        "deviance": deviance,
        "baseline_deviance": constant,
        "observed_over_predicted": observed / predicted if predicted > 0 else np.nan,
    }


def class_scores(
    probabilities: Array, predictions: Array, targets: Array, weights: Array
) -> dict[str, float]:
    """From probabilities (n, n_classes), and scores and ±1 targets (n, k)."""
    truth = winning_codes(targets)
    return {
        "error_rate": float(np.average(winning_codes(predictions) != truth, weights=weights)),
        "log_loss": float(np.average(log_losses(truth, probabilities), weights=weights)),
        "auc": mean_auc(class_rankings(truth, probabilities, weights)),
    }


def log_losses(truth: Array, probabilities: Array) -> Array:
    return -np.log(np.maximum(probabilities[np.arange(len(truth)), truth], 1e-300))


def constant_log_loss(class_weights: Array) -> float:
    """That of giving every row the classes' shares."""
    return float(entr(class_weights / class_weights.sum()).sum())


def usual_positive(classes: Any, targets: Array) -> int | None:
    """Of two classes, the one that means yes or else the rarer. More classes have none."""
    if len(classes) != 2:
        return None
    meanings = [TRUTH.get(category_key(label)) for label in classes]
    if set(meanings) == {0, 1}:
        return meanings.index(1)
    return int(winning_codes(targets).mean() <= 0.5)


def positive_class(fit: FitSummary) -> int | None:
    """The position of the class that thresholds are about, if there is one."""
    if fit.positive is None:
        return usual_positive(fit.classes, fit.held_out["targets"])
    return fit.positive


class Verdict(NamedTuple):
    """A classifier against a constant. The error rate has no say: a rare class seldom wins."""

    auc: float
    log_loss: float
    baseline_log_loss: float
    ranks: bool  # better than chance would, and by enough to matter

    @staticmethod
    def of(fit: FitSummary) -> "Verdict":
        scores: Mapping[str, float] = fit.validation_scores or class_scores(**fit.held_out)
        truth, w = winning_codes(fit.held_out["targets"]), fit.held_out["weights"]
        w = w / w.max()
        totals, squares = np.bincount(truth, w), np.bincount(truth, w**2)
        counts = totals[squares > 0] ** 2 / squares[squares > 0]  # the rows' worth
        # Of a random score's AUC, by Mann and Whitney. The errors of many classes average out.
        variances = (1 / counts + 1 / np.maximum(counts.sum() - counts, 1)) / 12
        chance = 0.5 + 2 * np.sqrt(variances.mean() / max(len(counts) - 1, 1))
        ranks = bool(scores["auc"] > max(chance, _LEAST_AUC))
        return Verdict(scores["auc"], scores["log_loss"], constant_log_loss(totals), ranks)

    @property
    def lowers_loss(self) -> bool:
        return self.log_loss < MOST_LOSS_LEFT * self.baseline_log_loss

    @property
    def is_useful(self) -> bool:
        return self.ranks or self.lowers_loss
