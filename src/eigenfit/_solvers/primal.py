"""The route for many rows: diagonalise the moments of Nyström features or of a basis."""

from functools import cached_property, partial

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._backends import Backend
from eigenfit._backends.base import blocks
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._data.splits import Split
from eigenfit._solvers.features import CenterFeatures
from eigenfit._solvers.fold_moments import FoldMoments
from eigenfit._solvers.moments import Moments
from eigenfit._solvers.problem import Expansion, Problem
from eigenfit._solvers.spectral import SpectralRoute
from eigenfit._spectral.decomposition import Decomposition, rounding_error
from eigenfit._spectral.leave_one_out import RowCoordinates, summed_errors
from eigenfit.filters import Filter


class Primal(SpectralRoute):
    """One pass over the rows.

    Parameters
    ----------
    likely_reg : float, default=0
        Eigenvalues matter only down to about this size, which lets a large job save work.
    center_ids : ndarray, default=None
        The rows that serve as centres. Their leave-one-out residuals would be optimistic.
    """

    def __init__(
        self,
        problem: Problem,
        features: CenterFeatures,
        likely_reg: float = 0.0,
        center_ids: Array | None = None,
    ) -> None:
        self.problem = problem
        self._center_ids = center_ids
        self.features = features.for_reg(problem, likely_reg)
        self.expansion = features.expansion
        self._moments = FoldMoments(problem, self.features)
        self._total = self._moments.total

    @cached_property
    def whole(self) -> Decomposition:  # type: ignore[override]
        with self.problem.backend.progress.stage("Diagonalising"):
            return self._decompose(self._total)

    def fold(self, split: Split) -> tuple[Expansion, Decomposition]:
        return self.expansion, self._decompose(self._moments.training(split))

    def leave_one_out_errors(self, regs: Array) -> Array:
        problem = self.problem
        work = partial(
            _leave_one_out_errors,
            self.expansion,
            self.whole,
            self._total.weight,
            problem.filter,
            regs,
        )
        return problem.data.reduce(work, problem.backend)

    def residual_sample(self) -> tuple[Rows, RowCoordinates]:
        rows = self.problem.data.spare(2 * thresholds.HELD_OUT_ROWS)
        if self._center_ids is not None:
            others = np.flatnonzero(~np.isin(rows.ids, self._center_ids))
            if len(others) >= len(rows) / 4:
                rows = rows[others[-thresholds.HELD_OUT_ROWS :]]
        backend = self.problem.backend
        return rows, _coordinates(self.expansion, self.whole, self._total.weight, rows, backend)

    def _decompose(self, moments: Moments) -> Decomposition:
        problem, backend = self.problem, self.problem.backend
        moments = self._moments.whitened(moments)
        unwhiten = partial(self.features.unwhiten, backend=backend)
        values, vectors = backend.eigh(moments.gram)
        is_basis = self.expansion.centers is None
        error = rounding_error((values[-1] or 1.0) if is_basis else problem.kappa2, len(values))
        error = max(error, -values[0], self.features.late_error / 10)
        n_distinct = min(moments.count, problem.data.n_distinct)
        rank = min(int(np.count_nonzero(values > error)), n_distinct - problem.intercept)
        values, vectors = values[len(values) - rank :], vectors[len(values) - rank :]
        roots = np.sqrt(values)[:, None]
        coordinates = backend.matmul(vectors, backend.asarray(moments.cross))
        coordinates = backend.to_numpy(coordinates) / roots
        vectors *= backend.asarray(roots)
        return Decomposition(
            eigenvalues=values,
            coordinates=coordinates,
            outside=np.maximum(moments.scatter - (coordinates**2).sum(axis=0), 0),
            to_coef=backend.to_numpy(self.features.whiten(vectors, backend, transpose=True)).T,
            feature_mean=backend.on_columns(unwhiten, moments.feature_mean[:, None])[:, 0],
            target_mean=moments.target_mean,
            n_distinct=n_distinct,
            centered=problem.intercept,
            exact=is_basis,
            error=error,
        )


def _coordinates(
    expansion: Expansion, whole: Decomposition, total_weight: float, rows: Rows, backend: Backend
) -> RowCoordinates:
    p = rows.w / total_weight
    root_p = np.sqrt(p)[:, None]
    F = expansion.tiles(backend).matrix(rows.X)
    F -= backend.asarray(whole.feature_mean)
    U = backend.matmul(F, backend.asarray(whole.to_coef.T).T)  # transposed as it is stored
    U *= backend.asarray(root_p)
    U /= backend.asarray(whole.eigenvalues)
    U = backend.to_numpy(U)
    leverage = 1 - whole.centered * p - np.einsum("ij,ij->i", U, U)
    residual = root_p * (rows.Y - whole.target_mean) - U @ whole.coordinates
    if len(whole.eigenvalues) == whole.n_free:
        inside = np.abs(leverage) < 1e-6  # U spans these rows, and what is left is rounding
        leverage[inside], residual[inside] = 0, 0
    return RowCoordinates(U, root_p[:, 0], np.maximum(leverage, 0), residual)


def _leave_one_out_errors(
    expansion: Expansion,
    whole: Decomposition,
    total_weight: float,
    filter: Filter,
    regs: Array,
    rows: Rows,
    backend: Backend,
) -> Array:
    errors = np.zeros((len(regs), rows.Y.shape[1]))
    for block in blocks(len(rows), 4096):
        coordinates = _coordinates(expansion, whole, total_weight, rows[block], backend)
        errors += summed_errors(whole, coordinates, filter, regs, backend.host_matmul)
    return errors
