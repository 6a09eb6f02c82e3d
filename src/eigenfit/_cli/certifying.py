"""``eigenfit certify``."""

from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.base import is_classifier

import eigenfit
from eigenfit._cli.evaluating import LabelledTable
from eigenfit._cli.examples import Examples, require_cells
from eigenfit._cli.files import open_table
from eigenfit._cli.fitting import Options, check_settings, new_estimator, with_implied_task
from eigenfit._cli.inputs import load_model
from eigenfit._cli.terminal import note, show, show_json
from eigenfit._options import option
from eigenfit._storage.classes import models_in
from eigenfit._text import counted

#: A model, X, y, the groups, and what ``--json`` says of them.
Job = tuple[Any, Any, Any, Any, Options]

_CLAIM = ("bound", "vacuous", "delta", "method", "metric", "n_certified")


def certify(
    table: str,
    roles: Options,
    claim: Options,
    prefit: str | None,
    output: str | None,
    settings: Options,
    as_json: bool,
    reading: Options,
) -> None:
    if prefit is None:
        model, X, y, groups, about = _to_fit(table, roles, settings, reading)
    else:
        model, X, y, groups, about = _fitted(prefit, table, roles, settings, reading)
    _check_range(claim["y_range"], about, y)
    if n_missing := about["rows_skipped"]["no_target"]:
        note(f"Skipped {counted(n_missing, 'row')} without a target. The bound ignores such rows.")
    if claim["test_size"] >= 1 and claim["test_size"].is_integer():
        claim["test_size"] = int(claim["test_size"])
    certificate = eigenfit.certify(
        model, X, y, prefit=bool(prefit), groups=groups, random_state=settings["seed"], **claim
    )
    if output:
        for part in models_in(certificate.estimator):
            if getattr(part, "verbose", False):
                part.set_params(verbose=False)
        eigenfit.save(certificate.estimator, output)
    if as_json:
        classes = certificate.class_bounds and {
            str(k): v for k, v in certificate.class_bounds.items()
        }
        about |= {name: getattr(certificate, name) for name in _CLAIM}
        show_json(about | {"class_bounds": classes, "statement": str(certificate)})
    else:
        show(str(certificate))
    if output:
        note(f"Wrote {output}.")


def _to_fit(table: str, roles: Options, settings: Options, reading: Options) -> Job:
    if roles["target"] is None:
        raise click.UsageError("Missing option '--target'.", click.get_current_context())
    check_settings(settings)
    examples = Examples(open_table(table, reading), **with_implied_task(roles, settings))
    X, y, extras = examples.whole()
    about = _about(examples.task, examples.target, len(y), examples.skipped)
    return new_estimator(examples, settings), X, y, extras.get("groups"), about


def _fitted(path: str, table: str, roles: Options, settings: Options, reading: Options) -> Job:
    for name, value in ({key: roles[key] for key in ("task", "drop", "text")} | settings).items():
        if value not in (None, ()) and name not in ("seed", "device"):
            raise ValueError(
                f"{option(name)} is for a new fit, and --prefit makes none. Leave it out."
            )
    model = load_model(path, settings["device"])
    known = LabelledTable(model, path, table, roles["target"], reading, group=roles["group"])
    if known.is_rate:
        raise ValueError(
            f"No bound holds for a rate such as {known.name!r}, whose rows differ in exposure. "
            "Use eigenfit evaluate."
        )
    frame = known.rows.read()
    values, present = known.tally.read(frame[known.target])
    frame, values = frame[present], values[present]
    if not len(frame):
        raise ValueError(f"No row of {table} has a value of {known.target!r} to compare with.")
    for role, name in known.roles.items():
        require_cells(known.file, frame[name], role)
    y = _labels(values, model.classes_, frame[known.target]) if is_classifier(model) else values
    X, groups = known.features(frame), frame.get(known.roles.get("group"))
    known.features.note_surprises()
    skipped = {"empty": known.rows.n_empty_rows, "no_target": int((~present).sum())}
    about = _about(known.tally.task, known.target, len(y), skipped | {"zero_weight": 0})
    return model, X, y, groups, about


def _labels(codes: Any, classes: Any, cells: pd.Series) -> Any:
    """The model's own spelling of each class. One that is new to it keeps the file's."""
    labels = classes[np.maximum(codes, 0)]
    return labels if codes.min() >= 0 else np.where(codes < 0, cells, labels.astype(object))


def _about(task: str, target: str, n_used: int, skipped: dict[str, int]) -> Options:
    return {"task": task, "target": target, "rows_used": n_used, "rows_skipped": skipped}


def _check_range(y_range: tuple[float, float] | None, about: Options, y: Any) -> None:
    if about["task"] == "regression" and y_range is None:
        raise ValueError(
            f"No bound holds for an unbounded target. Pass --y-range LOW HIGH: limits on "
            f"{about['target']!r} that are known without looking at the data."
        )
    if about["task"] == "classification" and y_range is not None:
        raise ValueError("--y-range is for regression. Leave it out, or pass --task regression.")
    if y_range and not (y_range[0] <= y.min() and y.max() <= y_range[1]):
        raise ValueError(
            f"{about['target']!r} runs from {y.min():g} to {y.max():g}, outside --y-range "
            f"{y_range[0]:g} {y_range[1]:g}. Give limits that hold for every possible row."
        )
