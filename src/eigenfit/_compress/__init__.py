"""A small model that imitates a fitted one. docs/methods.md describes the method."""

import warnings
from copy import deepcopy
from typing import Any

import numpy as np

from eigenfit._additive.estimators import AdditiveModel
from eigenfit._additive.posterior import FixedBands
from eigenfit._auto.dated import DatedPredictor
from eigenfit._backends import Backend, get_backend
from eigenfit._common import Array, check_count
from eigenfit._compress import models
from eigenfit._compress.distillation import distil
from eigenfit._compress.forecast import dated_network, shared_forecast
from eigenfit._compress.intervals import quantiles_for, sets_for
from eigenfit._compress.losses import class_losses, full_scores, regression_losses
from eigenfit._compress.tables import restated
from eigenfit._compress.teacher import Teacher, teacher_of
from eigenfit._compress.variation import Variation
from eigenfit._estimators.predictor import Hardware, Predictor
from eigenfit._estimators.quality import positive_class
from eigenfit._estimators.table_model import FitRecord
from eigenfit._explain.sampling import explainer_to_store
from eigenfit._explain.shapley import Explainer
from eigenfit._uncertainty.novelty import MOST_MARGINS, Novelty
from eigenfit._uncertainty.probabilities import ClassCalibration

#: By whether the model is additive, and whether it has classes.
_KINDS = {
    (False, False): models.CompressedRegressor,
    (False, True): models.CompressedClassifier,
    (True, False): models.CompressedAdditiveRegressor,
    (True, True): models.CompressedAdditiveClassifier,
}
_MOST_CENTERS = 4096
_TESTED_ROWS = 3000
#: A rise of the error, and a share of the predictions' spread, that together deserve a warning.
_NOTABLE_RISE, _NOTABLE_DEVIATION = 0.25, 0.02


def compress(model: Any, X: Any = None, *, n_centers: int = 256) -> Any:
    """A new, small and fast model that imitates a fitted one, and is meant to be shared.

    It holds no training row or target. What it keeps of the columns, such as their ranges, levels
    and words, rests on at least five rows, or five groups if the fit had `groups`. A rarer level
    counts as an unseen one. That is no formal privacy guarantee. It has no certificate, and cannot
    be refitted. An additive model keeps its own tables, with `terms_` and `effects`, and loses only
    their rare levels, words and knots. A forecast is kept, with the last date of training.

    Parameters
    ----------
    model : estimator
        A fitted Auto, additive, Spectral or GP estimator. It is not changed.
    X : table of shape (n, d), default=None
        Rows like those to be predicted, beside the ones that the model has kept. They need no
        targets. If 200 are new to the model, some are set aside to measure what is lost.
    n_centers : int, default=256
        The size of the model, and its time for a row, grow with them. An additive model has none.

    Returns
    -------
    estimator
        It has the prediction methods of the Auto estimators, `explain` and `novelty` among them.
        Its `validation_scores_` and `validation_error_` are estimates. ``compression_`` is a dict:

        - "deviation": the root mean squared difference from the full model's predictions or
          probabilities, on "n_rows" rows, which are "made_up" or else taken from X;
        - "error_increase": the estimated share by which the RMSE or the log loss has risen;
        - "full_scores": the full model's validation scores;
        - "n_centers".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from eigenfit import AutoClassifier, compress
    >>> X, y = load_iris(return_X_y=True)
    >>> small = compress(AutoClassifier(effort="fast").fit(X, y), n_centers=16)
    >>> small.predict(X[:2]).tolist()
    [0, 0]
    """
    check_count("n_centers", n_centers)
    if n_centers > _MOST_CENTERS:
        raise ValueError(f"n_centers can be at most {_MOST_CENTERS:,}; got {n_centers:,}.")
    bands = None
    function: Any
    if isinstance(model, AdditiveModel):
        teacher, function, bands = restated(model, X)
    else:
        teacher = teacher_of(model, X)
    if forecast := teacher.fit.forecast:
        forecast = shared_forecast(forecast, teacher.encoding, teacher.outline)
    backend = get_backend("cpu", model.n_jobs, model.verbose)
    with backend.running(), backend.progress.stage("Compressing"):
        encoder, hardware = deepcopy(teacher.encoding.encoder), Hardware("cpu", model.n_jobs)
        sample = teacher.outline.sample(_clocks(teacher))
        novelty = Novelty.fit(sample, encoder, teacher.importances)
        Z = teacher.tests if len(teacher.tests) else teacher.rows
        if bands is None:
            variation = Variation(teacher.rows, teacher.encoder, teacher.relevance(teacher.encoder))
            function = distil(teacher, variation, int(n_centers), forecast, backend)
            if forecast:
                function = dated_network(function, forecast, teacher, backend)
            Z = teacher.tests if len(teacher.tests) else variation.sample(_TESTED_ROWS)
        full, imitated = (
            teacher.label(Z, backend),
            function(teacher.encoding.to_shared(Z), hardware),
        )
        calibration = (
            ClassCalibration.with_log_odds(teacher.calibration.slopes)
            if isinstance(teacher.calibration, ClassCalibration)
            else quantiles_for(teacher, Z, full, function, hardware, sample)
        )
        predictor = (DatedPredictor if forecast else Predictor)(
            encoder, function, calibration, novelty
        )
        if bands is None:
            predictor.explainer = _explainer(predictor, teacher, backend)
        else:
            predictor.background = model._predictor_.background  # It says that there is none.
    _warn_of_omissions(teacher)
    scores, compression = _measure(teacher, full, imitated)
    small = _estimator(teacher, predictor, scores, bands)
    small.compression_ = {"n_centers": 0 if bands else function.centers.shape[1], **compression}
    return small


def _estimator(
    teacher: Teacher, predictor: Predictor, scores: dict[str, float], bands: FixedBands | None
) -> Any:
    """All that the small model takes over. Whatever is not named here stays behind."""
    model, fit = teacher.model, teacher.fit
    small: Any = _KINDS[bands is not None, teacher.has_classes](n_jobs=model.n_jobs)
    if bands is not None:
        small._posterior_ = bands
    small.n_features_in_, small._one_target_ = fit.n_columns, fit.is_single
    if fit.column_names:
        small.feature_names_in_ = model.feature_names_in_.copy()
    if teacher.has_classes:
        small.classes_, small._set_calibrator_ = teacher.sources.class_labels, sets_for(teacher)
    # That of a process with categories covers their codes, which the small model numbers anew.
    is_readable = model._fingerprint_ and not fit.coded_columns
    small._fingerprint_ = model._fingerprint_.for_sharing() if is_readable else None
    small._held_out_, small._warnings_ = models.no_held_out_rows(fit.n_targets), []
    small._predictor_ = predictor
    small._record_ = FitRecord(
        importances=teacher.importances.copy(),
        validation_scores=scores,
        validation_error=scores["error_rate" if teacher.has_classes else "rmse"],
        target_name=deepcopy(fit.target_name),
        target_unit=fit.target_unit,
        weight_name=fit.weight_name,
        likelihood=None if teacher.has_classes else teacher.likelihood,
        positive=positive_class(fit) if teacher.has_classes else None,
    )
    return small


def _clocks(teacher: Teacher) -> Array:
    """Which shared columns will go on rising. The full model's novelty leaves those out."""
    is_clock, full = np.zeros(teacher.encoding.encoder.width, bool), teacher.encoder
    if (novelty := teacher.fit.novelty) and len(novelty.margins.columns) < MOST_MARGINS:
        is_ordered = np.array([column.kind != "category" for column in full.columns])
        left_out = np.setdiff1d(np.flatnonzero(is_ordered[full.sources]), novelty.margins.columns)
        is_clock[teacher.encoding.counterparts(left_out)] = True
    return is_clock


def _explainer(predictor: Predictor, teacher: Teacher, backend: Backend) -> Explainer:
    """Against the training rows, by walks that start from none of them."""
    rows = teacher.background.evenly_weighted() if teacher.background else teacher.rows
    rows, starts = teacher.encoding.to_shared(rows), teacher.outline.made_up(_TESTED_ROWS)
    return explainer_to_store(
        predictor.quick_decisions(), rows, predictor.encoder.sources, backend, starts
    )


def _warn_of_omissions(teacher: Teacher) -> None:
    """Of those that the estimated error may not show."""
    messages = [
        f"The compressed model leaves out the text {column.name!r}, since this model did not count "
        "how many rows have each word. Fit it again to keep the common ones."
        for column in teacher.encoder.columns
        if column.kind == "text" and getattr(column.coding, "n_sources", None) is None
    ]
    if teacher.has_classes:
        messages += [
            f"Too few rows or groups are of the class {old!r}, so the compressed model calls it "
            f"{new!r}. To avoid that, merge it with another class and fit again."
            for old, new in zip(
                teacher.fit.classes.tolist(), teacher.sources.class_labels.tolist(), strict=True
            )
            if old != new
        ]
    for message in messages:
        warnings.warn(message, UserWarning, stacklevel=3)


def _measure(
    teacher: Teacher, full: Array, imitated: Array
) -> tuple[dict[str, float], dict[str, Any]]:
    """The small model's estimated validation scores, and what it loses against the full one."""
    known, calibration = full_scores(teacher.fit), teacher.calibration
    if isinstance(calibration, ClassCalibration):
        scores, name = class_losses(known, calibration, full, imitated), "log_loss"
        full, imitated = calibration.probabilities(full), calibration.probabilities(imitated)
    else:
        scores, name = regression_losses(known, full, imitated), "rmse"
    deviation = float(np.sqrt(np.mean((imitated - full) ** 2)))
    rise = (scores[name] - known[name]) / max(known[name], 1e-300)
    compression = {
        "n_rows": len(full),
        "made_up": not len(teacher.tests),
        "deviation": deviation,
        "error_increase": rise,
        "full_scores": known,
    }
    if rise > _NOTABLE_RISE and deviation > _NOTABLE_DEVIATION * np.sqrt(full.var(axis=0).mean()):
        warnings.warn(
            f"Compression raises the {'log loss' if teacher.has_classes else 'RMSE'} from "
            f"{known[name]:.4g} to about {scores[name]:.4g}. Use more centres, or the full model.",
            UserWarning,
            stacklevel=3,
        )
    return scores, compression
