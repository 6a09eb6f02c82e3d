"""The learnt parameters of a process under readable names, each with an interval."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd
from scipy.stats import norm

from eigenfit._common import Array
from eigenfit._inference.learner import Learner
from eigenfit._inference.parameters import KernelParameters, Parameter, learnt_terms
from eigenfit._state import Floats, Size, Stored
from eigenfit.kernels import Kernel
from eigenfit.kernels._base import Amplitude, leaves, varying_leaves
from eigenfit.kernels._sparse import SparseRows

_DEVIATIONS = norm.ppf([0.5, 0.05, 0.95])
_STEP = 1e-6


@dataclass
class ParameterEstimates(Stored):
    """Each parameter's estimate, and the lower and upper end of its 90% interval."""

    names: Annotated[list[str], Size("n_parameters")]
    values: Annotated[Array, Floats("n_parameters", 3, finite=False)]

    def frame(self) -> pd.DataFrame:
        index = pd.Index(self.names, name="parameter")
        return pd.DataFrame(self.values.copy(), index, ["estimate", "lower", "upper"])


def parameters_frame(estimator: Any) -> pd.DataFrame:
    """The learnt parameters, each with its "estimate" and the ends of its 90% interval."""
    if estimator._parameters_ is not None:
        return estimator._parameters_.frame()
    if not estimator.__sklearn_is_fitted__():
        raise AttributeError(f"{type(estimator).__name__} has no parameters_ until it is fitted.")
    raise AttributeError(
        "This model has no parameters_, since an earlier release stored it. Read kernel_ and "
        "noise_, or fit the model again."
    )


def estimate_parameters(
    learner: Learner, covariance: Array, columns: list[str], noise_unit: float = 1.0
) -> ParameterEstimates:
    """By the delta method, from the `covariance` of the learner's vector.

    `columns` are the names of X's columns, and `noise_unit` multiplies the process's noise.
    """
    parameters = learner.parameters
    assert isinstance(parameters, KernelParameters)
    shifts = learner.descent.point * parameters.widths
    covariance = covariance * np.outer(parameters.widths, parameters.widths)
    owners = _Owners(parameters, columns)
    names, values = [], [np.empty((0, 3))]
    for item in sorted(parameters.items, key=owners.position):
        learnable, own_shifts = item.learnable, shifts[item.entries]
        reported = learnable.reported(own_shifts)
        with np.errstate(invalid="ignore", over="ignore"):  # A constant column's scale is infinite.
            moved = [learnable.reported(own_shifts + s) for s in _STEP * np.eye(len(own_shifts))]
            slopes = np.nan_to_num((moved - reported) / _STEP)
            variances = (covariance[item.entries, item.entries] @ slopes * slopes).sum(axis=0)
            deviations = np.sqrt(np.maximum(variances, 0))
            ends = [learnable.in_own_units(reported + z * deviations) for z in _DEVIATIONS]
        is_noise = item.owner is None and learnable.name == "noise"
        values.append(np.transpose(ends) * (noise_unit if is_noise else 1))
        names += owners.names(item)
    return ParameterEstimates(names, np.vstack(values))


class _Owners:
    """The names of a kernel's parts. Two of one class differ by their columns, or by a number."""

    def __init__(self, parameters: KernelParameters, columns: list[str]) -> None:
        kernel = parameters.kernel
        kernel = kernel.kernel if isinstance(kernel, SparseRows) else kernel
        views = leaves(kernel, np.arange(len(columns)))
        self._positions = {id(leaf): position for position, (leaf, _) in enumerate(views)}
        self._columns = {id(leaf): [columns[j] for j in dict.fromkeys(js)] for leaf, js in views}
        parts = [leaf for leaf, _ in varying_leaves(kernel)]
        counts = Counter(map(_class_name, parts))
        labels = [self._label(leaf, counts[_class_name(leaf)] > 1, len(columns)) for leaf in parts]
        self._labels = dict(zip(map(id, parts), _numbered(labels), strict=True))
        terms = list(learnt_terms(kernel))
        products = [
            "*".join(self._labels[id(leaf)] for leaf, _ in varying_leaves(term)) or "Constant"
            for _, term in terms
        ]
        self._labels |= zip([id(a) for a, _ in terms], _numbered(products), strict=True)

    def _label(self, leaf: Kernel, is_repeated: bool, n_columns: int) -> str:
        columns = self._columns[id(leaf)]
        if not is_repeated or len(columns) == n_columns:
            return _class_name(leaf)
        shown = columns if len(columns) <= 3 else [columns[0], "...", columns[-1]]
        return f"{_class_name(leaf)}({', '.join(shown)})"

    def position(self, item: Parameter) -> int:
        """In the kernel as it is written. The process's own parameters come last."""
        return self._positions.get(id(item.owner), len(self._positions))

    def names(self, item: Parameter) -> list[str]:
        if item.owner is None:
            return [item.learnable.name]
        labels = item.learnable.labels(self._columns[id(item.owner)])
        labels = ["variance"] if isinstance(item.owner, Amplitude) else labels
        return [f"{self._labels[id(item.owner)]}.{label}" for label in labels]


def _class_name(leaf: Kernel) -> str:
    function = getattr(leaf, "function", leaf)
    return getattr(function, "__name__", type(function).__name__)


def _numbered(labels: list[str]) -> list[str]:
    totals, so_far, numbered = Counter(labels), Counter[str](), []
    for label in labels:
        so_far[label] += 1
        numbered.append(f"{label}_{so_far[label]}" if totals[label] > 1 else label)
    return numbered
