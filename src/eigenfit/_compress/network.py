"""The small model's function: Gaussian bumps around learnt centres, in learnt coordinates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np

from eigenfit._backends import network_loops
from eigenfit._backends.base import blocks
from eigenfit._backends.memory import aligned_copy
from eigenfit._common import Array
from eigenfit._compress.features import Features
from eigenfit._estimators.predictor import Function, Hardware, Lowest
from eigenfit._explain.shapley import QuickScores
from eigenfit._state import Floats, Gives
from eigenfit._tabular.target_map import TargetMap

#: A bump is flat from here on, since smaller numbers would slow the products down.
_FLOOR = -30.0
_BLOCK_ROWS = 2048
_COST, _COLUMN_COST = 2000, 120  # of a row and of each of its numbers, in kernel entries


class Layers(NamedTuple):
    features: Array
    hinges: Array
    coordinates: Array
    bumps: Array


@dataclass
class Network(Function):
    """
    Attributes
    ----------
    hinges : ndarray of shape (n_features + 1, n_hinges)
        Each is an affine function of the features, or zero where that is negative.
    axes : ndarray of shape (n_hinges, n_axes)
        The coordinates are sums of the hinges.
    centers : ndarray of shape (n_axes, n_centers)
    coef : ndarray of shape (n_centers + n_hinges + 1, k)
        Of the bumps, of the hinges, and of 1.
    level, unit : ndarray of shape (k,)
        Of the outputs, before `targets` makes scores of them.
    """

    features: Annotated[Features, Gives(n_features=lambda features: features.width)]
    hinges: Annotated[Array, Floats("n_features + 1", "n_hinges")]
    axes: Annotated[Array, Floats("n_hinges", "n_axes")]
    centers: Annotated[Array, Floats("n_axes", "n_centers")]
    coef: Annotated[Array, Floats("n_centers + n_hinges + 1", "k")]
    level: Annotated[Array, Floats("k")]
    unit: Annotated[Array, Floats("k")]
    targets: TargetMap
    lowest: Lowest = None

    @classmethod
    def start(cls, features: Features, values: Array, n_centers: int, k: int) -> Self:
        """With the centres spread as these rows' coordinates are, but at none of them."""
        random, seen = np.random.default_rng(0), features(values)
        n_hinges, n_axes = max(n_centers // 2, 8), int(np.clip(n_centers // 16, 4, 32))
        hinges = random.normal(size=(features.width, n_hinges))
        hinges /= np.sqrt(seen.var(axis=0).sum()) or 1
        hinges = np.vstack([hinges, -seen.mean(axis=0) @ hinges])
        axes = random.normal(size=(n_hinges, n_axes)) * 1.5 / np.sqrt(n_hinges * n_axes)
        places = np.maximum(seen @ hinges[:-1] + hinges[-1], 0) @ axes
        mixing = random.normal(size=(n_centers, len(places))) / np.sqrt(len(places))
        centers = places.mean(axis=0) + mixing @ (places - places.mean(axis=0))
        single = [part.astype(np.float32, "C") for part in (hinges, axes, centers.T)]
        coef, level = np.zeros((n_centers + n_hinges + 1, k), np.float32), np.zeros(k)
        return cls(features, single[0], single[1], single[2], coef, level, level + 1, TargetMap())

    def __call__(self, Z: Array, hardware: Hardware) -> Array:
        if len(Z) <= _BLOCK_ROWS:
            return self.evaluate(Z)
        parts = [Z[part] for part in blocks(len(Z), _BLOCK_ROWS)]
        return np.concatenate(hardware.backend().map(self.evaluate, parts))

    def quick(self) -> QuickScores:
        return QuickScores(self.evaluate, _COST + _COLUMN_COST * len(set(self.features.numbers)))

    def evaluate(self, Z: Array) -> Array:
        """The scores (n, k) of encoded rows. The loop is a shortcut for `layers` and `outputs`."""
        features, out = self.features, np.empty((len(Z), len(self.level)))
        values = np.ascontiguousarray(features.contrasts.beside(Z))
        network_loops.evaluate(values, features.level_vectors(Z), *self._operands, out)
        return self.in_units(out)

    @cached_property
    def _operands(self) -> list[Array]:
        features, rises = self.features, self.hinges[: len(self.features.numbers)]
        columns, firsts = np.unique(features.numbers, return_index=True)
        parts = np.split(rises.astype(np.float64), firsts[1:])
        passed = np.vstack([part.cumsum(axis=0) - part - part.sum(axis=0) / 2 for part in parts])
        lows = features.middles - 0.5 / features.slopes
        weights = passed, self.hinges, self.axes.T, self.centers, self.coef.T
        ramps = columns, np.append(firsts, len(rises)), lows, features.slopes
        return [*ramps, *(aligned_copy(part, np.float32) for part in weights)]

    def in_units(self, outputs: Array) -> Array:
        return self.clipped(self.targets.back(self.level + self.unit * outputs))

    @property
    def parameters(self) -> list[Array]:
        return [self.features.vectors, self.hinges, self.axes, self.centers, self.coef]

    def layers(self, values: Array) -> Layers:
        """For encoded rows beside their contrasts."""
        features = self.features(values)
        hinges = features @ self.hinges[:-1]
        hinges += self.hinges[-1]
        coordinates = np.maximum(hinges, 0, out=hinges) @ self.axes
        # One product gives minus the squared distances.
        squares = (coordinates**2).sum(axis=1, keepdims=True)
        left = np.hstack([coordinates, squares, np.ones_like(squares)])
        norms = (self.centers**2).sum(axis=0)
        bumps = left @ np.vstack([2 * self.centers, -np.ones_like(norms), -norms])
        return Layers(
            features, hinges, coordinates, np.exp(bumps.clip(_FLOOR, 0, out=bumps), out=bumps)
        )

    def outputs(self, layers: Layers) -> Array:
        n = self.centers.shape[1]
        return layers.bumps @ self.coef[:n] + layers.hinges @ self.coef[n:-1] + self.coef[-1]

    def gradients(self, values: Array, layers: Layers, pulls: Array) -> list[Array]:
        """Those in the `parameters` of the sum of the outputs times `pulls`."""
        (features, hinges, coordinates, bumps), n = layers, self.centers.shape[1]
        in_coef = np.vstack([bumps.T @ pulls, hinges.T @ pulls, pulls.sum(axis=0)])
        in_logs = np.dot(2 * pulls, self.coef[:n].T)
        in_logs *= bumps
        sums = np.hstack([coordinates, np.ones_like(pulls[:, :1])]).T @ in_logs
        in_centers = sums[:-1] - sums[-1] * self.centers
        sums = in_logs @ np.vstack([self.centers, np.ones_like(self.centers[0])]).T
        in_coordinates = sums[:, :-1] - sums[:, -1:] * coordinates
        back = np.hstack([in_coordinates, pulls]) @ np.hstack([self.axes, self.coef[n:-1]]).T
        back *= hinges > 0
        in_hinges = np.vstack([features.T @ back, back.sum(axis=0)])
        vectors = self.features.vectors
        cells = self.features.levels(values)[..., None] * vectors.shape[1] + range(vectors.shape[1])
        in_cells = back @ self.hinges[len(self.features.numbers) : -1].T
        in_vectors = np.bincount(cells.ravel(), in_cells.ravel(), vectors.size)
        in_vectors = in_vectors.reshape(vectors.shape).astype(vectors.dtype)
        return [in_vectors, in_hinges, hinges.T @ in_coordinates, in_centers, in_coef]
