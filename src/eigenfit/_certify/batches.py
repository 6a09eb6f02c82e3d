"""Checks that a row's prediction does not depend on its batch, as every bound assumes."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from eigenfit._certify.draws import take
from eigenfit._common import Array

_N_PROBES = 8
#: A share of the scores' spread. Float32 rounding varies with the batch, but by far less.
_TOLERANCE = 1e-2


def checked_outputs(
    estimator: Any, X: Any, method: str = "predict", may_be_random: bool = True
) -> Array:
    """The method's outputs for X, after checking that a few rows get the same when passed alone."""
    call = getattr(estimator, method)
    outputs = np.asarray(call(X))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The whole batch has raised any that matter.
        if method == "predict" and is_classifier(estimator):
            if _labels_agree(estimator, X, outputs):
                return outputs
            is_deterministic = _same(np.asarray(call(X)), outputs)
        else:
            ranked = np.argsort(outputs.reshape(len(outputs), -1)[:, 0])
            if _numbers_agree(call, X, outputs, _evenly_spaced(ranked)):
                return outputs
            is_deterministic = _close(np.asarray(call(X)), outputs, _tolerance(outputs))
    if may_be_random and not is_deterministic:
        warnings.warn(
            "The model's predictions change from call to call, so they cannot be checked. The "
            "bound holds only if each is drawn afresh, whatever rows come with it or before it.",
            UserWarning,
            stacklevel=2,
        )
        return outputs
    raise ValueError(
        "A row's prediction depends on the rows that are passed with it, so the model is not one "
        "fixed function. Move whatever a basis, kernel or step computes from all rows into a "
        "transformer's fit."
    )


def _labels_agree(estimator: Any, X: Any, labels: Array) -> bool:
    """Whether labels are independent of the batch. Scores are compared too, to see small shifts."""
    firsts = np.unique(labels.astype(str), axis=0, return_index=True)[1]
    rows = np.union1d(_evenly_spaced(firsts), _evenly_spaced(np.arange(len(labels))))
    method = next(
        (m for m in ("decision_function", "predict_proba") if hasattr(estimator, m)), None
    )
    if method and labels.ndim == 1:
        call, probes = getattr(estimator, method), take(X, rows)
        scores = np.asarray(call(probes))
        if not _numbers_agree(call, probes, scores, np.arange(len(rows))):
            return False
        # Rounding may decide a tie either way.
        ranked = np.sort(scores if scores.ndim == 2 else np.c_[scores, -scores], axis=1)
        if (is_clear := np.ptp(ranked[:, -2:], axis=1) > _tolerance(scores)).any():
            rows = rows[is_clear]
    return all(_same(_call_on_one_row(estimator.predict, X, row), labels[[row]]) for row in rows)


def _numbers_agree(call: Any, X: Any, outputs: Array, rows: Array) -> bool:
    slack = _tolerance(outputs)
    return all(_close(_call_on_one_row(call, X, row), outputs[row], slack) for row in rows)


def _call_on_one_row(call: Any, X: Any, row: int) -> Array | None:
    try:
        return np.asarray(call(take(X, np.array([row]))))
    except (ValueError, ArithmeticError):  # as where a step divides by the batch's deviation
        return None


def _tolerance(scores: Array) -> float:
    finite = scores.astype(np.float64)
    finite = finite[np.isfinite(finite)]
    if not finite.size:
        return 0.0
    # Quantiles keep an outlier from widening the tolerance.
    return float(
        _TOLERANCE * np.ptp(np.quantile(finite, [0.1, 0.9])) + 1e-5 * np.median(np.abs(finite))
    )


def _evenly_spaced(rows: Array) -> Array:
    return rows[np.unique(np.linspace(0, len(rows) - 1, _N_PROBES).astype(int))]


def _close(a: Array | None, b: Array, slack: float) -> bool:
    if a is None:
        return False
    return np.allclose(
        np.asarray(a, float).ravel(),
        np.asarray(b, float).ravel(),
        rtol=0,
        atol=slack,
        equal_nan=True,
    )


def _same(a: Array | None, b: Array) -> bool:
    return a is not None and np.array_equal(a.ravel(), b.ravel())
