"""What the command, the report and lazy predictions may know of a fitted model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

from eigenfit._common import Array


class MemberSummary(NamedTuple):
    estimator: Any
    weight: float = 1.0
    maps_targets: bool = False  # If so, its scores are not in the units of y.


@dataclass(frozen=True)
class FitSummary:
    """Read-only. What only the Auto estimators know is empty for the others."""

    estimator: str
    n_columns: int
    column_names: tuple[str, ...]
    is_single: bool  # one target, or two classes: scores then come as a vector
    # The "predictions", "targets" and "weights" of some held-out rows; "probabilities" for classes.
    held_out: Mapping[str, Array]
    n_validation_rows: int
    warnings: tuple[str, ...]
    members: tuple[MemberSummary, ...] = ()  # heaviest first; a single model is its own member
    classes: Any = None
    # From X and a coverage to predictions (n, k) and intervals (n, k, 2), in one pass.
    predict_with_interval: Callable[[Any, float], tuple[Array, Array]] | None = None
    # The same from X and some levels to predictions and quantiles (n, k, n_levels).
    predict_with_quantiles: Callable[[Any, Any], tuple[Array, Array]] | None = None
    # From probabilities (n, n_classes) and a coverage to what `predict_set` gives.
    class_sets: Callable[[Array, float], Array] | None = None
    precomputed: bool = False
    # A process's `FrameCoding.columns`. If there are any, its centres hold days and codes.
    coded_columns: Sequence[Any] = ()
    is_compressed: bool = False  # If so, there are no held-out rows and no members.
    kept_rows: Array | None = None  # some training rows, encoded, or a single model's dense centres
    # The groups of the "held_out" and the "kept" rows, or else the positions of the
    # "held_out_among_kept"; and the rows or groups of the "classes". Any may be missing.
    source_records: Mapping[str, Array] = field(default_factory=dict)

    notes: tuple[str, ...] = ()  # on how the table was read
    validation_error: float | None = None
    validation_scores: Mapping[str, float] | None = None
    baseline_error: float | None = None  # that of the best constant
    n_rows: int | None = None
    target_name: str | list[str] | None = None
    target_unit: str = ""
    weight_name: str = ""
    positive: int | None = None  # the position of the class of interest, if the fit settled it
    encoder: Any = None
    explains: bool = False
    novelty: Any = None
    forecast: Any = None  # of a model that carries a trend and seasons beyond its last date
    effects: tuple[dict[str, Any], ...] = ()

    def __post_init__(self) -> None:
        views = {name: array.view() for name, array in self.held_out.items()}
        for view in views.values():
            view.flags.writeable = False
        object.__setattr__(self, "held_out", MappingProxyType(views))

    @staticmethod
    def of(model: Any) -> "FitSummary":
        return model._summary()

    @property
    def n_targets(self) -> int:
        return self.held_out["targets"].shape[1]
