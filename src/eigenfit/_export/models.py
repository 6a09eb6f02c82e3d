"""A model's outputs, as tensors, and what becomes of them in an invalid row."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto
from sklearn.base import is_classifier

from eigenfit._auto.model import AutoModel
from eigenfit._compress.models import Compressed
from eigenfit._export.columns import Inputs
from eigenfit._export.graph import write_model
from eigenfit._export.intervals import (
    COVERAGE,
    Ends,
    conformal_ends,
    quantile_ends,
    warn_of_no_interval,
)
from eigenfit._export.members import blend
from eigenfit._export.refusal import foreign
from eigenfit._export.repeats import shifts_of
from eigenfit._export.single import SingleModel, probabilities
from eigenfit._export.tensor import checked, tensor
from eigenfit._export.unseen import averaged

_NO_LABEL = (
    "Invalid input: a row has an infinity, a NaN that the model does not take, a percentage given "
    "as a fraction, or a date that is not in seconds. Correct the row or leave it out"
)


class TableModel:
    """An Auto or compressed estimator at the encoded rows Z, as `SingleModel` is for the others."""

    def __init__(self, model: Any, Z: Any) -> None:
        if isinstance(model, Compressed):
            scores = _network(model._network_, Z)
        elif model._typical_levels_ is None:
            scores = blend(model, Z)
        else:
            scores = averaged(model._typical_levels_, Z, partial(blend, model))
        self._model, self._Z, self._copied, self.scores = model, Z, 0.0, model._supported(scores)
        if model._repeats_ is not None:
            shifts = shifts_of(model._repeats_, Z)
            self._copied = model._repeats_.trust * shifts.any(axis=1, keepdims=True)
            self.scores = model._supported(self.scores + shifts)

    def interval(self) -> Ends | None:
        """That of a regressor, or None with a warning."""
        model = self._model
        if model._quantiles_:
            return quantile_ends(model._quantiles_, self._Z, self.scores, self._copied)
        if (residual_sizes := model._quantiles_.constant_sizes) is not None:
            return conformal_ends(residual_sizes, self.scores)
        warn_of_no_interval("the model has no quantiles", "For intervals, fit it again")
        return None


def as_onnx(model: Any, with_interval: bool) -> ModelProto:
    """An invalid row gets NaN. No label can say that, so for a classifier it stops the run."""
    if not vars(type(model)).get("_stored_as"):  # A subclass may predict anything.
        raise foreign(model)
    inputs = Inputs(model)
    fitted = (TableModel if isinstance(model, AutoModel) else SingleModel)(model, inputs.rows)
    scores = fitted.scores
    is_invalid = np.isnan(scores).any(axis=1)  # as after an overflow
    if inputs.is_invalid is not None:
        is_invalid = is_invalid | inputs.is_invalid

    def numbers(values: Any) -> Any:
        values = np.where(is_invalid[:, None], np.nan, values)
        return values[:, 0] if model._one_target_ else values

    if is_classifier(model):
        scores, labels = checked(scores, is_invalid, _NO_LABEL), _labels(model)
        codes = (scores[:, 0] > 0) if model._one_target_ else scores.argmax(axis=1)
        outputs = {"prediction": tensor(labels)[codes]}
        outputs["probabilities"] = probabilities(model, scores)
        notes = {"classes": json.dumps(labels.tolist())}
    else:
        outputs, notes = {"prediction": numbers(scores)}, {}
    if inputs.n_unknown is not None:
        outputs["unknown_cells"] = tensor(np.where(is_invalid, -1, inputs.n_unknown))
    if with_interval and not is_classifier(model) and (ends := fitted.interval()):
        outputs["lower"], outputs["upper"] = map(numbers, ends)
        notes["coverage"] = str(COVERAGE)
    return write_model(inputs.tensors, outputs, notes)


def _labels(model: Any) -> Any:
    labels = np.array(model.classes_.tolist())
    if labels.dtype.kind in "bif":
        return labels
    return np.array([str(label) for label in model.classes_], object)


def _network(network: Any, Z: Any) -> Any:
    features = replace(network.features, vectors=tensor(network.features.vectors))
    layers = replace(network, features=features).layers(features.contrasts.beside(Z))
    return network.in_units(network.outputs(layers))
