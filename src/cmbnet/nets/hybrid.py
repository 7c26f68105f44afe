"""The hybrid: the base map less a locally weighted sum of the CMB-free channels. docs/hybrid.md gives the reasons.

Inside, maps are in units of the noise, with axes (batch, channel, stokes, row, column). Only the trunk runs in
bfloat16, on compressed features: the maps themselves stay in float32.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cmbnet.nets.filters import blur, double, halve
from cmbnet.nets.precision import fast_dtype
from cmbnet.nets.settings import HybridSettings
from cmbnet.nets.trunk import Trunk

_SMOOTHINGS = (1.0, 2.5, 6.0)  # Gaussian widths in half-resolution cells
_SATURATION = 10.0  # signal-to-noise above which a channel is bright rather than noisy
_WINDOW_CELLS = 4  # the local regression is solved once per this many half-resolution cells


class Hybrid(nn.Module):
    noise_uk: Tensor
    rotation: Tensor
    prior_weights: Tensor
    weight_scale: Tensor
    brightness: Tensor

    def __init__(self, settings: HybridSettings, *, bands: int, stokes: int) -> None:
        super().__init__()
        self.settings = settings
        self.x = settings.x
        self.cmb_free = bands > 1
        """One band has no CMB-free channel, so its network has to look at the band itself."""
        free = max(bands - 1, 1)
        scales = 1 + len(_SMOOTHINGS)
        self.trunk = Trunk(free * stokes * (4 + len(_SMOOTHINGS) + 2) + 2, settings.channels)
        self.outputs = {
            "bright": free,
            "faint": free,
            "smooth": free * scales,
            "offset": 4 * stokes,
            "sigma": 2,
            "trust": 2,
            "freedom": free,
            "reach": free,
        }
        self.head = nn.Linear(settings.channels[0], sum(self.outputs.values()))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.register_buffer("noise_uk", torch.ones(()))
        self.register_buffer("rotation", torch.eye(free))
        for name in ("prior_weights", "weight_scale", "brightness"):
            self.register_buffer(name, torch.ones(free, 1, 1, 1))

    @torch.no_grad()
    def calibrate(self, images: Tensor, cmb: Tensor, noise_uk: float) -> None:
        """Start from the best linear combination for the bright sky of some training images."""
        self.noise_uk.fill_(noise_uk)
        self.rotation.copy_(torch.eye(len(self.rotation)))
        base, free = self._split(images)
        pixels = torch.cat([base - cmb[:, None] / noise_uk, free], dim=1).transpose(0, 1).flatten(1).double()
        # Bright pixels count alike however bright they are, and faint ones hardly at all.
        size = pixels[1:].norm(dim=0)
        pixels /= size + size[size > 0].sort().values[int(0.9 * (size > 0).sum())]
        power, axes = torch.linalg.eigh(pixels[1:] @ pixels[1:].T)
        power, axes = power.flip(0).clamp(min=1e-10 * power.max()), axes.flip(1).T
        axes = axes * (axes @ pixels[1:]).sum(dim=1, keepdim=True).sign()
        weights = axes @ pixels[1:] @ pixels[0] / power * self.cmb_free
        left = (pixels[0] - weights @ axes @ pixels[1:]).norm()
        self.rotation.copy_(axes)
        self.prior_weights.view(-1).copy_(weights)
        self.weight_scale.view(-1).copy_(left / power.sqrt())
        self.brightness.view(-1).copy_((power / power[0]).sqrt())

    def forward(self, images: Tensor, kept: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The CMB and its error in µK, and in evaluation mode where the sky is outside what training covered."""
        height, width = images.shape[-2:]
        stride = max(2 ** len(self.settings.channels), 2 * _WINDOW_CELLS)
        padding = (0, -width % stride, 0, -height % stride)
        kept = functional.pad(kept[:, None].to(images.dtype), padding)
        base, free = self._split(functional.pad(images, padding) * kept)

        cover = halve(kept)
        halved = halve(free)
        scales = [halved / cover.clamp(min=1e-3)]
        scales += [blur(halved, sigma) / blur(cover, sigma).clamp(min=1e-3) for sigma in _SMOOTHINGS]
        # A channel's local amplitude: weights that only suppress noise fade where it is large.
        amplitude = torch.sqrt(1 + blur(halved.square().mean(2, keepdim=True), 1.0) / _SATURATION**2)
        level = torch.sqrt(1 + (scales[0] * self.weight_scale).square().sum((1, 2), keepdim=True))
        out = self._network(free, scales, cover, level)

        faint = self.x.get("faint", 1.0) / amplitude
        weights = self.prior_weights + out["bright"] * self.weight_scale + out["faint"] * faint
        smooth = sum(w * faint * scale for w, scale in zip(out["smooth"].chunk(len(scales), 1), scales, strict=True))
        offset = functional.pixel_shuffle((out["offset"] * level.sqrt())[:, :, 0], 2)[:, None]
        cmb = base - (double(weights) * free).sum(1, keepdim=True) - double(smooth.sum(1, keepdim=True)) - offset
        if self.cmb_free and self.x.get("regress", 1):
            cmb = cmb - self._regress(cmb, free, kept, out)

        floor, bright = out["sigma"].exp().chunk(2, 1)
        sigma = double(torch.hypot(floor, 0.3 * bright * level)).expand_as(cmb)
        cmb, sigma = (self.noise_uk * image[:, 0, :, :height, :width] for image in (cmb, sigma))
        return cmb, sigma, None

    def _split(self, images: Tensor) -> tuple[Tensor, Tensor]:
        free = images[:, 1:] if self.cmb_free else images
        rotated = (self.rotation / self.noise_uk) @ free.flatten(2)
        return images[:, :1] / self.noise_uk, rotated.view(free.shape)

    def _network(self, free: Tensor, scales: list[Tensor], cover: Tensor, level: Tensor) -> dict[str, Tensor]:
        """The trunk's outputs at half resolution, by name."""
        colours = []
        for scale in (scales[0], scales[2]):
            # The shape of the spectrum, which bfloat16 couldn't recover from the logarithms of bright channels.
            brightest = torch.sqrt(_SATURATION**2 + scale.square().sum((1, 2), keepdim=True))
            colours.append(scale / (brightest * self.brightness + 1))
        details = functional.pixel_unshuffle(free.flatten(1, 2), 2)
        if self.x.get("detail", 1):
            details = details - scales[1].flatten(1, 2).repeat_interleave(4, dim=1)
        maps = torch.cat([details, *(x.flatten(1, 2) for x in (*scales[1:], *colours, cover, level))], dim=1)
        features = (0.5 * _signed_log(maps)).contiguous(memory_format=torch.channels_last)
        mixed = self.settings.mixed_precision and fast_dtype(features.device) == torch.bfloat16
        with torch.autocast(features.device.type, torch.bfloat16, enabled=mixed):
            features = self.trunk(features)
        outputs = self.head(features.permute(0, 2, 3, 1).float()).permute(0, 3, 1, 2).contiguous()
        return dict(zip(self.outputs, outputs[:, :, None].split(list(self.outputs.values()), dim=1), strict=True))

    def _regress(self, cmb: Tensor, free: Tensor, kept: Tensor, out: dict[str, Tensor]) -> Tensor:
        """What is left of the Galaxy according to a local ILC on the smallest scales, where the CMB is weakest.

        It is a ridge regression of the map on the CMB-free channels. The network, which never sees the CMB, sets
        how far each pixel is trusted, how free each weight is, and how much of the result holds on larger scales.
        """
        cover = halve(kept)
        whole = (blur(cover, 0.7) > 0.99).to(cmb.dtype)

        def bands(maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            halved = halve(maps)
            smooth = blur(halved, 1.0)
            return maps - double(halved), halved - smooth, smooth

        (fine, middle, coarse), (cmb_fine, cmb_middle, _) = bands(free), bands(cmb)
        trust = (torch.exp(3 * torch.tanh(out["trust"] / 3)) * whole).chunk(2, 1)
        n = free.shape[1]
        pairs = [(i, j) for i in range(n) for j in range(i + 1)]
        gram = sum(
            weight * pool(torch.stack([(band[:, i] * band[:, j]).sum(1, keepdim=True) for i, j in pairs], dim=1))
            for band, weight, pool in ((fine, trust[0], halve), (middle, 0.1 * trust[1], torch.clone))
        )
        overlap = trust[0] * halve((fine * cmb_fine).sum(2, keepdim=True))
        overlap = overlap + 0.1 * trust[1] * (middle * cmb_middle).sum(2, keepdim=True)
        sums = blur(torch.cat([gram, overlap], dim=1), self.x.get("window", 4.0), zoom=1 / _WINDOW_CELLS)
        freedom = torch.exp(4 * torch.tanh(blur(out["freedom"], 2.0, zoom=1 / _WINDOW_CELLS) / 4)) * self.weight_scale

        sums, freedom = (x[:, :, 0].permute(0, 2, 3, 1).double() for x in (sums, freedom))
        index = [[pairs.index((max(i, j), min(i, j))) for j in range(n)] for i in range(n)]
        matrix = sums[..., torch.tensor(index)]
        # The second term keeps the matrix regular where rounding has swamped the first.
        ridge = freedom**-2 + 1e-5 * matrix.diagonal(dim1=-2, dim2=-1)
        change = torch.linalg.solve_ex(matrix + torch.diag_embed(ridge), sums[..., len(pairs) :, None]).result
        change = blur(change[..., 0].float().permute(0, 3, 1, 2)[:, :, None], 0.5, zoom=_WINDOW_CELLS)
        held_back = change * coarse * torch.sigmoid(-out["reach"])
        return (double(change) * free).sum(1, keepdim=True) - double(held_back.sum(1, keepdim=True))


def _signed_log(x: Tensor) -> Tensor:
    """asinh, written so that it vectorises."""
    return torch.copysign(torch.log(x.abs() + torch.sqrt(1 + x * x)), x)
