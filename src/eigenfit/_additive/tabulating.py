"""From a learner's coefficients to the tables of effects that a model shows and predicts by."""

from functools import partial

import numpy as np

from eigenfit._additive import monotone, objective
from eigenfit._additive.axes import Axis, Layout, locate_rows, onto
from eigenfit._additive.function import Term
from eigenfit._additive.learning import DROPPED, TermLearner
from eigenfit._additive.rows import ChunkedRows, RowsInMemory
from eigenfit._additive.sharing import shareable_cells
from eigenfit._common import Array


def tabulate(
    learner: TermLearner,
    mixing: Array,
    origin: Array,
    signs: dict[int, int],
    sample: RowsInMemory,
    labels: Array | None,
    all_rows: ChunkedRows,
) -> tuple[list[Term], Array]:
    """The terms, each of which averages 0 over all rows, and the intercept (k,).

    `mixing` and `origin` lead from latent values to the link's. The `sample`, with the `labels` of
    its rows' sources, shows which cells may be shared.
    """
    design = learner.design
    is_kept = [(each > DROPPED).any(axis=1) for each in learner.by_term(learner.log_variances)]
    coef = learner.coef * np.transpose(is_kept).repeat(design.ends - design.starts, axis=1)
    tables = design.layout.split(mixing @ design.expand(coef))
    tables[0] += origin[:, None, None]
    axes = [tuple(term.axes) for term in learner.terms]
    counts = [each[0].copy() for each in count_rows(design.layout, all_rows)]
    _purify(axes, tables, counts)
    monotone.repair(axes, tables, signs)
    positions = locate_rows(design.layout.axes, sample.Z[sample.used])
    shareable = shareable_cells(design.layout, positions, labels)
    intercept, terms = tables[0][:, 0, 0], []
    for j in range(1, len(tables)):
        mean = (tables[j] * counts[j]).sum(axis=(1, 2)) / counts[j].sum()
        intercept = intercept + mean
        terms.append(Term(list(axes[j]), tables[j] - mean[:, None, None], counts[j], shareable[j]))
    return terms, intercept


def count_rows(layout: Layout, rows: ChunkedRows) -> list[Array]:
    """For each table (2, height, width), its cells' shares of the rows and of their weights."""
    return layout.split(rows.reduce(layout.axes, partial(objective.row_counts, layout)))


def _purify(axes: list[tuple[Axis, ...]], tables: list[Array], counts: list[Array]) -> None:
    """Move what a pair has of one column, on average over the rows, to that column's own table.

    The fit's bases make that average 0 over the weighted rows, and here each row counts once.
    """
    mains = {each[0].name: j for j, each in enumerate(axes) if len(each) == 1}
    for pair, table, count in zip(axes, tables, counts, strict=True):
        for side, axis in enumerate(pair if len(pair) == 2 else ()):
            lines, main = np.moveaxis(table, side + 1, 0), mains[axis.name]
            means = lines @ count.sum(axis=side) / count.sum()
            lines -= means[..., None]
            tables[main][..., 0] += onto(axes[main][0], means, axis).T
