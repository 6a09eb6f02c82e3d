"""A model's outputs, as tensors, and what becomes of them in an invalid row."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto
from sklearn.base import is_classifier

from eigenfit._additive.function import AdditiveFunction
from eigenfit._auto.function import Blend
from eigenfit._compress.forecast import DatedNetwork
from eigenfit._compress.network import Network
from eigenfit._estimators.predictor import Predictor
from eigenfit._estimators.table_model import TableModel, predictor_of
from eigenfit._export.columns import Inputs
from eigenfit._export.graph import write_model
from eigenfit._export.intervals import (
    COVERAGE,
    Ends,
    conformal_ends,
    quantile_ends,
    warn_of_no_interval,
)
from eigenfit._export.members import mean_of_members
from eigenfit._export.refusal import foreign
from eigenfit._export.repeats import shifts_of
from eigenfit._export.series import forecast_ends, with_forecast
from eigenfit._export.single import SingleModel
from eigenfit._export.tables import sum_of_tables
from eigenfit._export.tensor import checked, softmax, tensor
from eigenfit._export.unseen import averaged
from eigenfit._uncertainty.probabilities import class_logits

_NO_LABEL = (
    "Invalid input: a row has an infinity, a NaN that the model does not take, a percentage given "
    "as a fraction, or a date that is not in seconds. Correct the row or leave it out"
)


class TracedPredictor:
    """A predictor at the encoded rows Z, as `SingleModel` is for the other estimators."""

    def __init__(self, predictor: Predictor, Z: Any) -> None:
        self._calibration: Any = predictor.calibration
        self._Z, self._function = Z, (function := predictor.function)
        self.scores, self._copied = _TRACERS[type(function)](function, Z)

    def probabilities(self, scores: Any) -> Any:
        return softmax(class_logits(scores, self._calibration.slopes))

    def interval(self) -> Ends | None:
        """That of a regressor, or None with a warning."""
        if self._calibration:
            ends = quantile_ends(self._calibration, self._Z, self.scores, self._copied)
            function: Any = self._function
            if not getattr(function, "forecast", None):
                return ends
            usual = partial(_members if isinstance(function, Blend) else _layers, function)
            parts = self._Z, self.scores, ends, usual, self._calibration
            return forecast_ends(function.forecast, *parts)
        if (calibrator := self._calibration.of_constant_width) is not None:
            return conformal_ends(calibrator, self.scores)
        warn_of_no_interval("the model has no quantiles", "For intervals, fit it again")
        return None


def as_onnx(model: Any, with_interval: bool) -> ModelProto:
    """An invalid row gets NaN. No label can say that, so for a classifier it stops the run."""
    if not vars(type(model)).get("_stored_as"):  # A subclass may predict anything.
        raise foreign(model)
    inputs = Inputs(model)
    fitted = (
        TracedPredictor(predictor_of(model), inputs.rows)
        if isinstance(model, TableModel)
        else SingleModel(model, inputs.rows)
    )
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
        outputs["probabilities"] = fitted.probabilities(scores)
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


def _members(blend: Blend, Z: Any) -> Any:
    mean, typical = partial(mean_of_members, blend.members), blend.typical_levels
    return blend.clipped(mean(Z) if typical is None else averaged(typical, Z, mean))


def _blend(blend: Blend, Z: Any) -> tuple[Any, Any]:
    members, forecast = partial(_members, blend), blend.forecast
    scores = blend.clipped(with_forecast(forecast, Z, members)) if forecast else members(Z)
    if blend.repeats is None:
        return scores, 0.0
    shifts = shifts_of(blend.repeats, Z)
    return blend.clipped(scores + shifts), blend.repeats.copied_share(shifts)


def _layers(network: Any, Z: Any) -> Any:
    features = replace(network.features, vectors=tensor(network.features.vectors))
    layers = replace(network, features=features).layers(features.contrasts.beside(Z))
    return network.in_units(network.outputs(layers))


def _network(network: Network, Z: Any) -> tuple[Any, Any]:
    return _layers(network, Z), 0.0


def _dated_network(network: DatedNetwork, Z: Any) -> tuple[Any, Any]:
    return network.clipped(with_forecast(network.forecast, Z, partial(_layers, network))), 0.0


def _additive(function: AdditiveFunction, Z: Any) -> tuple[Any, Any]:
    return function.scores(sum_of_tables(function, Z)), 0.0


#: For each kind of function: its scores (n, k) in a graph, and its `copied_share`.
_TRACERS: dict[type, Any] = {
    Blend: _blend,
    Network: _network,
    DatedNetwork: _dated_network,
    AdditiveFunction: _additive,
}
