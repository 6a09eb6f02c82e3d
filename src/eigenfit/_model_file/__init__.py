"""Saving and loading models as safetensors files. docs/model-file.md describes the format."""

import os
from typing import Any

from sklearn.utils.validation import check_is_fitted

from eigenfit._certify.certificate import Certificate
from eigenfit._estimators.base import Estimator
from eigenfit._estimators.summary import FitSummary
from eigenfit._model_file.checks import check_model
from eigenfit._model_file.classes import models_in, stored_name
from eigenfit._model_file.container import damaged, read_file, write_file
from eigenfit._model_file.values import Packer, Unpacker, refusal
from eigenfit._outputs import MODEL, check_outputs

__all__ = ["load", "save"]


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file that can be loaded without running code from it.

    Unless the model is from `compress`, the file contains training rows. Share it only with those
    who may see them.

    Parameters
    ----------
    model : estimator
        Any of eigenfit's estimators, fitted. Its certificate, if it has one, is saved too.
    path : str or path
        Only a model file is replaced, and only once the new one is complete. Unless the model is
        compressed, the file is readable by its owner alone.

    Raises
    ------
    ValueError
        If the model is not fitted, or holds code: a function, a subclass, or an estimator from
        another library. Use pickle for those.

    Examples
    --------
    >>> import os, tempfile
    >>> from eigenfit import SpectralRegressor, load, save
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = os.path.join(folder, "line.eigenfit")
    ...     save(SpectralRegressor("linear").fit([[0], [1], [2]], [0, 2, 4]), path)
    ...     load(path).predict([[3]]).round(2)
    array([6.])
    """
    if isinstance(model, str | os.PathLike):
        raise ValueError("save takes the model first and then the path: save(model, path).")
    if isinstance(model, Certificate):
        raise ValueError("Pass the certificate's estimator, which is saved together with it.")
    if not (isinstance(model, Estimator) and stored_name(type(model))):
        raise refusal(model, "the model")
    check_is_fitted(model)
    packer = Packer()
    try:
        tree = packer.pack(model, "model")
        check_model(model)  # Better to fail now than to write a file that cannot be loaded.
        check_outputs([(path, MODEL)])
        write_file(path, tree, packer.tensors, private=not FitSummary.of(model).is_compressed)
    except RecursionError:
        raise ValueError("Cannot save the model: it is nested too deeply. Use pickle.") from None


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator
        With ``device="cpu"``, wherever it was fitted. ``set_params(device="cuda")`` moves it.

    Raises
    ------
    ValueError
        If the file is not a model file, is damaged, or needs a newer release.

    Examples
    --------
    >>> import os, tempfile
    >>> from eigenfit import SpectralClassifier, load, save
    >>> model = SpectralClassifier("linear").fit([[0], [1], [4], [5]], ["no", "no", "yes", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = os.path.join(folder, "answers.eigenfit")
    ...     save(model, path)
    ...     loaded = load(path)
    >>> loaded.predict([[0.5], [6]]).tolist()
    ['no', 'yes']
    """
    tree, tensors, format = read_file(path)
    try:
        model = Unpacker(tensors, format).unpack(tree)
        for part in models_in(model):
            if hasattr(part, "device"):
                part.device = "cpu"
        check_model(model)
    except Exception as error:  # A malformed tree can trip NumPy or a constructor in any way.
        raise damaged(path, str(error) or type(error).__name__) from error
    return model
