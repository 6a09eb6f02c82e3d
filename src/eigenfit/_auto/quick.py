"""A member's scores for the many made-up rows of Shapley values, to about three digits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from scipy.linalg import solve

from eigenfit._auto.maps import ColumnMap, TableMap, TermMap
from eigenfit._auto.members import Member
from eigenfit._auto.unseen import TypicalLevels
from eigenfit._backends import CpuBackend
from eigenfit._backends.base import blocks
from eigenfit._backends.mixed_tiles import MixedSums, Steps
from eigenfit._backends.numba_tiles import STRIP
from eigenfit._common import Array
from eigenfit._explain.shapley import Paths, QuickScores
from eigenfit._solvers.nearest.posterior import NearestPosterior
from eigenfit._tabular.contrasts import Contrasts
from eigenfit.kernels._mixed import MixedTerm, mixed_terms

_ROUNDING = 3e-7  # of a kernel value in float32
_TOLERANCE = 1e-3  # of the scores' spread
ROW_COST = 600  # of making and mapping a row, in kernel entries
_UPDATE_COST, _UNKNOWN_COST, _NEAREST_COST = 80, 6000, 100_000
_MOST_EXACT_ROWS = 5000  # Their kernel matrix takes 200 MB, and two seconds to solve.
_FEW_CENTERS, _RIDGE = 2 * STRIP, 1e-5


def quick_parts(member: Member, k: int, typical: TypicalLevels | None) -> list[QuickScores]:
    """Functions that add up to the member's scores times its weight."""
    columns, fit, weight, back = (
        member.columns,
        member.estimator,
        member.weight,
        member.targets.back,
    )
    if isinstance(columns, TableMap):
        terms = _quick_terms(member, columns)
        terms = terms if member.targets.limits is None else [QuickScores.sum_of(terms)]
        # Where the map of the targets is affine, the mean of these is the map of the terms' sum.
        n = len(terms)
        parts = [
            term.then(lambda sums: weight / n * back(n * sums + fit.intercept_)) for term in terms
        ]
    else:
        centers = getattr(fit, "centers_", None)
        cost = _UNKNOWN_COST if centers is None else 2 * (ROW_COST + centers.shape[0])
        parts = [QuickScores(lambda Z: weight * member.scores(Z, k, CpuBackend(1)), cost)]
        if isinstance(posterior := getattr(fit, "posterior", None), NearestPosterior):
            exact = cache(partial(_on_all_rows, member, posterior))
            simplify = (lambda Z: exact()) if len(posterior.centers) <= _MOST_EXACT_ROWS else None
            parts = [replace(parts[0], cost=_NEAREST_COST, simplify=simplify)]
    return parts if typical is None else [_with_typical_levels(part, typical) for part in parts]


def _on_all_rows(member: Member, nearest: NearestPosterior) -> QuickScores:
    """Kriging on all rows. It is close to that on the nearest ones, and solves no system a row."""
    kernel, centers = nearest.kernel, nearest.centers
    matrix = kernel._matrix(centers, centers)
    matrix[np.diag_indices_from(matrix)] += nearest.ridges[:, 0] + _RIDGE * matrix.diagonal()
    coef = solve(matrix.T, nearest.residuals, assume_a="pos", overwrite_a=True)
    tiles = kernel._tiles(centers, CpuBackend(1), np.float32)

    def scores(Z: Array) -> Array:
        X = member.columns(Z)
        means = tiles.times(X, coef) + nearest.trend(X) @ nearest.trend_coef
        return member.weight * member.targets.back(means)

    return QuickScores(scores, ROW_COST + 2 * len(centers))


def _with_typical_levels(plain: QuickScores, typical: TypicalLevels) -> QuickScores:
    """As `TypicalLevels.averaged`, in fewer calls.

    Walks start at training rows, so only their ends can have an unseen level.
    """
    in_category = 1.0 * (typical.categories[:, None] == np.arange(typical.categories.max() + 1))

    def averaged(predict: Callable[[Array], Array], Z: Array) -> Array:
        has_unseen = ~(np.abs(Z) @ in_category).all(axis=1)
        if not has_unseen.any():
            return predict(Z)
        rows, n_known = Z[has_unseen], np.count_nonzero(~has_unseen)
        copies = np.where(typical.find_unseen(rows), typical.stand_ins[:, None], rows)
        every = np.vstack([Z[~has_unseen], *copies])
        batches = blocks(len(every), max(len(Z), len(copies)))
        scores = np.concatenate([predict(every[batch]) for batch in batches])
        means = np.empty((len(Z), *scores.shape[1:]))
        means[~has_unseen] = scores[:n_known]
        means[has_unseen] = (
            scores[n_known:].reshape(len(copies), len(rows), *means.shape[1:]).mean(0)
        )
        return means

    def to_ends(paths: Paths, ends: Array) -> Array:
        return plain.along(paths._replace(ends=ends))

    simplify = plain.simplify
    return QuickScores(
        partial(averaged, plain),
        plain.cost,
        lambda paths: averaged(partial(to_ends, paths), paths.ends),
        simplify=simplify and (lambda Z: _with_typical_levels(simplify(Z), typical)),
    )


def _quick_terms(member: Member, columns: TableMap) -> list[QuickScores]:
    fit = member.estimator
    centers, coef = fit.centers_, fit.dual_coef_.reshape(len(fit.centers_), -1)
    few = centers[:: 1 + len(centers) // 32]
    spread = fit.kernel_._tiles(centers, CpuBackend(1), np.float64).times(few, coef).std(axis=0)
    fits_float32 = (_ROUNDING * np.linalg.norm(coef, axis=0) < _TOLERANCE * spread).all()
    dtype, terms = np.float32 if fits_float32 else np.float64, []
    for term, view in zip(mixed_terms(fit.kernel_, centers.shape[1]), columns.terms, strict=True):
        seen, matrix = centers[:, term.columns] * term.factor, view.stretch.matrix
        if matrix is not None:  # The sums do the mixing, so the origin moves in front of it.
            stretch = replace(view.stretch, matrix=None)
            origin = stretch(np.zeros((1, len(matrix))))[0]
            seen[:, : term.n_numbers] += (view.origin - origin @ matrix) * term.factor
            view = replace(view, stretch=stretch, origin=origin)
        sums = _TermSums(term, view, columns.contrasts, matrix, dtype, seen, term.amplitude * coef)
        terms.append(sums.quick())
    return terms


@dataclass
class _TermSums:
    """The sums over the centres for one term of a kernel.

    A step of a walk changes one raw column, and so only a few of the numbers that the term sees.
    Each of those has the end's value or the start's, except a contrast between one column of each.
    The `view` does not mix the numbers, which the `matrix` does if there is one.
    """

    term: MixedTerm
    view: TermMap
    contrasts: Contrasts
    matrix: Array | None
    dtype: type
    centers: Array
    coef: Array
    level: Array | float = 0.0

    def __post_init__(self) -> None:
        term, self._sizes = self.term, np.abs(self.coef).max(axis=0) + 1e-300
        operands = term.n_numbers, term.profile, self.dtype, self.coef / self._sizes, self.matrix
        self._sums = MixedSums(self.centers, *operands)
        self._simplified: QuickScores | None = None

    def quick(self) -> QuickScores:
        (n_centers, width), k = self.centers.shape, self.coef.shape[1]
        # A step takes one exponential for each centre, and an update for each number that changes.
        n_contrasts = self.contrasts.n_pairs
        n_updates = min(1 + 2 * n_contrasts / max(width - n_contrasts, 1), 5)
        per_center = (0.6 + 0.15 * (n_updates + k)) * np.dtype(self.dtype).itemsize / 4
        has_steps = self.matrix is None or self.term.profile != "laplacian"
        return QuickScores(
            self.at,
            (n_centers + STRIP // 2) * per_center + _UPDATE_COST * n_updates,
            self.along if has_steps else None,
            simplify=self.simplified if n_centers >= 3 * _FEW_CENTERS else None,
        )

    def simplified(self, Z: Array) -> QuickScores:
        """The least-squares fit on these rows by the centres with the largest coefficients."""
        if self._simplified is None:
            order = np.argsort(-np.linalg.norm(self.coef / self._sizes, axis=1), kind="stable")
            kept = order[:_FEW_CENTERS]
            few = replace(self, centers=self.centers[kept], coef=self.coef[kept])
            rows = self._mapped(Z)
            kernel, targets = few._sums.kernel(rows), self._sums.at(rows) * self._sizes
            means = kernel.mean(axis=0)
            kernel -= means
            gram = kernel.T @ kernel
            gram += (_RIDGE * gram.diagonal().mean() + 1e-300) * np.eye(len(gram))
            coef = np.linalg.solve(gram, kernel.T @ targets)
            level = targets.mean(axis=0) - means @ coef
            self._simplified = replace(few, coef=coef, level=level).quick()
        return self._simplified

    def _mapped(self, Z: Array) -> Array:
        return self.view(self.contrasts.beside(Z)) * self.term.factor

    def at(self, Z: Array) -> Array:
        return self._sums.at(self._mapped(Z)) * self._sizes + self.level

    def along(self, paths: Paths) -> Array:
        view, width = self.view, len(paths.players)
        is_contrast = view.numbers >= width
        pairs = view.numbers[is_contrast] - width
        sides = np.tile(np.r_[view.numbers, view.categories], (2, 1))
        sides[:, np.flatnonzero(is_contrast)] = self.contrasts.all_pairs[:, pairs]
        is_moving = (paths.ends[:, None, sides] != paths.starts[:, sides]).any(axis=(0, 1))
        crossed = np.flatnonzero(is_contrast & is_moving.all(axis=0)[: len(is_contrast)])
        steps = Steps(
            self._mapped(paths.ends),
            self._mapped(paths.starts),
            paths.turns,
            paths.players[np.where(is_moving, sides, sides[::-1])],
            crossed,
            self._crossed(paths, crossed),
        )
        return self._sums.along(steps) * self._sizes + self.level

    def _crossed(self, paths: Paths, numbers: Array) -> Array:
        """Contrasts (2, n, n_walks, len(numbers)) whose first, or second, column is the start's."""
        n, n_walks, view, contrasts = (
            len(paths.ends),
            len(paths.starts),
            self.view,
            self.contrasts,
        )
        if not len(numbers):
            return np.empty((2, n, n_walks, 0))
        pairs = view.numbers[numbers] - len(paths.players)
        first, second = contrasts.all_pairs[:, pairs]
        sides = np.empty((2, n, n_walks, 2, len(pairs)))
        sides[0, :, :, 0], sides[0, :, :, 1] = paths.starts[:, first], paths.ends[:, None, second]
        sides[1, :, :, 0], sides[1, :, :, 1] = paths.ends[:, None, first], paths.starts[:, second]
        values = contrasts.values(pairs, *sides.reshape(-1, 2, len(pairs)).swapaxes(0, 1))
        knots, slopes = view.stretch.knots, view.stretch.slopes
        if knots is not None and slopes is not None:
            values = ColumnMap(knots[numbers], slopes[numbers])(values)
        return ((values - view.origin[numbers]) * self.term.factor).reshape(2, n, n_walks, -1)
