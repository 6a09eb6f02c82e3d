"""Some rows as the user gave them, and what is known of where they came from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from eigenfit._common import Array


@dataclass(frozen=True)
class Provenance:
    """What a fit keeps of its table for later reports and checks.

    The command leaves one in ``X.attrs["eigenfit"]``, since the frames that it makes of a file hold
    bare numbers.
    """

    target: str | list[str] | None = None
    weight: str = ""
    units: dict[str, str] = field(default_factory=dict)  # by column, the target included
    notes: tuple[str, ...] = ()
    positive: Any = None  # the label of the class of interest

    @staticmethod
    def of(X: Any, y: Any) -> "Provenance":
        if isinstance(given := getattr(X, "attrs", {}).get("eigenfit"), Provenance):
            return given
        if names := [str(name) for name in getattr(y, "columns", [])]:
            return Provenance(names if len(names) > 1 else names[0])
        name = getattr(y, "name", None)
        return Provenance(name if isinstance(name, str) and name else None)

    def __deepcopy__(self, memo: dict) -> "Provenance":
        return self  # pandas copies `attrs` for every column that is taken out


@dataclass(frozen=True)
class Batch:
    """X, y, weights, groups and known errors. Once checked, all but a raw table X are arrays."""

    X: Any
    y: Any
    w: Any = None
    groups: Any = None
    provenance: Provenance = field(default_factory=Provenance)
    y_std: Any = None  # once checked, of shape (n, k)
    gaps: Any = None  # a mask (n, k) of the targets that are missing, and hold a stand-in

    def __len__(self) -> int:
        return len(self.w)

    def __getitem__(self, rows: Array) -> "Batch":
        X = getattr(self.X, "iloc", self.X)[rows]
        groups = None if self.groups is None else self.groups[rows]
        y_std = None if self.y_std is None else self.y_std[rows]
        gaps = None if self.gaps is None else self.gaps[rows]
        return Batch(X, self.y[rows], self.w[rows], groups, self.provenance, y_std, gaps)

    @staticmethod
    def join(parts: list["Batch"]) -> "Batch":
        X, y, w, groups = zip(*[(p.X, p.y, p.w, p.groups) for p in parts], strict=True)
        if isinstance(X[0], np.ndarray):
            table = np.concatenate(X)
        elif sparse.issparse(X[0]):
            table = sparse.vstack(X, "csr")
        else:
            from eigenfit._columns import concat_rows  # loads pandas

            table = concat_rows(list(X))
        labels = None if groups[0] is None else np.concatenate(groups)
        return Batch(table, np.concatenate(y), np.concatenate(w), labels, parts[0].provenance)
