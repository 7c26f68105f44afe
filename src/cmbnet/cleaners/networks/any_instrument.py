"""The network for any instrument: it trains on crops of `Guides`' maps, and cleans them one base face at a time."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cmbnet.cleaners.guides import CONTEXT
from cmbnet.cleaners.networks.base import Estimate, Needs, Network
from cmbnet.cleaners.networks.correcting import fit_correction
from cmbnet.cleaners.networks.guided_crops import SIDE, CropStores, GuidedCrops
from cmbnet.cleaners.protocol import Fitted
from cmbnet.errors import CmbnetError
from cmbnet.nets.corrector import Corrector
from cmbnet.nets.settings import FINE_GUIDES, AnyInstrumentSettings
from cmbnet.observations import Observations
from cmbnet.simulation.random_surveys import LEAST_NSIDE
from cmbnet.simulation.survey import Survey


class AnyInstrumentNetwork(Network):
    """It sees Q and U one at a time, so each example has one field."""

    body: Corrector
    scale_uk = 1.0
    divisible = True
    harmonic = True
    any_instrument = True

    def __init__(self, settings: AnyInstrumentSettings, survey: Survey) -> None:
        super().__init__(survey)
        if survey.nside < LEAST_NSIDE or len(survey.observed.bands) < 2:
            raise CmbnetError("model=any_instrument needs two bands or more, and nside=32 or more: use model=hybrid")
        if settings.random_instruments and survey.sky.kind == "folder":
            raise CmbnetError("random instruments need simulated skies, and sky=folder holds one instrument's")
        self.wanted = slice(0, 1)
        self.own_skies = settings.random_instruments
        self.settings = settings
        self.body = Corrector(settings, context=CONTEXT)

    def forward(self, images: Tensor, kept: Tensor, context: Tensor) -> Estimate:  # type: ignore[override]
        ilc, fine, coarse = images[:, :, 0].tensor_split([1, 1 + FINE_GUIDES], dim=1)
        corrected = self.body(fine, coarse[..., ::2, ::2], kept, *context.unbind(1))
        return Estimate(ilc - corrected.correction, corrected.sigma, unit_uk=context[:, :1, :1, None].exp())

    def fit(self, observations: Observations, nulls: np.ndarray | None = None) -> Fitted:
        """The result has no response to the (spectrum, band) `nulls`."""
        return fit_correction(self.body, observations, nulls)

    def training_batches(self, data_dir: Path, *, size: int) -> GuidedCrops:
        return GuidedCrops(CropStores(self.survey, "train", data_dir, random=self.own_skies), batch=size)

    def validation_batches(self, data_dir: Path) -> CropStores:
        return CropStores(self.survey, "val", data_dir, random=self.own_skies)

    def needs(self) -> Needs:
        return Needs(SIDE**2, self.settings.channels[0])

    def adapt(self, batches: GuidedCrops, *, trained: bool) -> None:
        self.body.cover(torch.from_numpy(batches.contexts()))
