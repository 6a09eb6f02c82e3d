"""Checking `interactions` and `monotonic_cst`, and finding the columns that they name."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from eigenfit._additive.axes import LevelAxis
from eigenfit._additive.knots import MOST_ORDERED_LEVELS, Variable
from eigenfit._cells.names import find_columns
from eigenfit._columns import TableEncoder
from eigenfit._options import option
from eigenfit._text import counted

MOST_PAIRS = 200


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def check_interactions(interactions: Any) -> None:
    if isinstance(interactions, str) and interactions == "auto":
        return
    is_listed = isinstance(interactions, list | tuple | np.ndarray) and all(
        isinstance(pair, list | tuple | np.ndarray) and len(pair) == 2 for pair in interactions
    )
    if not (is_listed or (_is_whole(interactions) and interactions >= 0)):
        raise ValueError(
            f"{option('interactions')} must be 'auto', a count of pairs, or a list of pairs of "
            f"columns such as [('age', 'power')]; got {interactions!r}."
        )
    if (count := len(interactions) if is_listed else interactions) > MOST_PAIRS:
        raise ValueError(
            f"{option('interactions')} asks for {count:,} pairs, and the limit is {MOST_PAIRS}. "
            "For a model in which all columns act together, use an Auto estimator."
        )


def check_signs(monotonic_cst: Any) -> None:
    if monotonic_cst is None:
        return
    name = option("monotonic_cst")
    if not pd.api.types.is_list_like(monotonic_cst, allow_sets=False):
        raise ValueError(
            f"{name} must be a dict such as {{'age': 1}}, or have a 1, 0 or -1 for each column; "
            f"got {monotonic_cst!r}."
        )
    for column, sign in _items(monotonic_cst):
        if not isinstance(sign, Real) or sign not in (-1, 0, 1):
            raise ValueError(
                f"{name} gives {sign!r} for the column {column!r}. Use 1 for rising, -1 for "
                "falling or 0 for free."
            )


def _is_named(monotonic_cst: Any) -> bool:
    return isinstance(monotonic_cst, Mapping) or (
        isinstance(monotonic_cst, pd.Series) and not isinstance(monotonic_cst.index, pd.RangeIndex)
    )


def _items(monotonic_cst: Any) -> list[tuple[Any, Any]]:
    return list(monotonic_cst.items() if _is_named(monotonic_cst) else enumerate(monotonic_cst))


def find_column(encoder: TableEncoder, column: Any, where: str) -> int:
    """The position of a column that is given by its name, its label or its position."""
    names = [each.name for each in encoder.columns]
    if isinstance(column, str) or (_is_whole(column) and str(column) in encoder.numbers):
        labels = names if isinstance(column, str) else encoder.numbers
        return find_columns([str(column)], labels, f"X, for {where},")[0]
    if not (_is_whole(column) and -len(names) <= column < len(names)):
        raise ValueError(
            f"{where} holds {column!r}, and X has {counted(len(names), 'column')}. Give a column's "
            "name, or its position counting from 0."
        )
    return int(column) % len(names)


def signs_of(
    monotonic_cst: Any, encoder: TableEncoder, levels: dict[int, LevelAxis]
) -> dict[int, int]:
    """The sign of each constrained column, by position."""
    if monotonic_cst is None:
        return {}
    name, items = option("monotonic_cst"), _items(monotonic_cst)
    if _is_named(monotonic_cst):
        items = [(find_column(encoder, column, name), sign) for column, sign in items]
    elif len(items) != len(encoder.columns):
        raise ValueError(
            f"{name} has {counted(len(items), 'value')}, and X has "
            f"{counted(len(encoder.columns), 'column')}. Give one for each, or a dict by name."
        )
    signs: dict[int, int] = {}
    for j, sign in items:
        column = encoder.columns[j]
        if signs.setdefault(j, int(sign)) != sign:
            raise ValueError(f"{name} gives the column {column.name!r} two directions. Keep one.")
        if sign and column.kind in ("text", "list"):
            raise ValueError(
                f"{name} names {column.name!r}, a {column.kind} column, whose values have no "
                "order. Leave it out of the constraints."
            )
        if sign and j in levels and not levels[j].n_ordered:
            raise ValueError(
                f"{name} names {column.name!r}, whose levels have no order. Make it numbers or an "
                f"ordered category of up to {MOST_ORDERED_LEVELS:,} levels, or leave it out of the "
                "constraints."
            )
    return {j: sign for j, sign in signs.items() if sign}


def pairs_of(
    interactions: Any, encoder: TableEncoder, variables: list[Variable]
) -> int | list[tuple[int, int]] | None:
    """None for "auto", a count, or pairs of positions among the variables."""
    if isinstance(interactions, str):
        return None
    if _is_whole(interactions):
        return int(interactions)
    name = option("interactions")
    positions = {each.axis.name: j for j, each in enumerate(variables) if not each.is_minor}

    def find(column: Any) -> int:
        if not (isinstance(column, str) and column in positions):
            encoded = encoder.columns[find_column(encoder, column, name)]
            if (column := encoded.name) not in positions:
                raise ValueError(
                    f"{name} names {column!r}, which can be in no pair ({encoded.use})."
                )
        return positions[column]

    pairs: dict[frozenset[int], tuple[int, int]] = {}
    for first, second in interactions:
        if (pair := (find(first), find(second)))[0] == pair[1]:
            raise ValueError(f"{name} pairs {first!r} with itself. Name two different columns.")
        pairs.setdefault(frozenset(pair), pair)
    return list(pairs.values())
