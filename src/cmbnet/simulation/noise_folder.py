"""Noise from a folder of realisations, such as Planck's FFP10, converted once into a store for each band."""

import json
from pathlib import Path

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Band
from cmbnet.io.atomic import write_json
from cmbnet.resources import require_disk
from cmbnet.rng import generator
from cmbnet.settings import digest
from cmbnet.simulation.survey import Survey
from cmbnet.sphere.fits import MapFile, open_map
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
        for conversion in conversions:
            conversion.run()

    def draw(self, split: str, index: int, draw: int = 0) -> np.ndarray:
        # Held-out skies take their realisations in turn, so that none repeats before it has to.
        turn = index + draw
        if split == "train":
            turn = int(generator(self._seed, "train/noise", index, draw).integers(2**31))
        pools = (realisations_of(split, len(store)) for store in self._stores)
        maps = [store.read("noise", pool[turn % len(pool)]) for store, pool in zip(self._stores, pools, strict=True)]
        return np.stack(maps) * self._level


class _Conversion:
    """One band's store, and the checked files that it still lacks."""

    def __init__(self, survey: Survey, band: Band, data_dir: Path) -> None:
        noise, folder = survey.noise, Path(survey.noise.folder or "")
        self._band, self._nominal = band, band.depth_uk_arcmin / pixel_arcmin(survey.nside)
        pattern = noise.pattern.replace("{band}", band.name)
        # The listing is kept, so that the store can be found once the folder is gone.
        self._remembered = data_dir / f"noise-files-{digest([str(folder), pattern])}.json"
        self._listing = _list_files(folder, pattern, self._remembered)
        options = {
            "stokes": survey.stokes, "unit": noise.unit, "nside": survey.nside,
            "ghz": band.ghz, "mjy_sr_per_k": band.intensity_per_k(),
        }  # fmt: skip
        recipe = {"folder": str(folder), "files": self._listing, **options}
        shape = (len(survey.stokes), 12 * survey.nside**2)
        path = data_dir / f"noise-n{survey.nside}-{digest(recipe)}.zarr"
        self.store = Store(path, recipe=recipe, length=len(self._listing), arrays={"noise": ArraySpec(shape, shape)})
        names = list(self._listing)
        self.files: dict[int, MapFile] = {
            index: open_map(folder / names[index], unit_option="noise.unit", **options)  # type: ignore[arg-type]
            for index in self.store.missing()
        }

    def run(self) -> None:
        if self.files:
            self.store.fill(self._convert, label=f"noise of band {self._band.name}")
        if not self._remembered.exists() or _recall(self._remembered) != self._listing:
            write_json(self._remembered, self._listing)

    def _convert(self, index: int) -> dict[str, np.ndarray]:
        file = self.files[index]
        noise = file.read(check=False)
        rms = float(noise.values[:, noise.valid].std(dtype=np.float64)) if noise.valid.any() else 0
        if not 1 / 100 < rms / self._nominal < 100:
            raise CmbnetError(
                f"{file.table.path}, in {file.unit}, has an rms of {rms:.2g} µK where band {self._band.name} has about "
                f"{self._nominal:.2g}: give its true unit with noise.unit="
            )
        return {"noise": inpaint(noise.values, noise.valid)}


def _recall(remembered: Path) -> dict[str, int]:
    return dict(json.loads(remembered.read_bytes()))


def _list_files(folder: Path, pattern: str, remembered: Path) -> dict[str, int]:
    """Each file's size by its name. Files that were deleted after their conversion still count."""
    if Path(pattern).is_absolute():
        raise CmbnetError(f"noise.pattern={pattern} must be relative to noise.folder")
    known = _recall(remembered) if remembered.exists() else {}
    found = {str(path.relative_to(folder)): path.stat().st_size for path in folder.glob(pattern) if path.is_file()}
    listing = dict(sorted(found.items())) if not found.items() <= known.items() else known
    if not listing and not folder.is_dir():
        raise CmbnetError(f"{folder}: no such folder, and no converted copy in {remembered.parent}: check noise.folder")
    if len(listing) < 3:
        raise CmbnetError(
            f"{folder} has {len(listing)} files named {pattern}, and training, validation and testing each need "
            "their own: add files or change noise.pattern"
        )
    return listing
