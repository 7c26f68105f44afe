"""Networks that see a whole flattened sky at once, as the paper's U-Net does."""

import math
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import Tensor

from cmbnet.cleaners.networks.base import Estimate, Needs, Network
from cmbnet.cleaners.networks.images import Images
from cmbnet.cleaners.protocol import Cleaned
from cmbnet.nets.settings import UNetSettings
from cmbnet.nets.unet import UNet
from cmbnet.observations import Observations
from cmbnet.simulation.survey import Survey
from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.levels import remove_zero_levels


class WholeSkyNetwork(Network):
    """The body has an input channel for each field of each band, and an output channel for each field."""

    features: int
    """The width of the body's first layer."""

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self.out_channels = len(survey.fields)
        self.in_channels = len(survey.observed.bands) * self.out_channels

    def clean(self, observations: Observations) -> Cleaned:
        maps, kept, layout = observations.maps, observations.kept, self.survey.layout()
        if (kept != self._kept).any():  # training showed no holes but those of the survey's own mask
            maps = inpaint(maps, kept)
        cmb, _, _ = self._estimate(layout.flatten(remove_zero_levels(maps, self._kept)), layout.flatten(self._kept))
        return Cleaned(layout.unflatten(cmb) * kept, kept)

    def training_batches(self, data_dir: Path, *, size: int) -> Images:
        return Images(self.survey, "train", data_dir, batch=size)

    def validation_batches(self, data_dir: Path) -> Images:
        return Images(self.survey, "val", data_dir)

    def needs(self) -> Needs:
        return Needs(math.prod(self.survey.image_shape()), self.features)

    def _channels(self, images: Tensor) -> Tensor:
        return images[:, :, self.wanted].flatten(1, 2)

    @cached_property
    def _kept(self) -> np.ndarray:
        return self.survey.kept()


class UNetNetwork(WholeSkyNetwork):
    def __init__(self, settings: UNetSettings, survey: Survey) -> None:
        super().__init__(survey)
        self.body = UNet(self.in_channels, self.out_channels, **settings.model_dump(exclude={"kind", "t_scale"}))
        self.scale_uk = settings.t_scale if survey.fields == "T" else 1.0
        self.features = settings.channels[0]

    def forward(self, images: Tensor, kept: Tensor) -> Estimate:
        return Estimate(self.scale_uk * self.body(self._channels(images)))
