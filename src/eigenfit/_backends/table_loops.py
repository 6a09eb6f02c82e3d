"""Compiled loops over small tables of one or two axes, which are interpolated linearly.

A row's position on an axis is the number of a cell, plus its fraction of the way to the next one.
`positions` has shape (n_axes, n). Each line of a `layout` describes one table: its two axes, their
sizes, and where its cells start among those of all tables.
"""

import numpy as np

from eigenfit._backends.numba_cache import cached_njit
from eigenfit._common import Array

_OPTIONS = {"nogil": True, "error_model": "numpy"}
_index = np.uint64  # An unsigned index needs no test for counting from the end.


def _locate(values: Array, knots: Array, out: Array) -> None:
    """Write the positions (n,) among increasing knots. Values beyond them stay at the ends."""
    last = len(knots) - 1
    for i in range(len(values)):
        value, cell = values[i], 0
        for j in range(1, last):  # Counting takes no branch, and is quicker than a search.
            cell += knots[_index(j)] <= value
        low = knots[_index(cell)]
        share = (value - low) / (knots[_index(cell + 1)] - low) if last else 0.0
        out[i] = cell + (min(share, 1.0) if share > 0 else 0.0)  # NaN too must stay in the table.


def _add_values(positions: Array, layout: Array, cells: Array, out: Array) -> None:
    """Add to `out` (n,) the sum of the tables, whose `cells` are flattened and joined."""
    for first, second, height, width, start in layout:
        down, across, table = positions[first], positions[second], cells[start:]
        if width == 1:
            for i in range(len(out)):
                a = int(down[i])
                low = table[_index(a)]
                out[i] += low + (down[i] - a) * (table[_index(min(a + 1, height - 1))] - low)
            continue
        for i in range(len(out)):
            a, b = int(down[i]), int(across[i])
            top, bottom = a * width, min(a + 1, height - 1) * width
            right, share = min(b + 1, width - 1), across[i] - b
            low, high = table[_index(top + b)], table[_index(bottom + b)]
            low += share * (table[_index(top + right)] - low)
            high += share * (table[_index(bottom + right)] - high)
            out[i] += low + (down[i] - a) * (high - low)


def _add_to_cells(positions: Array, layout: Array, values: Array, cells: Array) -> None:
    """The transpose of `add_values`: share each row's value among the cells around it."""
    for first, second, height, width, start in layout:
        down, across, table = positions[first], positions[second], cells[start:]
        if height * width == 1:
            table[0] += values.sum()
        elif width == 1:
            for i in range(len(values)):
                a = int(down[i])
                far = (down[i] - a) * values[i]
                table[_index(a)] += values[i] - far
                table[_index(min(a + 1, height - 1))] += far
        else:
            for i in range(len(values)):
                a, b = int(down[i]), int(across[i])
                top, bottom = a * width, min(a + 1, height - 1) * width
                right, share = min(b + 1, width - 1), across[i] - b
                far = (down[i] - a) * values[i]
                near = values[i] - far
                table[_index(top + b)] += near - share * near
                table[_index(top + right)] += share * near
                table[_index(bottom + b)] += far - share * far
                table[_index(bottom + right)] += share * far


def _fill_factors(positions: Array, factors: Array, cells: Array, out: Array) -> None:
    """Write the values (n_factors, n) of functions of one axis.

    A line of `factors` has the axis, its size, and where the function starts in `cells`. A size of
    0 marks the function that is 1 in one cell, whose number then takes the place of the start.
    """
    for j in range(len(factors)):
        axis, size, start = factors[j]
        along, line = positions[axis], out[j]
        if size == 0:
            for i in range(len(line)):
                line[i] = along[i] == start
            continue
        table = cells[start:]
        for i in range(len(line)):
            a = int(along[i])
            low = table[_index(a)]
            line[i] = low + (along[i] - a) * (table[_index(min(a + 1, size - 1))] - low)


def _fill_products(factors: Array, pairs: Array, out: Array) -> None:
    """Write the products (n_pairs, n) of the lines of `factors` that each of the `pairs` names."""
    for j in range(len(pairs)):
        first, second, line = factors[pairs[j, 0]], factors[pairs[j, 1]], out[j]
        for i in range(len(line)):
            line[i] = first[i] * second[i]


# No sum is reordered, so equal cells give equal values, which a monotone effect relies on.
locate = cached_njit(_locate, **_OPTIONS)
add_values = cached_njit(_add_values, **_OPTIONS)
add_to_cells = cached_njit(_add_to_cells, **_OPTIONS)
fill_factors = cached_njit(_fill_factors, **_OPTIONS)
fill_products = cached_njit(_fill_products, **_OPTIONS)
