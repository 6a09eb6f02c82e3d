"""The l1 path of a basis expansion, and the choice of reg along it."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lars_path, lasso_path

from eigenfit import _thresholds as thresholds
from eigenfit._backends.memory import require_memory
from eigenfit._common import EPS, Array
from eigenfit._data.dataset import ArrayDataset
from eigenfit._data.rows import Rows, Summary
from eigenfit._selection import sparse_eric
from eigenfit._solvers.features import CenterFeatures
from eigenfit._solvers.fold_moments import MOST_STORED_FOLDS, FoldMoments
from eigenfit._solvers.moments import Moments
from eigenfit._solvers.problem import (
    Curve,
    Expansion,
    Fit,
    HeldOut,
    LeastSquares,
    Solution,
)
from eigenfit._solvers.validation import Validation, pooled, require_training_rows

_POINTS_PER_DECADE = 12


@dataclass(frozen=True)
class _System:
    """A least-squares problem in few rows: the mean squared error is ``‖Z - A coef‖² + rest``."""

    A: Array  # (r, n)
    Z: Array  # (r, k)
    rest: Array  # (k,)
    feature_mean: Array  # (n,), zero without an intercept
    target_mean: Array  # (k,), zero without an intercept

    @staticmethod
    def of_rows(F: Array, rows: Rows, intercept: bool) -> "_System":
        features, targets = Summary.of(F, rows.w).mean, Summary.of(rows.Y, rows.w).mean
        features, targets = features * intercept, targets * intercept
        root_p = np.sqrt(rows.w / rows.w.sum())[:, None]
        A, Z = root_p * (F - features), root_p * (rows.Y - targets)
        return _System(A, Z, np.zeros(len(targets)), features, targets)

    @staticmethod
    def of_moments(moments: Moments, intercept: bool) -> "_System":
        """A is a square root of the Gram matrix."""
        moments = moments if intercept else moments.about_zero()
        gram = np.tril(moments.gram) / moments.weight
        spread = Summary(1, moments.feature_mean, np.maximum(gram.diagonal(), 0)).spread
        # In unit columns, rounding in a large one does not swamp a small one.
        inverse = 1 / np.where(spread > 0, spread, np.inf)
        values, vectors = np.linalg.eigh(gram * inverse * inverse[:, None])
        kept = values > 16 * EPS * max(values[-1], 1)
        roots, vectors = np.sqrt(values[kept])[:, None], vectors[:, kept].T
        Z = (vectors * inverse) @ moments.cross / moments.weight / roots
        rest = np.maximum(moments.scatter / moments.weight - (Z**2).sum(axis=0), 0)
        return _System(roots * vectors * spread, Z, rest, moments.feature_mean, moments.target_mean)

    @cached_property
    def target_spread(self) -> Array:
        return np.sqrt((self.Z**2).sum(axis=0) + self.rest)

    def grid(self) -> Array:
        """Regs from one that zeroes all coefficients to one that admits small columns."""
        high = np.abs(self.A.T @ self.Z).max()
        if not high > 0:
            return np.ones(1)
        sizes, spread = np.linalg.norm(self.A, axis=0), self.target_spread
        low = 1e-5 * min(high, sizes[sizes > 0].min() * spread[spread > 0].min())
        decades = min(np.log10(high / low), 12)
        steps = np.arange(int(_POINTS_PER_DECADE * decades + 0.5) + 1)
        return high * (1 + 1e-9) * 10.0 ** (-steps / _POINTS_PER_DECADE)

    def path(self, regs: Array) -> tuple[Array, Array]:
        """Coefficients (n_regs, k, n), and whether they converged (n_regs,)."""
        A = self.A
        gram = A.T @ A if A.shape[1] <= 2 * len(A) else None
        coef, converged = zip(*[_l1_path(A, gram, z, regs) for z in self.Z.T], strict=True)
        return np.stack(coef, axis=1), np.all(converged, axis=0)

    def fit(self, expansion: Expansion, coef: Array) -> Fit:
        """The functions with coefficients (..., k, n)."""
        intercept = self.target_mean - coef @ self.feature_mean
        return Fit(expansion, coef.reshape(-1, coef.shape[-1]).T, intercept.ravel())


def solve_lasso(problem: LeastSquares) -> tuple[Solution, bool]:
    """Fit a `Basis` by "cv" over the problem's folds, or by "eric". Also say if it converged."""
    expansion, data = Expansion(problem.kernel, None), problem.data
    systems = _systems(problem, expansion)
    full_system = next(systems)
    regs = full_system.grid() if problem.regs is None else problem.regs
    coef, converged = full_system.path(regs)
    validation = Validation(problem, len(regs))
    if problem.folds:
        for split, fold_system in zip(problem.folds.splits, systems, strict=True):
            validation.add(split, fold_system.fit(expansion, fold_system.path(regs)[0]))
        scores = validation.errors
    else:
        scores = _entropy_scores(problem, full_system, coef)
    n_used = np.count_nonzero(coef, axis=2).mean(axis=1)
    curve = Curve(regs, pooled(scores, per_target=False), n_used, data.n_distinct)
    best = curve.best[0]
    fit = full_system.fit(expansion, coef[best])
    held_out = (
        validation.held_out(curve.best) if problem.folds else _held_out(problem, full_system, fit)
    )
    return Solution(fit, curve, held_out), bool(converged[best])


def _systems(problem: LeastSquares, expansion: Expansion) -> Iterator[_System]:
    """The problem on all rows, and then on each split's training rows."""
    data, backend, folds = problem.data, problem.backend, problem.folds
    splits = folds.splits if folds else []
    tiles = expansion.tiles(backend)
    n = tiles.width
    wide = isinstance(data, ArrayDataset) and n >= data.n_rows
    entries = 6 * n * data.n_rows if wide else (8 + min(len(splits), MOST_STORED_FOLDS)) * n**2
    needed = 8 * (entries + 300 * n * data.n_targets)
    job = f"An l1 path over {n:,} functions"
    require_memory(needed, backend.free_memory(), job, "Use a basis of fewer functions.")

    if wide:
        rows = problem.array.rows()
        F = backend.to_numpy(tiles.matrix(rows.X))
        yield _System.of_rows(F, rows, problem.intercept)
        for split in splits:
            train = split.train(rows)
            require_training_rows(len(train))
            yield _System.of_rows(F[split.train_counts(rows.ids) > 0], train, problem.intercept)
        return

    moments = FoldMoments(problem, CenterFeatures(expansion))
    yield _System.of_moments(moments.total, problem.intercept)
    for split in splits:
        yield _System.of_moments(moments.training(split), problem.intercept)


def _l1_path(A: Array, gram: Array | None, z: Array, regs: Array) -> tuple[Array, Array]:
    """Minimise ``‖z - A coef‖² / 2 + reg ‖coef‖₁`` at each of the decreasing regs.

    Least angle regression is exact and unhurt by nearly dependent functions, on which coordinate
    descent crawls. But ties and exact dependence can derail it. So each of its answers is checked,
    and coordinate descent repairs those that fail.
    """
    coef, converged = np.zeros((len(regs), A.shape[1])), np.ones(len(regs), dtype=bool)
    if not (A.T @ z).any():
        return coef, converged
    n_positive = np.count_nonzero(regs)
    if n_positive < len(regs):
        coef[-1] = np.linalg.lstsq(A, z)[0]
    if not n_positive:
        return coef, converged
    regs = regs[:n_positive]
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        coef[:n_positive] = _least_angles(A, gram, z, regs)
        costs, gaps = _cost_and_gap(A, z, coef[:n_positive], regs)
        for i in np.flatnonzero(~(gaps <= 1e-9 * (z @ z))):
            earlier = coef[i - 1] if i else np.zeros(A.shape[1])
            is_better = costs[i] < _cost_and_gap(A, z, earlier, regs[i])[0]
            coef[i] = lasso_path(
                A,
                z,
                alphas=[regs[i] / len(A)],
                precompute=False if gram is None else gram,
                coef_init=np.array(coef[i] if is_better else earlier),
                tol=1e-9,
                max_iter=int(np.clip(1e8 / A.size, 200, 5000)),
            )[1][:, 0]
            cost, gap = _cost_and_gap(A, z, coef[i], regs[i])
            # The duality gap is useless at a reg near zero, so compare with least squares.
            if gap > 1e-4 * (z @ z):
                least = np.sum((z - A @ np.linalg.lstsq(A, z)[0]) ** 2) / 2
                converged[i] = cost - least <= 1e-4 * (z @ z)
    return coef, converged


def _least_angles(A: Array, gram: Array | None, z: Array, regs: Array) -> Array:
    # scikit-learn's tolerances are absolute, so give it typical columns of size 1 and regs above 1.
    sizes = np.linalg.norm(A, axis=0)
    unit = np.median(sizes[sizes > 0])
    floor = max(regs[-1], 1e-14 * np.abs(A.T @ z).max())
    stretch = len(A) * unit / floor
    knots, _, coef = lars_path(
        A / unit,
        z * stretch,
        Gram=None if gram is None else gram / unit**2,
        alpha_min=1.0,
        method="lasso",
        max_iter=100 + 8 * min(A.shape),
    )
    # The path is straight between its knots.
    knots = np.minimum.accumulate(knots)
    position = np.interp(-regs / floor, -knots, np.arange(len(knots)))
    below, fraction = position.astype(int), position % 1
    interpolated = (
        coef[:, below] * (1 - fraction) + coef[:, np.ceil(position).astype(int)] * fraction
    )
    return interpolated.T / (stretch * unit)


def _cost_and_gap(A: Array, z: Array, coef: Array, regs: Array) -> tuple[Array, Array]:
    """The objective at coef (..., n), and by duality how far above its minimum that can be."""
    residuals = z - coef @ A.T
    squares = (residuals**2).sum(axis=-1)
    cost = squares / 2 + regs * np.abs(coef).sum(axis=-1)
    shrink = regs / np.maximum(np.abs(residuals @ A).max(axis=-1), regs)
    return cost, cost - shrink * (residuals @ z) + shrink**2 * squares / 2


def _entropy_scores(problem: LeastSquares, full_system: _System, coef: Array) -> Array:
    """Shape (n_regs, k)."""
    m = problem.data.n_distinct
    axes = np.linalg.svd(full_system.A, compute_uv=False)
    errors = ((full_system.Z.T - coef @ full_system.A.T) ** 2).sum(axis=2) + full_system.rest
    scores = [
        sparse_eric(coef[:, j], errors[:, j], axes, spread, m, m - problem.intercept)
        for j, spread in enumerate(full_system.target_spread)
    ]
    return np.transpose(scores)


def _held_out(problem: LeastSquares, full_system: _System, fit: Fit) -> HeldOut:
    """Leave-one-out residuals, exact for rows whose absence changes no coefficient's sign."""
    data, backend = problem.data, problem.backend
    rows = data.spare(2 * thresholds.HELD_OUT_ROWS)
    F = backend.to_numpy(fit.expansion.tiles(backend).matrix(rows.X)) - full_system.feature_mean
    residuals = rows.Y - full_system.target_mean - F @ fit.coef
    p = rows.w / data.targets.weight
    for target, used in enumerate(fit.coef.T != 0):
        whitened = F[:, used] @ np.linalg.pinv(full_system.A[:, used])
        leverage = p * (problem.intercept + (whitened**2).sum(axis=1))
        residuals[:, target] /= np.maximum(1 - leverage, p)
    return HeldOut(rows, residuals)
