"""Keeping a model's training rows out of its bound. docs/certificates.md says why that holds."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eigenfit._certify.draws import Draws
from eigenfit._certify.records import MissingColumn, Record, records_of
from eigenfit._common import Array
from eigenfit._input.fingerprint import INPUT_BITS, KeySet, label_keys, repeated
from eigenfit._text import counted
from eigenfit.theory._holdout import progressive_bound

#: A function from the losses of independent draws, and delta, to a bound on their expectation.
Limit = Callable[[Array, float], float]

#: The share of delta that goes to the limit on the training rows that a sketch may miss.
_SKETCH_SHARE = 0.25
#: An upper limit on the chance that a sketch mistakes new rows for training rows.
_FALSE_ALARM = 1e-4
#: A loss other than an error is rounded up to one of this many steps for `_uniform_bound`.
_LOSS_STEPS = 128
_REMEDY = "Give only rows that the model has never seen, or let certify make its own split and fit."


@dataclass(frozen=True)
class Overlap:
    """Which of the draws may have been in the fit.

    Attributes
    ----------
    is_seen : ndarray of shape (n_draws,)
        Whether the draw holds a row that equals a training row, or is a training group.
    n_by_chance : int
        An upper limit on how many of those are new draws that match by chance.
    n_hidden : int
        An upper limit on how many of the others were in the fit, if only a sketch is kept.
    values : ndarray of shape (n_draws,), or None
        Each draw's key, where the rows take so few values that all of them may recur by chance.
    doubts : tuple of str
    """

    is_seen: Array
    n_by_chance: int = 0
    n_hidden: int = 0
    values: Array | None = None
    doubts: tuple[str, ...] = ()

    @property
    def tested(self) -> Array:
        """The draws whose losses `bound` needs."""
        return np.flatnonzero(~self.is_seen | (self.n_by_chance > 0))

    @property
    def is_settled(self) -> bool:
        """Whether the new draws are known exactly."""
        return not (self.n_by_chance or self.n_hidden)

    def bound(self, losses: Array, draws: Array, delta: float, limit: Limit) -> float:
        """The largest bound that any possible choice of the new draws among these would give."""
        if self.n_hidden:
            delta *= 1 - _SKETCH_SHARE
        if self.values is not None:
            uniform = _uniform_bound(losses, self.values[draws], delta / 2)
            return min(uniform, replace(self, values=None).bound(losses, draws, delta / 2, limit))
        is_seen = self.is_seen[draws]
        if len(losses) - is_seen.sum() <= self.n_hidden:
            return 1.0
        if self.is_settled:
            return limit(losses, delta)
        ranked = np.sort(losses[~is_seen])
        doubtful = np.append(
            ranked[: self.n_hidden], np.sort(losses[is_seen])[::-1][: self.n_by_chance]
        )
        certain = ranked[self.n_hidden :]
        # Including a draw raises the bound only if its loss exceeds the bound, so this iteration
        # converges to the worst choice.
        bound = limit(certain, delta)
        while (higher := limit(np.append(certain, doubtful[doubtful > bound]), delta)) > bound:
            bound = higher
        return bound

    def sentences(self, noun: str) -> str:
        """What was done about the draws of the fit, for the certificate."""
        text, n_seen = "", int(self.is_seen.sum())
        if n_seen and not self.n_by_chance:
            text = f" It leaves out {counted(n_seen, noun)} that the model was fitted on."
        elif n_seen:
            text = (
                f" The model may have been fitted on {counted(n_seen, noun)}, of which up to "
                f"{self.n_by_chance:,} are taken to recur by chance. The bound allows for the "
                "worst case."
            )
        if self.n_hidden:
            text += (
                " The model keeps only a sketch of its training rows, so the bound allows for "
                f"{counted(self.n_hidden, noun)} of the fit among these."
            )
        return text


def find_overlap(model: Any, draws: Draws, delta: float) -> Overlap:
    """Find the draws that the model may have been fitted on. Raises if none is known to be new."""
    records = list(records_of(model, draws.X, np.asarray(draws.y)))
    is_seen, in_seen_group = np.zeros((2, len(draws)), bool)
    chance = 0.0
    values = None
    sketches, doubts = [], []
    one_of_each = draws.one_position_of_each
    for record in records:
        if record.rows.votes is not None:
            _refuse_if_evident(record.rows, record.keys, "rows")
            sketches.append((record.rows, record.keys[one_of_each]))
        elif record.is_complete:
            matches, share = _matches(record)
            is_seen[draws.labels[matches]] = True
            chance, values = max(chance, share), record.keys[one_of_each]
        else:
            doubts += _check_incomplete(record)
        if record.groups is not None and draws.groups is not None:
            keys = label_keys(draws.groups)[one_of_each]
            if record.groups.votes is None:
                in_seen_group |= record.groups.counts(keys) > 0
            else:
                _refuse_if_evident(record.groups, keys, "groups")
                sketches.append((record.groups, keys))
        elif record.groups is not None:
            doubts.append(
                "The model was fitted with groups, and none are given here. The bound holds only "
                "if no row is from a group of the fit. Give the groups to have that checked."
            )

    if in_seen_group.all():
        raise ValueError(
            "The model was fitted on every one of these groups, so none can test it. Give new "
            "groups, under labels that the fit did not have."
        )
    chance *= len(draws.labels) / len(draws)  # Any of a draw's rows may be the one that recurs.
    n_by_chance = _most_by_chance(chance, int((~is_seen & ~in_seen_group).sum()))
    n_by_chance = int(min(n_by_chance, (is_seen & ~in_seen_group).sum()))
    is_seen |= in_seen_group
    if chance < 1 or draws.kind != "rows" or not n_by_chance or in_seen_group.any():
        values = None
    if is_seen.all() and (values is None or any(map(_is_the_training_set, records))):
        raise ValueError(
            f"The model was fitted on all of these {draws.noun}s, or on rows that cannot be told "
            f"from theirs, so none can test it. {_REMEDY}"
        )
    sketch_delta = _SKETCH_SHARE * delta / max(len(sketches), 1)
    n_hidden = max((_most_members(*sketch, sketch_delta) for sketch in sketches), default=0)
    return Overlap(is_seen, n_by_chance, n_hidden, values, tuple(dict.fromkeys(doubts)))


def count_training_rows(model: Any, X: Any, y: Array) -> int:
    """How many of these rows equal training rows. From a sketch, it is an estimate or 0."""
    counts, records = [0], []
    with suppress(MissingColumn):
        records = list(records_of(model, X, y))
    for record in records:
        if record.rows.votes is None:
            counts.append(int(_matches(record)[0].sum()))
        elif _is_evident(record.rows, record.keys):
            estimate = record.rows.agreements(record.keys).sum() / record.rows.agreement
            counts.append(min(int(estimate), len(y)))
    return max(counts)


def _matches(record: Record) -> tuple[Array, float]:
    """Which rows may be training rows, and a limit on the chance that a new row equals one."""
    training_keys, keys = record.rows, record.keys
    if not any(repeated(side & INPUT_BITS).any() for side in (training_keys.keys, keys)):
        # X alone tells rows apart, even if y was recoded.
        training_keys = training_keys.without_targets()
    counts, keys = training_keys.counts(keys), training_keys.comparable(keys)
    # A value that occurred k times explains k rows. One that occurred once may stand for several,
    # by its weight or because copies were dropped.
    order = np.argsort(keys, kind="stable")
    occurrence = np.empty(len(keys), int)
    occurrence[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    matches = (counts == 1) | (occurrence < counts)
    return matches, max(_chance_of_repeat(side) for side in (training_keys.keys, keys))


def _chance_of_repeat(keys: Array) -> float:
    """The Good-Turing estimate, plus three standard errors. Rows repeat in pairs."""
    count = repeated(keys).sum()
    return min(1.0, (count + 3 * np.sqrt(2 * count)) / max(len(keys), 1))


def _most_by_chance(chance: float, n_unmatched: int) -> float:
    """An upper limit on the chance matches among new draws: their mean plus three deviations."""
    if chance >= 1:
        return np.inf
    mean = n_unmatched * chance / (1 - chance)
    return np.ceil(mean + 3 * np.sqrt(mean / (1 - chance)))


def _is_the_training_set(record: Record) -> bool:
    return np.array_equal(np.sort(record.rows.comparable(record.keys)), record.rows.keys)


def _check_incomplete(record: Record) -> list[str]:
    """Check an incomplete record of the training rows. A match implies undetected ones as well."""
    distinct = np.unique(record.rows.comparable(record.keys))
    n_seen = (record.rows.counts(distinct) > 0).sum()
    n_repeats = len(record.keys) - len(distinct)
    # Where rows repeat among themselves, they also meet training rows by chance.
    if n_seen > n_repeats * max(1, 4 * len(record.rows.keys) / len(record.keys)):
        raise ValueError(
            f"The model was fitted on at least {n_seen:,} of these rows, and has kept too little "
            f"to tell which others. {_REMEDY}"
        )
    if not record.is_ours:
        return []
    return [
        "The model has kept too little to recognise all of its training rows, as is usual for "
        "one of the first two releases. The bound holds only if none of them is among these."
    ]


def _noise(sketch: KeySet, keys: Array, delta: float) -> float:
    """Hoeffding's one-sided limit on the noise in the agreements' sum. Equal keys vote alike."""
    counts = np.unique(sketch.comparable(keys), return_counts=True)[1]
    return float(np.sqrt(2 * np.log(1 / delta) * (counts @ counts)))


def _is_evident(sketch: KeySet, keys: Array) -> bool:
    return bool(sketch.agreements(keys).sum() > _noise(sketch, keys, _FALSE_ALARM))


def _refuse_if_evident(sketch: KeySet, keys: Array, noun: str) -> None:
    if _is_evident(sketch, keys):
        raise ValueError(
            f"The model was fitted on many of these {noun}, and its sketch of them cannot tell "
            f"which. {_REMEDY}"
        )


def _most_members(sketch: KeySet, keys: Array, delta: float) -> int:
    """An upper confidence limit on how many of the keys are in the sketch."""
    total = sketch.agreements(keys).sum() + _noise(sketch, keys, delta)
    most = total / max(sketch.agreement, 1e-9)
    return int(np.clip(np.ceil(most), 1, len(keys)))


def _uniform_bound(losses: Array, values: Array, delta: float) -> float:
    """A bound for every model at once, whatever it was fitted on, where rows take few values.

    It is a union bound over all assignments of a loss to the distinct values. The first row of each
    value counts as a loss of 1.
    """
    firsts = np.unique(values, return_index=True)[1]
    n_steps = 1 if np.isin(losses, (0, 1)).all() else _LOSS_STEPS
    rounded = np.ceil(losses * n_steps) / n_steps
    rounded[firsts] = 1
    n_values = len(firsts)
    share = np.exp(-n_values * np.log(n_steps + 1)) / (2 * n_values * (n_values + 1))
    return progressive_bound(rounded, delta * share) if share > 1e-290 else 1.0
