"""The paper's U-Net: on whole flattened skies as published, or on crops and beside a linear path."""

import math
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed, nn

from cmbnet.cleaners.frontend import Frontend
from cmbnet.cleaners.networks.base import Estimate, Needs, Network
from cmbnet.cleaners.networks.images import Images
from cmbnet.cleaners.networks.matched import MatchedSkies, NoisyCrops
from cmbnet.cleaners.protocol import Cleaned, Fitted
from cmbnet.nets.linear import LinearPath
from cmbnet.nets.settings import FirstStep, UNetSettings
from cmbnet.nets.unet import UNet
from cmbnet.nets.windows import in_windows
from cmbnet.observations import Observations
from cmbnet.simulation.survey import Survey
from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.levels import remove_zero_levels

_SAMPLED_PIXELS = 6_000_000  # in the crops that the linear path is fitted to; fewer with over four channels, for memory
_FITTED_PIXELS = 400_000  # of those


class WholeSkyNetwork(Network):
    """The body has an input channel for each field of each band, and an output channel for each field."""

    features: int
    """The width of the body's first layer."""

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self.out_channels = len(survey.fields)
        self.in_channels = len(survey.observed.bands) * self.out_channels

    def fit(self, observations: Observations) -> Fitted:
        maps, kept, layout = observations.maps, observations.kept, self.survey.layout()
        if (kept != self._kept).any():  # training showed no holes but those of the survey's own mask
            maps = inpaint(maps, kept)
        cmb, _, _ = self._estimate(layout.flatten(remove_zero_levels(maps, self._kept)), layout.flatten(self._kept))
        return Fitted(Cleaned(layout.unflatten(cmb) * kept, kept))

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
        self.body = _body(settings, survey)
        self.scale_uk = settings.t_scale if survey.fields == "T" else 1.0
        self.features = settings.channels[0]

    def forward(self, images: Tensor, kept: Tensor) -> Estimate:
        return Estimate(self.scale_uk * self.body(self._channels(images)))


class ResidualUNetNetwork(Network):
    """The U-Net predicts the error of a linear estimate, in units of that error's typical size."""

    body: UNet

    def __init__(self, settings: UNetSettings, survey: Survey) -> None:
        super().__init__(survey)
        self.settings = settings
        self.body = _body(settings, survey)
        self.body.start_from_zero()
        self.linear = LinearPath(len(survey.observed.bands))

    @property
    def scale_uk(self) -> Tensor:  # type: ignore[override]
        return self.linear.smoothing.log_errors[0].exp()

    @cached_property
    def frontend(self) -> Frontend:
        return Frontend(self.survey.observed, self.survey.nside, FirstStep(), spin=self.survey.spin)

    def forward(self, images: Tensor, kept: Tensor) -> Estimate:
        estimate, error, inputs = self.linear(images[:, :, self.wanted])
        correction = in_windows(self.body, inputs.flatten(1, 2), self.settings.crop)
        return Estimate(estimate + error * correction)

    def fit(self, observations: Observations) -> Fitted:
        kept, layout = observations.kept, self.survey.layout()
        cmb, _, _ = self._estimate(layout.flatten(self.frontend.matched(observations)), layout.flatten(kept))
        return Fitted(Cleaned(layout.unflatten(cmb) * kept, kept))

    def training_batches(self, data_dir: Path, *, size: int) -> NoisyCrops:
        skies = MatchedSkies(self.survey, "train", data_dir, self.frontend)
        return NoisyCrops(skies, side=self.settings.crop, batch=size)

    def validation_batches(self, data_dir: Path) -> MatchedSkies:
        return MatchedSkies(self.survey, "val", data_dir, self.frontend)

    def needs(self) -> Needs:
        pixels = math.prod(min(side, self.settings.crop) for side in self.survey.image_shape())
        return Needs(pixels, self.settings.channels[0], cache=1.0)

    def adapt(self, batches: NoisyCrops, *, trained: bool) -> None:
        if not trained:
            share = min(4 / (len(self.survey.observed.bands) * len(self.survey.stokes)), 1)
            sample = {name: torch.from_numpy(x) for name, x in batches.sample(int(share * _SAMPLED_PIXELS)).items()}
            kept, rng = sample["kept"][:, 0], torch.Generator().manual_seed(0)
            sampled = kept & (torch.rand(kept.shape, generator=rng) * kept.sum() < share * _FITTED_PIXELS)
            self.linear.fit(sample["images"][:, :, self.wanted], sample["cmb"][:, self.wanted], sampled)

    def before_step(self, progress: float) -> None:
        # A few crops of so uneven a sky have statistics of their own, which cleaning won't have.
        if progress < self.settings.freeze_norm_at:
            return
        for layer in self.body.modules():
            if isinstance(layer, nn.BatchNorm2d) and layer.training:
                layer.eval()
                if distributed.is_initialized():  # each rank has gathered its own, and the first one's are saved
                    for statistic in layer.buffers():
                        distributed.broadcast(statistic, src=0)


def _body(settings: UNetSettings, survey: Survey) -> UNet:
    fields = len(survey.fields)
    shape = settings.model_dump(include={"channels", "encoder_kernels", "decoder_kernels", "mixed_precision"})
    return UNet(len(survey.observed.bands) * fields, fields, **shape)
