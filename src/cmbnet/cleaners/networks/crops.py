"""The hybrid's examples: crops of skies that have been through its first step."""

from pathlib import Path

import numpy as np
from torch import Tensor

from cmbnet.cleaners.frontend import Frontend
from cmbnet.cleaners.networks.base import Batch
from cmbnet.cleaners.networks.cache import cache_beside, calibration_of
from cmbnet.nets.fresh_noise import draw_turns, rephased
from cmbnet.observations import Observations
from cmbnet.rng import generator
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import open_skies
from cmbnet.simulation.survey import Split, Survey
from cmbnet.sphere.levels import remove_zero_levels
from cmbnet.sphere.transforms import pixel_sin_latitude
from cmbnet.store import ArraySpec

_LIVE_TILES = 96  # held in memory at once
_PLANE_WIDTH = 0.1  # in sin b; half of the crops are drawn from an exponential disc this wide
_MASKED_SHARE = 0.1  # of the crops get random holes
_GAIN_SCATTER = 0.15  # of ln(gain), since an instrument's real depth is never quite the stated one


class PreparedSkies:
    """A split's noisy skies as `Frontend` gives them, tile by tile: a cache beside the store, as that step is slow.

    A tile holds the channels' signal, then their noise, which has been through the same weights, and last the CMB.
    """

    def __init__(self, survey: Survey, split: Split, data_dir: Path, frontend: Frontend) -> None:
        self.survey = survey
        self.split = split
        self.layout = survey.layout()
        self.kept = survey.kept()
        self.kept_tiles = self.layout.tiles(self.layout.flatten(self.kept))
        self.frontend = frontend
        self.noise = open_noise(survey, data_dir)
        self.skies = open_skies(survey, split, data_dir)

        tile = (2 * self.frontend.n_channels + 1, len(survey.stokes), *self.layout.tile_shape)
        arrays = {"tiles": ArraySpec((len(self.kept_tiles), *tile), (1, *tile))}
        self.store = cache_beside(self.skies, survey, arrays, ilc=frontend.settings.model_dump(exclude={"fallback"}))
        self.store.fill(self._make, label=f"Needlet ILC of {split} skies")

    def __len__(self) -> int:
        return len(self.store)

    def __getitem__(self, index: int) -> Batch:
        """One sky with the noise that it had, as a batch of its tiles."""
        return _batch(self.store.read("tiles", index), self.kept_tiles)

    def finish(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return batch | {"images": batch["images"].unflatten(1, (2, -1)).sum(1)}

    def _make(self, index: int) -> Batch:
        maps, cmb = map(self.layout.unflatten, self.skies.read(index))
        noise = self.noise.draw(self.split, index)
        whole, noise_alone = (Observations.of(x, self.survey.observed, self.kept) for x in (maps + noise, noise))
        step, channels = self.frontend.fit(calibration_of(whole).applied(whole))
        noisy = step(noise_alone)
        both = np.concatenate([channels - noisy, noisy, remove_zero_levels(cmb[None], self.kept)])
        return {"tiles": self.layout.tiles(self.layout.flatten(both))}


def _batch(tiles: np.ndarray, kept: np.ndarray) -> Batch:
    """From (batch, channel, ...) whose last channel is the true CMB."""
    return {"images": tiles[:, :-1], "cmb": tiles[:, -1], "kept": kept[:, None]}


class Crops:
    """Batch number `draw` of an endless stream; it depends on the survey's seed and on `draw` alone.

    Crops come from a window of tiles that slides on with the draws, so memory is constant and a tile that has been
    read gives many crops.
    """

    def __init__(self, skies: PreparedSkies, *, side: int, batch: int) -> None:
        self.skies = skies
        self.seed = skies.survey.seed
        self.batch = batch
        layout = self.skies.layout
        self.size = min(side, *layout.tile_shape)

        kept = self.skies.kept_tiles.ravel()
        height = np.abs(layout.tiles(layout.flatten(pixel_sin_latitude(layout.nside)))).ravel().astype(float)
        plane = kept * np.exp(-height / _PLANE_WIDTH)
        self.centres = np.cumsum(kept / kept.sum() + plane / plane.sum())
        self._live: dict[int, np.ndarray] = {}

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Images and CMBs from many training skies, zero where not kept."""
        batches = [self[draw] for draw in range(0, 4 * _LIVE_TILES, max(self.batch // 2, 1))]
        images, cmb, kept = (
            np.concatenate([b[name][..., ::4, ::4] for b in batches]) for name in ("images", "cmb", "kept")
        )
        self._live = {}
        return np.add(*np.split(images, 2, axis=1)) * kept[:, None], cmb * kept

    def __getitem__(self, draw: int) -> Batch:
        rng = generator(self.seed, "train/crops", draw)
        slots = range(draw, draw + _LIVE_TILES)
        self._live = {slot: tile for slot, tile in self._live.items() if slot in slots}
        n_tiles, *shape = self.skies.kept_tiles.shape
        crops: list[np.ndarray] = []
        masks: list[np.ndarray] = []
        for cell in np.searchsorted(self.centres, rng.random(self.batch) * self.centres[-1]):
            tile, *centre = map(int, np.unravel_index(cell, self.skies.kept_tiles.shape))
            top, left = np.clip(np.subtract(centre, self.size // 2), 0, np.subtract(shape, self.size))
            window = (..., slice(top, top + self.size), slice(left, left + self.size))
            # Slot s holds tile s % n_tiles of a random sky, so these are the live slots that hold this tile.
            crop = self._tile(int(rng.choice(slots[(tile - draw) % n_tiles :: n_tiles])))[window]
            kept = self.skies.kept_tiles[tile][window]
            if rng.random() < _MASKED_SHARE:
                kept = kept & _random_mask(self.size, rng)
            # Faces meet in every orientation, so the network has to work in all of them.
            turns, mirrored = int(rng.integers(4)), rng.random() < 0.5
            for images, image in ((crops, crop), (masks, kept)):
                images.append(np.rot90(image.swapaxes(-1, -2) if mirrored else image, turns, axes=(-2, -1)))
        gains = np.exp(_GAIN_SCATTER * rng.standard_normal((self.batch, 1, 1, 1, 1), np.float32))
        return _batch(np.ascontiguousarray(gains * np.stack(crops)), np.stack(masks)) | {
            "noise_seed": np.array(rng.integers(2**63))
        }

    def finish(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Give each crop noise of its own."""
        signal, noise = batch["images"].chunk(2, dim=1)
        turns = draw_turns(len(noise), int(batch.pop("noise_seed")))
        return batch | {"images": signal + rephased(noise, turns)}

    def _tile(self, slot: int) -> np.ndarray:
        if slot not in self._live:
            sky = int(generator(self.seed, "train/tiles", slot).integers(len(self.skies)))
            self._live[slot] = self.skies.store.read("tiles", sky, slot % len(self.skies.kept_tiles))
        return self._live[slot]


def _random_mask(size: int, rng: np.random.Generator) -> np.ndarray:
    """Holes from one pixel to half the crop, so that users' masks and bad pixels are nothing new."""
    rows, columns = np.ogrid[:size, :size]
    kept = np.ones((size, size), bool)
    for _ in range(rng.integers(1, 4)):
        row, column = rng.integers(size, size=2)
        kept &= (rows - row) ** 2 + (columns - column) ** 2 > (0.5 * size ** rng.random()) ** 2
    return kept
