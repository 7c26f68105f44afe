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
            source = instantiate({"_target_": source, "_partial_": True}, where="network")
        try:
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
        _, cmb = map(torch.from_numpy, batches.sample(_SAMPLED_SKIES, _SAMPLED_PIXELS))
        self.scale_uk.copy_(cmb[self.wanted].square().mean().sqrt())
        self.mixing /= self.scale_uk
