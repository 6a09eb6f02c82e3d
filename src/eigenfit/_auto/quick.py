"""An Auto model's scores at very many made-up rows, to about three digits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from eigenfit._auto.maps import TableMap
from eigenfit._auto.members import Member
from eigenfit._backends import CpuBackend
from eigenfit._backends.mixed_tiles import MixedTiles
from eigenfit._common import Array
from eigenfit.kernels._mixed import mixed_terms

_ROUNDING = 3e-7  # of a kernel value in float32
_TOLERANCE = 1e-3  # of the scores' spread
_OVERHEAD = 600  # of making and mapping a row, in kernel entries
_UNKNOWN_COST, _NEAREST_COST = 6000, 50_000


@dataclass(frozen=True)
class QuickScores:
    """From encoded rows (n, width) to scores (n, k), at about `cost` kernel entries a row.

    Its `parts`, if it has any, add up to it but for a constant and the limits of the target.
    """

    function: Callable[[Array, int], Array]
    cost: float
    parts: tuple["QuickScores", ...] = ()

    def __call__(self, Z: Array, n_steps: int = 1) -> Array:
        """It is fastest for runs of `n_steps` rows that each differ little from the one before."""
        return self.function(Z, n_steps)


def quick_scores(model: Any) -> QuickScores:
    members = [_quick_member(member, model._n_targets_) for member in model._members_]
    if model._typical_levels_ is not None:
        members = [_with_typical_levels(member, model._typical_levels_) for member in members]

    def scores(Z: Array, n_steps: int) -> Array:
        blend = sum(member(Z, n_steps) for member in members)
        return model._with_repeats(Z, model._supported(blend))

    parts = [part for member in members for part in member.parts or [member]]
    if model._repeats_ is not None:
        parts.append(QuickScores(lambda Z, _: model._repeats_(Z), _OVERHEAD))
    return QuickScores(scores, sum(part.cost for part in parts), tuple(parts))


def _with_typical_levels(plain: QuickScores, typical: Any) -> QuickScores:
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
    is_tame = (_ROUNDING * np.linalg.norm(coef, axis=0) < _TOLERANCE * spread).all()
    dtype, sizes = np.float32 if is_tame else np.float64, np.abs(coef).max(axis=0) + 1e-300
    coef = coef / sizes

    def quick(term: Any, view: Any) -> QuickScores:
        seen = centers[:, term.columns] * term.factor
        tiles = MixedTiles(seen, term.n_numbers, term.profile, CpuBackend(1), dtype)

        def scores(values: Array, n_steps: int) -> Array:
            found = tiles.times_along(view(values) * term.factor, coef, n_steps)
            return found * (term.amplitude * sizes)

        # Where columns are mixed, one that changes moves all the others.
        width = seen.shape[1] * (1 if view.stretch.matrix is None else 3)
        entries = len(centers) * (1 if is_tame else 2.5)
        return QuickScores(scores, (_OVERHEAD + entries) * (0.75 + width / 56))

    terms = mixed_terms(fit.kernel_, centers.shape[1])
    return [quick(term, view) for term, view in zip(terms, columns.terms, strict=True)]
