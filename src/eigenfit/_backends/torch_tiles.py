"""Radial kernel tiles from torch's own operations, in place where it has them."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from eigenfit._backends import profiles
from eigenfit._backends.base import Backend, Tiles, blocks, origin_of
from eigenfit._common import Array

# A squared distance below this share of |x|² has lost digits to cancellation.
_CANCELLED = 0.02
# With no square root to magnify it, cancellation costs a Gaussian about eps |z|² of its value.
_HARMLESS_NORM = 12.0
# cdist shares each pair's columns among many GPU threads, so few columns leave most of them idle.
_MOST_LOOPED_COLUMNS = 32


class TorchTiles(Tiles):
    """Works on rows that are centred and scaled in float64, and only then rounded."""

    min_rows = 16

    def __init__(
        self, Z: Array, inverse_scale: Array, profile: str, backend: Backend, dtype: DTypeLike
    ) -> None:
        super().__init__(self._tile, len(Z), backend, dtype)
        self._profile = profiles.NUMBERS[profile]
        factors = np.full(Z.shape[1], inverse_scale * profiles.STRETCH[self._profile])
        self._origin, self._factors = backend.asarray(np.stack([origin_of(Z), factors]))
        self._centers = self._scaled(Z)

    @cached_property
    def _extended(self) -> tuple[Tensor, bool]:
        """The centres' side of the product, and whether close pairs need repair."""
        norms = _squared_norms(self._centers)
        repairs = self._profile != profiles.GAUSSIAN or float(norms.max()) > _HARMLESS_NORM
        return torch.hstack([2 * self._centers, -torch.ones_like(norms), -norms]), repairs

    def _scaled(self, X: Array) -> Tensor:
        rows = self.backend.asarray(X).sub_(self._origin).mul_(self._factors)
        rows.clamp_(-1e17, 1e17)  # so that squares stay finite
        return rows.float() if self.dtype == np.float32 else rows

    def _tile(self, X: Array) -> Tensor:
        rows = self._scaled(X)
        if self._profile == profiles.LAPLACIAN:
            return self._l1_distances(rows).neg_().exp2_()
        exponent = self._minus_squared_distances(rows)
        if self._profile == profiles.GAUSSIAN:
            return exponent.exp2_()
        t = exponent.neg_().clamp_(0, 1e6).sqrt_()
        if self._profile == profiles.MATERN12:
            return t.neg_().exp2_()
        polynomial = (t * profiles.LN2).add_(1)
        if self._profile == profiles.MATERN52:
            polynomial.addcmul_(t, t, value=profiles.LN2**2 / 3)
        return t.neg_().exp2_().mul_(polynomial)

    def _minus_squared_distances(self, rows: Tensor) -> Tensor:
        """``2 x·z - |x|² - |z|²`` from one product, and from differences where that cancels."""
        norms = _squared_norms(rows)
        extended, needs_repair = self._extended
        out = torch.hstack([rows, norms, torch.ones_like(norms)]) @ extended.T
        if not needs_repair:
            return out
        # Work in blocks, since clusters far from the origin can make every pair a close one.
        entries = self.backend.tile_entries
        for block in blocks(len(rows), 1 + entries // self.width):
            close = (out[block] >= -_CANCELLED * norms[block]).nonzero()
            for pairs in blocks(len(close), 1 + entries // (4 * rows.shape[1])):
                i, j = close[pairs].unbind(1)
                out[block][i, j] = -rows[block][i].sub_(self._centers[j]).square_().sum(1)
        return out

    def _l1_distances(self, rows: Tensor) -> Tensor:
        if rows.shape[1] > _MOST_LOOPED_COLUMNS:
            return torch.cdist(rows, self._centers, p=1)
        out = rows.new_zeros((len(rows), self.width))
        gaps = torch.empty_like(out)
        for x, z in zip(rows.T, self._centers.T.contiguous(), strict=True):
            out += torch.sub(x[:, None], z, out=gaps).abs_()
        return out


def _squared_norms(rows: Tensor) -> Tensor:
    return rows.square().sum(1, keepdim=True)
