"""The examples of a U-Net with a linear path: crops of skies whose bands have been brought to one beam."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from cmbnet.cleaners.frontend import Frontend
from cmbnet.cleaners.networks.base import Batch
from cmbnet.cleaners.networks.cache import cache_beside
from cmbnet.observations import Observations
from cmbnet.rng import generator
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import open_skies
from cmbnet.simulation.survey import Split, Survey
from cmbnet.sphere.levels import remove_zero_levels
from cmbnet.sphere.transforms import pixel_sin_latitude
from cmbnet.store import ArraySpec

_LIVE_FACES = 96  # the skies that are held in memory at once cover this many base faces
_PLANE_WIDTH = 0.03  # in sin b
_PLANE_WEIGHT = 30.0  # how much more often a pixel at b = 0 is the centre of a crop


class MatchedSkies:
    """A split's skies as `Frontend.matched` gives them: a cache beside the store, as the transforms are slow.

    That step is linear, so the cache holds no noise, and noise that has been through the same step is added later.
    """

    def __init__(self, survey: Survey, split: Split, data_dir: Path, frontend: Frontend) -> None:
        self.survey = survey
        self.split = split
        self.frontend = frontend
        self.layout = survey.layout()
        self._kept = survey.kept()
        self.kept = self.layout.flatten(self._kept)
        self._noise = open_noise(survey, data_dir)
        self._skies = open_skies(survey, split, data_dir)
        shape = (len(survey.observed.bands) + 1, len(survey.stokes), *self.layout.shape)
        self._store = cache_beside(self._skies, survey, {"matched": ArraySpec(shape, shape)}, step="matched")
        self._store.fill(self._make, label=f"Matching the beams of {split} skies")

    def __len__(self) -> int:
        return len(self._store)

    def __getitem__(self, index: int) -> Batch:
        """One sky with its fixed noise."""
        both = self.read(index)
        return {"images": (both[:-1] + self.noise(index))[None], "cmb": both[-1:], "kept": self.kept[None, None]}

    def finish(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return batch

    def read(self, index: int) -> np.ndarray:
        """(channel, stokes, row, column), with the true CMB as the last channel."""
        return self._store.read("matched", index)

    def noise(self, number: int) -> np.ndarray:
        return self._matched(self._noise.draw(self.split, number))

    def _make(self, index: int) -> Batch:
        maps, cmb = map(self.layout.unflatten, self._skies.read(index))
        cmb = self.layout.flatten(remove_zero_levels(cmb[None], self._kept))
        return {"matched": np.concatenate([self._matched(maps), cmb])}

    def _matched(self, maps: np.ndarray) -> np.ndarray:
        return self.layout.flatten(self.frontend.matched(Observations.of(maps, self.survey.observed, self._kept)))


class NoisyCrops:
    """Batch number `draw` of an endless stream; it depends on the survey's seed and on `draw` alone.

    Each crop's noise is its own mixture of the two latest realisations, which has the same covariance as either. New
    ones are drawn as training goes on and none comes back, but not for every batch: each takes the time of several.
    """

    def __init__(self, skies: MatchedSkies, *, side: int, batch: int) -> None:
        self.skies = skies
        self.seed = skies.survey.seed
        self.batch = batch
        self.shape = np.minimum(side, skies.layout.shape)
        nside = skies.layout.nside
        self._faces = max(round(skies.kept.size / nside**2), 1)
        self._draws_per_noise = nside // 2
        self._live: dict[int, np.ndarray] = {}
        self._noises: dict[int, np.ndarray] = {}

    def __getitem__(self, draw: int) -> Batch:
        return self._crops(draw, self.batch, draw // self._draws_per_noise)

    def finish(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return batch

    def sample(self, pixels: int) -> Batch:
        """Crops of many skies, with at most about this many pixels in all, whatever the batch is."""
        crops = pixels // int(self.shape.prod()) + 1
        draws = range(0, min(len(self.skies), _LIVE_FACES, crops) * self._faces, self._faces)
        count = min(-(-crops // len(draws)), 4 * self._faces)
        batches = [self._crops(draw, count, 0) for draw in draws]
        self._live, self._noises = {}, {}  # or each loader process would get a copy
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    @cached_property
    def _centres(self) -> np.ndarray:
        layout = self.skies.layout
        height = np.abs(layout.flatten(pixel_sin_latitude(layout.nside)))
        return np.cumsum(self.skies.kept * (1 + _PLANE_WEIGHT * np.exp(-height / _PLANE_WIDTH)), dtype=float)

    def _crops(self, draw: int, count: int, realisation: int) -> Batch:
        rng, kept = generator(self.seed, "train/crops", draw), self.skies.kept
        # A window of skies slides on with the draws, so that memory is constant and a sky gives many crops.
        first = draw // self._faces
        live = [slot % len(self.skies) for slot in range(first, first + max(_LIVE_FACES // self._faces, 1))]
        self._live = {index: sky for index, sky in self._live.items() if index in live}
        pair = (realisation, realisation + 1)
        self._noises = {n: self._noises[n] if n in self._noises else self.skies.noise(n) for n in pair}

        crops, masks = [], []
        for cell in np.searchsorted(self._centres, rng.random(count) * self._centres[-1]):
            corner = np.clip(np.unravel_index(cell, kept.shape) - self.shape // 2, 0, kept.shape - self.shape)
            window: tuple[Any, ...] = (..., *map(slice, corner, corner + self.shape, strict=True))
            if (index := int(rng.choice(live))) not in self._live:
                self._live[index] = self.skies.read(index)
            crop, angle = self._live[index][window].copy(), rng.uniform(0, 2 * np.pi)
            for share, noise in zip((np.cos(angle), np.sin(angle)), self._noises.values(), strict=True):
                crop[:-1] += np.float32(share) * noise[window]
            crops.append(crop)
            masks.append(kept[window])
        both = np.stack(crops)
        return {"images": both[:, :-1], "cmb": both[:, -1], "kept": np.stack(masks)[:, None]}
