"""The names under which classes are stored, and where each lives today.

Modules are named by text, so that this one can lie below all of them.
"""

from functools import cache
from importlib import import_module
from typing import Any

FORMAT = 3

_CLASSES = {
    "_additive.axes": "LevelAxis NumberAxis",
    "_additive.estimators": "AdditiveClassifier AdditiveRegressor",
    "_additive.function": "AdditiveFunction Term",
    "_additive.posterior": "CoefficientPosterior FixedBands",
    "_additive.covariance": "Curvature",
    "_auto.dated": "DatedPredictor",
    "_auto.estimators": "AutoClassifier AutoRegressor",
    "_auto.forecast": "Forecast Outlook",
    "_auto.function": "Blend",
    "_auto.maps": "ColumnMap TableMap TermMap",
    "_auto.members": "Member",
    "_auto.repeats": "Repeats",
    "_auto.unseen": "TypicalLevels",
    "_certify.certificate": "Certificate",
    "_certify.stages": "ClassificationStages RegressionStages",
    "_columns.codings": "CategoryCoding DateCoding NumberCoding",
    "_columns.column": "EncodedColumn",
    "_columns.encoder": "TableEncoder",
    "_columns.lists": "SummaryCoding VectorCoding",
    "_columns.text": "TextCoding",
    "_compress.features": "Features",
    "_compress.forecast": "DatedNetwork",
    "_compress.models": "CompressedAdditiveClassifier CompressedAdditiveRegressor "
    "CompressedClassifier CompressedRegressor",
    "_compress.network": "Network",
    "_estimators.frames": "FrameCoding",
    "_estimators.gp": "GPRegressor",
    "_estimators.gp_classifier": "GPClassifier",
    "_estimators.kept_rows": "KeptRows",
    "_estimators.kernel_fit": "KernelFit",
    "_estimators.predictor": "Predictor",
    "_estimators.sparse": "SparseBasisClassifier SparseBasisRegressor",
    "_estimators.spectral": "SpectralClassifier SpectralRegressor",
    "_estimators.table_model": "FitRecord",
    "_explain.background": "Background",
    "_explain.shapley": "Estimate Explainer Walks",
    "_inference.estimates": "ParameterEstimates",
    "_input.fingerprint": "Fingerprint KeySet",
    "_solvers.group_effects": "GroupEffects",
    "_solvers.mixture": "MixturePosterior",
    "_solvers.nearest.posterior": "NearestPosterior",
    "_solvers.outputs": "SeparatePosteriors",
    "_solvers.posterior": "ExpansionPosterior",
    "_solvers.stacked": "StackedPosteriors Stacking",
    "_solvers.state_space.posterior": "StateSpacePosterior",
    "_solvers.trend": "Trend",
    "_spectral.spectrum": "Spectrum",
    "_state": "NotKept",
    "_storage.legacy": "JoinedMap MeansCoding NoiseModel RetainedRows SymmetricIntervals "
    "SymmetricPredictor TargetMeans",
    "_storage.projected_text": "ProjectedTextCoding",
    "_tabular.contrasts": "Contrasts",
    "_tabular.crosses": "Crosses",
    "_tabular.target_map": "TargetMap",
    "_uncertainty.conformal": "Calibrator",
    "_uncertainty.given": "GivenErrors",
    "_uncertainty.margins": "Margins",
    "_uncertainty.noise_profile": "NoiseProfile",
    "_uncertainty.novelty": "Novelty",
    "_uncertainty.predictive": "Predictive",
    "_uncertainty.probabilities": "ClassCalibration",
    "_uncertainty.prototypes": "Prototypes",
    "_uncertainty.quantiles": "Quantiles",
    "_uncertainty.ramps": "Ramps",
    "_uncertainty.reach": "Reach",
    "_uncertainty.residuals": "ResidualModel",
    "_uncertainty.row_variances": "RowVariances",
    "_uncertainty.ties": "Tie",
    "filters._base": "Filter FunctionFilter",
    "filters._closed_form": "Coefficient Cutoff GradientFlow IteratedTikhonov Tikhonov",
    "filters._iterations": "Landweber NuMethod",
    "kernels._additive": "Additive",
    "kernels._base": "Constant FunctionKernel Kernel OnColumns Product Sum",
    "kernels._basis": "Basis",
    "kernels._dot_product": "Linear Polynomial Sigmoid Tanimoto",
    "kernels._levels": "Levels",
    "kernels._mixed": "Mixed",
    "kernels._oscillator": "Oscillator",
    "kernels._periodic": "Periodic",
    "kernels._radial": "Laplacian Matern RBF",
    "kernels._series": "Disturbance SameSeries Season Walk",
    "kernels._sphere": "Sphere",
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
