"""What every fit of a raw table does around fitting its function: encode, validate, describe."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eigenfit import _displays as displays
from eigenfit._auto import stream
from eigenfit._auto.tasks import TableTask, Validation
from eigenfit._backends import Backend
from eigenfit._columns import TableEncoder, column_names
from eigenfit._columns.column import export_notes
from eigenfit._common import Array
from eigenfit._estimators.predictor import Function, Hardware, Predictor
from eigenfit._estimators.quality import usual_positive
from eigenfit._estimators.sources import record_sources
from eigenfit._estimators.table_model import FitRecord, TableModel
from eigenfit._estimators.training_set import Observations
from eigenfit._explain.background import Background
from eigenfit._explain.effects import effects, importances
from eigenfit._input.batch import Batch
from eigenfit._input.census import Census
from eigenfit._input.fingerprint import Fingerprint
from eigenfit._input.sources import Arrays, Source
from eigenfit._input.targets import Targets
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

    def hand_to(self, model: TableModel) -> Observations:
        """Set the model's fitted state, and return what `_fit_source` has to."""
        model._predictor_, model._record_ = self.predictor, self.record
        model._held_out_, model._source_records_ = self.shown_held_out, self.source_records
        model._fingerprint_, model._warnings_ = self.fingerprint, self.warnings
        if self.column_names is not None:
            model.feature_names_in_ = np.array(self.column_names, dtype=object)
        return self.held_out


class FittedFunction(ABC):
    """A function that was fitted on encoded rows, which may be a sample of a stream.

    Attributes
    ----------
    held_out : Observations
        Of those rows, each predicted without itself and its group.
    is_validation : ndarray of bool
        Which held-out rows also had no part in choosing the function's form.
    likelihood : str or None
        The name of the one that ran, for a numeric target.
    near_copies : ndarray or None
        Labels of all rows, if some were held out together though no groups were given.
    """

    function: Function
    held_out: Observations
    is_validation: Array
    likelihood: str | None
    near_copies: Array | None = None

    @abstractmethod
    def __call__(self, Z: Array) -> Array:
        """The scores (n, k) of encoded rows."""

    @property
    def warnings(self) -> list[str]:
        return []

    @abstractmethod
    def rescale(self, factor: float) -> None:
        """Multiply the predictions of a numeric target from now on. `held_out` is not touched."""

    @abstractmethod
    def refit(self, source: Source) -> None:
        """Give the function all encoded rows of the stream."""

    @abstractmethod
    def hold_out(self, sample: Batch, positions: Array) -> None:
        """Take these rows, which `refit` went without, for `held_out` and for validation."""


class TableFit(ABC):
    """One fit. A subclass fits the function, and `run` is called once."""

    _fitted: FittedFunction
    _validation: Validation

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
        fingerprint = Fingerprint.of_source(Arrays(raw) if is_whole else source, encoder)
        census = replace(census, n_columns=data.X.shape[1], is_sparse=False, sample=None)
        (self._fit_table if is_whole else partial(self._fit_stream, source))(data, census)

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
        )

    def _fit_table(self, data: Batch, census: Census) -> None:
        self._fit_rows(data, census)
        self._validate(data)
        self._complete(data, census, is_whole=True)

    def _fit_stream(self, source: Source, sample: Batch, census: Census) -> None:
        """Fit the function on a pilot sample, and then refit it on all rows."""
        self._check_stream(census)
        # Single rows held back say nothing about new groups or a later time. The pilot's errors
        # then stand, which overstate those of the larger fit.
        is_independent, seed = self._options.cv is None and not census.grouped, self._seed
        pilot, spare, hashes = stream.divide(sample, self._has_classes, is_independent, seed)
        self._fit_rows(sample[pilot], census)
        encode = partial(stream.encode, self._encoder)
        if is_independent and self._gathers_stream(sample, census):
            rows = source.map(partial(encode, hashes[:0], seed))
            return self._fit_table(rows.collect(census.n_given), census)
        self._fitted.refit(source.map(partial(encode, hashes, seed)))
        if len(spare):
            self._fitted.hold_out(sample, spare)
        self._validate(sample if len(spare) else sample[pilot])
        return self._complete(sample, census, is_whole=False)

    def _fit_rows(self, data: Batch, census: Census) -> None:
        _, Y, w = self._targets.encode(data.y, data.w)
        likelihood = self._task.likelihood_for(Y[w > 0], w[w > 0])
        self._fitted = self._fit_function(data, census, likelihood)

    def _validate(self, data: Batch) -> None:
        """`data` has the rows to which the held-out positions refer."""
        held_out, is_validation = self._fitted.held_out, self._fitted.is_validation
        Z = data.X[held_out.positions]
        self._validation = self._task.validate(held_out, is_validation, Z, self._encoder)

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
            calibration = replace(calibration, reach=Reach.fit(sample, encoder, shares))
        return Predictor(encoder, self._fitted.function, calibration, novelty, background)
