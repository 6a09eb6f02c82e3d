"""Blocks of rows, whose evidence stands in for that of a large table.

Blocks of neighbours are as dense as the whole table, so they show its finest detail and the rare
levels of its categories.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._data.rows import Rows
from eigenfit._inference.evidence import Accuracy, Evidence
from eigenfit._inference.process import Process
from eigenfit._inference.propagation import CavityApproximation, Sites, first_sites
from eigenfit._solvers.locality import local_blocks

#: One sweep for each block, in float32 where that resolves the noise.
BLOCK_ACCURACY = Accuracy(tolerance=0.0, most_sweeps=1, jitter=1e-9, allows_float32=True)

_BLOCK_ROWS, _MOST_SWEPT_ROWS = 700, 200_000
_FIRST_SWEEPS, _LOCAL_SWEEPS = 7, 2
_SETTLED = 0.05  # deviations of the posterior


class BlockSteps(NamedTuple):
    """Steps of learning, each on one random block and on `n_local` blocks of neighbours."""

    n_steps: int
    block_rows: int
    n_local: int = 0


def is_one_block(n_rows: int, block_rows: int) -> bool:
    return n_rows < 1.5 * block_rows


def propagate_in_blocks(
    process: Process, rows: Rows, order: Array, backend: Backend
) -> tuple[Sites, CavityApproximation]:
    """Sites for any number of rows, under a fixed kernel, and cavities for further ones.

    A random block settles first, and predicts all other rows. Each row in the `order` then takes
    its cavity from a block of its neighbours. Rows that are not in it shape no site but their own.
    """
    first = order if is_one_block(len(order), _BLOCK_ROWS) else order[:_BLOCK_ROWS]
    sites = first_sites(process, rows)
    accuracy = replace(BLOCK_ACCURACY, most_sweeps=_FIRST_SWEEPS, tolerance=_SETTLED)
    evidence = Evidence(process, rows[first], backend, sites[first], accuracy)
    approximation = evidence.approximate_cavities()
    assert approximation and evidence.sites
    sites[first] = evidence.sites
    if len(others := np.setdiff1d(np.arange(len(rows)), first)):
        sites[others] = approximation.sites(process, rows[others], backend)

    def match(block: Array) -> float:
        sweep = Evidence(process, rows[block], backend, sites[block], BLOCK_ACCURACY).sweep
        assert sweep
        sites[block] = sweep.matched
        return sweep.change

    random = np.random.default_rng(0)
    for _ in range(_LOCAL_SWEEPS * (len(first) < len(order) <= _MOST_SWEPT_ROWS)):
        parts = local_blocks(process.kernel, rows.X, order, _BLOCK_ROWS, random, backend)
        if np.mean(backend.map(match, parts)) < 2 * _SETTLED:
            break
    return sites, approximation
