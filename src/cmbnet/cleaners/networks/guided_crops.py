"""Examples for the network for any instrument: crops of each sky's guides, with their noise kept apart."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cmbnet.cleaners.guides import CONTEXT, Guided, Guides
from cmbnet.cleaners.networks.base import Batch
from cmbnet.cleaners.networks.cache import VERSION, cache_beside, calibration_of
from cmbnet.cleaners.running import calibrated
from cmbnet.nets.fresh_noise import draw_turns, rephased
from cmbnet.nets.settings import COARSE_GUIDES, FINE_GUIDES
from cmbnet.observations import Observations
from cmbnet.rng import generator
from cmbnet.settings import digest
from cmbnet.simulation import simulator
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.random_surveys import random_survey
from cmbnet.simulation.skies import open_skies
from cmbnet.simulation.survey import Split, Survey
from cmbnet.sky import priors
from cmbnet.sphere.layout import faces, padded_face
from cmbnet.sphere.levels import zero_levels
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.resample import resample
from cmbnet.sphere.transforms import pixel_sin_latitude
from cmbnet.store import ArraySpec, Store

SIDE = 64
_PLANE_SHARE, _PLANE_WIDTH = 0.3, 0.1  # of the crops are drawn from an exponential disc this wide in sin b
_GAIN_SCATTER = 0.1
_CONTEXT_NOISE = 0.25  # without it, the network would know each training sky by its context
_VALIDATION_CROPS = 16
_FINE = 3 + 2 * FINE_GUIDES + 1  # the CMB, the kept pixels, the ILC and the fine guides, and the last two's noise
_SIZES = (_FINE * SIDE**2, 2 * COARSE_GUIDES * (SIDE // 2) ** 2, CONTEXT)


class _Share(NamedTuple):
    skies: int
    """Relative to the other Nsides'. A sky at 512 takes as long to make as forty at 64."""
    crops: int
    """Of each sky."""
    examples: float


_SHARES = {
    32: _Share(250, 4, 0.03),
    64: _Share(1380, 8, 0.39),
    128: _Share(425, 20, 0.33),
    256: _Share(75, 64, 0.16),
    512: _Share(14, 192, 0.09),
}


def plan(survey: Survey, split: Split, *, random: bool) -> dict[int, tuple[int, int, float]]:
    """For each Nside: the skies, the crops of each, and their share of the examples."""
    count = getattr(survey.skies, split)
    if random:
        shares = {nside: share for nside, share in _SHARES.items() if nside <= survey.nside}
    else:
        shares = {survey.nside: _SHARES[min(survey.nside, max(_SHARES))]}
    total = sum(share.skies for share in shares.values())
    return {
        nside: (max(round(count * skies / total), 1), crops if split == "train" else _VALIDATION_CROPS, examples)
        for nside, (skies, crops, examples) in shares.items()
    }


class CropStores:
    """A split's crops, in a store for each Nside. As `Batches`, it gives one sky's crops with the noise that it had."""

    def __init__(self, survey: Survey, split: Split, data_dir: Path, *, random: bool) -> None:
        self.survey, self.split = survey, split
        self.stores: list[Store] = []
        planned = plan(survey, split, random=random)
        self.shares = np.array([share for _, _, share in planned.values()])
        # The largest skies come first, so that processes which share the work end together.
        for nside, (count, crops, _) in reversed(planned.items()):
            arrays = {"crops": ArraySpec((crops, sum(_SIZES)), (1, sum(_SIZES)))}
            store, sky = (self._random if random else self._own)(nside, count, arrays, data_dir)
            self.stores.insert(0, store)
            store.fill(partial(self._item, sky, nside, crops), label=f"Guides of {split} skies at Nside {nside}")
        self._skies = [(store, index) for store in self.stores for index in range(len(store))]

    def __getitem__(self, number: int) -> Batch:
        store, index = self._skies[-1 - number % len(self._skies)]
        return {"crops": store.read("crops", index)}

    def finish(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return _examples(*_unpacked(batch["crops"]))

    def ilc_mse_uk2(self) -> float:
        """Of the needlet ILC that the network starts from."""
        batches = [self.finish({"crops": torch.from_numpy(self[i]["crops"])}) for i in range(self.survey.skies.val)]
        errors = sum(float(((b["images"][:, 0] - b["cmb"]) * b["kept"]).square().sum()) for b in batches)
        return errors / sum(int(batch["kept"].sum()) for batch in batches)

    def _item(self, sky: Callable, nside: int, crops: int, index: int) -> Batch:
        survey, maps, noise, cmb = sky(index)
        rng = generator(self.survey.seed, f"{self.split}/crops/{nside}", index)
        return {"crops": _crops(survey, maps, noise, cmb, crops, rng)}

    def _own(self, nside: int, count: int, arrays: dict[str, ArraySpec], data_dir: Path) -> tuple[Store, Callable]:
        survey, skies = self.survey, open_skies(self.survey, self.split, data_dir)
        noise = open_noise(survey, data_dir)

        def sky(index: int) -> tuple[Survey, np.ndarray, np.ndarray, np.ndarray]:
            maps, cmb = map(survey.layout().unflatten, skies.read(index))
            return survey, maps, noise.draw(self.split, index), cmb

        return cache_beside(skies, survey, arrays, guides=arrays["crops"].shape), sky

    def _random(self, nside: int, count: int, arrays: dict[str, ArraySpec], data_dir: Path) -> tuple[Store, Callable]:
        def sky(index: int) -> tuple[Survey, np.ndarray, np.ndarray, np.ndarray]:
            survey = random_survey(self.survey, self.split, index, nside)
            maps, cmb = simulator.Simulator(survey).simulate(self.split, 0)
            return survey, maps, open_noise(survey, data_dir).draw(self.split, 0), cmb

        recipe = {"version": VERSION, "simulator": simulator.VERSION, "priors": digest(priors.describe())}
        recipe |= {"sky": self.survey.sky.plain(), "seed": self.survey.seed}
        path = Path(data_dir, f"any_instrument-{digest(recipe)}", f"{self.split}-nside{nside}-{count}")
        return Store(path, recipe=recipe | {"split": self.split, "nside": nside}, length=count, arrays=arrays), sky


class GuidedCrops:
    """Batch number `draw` of an endless stream, each of whose crops is turned, and gets noise of its own."""

    def __init__(self, stores: CropStores, *, batch: int) -> None:
        self.stores, self.shares = stores.stores, stores.shares / stores.shares.sum()
        self.seed, self.batch = stores.survey.seed, batch

    def contexts(self) -> np.ndarray:
        """(sky, number) of all the training skies."""
        return np.array(
            [store.read("crops", i, 0)[-CONTEXT:].copy() for store in self.stores for i in range(len(store))]
        )

    def __getitem__(self, draw: int) -> Batch:
        rng = generator(self.seed, "train/crops", draw)
        crops = np.empty((self.batch, sum(_SIZES)), np.float32)
        for crop, which in zip(crops, rng.choice(len(self.stores), self.batch, p=self.shares), strict=True):
            store = self.stores[which]
            store.read_chunk("crops", rng.integers(len(store)), (rng.integers(store.arrays["crops"].shape[0]), 0), crop)
        return {"crops": crops, "noise_seed": np.array(rng.integers(2**63))}

    def finish(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        fine, coarse, context = _unpacked(batch["crops"])
        seed = int(batch["noise_seed"])
        turns = draw_turns(len(fine), seed)
        fine_noise, coarse_noise = fine[:, -1 - FINE_GUIDES :], coarse[:, COARSE_GUIDES:]
        fine_noise[:], coarse_noise[:] = rephased(fine_noise, turns), rephased(coarse_noise, turns, pixel=2)
        examples = _examples(fine, coarse, context)
        rng = np.random.default_rng(seed)
        draws = torch.from_numpy(rng.standard_normal((len(fine), 1 + CONTEXT), np.float32)).to(fine.device)
        examples["context"][:, 1, :-1] += _CONTEXT_NOISE * draws[:, 2:]
        polarized = context[:, -1] > 0  # Q and U may have either sign, which T's foregrounds can't
        gains = torch.exp(_GAIN_SCATTER * draws[:, 0]) * torch.where(polarized, draws[:, 1].sign(), 1)
        examples["images"] = examples["images"] * gains[:, None, None, None, None]
        examples["cmb"] = examples["cmb"] * gains[:, None, None, None]
        # Faces meet in every orientation, so the network has to work in all of them.
        first = int(rng.integers(8))
        for name in ("images", "cmb", "kept"):
            parts = enumerate(examples[name].chunk(8), first)
            examples[name] = torch.cat([(x.mT if k // 4 % 2 else x).rot90(k, (-2, -1)) for k, x in parts])
        return examples


def _unpacked(crops: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    fine, coarse, context = crops.split(list(_SIZES), dim=1)
    return fine.unflatten(1, (-1, SIDE, SIDE)), coarse.unflatten(1, (-1, SIDE // 2, SIDE // 2)), context


def _examples(fine: Tensor, coarse: Tensor, context: Tensor) -> dict[str, Tensor]:
    """The images are the ILC and the guides, with each coarse cell repeated in its four pixels."""
    coarse = coarse.unflatten(1, (2, -1)).sum(1).repeat_interleave(2, -1).repeat_interleave(2, -2)
    images = torch.cat([fine[:, 2:].unflatten(1, (2, -1)).sum(1), coarse], dim=1)
    return {
        "images": images[:, :, None],
        "cmb": fine[:, :1],
        "kept": fine[:, 1:2] > 0,
        "context": torch.stack([context, context], dim=1),
    }


def _crops(
    survey: Survey, maps: np.ndarray, noise: np.ndarray, cmb: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """(crop, value) of one sky. Q and U give crops by turns, since the network sees them one at a time."""
    whole, noise_alone = (
        Observations.of(x, survey.observed, survey.kept()).band_limited() for x in (maps + noise, noise)
    )
    guides, guided, facts = Guides.fit(calibrated(whole, calibration_of(whole), harmonic=True))
    nside, noisy = guides.nside, guides(noise_alone)
    signal = Guided(*map(np.subtract, guided, noisy, strict=True))
    kept = regrade(whole.kept.astype(np.float32), nside) > 0.5
    level = zero_levels(signal.ilc - cmb, whole.kept)[:, None]
    cmb, *ilcs = (resample(x, nside, pixel_window=False) for x in (cmb + level, signal.ilc, noisy.ilc))
    fine = np.stack(
        [cmb, np.broadcast_to(kept, cmb.shape), ilcs[0], *signal.fine, ilcs[1], *noisy.fine], dtype=np.float32
    )
    coarse = np.concatenate([signal.coarse, noisy.coarse])

    cells = faces(nside)[:, ::2, ::2]
    plane = kept[cells] * np.exp(-np.abs(pixel_sin_latitude(nside)[cells].astype(float)) / _PLANE_WIDTH)
    chances = ((1 - _PLANE_SHARE) * kept[cells] / kept[cells].sum() + _PLANE_SHARE * plane / plane.sum()).ravel()
    centres = np.unravel_index(np.sort(rng.choice(chances.size, count, p=chances / chances.sum())), cells.shape)
    crops, half = np.empty((count, sum(_SIZES)), np.float32), SIDE // 2
    for face in np.unique(centres[0]):
        pixels, parents = padded_face(nside, face, half), padded_face(nside // 2, face, half // 2)
        for number in np.flatnonzero(centres[0] == face):
            row, column, stokes = centres[1][number], centres[2][number], number % len(cmb)
            own = fine[:, stokes, pixels[2 * row : 2 * row + SIDE, 2 * column : 2 * column + SIDE]]
            halved = coarse[:, stokes, parents[row : row + half, column : column + half]]
            np.concatenate([own.ravel(), halved.ravel(), facts.context], out=crops[number])
    return crops
