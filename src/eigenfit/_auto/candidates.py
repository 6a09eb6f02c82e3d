"""The members before they are weighed: learnt from recipes, or the one that the user gave."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from eigenfit._auto.design import LearnedKernels
from eigenfit._auto.fitting import Fitter
from eigenfit._auto.members import Member, align
from eigenfit._auto.nearby import NearestMember
from eigenfit._common import Array
from eigenfit._estimators.training_set import TrainingSet
from eigenfit._input.batch import Batch
from eigenfit._input.census import Census
from eigenfit._input.checks import is_count
from eigenfit._input.sources import Arrays, Source
from eigenfit._input.targets import Targets
from eigenfit._solvers import roughness


class Candidates(ABC):
    """Members that were fitted on encoded rows. Those may be a sample of what the census counts.

    Attributes
    ----------
    positions, scores : ndarray of shape (n,) and (n_members, n, k)
        Rows that every member held out, and its scores there.
    is_validation : ndarray of bool, of shape (n,)
        Whether the row also had no part in learning the kernels.
    likelihood : str or None
        The name of the one that ran, where learning has simplified the one that it was given.
    """

    members: list[Member]
    positions: Array
    scores: Array
    is_validation: Array
    likelihood: str | None = None

    @property
    @abstractmethod
    def warnings(self) -> list[str]:
        """Those of the members that have any weight."""

    @abstractmethod
    def refit(self, source: Source) -> None:
        """Give all the encoded rows to the members that have any weight."""


class GivenEstimator(Candidates):
    def __init__(
        self, estimator: Any, training: TrainingSet, data: Batch, census: Census, targets: Targets
    ) -> None:
        self.members, self._census, self._n_rows = [member := Member(estimator)], census, len(data)
        if member.is_spectral:
            held_out = member.fit(Arrays(data), replace(census, n_given=len(data)))
        else:
            held_out = member.fit_foreign(data, targets, training)
        self.positions, self.scores = align([held_out])
        self.is_validation = np.ones(len(self.positions), dtype=bool)

    @property
    def warnings(self) -> list[str]:
        (member,) = self.members
        return member.estimator._warnings_ if member.is_spectral else []

    def refit(self, source: Source) -> None:
        (member,), census = self.members, self._census
        options = _carried_options(member.estimator, self._n_rows, census.n_rows)
        member.estimator.set_params(**options)
        member.fit(source, census)


class LearnedMembers(Candidates):
    def __init__(
        self,
        fitter: Fitter,
        learned: LearnedKernels,
        data: Batch,
        census: Census,
        nearest: NearestMember | None,
    ) -> None:
        self._fitter, self.learned, training = fitter, learned, fitter.training
        self.likelihood = learned.kernels[0].scaling.simplified_to
        is_alone = nearest and nearest.skip_other_members
        self._fitted, held_out = ([], []) if is_alone else fitter.fit_all(learned)
        self.members = [fitted.member for fitted in self._fitted]
        if nearest:
            self.members.append(nearest.member)
            held_out.append(nearest.held_out)
        self.positions, self.scores = align(held_out)
        is_whole = census.n_rows <= len(data) and training.data.n_rows <= 100_000
        if (
            is_whole
            and fitter.groups is None  # Their effects would pass for fine detail.
            and not (nearest or fitter.targets.classes is not None)
            and self._is_rough(data)
        ):
            member, scores = fitter.fit_plain()
            self.members.append(member)
            self.positions, self.scores = align([*held_out, scores])
        self.is_validation = learned.is_validation[training.ids_at(self.positions)]

    def _is_rough(self, data: Batch) -> bool:
        """Whether the target has detail that all members miss."""
        fitter, rows = self._fitter, self._fitter.training.for_scoring().array
        _, Y, w = fitter.targets.encode(data.y[self.positions], data.w[self.positions])
        error = np.average(((self.scores - Y) ** 2).mean(2), 1, w).min()
        return roughness.is_rough(rows, fitter.training.folds, error, rows.spread)

    @property
    def warnings(self) -> list[str]:
        return [text for fitted in self._fitted if fitted.member.weight for text in fitted.warnings]

    def refit(self, source: Source) -> None:
        for fitted in self._fitted:
            if fitted.member.weight:
                self._fitter.refit_on_stream(fitted, source)


def _carried_options(fitted: Any, n_pilot_rows: int, n_rows: int) -> dict[str, Any]:
    """What the user's estimator takes along from the pilot rows. No splitter follows a stream."""
    if fitted.cv is None or is_count(fitted.cv):
        return {}
    return {"reg": fitted.reg_ * n_pilot_rows / n_rows, "selection": "auto", "cv": None}
