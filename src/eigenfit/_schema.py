"""What a stored model holds, and how an older one is brought up to date.

Model files and pickles both go through here. docs/model-file.md says which line to change for an
added field, a renamed class or a moved module. Classes are named by text, as pickle names them, so
that this module can lie below all of them.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

FORMAT = 3

Fields = dict[str, Any]


class Entry(NamedTuple):
    home: str  # the class's path below the package
    fields: str = ""  # constructor arguments, and fitted attributes, which end in an underscore
    defaults: Fields | None = None  # of the fields that older models lack


_FITTED = "n_features_in_ feature_names_in_ _one_target_ _held_out_ _held_out_rows_ _warnings_"
_FITTED += " _fingerprint_ _source_records_"
_MODEL = f"{_FITTED} n_jobs random_state _column_labels_"
_EXPANSION = f"{_MODEL} kernel centers device verbose _fit_"
_SPECTRAL = f"{_EXPANSION} filter reg selection cv per_target fit_intercept solver tol max_iter"
_GP = f"{_EXPANSION} trend log_marginal_likelihood_value_ _typical_noise_ noise_"
_SPARSE = f"{_MODEL} basis reg selection cv fit_intercept basis_"
_SPARSE += " reg_ selection_ path_ coef_ intercept_"
_POSTERIOR = "kernel centers trend trend_coef ridges units"
_AUTO = f"{_FITTED} estimator effort text cv device n_jobs random_state verbose _encoder_ _members_"
_AUTO += " validation_error_ feature_importances_ _baseline_error_ _effects_ _n_targets_ _n_rows_"
_AUTO += " _n_validation_rows_ _target_name_ _target_unit_ _weight_name_ _notes_ _repeats_"
_AUTO += " _novelty_ _validation_scores_ _background_ _typical_levels_"
_COMPRESSED = "n_jobs n_features_in_ feature_names_in_ _one_target_ _n_targets_ _encoder_ _network_"
_COMPRESSED += " _explainer_ _novelty_ feature_importances_ validation_error_ _validation_scores_"
_COMPRESSED += " compression_ _target_name_ _target_unit_ _weight_name_ _fingerprint_"
_NUMBERS, _CLASSES = " _residual_sizes_", " class_weight classes_ _slopes_"
_STAGES = f"{_FITTED} estimator random_state estimators_ weights_ _n_tested_"
_ORIGIN = {"_target_unit_": "", "_weight_name_": "", "_notes_": (), "_repeats_": None}
_ORIGIN |= {"_novelty_": None, "_validation_scores_": None, "_background_": None}
_ORIGIN |= {"_typical_levels_": None, "text": None}

#: By the name that files use, which never changes.
SCHEMA = {
    "SpectralRegressor": Entry("_estimators.spectral.SpectralRegressor", _SPECTRAL + _NUMBERS),
    "SpectralClassifier": Entry("_estimators.spectral.SpectralClassifier", _SPECTRAL + _CLASSES),
    "SparseBasisRegressor": Entry("_estimators.sparse.SparseBasisRegressor", _SPARSE + _NUMBERS),
    "SparseBasisClassifier": Entry("_estimators.sparse.SparseBasisClassifier", _SPARSE + _CLASSES),
    "AutoRegressor": Entry(
        "_auto.regressor.AutoRegressor",
        f"{_AUTO}{_NUMBERS} _noise_ likelihood likelihood_ _lowest_ _quantiles_",
        _ORIGIN
        | {"likelihood": "auto", "likelihood_": "gaussian", "_lowest_": None, "_quantiles_": None},
    ),
    "AutoClassifier": Entry(
        "_auto.classifier.AutoClassifier",
        f"{_AUTO}{_CLASSES} _positive_",
        _ORIGIN | {"_positive_": None},
    ),
    "CompressedRegressor": Entry(
        "_compress.models.CompressedRegressor", f"{_COMPRESSED} likelihood_ _lowest_ _quantiles_"
    ),
    "CompressedClassifier": Entry(
        "_compress.models.CompressedClassifier", f"{_COMPRESSED} classes_ _slopes_ _positive_"
    ),
    "GPRegressor": Entry(
        "_estimators.gp.GPRegressor",
        f"{_GP} likelihood noise _likelihood_",
    ),
    "GPClassifier": Entry("_estimators.gp.GPClassifier", f"{_GP} class_weight classes_"),
    "RegressionStages": Entry(
        "_certify.stages.RegressionStages", f"{_STAGES}{_NUMBERS} y_range _limits_"
    ),
    "ClassificationStages": Entry("_certify.stages.ClassificationStages", f"{_STAGES} classes_"),
    "Certificate": Entry(
        "_certify.certificate.Certificate",
        "estimator bound gibbs_bound delta method metric n_certified class_bounds _wording_",
        {"metric": "auto", "n_certified": None, "class_bounds": None},
    ),
    "KernelFit": Entry(
        "_estimators.kernel_fit.KernelFit",
        "posterior is_single filter_ selection_ solver_ reg_ path_ spectrum_ n_iter_",
    ),
    "ExpansionPosterior": Entry(
        "_solvers.posterior.ExpansionPosterior", f"{_POSTERIOR} coef slopes allows_float32"
    ),
    "NearestPosterior": Entry(
        "_solvers.nearest.posterior.NearestPosterior", f"{_POSTERIOR} residuals trend_root"
    ),
    "Trend": Entry("_solvers.trend.Trend", "has_constant columns origin unit precision"),
    "Fingerprint": Entry("_input.fingerprint.Fingerprint", "rows groups n_read_columns"),
    "KeySet": Entry("_input.fingerprint.KeySet", "keys votes n_votes agreement ignores_targets"),
    "Member": Entry("_auto.members.Member", "estimator columns targets weight"),
    "ColumnMap": Entry("_auto.maps.ColumnMap", "knots slopes matrix"),
    "JoinedMap": Entry("_auto.maps.JoinedMap", "first second"),
    "TableMap": Entry("_auto.maps.TableMap", "contrasts terms"),
    "TermMap": Entry("_auto.maps.TermMap", "numbers stretch origin categories lengths starts"),
    "Contrasts": Entry("_auto.contrasts.Contrasts", "pairs is_relative first second result"),
    "Repeats": Entry("_auto.repeats.Repeats", "keys shifts trust"),
    "TypicalLevels": Entry("_auto.unseen.TypicalLevels", "categories stand_ins"),
    "Background": Entry("_auto.background.Background", "rows weights"),
    "Explainer": Entry("_auto.shapley.Explainer", "estimates base"),
    "Estimate": Entry("_auto.shapley.Estimate", "walks weights offset"),
    "Walks": Entry("_auto.shapley.Walks", "starts scores turns players"),
    "Network": Entry(
        "_compress.network.Network", "features hinges axes centers coef level unit targets"
    ),
    "Features": Entry(
        "_compress.features.Features", "contrasts numbers middles slopes categories starts vectors"
    ),
    "TargetMap": Entry(
        "_auto.maps.TargetMap", "origin unit power gain limits slope", {"slope": 1.0}
    ),
    "NoiseModel": Entry(
        "_auto.noise.NoiseModel", "knots typical_gap centers length_scale coef limits"
    ),
    "Quantiles": Entry(
        "_auto.quantiles.Quantiles", "residuals lowest support spreads n_rows reach"
    ),
    "ResidualModel": Entry(
        "_auto.residuals.ResidualModel", "ramps coef unit limits gaps levels scores"
    ),
    "Ramps": Entry("_auto.ramps.Ramps", "columns starts widths"),
    "Reach": Entry("_auto.reach.Reach", "prototypes usual low high scales"),
    "Novelty": Entry("_auto.novelty.Novelty", "margins prototypes typical spreads ranks"),
    "Margins": Entry("_auto.margins.Margins", "columns knots slopes"),
    "Prototypes": Entry("_auto.prototypes.Prototypes", "columns matrix centers"),
    "TableEncoder": Entry(
        "_columns.encoder.TableEncoder",
        "owner columns named numbers na_values warnings coded",
        {"numbers": [], "na_values": [], "warnings": [], "coded": False},
    ),
    "EncodedColumn": Entry(
        "_columns.column.EncodedColumn",
        "name kind description start stop coding convention zone unit first_year least_percentage",
        {"first_year": 1969, "least_percentage": 0.0},
    ),
    "NumberCoding": Entry(
        "_columns.codings.NumberCoding", "median spread mean std has_missing grid"
    ),
    "DateCoding": Entry("_columns.codings.DateCoding", "trend cycles"),
    "CategoryCoding": Entry(
        "_columns.codings.CategoryCoding",
        "levels variants labels n_levels n_indicators target_means "
        "n_signs scores lone_share has_code spellings",
        {"n_signs": 0, "scores": None, "lone_share": 0.0, "has_code": False, "spellings": None},
    ),
    "TermCoding": Entry("_columns.text.TextCoding", "terms scales has_missing n_sources"),
    "TextCoding": Entry(
        "_columns.projected_text.ProjectedTextCoding",
        "terms components mean spread has_missing n_sources",
        {"n_sources": None},
    ),
    "VectorCoding": Entry("_columns.lists.VectorCoding", "mean scales has_missing"),
    "SummaryCoding": Entry("_columns.lists.SummaryCoding", "parts"),
    "TargetMeans": Entry("_columns.codings.TargetMeans", "means"),
    "Spectrum": Entry(
        "_spectral.spectrum.Spectrum", "eigenvalues n_samples centered exact weighted"
    ),
    "RBF": Entry("kernels._radial.RBF", "length_scale"),
    "Laplacian": Entry("kernels._radial.Laplacian", "length_scale"),
    "Matern": Entry("kernels._radial.Matern", "length_scale nu"),
    "Linear": Entry("kernels._dot_product.Linear", "origin_"),
    "Polynomial": Entry("kernels._dot_product.Polynomial", "degree gamma coef0"),
    "Sigmoid": Entry("kernels._dot_product.Sigmoid", "gamma coef0"),
    "Tanimoto": Entry("kernels._dot_product.Tanimoto"),
    "Periodic": Entry("kernels._periodic.Periodic", "period length_scale"),
    "Additive": Entry("kernels._additive.Additive", "kernel"),
    "Mixed": Entry("kernels._mixed.Mixed", "profile n_numbers"),
    "Basis": Entry("kernels._basis.Basis", "transformer penalty n_functions_"),
    "Constant": Entry("kernels._base.Constant", "value"),
    "Sum": Entry("kernels._base.Sum", "k1 k2"),
    "Product": Entry("kernels._base.Product", "k1 k2"),
    "OnColumns": Entry("kernels._base.OnColumns", "kernel columns"),
    "Tikhonov": Entry("filters._closed_form.Tikhonov"),
    "IteratedTikhonov": Entry("filters._closed_form.IteratedTikhonov", "order"),
    "Coefficient": Entry("filters._closed_form.Coefficient"),
    "GradientFlow": Entry("filters._closed_form.GradientFlow"),
    "Cutoff": Entry("filters._closed_form.Cutoff"),
    "Landweber": Entry("filters._iterations.Landweber", "step"),
    "NuMethod": Entry("filters._iterations.NuMethod", "nu step"),
}

#: Names in older models whose place another class has taken.
REPLACED = {"SplitSum": "Sum"}

#: Modules that older pickles name, and that are gone.
FORMER_MODULES = {
    *("_tables", "_tables.encoder", "_tables.codings"),
    *("_process", "_process.posterior"),
    *("_tuning.maps", "_tuning.noise", "_tuning.split_sum"),
    *("_estimators.regressor", "_estimators.classifier"),
    *("_estimators.auto_regressor", "_estimators.auto_classifier"),
}


def _from_format_1(name: str, fields: Fields) -> None:
    if name == "Sum" and "n_first" in fields:  # It was a SplitSum, whose own scale was always 1.
        n_first, share = fields.pop("n_first"), fields.pop("share")
        del fields["length_scale"]
        on_columns = find_class("OnColumns")
        fields["k1"] = max(share, 1e-300) * on_columns(fields["k1"], slice(n_first))
        fields["k2"] = max(1 - share, 1e-300) * on_columns(fields["k2"], slice(n_first, None))
    if name == "Certificate":
        fields["_wording_"] = fields.pop("_wording", "")
    if name == "TableEncoder":
        fields.pop("split_copies", None)
    if name in ("AutoRegressor", "AutoClassifier") and "weights_" in fields:
        lists = [fields.pop(key) for key in ("estimators_", "_column_maps_", "_target_maps_")]
        parts = zip(*lists, map(float, fields.pop("weights_")), strict=True)
        fields["_members_"] = [find_class("Member")(*part) for part in parts]


def _from_format_2(name: str, fields: Fields) -> None:
    if name.startswith(("Spectral", "GP")) and "kernel_" in fields:
        _gather_kernel_fit(fields)


def _gather_kernel_fit(fields: Fields) -> None:
    """The fit of a Spectral or GP estimator lay spread over its own attributes."""
    as_columns = lambda values: np.reshape(values, (len(values), -1))  # noqa: E731
    intercept = np.reshape(fields.pop("intercept_"), (1, -1))
    shared = (
        fields.pop("kernel_"),
        fields.pop("centers_"),
        fields.pop("_trend_", None) or find_class("Trend").constant(),
        fields.pop("_trend_coef_", intercept),
        fields.pop("_ridges_", None),
        fields.pop("_units_", 1.0),
    )
    if fields["solver_"] == "nearest":
        own = fields.pop("_residuals_"), fields.pop("_trend_root_")
        posterior = find_class("NearestPosterior")(*shared, *own)
    else:
        primal = (
            np.array(as_columns(fields.pop("coef_").T), order="C") if "coef_" in fields else None
        )
        dual = as_columns(fields.pop("dual_coef_")) if "dual_coef_" in fields else None
        coefs = (primal, None) if dual is None else (dual, primal)
        posterior = find_class("ExpansionPosterior")(
            *shared, *coefs, fields.pop("_allows_float32_", False)
        )
    fields.pop("trend_coef_", None)
    if "_typical_noise_" in fields and fields.get("noise_") is None:  # It was a placeholder of 1.
        fields["_typical_noise_"] = 0.0
    names = "filter_", "selection_", "solver_", "reg_", "path_", "spectrum_", "n_iter_"
    about = [fields.pop(name) for name in names]
    fields["_fit_"] = find_class("KernelFit")(posterior, fields["_one_target_"], *about)


#: From each format to the next. The values that the fields hold are already up to date.
UPGRADES: dict[int, Callable[[str, Fields], None]] = {1: _from_format_1, 2: _from_format_2}


def upgrade(name: str, fields: Fields, format: int) -> None:
    """Bring the fields of an instance that was stored in this format up to date, in place."""
    for step in range(format, FORMAT):
        UPGRADES[step](name, fields)
    if name == "EncodedColumn" and hasattr(fields["coding"], "components"):
        # A pickle of format 2 names today's TextCoding.
        fields["coding"] = find_class("TextCoding")(**vars(fields["coding"]))
    is_fitted = "n_features_in_" in fields
    for key, value in (SCHEMA[name].defaults or {}).items():
        if is_fitted or not key.endswith("_"):
            fields.setdefault(key, value)


def find_class(name: str) -> Any:
    if REPLACED.get(name, name) not in SCHEMA:
        raise AttributeError(f"eigenfit stores no class {name!r}")
    module, _, attribute = SCHEMA[REPLACED.get(name, name)].home.rpartition(".")
    return getattr(import_module(f"eigenfit.{module}"), attribute)


class Stored:
    """Base of the schema's classes. Their pickles carry the format, and are upgraded like files."""

    _stored_as = ""  # A user's subclass inherits it.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, entry in SCHEMA.items():
            if f"eigenfit.{entry.home}" == f"{cls.__module__}.{cls.__qualname__}":
                cls._stored_as = name
                setattr(sys.modules[cls.__module__], name, cls)  # as pickles knew a renamed class

    def _for_file(self) -> Fields:
        """The fields of which a model file takes those in the schema."""
        return vars(self)

    def __getstate__(self) -> Fields:
        return {**vars(self), "__format__": FORMAT}

    def __setstate__(self, state: Fields) -> None:
        fields = dict(state)
        format = fields.pop("__format__", 1)
        if format > FORMAT:
            raise ValueError("This pickle is from a newer release. Upgrade eigenfit to open it.")
        if self._stored_as:
            upgrade(self._stored_as, fields, format)
        vars(self).update(fields)


class FormerModules:
    """An import hook that lets pickle find the classes of `FORMER_MODULES` in their new homes."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        is_former = package == "eigenfit" and module in FORMER_MODULES
        return ModuleSpec(name, self, is_package=True) if is_former else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's own empty module will do."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = find_class
