"""From a table's targets and weights to what a likelihood takes, and back to the link's units."""

from dataclasses import dataclass

import numpy as np

from eigenfit._additive.objective import RowModel
from eigenfit._common import Array
from eigenfit._data.weights import capped_weights
from eigenfit._estimators.training_set import Observations
from eigenfit._inference.likelihoods import Logistic, Softmax
from eigenfit._input.targets import Targets, class_shares, winning_codes
from eigenfit._tabular.scalings import Classes, Relative, Scaling, Standardised
from eigenfit._tabular.tasks import ClassTask
from eigenfit._uncertainty.probabilities import PLAIN_SLOPES

_STARTING_DISPERSION = 0.3


class LogOddsTask(ClassTask):
    """The scores are log odds and stay so, since a calibration would bend the effects."""

    def _slopes(self, rows: Observations) -> Array:
        return PLAIN_SLOPES


class LogOdds(Classes):
    """Classes whose scores are the plain log odds. Weights are not taken for evidence.

    A few heavy rows would leave next to nothing to learn from, so their weights are capped. The
    exception is a table of counts, in which each row stands for so many separate `draws` (n,). Only
    the rest of its weight is then its class's.
    """

    def __init__(self, Y: Array, w: Array, draws: Array | None) -> None:
        shares = class_shares(Y)
        capped = capped_weights(w, winning_codes(Y)) if draws is None else None
        self._caps = None if capped is None else (capped[:, None] * shares).max(axis=0)
        super().__init__(Y, w if capped is None else capped)
        self.likelihood = Logistic() if Y.shape[1] == 1 else Softmax()
        if draws is not None:
            weights, counts = np.array([w, draws]) @ shares
            self._weights = np.divide(weights, counts, np.ones(len(counts)), where=counts > 0)
            self._offsets = self._log_odds(self._weights)

    def standardise(self, Y: Array, w: Array) -> tuple[Array, Array]:
        capped = w if self._caps is None else np.minimum(w, self._caps[winning_codes(Y)])
        return super().standardise(Y, capped)

    def scores(self, latent: Array) -> Array:
        return latent + self._offsets


@dataclass(frozen=True)
class Link:
    """The scaling of one fit's targets."""

    targets: Targets
    scaling: Scaling

    def __call__(self, y: Array, w: Array) -> tuple[Array, Array]:
        return self.scaling.standardise(*self.targets.encode(y, w)[1:])

    @property
    def is_logarithm(self) -> bool:
        return isinstance(self.scaling, Relative)

    def start(self, Y: Array, w: Array) -> tuple[RowModel, Array]:
        """A first guess at the noise, and the level (k,) of the latent values."""
        likelihood, ones = self.scaling.likelihood, np.ones(Y.shape[1])
        noise = 1.0
        if likelihood.has_noise:
            noise = self.scaling.variance / 2 if likelihood.is_gaussian else self.scaling.noise
        likelihood = likelihood.with_dispersion(_STARTING_DISPERSION)
        model = RowModel(likelihood, noise * ones, self.scaling.variance / 4 * ones)
        return model, likelihood.start(Y, w)[0]

    def affine(self, model: RowModel, has_groups: bool) -> tuple[Array, Array]:
        """The matrix (k, k) and the origin (k,) that turn latent values into the link's."""
        k, scaling = len(model.noise), self.scaling
        units = np.ones(k) if scaling.targets.unit is None else scaling.targets.unit
        if isinstance(scaling, Standardised):
            origin, one = (scaling.scores(np.full(k, value)) * units for value in (0.0, 1.0))
            return np.diag(one - origin), origin
        if self.is_logarithm:
            return np.eye(k), np.log(units)
        # Over the effects of new groups, the log odds average out to smaller ones (Zeger, 1988).
        spread = has_groups * model.group_variance.mean() * min(k, 2)
        centring = np.eye(k) - (k > 1) / k
        return centring / np.sqrt(1 + 0.346 * spread), scaling.scores(np.zeros(k))
