"""The paper's examples: whole flattened skies."""

from pathlib import Path

import numpy as np

from cmbnet.rng import generator
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import open_skies
from cmbnet.simulation.survey import Split, Survey
from cmbnet.sphere.levels import quiet_pixels

Example = dict[str, np.ndarray]


class Images:
    """For training, batch number `draw` of an endless shuffled stream; otherwise sky `draw` with its fixed noise.

    Training noise that is independent between pixels is left to the device, which gets `noise_seed` for it.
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

    def __len__(self) -> int:
        return len(self.skies)

    def pixel_sigma(self) -> np.ndarray | None:
        """The (band, stokes, row, column) rms of the noise that is left to the device."""
        if not self.noise_on_device:
            return None
        sigma = np.broadcast_to(
            np.asarray(self.noise.pixel_sigma, np.float32), (*self.shape, 12 * self.layout.nside**2)
        )
        return self.layout.flatten(sigma) * self.kept

    def __getitem__(self, draw: int) -> Example:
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
