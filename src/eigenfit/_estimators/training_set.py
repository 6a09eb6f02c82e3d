"""From checked arrays to the rows that a solver sees."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from eigenfit import _thresholds as thresholds
from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._data import neighbors
from eigenfit._data.copies import is_replicated_design, label_copies, label_equal_rows, merge_copies
from eigenfit._data.dataset import ArrayDataset, Dataset
from eigenfit._data.rows import Summary
from eigenfit._data.splits import Folds, ListedSplit
from eigenfit._data.weights import capped, capped_weights
from eigenfit._input.batch import Batch
from eigenfit._input.checks import is_count, make_folds, require_groups
from eigenfit._input.targets import Targets, winning_codes
from eigenfit._solvers.problem import HeldOut
from eigenfit._spectral.spectrum import Spectrum
from eigenfit._uncertainty.dependence import Dependence
from eigenfit.kernels._sparse import row_numbers

# Beyond these sizes a model has far fewer centres than rows, so it cannot exploit a near copy.
_MOST_SEARCHED_ROWS, _MOST_SEARCHED_CELLS = 100_000, 2**25
_MOST_COMPARED_SPLITS = 100


@dataclass(frozen=True)
class Observations:
    """Held-out predictions (n, k) beside the targets and weights of the rows as they were given."""

    predictions: Array
    Y: Array
    w: Array
    n_independent: int
    positions: Array  # in the X that was given; hashes for streamed rows
    in_order: bool = True  # False where the positions are not those of all rows given
    dependence: Dependence = Dependence()

    def __getitem__(self, rows: Array) -> "Observations":
        return replace(
            self,
            predictions=self.predictions[rows],
            Y=self.Y[rows],
            w=self.w[rows],
            positions=self.positions[rows],
        )

    def in_groups(self, labels: Array | None) -> "Observations":
        """With the dependence of the errors, for the labels of all rows that were given."""
        groups = None if labels is None else labels[self.positions]
        return replace(self, dependence=Dependence.of(self.Y - self.predictions, groups))

    def for_display(self) -> dict[str, Array]:
        """A few thousand rows for the report, and fewer where there are many targets."""
        step = 1 + (len(self.w) - 1) // min(4000, 2**17 // self.Y.shape[1] + 1)
        arrays = {"predictions": self.predictions, "targets": self.Y, "weights": self.w}
        return {name: np.array(values[::step], order="C") for name, values in arrays.items()}


@dataclass(frozen=True)
class TrainingSet:
    data: Dataset
    folds: Folds | None
    # For merged copies: each given row's id in `data`, its targets and its weight.
    given: tuple[Array, Array, Array] | None = None
    # Where in X the given rows of positive weight are. None for streamed rows.
    positions: Array | None = None
    # Labels, where near copies are held out together as if they were groups.
    near_copies: Array | None = None
    # Capped weights, if a few rows of `data` would otherwise dominate a held-out score.
    scoring_weights: Array | None = None
    units: Array | float = 1.0  # The factors that `data`'s targets were divided by.
    # The group of each row of `data`, for a route that needs no folds.
    groups: Array | None = None
    has_group_effects: bool = False  # whether a process is to learn an effect of each of those
    known_errors: Array | None = None  # (m, k), of the rows of `data` and in its units
    batch: Batch | None = None  # the rows as they were given, for a process that may learn again

    @staticmethod
    def of(
        batch: Batch,
        targets: Targets,
        cv: Any,
        backend: Backend,
        seed: int,
        finest_scale: Array | float = np.inf,
        precomputed: bool = False,
        compared: Array | None = None,
    ) -> "TrainingSet":
        """Drop rows of no weight and merge copies, which are sought in `compared` if given."""
        X, stored = _compared_and_stored(batch.X, precomputed)
        y, Y, w = _encoded(batch, targets)
        if compared is not None:
            X = compared
        groups = batch.groups
        if (largest := w.max()) != 1:
            w = w / largest
        used, positions = np.arange(len(w)), None
        if w.min() <= 1e-200:
            used = positions = np.flatnonzero(w > 1e-200)
            Y, w = Y[used], w[used]
        # A kernel matrix's entries may differ by far less than their size.
        if precomputed:
            finest_scale = 1e-6 * np.abs(X.diagonal()).max()
        table = ArrayDataset(X, Y, w, positions=positions, ids=used)
        labels = label_copies(table, backend, finest_scale)
        given_positions = used
        given = None
        firsts, means, totals = (
            (slice(None), Y, w) if labels is None else merge_copies(labels, Y, w)
        )
        n_distinct = len(totals)
        near_copies = None
        # Groups and splitters say for themselves which rows belong together.
        if groups is None and (cv is None or is_count(cv)):
            if labels is not None and (
                n_distinct < (cv or 0)
                or is_replicated_design(X[used[firsts]], labels, Y - means[labels])
            ):
                n_distinct = len(used)
            elif (near := _near_copies(used[firsts], X, means, precomputed, backend)) is not None:
                near_copies = groups = np.full(len(X), -1)
                groups[used] = near if labels is None else near[labels]
            elif labels is not None:
                given = labels, Y, w
                used, Y, w = used[firsts], means, totals
        folds = make_folds(cv, X, y, groups, used, targets.classes is not None)
        positions = used if len(used) < len(X) else None
        table = ArrayDataset(stored, Y, w, positions=positions, n_distinct=n_distinct, seed=seed)
        scoring = capped_weights(w, None if targets.classes is None else winning_codes(Y))
        return TrainingSet(table, folds, given, given_positions, near_copies, scoring)

    def with_repeats_merged(self, backend: Backend, seed: int) -> "TrainingSet":
        """Merge rows that agree in X, y and every split into one row with their total weight.

        This makes the marginal likelihood treat a repeated row and a weight alike.
        """
        data = self.array
        if self.given or self.folds is None or self.near_copies is not None:
            return self
        if data.n_distinct == data.n_rows or len(self.folds.splits) > _MOST_COMPARED_SPLITS:
            return self
        ids, splits = np.arange(data.n_rows), self.folds.splits
        counts = np.array([(s.train_counts(ids), s.test_counts(ids)) for s in splits])
        if (labels := label_copies(data, backend)) is None:
            return self
        keys = np.column_stack([labels, data.Y, *counts.reshape(-1, len(ids))])
        given = label_equal_rows(keys), data.Y, data.w
        kept, Y, w = merge_copies(*given)
        pairs = [[np.repeat(ids[: len(kept)], side[kept]) for side in sides] for sides in counts]
        folds = Folds.listed([(train, test) for train, test in pairs], len(kept))
        table = ArrayDataset(data.rows(kept).X, Y, w, n_distinct=data.n_distinct, seed=seed)
        scoring = self.scoring_weights
        scoring = None if scoring is None else np.bincount(given[0], scoring)
        return TrainingSet(table, folds, given, self.positions, None, scoring)

    @staticmethod
    def of_observations(
        batch: Batch, targets: Targets, backend: Backend, seed: int, merges: bool
    ) -> "TrainingSet":
        """The rows for a marginal likelihood, where equal X with different y counts separately.

        Weights keep their size. With `merges`, rows that agree in both become one, unless their
        errors are known.
        """
        X, stored = _compared_and_stored(batch.X, precomputed=False)
        _, Y, w = _encoded(batch, targets)
        used = positions = np.flatnonzero(w > 1e-200 * w.max())
        Y, w = Y[used], w[used]
        given = groups = near = None
        labels = label_copies(ArrayDataset(X, Y, w, positions=used), backend)
        firsts, means, _ = (slice(None), Y, w) if labels is None else merge_copies(labels, Y, w)
        if labels is None or not is_replicated_design(X[used[firsts]], labels, Y - means[labels]):
            groups = labels
            if (
                batch.groups is None
                and (near := _near_copies(used[firsts], X, means, False, backend)) is not None
            ):
                groups = near if labels is None else near[labels]
        if batch.groups is not None:
            groups = np.unique(batch.groups[used], return_inverse=True)[1]
            require_groups(groups.max() + 1)
        if merges and labels is not None and groups is not None and batch.y_std is None:
            given = label_equal_rows(np.column_stack([labels, groups, Y])), Y, w
            kept, Y, w = merge_copies(*given)
            used, groups = used[kept], groups[kept]
        table = ArrayDataset(
            stored, Y, w, positions=used if len(used) < len(X) else None, seed=seed
        )
        folds = None
        if groups is not None and groups.max() > 0:  # one split, for the route with centres
            held = np.random.default_rng(seed).permutation(groups.max() + 1)
            held = held[: 1 + int(len(held) * min(0.1, thresholds.HELD_OUT_ROWS / len(groups)))]
            folds = Folds([ListedSplit(np.flatnonzero(np.isin(groups, held)))])
        scoring = capped_weights(w, None if targets.classes is None else winning_codes(Y))
        if near is not None:
            near = np.full(len(X), -1)
            near[positions] = groups if given is None else groups[given[0]]  # type: ignore[index]
        return TrainingSet(
            table,
            folds,
            given,
            positions,
            near,
            scoring,
            groups=groups,
            has_group_effects=batch.groups is not None,
            known_errors=None if batch.y_std is None else batch.y_std[used] / targets.units,
            batch=batch,
        )

    @property
    def array(self) -> ArrayDataset:
        """The data, where it is known to be in memory."""
        assert isinstance(self.data, ArrayDataset)
        return self.data

    @property
    def caps(self) -> Array:
        """The share of its weight that each of the given rows keeps in a held-out score."""
        assert isinstance(self.data, ArrayDataset) and self.positions is not None
        if self.scoring_weights is None:
            return np.ones(len(self.positions))
        shares = self.scoring_weights / self.data.w
        return shares if self.given is None else shares[self.given[0]]

    @property
    def first_positions(self) -> Array:
        """Where in X each row of `data` was first given."""
        assert self.positions is not None
        if self.given is None:
            return self.positions
        return self.positions[np.unique(self.given[0], return_index=True)[1]]

    def ids_at(self, positions: Array) -> Array:
        """The ids in `data` of given rows."""
        assert self.positions is not None
        indices = np.searchsorted(self.positions, positions)
        return indices if self.given is None else self.given[0][indices]

    def positions_of(self, is_chosen: Array) -> Array:
        """Where in X the given rows are, whose rows in `data` the mask chooses."""
        if self.positions is None:
            return np.empty(0, np.intp)
        return self.positions[is_chosen if self.given is None else is_chosen[self.given[0]]]

    def count_independent(self, positions: Array) -> int:
        """The effective number of distinct rows among these given rows."""
        share = self.data.n_distinct / self.data.n_rows
        return max(1, round(share * len(np.unique(self.ids_at(positions)))))

    def for_scoring(self) -> "TrainingSet":
        """This training set with the scoring weights in place of the original ones."""
        if self.scoring_weights is None:
            return self
        return replace(self, data=self.array.with_weights(self.scoring_weights))

    def scatter(self) -> Array | float:
        """The squared error (k,) of copies around their mean target, which merging removed."""
        if self.given is None:
            return 0.0
        labels, Y, w = self.given
        return np.average((Y - self.array.Y[labels]) ** 2, axis=0, weights=w)

    def describe(self, spectrum: Spectrum | None) -> Spectrum:
        """The spectrum as that of the rows that were given, copies included."""
        assert spectrum is not None
        w = self.data.w if isinstance(self.data, ArrayDataset) else self.data.sample(4000).w
        w = self.given[2] if self.given else w
        if np.ptp(w) > 0:
            return replace(spectrum, weighted=True)
        if not spectrum.exact:
            return spectrum
        return replace(spectrum, n_samples=max(len(w), self.data.n_rows))

    def observations(self, held_out: HeldOut) -> Observations:
        rows = held_out.rows
        predictions = (rows.Y - held_out.residuals) * self.units
        n_independent = max(1, round(len(rows) * self.data.n_distinct / self.data.n_rows))
        if self.positions is None:
            w = capped(rows.w)
            return Observations(
                predictions, rows.Y * self.units, w, n_independent, rows.ids, in_order=False
            )
        if self.given is None:
            kept, Y, w = rows.ids, self.array.Y, self.array.w
        else:
            labels, Y, w = self.given
            held_out_index = np.full(self.data.n_rows, -1)
            held_out_index[rows.ids] = np.arange(len(rows))
            kept = np.flatnonzero(held_out_index[labels] >= 0)
            kept = kept[:: 1 + len(kept) // 50_000]
            predictions = predictions[held_out_index[labels[kept]]]
        Y, w = Y[kept] * self.units, w[kept] * self.caps[kept]
        return Observations(predictions, Y, w, n_independent, self.positions[kept])


def _encoded(batch: Batch, targets: Targets) -> tuple[Array, Array, Array]:
    y, Y, w = targets.encode(batch.y, batch.w)
    if not w.any():
        raise ValueError("class_weight is zero for every row. Give some class a weight.")
    return y, Y, w


def _compared_and_stored(X: Any, precomputed: bool) -> tuple[Array, Array]:
    """Dense rows in which to look for copies, and the rows that the solvers get.

    A kernel that holds a sparse or precomputed matrix takes row numbers.
    """
    if not sparse.issparse(X):
        return X, row_numbers(len(X)) if precomputed else X
    # Random projections keep distances roughly, and equal rows equal.
    used, columns = np.unique(X.indices, return_inverse=True)
    narrow = sparse.csr_matrix((X.data, columns, X.indptr), (X.shape[0], max(len(used), 1)))
    random = np.random.default_rng(0)
    sketch = np.transpose([narrow @ random.normal(size=narrow.shape[1]) for _ in range(24)])
    return sketch, row_numbers(len(sketch))


def _near_copies(
    distinct: Array, X: Array, Y: Array, precomputed: bool, backend: Backend
) -> Array | None:
    """Labels for the rows ``X[distinct]`` with the targets Y, if some are near copies of others."""
    if len(distinct) > _MOST_SEARCHED_ROWS or len(distinct) * X.shape[1] > _MOST_SEARCHED_CELLS:
        return None
    if precomputed:
        distances = neighbors.in_feature_space(X, distinct)
    else:
        rows = X[distinct]
        sample = rows[:: 1 + len(rows) // 1000]
        spread = Summary.of(sample, np.ones(len(sample))).spread
        distances = neighbors.euclidean(rows, spread)
    return neighbors.label_near_copies(distances, Y, backend)
