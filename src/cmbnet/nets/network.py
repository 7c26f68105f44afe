"""What every network takes and gives, and building one from its settings."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cmbnet.nets.hybrid import Hybrid
from cmbnet.nets.settings import HybridSettings, UNetSettings
from cmbnet.nets.unet import UNet

FIELD_INDICES = {"T": slice(0, 1), "Q": slice(0, 1), "U": slice(1, 2), "QU": slice(0, 2)}


class Estimate(NamedTuple):
    """Images of shape (batch, field, row, column), in µK."""

    cmb: Tensor
    sigma: Tensor | None = None
    outside: Tensor | None = None
    """(batch, 1, row, column): where the sky is unlike any in training. Given in evaluation mode only."""


class Network(nn.Module):
    """Estimates the CMB from (batch, channel, stokes, row, column) images and a (batch, 1, row, column) mask.

    The channels are the bands for the paper's U-Net, and those of `Frontend` for the hybrid.
    """

    def __init__(self, settings: UNetSettings | HybridSettings, *, bands: int, fields: str) -> None:
        super().__init__()
        self.settings = settings
        self.fields = fields
        self.body: UNet | Hybrid
        if isinstance(settings, HybridSettings):
            self.body = Hybrid(settings, bands=bands, stokes=1 if fields == "T" else 2)
        else:
            self.body = UNet(bands * len(fields), len(fields), **settings.model_dump(exclude={"kind", "t_scale"}))

    @property
    def scale_uk(self) -> Tensor | float:
        """The unit in which the network works, and in which its loss is measured."""
        if isinstance(self.settings, HybridSettings):
            return self.body.get_buffer("noise_uk")
        return self.settings.t_scale if self.fields == "T" else 1.0

    def forward(self, images: Tensor, kept: Tensor) -> Estimate:
        wanted = FIELD_INDICES[self.fields]
        if isinstance(self.settings, HybridSettings):
            cmb, sigma, outside = self.body(images, kept)
            return Estimate(cmb[:, wanted], sigma[:, wanted], outside)
        return Estimate(self.scale_uk * self.body(images[:, :, wanted].flatten(1, 2)))


def seeded_network(settings: UNetSettings | HybridSettings, *, bands: int, fields: str, seed: int) -> Network:
    """A new network whose weights depend on `seed` alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Network(settings, bands=bands, fields=fields)
