"""A compressed model's forecast, which is the full model's for the series that may be shared."""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from eigenfit._auto.forecast import Forecast, Outlook
from eigenfit._backends import Backend
from eigenfit._columns.codings import NumberCoding
from eigenfit._common import Array
from eigenfit._compress.encoding import SharedEncoding
from eigenfit._compress.network import Network
from eigenfit._compress.outline import Outline
from eigenfit._compress.teacher import Teacher
from eigenfit._data.disclosure import FEWEST_SOURCES
from eigenfit._estimators.predictor import Hardware
from eigenfit._explain.shapley import QuickScores

_MOST_COMPARED_ROWS = 20_000
_KEY_ROUNDING = 1e-4  # of an encoded number in a kept row


@dataclass(kw_only=True)
class DatedNetwork(Network):
    """After the last date, the network has the part that the blend has in the full forecast."""

    forecast: Forecast

    def __call__(self, Z: Array, hardware: Hardware) -> Array:
        return self._with_forecast(partial(self.without_repeats, hardware=hardware), Z)

    def without_repeats(self, Z: Array, hardware: Hardware) -> Array:
        """The scores before any correction, as a blend gives them."""
        return super().__call__(Z, hardware)

    def quick(self) -> QuickScores:
        return QuickScores(partial(self._with_forecast, self.evaluate), super().quick().cost)

    def _with_forecast(self, network: Any, Z: Array) -> Array:
        return self.clipped(self.forecast.scores(Z, network, network))


def shared_forecast(full: Forecast, encoding: SharedEncoding, outline: Outline) -> Forecast:
    """For rows of the shared encoder. A series of too few sources counts as a new one."""
    date: Any = encoding.encoder.columns[encoding.full.sources[full.column]]
    if not (date.coding and date.coding.trend.spread > 0):
        raise ValueError(
            f"A compressed model holds only what {FEWEST_SOURCES} rows or groups have in common, "
            "and this forecast rests on too few dates. Fit it on more, or use the full model."
        )
    anchors, clocks = encoding.to_shared(full.anchors), np.zeros(encoding.encoder.width)
    for j in encoding.counterparts(np.flatnonzero(full.clocks)):
        clocks[j], anchors[:, j] = 1, outline.sources.blur(outline.rows[:, j], anchors[:, j])
    key_columns, keys = _shared_keys(full, encoding)
    kept = _common_series(keys, outline.rows[:, key_columns], outline)
    if not len(kept):  # All rows get the mean of the series.
        key_columns, keys, kept = key_columns[:0], np.empty((len(keys) + 1, 0)), np.array([-1])
    return replace(
        full,
        column=date.start,
        coding=date.coding.trend,
        key_columns=key_columns,
        keys=keys[kept],
        clocks=clocks,
        anchors=anchors * clocks,
        horizons=full.horizons.copy(),
        outlooks=[_of_series(outlook, kept) for outlook in full.outlooks],
    )


def dated_network(
    network: Network, shared: Forecast, teacher: Teacher, backend: Backend
) -> DatedNetwork:
    """Each series' level makes up for the network's mean difference from the blend."""
    if any(outlook.uses_base for outlook in shared.outlooks):
        rows = teacher.rows[:_MOST_COMPARED_ROWS]
        Z = teacher.encoding.to_shared(rows)
        wanted = teacher.fit.forecast.base(rows, partial(teacher.label, backend=backend))
        given = shared.base(Z, network.evaluate)
        series = _series_of(shared.keys, Z[:, shared.key_columns])
        for j, outlook in enumerate(shared.outlooks):
            _correct(outlook, series, wanted[:, j], given[:, j])
    parts = {field.name: getattr(network, field.name) for field in fields(network)}
    return DatedNetwork(**parts, forecast=shared)


def _shared_keys(full: Forecast, encoding: SharedEncoding) -> tuple[Array, Array]:
    """The shared columns that tell the series apart, and their values for each series."""
    columns, values = [], [full.keys[:, :0]]
    for position, keys in zip(full.key_columns, full.keys.T, strict=True):
        source = encoding.full.sources[position]
        old: Any = encoding.full.columns[source]
        new: Any = encoding.encoder.columns[source]
        if isinstance(new.coding, NumberCoding):
            if new.coding.spread > 0:  # `to_shared` would round a key, which must match exactly.
                columns.append(new.start)
                values.append(new.coding.standardise(old.coding.restore(keys))[:, None])
        elif new.coding:
            block = np.zeros((len(keys), old.coding.width))
            block[:, 0] = keys
            columns.append(new.start)
            values.append(encoding.column_to_shared(source, block)[:, :1])
    return np.array(columns, np.intp), np.hstack(values)


def _series_of(keys: Array, cells: Array) -> Array:
    """Each row's position among the keys, or their count. The cells may have been rounded."""
    if not keys.shape[1]:
        return np.zeros(len(cells), np.intp)
    distances, nearest = KDTree(keys).query(cells)
    return np.where(distances < _KEY_ROUNDING, nearest, len(keys))


def _common_series(keys: Array, cells: Array, outline: Outline) -> Array:
    """The positions of those that enough sources have. Rare levels have merged, and are not."""
    _, labels, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    is_common = outline.sources.common(_series_of(keys, cells), len(keys) + 1)[:-1]
    return np.flatnonzero(is_common & (counts[labels.ravel()] == 1))


def _of_series(outlook: Outlook, kept: Array) -> Outlook:
    """The row for a new series becomes their mean, from which no other could be worked out."""
    coef, noise, gain = (
        np.vstack([table[kept], table[kept].mean(axis=0)])
        for table in (outlook.coef, outlook.noise, outlook.gain)
    )
    return replace(
        outlook,
        least=float(2 ** np.floor(np.log2(outlook.least))),  # It may be half of one target.
        rates=outlook.rates.copy(),
        coef=coef,
        rises=outlook.rises[np.append(kept, -1)],
        noise=noise,
        gain=gain,
    )


def _correct(outlook: Outlook, series: Array, wanted: Array, given: Array) -> None:
    """From the blend's and the network's bases at some rows. A new series stays as it is."""
    if outlook.scale != "plain":
        wanted, given = np.maximum(wanted, outlook.least), np.maximum(given, outlook.least)
    if outlook.scale == "log":
        wanted, given = np.log(wanted), np.log(given)
    counts, wanted, given = (
        np.bincount(series, values, len(outlook.coef))[:-1] for values in (None, wanted, given)
    )
    known = np.flatnonzero(counts >= FEWEST_SOURCES)
    if outlook.scale == "ratio":
        outlook.coef[known] *= (wanted[known] / given[known])[:, None]
    else:  # The first wave is the constant.
        outlook.coef[known, 0] += outlook.share * (wanted - given)[known] / counts[known]
