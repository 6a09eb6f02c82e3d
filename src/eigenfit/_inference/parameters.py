"""A kernel's learnable hyperparameters, as one vector with a standard normal prior.

Each parameter, or its logarithm, is a starting value plus a multiple of the vector's entries. The
priors are wide: they matter only where the rows say little.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eigenfit._common import Array
from eigenfit._inference.learner import Parameterization
from eigenfit._inference.process import Process
from eigenfit.kernels import Kernel
from eigenfit.kernels._base import Constant, Product, Sum, Wrapper, leaves
from eigenfit.kernels._learnable import Learnable
from eigenfit.kernels._sparse import SparseRows

# The priors' standard deviations, for the natural logarithm of each parameter.
_AMPLITUDE_STD = 4.0
_NOISE_STD = 4.0
_GROUP_STD = 2.5


class Amplitude(Constant):
    """A factor that is learnt."""


@dataclass(frozen=True)
class Parameter:
    owner: Kernel | None  # None for a field of the process, such as the noise
    learnable: Learnable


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
            Parameter(leaf, learnable)
            for leaf, leaf_spread in leaves(kernel, spread)
            for learnable in list(leaf._learnables(leaf_spread))
        ]
        for item in self.items:
            setattr(item.owner, item.learnable.name, item.learnable.value())
        terms = list(_learnt_terms(kernel, X))
        for amplitude, size in terms:
            start = np.log(variance / len(terms) / (size or 1.0))
            self.items.append(Parameter(amplitude, Learnable("value", start, _AMPLITUDE_STD)))
        if learns_noise:
            noise = Learnable("noise", np.log(process.noise), _NOISE_STD)
            self.items.append(Parameter(None, noise))
        if process.groups is not None:
            groups = Learnable("group_variance", np.log(variance / 10), _GROUP_STD)
            self.items.append(Parameter(None, groups))
        widths = [item.learnable.widths for item in self.items]
        ends = np.cumsum([0, *map(len, widths)])
        self._slices = list(map(slice, ends[:-1], ends[1:]))
        self.widths = np.concatenate([[], *widths])

    def places(self, name: str) -> list[int]:
        """The index in the vector of the shared entry of each parameter with this name."""
        return [
            entries.start
            for item, entries in zip(self.items, self._slices, strict=True)
            if item.learnable.name == name and item.learnable.shared_std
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
            value = item.learnable.value(steps[entries])
            if item.owner is None:
                fields[item.learnable.name] = value
            else:
                setattr(item.owner, item.learnable.name, value)
        return fields

    def gradient(self, vector: Array, evidence: Any) -> Array:
        self._move_to(vector)
        by_owner: dict[int, dict[str, tuple[Learnable, slice]]] = {}
        for item, entries in zip(self.items, self._slices, strict=True):
            by_owner.setdefault(id(item.owner), {})[item.learnable.name] = item.learnable, entries

        def chain_rule(X: Array, Z: Array, weights: Array) -> Array:
            gradient = np.zeros(len(vector))
            shares = self._process.kernel._shares(X, Z, weights, lambda leaf: id(leaf) in by_owner)
            for leaf, left, right, leaf_weights, _ in shares:
                by_name = by_owner[id(leaf)]
                for name, slopes in leaf.gradient(left, right, leaf_weights, [*by_name]).items():
                    learnable, entries = by_name[name]
                    gradient[entries] += learnable.shift_slopes(slopes)
            return gradient

        gradient = evidence.kernel_gradient(chain_rule)
        noise = self.places("noise")
        gradient[noise] = evidence.noise_gradient() if noise else 0
        groups = self.places("group_variance")
        gradient[groups] = evidence.group_gradient() if groups else 0
        return gradient * self.widths


def has_fixed_amplitude(kernel: Kernel) -> bool:
    return any(isinstance(leaf, Constant) for leaf, _ in leaves(kernel))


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
