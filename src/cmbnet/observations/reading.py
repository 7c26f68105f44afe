"""An instrument's observed band maps, from FITS files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Band, Instrument
from cmbnet.observations.maps import Observations
from cmbnet.resources import require_memory
from cmbnet.sphere.fits import MapFile, open_map, stated_ghz
from cmbnet.sphere.fits_table import MapTable, open_table
from cmbnet.sphere.masks import usable_pixels
from cmbnet.units import pixel_arcmin

_FREQUENCY_TOLERANCE = 0.12
"""Headers may give a band's effective frequency, such as 28.4 GHz for Planck's 30."""


@dataclass(frozen=True)
class BandFiles:
    """One checked file for each band of `instrument`."""

    instrument: Instrument
    files: tuple[MapFile, ...]

    @property
    def nside(self) -> int:
        return self.files[0].nside

    def read(self, *, pixel_window: bool = True) -> Observations:
        """Read one file at a time, so that only one is ever held at its full resolution."""
        shape = (len(self.files), len(self.files[0].columns), 12 * self.nside**2)
        require_memory(4 * np.prod(shape, dtype=float), f"holding the maps at Nside {self.nside}", fix="lower nside=")
        maps, windows = np.empty(shape, np.float32), {}
        depths = self.instrument.depths_uk_arcmin(spin=2 * (shape[1] - 1))
        for index, file in enumerate(tqdm(self.files, desc="reading maps", leave=False)):
            band = file.read(pixel_window=pixel_window, noise_uk=depths[index] / pixel_arcmin(file.table.nside))
            maps[index] = band.values
            np.copyto(maps[index], np.nan, where=~band.valid)
            windows[band.pixel_window] = file.table.path
        if len(windows) > 1:
            raise CmbnetError(
                f"{windows[True]} has a pixel window and {windows[False]} has none: make PIXWIN and pixel_window= agree"
            )
        return Observations.of(maps, self.instrument, usable_pixels(maps), pixel_window=next(iter(windows)))


def read_observations(
    paths: Sequence[str | Path],
    instrument: Instrument,
    *,
    nside: int | None = None,
    stokes: str = "T",
    unit: str | Sequence[str | None] | None = None,
    pixel_window: bool = True,
) -> Observations:
    """One map for each of the bands of `instrument.select()`, in their order, at `nside` or the coarsest map's.

    `unit`, one for all or one for each file, replaces the headers'.
    """
    return open_observations(paths, instrument, nside=nside, stokes=stokes, unit=unit).read(pixel_window=pixel_window)


def open_observations(
    paths: Sequence[str | Path],
    instrument: Instrument,
    *,
    nside: int | None = None,
    stokes: str = "T",
    unit: str | Sequence[str | None] | None = None,
    option: str = "maps",
) -> BandFiles:
    """The instant half of `read_observations`. `option` is what errors call the list of files."""
    instrument = instrument.select()
    order = f"give one for each of {instrument.name}'s bands {', '.join(instrument.names)}, in that order"
    if len(paths) != len(instrument.bands):
        raise CmbnetError(f"{option} has {len(paths)} files ({', '.join(Path(p).name for p in paths)}): {order}")
    units = [unit] * len(paths) if unit is None or isinstance(unit, str) else list(unit)
    if len(units) != len(paths):
        raise CmbnetError(f"unit has {len(units)} entries for {len(paths)} maps: give one for all, or one for each")
    instrument.depths_uk_arcmin(spin=0 if stokes == "T" else 2)
    tables = [open_table(path) for path in paths]
    if problem := _misplaced(tables, instrument):
        raise CmbnetError(f"{problem}: {order}")
    nside = nside or min(table.nside for table in tables)
    files = (
        open_map(table, stokes=stokes, unit=each, nside=nside, ghz=band.ghz, mjy_sr_per_k=band.intensity_per_k())
        for table, band, each in zip(tables, instrument.bands, units, strict=True)
    )
    return BandFiles(instrument, tuple(files))


def _misplaced(tables: list[MapTable], instrument: Instrument) -> str | None:
    """What contradicts the files' being in the bands' order, if anything does."""
    for index, (table, band) in enumerate(zip(tables, instrument.bands, strict=True)):
        if any(table.path.samefile(earlier.path) for earlier in tables[:index]):
            return f"{table.path} is given twice"
        if stated := _other_band(table, band, instrument):
            return f"{table.path} is {stated} by its header, but stands in the place of band {band.name}"
    # Names are weaker evidence than headers, so they count only if they name every band, each once.
    named = [_band_in_name(table.path, instrument.names) for table in tables]
    if set(named) == set(instrument.names):
        for table, name, band in zip(tables, named, instrument.bands, strict=True):
            if name != band.name and not table.text("FREQ"):
                return f"{table.path} is band {name} by its name, but stands in the place of band {band.name}"
    return None


def _other_band(table: MapTable, band: Band, instrument: Instrument) -> str | None:
    label = re.sub(r"[-_ ]?band$", "", table.text("FREQ", "BAND").lower())
    if label in (name.lower() for name in instrument.names):
        return None if label == band.name.lower() else f"band {table.text('FREQ', 'BAND')}"
    if (ghz := stated_ghz(table)) is None:
        return None
    nearest = min(abs(other.ghz - ghz) for other in instrument.bands)
    fits = abs(band.ghz - ghz) <= min(nearest, _FREQUENCY_TOLERANCE * band.ghz)
    return None if fits else f"at {ghz:g} GHz"


def _band_in_name(path: Path, names: tuple[str, ...]) -> str | None:
    words = {word.lstrip("0") for word in re.findall(r"\d+|[a-z]+", path.name.lower())}
    found = [name for name in names if name.lower().lstrip("0") in words]
    return found[0] if len(found) == 1 else None
