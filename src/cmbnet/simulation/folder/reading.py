"""One of a user's skies, read through the checks that observed maps get."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Band, Instrument
from cmbnet.instrument.matching import other_band
from cmbnet.observations import observe
from cmbnet.simulation.folder.listing import sky_files
from cmbnet.simulation.survey import Survey
from cmbnet.sky.settings import Sky
from cmbnet.sphere.fits import MapTable, open_map, open_table, stated_unit


@dataclass(frozen=True, eq=False)
class UserSky:
    """Maps in µK_CMB at the survey's Nside, which are zero where they aren't `valid`."""

    folder: Path
    bands: np.ndarray
    """(band, stokes, pixel)"""
    truth: np.ndarray
    """(stokes, pixel)"""
    valid: np.ndarray
    stated_fwhm_arcmin: float | None
    """The truth's beam, if its header has one."""


def coarsest_nside(sky: Sky, name: str, instrument: Instrument, bands: tuple[str, ...] | None) -> int:
    """The finest resolution that a sky's files all have."""
    truth, others = sky_files(sky, name)
    return min(open_table(path).nside for path in (truth, *band_files(others, instrument, bands, truth.parent)))


def read_sky(survey: Survey, name: str) -> UserSky:
    """The sky in the folder `name`."""
    sky = survey.sky
    path, others = sky_files(sky, name)
    paths = band_files(others, survey.instrument, survey.bands, path.parent)
    table = open_table(path, frame=sky.input_frame)
    # One unit for all the bands also serves a truth that states none.
    shared = sky.unit if isinstance(sky.unit, str) and not stated_unit(table, next(iter(table.columns))) else None
    file = open_map(
        table, stokes=survey.stokes, unit=sky.truth_unit or shared, nside=survey.nside, unit_option="sky.truth_unit"
    )
    # Bands and truth must be resampled alike, so a pixel window that one header states holds for the others too.
    windowed = any(open_table(one).header.get("PIXWIN") is True for one in (path, *paths))
    try:
        stated: dict[str, Any] = {"unit": sky.unit, "input_frame": sky.input_frame, "pixel_window": windowed}
        seen = observe(paths, survey.observed, nside=survey.nside, fields=survey.stokes, **stated)
    except CmbnetError as error:
        message = re.sub(r"(?<![\w./])(unit|input_frame)=", r"sky.\1=", str(error))
        raise CmbnetError(message if str(path.parent) in message else f"{path.parent}: {message}") from error
    truth = file.read(pixel_window=windowed)
    if truth.pixel_window != seen.pixel_window:
        raise CmbnetError(f"{path} and the bands beside it differ in PIXWIN: give all a pixel window, or none")
    expected = survey.observed.beams(survey.lmax, spin=survey.spin)
    for band, one, beam, own in zip(survey.observed.bands, paths, seen.beams, expected, strict=True):
        if np.abs(beam - own)[: 2 * survey.nside].max() > 0.01:
            raise CmbnetError(
                f"{one} has another beam than {survey.instrument.name}'s band {band.name}: "
                "give an instrument= with the beams that the skies were simulated with"
            )
    valid = seen.kept & truth.valid
    return UserSky(path.parent, np.where(valid, seen.maps, 0), truth.values * valid, valid, truth.fwhm_arcmin)


def band_files(paths: list[Path], instrument: Instrument, bands: tuple[str, ...] | None, folder: Path) -> list[Path]:
    """The file of each band that is used, by its header or else its name. Other files are left alone."""
    tables = [open_table(path) for path in paths]
    suited = [
        [band for band in instrument.bands if not other_band(table, band, instrument, among=tables)] for table in tables
    ]
    chosen = []
    for band in instrument.select(bands).bands:
        found = [table for table, own in zip(tables, suited, strict=True) if own == [band]]
        # A file that could be any band is this one if it bears its name, as sky143_143.fits beside sky143_217.fits.
        found = found or [t for t, own in zip(tables, suited, strict=True) if band in own and _bears(t, band)]
        if not found:
            raise CmbnetError(
                f"{folder} has no file for {instrument.name}'s band {band.name} among "
                f"{', '.join(path.name for path in paths) or 'its files'}: put the band in a file's name or its FREQ, "
                "or choose others with instrument= and bands="
            )
        if len(found) > 1:
            raise CmbnetError(
                f"{folder} has {' and '.join(table.path.name for table in found)} for band {band.name}: "
                "say which files are the bands, as in sky.pattern='total_*.fits'"
            )
        chosen.append(found[0].path)
    return chosen


def _bears(table: MapTable, band: Band) -> bool:
    return bool(re.search(rf"(?<![a-z\d])0*{re.escape(band.name)}(?![a-z\d])", table.path.name, re.IGNORECASE))
