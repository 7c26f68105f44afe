"""The U-Net of Wang et al. 2022 (arXiv:2204.01820), at any depth and image size."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cmbnet.errors import CmbnetError
from cmbnet.nets.layers import Stage, join
from cmbnet.nets.precision import exact_convolutions, fast_dtype


class UNet(nn.Module):
    """Maps float32 (batch, in_channels, H, W) to float32 (batch, out_channels, H, W).

    Each level halves the image and has `channels` features; both kernel lists are in the order that the data meet
    them. With `mixed_precision`, every stage but the first computes in bfloat16 where the hardware has it. The first
    sees raw maps, where the Galaxy can be a thousand times the CMB, and stays in float32.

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
        if min(in_channels, out_channels, *channels) < 1 or min(*encoder_kernels, *decoder_kernels) < 2:
            raise CmbnetError("a U-Net needs at least 1 channel at each level, and kernels of at least 2 pixels")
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
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def start_from_zero(self) -> None:
        """Make the output zero and the last stage linear, as suits a network that corrects an estimate."""
        last = self.decoder[-1]
        for name, value in {"conv.weight": 0.0, "conv.bias": 0.0, "prelu.weight": 1.0}.items():
            nn.init.constant_(last.get_parameter(name), value)

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        stride = 2 ** len(self.encoder)
        if height % stride or width % stride:
            images = functional.pad(images, (0, -width % stride, 0, -height % stride))
        dtype = fast_dtype(images.device) if self.mixed_precision else images.dtype
        with torch.autocast(images.device.type, enabled=False):
            with exact_convolutions(images.device):
                skips = [self.encoder[0](images.contiguous(memory_format=torch.channels_last)).to(dtype)]
            for stage in self.encoder[1:]:
                skips.append(stage(skips[-1]))
            x = self.decoder[0](skips.pop())
            for stage in self.decoder[1:]:
                x = stage(join(x, skips.pop()))
        return x[..., :height, :width]
