"""``eigenfit compress`` and ``eigenfit export``."""

import os
from typing import Any

import pandas as pd
from sklearn.base import is_classifier

import eigenfit
from eigenfit._additive.estimators import AdditiveModel
from eigenfit._certify.certificate import certificate_of
from eigenfit._cli.files import open_table, scan
from eigenfit._cli.inputs import ModelInputs, trained_markers
from eigenfit._cli.terminal import note, progress, show, show_json, show_rows
from eigenfit._columns.frames import concat_rows
from eigenfit._estimators.summary import FitSummary
from eigenfit._text import counted

_MOST_ROWS = 100_000
_TITLES = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "auc": "AUC"}


def compress(
    model_path: str,
    table: str | None,
    output: str,
    centers: int,
    as_json: bool,
    reading: dict[str, Any],
) -> None:
    if table is None and (given := [name for name, value in reading.items() if value]):
        raise ValueError(
            f"--{given[0].replace('_', '-')} is for reading a TABLE, and none is given."
        )
    model = eigenfit.load(model_path)
    X = None if table is None else _rows(model, table, reading)
    with progress("Compressing"):
        small = eigenfit.compress(model, X, n_centers=centers)
    eigenfit.save(small, output)
    sizes = {"bytes": os.path.getsize(output), "full_bytes": os.path.getsize(model_path)}
    result = small.compression_ | {"scores": small.validation_scores_} | sizes
    if as_json:
        show_json(result)
    else:
        _show(result, "probabilities" if is_classifier(model) else "predictions")
    if certificate_of(model):
        note("The certificate covers only the full model. For a new one, use certify --prefit.")
    note(f"Wrote {output}.")


def export(model_path: str, output: str) -> None:
    eigenfit.to_onnx(model := eigenfit.load(model_path), output)
    if isinstance(model, AdditiveModel):
        note("Like the model, the graph holds rare levels. A compressed model holds none.")
    elif not FitSummary.of(model).is_compressed:
        note("Like the model, the graph may hold training rows. A compressed model holds none.")
    note(f"Wrote {output}.")


def _rows(model: Any, table: str, reading: dict[str, Any]) -> pd.DataFrame:
    """Evenly spaced rows of a long table."""
    file = open_table(table, reading, trained_markers(model))
    features = ModelInputs(model, file, [])
    rows = scan(file, list(features.readings), features.readings, features.knows_totals)
    if not rows.n_rows:
        raise ValueError(f"{table} has no rows. Leave it out, or give another table.")
    step = -(-rows.n_rows // _MOST_ROWS)
    X = concat_rows([features(frame.iloc[::step]) for frame in rows])
    features.note_surprises()
    return X


def _show(result: dict[str, Any], outputs: str) -> None:
    rows = [
        ("", "Full", "Compressed"),
        ("File", *(_kb(result[k]) for k in ("full_bytes", "bytes"))),
    ]
    for name, value in result["scores"].items():
        title = _TITLES.get(name, name.replace("_", " ").capitalize())
        rows.append((title, f"{result['full_scores'][name]:.4g}", f"about {value:.4g}"))
    show_rows(rows)
    show()
    kind = "made-up row" if result["made_up"] else "new row"
    size = (
        f"With {counted(result['n_centers'], 'centre')}"
        if result["n_centers"]
        else "Without rare values"
    )
    show(
        f"{size}, the {outputs} differ from the full ones "
        f"by {result['deviation']:.3g} (root mean square, on {counted(result['n_rows'], kind)})."
    )
    show("The compressed model's scores are estimated from that. To measure them, use evaluate.")


def _kb(size: int) -> str:
    return f"{size / 1000:,.0f} kB"
