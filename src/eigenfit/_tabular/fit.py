"""What every fit of a raw table does around fitting its function: encode, validate, describe."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eigenfit import _displays as displays
from eigenfit._backends import Backend
from eigenfit._backends.base import blocks
from eigenfit._columns import TableEncoder, column_names, count_codes
from eigenfit._columns.column import export_notes
from eigenfit._common import Array
from eigenfit._data.weights import capped
from eigenfit._estimators.predictor import Function, Hardware, Predictor
from eigenfit._estimators.quality import usual_positive
from eigenfit._estimators.sources import record_sources
from eigenfit._estimators.table_model import FitRecord, TableModel, TableRegressor
from eigenfit._estimators.training_set import Observations
from eigenfit._explain.background import Background
from eigenfit._explain.effects import effects, importances
from eigenfit._input.batch import Batch
from eigenfit._input.census import Census
from eigenfit._input.fingerprint import Fingerprint
from eigenfit._input.sources import Arrays, Source
from eigenfit._input.targets import Targets
from eigenfit._tabular import stream
from eigenfit._tabular.fitted import FittedFunction
from eigenfit._tabular.noise import TableTrial, first_trial, with_noise_modelled
from eigenfit._tabular.tasks import HeldOutTable, TableTask, ValidationResult
from eigenfit._uncertainty.novelty import Novelty
from eigenfit._uncertainty.probabilities import ClassCalibration
from eigenfit._uncertainty.prototypes import RowSample
from eigenfit._uncertainty.quantiles import Quantiles
from eigenfit._uncertainty.reach import Reach

_DESCRIBED_ROWS = 256  # on which importances and effects are measured


class Options(NamedTuple):
    """The checked options that all estimators of tables have. `owner` is the name in messages."""

    owner: str
    text: Any
    cv: Any
    hardware: Hardware

    @staticmethod
    def of(model: Any) -> "Options":
        # The splits are read many times.
        cv = list(model.cv) if isinstance(model.cv, Iterator) else model.cv
        return Options(type(model).__name__, model.text, cv, model._hardware)


class Result(NamedTuple):
    """The predictor, the record of its fit, and what every estimator keeps of its training rows."""

    predictor: Predictor
    record: FitRecord
    held_out: Observations
    shown_held_out: dict[str, Array]
    source_records: dict[str, Array]
    fingerprint: Fingerprint | None
    column_names: list[str] | None
    warnings: list[str]
    outliers: Array | None

    def hand_to(self, model: TableModel) -> Observations:
        """Set the model's fitted state, and return what `_fit_source` has to."""
        model._predictor_, model._record_ = self.predictor, self.record
        model._held_out_, model._source_records_ = self.shown_held_out, self.source_records
        model._fingerprint_, model._warnings_ = self.fingerprint, self.warnings
        if isinstance(model, TableRegressor):
            model._outliers_ = self.outliers
        if self.column_names is not None:
            model.feature_names_in_ = np.array(self.column_names, dtype=object)
        return self.held_out


class TableFit(ABC):
    """One fit. A subclass fits the function, and `run` is called once."""

    _fitted: FittedFunction
    _validation: ValidationResult
    _has_discounted: bool
    _outliers: Array | None

    def __init__(
        self,
        options: Options,
        task: TableTask,
        encoder: TableEncoder,
        targets: Targets,
        backend: Backend,
        seed: int,
    ) -> None:
        self._options, self._task, self._encoder = options, task, encoder
        self._targets, self._backend, self._seed = targets, backend, seed
        self._has_classes = targets.classes is not None

    @abstractmethod
    def _fit_function(self, data: Batch, census: Census, likelihood: str | None) -> FittedFunction:
        """On encoded rows, which may be a sample of what the census counts.

        It may be called again with other weights, and an earlier result must then stay usable.
        """

    def _check_stream(self, census: Census) -> None:
        """Refuse options that need all rows in memory."""
        stream.check_cv(self._options.cv)

    def _gathers_stream(self, sample: Batch, census: Census) -> bool:
        """Whether, after the pilot fit, the stream is better collected and fitted as one table."""
        return False

    @abstractmethod
    def _complete(self, data: Batch, census: Census, is_whole: bool) -> None:
        """Add to the function once it is validated. `is_whole` says that `data` has all rows."""

    def _advice(self, raw: Batch, data: Batch, record: FitRecord) -> list[str]:
        """Warnings about a fit that has no others."""
        return []

    def run(self, source: Source, census: Census, earlier_warnings: list[str]) -> Result:
        encoder, targets, seed = self._encoder, self._targets, self._seed
        if census.sample is None or census.n_given <= census.sample.size:
            raw = source.collect(census.n_given)
        else:
            raw = census.sample.thinned().parts[0]
        _, Y, w = targets.encode(raw.y, raw.w)
        data = replace(raw, X=encoder.fit_transform(raw.X, Y, w, raw.groups, self._options.text))
        for note in export_notes(encoder.columns):
            displays.note(note)
        is_whole = len(data) >= census.n_rows
        census = replace(census, n_columns=data.X.shape[1], is_sparse=False, sample=None)
        if is_whole:
            self._fit_table(data, census)
        elif not self._fit_stream(source, data, census):
            return self.run(Arrays(source.collect(census.n_given)), census, earlier_warnings)
        fingerprint = Fingerprint.of_source(Arrays(raw) if is_whole else source, encoder)

        record, held_out = self._record(data, Y, w, census), self._fitted.held_out
        background = Background.of(data.X, data.w, seed)
        shown, placed = self._validation.rows.for_display(), held_out if is_whole else None
        warnings = earlier_warnings + self._fitted.warnings
        if not earlier_warnings and not any("TimeSeriesSplit" in text for text in warnings):
            warnings += self._advice(raw, replace(data, y=Y, w=w), record)
        return Result(
            predictor=self._predictor(data, record.importances, background),
            record=record,
            held_out=replace(held_out, in_order=len(data) == census.n_given),
            shown_held_out=shown,
            source_records=record_sources(shown, data, targets, placed, background.rows),
            fingerprint=fingerprint,
            column_names=column_names(raw.X),
            warnings=list(dict.fromkeys(encoder.warnings + warnings)),
            outliers=self._outliers
            if len(data) == census.n_given or not self._has_discounted
            else None,
        )

    def _fit_table(self, data: Batch, census: Census) -> None:
        trial = self._fit_rows(data, census)
        self._outliers = np.flatnonzero(trial.is_outlier)
        if self._fitted.power:
            kept = replace(data, w=data.w * ~trial.is_outlier)
            self._balance(Arrays(kept))
        self._validate(data, trial.is_outlier, trial.used is not data)
        self._complete(trial.used, census, is_whole=True)

    def _fit_stream(self, source: Source, sample: Batch, census: Census) -> bool:
        """Fit the function on a pilot sample, and then refit it on all rows.

        Returns False, and stops, if the pilot shows that the rows are better gathered.
        """
        self._check_stream(census)
        # Single rows held back say nothing about new groups or a later time. The pilot's errors
        # then stand, which overstate those of the larger fit.
        is_independent, seed = self._options.cv is None and not census.grouped, self._seed
        pilot, spare, hashes = stream.divide(sample, self._has_classes, is_independent, seed)
        trial = self._fit_rows(sample[pilot], census)
        if stream.can_be_gathered(census, self._targets) and self._gathers_stream(sample, census):
            return False
        rows = source.map(partial(stream.encode, self._encoder, hashes, seed))
        held_back, is_outlier = sample[spare], trial.is_outlier
        if len(spare):
            is_outlier = np.zeros(len(spare), bool)
        for step in trial.steps:
            rows = rows.map(step)
            if len(spare):
                is_outlier |= step.noise.is_outlier(step.errors(sample[spare]))
                held_back = step(held_back)
        self._outliers = None if self._has_discounted else np.empty(0, np.intp)
        self._fitted.refit(rows)
        if len(spare):
            self._fitted.hold_out(held_back, np.arange(len(spare)))
        if self._fitted.power:
            self._balance(rows)
        self._validate(sample[spare if len(spare) else pilot], is_outlier, bool(trial.steps))
        self._complete(sample, census, is_whole=False)
        return True

    def _fit_rows(self, data: Batch, census: Census) -> TableTrial:
        def fit(rows: Batch, likelihood: str | None) -> FittedFunction:
            _, Y, w = self._targets.encode(rows.y, rows.w)
            if data.y_std is not None and self._task.models_noise:  # Known errors add to y.
                likelihood = "gaussian"
            likelihood = likelihood or self._task.likelihood_for(Y[w > 0], w[w > 0])
            return self._fit_function(rows, census, likelihood)

        trial = first_trial(fit, data, count_codes(self._encoder))
        if self._task.models_noise:
            assert self._targets.extremes is not None
            options = self._task.is_student, self._targets.extremes, census.n_rows
            trial = with_noise_modelled(trial, *options)
        self._fitted = trial.fitted
        self._has_discounted = bool(trial.is_outlier.any()) or any(
            step.noise.student or not step.noise.weighs_by_profile for step in trial.steps
        )
        if self._has_discounted and not self._fitted.power:
            self._fitted.likelihood = "student"
        return trial

    def _balance(self, rows: Source) -> None:
        """Make the predicted total of the training rows the observed one."""
        totals = partial(_totals, self._fitted.function, self._options.hardware)
        observed, predicted = rows.reduce(totals)
        if observed > 0 and predicted > 0:
            self._fitted.rescale(factor := float(observed / predicted))
            held_out = self._fitted.held_out
            self._fitted.held_out = replace(held_out, predictions=factor * held_out.predictions)

    def _validate(self, data: Batch, is_outlier: Array, is_reweighted: bool) -> None:
        """`data` has the rows as given, to which the held-out positions refer."""
        fitted, held_out = self._fitted, self._fitted.held_out
        rows = data[held_out.positions]
        if is_reweighted:
            _, Y, w = self._targets.encode(rows.y, rows.w)
            fitted.held_out = held_out = replace(held_out, Y=Y, w=capped(w))
        is_kept = ~is_outlier[held_out.positions]
        groups = fitted.near_copies if data.groups is None else data.groups
        is_validation = fitted.is_validation[is_kept]
        table = HeldOutTable(
            held_out[is_kept].in_groups(
                groups if groups is None or len(groups) == len(data) else None
            ),
            rows.X[is_kept],
            is_validation | ~is_validation.any(),
            fitted.likelihood,
            None if rows.y_std is None else rows.y_std[is_kept] ** 2,
            float(1 - is_kept.mean()),
        )
        self._validation = self._task.validate(table, self._encoder)

    def _outputs_at(self, Z: Array) -> Array:
        """What importances and effects describe: predictions, or probabilities."""
        scores, calibration = self._fitted(Z), self._validation.calibration
        if isinstance(calibration, ClassCalibration):
            return calibration.probabilities(scores)
        return scores

    def _record(self, data: Batch, Y: Array, w: Array, census: Census) -> FitRecord:
        random, provenance = np.random.default_rng(self._seed), data.provenance
        Z = data.X[random.choice(len(w), _DESCRIBED_ROWS, p=w / w.sum())]
        shares = importances(self._outputs_at, Z, self._encoder)
        classes, label = self._targets.classes, provenance.positive
        if classes is None:
            positive = None
        elif label is None:
            positive = usual_positive(classes, Y)
        else:
            positive = classes.tolist().index(label)
        return FitRecord(
            importances=shares,
            validation_scores=self._validation.scores,
            validation_error=self._validation.scores["rmse" if classes is None else "error_rate"],
            target_name=provenance.target,
            target_unit=provenance.units.get(str(provenance.target), ""),
            weight_name=provenance.weight,
            likelihood=self._fitted.likelihood,
            positive=positive,
            effects=effects(self._outputs_at, Z, self._encoder, shares),
            notes=provenance.notes,
            baseline_error=self._validation.baseline_error,
            n_rows=census.n_rows,
            n_validation_rows=len(self._validation.rows.w),
        )

    def _predictor(self, data: Batch, shares: Array, background: Background) -> Predictor:
        """Learn where the training rows lie, which completes the predictor."""
        sample, encoder = RowSample.of(data, self._options.cv, self._seed), self._encoder
        novelty, calibration = Novelty.fit(sample, encoder, shares), self._validation.calibration
        if isinstance(calibration, Quantiles):
            reach, is_number = Reach.fit(sample, encoder, shares), count_codes(encoder) == 0
            reach = reach.with_steepness(sample.Z, is_number, self._fitted, calibration.spreads)
            calibration = replace(calibration, reach=reach)
        return Predictor(encoder, self._fitted.function, calibration, novelty, background)


def _totals(
    function: Function, hardware: Hardware, number: int, rows: Batch
) -> tuple[float, float]:
    """The observed and the predicted one, for encoded rows."""
    predicted = [function(rows.X[part], hardware)[:, 0] for part in blocks(len(rows), 2**15)]
    return rows.w @ rows.y.ravel(), rows.w @ np.concatenate(predicted)
