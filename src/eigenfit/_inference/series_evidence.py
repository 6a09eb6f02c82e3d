"""The evidence of a series by the Kalman filter, and its gradient in a kernel's parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._inference.process import Process
from eigenfit._solvers.factor import NotDefinite
from eigenfit._solvers.state_space.filtering import FilteredSeries, Timeline
from eigenfit._solvers.state_space.model import Axes, StateSpace, expand, numbers_of, shape_of
from eigenfit._solvers.state_space.posterior import least_jitter
from eigenfit.kernels import Kernel
from eigenfit.kernels._base import leaves
from eigenfit.kernels._exponentials import Exponentials, count_states
from eigenfit.kernels._terms import terms_of

_STEP = 1e-6


@dataclass(frozen=True)
class SeriesRows(Rows):
    """Rows whose evidence the filter gives. `timelines` keeps the last selection's order."""

    axes: Axes
    timelines: dict[bytes, Timeline]

    def __getitem__(self, which: Array | slice) -> "SeriesRows":
        return SeriesRows(
            **vars(super().__getitem__(which)), axes=self.axes, timelines=self.timelines
        )

    @property
    def timeline(self) -> Timeline:
        if (timeline := self.timelines.get(key := self.ids.tobytes())) is None:
            self.timelines.clear()
            timeline = self.timelines[key] = Timeline(self.X, self.axes)
        return timeline


class SeriesEvidence:
    """As `Evidence`, for a Gaussian likelihood. `errors` and `variances` are the filter's."""

    def __init__(self, process: Process, rows: SeriesRows) -> None:
        if (terms := expand(process.kernel)) is None:
            raise NotDefinite  # The search keeps away from a kernel that has too many states.
        self._model, self._jitter = StateSpace.of(terms), least_jitter(process.kernel)
        self._own_noises = process.noise / rows.w
        ridge = process.noises(rows) + self._jitter * self._model.variance
        series = FilteredSeries(self._model, rows.timeline, process.trend, rows.X, rows.Y, ridge)
        self._series, self.log_evidence = series, series.log_evidence
        self.errors, self.variances = series.errors, series.variances

    def gradient(self, parameters: Any, vector: Array) -> Array:
        """That of the log evidence, in the vector of these `KernelParameters`."""
        model, (in_numbers, in_noises) = self._model, self._series.gradient()
        in_rates, in_b = np.split(in_numbers, [model.rates.size])
        in_b[model.seen] += self._jitter * in_noises.sum()
        parameters.move_to(vector)
        gradient, shifts = np.zeros(len(vector)), vector * parameters.widths
        by_owner = parameters.items_by_owner()
        for item in by_owner.get(id(None), {}).values():
            slope, own = in_noises @ self._own_noises, shifts[item.entries]
            gradient[item.entries] = item.learnable.shift_slopes(slope, own)
        for term in terms_of(parameters.kernel):
            exponentials = expand(term) or []
            rates, in_rates = np.split(in_rates, [2 * len(exponentials)])
            b, in_b = np.split(in_b, [count_states(exponentials)])
            for leaf, _ in leaves(term):
                for item in by_owner.get(id(leaf), {}).values():
                    changes = _changes(term, exponentials, item, shifts[item.entries])
                    gradient[item.entries] += changes @ np.append(rates, b)
        return gradient * parameters.widths


def _changes(term: Kernel, exponentials: Exponentials, item: Any, shifts: Array) -> Array:
    """The slopes of a term's `numbers_of` in each shift of a parameter, by central differences."""
    learnable, shape, numbers = item.learnable, shape_of(exponentials), numbers_of(exponentials)
    changes, value = np.zeros((len(shifts), len(numbers))), getattr(item.owner, learnable.name)
    for row, unit in zip(changes, np.eye(len(shifts)), strict=True):
        sides = []
        for step in (_STEP, -_STEP):
            setattr(item.owner, learnable.name, learnable.value(shifts + step * unit))
            if (moved := expand(term)) and shape_of(moved) == shape:  # A step may add a harmonic.
                sides.append((numbers_of(moved) - numbers) / step)
        row += sum(sides) / max(len(sides), 1)
    setattr(item.owner, learnable.name, value)
    return changes
