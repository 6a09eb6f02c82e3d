"""Opening the table that the user named."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from eigenfit._cells.reading import Reading
from eigenfit._cli.spelling import with_flags
from eigenfit._cli.terminal import note, progress
from eigenfit._estimators.summary import FitSummary
from eigenfit._files import ReadOptions, Table, TableFile
from eigenfit._report import write_page
from eigenfit._text import counted


def write_report(model: Any, path: str) -> None:
    """As `eigenfit.report`, with warnings that name flags."""
    fit = FitSummary.of(model)
    write_page(model, replace(fit, warnings=tuple(map(with_flags, fit.warnings))), path)


def open_table(path: str, reading: Mapping[str, Any], trained: Sequence[str] = ()) -> TableFile:
    """`trained` are the markers of missing values that a model was trained with."""
    if path == "-":
        raise ValueError("A table is read more than once, so it cannot be piped in. Save it first.")
    file = TableFile(path, ReadOptions(**reading))
    markers = [marker for text in (*reading["na_values"], *trained) for marker in text.split(",")]
    codes = find_all(file, reading["categorical"])
    file.options = replace(file.options, categorical=codes, na_values=list(dict.fromkeys(markers)))
    return file


def find_all(file: TableFile, names: Iterable[str]) -> list[str]:
    """The file's spellings. "a,b" stands for two columns, unless one has that name."""
    found = []
    for name in names:
        try:
            found.append(file.find(name))
        except ValueError:
            found += [file.find(part) for part in name.split(",")]
    return list(dict.fromkeys(found))


def scan(
    file: TableFile,
    columns: Sequence[str],
    kinds: Mapping[str, str | Reading],
    keep_totals: bool = False,
) -> Table:
    """Check the cells, and say what was skipped or assumed."""
    with progress("Checking the table"):
        table = file.scan(columns, kinds, keep_totals)
    if table.n_empty_rows:
        table.notes.append(f"Skipped {counted(table.n_empty_rows, 'empty row')}.")
    for text in table.notes:
        note(text)
    return table
