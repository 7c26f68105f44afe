"""The hybrid: a needlet ILC less a locally weighted sum of the CMB-free channels. docs/hybrid.md gives the reasons.

Inside, maps are in units of the noise, with axes (batch, channel, stokes, row, column). Only the trunk runs in
bfloat16, on compressed features: the maps themselves stay in float32.
"""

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

    def forward(self, images: Tensor, kept: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The CMB and its error in µK, and in evaluation mode where the sky is outside what training covered."""
        height, width = images.shape[-2:]
        stride = 2 ** len(self.settings.channels)
        padding = (0, -width % stride, 0, -height % stride)
        kept = functional.pad(kept[:, None].to(images.dtype), padding)
        images = functional.pad(images, padding) * (kept / self.noise_uk)
        free = torch.einsum("ij,bjsrc->bisrc", self.rotation, self._free(images)).contiguous()

        cover = halve(kept)
        halved = halve(free)
        scales = [halved / cover.clamp(min=1e-3)]
        scales += [blur(halved, sigma) / blur(cover, sigma).clamp(min=1e-3) for sigma in _SMOOTHINGS]
        # A channel's local amplitude: weights that only suppress noise fade where it is large.
        amplitude = torch.sqrt(1 + blur(halved.square().mean(2, keepdim=True), 1.0) / _SATURATION**2)
        level = torch.sqrt(1 + (scales[0] * self.weight_scale).square().sum((1, 2), keepdim=True))
        out = self._network(free, scales, cover, level)

        faint = 1 / amplitude
        weights = out["bright"] * self.weight_scale + out["faint"] * faint
        smooth = (out["smooth"].unflatten(1, (len(scales), -1)) * torch.stack(scales, dim=1)).sum(1) * faint
        offset = functional.pixel_shuffle((out["offset"] * level.sqrt())[:, :, 0], 2)[:, None]
        correction = (double(weights) * free).sum(1, keepdim=True) + double(smooth.sum(1, keepdim=True)) + offset
        cmb = images[:, :1] - correction

        floor, bright = torch.exp(8 * torch.tanh(out["sigma"] / 8)).chunk(2, 1)
        sigma = double(torch.hypot(floor, 0.3 * bright * level)).expand_as(cmb)
        inside = (slice(None), 0, slice(None), slice(height), slice(width))
        if self.training:
            self.coverage.add(free)
            return self.noise_uk * cmb[inside], self.noise_uk * sigma[inside], None
        # Nothing vouches for what the network adds to the ILC on a sky that it hasn't seen.
        outside = self.coverage.outside(free)
        sigma = torch.where(outside, torch.hypot(2 * sigma, correction), sigma)
        if self.cmb_free and self.settings.ilc.fallback and outside.any():
            cmb = images[:, :1] - self.coverage.trust(free, outside) * correction
        return self.noise_uk * cmb[inside], self.noise_uk * sigma[inside], outside[inside]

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
