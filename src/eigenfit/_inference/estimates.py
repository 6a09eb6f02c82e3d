"""The learnt parameters of a process under readable names, each with an interval."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.base import is_classifier

from eigenfit._backends import Backend, CpuBackend
from eigenfit._common import Array
from eigenfit._inference.information import covariance
from eigenfit._inference.learner import Learner
from eigenfit._inference.parameters import KernelParameters, Parameter, learnt_terms
from eigenfit._state import Bounds, Floats, Integers, Size, Stored
from eigenfit.kernels import Kernel
from eigenfit.kernels._base import Amplitude, Combination, Sum, Wrapper, leaves, varying_leaves
from eigenfit.kernels._learnable import Learnable
from eigenfit.kernels._sparse import SparseRows

_DEVIATIONS = norm.ppf([0.5, 0.05, 0.95])
_STEP = 1e-6


@dataclass
class ParameterEstimates(Stored):
    """Each parameter's estimate, and the lower and upper end of its 90% interval.

    Attributes
    ----------
    variances : ndarray of int
        The positions of those that grow with the square of the target's unit.
    """

    names: Annotated[list[str], Size("n_parameters")]
    values: Annotated[Array, Floats("n_parameters", 3, finite=False)]
    variances: Annotated[Array, Integers(None), Bounds(at_least=0, below="n_parameters")]

    def frame(self, unit: float, noise: float | None) -> pd.DataFrame:
        """For a target of this unit, whose noise the model has settled at this value."""
        index = pd.Index(self.names, name="parameter")
        frame = pd.DataFrame(self.values.copy(), index, ["estimate", "lower", "upper"])
        frame.iloc[self.variances] *= unit**2
        if noise is not None and "noise" in index:
            frame.loc["noise"] *= noise / frame.loc["noise", "estimate"]
        return frame


class ColumnNames(NamedTuple):
    """Those of X. They are spelt out only when asked for, since a sparse X may have millions."""

    n_columns: int
    given: Array | None

    def at(self, positions: Array) -> list[str]:
        """A process of several outputs has one more column, which tells them apart."""
        return [
            "target" if j == self.n_columns else f"x{j}" if self.given is None else self.given[j]
            for j in dict.fromkeys(positions)
        ]


def parameters_frame(estimator: Any) -> pd.DataFrame:
    """The learnt parameters, each with its "estimate" and the ends of its 90% interval."""
    if not estimator.__sklearn_is_fitted__():
        raise AttributeError(f"{type(estimator).__name__} has no parameters_ until it is fitted.")
    if not (estimates := estimator._parameters_):
        raise AttributeError(
            "This model has no parameters_, since an earlier release stored it. Read kernel_ and "
            "noise_, or fit the model again."
        )
    posterior = estimator._fit_.posterior
    k = 1 if is_classifier(estimator) else posterior.trend_coef.shape[1]
    units, noises = (np.broadcast_to(each, k) for each in (posterior.units, estimator.noise_))
    frames = [estimates[j % len(estimates)].frame(units[j], noises[j]) for j in range(k)]
    return frames[0] if k == 1 else pd.concat(frames, keys=range(k), names=["target"])


def estimate_parameters(
    learner: Learner, columns: ColumnNames, backend: Backend
) -> ParameterEstimates:
    """By the delta method, from Laplace's approximation."""
    parameters = learner.parameters
    assert isinstance(parameters, KernelParameters)
    shifts = learner.descent.point * parameters.widths
    with (host := CpuBackend(backend.n_jobs)).running():
        of_shifts = covariance(learner, host) * np.outer(parameters.widths, parameters.widths)
    width = columns.n_columns + (learner.process.outputs is not None)
    owners, scaled = _Owners(parameters, columns, width), _outer_amplitudes(parameters.kernel)
    names: list[str] = []
    values, variances = [np.empty((0, 3))], []
    for item in sorted(parameters.items, key=owners.position):
        learnable, own_shifts = item.learnable, shifts[item.entries]
        reported = learnable.reported(own_shifts)
        with np.errstate(invalid="ignore", over="ignore"):  # A constant column's scale is infinite.
            moved = [learnable.reported(own_shifts + s) for s in _STEP * np.eye(len(own_shifts))]
            slopes = np.nan_to_num((moved - reported) / _STEP)
            squares = (of_shifts[item.entries, item.entries] @ slopes * slopes).sum(axis=0)
            deviations = np.sqrt(np.maximum(squares, 0))
            ends = [learnable.in_own_units(reported + z * deviations) for z in _DEVIATIONS]
        if item.owner is None or any(item.owner is each for each in scaled):
            variances.append(len(names))
        values.append(np.transpose(ends))
        names += owners.names(item)
    return ParameterEstimates(names, np.vstack(values), np.array(variances, np.intp))


def _outer_amplitudes(kernel: Kernel) -> list[Kernel]:
    """Those which, multiplied by one number, multiply the kernel by it."""
    if isinstance(kernel, Wrapper):
        return _outer_amplitudes(kernel.kernel)
    if not isinstance(kernel, Combination):
        return [kernel] if isinstance(kernel, Amplitude) else []
    first, second = _outer_amplitudes(kernel.k1), _outer_amplitudes(kernel.k2)
    return first + second if isinstance(kernel, Sum) else first or second


class _Owners:
    """The names of a kernel's parts. Two of one class differ by their columns, or by a number."""

    def __init__(self, parameters: KernelParameters, columns: ColumnNames, width: int) -> None:
        kernel = parameters.kernel
        kernel = kernel.kernel if isinstance(kernel, SparseRows) else kernel
        views = leaves(kernel, np.arange(width))
        self._positions = {id(leaf): position for position, (leaf, _) in enumerate(views)}
        self._columns, self._seen = columns, {id(leaf): seen for leaf, seen in views}
        parts = [leaf for leaf, _ in varying_leaves(kernel)]
        counts = Counter(map(_class_name, parts))
        labels = [self._label(leaf, counts[_class_name(leaf)] > 1, width) for leaf in parts]
        self._labels = dict(zip(map(id, parts), _numbered(labels), strict=True))
        terms = list(learnt_terms(kernel))
        products = [
            "*".join(self._labels[id(leaf)] for leaf, _ in varying_leaves(term)) or "Constant"
            for _, term in terms
        ]
        self._labels |= zip([id(a) for a, _ in terms], _numbered(products), strict=True)

    def _label(self, leaf: Kernel, is_repeated: bool, n_columns: int) -> str:
        seen = self._seen[id(leaf)]
        if not is_repeated or len(np.unique(seen)) == n_columns:
            return _class_name(leaf)
        columns = self._columns.at(seen if len(seen) < 10 else seen[[0, 1, 2, -1]])
        shown = columns if len(columns) <= 3 else [columns[0], "...", columns[-1]]
        return f"{_class_name(leaf)}({', '.join(shown)})"

    def position(self, item: Parameter) -> int:
        """In the kernel as it is written. The process's own parameters come last."""
        return self._positions.get(id(item.owner), len(self._positions))

    def names(self, item: Parameter) -> list[str]:
        if item.owner is None:
            return item.learnable.labels([])
        is_single = (
            np.size(item.learnable.start) == 1 and type(item.learnable).labels is Learnable.labels
        )
        labels = item.learnable.labels(
            [] if is_single else self._columns.at(self._seen[id(item.owner)])
        )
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
