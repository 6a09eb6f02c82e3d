"""A table with a target, as the X, y, weights and groups of a fit."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from eigenfit._cells.names import match_labels
from eigenfit._cells.reading import Readings
from eigenfit._cli.files import find_all, scan
from eigenfit._cli.terminal import note, progress
from eigenfit._common import is_dask
from eigenfit._files import TableFile
from eigenfit._input.batch import Provenance
from eigenfit._options import option
from eigenfit._text import counted, shown

#: Whole numbers with up to this many values are taken for classes.
_MOST_NUMBERED_CLASSES = 10
_MOST_CLASSES = 1000
#: A table of more cells is streamed.
MOST_CELLS = 2**23


class Examples:
    """The rows that have a target. Iterating gives the batches of ``fit_batches``.

    Parameters
    ----------
    file : TableFile
    target, task, drop, text, positive, weight, exposure, y_std, group, time
        As the options of the same names.
    numeric_option : str, optional
        One that was given and takes a numeric target.
    read_features : bool
        False where others will read the features.

    Attributes
    ----------
    roles : dict
        The file's column for each of "target", "weight", "exposure", "y_std", "group" and "time"
        that was given.
    weight : str or None
        The column of the weights or the exposures.
    features, dropped : list of str
    task : {"regression", "classification"}
    labels : ndarray
        For classification, the distinct values of the target.
    counters : list of str
        The features that number the rows.
    n_used : int
    skipped : dict
        The number of rows for each reason.
    """

    def __init__(
        self,
        file: TableFile,
        target: str,
        task: str | None = None,
        drop: Sequence[str] = (),
        text: Sequence[str] = (),
        positive: str | None = None,
        read_features: bool = True,
        numeric_option: str | None = None,
        **others: str | None,
    ) -> None:
        self.file = file
        given = {"target": target, **others}
        self.roles = {role: file.find(name) for role, name in given.items() if name is not None}
        self.target, self.dropped = self.roles["target"], find_all(file, drop)
        self.weight = self.roles.get("weight", self.roles.get("exposure"))
        self._check_roles()
        not_features = {name for role, name in self.roles.items() if role != "time"} | set(
            self.dropped
        )
        features = [name for name in file.columns if name not in not_features]
        texts = find_all(file, text)
        if taken := set(texts) & {*not_features, *self.roles.values(), *file.options.categorical}:
            raise ValueError(f"--text and another option both name {min(taken)!r}. Give only one.")

        kinds = {"weight": "number", "exposure": "number", "y_std": "number", "group": "group"}
        kinds |= {"target": "number"} if task == "regression" else {}
        known = {name: kinds[role] for role, name in self.roles.items() if role in kinds}
        known |= dict.fromkeys(texts, "text")
        self.table = scan(file, [*(features if read_features else []), *self.roles.values()], known)
        self.table.readings.texts = tuple(texts)
        self.features = [name for name in features if name in self.table.kinds or not read_features]
        if not self.features:
            raise ValueError(
                f"{file.path} has no column to predict {self.target!r} from, once the others are "
                "set aside."
            )
        self._check_kinds()

        # A stream cannot carry known errors.
        small = self.table.n_cells <= MOST_CELLS or "y_std" in self.roles
        self._whole = self.table.read() if small and read_features else None
        with progress("Counting the rows"):
            self._count()
        if words := self.table.missing_words(self.target):
            note(
                f"Read {shown(words[0])} in {self.target!r} as no target (--categorical "
                f"{self.target!r} makes it a class)."
            )
        self.task = task or self._infer_task(numeric_option)
        if self.task == "classification":
            self._check_classes()
        self._positive = None if positive is None else self._find_class(positive)

    @property
    def streamed(self) -> bool:
        return self._whole is None

    @property
    def label_texts(self) -> list[str]:
        """The classes, in the order that a model gives them."""
        return (
            [str(int(label)) for label in self.labels]
            if self._numbered
            else sorted(map(str, self.labels))
        )

    @property
    def positive_position(self) -> int:
        """That of the class that was named as the positive one, or else of the second."""
        return 1 if self._positive is None else self.label_texts.index(str(self._positive))

    def __iter__(self) -> Iterator[tuple[pd.DataFrame, pd.Series, dict[str, Any]]]:
        return (self.split(self._usable(frame)) for frame in self.table)

    def whole(self) -> tuple[pd.DataFrame, pd.Series, dict[str, Any]]:
        """X, y and the other arguments of ``fit``, in the order of time if that was given."""
        frame = self._usable(self.table.read() if self._whole is None else self._whole)
        if "time" in self.roles:
            frame = frame.sort_values(self.roles["time"], kind="stable")
        return self.split(frame)

    def split(self, frame: Any) -> tuple[Any, Any, dict[str, Any]]:
        """A pandas or Dask frame as X, y and the other arguments of ``fit``."""
        y = frame[self.target]
        if self.task == "classification":
            y = y.astype(np.int64 if self._numbered else str)
        if "exposure" in self.roles:
            y = y / frame[self.weight]
        columns = {"sample_weight": self.weight, "groups": self.roles.get("group")}
        columns["y_std"] = self.roles.get("y_std")
        extras = {argument: frame[name] for argument, name in columns.items() if name}
        X, mark = (
            frame[self.features],
            partial(_with_provenance, self._provenance(), self.table.readings),
        )
        return X.map_partitions(mark) if is_dask(X) else mark(X), y, extras

    def _provenance(self) -> Provenance:
        count = self.skipped["no_target"]
        skipped = f"The fit skipped {counted(count, 'row')} without a value of {self.target!r}."
        notes = (skipped,) if count else ()
        target, units = self.target, self.table.units
        if exposure := self.roles.get("exposure"):
            target = rate_name(target, exposure)
            units = units | {target: units.get(self.target, "")}
        return Provenance(target, self.weight or "", units, notes, self._positive)

    def _usable(self, frame: pd.DataFrame) -> pd.DataFrame:
        usable = frame[self.target].notna()
        if self.weight:
            usable &= frame[self.weight] != 0
        return frame if usable.all() else frame[usable]

    def _check_roles(self) -> None:
        if self.target in self.dropped:
            raise ValueError(f"{self.target!r} is the target, so it cannot be dropped.")
        if {"group", "time"} <= set(self.roles):
            raise ValueError("--group and --time are two ways to hold rows out. Give only one.")
        if "exposure" in self.roles and (others := {"weight", "y_std"} & set(self.roles)):
            raise ValueError(
                f"--exposure weighs the rows, as {option(min(others))} does. Give only one."
            )
        if len(set(self.roles.values())) < len(self.roles):
            options = " and ".join(f"{option(role)} {name!r}" for role, name in self.roles.items())
            raise ValueError(f"{options} must be different columns.")

    def _check_kinds(self) -> None:
        for role, name in self.roles.items():
            if name not in self.table.kinds:
                raise ValueError(f"{self.file.path}: the column {name!r} is empty.")
            if self.table.kinds[name] == "list":
                raise ValueError(
                    f"{option(role)} needs one value in a row, but {name!r} has lists."
                )
        if not self.table.n_rows:
            raise ValueError(f"{self.file.path} has a header but no rows.")
        if (kind := self.table.kinds[self.target]) in ("date", "duration"):
            raise ValueError(
                f"The target {self.target!r} holds {kind}s. Convert it to a number, such as days, "
                f"or pass --categorical {self.target!r} to predict it as a class."
            )
        if self.table.kinds.get(self.roles.get("time", "")) == "category":
            raise ValueError(f"--time needs dates or numbers, but {self.roles['time']!r} has text.")

    def _count(self) -> None:
        """Count the rows, collect the target's first values, and check the other roles' cells."""
        self.n_used = n_missing = 0
        self.in_time_order, latest = True, None
        values: set[Any] = set()
        self.counters = [n for n in self.features if self.table.kinds.get(n) == "number"]
        for frame in self.table if self._whole is None else [self._whole]:
            self.counters = [name for name in self.counters if _is_consecutive(frame[name])]
            n_missing += int(frame[self.target].isna().sum())
            frame = self._usable(frame)
            self.n_used += len(frame)
            if len(values) <= _MOST_CLASSES:
                values.update(frame[self.target].unique().tolist())
            for role, name in self.roles.items():
                require_cells(self.file, frame[name], role)
            if "time" in self.roles and len(frame):
                times = frame[self.roles["time"]]
                follows = latest is None or latest <= times.iloc[0]
                self.in_time_order &= follows and times.is_monotonic_increasing
                latest = times.iloc[-1]
        self.skipped = {
            "empty": self.table.n_empty_rows,
            "no_target": n_missing,
            "zero_weight": self.table.n_rows - n_missing - self.n_used,
        }
        if not self.n_used:
            weight = " and a weight above zero" * bool(self.skipped["zero_weight"])
            raise ValueError(f"No row of {self.file.path} has a value of {self.target!r}{weight}.")
        self.labels = np.array(sorted(values), dtype=object)
        self._is_text = self.table.kinds[self.target] == "category"
        self._numbered = not self._is_text and all(v % 1 == 0 and abs(v) < 2**53 for v in values)

    def _infer_task(self, numeric_option: str | None) -> str:
        if numeric_option and self._is_text:
            raise ValueError(
                f"{numeric_option} is for numbers, and {self.target!r} holds labels such as "
                f"{shown(str(self.labels[0]))}. Leave it out, or correct the cells."
            )
        if numeric_option:
            return "regression"
        count = len(self.labels)
        # In a small table, a few whole numbers that seldom repeat are measurements.
        repeats = count == 2 or 5 * count <= self.n_used
        if self._is_text:
            task, why = "classification", "holds labels"
        elif self._numbered and 1 < count <= _MOST_NUMBERED_CLASSES and repeats:
            task, why = "classification", f"holds only {count} whole numbers"
        else:
            task, why = "regression", "holds numbers"
        note(f"This is a {task}, since {self.target!r} {why} (--task overrides).")
        return task

    def _check_classes(self) -> None:
        count = len(self.labels)
        if count == 1:
            raise ValueError(
                f"The target {self.target!r} is {self.labels[0]!r} in every row. There must be at "
                "least two classes."
            )
        if count > min(_MOST_CLASSES, max(20, self.n_used // 2)):
            many = f"more than {_MOST_CLASSES:,}" if count > _MOST_CLASSES else str(count)
            raise ValueError(
                f"The target {self.target!r} has {many} different values in "
                f"{counted(self.n_used, 'row')}, too many for classes. Merge rare ones, or pass "
                "--task regression if they are numbers."
            )

    def _find_class(self, name: str) -> int | str:
        """Its label, as `split` gives it."""
        if self.task != "classification":
            raise ValueError(
                f"--positive names a class, and {self.target!r} is taken for numbers. Leave it "
                "out, or add --task classification."
            )
        labels = [int(label) if self._numbered else str(label) for label in self.labels]
        if (position := match_labels([name], labels)[0]) < 0:
            some = ", ".join(shown(str(label)) for label in labels[:5])
            raise ValueError(
                f"--positive {shown(name)} is no class of {self.target!r}. Name one such as {some}."
            )
        return labels[position]


def rate_name(target: str, exposure: str) -> str:
    """What a model calls a target that ``--exposure`` has divided. `evaluate` reads it back."""
    return f"{target} per {exposure}"


def _with_provenance(provenance: Provenance, readings: Readings, X: pd.DataFrame) -> pd.DataFrame:
    X = X.copy(deep=False)
    X.attrs["eigenfit"], X.attrs[Readings.KEY] = provenance, readings
    return X


def _is_consecutive(cells: pd.Series) -> bool:
    """Whether these are whole numbers without a gap or a repeat, and not years."""
    low, high = cells.min(), cells.max()
    spans = high - low == len(cells) - 1 and not 1800 <= low < high <= 2100
    return bool(spans and cells.is_unique and (cells % 1 == 0).all())


def require_cells(file: TableFile, cells: pd.Series, role: str) -> None:
    """Refuse the first cell that cannot play this role."""
    faults = {"missing": cells.isna()}
    if role in ("weight", "exposure", "y_std"):
        faults["negative"] = cells < 0
    if role == "target" and cells.dtype == np.float64:
        faults["too large to be squared"] = cells.abs() > 1e150
    for fault, bad in faults.items():
        if bad.any():
            where = file.source.where(str(cells.name), bad.idxmax())
            role = "known error" if role == "y_std" else role
            raise ValueError(f"{where}: the {role} is {fault}. Correct the cell or remove the row.")
