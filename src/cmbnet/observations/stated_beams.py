"""Maps whose headers state other beams than their instrument's, as after smoothing."""

import math
from collections.abc import Sequence

import numpy as np

from cmbnet.instrument.bands import Instrument
from cmbnet.sphere.beams import gaussian_beam

_SAME = 0.002
_SAME_AS_TABLE = 0.05  # a header's FWHM is only a summary of a measured beam
_MOST_SHARPENING = 5.0  # more would magnify the pixels' aliasing and rounding


def reconciled(
    instrument: Instrument, stated: Sequence[float | None], lmax: int, spin: int
) -> tuple[Instrument, list[np.ndarray | None]]:
    """The instrument that the maps are to be taken as, and for each band the (ℓ,) factor that makes them so, if any.

    A mild difference is undone, so that the maps suit the instrument and its networks. Otherwise the instrument takes
    the headers' beams, and a target beam that they reach.
    """
    smoothed = instrument.smoothed_fwhm_arcmin
    differing = {
        index: fwhm
        for index, (band, fwhm) in enumerate(zip(instrument.bands, stated, strict=True))
        if fwhm
        and not math.isclose(
            fwhm, smoothed or band.fwhm_arcmin, rel_tol=_SAME_AS_TABLE if band.beam and not smoothed else _SAME
        )
    }
    expected = instrument.beams(lmax, spin=spin)
    factors = {
        i: expected[i] / np.maximum(gaussian_beam(fwhm, lmax, spin=spin), 1e-100) for i, fwhm in differing.items()
    }
    if all(factor.max() <= _MOST_SHARPENING for factor in factors.values()):
        return instrument, [factors.get(index) for index in range(len(stated))]

    widths = [differing.get(index, smoothed) for index in range(len(stated))]
    if len(set(widths)) == 1 and (widths[0] or 0) >= max(band.fwhm_arcmin for band in instrument.bands):
        instrument = instrument.replace(smoothed_fwhm_arcmin=widths[0])
    else:
        bands = [
            band.replace(fwhm_arcmin=width, beam=None, pol_beam=None) if width else band
            for band, width in zip(instrument.bands, widths, strict=True)
        ]
        instrument = instrument.replace(bands=bands, smoothed_fwhm_arcmin=None)
    reach = instrument.beams(lmax, spin=spin).max(axis=0)
    if (instrument.target_beam(lmax, spin=spin) > _MOST_SHARPENING * reach).any():
        finest = instrument.smoothed_fwhm_arcmin or min(band.fwhm_arcmin for band in instrument.bands)
        instrument = instrument.replace(target_fwhm_arcmin=finest)
    return instrument, [None] * len(stated)
