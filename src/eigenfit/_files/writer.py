"""Writing batches of results, so that no cell can become a spreadsheet formula."""

import gzip
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from eigenfit._atomic import atomic_write
from eigenfit._cells.convert import as_text, is_text, typed_kind
from eigenfit._files.source import SHEET_ROWS
from eigenfit._text import shown

_XLSX_CELL_LENGTH = 32_767
#: What a spreadsheet would run, and the signed numbers among those that it would not.
_FORMULA = r"^(?:[\t\r]|[\s\p{Z}]*[-+=@＝＋－＠])"
_HARMLESS = r"^ *[-+](?:\p{Sc}?[\d.,][\d.,' \x{a0}\x{202f}]*(?:[eE][-+]?\d+)? ?[%\p{Sc}]?)? *$"
_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\x{fffe}\x{ffff}]"
_matches = pc.match_substring_regex


def check_table_name(path: str | None) -> None:
    """Refuse an extension that promises a format which `write_table` does not write."""
    unwritten = (".xls", ".ods", ".zip", ".bz2", ".xz", ".zst", ".parquet.gz", ".xlsx.gz")
    if path and path.lower().endswith(unwritten):
        raise ValueError(f"Cannot write {path}: use .csv, .tsv, .csv.gz, .parquet or .xlsx.")


def write_table(
    batches: Iterable[pd.DataFrame | dict[str, Any]], path: str | os.PathLike[str] | None = None
) -> None:
    """Write frames, or dicts of arrays, one at a time as one table. An empty one gives the header.

    The extension chooses the format: .parquet, .xlsx, .tsv, or else CSV in UTF-8, and .gz after a
    text format. The file is replaced only once it is complete. None or "-" is standard output.
    """
    tables = _tables(batches)
    if path is None or path == "-":
        for text in _delimited(tables, ",", sys.stdout.isatty()):
            sys.stdout.flush()
            if hasattr(sys.stdout, "buffer"):  # UTF-8 whatever the locale.
                sys.stdout.buffer.write(text)
            else:
                sys.stdout.write(text.decode())
        sys.stdout.flush()
        return
    name = os.fspath(path).lower()
    delimiter = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
    with atomic_write(path) as stream:
        if name.endswith((".parquet", ".pq")):
            _write_parquet(tables, stream)
        elif name.endswith(".xlsx"):
            _write_workbook([(None, tables)], stream)
        elif name.endswith(".gz"):
            with gzip.GzipFile("", "wb", compresslevel=3, fileobj=stream, mtime=0) as packed:
                packed.writelines(_delimited(tables, delimiter))
        else:
            stream.writelines(_delimited(tables, delimiter, stream.isatty()))


def write_sheets(sheets: list[tuple[str, pd.DataFrame]], path: str | os.PathLike[str]) -> None:
    """Write an xlsx file of frames. Their titles are made into names that a sheet may have."""
    names: dict[str, str] = {"history": ""}  # Excel keeps this one for itself.
    for title, _ in sheets:
        stem = re.sub(r"[][:*?/\\'\x00-\x1f\x7f-\x9f\ufffe\uffff]", "_", title).strip() or "_"
        tries = chain([stem[:31]], (f"{stem[:25]} ({n})" for n in count(2)))
        name = next(each for each in tries if each.lower() not in names)
        names[name.lower()] = name
    tables = (_tables([frame]) for _, frame in sheets)
    with atomic_write(path) as stream:
        _write_workbook(zip(list(names.values())[1:], tables, strict=True), stream)


def _tables(batches: Iterable[pd.DataFrame | dict[str, Any]]) -> Iterator[pa.Table]:
    for batch in batches:
        names, columns = [], []
        for name, values in batch.items():
            column = pa.array(values, from_pandas=True)
            if pa.types.is_dictionary(column.type) or pa.types.is_null(column.type):
                column = as_text(column)
            names.append(str(name))
            columns.append(column)
        yield pa.table(columns, names=names)


def _delimited(tables: Iterator[pa.Table], delimiter: str, tty: bool = False) -> Iterator[bytes]:
    for i, table in enumerate(tables):
        if i == 0:  # Written as a row, so that a name cannot become a formula either.
            yield _lines([pa.array([name]) for name in table.column_names], delimiter, tty)
        yield _lines(table.columns, delimiter, tty)


def _lines(columns: list[pa.Array], delimiter: str, tty: bool) -> bytes:
    # Quote at any delimiter that a spreadsheet might split on, and where a line would be blank.
    needs_quotes, quoted, cells = r'[",;\t\r\n]' + "|^$" * (len(columns) == 1), False, []
    for column in columns:
        if typed_kind(column) == "category":
            column = _without_controls(column) if tty else as_text(column)
            risky = pc.and_not(_matches(column, _FORMULA), _matches(column, _HARMLESS))
            column = pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)
        if len(columns) == 1:
            column = as_text(column).fill_null("")
        quoted |= is_text(column) and bool(pc.any(_matches(column, needs_quotes)).as_py())
        cells.append(column)
    stream, style = io.BytesIO(), "needed" if quoted else "none"  # "needed" quotes all text.
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=delimiter, quoting_style=style
    )
    pyarrow.csv.write_csv(pa.table(cells, names=[""] * len(cells)), stream, options)
    return stream.getvalue()


def _without_controls(column: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(as_text(column), _CONTROL, "\ufffd")


def _write_parquet(tables: Iterator[pa.Table], stream: Any) -> None:
    first = next(tables, pa.table({}))
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _write_workbook(sheets: Iterable[tuple[str | None, Iterator[pa.Table]]], stream: Any) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    try:
        for name, tables in sheets:
            _write_sheet(tables, book.create_sheet(name))
    except BaseException:
        for sheet in book.worksheets:
            sheet.close()  # Or its half-written XML complains when it is collected.
        raise
    book.save(stream)


def _write_sheet(tables: Iterator[pa.Table], sheet: Any) -> None:
    from openpyxl.cell import WriteOnlyCell

    def text_cell(text: str) -> Any:
        if len(text) > _XLSX_CELL_LENGTH:
            raise ValueError(f"The cell {shown(text)} is too long for xlsx. Write .csv instead.")
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # Otherwise openpyxl stores "=..." as a formula.
        return cell

    def cells(column: pa.Array) -> list[Any]:
        zoned = getattr(column.type, "tz", None)  # Excel has no time zones.
        exact = pa.types.is_integer(column.type) or pa.types.is_decimal(column.type)
        # Excel keeps 15 digits, which would round a long identifier.
        too_long = exact and pc.any(_matches(as_text(column), r"[1-9](?:\.?\d){15}")).as_py()
        typed = typed_kind(column) != "category" or pa.types.is_boolean(column.type)
        if typed and not zoned and not too_long:
            return list(column.to_pylist())
        texts = _without_controls(column).to_pylist()
        return [text_cell(text) if text else None for text in texts]

    n_rows = 1
    for i, table in enumerate(tables):
        n_rows += table.num_rows
        if n_rows > SHEET_ROWS:
            raise ValueError(f"xlsx holds {SHEET_ROWS:,} rows. Write .csv or .parquet instead.")
        if i == 0:
            sheet.append(cells(pa.array(table.column_names)))
        for row in zip(*map(cells, table.columns), strict=True):
            sheet.append(row)
