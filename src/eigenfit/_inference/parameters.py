"""A kernel's learnable hyperparameters, as one vector with a standard normal prior.

Each parameter is positive. Its logarithm is a starting value plus a multiple of the vector's
entries. The priors are wide: they matter only where the rows say little.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eigenfit._common import Array
from eigenfit._inference.learner import Parameterization
from eigenfit._inference.process import Process
from eigenfit.kernels import Kernel, Periodic
from eigenfit.kernels._base import Constant, Product, Sum, Wrapper, leaves
from eigenfit.kernels._radial import Radial
from eigenfit.kernels._sparse import SparseRows

# The priors' standard deviations, for the natural logarithm of each parameter.
_AMPLITUDE_STD = 4.0
_NOISE_STD = 4.0
_GROUP_STD = 2.5
_SCALE_STD = 2.5
_COLUMN_STD = 2.2
_OTHER_STD = 2.0
_MOST_COLUMNS = 1000  # With more columns, one factor scales all their spreads.


class Amplitude(Constant):
    """A factor that is learnt."""


@dataclass(frozen=True)
class Parameter:
    owner: Kernel | None  # None for a field of the process, such as the noise
    name: str
    start: Array  # logs, of shape () or (d,)
    shared: float  # The prior deviation of a shift that all entries share.
    separate: float = 0.0  # The prior deviation of each entry's additional shift.

    @property
    def size(self) -> int:
        return 1 + self.start.size if self.separate > 0 else 1


class KernelParameters(Parameterization):
    """The amplitudes, the parameters that are "auto", and the noise of a process.

    Parameters
    ----------
    X : ndarray of shape (n, d)
        Some rows, which show the size of each term.
    spread : ndarray of shape (d,)
    variance : float
        A guess at the variance of the latent function.
    """

    def __init__(
        self, process: Process, learns_noise: bool, X: Array, spread: Array, variance: float
    ) -> None:
        kernel = _with_amplitudes(process.kernel._map(lambda leaf, _: copy(leaf)))
        self._process = replace(process, kernel=kernel)
        self.items = [
            item
            for leaf, leaf_spread in leaves(kernel, spread)
            for item in _free_parameters(leaf, leaf_spread)
        ]
        for item in self.items:
            _set_parameter(item, item.start)
        terms = list(_learnt_terms(kernel, X))
        for amplitude, size in terms:
            start = np.log(variance / len(terms) / (size or 1.0))
            self.items.append(Parameter(amplitude, "value", start, _AMPLITUDE_STD))
        if learns_noise:
            self.items.append(Parameter(None, "noise", np.log(process.noise), _NOISE_STD))
        if process.groups is not None:
            start = np.log(variance / 10)
            self.items.append(Parameter(None, "group_variance", start, _GROUP_STD))
        ends = np.cumsum([0, *[item.size for item in self.items]])
        self._slices = list(map(slice, ends[:-1], ends[1:]))
        self.widths = np.concatenate(
            [[], *[[item.shared, *[item.separate] * (item.size - 1)] for item in self.items]]
        )

    def places(self, name: str) -> list[int]:
        """The index in the vector of the shared entry of each parameter with this name."""
        return [
            s.start for item, s in zip(self.items, self._slices, strict=True) if item.name == name
        ]

    def process(self, vector: Array) -> Process:
        fields = self._move_to(vector)
        kernel = self._process.kernel._map(
            lambda leaf, _: Constant(leaf.value) if isinstance(leaf, Amplitude) else copy(leaf)
        )
        return replace(self._process, kernel=kernel, **fields)

    def _move_to(self, vector: Array) -> dict[str, Any]:
        """Set the parameters of the working copy of the kernel, and return the process's own."""
        fields, steps = {}, vector * self.widths
        for item, entries in zip(self.items, self._slices, strict=True):
            logs = item.start + steps[entries][0] + (steps[entries][1:] if item.separate else 0)
            if item.owner is None:
                fields[item.name] = float(np.exp(logs))
            _set_parameter(item, logs)
        return fields

    def gradient(self, vector: Array, evidence: Any) -> Array:
        self._move_to(vector)
        slices_by_owner: dict[int, dict[str, slice]] = {}
        for item, entries in zip(self.items, self._slices, strict=True):
            slices_by_owner.setdefault(id(item.owner), {})[item.name] = entries

        def chain_rule(X: Array, Z: Array, weights: Array) -> Array:
            gradient = np.zeros(len(vector))
            shares = self._process.kernel._shares(
                X, Z, weights, lambda leaf: id(leaf) in slices_by_owner
            )
            for leaf, left, right, leaf_weights, _ in shares:
                names = slices_by_owner[id(leaf)]
                for name, slopes in leaf.gradient(left, right, leaf_weights, [*names]).items():
                    item_gradient = gradient[names[name]]
                    item_gradient[0] += np.sum(slopes)
                    item_gradient[1:] += slopes if len(item_gradient) > 1 else 0
            return gradient

        gradient = evidence.kernel_gradient(chain_rule)
        noise = self.places("noise")
        gradient[noise] = evidence.noise_gradient() if noise else 0
        groups = self.places("group_variance")
        gradient[groups] = evidence.group_gradient() if groups else 0
        return gradient * self.widths


def has_fixed_amplitude(kernel: Kernel) -> bool:
    return any(isinstance(leaf, Constant) for leaf, _ in leaves(kernel))


def _set_parameter(item: Parameter, logs: Array) -> None:
    if item.owner is not None:
        setattr(item.owner, item.name, np.exp(logs) if np.ndim(logs) else float(np.exp(logs)))


def _free_parameters(leaf: Kernel, spread: Array) -> Iterator[Parameter]:
    """The learnable parameters of a leaf kernel, whose columns have this spread."""
    if isinstance(leaf, Periodic) and (width := leaf.__dict__.pop("_period_width_", None)):
        yield Parameter(
            leaf, "period", np.log(leaf.period), 0.1 * width, width * np.ndim(leaf.period) or 0
        )
    if isinstance(leaf, Radial):
        if leaf._is_automatic:
            start = np.log(leaf._automatic_scale(spread, 1.0))
            # With many columns, separate length scales would overfit, so their prior is narrower.
            separate = 0.0
            if 1 < start.size <= _MOST_COLUMNS:
                separate = _COLUMN_STD * min(1, 10 / start.size) ** 0.35
            yield Parameter(leaf, "length_scale", start, _SCALE_STD, separate)
        return
    for name, value in leaf.get_params(deep=False).items():  # a user's own kernel
        if isinstance(value, str) and value == "auto":
            yield Parameter(leaf, name, np.zeros(()), _OTHER_STD)


def _factors(kernel: Kernel) -> list[Kernel]:
    if isinstance(kernel, Wrapper):
        return _factors(kernel.kernel)
    return _factors(kernel.k1) + _factors(kernel.k2) if isinstance(kernel, Product) else [kernel]


def _with_amplitudes(kernel: Kernel, in_product: bool = False) -> Kernel:
    """Each term times an `Amplitude`, unless a number is among its factors."""
    if isinstance(kernel, SparseRows):  # This wrapper must stay outermost.
        return kernel._around(_with_amplitudes(kernel.kernel))
    factors = _factors(kernel)
    if any(isinstance(factor, Constant) for factor in factors):
        return kernel
    if isinstance(kernel, Sum):
        return Sum(_with_amplitudes(kernel.k1), _with_amplitudes(kernel.k2))
    if not any(isinstance(factor, Sum) for factor in factors):
        return kernel if in_product else Product(Amplitude(1.0), kernel)
    if isinstance(kernel, Wrapper):
        return kernel._around(_with_amplitudes(kernel.kernel, in_product))
    assert isinstance(kernel, Product)
    return Product(_with_amplitudes(kernel.k1, True), _with_amplitudes(kernel.k2, True))


def _learnt_terms(kernel: Kernel, X: Any) -> Iterator[tuple[Kernel, float]]:
    """Each amplitude, and the mean diagonal of the kernel that it multiplies."""
    if isinstance(kernel, Wrapper):
        yield from _learnt_terms(kernel.kernel, kernel._view(X))
    elif isinstance(kernel, Product) and isinstance(kernel.k1, Amplitude):
        yield kernel.k1, float(kernel.k2._diagonal(X).mean())
    elif isinstance(kernel, Sum | Product):
        yield from _learnt_terms(kernel.k1, X)
        yield from _learnt_terms(kernel.k2, X)
