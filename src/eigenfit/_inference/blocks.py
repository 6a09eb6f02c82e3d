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
from eigenfit.kernels import Kernel

#: One sweep for each block, in float32 where that resolves the noise.
BLOCK_ACCURACY = Accuracy(tolerance=0.0, most_sweeps=1, jitter=1e-9, allows_float32=True)

_BLOCK_ROWS, _MOST_SWEPT_ROWS = 1000, 200_000
_FIRST_SWEEPS, _LOCAL_SWEEPS = 7, 2


class BlockSteps(NamedTuple):
    """Steps of learning, each on one random block or on several blocks of neighbours."""

    n_steps: int
    block_rows: int
    n_blocks: int = 1
    is_local: bool = False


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
    accuracy = replace(BLOCK_ACCURACY, most_sweeps=_FIRST_SWEEPS)
    evidence = Evidence(process, rows[first], backend, sites[first], accuracy)
    approximation = evidence.approximate_cavities()
    assert approximation and evidence.sites
    sites[first] = evidence.sites
    if len(others := np.setdiff1d(np.arange(len(rows)), first)):
        sites[others] = approximation.sites(process, rows[others], backend)

    def match(block: Array) -> None:
        sweep = Evidence(process, rows[block], backend, sites[block], BLOCK_ACCURACY).sweep
        assert sweep
        sites[block] = sweep.matched

    random = np.random.default_rng(0)
    for _ in range(_LOCAL_SWEEPS * (len(first) < len(order) <= _MOST_SWEPT_ROWS)):
        backend.map(
            match, local_blocks(process.kernel, rows.X, order, _BLOCK_ROWS, random, backend)
        )
    return sites, approximation


def local_blocks(
    kernel: Kernel, X: Array, rows: Array, size: int, random: np.random.Generator, backend: Backend
) -> list[Array]:
    """Halve the rows along random leading directions of the kernel, down to about `size`."""
    count = round(len(rows) / size)
    if count < 2:
        return [rows]
    tiles = kernel._tiles(X[random.choice(rows, 32)], backend, np.float64)
    features = backend.to_numpy(tiles.matrix(X[rows]))
    features -= features.mean(axis=0)
    features -= features.mean(axis=1, keepdims=True)
    leading = np.linalg.eigh(features.T @ features)[1][:, -3:]
    # The projection of a random vector does not depend on the signs of the eigenvectors.
    direction = leading @ (leading.T @ random.normal(size=len(leading)))
    ordered = rows[np.argsort(features @ direction, kind="stable")]
    halves = np.split(ordered, [len(rows) * (count // 2) // count])
    return [
        part for half in halves for part in local_blocks(kernel, X, half, size, random, backend)
    ]
