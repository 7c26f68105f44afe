"""Stores of simulated skies, named by what determines their content."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np

from cmbnet.instrument.bands import Instrument
from cmbnet.resources import require_disk
from cmbnet.settings import digest
from cmbnet.simulation.simulator import VERSION, Simulator
from cmbnet.simulation.survey import Split, Survey
from cmbnet.sky import galaxy
from cmbnet.store import ArraySpec, Store

__all__ = ["Simulator", "Skies", "open_skies", "require_room", "store_bytes"]


@dataclass(frozen=True)
class Skies:
    """One split's noise-free skies, flattened by the survey's layout and unmasked."""

    store: Store
    bands: tuple[int, ...]
    """Where the survey's bands are among the stored ones."""

    def __len__(self) -> int:
        return len(self.store)

    @property
    def path(self) -> Path:
        return self.store.path

    def read(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The bands (band, stokes, row, column) and the target (stokes, row, column)."""
        return self.store.read("sky", index, list(self.bands)), self.store.read("target", index)


def open_skies(survey: Survey, split: Split, data_dir: Path, *, part: tuple[int, int] = (0, 1)) -> Skies:
    """Simulate the skies that are missing, or share i of n of them, and open the split."""
    instrument = _stored_instrument(survey)
    store = _store(survey, split, data_dir)
    if store.missing():
        simulator, layout = Simulator(survey, instrument=instrument), survey.layout()

        def make(index: int) -> dict[str, np.ndarray]:
            sky, target = simulator.simulate(split, index)
            return {"sky": layout.flatten(sky), "target": layout.flatten(target)}

        store = _store(survey, split, data_dir, recheck=True)
        store.fill(make, part=part, label=f"Simulating {split} skies")
    return Skies(store, tuple(map(instrument.names.index, survey.observed.names)))


def store_bytes(survey: Survey, data_dir: Path | None = None) -> int:
    """The disk space that all three splits take, or with `data_dir`, that their missing skies will."""
    if data_dir is None:
        count = sum(survey.skies.plain().values())
    else:
        count = sum(len(_store(survey, split, data_dir).missing()) for split in get_args(Split))
    return count * sum(spec.item_bytes() for spec in _arrays(survey).values())


def require_room(survey: Survey, data_dir: Path) -> None:
    """Refuse, before the first split is begun, a survey whose three splits can't be simulated here."""
    if n_bytes := store_bytes(survey, data_dir):
        require_disk(n_bytes, data_dir, f"storing the skies at Nside {survey.nside}")
        Simulator(survey, instrument=_stored_instrument(survey))


def _stored_instrument(survey: Survey) -> Instrument:
    """The default bands are always stored, so that every subset of them shares one store."""
    return survey.instrument.select(survey.instrument.select().names + survey.observed.names)


def _arrays(survey: Survey) -> dict[str, ArraySpec]:
    image = (len(survey.stokes), *survey.image_shape())
    bands = len(_stored_instrument(survey).bands)
    return {"sky": ArraySpec((bands, *image), (1, *image)), "target": ArraySpec(image, image)}


def _recipe(survey: Survey, data_dir: Path, recheck: bool) -> dict[str, Any]:
    instrument, footprint = _stored_instrument(survey), survey.region.footprint
    bands = [
        {
            "ghz": band.ghz,
            "bandpass": band.bandpass and digest(band.bandpass),
            "beam": instrument.smoothed_fwhm_arcmin or (digest(band.beam) if band.beam else band.fwhm_arcmin),
        }
        for band in instrument.bands
    ]
    return {
        "simulator": VERSION,
        "seed": survey.seed,
        "nside": survey.nside,
        "stokes": survey.stokes,
        "bands": bands,
        "target_fwhm_arcmin": instrument.target_fwhm_arcmin,
        "region": survey.region.face if footprint is None else digest(np.packbits(footprint.unpack()).tobytes().hex()),
        "galaxy": galaxy.recipe(survey.sky, survey.randomization, survey.nside, data_dir, recheck=recheck),
    }


def _store(survey: Survey, split: Split, data_dir: Path, *, recheck: bool = False) -> Store:
    recipe = _recipe(survey, Path(data_dir), recheck)
    instrument = re.sub(r"[^a-z0-9]+", "_", survey.instrument.name.lower())[:40]
    patch = "" if recipe["region"] is None else "-patch"
    folder = f"{instrument}-{survey.sky.kind}-{survey.stokes}-nside{survey.nside}{patch}-{digest(recipe)}"
    length = getattr(survey.skies, split)
    path = Path(data_dir, folder, f"{split}-{length}")
    return Store(path, recipe={**recipe, "split": split}, length=length, arrays=_arrays(survey))
