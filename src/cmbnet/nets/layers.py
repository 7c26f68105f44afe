"""The U-Net's stage, which computes what Conv2d, BatchNorm2d and PReLU do but avoids their slow cases."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cmbnet.nets.convolutions import double, halve


class Stage(nn.Module):
    """A stride-2 convolution (transposed if `up`), BatchNorm, and PReLU with one slope.

    It computes in the type of its input. Parameters and statistics stay float32.
    """

    def __init__(self, n_in: int, n_out: int, kernel: int, *, up: bool, normalized: bool = True) -> None:
        super().__init__()
        padding = (kernel - 1) // 2
        self.conv = (
            nn.ConvTranspose2d(n_in, n_out, kernel, 2, padding, output_padding=kernel % 2)
            if up
            else nn.Conv2d(n_in, n_out, kernel, 2, padding)
        )
        self.norm = nn.BatchNorm2d(n_out) if normalized else None
        self.prelu = nn.PReLU()

    def forward(self, x: Tensor) -> Tensor:
        x = (double if self.conv.transposed else halve)(x, self.conv.weight.to(x.dtype))
        bias, norm = self.conv.get_parameter("bias"), self.norm
        if norm is None:
            return prelu(x.to(bias.dtype) + bias[:, None, None], self.prelu.weight)
        assert norm.running_mean is not None and norm.running_var is not None
        # One value per channel, as at a 1 × 1 bottleneck with a batch of one, has no statistics of its own.
        if norm.training and x.numel() > x.shape[1]:
            # The batch's mean cancels the bias. Were it added, its gradient would be pure rounding error, which Adam
            # scales up to full steps. DDP still wants a gradient for it, hence the product with zero.
            mean = norm.running_mean - bias.detach()
            x = functional.batch_norm(x, mean, norm.running_var, norm.weight, norm.bias + 0 * bias, training=True)
            norm.running_mean.copy_(mean + bias.detach())
        else:
            shift = norm.bias + bias * norm.weight * (norm.running_var + norm.eps).rsqrt()
            x = functional.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, shift)
        return prelu(x, self.prelu.weight)


def prelu(x: Tensor, slope: Tensor) -> Tensor:
    """PReLU with one slope."""
    return _VectorizedPReLU.apply(x, slope) if _eager_cpu(x) else functional.prelu(x, slope.to(x.dtype))


def join(first: Tensor, second: Tensor) -> Tensor:
    """Concatenate two equally wide sets of channels."""
    return _DenseJoin.apply(first, second) if _eager_cpu(first) else torch.cat([first, second], dim=1)


def _eager_cpu(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


class _VectorizedPReLU(torch.autograd.Function):
    """torch's own backward pass is a scalar loop on CPUs, and takes longer than the convolutions around it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, slope: Tensor) -> Tensor:
        ctx.save_for_backward(x, slope)
        return functional.leaky_relu(x, slope.item())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, slope = ctx.saved_tensors
        scratch = x.clamp(max=0).mul_(gradient)
        by_slope = scratch.sum().reshape(1).to(slope.dtype)
        by_x = torch.ops.aten.leaky_relu_backward.grad_input(gradient, x, slope.item(), False, grad_input=scratch)
        return by_x, by_slope


class _DenseJoin(torch.autograd.Function):
    """torch.cat passes strided gradients back, and CPU kernels fall to scalar loops on those with few channels."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([first, second], dim=1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        return tuple(half.contiguous(memory_format=torch.channels_last) for half in gradient.chunk(2, dim=1))
