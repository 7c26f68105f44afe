"""Reading and writing sky maps. Units, order, frame and polarization convention are converted here and nowhere else."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.io.atomic import replacing
from cmbnet.resources import require_disk, require_memory
from cmbnet.sphere.fits_table import UNSEEN, MapTable, open_table
from cmbnet.sphere.fits_units import KNOWN_UNITS, check_amplitude, uk_cmb_per
from cmbnet.sphere.resample import resample, resample_mask
from cmbnet.sphere.transforms import nside_of

logger = logging.getLogger(__name__)

COLUMN_NAMES = {"T": "I_STOKES", "Q": "Q_STOKES", "U": "U_STOKES"}
_STOKES = {"T": r"[IT]|I_STOKES|TEMP(ERATURE)?"} | {s: rf"{s}|{s}[_ -]?(STOKES|POL\w*)|STOKES_{s}" for s in "QU"}
_NOT_SKY = r".*(HIT|N_?OBS|COV|MASK|SIGMA|ERR|VAR|WEIGHT|OUTSIDE).*"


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
    uk_per_unit: float
    nside: int
    """The resolution that it is read at."""
    ghz: float | None
    unit_option: str

    def read(self, *, pixel_window: bool = True, check: bool = True, noise_uk: float = 100) -> SkyMap:
        """See `read_map`."""
        table = self.table
        values = table.read(self.columns)
        valid = ~np.isnan(values).any(axis=0)
        if not valid.any():
            raise CmbnetError(f"{table.path} has only UNSEEN or NaN pixels: give a map with data")
        np.copyto(values, 0, where=~valid)
        values *= self.uk_per_unit
        if table.text("POLCCONV", "POLCONV").upper() == "IAU" and len(values) == 2:
            values[1] *= -1
        if check:
            problem = f"{table.path} can't be in {self.unit}, as {{}}: give its true unit with {self.unit_option}="
            check_amplitude(values, valid, problem, ghz=self.ghz, noise_uk=noise_uk)
        if isinstance(stated := table.header.get("PIXWIN"), bool):
            pixel_window = stated
        values = resample(values, self.nside, valid=valid, frame=table.frame, pixel_window=pixel_window)
        valid = resample_mask(valid, self.nside, frame=table.frame)
        np.copyto(values, 0, where=~valid)
        return SkyMap(values, valid, stated_fwhm_arcmin(table), pixel_window)


def read_map(
    path: str | Path,
    *,
    stokes: str = "T",
    unit: str | None = None,
    nside: int | None = None,
    ghz: float | None = None,
    mjy_sr_per_k: float | None = None,
    pixel_window: bool = True,
    check: bool = True,
) -> SkyMap:
    """Read "T" or "QU" from a HEALPix FITS file, at its own Nside or a coarser one.

    `unit` replaces the header's. RJ and MJy/sr need `ghz` (or FREQ in the header) or the archive's `mjy_sr_per_k`.
    `pixel_window` says whether the pixels are averages, as observed ones are, unless the header's PIXWIN does.
    `check` refuses an amplitude that a map of the sky can't have: turn it off for noise and residuals.
    """
    file = open_map(path, stokes=stokes, unit=unit, nside=nside, ghz=ghz, mjy_sr_per_k=mjy_sr_per_k)
    return file.read(pixel_window=pixel_window, check=check)


def open_map(
    source: str | Path | MapTable,
    *,
    stokes: str = "T",
    unit: str | None = None,
    nside: int | None = None,
    ghz: float | None = None,
    mjy_sr_per_k: float | None = None,
    unit_option: str = "unit",
) -> MapFile:
    """The first, instant half of `read_map`. `unit_option` is the option that errors tell the user to set."""
    table = source if isinstance(source, MapTable) else open_table(source)
    path, nside = table.path, nside or table.nside
    if table.nside < nside:
        raise CmbnetError(
            f"{path} has Nside {table.nside}, coarser than the {nside} that is needed: "
            f"give a finer map, or work at Nside {table.nside} (a model must be trained at it)"
        )
    columns = _stokes_columns(table, stokes)
    stated = stated_unit(table, columns[0])
    if not (unit := unit or stated):
        raise CmbnetError(f"{path} has no unit in its header: give {unit_option}= as one of {KNOWN_UNITS}")
    if stated and stated != unit:
        logger.warning("%s: reading it as %s, though its header says %s", path, unit, stated)
    ghz = ghz or stated_ghz(table)
    factor = uk_cmb_per(unit, f"{path} ({unit_option}=)", ghz=ghz, mjy_sr_per_k=mjy_sr_per_k)
    copies = 2 if table.nside == nside and table.frame == "G" else 6
    require_memory(copies * 4 * len(columns) * 12 * table.nside**2, f"reading {path}", fix="give a coarser map")
    return MapFile(table, columns, unit, factor, nside, ghz, unit_option)


def stated_unit(table: MapTable, column: int) -> str:
    units = (table.text(f"TUNIT{column}"), table.text("BUNIT"))
    return next((unit for unit in units if unit.lower() not in ("", "unknown", "none", "n/a")), "")


def stated_ghz(table: MapTable) -> float | None:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(GHZ)?", table.text("FREQ", "FREQUENC", "RESTFREQ", "RESTFRQ").upper())
    value = float(match[1]) if match else 0
    return value / 1e9 if value > 1e6 else value or None


def stated_fwhm_arcmin(table: MapTable) -> float | None:
    """BEAMSIZE is in arcminutes. FWHM counts only if its comment gives the unit, as HEALPix's own programs do."""
    for key, default in (("BEAMSIZE", 1), ("FWHM", None)):
        if isinstance(value := table.header.get(key), int | float) and value >= 0:
            comment = table.header.comments[key].lower()
            if scale := 1 if "arcmin" in comment else 60 if "deg" in comment else default:
                return float(value * scale)
    return None


def _stokes_columns(table: MapTable, stokes: str) -> tuple[int, ...]:
    """By name if the names are known ones, and otherwise by position: T, or Q U, or T Q U."""
    named = {key: number for key, pattern in _STOKES.items() if (number := table.find(pattern))}
    if all(key in named for key in stokes):
        return tuple(named[key] for key in stokes)
    sky = [number for number, name in table.columns.items() if not re.fullmatch(_NOT_SKY, name)]
    if sky and not named.keys() & {"Q", "U"}:
        if stokes == "T":
            return (sky[0],)
        if stokes == "QU" and (len(sky) == 3 or (len(sky) == 2 and not named)):
            return tuple(sky[-2:])
    wanted = " and ".join(COLUMN_NAMES[key] for key in stokes)
    raise CmbnetError(f"{table.path} has only the columns {', '.join(table.columns.values())}: give one with {wanted}")


def write_map(
    path: Path,
    values: np.ndarray,
    *,
    fields: str = "T",
    valid: np.ndarray | None = None,
    fwhm_arcmin: float | None = None,
    pixel_window: bool = True,
    extra: Mapping[str, np.ndarray] | None = None,
    cards: Mapping[str, Any] | None = None,
) -> None:
    """Write (field, pixel) in µK_CMB, then the `extra` columns: µK_CMB if float, flags if boolean.

    Pixels outside `valid` are UNSEEN. `cards` are further header values, or pairs of a value and a comment.
    """
    from astropy.io import fits

    maps = {COLUMN_NAMES[key]: single for key, single in zip(fields, values, strict=True)} | dict(extra or {})
    pixels = values.shape[-1]
    require_disk(4 * pixels * len(maps), path.parent, f"writing {path.name}")
    width = 1024 if pixels % 1024 == 0 else 1
    columns = []
    for name, single in maps.items():
        if single.dtype == bool:
            columns.append(fits.Column(name, f"{width}B", array=single.astype(np.uint8).reshape(-1, width)))
        else:
            marked = (single if valid is None else np.where(valid, single, UNSEEN)).astype(np.float32)
            columns.append(fits.Column(name, f"{width}E", unit="uK_CMB", array=marked.reshape(-1, width)))
    table = fits.BinTableHDU.from_columns(columns, name="CMB-MAP")
    standard = {
        "PIXTYPE": "HEALPIX", "ORDERING": "RING", "COORDSYS": ("G", "Galactic"), "NSIDE": nside_of(values),
        "FIRSTPIX": 0, "LASTPIX": pixels - 1, "INDXSCHM": "IMPLICIT", "OBJECT": "FULLSKY", "BAD_DATA": UNSEEN,
        "POLCCONV": "COSMO", "PIXWIN": (pixel_window, "the map carries the pixel window of NSIDE"),
    }  # fmt: skip
    if fwhm_arcmin is not None:
        standard["BEAMSIZE"] = (fwhm_arcmin, "[arcmin] FWHM of the Gaussian beam")
    for key, card in {**standard, **(cards or {})}.items():
        # Headers hold only printable ASCII, and astropy misreads a quote that is followed by a slash.
        table.header[key] = (
            card.encode("unicode_escape").decode().replace("'", r"\x27") if isinstance(card, str) else card
        )
    with replacing(path) as scratch:
        table.writeto(scratch, overwrite=True)
