"""The paper's examples: whole flattened skies."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cmbnet.cleaners.networks.base import Batch
from cmbnet.rng import generator
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import open_skies
from cmbnet.simulation.survey import Split, Survey
from cmbnet.sphere.levels import quiet_pixels


class Images:
    """For training, batch number `draw` of an endless shuffled stream; otherwise sky `draw` with its fixed noise.

    Training noise that is independent between pixels is drawn by `finish`, which is faster on a GPU.
    """

    def __init__(self, survey: Survey, split: Split, data_dir: Path, *, batch: int = 1) -> None:
        self.seed = survey.seed
        self.split = split
        self.batch = batch
        self.layout = survey.layout()
        self.skies = open_skies(survey, split, data_dir)
        self.noise = open_noise(survey, data_dir)
        self.shape = (len(survey.observed.bands), len(survey.stokes))
        self.kept = self.layout.flatten(survey.kept())
        quiet = self.layout.flatten(quiet_pixels(survey.kept())).ravel()
        self.quiet_weights = (quiet / quiet.sum()).astype(np.float32)
        self.noise_on_device = split == "train" and self.noise.pixel_sigma is not None
        self._sigma: Tensor | None = None

    def __len__(self) -> int:
        return len(self.skies)

    def __getitem__(self, draw: int) -> Batch:
        images = np.empty((self.batch, *self.shape, *self.layout.shape), np.float32)
        cmb = np.empty((self.batch, self.shape[1], *self.layout.shape), np.float32)
        for i, number in enumerate(range(draw * self.batch, (draw + 1) * self.batch)):
            sky, target = self.skies.read(self._sky_of(number))
            if not self.noise_on_device:
                sky += self.layout.flatten(self.noise.draw(self.split, number))
            self._level(sky, out=images[i])
            self._level(target, out=cmb[i])
        example = {"images": images, "cmb": cmb, "kept": np.tile(self.kept, (self.batch, 1, 1, 1))}
        if self.noise_on_device:
            example["noise_seed"] = generator(self.seed, "train/device-noise", draw).integers(2**63, size=1)
        return example

    def finish(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Add the noise that was left to the device."""
        if (seed := batch.pop("noise_seed", None)) is not None:
            device = batch["images"].device
            if self._sigma is None:
                sigma = np.broadcast_to(self.noise.pixel_sigma, (*self.shape, 12 * self.layout.nside**2))  # type: ignore[arg-type]
                self._sigma = torch.from_numpy(self.layout.flatten(sigma.astype(np.float32)) * self.kept)
            self._sigma = self._sigma.to(device)
            rng = torch.Generator(device).manual_seed(int(seed))
            for image in batch["images"]:
                image.addcmul_(torch.randn(image.shape, generator=rng, device=device), self._sigma)
        return batch

    def sample(self, skies: int, pixels: int) -> tuple[np.ndarray, np.ndarray]:
        """The noisy bands (band, stokes, pixel) and the CMB (stokes, pixel) in some kept pixels of the first skies."""
        rng, kept = generator(self.seed, "train/sample"), np.flatnonzero(self.kept)
        samples = []
        for index in range(min(skies, len(self))):
            sky, cmb = self.skies.read(index)
            both = np.concatenate([sky + self.layout.flatten(self.noise.draw(self.split, index)), cmb[None]])
            self._level(both, out=both)
            samples.append(both.reshape(*both.shape[:2], -1)[..., rng.choice(kept, pixels)])
        both = np.concatenate(samples, axis=-1)
        return both[:-1], both[-1]

    def _sky_of(self, number: int) -> int:
        if self.split != "train":
            return number
        epoch, place = divmod(number, len(self))
        return int(generator(self.seed, "train/order", epoch).permutation(len(self))[place])

    def _level(self, images: np.ndarray, *, out: np.ndarray) -> None:
        """`remove_zero_levels`, without leaving the flattened layout."""
        levels = images.reshape(-1, self.kept.size) @ self.quiet_weights
        np.subtract(images, levels.reshape(*images.shape[:-2], 1, 1), out=out)
        if not self.kept.all():
            out *= self.kept
