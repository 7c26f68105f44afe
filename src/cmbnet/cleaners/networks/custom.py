"""A user's own `nn.Module`, from images of the bands to images of the CMB."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from cmbnet.cleaners.networks.base import Estimate
from cmbnet.cleaners.networks.images import Images
from cmbnet.cleaners.networks.unet import WholeSkyNetwork
from cmbnet.errors import CmbnetError
from cmbnet.nets.settings import CustomSettings
from cmbnet.simulation.survey import Survey
from cmbnet.targets import instantiate

_SAMPLED_SKIES = 16
_SAMPLED_PIXELS = 20_000  # of each sky
_OUTLIER = 10  # times the median pixel
_FAINTEST = 1e-3  # of the CMB's rms: without noise, a weaker combination of the bands may be mere rounding


class CustomNetwork(WholeSkyNetwork):
    """The body's inputs and outputs are of order one, as torch's initialisations and learning rates assume."""

    scale_uk: Tensor
    mixing: Tensor

    def __init__(self, settings: CustomSettings, survey: Survey, source: str | Callable[..., nn.Module] | None) -> None:
        super().__init__(survey)
        self.settings = settings
        if source is None:
            raise CmbnetError(
                f"its network is your own {settings.target}, and a checkpoint never makes cmbnet import code: "
                f"name the class again, as in network={settings.target}"
            )
        if isinstance(source, str):
            source = instantiate({"_target_": source, "_partial_": True}, where="network").func
        try:
            with torch.device("cpu"):  # even to count the weights: a user's code may not run on the meta device
                body = source(in_channels=self.in_channels, out_channels=self.out_channels, **settings.arguments)
        except TypeError as error:
            given = ", ".join(["in_channels", "out_channels", *settings.arguments])
            raise CmbnetError(f"the network can't be built from the arguments {given}: {error}") from error
        if not isinstance(body, nn.Module) or not list(body.parameters()):
            raise CmbnetError(f"the network must be a torch.nn.Module with parameters, and this {type(body)} isn't")
        self.body = body
        self.features = next((len(weight) for weight in body.parameters() if weight.ndim == 4), self.in_channels)
        self.register_buffer("scale_uk", torch.ones(()))
        self.register_buffer("mixing", torch.eye(self.in_channels))

    def forward(self, images: Tensor, kept: Tensor) -> Estimate:
        inputs = torch.einsum("ij,bjrc->birc", self.mixing, self._channels(images))
        cmb, expected = self.body(inputs), (len(inputs), self.out_channels, *inputs.shape[2:])
        if (found := tuple(cmb.shape) if isinstance(cmb, Tensor) else type(cmb).__name__) != expected:
            raise CmbnetError(
                f"{self.settings.target} turns images of shape {tuple(inputs.shape)} into {found}: "
                f"it must return a tensor of shape {expected}"
            )
        return Estimate(self.scale_uk * cmb.float())

    def adapt(self, batches: Images, *, trained: bool) -> None:
        if trained:
            return
        images, cmb = map(torch.from_numpy, batches.sample(_SAMPLED_SKIES, _SAMPLED_PIXELS))
        self.scale_uk.copy_(cmb[self.wanted].square().mean().sqrt())
        pixels = self._channels(images[None])[0].double() / self.scale_uk
        self.mixing.copy_(
            (_whitening(pixels) if self.settings.whiten_bands else torch.eye(len(pixels))) / self.scale_uk
        )


def _whitening(pixels: Tensor) -> Tensor:
    """The symmetric matrix that gives (channel, pixel) samples a unit covariance (ZCA).

    Bands are so alike that gradient descent is slow to find the small differences that remove foregrounds. Of all the
    matrices that uncorrelate them, this one leaves each channel closest to its band (Kessy et al. 2018).
    """
    matrix = torch.eye(len(pixels), dtype=pixels.dtype)
    for _ in range(10):
        # The few pixels in the plane would otherwise decide everything, so outliers are weighted down.
        squares = (matrix @ pixels).square().mean(dim=0)
        weights = 1 / (1 + squares / (_OUTLIER**2 * squares.median()))
        variances, axes = torch.linalg.eigh((pixels * weights) @ pixels.T / weights.sum())
        matrix = (axes * variances.clamp(min=_FAINTEST**2).rsqrt()) @ axes.T
    return matrix
