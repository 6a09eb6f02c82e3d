"""Writing a model as an ONNX graph. Only the modules below this one import onnx."""

import os
from importlib.util import find_spec
from typing import Any

from sklearn.utils.validation import check_is_fitted

from eigenfit._atomic import atomic_write
from eigenfit._estimators.base import Estimator
from eigenfit._estimators.summary import FitSummary
from eigenfit._export.refusal import foreign
from eigenfit._outputs import GRAPH, check_outputs


def to_onnx(model: Any, path: str | os.PathLike[str], *, interval: bool = True) -> None:
    """Write a model as an ONNX graph that takes the raw columns. It needs ``eigenfit[onnx]``.

    The graph has one input of shape (n,) for each column that is used, under its name, or "x0",
    "x1", ... for an array. Numbers are float64, with NaN for a gap, and so are dates and
    durations, as seconds. Categories and booleans are strings, with "" for a gap. The outputs are

    - "prediction", as from `predict`;
    - for a classifier, "probabilities" of shape (n, n_classes);
    - where there are strings, "unknown_cells" of shape (n,): how many the graph did not know;
    - for a regressor, "lower" and "upper", as from ``predict_interval(X, coverage=0.9)``.

    A row that `predict` would refuse gets NaN. No label can say that, so a classifier's run fails.

    Unless the model is compressed, the file contains training rows or, if it is additive, rare
    levels.

    Parameters
    ----------
    model : estimator
        A fitted Spectral, GP, Auto or additive estimator, or the result of `compress`.
    path : str or path
        Only a graph is replaced, and only once the new one is complete. Unless the model is
        compressed, the file is readable by its owner alone.
    interval : bool, default=True
        Whether a regressor's graph has "lower" and "upper". For a Gaussian process they take most
        of its size and time, and beyond 5,000 centres they are left out with a warning.

    Raises
    ------
    ValueError
        It names the column, kernel or estimator that has no graph.

    Examples
    --------
    >>> from eigenfit import SpectralRegressor, to_onnx
    >>> model = SpectralRegressor().fit([[0], [1], [2]], [0, 1, 4])
    >>> to_onnx(model, "square.onnx")  # doctest: +SKIP
    """
    if isinstance(model, str | os.PathLike):
        raise ValueError("to_onnx takes the model first. For a model file, pass load(file).")
    if not isinstance(model, Estimator):
        raise foreign(model)
    check_is_fitted(model)
    if not find_spec("onnx"):
        raise ImportError("Exporting needs the package onnx: pip install 'eigenfit[onnx]'.")
    check_outputs([(path, GRAPH)])
    from eigenfit._export.models import as_onnx

    content = as_onnx(model, interval).SerializeToString()
    with atomic_write(path, private=not FitSummary.of(model).is_compressed) as stream:
        stream.write(content)
