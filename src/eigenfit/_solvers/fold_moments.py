"""The moments of all rows and of each split's training rows, in as few passes as possible."""

from dataclasses import replace
from functools import partial, reduce

from eigenfit._backends import Backend
from eigenfit._data.dataset import add
from eigenfit._data.rows import Rows
from eigenfit._data.splits import Split
from eigenfit._solvers.features import CenterFeatures
from eigenfit._solvers.moments import Moments, moments_of
from eigenfit._solvers.problem import LeastSquares
from eigenfit._solvers.validation import require_training_rows

MOST_STORED_FOLDS = 10


class FoldMoments:
    total: Moments

    def __init__(self, problem: LeastSquares, features: CenterFeatures) -> None:
        self._problem, self._features = problem, features
        self._held: dict[int, Moments | None] = {}
        folds = problem.folds
        with problem.backend.progress.stage("Passing over the rows", problem.data.n_rows):
            # Folds that partition the rows need no extra pass, since the total is their sum.
            if folds and folds.is_partition and len(folds.splits) <= MOST_STORED_FOLDS:
                held = self._pass([split.test for split in folds.splits])
                self._held = dict(zip(map(id, folds.splits), held, strict=True))
                self.total = reduce(add, held)
            else:
                (self.total,) = self._pass([None])

    def training(self, split: Split) -> Moments:
        stored = id(split) in self._held
        # Subtracting is quickest. But if only the held-out rows use some basis function,
        # subtracting would leave rounding error that looks like data.
        if split.is_complement and self._features.factor is not None:
            held = self._held[id(split)] if stored else self._pass([split.test])[0]
            if held is None:
                return self.total
            # Otherwise the difference would lose its digits.
            if held.weight < 0.9 * self.total.weight:
                return self.total - held
        others = [held for key, held in self._held.items() if key != id(split)]
        moments = reduce(add, others if stored else self._pass([split.train]), None)
        require_training_rows(moments.count if moments else 0)
        assert moments is not None
        return moments

    def whitened(self, moments: Moments) -> Moments:
        """The moments per unit of weight, with the remaining whitening of `CenterFeatures` applied.

        The Gram matrix is full and on the device.
        """
        backend = self._problem.backend
        moments = moments if self._problem.intercept else moments.about_zero()
        finish = partial(self._features.finish, backend=backend)
        gram = backend.symmetric(backend.asarray(moments.gram))
        gram /= moments.weight
        if self._features.n_late:
            gram = finish(backend.copy(finish(gram).T))
        return replace(
            moments,
            gram=gram,
            feature_mean=backend.on_columns(finish, moments.feature_mean[:, None])[:, 0],
            cross=backend.on_columns(finish, moments.cross) / moments.weight,
            scatter=moments.scatter / moments.weight,
        )

    def _pass(self, selectors: list) -> tuple:
        work = partial(_moments_of_parts, self._features, selectors)
        return self._problem.data.reduce(work, self._problem.backend)


def _moments_of_parts(
    features: CenterFeatures, selectors: list, rows: Rows, backend: Backend
) -> tuple:
    tiles = features.tiles(backend)
    subsets = (select(rows) if select else rows for select in selectors)
    return tuple(moments_of(tiles, subset, backend) if len(subset) else None for subset in subsets)
