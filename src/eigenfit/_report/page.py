"""From a model to the text of its page."""

from dataclasses import replace
from functools import cache
from itertools import count
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from sklearn.base import is_classifier

from eigenfit import __version__
from eigenfit._additive.estimators import AdditiveModel
from eigenfit._certify.certificate import certificate_of, rounded_up
from eigenfit._certify.stages import Stages
from eigenfit._data.disclosure import redacted
from eigenfit._estimators.base import Estimator
from eigenfit._estimators.quality import positive_class
from eigenfit._estimators.sources import FitSources
from eigenfit._estimators.summary import FitSummary
from eigenfit._report import accuracy, charts, columns, smoothing, terms, text
from eigenfit._text import counted, printable
from eigenfit._text import shown as quoted


@cache  # It keeps the compiled templates.
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("eigenfit._report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=text.number,
        percent=text.percent,
        rounded_up=rounded_up,
        counted=counted,
        printable=printable,
        shortened=text.shortened,
        inline=_inline,
    )
    return environment


@pass_context
def _inline(context: Context, svg: str, label: str) -> str:
    return charts.inline(svg, label, f"chart{next(context['chart_numbers'])}-")


def render(model: Any, fit: FitSummary) -> str:
    classifier, target = is_classifier(model), fit.target_name
    shown = model.estimators_[-1] if isinstance(model, Stages) else model
    weighs_classes = getattr(shown, "class_weight", None) is not None
    sources = stage_sources = FitSources(fit)
    if shown is not model and isinstance(shown, Estimator):
        stage_sources = FitSources(stage := FitSummary.of(shown))
        # The stage's kept rows show how large sources are. Its other records are of other rows.
        records = {name: part for name, part in stage.source_records.items() if name == "kept"}
        sources = FitSources(replace(fit, kept_rows=stage.kept_rows, source_records=records))
    names = [*fit.column_names, *(target if isinstance(target, list) else [target or ""])]
    names += [column.name for column in fit.encoder.columns] if fit.encoder else []
    labels = {}
    if classifier:
        labels = dict(zip(fit.classes.tolist(), sources.class_labels.tolist(), strict=True))
        fit = replace(fit, classes=sources.class_labels, positive=positive_class(fit))
    held_out, sections = (
        sources.held_out,
        dict.fromkeys(("accuracy", "columns", "terms", "smoothing")),
    )
    with charts.style():
        if held_out.are_enough:
            sections["accuracy"] = (
                accuracy.classification(fit, held_out, weighs_classes)
                if classifier
                else accuracy.regression(fit, held_out)
            )
        if held_out.are_enough or sources.kept.are_enough:
            sections["smoothing"] = smoothing.describe(fit)
            if isinstance(shown, Estimator):
                sections["columns"] = columns.describe(shown, fit, stage_sources)
            if isinstance(shown, AdditiveModel):
                sections["terms"] = terms.describe(
                    shown, replace(fit, encoder=stage_sources.fit.encoder)
                )
    return (
        _environment()
        .get_template("page.html")
        .render(
            sections,
            estimator=fit.estimator,
            classifier=classifier,
            n_classes=len(labels),
            certificate=_certificate(model, labels),
            is_staged=shown is not model,
            target=", ".join(target) if isinstance(target, list) else target,
            n_rows=fit.n_rows,
            n_columns=None if fit.precomputed else fit.n_columns,
            validation=accuracy.validation(fit),
            warnings=[redacted(message, names) for message in fit.warnings + fit.notes],
            chart_numbers=count(),
            colours=charts.COLOURS,
            version=__version__,
        )
    )


def _certificate(model: Any, labels: dict[Any, Any]) -> dict[str, Any] | None:
    """Its wording and its classes' bounds, with each class under its shareable label."""
    if (certificate := certificate_of(model)) is None:
        return None
    wording, bounds = str(certificate), (certificate.class_bounds or {}).items()
    for label, shareable in labels.items():
        wording = wording.replace(quoted(str(label)), quoted(str(shareable)))
    return {
        "wording": wording,
        "class_bounds": [(labels.get(label, label), bound) for label, bound in bounds],
    }
