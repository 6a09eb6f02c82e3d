"""Parts of released models that no migration can express in today's classes.

Nothing is fitted this way any more. Each class stands in for one of today's, behind its interface.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from eigenfit._auto.maps import ColumnMap
from eigenfit._backends import Backend, get_backend
from eigenfit._certify.records import Record, kept_rows, records_of
from eigenfit._columns.codings import CategoryCoding
from eigenfit._common import Array
from eigenfit._estimators.intervals import ResidualSizes, around, half_width
from eigenfit._state import NOT_EMPTY, Floats, NotKept, Size, Stored, require


@dataclass(kw_only=True)
class JoinedMap(ColumnMap):
    """The outputs of two column maps, side by side."""

    first: ColumnMap
    second: ColumnMap

    def __call__(self, Z: Array) -> Array:
        return np.hstack([self.first(Z), self.second(Z)])


@dataclass
class TargetMeans(Stored):
    """``means[-1]`` has each level's mean targets, and a last row for unseen levels."""

    means: Annotated[Array, Floats(None, "n_keys + n_variants + 1", None, finite=False), NOT_EMPTY]


@dataclass(kw_only=True)
class MeansCoding(CategoryCoding):
    """0/1 columns for the commonest levels, and then each level's mean targets."""

    target_means: TargetMeans

    @property
    def width(self) -> int:
        return super().width + self.target_means.means.shape[2]

    def encode(self, ranks: Array, out: Array) -> None:
        super().encode(ranks, out)
        out[:, self.n_indicators :] = self.target_means.means[-1, ranks]


@dataclass
class NoiseModel(Stored):
    """The expected size of one target's error, up to a constant factor.

    Its logarithm is linear in ramps of the prediction, in the members' disagreement, and in bumps
    around some training rows.
    """

    knots: Array  # quantiles of the prediction
    typical_gap: float  # between the members
    centers: Annotated[Array, Floats(None, None, finite=False), NOT_EMPTY]
    length_scale: float
    coef: Array
    limits: Array  # of the logarithm

    def __call__(self, X: Array, predicted: Array, gap: Array, backend: Backend) -> Array:
        require(X.shape[1] == self.centers.shape[1], "centers")  # The tiles do not check that.
        ramps = np.clip((predicted[:, None] - self.knots[:-1]) / np.diff(self.knots), 0, 1)
        disagreement = np.log1p(gap / self.typical_gap) if self.typical_gap else 0 * gap
        inverse_scale = np.array(1 / self.length_scale)
        tiles = backend.radial(self.centers, inverse_scale, "laplacian", np.float64)
        features = np.column_stack([3 * ramps, 3 * disagreement, backend.to_numpy(tiles.matrix(X))])
        return np.exp(np.clip(features @ self.coef[:-1] + self.coef[-1], *self.limits))


@dataclass
class SymmetricIntervals(NotKept):
    """In the place of `Quantiles`. It gives their intervals, and refuses all else."""

    residual_sizes: ResidualSizes
    noise: Annotated[list[NoiseModel | None], Size("k")]

    @property
    def constant_sizes(self) -> Array | None:
        """The residuals' sizes, if they give every row's interval."""
        return None if any(self.noise) else self.residual_sizes

    def interval(self, Z: Array, predicted: Array, coverage: float, model: Any) -> Array:
        sizes, backend = np.ones_like(predicted), get_backend(model.device, model.n_jobs)
        if any(self.noise):
            gaps = np.tensordot(model.weights_, np.abs(model._member_scores(Z) - predicted), 1)
            seen = model._members_[0].columns(Z)
            for j, noise in enumerate(self.noise):
                if noise:
                    sizes[:, j] = noise(seen, predicted[:, j], gaps[:, j], backend)
        return around(predicted, sizes * half_width(self.residual_sizes, coverage))


@dataclass
class RetainedRows(NotKept):
    """In the place of a blend's `Fingerprint`: the encoded rows that it holds for other ends."""

    def records(self, model: Any, X: Any, y: Array) -> Iterator[Record]:
        Z = model._encoder_.transform(X, warn=False)
        if model._background_:
            yield kept_rows(model._background_.rows, Z, y, model._n_rows_)
        else:
            for member in model._members_:
                yield from records_of(member.estimator, member.columns(Z), y)
