"""Knots in the gaps between the rows, through which a prediction there sees all sides of its gap.

Deep in a gap, the nearest rows all lie on one small stretch of its edge, and the prediction jumps
where another stretch becomes nearer. So the function is first predicted at knots, from the edge
inwards, each from its nearest rows and earlier knots. The knots then count as rows. This is
Vecchia's approximation of the joint posterior, with the observations first in the order.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from eigenfit import _thresholds as thresholds
from eigenfit._backends import Backend, numba_small
from eigenfit._common import Array
from eigenfit._solvers.nearest.kriging import JITTER, Kriging, point_blocks, weight_matrix
from eigenfit._solvers.nearest.search import Search
from eigenfit.kernels import Kernel

MOST_KNOTS = 1500  # Their errors have a dense covariance.
_MOST_DIMENSIONS, _MOST_CANDIDATES, _N_PROBES = 3, 2**15, 200
# A place is in a gap if a ball that would usually hold this share of a neighbourhood is empty.
_EMPTY_SHARE = 0.3
_SPACING = 1.4  # of the knots at the edge of a gap, over that ball's radius


def place_knots(X: Array, search: Search) -> Array | None:
    """Places (r, d) in the gaps within the box around the rows X, from the edges inwards.

    They thin out with their depth in the gap. In more than a few dimensions there are none, since
    so few could fill nothing.
    """
    k, low, high = thresholds.NEIGHBORS, X.min(axis=0), X.max(axis=0)
    if len(X) <= k:
        return None
    probes = X[np.linspace(0, len(X) - 1, _N_PROBES).astype(np.intp)]
    radius = float(np.median(search.distances(probes, k)))
    widths = np.sort((high - low) / search.metric.column_scales)[::-1]
    d = max(int(np.sum(widths > radius)), 1)
    if d > _MOST_DIMENSIONS or not radius:
        return None
    least_depth = radius * _EMPTY_SHARE ** (1 / d)
    # Along a line a neighbourhood is long, and a gap would otherwise get hardly any knot.
    spacing = least_depth * (_SPACING if d > 1 else _SPACING / 4)
    n_wanted = np.prod(widths[:d] / spacing)
    indices = np.arange(int(min(n_wanted, _MOST_CANDIDATES)))
    order = np.argsort((low - high) / search.metric.column_scales, kind="stable")
    candidates = np.empty((len(indices), X.shape[1]))
    candidates[:, order] = _kronecker_sequence(len(indices), d, X.shape[1])
    candidates = low + (high - low) * candidates
    depths = search.distances(candidates, 1) / least_depth
    # The density falls as one over the depth, since any start of the sequence is evenly spread.
    priorities = np.where(depths > 1, indices * depths, np.inf)
    kept = np.argsort(priorities, kind="stable")[:MOST_KNOTS]
    kept = kept[priorities[kept] < n_wanted]
    return candidates[kept[np.argsort(depths[kept], kind="stable")]] if len(kept) > 2 else None


def _kronecker_sequence(n: int, d: int, n_columns: int) -> Array:
    """Points (n, n_columns) of the unit cube, which fill its first d dimensions evenly."""
    ratio = max(np.roots([1, *[0] * (d - 1), -1, -1]).real)  # the golden ratio, if d is 1
    steps = np.append(ratio ** -np.arange(1.0, d + 1), np.zeros(n_columns - d))
    return (0.5 + np.arange(n)[:, None] * steps) % 1


class Knots:
    """The prediction at the knots, as a linear function of values at the rows.

    Attributes
    ----------
    places, ridges : ndarray of shape (m + r, d) and (m + r,)
        The rows' and then the knots'.
    search : Search
        Among those places.
    """

    def __init__(
        self,
        kernel: Kernel,
        rows: Array,
        ridges: Array,
        search: Search,
        knots: Array,
        backend: Backend,
    ) -> None:
        m, r, k = len(rows), len(knots), thresholds.NEIGHBORS
        self.places = np.vstack([rows, knots])
        self.ridges = np.append(ridges, JITTER * kernel._diagonal(knots))
        self.search = Search(self.places, search.metric)
        order = np.arange(r)
        earlier = Search(knots, search.metric).earlier(order, k // 2, order, backend)
        near = np.vstack(
            [search.nearest(knots, 3 * k // 2), np.where(earlier < 0, -1, m + earlier)]
        )

        def krige(block: slice) -> Array:
            places = np.concatenate([self.places[near[:, block]], knots[None, block]])
            ridge = np.where(near[:, block] < 0, np.inf, self.ridges[near[:, block]])
            kriging = Kriging(kernel, places, ridge)
            return np.vstack([kriging.weights, kriging.variance])

        results = np.hstack(backend.map(krige, point_blocks(r, len(near), rows.shape[1])))
        n_rows = len(near) - len(earlier)
        self._of_rows: sparse.csr_matrix = weight_matrix(results[:n_rows], near[:n_rows], m)
        self._earlier, self._weights = earlier.T.copy(), results[n_rows:-1].T.copy()
        self._deviations = np.sqrt(results[-1] + self.ridges[m:])

    def _propagate(self, values: Array) -> Array:
        """Add to each knot's own part what the earlier knots predict for it."""
        values = np.array(values, order="C")
        for value, earlier, weights in zip(values, self._earlier, self._weights, strict=True):
            value += weights @ values[earlier]
        return values

    def predict(self, values: Array) -> Array:
        """From values (m, c) at the rows to those (r, c) at the knots."""
        return self._propagate(self._of_rows @ values)

    def draw_errors(self, normals: Array) -> Array:
        """Errors (r, c) of those predictions, from independent standard normal numbers."""
        return self._propagate(self._deviations[:, None] * normals)

    @cached_property
    def covariance(self) -> Array:
        """That (r, r) of the errors."""
        return self._propagate(self._propagate(np.diag(self._deviations**2)).T)

    def variances(self, weights: Array, near: Array) -> Array:
        """What the errors add to the variances (n,) of means with these weights (k, n)."""
        positions = np.array(near.T - (len(self.places) - len(self._deviations)), order="C")
        variances = np.empty(len(positions))
        numba_small.quadratic_forms(self.covariance, positions, weights.T.copy(), variances)
        return np.maximum(variances, 0)
