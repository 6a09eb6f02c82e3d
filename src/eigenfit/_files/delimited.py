"""Delimited text. Python's csv module splits it: unlike pyarrow's, it takes rows of any length."""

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
from numpy.typing import ArrayLike

from eigenfit._cells.parsing import to_numpy
from eigenfit._files.encoding import detect_encoding
from eigenfit._files.header import find_header
from eigenfit._files.source import HEAD_ROWS, Batch, ReadOptions, Source
from eigenfit._text import counted, shown

#: Characters read at a time.
BLOCK_SIZE = 1 << 22
_LONGEST_LINE = _SAMPLE_BYTES = 1 << 22

_DELIMITERS = ["\t", ";", "|", ","]
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
#: Joins a row's cells on their way into Arrow. No cell holds it: line ends are all read as "\n".
_JOINT = "\r"


class DelimitedSource(Source):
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
            raise ValueError(self._not_text("utf-16-le"))
        if re.match(r'\s*(\[\s*)?\{\s*"|<(\?xml|!doctype|html)', "".join(lines[:3]).lower()):
            raise ValueError(
                f"{path} is JSON, XML or HTML. Save the table as CSV, Parquet or xlsx."
            )
        declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*\n', lines[0], re.IGNORECASE) if lines else None
        if declared:
            lines, skipped = lines[1:], skipped + 1
        delimiter = options.delimiter or (declared[1] if declared else _sniff(lines))
        self.delimiter = _DELIMITER_NAMES.get(delimiter, delimiter)
        if len(self.delimiter) != 1 or self.delimiter in '"\r\n':
            raise ValueError(f"--delimiter must be one character or 'tab'; got {delimiter!r}.")

        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_LINE))
        with self._open_text() as stream:
            below = islice(self._lines(stream), skipped, None)
            records = list(islice(self._records(below, skipped, trim=True), HEAD_ROWS))
        self.header, n_above = find_header(self, [(line, row) for line, _, row in records], options)
        self._header_end = records[n_above - 1][1] if n_above else skipped
        self.schema = [pa.field(str(j), pa.string()) for j in range(len(self.header))]

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        rows: list[str | None] = []
        lines: list[int] = []
        with self._open_text() as stream:
            rest = self._lines(stream)
            last = sum(1 for _ in islice(rest, self._header_end))
            while block := stream.read(BLOCK_SIZE):
                block += next(rest, "")
                # Leading spaces stay, unless they align columns or may hide an opening quote.
                trim = '"' in block and (' "' in block or block.count('"') % 2 == 1)
                trim |= self.delimiter == " "
                if not trim and len(self.header) > 1 and not self._needs_parsing(block):
                    block = block.removesuffix("\n").replace('"', "")
                    plain = pc.split_pattern([block.replace(self.delimiter, _JOINT)], "\n").values
                    yield self._batch(plain, last + 1 + np.arange(len(plain)), positions)
                    last += len(plain)
                    continue
                end = last + block.count("\n", 0, -1) + 1
                # A quoted cell may run past the block, and on into the rest.
                records = self._records(chain(io.StringIO(block), rest), last, trim)
                for first, last, cells in records:
                    rows.append(_JOINT.join(cells) if cells else None)
                    lines.append(first)
                    if last >= end:
                        break
                # In a file of one column, a blank line is a missing value once a row follows it.
                n = len(rows)
                while n and rows[n - 1] is None and len(self.header) == 1:
                    n -= 1
                yield self._batch(rows[:n], lines[:n], positions)
                del rows[:n], lines[:n]
        yield self._batch([], [], positions)._replace(n_empty=len(rows))

    def _needs_parsing(self, block: str) -> bool:
        """Whether any quotes do more than enclose a plain cell. Mere splitting is faster."""
        ends = rf"\x{{{ord(self.delimiter):x}}}\n"
        cell = f'(?:[^"{ends}]*|"[^"{ends}]*")'
        plain = f"^{cell}(?:[{ends}]{cell})*$"
        return '"' in block and not pc.match_substring_regex(block, plain).as_py()

    def _batch(
        self, rows: list[str | None] | pa.Array, lines: ArrayLike, positions: Sequence[int]
    ) -> Batch:
        """The chosen columns of the rows that are not blank, whose lengths are checked."""
        width, text = len(self.header), pa.array(rows, pa.string()).fill_null("")
        filled = to_numpy(pc.not_equal(pc.utf8_trim_whitespace(text), "")) | (width == 1)
        text, starts = text if filled.all() else text.filter(filled), np.array(lines, int)[filled]
        split = pc.split_pattern(text, _JOINT)
        offsets = to_numpy(split.offsets)
        lengths = np.diff(offsets)
        for i in np.flatnonzero(lengths != width):
            row = split[i].as_py()
            if "".join(row[width:] + self.header[len(row) :]).strip():  # Not just extra delimiters.
                raise ValueError(
                    f"{self.path}, line {starts[i]}: {counted(len(row), 'cell')} starting with "
                    f"{shown(row[0])}, but the header has {width}. Correct or remove the line, or "
                    f"pass --delimiter (now {self.delimiter!r}) or --skip-rows."
                )
        present = to_numpy(pc.binary_length(split.values)) > 0
        columns = []
        for j in positions:
            cells = offsets[:-1] + j
            missing = (j >= lengths) | ~present.take(cells, mode="clip")
            columns.append(
                split.values.take(pa.array(cells, mask=missing) if missing.any() else cells)
            )
        return Batch(columns, starts, len(rows) - len(starts))

    def _records(
        self, lines: Iterable[str], line: int, trim: bool
    ) -> Iterator[tuple[int, int, list[str]]]:
        """Each record's first line, last line and cells; `line` lines come before these."""
        read = partial(csv.reader, delimiter=self.delimiter, skipinitialspace=trim)
        lines, copies = tee(lines)
        reader, before = read(lines), line
        try:
            for cells, text in zip(reader, copies, strict=True):
                last = before + reader.line_num
                if last > line + 1:  # A stray quote would swallow the rows that follow it.
                    list(read([text, *islice(copies, last - line - 1)], strict=True))
                yield line + 1, last, cells
                line = last
        except csv.Error:
            raise ValueError(
                f'{self.path}, line {line + 1}: a quote (") is never closed. Correct the line.'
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
                raise ValueError(f"--encoding {self._encoding!r} is not a text encoding.") from None
            try:
                if stream.read(1) != "\ufeff":
                    stream.seek(0)
                yield stream
            except UnicodeError as error:
                # Windows-1252 lacks five bytes, and Latin-1 none.
                lacking = re.search(b"[\x81\x8d\x8f\x90\x9d]", getattr(error, "object", b""))
                likely = "latin-1" if lacking else "windows-1252"
                raise ValueError(
                    f"{self.path} is not {self._encoding} text throughout. Pass --encoding, such "
                    f"as --encoding {likely}, or save it as UTF-8."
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
            self.notes.append(f"Read the text as {encoding} (--encoding overrides).")
        return encoding

    def _not_text(self, likely: str) -> str:
        return (
            f"{self.path} is not Parquet, xlsx, or text in UTF-8, Windows-1252 or UTF-16 with a "
            f"byte-order mark. If it is text, pass --encoding, such as --encoding {likely}."
        )


def _sniff(lines: list[str]) -> str:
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
