"""The predictions of each kind of model, as tensors."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import ModelProto
from scipy import sparse
from sklearn.base import is_classifier

from eigenfit._auto.maps import TableMap
from eigenfit._auto.members import Member
from eigenfit._auto.model import AutoModel
from eigenfit._compress.models import Compressed
from eigenfit._estimators.calibration import class_logits
from eigenfit._estimators.expansion import KernelModel
from eigenfit._estimators.process import ProcessModel
from eigenfit._export.columns import Inputs
from eigenfit._export.graph import write_model
from eigenfit._export.kernels import kernel_row
from eigenfit._export.nearest import nearest_mean
from eigenfit._export.process import process_scores
from eigenfit._export.refusal import foreign, refusal
from eigenfit._export.repeats import shifts_of
from eigenfit._export.tensor import Tensor, row_by_row, softmax, tensor
from eigenfit._inference.likelihoods import Gaussian
from eigenfit._solvers.posterior import as_linear


def as_onnx(model: Any) -> ModelProto:
    if not vars(type(model)).get("_stored_as"):  # A subclass may predict anything.
        raise foreign(model)
    inputs = Inputs(model)
    scores = _scores(model, inputs.rows)
    outputs, notes = {"prediction": scores[:, 0] if model._one_target_ else scores}, {}
    if is_classifier(model):
        codes = (scores[:, 0] > 0) if model._one_target_ else scores.argmax(axis=1)
        labels = np.array(model.classes_.tolist())
        if labels.dtype.kind not in "bif":
            labels = np.array([str(label) for label in model.classes_], object)
        outputs["prediction"] = tensor(labels)[codes]
        outputs["probabilities"] = _probabilities(model, scores)
        notes["classes"] = json.dumps(labels.tolist())
    if inputs.unknown:
        outputs["unknown_cells"] = sum(inputs.unknown)
    return write_model(inputs.tensors, outputs, notes)


def _scores(model: Any, X: Any) -> Any:
    """As the model's `_scores` (n, k), for rows that are encoded where it has an encoder."""
    if isinstance(model, Compressed):
        return model._supported(_network(model._network_, X))
    if not isinstance(model, AutoModel):
        return _single(model, X)
    blend: Any = sum(member.weight * _member(member, X) for member in model._members_)
    scores = model._supported(blend)
    if model._repeats_ is None:
        return scores
    return model._supported(scores + shifts_of(model._repeats_, X))


def _probabilities(model: Any, scores: Any) -> Tensor:
    if not isinstance(model, ProcessModel):
        return softmax(class_logits(scores, model._slopes_))
    return softmax(scores * np.arange(2.0) if model._one_target_ else scores)


def _network(network: Any, Z: Any) -> Any:
    features = replace(network.features, vectors=tensor(network.features.vectors))
    layers = replace(network, features=features).layers(features.contrasts.beside(Z))
    return network.in_units(network.outputs(layers))


def _member(member: Member, Z: Any) -> Any:
    columns, estimator = member.columns, member.estimator
    if isinstance(columns, TableMap):  # A tensor can be looked up only in another.
        terms = [replace(term, lengths=tensor(term.lengths)) for term in columns.terms]  # type: ignore[arg-type]
        columns = replace(columns, terms=terms)
    scores = _single(estimator, columns(Z))
    if member.is_ours or not is_classifier(estimator):
        return member.targets.back(scores)
    return (2 * _probabilities(estimator, scores) - 1)[:, -scores.shape[1] :]


def _single(model: Any, X: Any) -> Any:
    if not (isinstance(model, KernelModel) and vars(type(model)).get("_stored_as")):
        raise foreign(model)
    if isinstance(model.kernel_, str):
        raise refusal("a precomputed kernel", "Fit with one of eigenfit's own kernels")
    likelihood = model._likelihood() if isinstance(model, ProcessModel) else Gaussian()
    needs_variance = not isinstance(likelihood, Gaussian)
    if sparse.issparse(model.centers_) and (needs_variance or not model._is_linear):
        raise refusal("a fit on a wide sparse X")
    mean = _expansion(model, X) + model.intercept_
    if not isinstance(model, ProcessModel):
        return mean
    if len(columns := model._trend_.columns):
        mean = mean + X[:, columns] @ np.atleast_2d(model.trend_coef_)[:, 1:].T
    return process_scores(model, X, mean) if needs_variance else mean


def _expansion(model: Any, X: Any) -> Any:
    if model.solver_ == "nearest":
        return nearest_mean(model, X)
    if model._is_linear and (linear := as_linear(model.kernel_)):
        return (X - linear[1].origin_) @ np.atleast_2d(model.coef_).T
    if model.centers_ is None:
        raise refusal(f"the kernel {type(model.kernel_).__name__}")
    Z, coef = model.centers_.astype(np.float64), model.dual_coef_.astype(np.float64)
    return row_by_row(lambda x: kernel_row(model.kernel_, x, Z) @ coef.reshape(len(Z), -1), X)
