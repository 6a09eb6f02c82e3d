"""y as least-squares targets, and what a first pass learns about it."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from eigenfit._common import Array
from eigenfit._data.rows import Summary

# Among fewer rows than this, one may stand out by chance.
_FEWEST_ROWS = 50
_MOST_OUTLYING_VALUES = 3


@dataclass(frozen=True)
class Targets:
    """How checked y becomes what is fitted."""

    n_targets: int
    is_single: bool  # one target given as a vector, or two classes
    classes: Array | None = None
    class_weights: Array | None = None
    units: Array | float = 1.0  # Numeric targets are divided by these.
    extremes: Array | None = None  # (2, k): the lowest and the highest of each numeric target

    def encode(self, y: Array, w: Array) -> tuple[Array, Array, Array]:
        """Returns y for a splitter, the targets (n, k), and the weights times the class weights."""
        if self.classes is None or self.class_weights is None:
            Y = y.reshape(len(y), -1)
            return y, Y / self.units if np.ndim(self.units) else Y, w
        codes = np.minimum(np.searchsorted(self.classes, y), len(self.classes) - 1)
        return codes, signed_targets(codes, len(self.classes)), w * self.class_weights[codes]


@dataclass(frozen=True)
class ClassTotals:
    """The weight of each class. Totals of separate rows add."""

    classes: Array
    weights: Array

    @staticmethod
    def of(y: Array, w: Array) -> "ClassTotals":
        classes, codes = np.unique(y, return_inverse=True)
        return ClassTotals(classes, np.bincount(codes, w))

    def __add__(self, other: "ClassTotals") -> "ClassTotals":
        return self.of(np.append(self.classes, other.classes), np.r_[self.weights, other.weights])

    def targets(self, class_weight: Any) -> Targets:
        factors = class_factors(class_weight, self.classes, self.weights)
        n = len(self.classes)
        return Targets(1 if n == 2 else n, n == 2, self.classes, factors)

    def advice(self) -> list[str]:
        return []


@dataclass(frozen=True)
class Extremes:
    """Each numeric target's spread and few most extreme values. Those of separate rows add."""

    shape: tuple[int, ...]  # of one row's y
    n_rows: int
    summary: Summary
    ends: Array  # (3, n_values, k): distinct values, and the weight and the count of each

    @staticmethod
    def of(y: Array, w: Array) -> "Extremes":
        Y = y.reshape(len(y), -1)
        return Extremes(y.shape[1:], len(y), Summary.of(Y, w), _extreme_values(Y, w[:, None], 1.0))

    def __add__(self, other: "Extremes") -> "Extremes":
        if self.shape != other.shape:
            raise ValueError("Every batch must have the same number of targets in y.")
        ends = _extreme_values(*np.concatenate([self.ends, other.ends], axis=1))
        return Extremes(self.shape, self.n_rows + other.n_rows, self.summary + other.summary, ends)

    @property
    def range(self) -> tuple[float, float]:
        values = self.ends[0][self.ends[2] > 0]
        return float(values.min()), float(values.max())

    @property
    def relative_spreads(self) -> Array:
        """Each target's deviation over the root of their mean variance, or 1 if it has none."""
        spread = self.summary.spread
        return np.where(spread > 0, spread / (np.sqrt(np.mean(spread**2)) or 1), 1.0)

    def targets(self, class_weight: None) -> Targets:
        values, _, counts = self.ends[:, :2]
        extremes = np.where(counts > 0, values, values[0])  # A constant has only one end.
        return Targets(len(self.summary.mean), not self.shape, extremes=extremes)

    def advice(self) -> list[str]:
        """A warning where a few far values make up most of a target's variance."""
        values, weights, counts = self.ends
        distances = np.abs(values - self.summary.mean)
        squares = weights / self.summary.weight * distances**2
        suspects = np.flatnonzero(squares.sum(axis=0) > 0.8 * self.summary.variance)
        for target in suspects if self.n_rows >= _FEWEST_ROWS else []:
            order = np.argsort(-distances[:, target])
            order = order[counts[order, target] > 0]
            for n in range(1, min(_MOST_OUTLYING_VALUES + 1, len(order) - 1)):
                far, others = order[:n], values[order[n:], target]
                count, gap = counts[far, target].sum(), distances[far, target].min()
                apart = count == 1 or (count <= 0.1 * self.n_rows and gap > 20 * np.ptp(others))
                if apart and squares[far, target].sum() > 0.8 * self.summary.variance[target]:
                    listed = " and ".join(f"{value:.6g}" for value in values[far, target])
                    subject = "One row's target" if count == 1 else f"{count:,.0f} rows' target"
                    return [
                        f"{subject}, {listed}, makes up most of the variance: the others lie "
                        f"between {others.min():.6g} and {others.max():.6g}. It pulls the whole "
                        "fit. If it is a total, a mistake or a code for a missing value, remove "
                        f"{'that row' if count == 1 else 'those rows'}."
                    ]
        return []


def _extreme_values(values: Array, weights: Array, counts: Array | float) -> Array:
    """Each column's few lowest and highest distinct values, with their weights and counts."""
    remaining = np.where(weights > 0, values, np.nan)
    extremes = []
    for extremum in (np.fmin, np.fmax) * (_MOST_OUTLYING_VALUES + 1):
        taken = remaining == (value := extremum.reduce(remaining, axis=0))
        sums = [
            np.broadcast_to(amounts, remaining.shape).sum(0, where=taken)
            for amounts in (weights, counts)
        ]
        extremes.append([np.nan_to_num(value), *sums])
        remaining[taken] = np.nan
    return np.swapaxes(extremes, 0, 1)


def check_labels(y: Any) -> Array:
    """The labels as an array (n,) that can be sorted."""
    if hasattr(y, "isna") and np.any(y.isna()):
        raise ValueError("y has missing labels (NaN). Drop those rows.")
    y = column_or_1d(plain_labels(y), warn=True)
    assert_all_finite(y, input_name="y")
    if y.dtype.kind == "O":
        if any(label is None for label in y):
            raise ValueError("y has missing labels. Drop those rows.")
        try:
            np.unique(y)
        except (TypeError, ValueError):
            kinds = ", ".join(sorted({type(label).__name__ for label in y}))
            raise ValueError(
                f"The labels in y cannot be put in order: they are of type {kinds}. Give one "
                "label for each row, all of one type, as with y.astype(str)."
            ) from None
    elif len(y):
        check_classification_targets(y)
    return y


def plain_labels(y: Any) -> Any:
    """Numbers and text in NumPy's own types. Other labels, such as intervals, stay objects."""
    dtype: Any = getattr(y, "dtype", None)
    # Otherwise pandas would give floats.
    if hasattr(dtype, "numpy_dtype") and dtype.kind in "biu":
        return y.to_numpy(dtype.numpy_dtype)
    if getattr(dtype, "kind", None) == "T":  # NumPy's variable-width strings
        return np.array(y.tolist())
    if sparse.issparse(y):
        return y
    y = np.asarray(y)
    if y.dtype.kind == "O" and all(isinstance(label, Real | np.bool_) for label in y.flat):
        return np.array(y.tolist())
    return y


def signed_targets(codes: Array, n_classes: int) -> Array:
    """+1 for a row's own class and -1 for the others. Two classes need only the second column."""
    columns = np.array([1]) if n_classes == 2 else np.arange(n_classes)
    return np.where(codes[:, None] == columns, 1.0, -1.0)


def class_shares(Y: Array) -> Array:
    """The class proportions (n, n_classes), from ±1 targets or their means."""
    return (1 + (np.hstack([-Y, Y]) if Y.shape[1] == 1 else Y)) / 2


def for_every_class(scores: Array) -> Array:
    """Scores or logits (n, n_classes). The first of two classes has 0."""
    return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores


def winning_codes(scores: Array) -> Array:
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def class_factors(class_weight: Any, classes: Array, totals: Array) -> Array:
    """The weight of each class, given each one's total sample weight."""
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {classes[0]}. A classifier needs rows of at least two."
        )
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.mean() / totals
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight must be None, 'balanced' or a dict by class; got {class_weight!r}."
        )
    names = classes.tolist()
    unknown = [name for name in class_weight if name not in names]
    if unknown and any(name not in class_weight for name in names):
        raise ValueError(f"class_weight names {unknown}, but the classes in y are {names}.")
    factors = np.array([class_weight.get(name, 1.0) for name in names], dtype=np.float64)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative; got {class_weight!r}.")
    return factors
