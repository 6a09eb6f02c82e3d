"""Which cells of the tables may be shared. See `_data/disclosure.py` for the rule."""

import numpy as np

from eigenfit._additive.axes import Layout
from eigenfit._common import Array
from eigenfit._data.disclosure import FEWEST_SOURCES, Sources


def shareable_cells(layout: Layout, positions: Array, labels: Array | None) -> list[Array]:
    """For each table (height, width), the cells that are the nearest for enough sources.

    The rows are at these positions, and `labels` are equal for the rows of one source.
    """
    nearest, tables = np.rint(positions).astype(np.intp), []
    has_repeats = labels is not None and labels.max() + 1 < len(labels)
    for first, second, height, width, _ in layout.lines.tolist():
        cells = nearest[first] * width + nearest[second]
        if has_repeats and labels is not None:
            is_common = Sources(labels).common(cells, height * width)
        else:
            is_common = np.bincount(cells, minlength=height * width) >= FEWEST_SOURCES
        tables.append(is_common.reshape(height, width))
    return tables
