"""The hybrid's examples: crops that recombine stored Galaxies and CMBs with fresh noise."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from cmbnet.nets.frontend import Frontend
from cmbnet.rng import generator
from cmbnet.settings import digest
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import open_skies
from cmbnet.simulation.survey import Split, Survey
from cmbnet.sphere.levels import remove_zero_levels
from cmbnet.sphere.transforms import pixel_sin_latitude
from cmbnet.store import ArraySpec, Store
from cmbnet.training.images import Example

_VIEW_VERSION = 1  # raise it when Frontend changes
_LIVE_TILES = 48
_PLANE_WIDTH = 0.1  # in sin b; half of the crops are drawn from an exponential disc this wide
_NOISE_REUSE = 8  # how often, on average, a full sky's worth of crops is cut from one noise realisation


class View:
    """A split's skies as `Frontend` gives them, tile by tile: a cache beside the store, as that step is slow.

    Training skies are noise-free. The others hold their fixed noise.
    """

    def __init__(self, survey: Survey, split: Split, data_dir: Path) -> None:
        self.split = split
        self.layout = survey.layout()
        self.kept = survey.kept()
        self.kept_tiles = self.layout.tiles(self.layout.flatten(self.kept))
        self.frontend = Frontend(survey.observed, survey.nside, spin=survey.spin)
        self.noise = open_noise(survey, data_dir)
        self.skies = open_skies(survey, split, data_dir)

        plain = survey.plain()
        recipe = {
            "version": _VIEW_VERSION,
            "instrument": digest(survey.observed.plain()),
            "mask": digest(plain["mask"]),
            "noise": None if split == "train" else digest(plain["noise"]),
        }
        tile = (len(survey.observed.bands) + 1, len(survey.stokes), *self.layout.tile_shape)
        self.store = Store(
            self.skies.path.parent / "views" / f"{self.skies.path.name}-{digest(recipe)}",
            recipe=recipe,
            length=len(self.skies),
            arrays={"tiles": ArraySpec((len(self.kept_tiles), *tile), (1, *tile))},
        )
        self.store.fill(self._make, label=f"Matching the beams of {split} skies")

    def __len__(self) -> int:
        return len(self.store)

    def __getitem__(self, index: int) -> Example:
        """One sky, as a batch of its tiles."""
        return _example(self.store.read("tiles", index), self.kept_tiles)

    def _make(self, index: int) -> Example:
        maps, cmb = map(self.layout.unflatten, self.skies.read(index))
        if self.split != "train":
            maps += self.noise.draw(self.split, index)
        cmb = remove_zero_levels(cmb, self.kept)
        channels = self.frontend(maps, self.kept)
        channels[0] -= cmb
        return {"tiles": self.layout.tiles(self.layout.flatten(np.concatenate([channels, cmb[None]])))}


def _example(tiles: np.ndarray, kept: np.ndarray) -> Example:
    """From (batch, channel, ...) with the CMB apart in the last channel."""
    tiles[:, 0] += tiles[:, -1]
    return {"images": tiles[:, :-1], "cmb": tiles[:, -1], "kept": kept[:, None]}


class Crops:
    """Batch number `draw` of an endless stream; it depends on the survey's seed and on `draw` alone.

    Crops come from a window of tiles that slides on by one tile with each draw, so memory is constant and most of
    what is read from disk gets used.
    """

    def __init__(self, survey: Survey, data_dir: Path, *, crop: int, batch: int) -> None:
        self.view = View(survey, "train", data_dir)
        self.seed = survey.seed
        self.batch = batch
        self.varied = survey.sky.kind == "random"
        layout = self.view.layout
        self.size = min(crop, *layout.tile_shape)
        self.draws_per_noise = max(_NOISE_REUSE * 12 * survey.nside**2 // (batch * self.size**2), 16)

        kept = self.view.kept_tiles.ravel()
        height = np.abs(layout.tiles(layout.flatten(pixel_sin_latitude(survey.nside)))).ravel().astype(float)
        plane = kept * np.exp(-height / _PLANE_WIDTH)
        self.centres = np.cumsum(kept / kept.sum() + plane / plane.sum())
        self._caches: tuple | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_caches": None}

    def calibration_sample(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Images and CMBs from many training skies, zero where not kept, and the nominal noise of a channel."""
        batches = [self[draw] for draw in range(0, 4 * _LIVE_TILES, max(self.batch // 4, 1))]
        images, cmb, kept = (np.concatenate([batch[name][..., ::4, ::4] for batch in batches]) for name in batches[0])
        return images * kept[:, None], cmb * kept, self.view.frontend.noise_uk

    def __getitem__(self, draw: int) -> Example:
        if self._caches is None:
            self._caches = lru_cache(2 * _LIVE_TILES)(self._tile), lru_cache(2)(self._noise)
        tile_at, noise_at = self._caches
        rng = generator(self.seed, "train/crops", draw)
        noises = [noise_at(draw // self.draws_per_noise + i) for i in range(2)]
        n_tiles, *shape = self.view.kept_tiles.shape

        crops = np.empty((self.batch, noises[0].shape[1] + 1, noises[0].shape[2], self.size, self.size), np.float32)
        kept = np.empty((self.batch, self.size, self.size), bool)
        for i, cell in enumerate(np.searchsorted(self.centres, rng.random(self.batch) * self.centres[-1])):
            tile, *centre = map(int, np.unravel_index(cell, self.view.kept_tiles.shape))
            corner = np.clip(np.subtract(centre, self.size // 2), 0, np.subtract(shape, self.size))
            window = (..., *(slice(start, start + self.size) for start in corner))
            live = np.arange(draw + (tile - draw) % n_tiles, draw + _LIVE_TILES, n_tiles)
            galaxy, cmb = (tile_at(int(slot))[window] for slot in rng.choice(live, 2))
            angle = rng.uniform(0, 2 * np.pi)
            gain = float(np.exp(0.5 * rng.standard_normal())) if self.varied else 1.0

            crop = gain * galaxy
            crop[-1] = cmb[-1] if rng.random() < 0.5 else -cmb[-1]
            crop[:-1] += float(np.cos(angle)) * noises[0][tile][window] + float(np.sin(angle)) * noises[1][tile][window]
            # Faces meet in every orientation, so the network has to work in all of them.
            turns, mirrored = rng.integers(4), rng.random() < 0.5
            for source, target in ((crop, crops), (self.view.kept_tiles[tile][window], kept)):
                target[i] = np.rot90(source.swapaxes(-1, -2) if mirrored else source, turns, axes=(-2, -1))
            if rng.random() < 0.15:
                kept[i] &= _random_mask(self.size, rng)
        return _example(crops, kept)

    def _tile(self, slot: int) -> np.ndarray:
        sky = generator(self.seed, "train/tiles", slot).integers(len(self.view))
        return self.view.store.read("tiles", int(sky), slot % len(self.view.kept_tiles))

    def _noise(self, index: int) -> np.ndarray:
        view = self.view
        return view.layout.tiles(view.layout.flatten(view.frontend(view.noise.draw("train", index), view.kept)))


def _random_mask(size: int, rng: np.random.Generator) -> np.ndarray:
    """Holes from one pixel to half the crop, so that users' masks and bad pixels are nothing new."""
    rows, columns = np.ogrid[:size, :size]
    kept = np.ones((size, size), bool)
    for _ in range(rng.integers(1, 4)):
        row, column = rng.integers(size, size=2)
        kept &= (rows - row) ** 2 + (columns - column) ** 2 > (0.5 * size ** rng.random()) ** 2
    return kept
