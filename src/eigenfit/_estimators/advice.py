"""Warnings about a finished fit. Each must be rare enough to be worth reading."""

import numpy as np

from eigenfit._data.dataset import ArrayDataset
from eigenfit._estimators.training_set import TrainingSet
from eigenfit._options import option
from eigenfit._solvers import roughness
from eigenfit._solvers.nearest.kriging import is_stationary
from eigenfit._solvers.problem import LeastSquares, Problem, Solution
from eigenfit._tuning.dependence import leans_on_neighbours
from eigenfit.kernels._base import leaves
from eigenfit.kernels._dot_product import DotProduct, Linear
from eigenfit.kernels._names import Lookup
from eigenfit.kernels._sparse import SparseRows


def give_advice(problem: LeastSquares, solution: Solution, training: TrainingSet) -> list[str]:
    data, curve = problem.data, solution.curve
    first = data.sample(8).X
    several = data.n_rows > 1 or training.given is not None
    if several and (first == first[0]).all() and not data.columns.spread.any():
        outcome = "predicts the mean of y" if problem.intercept else "cannot tell rows apart"
        return [f"No column of X varies, so the model {outcome}. Check how X was built."]

    advice = []
    if _rounding_hides_columns(problem):
        advice.append(
            "The columns of X are so large, or so unlike in size, that rounding in this kernel "
            "hides some of them. Standardise them first, as with StandardScaler."
        )
    if problem.regs is not None and len(curve.regs) > 1 and _is_noisy(problem, solution):
        for edge, side, remedy in ((0, "largest", "larger"), (-1, "smallest", "smaller")):
            if curve.regs[edge] in curve.regs[curve.best] and curve.regs[edge] > 0:
                advice.append(
                    f"The best reg, {curve.regs[edge]:.3g}, is the {side} and so at the edge of "
                    f"the grid. Add {remedy} values, or use {option('reg', 'auto')}."
                )
    return advice


def advise_on_dependence(problem: Problem, solution: Solution) -> list[str]:
    """Warn of dependent rows, if reg was chosen as if they were independent."""
    curve = solution.curve
    chosen = len(curve.regs) > 1 and problem.folds is None
    if (
        not chosen
        or not isinstance(problem.data, ArrayDataset)
        or isinstance(problem.kernel, Lookup | SparseRows)
    ):
        return []
    if not leans_on_neighbours(problem, curve.regs[curve.best].min() ** problem.filter._alpha):
        return []
    return [
        "The fit predicts a row from its neighbours in the table, and does far worse where "
        "a stretch of rows is held out. If the noise is autocorrelated or rows are "
        "repeated measurements, reg is too small: pass "
        f"{option('cv=TimeSeriesSplit()')}, or {option('groups')}."
    ]


def advise_on_centers(problem: Problem, solution: Solution) -> list[str]:
    """Warn if there are too few centres to resolve the target."""
    data, centers = problem.data, solution.fit.expansion.centers
    # A given reg may smooth on purpose, and rows of one group share errors for other reasons.
    if centers is None or problem.regs is not None or problem.folds is not None:
        return []
    # More centres would not help an unfinished iteration.
    if problem.max_iter and (solution.n_iter or 0) >= problem.max_iter:
        return []
    is_dense = data.n_rows > 4 * len(centers) and data.n_columns <= roughness.MOST_COLUMNS
    if not (is_dense and is_stationary(problem.kernel) and _is_noisy(problem, solution)):
        return []
    if (share := roughness.shared_error(problem, solution)) < 1 - roughness.ROUGH:
        return []
    return [
        f"The target has finer detail than these {len(centers):,} centres resolve: nearby rows "
        f"would remove about {share:.0%} of the squared error. Use more centres, or "
        "GPRegressor(centers='nearest')."
    ]


def _is_noisy(problem: LeastSquares, solution: Solution) -> bool:
    variance = problem.data.targets.variance.mean()
    return bool(variance > 0 and (solution.held_out.residuals**2).mean() > 1e-3 * variance)


def _rounding_hides_columns(problem: LeastSquares) -> bool:
    """Whether a kernel of dot products spans more orders of magnitude than can be resolved."""
    kernel = problem.kernel
    if isinstance(kernel, SparseRows) or not any(
        isinstance(k, DotProduct) for k, _ in leaves(kernel)
    ):
        return False
    spread = problem.data.columns.spread
    smallest = spread[spread > 0].min(initial=np.inf) ** 2
    if not isinstance(kernel, Linear):  # the others also have terms of size 1
        smallest = min(smallest, 1.0)
    return bool(smallest < 1e-11 * problem.kappa2)
