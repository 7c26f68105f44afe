"""One map for each band, in a file or an array, opened and checked but not yet read."""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Band, Instrument
from cmbnet.instrument.matching import open_band_tables
from cmbnet.io.tables import split_source
from cmbnet.observations.frames import unrotated
from cmbnet.sphere.arrays import as_maps, with_data
from cmbnet.sphere.fits import MapFile, SkyMap, check_amplitude, frame_code, open_map, seems_nested, uk_cmb_per
from cmbnet.sphere.resample import resample, resample_mask
from cmbnet.sphere.transforms import nside_of

type Maps = ArrayLike | str | Path | Sequence[ArrayLike | str | Path]
"""(band, pixel) or (band, stokes, pixel) numbers, a FITS file for each band, or a glob that matches those."""
type Units = str | Sequence[str | None] | None


@dataclass(frozen=True, eq=False)
class MapArray:
    """An array that is read as a `MapFile` is. It has no header, so it is in RING order and states no beam."""

    values: np.ndarray
    name: str
    unit: str
    factor: float
    frame: str
    nside: int
    ghz: float
    fwhm_arcmin = None

    def read(self, *, pixel_window: bool, noise_uk: float, check: bool, keep_zeros: bool) -> SkyMap:
        valid = ~np.isnan(self.values).any(axis=0) if keep_zeros else with_data(self.values)
        if not valid.any():
            raise CmbnetError(f"{self.name} has only UNSEEN or NaN pixels: give a map with data")
        values = self.values if self.factor == 1 else self.values * np.float32(self.factor)
        fix = "give its true unit with unit="
        if check:
            check_amplitude(values, valid, self.name, unit=self.unit, fix=fix, ghz=self.ghz, noise_uk=noise_uk)
        if seems_nested(values[0], valid):
            raise CmbnetError(f"{self.name} is in NESTED order: bring it to RING with healpy.reorder(map, n2r=True)")
        values = resample(values, self.nside, valid=valid, frame=self.frame, pixel_window=pixel_window)
        return SkyMap(values, resample_mask(valid, self.nside, frame=self.frame), None, pixel_window)


def listed(maps: Maps, option: str = "maps") -> list[Any]:
    """One path or array for each band. A glob's matches are sorted by name, with 30 before 100."""
    items: Any = [maps] if isinstance(maps, str | Path) else maps
    if not isinstance(items, Sequence) and not np.ndim(items):
        raise CmbnetError(f"{option} is a {type(maps).__name__}: give arrays or files, one for each band")
    if isinstance(items, np.ndarray) and items.ndim == 1 and items.dtype.kind in "fiu":
        return [items]
    return [match for item in items for match in (_matches(item, option) if _is_path(item) else [item])]


def native_nside(source: MapFile | MapArray) -> int:
    return source.table.nside if isinstance(source, MapFile) else nside_of(source.values)


def in_own_frame(sources: Sequence[MapFile | MapArray], option: str) -> tuple[list[MapFile | MapArray], str]:
    """The sources, to be read with no rotation, and the frame that they share."""
    frames = sorted({source.table.frame if isinstance(source, MapFile) else source.frame for source in sources})
    if len(frames) > 1:
        raise CmbnetError(f"frame=native needs one frame, and {option} has {' and '.join(frames)}: leave frame= out")
    return [unrotated(each) if isinstance(each, MapFile) else replace(each, frame="G") for each in sources], frames[0]


def open_sources(
    maps: Maps,
    instrument: Instrument,
    *,
    nside: int | None,
    fields: str | None,
    unit: Units,
    frame: str | None,
    option: str,
    coarser: bool = False,
    band_nsides: Sequence[int] | None = None,
) -> Sequence[MapFile | MapArray]:
    """The sources of the bands of `instrument.select()`, at `nside` or else the coarsest map's.

    If `coarser` maps are allowed, they keep their own Nside, and the default is the finest map's. `band_nsides` sets
    each one's. With no `fields`, arrays that hold only Q and U are those, and all else is T.
    """
    items, bands = listed(maps, option), instrument.select().bands
    units = [unit] * len(items) if unit is None or isinstance(unit, str) else list(unit)
    stokes = None if fields is None else "T" if fields == "T" else "QU"

    def nsides(own: list[int]) -> Sequence[int]:
        working = nside or (max if coarser else min)(own)
        return band_nsides or [min(each, working) if coarser and working <= max(own) else working for each in own]

    if items and all(map(_is_path, items)):
        tables = open_band_tables(items, instrument, option=option, frame=frame)
        _check_units(units, len(tables))
        return [
            open_map(table, stokes=stokes or "T", unit=each, nside=own, band=band)
            for table, band, each, own in zip(tables, bands, units, nsides([t.nside for t in tables]), strict=True)
        ]
    if len(items) != len(bands) or any(map(_is_path, items)):
        shape = (len(bands), len(stokes), 12 * nside**2) if stokes and nside else "(band, pixel) or (band, 2, pixel)"
        raise CmbnetError(
            f"the {len(items)} items of {option} aren't HEALPix maps of the bands {', '.join(b.name for b in bands)}: "
            f"give a file for each, or an array of shape {shape}"
        )
    _check_units(units, len(items))
    arrays = [_stokes_rows(item, f"band {band.name}", stokes) for item, band in zip(items, bands, strict=True)]
    if len({len(array) for array in arrays}) > 1:
        raise CmbnetError(f"the bands of {option} differ in shape: give T for all, or Q and U for all")
    # An astropy Quantity, as PySM gives, knows its unit.
    known = [each or str(getattr(item, "unit", "") or "uK_CMB") for each, item in zip(units, items, strict=True)]
    return [_array(*each, frame) for each in zip(arrays, bands, known, nsides([*map(nside_of, arrays)]), strict=True)]


def _is_path(item: Any) -> bool:
    return isinstance(item, str | Path)


def _matches(source: str | Path, option: str) -> list[str | Path]:
    path, parts = split_source(source)
    if path.exists() or not glob.has_magic(str(source)):
        return [source]
    found = [match for match in glob.glob(str(path)) if Path(match).is_file()]  # noqa: PTH207 - the folders may be patterns too
    if not found:
        raise CmbnetError(f"{option}={source} matches no file: check the pattern")
    found.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(12), name))
    return [":".join([name, *parts]) for name in found]


def _check_units(units: list[str | None], count: int) -> None:
    if len(units) != count:
        raise CmbnetError(f"unit has {len(units)} entries for {count} maps: give one for all, or one for each")


def _stokes_rows(item: ArrayLike, name: str, stokes: str | None) -> np.ndarray:
    """(stokes, pixel) from T, from Q and U, or from all three."""
    values = np.atleast_2d(as_maps(item, name=f"the values of {name}"))
    if values.ndim == 2 and len(values) == 3:
        return values[1:] if stokes == "QU" else values[:1]
    if values.ndim > 2 or len(values) not in ((1, 2) if stokes is None else (len(stokes),)):
        wanted = {None: "(pixel,) for T or (2, pixel) for Q and U", "T": "(pixel,)", "QU": "(2, pixel)"}[stokes]
        raise CmbnetError(f"{name} has shape {values.shape}: give {wanted}, or (3, pixel) with all of them")
    return values


def _array(values: np.ndarray, band: Band, unit: str, nside: int, frame: str | None) -> MapArray:
    name = f"band {band.name}"
    if nside_of(values) < nside:
        raise CmbnetError(
            f"{name} has Nside {nside_of(values)}, coarser than the {nside} that is needed: give a finer map, "
            f"or work at Nside {nside_of(values)} (a model must be trained at it)"
        )
    factor = uk_cmb_per(unit, f"{name} (unit=)", band=band)
    return MapArray(values, name, unit, factor, frame_code(frame or "G", where="input_frame="), nside, band.ghz)
