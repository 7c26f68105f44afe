"""The network for any instrument: local weights for the guides, each divided into four ranges of scale.

The correction is linear in the guides once the weights are known. Images are (batch, channel, row, column) in µK.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cmbnet.nets.filters import blur, double, halve
from cmbnet.nets.precision import fast_dtype
from cmbnet.nets.settings import COARSE_GUIDES, FINE_GUIDES, AnyInstrumentSettings
from cmbnet.nets.trunk import Trunk

_GUIDES = FINE_GUIDES + COARSE_GUIDES
_NARROW, _WIDE = 1.2, 4.5  # Gaussian widths in half-resolution cells
_CONDITIONS = 64
PIECES = 4 * FINE_GUIDES + 3 * _GUIDES


def pieces(fine: Tensor, coarse: Tensor) -> Tensor:
    """At half resolution: what each of a cell's four pixels adds to the fine guides, then all guides by scale."""
    halved = halve(fine)
    details = functional.pixel_unshuffle(fine - double(halved), 2)
    halved = torch.cat([halved, coarse], dim=1)
    narrow, wide = blur(halved, _NARROW), blur(halved, _WIDE)
    return torch.cat([details, halved - narrow, narrow - wide, wide], dim=1)


def correction(weights: Tensor, parts: Tensor) -> Tensor:
    """(batch, 1, row, column). With weights of one on all of a fine guide's `pieces`, it is that guide."""
    terms = weights * parts
    details = terms[:, : 4 * FINE_GUIDES].unflatten(1, (FINE_GUIDES, 4)).sum(1)
    return functional.pixel_shuffle(details, 2) + double(terms[:, 4 * FINE_GUIDES :].sum(1, keepdim=True))


def guide_weights(weights: Tensor, waves: Tensor) -> Tensor:
    """(guide, wave, point): what (point, piece) weights amount to, at wave numbers in radians per pixel."""
    # Halving and doubling an image smooths it about as a Gaussian of one pixel does.
    halved, narrow, wide = (torch.exp(-0.5 * (1 + 4 * width**2) * waves**2) for width in (0, _NARROW, _WIDE))
    details, scales = weights[:, : 4 * FINE_GUIDES], weights[:, 4 * FINE_GUIDES :].unflatten(1, (3, _GUIDES))
    total = torch.einsum("psg,sw->gwp", scales, torch.stack([halved - narrow, narrow - wide, wide]))
    total[:FINE_GUIDES] += torch.einsum("pg,w->gwp", details.unflatten(1, (FINE_GUIDES, 4)).mean(2), 1 - halved)
    return total


class Correction(NamedTuple):
    correction: Tensor
    """What is to be taken from the ILC."""
    sigma: Tensor
    weights: Tensor


class Corrector(nn.Module):
    lowest: Tensor
    highest: Tensor

    def __init__(self, settings: AnyInstrumentSettings, *, context: int) -> None:
        super().__init__()
        self.settings = settings
        self.encoder = nn.Sequential(nn.Linear(context, 128), nn.SiLU(), nn.Linear(128, _CONDITIONS), nn.SiLU())
        self.trunk = Trunk(PIECES + 2 * _GUIDES + 1, settings.channels, second_kernel=1, conditions=_CONDITIONS)
        self.head = nn.Linear(settings.channels[0], PIECES + 3)
        self.head_bias = nn.Linear(_CONDITIONS, PIECES + 3, bias=False)
        for parameter in (*self.head.parameters(), self.head_bias.weight):
            nn.init.zeros_(parameter)
        self.register_buffer("lowest", torch.full((context,), torch.inf))
        self.register_buffer("highest", torch.full((context,), -torch.inf))

    def cover(self, contexts: Tensor) -> None:
        """Remember the range of the (sky, number) contexts that training sees."""
        self.lowest.clamp_(max=contexts.amin(0).to(self.lowest.device))
        self.highest.clamp_(min=contexts.amax(0).to(self.lowest.device))

    def forward(self, fine: Tensor, coarse: Tensor, kept: Tensor, context: Tensor, told: Tensor) -> Correction:
        """`context` begins with the logarithms of the faint sky's error, and of each guide's size over that.

        Those scale the inputs. The trunk is `told` the context, which in training is blurred by noise.
        """
        unit, sizes = context[:, : 1 + _GUIDES, None, None].exp().split([1, _GUIDES], dim=1)
        parts = pieces(fine, coarse)
        details, small, middle, large = parts.split([4 * FINE_GUIDES, _GUIDES, _GUIDES, _GUIDES], dim=1)
        details = details.unflatten(1, (FINE_GUIDES, 4))

        # Each piece is seen over its local size, with that size's logarithm beside it: the sky spans six decades.
        least = (0.1 * sizes * unit).square()
        small_power = small.square()
        small_power[:, :FINE_GUIDES] += details.square().mean(2)
        small_power = blur(small_power, _NARROW) + least
        large_power = torch.addcmul(middle.square() + 9 * least, large, large)
        per_small, per_large = small_power.rsqrt(), large_power.rsqrt()
        features = [
            (details * per_small[:, :FINE_GUIDES, None]).flatten(1, 2),
            small * per_small,
            middle * (middle.square() + 4 * small_power).rsqrt(),
            large * per_large,
            0.25 * (small_power / least).log() - 1,
            0.25 * (large_power / least).log() - 1,
            1 - halve(kept.to(fine.dtype)),
        ]
        out = self._network(torch.cat(features, dim=1), told)

        # A weight fades where its piece is far brighter than the `reach` of the correction, so that it needs no
        # more precision in the plane than on the faint sky.
        reach, floor, bright = (unit * torch.exp(10 * torch.tanh(out[:, PIECES:] / 5))).chunk(3, dim=1)
        per_reach = (4 * reach) ** -2
        fade = [(1 + power * per_reach).rsqrt() for power in (small_power, middle.square() + small_power, large_power)]
        weights = out[:, :PIECES] * torch.cat([fade[0][:, :FINE_GUIDES].repeat_interleave(4, dim=1), *fade], dim=1)
        sigma = torch.sqrt(floor.square() + bright.square() * 0.1 * (large_power + small_power)[:, :1].sqrt() / unit)
        if not self.training:
            weights = weights.half().float()  # as they are kept, so that they give this very result again
        return Correction(correction(weights, parts), double(sigma), weights)

    def _network(self, features: Tensor, context: Tensor) -> Tensor:
        condition = self.encoder(0.5 * context)
        mixed = self.settings.mixed_precision and fast_dtype(features.device) == torch.bfloat16
        with torch.autocast(features.device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
            features = self.trunk(features.contiguous(memory_format=torch.channels_last), condition)
        features = functional.rms_norm(features.permute(0, 2, 3, 1).float(), features.shape[1:2], eps=1.0)
        bias = (self.head.bias + self.head_bias(condition))[..., None]
        out = torch.baddbmm(bias, self.head.weight.expand(len(bias), -1, -1), features.flatten(1, 2).mT)
        return out.unflatten(2, features.shape[1:3])
