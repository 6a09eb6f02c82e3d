"""How the state that an earlier release stored becomes that of today's classes.

A step sees one instance's fields, from a file or a pickle alike. The parts that those hold are
already up to date.
"""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from eigenfit._compress.models import no_held_out_rows
from eigenfit._estimators.quality import class_scores, regression_scores
from eigenfit._state import Fields, NotKept, Stored
from eigenfit._storage import registry
from eigenfit._storage.registry import find_class
from eigenfit._uncertainty.probabilities import PLAIN_SLOPES, probabilities

_AUTO = ("AutoRegressor", "AutoClassifier")


def migrate(instance: Stored, fields: Fields, format: int) -> None:
    """Bring the fields up to date, in place. The instance may get another class."""
    if format > registry.FORMAT:
        raise ValueError("This pickle is from a newer release. Upgrade eigenfit to open it.")
    for step in range(format, registry.FORMAT):
        if successor := STEPS[step](instance._stored_as, fields):
            object.__setattr__(instance, "__class__", find_class(successor))


def _from_format_1(name: str, fields: Fields) -> None:
    if name == "Sum" and "n_first" in fields:  # It was a SplitSum, whose own scale was always 1.
        n_first, share = fields.pop("n_first"), fields.pop("share")
        del fields["length_scale"]
        fields["k1"] = max(share, 1e-300) * fields["k1"].on(slice(n_first))
        fields["k2"] = max(1 - share, 1e-300) * fields["k2"].on(slice(n_first, None))
    if name == "Certificate":
        fields["_wording_"] = fields.pop("_wording", "")
    if name == "TableEncoder":
        fields.pop("split_copies", None)
    if name in _AUTO and "weights_" in fields:
        lists = [fields.pop(key) for key in ("estimators_", "_column_maps_", "_target_maps_")]
        parts = zip(*lists, map(float, fields.pop("weights_")), strict=True)
        fields["_members_"] = [find_class("Member")(*part) for part in parts]
    _fill_in(fields, _ADDED_IN_FORMAT_2.get(name, {}))


_AUTO_ADDITIONS = {"_target_unit_": "", "_weight_name_": "", "_notes_": (), "_repeats_": None}
_ADDED_IN_FORMAT_2: dict[str, Fields] = {
    "AutoRegressor": _AUTO_ADDITIONS | {"likelihood": "auto", "likelihood_": "gaussian"},
    "AutoClassifier": _AUTO_ADDITIONS | {"_positive_": None},
    "Certificate": {"metric": "auto", "n_certified": None, "class_bounds": None},
    "TargetMap": {"slope": 1.0},
    "TableEncoder": {"numbers": [], "na_values": [], "warnings": [], "coded": False},
    "EncodedColumn": {"first_year": 1969},
    "CategoryCoding": {"n_signs": 0, "scores": None, "lone_share": 0.0, "has_code": False},
}


def _from_format_2(name: str, fields: Fields) -> str | None:
    """Format 2 could also hold a model of format 1, with None for all that it lacked."""
    if name.startswith(("Spectral", "GP")) and "kernel_" in fields:
        _gather_kernel_fit(fields)
    if name in _AUTO:
        _fill_in(fields, {"text": None, "time_limit": None, "_typical_levels_": None})
        if "_members_" in fields:
            _complete_blend(name, fields)
            if name == "AutoRegressor":
                fields["_outliers_"] = np.empty(0, np.intp)
    if name.startswith(("Auto", "Compressed")) and "_encoder_" in fields:
        _gather_predictor(fields)
        _gather_record(fields)
    if "_residual_sizes_" in fields:
        fields["_calibrator_"] = find_class("Calibrator")(fields.pop("_residual_sizes_"))
    if name == "Member":
        _fill_in(fields, {"in_float32": False})
    if name == "Contrasts":
        _fill_in(fields, {"crosses": None})
    if name == "Reach":
        _fill_in(fields, {"steepness": 0.0, "squashes": None})
    if name == "Quantiles":
        _fill_in(fields, {"given": None, "ties": None})
    if name == "Explainer":
        _fill_in(fields, {"error": None})
    if name == "Network":
        _fill_in(fields, {"lowest": None})  # The step of its estimator replaces that.
    if name == "ResidualModel":
        scores, levels = fields.pop("scores")[:, None], fields.pop("levels")
        fields["calibrator"] = find_class("Calibrator")(scores, levels)
    if name == "EncodedColumn":
        _fill_in(fields, {"least_percentage": 0.0})
        if getattr(fields["coding"], "spellings", ()) is None:
            fields["coding"].spellings = _spellings_of(fields["name"], fields["coding"])
    if name == "CategoryCoding":
        _fill_in(fields, {"spellings": None})  # The step of its column replaces that.
        if fields["target_means"] is not None:
            return "MeansCoding"
        del fields["target_means"]
    if name == "TextCoding":
        _fill_in(fields, {"scales": None, "n_sources": None})
        return "ProjectedTextCoding"
    if name == "JoinedMap":
        _fill_in(fields, {"knots": None, "slopes": None, "matrix": None})
    return None


#: From each format to the next. A step may return the name of the class that the instance becomes.
STEPS: dict[int, Callable[[str, Fields], str | None]] = {1: _from_format_1, 2: _from_format_2}


def _fill_in(fields: Fields, defaults: Fields) -> None:
    """An estimator that is not fitted gets no fitted attribute."""
    for key, value in defaults.items():
        if "n_features_in_" in fields or not key.endswith("_"):
            fields.setdefault(key, copy(value))


def _too_little_for(what: str, remedy: str = "Fit it again") -> str:
    return f"This model is from the first release, which kept too little for {what}. {remedy}."


def _complete_blend(name: str, fields: Fields) -> None:
    """No blend had a fingerprint, and those of the first release lack more."""
    fields["_fingerprint_"] = find_class("RetainedRows")("This model has no fingerprint.")
    fields.pop("_explainer_", None)  # A pickle held this cache.
    for key, use in (("_novelty_", "novelty"), ("_background_", "explain")):
        fields[key] = fields.get(key) or NotKept(_too_little_for(use))
    rows = [fields["_held_out_"][key] for key in ("predictions", "targets", "weights")]
    if not fields.get("_validation_scores_"):  # Only these rows were kept, or a sample of them.
        fields["_validation_scores_"] = (
            regression_scores(*rows)
            if name == "AutoRegressor"
            else class_scores(probabilities(rows[0], fields["_slopes_"]), *rows)
        )
    if name != "AutoRegressor":
        return
    if fields.get("_lowest_") is None:
        fields["_lowest_"] = np.full(rows[0].shape[1], -np.inf)
    sizes, noise = fields.pop("_residual_sizes_", None), fields.pop("_noise_", None)
    if fields.get("_quantiles_") is None:
        message = _too_little_for("quantiles", "Fit it again, or ask for an interval")
        calibrator = find_class("Calibrator")(sizes)
        fields["_quantiles_"] = find_class("SymmetricIntervals")(message, calibrator, noise)


def _gather_predictor(fields: Fields) -> None:
    """The predictor of an Auto or compressed estimator lay spread over its attributes."""
    n_targets, lowest = fields.pop("_n_targets_"), fields.pop("_lowest_", None)
    if function := fields.pop("_network_", None):
        function.lowest = lowest
        fields["_held_out_"], fields["_warnings_"] = no_held_out_rows(n_targets), []
    else:
        corrections = fields.pop("_repeats_"), fields.pop("_typical_levels_")
        function = find_class("Blend")(fields.pop("_members_"), n_targets, lowest, *corrections)
    if "_slopes_" in fields:  # Its decisions and reasons stay in the unit of its scores.
        calibration = find_class("ClassCalibration")(fields.pop("_slopes_"), PLAIN_SLOPES.copy())
    else:
        calibration = fields.pop("_quantiles_")
    fields["_predictor_"] = find_class("Predictor" if calibration else "SymmetricPredictor")(
        fields.pop("_encoder_"),
        function,
        calibration,
        fields.pop("_novelty_"),
        fields.pop("_background_", None),
        fields.pop("_explainer_", None),
    )


def _gather_record(fields: Fields) -> None:
    """The record of an Auto or compressed estimator's fit lay spread over its attributes."""
    private = (
        "validation_scores target_name target_unit weight_name positive effects notes "
        "baseline_error n_rows n_validation_rows"
    )
    attributes = {name: f"_{name}_" for name in private.split()}
    attributes |= {name: f"{name}_" for name in ("likelihood", "validation_error")}
    attributes["importances"] = "feature_importances_"
    known = {name: fields.pop(key) for name, key in attributes.items() if key in fields}
    fields["_record_"] = find_class("FitRecord")(**known)


def _spellings_of(column: str, coding: Any) -> list[str] | NotKept:
    """The labels spell out the commonest levels, and a whole number needs no spelling."""
    unlabelled = (key for key, rank in coding.levels.items() if rank >= len(coding.labels))
    if all(map(str.isdigit, filter(None, unlabelled))):
        return []
    return NotKept(
        f"Cannot export the column {column!r}, since the first release did not keep how its "
        "levels are spelt. Fit the model again."
    )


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
        neighbors = fields.pop("_residuals_"), fields.pop("_trend_root_")
        posterior = find_class("NearestPosterior")(*shared, *neighbors)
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
    noise = fields.pop("_typical_noise_", 0.0)
    if likelihood := fields.pop("_likelihood_", None):
        noise *= fields["noise_"] is not None  # Otherwise it was a placeholder of 1.
        noises = np.broadcast_to(noise * posterior.units**2, intercept.size).tolist()
        fields["_predictives_"] = [find_class("Predictive")(likelihood, each) for each in noises]
        fields["_outliers_"] = np.empty(0, np.intp)
    names = "filter_", "selection_", "solver_", "reg_", "path_", "spectrum_", "n_iter_"
    about = [fields.pop(name) for name in names]
    fields["_fit_"] = find_class("KernelFit")(posterior, fields["_one_target_"], *about)
