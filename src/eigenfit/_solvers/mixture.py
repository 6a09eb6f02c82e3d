"""The average of posteriors whose kernels were drawn from their own posterior."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Annotated, Any, Self

import numpy as np

from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._solvers.posterior import ExpansionPosterior
from eigenfit._state import NOT_EMPTY, Sizes, require


@dataclass
class MixturePosterior(ExpansionPosterior):
    """It predicts by the mean and the variance of all `draws`.

    The fields that it inherits are those of the most probable kernel, and only describe the fit.
    """

    draws: Annotated[list[ExpansionPosterior], NOT_EMPTY] = field(default_factory=list)

    def _check_state(self, sizes: Sizes) -> None:
        for draw in self.draws:
            require(draw.ridges is not None and draw.ridges.shape[1] == 1, "draws")

    @staticmethod
    def around(mode: ExpansionPosterior, draws: list[ExpansionPosterior]) -> "MixturePosterior":
        fields = {name: getattr(mode, name) for name in ExpansionPosterior.__dataclass_fields__}
        if mode.slopes is not None:  # A linear model's coefficients are those that it predicts by.
            fields["trend_coef"] = np.mean([draw.trend_coef for draw in draws], axis=0)
        return MixturePosterior(**fields, draws=draws)

    def scaled(self, units: Array | float) -> Self:
        return replace(super().scaled(units), draws=[draw.scaled(units) for draw in self.draws])

    def without_centers(self) -> Self:
        return replace(self, centers=None, draws=[draw.without_centers() for draw in self.draws])

    @property
    def primal_coef(self) -> Array | None:
        coefs: list[Any] = [draw.primal_coef for draw in self.draws]
        return None if coefs[0] is None else np.mean(coefs, axis=0)

    def mean(self, X: Any, backend: Backend) -> Array:
        return self._average(draw.mean(X, backend) for draw in self.draws)

    def _average(self, values: Iterable[Array]) -> Array:
        return reduce(np.add, values) / len(self.draws)

    def marginals(self, X: Any, backend: Backend) -> tuple[Array, Array]:
        return mixed_moments([draw.marginals(X, backend) for draw in self.draws])

    def covariance(self, X: Any, backend: Backend) -> Array:
        """Shape (n, n, k), since the draws' means differ by more for some functions than others."""
        means = np.array([draw.mean(X, backend) / self.units for draw in self.draws])
        offsets = (means - means.mean(axis=0)).T
        within = sum(draw.covariance(X, backend) for draw in self.draws)
        return (within + offsets @ offsets.swapaxes(1, 2)).T / len(self.draws)

    def gradient(self, X: Any, backend: Backend) -> Array:
        return self._average(draw.gradient(X, backend) for draw in self.draws)

    def with_rows(
        self, X: Any, Y: Array, ridge: Array, backend: Backend
    ) -> tuple["MixturePosterior", float]:
        """`ridge` is the mean over the draws, each of which scales it as it does its others."""
        sizes = [float(np.median(each.ridges)) for each in (self, *self.draws)]  # type: ignore[arg-type]
        first, *others = np.divide(sizes, np.mean(sizes[1:]) or 1)
        mode, log_density = super().with_rows(X, Y, ridge * first, backend)
        draws = [
            draw.with_rows(X, Y, ridge * factor, backend)[0]
            for draw, factor in zip(self.draws, others, strict=True)
        ]
        return MixturePosterior.around(mode, draws), log_density


def mixed_moments(moments: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    """The mean and the variance of an even mixture, from those of its parts."""
    mean = sum(part for part, _ in moments) / len(moments)
    return mean, sum(variance + (part - mean) * (part - mean) for part, variance in moments) / len(
        moments
    )
