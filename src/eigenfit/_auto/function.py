"""An Auto model's function, and its quick form for the many made-up rows of Shapley values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np

from eigenfit._auto.forecast import Forecast
from eigenfit._auto.maps import TableMap
from eigenfit._auto.members import Member
from eigenfit._auto.repeats import Repeats
from eigenfit._auto.unseen import TypicalLevels
from eigenfit._backends import CpuBackend
from eigenfit._backends.mixed_tiles import MixedTiles
from eigenfit._common import Array
from eigenfit._estimators.predictor import Function, Hardware, Lowest
from eigenfit._explain.shapley import QuickScores
from eigenfit._state import NOT_EMPTY, Size
from eigenfit.kernels._mixed import mixed_terms

_ROUNDING = 3e-7  # of a kernel value in float32
_TOLERANCE = 1e-3  # of the scores' spread
_OVERHEAD = 600  # of making and mapping a row, in kernel entries
_UNKNOWN_COST, _NEAREST_COST = 6000, 50_000


@dataclass
class Blend(Function):
    """A weighted mean of members, with corrections for unseen levels, repeats and the future."""

    members: Annotated[list[Member], NOT_EMPTY]
    n_targets: Annotated[int, Size("k")]
    lowest: Lowest
    repeats: Repeats | None = None
    typical_levels: TypicalLevels | None = None
    forecast: Forecast | None = None

    def __call__(self, Z: Array, hardware: Hardware) -> Array:
        return self._corrected(Z, partial(self.without_repeats, hardware=hardware))

    def without_repeats(self, Z: Array, hardware: Hardware) -> Array:
        return self.mean_of(self.member_scores(Z, hardware))

    def member_scores(self, Z: Array, hardware: Hardware) -> Array:
        """Shape (n_members, n, k)."""
        k, backend = self.n_targets, hardware.backend()
        members = [partial(member.scores, n_targets=k, backend=backend) for member in self.members]
        if (typical := self.typical_levels) is None:
            return np.array([predict(Z) for predict in members])
        return np.array([typical.averaged(predict(Z), Z, predict) for predict in members])

    def mean_of(self, values: Array) -> Array:
        """The weighted mean (n, k) of the members' scores (n_members, n, k)."""
        return self.clipped(np.tensordot([member.weight for member in self.members], values, 1))

    def copied_share(self, Z: Array) -> Array | float:
        return 0.0 if self.repeats is None else self.repeats.copied_share(self.repeats(Z))

    def quick(self) -> QuickScores:
        members = [_quick_member(member, self.n_targets) for member in self.members]
        if self.typical_levels is not None:
            members = [_with_typical_levels(member, self.typical_levels) for member in members]

        def scores(Z: Array, n_steps: int) -> Array:
            def total(rows: Array) -> Array:
                steps = n_steps if rows is Z else 1
                return self.clipped(np.sum([member(rows, steps) for member in members], axis=0))

            return self._with_forecast(Z, self._with_repeats(Z, total(Z)), total)

        parts = [part for member in members for part in member.parts or [member]]
        if (repeats := self.repeats) is not None:
            parts.append(QuickScores(lambda Z, _: repeats(Z), _OVERHEAD))
        cost = sum(part.cost for part in parts)
        # A forecast is no sum of the members' parts.
        return QuickScores(scores, cost, () if self.forecast else tuple(parts))

    def _corrected(self, Z: Array, members: Callable[[Array], Array]) -> Array:
        if self.forecast is None:
            return self._with_repeats(Z, members(Z))
        scores = np.empty((len(Z), self.n_targets))
        if len(past := np.flatnonzero(~self.forecast.is_future(Z))):
            scores[past] = self._with_repeats(Z[past], members(Z[past]))
        return self._with_forecast(Z, scores, members)

    def _with_forecast(self, Z: Array, scores: Array, members: Callable[[Array], Array]) -> Array:
        if forecast := self.forecast:
            for rows in forecast.future_rows(Z):
                base = forecast.base(Z[rows], members)
                scores[rows] = self.clipped(forecast.predict(Z[rows], base))
        return scores

    def _with_repeats(self, Z: Array, scores: Array) -> Array:
        return scores if self.repeats is None else self.clipped(scores + self.repeats(Z))


def _with_typical_levels(plain: QuickScores, typical: TypicalLevels) -> QuickScores:
    parts = tuple(_with_typical_levels(part, typical) for part in plain.parts)
    return QuickScores(lambda Z, n: typical.averaged(plain(Z, n), Z, plain), plain.cost, parts)


def _quick_member(member: Member, n_targets: int) -> QuickScores:
    """Times its weight."""
    columns, fit, weight = member.columns, member.estimator, member.weight
    if not isinstance(columns, TableMap):
        centers = getattr(fit, "centers_", None)
        cost = _UNKNOWN_COST if centers is None else 2 * (_OVERHEAD + centers.shape[0])
        cost = _NEAREST_COST if getattr(fit, "solver_", "") == "nearest" else cost
        return QuickScores(lambda Z, _: weight * member.scores(Z, n_targets, CpuBackend(1)), cost)
    terms, back = _quick_terms(member, columns), member.targets.back

    def of(chosen: list[QuickScores], parts: tuple[QuickScores, ...] = ()) -> QuickScores:
        def scores(Z: Array, n_steps: int) -> Array:
            values = columns.contrasts.beside(Z)
            return weight * back(sum(term(values, n_steps) for term in chosen) + fit.intercept_)

        return QuickScores(scores, sum(term.cost for term in chosen), parts)

    is_affine = member.targets.limits is None
    return of(terms, tuple(of([term]) for term in terms) if is_affine else ())


def _quick_terms(member: Member, columns: TableMap) -> list[QuickScores]:
    """The sums over the centres, as functions of encoded rows beside their contrasts."""
    fit = member.estimator
    centers, coef = fit.centers_, fit.dual_coef_.reshape(len(fit.centers_), -1)
    few = centers[:: 1 + len(centers) // 32]
    spread = fit.kernel_._tiles(centers, CpuBackend(1), np.float64).times(few, coef).std(axis=0)
    fits_float32 = (_ROUNDING * np.linalg.norm(coef, axis=0) < _TOLERANCE * spread).all()
    dtype, sizes = np.float32 if fits_float32 else np.float64, np.abs(coef).max(axis=0) + 1e-300
    coef = coef / sizes

    def quick(term: Any, view: Any) -> QuickScores:
        seen = centers[:, term.columns] * term.factor
        tiles = MixedTiles(seen, term.n_numbers, term.profile, CpuBackend(1), dtype)

        def scores(values: Array, n_steps: int) -> Array:
            sums = tiles.times_along(view(values) * term.factor, coef, n_steps)
            return sums * (term.amplitude * sizes)

        # Where columns are mixed, one that changes moves all the others.
        width = seen.shape[1] * (1 if view.stretch.matrix is None else 3)
        entries = len(centers) * (1 if fits_float32 else 2.5)
        return QuickScores(scores, (_OVERHEAD + entries) * (0.75 + width / 56))

    terms = mixed_terms(fit.kernel_, centers.shape[1])
    return [quick(term, view) for term, view in zip(terms, columns.terms, strict=True)]
