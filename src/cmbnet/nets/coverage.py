"""Remembering which skies training has seen."""

import threading
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from cmbnet.nets.filters import signed_log

_CELLS = 64
_CELL_WIDTH = 0.5  # in e-folds of brightness
_ENOUGH = 8  # sampled training pixels that make a cell familiar
_COUNTING = threading.Lock()  # the shares of a batch are counted from several threads


class Coverage(nn.Module):
    """A histogram of each channel's brightness against the first one's: of how bright the sky is, and its spectrum.

    Maps are (batch, channel, stokes, row, column), in units of their noise.
    """

    counts: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(channels * _CELLS**2, dtype=torch.int64))

    def add(self, maps: Tensor) -> None:
        cells = self._cells(maps[..., ::4, ::4]).flatten()
        with nullcontext() if torch.compiler.is_compiling() else _COUNTING:
            self.counts.index_add_(0, cells, torch.ones_like(cells))

    def outside(self, maps: Tensor) -> Tensor:
        """(batch, 1, 1, row, column): where any channel is unfamiliar."""
        return (self.counts < _ENOUGH)[self._cells(maps)].any(dim=(1, 2), keepdim=True)

    def trust(self, maps: Tensor, outside: Tensor) -> Tensor:
        """1 on familiar sky, falling to 0 over the next cell: a step would let rounding in the maps show."""
        flagged = outside[:, 0, 0]
        own = 2 * _places(maps.permute(1, 2, 0, 3, 4)[:, :, flagged]) / _CELLS - 1
        familiar = (self.counts >= _ENOUGH).view(-1, 1, _CELLS, _CELLS).to(maps.dtype)
        corners = functional.max_pool2d(familiar, 2, stride=1, padding=1)
        points = torch.stack([own, own[:1].expand_as(own)], dim=-1).clamp(-1, 1)
        nearby = functional.grid_sample(corners, points, align_corners=True)
        trust = torch.ones_like(flagged, dtype=maps.dtype)
        trust[flagged] = nearby.amin(dim=(0, 1, 2))
        return trust[:, None, None]

    @staticmethod
    def _cells(maps: Tensor) -> Tensor:
        cells = _places(maps).long().clamp(0, _CELLS - 1)
        channel = torch.arange(maps.shape[1], device=maps.device).view(-1, 1, 1, 1)
        return (channel * _CELLS + cells[:, :1]) * _CELLS + cells


def _places(maps: Tensor) -> Tensor:
    # Dividing by 8 puts all pure noise in a few cells, so that its rare extremes aren't unfamiliar.
    return signed_log(maps / 8) / _CELL_WIDTH + _CELLS / 2
