"""Parts of released models that no migration can express in today's classes.

Nothing is fitted this way any more. Each class stands in for one of today's, behind its interface.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from eigenfit._auto.function import Blend
from eigenfit._auto.maps import ColumnMap
from eigenfit._backends import Backend
from eigenfit._certify.records import Record, kept_rows, records_of
from eigenfit._columns.codings import CategoryCoding
from eigenfit._common import Array
from eigenfit._estimators.predictor import Hardware, Predictor
from eigenfit._estimators.table_model import predictor_of
from eigenfit._state import NOT_EMPTY, Floats, NotKept, Size, Stored, require
from eigenfit._uncertainty.conformal import Calibrator, SizeCalibrator
from eigenfit._uncertainty.row_variances import NewRows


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
    """In the place of `Quantiles`. It holds what intervals need, and refuses all else."""

    calibrator: SizeCalibrator
    noise: Annotated[list[NoiseModel | None], Size("k")]

    @property
    def of_constant_width(self) -> Calibrator | None:
        """The calibrator, if it needs no scale."""
        return None if any(self.noise) else self.calibrator


@dataclass
class SymmetricPredictor(Predictor):
    """The scale of its intervals depends on how far the members disagree."""

    function: Blend
    calibration: SymmetricIntervals

    def interval(
        self, Z: Array, predicted: Array, new: NewRows, coverage: float, hardware: Hardware
    ) -> Array:
        if new.w is not None or new.known is not None:
            raise ValueError(self.calibration.message)
        scale, blend = np.ones_like(predicted), self.function
        if any(self.calibration.noise):
            weights = [member.weight for member in blend.members]
            gaps = np.tensordot(weights, np.abs(blend.member_scores(Z, hardware) - predicted), 1)
            seen = blend.members[0].columns(Z)
            for j, noise in enumerate(self.calibration.noise):
                if noise:
                    scale[:, j] = noise(seen, predicted[:, j], gaps[:, j], hardware.backend())
        return self.calibration.calibrator.interval(predicted, coverage, scale)


@dataclass
class RetainedRows(NotKept):
    """In the place of a blend's `Fingerprint`: the encoded rows that it holds for other ends."""

    def records(self, model: Any, X: Any, y: Array) -> Iterator[Record]:
        predictor: Any = predictor_of(model)
        Z = predictor.encoder.transform(X, warn=False)
        if predictor.background:
            yield kept_rows(predictor.background.rows, Z, y, model._record_.n_rows)
        else:
            for member in predictor.function.members:
                yield from records_of(member.estimator, member.columns(Z), y)
