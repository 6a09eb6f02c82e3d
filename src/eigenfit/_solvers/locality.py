"""Dividing rows into blocks that are compact in a kernel's own metric."""

import numpy as np

from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit.kernels import Kernel

_N_ANCHORS = 32


def local_blocks(
    kernel: Kernel, X: Array, rows: Array, size: int, random: np.random.Generator, backend: Backend
) -> list[Array]:
    """Halve the rows along random leading directions of the kernel, down to about `size`."""
    count = round(len(rows) / size)
    if count < 2:
        return [rows]
    tiles = kernel._tiles(X[rows], backend, np.float64)
    features = backend.to_numpy(tiles(X[random.choice(rows, _N_ANCHORS)]))
    features -= features.mean(axis=0)
    features -= features.mean(axis=1, keepdims=True)
    leading = np.linalg.eigh(features @ features.T)[1][:, -3:]
    # The projection of a random vector does not depend on the signs of the eigenvectors.
    direction = leading @ (leading.T @ random.normal(size=_N_ANCHORS))
    ordered = rows[np.argsort(direction @ features, kind="stable")]
    halves = zip(
        np.split(ordered, [len(rows) * (count // 2) // count]), random.spawn(2), strict=True
    )
    divided = backend.map(
        lambda half: local_blocks(kernel, X, half[0], size, half[1], backend), list(halves)
    )
    return divided[0] + divided[1]
