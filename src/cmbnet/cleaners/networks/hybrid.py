"""The hybrid: it trains on crops of `Frontend`'s channels, and cleans them one base face at a time."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cmbnet.cleaners.frontend import Frontend
from cmbnet.cleaners.networks.base import Estimate, Needs, Network
from cmbnet.cleaners.networks.crops import Crops, PreparedSkies
from cmbnet.cleaners.protocol import Cleaned
from cmbnet.nets.hybrid import Hybrid
from cmbnet.nets.settings import HybridSettings
from cmbnet.observations import Observations
from cmbnet.simulation.survey import Survey
from cmbnet.sphere.layout import faces, padded_face

_HALO = 32  # pixels of the neighbouring faces that are seen around each face


class HybridNetwork(Network):
    body: Hybrid
    divisible = True

    def __init__(self, settings: HybridSettings, survey: Survey) -> None:
        super().__init__(survey)
        self.settings = settings
        self.body = Hybrid(settings, bands=len(survey.observed.bands), stokes=len(survey.stokes))

    @property
    def scale_uk(self) -> Tensor:  # type: ignore[override]
        return self.body.noise_uk

    @cached_property
    def frontend(self) -> Frontend:
        return Frontend(self.survey.observed, self.survey.nside, self.settings.ilc, spin=self.survey.spin)

    def forward(self, images: Tensor, kept: Tensor) -> Estimate:
        cmb, sigma, outside = self.body(images, kept)
        return Estimate(cmb[:, self.wanted], sigma[:, self.wanted], outside)

    def clean(self, observations: Observations) -> Cleaned:
        nside, kept = self.survey.nside, observations.kept
        channels = self.frontend(observations)
        cmb, sigma = np.zeros((2, len(self.survey.fields), kept.size), np.float32)
        outside = np.zeros((1, kept.size), bool)
        halo = min(_HALO, nside)
        for face, own in enumerate(faces(nside)):
            if kept[own].any():
                pixels = padded_face(nside, face, halo)
                images = self._estimate(np.take(channels, pixels, axis=-1), kept[pixels])
                for sky, image in zip((cmb, sigma, outside), images, strict=True):
                    if image is not None:
                        sky[:, own] = image[:, halo:-halo, halo:-halo]
        for sky in (cmb, sigma, outside):
            sky *= kept
        return Cleaned(cmb, kept, sigma, outside[0])

    def training_batches(self, data_dir: Path, *, size: int) -> Crops:
        return Crops(PreparedSkies(self.survey, "train", data_dir, self.frontend), side=self.settings.crop, batch=size)

    def validation_batches(self, data_dir: Path) -> PreparedSkies:
        return PreparedSkies(self.survey, "val", data_dir, self.frontend)

    def needs(self) -> Needs:
        return Needs(self.settings.crop**2, self.settings.channels[0], cache=1.5)

    def adapt(self, batches: Crops, *, trained: bool) -> None:
        # The body works in units of the noise, so trained weights carry over to another depth or Nside.
        self.body.noise_uk.fill_(self.frontend.noise_uk)
        if not trained:
            self.body.calibrate(*map(torch.from_numpy, batches.sample()))
