"""Smoothing and resampling of (..., row, column) images."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional


@lru_cache(maxsize=64)
def _gaussian_matrix(n_in: int, n_out: int, sigma: float, device: torch.device) -> Tensor:
    # Cached tensors outlive the validation loop that may have made them, and training must still be able to use them.
    with torch.inference_mode(False):
        centres = (torch.arange(n_out, device=device) + 0.5) * n_in / n_out - 0.5
        distance = (torch.arange(n_in, device=device) - centres[:, None]).abs() / sigma
        matrix = torch.exp(-0.5 * distance**2) * (distance < 3.5)
        return matrix / matrix.sum(dim=1, keepdim=True)


def blur(images: Tensor, sigma: float, *, zoom: float = 1.0) -> Tensor:
    """Gaussian means, `sigma` input cells wide, on a grid `zoom` times as fine. Matrix products are the fastest way."""
    rows, columns = (_gaussian_matrix(n, round(n * zoom), sigma, images.device) for n in images.shape[-2:])
    return rows @ (images @ columns.T)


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
