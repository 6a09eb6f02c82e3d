"""``eigenfit effects``."""

from typing import Any

import numpy as np
import pandas as pd

import eigenfit
from eigenfit._additive.reading import EffectTables
from eigenfit._additive.tables import FIGURES
from eigenfit._cli.terminal import note
from eigenfit._estimators.summary import FitSummary
from eigenfit._files.writer import check_table_name, write_sheets, write_table
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._text import counted, shown

_MOST_SHEETS = 200


def effects(model_path: str, output: str | None, interval: float) -> None:
    check_table_name(output)
    model = eigenfit.load(model_path)
    if not isinstance(model, EffectTables):
        raise ValueError(
            f"{model_path} is no additive model, so it has no tables of effects. Fit one with "
            "--model additive."
        )
    multiplies = NUMERIC[getattr(model, "likelihood_", "gaussian")].has_log_link
    tables = {_title(term): model.effects(term, coverage=interval) for term in model.terms_}
    whole = pd.concat([_base(model), *map(_in_long_form, model.terms_, tables.values())])
    whole = whole[[name for name in whole if name not in FIGURES] + list(FIGURES)]
    if multiplies:
        whole, tables = _as_multipliers(whole), {n: _as_multipliers(t) for n, t in tables.items()}
    if output and output.lower().endswith(".xlsx"):
        write_sheets(
            [("All terms", whole), *map(_for_sheet, list(tables.items())[:_MOST_SHEETS])], output
        )
    else:
        write_table([whole], output)
    note(_meaning(FitSummary.of(model), multiplies))
    if output not in (None, "-"):
        note(f"Wrote {counted(len(tables), 'table')} to {output}.")


def _title(term: Any) -> str:
    return " × ".join(term) if isinstance(term, tuple) else term


def _base(model: Any) -> pd.DataFrame:
    """The intercept's line, or one for each class or target."""
    fit, intercepts = FitSummary.of(model), np.atleast_1d(model.intercept_)
    base = pd.DataFrame(
        {"term": "(base)", "value": None, "second_value": None, "effect": intercepts}
    )
    if len(intercepts) > 1:
        names = fit.target_name if isinstance(fit.target_name, list) else range(len(intercepts))
        heading, names = ("target", names) if fit.classes is None else ("class", fit.classes)
        base.insert(3, heading, list(map(str, names)))
    return base.assign(lower=np.nan, upper=np.nan, rows=np.nan)


def _in_long_form(term: Any, table: pd.DataFrame) -> pd.DataFrame:
    """With the same headings for every term, so that the values become text."""
    values = table.iloc[:, : -len(FIGURES)]
    headings = ["value", "second_value"][: 1 + isinstance(term, tuple)]
    headings = [*values.columns[: values.shape[1] - len(headings)], *headings]
    texts = {name: values.iloc[:, j].astype(object).map(_text) for j, name in enumerate(headings)}
    return pd.DataFrame({"term": _title(term), **texts, **{name: table[name] for name in FIGURES}})


def _for_sheet(item: tuple[str, pd.DataFrame]) -> tuple[str, pd.DataFrame]:
    """Levels may be of several types, and a column of a file has one."""
    title, table = item
    return title, table.apply(lambda cells: cells.map(_text) if cells.dtype == object else cells)


def _text(value: Any) -> str:
    if pd.isna(value):
        return "(missing)"
    return f"{value:.12g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def _as_multipliers(table: pd.DataFrame) -> pd.DataFrame:
    table = table.assign(**{name: np.exp(table[name]) for name in FIGURES[:3]})
    return table.rename(columns={"multiplier": "multiplier_", "effect": "multiplier"})


def _meaning(fit: FitSummary, multiplies: bool) -> str:
    between = "Between two listed values of a number, interpolate"
    if multiplies:
        return (
            "A prediction is the base times one multiplier from each table. "
            f"{between} the multipliers' logarithms."
        )
    subject = "A prediction is"
    if fit.classes is not None:
        subject = "A class's logit is"
        if fit.is_single:
            subject = f"The log odds of {shown(str(fit.classes[1]))} are"
    return f"{subject} the base plus one effect from each table. {between}."
