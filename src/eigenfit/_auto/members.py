"""The members of a blend, and fitting each with predictions for rows that it held out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Annotated, Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from eigenfit._auto.maps import ColumnMap, TableMap
from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._estimators.base import Estimator
from eigenfit._estimators.kernel_fit import KernelFit
from eigenfit._estimators.model import Model
from eigenfit._estimators.process import ProcessModel
from eigenfit._estimators.training_set import TrainingSet
from eigenfit._input.batch import Batch
from eigenfit._input.census import Census
from eigenfit._input.sources import Source
from eigenfit._input.targets import Targets
from eigenfit._state import Bounds, Part, Sizes, Stored, require
from eigenfit._tabular.target_map import TargetMap

# Positions of rows, and the scores (n, k) that each got from a fit without it.
HeldOutScores = tuple[Array, Array]


@dataclass
class Member(Stored):
    """A process, or the estimator that the user gave, between a map of the columns and one of y.

    With `in_float32`, a process computes its kernel in that type, if its posterior allows it.
    """

    estimator: Any
    columns: ColumnMap | TableMap = field(default_factory=ColumnMap)
    targets: TargetMap = field(default_factory=TargetMap)
    weight: Annotated[float, Bounds(below=np.inf)] = 1.0
    in_float32: bool = False

    def _dependent_parts(self, sizes: Sizes) -> Iterator[Part]:
        require(isinstance(self.estimator, Estimator | KernelFit), "estimator")
        n_columns = self.columns(np.zeros((1, sizes["width"]))).shape[1]
        yield "estimator", self.estimator, {"n_columns": n_columns, "k": sizes["k"]}

    @property
    def is_spectral(self) -> bool:
        """Whether it holds rows out as `cv` says, and scores classes by least squares."""
        return isinstance(self.estimator, Model) and not isinstance(self.estimator, ProcessModel)

    def fit(self, source: Source, census: Census) -> HeldOutScores:
        """Fit one of our estimators on the encoded rows as they are."""
        self.estimator = clone(self.estimator)
        held_out = self.estimator._fit(source, census)
        return held_out.positions, held_out.predictions

    def fit_foreign(self, batch: Batch, targets: Targets, training: TrainingSet) -> HeldOutScores:
        """Cross-validate and fit an estimator from another library."""
        positions, (y, _, w) = training.positions, targets.encode(batch.y, batch.w)
        assert positions is not None
        weighted = np.ptp(w[positions]) > 0
        if weighted and not has_fit_parameter(self.estimator, "sample_weight"):
            raise ValueError(
                f"{type(self.estimator).__name__} takes no sample_weight, so it cannot honour "
                "weights. Leave them out, or give another estimator."
            )

        def fitted(rows: Array) -> Any:
            extra = {"sample_weight": w[rows]} if weighted else {}
            return clone(self.estimator).fit(batch.X[rows], y[rows], **extra)

        ids = np.arange(len(positions)) if training.given is None else training.given[0]
        tests, scores = [], []
        for split in (training.folds or training.data.random_folds()).splits:
            tests.append(positions[split.test_counts(ids) > 0])
            model = fitted(np.repeat(positions, split.train_counts(ids)))
            scores.append(_foreign_scores(model, batch.X[tests[-1]], targets.n_targets))
        self.estimator = fitted(positions)
        return np.concatenate(tests), np.concatenate(scores)

    def scores(self, Z: Array, n_targets: int, backend: Backend) -> Array:
        """Predictions (n, k) for encoded rows. A classifier's aim at -1 and +1."""
        estimator, X = self.estimator, self.columns(Z)
        if isinstance(estimator, KernelFit):
            if self.in_float32:
                X = np.clip(X, -1e17, 1e17).astype(np.float32)
            scores = estimator.posterior.mean(X, backend)
        elif self.is_spectral:
            scores = estimator._scores(X)
        else:
            scores = _foreign_scores(estimator, X, n_targets)
        return self.targets.back(scores)


def align(held_out: list[HeldOutScores]) -> tuple[Array, Array]:
    """The positions that every member held out, and their scores (n_members, n, k) there."""
    common = np.unique(reduce(np.intersect1d, [positions for positions, _ in held_out]))
    aligned = []
    for positions, scores in held_out:
        distinct, first = np.unique(positions, return_index=True)
        aligned.append(scores[first[np.searchsorted(distinct, common)]])
    return common, np.array(aligned)


def _foreign_scores(model: Any, Z: Array, n_targets: int) -> Array:
    if not is_classifier(model):
        return np.reshape(model.predict(Z), (len(Z), -1))
    scores = np.full((len(Z), max(n_targets, 2)), -1.0)  # a fold may lack a rare class
    if hasattr(model, "predict_proba"):
        scores[:, model.classes_] = 2 * model.predict_proba(Z) - 1
    elif hasattr(model, "decision_function"):
        margins = model.decision_function(Z)
        margins = np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
        scores[:] = np.minimum(margins.min(axis=1, keepdims=True), 0) - 1
        scores[:, model.classes_] = margins
    else:
        scores[np.arange(len(Z)), model.predict(Z)] = 1
    return scores[:, -n_targets:]
