"""A bound from rows that the fit never sees."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from eigenfit._certify import losses
from eigenfit._certify.batches import checked_outputs
from eigenfit._certify.certificate import Claim, rounded_up
from eigenfit._certify.draws import Draws
from eigenfit._certify.fitting import fit_clone
from eigenfit._certify.overlap import Limit, Overlap
from eigenfit._common import Array
from eigenfit._input.checks import is_count
from eigenfit._options import option
from eigenfit._text import counted, shown
from eigenfit.theory._holdout import clopper_pearson, mean_loss_bound

_MOST_LISTED_CLASSES = 10


def certify_holdout(
    estimator: Any,
    draws: Draws,
    delta: float,
    metric: str,
    limits: losses.Limits | None,
    test_size: float,
) -> Claim:
    fitted, tested = _split(draws, test_size)
    estimator = fit_clone(estimator, draws, draws.rows(fitted))
    held_out = counted(len(tested), f"held-out {draws.noun}")
    held_out += f", after a fit on the other {len(fitted):,}"
    overlap = Overlap(np.zeros(len(draws), bool))
    test = _HoldoutTest(estimator, draws, draws.tested_rows(tested), overlap, delta, held_out, ())
    return test.claim(metric, limits)


def certify_fitted(
    estimator: Any,
    draws: Draws,
    delta: float,
    metric: str,
    limits: losses.Limits | None,
    overlap: Overlap,
) -> Claim:
    # A copy, so that refitting the user's own model leaves the certified one as it is.
    estimator, tested = deepcopy(estimator), overlap.tested
    noun = f"held-out {draws.noun}" if overlap.is_settled else draws.noun
    held_out = counted(len(tested), noun)
    has_no_overlap = overlap.is_settled and not overlap.is_seen.any()
    assumptions = (f"the model was fitted on {'none' if has_no_overlap else 'no more'} of them",)
    test = _HoldoutTest(
        estimator, draws, draws.tested_rows(tested), overlap, delta, held_out, assumptions
    )
    claim = test.claim(metric, limits)
    return replace(claim, evidence=claim.evidence + overlap.sentences(draws.noun))


def _split(draws: Draws, test_size: float) -> list[Array]:
    if len(draws) < 2:
        raise ValueError(
            f"method='holdout' needs at least 2 {draws.noun}s: one to fit and one to test."
        )
    if (test_size if is_count(test_size) else np.ceil(test_size * len(draws))) >= len(draws):
        raise ValueError(
            f"{option('test_size', test_size)} leaves none of the "
            f"{counted(len(draws), draws.noun)} to fit on. Give a smaller one."
        )
    # Not stratified: the number of errors is binomial only if the split ignores the labels.
    return train_test_split(np.arange(len(draws)), test_size=test_size, random_state=draws.seed)


@dataclass
class _HoldoutTest:
    """Tests a fitted model on held-out rows, with one method for each metric."""

    estimator: Any
    draws: Draws
    rows: Array
    overlap: Overlap
    delta: float
    held_out: str  # A description of the test rows, for messages.
    assumptions: tuple[str, ...]

    def __post_init__(self) -> None:
        self.X, y = self.draws.take(self.rows)
        self.y = np.asarray(y)

    def claim(self, metric: str, limits: losses.Limits | None) -> Claim:
        if limits is not None:
            return self.squared_error(limits)
        by_metric = {"auto": self.error_rate, "class_error": self.class_error, "brier": self.brier}
        return by_metric[metric]()

    def squared_error(self, limits: losses.Limits) -> Claim:
        row_losses = losses.squared_errors(checked_outputs(self.estimator, self.X), self.y, limits)
        bound, mean = self._mean_bound(row_losses)
        evidence = f"{losses.squared_error_text(bound, limits)} {mean}"
        self.assumptions += (losses.range_assumption(limits),)
        return self._claim(bound, evidence, risk="mean clipped loss")

    def brier(self) -> Claim:
        probabilities = checked_outputs(self.estimator, self.X, "predict_proba")
        row_losses = losses.brier_scores(probabilities, self.estimator.classes_, self.y)
        bound, mean = self._mean_bound(row_losses)
        return self._claim(bound, f"{losses.BRIER_SCORE} {mean}", metric="brier")

    def error_rate(self) -> Claim:
        errors = losses.errors(checked_outputs(self.estimator, self.X), self.y)
        if self.draws.kind == "groups":
            bound, evidence = self._mean_bound(errors)
        else:
            bound = self._error_bound(errors, self.rows, self.delta)
            source = "is the Clopper-Pearson limit for" if self.overlap.is_settled else "rests on"
            evidence = f"It {source} errors in {int(errors.sum()):,} of {self.held_out}."
        return self._claim(bound, evidence + self._missed_class(errors, bound))

    def class_error(self) -> Claim:
        errors = losses.errors(checked_outputs(self.estimator, self.X), self.y)
        # A class that the fit never saw is always missed, so it needs no share of delta.
        fitted_classes = list(self.estimator.classes_)
        bounds = {}
        for label in [*fitted_classes, *pd.unique(np.asarray(self.draws.y).ravel())]:
            bounds[_python_label(label)] = 1.0
        for label in fitted_classes:
            if (in_class := self.y.ravel() == label).any():
                share = self.delta / len(fitted_classes)
                bounds[_python_label(label)] = self._error_bound(
                    errors[in_class], self.rows[in_class], share
                )
        worst = sorted(bounds, key=lambda label: -bounds[label])[:_MOST_LISTED_CLASSES]
        listed = ", ".join(f"{rounded_up(bounds[label])} for {_quote(label)}" for label in worst)
        qualifier = "highest " if len(worst) < len(bounds) else ""
        evidence = (
            f"The {qualifier}limits are {listed}. Those of all "
            f"{len(bounds):,} classes hold together, and rest on {self.held_out}."
        )
        return self._claim(
            max(bounds.values()), evidence, metric="class_error", class_bounds=bounds
        )

    def _error_bound(self, errors: Array, rows: Array, delta: float) -> float:
        limit = mean_loss_bound if self.draws.kind == "groups" else _binomial_limit
        return self._bound(errors, rows, delta, limit)

    def _mean_bound(self, row_losses: Array) -> tuple[float, str]:
        mean = self.draws.means(row_losses, self.rows).mean()
        evidence = f"The mean loss was {mean:.3g} on {self.held_out}."
        return self._bound(row_losses, self.rows, self.delta, mean_loss_bound), evidence

    def _bound(self, row_losses: Array, rows: Array, delta: float, limit: Limit) -> float:
        means, tested = self.draws.means(row_losses, rows), np.unique(self.draws.labels[rows])
        return self.overlap.bound(means, tested, delta, limit)

    def _missed_class(self, errors: Array, bound: float) -> str:
        """A sentence about a class that is mostly misclassified, if there is one."""
        if self.y.size > len(errors):
            return ""
        codes, labels = pd.factorize(self.y.ravel())
        missed, counts = np.bincount(codes, errors), np.bincount(codes)
        worst = np.lexsort([counts, missed / counts])[-1]
        if missed[worst] / counts[worst] <= max(bound, 0.5):
            return ""
        return (
            f" It does not hold for each class: the model missed {int(missed[worst]):,} of "
            f"{counted(counts[worst], 'row')} of {_quote(labels[worst])}. The metric class_error "
            "bounds every class."
        )

    def _claim(self, bound: float, evidence: str, **details: Any) -> Claim:
        n_new = np.count_nonzero(~self.overlap.is_seen[np.unique(self.draws.labels[self.rows])])
        n_certified = max(int(n_new) - self.overlap.n_hidden, 0)
        # The uniform bound holds for every model, so it may use all rows.
        if self.overlap.values is not None:
            n_certified = len(self.rows)
        return Claim(self.estimator, bound, n_certified, evidence, self.assumptions, **details)


def _binomial_limit(errors: Array, delta: float) -> float:
    return clopper_pearson(int(errors.sum()), len(errors), delta)


def _python_label(label: Any) -> Any:
    """Python's own type for a label, unless that would turn a date into a number."""
    return label.item() if isinstance(label, np.generic) and label.dtype.kind not in "mM" else label


def _quote(label: Any) -> str:
    return shown(str(label))
