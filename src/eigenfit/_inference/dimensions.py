"""Where to start the parameters of a user's kernel, whose units nobody has told us.

If multiplying X by c and a parameter by ``c**p`` leaves the kernel as it was, that parameter is a
distance to the power p. The derivatives of a small kernel matrix give these powers by least
squares. Starting from the typical distance to its power then gives the same fit in any unit.
"""

from contextlib import suppress
from copy import copy
from dataclasses import replace

import numpy as np

from eigenfit._common import Array
from eigenfit.kernels import Kernel
from eigenfit.kernels._learnable import Learnable
from eigenfit.kernels._radial import SCALE_STD

_PROBE_ROWS, _MOST_COLUMNS = 24, 32  # Wider rows get one unit for all their columns.
_STEP = 1e-4
_SCANNED_LOGS = np.arange(-30.0, 31)


def with_measured_starts(kernel: Kernel, learnables: list[Learnable], X: Array) -> list[Learnable]:
    """Those without a `distance_power` get one, and a start that suits the rows X."""
    unknown = [each for each in learnables if each.distance_power is None]
    if not unknown:
        return learnables
    kernel = copy(kernel)
    for each in learnables:
        setattr(kernel, each.name, each.value())
    rows = np.asarray(X[:: max(1, len(X) // _PROBE_ROWS)], dtype=np.float64)
    probe = _Probe(kernel, unknown, rows)
    logs, powers = probe.by_scaling(X.std(axis=0)) or probe.by_scanning()
    measured = {
        each.name: replace(
            each,
            start=start,
            shared_std=SCALE_STD * abs(power) or each.shared_std,
            distance_power=power,
        )
        for each, start, power in zip(
            unknown, probe.split(logs), [float(p.mean()) for p in probe.split(powers)], strict=True
        )
    }
    return [measured.get(each.name, each) for each in learnables]


class _Probe:
    """The kernel on a few rows, as a function of the logarithms of all its unknown entries."""

    def __init__(self, kernel: Kernel, unknown: list[Learnable], X: Array) -> None:
        self._kernel, self._unknown, self._X = kernel, unknown, X
        self._ends = np.cumsum([np.size(each.start) for each in unknown])
        self._size = int(self._ends[-1])

    def split(self, values: Array) -> list[Array]:
        parts = zip(self._unknown, np.split(values, self._ends[:-1]), strict=True)
        return [part.reshape(np.shape(each.start)) for each, part in parts]

    def _correlations(self, logs: Array, units: Array | float = 1.0) -> Array:
        """NaN where the kernel cannot take such values, which a probe is bound to try."""
        for each, part in zip(self._unknown, self.split(np.exp(logs)), strict=True):
            setattr(self._kernel, each.name, part if part.ndim else float(part))
        with np.errstate(all="ignore"), suppress(ArithmeticError, IndexError, ValueError):
            matrix = self._kernel._matrix(self._X / units, self._X / units)
            return matrix.ravel() / matrix.diagonal().mean()
        return np.full(len(self._X) ** 2, np.nan)

    def by_scaling(self, spread: Array) -> tuple[Array, Array] | None:
        """The starts and the powers, if the parameters can make up for a change of units."""
        d, typical = len(spread), np.linalg.norm(spread) or 1.0
        trials = [(np.full(d, typical), np.ones((1, d)))]
        if 1 < d <= _MOST_COLUMNS:
            trials.insert(0, (np.where(spread > 0, spread, 1) * np.sqrt(d), np.eye(d)))
        ones = np.zeros(self._size)
        for units, column_sets in trials:
            in_parameters = [
                self._correlations(step, units) - self._correlations(-step, units)
                for step in _STEP * np.eye(self._size)
            ]
            in_units = [
                self._correlations(ones, units * factor) - self._correlations(ones, units / factor)
                for factor in np.exp(_STEP * column_sets)
            ]
            design, changes = np.transpose(in_parameters), np.transpose(in_units)
            if not (np.isfinite(design).all() and np.isfinite(changes).all()):
                continue
            powers = np.linalg.lstsq(design, changes, rcond=1e-6)[0]
            if np.linalg.norm(changes - design @ powers) < 1e-4 * np.linalg.norm(changes):
                powers = powers.round(3)
                log_units = column_sets @ np.log(units) / column_sets.sum(axis=1)
                return powers @ log_units, powers.sum(axis=1)
        return None

    def by_scanning(self) -> tuple[Array, Array]:
        """For a kernel with units of its own, such as a distance in metres from degrees.

        A parameter that has little effect at 1 starts where it has most, and counts as a length
        scale or as the inverse of one.
        """
        logs, powers = np.zeros(self._size), np.zeros(self._size)
        for entry in [*range(self._size)] * 2:  # One parameter may wake another.
            trials = np.where(np.arange(self._size) == entry, _SCANNED_LOGS[:, None], logs)
            changes = np.nan_to_num(np.diff([self._correlations(each) for each in trials], axis=0))
            effects = np.abs(changes).mean(axis=1)
            best, present = effects.argmax(), _SCANNED_LOGS.searchsorted(logs[entry])
            if effects[best] > max(1e-3, 5 * effects[present]):
                logs[entry], powers[entry] = _SCANNED_LOGS[best], np.sign(changes[best].sum())
        return logs, powers
