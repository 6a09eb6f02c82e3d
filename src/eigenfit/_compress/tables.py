"""Compressing an additive model, which keeps its tables and loses only their rare cells.

Such a model holds no rows. What else a compressed model needs to know of them, it learns from rows
that are drawn one column at a time from the tables' own counts.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from eigenfit._additive.axes import Axis, LevelAxis, NumberAxis, interpolate
from eigenfit._additive.estimators import AdditiveModel
from eigenfit._additive.function import AdditiveFunction, Term
from eigenfit._additive.knots import number_axes
from eigenfit._additive.posterior import FixedBands
from eigenfit._columns import TableEncoder
from eigenfit._columns.codings import DateCoding
from eigenfit._common import Array
from eigenfit._compress.encoding import SharedEncoding
from eigenfit._compress.outline import Outline
from eigenfit._compress.teacher import Teacher
from eigenfit._data.disclosure import FEWEST_SOURCES, Sources
from eigenfit._estimators.predictor import Hardware
from eigenfit._estimators.sources import FitSources
from eigenfit._estimators.table_model import predictor_of
from eigenfit._uncertainty.quantiles import Quantiles

_MADE_UP_ROWS, _MOST_TESTED_ROWS = 3000, 20_000


def restated(model: AdditiveModel, X: Any) -> tuple[Teacher, AdditiveFunction, FixedBands]:
    """The full model as a teacher, and its shareable tables for the teacher's shared encoder."""
    predictor, (function, bands) = predictor_of(model), model._shareable_tables(has_tails=True)
    encoder, sources = predictor.encoder, FitSources(model._summary())
    if not sources.held_out.are_enough:
        raise ValueError(
            f"A compressed model holds only what {FEWEST_SOURCES} rows or groups have in common, "
            "and this model was fitted on too few. Fit it on more, or use the full model."
        )
    rows = _made_up(function, encoder)
    tests = rows[:0] if X is None else np.vstack(list(predictor.encoded_blocks(X)))
    own_sources = Sources(np.arange(len(rows)))
    encoding = SharedEncoding.of(encoder, rows, own_sources, FEWEST_SOURCES)
    calibration: Any = predictor.calibration

    def quantiles(Z: Array, levels: Array) -> Array:
        return calibration(Z, predictor.function(Z, Hardware("cpu", 1)), levels)

    teacher = Teacher(
        model=model,
        encoder=encoder,
        scores=predictor.function.quick(),
        rows=rows,
        tests=tests[:: 1 + len(tests) // _MOST_TESTED_ROWS],
        importances=model.feature_importances_,
        likelihood=getattr(model, "likelihood_", "gaussian"),
        quantiles=quantiles if isinstance(calibration, Quantiles) else None,
        lowest=function.lowest,
        calibration=calibration,
        background=None,
        sources=sources,
        encoding=encoding,
        outline=Outline.of(encoding.to_shared(rows), own_sources, encoding.encoder),
    )
    columns = enumerate(encoding.encoder.columns)
    places = {axis.name: axis for j, column in columns for axis, _ in number_axes(column, j)}
    terms = [
        replace(term, axes=[_moved(axis, encoding, places, rows[:1]) for axis in term.axes])
        for term in function.terms
    ]
    return teacher, replace(function, terms=terms), bands


def _made_up(function: AdditiveFunction, encoder: TableEncoder) -> Array:
    """Encoded rows, in which every cell of a column's own table occurs often enough to be kept."""
    own = [
        term
        for term in function.terms
        if not (term.axes[1:] or getattr(term.axes[0], "cycle", None))
    ]
    n = _MADE_UP_ROWS + FEWEST_SOURCES * max((term.axes[0].size for term in own), default=0)
    Z, random = np.zeros((n, encoder.width)), np.random.default_rng(0)
    for term in own:
        axis, cells = term.axes[0], _drawn_cells(term, n, random)
        column: Any = encoder.columns[axis.source]
        if isinstance(axis, LevelAxis):
            Z[:, column.start : column.stop] = _level_blocks(axis, column.coding)[cells]
            continue
        values = np.append(axis.knots, np.nan)[cells]
        if axis.coding is None:
            Z[:, axis.column] = values
            continue
        if not axis.is_discrete:
            is_filled, last = cells < len(axis.knots), len(axis.knots) - 1
            places = np.clip(cells + random.uniform(-0.5, 0.5, n), 0, last)
            values = np.where(is_filled, interpolate(axis.knots, places), np.nan)
        coding = column.coding if isinstance(column.coding, DateCoding) else axis.coding
        coding.encode(values, Z[:, axis.column : axis.column + coding.width])
    return Z


def _drawn_cells(term: Term, n: int, random: np.random.Generator) -> Array:
    axis, counts = term.axes[0], term.rows[:, 0] + 1e-9
    needed = np.arange(axis.size - isinstance(axis, LevelAxis)).repeat(FEWEST_SOURCES)
    drawn = random.choice(axis.size, n - len(needed), p=counts / counts.sum())
    return random.permutation(np.append(needed, drawn))


def _level_blocks(axis: LevelAxis, coding: Any) -> Array:
    """The encoded columns (size, width) of a level in each cell. The last is an unseen one."""
    ranks = np.arange(len(coding.levels) + len(coding.variants))
    encoded, blocks = np.zeros((len(ranks), coding.width)), np.zeros((axis.size, coding.width))
    coding.encode(ranks, encoded)
    blocks[axis.positions[replace(axis, column=0).values(encoded)].astype(np.intp)] = encoded
    blocks[-1] = 0
    return blocks


def _moved(axis: Axis, encoding: SharedEncoding, places: dict[str, NumberAxis], row: Array) -> Axis:
    """The same axis, for rows of the shared encoder."""
    old: Any = encoding.full.columns[axis.source]
    new: Any = encoding.encoder.columns[axis.source]
    if isinstance(axis, LevelAxis):
        count = len(new.coding.levels) + len(new.coding.variants)
        shared = np.zeros((count + 1, encoding.encoder.width))
        new.coding.encode(np.arange(-1, count), shared[:, new.start : new.stop])
        positions = axis.positions[axis.values(encoding.to_full(shared))]
        codes, firsts = np.unique(shared[:, new.start], return_index=True)
        return replace(axis, column=new.start, codes=codes, positions=positions[firsts])
    if axis.name not in places:  # It has one knot left, and no gaps.
        return NumberAxis(axis.name, axis.source, 0, axis.knots[:1])
    moved = replace(places[axis.name], knots=axis.knots, is_discrete=axis.is_discrete)
    if axis.coding is None and old.kind == "list":  # The positions of a list are centred anew.
        probes = row.repeat(len(axis.knots), axis=0)
        probes[:, axis.column] = axis.knots
        moved.knots = encoding.to_shared(probes)[:, moved.column]
    return moved
