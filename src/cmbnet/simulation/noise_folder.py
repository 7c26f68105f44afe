"""Noise from a folder of realisations, such as Planck's FFP10, converted once into a store for each band."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Band
from cmbnet.instrument.matching import other_band
from cmbnet.resources import require_disk
from cmbnet.rng import generator
from cmbnet.settings import digest
from cmbnet.simulation.noise_listing import Listing
from cmbnet.simulation.survey import Survey
from cmbnet.sphere.fits import MapFile, open_map, open_table
from cmbnet.sphere.inpaint import inpaint
from cmbnet.store import ArraySpec, Store
from cmbnet.units import pixel_arcmin


def realisations_of(split: str, count: int) -> list[int]:
    """Of every ten files in order of name, the first is for test, the second for validation and the rest for training.

    Files added after the last one therefore move none to another split.
    """
    return [index for index in range(count) if {0: "test", 1: "val"}.get(index % 10, "train") == split]


class StoredNoise:
    """Realisations are used as they are, and the bands of one draw come from files of the same rank."""

    pixel_sigma = None

    def __init__(self, survey: Survey, data_dir: Path) -> None:
        self._seed, self._level = survey.seed, np.float32(survey.noise.level)
        conversions = [_Conversion(survey, band, data_dir) for band in survey.observed.bands]
        self._stores = [conversion.store for conversion in conversions]
        needed = sum(len(conversion.files) * conversion.store.item_bytes() for conversion in conversions)
        require_disk(needed, data_dir, "converting the noise realisations")
        _refuse_copies([pair for conversion in conversions for pair in conversion.run()], survey.noise.folder)

    def draw(self, split: str, index: int, draw: int = 0) -> np.ndarray:
        maps = [store.read("noise", self._realisation(split, index, draw, len(store))) for store in self._stores]
        return np.stack(maps) * self._level

    def _realisation(self, split: str, index: int, draw: int, count: int) -> int:
        """Held-out skies take their realisations in turn, so that none repeats before it has to."""
        pool = realisations_of(split, count)
        if split == "train":
            return pool[int(generator(self._seed, "train/noise", index, draw).integers(2**31)) % len(pool)]
        # Half missions need a second draw that differs from the first. The other held-out split lends it.
        if len(pool) == 1 and draw % 2:
            return realisations_of("val" if split == "test" else "test", count)[0]
        return pool[(index + draw) % len(pool)]


class _Conversion:
    """One band's store, and the checked files that it still lacks."""

    def __init__(self, survey: Survey, band: Band, data_dir: Path) -> None:
        noise, folder = survey.noise, Path(survey.noise.folder or "")
        self._band, self._nominal = band, band.depth_uk_arcmin / pixel_arcmin(survey.nside)
        self._listing = listing = Listing.of(folder, noise.pattern, band.name, data_dir)
        converts = band.mjy_sr_per_k or band.bandpass
        recipe = {
            "folder": str(folder), "files": listing.files, "stokes": survey.stokes, "unit": noise.unit,
            "nside": survey.nside, "ghz": band.ghz, "mjy_sr_per_k": band.intensity_per_k() if converts else None,
        }  # fmt: skip
        shape = (len(survey.stokes), 12 * survey.nside**2)
        path = data_dir / f"noise-n{survey.nside}-{digest(recipe)}.zarr"
        if band.bandpass and not path.exists() and (earlier := _same_but_for_rounding(recipe, data_dir)):
            path, recipe = earlier.path, earlier.recipe
        self.store = Store(path, recipe=recipe, length=len(listing.files), arrays={"noise": ArraySpec(shape, shape)})
        names = list(listing.files)
        self.files: dict[int, MapFile] = {}
        for index in self.store.missing():
            table = open_table(folder / names[index])
            if other := other_band(table, band, survey.instrument):
                raise CmbnetError(f"{table.path} is {other}, but is named as band {band.name}: move it away")
            self.files[index] = open_map(
                table, stokes=survey.stokes, unit=noise.unit, nside=survey.nside, band=band, unit_option="noise.unit"
            )

    def run(self) -> list[tuple[str, list[float]]]:
        """Convert what is missing, and give each file's name and sketch."""
        listing, store = self._listing, self.store
        if self.files:
            store.fill(self._convert, label=f"noise of band {self._band.name}")
        if (sketches := listing.sketches.get(store.path.name)) is None:
            sketches = [_sketch(store.read("noise", index)) for index in range(len(store))]
            listing.remember(store.path.name, sketches)
        return list(zip(listing.files, sketches, strict=True))

    def _convert(self, index: int) -> dict[str, np.ndarray]:
        file = self.files[index]
        noise = file.read(check=False)
        rms = float(noise.values[:, noise.valid].std(dtype=np.float64)) if noise.valid.any() else 0
        if noise.valid.any() and not np.ptp(noise.values[:, noise.valid], axis=1).all():
            raise CmbnetError(f"{file.table.path} is constant, so it holds no noise: move it away")
        if not 1 / 100 < rms / self._nominal < 100:
            raise CmbnetError(
                f"{file.table.path}, in {file.unit}, has an rms of {rms:.2g} µK where band {self._band.name} has about "
                f"{self._nominal:.2g}: give its true unit with noise.unit="
            )
        return {"noise": inpaint(noise.values, noise.valid)}


def _same_but_for_rounding(recipe: dict[str, Any], data_dir: Path) -> Store | None:
    """A bandpass's integral is part of a store's name, and its last digits depend on the code and the machine."""
    for path in sorted(data_dir.glob(f"noise-n{recipe['nside']}-*.zarr")):
        try:
            found = (store := Store.open(path)).recipe
        except CmbnetError:  # another conversion's, damaged or only just begun
            continue
        ours, theirs = recipe["mjy_sr_per_k"], found["mjy_sr_per_k"]
        if ours and theirs and math.isclose(ours, theirs, rel_tol=1e-6) and found | {"mjy_sr_per_k": ours} == recipe:
            return store
    return None


def _sketch(noise: np.ndarray) -> list[float]:
    """A unit vector that is the same for copies of a map, in any unit, and nearly orthogonal for independent maps."""
    sums = noise.reshape(-1, 64).sum(axis=0, dtype=np.float64)
    sums -= sums.mean()
    return [round(float(value), 6) for value in sums / (np.linalg.norm(sums) or 1)]


def _refuse_copies(sketched: list[tuple[str, list[float]]], folder: str | None) -> None:
    names, sketches = zip(*sketched, strict=True)
    vectors = np.array(sketches)
    for index, vector in enumerate(vectors):
        if (same := np.flatnonzero(np.abs(vectors[:index] @ vector) > 0.9999)).size:
            raise CmbnetError(
                f"{names[same[0]]} and {names[index]} in {folder} hold the same noise, but realisations and bands "
                "must be independent: move one away, or change noise.pattern"
            )
