"""The small residual U-Net inside the hybrids."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class Conv(nn.Module):
    """A channels-last convolution whose weight is a matrix, as the Muon optimiser needs."""

    def __init__(self, n_in: int, n_out: int, kernel: int, *, stride: int = 1, gain: float = 1.0) -> None:
        super().__init__()
        self.shape = (n_out, kernel, kernel, n_in)
        self.stride = stride
        fan_in = n_in * kernel**2
        self.matrix = nn.Parameter(torch.randn(n_out, fan_in) * gain / math.sqrt(fan_in))
        self.bias = nn.Parameter(torch.zeros(n_out))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.matrix.view(self.shape).permute(0, 3, 1, 2)
        return functional.conv2d(x, weight, self.bias, self.stride, (self.shape[1] - 1) // 2)


class Block(nn.Module):
    """With `conditions`, a vector scales and shifts its hidden features (FiLM, Perez et al. 2018)."""

    def __init__(self, width: int, second_kernel: int, conditions: int) -> None:
        super().__init__()
        self.first = Conv(width, width, 3, gain=1.4)
        self.second = Conv(width, width, second_kernel, gain=0.3)
        if conditions:
            self.film = nn.Linear(conditions, 2 * width, bias=False)
            nn.init.zeros_(self.film.weight)

    def forward(self, x: Tensor, condition: Tensor | None) -> Tensor:
        hidden = self.first(x)
        if condition is not None:
            scale, shift = self.film(condition)[..., None, None].chunk(2, dim=1)
            hidden = torch.addcmul(shift, hidden, 1 + scale)
        return x + self.second(functional.silu(hidden))


class Trunk(nn.Module):
    """Features of `widths[0]` channels. There is no normalisation, so a pixel depends on its surroundings alone."""

    def __init__(self, n_in: int, widths: Sequence[int], *, second_kernel: int = 3, conditions: int = 0) -> None:
        super().__init__()
        self.stem = Conv(n_in, widths[0], 1)
        self.encoder = nn.ModuleList(Block(width, second_kernel, conditions) for width in widths)
        self.down = nn.ModuleList(Conv(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(Conv(coarse, fine, 1, gain=0.5) for fine, coarse in pairwise(widths))
        self.decoder = nn.ModuleList(Block(width, second_kernel, conditions) for width in widths[:-1])

    def forward(self, x: Tensor, condition: Tensor | None = None) -> Tensor:
        x = self.encoder[0](self.stem(x), condition)
        skips = []
        for level, down in enumerate(self.down, start=1):
            skips.append(x)
            x = self.encoder[level](down(x), condition)
        for level in reversed(range(len(skips))):
            coarse = self.up[level](x)
            doubled = functional.interpolate(coarse, scale_factor=2.0).to(coarse.dtype)
            x = self.decoder[level](skips[level] + doubled, condition)
        return x
