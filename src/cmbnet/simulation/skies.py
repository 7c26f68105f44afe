"""Stores of simulated skies, or of a user's own, named by what determines their content."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from cmbnet.instrument.bandpass import passband
from cmbnet.instrument.bands import Band, BeamSeries, Instrument
from cmbnet.resources import require_disk
from cmbnet.settings import digest
from cmbnet.simulation.folder import conversion
from cmbnet.simulation.simulator import VERSION, Simulator
from cmbnet.simulation.survey import Split, Survey
from cmbnet.sky import galaxy
from cmbnet.sky.added import require_code
from cmbnet.store import ArraySpec, Store

__all__ = ["Simulator", "Skies", "open_skies", "prepare_skies", "require_room", "store_bytes"]

SPLITS: tuple[Split, ...] = get_args(Split)


@dataclass(frozen=True)
class Skies:
    """One split's skies, flattened by the survey's layout and unmasked. Only a user's own may hold noise."""

    survey: Survey
    split: Split
    store: Store

    def __len__(self) -> int:
        return int(getattr(self.survey.skies, self.split))

    @property
    def path(self) -> Path:
        return self.store.path

    def read(self, index: int, *, out: tuple[Any, Any] = (None, None)) -> tuple[np.ndarray, np.ndarray]:
        """The bands (band, stokes, row, column) and the target (stokes, row, column), in `out` if that is given."""
        return self.store.read("sky", index, self._bands, out=out[0]), self.store.read("target", index, out=out[1])

    def cmb(self, index: int) -> np.ndarray:
        """(band, stokes, pixel): the CMB alone in each band of a test sky, as whole maps."""
        if self.survey.sky.kind == "folder":
            return self.survey.layout().unflatten(self.store.read("cmb", index))
        return Simulator(self.survey).cmb(self.split, index)[0]

    @cached_property
    def _bands(self) -> list[int]:
        """Where the survey's bands are among the stored ones."""
        return list(map(_stored_instrument(self.survey).names.index, self.survey.observed.names))


def prepare_skies(survey: Survey, data_dir: Path, *, part: tuple[int, int] = (0, 1)) -> list[Skies]:
    """`open_skies` for the training, validation and test splits, unless they can't all fit."""
    require_room(survey, data_dir)
    build = cache(partial(_simulator, survey))  # a template Galaxy takes as long to set up as a dozen skies
    return [_filled(survey, split, data_dir, part, build) for split in SPLITS]


def open_skies(survey: Survey, split: Split, data_dir: Path, *, part: tuple[int, int] = (0, 1)) -> Skies:
    """Simulate or convert the skies that are missing, or share i of n of them, and open the split."""
    require_room(survey, data_dir, splits=[split])
    return _filled(survey, split, data_dir, part, partial(_simulator, survey))


def _filled(
    survey: Survey, split: Split, data_dir: Path, part: tuple[int, int], build: Callable[[], Simulator]
) -> Skies:
    store = _store(survey, split, data_dir)
    if store.count_missing():
        simulator, layout = build(), survey.layout()
        from_folder = survey.sky.kind == "folder"

        def make(index: int) -> dict[str, np.ndarray]:
            if from_folder:
                maps = conversion.convert(survey, split, index, simulator)
            else:
                maps = dict(zip(("sky", "target"), simulator.simulate(split, index), strict=True))
            return {name: layout.flatten(maps[name]) for name in store.arrays}

        store = _store(survey, split, data_dir, recheck=True)
        store.fill(make, part=part, label=f"{'Converting' if from_folder else 'Simulating'} {split} skies")
    return Skies(survey, split, store)


def store_bytes(survey: Survey, data_dir: Path | None = None) -> int:
    """The disk space that all three splits take, or with `data_dir`, that their missing skies will."""
    return sum(count * spec.item_bytes() for count, spec in _to_store(survey, data_dir, SPLITS))


def require_room(survey: Survey, data_dir: Path, *, splits: Sequence[Split] = SPLITS) -> None:
    """Refuse, by arithmetic and before the first split is begun, a survey whose splits can't be made here."""
    missing = _to_store(survey, data_dir, splits)
    if n_bytes := sum(count * spec.item_bytes() for count, spec in missing):
        job = f"storing {sum(getattr(survey.skies, split) for split in splits):,} skies at Nside {survey.nside}"
        require_disk(n_bytes, Path(data_dir), job, files=sum(count * spec.item_files() for count, spec in missing))
        require_code(survey.sky)
        _simulator(survey)


def _simulator(survey: Survey) -> Simulator:
    return Simulator(survey, instrument=_stored_instrument(survey))


def _to_store(survey: Survey, data_dir: Path | None, splits: Sequence[Split]) -> list[tuple[int, ArraySpec]]:
    """Each array of each split, with the number of its skies, or of those that `data_dir` lacks."""
    counts = {
        split: getattr(survey.skies, split) if data_dir is None else _store(survey, split, data_dir).count_missing()
        for split in splits
    }
    return [(count, spec) for split, count in counts.items() for spec in _arrays(survey, split).values()]


def _stored_instrument(survey: Survey) -> Instrument:
    """The default bands are always simulated, so that every subset of them shares one store. A folder may lack them."""
    if survey.sky.kind == "folder":
        return survey.observed
    return survey.instrument.select(survey.instrument.select().names + survey.observed.names)


def _arrays(survey: Survey, split: Split) -> dict[str, ArraySpec]:
    image = (len(survey.stokes), *survey.image_shape())
    bands = ArraySpec((len(_stored_instrument(survey).bands), *image), (1, *image))
    # Evaluation needs the CMB in each band. A simulated one is drawn again; a user's files may be gone by then.
    own_cmb = {"cmb": bands} if survey.sky.kind == "folder" and split == "test" else {}
    return {"sky": bands, "target": ArraySpec(image, image), **own_cmb}


def _recipe(survey: Survey, data_dir: Path, recheck: bool) -> dict[str, Any]:
    instrument, footprint = _stored_instrument(survey), survey.region.footprint
    bands = [
        {
            "ghz": band.ghz,
            "bandpass": band.bandpass and digest(band.bandpass),
            "co": band.co_uk_per_k_km_s and digest(band.co_uk_per_k_km_s),
            "beam": instrument.smoothed_fwhm_arcmin or _beam(band, survey.spin),
        }
        for band in instrument.bands
    ]
    passbands = [passband(band) for band in instrument.bands]
    recipe = {
        "simulator": VERSION,
        "seed": survey.seed,
        "nside": survey.nside,
        "stokes": survey.stokes,
        "bands": bands,
        "target_fwhm_arcmin": instrument.target_fwhm_arcmin,
        "region": survey.region.face if footprint is None else digest(np.packbits(footprint.unpack()).tobytes().hex()),
        "galaxy": galaxy.recipe(survey.sky, survey.randomization, survey.nside, passbands, data_dir, recheck=recheck),
    }
    if survey.sky.has_errors:
        recipe["errors"] = [[band.name, _beam(band, survey.spin)] for band in instrument.bands]
    if survey.sky.kind == "folder":
        recipe["folder"] = conversion.options(survey) | {"mjy_sr_per_k": [b.mjy_sr_per_k for b in instrument.bands]}
        recipe["seed"] = survey.seed if survey.sky.components else None
    return recipe


def _beam(band: Band, spin: int) -> str | float:
    table = (spin and band.pol_beam) or band.beam
    return digest(table.plain() if isinstance(table, BeamSeries) else table) if table else band.fwhm_arcmin


def _store(survey: Survey, split: Split, data_dir: Path, *, recheck: bool = False) -> Store:
    recipe = _recipe(survey, Path(data_dir), recheck)
    instrument = re.sub(r"[^a-z0-9]+", "_", survey.instrument.name.lower())[:40]
    patch = "" if recipe["region"] is None else "-patch"
    name = f"{instrument}-{survey.sky.kind}-{survey.stokes}-nside{survey.nside}{patch}-{digest(recipe)}"
    folder, length, recipe = Path(data_dir, name), getattr(survey.skies, split), {**recipe, "split": split}
    suffix = ""
    if survey.sky.kind == "folder":
        recipe["skies"] = conversion.recipe(survey, split)
        length, suffix = len(recipe["skies"]), f"-{digest(recipe['skies'])}"
    elif any(component.draw is None for component in survey.sky.components):
        # Nothing can be simulated without the component's code, but a longer store begins with the same skies.
        stored = (path.name.removeprefix(f"{split}-") for path in folder.glob(f"{split}-*"))
        length = min((int(count) for count in stored if count.isdigit() and int(count) >= length), default=length)
    return Store(folder / f"{split}-{length}{suffix}", recipe=recipe, length=length, arrays=_arrays(survey, split))
