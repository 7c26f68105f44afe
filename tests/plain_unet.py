"""The paper's U-Net written plainly: the truth for tests, and the baseline for benchmarks."""

from collections import OrderedDict

import torch
from torch import nn

PAPER = {
    "unet8": {
        "channels": [16, 32, 64, 128, 256, 512, 1024, 2048],
        "encoder_kernels": [5, 5, 4, 4, 4, 4, 4, 4],
        "decoder_kernels": [4, 4, 4, 4, 4, 4, 5, 5],
    },
    "unet5": {
        "channels": [32, 64, 128, 256, 512],
        "encoder_kernels": [4, 4, 4, 4, 4],
        "decoder_kernels": [4, 4, 4, 4, 2],
    },
}


def stage(conv, *, normalized=True):
    norm = nn.BatchNorm2d(conv.out_channels) if normalized else nn.Identity()
    return nn.Sequential(OrderedDict(conv=conv, norm=norm, prelu=nn.PReLU()))


class PlainUNet(nn.Module):
    """It shares its state_dict with cmbnet's. Image sides must be multiples of 2 ** len(channels)."""

    def __init__(self, in_channels, out_channels, *, channels, encoder_kernels, decoder_kernels):
        super().__init__()
        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        n_in = in_channels
        for n_out, k in zip(channels, encoder_kernels, strict=True):
            self.encoder.append(stage(nn.Conv2d(n_in, n_out, k, 2, (k - 1) // 2)))
            n_in = n_out
        for n_out, k in zip([*channels[-2::-1], out_channels], decoder_kernels, strict=True):
            last = len(self.decoder) == len(channels) - 1
            self.decoder.append(stage(nn.ConvTranspose2d(n_in, n_out, k, 2, (k - 1) // 2, k % 2), normalized=not last))
            n_in = 2 * n_out

    def forward(self, x):
        skips = []
        for down in self.encoder:
            x = down(x)
            skips.append(x)
        x = self.decoder[0](skips.pop())
        for up in self.decoder[1:]:
            x = up(torch.cat([x, skips.pop()], dim=1))
        return x
