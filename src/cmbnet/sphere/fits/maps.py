"""Reading a sky map: its header is checked at once, and its values are converted when they are needed."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.resources import require_memory
from cmbnet.sphere.arrays import with_data
from cmbnet.sphere.fits.cards import frame_code, stated_fwhm_arcmin, stated_ghz, stated_u_sign, stated_unit
from cmbnet.sphere.fits.columns import stokes_columns
from cmbnet.sphere.fits.plausibility import check_amplitude, check_ordering
from cmbnet.sphere.fits.table import MapTable, open_table
from cmbnet.sphere.fits.units import KNOWN_UNITS, Channel, uk_cmb_per
from cmbnet.sphere.resample import resample, resample_mask
from cmbnet.sphere.transforms import nside_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class SkyMap:
    """A map in µK_CMB, RING order, Galactic coordinates and the COSMO convention."""

    values: np.ndarray
    """(stokes, pixel) in float32, and zero where not valid."""
    valid: np.ndarray
    fwhm_arcmin: float | None = None
    """The Gaussian beam, if the file states one."""
    pixel_window: bool = True
    """Whether the values carry the pixel window of their Nside."""

    @property
    def nside(self) -> int:
        return nside_of(self.values)


@dataclass(frozen=True)
class MapFile:
    """A file whose header has passed every check, so that several can be checked before any is read."""

    table: MapTable
    columns: tuple[int, ...]
    unit: str
    factors: tuple[float, ...]
    """For each column, to µK_CMB in the COSMO convention."""
    nside: int
    """The resolution that it is read at."""
    ghz: float | None
    fwhm_arcmin: float | None
    """The Gaussian beam, if the header states one."""
    unit_option: str

    def read(
        self, *, pixel_window: bool = True, check: bool = True, keep_zeros: bool = False, noise_uk: float | None = None
    ) -> SkyMap:
        """See `read_map`. `noise_uk` is the rms that is expected in one of the file's pixels."""
        table = self.table
        values = table.read(self.columns)
        valid = ~np.isnan(values).any(axis=0) if keep_zeros else with_data(values)
        if not valid.any():
            raise CmbnetError(f"{table.path} has only UNSEEN or NaN pixels: give a map with data")
        np.copyto(values, 0, where=~valid)
        values *= np.array(self.factors, np.float32)[:, None]
        if check:
            fix = f"give its true unit with {self.unit_option}="
            check_amplitude(values, valid, str(table.path), unit=self.unit, fix=fix, ghz=self.ghz, noise_uk=noise_uk)
            check_ordering(values[0], valid, table)
        if isinstance(stated := table.header.get("PIXWIN"), bool):
            pixel_window = stated
        values = resample(values, self.nside, valid=valid, frame=table.frame, pixel_window=pixel_window)
        valid = resample_mask(valid, self.nside, frame=table.frame)
        np.copyto(values, 0, where=~valid)
        return SkyMap(values, valid, self.fwhm_arcmin, pixel_window)


def read_map(
    path: str | Path,
    *,
    stokes: str = "T",
    unit: str | None = None,
    frame: str | None = None,
    nside: int | None = None,
    band: Channel | None = None,
    ghz: float | None = None,
    mjy_sr_per_k: float | None = None,
    pixel_window: bool = True,
    check: bool = True,
    keep_zeros: bool = False,
) -> SkyMap:
    """Read "T" or "QU" from "FILE", "FILE:EXTENSION" or "FILE:COLUMN", at its own Nside or a coarser one.

    `unit` and `frame` replace the header's. RJ and MJy/sr are converted for an instrument's `band`, or else by the
    archive's `mjy_sr_per_k`, at `ghz`, or at the header's FREQ.
    `pixel_window` says whether the pixels are averages, as observed ones are, unless the header's PIXWIN does.
    `check` refuses values that a map of the sky can't have: turn it off for noise and residuals.
    Exact zeros around the data are gaps, unless `keep_zeros` says that they are values, as in a template.
    """
    file = open_map(
        path, stokes=stokes, unit=unit, frame=frame, nside=nside, band=band, ghz=ghz, mjy_sr_per_k=mjy_sr_per_k
    )
    return file.read(pixel_window=pixel_window, check=check, keep_zeros=keep_zeros)


def open_map(
    source: str | Path | MapTable,
    *,
    stokes: str = "T",
    unit: str | None = None,
    frame: str | None = None,
    nside: int | None = None,
    band: Channel | None = None,
    ghz: float | None = None,
    mjy_sr_per_k: float | None = None,
    unit_option: str = "unit",
) -> MapFile:
    """The first, instant half of `read_map`. `unit_option` is the option that errors tell the user to set."""
    table = source if isinstance(source, MapTable) else open_table(source, frame=frame)
    if frame:
        table = replace(table, frame=frame_code(frame))
    path, nside = table.path, nside or table.nside
    if table.nside < nside:
        raise CmbnetError(
            f"{path} has Nside {table.nside}, coarser than the {nside} that is needed: "
            f"give a finer map, or work at Nside {table.nside} (a model must be trained at it)"
        )
    columns = stokes_columns(table, stokes)
    units = _units(table, columns, unit, unit_option)
    ghz = ghz or (band.ghz if band else stated_ghz(table))
    where = f"{path} ({unit_option}=)"
    factors = [uk_cmb_per(each, where, band=band, ghz=ghz, mjy_sr_per_k=mjy_sr_per_k) for each in units]
    if "U" in stokes:
        factors[stokes.index("U")] *= stated_u_sign(table)
    copies = 2 if table.nside == nside and table.frame == "G" else 6
    require_memory(copies * 4 * len(columns) * 12 * table.nside**2, f"reading {path}", fix="give a coarser map")
    fwhm_arcmin = stated_fwhm_arcmin(table, expected=band.fwhm_arcmin if band else None)
    return MapFile(table, columns, units[0], tuple(factors), nside, ghz, fwhm_arcmin, unit_option)


def _units(table: MapTable, columns: tuple[int, ...], given: str | None, option: str) -> list[str]:
    """The unit of each column. One that states none shares the others'."""
    stated = [stated_unit(table, column) for column in columns]
    shared = next(filter(None, stated), "")
    if given and shared not in ("", given):
        logger.warning("%s: reading it as %s, though its header says %s", table.path, given, shared)
    if not given and not shared:
        raise CmbnetError(f"{table.path} has no unit in its header: give {option}= as one of {KNOWN_UNITS}")
    return [given or each or shared for each in stated]
