"""A kernel's learnable hyperparameters, as one vector with a standard normal prior.

Each parameter, or its logarithm, is a starting value plus a multiple of the vector's entries. The
priors are wide: they matter only where the rows say little.
"""

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from eigenfit._common import Array
from eigenfit._inference.dimensions import with_measured_starts
from eigenfit._inference.learner import Parameterization
from eigenfit._inference.process import Process
from eigenfit._inference.scikit_kernels import Translation
from eigenfit._solvers.nearest.geometry import Embedding
from eigenfit._solvers.nearest.vecchia import VecchiaEvidence
from eigenfit.kernels import Kernel
from eigenfit.kernels._base import Amplitude, Constant, Product, Sum, Wrapper, leaves
from eigenfit.kernels._learnable import Learnable
from eigenfit.kernels._sparse import SparseRows

# The priors' standard deviations, for the natural logarithm of each parameter.
_AMPLITUDE_STD = 4.0
_NOISE_STD = 4.0
_GROUP_STD = 4.0
#: The evidence's method for each field of the process that is learnt.
_GRADIENTS = {
    "noise": "noise_gradient",
    "noise_ratios": "noise_ratios_gradient",
    "group_variance": "group_gradient",
}


@dataclass(frozen=True)
class Parameter:
    owner: Kernel | None  # None for a field of the process, such as the noise
    learnable: Learnable
    entries: slice  # of the vector


class KernelParameters(Parameterization):
    """The amplitudes, the parameters that are "auto", and the noise of a process.

    Parameters
    ----------
    X : ndarray of shape (n, d)
        Some rows, which show the size of each term.
    spread : ndarray of shape (d,)
    variance : float
        A guess at the variance of the latent function.

    Attributes
    ----------
    given_kernel : Kernel
    kernel : Kernel
        A working copy, whose leaves own the parameters. `move_to` sets them.
    items : list of Parameter
    """

    def __init__(
        self, process: Process, learns_noise: bool, X: Array, spread: Array, variance: float
    ) -> None:
        translation = Translation(process.kernel._map(lambda leaf, _: copy(leaf)))
        self.kernel = _with_amplitudes(translation.kernel)
        self._process, self.given_kernel = process, process.kernel
        self._arguments = learns_noise, X, spread, variance
        self.items: list[Parameter] = []
        self.widths = np.empty(0)
        views = zip(leaves(self.kernel, spread), _leaf_rows(self.kernel, X), strict=True)
        for (leaf, leaf_spread), rows in views:
            learnables = translation.learnables(leaf, leaf_spread)
            for learnable in with_measured_starts(leaf, learnables, rows):
                self._add(leaf, learnable)
        terms = list(learnt_terms(self.kernel))
        sizes = [float(term._diagonal(X).mean()) or 1.0 for _, term in terms]
        for (amplitude, _), size in zip(terms, sizes, strict=True):
            learnable = Learnable("value", np.log(variance / len(terms) / size), _AMPLITUDE_STD)
            self._add(
                amplitude, translation.amplitude(amplitude, amplitude._prior(variance, learnable))
            )
        if learns_noise:
            noise = Learnable("noise", np.log(process.noise), _NOISE_STD)
            self._add(None, translation.noise(noise))
        if learns_noise and process.outputs is not None:
            ratios = np.zeros(process.outputs.max() + 1)
            self._add(None, Learnable("noise_ratios", ratios, 0.0, _NOISE_STD))
        if process.groups is not None:
            self._add(None, Learnable("group_variance", np.log(variance / 100), _GROUP_STD))

    def _add(self, owner: Kernel | None, learnable: Learnable) -> None:
        first, self.widths = len(self.widths), np.append(self.widths, learnable.widths)
        self.items.append(Parameter(owner, learnable, slice(first, len(self.widths))))
        if owner is not None:
            setattr(owner, learnable.name, learnable.value())

    def places(self, name: str) -> list[int]:
        """The index in the vector of the shared entry of each parameter with this name."""
        return [
            item.entries.start
            for item in self.items
            if item.learnable.name == name and item.learnable.shared_std
        ]

    def for_kernel(self, kernel: Kernel) -> "KernelParameters":
        """Those of the same process with another kernel."""
        return KernelParameters(replace(self._process, kernel=kernel), *self._arguments)

    def places_of(self, other: "KernelParameters") -> Array:
        """Where each entry of another's vector lies in this one. Names are matched in order."""
        unmatched = list(self.items)
        places: list[int] = []
        for item in other.items:
            names = [each.learnable.name for each in unmatched]
            first = unmatched.pop(names.index(item.learnable.name)).entries.start
            places += range(first, first + len(item.learnable.widths))
        return np.array(places, np.intp)

    def scale_places(self) -> tuple[list[int], Array]:
        """The shared entries of the parameters that are powers of a distance, and those powers."""
        scales = [item for item in self.items if item.learnable.distance_power]
        powers = np.array([item.learnable.distance_power for item in scales])
        return [item.entries.start for item in scales], powers

    def given_vector(self) -> Array | None:
        """The vector of the user's guesses, if there are any."""
        if all(item.learnable.given is None for item in self.items):
            return None
        return np.concatenate([item.learnable.given_shifts() for item in self.items]) / self.widths

    def process(self, vector: Array) -> Process:
        fields = self.move_to(vector)
        kernel = self.kernel._map(lambda leaf, _: leaf._as_learnt())
        return replace(self._process, kernel=kernel, **fields)

    def move_to(self, vector: Array) -> dict[str, Any]:
        """Set the parameters of the working copy of the kernel, and return the process's own."""
        fields, shifts = {}, vector * self.widths
        for item in self.items:
            value = item.learnable.value(shifts[item.entries])
            if item.owner is None:
                fields[item.learnable.name] = value
            else:
                setattr(item.owner, item.learnable.name, value)
        return fields

    def items_by_owner(self) -> dict[int, dict[str, Parameter]]:
        """Keyed by the id of a leaf or of None, and then by name."""
        by_owner: dict[int, dict[str, Parameter]] = {}
        for item in self.items:
            by_owner.setdefault(id(item.owner), {})[item.learnable.name] = item
        return by_owner

    def gradient(self, vector: Array, evidence: Any) -> Array:
        self.move_to(vector)
        by_owner, shifts = self.items_by_owner(), vector * self.widths

        kernel = self.kernel
        if isinstance(evidence, VecchiaEvidence):
            kernel = Embedding(kernel, len(self._arguments[2])).kernel
        # The blocks add up the slopes in the attributes, to which the shifts are related only once.
        owned = [item for item in self.items if item.owner is not None]
        shapes = [np.shape(getattr(item.owner, item.learnable.name)) for item in owned]
        ends = np.cumsum([0, *map(math.prod, shapes)])
        spans = {id(item): slice(*pair) for item, pair in zip(owned, pairwise(ends), strict=True)}

        def chain_rule(X: Array, Z: Array, weights: Array) -> Array:
            totals = np.zeros(ends[-1])
            shares = kernel._shares(X, Z, weights, lambda leaf: id(leaf) in by_owner)
            for leaf, left, right, leaf_weights, _ in shares:
                items = by_owner[id(leaf)]
                for name, slopes in leaf.gradient(left, right, leaf_weights, [*items]).items():
                    totals[spans[id(items[name])]] += np.ravel(slopes)
            return totals

        totals, gradient = evidence.kernel_gradient(chain_rule), np.zeros(len(vector))

        def store(item: Parameter, slopes: Array | float) -> None:
            gradient[item.entries] = item.learnable.shift_slopes(slopes, shifts[item.entries])

        for item, shape in zip(owned, shapes, strict=True):
            store(item, totals[spans[id(item)]].reshape(shape))
        for name, item in by_owner.get(id(None), {}).items():
            store(item, getattr(evidence, _GRADIENTS[name])())
        return gradient * self.widths


def has_fixed_amplitude(kernel: Kernel) -> bool:
    return any(type(leaf) is Constant for leaf, _ in leaves(Translation(kernel).kernel))


def learnt_terms(kernel: Kernel) -> Iterator[tuple[Kernel, Kernel]]:
    """Each amplitude, and the product that it is a factor of, within that product's wrappers."""
    if isinstance(kernel, Wrapper):
        for amplitude, term in learnt_terms(kernel.kernel):
            yield amplitude, kernel._around(term)
    elif isinstance(kernel, Sum):
        yield from learnt_terms(kernel.k1)
        yield from learnt_terms(kernel.k2)
    else:
        for factor in _factors(kernel, through_wrappers=False):
            if isinstance(factor, Amplitude):
                yield factor, kernel
            elif isinstance(factor, Sum | Wrapper):
                yield from learnt_terms(factor)


def _leaf_rows(kernel: Kernel, X: Any) -> list[Any]:
    """The rows as each of the kernel's `leaves` sees them."""
    if isinstance(kernel, Wrapper):
        return _leaf_rows(kernel.kernel, kernel._view(X))
    if isinstance(kernel, Sum | Product):
        return _leaf_rows(kernel.k1, X) + _leaf_rows(kernel.k2, X)
    return [X]


def _factors(kernel: Kernel, through_wrappers: bool = True) -> list[Kernel]:
    if isinstance(kernel, Wrapper) and through_wrappers:
        return _factors(kernel.kernel)
    if isinstance(kernel, Product):
        return _factors(kernel.k1, through_wrappers) + _factors(kernel.k2, through_wrappers)
    return [kernel]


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
