"""A map and its mask, from files or arrays, checked and with its bright sources cut."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ducc0.healpix import Healpix_Base
from numpy.typing import ArrayLike

from cmbnet.cutsky.sources import find_sources
from cmbnet.errors import CmbnetError
from cmbnet.sphere.arrays import as_maps, with_data
from cmbnet.sphere.fits import check_amplitude, frame_code, open_map, open_table, seems_nested, uk_cmb_per
from cmbnet.sphere.fits.plausibility import check_ordering
from cmbnet.sphere.masks import read_mask
from cmbnet.sphere.ordering import pixel_vectors, regrade
from cmbnet.sphere.resample import resample, resample_mask
from cmbnet.sphere.transforms import nside_of

type Source = str | Path | ArrayLike
"""A FITS file, as FILE or FILE:COLUMN, or a RING array."""

_ROTATED_NSIDE = 256  # rotation costs ℓ³, and finer detail is binned away


@dataclass(frozen=True, eq=False)
class CutMap:
    """A Galactic temperature map in µK, the pixels to keep, and those that hold a usable value."""

    name: str
    values: np.ndarray
    mask: np.ndarray
    observed: np.ndarray
    source_fraction: float
    """The share of the sky that the mask kept, but that was cut around bright sources."""
    fwhm_arcmin: float | None
    pixel_window: bool | None
    """This and the beam are None unless the header states them."""


def read_cut_map(source: Source, mask: Source, *, unit: str | None = None, frame: str | None = None) -> CutMap:
    """Read a map so that nothing inside the cut affects the kept pixels, or any check of them. The mask is Galactic."""
    table = ghz = fwhm_arcmin = pixel_window = None
    if isinstance(source, str | Path):
        table = open_table(source, frame=frame)
        file = open_map(table, unit=unit, frame="G")  # as it lies, since it must be masked before it is rotated
        sky = file.read(check=False)
        name, values, observed, frame, unit = str(source), sky.values, sky.valid, table.frame, file.unit
        ghz, fwhm_arcmin = file.ghz, sky.fwhm_arcmin
        pixel_window = sky.pixel_window if "PIXWIN" in table.header else None
    else:
        name, frame, unit = "the map", frame_code(frame or "G"), unit or "uK"
        values = np.atleast_2d(as_maps(source, name="the map's values")) * np.float32(uk_cmb_per(unit, "unit="))
        if values.shape[:-1] != (1,):
            raise CmbnetError(f"the map has shape {values.shape}: give one map of the temperature")
        observed = with_data(values)
        values[:, ~observed] = 0
    galactic = read_mask(mask, nside_of(values))
    kept = observed & _in_frame(galactic, frame)
    if not kept.any():
        raise CmbnetError(f"{name} has no data where the mask keeps the sky: check that they belong together")
    check_amplitude(values, kept, name, unit=unit, fix="give its true unit with unit=", ghz=ghz)
    if table:
        check_ordering(values[0], kept, table)
    elif seems_nested(values[0], kept):
        raise CmbnetError("the map is in NESTED order: give healpy.reorder(map, n2r=True)")
    sources = find_sources(values[0], kept, name)
    observed = observed & ~sources
    if frame != "G":
        nside = min(nside_of(values), _ROTATED_NSIDE)
        # A harmonic rotation would spread the cut over the sky, so the kept pixels come from a copy that lacks it.
        clear, whole = (
            resample(values, nside, valid=valid, frame=frame, pixel_window=pixel_window is not False)
            for valid in (observed & kept, observed)
        )
        galactic, observed = regrade(galactic, nside), resample_mask(observed, nside, frame=frame)
        values = np.where(galactic, clear, whole)
    return CutMap(name, values[0], galactic & observed, observed, float(sources.mean()), fwhm_arcmin, pixel_window)


def _in_frame(mask: np.ndarray, frame: str) -> np.ndarray:
    """A Galactic mask's value at the centre of each pixel of another frame."""
    if frame == "G":
        return mask
    from healpy import Rotator

    nside = nside_of(mask)
    to_galactic, base = Rotator(coord=[frame, "G"]).mat.T, Healpix_Base(nside, "RING")
    blocks = np.array_split(np.arange(mask.size), 12)
    return np.concatenate([mask[base.vec2pix(pixel_vectors(nside, pixels) @ to_galactic)] for pixels in blocks])
