"""Several targets that each have a posterior of their own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np

from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._solvers.posterior import Posterior
from eigenfit._state import Part, Size, Sizes, require


@dataclass
class SeparatePosteriors(Posterior):
    """Each of the `parts` has one function. The inherited fields describe the first part."""

    parts: Annotated[list[Any], Size("k")]

    def _dependent_parts(self, sizes: Sizes) -> Iterator[Part]:
        for part in self.parts:
            require(isinstance(part, Posterior) and part.ridges is not None, "parts")
            yield "parts", part, {"n_columns": sizes["n_columns"], "k": 1}

    @staticmethod
    def of(parts: list[Posterior]) -> "SeparatePosteriors":
        first, trend_coef = parts[0], np.hstack([part.trend_coef for part in parts])
        shared = first.kernel, first.centers, first.trend, trend_coef, first.ridges, 1.0
        return SeparatePosteriors(*shared, parts)

    @property
    def functions(self) -> list[Any]:
        """What predicts each target."""
        return self.parts

    @property
    def kernels(self) -> Any:
        return [each.kernel for each in self.functions]

    @property
    def dual_coef(self) -> Array | None:
        coefs = [part.dual_coef for part in self.parts]
        is_alike = all(coef is not None and len(coef) == self.centers.shape[0] for coef in coefs)
        return np.hstack(coefs) if is_alike else None

    @property
    def primal_coef(self) -> Array | None:
        coefs = [part.primal_coef for part in self.parts]
        return None if any(coef is None for coef in coefs) else np.hstack(coefs)

    def scaled(self, units: Array | float) -> Self:
        factors = np.broadcast_to(units, len(self.parts)).tolist()
        parts = [part.scaled(factor) for part, factor in zip(self.parts, factors, strict=True)]
        return replace(self, trend_coef=self.trend_coef * units, parts=parts)

    def without_centers(self) -> Self:
        return replace(self, centers=None, parts=[part.without_centers() for part in self.parts])

    def mean(self, X: Any, backend: Backend) -> Array:
        return np.hstack([each.mean(X, backend) for each in self.functions])

    def marginals(self, X: Any, backend: Backend) -> tuple[Array, Array]:
        means, variances = zip(
            *[each.marginals(X, backend) for each in self.functions], strict=True
        )
        return np.hstack(means), np.hstack(variances)

    def covariance(self, X: Any, backend: Backend) -> Array:
        """Shape (n, n, k)."""
        return np.dstack([each.covariance(X, backend) * each.units**2 for each in self.functions])

    def draw_errors(self, X: Any, n_samples: int, random: Any, backend: Backend) -> Array:
        return np.hstack([part.draw_errors(X, n_samples, random, backend) for part in self.parts])

    def gradient(self, X: Any, backend: Backend) -> Array:
        return np.hstack([each.gradient(X, backend) for each in self.functions])

    def with_rows(
        self, X: Any, Y: Array, ridge: Array, backend: Backend
    ) -> tuple["SeparatePosteriors", float]:
        """`ridge` has the shape (n, k)."""
        parts, log_density = [], 0.0
        for part, y, noise in zip(self.parts, Y.T, ridge.T, strict=True):
            grown, added = part.with_rows(X, y[:, None], noise / part.units**2, backend)
            parts.append(grown)
            log_density += added - len(y) * float(np.log(part.units))
        return SeparatePosteriors.of(parts), log_density
