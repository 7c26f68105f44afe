"""Running a network on images larger than the crops that it was trained on."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor

_OVERLAP = 0.25  # of a window's side, at least
_PIXELS_AT_ONCE = 1 << 19


def in_windows(network: Callable[[Tensor], Tensor], images: Tensor, side: int) -> Tensor:
    """Blend a network's results on overlapping windows of (batch, channel, row, column) images.

    On the whole image, the deep levels of a U-Net would use weights that only ever met the padding of a crop.
    """
    if max(images.shape[-2:]) <= side:
        return network(images)
    (rows, row_taper), (columns, column_taper) = (_spans(n, side, images.device) for n in images.shape[-2:])
    taper = row_taper[:, None] * column_taper
    total, cover = None, images.new_zeros(images.shape[-2:])
    at_once = max(_PIXELS_AT_ONCE // (taper.numel() * len(images)), 1)
    for windows in itertools.batched(itertools.product(rows, columns), at_once, strict=False):
        results = network(torch.cat([images[..., *window] for window in windows]))
        if total is None:
            total = results.new_zeros(len(images), results.shape[1], *cover.shape)
        for window, result in zip(windows, results.split(len(images)), strict=True):
            total[..., *window] += taper * result
            cover[window] += taper
    assert total is not None
    return total / cover


def _spans(length: int, side: int, device: torch.device) -> tuple[list[slice], Tensor]:
    """Evenly spaced windows along one axis, and a weight that falls towards a window's ends."""
    side = min(side, length)
    steps = math.ceil((length - side) / (side * (1 - _OVERLAP)))
    starts = [step * (length - side) // max(steps, 1) for step in range(steps + 1)]
    taper = torch.sin(torch.pi * (torch.arange(side, device=device) + 0.5) / side) ** 2
    return [slice(start, start + side) for start in starts], taper + 1e-3
