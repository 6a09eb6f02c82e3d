"""Opening the table that the user named."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from eigenfit._cells.reading import Reading
from eigenfit._cli.terminal import note, progress
from eigenfit._files import ReadOptions, Table, TableFile
from eigenfit._text import counted


def open_table(path: str, reading: Mapping[str, Any], trained: Sequence[str] = ()) -> TableFile:
    """`trained` are the markers of missing values that a model was trained with."""
    if path == "-":
        raise ValueError("A table is read more than once, so it cannot be piped in. Save it first.")
    file = TableFile(path, ReadOptions(**reading))
    markers = [marker for text in (*reading["na_values"], *trained) for marker in text.split(",")]
    codes = find_all(file, reading["categorical"])
    file.options = replace(file.options, categorical=codes, na_values=list(dict.fromkeys(markers)))
    return file


def find_if_present(file: TableFile, name: str) -> str | None:
    try:
        return file.find(name) if name else None
    except ValueError:
        return None


def find_all(file: TableFile, names: Iterable[str]) -> list[str]:
    """The file's spellings. "a,b" stands for two columns, unless one has that name."""
    spellings = []
    for name in names:
        try:
            spellings.append(file.find(name))
        except ValueError:
            spellings += [file.find(part) for part in name.split(",")]
    return list(dict.fromkeys(spellings))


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
