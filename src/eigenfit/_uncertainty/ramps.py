"""Small additive regressions of a residual's size, its quantiles, or the chance of a tie.

They take any loss, and give leave-one-out values. Fisher scoring keeps the same weights in every
step, so one decomposition serves all losses, steps and penalties.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from scipy.special import chdtrc
from scipy.stats import rankdata

from eigenfit._common import Array
from eigenfit._state import NOT_NEGATIVE, Bounds, Floats, Gives, Integers, Stored

_PENALTIES = np.geomspace(1e4, 1, 9)
_DAMPING = 0.6
MOST_LEVELS = 8
_PREDICTION_KNOTS = [0, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1]
_NARROWEST_RAMP = 0.2  # of the prediction, over the median residual there
_MOST_COLUMNS, _N_BINS, _MOST_KNOTS = 6, 6, 16
_FALSE_FINDS = 0.004  # the chance that values seem to vary where they do not


@dataclass
class Ramps(Stored):
    """Features that each rise from 0 to 1 along one column. One of no width marks a code."""

    columns: Annotated[Array, Integers("n_ramps"), Bounds(at_least=-1, below="width")]
    starts: Annotated[Array, Floats("n_ramps")]
    widths: Annotated[Array, Floats("n_ramps"), NOT_NEGATIVE]

    @classmethod
    def between(cls, n_codes: Array, knots: dict[int, Array]) -> Self:
        """`knots` names the columns to use, and their increasing values that the ramps join."""
        ramps: list[tuple[int, float, float]] = []
        for j, points in knots.items():
            if n_codes[j]:
                ramps += [(j, code, 0) for code in range(1, min(n_codes[j], MOST_LEVELS + 1))]
            else:
                ramps += [(j, *ramp) for ramp in zip(points, np.diff(points), strict=False)]
        columns, starts, widths = np.reshape(ramps, (-1, 3)).T.astype(np.float64, order="C")
        return cls(columns.astype(np.intp), starts, widths)

    def for_predictions_times(self, factor: float) -> "Ramps":
        factors = np.where(self.columns < 0, factor, 1.0)
        return Ramps(self.columns, self.starts * factors, self.widths * factors)

    def __call__(self, Z: Array) -> Array:
        past, is_code = Z[:, self.columns] - self.starts, self.widths == 0
        rise = np.clip(past, 0, self.widths) / np.where(is_code, 1, self.widths)
        return np.where(is_code, past == 0, rise)

    def weighted_sum(self, Z: Array, coef: Array) -> Array:
        """Shape (n, k), for coefficients (n_ramps + 1, k) whose last row holds the intercepts."""
        return self(Z) @ coef[:-1] + coef[-1]


#: The declaration of stored ramps, which sets the size of their coefficients.
StoredRamps = Annotated[Ramps, Gives(n_ramps=lambda ramps: len(ramps.columns))]


def prediction_knots(predicted: Array, sizes: Array) -> Array:
    """Quantiles that are well apart, for the residuals' `sizes` (n,) between them.

    Among alike rows, one that is left out is predicted a little lower the higher its own target is.
    A steep ramp would read the target from that, which it cannot do for a new row.
    """
    first, *others = np.unique(np.quantile(predicted, _PREDICTION_KNOTS, method="nearest"))
    kept = [first]
    for knot in others:
        between = (kept[-1] <= predicted) & (predicted <= knot)
        if knot - kept[-1] > _NARROWEST_RAMP * np.median(sizes[between]):
            kept.append(knot)
    return np.array(kept)


def ramps_that_matter(Z: Array, n_codes: Array, values: Array, sizes: Array) -> Ramps:
    """Along the few columns in which the `values` (n,) vary beyond chance, if there are any.

    The last column of Z is the prediction, and `sizes` are those of its residuals.
    """
    n_codes, along_prediction = np.append(n_codes, 0), prediction_knots(Z[:, -1], sizes)
    columns = _screen(Z, n_codes, along_prediction, values)
    levels = np.linspace(0.005, 0.995, int(np.clip(len(Z) // 8, 4, _MOST_KNOTS)))
    knots = {j: np.unique(np.quantile(Z[:, j], levels)) for j in columns.tolist()}
    if knots.pop(Z.shape[1] - 1, None) is not None:
        knots[-1] = along_prediction
    return Ramps.between(n_codes, knots)


def _screen(Z: Array, n_codes: Array, along_prediction: Array, values: Array) -> Array:
    """The columns along which the values' ranks differ, by Kruskal and Wallis's test."""
    ranks = rankdata(values)
    ranks = (ranks - ranks.mean()) / (ranks.std() or 1)
    edges = [*np.quantile(Z[:, :-1], np.arange(1, _N_BINS) / _N_BINS, axis=0).T]
    chances = np.ones(Z.shape[1])
    for j, inner in enumerate([*edges, along_prediction[1:-1]]):
        bins = np.minimum(Z[:, j], MOST_LEVELS + 1) if n_codes[j] else inner.searchsorted(Z[:, j])
        counts = np.bincount(bins := bins.astype(np.intp))
        if (n_filled := np.count_nonzero(counts)) > 1:
            statistic = (np.bincount(bins, ranks) ** 2 / np.maximum(counts, 1)).sum()
            # A steady rise along the bins shows sooner in a test of its own.
            trend = (ranks @ (bins - bins.mean())) ** 2 / (len(bins) * bins.var())
            chances[j] = 2 * min(chdtrc(n_filled - 1, statistic), chdtrc(1, trend))
    leading = np.argsort(chances, kind="stable")[:_MOST_COLUMNS]
    return leading[chances[leading] < _FALSE_FINDS / len(chances)]


class Scoring:
    """Ridge regressions on features (n, p), whose coefficients have the prior `deviations` (p,).

    A row's group is taken to have `design_effect` times its influence, and is left out with it.
    """

    def __init__(
        self, features: Array, deviations: Array, w: Array, design_effect: float = 1.0
    ) -> None:
        self._w, self._mean = w / w.mean(), np.average(features, axis=0, weights=w)
        centred = (features - self._mean) * deviations
        eigenvalues, vectors = np.linalg.eigh(centred.T * self._w @ centred)
        self._features, self._back = centred @ vectors, deviations[:, None] * vectors
        self._shrinkage = 1 / (eigenvalues[:, None] + design_effect * _PENALTIES)
        leverage = self._w[:, None] * (self._features**2 @ self._shrinkage + 1 / len(w))
        leverage *= design_effect
        self._influence = leverage / np.maximum(1 - leverage, 1e-3)

    def fit(
        self,
        start: float,
        step: Callable[[Array], Array],
        loss: Callable[[Array], Array],
        n_steps: int = 12,
    ) -> tuple[Array, Array]:
        """The best penalty's coefficients (p + 1,), intercept last, and left-out values (n,).

        `step` and `loss` take values (n, n_penalties). The first is minus the loss's gradient over
        its expected curvature.
        """
        w, features = self._w, self._features
        coef, level = np.zeros_like(self._shrinkage), np.full(len(_PENALTIES), start)
        for _ in range(n_steps):
            values = features @ coef + level
            working = w[:, None] * (values + step(values))
            coef += _DAMPING * (self._shrinkage * (features.T @ working) - coef)
            level += _DAMPING * (working.mean(axis=0) - level)
        values = features @ coef + level
        left_out = values - step(values) * self._influence
        best = np.argmin(w @ loss(left_out))
        slopes = self._back @ coef[:, best]
        return np.append(slopes, level[best] - self._mean @ slopes), left_out[:, best]
