"""The hybrid: it trains on crops of `Frontend`'s channels, and cleans them one base face at a time."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cmbnet.cleaners.frontend import FittedFrontend, Frontend
from cmbnet.cleaners.networks.base import Estimate, Needs, Network
from cmbnet.cleaners.networks.crops import Crops, PreparedSkies
from cmbnet.cleaners.protocol import Cleaned, Fitted
from cmbnet.nets.hybrid import Hybrid, Weights, padded, reapplied
from cmbnet.nets.settings import HybridSettings
from cmbnet.observations import Observations
from cmbnet.simulation.survey import Survey
from cmbnet.sphere.layout import faces, padded_face
from cmbnet.sphere.transforms import nside_of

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
        cmb, sigma, outside, _ = self.body(images, kept)
        return Estimate(cmb[:, self.wanted], sigma[:, self.wanted], outside)

    def fit(self, observations: Observations) -> Fitted:
        nside, kept, body = self.survey.nside, observations.kept, self.body
        step, channels = self.frontend.fit(observations)
        cmb, sigma = np.zeros((2, len(self.survey.stokes), kept.size), np.float32)
        outside = np.zeros((1, kept.size), bool)
        used, weights = [face for face, own in enumerate(faces(nside)) if kept[own].any()], []
        for face in used:
            with torch.inference_mode():
                *images, chosen = body(*(x.to(body.noise_uk.device) for x in _face_images(channels, kept, face)))
            for sky, image in zip((cmb, sigma, outside), images, strict=True):
                if image is not None:
                    _paste(sky, image, face)
            weights.append(tuple(x.cpu().numpy() for x in chosen))
        rotation, levels = (body.rotation / body.noise_uk).cpu().numpy(), len(self.settings.channels)
        apply = Reweighted(step, rotation, float(body.noise_uk), levels, tuple(used), tuple(weights))
        return Fitted(Cleaned(cmb[self.wanted] * kept, kept, sigma[self.wanted] * kept, outside[0] & kept), apply)

    def training_batches(self, data_dir: Path, *, size: int) -> Crops:
        return Crops(PreparedSkies(self.survey, "train", data_dir, self.frontend), side=self.settings.crop, batch=size)

    def validation_batches(self, data_dir: Path) -> PreparedSkies:
        return PreparedSkies(self.survey, "val", data_dir, self.frontend)

    def needs(self) -> Needs:
        return Needs(self.settings.crop**2, self.settings.channels[0], cache=2.8)

    def adapt(self, batches: Crops, *, trained: bool) -> None:
        # The body works in units of the noise, so trained weights carry over to another depth or Nside.
        self.body.noise_uk.fill_(self.frontend.noise_uk)
        if not trained:
            self.body.calibrate(*map(torch.from_numpy, batches.sample()))


@dataclass(frozen=True, eq=False)
class Reweighted:
    """The hybrid's weights for one sky, as a `Fitted.apply`. It is linear in the maps."""

    step: FittedFrontend
    rotation: np.ndarray
    """From µK to the network's channels."""
    noise_uk: float
    levels: int
    faces: tuple[int, ...]
    weights: tuple[tuple[np.ndarray, ...], ...]
    """Each face's `Weights`."""

    def __call__(self, other: Observations) -> Cleaned:
        channels = self.step(other)
        free = np.tensordot(self.rotation, channels[-len(self.rotation) :], 1)
        change = np.zeros_like(channels[0])
        for face, weights in zip(self.faces, self.weights, strict=True):
            images, kept = _face_images(free, other.kept, face)
            side = slice(images.shape[-1])
            images, kept = padded(images, self.levels), padded(kept[:, None].float(), self.levels)
            _paste(change, reapplied(Weights(*map(torch.from_numpy, weights)), images, kept)[:, 0, :, side, side], face)
        return Cleaned((channels[0] - self.noise_uk * change) * other.kept, other.kept)


def _face_images(channels: np.ndarray, kept: np.ndarray, face: int) -> tuple[Tensor, Tensor]:
    """One face with its halo, as a batch of one."""
    pixels = padded_face(nside := nside_of(kept), face, min(_HALO, nside))
    return torch.from_numpy(np.take(channels, pixels, axis=-1)[None]), torch.from_numpy(kept[pixels][None, None])


def _paste(sky: np.ndarray, image: Tensor, face: int) -> None:
    halo = min(_HALO, nside := nside_of(sky))
    sky[:, faces(nside)[face]] = image[0, :, halo:-halo, halo:-halo].cpu().numpy()
