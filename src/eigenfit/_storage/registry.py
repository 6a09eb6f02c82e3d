"""The names under which classes are stored, and where each lives today.

Modules are named by text, so that this one can lie below all of them.
"""

from functools import cache
from importlib import import_module
from typing import Any

FORMAT = 3

_CLASSES = {
    "_auto.background": "Background",
    "_auto.classifier": "AutoClassifier",
    "_auto.contrasts": "Contrasts",
    "_auto.maps": "ColumnMap TableMap TargetMap TermMap",
    "_auto.margins": "Margins",
    "_auto.members": "Member",
    "_auto.novelty": "Novelty",
    "_auto.prototypes": "Prototypes",
    "_auto.quantiles": "Quantiles",
    "_auto.ramps": "Ramps",
    "_auto.reach": "Reach",
    "_auto.regressor": "AutoRegressor",
    "_auto.repeats": "Repeats",
    "_auto.residuals": "ResidualModel",
    "_auto.shapley": "Estimate Explainer Walks",
    "_auto.unseen": "TypicalLevels",
    "_certify.certificate": "Certificate",
    "_certify.stages": "ClassificationStages RegressionStages",
    "_columns.codings": "CategoryCoding DateCoding NumberCoding",
    "_columns.column": "EncodedColumn",
    "_columns.encoder": "TableEncoder",
    "_columns.lists": "SummaryCoding VectorCoding",
    "_columns.text": "TextCoding",
    "_compress.features": "Features",
    "_compress.models": "CompressedClassifier CompressedRegressor",
    "_compress.network": "Network",
    "_estimators.gp": "GPClassifier GPRegressor",
    "_estimators.kernel_fit": "KernelFit",
    "_estimators.sparse": "SparseBasisClassifier SparseBasisRegressor",
    "_estimators.spectral": "SpectralClassifier SpectralRegressor",
    "_input.fingerprint": "Fingerprint KeySet",
    "_solvers.nearest.posterior": "NearestPosterior",
    "_solvers.posterior": "ExpansionPosterior",
    "_solvers.trend": "Trend",
    "_spectral.spectrum": "Spectrum",
    "_state": "NotKept",
    "_storage.legacy": "JoinedMap MeansCoding NoiseModel RetainedRows SymmetricIntervals "
    "TargetMeans",
    "_storage.projected_text": "ProjectedTextCoding",
    "filters._base": "Filter FunctionFilter",
    "filters._closed_form": "Coefficient Cutoff GradientFlow IteratedTikhonov Tikhonov",
    "filters._iterations": "Landweber NuMethod",
    "kernels._additive": "Additive",
    "kernels._base": "Constant FunctionKernel Kernel OnColumns Product Sum",
    "kernels._basis": "Basis",
    "kernels._dot_product": "Linear Polynomial Sigmoid Tanimoto",
    "kernels._mixed": "Mixed",
    "kernels._periodic": "Periodic",
    "kernels._radial": "Laplacian Matern RBF",
}
MODULES = {name: f"eigenfit.{path}" for path, names in _CLASSES.items() for name in names.split()}

#: The bases of a user's classes and the wrappers of their functions. A model file holds no code.
PICKLED_ONLY = {"Filter", "FunctionFilter", "FunctionKernel", "Kernel"}

#: Names in released models, and the classes that have taken their place.
FORMER_NAMES = {"SplitSum": "Sum"}


@cache
def find_class(name: str) -> Any:
    name = FORMER_NAMES.get(name, name)
    if name not in MODULES:
        raise AttributeError(f"eigenfit stores no class {name!r}")
    return getattr(import_module(MODULES[name]), name)
