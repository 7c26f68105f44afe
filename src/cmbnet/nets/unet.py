"""The U-Net of Wang et al. 2022 (arXiv:2204.01820), at any depth and image size."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cmbnet.errors import CmbnetError
from cmbnet.nets.precision import fast_dtype


class Stage(nn.Module):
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
        x = self.conv(x)
        if (norm := self.norm) is not None:
            training = self.training and x.numel() > x.shape[1]
            x = functional.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, training)
        return self.prelu(x)


class UNet(nn.Module):
    """Maps float32 (batch, in_channels, H, W) to float32 (batch, out_channels, H, W).

    unet8: channels 16, 32, … 2048; encoder_kernels 5, 5, 4, 4, 4, 4, 4, 4; decoder_kernels 4, 4, 4, 4, 4, 4, 5, 5.
    unet5: channels 32, 64, … 512; encoder_kernels 4, 4, 4, 4, 4; decoder_kernels 4, 4, 4, 4, 2.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        channels: Sequence[int],
        encoder_kernels: Sequence[int],
        decoder_kernels: Sequence[int],
        mixed_precision: bool = True,
    ) -> None:
        super().__init__()
        if not 0 < len(channels) == len(encoder_kernels) == len(decoder_kernels):
            raise CmbnetError("channels, encoder_kernels and decoder_kernels need one entry for each level")
        self.mixed_precision = mixed_precision
        self.encoder = nn.ModuleList(
            Stage(*sizes, up=False) for sizes in zip([in_channels, *channels], channels, encoder_kernels, strict=False)
        )
        outputs = [*channels[-2::-1], out_channels]
        inputs = [channels[-1], *(2 * n for n in outputs[:-1])]
        self.decoder = nn.ModuleList(
            Stage(*sizes, up=True, normalized=level < len(channels))
            for level, sizes in enumerate(zip(inputs, outputs, decoder_kernels, strict=True), start=1)
        )

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        stride = 2 ** len(self.encoder)
        x = functional.pad(images, (0, -width % stride, 0, -height % stride))
        skips = [self.encoder[0](x.contiguous(memory_format=torch.channels_last))]
        mixed = self.mixed_precision and fast_dtype(x.device) == torch.bfloat16
        with torch.autocast(x.device.type, torch.bfloat16, enabled=mixed):
            for stage in self.encoder[1:]:
                skips.append(stage(skips[-1]))
            x = self.decoder[0](skips.pop())
            for stage in self.decoder[1:]:
                x = stage(torch.cat([x, skips.pop()], dim=1))
        return x[..., :height, :width].float()
