"""An Auto fit: encode the table, design members on a sample, fit them on all rows, blend them."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eigenfit import _displays as displays
from eigenfit._auto import stream
from eigenfit._auto.advice import advise_on_time
from eigenfit._auto.blend import blend_weights, even_odds_shift
from eigenfit._auto.candidates import Candidates, GivenEstimator, LearnedMembers
from eigenfit._auto.design import learn_kernels
from eigenfit._auto.fitting import Fitter
from eigenfit._auto.function import Blend
from eigenfit._auto.maps import TargetMap
from eigenfit._auto.nearby import fit_nearest_member, is_dense_stream
from eigenfit._auto.recipe import affordable, recipes
from eigenfit._auto.repeats import Repeats
from eigenfit._auto.scalings import Scaling, Standardised
from eigenfit._auto.table import comparable
from eigenfit._auto.tasks import AutoTask, BlendValidation
from eigenfit._auto.unseen import TypicalLevels
from eigenfit._backends import Backend
from eigenfit._backends.memory import NotEnoughMemory
from eigenfit._columns import TableEncoder, column_names, count_codes
from eigenfit._columns.column import export_notes
from eigenfit._common import Array, largest
from eigenfit._estimators.predictor import Hardware, Predictor
from eigenfit._estimators.quality import usual_positive
from eigenfit._estimators.sources import record_sources
from eigenfit._estimators.table_model import FitRecord
from eigenfit._estimators.training_set import Observations, TrainingSet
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
    """An Auto estimator's checked options. `owner` is its name in messages."""

    owner: str
    estimator: Any
    effort: str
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


class AutoFit:
    """One fit. `run` is called once, and its steps set the attributes that are declared here."""

    _candidates: Candidates
    _blend: Blend
    _validation: BlendValidation

    def __init__(
        self, options: Options, task: AutoTask, targets: Targets, backend: Backend, seed: int
    ) -> None:
        self._options, self._task, self._targets = options, task, targets
        self._backend, self._seed = backend, seed
        self._has_classes = targets.classes is not None
        self._learns_members = options.estimator is None
        self._encoder = TableEncoder(options.owner, coded=self._learns_members)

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
        fit = self._fit_table if is_whole else partial(self._fit_stream, source)
        try:
            held_out = fit(data, census)
        except NotEnoughMemory as error:
            if not self._learns_members:  # The advice names the given estimator's options.
                raise
            remedy = "Free some memory, or fit on a sample of the rows."
            raise NotEnoughMemory(error.args[0], remedy) from None
        self._blend.typical_levels = TypicalLevels.fit(data.X, w, encoder, self._blend_at, seed)

        record = self._record(data, Y, w, census)
        background = Background.of(data.X, data.w, seed)
        shown, placed = self._validation.rows.for_display(), held_out if is_whole else None
        warnings = earlier_warnings + self._candidates.warnings
        if not earlier_warnings and not any("TimeSeriesSplit" in text for text in warnings):
            warnings += self._advice_on_time(raw, replace(data, y=Y, w=w), record)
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

    def _fit_table(self, data: Batch, census: Census) -> Observations:
        """Fit the blend on encoded rows, and learn how to answer for copies of them."""
        training, data = self._training_set(data)
        held_out = self._fit_members(training, data, census)
        # Groups and splitters say that new rows are unlike the known ones.
        if self._learns_members and self._options.cv is None and not census.grouped:
            _, Y, w = self._targets.encode(data.y, data.w)
            calibration = self._validation.calibration
            slopes = calibration.slopes if isinstance(calibration, ClassCalibration) else None
            self._blend.repeats = Repeats.fit(data.X, Y, w, held_out, self._blend_at, slopes)
        return held_out

    def _fit_stream(self, source: Source, sample: Batch, census: Census) -> Observations:
        """Fit the blend on a pilot sample, and then refit its members on all rows."""
        options, seed = self._options, self._seed
        stream.check_options(options.estimator, options.cv, census.n_rows)
        # Single rows held back say nothing about new groups or a later time. The pilot's errors
        # then stand, which overstate those of the larger fit.
        independent = options.cv is None and not census.grouped
        pilot, spare, hashes = stream.divide(sample, self._has_classes, independent, seed)
        held_out = self._fit_members(*self._training_set(sample[pilot]), census)
        encode = partial(stream.encode, self._encoder)
        if independent and self._learns_members and not self._has_classes:
            is_number = count_codes(self._encoder) == 0
            if is_dense_stream(sample, census, self._targets, held_out, is_number):
                rows = source.map(partial(encode, hashes[:0], seed, False))
                return self._fit_table(rows.collect(census.n_given), census)
        self._candidates.refit(source.map(partial(encode, hashes, seed, not self._learns_members)))
        if not len(spare):
            return held_out
        scores = self._blend.member_scores(sample.X[spare], options.hardware)
        return self._weigh_members(sample, spare, scores, np.ones(len(spare), bool), len(spare))

    def _training_set(self, data: Batch) -> tuple[TrainingSet, Batch]:
        """Also returns the rows, with any near copies as their groups."""
        backend, seed, compared = self._backend, self._seed, comparable(data.X, self._encoder)
        cv = self._options.cv
        training = TrainingSet.of(data, self._targets, cv, backend, seed, compared=compared)
        if self._learns_members:
            training = training.with_repeats_merged(backend, seed)
        near = training.near_copies
        return training, data if near is None else replace(data, groups=near)

    def _fit_members(self, training: TrainingSet, data: Batch, census: Census) -> Observations:
        """Fit and blend the members on `data`, which may be a sample of what the census counts."""
        rows, given, targets = training.for_scoring().array, self._options.estimator, self._targets
        scalings = self._task.scalings(rows.Y, rows.w)
        self._candidates = candidates = (
            self._learn_members(training, data, census, scalings)
            if self._learns_members
            else GivenEstimator(given, training, data, census, targets)
        )
        self._blend = Blend(candidates.members, targets.n_targets, self._task.lowest)
        caps = np.zeros(len(data))
        caps[training.positions] = training.caps
        # cv may hold out just a row or two, and no validation row among them.
        is_validation = candidates.is_validation | ~candidates.is_validation.any()
        n_independent = training.count_independent(candidates.positions[is_validation])
        judged = candidates.positions, candidates.scores, is_validation, n_independent
        return self._weigh_members(replace(data, w=data.w * caps), *judged)

    def _learn_members(
        self, training: TrainingSet, data: Batch, census: Census, scalings: list[Scaling]
    ) -> Candidates:
        effort, backend, seed = self._options.effort, self._backend, self._seed
        m, rows = training.data.n_distinct, training.for_scoring().array
        n_fitted = census.n_rows if census.n_rows > len(data) else m
        afforded, seconds = affordable(recipes(effort, m), effort, n_fitted)
        squared = Standardised(rows.Y, rows.w) if self._has_classes else scalings[-1]
        kinds = [
            (each, squared if each.squares_classes else scalings[0 if each.keeps_link else -1])
            for each in afforded
        ]
        groups = None if data.groups is None else data.groups[training.first_positions]
        with backend.progress.stage("Learning the kernels"):
            learned = learn_kernels(training, groups, self._encoder, kinds, backend, seed)
        fitter, nearest = Fitter(training, self._targets, seconds, backend, seed), None
        if self._options.cv is None and census.n_rows <= len(data):
            is_number = count_codes(self._encoder) == 0
            nearest = fit_nearest_member(fitter, learned, scalings[-1], is_number, groups)
        return LearnedMembers(fitter, learned, data, census, nearest)

    def _weigh_members(
        self, data: Batch, positions: Array, scores: Array, is_validation: Array, n_independent: int
    ) -> Observations:
        """Weigh the members by their held-out scores, drop the useless ones, and calibrate."""
        blend, (_, Y, w) = self._blend, self._targets.encode(data.y[positions], data.w[positions])
        judged = scores[:, is_validation], Y[is_validation], w[is_validation]
        weights = blend_weights(*judged, n_independent, self._has_classes)
        for member, weight in zip(blend.members, weights.tolist(), strict=True):
            member.weight = weight
        kept = largest(weights)
        blend.members = [blend.members[j] for j in kept]
        blended = blend.mean_of(scores[kept])
        if self._learns_members and self._has_classes and self._targets.is_single:
            shift = even_odds_shift(blended, Y, w)
            blended = blended + shift
            for member in blend.members:
                member.targets = TargetMap(member.targets.origin + shift, np.ones(1))
        held_out, Z = Observations(blended, Y, w, n_independent, positions), data.X[positions]
        self._validation = self._task.validate(held_out, is_validation, Z, self._encoder)
        return held_out

    def _blend_at(self, Z: Array) -> Array:
        return self._blend.without_repeats(Z, self._options.hardware)

    def _outputs_at(self, Z: Array) -> Array:
        """What importances and effects describe: predictions, or probabilities."""
        scores, calibration = self._blend_at(Z), self._validation.calibration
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
            likelihood=self._task.likelihood,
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
        return Predictor(encoder, self._blend, calibration, novelty, background)

    def _advice_on_time(self, raw: Batch, data: Batch, record: FitRecord) -> list[str]:
        leader = self._blend.members[0] if self._learns_members else None
        columns, cv, n_jobs = self._encoder.columns, self._options.cv, self._options.hardware.n_jobs
        return advise_on_time(
            raw.X, data, columns, record.importances, cv, leader, record.n_rows, n_jobs
        )
