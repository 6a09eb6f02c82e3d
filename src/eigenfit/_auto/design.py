"""Learning the members' kernels, while keeping rows aside that can judge them.

Held-out predictions flatter a kernel on the rows that it was learnt from. So some rows are
validation rows, whose targets take no part in learning it.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from eigenfit._auto.parameters import LearnedKernel, MemberLearner
from eigenfit._auto.recipe import FEWEST_ROWS, MOST_SMALL_ROWS, Recipe
from eigenfit._backends import Backend
from eigenfit._columns import TableEncoder, count_codes
from eigenfit._common import Array
from eigenfit._data.dataset import ArrayDataset
from eigenfit._data.splits import Folds
from eigenfit._estimators.training_set import TrainingSet
from eigenfit._input.targets import winning_codes
from eigenfit._tabular.crosses import Crosses
from eigenfit._tabular.scalings import Scaling
from eigenfit._tabular.table import EncodedTable

_PARTS = 5
_ENOUGH_VALIDATION_ROWS = 400
_VALIDATION_ROWS = (2000, 4000, 20_000), (_ENOUGH_VALIDATION_ROWS, 800, 2000)  # by training rows
_FEWEST_GROUPS, _MOST_CROSSES = 4, 24
_MOST_POOLED_ROWS, _MOST_POOLED_CELLS = 20_000, 2**24
_LEAST_QUOTA, _MOST_IMBALANCE = 600, 4


@dataclass(frozen=True)
class LearnedKernels:
    """The members' kernels, and masks of the validation rows in a few parts.

    Where the kernels went on to learn from all rows, `trials` has for each its earlier versions,
    one learnt without each part. `points` are the parameters that were learnt without a part.
    """

    kernels: list[LearnedKernel]
    parts: list[Array]
    points: dict[tuple[int, int], Array]  # by part and kind
    trials: list[list[LearnedKernel]] | None = None

    @property
    def is_validation(self) -> Array:
        return np.any(self.parts, axis=0)


def learn_kernels(
    training: TrainingSet,
    groups: Array | None,
    encoder: TableEncoder,
    kinds: list[tuple[Recipe, Scaling]],
    backend: Backend,
    seed: int,
    earlier: LearnedKernels | None = None,
) -> LearnedKernels:
    """Learn a kernel of each kind. `groups` are those of the training set's rows.

    Learning may go on from `earlier` kernels of the same kinds, if they kept the same rows aside.
    """
    data = training.for_scoring().array
    m, order = data.n_rows, data.order
    learns, refines = m >= FEWEST_ROWS, m <= MOST_SMALL_ROWS
    size = min(-(-m // 3), int(np.interp(m, *_VALIDATION_ROWS)))
    parts = _parts(order, training.folds, groups, size) if learns else [np.ones(m, bool)]
    if not (refines and any(recipe.validates_fully for recipe, _ in kinds)):
        sizes = np.sum(parts, axis=1)
        parts = parts[: 1 + np.searchsorted(sizes.cumsum(), _ENOUGH_VALIDATION_ROWS)]

    pool = order
    if not refines:
        parts = [np.any(parts, axis=0)]
        pool = _pool(data, order[~parts[0][order]], kinds[0][1].has_classes)
    rows, pooled_groups = data.rows(pool), None if groups is None else groups[pool]
    crosses = Crosses.fit(data.rows().X, count_codes(encoder), _MOST_CROSSES)
    n_contrasts = {recipe.most_contrasts for recipe, _ in kinds}
    tables = {n: EncodedTable.of(rows.X, encoder, n, crosses) for n in n_contrasts}
    starts = earlier.points if earlier and np.array_equal(earlier.parts, parts) else {}

    def learn(task: tuple[int, int]) -> MemberLearner:
        part, (recipe, scaling) = parts[task[0]], kinds[task[1]]
        active = np.flatnonzero(~part[pool]) if learns else np.arange(m)
        table = tables[recipe.most_contrasts]
        learner = MemberLearner(
            recipe, table, scaling, rows, pooled_groups, active, [seed, *task], backend
        )
        if learns:
            learner.learn(starts.get(task))
        backend.progress.advance()
        return learner

    tasks = list(product(range(len(parts)), range(len(kinds))))
    with backend.progress.stage("Learning the kernels", len(tasks)):
        learners = backend.map(learn, tasks)
    kernels = [learner.kernel for learner in learners]
    points = {task: learner.point for task, learner in zip(tasks, learners, strict=True)}
    if not (learns and refines):
        return LearnedKernels(kernels, parts, points)

    def refine(kind: int) -> LearnedKernel:
        of_parts = [points[part, kind] for part in range(len(parts))]
        return learners[kind].refine(np.arange(m), of_parts)

    refined = backend.map(refine, range(len(kinds)))
    trials = [kernels[j :: len(kinds)] for j in range(len(kinds))]
    return LearnedKernels(refined, parts, points, trials)


def _pool(data: ArrayDataset, rows: Array, classes: bool) -> Array:
    """The first of these rows, to learn on. One class must not crowd the rest out of a block."""
    most = int(np.clip(_MOST_POOLED_CELLS // data.n_columns, MOST_SMALL_ROWS, _MOST_POOLED_ROWS))
    if classes:
        codes = winning_codes(data.Y[rows])
        counts = np.bincount(codes, minlength=2)
        quota = max(_MOST_IMBALANCE * np.sort(counts)[-2], _LEAST_QUOTA)
        kept = codes != counts.argmax()
        dominant = np.flatnonzero(~kept)
        kept[dominant[np.linspace(0, len(dominant) - 1, quota).astype(np.intp)]] = True
        rows = rows[kept]
    return rows[:most]


def _parts(order: Array, folds: Folds | None, groups: Array | None, size: int) -> list[Array]:
    """Masks of about `size` rows that some split holds out. They do not overlap.

    Groups stay together, unless there are few or one is dominant.
    """
    m, candidates = len(order), order[::-1]
    if folds and not folds.is_partition:
        candidates = candidates[sum(s.test_counts(candidates) for s in folds.splits) > 0]
    units = np.arange(m)
    if groups is not None:
        groups = np.unique(groups, return_inverse=True)[1]
        sizes = np.bincount(groups[candidates])
        n_groups = int(np.count_nonzero(sizes))
        if n_groups >= _FEWEST_GROUPS and sizes.max() <= len(candidates) / 4:
            # A few large groups would make a poor sample of all groups.
            units, size = groups, max(size, min(m // _PARTS, 50 * len(candidates) // n_groups))
    queue = units[candidates][np.sort(np.unique(units[candidates], return_index=True)[1])]
    sizes = np.bincount(units[candidates])[queue]
    part = np.full(m, -1)
    part[queue] = (np.cumsum(sizes) - sizes) // size
    return [part[units] == number for number in np.unique(part[queue])[:_PARTS]]
