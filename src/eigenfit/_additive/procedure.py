"""The fit of a raw table whose function is additive."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eigenfit._additive.fitting import FittedTables, Setting
from eigenfit._additive.knots import level_axes
from eigenfit._additive.options import signs_of
from eigenfit._additive.posterior import CoefficientPosterior
from eigenfit._backends import Backend
from eigenfit._columns import TableEncoder
from eigenfit._estimators.training_set import Observations
from eigenfit._input.batch import Batch
from eigenfit._input.census import Census
from eigenfit._input.sources import Source
from eigenfit._input.targets import Targets
from eigenfit._options import option
from eigenfit._state import NotKept
from eigenfit._tabular.fit import Options, Result, TableFit
from eigenfit._tabular.tasks import TableTask
from eigenfit._uncertainty.errors import excess_error

_NO_ROWS = "An additive model keeps no training rows."


class AdditiveFit(TableFit):
    """`interactions` and `monotonic_cst` are the estimator's options."""

    _fitted: FittedTables

    def __init__(
        self,
        options: Options,
        interactions: Any,
        monotonic_cst: Any,
        task: TableTask,
        targets: Targets,
        backend: Backend,
        seed: int,
    ) -> None:
        self._interactions, self._monotonic_cst = interactions, monotonic_cst
        self._setting: Setting | None = None
        self._is_guessed = task.models_noise and not task.is_student
        self._multiplies: bool | None = None
        super().__init__(
            options, task, TableEncoder(options.owner, coded=True), targets, backend, seed
        )

    @property
    def posterior(self) -> CoefficientPosterior:
        return self._fitted.posterior

    def run(self, source: Source, census: Census, earlier_warnings: list[str]) -> Result:
        # The encoder keeps neither the order of a category nor how all its levels are spelled.
        sample = census.sample
        self._raw_rows = (
            source.collect(census.n_given).X if sample is None else sample.thinned().parts[0].X
        )
        result = super().run(source, census, earlier_warnings)
        records = {name: part for name, part in result.source_records.items() if "kept" not in name}
        predictor = replace(result.predictor, background=NotKept(_NO_ROWS))
        return result._replace(predictor=predictor, source_records=records)

    def _fit_function(self, data: Batch, census: Census, likelihood: str | None) -> FittedTables:
        if self._setting is None:
            levels = level_axes(self._encoder, self._raw_rows)
            signs = signs_of(self._monotonic_cst, self._encoder, levels)
            if signs and self._has_classes and not self._targets.is_single:
                raise ValueError(
                    f"{option('monotonic_cst')} names {self._encoder.columns[min(signs)].name!r}, "
                    f"but with {self._targets.n_targets} classes there is no one direction. Fit "
                    "one class against the rest, or leave the constraints out."
                )
            shared = self._options, self._task, self._encoder, self._targets, self._interactions
            self._setting = Setting(*shared, signs, levels, self._backend, self._seed)
        fit = partial(FittedTables, self._setting, data, census.n_rows)
        if not (self._is_guessed and likelihood == "gamma"):
            return fit(likelihood)
        if self._multiplies is not None:
            return fit(likelihood if self._multiplies else "gaussian")
        # A long tail is no proof that effects multiply, so adding them is tried too.
        multiplied, added = fit(likelihood), fit("gaussian")
        self._multiplies = not _is_clearly_worse(multiplied.held_out, added.held_out)
        return multiplied if self._multiplies else added

    def _complete(self, data: Batch, census: Census, is_whole: bool) -> None:
        """The tables answer for unseen levels themselves."""


def _is_clearly_worse(ours: Observations, rival: Observations) -> bool:
    """In squared error, on the rows that both have held out."""
    _, in_ours, in_rival = np.intersect1d(ours.positions, rival.positions, return_indices=True)
    misses = (ours.Y - ours.predictions)[in_ours, 0], (rival.Y - rival.predictions)[in_rival, 0]
    return excess_error(*misses, ours.w[in_ours]) > 1
