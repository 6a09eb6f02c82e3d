"""Delimited text, read in blocks of whole lines.

pyarrow splits every block that has one complete row on each line. Python's csv module takes the
first lines and any other block, since it allows rows of any length and notices a stray quote.
"""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice, tee
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from eigenfit._files.encoding import detect_encoding
from eigenfit._files.header import find_header
from eigenfit._files.source import HEAD_ROWS, FileBatch, FileSource, ReadOptions
from eigenfit._options import option
from eigenfit._text import counted, shown

#: Characters read at a time.
BLOCK_SIZE = 1 << 22
_LONGEST_LINE = _SAMPLE_BYTES = 1 << 22

_DELIMITERS = ["\t", ";", "|", ","]
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class DelimitedSource(FileSource):
    """A text file under any extension, gzipped or not."""

    row_word = "line"
    delimiter: str

    def __init__(self, path: str, options: ReadOptions, gzipped: bool) -> None:
        super().__init__(path)
        self._gzipped = gzipped
        self._encoding = options.encoding or self._find_encoding()
        skipped = options.skip_rows or 0
        with self._open_text() as stream:
            lines = list(islice(self._lines(stream), skipped, skipped + HEAD_ROWS))
        if lines and "\0" in lines[0].strip("\0\n"):
            raise ValueError(
                f"{path} is not Parquet, xlsx or text. If it is UTF-16 without a byte-order mark, "
                f"pass {option('encoding', 'utf-16-le')}."
            )
        if re.match(r'\s*(\[\s*)?\{\s*"|<(\?xml|!doctype|html)', "".join(lines[:3]).lower()):
            raise ValueError(
                f"{path} is JSON, XML or HTML. Save the table as CSV, Parquet or xlsx."
            )
        declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*\n', lines[0], re.IGNORECASE) if lines else None
        if declared:
            lines, skipped = lines[1:], skipped + 1
        delimiter = options.delimiter or (declared[1] if declared else _sniff_delimiter(lines))
        self.delimiter = _DELIMITER_NAMES.get(delimiter, delimiter)
        if len(self.delimiter) != 1 or self.delimiter in '"\r\n':
            raise ValueError(
                f"{option('delimiter')} must be one character or 'tab'; got {delimiter!r}."
            )

        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_LINE))
        with self._open_text() as stream:
            below = islice(self._lines(stream), skipped, None)
            records = list(islice(self._records(below, skipped, skip_spaces=True), HEAD_ROWS))
        self.header, n_above = find_header(self, [(line, row) for line, _, row in records], options)
        self._header_end = records[n_above - 1][1] if n_above else skipped
        self.schema = [pa.field(str(j), pa.string()) for j in range(len(self.header))]

    def batches(self, positions: Sequence[int]) -> Iterator[FileBatch]:
        with self._open_text() as stream:
            rest = self._lines(stream)
            n_read = sum(1 for _ in islice(rest, self._header_end))
            while block := stream.read(BLOCK_SIZE):
                # In a file of one column, only what follows a blank line shows if it is a value.
                block += _up_to_a_filled_line(rest) if len(self.header) == 1 else next(rest, "")
                if columns := self._split_regular(block):
                    lines = n_read + 1 + np.arange(len(columns[0]))
                    batch, n_read = (
                        FileBatch.of_filled_rows(columns, lines, positions),
                        int(lines[-1]),
                    )
                else:
                    batch, n_read = self._split_irregular(block, rest, n_read, positions)
                yield batch

    def _split_regular(self, block: str) -> list[pa.Array] | None:
        """All columns of a block, or None unless each line is blank or one complete row."""
        data, schema, width = block.encode(), pa.schema(self.schema), len(self.header)
        n_lines = _count_lines(data)
        is_mostly_blank = n_lines * width > 2 * len(block)  # Blank lines would become full rows.
        if width == 1 or is_mostly_blank or not self.delimiter.isascii() or self._is_padded(block):
            return None
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=schema.names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=schema,
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != n_lines or "\n" in (table[-1][-1].as_py() or ""):
            return None  # A quote runs over the end of a line.
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]

    def _split_irregular(
        self, block: str, rest: Iterator[str], n_read: int, positions: Sequence[int]
    ) -> tuple[FileBatch, int]:
        """A block's rows, and their last line. A quoted cell may run on into the `rest`."""
        width, end = len(self.header), n_read + _count_lines(block.encode())
        skip_spaces = self._is_padded(block) or block.count('"') % 2 == 1
        rows, lines, n_records, n_up_to_last_value = [], [], 0, 0
        for first, last, cells in self._records(
            chain(io.StringIO(block), rest), n_read, skip_spaces
        ):
            n_records += 1
            if width == 1 or "".join(cells).strip():
                rows.append(cells if len(cells) == width else self._fit_to_header(cells, first))
                lines.append(first)
                n_up_to_last_value = len(rows) if cells else n_up_to_last_value
            if last >= end:
                break
        del rows[n_up_to_last_value:], lines[n_up_to_last_value:]
        columns = [pa.array([row[j] or None for row in rows], pa.string()) for j in positions]
        return FileBatch(columns, np.array(lines, int), n_records - len(rows)), last

    def _is_padded(self, block: str) -> bool:
        """Whether spaces align the columns, or stand before a quote that opens a cell."""
        opening = rf'(?:^|[\n\x{{{ord(self.delimiter):x}}}]) +"'
        return self.delimiter == " " or (
            '"' in block and pc.match_substring_regex(block, opening).as_py()
        )

    def _fit_to_header(self, cells: list[str], line: int) -> list[str]:
        """A row of another length, which may differ from the header only by extra delimiters."""
        width = len(self.header)
        if cells and "".join(cells[width:] + self.header[len(cells) :]).strip():
            raise ValueError(
                f"{self.path}, line {line}: {counted(len(cells), 'cell')} starting with "
                f"{shown(cells[0])}, but the header has {width}. Correct or remove the line, or "
                f"pass {option('delimiter')} (now {self.delimiter!r}) or {option('skip_rows')}."
            )
        return cells + [""] * (width - len(cells))

    def _records(
        self, lines: Iterable[str], n_above: int, skip_spaces: bool
    ) -> Iterator[tuple[int, int, list[str]]]:
        """Each record's first line, last line and cells. `n_above` lines come before these."""
        read = partial(csv.reader, delimiter=self.delimiter, skipinitialspace=skip_spaces)
        lines, copies = tee(lines)
        reader, first = read(lines), n_above + 1
        try:
            for cells, text in zip(reader, copies, strict=True):
                last = n_above + reader.line_num
                if last > first:  # A stray quote would swallow the rows that follow it.
                    list(read([text, *islice(copies, last - first)], strict=True))
                yield first, last, cells
                first = last + 1
        except csv.Error:
            raise ValueError(
                f'{self.path}, line {first}: a quote (") is never closed. Correct the line.'
            ) from None

    @contextmanager
    def _open_bytes(self) -> Iterator[Any]:
        try:
            with (gzip.open if self._gzipped else open)(self.path, "rb") as stream:
                yield stream
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise ValueError(f"{self.path} is a damaged or incomplete gzip file.") from None

    @contextmanager
    def _open_text(self) -> Iterator[IO[str]]:
        with self._open_bytes() as raw:
            try:
                stream = io.TextIOWrapper(raw, self._encoding)
            except LookupError:
                raise ValueError(
                    f"{option('encoding')} {self._encoding!r} is not a text encoding."
                ) from None
            try:
                if stream.read(1) != "\ufeff":
                    stream.seek(0)
                yield stream
            except UnicodeError:
                raise ValueError(
                    f"{self.path} is not {self._encoding} text throughout. Save it as UTF-8, or "
                    f"name the encoding that it was written in with {option('encoding')}."
                ) from None

    def _lines(self, stream: IO[str]) -> Iterator[str]:
        while line := stream.readline(_LONGEST_LINE + 1):
            if len(line) > _LONGEST_LINE:
                raise ValueError(
                    f"{self.path} has a line of more than {_LONGEST_LINE:,} characters. If it is "
                    "a table, save it as Parquet."
                )
            yield line

    def _find_encoding(self) -> str:
        with self._open_bytes() as stream:
            sample = stream.read(_SAMPLE_BYTES)
        encoding = detect_encoding(sample, is_whole=len(sample) < _SAMPLE_BYTES)
        if encoding != "UTF-8":
            self.notes.append(f"Read the text as {encoding} ({option('encoding')} overrides).")
        return encoding


def _count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n"))) + 1


def _up_to_a_filled_line(lines: Iterator[str]) -> str:
    text = io.StringIO()
    for line in lines:
        text.write(line)
        if line != "\n":
            break
    return text.getvalue()


def _sniff_delimiter(lines: list[str]) -> str:
    """The delimiter, sniffed from the lines that can show one."""
    lines = [line for line in re.sub(r'"[^"]*"', "x", "".join(lines)).split("\n") if line.strip()]
    split = [line for line in lines if any(mark in line for mark in _DELIMITERS)]
    if not split:
        return " " if lines and len(re.findall(r"(?<!\S)-?\d*\.\d+(?!\S)", lines[-1])) > 1 else ","
    if split[0] != lines[0] and all(re.fullmatch(r"[^\w;|\t]*\d[\d., %]*", s) for s in split):
        return ";"  # One column of numbers, whose commas are decimal marks.
    n_sniffed = 2 + _SAMPLE_BYTES // max(map(len, split))  # The sniffer is slow.
    sample = "\n".join(split[:n_sniffed]).replace("'", "")  # It takes apostrophes for quotes.
    sniffer = csv.Sniffer()
    sniffer.preferred = _DELIMITERS  # On a tie with a semicolon, the comma is a decimal mark.
    try:
        return sniffer.sniff(sample, "".join(_DELIMITERS)).delimiter
    except csv.Error:  # The lines are ragged, which reading them will report.
        return max(_DELIMITERS, key=lambda mark: sum(mark in line for line in split))
