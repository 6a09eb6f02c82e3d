"""What ``eigenfit fit`` tells about a fit."""

import math
from typing import Any

import numpy as np

from eigenfit._cli.examples import Examples
from eigenfit._cli.terminal import error_text, show, show_rows
from eigenfit._estimators.quality import MOST_LOSS_LEFT, Verdict
from eigenfit._estimators.summary import FitSummary
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._input.targets import winning_codes
from eigenfit._text import counted, shown, time_span

_REASONS = {"empty": "empty", "no_target": "without a target", "zero_weight": "of weight zero"}
_MOST_LISTED, _MOST_NAMED_OUTLIERS = 40, 10
#: With fewer rows, a column can count them or predict them perfectly by chance.
_FEW_ROWS = 20
_LOW_RECALL = 0.3
_CLEAR_DEVIANCE = 4.0  # summed over the held-out rows and scaled: two standard errors


def summarise(model: Any, examples: Examples) -> dict[str, Any]:
    """What ``--json`` prints."""
    fit, is_classes = FitSummary.of(model), examples.task == "classification"
    classes = model.classes_.tolist() if is_classes else None
    outlier_lines = _outlier_lines(model, examples)
    return {
        "task": examples.task,
        "target": fit.target_name,
        "classes": classes,
        "positive": None if classes is None or fit.positive is None else classes[fit.positive],
        "rows_used": examples.n_used,
        "rows_skipped": examples.skipped,
        "roles": examples.roles,
        "columns": _columns(model, examples),
        "metric": "rmse" if examples.task == "regression" else "error_rate",
        "validation_error": model.validation_error_,
        "baseline_error": fit.baseline_error,
        "validation_scores": model.validation_scores_,
        "baseline_log_loss": Verdict.of(fit).baseline_log_loss if is_classes else None,
        "validation_rows": fit.n_validation_rows,
        "likelihood": getattr(model, "likelihood_", None),
        "outliers": outlier_lines,
        "notes": examples.table.notes + advice(model, examples, outlier_lines),
        "warnings": [*fit.warnings, *fit.notes],
    }


def show_summary(summary: dict[str, Any]) -> None:
    task, classes, columns = summary["task"], summary["classes"], summary["columns"]
    title = f"{task.capitalize()} of {summary['target']!r}"
    if classes:
        title += f" into {len(classes)} classes"
    if summary["positive"] is not None:
        title += f", of which {shown(str(summary['positive']))} is the positive"
    show(title)
    show(rows_text(summary["rows_used"], summary["rows_skipped"]))
    show()
    listed = columns
    if len(columns) > _MOST_LISTED:
        listed = sorted(columns, key=lambda column: -column["importance"])[:_MOST_LISTED]
    rows = [(c["name"], f"{c['importance']:.0%}" * c["used"], c["description"]) for c in listed]
    show_rows([("Column", "Importance", "Read as"), *rows])
    if len(listed) < len(columns):
        show(f"... and {len(columns) - len(listed):,} less important; --json lists them all.")
    show()
    if summary["validation_rows"] < 2:
        show("There are too few rows to tell how good the model is.")
        return
    error, baseline = (error_text(summary[f"{k}_error"], task) for k in ("validation", "baseline"))
    metric = "RMSE" if task == "regression" else "error rate"
    show(
        f"Held-out {metric}: {error}, against {baseline} for a constant prediction "
        f"(on {counted(summary['validation_rows'], 'row')})."
    )
    scores = summary["validation_scores"]
    if "forecast_rmse" in scores:
        show(
            f"That is between known dates. Forecasts of up to {time_span(scores['forecast_days'])} "
            f"ahead had an RMSE of {error_text(scores['forecast_rmse'], task)}."
        )
    if "deviance" in scores:
        show(
            f"Held-out deviance: {scores['deviance']:.4g}, against "
            f"{scores['baseline_deviance']:.4g} for a constant prediction."
        )
        show(f"Observed over predicted total: {scores['observed_over_predicted']:.3f}.")
    if classes:
        show(
            f"Held-out log loss: {scores['log_loss']:.4g}, against "
            f"{summary['baseline_log_loss']:.4g} for a constant prediction."
        )
        if not math.isnan(scores["auc"]):
            show(f"Held-out AUC: {scores['auc']:.3f}, against 0.5 for a random order.")


def advice(model: Any, examples: Examples, outlier_lines: list[int] | None) -> list[str]:
    """What a user should check before trusting the fit."""
    fit = FitSummary.of(model)
    used, notes = fit.encoder.kinds, _advice_on_outliers(outlier_lines, examples)
    if fit.n_validation_rows < _FEW_ROWS:
        return notes
    error, baseline = model.validation_error_, fit.baseline_error
    unexplained = (error / baseline if baseline else 1) ** (1 + (examples.task == "regression"))
    top = fit.encoder.columns[model.feature_importances_.argmax()].name
    if unexplained < 0.01 and model.feature_importances_.max() > 0.9 and len(used) > 1:
        notes.append(
            f"{top!r} alone predicts {examples.target!r} almost perfectly. If it is derived from "
            f"the target, or is known only afterwards, pass --drop {top!r}."
        )
    is_weak = unexplained > MOST_LOSS_LEFT
    if "deviance" in model.validation_scores_:
        is_weak = not _lowers_deviance(fit, NUMERIC[model.likelihood_].power)
        notes += _advice_on_exposure(fit, examples)
    if examples.task == "classification":
        is_weak = not Verdict.of(fit).is_useful
        notes += _advice_on_rare_class(fit) + ([] if is_weak else _advice_on_threshold(fit))
    if is_weak and baseline:
        notes.append(
            "The model is little or no better than a constant prediction. It needs more rows, or "
            f"columns that say more about {examples.target!r}."
        )
    return notes + [
        f"{name!r} numbers the rows. Unless it stands for time or the like, pass --drop {name!r}."
        for name in examples.counters
        if name in used and name != examples.roles.get("time")
    ]


def _lowers_deviance(fit: FitSummary, power: float) -> bool:
    """By a clear share, or beyond chance. Rare events leave even the best model most of it."""
    scores: Any = fit.validation_scores
    gain = scores["baseline_deviance"] - scores["deviance"]
    y, w = fit.held_out["targets"][:, 0], fit.held_out["weights"]
    mean = np.average(y, weights=w)
    dispersion = np.mean(w / w.mean() * (y - mean) ** 2) / (mean**power or 1)
    is_clear = gain * fit.n_validation_rows > _CLEAR_DEVIANCE * dispersion
    return bool(is_clear or scores["deviance"] < MOST_LOSS_LEFT * scores["baseline_deviance"])


def _advice_on_exposure(fit: FitSummary, examples: Examples) -> list[str]:
    y, w = fit.held_out["targets"], fit.held_out["weights"]
    if "weight" not in examples.roles or (y % 1).any() or y.min() > 0 or not np.ptp(w):
        return []
    return [
        f"{examples.target!r} holds counts. If they were counted over {examples.weight!r}, pass "
        f"--exposure {examples.weight!r} in the place of --weight, which takes them for rates."
    ]


def _outlier_lines(model: Any, examples: Examples) -> list[int] | None:
    """Where in the file the discounted rows are. None if the fit did not keep their positions."""
    positions = getattr(model, "outliers_", [] if examples.task == "classification" else None)
    if positions is None or not len(positions):
        return None if positions is None else []
    targets = (y for _, y, _ in examples) if examples.streamed else [examples.whole()[1]]
    return sorted(np.concatenate([y.index for y in targets])[positions].tolist())


def _advice_on_outliers(lines: list[int] | None, examples: Examples) -> list[str]:
    if lines is None:
        return [f"The fit discounted rows whose {examples.target!r} is far from what it predicts."]
    if not lines:
        return []
    places = ", ".join(map(str, lines[:_MOST_NAMED_OUTLIERS]))
    more = " and more, which --json lists" * (len(lines) > _MOST_NAMED_OUTLIERS)
    word = examples.file.source.row_word + "s" * (len(lines) > 1)
    return [
        f"The fit discounted {counted(len(lines), 'row')} whose {examples.target!r} is far from "
        f"what it predicts: {word} {places}{more}. If such values are right, and are to count in "
        "full, pass --likelihood gaussian."
    ]


def _advice_on_rare_class(fit: FitSummary) -> list[str]:
    if fit.positive is None:
        return []
    share = (winning_codes(fit.held_out["targets"]) == fit.positive).mean()
    count = round(share * fit.n_validation_rows)
    if count >= _FEW_ROWS:
        return []
    return [
        f"{shown(str(fit.classes[fit.positive]))} has only {counted(count, 'held-out row')}, so "
        "the AUC and the figures of thresholds are rough. Check them with eigenfit evaluate."
    ]


def _advice_on_threshold(fit: FitSummary) -> list[str]:
    if fit.positive is None:
        return []
    truth, predicted = (winning_codes(fit.held_out[key]) for key in ("targets", "predictions"))
    is_found = predicted[truth == fit.positive] == fit.positive
    if not len(is_found) or is_found.mean() >= _LOW_RECALL:
        return []
    return [
        f"{shown(str(fit.classes[fit.positive]))} is seldom the likeliest class, so the prediction "
        f"finds {is_found.mean():.0%} of its rows. To find more, give predict a --threshold; "
        "the report shows what each threshold gives."
    ]


def rows_text(n_used: int, skipped: dict[str, int]) -> str:
    reasons = ", ".join(f"{count:,} {_REASONS[why]}" for why, count in skipped.items() if count)
    return f"{counted(n_used, 'row')} used; " + (
        f"skipped {reasons}" if reasons else "none skipped"
    )


def _columns(model: Any, examples: Examples) -> list[dict[str, Any]]:
    """How each column of the file but the target was read, in the file's order."""
    fit = FitSummary.of(model)
    details = {name: ("dropped", "dropped by --drop", 0.0) for name in examples.dropped}
    for role, name in examples.roles.items():
        if role != "target":
            details[name] = (role, f"the rows' {'known error' if role == 'y_std' else role}s", 0.0)
    uses = model.columns_
    for column, share in zip(fit.encoder.columns, model.feature_importances_, strict=True):
        text = uses[column.name]
        details[column.name] = (column.kind, text, float(share))
    used = fit.encoder.kinds
    keys = ("kind", "description", "importance")
    return [
        {"name": name, "used": name in used, **dict(zip(keys, details[name], strict=True))}
        for name in examples.file.columns
        if name in details
    ]
