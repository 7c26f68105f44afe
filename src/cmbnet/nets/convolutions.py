"""Convolutions that halve or double an image, each computed in the way that is fastest for its shape.

Weights are laid out as in Conv2d and ConvTranspose2d. There is no bias.
"""

import torch
from torch import Tensor
from torch.nn import functional

# A transposed convolution with fewer outputs than this leaves most of a vector unit or tensor core idle.
_NARROW = 16


def halve(x: Tensor, weight: Tensor) -> Tensor:
    """A stride-2 convolution of images with even sides."""
    batch, _, height, width = x.shape
    n_out, n_in, kernel, _ = weight.shape
    before, after = _margins(kernel)
    if not _weights_dominate(x, batch * height * width // 4, n_out):
        return functional.conv2d(x, weight, stride=2, padding=before)
    pixels = functional.pad(x, (before, after) * 2).permute(0, 2, 3, 1).flatten(1, 2)
    patches = pixels.index_select(1, _patch_pixels(height, width, kernel)).reshape(-1, kernel**2 * n_in)
    return (patches @ _matrix(weight).T).view(batch, height // 2, width // 2, n_out).permute(0, 3, 1, 2)


def double(x: Tensor, weight: Tensor) -> Tensor:
    """The transpose of `halve`."""
    batch, _, height, width = x.shape
    n_in, n_out, kernel, _ = weight.shape
    before, after = _margins(kernel)
    if n_out < _NARROW:
        return _double_by_phases(x, weight)
    if not _weights_dominate(x, batch * height * width, n_in):
        return functional.conv_transpose2d(x, weight, stride=2, padding=before, output_padding=kernel % 2)
    patches = (x.permute(0, 2, 3, 1).reshape(-1, n_in) @ _matrix(weight)).view(batch, -1, n_out)
    rows, columns = 2 * height + before + after, 2 * width + before + after
    pixels = x.new_zeros(batch, rows * columns, n_out)
    pixels.index_add_(1, _patch_pixels(2 * height, 2 * width, kernel), patches)
    padded = pixels.view(batch, rows, columns, n_out)
    return padded[:, before : rows - after, before : columns - after].contiguous().permute(0, 3, 1, 2)


def _margins(kernel: int) -> tuple[int, int]:
    """The zeros before and after each axis of the larger image."""
    return (kernel - 1) // 2, (kernel - 2) // 2


def _weights_dominate(x: Tensor, coarse_pixels: int, coarse_channels: int) -> bool:
    """oneDNN repacks the weights at each call. Near the bottleneck, copying patches for a matrix product is cheaper."""
    return x.is_cpu and 2 * coarse_pixels <= coarse_channels


def _matrix(weight: Tensor) -> Tensor:
    """A view, if the weights are channels-last."""
    return weight.permute(0, 2, 3, 1).flatten(1)


def _patch_pixels(height: int, width: int, kernel: int) -> Tensor:
    """The flat indices, in the padded image, of one patch after another."""
    rows, columns = height + kernel - 2, width + kernel - 2
    return torch.arange(rows * columns).view(rows, columns).unfold(0, kernel, 2).unfold(1, kernel, 2).flatten()


def _double_by_phases(x: Tensor, weight: Tensor) -> Tensor:
    """One stride-1 convolution gives the four pixels of each 2 × 2 block (Shi et al. 2016, arXiv:1609.07009)."""
    n_in, n_out, kernel, _ = weight.shape
    margin, _ = _margins(kernel)
    # Output 2i + phase takes input i + offset through tap phase + margin - 2 offset, for |offset| <= reach.
    reach = (margin + 1) // 2
    size, before = 2 * reach + 1, 2 * reach - margin
    taps = functional.pad(weight, (before, 2 * size - kernel - before) * 2).reshape(n_in, n_out, size, 2, size, 2)
    phases = taps.flip(2, 4).permute(1, 3, 5, 0, 2, 4).reshape(4 * n_out, n_in, size, size)
    return functional.pixel_shuffle(functional.conv2d(x, phases, padding=reach), 2)
