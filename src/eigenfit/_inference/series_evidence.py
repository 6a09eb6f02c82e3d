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

_STEP = 1e-6


@dataclass(frozen=True)
class SeriesRows(Rows):
    """Rows whose evidence the filter gives. `timelines` keeps the last selection's order."""

    axes: Axes
    timelines: dict[bytes, Timeline]

    def __getitem__(self, which: Array | slice) -> "SeriesRows":
        return SeriesRows(**vars(super().__getitem__(which)), axes=self.axes, timelines=self.timelines)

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
        in_numbers[model.rates.size + model.seen] += self._jitter * in_noises.sum()
        shape, numbers = shape_of(model.terms), numbers_of(model.terms)
        parameters.move_to(vector)
        gradient, shifts = np.zeros(len(vector)), vector * parameters.widths
        for item in parameters.items:
            learnable, own = item.learnable, shifts[item.entries]
            if item.owner is None:
                gradient[item.entries] = learnable.shift_slopes(in_noises @ self._own_noises, own)
                continue
            # The model's few numbers are cheap, so central differences give their slopes.
            value = getattr(item.owner, learnable.name)
            for entry, unit in enumerate(np.eye(len(own)), item.entries.start):
                slopes = []
                for step in (_STEP, -_STEP):
                    setattr(item.owner, learnable.name, learnable.value(own + step * unit))
                    if (terms := expand(parameters.kernel)) and shape_of(terms) == shape:
                        slopes.append(in_numbers @ (numbers_of(terms) - numbers) / step)
                gradient[entry] = sum(slopes) / max(len(slopes), 1)
            setattr(item.owner, learnable.name, value)
        return gradient * parameters.widths
