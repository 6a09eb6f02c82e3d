"""Kernel regression and classification that tunes itself."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from eigenfit._storage import old_pickles as _old_pickles
from eigenfit._storage import registry as _registry

if TYPE_CHECKING:
    from eigenfit import filters, kernels, theory
    from eigenfit._additive.estimators import AdditiveClassifier, AdditiveRegressor
    from eigenfit._auto.estimators import AutoClassifier, AutoRegressor
    from eigenfit._certify import Certificate, certify
    from eigenfit._compress import compress
    from eigenfit._estimators.gp import GPRegressor
    from eigenfit._estimators.gp_classifier import GPClassifier
    from eigenfit._estimators.sparse import SparseBasisClassifier, SparseBasisRegressor
    from eigenfit._estimators.spectral import SpectralClassifier, SpectralRegressor
    from eigenfit._export import to_onnx
    from eigenfit._report import report
    from eigenfit._spectral.spectrum import Spectrum
    from eigenfit._storage.files import load, save

__version__ = "0.3.0"

sys.meta_path.insert(0, _old_pickles.ReleasedModules())

__all__ = [
    "AdditiveClassifier",
    "AdditiveRegressor",
    "AutoClassifier",
    "AutoRegressor",
    "Certificate",
    "GPClassifier",
    "GPRegressor",
    "SparseBasisClassifier",
    "SparseBasisRegressor",
    "SpectralClassifier",
    "SpectralRegressor",
    "Spectrum",
    "certify",
    "compress",
    "filters",
    "kernels",
    "load",
    "report",
    "save",
    "theory",
    "to_onnx",
]

# Names load on first use, so that the command starts without importing scikit-learn.
_HOMES = {
    "Certificate": "_certify",
    "certify": "_certify",
    "compress": "_compress",
    "to_onnx": "_export",
    "load": "_storage.files",
    "save": "_storage.files",
    "report": "_report",
    "SparseBasisClassifier": "_estimators.sparse",
    "SparseBasisRegressor": "_estimators.sparse",
    "AdditiveClassifier": "_additive.estimators",
    "AdditiveRegressor": "_additive.estimators",
    "AutoClassifier": "_auto.estimators",
    "AutoRegressor": "_auto.estimators",
    "SpectralClassifier": "_estimators.spectral",
    "SpectralRegressor": "_estimators.spectral",
    "GPClassifier": "_estimators.gp_classifier",
    "GPRegressor": "_estimators.gp",
    "Spectrum": "_spectral.spectrum",
}


def _new_instance(name: str) -> Any:
    """An empty instance of a stored class. Every pickle names this function, so it must stay."""
    return object.__new__(_registry.find_class(name))


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"eigenfit.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"eigenfit.{name}")
    raise AttributeError(f"module 'eigenfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
