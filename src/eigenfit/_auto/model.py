"""What the Auto regressor and classifier share."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from eigenfit import _displays as displays
from eigenfit._auto import stream
from eigenfit._auto.advice import advise_on_time
from eigenfit._auto.background import Background
from eigenfit._auto.blend import blend_weights, even_odds_shift
from eigenfit._auto.candidates import Candidates, GivenEstimator, LearnedMembers
from eigenfit._auto.design import learn_kernels
from eigenfit._auto.effects import effects, importances
from eigenfit._auto.fitting import Fitter
from eigenfit._auto.maps import TargetMap
from eigenfit._auto.members import Member
from eigenfit._auto.nearby import fit_nearest_member, is_dense_stream
from eigenfit._auto.novelty import FEWEST_JUDGED_ROWS, Novelty, complaint, judged_rows
from eigenfit._auto.prototypes import RowSample
from eigenfit._auto.quick import QuickScores, quick_scores
from eigenfit._auto.recipe import EFFORTS, affordable, recipes
from eigenfit._auto.repeats import Repeats
from eigenfit._auto.scalings import Scaling, Standardised
from eigenfit._auto.shapley import Explainer
from eigenfit._auto.table import comparable, count_codes
from eigenfit._auto.unseen import TypicalLevels
from eigenfit._backends import Backend, get_backend
from eigenfit._backends.base import blocks
from eigenfit._backends.memory import NotEnoughMemory
from eigenfit._cells.reading import Readings
from eigenfit._columns import TableEncoder, as_table, column_names, take_rows
from eigenfit._columns.column import CODINGS, export_notes
from eigenfit._common import Array, check_choice, largest
from eigenfit._estimators.base import Estimator
from eigenfit._estimators.lazy import lazy_on_dask
from eigenfit._estimators.model import Model
from eigenfit._estimators.sources import record_sources
from eigenfit._estimators.summary import FitSummary, MemberSummary
from eigenfit._estimators.training_set import Observations, TrainingSet
from eigenfit._input import checks
from eigenfit._input.batch import Batch
from eigenfit._input.census import Census
from eigenfit._input.fingerprint import Fingerprint
from eigenfit._input.sources import Arrays, Source
from eigenfit._input.targets import Targets
from eigenfit._state import NOT_EMPTY, Floats, Gives, NotKept, Size, Sizes, Where

#: The sizes that an encoder sets for all parts that see encoded rows.
_ENCODED_SIZES = Gives(
    width=lambda encoder: encoder.width,
    n_codes=count_codes,
    sources=lambda encoder: encoder.sources,
    n_players=lambda encoder: len(np.unique(encoder.sources)),
)


def _is_effect(effect: dict[str, Any], sizes: Sizes) -> bool:
    return (
        effect["kind"] in CODINGS
        and isinstance(effect["name"], str)
        and isinstance(effect["values"], list | np.ndarray)
        and Floats(len(effect["values"]), None, finite=False)(effect["means"], sizes)
        and effect["means"].shape[1] >= sizes["k"]
    )


class AutoModel(Estimator):
    """Encodes a raw table, designs members on a sample, fits them on all rows and blends them."""

    _needs_sample = True
    _n_targets_: Annotated[int, Size("k")]
    _encoder_: Annotated[TableEncoder, _ENCODED_SIZES]
    _members_: Annotated[list[Member], NOT_EMPTY]
    _repeats_: Repeats | None
    _typical_levels_: TypicalLevels | None = None
    _novelty_: Novelty | NotKept
    _background_: Background | NotKept

    feature_importances_: Annotated[Array, Floats("n_columns")]
    _effects_: list[Annotated[dict[str, Any], _is_effect]]
    _validation_scores_: dict[str, float]
    validation_error_: float
    _baseline_error_: float  # what `validation_error_` is for the best constant
    _n_rows_: int
    _n_validation_rows_: int
    _target_name_: str | Annotated[list[str], Size("k"), Where(lambda names: names[1:])] | None
    _target_unit_: str
    _weight_name_: str
    _notes_: tuple[str, ...]

    def __init__(
        self,
        estimator: Any = None,
        *,
        effort: str = "default",
        text: Any = None,
        cv: Any = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.effort = effort
        self.text = text
        self.cv = cv
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @property
    def estimators_(self) -> list[Any]:
        """The members, heaviest first."""
        return [member.estimator for member in self._members_]

    @property
    def weights_(self) -> Array:
        """The members' weights, of shape (n_members,)."""
        return np.array([member.weight for member in self._members_])

    @property
    def columns_(self) -> dict[str, str]:
        """How each column was used, or why it was not."""
        return self._encoder_.uses

    @property
    def validation_scores_(self) -> dict[str, float]:
        """The RMSE, MAE and R², or the error rate, log loss and AUC, of the validation rows."""
        check_is_fitted(self)
        return dict(self._validation_scores_)

    @lazy_on_dask
    def novelty(self, X: Any) -> Array:
        """How unusual each row is, by a rare value or by a rare combination of values.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
            About the share of training-like rows that are less unusual. So such rows spread evenly
            from 0 to 1, and rows that the model has no experience of are near 1.
        """
        check_is_fitted(self)
        found = np.concatenate([self._novelty_(Z) for Z in self._encoded_blocks(X, warn=False)])
        return np.maximum(found, self._encoder_.find_unprecedented(checks.on_host(X)))

    def explain(self, X: Any) -> Array:
        """Each column's contribution to each prediction, as its Shapley value.

        A column that is left out takes its value from the training rows. The sum is exact, and its
        division among the columns is approximate. The first call takes a few seconds more.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        ndarray of shape (n, d + 1), or (n, k, d + 1) for k targets or over two classes
            In the order of the training columns, with the base value last. A row adds up to
            `predict` or, for a classifier, to `decision_function`.
        """
        encoded, backend = self._encoded_blocks(X), get_backend("cpu", self.n_jobs)
        used, predict = np.append(np.unique(self._encoder_.sources), -1), self._quick_scores()
        parts = []
        with backend.running():
            for Z in encoded:
                scores = self._with_repeats(Z, self._blend_at(Z))
                parts.append(found := np.zeros((*scores.shape, self.n_features_in_ + 1)))
                found[..., used] = self._explainer_(Z, scores, predict, backend)
        return self._squeezed(np.concatenate(parts))

    def _quick_scores(self) -> QuickScores:
        return quick_scores(self)

    @cached_property
    def _explainer_(self) -> Explainer:
        rows, backend = self._background_.evenly_weighted(), get_backend("cpu", self.n_jobs)
        return Explainer.fit(self._quick_scores(), rows, self._encoder_.sources, backend)

    def set_params(self, **params: Any) -> Self:
        """Set options. A new `device` or `n_jobs` also applies to the fitted members."""
        super().set_params(**params)
        moved = {name: params[name] for name in ("device", "n_jobs") if name in params}
        for member in getattr(self, "estimators_", []):
            if isinstance(member, Estimator):
                member.set_params(**{k: v for k, v in moved.items() if hasattr(member, k)})
        return self

    def _validate(self, held_out: Observations, Z: Array, is_validation: Array) -> None:
        """Learn from the blend's held-out predictions for the rows Z.

        Only the validation rows had no part in the metric.
        """
        raise NotImplementedError

    def _locate(self, sample: RowSample) -> None:
        """Learn where the training rows lie."""
        self._novelty_ = Novelty.fit(sample, self._encoder_, self.feature_importances_)

    def _score_held_out(
        self, predictions: Array, targets: Array, weights: Array
    ) -> dict[str, float]:
        raise NotImplementedError

    def _check_targets(self, census: Census) -> None:
        """Refuse targets that the options rule out, and note where they can lie."""

    def _scalings(self, Y: Array, w: Array, census: Census) -> list[Scaling]:
        """The one that suits these targets, and last the one of a recipe that keeps no link."""
        raise NotImplementedError

    def _supported(self, scores: Array) -> Array:
        """The nearest values that a target can take."""
        return scores

    def _outputs(self, scores: Array) -> Array:
        """What importances and effects describe."""
        return scores

    def _check_options(self) -> Backend:
        check_choice("effort", self.effort, EFFORTS)
        given = self.estimator
        if given is not None and not (
            isinstance(given, BaseEstimator) and is_classifier(given) == is_classifier(self)
        ):
            kind = "classifier" if is_classifier(self) else "regressor"
            raise ValueError(f"estimator must be None or a scikit-learn {kind}; got {given!r}.")
        if isinstance(given, Model) and given._precomputed:
            raise ValueError("A precomputed kernel has no columns to encode. Fit it directly.")
        return get_backend(self.device, self.n_jobs, self.verbose)

    def _check_X(self, X: Any) -> Any:
        return as_table(checks.on_host(X))

    def _fit_source(
        self, source: Source, census: Census, targets: Targets, backend: Backend, seed: int
    ) -> Observations:
        self._check_targets(census)
        self._repeats_ = None
        # The splits are read many times.
        self._cv = list(self.cv) if isinstance(self.cv, Iterator) else self.cv
        if census.sample is None or census.n_given <= census.sample.size:
            raw = source.collect(census.n_given)
        else:
            raw = census.sample.thinned().parts[0]
        data = self._encode(raw, targets)
        for note in export_notes(self._encoder_.columns):
            displays.note(note)
        every_row = Arrays(raw) if len(raw) >= census.n_rows else source
        self._fingerprint_ = Fingerprint.of_source(every_row, self._encoder_)
        census = replace(census, n_columns=data.X.shape[1], is_sparse=False, sample=None)
        fit = self._fit_table if len(data) >= census.n_rows else partial(self._fit_stream, source)
        try:
            held_out = fit(data, census, targets, backend, seed)
        except NotEnoughMemory as error:
            if self.estimator is not None:  # whose options the advice names
                raise
            remedy = "Free some memory, or fit on a sample of the rows."
            raise NotEnoughMemory(error.args[0], remedy) from None
        self._n_rows_, (_, Y, w) = census.n_rows, targets.encode(data.y, data.w)
        self._typical_levels_ = TypicalLevels.fit(data.X, w, self._encoder_, self._blend_at, seed)
        self._describe(data.X[np.random.default_rng(seed).choice(len(w), 256, p=w / w.sum())])
        self._locate(RowSample.of(data, self.cv, seed))
        self._background_ = Background.of(data.X, data.w, seed)
        placed = held_out if len(data) >= census.n_rows else None
        self._source_records_ = record_sources(self, data, targets, placed, self._background_.rows)

        said = self._candidates.warnings
        if not self._warnings_ and not any("TimeSeriesSplit" in text for text in said):
            leader = self._members_[0] if self.estimator is None else None
            columns = self._encoder_.columns, self.feature_importances_
            data = replace(data, y=Y, w=w)
            said += advise_on_time(
                raw.X, data, *columns, self.cv, leader, census.n_rows, self.n_jobs
            )
        self._warnings_ = list(dict.fromkeys(self._encoder_.warnings + self._warnings_ + said))
        del self._cv, self._candidates
        return replace(held_out, in_order=len(data) == census.n_given)

    def _encode(self, raw: Batch, targets: Targets) -> Batch:
        """Learn the encoding, and return the encoded rows."""
        _, Y, w = targets.encode(raw.y, raw.w)
        self._n_targets_ = targets.n_targets
        self._encoder_ = TableEncoder(type(self).__name__, coded=self.estimator is None)
        Z = self._encoder_.fit_transform(raw.X, Y, w, raw.groups, self.text)
        if (names := column_names(raw.X)) is not None:
            self.feature_names_in_ = np.array(names, dtype=object)
        known = raw.provenance
        self._notes_ = known.notes
        self._target_name_, self._weight_name_ = known.target, known.weight
        self._target_unit_ = known.units.get(str(known.target), "")
        return replace(raw, X=Z)

    def _fit_table(
        self, data: Batch, census: Census, targets: Targets, backend: Backend, seed: int
    ) -> Observations:
        """Fit the blend on encoded rows, and learn how to answer for copies of them."""
        training, data = self._training_set(data, targets, backend, seed)
        held_out = self._fit_members(training, data, census, targets, backend, seed)[0]
        # Groups and splitters say that new rows are unlike the known ones.
        if self.estimator is None and self.cv is None and not census.grouped:
            _, Y, w = targets.encode(data.y, data.w)
            slopes = getattr(self, "_slopes_", None)
            self._repeats_ = Repeats.fit(data.X, Y, w, held_out, self._blend_at, slopes)
        return held_out

    def _training_set(
        self, data: Batch, targets: Targets, backend: Backend, seed: int
    ) -> tuple[TrainingSet, Batch]:
        """Also returns the rows, with any near copies as their groups."""
        compared = comparable(data.X, self._encoder_)
        training = TrainingSet.of(data, targets, self._cv, backend, seed, compared=compared)
        if self.estimator is None:
            training = training.with_repeats_merged(backend, seed)
        near = training.near_copies
        return training, data if near is None else replace(data, groups=near)

    def _fit_members(
        self,
        training: TrainingSet,
        data: Batch,
        census: Census,
        targets: Targets,
        backend: Backend,
        seed: int,
    ) -> tuple[Observations, Candidates]:
        """Fit and blend the members on `data`, which may be a sample of what the census counts."""
        m, rows = training.data.n_distinct, training.for_scoring().array
        scalings = self._scalings(rows.Y, rows.w, census)
        candidates: Candidates
        if self.estimator is not None:
            given = self._given_estimator(self._cv)
            candidates = GivenEstimator(given, training, data, census, targets)
        else:
            n_fitted = census.n_rows if census.n_rows > len(data) else m
            afforded, seconds = affordable(recipes(self.effort, m), self.effort, n_fitted)
            squared = Standardised(rows.Y, rows.w) if is_classifier(self) else scalings[-1]
            kinds = [
                (each, squared if each.squares_classes else scalings[0 if each.keeps_link else -1])
                for each in afforded
            ]
            groups = None if data.groups is None else data.groups[training.first_positions]
            with backend.progress.stage("Learning the kernels"):
                learned = learn_kernels(training, groups, self._encoder_, kinds, backend, seed)
            fitter, nearest = Fitter(training, targets, seconds, backend, seed), None
            if self.cv is None and census.n_rows <= len(data):
                is_number = count_codes(self._encoder_) == 0
                nearest = fit_nearest_member(fitter, learned, scalings[-1], is_number, groups)
            candidates = LearnedMembers(fitter, learned, data, census, nearest)
        self._members_ = candidates.members
        self._candidates = candidates
        caps = np.zeros(len(data))
        caps[training.positions] = training.caps
        # cv may hold out just a row or two, and no validation row among them.
        is_validation = candidates.is_validation | ~candidates.is_validation.any()
        n_independent = training.count_independent(candidates.positions[is_validation])
        judged = candidates.positions, candidates.scores, is_validation, n_independent
        return self._blend(replace(data, w=data.w * caps), targets, *judged), candidates

    def _given_estimator(self, cv: Any) -> Any:
        """A clone of `estimator`. One of ours takes over the options that were set."""
        given = clone(self.estimator)
        if isinstance(given, Model):
            options = self.get_params(deep=False) | {"cv": cv}
            defaults = type(self)().get_params(deep=False)
            for name in set(options) & set(given.get_params(deep=False)):
                value, default = options[name], defaults[name]
                if not (type(value) is type(default) and value == default):
                    given.set_params(**{name: value})
        return given

    def _fit_stream(
        self,
        source: Source,
        sample: Batch,
        census: Census,
        targets: Targets,
        backend: Backend,
        seed: int,
    ) -> Observations:
        """Fit the blend on a pilot sample, and then refit its members on all rows."""
        stream.check_options(self.estimator, self.cv, census.n_rows)
        # Single rows held back say nothing about new groups or a later time. The pilot's errors
        # then stand, which overstate those of the larger fit.
        independent = self.cv is None and not census.grouped
        pilot, spare, hashes = stream.divide(sample, is_classifier(self), independent, seed)
        training, data = self._training_set(sample[pilot], targets, backend, seed)
        held_out, candidates = self._fit_members(training, data, census, targets, backend, seed)
        grouped = self.estimator is not None
        if independent and not (grouped or is_classifier(self)):
            is_number = count_codes(self._encoder_) == 0
            if is_dense_stream(sample, census, targets, held_out, is_number):
                rows = source.map(partial(stream.encode, self._encoder_, hashes[:0], seed, False))
                return self._fit_table(rows.collect(census.n_given), census, targets, backend, seed)
        candidates.refit(source.map(partial(stream.encode, self._encoder_, hashes, seed, grouped)))
        if not len(spare):
            return held_out
        judged = self._member_scores(sample.X[spare]), np.ones(len(spare), bool), len(spare)
        return self._blend(sample, targets, spare, *judged)

    def _blend(
        self,
        data: Batch,
        targets: Targets,
        positions: Array,
        scores: Array,
        is_validation: Array,
        n_independent: int,
    ) -> Observations:
        """Weigh the members by their held-out scores, drop the useless ones, and calibrate."""
        _, Y, w = targets.encode(data.y[positions], data.w[positions])
        judged = scores[:, is_validation], Y[is_validation], w[is_validation]
        weights = blend_weights(*judged, n_independent, is_classifier(self))
        for member, weight in zip(self._members_, weights.tolist(), strict=True):
            member.weight = weight
        kept = largest(weights)
        self._members_ = [self._members_[j] for j in kept]
        self._n_validation_rows_ = int(is_validation.sum())
        blended = self._blended(scores[kept])
        if self.estimator is None and is_classifier(self) and targets.is_single:
            shift = even_odds_shift(blended, Y, w)
            blended = blended + shift
            for member in self._members_:
                member.targets = TargetMap(member.targets.origin + shift, np.ones(1))
        held_out = Observations(blended, Y, w, n_independent, positions)
        self._validate(held_out, data.X[positions], is_validation)
        tested = held_out[is_validation]
        self._validation_scores_ = self._score_held_out(tested.predictions, tested.Y, tested.w)
        metric = "error_rate" if is_classifier(self) else "rmse"
        self.validation_error_ = self._validation_scores_[metric]
        return held_out

    def _describe(self, Z: Array) -> None:
        """Measure the columns' importances and effects on encoded rows in random order."""

        def predict(rows: Array) -> Array:
            return self._outputs(self._blend_at(rows))

        shares = importances(predict, Z, self._encoder_)
        self._effects_ = effects(predict, Z, self._encoder_, shares)
        self.feature_importances_ = shares

    def _member_scores(self, Z: Array) -> Array:
        """Shape (n_members, n, k), for encoded rows."""
        k, backend = self._n_targets_, get_backend(self.device, self.n_jobs)
        members = [partial(each.scores, n_targets=k, backend=backend) for each in self._members_]
        if (typical := self._typical_levels_) is None:
            return np.array([predict(Z) for predict in members])
        return np.array([typical.averaged(predict(Z), Z, predict) for predict in members])

    def _blended(self, values: Array) -> Array:
        """The weighted mean (n, k) of the members' scores (n_members, n, k)."""
        return self._supported(np.tensordot(self.weights_, values, 1))

    def _blend_at(self, Z: Array) -> Array:
        return self._blended(self._member_scores(Z))

    def _with_repeats(self, Z: Array, scores: Array) -> Array:
        return scores if self._repeats_ is None else self._supported(scores + self._repeats_(Z))

    def _encoded_blocks(self, X: Any, warn: bool = True) -> Iterable[Array]:
        """New rows, encoded a bounded number at a time."""
        check_is_fitted(self)
        X = as_table(checks.on_host(X))
        n, encode = X.shape[0], partial(self._encoder_.transform, warn=warn)
        parts = blocks(n, 1 + 2**23 // (self._encoder_.width + 200))
        whole = encode(X) if len(parts) == 1 else None
        # The command has notes of its own, on a whole file.
        if warn and n >= FEWEST_JUDGED_ROWS and Readings.KEY not in getattr(X, "attrs", {}):
            rows = judged_rows(n)
            self._warn_if_unusual(
                encode(take_rows(X, rows), warn=False) if whole is None else whole[rows]
            )
        return (encode(take_rows(X, np.r_[part])) for part in parts) if whole is None else [whole]

    def _warn_if_unusual(self, Z: Array) -> None:
        if not self._novelty_:
            return
        if message := complaint(
            self._novelty_.count_unusual(Z, self._encoder_), len(Z), self._encoder_
        ):
            warnings.warn(message, UserWarning, stacklevel=2)

    def _scores(self, X: Any) -> Array:
        """The blend at raw rows, of shape (n, k)."""
        parts = [self._with_repeats(Z, self._blend_at(Z)) for Z in self._encoded_blocks(X)]
        return np.concatenate(parts)

    def _summary(self) -> FitSummary:
        return replace(
            super()._summary(),
            members=tuple(
                MemberSummary(member.estimator, member.weight, member.targets.unit is not None)
                for member in self._members_
            ),
            notes=self._notes_,
            validation_error=self.validation_error_,
            validation_scores=self.validation_scores_,
            baseline_error=self._baseline_error_,
            n_rows=self._n_rows_,
            n_validation_rows=self._n_validation_rows_,
            target_name=self._target_name_,
            target_unit=self._target_unit_,
            weight_name=self._weight_name_,
            encoder=self._encoder_,
            explains=bool(self._background_),
            kept_rows=self._background_.rows if self._background_ else None,
            novelty=self._novelty_ or None,
            effects=tuple(self._effects_),
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "feature_importances_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
