"""One additive fit of encoded rows: learn on a sample, solve on all, and write the tables."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from eigenfit._additive import held_out, monotone
from eigenfit._additive.axes import Layout, LevelAxis
from eigenfit._additive.function import AdditiveFunction
from eigenfit._additive.knots import Variable, choose_variables
from eigenfit._additive.learning import TermLearner
from eigenfit._additive.options import pairs_of
from eigenfit._additive.posterior import CoefficientPosterior
from eigenfit._additive.rows import ChunkedRows, RowsInBatches, RowsInMemory, rows_of
from eigenfit._additive.structure import Structure
from eigenfit._additive.tabulating import count_rows, tabulate
from eigenfit._additive.targets import Link, LogOdds
from eigenfit._backends import Backend
from eigenfit._columns import TableEncoder
from eigenfit._common import Array
from eigenfit._data.copies import merge_copies
from eigenfit._data.splits import DEFAULT_FOLDS, Folds, ListedSplit
from eigenfit._data.stream import hash_groups, hash_rows
from eigenfit._data.weights import capped
from eigenfit._estimators.training_set import Observations, TrainingSet
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._input.batch import Batch
from eigenfit._input.checks import make_folds
from eigenfit._input.sources import Arrays, Source
from eigenfit._input.targets import Targets, winning_codes
from eigenfit._tabular.fit import Options
from eigenfit._tabular.fitted import FittedFunction
from eigenfit._tabular.table import comparable
from eigenfit._tabular.tasks import TableTask

#: The terms are chosen on up to so many rows, and cells of encoded rows.
LEARNING_ROWS, _LEARNING_CELLS = 60_000, 2**24
_ROWS_PER_VARIANCE, _FEWEST_UNITS = 6, 10
_MOST_STEPS, _TOLERANCE = 60, 1e-3


@dataclass(frozen=True)
class Setting:
    """What all fits of one table share. `signs` and `levels` are by raw column."""

    options: Options
    task: TableTask
    encoder: TableEncoder
    targets: Targets
    interactions: Any
    signs: dict[int, int]
    levels: dict[int, LevelAxis]
    backend: Backend
    seed: int


class FittedTables(FittedFunction):
    """`n_rows` counts all rows of positive weight, of which `data` may be a sample."""

    function: AdditiveFunction
    posterior: CoefficientPosterior

    def __init__(self, setting: Setting, data: Batch, n_rows: int, likelihood: str | None) -> None:
        self._setting, self._n_rows, self.likelihood = setting, n_rows, likelihood
        self._named_likelihood = likelihood
        n_used = int(np.count_nonzero(data.w))
        if n_used <= self._most_rows:
            self._fit(data, None, n_used)
        else:
            self._fit_sample(Arrays(data), n_used)

    @property
    def _most_rows(self) -> int:
        return min(max(_LEARNING_CELLS // self._setting.encoder.width, 10_000), LEARNING_ROWS)

    def __call__(self, Z: Array) -> Array:
        return self.function(Z, self._setting.options.hardware)

    def rescale(self, factor: float) -> None:
        self.function = replace(self.function, intercept=self.function.intercept + np.log(factor))

    def refit(self, source: Source) -> None:
        """The terms are chosen anew, on more rows than the pilot had. Its errors stand."""
        pilot = self.held_out, self.is_validation, self.near_copies
        self._setting = replace(self._setting, options=self._setting.options._replace(cv=None))
        self._fit_sample(source, self._n_rows)
        self.held_out, self.is_validation, self.near_copies = pilot

    def hold_out(self, sample: Batch, positions: Array) -> None:
        rows = sample[positions]
        _, Y, w = self._setting.targets.encode(rows.y, rows.w)
        self.held_out = Observations(self(rows.X), Y, capped(w), len(w), positions)
        self.is_validation, self.near_copies = np.ones(len(w), bool), None

    def _fit_sample(self, source: Source, n_rows: int) -> None:
        share = self._most_rows / n_rows
        parts = sorted(
            source.reduce(partial(_sample, share, self._setting.seed)), key=lambda p: p[0]
        )
        sample, positions = Batch.join([part[2] for part in parts]), parts[0][1]
        cv = self._setting.options.cv
        if not (cv is None or hasattr(cv, "split") or np.ndim(cv) == 0):  # It lists positions.
            is_kept = np.zeros(len(whole := source.collect(n_rows)), bool)
            is_kept[positions] = True
            sample, positions = replace(whole, w=whole.w * is_kept), np.arange(len(whole))
        self._fit(sample, source, n_rows)
        if source.in_memory:
            self.held_out = replace(self.held_out, positions=positions[self.held_out.positions])
            self.near_copies = None

    def _fit(self, data: Batch, source: Source | None, n_rows: int) -> None:
        """`data` has all rows, or else is a sample of the `source`."""
        setting, backend = self._setting, self._setting.backend
        rows, sources = self._rows_of(data)
        all_rows: ChunkedRows = rows_of(data, self._link, backend)
        if source is not None and source.in_memory:
            all_rows = rows_of(source.collect(n_rows), self._link, backend)
        elif source is not None:
            n_jobs = setting.options.hardware.n_jobs
            all_rows = RowsInBatches(source, self._link, n_jobs, rows.has_groups)
        with backend.progress.stage("Choosing the terms"):
            variables = self._variables(rows, all_rows)
            learner = self._learn(variables, rows)
            self._simplify_likelihood(learner)
            is_test = held_out.one_split(learner, sources.labels, setting.seed)
            if is_test is not None:
                held_out.widen_outer_terms(learner, rows, is_test)
            learner.solve(10, 0.05)
        with backend.progress.stage("Solving"):
            whole = learner if source is None else _on_all_rows(learner, all_rows, n_rows)
            self._solve(whole)
        terms, intercept = tabulate(
            whole, self._mixing, self._origin, setting.signs, rows, sources.labels, all_rows
        )
        self.function = AdditiveFunction(
            terms, intercept, self._link.is_logarithm, setting.task.lowest, setting.signs
        )
        with backend.progress.stage("Validating"):
            self._validate(whole, variables, rows, sources, data, is_test)

    def _rows_of(self, data: Batch) -> tuple[RowsInMemory, "_Sources"]:
        """Copies are merged, and near copies share the weight of one row. Settles the link."""
        setting, name = self._setting, self._named_likelihood
        backend, targets = setting.backend, setting.targets
        compared = replace(data, X=comparable(data.X, setting.encoder), y_std=None)
        # Equal counts are common, and their exposures say how much each is worth.
        merges = name is None or NUMERIC[name].has_noise
        training = TrainingSet.of_observations(compared, targets, backend, setting.seed, merges)
        Y, w, used = training.array.Y, training.array.w, training.first_positions
        assert training.positions is not None
        labels, ids = training.groups, training.ids_at(training.positions)
        self.near_copies = training.near_copies
        if name is None:
            counts = np.bincount(ids, data.w[training.positions])  # without the class weights
            scaling: Any = LogOdds(Y, w, counts if _are_draws(data.X[used], Y, counts) else None)
        else:
            scaling = setting.task.scalings(Y, w, name)[0]
        self._link = Link(targets, scaling)
        Y, w = scaling.standardise(Y, w)
        if training.near_copies is not None and labels is not None:
            labels = pd.factorize(labels)[0]
            w = w / np.bincount(labels)[labels]
            if name is not None:  # The noise is to be that of their mean.
                firsts, Y, w = merge_copies(labels, Y, w)
                used, ids, labels = used[firsts], labels[ids], None
        groups = labels if training.has_group_effects else None
        rows = RowsInMemory(data.X, used, Y, w, groups, backend)
        return rows, _Sources(labels, training.positions, ids)

    def _learn(self, variables: list[Variable], rows: RowsInMemory) -> TermLearner:
        setting = self._setting
        learner = TermLearner(rows, len(rows), *self._link.start(rows.Y, rows.w), setting.backend)
        pairs = pairs_of(setting.interactions, setting.encoder, variables)
        Structure(learner, variables, pairs, set(setting.signs)).learn(self._link.scaling.variance)
        return learner

    def _variables(self, rows: RowsInMemory, all_rows: ChunkedRows) -> list[Variable]:
        setting = self._setting
        Z = rows.Z if len(rows) == len(rows.Z) else rows.Z[rows.used]
        variables = choose_variables(setting.encoder, Z, rows.w, setting.levels, set(setting.signs))
        counts = count_rows(Layout((each.axis,) for each in variables), all_rows)
        return [replace(v, rows=each[1, :, 0]) for v, each in zip(variables, counts, strict=True)]

    def _simplify_likelihood(self, learner: TermLearner) -> None:
        """Counts that were taken for overdispersed may have turned out not to be."""
        dispersion = getattr(learner.model.likelihood, "dispersion", 0.0)
        scaling = self._link.scaling.simplified(dispersion)[0]
        if scaling.simplified_to:
            learner.model = replace(learner.model, likelihood=scaling.likelihood)
        self.likelihood = scaling.simplified_to or self._named_likelihood

    def _solve(self, learner: TermLearner) -> None:
        band_variances = learner.band_variances()
        learner.measure_curvature(band_variances, has_diagonal=True)
        learner.solve(_MOST_STEPS, _TOLERANCE * max(1, learner.n_rows / 10_000))
        self._mixing, self._origin = self._link.affine(learner.model, learner.rows.has_groups)
        curvature, variances = learner.curvature, learner.variances
        if curvature.rounding > 1e-10:
            curvature = replace(curvature, matrix=curvature.matrix.astype(np.float32))
        band_gradient = -learner.loss(band_variances, learner.coef)[1]
        monotone.constrain(learner, self._setting.signs)
        bases = [list(term.bases) for term in learner.terms[1:]]
        norm = float(np.sqrt((learner.coef**2 / variances)[:, 1:].sum()))
        self.posterior = CoefficientPosterior(
            bases, curvature, variances, band_variances, band_gradient, self._mixing, norm
        )

    def _validate(
        self,
        learner: TermLearner,
        variables: list[Variable],
        rows: RowsInMemory,
        sources: "_Sources",
        data: Batch,
        is_test: Array | None,
    ) -> None:
        setting, cv, seed = self._setting, self._setting.options.cv, self._setting.seed
        y, Y, w = setting.targets.encode(data.y, data.w)
        units = np.arange(len(rows)) if sources.labels is None else sources.labels
        n_variances = sum(kind[:5] != "minor" for term in learner.terms for kind in term.kinds)
        # Among few rows, the choice of terms and variances would flatter the rows left out.
        learns_again = (
            units.max() + 1 >= _FEWEST_UNITS and len(rows) < _ROWS_PER_VARIANCE * n_variances
        )

        def refit(is_alike: bool, train: RowsInMemory) -> TermLearner:
            fold = (
                self._learn(variables, train)
                if learns_again
                else learner.on_rows(train, len(train))
            )
            if not (is_alike or learns_again):
                fold.measure_curvature(fold.variances, has_diagonal=True)
            fold.solve(_MOST_STEPS, 10 * _TOLERANCE * max(1, fold.n_rows / 1000))
            monotone.constrain(fold, setting.signs, most_steps=2)
            return fold

        if cv is None and not rows.has_groups:
            if learns_again:
                numbers = np.random.default_rng(seed).permutation(units.max() + 1)[units]
                tests = [numbers % DEFAULT_FOLDS == fold for fold in range(DEFAULT_FOLDS)]
            else:
                tests = [] if is_test is None else [is_test]
            if tests:
                splits = Folds([ListedSplit(np.flatnonzero(test)) for test in tests])
                ids, latent = held_out.by_folds(rows, splits, partial(refit, True))
            else:
                ids, latent = held_out.leave_one_out(learner, rows, sources.labels, seed)
            is_held = np.isin(sources.ids, ids)
            positions = sources.positions[is_held]
            latent = latent[np.searchsorted(ids, sources.ids[is_held])]
            n_independent = len(np.unique(units[ids]))
        else:  # A splitter refers to the rows as they were given.
            groups = self.near_copies if data.groups is None else data.groups
            given = rows_of(data, self._link, setting.backend)
            folds = make_folds(
                cv, data.X, y, groups, given.used, setting.targets.classes is not None
            )
            assert folds is not None
            ids, latent = held_out.by_folds(given, folds, partial(refit, False))
            positions = given.used[ids]
            n_independent = max(1, round(len(ids) * len(rows) / len(given)))
        scores = self.function.scores(latent @ self._mixing.T + self._origin)
        Y, w = Y[positions], capped(w[positions])
        self.held_out = Observations(scores, Y, w, n_independent, positions)
        self.is_validation = np.ones(len(positions), bool)


class _Sources(NamedTuple):
    """Labels of the fitted rows that belong together, if any do, and for each given row of
    positive weight its position and the id of the fitted row that stands for it.
    """

    labels: Array | None
    positions: Array
    ids: Array


def _on_all_rows(learner: TermLearner, rows: ChunkedRows, n_rows: int) -> TermLearner:
    """With one more step for the variances, which more rows may show to be larger."""
    learner.measure_curvature(learner.variances, has_diagonal=True)
    whole = learner.on_rows(rows, n_rows)
    whole.solve(3, 1.0)
    whole.update_variances()
    return whole


def _are_draws(Z: Array, Y: Array, w: Array) -> bool:
    """Whether weights and copies are separate draws, as where equal rows differ in class."""
    if (w % 1).any() or (w == 1).all():
        return False
    keys = hash_rows(Z, 0)
    return len(np.unique(keys)) < len(np.unique(keys + winning_codes(Y).astype(np.uint64)))


def _sample(share: float, seed: int, number: int, batch: Batch) -> list[tuple[int, Array, Batch]]:
    """Of single rows, or of whole groups unless those are so large that few would be left."""
    draws = np.random.default_rng([seed, number]).random(len(batch))
    if batch.groups is not None and len(np.unique(batch.groups)) > len(batch) / 50:
        draws = hash_groups(batch.groups, seed) / 2.0**64
    positions = np.flatnonzero((draws < share) & (batch.w > 0))
    return [(number, positions, batch[positions])]
