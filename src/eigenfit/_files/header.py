"""Finding the row of names among a file's first rows."""

import re

import numpy as np

from eigenfit._files.source import FileSource, ReadOptions
from eigenfit._options import option
from eigenfit._text import shown

_VALUE = re.compile(r"\W{0,2}\d[\d\W]*")
_FRACTION = re.compile(r"-?\d*[.,]\d+(e[-+]?\d+)?", re.IGNORECASE)
_WHOLE = re.compile(r"-?\d{1,18}")


def find_header(
    source: FileSource, rows: list[tuple[int, list[str]]], options: ReadOptions
) -> tuple[list[str], int]:
    """The names, and how many of the first rows, given as (line, cells), precede the data."""
    filled = {
        i: [c.strip() for c in row] for i, (_, row) in enumerate(rows) if "".join(row).strip()
    }
    if not filled:
        below = f" below {source.row_word} {options.skip_rows}" if options.skip_rows else ""
        raise ValueError(f"{source.path} is empty{below}.")
    source.check_width(max(map(len, filled.values())))
    first = min(filled)
    if options.no_header:
        width = len(filled[first])
        if all(len(row) == width and not row[-1] for row in filled.values()):
            return [*map(str, range(1, width)), ""], first  # Every line ends in a delimiter.
        return [str(j + 1) for j in range(width)], first
    if options.skip_rows is not None:
        return rows[first][1], first + 1

    # The first cell always counts as filled, since the name of an index is often blank.
    counts = {i: 1 + sum(map(bool, row[1:])) for i, row in filled.items()}
    # The second widest row, so that one ragged line does not set the width.
    width = sorted(counts.values())[-2 if len(counts) > 2 else -1]
    header = next(i for i, count in counts.items() if 2 * count > width)
    # Comments, group names or "key, value" lines may stand above a complete row of names.
    complete = [i for i, n in counts.items() if n >= width and filled[i][0][:2] != "# "]
    if complete and _could_be_names(filled[complete[0]], [filled[i] for i in complete[1:]]):
        header = complete[0]

    line, cells = rows[header][0], filled[header]
    if datum := _find_datum(cells, [row for i, row in filled.items() if i > header]):
        raise ValueError(
            f"{source.path}, {source.row_word} {line}: {shown(datum)} looks like data, not a "
            f"column name. Add a header or pass {option('no_header')}. If this is the header, "
            f"pass {option('skip_rows', line - 1)}."
        )
    if header != first:
        source.notes.append(
            f"Took {source.row_word} {line} as the header and skipped the text above it "
            f"({option('skip_rows')} overrides)."
        )
    numbers = [cell for cell in cells if _WHOLE.fullmatch(cell)]
    if len(numbers) == len(cells) or not _could_number_columns(numbers):
        source.notes.append(
            f"Took {source.row_word} {line} as the header, though {shown(numbers[0])} is a number "
            f"({option('no_header')} overrides)."
        )
    return rows[header][1], header + 1


def _could_be_names(row: list[str], below: list[list[str]]) -> bool:
    """Unlike data, names are not numbers and do not come again in their column."""
    repeats = any(a == b != "" for other in below for a, b in zip(row, other, strict=False))
    return not repeats and not any(map(_VALUE.fullmatch, row))


def _find_datum(cells: list[str], below: list[list[str]]) -> str | None:
    """A cell that shows the row to be data, if about half of its cells are like data."""
    fractions = [cell for cell in cells if _FRACTION.fullmatch(cell)]
    if fractions and 2 * sum(bool(_VALUE.fullmatch(cell)) for cell in cells) >= len(cells):
        return fractions[0]
    numbers = [cell for cell in cells if _WHOLE.fullmatch(cell)]
    data = fractions + ([] if _could_number_columns(numbers) else numbers)
    below = [row for row in below if row != cells]  # Joined files repeat their header.
    for j, cell in enumerate(cells):
        column = {row[j] for row in below if j < len(row)} - {""}
        # In a survey's export, a ticked box holds its column's name and nothing else.
        if cell in column and len(column) > 1 and not _WHOLE.fullmatch(cell):
            data.append(cell)
    return data[0] if 2 * len(data) > len(cells) else None


def _could_number_columns(cells: list[str]) -> bool:
    """Whether whole numbers run as in a header: 0, 1, 2, or years, or wavelengths."""
    numbers = np.array(cells, dtype=np.int64)
    steps = np.diff(numbers)
    if not ((steps > 0).all() or (steps < 0).all()):
        return False
    counting = set(steps) <= {1} and set(numbers[:1]) <= {0, 1}
    regular = len(numbers) >= 5 or (len(numbers) > 2 and len(set(steps)) == 1)
    return counting or regular or bool(((numbers >= 1700) & (numbers <= 2100)).all())
