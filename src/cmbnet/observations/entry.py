"""From whatever holds a user's maps to band maps that have passed every check."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Instrument
from cmbnet.observations.coarser import faded, raised
from cmbnet.observations.copies import refuse_coarse_pixels, refuse_repeated_bands
from cmbnet.observations.dipole import without_dipole
from cmbnet.observations.frames import is_native, mask_in
from cmbnet.observations.galaxy import CoarseSky
from cmbnet.observations.maps import BandMaps, Observations
from cmbnet.observations.sources import Maps, Units, in_own_frame, native_nside, open_sources
from cmbnet.observations.stated_beams import reconciled
from cmbnet.resources import require_memory
from cmbnet.sphere.arrays import as_maps, as_mask, with_data
from cmbnet.sphere.fits import MapFile
from cmbnet.sphere.resample import resample
from cmbnet.sphere.transforms import nside_of
from cmbnet.units import pixel_arcmin

type Mask = ArrayLike | str | Path | None


class OpenedMaps:
    """One map for each band of `instrument.select()`, checked as far as that can be done without reading them.

    `nside` is by default the coarsest map's. `unit`, one for all or one for each, and `input_frame` replace what the
    headers say; arrays are otherwise in µK_CMB and Galactic. They are rotated to Galactic coordinates unless `frame` is
    "native". `option` is what errors call the maps.

    With `coarser`, bands may be coarser than `nside`, which is then by default the finest map's; `band_nsides` says
    instead what each is to be read at. Maps that aren't a `whole_sky`, such as noise alone, aren't checked as one.
    """

    def __init__(
        self,
        maps: Maps,
        instrument: Instrument,
        *,
        nside: int | None = None,
        fields: str | None = None,
        unit: Units = None,
        input_frame: str | None = None,
        frame: str = "galactic",
        option: str = "maps",
        coarser: bool = False,
        band_nsides: Sequence[int] | None = None,
        whole_sky: bool = True,
    ) -> None:
        if fields not in (None, "T", "Q", "U", "QU"):
            raise CmbnetError(f"fields={fields}: choose from T, Q, U and QU")
        self.sources = open_sources(
            maps, instrument, nside=nside, fields=fields, unit=unit, frame=input_frame, option=option, coarser=coarser,
            band_nsides=band_nsides,
        )  # fmt: skip
        self.frame = "G"
        """The one that the maps will be in once they are read."""
        if is_native(frame):
            self.sources, self.frame = in_own_frame(self.sources, option)
        first = self.sources[0]
        self.band_nsides = tuple(source.nside for source in self.sources)
        self.nside, self._whole_sky = max(self.band_nsides), whole_sky
        self._n_stokes = len(first.columns if isinstance(first, MapFile) else first.values)
        self.fields = fields or ("T" if self._n_stokes == 1 else "QU")
        self.stokes, spin = ("T", 0) if self.fields == "T" else ("QU", 2)
        stated = [source.fwhm_arcmin for source in self.sources]
        self.stated, self._windows = reconciled(instrument.select(), stated, 3 * self.nside - 1, spin)
        """The instrument, as far as the maps' headers let it stand."""
        self._depths, self._spin = self.stated.depths_uk_arcmin(spin=spin), spin

    @property
    def instrument(self) -> Instrument:
        """With the beams that the maps will have once they are read."""
        return faded(self.stated, self.band_nsides, self.nside, self._spin)

    def mask(self, source: ArrayLike | str | Path) -> np.ndarray:
        """A boolean map like the maps once they are read, from an array, "galactic", "FILE" or "FILE:COLUMN"."""
        return mask_in(self.frame, source, self.nside, stokes=self.stokes)

    def read(self, *, pixel_window: bool = True) -> Observations:
        """Read one map at a time, so that only one is ever held at its full resolution, and check them together."""
        shape = (len(self.sources), self._n_stokes, 12 * self.nside**2)
        require_memory(4 * np.prod(shape, dtype=float), f"holding the maps at Nside {self.nside}", fix="lower nside=")
        maps, kept, windowed = np.empty(shape, np.float32), np.ones(shape[-1], bool), {}
        from_files = isinstance(self.sources[0], MapFile)
        for index, source in enumerate(
            tqdm(self.sources, desc="reading maps", leave=False, disable=not (from_files and self._whole_sky))
        ):
            noise_uk = self._depths[index] / pixel_arcmin(native_nside(source))
            whole, window = self._whole_sky, self._windows[index]
            band = source.read(pixel_window=pixel_window, noise_uk=noise_uk, check=whole, keep_zeros=not whole)
            if band.nside < self.nside:
                band, window = raised(band, self.nside, window), None
            maps[index] = resample(band.values, self.nside, valid=band.valid, window=window)
            np.copyto(maps[index], np.nan, where=~band.valid)
            kept &= band.valid
            windowed[band.pixel_window] = self.stated.names[index]
        if len(windowed) > 1:
            raise CmbnetError(
                f"band {windowed[True]} has a pixel window and band {windowed[False]} has none: "
                "make PIXWIN and pixel_window= agree"
            )
        observations = Observations.of(
            maps, self.instrument, kept, fields=self.fields, pixel_window=next(iter(windowed)), frame=self.frame
        )
        observations = replace(observations, band_nsides=self.band_nsides)
        if not self._whole_sky:
            return observations
        _check(observations)
        sky = CoarseSky(without_dipole(observations))
        sky.refuse_other_frame()
        sky.refuse_other_order()
        return observations


def observe(
    maps: Maps,
    instrument: Instrument,
    *,
    mask: Mask = None,
    nside: int | None = None,
    fields: str | None = None,
    unit: Units = None,
    input_frame: str | None = None,
    frame: str = "galactic",
    pixel_window: bool = True,
) -> Observations:
    """`OpenedMaps`, read, within a `mask`: an array, "galactic", "FILE" or "FILE:COLUMN"."""
    opened = OpenedMaps(maps, instrument, nside=nside, fields=fields, unit=unit, input_frame=input_frame, frame=frame)
    kept = None if mask is None else opened.mask(mask)
    observations = opened.read(pixel_window=pixel_window)
    return observations if kept is None else observations.within(kept)


def read_observations(
    paths: Sequence[str | Path],
    instrument: Instrument,
    *,
    nside: int | None = None,
    stokes: str = "T",
    unit: Units = None,
    pixel_window: bool = True,
) -> Observations:
    """`observe` for files, whose `stokes` columns are read: "T" or "QU"."""
    return observe(paths, instrument, nside=nside, fields=stokes, unit=unit, pixel_window=pixel_window)


def band_maps(maps: ArrayLike, beams: ArrayLike, target_beam: ArrayLike, *, mask: ArrayLike | None) -> BandMaps:
    """Arrays with their beams, through those checks that need no instrument. They may be in any frame and unit."""
    values, beams, target = stacked(maps), np.asarray(beams, float), np.asarray(target_beam, float)
    if target.ndim != 1 or target.size < 3 or beams.shape != (len(values), target.size):
        raise CmbnetError(
            f"beams of shape {beams.shape} and a target of shape {target.shape} don't suit {len(values)} bands: "
            "give (band, lmax + 1) and (lmax + 1,)"
        )
    if not (np.isfinite(beams).all() and np.isfinite(target).all()):
        raise CmbnetError("a beam has NaN or infinite values: use zero where it is unknown")
    nside = nside_of(values)
    bands = BandMaps(values, with_data(values), beams[:, : 3 * nside], target[: 3 * nside])
    bands = bands if mask is None else bands.within(as_mask(mask, nside))
    _check(bands)
    return bands


def stacked(maps: ArrayLike) -> np.ndarray:
    """(band, stokes, pixel) from that, or from (band, pixel) of T."""
    values = as_maps(maps)
    values = values[:, None] if values.ndim == 2 else values
    if values.ndim != 3 or not values.size or values.shape[1] > 2:
        raise CmbnetError(f"maps of shape {values.shape} aren't (band, stokes, pixel) maps of T, or of Q and U")
    return values


def _check(bands: BandMaps) -> None:
    if not bands.kept.any():
        raise CmbnetError("no pixel has data in every band, as each is NaN or UNSEEN in one: check what the maps cover")
    refuse_repeated_bands(bands)
    refuse_coarse_pixels(bands)
