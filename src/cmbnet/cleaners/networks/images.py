"""The paper's examples: whole flattened skies."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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

    A batch of the paper's is 755 MB, so the host only reads it. `finish` does the rest on the training device: zero
    levels, the mask, and training noise that is independent between pixels.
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
        self._masked = not self.kept.all()
        quiet = self.layout.flatten(quiet_pixels(survey.kept())).ravel()
        constants = {"kept": self.kept, "quiet_weights": (quiet / quiet.sum()).astype(np.float32)}
        self.noise_on_device = split == "train" and self.noise.pixel_sigma is not None
        if self.noise_on_device:
            sigma = np.broadcast_to(self.noise.pixel_sigma, (*self.shape, 12 * self.layout.nside**2))  # type: ignore[arg-type]
            constants["sigma"] = self.layout.flatten(sigma.astype(np.float32)) * self.kept
        self._constants = {name: torch.from_numpy(x) for name, x in constants.items()}

    def __len__(self) -> int:
        return len(self.skies)

    def __getitem__(self, draw: int) -> Batch:
        return {name: x.numpy() for name, x in self._read(draw, pinned=False).items()}

    def stream(self, draws: Iterable[int], *, threads: int, device: torch.device) -> Iterator[dict[str, Tensor]]:
        """Batches that threads read ahead, straight into the memory from which `device` fetches them.

        Loader processes would copy each batch twice more, and one of those copies would be in a single thread.
        """
        pinned = device.type == "cuda"
        with ThreadPoolExecutor(
            threads, initializer=partial(torch.cuda.set_device, device) if pinned else None
        ) as pool:
            yield from pool.map(partial(self._read, pinned=pinned), draws, buffersize=threads)

    def finish(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        device = batch["images"].device
        self._constants = constants = {name: x.to(device) for name, x in self._constants.items()}
        self._level(batch["images"])
        self._level(batch["cmb"])
        if (seed := batch.pop("noise_seed", None)) is not None:
            rng = torch.Generator(device).manual_seed(int(seed))
            for image in batch["images"]:
                image.addcmul_(torch.randn(image.shape, generator=rng, device=device), constants["sigma"])
        return batch | {"kept": constants["kept"].expand(len(batch["images"]), 1, -1, -1)}

    def sample(self, skies: int, pixels: int) -> tuple[np.ndarray, np.ndarray]:
        """The noisy bands (band, stokes, pixel) and the CMB (stokes, pixel) in some kept pixels of the first skies."""
        rng, kept = generator(self.seed, "train/sample"), np.flatnonzero(self.kept)
        samples = []
        for index in range(min(skies, len(self))):
            sky, cmb = self.skies.read(index)
            both = np.concatenate([sky + self.layout.flatten(self.noise.draw(self.split, index)), cmb[None]])
            self._level(torch.from_numpy(both))
            samples.append(both.reshape(*both.shape[:2], -1)[..., rng.choice(kept, pixels)])
        both = np.concatenate(samples, axis=-1)
        return both[:-1], both[-1]

    def _read(self, draw: int, *, pinned: bool) -> dict[str, Tensor]:
        shapes = {"images": self.shape, "cmb": self.shape[1:]}
        batch = {
            name: torch.empty(self.batch, *shape, *self.layout.shape, dtype=torch.float32, pin_memory=pinned)
            for name, shape in shapes.items()
        }
        for number, (sky, cmb) in enumerate(zip(*(x.numpy() for x in batch.values()), strict=True), draw * self.batch):
            self.skies.read(self._sky_of(number), out=(sky, cmb))
            if not self.noise_on_device:
                sky += self.layout.flatten(self.noise.draw(self.split, number))
        if self.noise_on_device:
            batch["noise_seed"] = torch.tensor(generator(self.seed, "train/device-noise", draw).integers(2**63, size=1))
        return batch

    def _sky_of(self, number: int) -> int:
        if self.split != "train":
            return number
        epoch, place = divmod(number, len(self))
        return int(generator(self.seed, "train/order", epoch).permutation(len(self))[place])

    def _level(self, images: Tensor) -> None:
        """`remove_zero_levels` in place, without leaving the flattened layout."""
        kept, weights = (self._constants[name].to(images.device) for name in ("kept", "quiet_weights"))
        images -= (images.flatten(-2) @ weights)[..., None, None]
        if self._masked:
            images *= kept
