"""The linear path around a U-Net: a first estimate of the CMB, inputs of order one, and the size of what is left.

Maps have axes (batch, channel, stokes, row, column). Channel 0, the base, holds the CMB, and the others hold none.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cmbnet.nets.filters import blur, signed_log

_SMOOTHINGS = (0.8, 3.0)  # Gaussian widths in pixels: with them the weights can depend on the angular scale
_SURROUNDINGS = (0.8, 1.5, 3.0, 6.0)
_UNSURE = 0.25  # of the rms of the CMB's details
_KNOTS = 10
_RIDGE = 1e-6
_FAINTEST = 1e-3  # of the CMB's details: without noise, a weaker combination of the bands may be mere rounding
_KEPT_LARGE_SCALES = 0.1  # so that they don't drown the estimate's details, which show what foregrounds have left


class Prepared(NamedTuple):
    estimate: Tensor
    """(batch, stokes, row, column)."""
    error: Tensor
    """(batch, 1, row, column): the typical error of that estimate where the sky is this bright."""
    inputs: Tensor
    """With as many channels as the maps have, each of order one however bright the Galaxy is."""


class LinearPath(nn.Module):
    """Two sets of weights that are fitted by least squares, not trained, and depend on the foregrounds' brightness.

    The first subtracts the CMB-free channels from the base: faint sky needs the weights that add the least noise, and
    bright sky those that cancel the Galaxy. Where that leaves errors as large as the CMB's own details, the second
    smooths the result towards its fainter surroundings.
    """

    rotation: Tensor
    knots: Tensor
    detail: Tensor

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.register_buffer("rotation", torch.eye(bands - 1))
        self.register_buffer("knots", torch.linspace(0, 1, _KNOTS))
        self.register_buffer("detail", torch.ones(()))
        self.cancelling = _Regression((bands - 1) * (1 + len(_SMOOTHINGS)))
        self.smoothing = _Regression(len(_SURROUNDINGS))

    @torch.no_grad()
    def forward(self, maps: Tensor) -> Prepared:
        free = self._rotated(maps)
        shares = self._shares(_brightness(maps, free))
        first, first_error = self.cancelling(maps[:, 0], _scales(free), shares)
        estimate, error = self.smoothing(first, self._contrasts(first, first_error), shares)
        details = _details(first) / torch.hypot(self.detail, first_error)
        return Prepared(estimate, error, signed_log(torch.cat([details[:, None], free], dim=1)))

    @torch.no_grad()
    def fit(self, maps: Tensor, cmb: Tensor, sampled: Tensor) -> None:
        """Fit everything to the pixels of some training images where `sampled` (batch, row, column) is true."""

        def pixels(images: Tensor) -> Tensor:
            """(channel, sample), with each Stokes parameter as a sample of its own."""
            return images.movedim(0, 2).expand(-1, cmb.shape[1], -1, -1, -1)[:, :, sampled].flatten(1).double()

        self.detail.copy_(pixels(_details(cmb)[:, None]).square().mean().sqrt().clamp(min=1e-6))
        floor = _FAINTEST * self.detail
        if maps.shape[1] > 1:
            self.rotation.copy_(_principal_axes(pixels(maps[:, 1:]), floor))
        free = self._rotated(maps)
        brightness = _brightness(maps, free)
        low, high = brightness[sampled].quantile(torch.tensor([0.02, 0.9995])).tolist()
        self.knots.copy_(torch.linspace(low, max(high, low + 1), _KNOTS))
        shares, scales = self._shares(brightness), _scales(free)
        sampled_shares = pixels(shares[:, :, None])
        self.cancelling.fit(pixels(maps[:, :1] - cmb[:, None])[0], pixels(scales), sampled_shares, floor=floor)
        first, error = self.cancelling(maps[:, 0], scales, shares)
        # Smoothing loses some of the CMB's power, so it is kept from the faint sky, where it would gain little.
        unsure = self.cancelling.log_errors.exp() > _UNSURE * self.detail
        left, contrasts = pixels((first - cmb)[:, None])[0], pixels(self._contrasts(first, error))
        self.smoothing.fit(left, contrasts, sampled_shares, floor=floor, used=unsure[:, None, None])

    def _rotated(self, maps: Tensor) -> Tensor:
        return torch.einsum("ij,bjsrc->bisrc", self.rotation, maps[:, 1:]).contiguous()

    def _shares(self, brightness: Tensor) -> Tensor:
        """(batch, knot, row, column): the weights of linear interpolation between the knots."""
        place = ((brightness - self.knots[0]) / (self.knots[1] - self.knots[0])).clamp(0, _KNOTS - 1)
        knots = torch.arange(_KNOTS, device=place.device)[:, None, None]
        return (place[:, None] - knots).abs_().neg_().add_(1).clamp_(min=0)

    def _contrasts(self, estimate: Tensor, error: Tensor) -> Tensor:
        """The estimate less the means of its surroundings, in which pixels with large errors count little."""
        trust = 1 / (error.square() + (0.5 * self.detail) ** 2)
        means = (blur(torch.cat([trust, trust * estimate], dim=1), sigma) for sigma in _SURROUNDINGS)
        return torch.stack([estimate - mean[:, 1:] / mean[:, :1] for mean in means], dim=1)


class _Regression(nn.Module):
    """Subtracts a weighted sum of some features from an estimate, with a set of weights for each knot."""

    weights: Tensor
    log_errors: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(_KNOTS, features))
        self.register_buffer("log_errors", torch.zeros(_KNOTS))

    def forward(self, estimate: Tensor, features: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        """The better estimate, and its rms error."""
        table = torch.cat([self.log_errors[None], self.weights.T])
        local = (table @ shares.flatten(2)).unflatten(2, shares.shape[2:])
        return estimate - (local[:, 1:, None] * features).sum(1), local[:, :1].exp()

    def fit(self, left: Tensor, features: Tensor, shares: Tensor, *, floor: Tensor, used: Tensor | int = 1) -> None:
        """From samples of the estimate's error. The weights of knots that aren't `used` are zero."""
        design, residual = (used * shares[:, None] * features).flatten(0, 1), left
        for _ in range(3):
            # Each pixel counts in units of the error at its brightness, or the brightest would decide everything.
            scaled = design / (_variances(residual, shares, floor) @ shares)
            gram = scaled @ design.T
            solution = torch.linalg.solve(gram + torch.diag(_RIDGE * (gram.diagonal() + 1)), scaled @ left)
            residual = left - solution @ design
        self.weights.copy_(solution.view_as(self.weights))
        self.log_errors.copy_(0.5 * _variances(residual, shares, floor).log())


def _variances(residual: Tensor, shares: Tensor, floor: Tensor) -> Tensor:
    """For each knot. One that has no samples takes that of the fainter ones."""
    return (shares @ residual.square() / shares.sum(1).clamp(min=1)).cummax(0).values.clamp(min=floor**2)


def _brightness(maps: Tensor, free: Tensor) -> Tensor:
    """(batch, row, column): the logarithm of the local amplitude of the CMB-free channels, or of a single band."""
    squares = (free if free.shape[1] else maps).square().mean((1, 2))
    return 0.5 * torch.log(1e-3 + blur(squares, 1.5))


def _scales(free: Tensor) -> Tensor:
    return torch.cat([free, *(blur(free, sigma) for sigma in _SMOOTHINGS)], dim=1)


def _details(images: Tensor) -> Tensor:
    return images - (1 - _KEPT_LARGE_SCALES) * blur(images, 1.5)


def _principal_axes(free: Tensor, floor: Tensor) -> Tensor:
    """The matrix that takes (channel, sample) to its principal components, in units of their faint pixels."""
    size = free.norm(dim=0)
    # Bright pixels count alike however bright they are, and faint ones hardly at all.
    directions = free / (size + size.quantile(0.9) + floor)
    axes = torch.linalg.eigh(directions @ directions.T).eigenvectors.flip(1).T
    components = axes @ free
    signs = torch.where(components.sum(1) < 0, -1, 1)
    return axes * (signs / (3 * components.abs().quantile(0.25, dim=1)).clamp(min=floor))[:, None]
