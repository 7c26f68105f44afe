"""Bands whose maps are coarser than the working Nside. Each is used as far as it reaches, and its beam ends there."""

from collections.abc import Sequence

import numpy as np

from cmbnet.instrument.bands import Instrument
from cmbnet.sphere import beams
from cmbnet.sphere.fits import SkyMap
from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.resample import resample_mask
from cmbnet.sphere.transforms import analysis, filter_alm, synthesis
from cmbnet.units import pixel_arcmin

FADE_PIXELS = 3.0
"""The FWHM of a Gaussian that has faded by the band limit. A sharper end makes the Galaxy ring over the sky."""


def fade(nside: int) -> np.ndarray:
    """(ℓ,): what a map of this Nside is smoothed by when it is raised. The ILCs undo it as far as the band helps."""
    return beams.gaussian_beam(FADE_PIXELS * pixel_arcmin(nside), 3 * nside - 1)


def fades(band_nsides: Sequence[int], lmax: int) -> np.ndarray:
    """(band, ℓ): each band's `fade`, or ones for the finest."""
    windows = np.ones((len(band_nsides), lmax + 1))
    for window, own in zip(windows, band_nsides, strict=True):
        if own < max(band_nsides):
            window[:] = np.interp(np.arange(lmax + 1), np.arange(3 * own), fade(own), right=0)
    return windows


def faded(instrument: Instrument, band_nsides: Sequence[int], nside: int, spin: int) -> Instrument:
    """The instrument whose beams the maps have once they are `raised` to `nside`."""
    if min(band_nsides) == nside:
        return instrument
    bands = []
    for band, beam, own in zip(instrument.bands, instrument.beams(3 * nside - 1, spin=spin), band_nsides, strict=True):
        if own < nside or instrument.smoothed_fwhm_arcmin:
            table = beam[: 3 * own] * (fade(own) if own < nside else 1)
            width = instrument.smoothed_fwhm_arcmin or band.fwhm_arcmin
            band = band.replace(beam=table.tolist(), pol_beam=None, fwhm_arcmin=width)
        bands.append(band)
    return instrument.replace(bands=bands, smoothed_fwhm_arcmin=None)


def raised(sky: SkyMap, nside: int, window: np.ndarray | None) -> SkyMap:
    """A map at a finer Nside, with the `fade`, that Nside's pixel window if it has one, and a further `window`."""
    lmax, spin = 3 * sky.nside - 1, 2 * (len(sky.values) - 1)
    factor = fade(sky.nside) * (1 if window is None else window[: lmax + 1])
    if sky.pixel_window:
        factor *= beams.pixel_window(nside, lmax, spin=spin) / beams.pixel_window(sky.nside, lmax, spin=spin)
    values = inpaint(sky.values, sky.valid)
    level = values.mean(axis=1, keepdims=True, dtype=float).astype(np.float32)
    values = synthesis(filter_alm(analysis(values - level, lmax, iterations=2), factor), nside)
    values += level
    return SkyMap(values, resample_mask(sky.valid, nside), sky.fwhm_arcmin, sky.pixel_window)
