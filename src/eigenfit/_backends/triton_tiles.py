"""Gaussian kernel tiles on a card, from loops that never store a distance."""

import sys
import warnings
from contextlib import redirect_stdout
from functools import cache
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from eigenfit._backends.base import Block, MatrixBlock, blocks
from eigenfit._backends.torch_tiles import TorchTiles
from eigenfit._common import Array

# Each dtype and count of columns or vectors is compiled once, which does not pay for a small job.
_FEWEST_ENTRIES = 2**24
_MOST_VECTORS = 32
_WARPS = 2
# Triton 3.9 warns that it will stop joining products and sums unless it is asked to.
_OPTIONS = {"num_warps": _WARPS, "enable_fp_fusion": True}
_PROGRAMS = 8192  # This many programs keep any GPU busy.


def can_fuse(profile: str, n_columns: int) -> bool:
    """Whether the fused loops apply. With more columns a matrix product is quicker."""
    return profile == "gaussian" and n_columns <= 32


@cache
def _triton_works(device: torch.device) -> bool:
    """Try the smallest product, which shows whether compilers, driver and GPU are compatible."""
    if not find_spec("triton"):  # PyTorch brings it on Linux only
        return False
    try:
        one = torch.ones((1, 1), dtype=torch.float32, device=device)
        # A failure prints assembly, which must not mix with results on stdout.
        with redirect_stdout(sys.stderr):
            _FusedBlock(one, one).at_rows(one)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        warnings.warn(
            f"Triton cannot compile for {device}, so it runs torch's own, slower operations. "
            "Triton needs a C compiler, Python's header files and a release that knows the card. "
            f"It reported {type(error).__name__}: {' '.join(str(error).split())[:300]}",
            RuntimeWarning,
            stacklevel=1,
        )
        return False
    return True


class FusedTiles(TorchTiles):
    def _fuses(self, n_rows: int, n_vectors: int = 0) -> bool:
        large = n_rows * self.width >= _FEWEST_ENTRIES
        return large and n_vectors <= _MOST_VECTORS and _triton_works(self._centers.device)

    def _tile(self, X: Array) -> Tensor:
        if not self._fuses(len(X)):
            return super()._tile(X)
        from eigenfit._backends.triton_loops import RUN, fill

        rows, centers = self._scaled(X), self._centers
        out = rows.new_empty((len(X), self.width))
        held = _points_held(rows, 0)
        grid = -(-len(X) // RUN.value), -(-self.width // held)
        with torch.cuda.device_of(rows):
            fill[grid](rows, centers, out, *out.shape, X.shape[1], held, **_OPTIONS)
        return out

    def block(self, X: Array, n_vectors: int) -> Block:
        if not self._fuses(len(X), n_vectors):
            return super().block(X, n_vectors)
        return _FusedBlock(self._scaled(X), self._centers)

    def block_size(self, n_columns: int, n_vectors: int) -> int:
        size = max(1, self.backend.tile_entries // (4 * (n_columns + n_vectors)))
        return size if self._fuses(size, n_vectors) else super().block_size(n_columns, n_vectors)

    def times(self, X: Array, coef: Array) -> Array:
        if not self._fuses(len(X), coef.shape[1]):
            return super().times(X, coef)
        out = np.empty((len(X), coef.shape[1]))
        on_device = self.backend.asarray(coef.T, self.dtype)

        def multiply(rows: slice) -> None:
            block = _FusedBlock(self._scaled(X[rows]), self._centers)
            out[rows] = self.backend.to_numpy(block.at_rows(on_device).T)

        self.backend.map(multiply, blocks(len(X), self.block_size(X.shape[1], coef.shape[1])))
        return out


class _FusedBlock(MatrixBlock):
    """Evaluates the kernel anew in each product, which is quicker than storing and reading it."""

    def __init__(self, rows: Tensor, centers: Tensor) -> None:
        self._rows, self._centers = rows, centers

    def at_rows(self, coef: Tensor) -> Tensor:
        return self._product(self._rows, self._centers, coef).to(coef.dtype)

    def at_centers(self, weights: Tensor) -> Tensor:
        return self._product(self._centers, self._rows, weights)

    def _product(self, points: Tensor, others: Tensor, vectors: Tensor) -> Tensor:
        from eigenfit._backends.triton_loops import multiply

        held = _points_held(points, len(vectors))
        n_blocks = -(-len(points) // held)
        span = max(256, -(-len(others) // (1 + _PROGRAMS // n_blocks)))
        n_spans = -(-len(others) // span)
        out = points.new_empty((n_spans, len(vectors), len(points)), dtype=torch.float64)
        with torch.cuda.device_of(points):
            multiply[n_blocks, n_spans](
                points,
                others,
                vectors.T.contiguous(),
                out,
                len(points),
                len(others),
                span,
                points.shape[1],
                len(vectors),
                held,
                **_OPTIONS,
            )
        return out.sum(0)


def _points_held(points: Tensor, n_vectors: int) -> int:
    """The number of points for one program, such that each thread uses about 128 registers."""
    words = points.element_size() // 4
    per_thread = 128 // (words * points.shape[1] + (words + 2) * n_vectors)
    return 32 * _WARPS * 2 ** int(np.log2(np.clip(per_thread, 1, 8)))
