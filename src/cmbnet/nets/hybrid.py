"""The hybrid: a needlet ILC less a locally weighted sum of the CMB-free channels. docs/hybrid.md gives the reasons.

Inside, maps are in units of the noise, with axes (batch, channel, stokes, row, column). Only the trunk runs in
bfloat16, on compressed features: the maps themselves stay in float32.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cmbnet.nets.coverage import Coverage
from cmbnet.nets.filters import blur, double, halve, signed_log
from cmbnet.nets.precision import fast_dtype
from cmbnet.nets.settings import HybridSettings
from cmbnet.nets.trunk import Trunk

_SMOOTHINGS = (1.0, 2.5, 6.0)  # Gaussian widths in half-resolution cells
_SATURATION = 10.0  # signal-to-noise above which a channel is bright rather than noisy


class Weights(NamedTuple):
    """What the network chose for one image. With these fixed, the correction is linear in the CMB-free channels."""

    pixel: Tensor
    smooth: Tensor
    offset: Tensor
    """The part that is no multiple of a channel. Other maps get as much of it as they locally share with `halved`."""
    halved: Tensor
    trust: Tensor


def padded(images: Tensor, levels: int) -> Tensor:
    """With zeros up to the size that a trunk of so many levels can halve."""
    height, width = images.shape[-2:]
    return functional.pad(images, (0, -width % 2**levels, 0, -height % 2**levels))


def reapplied(weights: Weights, free: Tensor, kept: Tensor) -> Tensor:
    """The correction of other rotated channels, which are zero where not kept."""
    halved, _, scales = _by_scale(free, kept)
    shared, own = (blur((x * weights.halved).sum((1, 2), keepdim=True), 1.0) for x in (halved, weights.halved))
    share = double(torch.where(own > 0, shared / own.clamp(min=1e-30), 0))
    return weights.trust * (_weighted(weights.pixel, weights.smooth, free, scales) + share * weights.offset)


def _by_scale(free: Tensor, kept: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """At half resolution: the channels, the kept share of each cell, and the channels' means over the kept sky."""
    cover, halved = halve(kept), halve(free)
    scales = [halved / cover.clamp(min=1e-3)]
    return halved, cover, scales + [blur(halved, sigma) / blur(cover, sigma).clamp(min=1e-3) for sigma in _SMOOTHINGS]


def _weighted(pixel: Tensor, smooth: Tensor, free: Tensor, scales: list[Tensor]) -> Tensor:
    smoothed = (smooth * torch.stack(scales, dim=1)).sum((1, 2))[:, None]
    return (double(pixel) * free).sum(1, keepdim=True) + double(smoothed)


class Hybrid(nn.Module):
    noise_uk: Tensor
    rotation: Tensor
    weight_scale: Tensor
    brightness: Tensor

    def __init__(self, settings: HybridSettings, *, bands: int, stokes: int) -> None:
        super().__init__()
        self.settings = settings
        self.cmb_free = bands > 1
        """One band has no CMB-free channel, so its network has to look at the band itself."""
        free = bands
        scales = 1 + len(_SMOOTHINGS)
        self.trunk = Trunk(free * stokes * (4 + len(_SMOOTHINGS) + 2) + 2, settings.channels)
        self.outputs = {
            "bright": free,  # weights whose effect on the bright sky is about the ILC's error there
            "faint": free,  # weights of order one, which fade where their channel is bright
            "smooth": free * scales,  # the same for the smoothed channels
            "offset": 4 * stokes,
            "sigma": 2,
        }
        self.head = nn.Linear(settings.channels[0], sum(self.outputs.values()))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.coverage = Coverage(free)
        self.register_buffer("noise_uk", torch.ones(()))
        self.register_buffer("rotation", torch.eye(free))
        for name in ("weight_scale", "brightness"):
            self.register_buffer(name, torch.ones(free, 1, 1, 1))

    @torch.no_grad()
    def calibrate(self, images: Tensor, cmb: Tensor) -> None:
        """Decorrelate the channels on the bright sky of some training images, and find how large weights can be."""
        maps = torch.cat([images[:, :1] - cmb[:, None], self._free(images)], dim=1)
        pixels = maps.transpose(0, 1).flatten(1).double()
        # Bright pixels count alike however bright they are, and faint ones hardly at all.
        size = pixels[1:].norm(dim=0)
        pixels /= size + size[size > 0].sort().values[int(0.9 * (size > 0).sum())]
        error, free = pixels[0], pixels[1:]

        rotation = torch.eye(len(free), dtype=free.dtype)
        if self.cmb_free:
            # Principal axes leave the differences' noise white. The ILC's channel keeps what they don't explain.
            gram = free[:-1] @ free[:-1].T
            axes = torch.linalg.eigh(gram).eigenvectors.flip(1).T
            rotation[:-1, :-1] = axes * (axes @ free[:-1]).sum(dim=1, keepdim=True).sign()
            rotation[-1, :-1] = -torch.linalg.pinv(gram) @ (free[:-1] @ free[-1])
        rms = (rotation @ free).norm(dim=1).clamp(min=1e-5 * free.norm())
        self.rotation.copy_(rotation)
        self.weight_scale.view(-1).copy_((error.norm() / rms).clamp(max=1))
        self.brightness.view(-1).copy_(rms / rms[0])

    def forward(self, images: Tensor, kept: Tensor) -> tuple[Tensor, Tensor, Tensor | None, Weights]:
        """The CMB and its error in µK, in evaluation mode where the sky is outside what training covered, and how."""
        height, width = images.shape[-2:]
        kept = padded(kept[:, None].to(images.dtype), len(self.settings.channels))
        images = padded(images, len(self.settings.channels)) * (kept / self.noise_uk)
        free = torch.einsum("ij,bjsrc->bisrc", self.rotation, self._free(images)).contiguous()

        halved, cover, scales = _by_scale(free, kept)
        # A channel's local amplitude: weights that only suppress noise fade where it is large.
        amplitude = torch.sqrt(1 + blur(halved.square().mean(2, keepdim=True), 1.0) / _SATURATION**2)
        level = torch.sqrt(1 + (scales[0] * self.weight_scale).square().sum((1, 2), keepdim=True))
        out = self._network(free, scales, cover, level)

        faint = 1 / amplitude
        pixel = out["bright"] * self.weight_scale + out["faint"] * faint
        smooth = out["smooth"].unflatten(1, (len(scales), -1)) * faint[:, None]
        offset = functional.pixel_shuffle((out["offset"] * level.sqrt())[:, :, 0], 2)[:, None]
        correction = _weighted(pixel, smooth, free, scales) + offset
        weights = Weights(pixel, smooth, offset, halved, torch.ones_like(kept))
        cmb = images[:, :1] - correction

        floor, bright = torch.exp(8 * torch.tanh(out["sigma"] / 8)).chunk(2, 1)
        sigma = double(torch.hypot(floor, 0.3 * bright * level)).expand_as(cmb)
        inside = (slice(None), 0, slice(None), slice(height), slice(width))
        if self.training:
            self.coverage.add(free)
            return self.noise_uk * cmb[inside], self.noise_uk * sigma[inside], None, weights
        # Nothing vouches for what the network adds to the ILC on a sky that it hasn't seen.
        outside = self.coverage.outside(free)
        sigma = torch.where(outside, torch.hypot(2 * sigma, correction), sigma)
        if self.cmb_free and self.settings.ilc.fallback and outside.any():
            weights = weights._replace(trust=self.coverage.trust(free, outside))
            cmb = images[:, :1] - weights.trust * correction
        return self.noise_uk * cmb[inside], self.noise_uk * sigma[inside], outside[inside], weights

    def _free(self, images: Tensor) -> Tensor:
        return images[:, 1:] if self.cmb_free else images

    def _network(self, free: Tensor, scales: list[Tensor], cover: Tensor, level: Tensor) -> dict[str, Tensor]:
        """The trunk's outputs at half resolution, by name."""
        colours = []
        for scale in (scales[0], scales[2]):
            # The shape of the spectrum, which bfloat16 couldn't recover from the logarithms of bright channels.
            brightest = torch.sqrt(_SATURATION**2 + scale.square().sum((1, 2), keepdim=True))
            colours.append(scale / (brightest * self.brightness + 1))
        details = functional.pixel_unshuffle(free.flatten(1, 2), 2)
        details = details - scales[1].flatten(1, 2).repeat_interleave(4, dim=1)
        maps = torch.cat([details, *(x.flatten(1, 2) for x in (*scales[1:], *colours, cover, level))], dim=1)
        features = (0.5 * signed_log(maps)).contiguous(memory_format=torch.channels_last)
        mixed = self.settings.mixed_precision and fast_dtype(features.device) == torch.bfloat16
        with torch.autocast(features.device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
            features = self.trunk(features)
        # A source brighter than any in training can blow the features up all around it. This bounds the outputs.
        features = functional.rms_norm(features.permute(0, 2, 3, 1).float(), features.shape[1:2], eps=1.0)
        outputs = self.head(features).permute(0, 3, 1, 2).contiguous()
        return dict(zip(self.outputs, outputs[:, :, None].split(list(self.outputs.values()), dim=1), strict=True))
