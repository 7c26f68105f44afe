"""A map and its mask from FITS files, and a_ℓm to one."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from ducc0.healpix import Healpix_Base

from cmbnet.cutsky.settings import Response
from cmbnet.errors import CmbnetError
from cmbnet.io.atomic import replacing
from cmbnet.sphere.fits import open_map
from cmbnet.sphere.fits_table import open_table
from cmbnet.sphere.fits_units import check_amplitude
from cmbnet.sphere.masks import read_mask
from cmbnet.sphere.ordering import pixel_vectors, regrade
from cmbnet.sphere.resample import resample, resample_mask
from cmbnet.sphere.transforms import alm_ell, lmax_of, nside_of

logger = logging.getLogger(__name__)
_ROTATED_NSIDE = 256  # rotation costs ℓ³, and finer detail is binned away


@dataclasses.dataclass(frozen=True, eq=False)
class CutMap:
    """A Galactic temperature map in µK, the pixels to keep, those that hold a value, and its beam and noise."""

    values: np.ndarray
    mask: np.ndarray
    observed: np.ndarray
    response: Response


def read_cut_map(
    path: str | Path,
    mask: str | Path,
    *,
    unit: str | None = None,
    fwhm_arcmin: float | None = None,
    noise_uk_arcmin: float = 0,
) -> CutMap:
    """Read a map so that nothing inside the cut affects the kept pixels, or even the check of its unit."""
    table = open_table(path)
    file = open_map(dataclasses.replace(table, frame="G"), unit=unit)
    kept = read_mask(mask, table.nside)
    sky = file.read(check=False)
    values, observed = sky.values, sky.valid
    if table.frame != "G":
        values, observed, kept = _rotated(values, observed, kept, table.frame, sky.pixel_window)
    kept &= observed
    if not kept.any():
        raise CmbnetError(f"{path} has no data where {mask} keeps the sky: check that they belong together")
    problem = f"{path} can't be in {file.unit}, as {{}}: give its true unit with unit="
    check_amplitude(values, kept, problem, ghz=file.ghz)
    fwhm_arcmin = sky.fwhm_arcmin if fwhm_arcmin is None else fwhm_arcmin
    if fwhm_arcmin is None:
        logger.warning("%s states no beam, so none is removed: give fwhm_arcmin= (1° is 0.3%% at ℓ = 10)", path)
    response = Response(fwhm_arcmin=fwhm_arcmin or 0, pixel_window=sky.pixel_window, noise_uk_arcmin=noise_uk_arcmin)
    return CutMap(values[0], kept, observed, response)


def _rotated(
    values: np.ndarray, observed: np.ndarray, mask: np.ndarray, frame: str, pixel_window: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A harmonic rotation would spread the cut over the sky, so the kept pixels come from a copy that lacks it."""
    from healpy import Rotator

    native = nside_of(values)
    nside = min(native, _ROTATED_NSIDE)
    to_galactic, base = Rotator(coord=[frame, "G"]).mat.T, Healpix_Base(native, "RING")
    rings = np.array_split(np.arange(mask.size), 12)
    kept = np.concatenate([mask[base.vec2pix(pixel_vectors(native, pixels) @ to_galactic)] for pixels in rings])
    clear, whole = (
        resample(values, nside, valid=valid, frame=frame, pixel_window=pixel_window)
        for valid in (observed & kept, observed)
    )
    mask = regrade(mask, nside)
    return np.where(mask, clear, whole), resample_mask(observed, nside, frame=frame), mask


def write_alm(path: Path, alm: np.ndarray, cards: Mapping[str, str | float]) -> None:
    """Write coefficients in µK for `healpy.read_alm`, with further header `cards`."""
    from astropy.io import fits

    lmax = lmax_of(alm)
    ell, m = alm_ell(lmax), np.repeat(np.arange(lmax + 1), np.arange(lmax + 1, 0, -1))
    table = fits.BinTableHDU.from_columns(
        [
            fits.Column("index", "J", unit="l*l+l+m+1", array=ell**2 + ell + m + 1),
            fits.Column("real", "D", unit="uK_CMB", array=alm.real),
            fits.Column("imag", "D", unit="uK_CMB", array=alm.imag),
        ]
    )
    for key, value in {"MAX-LPOL": lmax, "MAX-MPOL": lmax, "COORDSYS": "G", **cards}.items():
        table.header[key] = value.encode("unicode_escape").decode() if isinstance(value, str) else value
    with replacing(path) as scratch:
        table.writeto(scratch, overwrite=True)
