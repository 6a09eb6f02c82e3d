"""An Auto model's function."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np

from eigenfit._auto.forecast import Forecast
from eigenfit._auto.members import Member
from eigenfit._auto.quick import ROW_COST, quick_parts
from eigenfit._auto.repeats import Repeats
from eigenfit._auto.unseen import TypicalLevels
from eigenfit._common import Array
from eigenfit._estimators.predictor import Function, Hardware, Lowest
from eigenfit._explain.shapley import QuickScores
from eigenfit._state import NOT_EMPTY, Size


@dataclass
class Blend(Function):
    """A weighted mean of members, with corrections for unseen levels, repeats and the future."""

    members: Annotated[list[Member], NOT_EMPTY]
    n_targets: Annotated[int, Size("k")]
    lowest: Lowest
    repeats: Repeats | None = None
    typical_levels: TypicalLevels | None = None
    forecast: Forecast | None = None

    def __call__(self, Z: Array, hardware: Hardware) -> Array:
        return self._corrected(Z, partial(self.without_repeats, hardware=hardware))

    def without_repeats(self, Z: Array, hardware: Hardware) -> Array:
        return self.mean_of(self.member_scores(Z, hardware))

    def member_scores(self, Z: Array, hardware: Hardware) -> Array:
        """Shape (n_members, n, k)."""
        k, backend = self.n_targets, hardware.backend()
        members = [partial(member.scores, n_targets=k, backend=backend) for member in self.members]
        if (typical := self.typical_levels) is None:
            return np.array([predict(Z) for predict in members])
        return np.array([typical.averaged(predict(Z), Z, predict) for predict in members])

    def mean_of(self, values: Array) -> Array:
        """The weighted mean (n, k) of the members' scores (n_members, n, k)."""
        return self.clipped(np.tensordot([member.weight for member in self.members], values, 1))

    def copied_share(self, Z: Array) -> Array | float:
        return 0.0 if self.repeats is None else self.repeats.copied_share(self.repeats(Z))

    def quick(self) -> QuickScores:
        k, typical = self.n_targets, self.typical_levels
        parts = [part for member in self.members for part in quick_parts(member, k, typical)]
        whole = members = QuickScores.sum_of(parts).then(self.clipped)
        corrections = [] if self.repeats is None else [QuickScores(self.repeats, ROW_COST)]
        if self.forecast is not None:
            corrections.append(QuickScores(partial(self._shifts_to_forecast, members), ROW_COST))
        if corrections:
            parts += corrections
            whole = QuickScores.sum_of([members, *corrections]).then(self.clipped)
        is_clipped = self.lowest is not None and np.isfinite(self.lowest).any()
        return replace(whole, parts=tuple(parts), link=self.clipped if is_clipped else None)

    def _corrected(self, Z: Array, members: Callable[[Array], Array]) -> Array:
        def past(Z: Array) -> Array:
            return self._with_repeats(Z, members(Z))

        return self.clipped(self.forecast.scores(Z, past, members)) if self.forecast else past(Z)

    def _shifts_to_forecast(self, members: Callable[[Array], Array], Z: Array) -> Array:
        assert self.forecast
        shifts = np.zeros((len(Z), self.n_targets))
        for rows in self.forecast.future_rows(Z):
            shifts[rows] = self._corrected(Z[rows], members) - members(Z[rows])
        return shifts

    def _with_repeats(self, Z: Array, scores: Array) -> Array:
        return scores if self.repeats is None else self.clipped(scores + self.repeats(Z))
