"""Smoothing and resampling of (..., row, column) images."""

import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

_REACH = 3.5  # in Gaussian widths
_BLOCK = 48


@lru_cache(maxsize=64)
def _gaussian_blocks(n: int, sigma: float, device: torch.device) -> list[tuple[slice, Tensor]]:
    """Blocks of rows of the banded smoothing matrix, each with the cells that it reaches."""
    # Cached tensors outlive the validation loop that may have made them, and training must still be able to use them.
    with torch.inference_mode(False):
        cells = torch.arange(n, device=device)
        distance = (cells - cells[:, None]).abs() / sigma
        matrix = torch.exp(-0.5 * distance**2) * (distance < _REACH)
        matrix /= matrix.sum(dim=1, keepdim=True)
        reach = math.ceil(_REACH * sigma)
        spans = {start: slice(max(start - reach, 0), start + _BLOCK + reach) for start in range(0, n, _BLOCK)}
        return [(span, matrix[start : start + _BLOCK, span].contiguous()) for start, span in spans.items()]


def blur(images: Tensor, sigma: float) -> Tensor:
    """Gaussian means, `sigma` cells wide. Matrix products are three times as fast as convolutions."""
    rows, columns = (_gaussian_blocks(n, sigma, images.device) for n in images.shape[-2:])
    images = torch.cat([block @ images[..., span, :] for span, block in rows], dim=-2)
    return torch.cat([images[..., span] @ block.T for span, block in columns], dim=-1)


def halve(images: Tensor) -> Tensor:
    """Means of 2 × 2 cells."""
    rows = images[..., ::2, :] + images[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) * 0.25


def double(images: Tensor) -> Tensor:
    """Bilinear interpolation to twice the size."""
    doubled = functional.interpolate(images.flatten(1, -3), scale_factor=2.0, mode="bilinear")
    return doubled.unflatten(1, images.shape[1:-2])


def signed_log(x: Tensor) -> Tensor:
    """asinh, written so that it vectorises."""
    return torch.copysign(torch.log(x.abs() + torch.sqrt(1 + x * x)), x)
