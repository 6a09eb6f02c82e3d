"""One column of a raw table: how it is read, and how it is encoded."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from eigenfit._cells.lists import Lists, to_lists
from eigenfit._cells.names import MAYBE_MISSING
from eigenfit._cells.parsing import FIRST_YEAR
from eigenfit._cells.reading import Reading
from eigenfit._cells.survey import first_year_around
from eigenfit._columns.codings import CategoryCoding, DateCoding, NumberCoding
from eigenfit._columns.frames import Values
from eigenfit._columns.lists import SummaryCoding, VectorCoding, fit_lists
from eigenfit._columns.text import TextCoding, Texts
from eigenfit._columns.values import Categories, read_categories, read_floats, truth_values
from eigenfit._common import Array
from eigenfit._state import Sizes, Stored, require
from eigenfit._text import counted

Cells: TypeAlias = Array | Categories | Texts | Lists
Coding: TypeAlias = (
    NumberCoding | DateCoding | CategoryCoding | TextCoding | VectorCoding | SummaryCoding
)
#: For each kind of column.
CODINGS: dict[str, Any] = {
    "number": NumberCoding,
    "boolean": NumberCoding,
    "duration": NumberCoding,
    "date": DateCoding,
    "category": CategoryCoding,
    "text": TextCoding,
    "list": VectorCoding | SummaryCoding,
    "dropped": type(None),
}


@dataclass
class EncodedColumn(Stored):
    """How one column of the raw table is read and encoded.

    Attributes
    ----------
    name : str
        "x0", "x1", ... for an array.
    kind : {"number", "boolean", "date", "duration", "category", "text", "list", "dropped"}
    description : str
        A few words for the user; for a dropped column, the reason.
    start, stop : int
        Its encoded columns are ``start:stop``.
    least_percentage : float
        For a column in %, the largest power of two that no cell but a zero was below in size.
    """

    name: str
    kind: str
    description: str = ""
    start: int = 0
    stop: int = 0
    coding: Coding | None = None
    convention: str | None = None  # As in `Reading`, like the fields below.
    zone: str | None = None
    unit: str = ""
    first_year: int = FIRST_YEAR
    least_percentage: float = 0.0

    def _check_state(self, sizes: Sizes) -> None:
        name = f"the coding of {self.name!r}"
        require(isinstance(self.coding, CODINGS.get(self.kind, ())), name)
        require(self.stop - self.start == (self.coding.width if self.coding else 0), name)

    @property
    def stops_export(self) -> bool:
        """Whether it is used, and of a kind that an ONNX graph cannot take."""
        return self.coding is not None and self.kind in ("text", "list")

    @property
    def use(self) -> str:
        """How it is used, or why it is not."""
        if self.coding is None:
            return f"dropped: {self.description}"
        return self.description + "; stops an export to ONNX" * self.stops_export

    @property
    def reading(self) -> Reading:
        """What training settled about its cells."""
        coding = self.coding.trend if isinstance(self.coding, DateCoding) else self.coding
        if isinstance(coding, VectorCoding):
            return Reading(self.kind, length=len(coding.mean))
        grid = coding.grid if isinstance(coding, NumberCoding) else np.empty(0)
        span = (float(grid[0]), float(grid[-1])) if len(grid) else None
        return Reading(self.kind, self.convention, self.zone, self.unit, self.first_year, span)

    @property
    def never_missing(self) -> bool:
        """Whether it is used, and had no gap in training."""
        coding: Any = self.coding
        if isinstance(coding, CategoryCoding):
            return "" not in coding.levels
        return coding is not None and not getattr(coding, "trend", coding).has_missing

    def grid(self) -> tuple[Array | list[str], Array]:
        """Typical raw values, and their encodings of shape (n_values, stop - start).

        The values are ascending floats (seconds for a duration), datetime64 for a date, the labels
        of the commonest levels, or texts of one common word. Lists have none. Writing an encoding
        into ``Z[:, start:stop]`` sets the column to that value in every row of Z.
        """
        coding = self.coding
        if coding is None or isinstance(coding, VectorCoding | SummaryCoding):
            return [], np.empty((0, 0))
        shown: Array | list[str]
        values: Any
        if isinstance(coding, TextCoding):
            shown = coding.common_words
            values = Texts(np.arange(len(shown)), shown)
        elif isinstance(coding, CategoryCoding):
            shown, values = list(coding.labels), np.arange(len(coding.labels))
        elif isinstance(coding, DateCoding):
            shown, values = coding.trend.grid.astype("M8[s]"), coding.trend.grid
        elif self.kind == "boolean":
            shown, values = ["false", "true"], np.array([0.0, 1.0])
        else:
            shown = values = coding.grid
        encoded = np.zeros((len(shown), coding.width))
        coding.encode(values, encoded)
        return shown, encoded

    def read(self, values: Values, from_file: bool = False) -> Any:
        """Raw values as the `Cells` of this kind. A file's numbers have had their unit removed."""
        if self.kind in ("category", "boolean"):
            return read_categories(values)
        if self.kind == "text":
            return Texts(*read_categories(values)[:2])
        if self.kind == "list":
            return to_lists(values, self.reading.length)
        is_read = from_file and isinstance(values, np.ndarray)
        reading = replace(self.reading, unit="") if is_read else self.reading
        return read_floats(values, reading, self.name)

    def encode(self, cells: Any, out: Array) -> None:
        """Fill `out`, zeros of shape (n, stop - start)."""
        coding = self.coding
        if isinstance(cells, Categories):
            cells = (
                coding.ranks(cells) if isinstance(coding, CategoryCoding) else truth_values(cells)
            )
        if coding:
            coding.encode(cells, out)

    def find_unseen(self, cells: Any) -> Array:
        """Which rows hold a level that training did not have, or a text of only such words."""
        if isinstance(self.coding, TextCoding):
            return self.coding.find_unknown(cells)
        if isinstance(self.coding, CategoryCoding):
            return cells.filled & (self.coding.ranks(cells) < 0)
        is_word = np.array([key != "" and key not in MAYBE_MISSING for key in cells.keys])
        return is_word[cells.codes] & np.isnan(truth_values(cells))

    def find_unprecedented(self, cells: Any) -> Array:
        """Which rows hold a gap or a new level that training gave no reason to expect."""
        if isinstance(cells, Categories | Texts):
            missing = ~cells.filled
        else:
            missing = cells.lengths < 0 if isinstance(cells, Lists) else np.isnan(cells)
        is_unprecedented = missing & self.never_missing
        if isinstance(cells, Categories) and not getattr(self.coding, "lone_share", 0):
            is_unprecedented |= self.find_unseen(cells)
        return is_unprecedented

    def fit(self, cells: Array | Categories | Lists, weights: Array, cap: int | None) -> None:
        """Set the coding and the description. A column that never varies gets no coding."""
        coding: Coding
        if isinstance(cells, Categories):
            coding = CategoryCoding.fit(cells, weights, cap)
            description = f"{'ordered ' * cells.ordered}category with {coding.n_levels:,} levels"
            if (n_kept := len(coding.levels) + len(coding.variants)) < coding.n_levels:
                description += f", of which the {n_kept:,} commonest are told apart"
            varies, n_missing = coding.n_levels > 1, len(weights) * (not cells.filled.any())
        elif isinstance(cells, Lists):
            coding, description = fit_lists(cells, weights)
            varies, n_missing = coding.width > 0, int((cells.lengths < 0).sum())
            description += _share_missing(n_missing, len(weights))
        else:
            description = "true or false" if self.kind == "boolean" else self.kind
            description += f" in {self.unit}" * bool(self.unit)
            n_missing = int(np.isnan(cells).sum())
            if self.kind == "date":
                coding = DateCoding.fit(cells, weights)
                description += f" ({', '.join(['trend', *coding.cycles])})"
                if n_missing < len(cells):
                    ends = np.array([np.nanmin(cells), np.nanmax(cells)]).astype("M8[s]")
                    years = ends.astype("M8[Y]").astype(int) + 1970
                    self.first_year = first_year_around(*years.tolist())
            else:
                coding = NumberCoding.fit(cells, weights)
                if self.unit == "%" and len(sizes := 100 * np.abs(cells[np.abs(cells) > 0])):
                    # The margin allows for the rounding of 1% to 0.01 and back.
                    self.least_percentage = float(2 ** np.floor(np.log2(sizes.min()) - 1e-9))
            varies = coding.width > 0
            description += _share_missing(n_missing, len(weights))
        if varies:
            self.coding, self.description = coding, description
        else:
            self.description = "empty" if n_missing else "the same in every row"

    def fit_text(self, cells: Texts, weights: Array, most: int, groups: Array | None) -> None:
        """As `fit`, with up to `most` terms."""
        self.coding = coding = TextCoding.fit(cells, weights, most, groups)
        n_missing = int((~cells.filled).sum())
        if coding is None:
            is_empty = n_missing == len(weights)
            self.description = "empty" if is_empty else "text whose words reveal no pattern"
            return
        terms = counted(len(coding.terms), "term")
        self.description = f"free text ({terms}){_share_missing(n_missing, len(weights))}"


def export_notes(columns: list[EncodedColumn]) -> list[str]:
    """What to say before a long fit, whose model could not be exported."""
    return [
        f"The {column.kind} column {column.name!r} will stop an export to ONNX. If you need one, "
        "leave the column out."
        for column in columns
        if column.stops_export
    ]


def _share_missing(n_missing: int, n_rows: int) -> str:
    return f", {max(n_missing / n_rows, 0.001):.1%} missing" if n_missing else ""
