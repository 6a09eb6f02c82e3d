"""The steps of fitting a table that differ between numeric targets and classes."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from eigenfit._columns import TableEncoder
from eigenfit._common import Array
from eigenfit._estimators.quality import amount_scores, class_scores, regression_scores
from eigenfit._estimators.training_set import Observations
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._input.census import Census
from eigenfit._input.targets import Extremes, signed_targets, winning_codes
from eigenfit._tabular.scalings import (
    Classes,
    Scaling,
    Standardised,
    likely_likelihood,
    numeric_scaling,
)
from eigenfit._tabular.table import EncodedTable
from eigenfit._uncertainty.probabilities import ClassCalibration, fit_slopes
from eigenfit._uncertainty.quantiles import Quantiles


class HeldOutTable(NamedTuple):
    """Held-out predictions for the encoded rows Z, which include no outlier.

    `is_validation` is as in `FittedFunction`, and `known` (n, k) are the squares of known errors.
    """

    rows: Observations
    Z: Array
    is_validation: Array
    likelihood: str | None = None
    known: Array | None = None
    outlier_share: float = 0.0


class ValidationResult(NamedTuple):
    """What is learnt from the function's held-out predictions."""

    calibration: Quantiles | ClassCalibration
    scores: dict[str, float]
    baseline_error: float  # that of the best constant
    rows: Observations  # those that had no part in learning the kernels


class TableTask(ABC):
    lowest: Array | None = None
    models_noise = is_student = False

    def likelihood_for(self, Y: Array, w: Array) -> str | None:
        """The name of the likelihood to start with, for numeric targets."""
        return None

    @abstractmethod
    def scalings(self, Y: Array, w: Array, likelihood: str | None) -> list[Scaling]:
        """The one that suits these targets, and last the one of a recipe that keeps no link."""

    @abstractmethod
    def validate(self, held_out: HeldOutTable, encoder: TableEncoder) -> ValidationResult:
        """Score the held-out predictions, and calibrate by them."""


class NumericTask(TableTask):
    """Refuses targets that the named likelihood rules out."""

    lowest: Array

    def __init__(self, census: Census, named_likelihood: str, may_guess: bool) -> None:
        totals = census.totals
        assert isinstance(totals, Extremes)
        self._ends: Any = totals.targets(None).extremes
        self._least, self._named = totals.range[0], named_likelihood
        self.models_noise = may_guess and named_likelihood in ("auto", "student")
        self.is_student = named_likelihood == "student"
        self.lowest = np.where(totals.ends[0, 0] >= 0, 0, -np.inf)
        if named_likelihood not in ("auto", "gaussian", "student"):
            NUMERIC[named_likelihood].check(*totals.range)
            if len(self.lowest) > 1:
                raise ValueError(
                    f"likelihood={named_likelihood!r} takes one target. Fit a model for each."
                )

    def likelihood_for(self, Y: Array, w: Array) -> str:
        if self._named != "auto":
            return self._named
        return likely_likelihood(Y, w, self._least) if self.models_noise else "gaussian"

    def scalings(self, Y: Array, w: Array, likelihood: str | None) -> list[Scaling]:
        scaling = numeric_scaling(NUMERIC[str(likelihood)], Y, w, self._named == "auto")
        # A long tail is no proof that effects multiply, so the blend also tries adding them.
        return [scaling, Standardised(Y, w)] if self._named == "auto" else [scaling]

    def validate(self, held_out: HeldOutTable, encoder: TableEncoder) -> ValidationResult:
        table, likelihood = (
            EncodedTable.of(held_out.Z, encoder, 0),
            NUMERIC[str(held_out.likelihood)],
        )
        quantiles = Quantiles.fit(
            table,
            held_out.rows,
            held_out.is_validation,
            self.lowest,
            self._ends,
            likelihood.name,
            held_out.known,
            held_out.outlier_share,
        )
        rows = held_out.rows[held_out.is_validation]
        judged = rows.predictions, rows.Y, rows.w
        scores = regression_scores(*judged)
        if likelihood.has_log_link:
            scores |= amount_scores(*judged, likelihood.power)
        baseline = regression_scores(np.average(rows.Y, 0, rows.w), rows.Y, rows.w)["rmse"]
        return ValidationResult(quantiles, scores, baseline, rows)


class ClassTask(TableTask):
    def __init__(self, classes: Array) -> None:
        self._n_classes = len(classes)

    def scalings(self, Y: Array, w: Array, likelihood: str | None) -> list[Scaling]:
        return [Classes(Y, w)]

    def validate(self, held_out: HeldOutTable, encoder: TableEncoder) -> ValidationResult:
        rows = held_out.rows[held_out.is_validation]
        scores, truth, w = rows.predictions, winning_codes(rows.Y), rows.w
        calibration = ClassCalibration.with_log_odds(self._slopes(rows))
        quality = class_scores(calibration.probabilities(scores), scores, rows.Y, w)
        baseline = float(1 - np.bincount(truth, w).max() / w.sum())
        return ValidationResult(calibration, quality, baseline, rows)

    def _slopes(self, rows: Observations) -> Array:
        """Those of the calibration, from scores to log odds."""
        Y = signed_targets(winning_codes(rows.Y), self._n_classes)
        return fit_slopes(rows.predictions, Y, rows.w, rows.n_independent)
