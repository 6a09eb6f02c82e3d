"""An Auto fit: design members on a sample of the encoded rows, fit them on all, and blend them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from eigenfit._auto.advice import advise_on_time
from eigenfit._auto.blend import blend_weights, even_odds_shift
from eigenfit._auto.candidates import Candidates, GivenEstimator, LearnedMembers
from eigenfit._auto.dated import DatedPredictor
from eigenfit._auto.design import LearnedKernels, learn_kernels
from eigenfit._auto.fitting import Fitter
from eigenfit._auto.forecast_errors import Backtest, with_predictions
from eigenfit._auto.forecast_fit import Evaluation, fit_forecast, follows_a_date
from eigenfit._auto.function import Blend
from eigenfit._auto.members import Member
from eigenfit._auto.nearby import fit_nearest_member, is_dense_stream
from eigenfit._auto.recipe import affordable, recipes
from eigenfit._auto.repeats import Repeats
from eigenfit._auto.unseen import TypicalLevels
from eigenfit._backends import Backend
from eigenfit._backends.memory import NotEnoughMemory
from eigenfit._columns import TableEncoder, count_codes
from eigenfit._common import Array, largest
from eigenfit._data.weights import mean_square
from eigenfit._estimators.predictor import Hardware, Predictor
from eigenfit._estimators.quality import amount_scores, regression_scores
from eigenfit._estimators.table_model import FitRecord
from eigenfit._estimators.training_set import Observations, TrainingSet
from eigenfit._explain.background import Background
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._input.batch import Batch
from eigenfit._input.census import Census
from eigenfit._input.sources import Source
from eigenfit._input.targets import Targets
from eigenfit._tabular.fit import FittedFunction, Options, Result, TableFit
from eigenfit._tabular.scalings import Scaling, Standardised
from eigenfit._tabular.table import comparable
from eigenfit._tabular.target_map import TargetMap
from eigenfit._tabular.tasks import NumericTask, TableTask
from eigenfit._uncertainty.dependence import Dependence
from eigenfit._uncertainty.probabilities import ClassCalibration

_LEAST_REMAINING_ERROR = 0.3


class FittedBlend(FittedFunction):
    """The candidates that have earned a weight."""

    function: Blend

    def __init__(
        self,
        candidates: Candidates,
        likelihood: str | None,
        lowest: Array | None,
        targets: Targets,
        hardware: Hardware,
    ) -> None:
        self.function = Blend(candidates.members, targets.n_targets, lowest)
        self.likelihood = likelihood
        self._candidates, self._targets, self._hardware = candidates, targets, hardware

    def __call__(self, Z: Array) -> Array:
        return self.function.without_repeats(Z, self._hardware)

    @property
    def warnings(self) -> list[str]:
        return self._candidates.warnings

    def rescale(self, factor: float) -> None:
        for member in self.function.members:
            member.targets = member.targets.times(factor)

    def refit(self, source: Source) -> None:
        self._candidates.refit(source)

    def hold_out(self, sample: Batch, positions: Array) -> None:
        scores = self.function.member_scores(sample.X[positions], self._hardware)
        self.weigh(sample, positions, scores, np.ones(len(positions), bool), len(positions))

    def weigh(
        self, data: Batch, positions: Array, scores: Array, is_validation: Array, n_independent: int
    ) -> None:
        """Weigh the members by their held-out scores, and drop the useless ones."""
        blend, targets = self.function, self._targets
        _, Y, w = targets.encode(data.y[positions], data.w[positions])
        judged = scores[:, is_validation], Y[is_validation], w[is_validation]
        has_classes = targets.classes is not None
        groups = None if data.groups is None or has_classes else data.groups[positions]
        n_draws = n_independent / Dependence.of(Y - scores.mean(axis=0), groups).design_effect
        weights = blend_weights(*judged, round(n_draws), has_classes, self.power)
        for member, weight in zip(blend.members, weights.tolist(), strict=True):
            member.weight = weight
        kept = largest(weights)
        blend.members = [blend.members[j] for j in kept]
        blended = blend.mean_of(scores[kept])
        if isinstance(self._candidates, LearnedMembers) and has_classes and targets.is_single:
            shift = even_odds_shift(blended, Y, w)
            blended = blended + shift
            for member in blend.members:
                member.targets = TargetMap(member.targets.origin + shift, np.ones(1))
        self.held_out = Observations(blended, Y, w, n_independent, positions)
        self.is_validation = is_validation


class _LastFit(NamedTuple):
    learned: LearnedKernels
    likelihood: str | None
    n_rows: int
    held_out: Observations


class AutoFit(TableFit):
    """Its function is a blend of learnt members, or else the `estimator` that the user gave."""

    _fitted: FittedBlend
    _last_fit: _LastFit | None = None

    def __init__(
        self,
        options: Options,
        estimator: Any,
        effort: str,
        task: TableTask,
        targets: Targets,
        backend: Backend,
        seed: int,
    ) -> None:
        self._estimator, self._effort, self._learns_members = estimator, effort, estimator is None
        encoder = TableEncoder(options.owner, coded=self._learns_members)
        super().__init__(options, task, encoder, targets, backend, seed)

    def run(self, source: Source, census: Census, earlier_warnings: list[str]) -> Result:
        try:
            return super().run(source, census, earlier_warnings)
        except NotEnoughMemory as error:
            if not self._learns_members:  # The advice names the given estimator's options.
                raise
            remedy = "Free some memory, or fit on a sample of the rows."
            raise NotEnoughMemory(error.args[0], remedy) from None

    def _fit_function(self, data: Batch, census: Census, likelihood: str | None) -> FittedBlend:
        training, data = self._training_set(data)
        rows, targets = training.for_scoring().array, self._targets
        if self._learns_members:
            scalings = self._task.scalings(rows.Y, rows.w, likelihood)
            earlier = self._kernels_to_go_on_from(data, likelihood)
            candidates = self._learn_members(training, data, census, scalings, earlier)
        else:
            candidates = GivenEstimator(self._estimator, training, data, census, targets)
        wanted, likelihood = likelihood, candidates.likelihood or likelihood
        hardware = self._options.hardware
        fitted = FittedBlend(candidates, likelihood, self._task.lowest, targets, hardware)
        fitted.near_copies = training.near_copies
        caps = np.zeros(len(data))
        caps[training.positions] = training.caps
        # cv may hold out just a row or two, and no validation row among them.
        is_validation = candidates.is_validation | ~candidates.is_validation.any()
        n_independent = training.count_independent(candidates.positions[is_validation])
        judged = candidates.positions, candidates.scores, is_validation, n_independent
        fitted.weigh(replace(data, w=data.w * caps), *judged)
        if isinstance(candidates, LearnedMembers):
            self._last_fit = _LastFit(candidates.learned, wanted, len(data), fitted.held_out)
        return fitted

    def _kernels_to_go_on_from(self, data: Batch, likelihood: str | None) -> LearnedKernels | None:
        """Those of the last fit, unless the new weights take away most of its error."""
        last = self._last_fit
        if last is None or (last.likelihood, last.n_rows) != (likelihood, len(data)):
            return None
        held_out, rows = last.held_out, data[last.held_out.positions]
        _, Y, w = self._targets.encode(rows.y, rows.w)
        before = mean_square(held_out.Y - held_out.predictions, held_out.w)
        is_alike = mean_square(Y - held_out.predictions, w) > _LEAST_REMAINING_ERROR * before
        return last.learned if is_alike else None

    def _training_set(self, data: Batch) -> tuple[TrainingSet, Batch]:
        """Also returns the rows, with any near copies as their groups."""
        backend, seed, compared = self._backend, self._seed, comparable(data.X, self._encoder)
        cv = self._options.cv
        training = TrainingSet.of(data, self._targets, cv, backend, seed, compared=compared)
        if self._learns_members:
            training = training.with_repeats_merged(backend, seed)
        near = training.near_copies
        return training, data if near is None else replace(data, groups=near)

    def _learn_members(
        self,
        training: TrainingSet,
        data: Batch,
        census: Census,
        scalings: list[Scaling],
        earlier: LearnedKernels | None,
    ) -> Candidates:
        effort, backend, seed = self._effort, self._backend, self._seed
        m, rows = training.data.n_distinct, training.for_scoring().array
        n_fitted = census.n_rows if census.n_rows > len(data) else m
        afforded, seconds = affordable(recipes(effort, m, self._has_classes), effort, n_fitted)
        squared = Standardised(rows.Y, rows.w)
        kinds = [
            (each, squared if each.squares_classes else scalings[0 if each.keeps_link else -1])
            for each in afforded
        ]
        groups = None if data.groups is None else data.groups[training.first_positions]
        learned = learn_kernels(training, groups, self._encoder, kinds, backend, seed, earlier)
        # New rows may be further near copies, and should then get their set's whole effect.
        has_effects = census.n_rows <= len(data) and training.near_copies is None
        fitter = Fitter(
            training, self._targets, seconds, backend, seed, groups if has_effects else None
        )
        nearest = None
        if self._options.cv is None and census.n_rows <= len(data):
            is_number = count_codes(self._encoder) == 0
            nearest = fit_nearest_member(fitter, learned, scalings[-1], is_number, groups)
        return LearnedMembers(fitter, learned, data, census, nearest)

    def _check_stream(self, census: Census) -> None:
        if not (self._estimator is None or Member(self._estimator).is_spectral):
            raise ValueError(
                f"These {census.n_rows:,} rows are too many to collect, and only a spectral "
                "estimator can be fitted on a stream. Call fit on a sample."
            )
        super()._check_stream(census)

    def _gathers_stream(self, sample: Batch, census: Census) -> bool:
        if not self._learns_members or self._has_classes:
            return False
        pilot, is_number = self._fitted.held_out, count_codes(self._encoder) == 0
        if follows_a_date(sample.X, self._encoder, self._fitted, pilot):
            return True
        is_independent = self._options.cv is None and not census.grouped
        return is_independent and is_dense_stream(sample, self._targets, pilot, is_number)

    def _complete(self, data: Batch, census: Census, is_whole: bool) -> None:
        """Learn how to answer for copies of the rows, and for levels that they lack."""
        fitted, (_, Y, w) = self._fitted, self._targets.encode(data.y, data.w)
        # Groups and splitters say that new rows are unlike the known ones.
        if is_whole and self._learns_members and self._options.cv is None and not census.grouped:
            calibration = self._validation.calibration
            slopes = calibration.slopes if isinstance(calibration, ClassCalibration) else None
            fitted.function.repeats = Repeats.fit(data.X, Y, w, fitted.held_out, fitted, slopes)
        typical_levels = TypicalLevels.fit(data.X, w, self._encoder, fitted, self._seed)
        fitted.function.typical_levels = typical_levels

    def _record(self, data: Batch, Y: Array, w: Array, census: Census) -> FitRecord:
        """Its importances show whether a date matters, so the forecast is fitted here too."""
        record, fitted = super()._record(data, Y, w, census), self._fitted
        if self._learns_members and isinstance(self._task, NumericTask):
            residuals, held_out = np.full(Y.shape, np.nan), fitted.held_out
            if len(data) >= census.n_rows:  # Otherwise the positions are those of other rows.
                residuals[held_out.positions] = held_out.Y - held_out.predictions
            about = self._task._named, fitted.power, self._options.cv is None
            evaluation = Evaluation(fitted, record.importances, residuals, *about)
            rows = replace(data, y=Y, w=w)
            if found := fit_forecast(rows, self._encoder, evaluation):
                fitted.function.forecast, backtest = found
                return self._with_forecast_errors(record, backtest, len(data) >= census.n_rows)
        return record

    def _with_forecast_errors(
        self, record: FitRecord, backtest: Backtest, is_whole: bool
    ) -> FitRecord:
        """Folds that hold out later dates measure the forecast. Otherwise it gets its own score."""
        fitted, validation, lowest = self._fitted, self._validation, self._task.lowest
        assert lowest is not None
        if not (is_whole and (folds := backtest.later_folds(self._options.cv))):
            return replace(record, validation_scores=validation.scores | backtest.scores(lowest))
        predictions = backtest.of_folds(folds, lowest)
        fitted.held_out = with_predictions(fitted.held_out, predictions)
        rows = with_predictions(validation.rows, predictions)
        judged = rows.predictions, rows.Y, rows.w
        scores = regression_scores(*judged)
        if "deviance" in validation.scores:
            scores |= amount_scores(*judged, NUMERIC[str(fitted.likelihood)].power)
        self._validation = validation._replace(rows=rows, scores=scores)
        return replace(record, validation_scores=scores, validation_error=scores["rmse"])

    def _predictor(self, data: Batch, shares: Array, background: Background) -> Predictor:
        predictor = super()._predictor(data, shares, background)
        return DatedPredictor(**vars(predictor)) if self._fitted.function.forecast else predictor

    def _advice(self, raw: Batch, data: Batch, record: FitRecord) -> list[str]:
        leader = self._fitted.function.members[0] if self._learns_members else None
        columns, cv, n_jobs = self._encoder.columns, self._options.cv, self._options.hardware.n_jobs
        about = cv, leader, record.n_rows, n_jobs, self._fitted.function.forecast is not None
        return advise_on_time(raw.X, data, columns, record.importances, *about)
